"""The proofs that one pair of functions is equal, from the cheapest up."""

from collections import defaultdict
from collections.abc import Callable, Collection
from dataclasses import dataclass, field

from heirlog.equivalence.algebra import Algebra
from heirlog.equivalence.budget import Budget
from heirlog.equivalence.execution import Behaviour, Control, Execution
from heirlog.equivalence.programs import Key, Program
from heirlog.equivalence.terms import Terms
from heirlog.ir.core import Op

MAX_STEPS = 3_000_000


@dataclass(frozen=True)
class Proof:
    """`bound` is the most trips that the proof covers in a loop of unknown trip count; None if it covers any."""

    method: str
    bound: int | None = None


@dataclass(frozen=True)
class Doubt:
    """What could not be shown, and the op of the new program that it concerns."""

    reason: str
    op: Op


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

    def compare(self, new: Behaviour, old: Behaviour, equal: Callable[[int, int], bool]) -> Doubt | None:
        end = self.function.regions[0].ops[-1]
        for index, pair in enumerate(zip(new.results, old.results, strict=True)):
            if not equal(*pair):
                return Doubt(f"result {index} could not be proved equal to the original's", end)
        if not equal(new.state, old.state):
            return Doubt("its side effects or unmodeled ops could not be proved equal to the original's", self.function)
        met = defaultdict(set)
        for hazard in old.hazards:
            met[hazard.term].add(hazard.guards)
        for op, term, guards in new.hazards:
            if guards not in met[term] and not any(needed <= guards for needed in met[term]):
                return Doubt(f"this {op.name} may fail, or never end, where the original does not", op)
        return None


def by_structure(pair: Pair) -> Proof | Doubt:
    pair.budget.allow(MAX_STEPS * 10)
    control = Control(Terms(), None)
    old, new = pair.execute(pair.original, control), pair.execute(pair.program, control)
    return pair.compare(new, old, int.__eq__) or Proof("structure")


def by_algebra(pair: Pair) -> Proof | Doubt:
    doubt, new, old = _expand(pair, None)
    common = set(new.loops.values()) & set(old.loops.values())
    pair.rolled = {loop for loop, term in (new.loops | old.loops).items() if term in common}
    if doubt and len(pair.rolled) < len(new.loops | old.loops):
        return _expand(pair, pair.rolled)[0] or Proof("exact algebra with constant loops unrolled")
    return doubt or Proof("exact algebra")


def _expand(pair: Pair, rolled: Collection[Op] | None) -> tuple[Doubt | None, Behaviour, Behaviour]:
    pair.budget.allow(MAX_STEPS)
    terms = Algebra(pair.budget)
    control = Control(terms, rolled)
    old, new = pair.execute(pair.original, control), pair.execute(pair.program, control)
    return pair.compare(new, old, terms.equal), new, old
