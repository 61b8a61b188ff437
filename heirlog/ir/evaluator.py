"""The public scalars that decide control flow, as far as they follow from constants. Only counts rest on them."""

import operator
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import Any

from heirlog.ir import attributes, constants, types
from heirlog.ir.affine import Affine, parse_affine
from heirlog.ir.core import Module, Op, Value
from heirlog.ir.syntax.forms import FLOAT_PREDICATES

Number = int | float | None
_ARITHMETIC: dict[str, Callable[..., int]] = {
    "arith.addi": operator.add,
    "arith.subi": operator.sub,
    "arith.muli": operator.mul,
    "arith.andi": operator.and_,
    "arith.ori": operator.or_,
    "arith.xori": operator.xor,
    "arith.minsi": min,
    "arith.maxsi": max,
    "arith.floordivsi": operator.floordiv,
    "arith.ceildivsi": lambda left, right: -(-left // right),
    "arith.divsi": lambda left, right: int(Fraction(left, right)),
    "arith.remsi": lambda left, right: left - right * int(Fraction(left, right)),
    "arith.divui": operator.floordiv,
    "arith.remui": operator.mod,
    "arith.select": lambda test, left, right: left if test else right,
    "arith.index_cast": int,
    "mgmt.init": int,
}
_COMPARISONS = (operator.eq, operator.ne, *[operator.lt, operator.le, operator.gt, operator.ge] * 2)
_FIRST_UNSIGNED_PREDICATE = 6
_AFFINE = {"affine.apply": min, "affine.min": min, "affine.max": max}
_FLOAT_COMPARISONS = {
    "eq": operator.eq,
    "ne": operator.ne,
    "gt": operator.gt,
    "ge": operator.ge,
    "lt": operator.lt,
    "le": operator.le,
}
_MAX_TABLE_CHARACTERS = 100_000
EVALUATED = frozenset((*_ARITHMETIC, *_AFFINE, "arith.cmpi", "arith.cmpf", "arith.constant", "tensor.extract"))


class KnownNumbers:
    """The latest number of each value, or None where it is not known."""

    def __init__(self, module: Module) -> None:
        self._module = module
        self._numbers: dict[Value, Number] = {}
        self._tables: dict[Op, Any] = {}

    def read(self, values: Sequence[Value]) -> list[Number]:
        return [self._numbers.get(value) for value in values]

    def bind(self, values: Sequence[Value], numbers: Sequence[Number]) -> None:
        """With no numbers, the values become unknown."""
        self._numbers.update(zip(values, numbers or [None] * len(values), strict=True))

    def test(self, branch: Op) -> bool | None:
        if (inputs := self._integers(branch.operands)) is None:
            return None
        try:
            return self._affine(branch, "condition").contains(inputs) if branch.name == "affine.if" else bool(inputs[0])
        except ZeroDivisionError:
            return None

    def counter(self, loop: Op) -> range | None:
        inputs = self._integers(loop.operands[: len(loop.operands) - len(loop.results)], "unsignedCmp" in loop.props)
        if inputs is None or loop.name == "scf.for":
            return range(*inputs) if inputs and inputs[2] > 0 else None
        lower, upper = self._affine(loop, "lowerBoundMap"), self._affine(loop, "upperBoundMap")
        split = lower.dimensions + lower.symbols
        try:
            start, stop = max(lower.evaluate(inputs[:split])), min(upper.evaluate(inputs[split:]))
        except ZeroDivisionError:
            return None
        return range(start, stop, attributes.integer(loop.props["step"]) or 1)

    def evaluate(self, op: Op) -> Number:
        """The result of an op whose name is in `EVALUATED`."""
        type = op.results[0].type
        if types.is_shaped(type):
            return None
        if op.name == "arith.constant":
            return constants.uniform_value(self._module, op)
        if op.name == "tensor.extract":
            return self._look_up(op.operands[0].op, self._integers(op.operands[1:], unsigned=True))
        predicate = attributes.integer(op.props["predicate"]) or 0 if op.name.startswith("arith.cmp") else 0
        if op.name == "arith.cmpf":
            (left, right), compare = self.read(op.operands), _FLOAT_COMPARISONS.get(FLOAT_PREDICATES[predicate][1:])
            return None if left is None or right is None or compare is None else int(compare(left, right))
        inputs = self._integers(op.operands, op.name.endswith("ui") or predicate >= _FIRST_UNSIGNED_PREDICATE)
        if inputs is None or not (bits := types.integer_bits(type)):
            return None
        try:
            if op.name == "arith.cmpi":
                return int(_COMPARISONS[predicate](*inputs))
            if op.name in _AFFINE:
                return _AFFINE[op.name](self._affine(op, "map").evaluate(inputs), default=None)
            return constants.wrap(_ARITHMETIC[op.name](*inputs), bits)
        except ZeroDivisionError:
            return None

    def _integers(self, values: Sequence[Value], unsigned: bool = False) -> list[int] | None:
        """The values, if all are known and, where they are read without sign, none is negative."""
        numbers = [number for number in self.read(values) if isinstance(number, int) and (number >= 0 or not unsigned)]
        return numbers if len(numbers) == len(values) else None

    def _affine(self, op: Op, name: str) -> Affine:
        return parse_affine(self._module.resolve(op.props[name]))

    def _look_up(self, table: Op, indices: list[int] | None) -> Number:
        """HEIR guards each diagonal of a sparse matrix by an entry of a constant table."""
        if indices is None or table.name != "arith.constant" or len(table.props["value"]) > _MAX_TABLE_CHARACTERS:
            return None
        if (everywhere := constants.uniform_value(self._module, table)) is not None:
            return everywhere
        from heirlog.ir.literals import literal
        from heirlog.run.interpreter.values import Fault

        try:
            if table not in self._tables:
                self._tables[table] = None
                self._tables[table] = literal(self._module, table.props["value"], table.results[0].type)
            entry: Number = None if self._tables[table] is None else self._tables[table].item(*indices)
        except (Fault, ValueError, IndexError, OverflowError):
            return None
        return entry
