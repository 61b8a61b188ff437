"""The relations that explanations are made from."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property

from heirlog.analysis.executions import Count
from heirlog.analysis.relations import Analysis
from heirlog.explain import depth
from heirlog.ir.core import Op, Value

RELATIONS = (
    *depth.RELATIONS,
    *("secret", "ciphertext_op", "region_kind", "degree", "level", "after_compound", "receives_public"),
    *("depends_on", "passes_degree", "wants_linear", "forwards", "back_edge", "controls", "structural"),
)


class Relations:
    def __init__(self, analysis: Analysis) -> None:
        analysis.need(*RELATIONS)
        self.analysis, self.module = analysis, analysis.module
        self.secret: set[Value] = analysis.members("secret")
        self.roles: dict[Op, str] = analysis.mapping("ciphertext_op")
        self.kinds: dict[Op, str] = analysis.mapping("region_kind")
        self.trips: dict[Op, int] = analysis.mapping("trip_count")
        self.degrees: dict[Value, int] = analysis.mapping("degree")
        self.levels: dict[Value, int] = analysis.mapping("level")
        self.after_compound: set[Value] = analysis.members("after_compound")
        self.reasons: dict[Value, dict[Value, str]] = defaultdict(dict)
        for value, source, reason in analysis.rows("depends_on"):
            self.reasons[value][source] = reason
        self.degree_sources: dict[Value, list[Value]] = defaultdict(list)
        for source, target in analysis.rows("passes_degree"):
            self.degree_sources[target].append(source)

    @cached_property
    def depths(self) -> dict[Value, float]:
        return depth.depths(self.analysis, count_plain=True)

    @cached_property
    def ciphertext_depths(self) -> dict[Value, float]:
        if "mul_plain" not in self.roles.values():
            return self.depths
        return depth.depths(self.analysis, count_plain=False)

    def role(self, value: Value) -> str:
        """The role of the op whose result `value` is, if it has one."""
        return self.roles.get(value.op, "") if value.owner is value.op else ""

    def high_sources(self, value: Value) -> list[Value]:
        """The values that `value` takes a degree above 1 from."""
        return [source for source in self.degree_sources[value] if self.degrees.get(source, 1) > 1]

    def line(self, op: Op) -> int:
        return self.module.position(op).line

    def describe_depth(self, values: Iterable[Value]) -> str:
        """The depth of the deepest of `values`, to follow the word "depth"."""
        values = list(values)
        most, bare = (max(table[value] for value in values) for table in (self.depths, self.ciphertext_depths))
        text = _depth(most) + (f" ({_depth(bare)} without products by plaintexts)" if bare != most else "")
        if self.after_compound.isdisjoint(values):
            return text
        return f"{text}, plus the products inside kernels and other ops that are not spelled out"


def number_of(count: Count) -> str:
    return str(count.numerator) if count.denominator == 1 or count > 1e15 else f"{float(count):g}"


def _depth(depth: float) -> str:
    return "unbounded" if depth == float("inf") else str(depth)


def nearest_first(
    starts: Iterable[Value], sources: Callable[[Value], Iterable[Value]], parents: dict[Value, Value] | None = None
) -> Iterator[Value]:
    """A breadth-first search. `parents` is filled with the value that each was reached from."""
    queue = list(dict.fromkeys(starts))
    parents = {} if parents is None else parents
    parents.update(zip(queue, queue, strict=True))
    for value in queue:
        yield value
        for source in sources(value):
            if source not in parents:
                parents[source] = value
                queue.append(source)


def path_to(start: Value, sources: Callable[[Value], Iterable[Value]], is_end: Callable[[Value], bool]) -> list[Value]:
    """The shortest path from `start` to a value that `is_end`; only `start` if there is none."""
    parents: dict[Value, Value] = {}
    path = [next(filter(is_end, nearest_first([start], sources, parents)), start)]
    while path[-1] is not start:
        path.append(parents[path[-1]])
    return path[::-1]
