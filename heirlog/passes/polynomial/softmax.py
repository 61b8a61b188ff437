"""Softmax: writing out `linalg.softmax`, and doing without the maximum that it subtracts.

Any number that is the same along the axis gives the same result. The maximum only keeps the divisor's range small.
"""

import math
from collections import Counter
from collections.abc import Sequence
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np

from heirlog.ir import attributes, linalg, types
from heirlog.ir.arrays import dtype
from heirlog.ir.core import Block, Module, Op, Value
from heirlog.ir.rewriter import Rewriter
from heirlog.passes.context import Context
from heirlog.passes.polynomial.building import Builder, affine_map, origin_of, tensor_type
from heirlog.passes.polynomial.extremes import MAXIMUM, MINIMUM, Bounds, reductions
from heirlog.passes.polynomial.known import sources
from heirlog.passes.polynomial.masks import FAINT, Choice, Line, masked_choice, masked_line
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
    """`exp` of `shifted` is added up by `total`, which `moves` take to `reader`: a division, or a logarithm.

    `last` gives the result. `rows` numbers the sum that each power goes to.
    """

    maximum: Op
    shifted: Op
    exp: Op
    total: Op
    moves: list[Op]
    reader: Op
    last: Op
    rows: Any

    @property
    def length(self) -> int:
        return int(self.rows.size // (self.rows.max() + 1))

    def over_rows(self, join: Any, data: Any, start: float) -> Any:
        """The elements of each row, joined by a ufunc, in the place of each."""
        joined = np.full(int(self.rows.max()) + 1, start, np.float64)
        join.at(joined, self.rows, data)
        return joined[self.rows]


class _Mask(NamedTuple):
    """Of `operand`, the elements count where `kept` is 1, each with one of the `shares` of its row.

    `defined` is 0 in a row with no finite result.
    """

    operand: Value
    kept: Value
    shares: Value
    defined: Value


def drop_maxima(context: Context, bounds: Bounds, sampled: bool) -> None:
    """With samples the mean takes its place. Intervals bound a constant's effect more tightly."""
    for softmax in _softmaxes(context):
        mask = _unmask(context, softmax, bounds)
        low, high = bounds(context.module).get(softmax.shifted.operands[0], ANYWHERE)
        number = None if sampled else (low + high) / 2
        if math.isfinite(high - low) and context.attempt(partial(_shift, context, softmax, mask, bounds, number)):
            continue
        # No element is above the maximum, whatever bounds say. There is room for a rough fit of that.
        domains = {softmax.exp: (low - high - 1, 1.0), softmax.reader: (0.3, 3.0 * softmax.length)}
        with context.rewrite() as rewriter:
            for op, domain in domains.items() if math.isfinite(high - low) else ():
                stated = {key: f"{end:.6e} : f64" for key, end in zip(DOMAIN_KEYS, domain, strict=True)}
                rewriter.modify(op).attrs = {**stated, **op.attrs}
            if mask:
                _weigh(rewriter, softmax, mask, mask.kept)
                rewriter.erase_if_unused(sources([mask.shares, mask.defined]))


def _unmask(context: Context, softmax: _Softmax, bounds: Bounds) -> _Mask | None:
    """Masked elements get the lowest value of the others. The logarithm of a softmax would have to keep theirs."""
    x, builder = softmax.shifted.operands[0], Builder()
    if softmax.last.name == "arith.subf" or x is not softmax.maximum.operands[0]:
        return None
    if line := masked_line(context, bounds, x):
        mask = _constant_mask(builder, softmax, line)
    elif softmax.last is softmax.reader and (choice := masked_choice(context, bounds, builder, x)):
        mask = _varying_mask(context.module, builder, softmax, choice)
    else:
        return None
    if mask:
        with context.rewrite() as rewriter:
            for op in builder.ops:
                rewriter.insert_after(x.op, op)
            for op in (softmax.maximum, softmax.shifted):
                rewriter.set_operand(op, 0, mask.operand)
            rewriter.erase_if_unused(sources([x]))
    return mask


def _constant_mask(builder: Builder, softmax: _Softmax, line: Line) -> _Mask | None:
    top, type = softmax.over_rows(np.maximum, line.offset, -math.inf), softmax.exp.results[0].type
    if softmax.last is not softmax.reader and top.min() < -FAINT:
        return None
    defined, top = np.isfinite(top), np.where(top < -FAINT, top, 0)
    kept = line.high >= softmax.over_rows(np.maximum, line.low, -math.inf) - FAINT
    with np.errstate(invalid="ignore"):  # What a whole row shares does not change its softmax.
        offset, low = (np.where(defined, each - top, 0) for each in (line.offset, line.low))
    operand = line._replace(offset=offset).build(builder, type, kept, low[kept].min())
    weights = kept, kept / softmax.over_rows(np.add, kept, 0), defined
    return _Mask(operand, *(builder.numbers(each, type) for each in weights))


def _varying_mask(module: Module, builder: Builder, softmax: _Softmax, choice: Choice) -> _Mask:
    """The weights are worked out in the clear. All elements of a row that is wholly masked are equal, and count."""

    def sums(value: Value) -> Value:
        return _repeated(module, builder, softmax, builder.spread(value, [softmax.total]))

    hidden = builder.op("arith.subf", 1, choice.kept)
    parts = builder.op("arith.mulf", choice.base, choice.kept), builder.op("arith.mulf", hidden, choice.low)
    some = builder.op(MINIMUM, sums(choice.kept), 1)
    kept = builder.op("arith.addf", choice.kept, builder.op("arith.subf", 1, some))
    defined = builder.number(1, some.type) if math.isfinite(choice.far) else some
    return _Mask(builder.op("arith.addf", *parts), kept, builder.op("arith.divf", kept, sums(kept)), defined)


def _repeated(module: Module, builder: Builder, softmax: _Softmax, sums: Value) -> Value:
    """One number for each row, in the place of each of its elements."""
    maps = softmax.total.props.get("indexing_maps") or linalg.implied_maps(module, softmax.total)
    operands = [sums, builder.empty(softmax.exp.results[0].type)]
    return builder.nest(operands, attributes.split(module.resolve(maps))[::-1], ["parallel"] * softmax.rows.ndim)


def _multiply(rewriter: Rewriter, reader: Op, *factors: Value) -> None:
    """Its first operand, by the product of these."""
    builder = Builder()
    factor = reduce(partial(builder.op, "arith.mulf"), factors)
    rewriter.set_operand(reader, 0, builder.op("arith.mulf", reader.operands[0], factor))
    for op in builder.ops:
        rewriter.insert_before(reader, op)


def _weigh(rewriter: Rewriter, softmax: _Softmax, mask: _Mask, weights: Value) -> None:
    """The powers count with these weights. A row that is not defined is summed as any other, and gives 0."""
    _multiply(rewriter, softmax.total, weights)
    if softmax.last is softmax.reader:
        _multiply(rewriter, softmax.last, weights, mask.defined)


def _shift(context: Context, softmax: _Softmax, mask: _Mask | None, bounds: Bounds, number: float | None) -> bool:
    builder, (x, maximum), total, last = Builder(), softmax.shifted.operands, softmax.total, softmax.last
    if number is not None:
        shifts = builder.number(number, total.results[0].type)
    elif mask:
        shifts = builder.spread(builder.op("arith.mulf", x, mask.shares), [total])
    else:
        shifts = builder.op("arith.mulf", builder.spread(x, [total]), 1 / softmax.length)
    with context.rewrite() as rewriter:
        rewriter.erase_if_unused(sources([maximum, *last.operands]))
        rewriter.set_operand(softmax.shifted, 1, _repeated(context.module, builder, softmax, shifts))
        if last.name == "arith.addf":
            index = int(origin_of(last.operands[0])[0].op is softmax.reader)
            rewriter.set_operand(last, index, builder.spread(shifts, softmax.moves))
        for op in builder.ops:
            rewriter.insert_before(softmax.shifted, op)
        if mask:
            _multiply(rewriter, softmax.exp, mask.kept)
            # Means keep the divisors of short and long rows alike.
            _weigh(rewriter, softmax, mask, mask.shares if last is softmax.reader else mask.kept)
    low, high = bounds(context.module).get(total.results[0], ANYWHERE)
    return 0 < high <= _WIDEST_RATIO * low


def _softmaxes(context: Context) -> list[_Softmax]:
    """exp(x - max) / sum, (x - max) - log(sum) and max + log(sum), where nothing else reads what the max changes."""
    maxima = {each.nest.results[each.output] for each in reductions(context) if each.name == MAXIMUM}
    module, found = context.module, []
    uses = Counter(value for op in module.walk() for value in op.operands) if maxima else Counter()
    for last in (op for op in module.walk() if maxima and op.name in ("arith.divf", "arith.subf", "arith.addf")):
        for first, second in [last.operands, last.operands[::-1]][: 1 + (last.name == "arith.addf")]:
            if softmax := _softmax(module, last, first, second, maxima, uses):
                found.append(softmax)
    return found


def _softmax(
    module: Module, last: Op, first: Value, second: Value, maxima: set[Value], uses: Counter[Value]
) -> _Softmax | None:
    """`second` is the operand of `last` that the sum leads to."""
    (sums, moves), reader = origin_of(second), last
    if last.name != "arith.divf":
        if (reader := sums.op).name != "math.log":
            return None
        sums, earlier = origin_of(reader.operands[0])
        moves = earlier + moves
    if not _is_sum(module, total := sums.op) or (exp := total.operands[0].op).name != "math.exp":
        return None
    if (shifted := exp.operands[0].op).name != "arith.subf" or shifted.block is not last.block:
        return None
    maximum, spreading = origin_of(shifted.operands[1])
    twice = {"arith.divf": exp, "arith.subf": shifted}.get(last.name)
    steps = {shifted, exp, total, reader, *moves} - {last}
    if maximum not in maxima or any(uses[op.results[0]] != 1 + (op is twice) for op in steps):
        return None
    rows, (added, adding) = _rows(module, total), origin_of(first)
    if (first is not twice.results[0]) if twice else (added is not maximum):
        return None
    places = rows if twice else _spread(module, added, adding)
    if np.array_equal(_spread(module, sums, moves), places) and np.array_equal(
        _spread(module, maximum, spreading), rows
    ):
        return _Softmax(maximum.op, shifted, exp, total, moves, reader, last, rows)
    return None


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
