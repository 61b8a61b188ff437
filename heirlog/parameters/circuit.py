"""A managed program as the plain data that the choice of parameters rests on."""

from dataclasses import dataclass, field

from heirlog.analysis import histories, workload
from heirlog.analysis.executions import Executions
from heirlog.analysis.histories import Historian, History, Repeat
from heirlog.analysis.relations import Analysis
from heirlog.targets.prices import Work


@dataclass(frozen=True)
class Circuit:
    """Read without `repeats`, the histories have each loop's first trip. `work` counts every run."""

    nodes: list[History]
    work: Work
    repeats: dict[int, Repeat] = field(default_factory=dict)
    chains: dict[tuple[int, ...], list[int]] = field(default_factory=dict, init=False, compare=False, repr=False)
    """The primes already found for its levels, since that search is slow and is asked for again and again."""

    @property
    def top(self) -> int:
        return max((node.level - min(node.drop, 0) for node in self.nodes), default=0)

    def has(self, *roles: str) -> bool:
        return any(node.role in roles for node in self.nodes)


def circuit_of(analysis: Analysis, executions: Executions) -> Circuit:
    analysis.need(*histories.RELATIONS, *workload.RELATIONS)
    levels = analysis.mapping("level")
    told = Historian(analysis, lambda value: max(levels.get(value, 0), 0), executions.assumed_trips)
    told.run()
    for op in told.roles:  # An op that never runs is emitted all the same, and needs its level and its keys.
        if op.results and op.results[0] not in told.places:
            told.apply(op)
    return Circuit(told.histories, workload.summed(workload.steps(analysis, executions, fused=True)), told.repeats)
