"""Choosing a level for each ciphertext, and the ciphertexts to bootstrap: the model. docs/levels.md describes it.

Each ciphertext is made at one level, after its rescale, and then held at one: the same, a lower one by a drop, or a
higher one by a bootstrap. Each reader drops it further if it needs it lower.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from math import inf
from typing import NamedTuple

Costs = tuple[float, ...]
"""Microseconds for one run, by level."""


class Ciphertext(NamedTuple):
    """It is made `runs` times at `costs`. `drop` prices bringing it down to a level, and `level` fixes its own."""

    runs: float
    costs: Costs
    drop: Costs
    level: int | None = None


class Use(NamedTuple):
    """`target` is made `levels` below the level at which it reads `source`. A drop for it may be `free`."""

    source: int
    target: int
    levels: int = 0
    free: bool = False


@dataclass
class LevelProblem:
    """Ciphertexts are in the order of the program, so only a loop's back edges lead to an earlier one.

    Levels run from 0 to `top`. A bootstrap costs `bootstrap`, and gives level `refreshed`.
    The two ciphertexts of each of `ties`, the earlier first, have one level.
    """

    top: int
    ciphertexts: list[Ciphertext]
    uses: list[Use]
    ties: list[tuple[int, int]] = field(default_factory=list)
    bootstrap: float = inf
    refreshed: int = 0

    @cached_property
    def readers(self) -> list[list[Use]]:
        readers: list[list[Use]] = [[] for _ in self.ciphertexts]
        for use in self.uses:
            readers[use.source].append(use)
        return readers

    def holding(self, ciphertext: Ciphertext, made: int, held: int) -> float:
        """The cost of one run's change from the level at which a ciphertext is made to that at which it is held."""
        if held <= made:
            return 0 if held == made else ciphertext.drop[held]
        if held > self.refreshed:
            return inf
        return self.bootstrap + (0 if held == self.refreshed else ciphertext.drop[held])

    def plan(self, levels: Sequence[int]) -> "LevelPlan":
        """The cheapest plan that makes the ciphertexts at these levels. Its cost is infinite if there is none."""
        cost = inf if any(levels[first] != levels[second] for first, second in self.ties) else 0.0
        holds = []
        for ciphertext, made, readers in zip(self.ciphertexts, levels, self.readers, strict=True):
            needs = [(levels[use.target] + use.levels, use.free) for use in readers]
            highest, best = max(needs)[0] if needs else made, (inf, made)
            # Between these three, holding it higher or lower only adds a drop.
            for held in {highest, made, self.refreshed} if highest <= self.top else ():
                if held >= highest and (price := self.holding(ciphertext, made, held)) < inf:
                    price += sum(ciphertext.drop[need] for need, free in needs if need < held and not free)
                    best = min(best, (price, held))
            price = best[0] + ciphertext.costs[made]
            cost += ciphertext.runs * price if price < inf and ciphertext.level in (None, made) else inf
            holds.append(best[1])
        return LevelPlan(list(levels), holds, cost)

    def bootstraps(self, plan: "LevelPlan") -> float:
        rows = zip(self.ciphertexts, plan.levels, plan.holds, strict=True)
        return sum(ciphertext.runs for ciphertext, made, held in rows if held > made)


class LevelPlan(NamedTuple):
    """No plan costs less than `bound`, and `solver` says who proved that."""

    levels: list[int]
    holds: list[int]
    cost: float
    bound: float = 0
    solver: str = ""

    @property
    def optimal(self) -> bool:
        return self.cost <= self.bound * (1 + 1e-9)

    @property
    def gap(self) -> float:
        """The part of the cost that a better plan might save."""
        return 0 if self.optimal else 1 - self.bound / self.cost


def depths(count: int, uses: Sequence[Use], ties: Sequence[tuple[int, int]], downstream: bool) -> list[int] | None:
    """The most levels used on a path to each ciphertext, or from it. None if a loop uses some on each trip."""
    edges = [(use.source, use.target, use.levels) for use in uses]
    edges += [edge for first, second in ties for edge in ((first, second, 0), (second, first, 0))]
    backward = sum(target <= source for source, target, _ in edges)
    if downstream:
        edges = [(target, source, length) for source, target, length in edges]
    edges.sort(reverse=downstream)
    lengths = [0] * count
    # One round follows every path up to its next backward edge.
    for _ in range(backward + 2):
        changed = False
        for source, target, length in edges:
            if lengths[source] + length > lengths[target]:
                lengths[target], changed = lengths[source] + length, True
        if not changed:
            return lengths
    return None
