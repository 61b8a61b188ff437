"""Questions about terms, put to Z3. A tensor stands for any one of its elements."""

from collections.abc import Mapping, Sequence

from heirlog.ir import attributes, types
from heirlog.ir.syntax.forms import FLOAT_PREDICATES
from heirlog.solvers.equality import OPERATORS, REAL, Answer, Expression, Prover
from heirlog.validate.equivalence.algebra import Algebra
from heirlog.validate.equivalence.budget import Budget
from heirlog.validate.equivalence.terms import Number, Term, is_dynamic

Conditions = Mapping[int, bool]
_QUICK_EFFORT, _FULL_EFFORT = 3_000_000, 30_000_000
_STEPS_PER_QUERY = 500
_MAX_TERMS = 20_000
_MAX_BITS = 512
_FLOAT_OPS = {"arith.maximumf": "maxsi", "arith.maxnumf": "maxsi", "arith.minimumf": "minsi", "arith.minnumf": "minsi"}
_FLOAT_OPS |= {"math.absf": "abs", "arith.divf": "divsi"}
_INTEGER_OPS = {"math.absi": "abs", "arith.shli": "shli", "arith.shrsi": "shrsi", "arith.shrui": "shrui"}
_COMPARISONS = {"eq": "eq", "ne": "ne", "lt": "slt", "le": "sle", "gt": "sgt", "ge": "sge"}


class Queries:
    """`witness` holds the arguments, by position, of the last case in which two terms may have differed."""

    def __init__(self, terms: Algebra, budget: Budget) -> None:
        self.terms, self._budget = terms, budget
        self.witness: dict[int, Number] = {}
        self._prover = Prover()
        self._answers: dict[frozenset[tuple[int, bool]], Answer] = {}
        self._verdicts: dict[tuple[frozenset[tuple[int, bool]], int, int], bool] = {}

    def possible(self, conditions: Conditions) -> bool:
        """False only if the conditions are proved never to hold together."""
        return self._ask(conditions, _QUICK_EFFORT).status != "unsatisfiable"

    def note_witness(self, conditions: Conditions) -> None:
        inputs = self._ask(conditions, _QUICK_EFFORT).inputs
        nodes = {self.terms.nodes[term]: number for term, number in inputs.items()}
        self.witness = {node.detail: number for node, number in nodes.items() if node.name == "argument"}

    def same(self, path: Conditions, left: int, right: int, effort: int = _QUICK_EFFORT) -> bool:
        """Whether two numbers, or two tensors, are proved equal wherever `path` holds."""
        if self.terms.equal(left, right):
            return True
        if self._bits(left) is None:
            return False
        differ = {**path, self.terms.intern(Term("eq", "i1", (left, right))): False}
        answer = self._ask(differ, effort)
        if answer.status == "satisfiable":
            self.note_witness(differ)
        return answer.status == "unsatisfiable"

    def equal(self, path: Conditions, left: int, right: int) -> bool:
        """`same` for any two terms. Like ops are equal if their operands are, which also sees into unmodeled ones."""
        key = frozenset(path.items()), left, right
        if key not in self._verdicts:
            self._budget.spend(1)
            self._verdicts[key] = self._descend(path, left, right)
        return self._verdicts[key]

    def _descend(self, path: Conditions, left: int, right: int) -> bool:
        nodes, pending = self.terms.nodes, [(left, right)]
        seen = set(pending)
        while pending:
            pair = pending.pop()
            if pair[0] == pair[1]:
                continue
            first, second = nodes[pair[0]], nodes[pair[1]]
            if first.args and len(first.args) == len(second.args) and first._replace(args=second.args) == second:
                args = first.args
                if (
                    first.name in ("add", "mul")
                    and not any(map(int.__eq__, args, second.args))
                    and set(args) & set(second.args)
                ):
                    args = args[::-1]
                below = [below for below in zip(args, second.args, strict=True) if below not in seen]
                # An op that Z3 cannot see into is equal only through its operands, so each gets a full try.
                if self._describe(pair[0]).operator == "input":
                    if not all(self.equal(path, *operands) for operands in below):
                        break
                else:
                    pending += below
                seen.update(below)
            elif first.type != second.type or not self.same(path, *pair):
                break
        else:
            return True
        return nodes[left].type == nodes[right].type and self.same(path, left, right, _FULL_EFFORT)

    def _ask(self, conditions: Conditions, effort: int) -> Answer:
        key = frozenset(conditions.items())
        answer = self._answers.get(key)
        if answer is None or (answer.status == "unknown" and effort > _QUICK_EFFORT):
            self._budget.spend(_STEPS_PER_QUERY)
            self._define(list(conditions))
            answer = self._prover.satisfy(list(conditions.items()), effort, self._budget.seconds_left())
            self._budget.seconds_left()
            self._answers[key] = answer
        return answer

    def _define(self, roots: Sequence[int]) -> None:
        described: dict[int, Expression] = {}
        pending = list(roots)
        for term in pending:
            if term not in described and term not in self._prover:
                described[term] = self._describe(term)
                if len(described) > _MAX_TERMS:
                    described[term] = Expression("input", described[term].bits)
                pending += described[term].args
        self._budget.spend(len(described))
        for term in sorted(described):
            self._prover.define(term, described[term])

    def _bits(self, term: int) -> int | None:
        """The sort of a term's elements; None if Z3 is not to reason about them."""
        type = self.terms.nodes[term].type
        if is_dynamic(type) or type.startswith("memref"):
            return None
        bits = REAL if types.is_float(type) else types.integer_bits(type) or None
        return bits if (bits or 0) <= _MAX_BITS else None

    def _describe(self, term: int) -> Expression:
        node, bits = self.terms.nodes[term], self._bits(term)
        if bits is not None and term in self.terms.numbers:
            return Expression("constant", bits, value=self.terms.numbers[term])
        if bits is None or any(
            self._bits(arg) is None or self.terms.nodes[arg].name == "infinite" for arg in node.args
        ):
            return Expression("input", bits or REAL)
        operator = node.name if node.name in OPERATORS else None
        if node.name == "arith.cmpf":
            predicate = FLOAT_PREDICATES[attributes.integer(dict(node.detail)["predicate"]) or 0]
            operator = _COMPARISONS.get(predicate[1:])
        elif not node.detail:
            operator = operator or (_INTEGER_OPS if bits else _FLOAT_OPS).get(node.name)
        if operator is None and node.name.startswith(("arith.", "math.", "math_ext.")):
            operator = repr((node.name, node.detail, [self.terms.nodes[arg].type for arg in (term, *node.args)]))
        return Expression(operator, bits, node.args) if operator else Expression("input", bits)
