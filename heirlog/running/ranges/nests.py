"""linalg's ops, `tensor.pad` and `tensor.generate` on intervals. A body runs on all parallel points at once."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from heirlog.ir import linalg, types
from heirlog.ir.affine import Affine
from heirlog.ir.core import Block, Op
from heirlog.running.interpreter.machine import Machine
from heirlog.running.interpreter.tensors import mixed_lists
from heirlog.running.ranges.intervals import Interval, lifted, unknown

_MOST_TRIPS, _MOST_POINTS = 1000, 1 << 23


def nest(machine: Machine, op: Op, *operands: Any) -> list[Interval]:
    """Bounds on the results of `op`. A shape that is not static raises ValueError."""
    body = op.regions[0]
    if op.name == "tensor.generate":
        shape = unknown().shaped(op.results[0].type).low.shape
        (element,) = machine.run_block(body, [lifted(axis) for axis in np.indices(shape, sparse=True)])
        return [lifted(element).shaped(op.results[0].type)]
    if op.name == "tensor.pad":
        source = lifted(operands[0]).shaped(op.operands[0].type)
        border = lifted(machine.run_block(body, [unknown() for _ in body.args])[0])
        widths = list(zip(*mixed_lists(op, operands[1:], "static_low", "static_high"), strict=True))
        ends = (source.low, border.least), (source.high, border.most)
        return [Interval(*(np.pad(end, widths, constant_values=fill) for end, fill in ends))]

    maps, count = linalg.indexing_maps(machine.module, op), linalg.input_count(op)
    given = [lifted(data).shaped(value.type) for data, value in zip(operands, op.operands, strict=True)]
    sizes = {
        loop: size
        for affine, value in zip(maps, op.operands, strict=True)
        for loop, size in zip(affine.plain_dimensions(), types.shape(value.type), strict=True)
    }
    loops = range(maps[0].dimensions)
    serial = [loop for loop in loops if any(loop not in affine.plain_dimensions() for affine in maps[count:])]
    sides = [sizes[loop] or 0 for loop in loops]
    summed = _summed_at_once(body, count, serial, sides)
    serial = [loop for loop in serial if loop not in summed]
    shape = [1 if loop in serial else sides[loop] for loop in loops]
    point: list[Any] = list(np.indices(shape, sparse=True))
    outputs = [(np.array(each.low), np.array(each.high)) for each in given[count:]]
    reads_indices = any(inner.name == "linalg.index" for inner in body.ops)
    # What is read twice is one number, so that its square is not negative.
    firsts = [next(at for at in range(count) if _same(op, maps, at, index)) for index in range(count)]
    for trip in itertools.product(*(range(sides[loop]) for loop in serial)):
        for loop, index in zip(serial, trip, strict=True):
            point[loop] = index
        indices: list[Any] = [lifted(index) for index in point] if reads_indices else []
        machine.points[body] = indices
        places = [tuple(affine.evaluate(point)) for affine in maps]
        read = {at: given[at][places[at]] for at in firsts}
        elements = [read[at] for at in firsts]
        carried = [Interval(low[at], high[at]) for (low, high), at in zip(outputs, places[count:], strict=True)]
        if summed:
            results = [_sum(machine, body, elements, carried[0], shape, summed)]
        else:
            results = list(map(lifted, machine.run_block(body, [*elements, *carried][: len(body.args)])))
        for (low, high), place, result in zip(outputs, places[count:], results, strict=True):
            low[place], high[place] = (result.low, result.high) if place else (result.least, result.most)
    return [Interval(low, high) for low, high in outputs] if op.results else []


def _same(op: Op, maps: Sequence[Affine], first: int, second: int) -> bool:
    own = maps[first].plain_dimensions()
    alike = op.operands[first] is op.operands[second] and None not in own and own == maps[second].plain_dimensions()
    return first == second or alike


def _summed_at_once(body: Block, count: int, serial: list[int], sides: list[int]) -> tuple[int, ...]:
    """The loops of a long sum whose terms are bounded side by side: the longest that fit into memory."""
    if math.prod(sides[loop] for loop in serial) <= _MOST_TRIPS or len(body.args) != count + 1:
        return ()
    total, add = body.args[-1], body.ops[-1].operands[0].op
    readers = [op for op in body.walk() for value in op.operands if value is total or value in add.results]
    if add.name not in ("arith.addf", "arith.addi") or total not in add.operands or readers != [add, body.ops[-1]]:
        return ()
    points, summed = math.prod(side for loop, side in enumerate(sides) if loop not in serial), []
    for loop in sorted(serial, key=lambda loop: -sides[loop]):
        if points * sides[loop] <= _MOST_POINTS:
            points *= sides[loop]
            summed.append(loop)
    return tuple(summed)


def _sum(
    machine: Machine, body: Block, elements: list[Interval], start: Interval, shape: list[int], axes: tuple[int, ...]
) -> Interval:
    def added(ends: Any) -> Any:
        return np.broadcast_to(ends, shape).sum(axes, keepdims=True)

    terms = lifted(machine.run_block(body, [*elements, Interval(0, 0)])[0])
    # Once more, so that the machine sees bounds on every partial sum.
    partial = start + Interval(added(np.minimum(terms.low, 0)), added(np.maximum(terms.high, 0)))
    machine.run_block(body, [*elements, partial])
    return start + Interval(added(terms.low), added(terms.high))
