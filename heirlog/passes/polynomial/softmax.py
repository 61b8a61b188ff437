"""Softmax: writing out `linalg.softmax`, and doing without the maximum that it subtracts.

Any number that is the same along the axis gives the same result. The maximum only keeps the divisor's range small.
"""

import math
from collections import Counter
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from heirlog.ir import attributes, linalg, types
from heirlog.ir.arrays import dtype
from heirlog.ir.core import Block, Module, Op, Value
from heirlog.passes.context import Context
from heirlog.passes.polynomial.building import Builder, affine_map, origin_of, tensor_type
from heirlog.passes.polynomial.extremes import MAXIMUM, Bounds, reductions
from heirlog.polynomials.patterns import ANYWHERE
from heirlog.polynomials.series import DOMAIN_KEYS
from heirlog.polynomials.uniform import uniform_number
from heirlog.running.interpreter.machine import Machine

_WIDEST_RATIO = 1000
"""Of the divisor's ends. Its reciprocal then takes about 7 levels for 1%, and beyond that the maximum is cheaper."""
_LOWEST = -3e38


def write_out(context: Context) -> None:
    ops = [op for op in context.module.walk() if op.name == "linalg.softmax" and op.results]
    secret = context.analysis.members("secret") if ops else set()
    if ops := [op for op in ops if op.operands[0] in secret and None not in types.shape(op.operands[0].type)]:
        with context.rewrite() as rewriter:
            for op in ops:
                builder, x, axis = Builder(), op.operands[0], attributes.integer(op.props["dimension"]) or 0
                powers = builder.op("math.exp", builder.op("arith.subf", x, _along(builder, x, axis, MAXIMUM, _LOWEST)))
                result = builder.op("arith.divf", powers, _along(builder, powers, axis, "arith.addf", 0))
                rewriter.replace(op, builder.ops, [result])


def _along(builder: Builder, x: Value, axis: int, name: str, start: float) -> Value:
    """The elements along an axis, joined by the op `name`, in the place of each."""

    def body(block: Block) -> Value:
        return block.append(Op(name, block.args, [block.args[0].type])).results[0]

    shape = types.shape(x.type)
    loops, others = range(len(shape)), [loop for loop in range(len(shape)) if loop != axis]
    maps = [affine_map(len(shape), loops), affine_map(len(shape), others)]
    first = builder.number(start, tensor_type([shape[loop] for loop in others], x.type))
    joined = builder.nest([x, first], maps, ["reduction" if loop == axis else "parallel" for loop in loops], body)
    return builder.nest([joined, builder.empty(x.type)], maps[::-1], ["parallel"] * len(shape))


class _Softmax(NamedTuple):
    """`exp` of `shifted` is added up by `total`, which `moves` take to `reader`: a division, or a logarithm."""

    shifted: Op
    exp: Op
    total: Op
    moves: list[Op]
    reader: Op
    length: int


def drop_maxima(context: Context, bounds: Bounds, sampled: bool) -> None:
    """With samples the mean takes its place. Intervals bound a constant's effect more tightly."""
    for softmax in _softmaxes(context):
        low, high = bounds(context.module).get(softmax.shifted.operands[0], ANYWHERE)
        if not math.isfinite(high - low):
            continue
        if context.attempt(partial(_shift, context, softmax, bounds, None if sampled else (low + high) / 2)):
            continue
        # No element is above the maximum, whatever bounds say. There is room for a rough fit of that.
        domains = {softmax.exp: (low - high - 1, 1.0), softmax.reader: (0.3, 3.0 * softmax.length)}
        with context.rewrite() as rewriter:
            for op, domain in domains.items():
                stated = {key: f"{end:.6e} : f64" for key, end in zip(DOMAIN_KEYS, domain, strict=True)}
                rewriter.modify(op).attrs = {**stated, **op.attrs}


