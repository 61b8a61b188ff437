"""The interpreter on intervals. What is known, such as a constant or a counter, is computed as usual."""

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from heirlog.analysis.relations import Analysis
from heirlog.ir import types
from heirlog.ir.arrays import Function, sized, width
from heirlog.ir.core import Block, Op, Value
from heirlog.ir.evaluator import loop_bounds, trip_count
from heirlog.ir.faults import FAULTS
from heirlog.ir.integers import wrap
from heirlog.ir.symbols import is_client_helper
from heirlog.running.interpreter.copies import Copy, copy_of
from heirlog.running.interpreter.machine import Machine
from heirlog.running.interpreter.structured import STRUCTURED
from heirlog.running.interpreter.values import settled
from heirlog.running.ranges.curves import Curves
from heirlog.running.ranges.intervals import Interval, hull, lifted, static_shape, unknown
from heirlog.running.ranges.layouts import PACKING_STEPS, layout_of
from heirlog.running.ranges.nests import nest
from heirlog.running.ranges.operations import operation
from heirlog.support.errors import HeirlogError

Range = tuple[float, float]
Contents = list[Any]
_SPARE_STEPS, _STEPS_PER_OP, _SLOTS_PER_STEP = 300_000, 8, 4096
_MOST_BOUNDS, _SHARE_OF_A_LOOP = 6, 16
_SLOTS_PACKED_ONE_BY_ONE = 1 << 18
_STRETCHES = (0, 0, 0, 0, 0.5, 1, 4, 100)
"""By how many times its width an end that still moves is pushed out, trip by trip. After that it is infinite."""
_SIGNS = {f"arith.{name}{kind}": sign for name, sign in (("add", 1), ("sub", -1)) for kind in "if"}


class TooLong(Exception):
    """The steps are used up."""


