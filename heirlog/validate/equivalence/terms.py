"""Hash-consed terms. A term is a number, and two values with the same number are equal."""

from fractions import Fraction
from typing import Any, NamedTuple

from heirlog.ir import types
from heirlog.ir.core import Module, Op
from heirlog.ir.integers import wrap
from heirlog.polynomials.series import Series
from heirlog.validate.equivalence import integers

Number = int | Fraction
STATE = "state"
RING = ("add", "sub", "mul")
_COMMUTATIVE = frozenset({"add", "mul", "eq", "andi", "ori", "xori", "minsi", "maxsi", "minui", "maxui"})
_SIZED_AS = ", sized as "


def is_dynamic(type: str) -> bool:
    return None in types.shape(type) or type.startswith("tensor<*")


def unsized(type: str) -> str:
    return type.partition(_SIZED_AS)[0] + ">" if _SIZED_AS in type else type


class Term(NamedTuple):
    """What a term stands for. Its `args` are terms with lower numbers."""

    name: str
    type: str
    args: tuple[int, ...] = ()
    detail: Any = None


class Terms:
    """Folds integer constants and little else. `numbers` holds each term that is one number in every element.

    Bit d of a term's entry in `binders` is set if it may read an argument of the enclosing rolled region at depth d.
    """

    def __init__(self) -> None:
        self.nodes: list[Term] = []
        self.binders: list[int] = []
        self.numbers: dict[int, Any] = {}
        self._known: dict[Term, int] = {}

    def intern(self, node: Term) -> int:
        term = self._known.get(node)
        if term is None:
            term = self._known[node] = self._add(node)
        return term

    def _add(self, node: Term) -> int:
        mask = 0
        for arg in node.args:
            mask |= self.binders[arg]
        self.nodes.append(node)
        self.binders.append(mask)
        return len(self.nodes) - 1

    def constant(self, number: Number, type: str) -> int:
        if bits := types.integer_bits(type):
            number = wrap(int(number), bits)
        # A fraction is slow to hash.
        term = self.intern(Term("constant", type, (), number if bits else number.as_integer_ratio()))
        self.numbers[term] = number
        return term

    def argument(self, type: str, index: int) -> int:
        return self.intern(Term("argument", type, (), index))

    def bound(self, type: str, depth: int, index: int) -> int:
        """Argument number `index` of the enclosing rolled region at `depth`."""
        term = self.intern(Term("bound", type, (), (depth, index)))
        self.binders[term] = 1 << depth
        return term

    def close(self, node: Term, depth: int) -> int:
        """The term of an op whose regions are rolled at `depth`."""
        term = self.intern(node)
        self.binders[term] &= ~(1 << depth)
        return term

    def apply(self, name: str, type: str, *args: int) -> int:
        """An elementwise op whose meaning is known: one of `integers.FOLDED`, which includes the ring's."""
        numbers = self.numbers
        if args[0] in numbers and args[-1] in numbers and (bits := types.integer_bits(self.nodes[args[0]].type)):
            folded = integers.fold(name, [numbers[arg] for arg in args], bits, types.integer_bits(type) or bits)
            if folded is not None:
                return self.constant(folded, type)
        if name in _COMMUTATIVE and args[0] > args[1]:
            args = args[::-1]
        return self.intern(Term(name, type, args))

    def operation(self, module: Module, op: Op, node: Term) -> int:
        """The term of a constant tensor, or of an op that is no elementwise arithmetic."""
        return self.intern(node)

    def sized(self, term: int) -> str:
        """The type of arithmetic on `term`. If its shape is dynamic, the type names a term that has that shape."""
        type = self.nodes[term].type
        return f"{type[:-1]}{_SIZED_AS}{term}>" if is_dynamic(type) and _SIZED_AS not in type else type

    def negate(self, condition: int) -> int:
        node = self.nodes[condition]
        if condition in self.numbers:
            return self.constant(1 - self.numbers[condition], node.type)
        return node.args[0] if node.name == "not" else self.intern(Term("not", node.type, (condition,)))

    def select(self, condition: int, chosen: int, other: int) -> int:
        if condition in self.numbers:
            return chosen if self.numbers[condition] else other
        if self.nodes[condition].name == "not":
            condition, chosen, other = self.nodes[condition].args[0], other, chosen
        chosen, other = self._under(condition, chosen, 1), self._under(condition, other, 2)
        if chosen == other:
            return chosen
        type = self.nodes[chosen].type
        type = type if type == self.nodes[other].type else unsized(type)
        return self.intern(Term("select", type, (condition, chosen, other)))

    def _under(self, condition: int, term: int, side: int) -> int:
        node = self.nodes[term]
        return node.args[side] if node.name == "select" and node.args[0] == condition else term

    def polynomial(self, series: Series, operand: int) -> int:
        return self.intern(Term("polynomial.eval", self.sized(operand), (operand,), series))
