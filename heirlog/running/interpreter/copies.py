"""A loop that only copies elements from one tensor to another, run for all its trips at once.

Packed programs lay out weights and arguments with such loops, of a trip for each slot.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from heirlog.ir import types
from heirlog.ir.arrays import Array
from heirlog.ir.core import Op, Value
from heirlog.running.interpreter.values import settled

_TRIPS, _LARGEST_INDEX = range(32, 1 << 26), 1 << 31


class Copy(NamedTuple):
    """The elements of `source` at the indices `taken` go to the distinct `places` of the tensor that is carried."""

    source: Value
    taken: tuple[Array, ...]
    places: tuple[Array, ...]

    def made(self, source: Array, carried: Array) -> Array:
        result = carried.copy()
        result[self.places] = source[self.taken]
        return result


def copy_of(loop: Op, counters: range, frame: Mapping[Value, Any]) -> Copy | None:
    """None too where a trip would fail, so that it does so in its turn."""
    body = loop.regions[0]
    if len(body.args) != 2 or len(body.ops) < 3 or body.args[0].type != "index":
        return None
    *ops, insert, end = body.ops
    if insert.name != "tensor.insert" or insert.operands[1] is not body.args[1] or end.operands != insert.results:
        return None
    if max(abs(counters.start), abs(counters.stop)) > _LARGEST_INDEX or len(counters) not in _TRIPS:
        return None
    numbers: dict[Value, Array] = {body.args[0]: np.arange(counters.start, counters.stop, counters.step)}

    def index(value: Value) -> Array:
        if value.block is not body and not isinstance(frame[value], int):
            raise LookupError
        found = numbers[value] if value.block is body else np.full(len(counters), frame[value])
        if np.abs(found).max() > _LARGEST_INDEX:
            raise LookupError
        return found

    def indices(tensor: Value, values: list[Value]) -> tuple[Array, ...]:
        found, shape = tuple(map(index, values)), types.shape(tensor.type)
        for each, size in zip(found, shape, strict=True):
            if size is None or each.min() < 0 or each.max() >= size:
                raise LookupError
        return found

    try:
        source = taken = None
        for op in ops:
            if op.name == "tensor.extract" and op.operands[0].block is not body:
                at = indices(op.operands[0], op.operands[1:])
                if op.results[0] is insert.operands[0]:
                    source, taken = op.operands[0], at
                elif isinstance(table := settled(frame[op.operands[0]]), np.ndarray) and table.dtype == np.int64 and at:
                    numbers[op.results[0]] = table[at]
                else:
                    return None
            elif op.name in ("arith.index_cast", "arith.addi") and op.results[0].type == "index":
                numbers[op.results[0]] = np.sum([index(value) for value in op.operands], 0)
            else:
                return None
        places = indices(body.args[1], insert.operands[2:])
    except (LookupError, ValueError):
        return None
    if source is None or not taken or not places:
        return None
    flat = np.ravel_multi_index(places, [size or 0 for size in types.shape(body.args[1].type)])
    return Copy(source, taken, places) if (np.diff(flat) > 0).all() else None