class RangeMachine(Machine):
    """`ranges` holds the least and the largest number that each secret has had in any slot.

    The result of an op in `errors` may be off by that much.
    """

    def __init__(self, analysis: Analysis, errors: Mapping[Op, float]) -> None:
        super().__init__(analysis.module, 1 << 62)
        self.ranges: dict[Value, Range] = {}
        self._secret, self._errors, self._curves = analysis.members("secret"), errors, Curves()
        self._allowance = _SPARE_STEPS + _STEPS_PER_OP * len(analysis.facts.ops)
        self._known = dict(self.control)
        self.control |= dict.fromkeys(("scf.if", "affine.if"), self._branch)
        self.control |= dict.fromkeys(("scf.for", "affine.for"), self._counted)
        self.control |= {"scf.while": self._repeated, "func.call": self._called}
        self._hasty = False
        self._packers: dict[Op, Function | None] = {}

    def run_block(self, block: Block, arguments: Sequence[Any]) -> list[Any]:
        self._allowance -= len(block.ops)
        if self._allowance < 0:
            raise TooLong
        self._record(block.args, arguments)
        return super().run_block(block, arguments)

    def _record(self, values: Sequence[Value], state: Sequence[Any]) -> None:
        for value, data in zip(values, state, strict=True):
            if value in self._secret:
                bounds, (low, high) = lifted(data), self.ranges.get(value, (math.inf, -math.inf))
                self.ranges[value] = min(low, bounds.least), max(high, bounds.most)

    def prepare(self, op: Op) -> Function:
        if len(op.results) > 1 and op.name not in STRUCTURED:
            self.control.setdefault(op.name, lambda op, *operands: self._opaque(op))
        several = op.name in self.control or op.name in STRUCTURED
        function = self._nested(op) if several else self._single(op)
        if self._secret.isdisjoint(op.results):
            return function

        def recorded(*operands: Any) -> Any:
            result = function(*operands)
            if op in self._errors:
                result = lifted(result) + Interval(-self._errors[op], self._errors[op])
            self._record(op.results, result if several else [result] * len(op.results))
            return result

        return recorded

    def _nested(self, op: Op) -> Function:
        function = partial(self.control[op.name], op) if op.name in self.control else partial(nest, self, op)

        def run(*operands: Any) -> Any:
            try:
                return function(*operands)
            except FAULTS:
                return self._opaque(op)

        return run

    def _single(self, op: Op) -> Function:
        """What cannot be computed or bounded is unknown. So is memory, which any op might write to."""
        known = bounded = None
        if op.name.startswith("mgmt.") and len(op.operands) == len(op.results) == 1:
            return lambda data: data
        if len(op.results) == 1 and not op.regions and not is_memory(op.results[0].type):
            secret = op.results[0] in self._secret
            with suppress(*FAULTS, HeirlogError):
                bounded = operation(self.module, op, self._curves, secret)
            # A secret integer must not wrap, even where it is known.
            with suppress(*FAULTS, HeirlogError):
                known = None if secret and bounded else super().prepare(op)

        def run(*operands: Any) -> Any:
            function = known if known and Interval not in map(type, operands) else bounded
            if function:
                try:
                    result = function(*operands)
                except FAULTS:
                    pass
                else:
                    self._allowance -= result.low.size // _SLOTS_PER_STEP if isinstance(result, Interval) else 0
                    return result
            results = self._opaque(op)
            if results and op.results[0] not in self._secret and (bits := _data_bits(op.results[0].type)) > 1:
                return Interval(-(2.0 ** (bits - 1)), 2.0 ** (bits - 1) - 1)
            return results[0] if results else None

        return run

    def _opaque(self, op: Op) -> Contents:
        for region in op.regions:
            indices: list[Any] = [unknown()] * 64
            self.points[region] = indices
            self.run_block(region, [unknown() for _ in region.args])
        return [unknown() for _ in op.results]

    def _branch(self, op: Op, *operands: Any) -> Any:
        if Interval not in map(type, operands):
            return self._known[op.name](op, *operands)
        return _joined(*(self.run_block(region, ()) for region in op.regions))

    def _called(self, op: Op, *operands: Any) -> Any:
        """A helper that packs public data runs once, at the interpreter's full speed, or else is only summarised."""
        function = self.callees[op]
        if not is_client_helper(self.module, function) or not self._secret.isdisjoint([*op.operands, *op.results]):
            return self._known[op.name](op, *operands)
        if function not in self._packers:
            self._packers[function] = self._packer(function)
        if packer := self._packers[function]:
            return packer(*operands)
        hasty, self._hasty = self._hasty, True
        try:
            return self._known[op.name](op, *operands)
        finally:
            self._hasty = hasty

    def _packer(self, function: Op) -> Function | None:
        results = types.signature(function.props["function_type"])[1]
        if sum(math.prod(static_shape(type) or ()) for type in results) > _SLOTS_PACKED_ONE_BY_ONE:
            return None
        if layout := layout_of(self.module, function):
            return lambda data: [layout.pack_bounds(lifted(data))]
        with suppress(*FAULTS, HeirlogError):
            if not function.regions[0].args:
                constants = Machine(self.module, PACKING_STEPS).run(function, [])
                return lambda: constants
        return None

    def _counted(self, op: Op, *operands: Any) -> Any:
        """Trip by trip while the steps will last, and then all other trips at once."""
        body, inputs = op.regions[0], len(operands) - len(op.results)
        state = list(operands[inputs:])
        if Interval in map(type, operands[:inputs]):
            return self._uncounted(op, [lifted(data) for data in operands[:inputs]], state)
        steps = range(*loop_bounds(self.module, op, operands))
        if copy := copy_of(op, steps, self.frame):
            return [self._copied(copy, op.results[0], self.frame[copy.source], state[0])]
        trips, bits, before = trip_count(steps), width(body.args[0].type), self._allowance
        for done, counter in enumerate(steps):
            if self._hasty or (before - self._allowance) * (trips - done) > done * self._allowance // 2:
                counters = unknown() if "unsignedCmp" in op.props else Interval(counter, steps[-1])
                return self._summarised(body, state, counters, trips - done)
            state = self.run_block(body, [wrap(counter, bits), *state])
        return state

    def _copied(self, copy: Copy, result: Value, source: Any, start: Any) -> Any:
        self._allowance -= len(copy.places[0]) // _SLOTS_PER_STEP
        if Interval not in (type(source), type(start)):
            return copy.made(settled(source), settled(start))
        sides = (lifted(source), sized(copy.source.type)), (lifted(start), sized(result.type))
        low = copy.made(*(np.broadcast_to(bounds.low, shape) for bounds, shape in sides))
        return Interval(low, copy.made(*(np.broadcast_to(bounds.high, shape) for bounds, shape in sides)))

    def _uncounted(self, loop: Op, inputs: list[Interval], state: Contents) -> Contents:
        """The ends of its inputs give the most trips, and any of them may be the last."""
        body, ends = loop.regions[0], [(each.least, each.most) for each in inputs]
        maps = self.module.resolve(" ".join(loop.props.values()))
        if len(ends) > _MOST_BOUNDS or not np.isfinite(ends).all() or "mod" in maps or "unsignedCmp" in loop.props:
            return self._summarised(body, state, unknown(), math.inf)
        corners = (loop_bounds(self.module, loop, list(map(int, corner))) for corner in itertools.product(*ends))
        lower, upper, step = zip(*corners, strict=True)
        trips, counter = trip_count(range(min(lower), max(upper), max(min(step), 1))), Interval(min(lower), max(upper))
        if self._hasty or trips * len(body.ops) > self._allowance // _SHARE_OF_A_LOOP:
            return self._summarised(body, state, counter, trips)
        seen = state
        for _ in range(trips):
            seen = _joined(seen, state := self.run_block(body, [_fresh(counter), *state]))
        return seen

    def _summarised(self, body: Block, start: Contents, counter: Interval, trips: float) -> Contents:
        def trip(state: Contents) -> Contents:
            return self.run_block(body, [_fresh(counter), *state])

        sums = {
            index: terms
            for index in range(len(start))
            if (terms := _added_terms(body, index))
            if all(term in self._secret or term.block is not body for term, _ in terms)
        }
        if not sums or trips == math.inf:
            return _settled(start, trip)
        # A running sum never settles, but its terms may, and then the trip count bounds it.
        earlier, self.ranges = self.ranges, {}
        try:
            state = _settled(start, trip)
        finally:
            seen, self.ranges = self.ranges, earlier
        for index, terms in sums.items():
            added = Interval(0, 0)
            for term, sign in terms:
                added += lifted(sign) * (Interval(*seen[term]) if term.block is body else lifted(self.frame[term]))
            state[index] = lifted(start[index]) + added * Interval(0, trips - 1)
        return _joined(start, trip(state))

    def _repeated(self, op: Op, *operands: Any) -> Contents:
        before, after = op.regions
        state, floor = list(operands), self._allowance * 3 // 4
        while self._allowance > floor:
            condition, *forwarded = self.run_block(before, state)
            if isinstance(condition, Interval):
                break
            if not condition:
                return forwarded
            state = self.run_block(after, forwarded)
        state = _settled(state, lambda state: self.run_block(after, self.run_block(before, state)[1:]))
        return self.run_block(before, state)[1:]


