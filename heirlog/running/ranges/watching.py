"""One cleartext run, with an eye on the limits."""

import math
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from heirlog.analysis.relations import Analysis
from heirlog.ir import linalg, types
from heirlog.ir.arrays import Function
from heirlog.ir.core import Block, Module, Op, Value
from heirlog.running.interpreter.machine import Machine
from heirlog.running.interpreter.values import Version
from heirlog.running.ranges.limits import Limit
from heirlog.support.errors import HeirlogError

_RING = ("arith.addi", "arith.subi", "arith.muli")


class Sighting(NamedTuple):
    """The `number` that came nearest to a limit or furthest past it, and whether the run breaks the limit."""

    excess: float
    number: float
    breaks: bool


class Watcher:
    """Runs functions of a module. Secret integers get 64 bits, since a ciphertext's do not wrap at their own width."""

    def __init__(self, analysis: Analysis, limits: Sequence[Limit]) -> None:
        self._module = analysis.module
        self._twins: dict[Any, Any] = {}
        places = [_visible(analysis.module, limit.op, limit.value) for limit in limits]
        widens = any(limit.on_integers for limit in limits)
        hidden = {place for limit, place in zip(limits, places, strict=True) if limit.decisive and _in_nest(place[0])}
        if widens or hidden:
            self._copy(analysis)
        if widens:
            self._widen(analysis)
        for op, value in hidden:
            # With an op that is not arithmetic, a body runs point by point, where its values can be seen.
            _insert_before(self._twins[op], Op("debug.validate", [self._twins[value]]))
        self._watched: dict[Op, list[tuple[Limit, Value]]] = defaultdict(list)
        for limit, (op, value) in zip(limits, places, strict=True):
            self._watched[self._twins.get(op, op)].append((limit, self._twins.get(value, value)))
        self.steps = 0

    def _copy(self, analysis: Analysis) -> None:
        self._module = analysis.module.clone()
        for op, twin in zip(analysis.facts.ops, self._module.walk(), strict=True):
            self._twins[op] = twin
            self._twins.update(zip(op.results, twin.results, strict=True))
            for region, copy in zip(op.regions, twin.regions, strict=True):
                self._twins.update(zip(region.args, copy.args, strict=True))

    def _widen(self, analysis: Analysis) -> None:
        for (value,) in analysis.rows("encrypted"):
            if _is_narrow(value):
                self._twins[value].type = _wide(value)
        # The interpreter takes a nest's width from its output, and reads a first operand that is true as -1.
        for op in list(self._module.walk()):
            if op.results and types.element(op.results[-1].type) == "i64":
                if op.name in linalg.STRUCTURED and _is_narrow(op.operands[-1]):
                    _extend(op, -1)
                elif op.name in _RING and op.operands[0].type == "i1":
                    _extend(op, 0)

    def run(self, function: Op, arguments: Sequence[Any], max_steps: int) -> dict[Limit, Sighting]:
        """What was seen of each limit, in the order of the run, up to its end or its first error."""
        machine = _Watching(self._module, max_steps, self._watched)
        with suppress(HeirlogError):
            machine.run(self._twins.get(function, function), arguments)
        self.steps += machine.ops_run
        return machine.seen


def _is_narrow(value: Value) -> bool:
    return 0 < (types.integer_bits(value.type) or 0) < 64


def _wide(value: Value) -> str:
    return types.with_element(types.plain_of(value.type), "i64")


def _extend(op: Op, index: int) -> None:
    value = op.operands[index]
    cast = Op("arith.extui" if types.element(value.type) == "i1" else "arith.extsi", [value], [_wide(value)])
    _insert_before(op, cast)
    op.operands[index] = cast.results[0]


def _insert_before(op: Op, new: Op) -> None:
    at = op.block.ops.index(op)
    op.block.set_ops([*op.block.ops[:at], new, *op.block.ops[at:]])


def _in_nest(op: Op) -> bool:
    return op.block.parent.name in linalg.STRUCTURED


def _visible(module: Module, op: Op, value: Value) -> tuple[Op, Value]:
    """A linalg body runs on whole arrays, so its argument is watched as the tensor that it comes from."""
    nest = op.block.parent
    if nest.name in linalg.STRUCTURED and value in op.block.args[: linalg.input_count(nest)]:
        index = op.block.args.index(value)
        if None not in linalg.indexing_maps(module, nest)[index].plain_dimensions():
            return nest, nest.operands[index]
    if op.name == "func.func" or value in op.operands or value in op.results:
        return op, value
    # A function that is spelled out in several ops reads its operand in an earlier one.
    return next((user for user in op.block.ops if value in user.operands), op), value


class _Watching(Machine):
    def __init__(self, module: Module, max_steps: int, watched: dict[Op, list[tuple[Limit, Value]]]) -> None:
        super().__init__(module, max_steps)
        self._watched = watched
        self.seen: dict[Limit, Sighting] = {}

    def run_block(self, block: Block, arguments: Sequence[Any]) -> list[Any]:
        if block.parent.name != "func.func" or not block.ops:
            return super().run_block(block, arguments)
        self._look(block.parent, block.args, arguments)
        results = super().run_block(block, arguments)
        self._look(block.ops[-1], block.ops[-1].operands, results)
        return results

    def prepare(self, op: Op) -> Function:
        function = super().prepare(op)
        if op not in self._watched:
            return function

        def watched(*operands: Any) -> Any:
            self._look(op, op.operands, operands)
            result = function(*operands)
            if op.results:
                self._look(op, op.results, result if isinstance(result, list) else [result])
            return result

        return watched

    def _look(self, op: Op, values: Sequence[Value], state: Sequence[Any]) -> None:
        for limit, value in self._watched.get(op, ()):
            if value in values:
                data = state[values.index(value)]
                slots = np.atleast_1d(np.asarray(data.peek() if isinstance(data, Version) else data, np.float64))
                if slots.size:
                    new = _sighting(limit, slots)
                    old = self.seen.get(limit, new)
                    self.seen[limit] = max(new, old, key=lambda each: (each.breaks, each.excess))


def _sighting(limit: Limit, slots: Any) -> Sighting:
    low, high = float(slots.min()), float(slots.max())
    if math.isnan(low):
        return Sighting(math.inf, math.nan, True)
    excess = limit.excess(low, high)
    breaks = excess > 0
    if breaks and limit.coefficients:
        # Each coefficient is a mean of the slots, each turned by some angle. Only this bound is sure to keep them in.
        breaks = bool(np.abs(slots).mean(-1).max() > limit.high)
    return Sighting(excess, high if limit.excess(high, high) >= limit.excess(low, low) else low, breaks)
