"""Multiplicative depth: the longest path over the edges of rules/depth.dl, going round each loop as often as it runs.

A body is walked once, in terms of its own arguments. `recurrence` then repeats its effect for any trip count.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from math import inf

from heirlog.analysis.relations import Analysis
from heirlog.explain import recurrence
from heirlog.explain.recurrence import FRESH, Paths, longest, through
from heirlog.ir.core import Block, Op, Value

RELATIONS = ("depth_step", "depth_cycle", "trip_count", "called_body")


def depths(analysis: Analysis, count_plain: bool) -> dict[Value, float]:
    """The greatest depth that each value reaches, on any trip and in any call; `inf` where there is no bound."""
    analysis.need(*RELATIONS)
    return _LongestPaths(analysis, count_plain).run()


class _LongestPaths:
    def __init__(self, analysis: Analysis, count_plain: bool) -> None:
        self.functions = [op.regions[0] for op in analysis.module.functions()]
        self.values = analysis.facts.values
        self.trips: dict[Op, int] = analysis.mapping("trip_count")
        self.bodies: dict[Op, Block] = analysis.mapping("called_body")
        self.steps: dict[Value, list[tuple[Op, Value, int]]] = defaultdict(list)
        for op, source, target, products, plain_products in analysis.rows("depth_step"):
            self.steps[target].append((op, source, products + plain_products if count_plain else products))
        self.cycles: dict[Op, dict[Value, Value]] = defaultdict(dict)
        for loop, source, target in analysis.rows("depth_cycle"):
            self.cycles[loop][target] = source
        self.paths: dict[Value, Paths] = defaultdict(lambda: FRESH)
        self.deepest: dict[Value, Paths] = {}
        self.recursive: set[Block] = set()

    def run(self) -> dict[Value, float]:
        order = self.callees_first()
        for body in order:
            self.paths |= {value: {value: 0} for value in body.args if self.steps[value]}
            self.block(body)
        found: dict[Value, float] = dict.fromkeys(self.values, 0)

        def length(paths: Paths) -> float:
            return longest(({None: found[start] if start else 0}, added) for start, added in paths.items())[None]

        for body in reversed(order):
            for value in body.args:
                found[value] = max((found[source] for _, source, _ in self.steps[value]), default=0)
                if body in self.recursive and self.steps[value] and self.multiplies():
                    found[value] = inf
            for op in body.walk():
                for value in (*op.results, *(value for region in op.regions for value in region.args)):
                    found[value] = length(self.deepest.get(value) or self.paths[value])
        return found

    def callees_first(self) -> list[Block]:
        done: dict[Block, None] = {}
        for root in self.functions:
            active = {} if root in done else {root: root.walk()}
            while active:
                body, ops = next(reversed(active.items()))
                callee = next(
                    (self.bodies[op] for op in ops if op in self.bodies and self.bodies[op] not in done), None
                )
                if callee is None:
                    done[body] = None
                    del active[body]
                elif callee in active:
                    self.recursive.add(callee)
                else:
                    active[callee] = callee.walk()
        return list(done)

    def multiplies(self) -> bool:
        return any(added for steps in self.steps.values() for _, _, added in steps)

    def arriving(self, value: Value) -> Paths:
        return longest((self.paths[source], added) for _, source, added in self.steps[value])

    def block(self, block: Block) -> None:
        for op in block.ops:
            if op in self.bodies:
                self.call(op, self.bodies[op])
            elif op in self.cycles:
                self.loop(op, self.cycles[op])
            else:
                self.regions(op)
                self.paths |= {value: self.arriving(value) for value in op.results}

    def regions(self, op: Op, carried: Iterable[Value] = ()) -> None:
        for region in op.regions:
            for value in region.args:
                self.paths[value] = {value: 0} if value in carried else self.arriving(value)
            self.block(region)

    def call(self, op: Op, body: Block) -> None:
        arguments = {parameter: self.paths[value] for parameter, value in zip(body.args, op.operands, strict=True)}
        for value in op.results:
            if body in self.recursive:
                self.paths[value] = {None: inf} if self.steps[value] and self.multiplies() else FRESH
            else:
                self.paths[value] = through(self.arriving(value), arguments)

    def loop(self, op: Op, yielded: Mapping[Value, Value]) -> None:
        inits = {value: self.arriving(value) for value in yielded}
        self.regions(op, yielded)
        trip, trips = {value: self.paths[source] for value, source in yielded.items()}, self.trips.get(op)
        deepest = recurrence.deepest(trip, inits, None if trips is None else max(trips - 1, 0))
        last = recurrence.after(trip, inits, trips - 1) if trips else deepest
        self.deepest |= deepest
        for value in op.results:
            # A counted loop's results are its inits if it makes no trip, and only then.
            steps = [step for step in self.steps[value] if trips is None or (step[0] is op) == (trips == 0)]
            self.paths[value] = through(longest((self.paths[source], 0) for _, source, _ in steps), last)
