"""How often each block runs, found by following the program's public arithmetic."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from fractions import Fraction

from heirlog.analysis.relations import Analysis
from heirlog.ir import attributes, types
from heirlog.ir.core import Block, Op, Value
from heirlog.ir.evaluator import EVALUATED, KnownNumbers, Number, trip_count

RELATIONS = ("secret", "trip_count", "region_kind", "called_body", "guards_loop")
ASSUMED_TRIPS = "heirlog.assumed_trips"
"""The attribute of a loop that runs only a part of another's trips, and so has its own assumption."""
Count = int | Fraction
_STEP_BUDGET = 200_000


@dataclass
class Executions:
    """Runs of each block that touches a secret, for one run of every function that no other calls.

    `assumed_loops` were given the default trip count, and each side of `assumed_branches` counts half.
    """

    blocks: dict[Block, Count] = field(default_factory=lambda: defaultdict(int))
    assumed_loops: dict[Op, None] = field(default_factory=dict)
    assumed_branches: dict[Op, None] = field(default_factory=dict)


def count_executions(analysis: Analysis, assumed_trips: int) -> Executions:
    analysis.need(*RELATIONS)
    return _ExecutionCounter(analysis, assumed_trips).run()


def _is_evaluated(op: Op, secret: set[Value]) -> bool:
    return op.name in EVALUATED and op.results[0] not in secret and not types.is_shaped(op.results[0].type)


class _ExecutionCounter:
    def __init__(self, analysis: Analysis, assumed_trips: int) -> None:
        self.module = analysis.module
        self.assumed_trips = assumed_trips
        self.kinds: dict[Op, str] = analysis.mapping("region_kind")
        self.trips: dict[Op, int] = analysis.mapping("trip_count")
        self.bodies: dict[Op, Block] = analysis.mapping("called_body")
        self.guards: set[Op] = analysis.members("guards_loop")
        self.known = KnownNumbers(analysis.module)
        self.found = Executions()
        self.calls: dict[Block, Count] = defaultdict(int)
        self.budget = _STEP_BUDGET
        # For each block, the ops that bear on control; `varying` ones hold control that may differ between trips.
        self.skeletons: dict[Block, list[Op]] = {}
        self.varying: set[Block] = set()
        secret, live = analysis.members("secret"), set(self.bodies)
        for block in reversed(analysis.facts.blocks):
            self.skeletons[block] = ops = [op for op in block.ops if op in live or _is_evaluated(op, secret)]
            nested = [op for op in ops if op.regions]
            if any(op not in self.trips or op.regions[0] in self.varying for op in nested):
                self.varying.add(block)
            if any(op in live for op in ops) or any(not secret.isdisjoint(op.operands) for op in block.ops):
                live.add(block.parent)

    def run(self) -> Executions:
        """Each function is walked once, after its callers. A call that closes a cycle is not counted."""
        callees: dict[Block, list[Block]] = {op.regions[0]: [] for op in self.module.functions()}
        for caller, called in callees.items() if self.bodies else ():
            called += [self.bodies[op] for op in caller.walk() if op in self.bodies]
        waiting = dict.fromkeys(callees, 0)
        for body in self.bodies.values():
            waiting[body] += 1
        ready = [body for body, callers in waiting.items() if not callers]
        self.calls.update(dict.fromkeys(ready, 1))
        while waiting:
            if not ready:
                ready.append(max(waiting, key=self.calls.__getitem__))
                self.calls[ready[0]] = self.calls[ready[0]] or 1
                self.found.assumed_loops[ready[0].parent] = None
                self.calls[ready[0]] *= self.assumed_trips
            body = ready.pop()
            del waiting[body]
            self.block(body, (), self.calls[body])
            for callee in callees[body]:
                if callee in waiting:
                    waiting[callee] -= 1
                    if not waiting[callee]:
                        ready.append(callee)
        return self.found

    def block(self, block: Block, arguments: Sequence[Number], runs: Count) -> list[Number]:
        """Count `runs` runs of a block, and return what is known of the values that it yields."""
        self.found.blocks[block] += runs
        self.budget -= 1 + len(self.skeletons[block])
        self.known.bind(block.args, arguments)
        for op in self.skeletons[block]:
            if op in self.bodies:
                self.calls[self.bodies[op]] += runs
            else:
                self.known.bind(op.results, self.enter(op, runs) if op.regions else [self.known.evaluate(op)])
        return self.known.read(block.ops[-1].operands) if block.ops else []

    def enter(self, op: Op, runs: Count) -> Sequence[Number]:
        match self.kinds.get(op):
            case "for":
                return self.counted_loop(op, runs)
            case "while":
                return self.while_loop(op, runs)
            case "generic":
                return self.block(op.regions[0], self.known.read(op.operands), runs)
            case "branch":
                if (test := self.known.test(op)) is not None:
                    return self.block(op.regions[not test], (), runs)
                if op in self.guards:  # a loop that is assumed to run has its guard taken
                    self.block(op.regions[0], (), runs)
                    return ()
                self.found.assumed_branches[op] = None
                runs = Fraction(runs, 2)
        for region in op.regions:
            self.block(region, (), runs)
        return ()

    def counted_loop(self, op: Op, runs: Count) -> Sequence[Number]:
        body, counter = op.regions[0], self.known.counter(op)
        if counter is not None and body in self.varying and trip_count(counter) <= max(self.budget, 0) // 8:
            carried = self.known.read(op.operands[len(op.operands) - len(op.results) :])
            for index in counter:
                carried = self.block(body, [index, *carried], runs)
            return carried
        trips = self.trips.get(op)
        if trips is None and counter is not None:
            trips = trip_count(counter)
        if trips is None:
            given = attributes.integer(op.attrs.get(ASSUMED_TRIPS, ""))
            trips, self.found.assumed_loops[op] = given if given and given > 0 else self.assumed_trips, None
        self.block(body, (), runs * trips)
        return ()

    def while_loop(self, op: Op, runs: Count) -> Sequence[Number]:
        before, after = op.regions
        test, *carried = self.block(before, self.known.read(op.operands), runs)
        while test and self.budget > 0:
            test, *carried = self.block(before, self.block(after, carried, runs), runs)
        if test == 0:
            return carried
        self.found.assumed_loops[op] = None
        for region in op.regions:
            self.block(region, (), runs * self.assumed_trips)
        return ()
