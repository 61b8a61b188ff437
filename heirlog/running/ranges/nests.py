"""linalg's ops, `tensor.pad` and `tensor.generate` on intervals. A body runs on all parallel points at once."""

import itertools
from typing import Any

import numpy as np

from heirlog.ir import linalg, types
from heirlog.ir.core import Op
from heirlog.running.interpreter.machine import Machine
from heirlog.running.interpreter.tensors import mixed_lists
from heirlog.running.ranges.intervals import Interval, lifted, unknown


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
    point: list[Any] = list(np.indices([1 if loop in serial else sizes[loop] or 0 for loop in loops], sparse=True))
    outputs = [(np.array(each.low), np.array(each.high)) for each in given[count:]]
    reads_indices = any(inner.name == "linalg.index" for inner in body.ops)
    for trip in itertools.product(*(range(sizes[loop] or 0) for loop in serial)):
        for loop, index in zip(serial, trip, strict=True):
            point[loop] = index
        indices: list[Any] = [lifted(index) for index in point] if reads_indices else []
        machine.points[body] = indices
        places = [tuple(affine.evaluate(point)) for affine in maps]
        elements = [each[place] for each, place in zip(given[:count], places, strict=False)]
        elements += [Interval(low[at], high[at]) for (low, high), at in zip(outputs, places[count:], strict=True)]
        results = map(lifted, machine.run_block(body, elements[: len(body.args)]))
        for (low, high), place, result in zip(outputs, places[count:], results, strict=True):
            low[place], high[place] = (result.low, result.high) if place else (result.least, result.most)
    return [Interval(low, high) for low, high in outputs] if op.results else []
