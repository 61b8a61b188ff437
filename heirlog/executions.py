"""How often each block runs, found by following the program's public integer arithmetic."""

import operator
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from fractions import Fraction

from heirlog.analysis import Analysis
from heirlog.ir import attributes, constants, types
from heirlog.ir.affine import Affine, parse_affine
from heirlog.ir.core import Block, Op, Value

RELATIONS = ("secret", "trip_count", "region_kind", "called_body", "guards_loop")
Count = int | Fraction
_STEP_BUDGET = 200_000
_ARITHMETIC: dict[str, Callable[..., int]] = {
    "arith.addi": operator.add,
    "arith.subi": operator.sub,
    "arith.muli": operator.mul,
    "arith.andi": operator.and_,
    "arith.ori": operator.or_,
    "arith.xori": operator.xor,
    "arith.minsi": min,
    "arith.maxsi": max,
    "arith.floordivsi": operator.floordiv,
    "arith.ceildivsi": lambda left, right: -(-left // right),
    "arith.divsi": lambda left, right: int(Fraction(left, right)),
    "arith.remsi": lambda left, right: left - right * int(Fraction(left, right)),
    "arith.divui": operator.floordiv,
    "arith.remui": operator.mod,
    "arith.select": lambda test, left, right: left if test else right,
    "arith.index_cast": int,
    "mgmt.init": int,
}
_COMPARISONS = (operator.eq, operator.ne, *[operator.lt, operator.le, operator.gt, operator.ge] * 2)
_FIRST_UNSIGNED_PREDICATE = 6
_AFFINE = {"affine.apply": min, "affine.min": min, "affine.max": max}
_EVALUATED = frozenset((*_ARITHMETIC, *_AFFINE, "arith.cmpi", "arith.constant"))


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
    return _Walker(analysis, assumed_trips).run()


class _Walker:
    def __init__(self, analysis: Analysis, assumed_trips: int) -> None:
        self.module = analysis.module
        self.assumed_trips = assumed_trips
        self.kinds: dict[Op, str] = analysis.mapping("region_kind")
        self.trips: dict[Op, int] = analysis.mapping("trip_count")
        self.bodies: dict[Op, Block] = analysis.mapping("called_body")
        self.guards: set[Op] = analysis.members("guards_loop")
        self.known: dict[Value, int | None] = {}
        self.found = Executions()
        self.calls: dict[Block, Count] = defaultdict(int)
        self.budget = _STEP_BUDGET
        # For each block, the ops that bear on control; `varying` ones hold control that may differ between trips.
        self.skeletons: dict[Block, list[Op]] = {}
        self.varying: set[Block] = set()
        secret, live = analysis.members("secret"), set(self.bodies)
        for block in reversed(analysis.facts.blocks):
            self.skeletons[block] = ops = [
                op for op in block.ops if op in live or (op.name in _EVALUATED and op.results[0] not in secret)
            ]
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
                    ready += [callee] * (not waiting[callee])
        return self.found

    def read(self, values: Sequence[Value]) -> list[int | None]:
        return [self.known.get(value) for value in values]

    def bind(self, values: Sequence[Value], numbers: Sequence[int | None]) -> None:
        self.known.update(zip(values, numbers or [None] * len(values), strict=True))

    def block(self, block: Block, arguments: Sequence[int | None], runs: Count) -> list[int | None]:
        """Count `runs` runs of a block, and return what is known of the values that it yields."""
        self.found.blocks[block] += runs
        self.budget -= 1 + len(self.skeletons[block])
        self.bind(block.args, arguments)
        for op in self.skeletons[block]:
            if op in self.bodies:
                self.calls[self.bodies[op]] += runs
            else:
                self.bind(op.results, self.enter(op, runs) if op.regions else [self.evaluate(op)])
        return self.read(block.ops[-1].operands) if block.ops else []

    def enter(self, op: Op, runs: Count) -> Sequence[int | None]:
        match self.kinds.get(op):
            case "for":
                return self.counted_loop(op, runs)
            case "while":
                return self.while_loop(op, runs)
            case "generic":
                return self.block(op.regions[0], self.read(op.operands), runs)
            case "branch":
                if (test := self.test(op)) is not None:
                    return self.block(op.regions[not test], (), runs)
                if op in self.guards:  # a loop that is assumed to run has its guard taken
                    self.block(op.regions[0], (), runs)
                    return ()
                self.found.assumed_branches[op] = None
                runs = Fraction(runs, 2)
        for region in op.regions:
            self.block(region, (), runs)
        return ()

    def counted_loop(self, op: Op, runs: Count) -> Sequence[int | None]:
        body, counter = op.regions[0], self.counter(op)
        if counter is not None and body in self.varying and counter[max(self.budget, 0) // 8 :] == range(0):
            carried = self.read(op.operands[len(op.operands) - len(op.results) :])
            for index in counter:
                carried = self.block(body, [index, *carried], runs)
            return carried
        trips = self.trips.get(op)
        if trips is None and counter is not None:
            trips = counter.index(counter[-1]) + 1 if counter else 0
        if trips is None:
            trips, self.found.assumed_loops[op] = self.assumed_trips, None
        self.block(body, (), runs * trips)
        return ()

    def while_loop(self, op: Op, runs: Count) -> Sequence[int | None]:
        before, after = op.regions
        test, *carried = self.block(before, self.read(op.operands), runs)
        while test and self.budget > 0:
            test, *carried = self.block(before, self.block(after, carried, runs), runs)
        if test == 0:
            return carried
        self.found.assumed_loops[op] = None
        for region in op.regions:
            self.block(region, (), runs * self.assumed_trips)
        return ()

    def integers(self, values: Sequence[Value], unsigned: bool = False) -> list[int] | None:
        """The values, if all are known and, where they are read without sign, none is negative."""
        numbers = [number for number in self.read(values) if number is not None and (number >= 0 or not unsigned)]
        return numbers if len(numbers) == len(values) else None

    def affine(self, op: Op, name: str) -> Affine:
        return parse_affine(self.module.resolve(op.props[name]))

    def test(self, op: Op) -> bool | None:
        if (inputs := self.integers(op.operands)) is None:
            return None
        try:
            return self.affine(op, "condition").contains(inputs) if "condition" in op.props else bool(inputs[0])
        except ZeroDivisionError:
            return None

    def counter(self, op: Op) -> range | None:
        inputs = self.integers(op.operands[: len(op.operands) - len(op.results)], "unsignedCmp" in op.props)
        if inputs is None or "step" not in op.props:
            return range(*inputs) if inputs and inputs[2] > 0 else None
        lower, upper = self.affine(op, "lowerBoundMap"), self.affine(op, "upperBoundMap")
        split = lower.dimensions + lower.symbols
        try:
            start, stop = max(lower.evaluate(inputs[:split])), min(upper.evaluate(inputs[split:]))
        except ZeroDivisionError:
            return None
        return range(start, stop, attributes.integer(op.props["step"]) or 1)

    def evaluate(self, op: Op) -> int | None:
        type = op.results[0].type
        predicate = attributes.integer(op.props["predicate"]) or 0 if op.name == "arith.cmpi" else 0
        inputs = self.integers(op.operands, op.name.endswith("ui") or predicate >= _FIRST_UNSIGNED_PREDICATE)
        if inputs is None or types.is_shaped(type) or not (bits := types.integer_bits(type)):
            return None
        try:
            if op.name == "arith.constant":
                number = constants.uniform_value(self.module, op)
                return None if number is None else int(number)
            if op.name == "arith.cmpi":
                return int(_COMPARISONS[predicate](*inputs))
            if op.name in _AFFINE:
                return _AFFINE[op.name](self.affine(op, "map").evaluate(inputs), default=None)
            return constants.wrap(_ARITHMETIC[op.name](*inputs), bits)
        except ZeroDivisionError:
            return None
