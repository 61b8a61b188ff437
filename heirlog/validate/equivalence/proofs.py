"""The proofs that one pair of functions is equal, from the cheapest up."""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from itertools import product
from typing import Any, NamedTuple

from heirlog.ir import layouts, types
from heirlog.ir.core import LOOP_OPS, Op
from heirlog.ir.kernels import ROTATING_OPS
from heirlog.validate.equivalence.approximations import Approximation
from heirlog.validate.equivalence.budget import Budget
from heirlog.validate.equivalence.controls import Control, Mirror, Unroller
from heirlog.validate.equivalence.execution import Behaviour, Hazard, SymbolicExecution
from heirlog.validate.equivalence.lowerings import Lowerings
from heirlog.validate.equivalence.operations import MOVES_ROWS
from heirlog.validate.equivalence.programs import Comparand, Key
from heirlog.validate.equivalence.terms import Number, Terms

MAX_STEPS = 3_000_000
INDEX_BITS = 48
ROTATION_ALGEBRA = "rotation algebra"
_RESHAPING_STEPS = 600_000
Helpers = dict[Key, list[tuple[list[Any], list[Any]]]]


class Proved(NamedTuple):
    """`bound` is the most trips that the proof covers in a loop of unknown trip count; None if it covers any.

    `error` is the most that a lowered polynomial differs from its series on its domain, and `relative_error` the
    most that a coefficient differs, relatively, in one with no domain. With `small_indices`, the proof covers only
    index arguments of at most INDEX_BITS bits, and with `laid_out` only arguments that repeat as their layouts say.
    """

    method: str
    bound: int | None = None
    error: float = 0.0
    relative_error: float = 0.0
    small_indices: bool = False
    laid_out: bool = False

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
    With `packed`, the original is a source, and the new function has its packing helpers around it. `tests` counts the
    inputs on which runs have agreed, but for an `approximation`.
    """

    key: Key
    program: Comparand
    original: Comparand
    shared: Collection[Key]
    budget: Budget
    helpers: Helpers
    rolled: set[Op] = field(default_factory=set)
    packed: bool = False
    input_range: tuple[float, float] | None = None
    approximation: Approximation | None = None
    tests: int = 0

    @property
    def function(self) -> Op:
        return self.program.functions[self.key]

    def reached(self) -> list[tuple[Comparand, Op]]:
        """The ops that either execution may meet."""
        sides = (self.program, self.original)
        return [(side, op) for side in sides for op in side.reached(side.functions[self.key], self.shared)]

    def calls_differ(self) -> bool:
        """Whether a helper may have been copied, or inlined at some of its calls only."""
        now, before = (
            sorted(
                side.keys.get(side.callees[op], ())
                for op in side.reached(side.functions[self.key])
                if op in side.callees
            )
            for side in (self.program, self.original)
        )
        return now != before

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
    if doubt is None or not (old.bounds - new.bounds or old.terms - new.terms):
        return doubt or Proved.of("exact algebra", terms)
    pair.budget.allow(_RESHAPING_STEPS)
    from heirlog.validate.equivalence.queries import Queries

    queries = Queries(terms, pair.budget)
    reshaped = pair.execute(pair.original, Mirror(terms, new.bounds, new.terms, queries.same))
    return pair.compare(new, reshaped, terms.equal) or Proved.of("exact algebra with loops reshaped", terms)


def by_unrolling(pair: Pair) -> Proved | Doubt:
    if all(op.name not in LOOP_OPS for _, op in pair.reached()):
        return Doubt("it has no loop to unroll", pair.function)
    pair.budget.allow(MAX_STEPS)
    terms = Lowerings(pair.budget)
    control = Control(terms, pair.rolled)
    old, new = pair.execute(pair.original, control), pair.execute(pair.program, control)
    return pair.compare(new, old, terms.equal) or Proved.of("exact algebra with constant loops unrolled", terms)


def by_slots(pair: Pair) -> Proved | Doubt:
    """With the loops as they are, then with all but the shared ones unrolled, and then with those that move rows."""
    reached = pair.reached()
    names = {op.name for _, op in reached}
    doubt = Doubt("it has no rotation, slice or table", pair.function)
    if names.isdisjoint(MOVES_ROWS) and all(
        op.name != "arith.constant" or s.number(op) is not None for s, op in reached
    ):
        return doubt
    from heirlog.validate.equivalence.rows import Rows

    tries: list[set[Op] | None] = [None]
    if names & LOOP_OPS:
        unmoving = {loop for loop in pair.rolled if all(op.name not in MOVES_ROWS for op in loop.walk())}
        tries += [pair.rolled, unmoving] if unmoving != pair.rolled else [unmoving]
    periods = _periods(pair)
    for assumed, rolled in product([{}, periods] if periods else [{}], tries):
        pair.budget.allow(MAX_STEPS)
        terms = Rows(pair.budget)
        terms.periods, control = assumed, Unroller(terms, rolled)
        old, new = pair.execute(pair.original, control), pair.execute(pair.program, control)
        if (found := pair.compare(new, old, terms.equal)) is None:
            method = "exact algebra on slots" if names.isdisjoint(ROTATING_OPS) else ROTATION_ALGEBRA
            return Proved.of(method, terms)._replace(laid_out=bool(assumed))
        doubt = found
    return doubt


def _periods(pair: Pair) -> dict[int, int]:
    """What the original's layouts promise. They bind a client, but no caller in either program."""
    if any(side.functions[pair.key] in side.callees.values() for side in (pair.program, pair.original)):
        return {}
    arguments = pair.original.functions[pair.key].regions[0].args
    periods = {index: layouts.period(pair.original.module, value) for index, value in enumerate(arguments)}
    return {index: n for index, n in periods.items() if n < types.row_length(arguments[index].type)}
