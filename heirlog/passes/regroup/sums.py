"""A tree of ciphertext additions, read as a list of signed terms."""

from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from heirlog.analysis.relations import Analysis
from heirlog.ir.core import Op, Value

RELATIONS = (
    *("secret", "ciphertext_op", "high_degree", "level", "sum_op", "matching_role", "private_part", "public_zero"),
    *("linear_term", "rescaled_term", "unrescaled_term", "rotated", "known_integer"),
)


class Kind(NamedTuple):
    """What a sum of like terms needs only once: a modreduce, a relinearization, or both."""

    rescaled: bool = False
    quadratic: bool = False


LINEAR = Kind()


class Summand(NamedTuple):
    """A plaintext has no `kind`, and `degree` 0. `at` numbers the op before which the term can be added."""

    value: Value
    sign: int
    at: int
    kind: Kind | None
    degree: int


class Descent(NamedTuple):
    """The ops, first to last, that match the level and scale of `base` to its sum. Equal keys can share them."""

    base: Value
    ops: list[Op]
    key: Hashable


@dataclass
class Sum:
    """`ops` are the ops inside it, users first, and `terms` are in source order."""

    value: Value
    ops: list[Op] = field(default_factory=list)
    terms: list[Summand] = field(default_factory=list)

    def pieces(self, belongs: Callable[[Kind], bool]) -> int:
        """Into how many separate subtrees the terms of some kinds fall."""
        pure = {term.value: term.kind is not None and belongs(term.kind) for term in self.terms}
        count = sum(pure[term.value] for term in self.terms)
        for op in reversed(self.ops):
            pure[op.results[0]] = all(pure[value] for value in op.operands)
            if pure[op.results[0]]:
                count -= len(op.operands) - 1
        return count


class Sums:
    """Reads the sums of one module."""

    def __init__(self, analysis: Analysis) -> None:
        self.analysis = analysis
        self.numbers = analysis.facts.op_ids
        self.signs: dict[Op, int] = analysis.mapping("sum_op")
        self.roles: dict[Op, str] = analysis.mapping("ciphertext_op")
        self.degrees: dict[Value, int] = dict.fromkeys(analysis.members("secret"), 1) | analysis.mapping("high_degree")
        self.levels: dict[Value, int] = analysis.mapping("level")
        self.private: set[Value] = analysis.members("private_part")
        self.zeros: set[Value] = analysis.members("public_zero")
        self._rotated: dict[Value, int] = analysis.mapping("rotated")
        self._integers: dict[Value, int] = analysis.mapping("known_integer")
        self._matching: set[str] = analysis.members("matching_role")
        self._linear: set[Value] = analysis.members("linear_term")
        self._rescaled: set[Value] = analysis.members("rescaled_term")
        self._unrescaled: set[Value] = analysis.members("unrescaled_term")

    def kind(self, value: Value) -> Kind | None:
        return Kind(value in self._rescaled, value not in self._linear) if value in self.degrees else None

    def read(self, value: Value, user: Op, linear: bool) -> Sum:
        """`value` as a sum, or as one term if others need it. A `linear` sum is read through relinearizations."""
        found, stack = Sum(value), [(value, 1, user)]
        while stack:
            part, sign, reader = stack.pop()
            op = part.op
            own = part.owner is op and (part in self.private or op is user)
            if own and op in self.signs:
                found.ops.append(op)
                stack += [(op.operands[1], sign * self.signs[op], op), (op.operands[0], sign, op)]
            elif own and linear and self.roles.get(op) == "relinearize" and op.operands[0] in self.private:
                found.ops.append(op)
                stack.append((op.operands[0], sign, op))
            else:
                found.terms.append(
                    Summand(part, sign, self.numbers[reader], self.kind(part), self.degrees.get(part, 0))
                )
        found.terms.sort(key=lambda term: term.at)
        return found

    def maximal(self, taken: set[Op]) -> Iterator[Sum]:
        """The sums that are part of no other, last first. Their ops are added to `taken`."""
        for op in reversed(self.signs):
            if op not in taken:
                found = self.read(op.results[0], op, self.degrees[op.results[0]] == 1)
                taken.update(found.ops)
                yield found

    def may_reorder(self, terms: list[Summand], total: Value) -> bool:
        """Not if levels differ, or if x - x could result: SEAL refuses that ciphertext, and MLIR folds it away."""
        secrets = [term for term in terms if term.kind is not None]
        signed = {(found.base if (found := self.descent(t.value)) else t.value, t.sign) for t in secrets}
        return (
            len({self.levels.get(term.value) for term in secrets}) == 1
            and not any((value, -sign) in signed for value, sign in signed)
            and not (self.analysis.facts.declared and self._invites_folding([value for value, _ in signed], total))
        )

    def _invites_folding(self, values: list[Value], total: Value) -> bool:
        """Whether HEIR's canonicalizer might merge rotations in the new sum. It drops their annotations if it does."""
        rotations = [value.op for value in values if self.roles.get(value.op) == "rotate"]
        if len({self._integers.get(op.operands[1], op.operands[1]) for op in rotations}) < len(rotations):
            return True
        if len(values) == 1:
            inner = any(self.roles.get(operand.op) == "rotate" for operand in values[0].op.operands)
            return bool(rotations) or (inner and total in self._rotated)
        return (
            bool(rotations) and total in self._rotated and (self._rotated[total] == 1 or len(rotations) == len(values))
        )

    def without_zeros(self, terms: list[Summand]) -> list[Summand]:
        """A zero stays if all else is subtracted from it."""
        kept = [term for term in terms if term.value not in self.zeros]
        return kept if any(term.sign > 0 for term in kept) else [*kept, *[t for t in terms if t.sign > 0][:1]]

    def descent(self, value: Value) -> Descent | None:
        """None for a term with no matching of its own, or with only modreduces, which placement merges."""
        ops: list[Op] = []
        while value in self.private and self.roles.get(value.op) in self._matching:
            ops.insert(0, value.op)
            value = value.op.operands[0]
        if not ops or all(self.roles[op] == "modreduce" for op in ops):
            return None
        declared, values = self.analysis.facts.declared, [value, *(op.results[0] for op in ops)]
        states = [(self.levels.get(each), declared[each].scale if each in declared else None) for each in values]
        return Descent(value, ops, (value in self._unrescaled, *states, *(op.name for op in ops)))

    def is_wasteful(self, found: Sum, any_degrees: bool) -> bool:
        """Whether another grouping needs less. With `any_degrees`, only a plaintext forces a relinearization."""
        terms = found.terms
        keys = [descent.key for term in terms if (descent := self.descent(term.value))]
        if len(set(keys)) < len(keys) or (self.zeros and len(self.without_zeros(terms)) < len(terms)):
            return True
        kinds = {term.kind for term in terms}
        if len(terms) < 3 or len(kinds) == 1:
            return False
        wanted = [] if any_degrees and None not in kinds else [Kind(True, True), Kind(False, True)]
        tests: list[Callable[[Kind], bool]] = [lambda kind: kind.rescaled, *(kind.__eq__ for kind in wanted)]
        return any(found.pieces(test) > 1 for test in tests)
