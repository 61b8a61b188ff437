"""Where packing helpers put each element. Their loops are too long to run on intervals."""

import math
from typing import Any, NamedTuple

import numpy as np

from heirlog.ir import types
from heirlog.ir.arrays import Array, held
from heirlog.ir.constants import uniform_value
from heirlog.ir.core import Block, Module, Op, Value
from heirlog.ir.faults import FAULTS
from heirlog.running.interpreter.machine import Machine
from heirlog.running.ranges.intervals import Interval, static_shape
from heirlog.support.errors import HeirlogError

PACKING_STEPS = 3_000_000
_MOVED = {
    **dict.fromkeys(("tensor.from_elements", "scf.yield", "func.return")),
    **dict.fromkeys(("tensor.insert", "tensor.insert_slice"), 2),
    **dict.fromkeys(("tensor.splat", "tensor.extract", "tensor.extract_slice", "secret.conceal"), 1),
    **dict.fromkeys(("tensor.collapse_shape", "tensor.expand_shape"), 1),
}
"""How many of an op's first operands it hands on, or None for all."""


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
    """Whether its result holds nothing but elements of its argument and zeros, at places that no element decides."""
    body = helper.regions[0]
    data = {body.args[0]}

    def moves(block: Block) -> bool:
        for op in block.ops:
            count = _MOVED.get(op.name, 0)
            moved = op.operands[3:] if op.name == "scf.for" else op.operands[:count]
            others = op.operands[:3] if op.name == "scf.for" else op.operands[len(moved) :]
            if not data.isdisjoint(others):
                return False
            if op.regions and op.name not in ("scf.for", "scf.if"):
                return False
            if op.regions or not op.results or not data.isdisjoint(moved) or (moved and all(map(is_data, moved))):
                if not all(map(is_data, moved)):
                    return False
                data.update(op.results, *(region.args[1:] for region in op.regions))
            if not all(map(moves, op.regions)):
                return False
        return True

    def is_data(value: Value) -> bool:
        return value in data or value.op.name == "tensor.empty" or uniform_value(module, value.op) == 0

    return all(types.is_shaped(value.type) for value in body.ops[-1].operands) and moves(body)
