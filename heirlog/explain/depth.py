"""Multiplicative depth: the longest path over the edges of rules/depth.dl, going round each loop as often as it runs.

A body that is not followed is walked once, in terms of its own arguments. `recurrence` repeats that for any trip count.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from math import inf

from heirlog.analysis import walker
from heirlog.analysis.relations import Analysis
from heirlog.analysis.walker import Trip, Walker
from heirlog.explain import recurrence
from heirlog.explain.recurrence import FRESH, Paths, Transfer, longest, through
from heirlog.ir.core import Block, Op, Value

RELATIONS = (*walker.RELATIONS, "depth_step", "ciphertext_op")


def depths(analysis: Analysis, count_plain: bool) -> dict[Value, float]:
    """The greatest depth that each value reaches, on any trip and in any call; `inf` where there is no bound."""
    analysis.need(*RELATIONS)
    return _LongestPaths(analysis, count_plain).found


class _LongestPaths(Walker[Paths]):
    blank = FRESH

    def __init__(self, analysis: Analysis, count_plain: bool) -> None:
        super().__init__(analysis, analysis.members("ciphertext_op"))
        self._steps: dict[Value, list[tuple[Value, int]]] = defaultdict(list)
        for _, source, target, products, plain_products in analysis.rows("depth_step"):
            self._steps[target].append((source, products + plain_products if count_plain else products))
        multiplies = any(added for steps in self._steps.values() for _, added in steps)
        self._recursion: Paths = {None: inf} if multiplies else FRESH
        self.found: dict[Value, float] = dict.fromkeys(analysis.facts.values, 0)
        self._recording, self._returned = False, dict[Block, list[Paths]]()
        for body in reversed(self.functions):
            if body not in self.entries:
                self._returned[body] = [paths for _, paths in self.block(body, [(None, {v: 0}) for v in body.args])]
        self._recording = True
        self.run()

    def write(self, value: Value, item: Paths) -> None:
        if value in self.secret:
            self.items[value] = item
            if self._recording:
                self.found[value] = max(self.found[value], item[None])

    def apply(self, op: Op) -> None:
        for value in op.results:
            self.write(value, longest((self.read(source), added) for source, added in self._steps[value]))

    def join(self, first: Paths, second: Paths) -> Paths:
        return longest([(first, 0), (second, 0)])

    def function(self, body: Block) -> None:
        self.block(
            body, [(None, self._recursion if body in self.recursive else {None: self.found[v]}) for v in body.args]
        )

    def call(self, op: Op, arguments: Sequence[Paths]) -> Sequence[Paths]:
        if (body := self.bodies[op]) in self.recursive:
            return [self._recursion] * len(op.results)
        given = dict(zip(body.args, arguments, strict=True))
        for value, paths in given.items():
            self.write(value, paths)
        return [through(paths, given) for paths in self._returned[body]]

    def loop(self, op: Op, inits: Mapping[Value, Paths], trip: Trip[Paths], trips: int | None) -> Transfer:
        if not inits:
            return trip(inits)
        recording, self._recording = self._recording, False
        step = trip({value: {value: 0} for value in inits})
        self._recording = recording
        if recording:
            trip(recurrence.deepest(step, inits, trips and trips - 1))
        return recurrence.after(step, inits, trips) if trips else recurrence.deepest(step, inits, None)
