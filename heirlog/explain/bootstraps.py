"""Each bootstrap: how often it runs, what used up its operand's levels, and what needs more levels than were left."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from typing import NamedTuple

from heirlog.analysis.executions import Executions
from heirlog.explain.relations import Relations, nearest_first, number_of
from heirlog.ir.core import LOOP_OPS, Op, Value
from heirlog.validate.checks.wording import counted, name

RELATIONS = ("level_price", "spends_levels", "levels_before", "levels_after", "costliest_source", "costliest_target")
_LISTED_STEPS = 16
_SEARCHED_VALUES = 4096
_PRODUCTS = {"mul": "a product of ciphertexts", "mul_plain": "a product by a plaintext"}


def describe(relations: Relations, executions: Executions) -> Iterator[str]:
    ops = [op for op, role in relations.roles.items() if role == "bootstrap"]
    if not ops:
        return
    reasons = _Reasons(relations)
    runs = [executions.blocks.get(op.block, 0) for op in ops]
    for op, times in zip(ops, runs, strict=True):
        operand, result = op.operands[0], op.results[0]
        levels = relations.levels.get(operand), relations.levels.get(result)
        change = "" if None in levels else ", from level {} to {}".format(*levels)
        yield f"{relations.module.position(op)}: {name(result)} bootstraps {name(operand)}{change}"
        yield f"  runs {number_of(times)} time{'' if times == 1 else 's'}"
        yield from reasons.before(operand)
        yield from reasons.after(op)
    yield f"{counted(len(ops), 'bootstrap')} in the text, {number_of(sum(runs))} executed"


class _Path(NamedTuple):
    """Where a path ends, and the results of the products and kernels on the way there."""

    end: Value
    steps: list[Value]


class _Paths:
    """From each value, one path along `edges` to a value that has no level to account for. One search finds all."""

    def __init__(
        self, edges: Sequence[tuple[Value, Value]], ends: Sequence[Value], prices: Mapping[Value, int]
    ) -> None:
        backwards: dict[Value, list[Value]] = defaultdict(list)
        for near, far in edges:
            backwards[far].append(near)
        self._prices = prices
        self._next: dict[Value, Value] = {}
        """The next product or kernel, or else the end, so that reading a path takes as long as listing it."""
        parents: dict[Value, Value] = {}
        for value in nearest_first(ends, backwards.__getitem__, parents):
            parent = parents[value]
            self._next[value] = parent if parent is value or parent in prices else self._next[parent]

    def of(self, value: Value) -> _Path | None:
        """Nothing where a loop needs more levels with each trip, so that no path is the costliest."""
        if value not in self._next:
            return None
        path = [value]
        while self._next[path[-1]] is not path[-1]:
            path.append(self._next[path[-1]])
        return _Path(path[-1], [step for step in path if step in self._prices])


class _Reasons:
    def __init__(self, relations: Relations) -> None:
        analysis = relations.analysis
        analysis.need(*RELATIONS)
        self.relations = relations
        self.prices: dict[Value, int] = analysis.mapping("level_price")
        self.used: dict[Value, int] = analysis.mapping("levels_before")
        self.needed: dict[Value, int] = analysis.mapping("levels_after")
        self.has_calls = bool(analysis.rows("called_body"))
        self.users: dict[Value, list[Value]] = defaultdict(list)
        for source, target, _ in analysis.rows("spends_levels"):
            self.users[source].append(target)
        made = {target for targets in self.users.values() for target in targets}
        public = analysis.members("receives_public")
        starts = [value for value, used in self.used.items() if not used and (value not in made or value in public)]
        self.behind = _Paths(analysis.rows("costliest_source"), starts, self.prices)
        ends = [value for value, needed in self.needed.items() if not needed]
        self.ahead = _Paths(analysis.rows("costliest_target"), ends, self.prices)

    def before(self, operand: Value) -> Iterator[str]:
        levels, path = self.relations.levels, self.behind.of(operand)
        if path is None:
            yield f"  {name(operand)} comes from a loop that uses up levels with each trip, and has no bootstrap"
            return
        start, used = path.end, self.used[operand]
        since = f"since {self._place(start)}" + (f" at level {levels[start]}" if start in levels else "")
        dropped = levels[start] - used - levels[operand] if start in levels and operand in levels else 0
        spare = f", and {dropped} {'was' if dropped == 1 else 'were'} dropped unused" if dropped > 0 else ""
        if used:
            yield f"  {since}, {counted(used, 'level')} went on these{spare}:"
            yield from self._list(path.steps[::-1])
        else:
            yield f"  {since}, no product or kernel used a level{spare}"

    def after(self, op: Op) -> Iterator[str]:
        operand, result = op.operands[0], op.results[0]
        left, needed, path = self.relations.levels.get(operand), self.needed[result], self.ahead.of(result)
        if path is None:
            yield "  it leads to a loop that uses up levels with each trip, and has no bootstrap"
        elif needed and (left is None or needed > left):
            had = "the program sets no levels" if left is None else f"{name(operand)} had {left} left"
            yield f"  this path after it needs {counted(needed, 'level')}, and {had}:"
            yield from self._list(path.steps)
        elif trip := self._round_trip(op):
            cost = counted(sum(map(self.prices.__getitem__, trip)), "level")
            yield f"  it comes round to its own operand, so without it each time round would use up {cost}:"
            yield from self._list(trip)
        elif needed:
            most = f"no path needs more than {needed}, and {name(operand)} had {left} left"
            yield f"  nothing after it needs the levels: {most}"
        else:
            yield "  nothing after it needs the levels: no product or kernel follows before a bootstrap or the end"

    def _round_trip(self, op: Op) -> list[Value]:
        """The products and kernels on a way from a bootstrap round a loop to its own operand, with no other on it."""
        holder = op
        while holder.name not in (*LOOP_OPS, "file"):
            holder = holder.block.parent
        if holder.name == "file" and not self.has_calls:
            return []
        operand, result = op.operands[0], op.results[0]
        ahead: dict[Value, Value] = {}
        reached = list(islice(nearest_first([result], self.users.__getitem__, ahead), _SEARCHED_VALUES))
        sources: dict[Value, list[Value]] = defaultdict(list)
        for source in reached:
            for target in self.users[source]:
                sources[target].append(source)
        onwards: dict[Value, Value] = {}
        step = next(filter(self.prices.__contains__, nearest_first([operand], sources.__getitem__, onwards)), None)
        if step is None or step not in ahead:
            return []
        # No product lies between this one and the operand, so the way to it holds them all.
        trip = [step]
        while trip[-1] is not result:
            trip.append(ahead[trip[-1]])
        return [value for value in reversed(trip) if value in self.prices]

    def _list(self, steps: Sequence[Value]) -> list[str]:
        lines = [f"    {self._place(value)}, {self._kind(value)}" for value in steps]
        if (skipped := len(lines) - _LISTED_STEPS) > 1:
            lines[_LISTED_STEPS // 2 : -_LISTED_STEPS // 2] = [f"    ... {skipped} more"]
        return lines

    def _kind(self, value: Value) -> str:
        kernel = f"{value.op.name}, which uses {counted(self.prices[value], 'level')}"
        return _PRODUCTS.get(self.relations.role(value), kernel)

    def _place(self, value: Value) -> str:
        return f"{name(value)} (line {self.relations.line(value.op)})"
