"""Writing sums anew, with like terms added first."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from functools import reduce

from heirlog.ir import annotations, types
from heirlog.ir.core import Op, Value
from heirlog.passes.regroup.sums import LINEAR, Descent, Kind, Sum, Sums, Term


class SumWriter:
    """Collects the changes to a module's sums, and makes them in `finish`.

    Each addition goes where the later of its terms was added before, so no ciphertext is kept alive for longer.
    """

    def __init__(self, sums: Sums) -> None:
        self.sums = sums
        self.degrees = dict(sums.degrees)
        self.marks = dict(sums.analysis.facts.declared)
        self.removed: set[Op] = set()
        self.merged_descents = False
        self._replaced: dict[Value, Value] = {}
        self._before: dict[int, list[Op]] = defaultdict(list)
        self._model = Op("")
        self._linear = False

    def begin(self, model: Op, degree: int) -> None:
        """New ops take their attributes and place from `model`. A sum that had degree 1 keeps it."""
        self._model, self._linear = model, degree == 1

    def rewrite(self, found: Sum) -> None:
        self.begin(found.value.op, self.degrees[found.value])
        self.removed.update(found.ops)
        self.replace(found.value, self.close(self.total(self.sums.without_zeros(found.terms))).value)

    def replace(self, old: Value, new: Value) -> None:
        """Call it in source order."""
        self._replaced[old] = self._replaced.get(new, new)
        if not new.name and "#" not in old.name:
            new.name = old.name

    def total(self, terms: Iterable[Term]) -> Term:
        """Rescaled terms, then other products, then linear terms and plaintexts, one by one."""
        kinds: dict[Kind | None, list[Term]] = defaultdict(list)
        for term in self._share_descents(terms):
            kinds[term.kind].append(term)
        gathered = Kind(True, True), Kind(True, False), Kind(False, True)
        *rescaled, products = ([self._fold(kinds[kind])] if kinds[kind] else [] for kind in gathered)
        first = [term for group in rescaled for term in group]
        if self.sums.analysis.target.mixed_degree and (first or kinds[LINEAR]):
            return self._fold([*first, *kinds[LINEAR], *kinds[None], *products])
        return self._fold([*first, *products, *kinds[LINEAR], *kinds[None]])

    def _share_descents(self, terms: Iterable[Term]) -> list[Term]:
        kept: list[Term] = []
        groups: dict[Hashable, list[tuple[Term, Descent]]] = defaultdict(list)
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

    def base_of(self, term: Term, descent: Descent) -> Term:
        """The term as it is before its matching, which is removed."""
        self.removed.update(descent.ops)
        return term._replace(value=descent.base, kind=self.sums.kind(descent.base))

    def descend(self, term: Term, descent: Descent) -> Term:
        value = term.value
        for op in descent.ops:
            value = self._insert(op.clone({op.operands[0]: value}), term.at, op.results[0], self.degrees[value])
        return term._replace(value=value, kind=self.sums.kind(descent.ops[-1].results[0]))

    def _fold(self, terms: Sequence[Term]) -> Term:
        return reduce(self.add, terms)

    def add(self, left: Term, right: Term) -> Term:
        at = max(left.at, right.at)
        if self.degrees.get(left.value) != self.degrees.get(right.value):
            left, right = self.close(left), self.close(right)
        if left.sign < right.sign:
            left, right = right, left
        like = right if left.kind is None else left
        name = ("arith.add" if left.sign == right.sign else "arith.sub") + "if"[types.is_float(like.value.type)]
        op = Op(name, [left.value, right.value], [like.value.type], attrs=self._model.attrs)
        degree = max(self.degrees.get(value, 1) for value in op.operands)
        return Term(self._insert(op, at, like.value, degree), left.sign, at, like.kind)

    def close(self, term: Term) -> Term:
        """The term at degree 1, if its sum had that: a relinearization inside the old sum is made up for."""
        if not self._linear or self.degrees.get(term.value, 1) == 1:
            return term
        op = Op("mgmt.relinearize", [term.value], [term.value.type])
        return term._replace(value=self._insert(op, term.at, term.value, 1))

    def _insert(self, op: Op, at: int, like: Value, degree: int) -> Value:
        op.offset, op.loc = self._model.offset, self._model.loc
        self._before[at].append(op)
        self.describe(op.results[0], like, degree)
        op.attrs = annotations.written(op.attrs, self.marks.get(op.results[0]))
        return op.results[0]

    def describe(self, value: Value, like: Value, degree: int) -> None:
        """`value` has this degree, and the level and scale of `like`."""
        self.degrees[value] = degree
        if like in self.marks:
            self.marks[value] = self.marks[like]._replace(dimension=degree + 1)

    def finish(self) -> None:
        facts, module = self.sums.analysis.facts, self.sums.analysis.module
        for block in {facts.ops[at].block for at in self._before} | {op.block for op in self.removed}:
            ops = [new for op in block.ops for new in (*self._before.get(facts.op_ids[op], ()), op)]
            block.set_ops([op for op in ops if op not in self.removed])
        module.body.substitute(self._replaced)
        zeros = {value for op in self.removed for value in op.operands if value in self.sums.zeros}
        unused = zeros - {value for op in module.walk() for value in op.operands} if zeros else zeros
        idle = {value.op for value in unused if value.op.name == "mgmt.init"}
        for block in {op.block for op in idle}:
            block.set_ops([op for op in block.ops if op not in idle])