def _shift(context: Context, softmax: _Softmax, bounds: Bounds, number: float | None) -> bool:
    builder, (x, maximum), total = Builder(), softmax.shifted.operands, softmax.total
    if number is None:
        sums = builder.spread(x, [total, *softmax.moves])
        shift = builder.op("arith.mulf", sums, 1 / softmax.length)
    else:
        shift = builder.number(number, x.type)
    with context.rewrite() as rewriter:
        for op in builder.ops:
            rewriter.insert_before(softmax.shifted, op)
        rewriter.set_operand(softmax.shifted, 1, shift)
        origin, moves = origin_of(maximum)
        rewriter.erase_if_unused([origin.op, *moves])
    low, high = bounds(context.module).get(total.results[0], ANYWHERE)
    return 0 < high <= _WIDEST_RATIO * low


def _softmaxes(context: Context) -> list[_Softmax]:
    """exp(x - max) / sum, and (x - max) - log(sum), where nothing else reads what the maximum changes."""
    maxima = {each.nest.results[each.output] for each in reductions(context) if each.name == MAXIMUM}
    module, found = context.module, []
    uses = Counter(value for op in module.walk() for value in op.operands) if maxima else Counter()
    for last in (op for op in module.walk() if maxima and op.name in ("arith.divf", "arith.subf")):
        (sums, moves), reader = origin_of(last.operands[1]), last
        if logarithmic := last.name == "arith.subf":
            if (reader := sums.op).name != "math.log":
                continue
            sums, earlier = origin_of(reader.operands[0])
            moves = earlier + moves
        if not _is_sum(module, total := sums.op) or (exp := total.operands[0].op).name != "math.exp":
            continue
        if (shifted := exp.operands[0].op).name != "arith.subf" or shifted.block is not last.block:
            continue
        (maximum, spreading), twice = origin_of(shifted.operands[1]), shifted if logarithmic else exp
        steps = {shifted, exp, total, reader, *moves} - {last}
        alone = all(uses[op.results[0]] == 1 + (op is twice) for op in steps)
        if not alone or maximum not in maxima or last.operands[0] is not twice.results[0]:
            continue
        rows = _rows(module, total)
        if all(np.array_equal(_spread(module, *each), rows) for each in ((sums, moves), (maximum, spreading))):
            found.append(_Softmax(shifted, exp, total, moves, reader, rows.size // (int(rows.max()) + 1)))
    return found


def _is_sum(module: Module, op: Op) -> bool:
    """Whether it adds up the elements of one static tensor, from 0."""
    if op.name not in linalg.STRUCTURED or len(op.operands) != 2 or len(op.results) != 1:
        return False
    (*steps, end), affine = op.regions[0].ops, linalg.indexing_maps(module, op)[0]
    return (
        [(step.name, set(step.operands), step.results) for step in steps]
        == [("arith.addf", set(op.regions[0].args), end.operands)]
        and affine.plain_dimensions() == list(range(affine.dimensions))
        and all(types.shape(op.operands[0].type))
        and uniform_number(module, op.operands[1]) == 0
    )


def _numbered(value: Value) -> Any:
    shape = [size or 0 for size in types.shape(value.type)]
    return np.arange(math.prod(shape)).reshape(shape)


def _rows(module: Module, total: Op) -> Any:
    """For each term of a sum, the number of the element that it is added to."""
    shape = _numbered(total.operands[0]).shape
    point: Any = np.indices(shape, sparse=True)
    return np.broadcast_to(
        _numbered(total.results[0])[tuple(linalg.indexing_maps(module, total)[1].evaluate(point))], shape
    )


def _spread(module: Module, value: Value, moves: Sequence[Op]) -> Any:
    """Where these ops take each element of `value`."""
    data, machine = _numbered(value).astype(dtype(value.type)), Machine(module)
    for op in moves:
        moved = machine.prepare(op)(data, *map(_numbered, op.operands[1:]))
        data = moved[0] if isinstance(moved, list) else moved
    return data
