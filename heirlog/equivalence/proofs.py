"""The proofs that one pair of functions is equal, from the cheapest up."""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from heirlog.equivalence.budget import Budget
from heirlog.equivalence.execution import Behaviour, Control, Execution, Hazard
from heirlog.equivalence.lowerings import Lowerings
from heirlog.equivalence.programs import Key, Program
from heirlog.equivalence.terms import Number, Terms
from heirlog.ir.core import Op

MAX_STEPS = 3_000_000
INDEX_BITS = 48


class Proof(NamedTuple):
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
    def of(cls, method: str, terms: Lowerings, bound: int | None = None) -> "Proof":
        errors = [[t.error for t in terms.targets.values() if t.has_domain == wanted] for wanted in (True, False)]
        return cls(method, bound, max(errors[0], default=0.0), max(errors[1], default=0.0))


class Doubt(NamedTuple):
    """What could not be shown, the op of the new program that it concerns, and arguments that may show it false."""

    reason: str
    op: Op
    arguments: Mapping[int, Number] | None = None


@dataclass
class Pair:
    """Two functions of one name. `rolled` are the loops that both share, which need no unrolling."""

    key: Key
    program: Program
    original: Program
    shared: Collection[Key]
    budget: Budget
    rolled: set[Op] = field(default_factory=set)

    @property
    def function(self) -> Op:
        return self.program.functions[self.key]

    def execute(self, program: Program, control: Control) -> Behaviour:
        return Execution(program, self.shared, control, self.budget).run(program.functions[self.key])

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


def by_structure(pair: Pair) -> Proof | Doubt:
    pair.budget.allow(MAX_STEPS * 10)
    control = Control(Terms(), None)
    old, new = pair.execute(pair.original, control), pair.execute(pair.program, control)
    return pair.compare(new, old, int.__eq__) or Proof("structure")


def by_algebra(pair: Pair) -> Proof | Doubt:
    """With every loop rolled, and then with the constant loops unrolled, but for those that both programs have."""
    outcome, loops = _expand(pair, "exact algebra", None)
    common = set(loops[0].values()) & set(loops[1].values())
    every = loops[0] | loops[1]
    pair.rolled = {loop for loop, term in every.items() if term in common}
    if isinstance(outcome, Doubt) and len(pair.rolled) < len(every):
        outcome, _ = _expand(pair, "exact algebra with constant loops unrolled", pair.rolled)
    return outcome


def _expand(pair: Pair, method: str, rolled: Collection[Op] | None) -> tuple[Proof | Doubt, list[dict[Op, int]]]:
    pair.budget.allow(MAX_STEPS)
    terms = Lowerings(pair.budget)
    control = Control(terms, rolled)
    old, new = pair.execute(pair.original, control), pair.execute(pair.program, control)
    return pair.compare(new, old, terms.equal) or Proof.of(method, terms), [new.loops, old.loops]
