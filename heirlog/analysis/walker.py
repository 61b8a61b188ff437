"""The one piece that follows loops, branches, generics and calls, as far as public numbers decide them.

A domain is a subclass. It gives each value an item, such as a depth, and says what stands for control that is not
followed: a branch whose condition is not known, a loop that is long or whose trips are all alike, and a call.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cached_property
from itertools import repeat, takewhile
from typing import Generic, TypeVar

from heirlog.analysis.relations import Analysis
from heirlog.ir import types
from heirlog.ir.core import Block, Op, Value
from heirlog.ir.evaluator import EVALUATED, KnownNumbers, Number, trip_count

RELATIONS = ("secret", "trip_count", "region_kind", "called_body")
Item = TypeVar("Item")
Handed = list[tuple[Number, Item]]
"""What passes into or out of a block. It lines up with the values that receive it at their ends."""
Trip = Callable[[Mapping[Value, Item]], Mapping[Value, Item]]
"""Walks one trip of a loop, with no number for its counter, and gives the items of its carried values on the next."""
_SPARE_STEPS, _STEPS_PER_OP, _LEAST_STEPS_PER_TRIP, _DEEPEST_CALL = 300_000, 10, 4, 60
_OVERDRAFT = 700_000
"""The further steps that may go on finishing the loops that have been begun."""


class Walker(Generic[Item]):
    """`apply` is called on each run of a `watched` op. `blank` is the item of a value that has no other.

    `stepwise` holds the loops that are walked trip by trip, and the calls that are entered, while `steps` last.
    """

    blank: Item
    reads_numbers = False
    """Whether `apply` asks `known` for the numbers of the op's operands, so that no two trips are alike."""

    def __init__(self, analysis: Analysis, watched: Collection[Op] = ()) -> None:
        analysis.need(*RELATIONS)
        self.analysis, self.watched, self.known = analysis, watched, KnownNumbers(analysis.module)
        self.secret: set[Value] = analysis.members("secret")
        self.bodies: dict[Op, Block] = analysis.mapping("called_body")
        self.items: dict[Value, Item] = {}
        self.steps = _SPARE_STEPS + _STEPS_PER_OP * len(analysis.facts.ops)
        self._kinds: dict[Op, str] = analysis.mapping("region_kind")
        self._trips: dict[Op, int] = analysis.mapping("trip_count")
        self._nesting, self._put_off = 0, set[Block]()
        self._order_functions()
        self._choose_ops()

    def apply(self, op: Op) -> None:
        """Give the results of a watched op their items."""

    def read(self, value: Value) -> Item:
        return self.items.get(value, self.blank)

    def write(self, value: Value, item: Item) -> None:
        self.items[value] = item

    def join(self, first: Item, second: Item) -> Item:
        """An item that covers both."""
        return self.blank

    def branch(self, op: Op) -> Sequence[Item]:
        """The results of a branch that may go either way."""
        return [self.join(first, second) for (_, first), (_, second) in zip(*map(self.block, op.regions), strict=True)]

    def loop(self, op: Op, inits: Mapping[Value, Item], trip: Trip[Item], trips: int | None) -> Mapping[Value, Item]:
        """The carried values after this many trips, which is one or more, or not known."""
        return trip(inits)

    def call(self, op: Op, arguments: Sequence[Item]) -> Sequence[Item]:
        """The results of a call that is not entered. `function` is called on its body after all its callers."""
        return ()

    def function(self, body: Block) -> None:
        self.block(body)

    def matters(self, block: Block) -> bool:
        """Whether the block must be walked for the sake of its own ops."""
        return any(not self.secret.isdisjoint(op.operands) for op in block.ops)

    def run(self) -> None:
        for body in self.functions:
            if body in self.entries or body in self._put_off or body in self.recursive:
                self.function(body)

    def block(self, block: Block, handed: Handed[Item] | None = None) -> Handed[Item]:
        self.steps -= 1 + len(self._chosen[block])
        self._give(block.args, handed or [])
        self._nesting += 1
        self.walk(self._chosen[block])
        self._nesting -= 1
        return self._take(block.ops[-1].operands) if block.ops else []

    def walk(self, ops: Sequence[Op]) -> None:
        for op in ops:
            if op.regions or op in self.bodies:
                self._give(op.results, self.enter(op))
            elif op not in self.watched:
                self.known.bind(op.results, [self.known.evaluate(op)])
            if op in self.watched:
                self.apply(op)

    def enter(self, op: Op) -> Handed[Item]:
        """The results of a call or of an op with regions."""
        kind, operands = self._kinds.get(op), self._take(op.operands)
        if body := self.bodies.get(op):
            if op in self.stepwise and body not in self.recursive and self.steps > 0 and self._nesting < _DEEPEST_CALL:
                return self.block(body, operands)
            self._put_off.add(body)
            return [(None, item) for item in self.call(op, [item for _, item in operands])]
        if kind in ("for", "while"):
            return self._follow_loop(op, operands, counts=kind == "for")
        if kind == "generic":
            return self.block(op.regions[0], operands)
        if kind == "branch":
            taken = self.known.test(op)
            return [(None, item) for item in self.branch(op)] if taken is None else self.block(op.regions[not taken])
        for region in op.regions:
            self.block(region)
        return []

    def _follow_loop(self, op: Op, state: Handed[Item], counts: bool) -> Handed[Item]:
        """A while loop's first test comes before its trips, each of which ends in the next."""
        first, body = op.regions[0], op.regions[-1]
        carried, counter = body.args[counts:], self.known.counter(op) if counts else None

        def trip(index: Number, state: Handed[Item]) -> Handed[Item]:
            state = self.block(body, [(index, self.blank), *state[len(state) - len(carried) :]])
            return state if counts else self.block(first, state)

        def any_trip(items: Mapping[Value, Item]) -> dict[Value, Item]:
            return by_value(trip(None, [(None, items.get(value, self.blank)) for value in carried]))

        def by_value(state: Handed[Item]) -> dict[Value, Item]:
            pairs = zip(carried, state[len(state) - len(carried) :], strict=True)
            return {value: item for value, (_, item) in pairs if value in self.secret}

        trips = self._trips.get(op) if counter is None else trip_count(counter)
        if not counts:
            state, trips = self.block(first, state), trips or self.analysis.facts.constants.trips(op)
            while trips is None and state[0][0] and self.steps > 0:
                state = trip(None, state)
            trips = 0 if state[0][0] == 0 else trips
        if trips and op in self.stepwise and trips * _LEAST_STEPS_PER_TRIP <= self.steps:
            for index in takewhile(lambda _: self.steps > -_OVERDRAFT, counter or repeat(None, trips)):
                state, trips = trip(index, state), trips - 1
        if trips == 0:
            return state
        last = self.loop(op, by_value(state), any_trip, trips)
        return [(None, last.get(value, self.blank)) for value in carried]

    def _take(self, values: Sequence[Value]) -> Handed[Item]:
        return list(zip(self.known.read(values), map(self.read, values), strict=True))

    def _give(self, values: Sequence[Value], handed: Handed[Item]) -> None:
        handed = [*[(None, self.blank)] * len(values), *handed][len(handed) :]
        self.known.bind(values, [number for number, _ in handed])
        for value, (_, item) in zip(values, handed, strict=True):
            self.write(value, item)

    def _order_functions(self) -> None:
        """`functions` has callers first. Each cycle of calls has a `recursive` member, and no one calls `entries`."""
        bodies, called = [op.regions[0] for op in self.analysis.module.functions()], set(self.bodies.values())
        callees = {
            body: [self.bodies[op] for op in body.walk() if op in self.bodies] if called else [] for body in bodies
        }
        done: dict[Block, None] = {}
        self.recursive: set[Block] = set()
        for root in sorted(bodies, key=lambda body: (body in called, -self.analysis.facts.block_ids[body])):
            active = {} if root in done else {root: iter(callees[root])}
            while active:
                callee = next((body for body in next(reversed(active.values())) if body not in done), None)
                if callee is None:
                    done[active.popitem()[0]] = None
                elif callee in active:
                    self.recursive.add(callee)
                else:
                    active[callee] = iter(callees[callee])
        self.functions, self.entries = list(reversed(done)), set(bodies) - called

    def _choose_ops(self) -> None:
        """The ops of each block that bear on the domain or on control. `live` ops hold a block that matters."""
        self._chosen: dict[Block, list[Op]] = {}
        self.live, varying = set(self.bodies), set[Op]()
        self.stepwise = {op for op in self.bodies if any(map(self._is_number, (*op.operands, *op.results)))}
        steered = self.reads_numbers or not {"for", "while", "branch"}.isdisjoint(self._kinds.values())
        evaluated = EVALUATED | {"scf.if", "affine.if", "secret.generic"} if steered else ()
        for block in reversed(self.analysis.facts.blocks):
            self._chosen[block] = ops = [
                op
                for op in block.ops
                if op in self.watched
                or op in self.live
                or (op.name in evaluated and any(map(self._is_number, op.results)))
            ]
            if not self.live.isdisjoint(ops) or self.matters(block):
                self.live.add(block.parent)
            if steered and any(op in varying or self._varies(op) for op in ops):
                varying.add(block.parent)
        for op, kind in self._kinds.items():
            if kind in ("for", "while") and (op in varying or any(map(self._is_used_number, op.results))):
                self.stepwise.add(op)

    def _varies(self, op: Op) -> bool:
        """Whether what the op does may differ from one trip of a loop around it to the next."""
        if op in self._kinds:
            return self._kinds[op] != "generic" and op not in self._trips
        return op in self.stepwise or (self.reads_numbers and op in self.watched)

    def _is_number(self, value: Value) -> bool:
        return value not in self.secret and not types.is_shaped(value.type)

    def _is_used_number(self, value: Value) -> bool:
        return self._is_number(value) and value in self._used

    @cached_property
    def _used(self) -> set[Value]:
        return {value for op in self.analysis.facts.ops for value in op.operands}