def _data_bits(type: str) -> int:
    return 0 if is_memory(type) or types.element(type) == "index" else min(types.integer_bits(type) or 0, 1000)


def is_memory(type: str) -> bool:
    return types.plain_of(type).startswith("memref")


def _joined(first: Contents, second: Contents) -> Contents:
    return [x if x is y else _fresh(hull(lifted(x), lifted(y))) for x, y in zip(first, second, strict=True)]


def _fresh(bounds: Interval) -> Interval:
    """The same bounds, on a number that need not equal any other."""
    return Interval(bounds.low, bounds.high)


def _settled(start: Contents, trip: Callable[[Contents], Contents]) -> Contents:
    """Bounds that hold at the start and that a trip keeps, so that they hold after any number of trips."""
    state = [_fresh(lifted(data)) for data in start]
    for round in itertools.count():
        following = [lifted(data) for data in trip(state)]
        if all(map(Interval.holds, state, following)):
            break
        for index, (old, new) in enumerate(zip(state, map(hull, state, following), strict=True)):
            reach = _STRETCHES[round] * (new.high - new.low) if round < len(_STRETCHES) else np.inf
            if round > len(_STRETCHES):  # Otherwise a rotation would spread the news by one slot a trip.
                old, new = (old, old) if old.holds(new) else (Interval(np.inf, -np.inf), new)
            low = np.where(new.low < old.low, new.low - reach, new.low) if np.any(reach) else new.low
            high = np.where(new.high > old.high, new.high + reach, new.high) if np.any(reach) else new.high
            state[index] = Interval(low, high)
    return state


def _added_terms(body: Block, index: int) -> list[tuple[Value, int]]:
    """The values, with their signs, that a trip adds to a carried value, if that is all it does to it."""
    carried, terms = body.args[1 + index], list[tuple[Value, int]]()
    pending = [(body.ops[-1].operands[index], 1)]
    while pending and len(pending) + len(terms) < len(body.ops) + 2:
        value, sign = pending.pop()
        op = value.op if value.owner is value.op and value.block is body else None
        if op and op.name in _SIGNS:
            pending += [(op.operands[0], sign), (op.operands[1], sign * _SIGNS[op.name])]
        elif op and op.name.startswith("mgmt.") and op.operands:
            pending.append((op.operands[0], sign))
        else:
            terms.append((value, sign))
    if pending or (carried, 1) not in terms:
        return []
    terms.remove((carried, 1))
    return terms
