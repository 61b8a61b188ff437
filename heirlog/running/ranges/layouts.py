"""Where the client's helpers put each element. Their loops are too long to run on intervals."""

import math
from typing import Any, NamedTuple

import numpy as np

from heirlog.ir import types
from heirlog.ir.arrays import Array, held
from heirlog.ir.constants import uniform_value
from heirlog.ir.core import Module, Op, Value
from heirlog.ir.faults import FAULTS
from heirlog.running.interpreter.machine import Machine
from heirlog.running.ranges.intervals import Interval, static_shape
from heirlog.support.errors import HeirlogError

PACKING_STEPS = 3_000_000
_TAKE_ELEMENTS = ("tensor.insert", "tensor.splat", "tensor.from_elements")
_HAND_ON = (
    *("scf.for", "scf.if", "scf.yield", "func.return", "secret.conceal", "tensor.empty", "tensor.extract"),
    *("tensor.extract_slice", "tensor.insert_slice", "tensor.collapse_shape", "tensor.expand_shape"),
)


class Layout(NamedTuple):
    """Each slot gets the element of a tensor of `shape` that `sources` numbers from 1, or at 0 stays zero."""

    shape: tuple[int, ...]
    sources: Array

    def pack(self, numbers: Any) -> Any:
        return np.append(0, np.broadcast_to(numbers, self.shape))[self.sources]

    def pack_bounds(self, bounds: Interval) -> Interval:
        return Interval(self.pack(bounds.low), self.pack(bounds.high))


def layout_of(module: Module, helper: Op) -> Layout | None:
    """What a function does that only moves the elements of its one argument, found by running it on their numbers."""
    body = helper.regions[0]
    if len(body.args) != 1 or not body.ops or not _only_moves(module, helper):
        return None
    type = body.args[0].type
    if (shape := static_shape(type)) is None:
        return None
    numbers = np.arange(1, math.prod(shape) + 1).reshape(shape)
    try:
        with np.errstate(all="ignore"):
            given = held(numbers, type)
        if np.any(given != numbers):
            return None
        (slots,) = Machine(module, PACKING_STEPS).run(helper, [given])
    except (*FAULTS, HeirlogError):
        return None
    return Layout(shape, np.asarray(slots, np.int64))


def _only_moves(module: Module, helper: Op) -> bool:
    body = helper.regions[0]

    def is_table(value: Value) -> bool:
        """Its entries may say where elements go, but may not be stored."""
        return (
            types.is_shaped(value.type) and value.op.name == "arith.constant" and uniform_value(module, value.op) != 0
        )

    def is_element(value: Value) -> bool:
        taken = value.op.name == "tensor.extract" and not is_table(value.op.operands[0])
        return not types.is_shaped(value.type) and (value is body.args[0] or taken)

    def is_allowed(op: Op) -> bool:
        if op.name != "tensor.extract" and any(map(is_table, op.operands)):
            return False
        if op.name in _TAKE_ELEMENTS:
            stored = op.operands if op.name == "tensor.from_elements" else op.operands[:1]
            known = all(is_element(value) or uniform_value(module, value.op) == 0 for value in stored)
            return known and not any(map(is_element, op.operands[len(stored) :]))
        if any(map(is_element, op.operands)):
            return False
        shaped = any(types.is_shaped(value.type) for value in op.operands + op.results)
        return not shaped or op.name in (*_HAND_ON, "arith.constant") or uniform_value(module, op) == 0

    return all(types.is_shaped(value.type) for value in body.ops[-1].operands) and all(map(is_allowed, body.walk()))
