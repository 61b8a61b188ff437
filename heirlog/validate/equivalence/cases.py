"""A proof by cases: each way through the loops and their branches is run in both programs, with Z3 deciding."""

from functools import partial

from heirlog.ir.core import Op
from heirlog.ir.types import plain_of
from heirlog.validate.equivalence.budget import GaveUp
from heirlog.validate.equivalence.controls import Control
from heirlog.validate.equivalence.execution import Hazard
from heirlog.validate.equivalence.lowerings import Lowerings
from heirlog.validate.equivalence.proofs import INDEX_BITS, MAX_STEPS, Doubt, Pair, Proved
from heirlog.validate.equivalence.queries import Queries

BOUNDS = (2, 4, 8, 16, 32, 64)
_USUAL_BOUND = 8
_STEPS_FOR_A_HIGHER_BOUND = 600_000
_COUNTER_CANDIDATES = 70


class Path(Control):
    """One case: the conditions in `assumed`. The cases that it splits off are added to those of the search.

    Only the original may narrow what is proved, by `bound` or by needing a positive step. The new program is then
    followed wherever it goes, so one that runs longer than the original is never excused.
    """

    def __init__(self, search: "Search", assumed: dict[int, bool], implied: dict[int, bool]) -> None:
        super().__init__(search.terms, search.pair.rolled)
        self.assumed, self._implied, self._search = assumed, implied, search
        self.in_original = True
        self._longest = search.bound
        self._counters: dict[int, None] = {}

    def known(self, condition: int) -> bool | None:
        if condition in self.terms.numbers:
            return super().known(condition)
        if condition not in self._implied:
            for truth in (True, False):
                if not self._search.queries.possible({**self.assumed, condition: not truth}):
                    self._implied[condition] = truth
                    break
        return self._implied.get(condition)

    def choose(self, condition: int) -> bool:
        if self.known(condition) is None:
            self._search.cases.append(({**self.assumed, condition: True}, {**self._implied, condition: True}))
            self._assume(condition, False)
        return bool(self.known(condition))

    def _assume(self, condition: int, truth: bool) -> None:
        self.assumed[condition] = self._implied[condition] = truth

    def require(self, condition: int) -> bool | None:
        if self.in_original and self.known(condition) is None:
            self._assume(condition, True)
        return self.known(condition)

    def continues(self, loop: Op, condition: int, trips: int) -> bool:
        search = self._search
        if self.in_original:
            self._longest = max(self._longest, trips)
            if trips >= search.bound and self.known(condition) is None:
                search.bounded = True
                self._assume(condition, False)
        elif trips > 2 * self._longest and condition not in self.terms.numbers and self.known(condition) is not False:
            search.queries.note_witness({**self.assumed, condition: True})
            raise Unmatched(Doubt(f"this {loop.name} may run longer than any loop of the original", loop))
        more = self.choose(condition)
        if condition not in self.terms.numbers:
            search.entered[loop] = more or trips > 0 or search.entered.get(loop, False)
        return more

    def counter(self, term: int) -> int:
        """A reshaped loop computes its counter in a new way: use the original's term for the same number."""
        if self.in_original:
            self._counters[term] = None
        elif term not in self._counters and term not in self.terms.numbers:
            type = self.terms.nodes[term].type
            alike = [counter for counter in self._counters if self.terms.nodes[counter].type == type]
            for counter in alike[:_COUNTER_CANDIDATES]:
                if self._search.queries.same(self.assumed, term, counter):
                    return counter
        return term

    def is_harmless(self, hazard: Hazard) -> bool:
        """Whether a division is proved to have a divisor that it cannot fail on."""
        node = self.terms.nodes[hazard.term]
        if node.name != "division":
            return False
        divisor = node.args[1]
        type = self.terms.nodes[divisor].type
        bad = [self.terms.constant(number, type) for number in ((0,) if node.detail.endswith("ui") else (0, -1))]
        reached = self.assumed | {guard: True for guard in hazard.guards if self.terms.nodes[guard].type == "i1"}
        tests = [self.terms.apply("eq", "i1", divisor, number) for number in bad]
        return not any(self._search.queries.possible({**reached, test: True}) for test in tests)


class Unmatched(Exception):
    """A case in which the programs could not be proved equal."""

    def __init__(self, doubt: Doubt) -> None:
        self.doubt = doubt


class Search:
    """`entered` says, of each loop with an unknown trip count that was met, whether any case ran its body."""

    def __init__(self, pair: Pair) -> None:
        self.pair = pair
        self.terms = Lowerings(pair.budget)
        self.queries = Queries(self.terms, pair.budget)
        self.cases: list[tuple[dict[int, bool], dict[int, bool]]] = []
        self.entered: dict[Op, bool] = {}
        self.bound, self.bounded = 0, False
        self.given = self._small_indices()

    def _small_indices(self) -> dict[int, bool]:
        """The affine dialect computes bounds as if nothing overflowed, so keep index arguments far from that."""
        body, terms = self.pair.function.regions[0], self.terms
        loops = [op for op in body.walk() if op.name == "affine.for" and op not in self.pair.rolled]
        if all(len(op.operands) == len(op.results) for op in loops):
            return {}
        low, high = (terms.constant(sign << INDEX_BITS, "index") for sign in (-1, 1))
        indices = [terms.argument("index", n) for n, value in enumerate(body.args) if plain_of(value.type) == "index"]
        return {terms.apply("slt", "i1", *pair): True for index in indices for pair in ((low, index), (index, high))}

    def prove(self, bound: int) -> None:
        self.cases, self.bound, self.bounded = [(dict(self.given), dict(self.given))], bound, False
        while self.cases:
            path = Path(self, *self.cases.pop())
            # What ran before the case was last narrowed may have kept a selection that is now settled.
            size = -1
            while size < len(path.assumed):
                size = len(path.assumed)
                path.in_original = True
                old = self.pair.execute(self.pair.original, path)
                path.in_original = False
                new = self.pair.execute(self.pair.program, path)
            self.queries.witness = {}
            if doubt := self.pair.compare(new, old, partial(self.queries.equal, path.assumed), path.is_harmless):
                if not self.queries.witness:
                    self.queries.note_witness(path.assumed)
                raise Unmatched(doubt)


def by_cases(pair: Pair) -> Proved | Doubt:
    """Raise the bound to the usual one, and on while some loop has not run, as far as the steps allow."""
    search, proof = Search(pair), None
    for bound in BOUNDS:
        pair.budget.allow(_STEPS_FOR_A_HIGHER_BOUND if proof else MAX_STEPS)
        try:
            search.prove(bound)
        except Unmatched as case:
            return case.doubt._replace(arguments=search.queries.witness)
        except GaveUp:
            if proof is None:
                raise
            break
        proof = Proved.of("exact algebra and Z3", search.terms, bound if search.bounded else None)
        proof = proof._replace(small_indices=bool(search.given))
        if not search.bounded or (bound >= _USUAL_BOUND and all(search.entered.values())):
            break
    assert proof is not None
    return proof
