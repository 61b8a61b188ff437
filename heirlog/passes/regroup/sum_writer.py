"""Writing sums anew, with like terms added first."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from functools import reduce

from heirlog.analysis.state import degree_after
from heirlog.ir import annotations, types
from heirlog.ir.core import Op, Value
from heirlog.ir.rewriter import Rewriter
from heirlog.passes.regroup.sums import LINEAR, Descent, Kind, Sum, Summand, Sums


class SumWriter:
    """Each addition goes where the later of its terms was added before, so no ciphertext is kept alive for longer."""

    def __init__(self, sums: Sums, rewriter: Rewriter) -> None:
        self.sums, self.rewriter = sums, rewriter
        self.merged_descents = False
        self._model = Op("")
        self._linear = False

    def begin(self, model: Op, degree: int) -> None:
        """New ops take their attributes and place from `model`. A sum that had degree 1 keeps it."""
        self._model, self._linear = model, degree == 1

    def rewrite(self, found: Sum) -> None:
        self.begin(found.value.op, self.sums.degrees[found.value])
        self.erase(found.ops)
        self.replace(found.value, self.close(self.total(self.sums.without_zeros(found.terms))).value)

    def erase(self, ops: Iterable[Op]) -> None:
        """These ops, and the encodings of zero that only they used."""
        for op in ops:
            self.rewriter.erase(op)
            zeros = (value.op for value in op.operands if value in self.sums.zeros)
            self.rewriter.erase_if_unused(zero for zero in zeros if zero.name == "mgmt.init")

    def replace(self, old: Value, new: Value) -> None:
        self.rewriter.replace_uses(old, new)
        if not new.name and "#" not in old.name:
            new.name = old.name

    def total(self, terms: Iterable[Summand]) -> Summand:
        """Rescaled terms, then other products, then linear terms and plaintexts, one by one."""
        kinds: dict[Kind | None, list[Summand]] = defaultdict(list)
        for term in self._share_descents(terms):
            kinds[term.kind].append(term)
        gathered = Kind(True, True), Kind(True, False), Kind(False, True)
        *rescaled, products = ([self._fold(kinds[kind])] if kinds[kind] else [] for kind in gathered)
        first = [term for group in rescaled for term in group]
        if self.sums.analysis.target.mixed_degree and (first or kinds[LINEAR]):
            return self._fold([*first, *kinds[LINEAR], *kinds[None], *products])
        return self._fold([*first, *products, *kinds[LINEAR], *kinds[None]])

    def _share_descents(self, terms: Iterable[Summand]) -> list[Summand]:
        kept: list[Summand] = []
        groups: dict[Hashable, list[tuple[Summand, Descent]]] = defaultdict(list)
        for term in terms:
            if descent := self.sums.descent(term.value):
                groups[descent.key].append((term, descent))
            else:
                kept.append(term)
        for group in groups.values():
            term, descent = group[0]
            if len(group) > 1:
                self.merged_descents = True
                term = self.descend(self.total([self.base_of(*member) for member in group]), descent)
            kept.append(term)
        return sorted(kept, key=lambda term: term.at)

    def base_of(self, term: Summand, descent: Descent) -> Summand:
        """The term as it is before its matching, which is removed."""
        self.erase(descent.ops)
        return term._replace(
            value=descent.base, kind=self.sums.kind(descent.base), degree=self.sums.degrees[descent.base]
        )

    def descend(self, term: Summand, descent: Descent) -> Summand:
        value = term.value
        for op in descent.ops:
            value = self._insert(op.clone({op.operands[0]: value}), term.at)
        return term._replace(value=value, kind=self.sums.kind(descent.ops[-1].results[0]))

    def _fold(self, terms: Sequence[Summand]) -> Summand:
        return reduce(self.add, terms)

    def add(self, left: Summand, right: Summand) -> Summand:
        at = max(left.at, right.at)
        if left.degree != right.degree:
            left, right = self.close(left), self.close(right)
        if left.sign < right.sign:
            left, right = right, left
        like = right if left.kind is None else left
        role, suffix = "add" if left.sign == right.sign else "sub", "f" if types.is_float(like.value.type) else "i"
        operands, attrs = [left.value, right.value], annotations.other_attributes(self._model)
        value = self._insert(Op(f"arith.{role}{suffix}", operands, [like.value.type], attrs=attrs), at)
        return Summand(value, left.sign, at, like.kind, degree_after(role, [left.degree, right.degree]))

    def close(self, term: Summand) -> Summand:
        """The term at degree 1, if its sum had that: a relinearization inside the old sum is made up for."""
        if not self._linear or term.degree <= 1:
            return term
        op = Op("mgmt.relinearize", [term.value], [term.value.type])
        return term._replace(value=self._insert(op, term.at), degree=1)

    def _insert(self, op: Op, at: int) -> Value:
        return self.rewriter.insert_before(self.sums.analysis.facts.ops[at], op, self._model).results[0]
