"""The proofs that one pair of functions is equal, from the cheapest up."""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

from heirlog.ir.core import Op
from heirlog.validate.equivalence.budget import Budget
from heirlog.validate.equivalence.controls import Control, Mirror
from heirlog.validate.equivalence.execution import Behaviour, Hazard, SymbolicExecution
from heirlog.validate.equivalence.lowerings import Lowerings
from heirlog.validate.equivalence.programs import Comparand, Key
from heirlog.validate.equivalence.terms import Number, Terms

MAX_STEPS = 3_000_000
INDEX_BITS = 48
_RESHAPING_STEPS = 600_000
Helpers = dict[Key, list[tuple[list[Any], list[Any]]]]


class Proved(NamedTuple):
    """`bound` is the most trips that the proof covers in a loop of unknown trip count; None if it covers any.

    `error` is the most that a lowered polynomial differs from its series on its domain, and `relative_error` the
    most that a coefficient differs, relatively, in one with no domain. With `small_indices`, the proof covers only
    index arguments of at most INDEX_BITS bits.
    """

    method: str
    bound: int | None = None
    error: float = 0.0
    relative_error: float = 0.0
    small_indices: bool = False

    @classmethod
    def of(cls, method: str, terms: Lowerings, bound: int | None = None) -> "Proved":
        errors = [[e for t, e in terms.errors.items() if t.has_domain == wanted] for wanted in (True, False)]
        return cls(method, bound, max(errors[0], default=0.0), max(errors[1], default=0.0))


class Doubt(NamedTuple):
    """What could not be shown, the op of the new program that it concerns, and arguments that may show it false."""

    reason: str
    op: Op
    arguments: Mapping[int, Number] | None = None


@dataclass
class Pair:
    """Two functions of one name. `rolled` are the loops that both share, which need no unrolling.

    `helpers` holds the inputs and results of past runs of each function that is known to be the same in both programs.
    """

    key: Key
    program: Comparand
    original: Comparand
    shared: Collection[Key]
    budget: Budget
    helpers: Helpers
    rolled: set[Op] = field(default_factory=set)

    @property
    def function(self) -> Op:
        return self.program.functions[self.key]

    def execute(self, program: Comparand, control: Control) -> Behaviour:
        return SymbolicExecution(program, self.shared, control, self.budget).run(program.functions[self.key])

    def compare(
        self,
        new: Behaviour,
        old: Behaviour,
        equal: Callable[[int, int], bool],
        harmless: Callable[[Hazard], bool] = lambda _: False,
    ) -> Doubt | None:
        end = self.function.regions[0].ops[-1]
        for index, pair in enumerate(zip(new.results, old.results, strict=True)):
            if not equal(*pair):
                return Doubt(f"result {index} could not be proved equal to the original's", end)
        if not equal(new.state, old.state):
            return Doubt("its side effects or unmodeled ops could not be proved equal to the original's", self.function)
        met = defaultdict(set)
        for hazard in old.hazards:
            met[hazard.term].add(hazard.guards)
        for hazard in new.hazards:
            op, term, guards = hazard
            if guards not in met[term] and not any(needed <= guards for needed in met[term]) and not harmless(hazard):
                return Doubt(f"this {op.name} may fail, or never end, where the original does not", op)
        return None


def by_structure(pair: Pair) -> Proved | Doubt:
    pair.budget.allow(MAX_STEPS * 10)
    control = Control(Terms(), None)
    old, new = pair.execute(pair.original, control), pair.execute(pair.program, control)
    return pair.compare(new, old, int.__eq__) or Proved("structure")


def by_algebra(pair: Pair) -> Proved | Doubt:
    """With the loops as they are, and then with the original's reshaped to the bounds of the new ones."""
    pair.budget.allow(MAX_STEPS)
    terms = Lowerings(pair.budget)
    control = Control(terms, None)
    old, new = pair.execute(pair.original, control), pair.execute(pair.program, control)
    common = set(old.loops.values()) & set(new.loops.values())
    pair.rolled = {loop for loop, term in (old.loops | new.loops).items() if term in common}
    doubt = pair.compare(new, old, terms.equal)
    if doubt is None or not old.bounds - new.bounds:
        return doubt or Proved.of("exact algebra", terms)
    pair.budget.allow(_RESHAPING_STEPS)
    from heirlog.validate.equivalence.queries import Queries

    queries = Queries(terms, pair.budget)
    reshaped = pair.execute(pair.original, Mirror(terms, new.bounds, partial(queries.same, {})))
    return pair.compare(new, reshaped, terms.equal) or Proved.of("exact algebra with loops reshaped", terms)


def by_unrolling(pair: Pair) -> Proved | Doubt:
    pair.budget.allow(MAX_STEPS)
    terms = Lowerings(pair.budget)
    control = Control(terms, pair.rolled)
    old, new = pair.execute(pair.original, control), pair.execute(pair.program, control)
    return pair.compare(new, old, terms.equal) or Proved.of("exact algebra with constant loops unrolled", terms)
