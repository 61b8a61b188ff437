"""How often each block runs, found by following the program's public arithmetic."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from fractions import Fraction

from heirlog.analysis import walker
from heirlog.analysis.relations import Analysis
from heirlog.analysis.walker import Handed, Trip, Walker
from heirlog.ir import attributes
from heirlog.ir.core import Block, Op, Value

RELATIONS = (*walker.RELATIONS, "guards_loop")
ASSUMED_TRIPS = "heirlog.assumed_trips"
"""The attribute of a loop that runs only a part of another's trips, and so has its own assumption."""
Count = int | Fraction


@dataclass
class Executions:
    """Runs of each block that touches a secret, for one run of every function that no other calls.

    `assumed_loops` were given the default trip count, and each side of `assumed_branches` counts half.
    """

    blocks: dict[Block, Count] = field(default_factory=lambda: defaultdict(int))
    assumed_loops: dict[Op, None] = field(default_factory=dict)
    assumed_branches: dict[Op, None] = field(default_factory=dict)
    assumed_trips: int = 1


def count_executions(analysis: Analysis, assumed_trips: int) -> Executions:
    analysis.need(*RELATIONS)
    counter = _Counter(analysis, assumed_trips)
    counter.run()
    return counter.found


class _Counter(Walker[None]):
    """Each walk of a block stands for `_runs` runs of it."""

    blank = None

    def __init__(self, analysis: Analysis, assumed_trips: int) -> None:
        super().__init__(analysis)
        self.found, self._guards = Executions(assumed_trips=assumed_trips), analysis.members("guards_loop")
        self._calls: dict[Block, Count] = defaultdict(int, dict.fromkeys(self.entries, 1))
        self._runs: Count = 1

    def block(self, block: Block, handed: Handed[None] | None = None) -> Handed[None]:
        self.found.blocks[block] += self._runs
        return super().block(block, handed)

    def function(self, body: Block) -> None:
        """A call that closes a cycle comes too late to be counted, so the cycle counts as a loop."""
        self._runs = self._calls[body]
        if body in self.recursive:
            self._runs = (self._runs or 1) * self.found.assumed_trips
            self.found.assumed_loops[body.parent] = None
        self.block(body)

    def call(self, op: Op, arguments: Sequence[None]) -> Sequence[None]:
        self._calls[self.bodies[op]] += self._runs
        return ()

    def branch(self, op: Op) -> Sequence[None]:
        if op in self._guards:  # a loop that is assumed to run has its guard taken
            self.block(op.regions[0])
        elif op in self.live:
            self.found.assumed_branches[op] = None
            runs, self._runs = self._runs, Fraction(self._runs, 2)
            super().branch(op)
            self._runs = runs
        return ()

    def loop(self, op: Op, inits: Mapping[Value, None], trip: Trip[None], trips: int | None) -> Mapping[Value, None]:
        if trips is None:
            given = attributes.integer(op.attrs.get(ASSUMED_TRIPS, ""))
            trips, self.found.assumed_loops[op] = given if given and given > 0 else self.found.assumed_trips, None
        runs, self._runs = self._runs, self._runs * trips
        trip(inits)
        self._runs = runs
        return inits
