"""Spelling the tensor ops that heir-translate lacks or gets wrong with slices, single elements and loops."""

import math

from heirlog.ir import arrays, attributes, types
from heirlog.ir.core import Op, Value
from heirlog.ir.rewriter import Rewriter
from heirlog.ir.syntax.pieces import DYNAMIC
from heirlog.passes.packing.cleartext import Builder, tensor_type


def spell_out_movements(rewriter: Rewriter) -> None:
    # From the inside out, so that a body is copied once those in it are done.
    for op in reversed(list(rewriter.module.walk())):
        if op.name in _SPELLINGS and not any(None in types.shape(each.type) for each in (*op.operands, *op.results)):
            if op.regions:
                rewriter.commit()
            out = Builder([], {}, op.offset)
            if value := _SPELLINGS[op.name](out, op):
                rewriter.replace(op, [*out.constants.values(), *out.ops], [value])
    rewriter.commit()


def _reshaped(out: Builder, value: Value, shape: tuple[int, ...]) -> Value:
    sides = out.constant(shape, tensor_type([len(shape)], "i64"))
    return out.op("tensor.reshape", [value, sides], tensor_type(shape, types.element(value.type)))


def _from_elements(out: Builder, op: Op) -> Value | None:
    type = op.results[0].type
    if len(shape := arrays.sized(type)) == 1:
        return None
    if not shape:
        return out.op("tensor.splat", op.operands, type)
    return _reshaped(out, out.op(op.name, op.operands, tensor_type([math.prod(shape)], types.element(type))), shape)


def _insert_slice(out: Builder, op: Op) -> Value | None:
    """The part must have the rank of the whole."""
    part, *rest = op.operands
    sizes = tuple(attributes.integers(op.props["static_sizes"]))
    if len(sizes) == len(types.shape(part.type)) or DYNAMIC in sizes:
        return None
    return out.op(op.name, [_reshaped(out, part, sizes), *rest], op.results[0].type, op.props)


def _concat(out: Builder, op: Op) -> Value:
    whole, axis = out.op("tensor.empty", [], op.results[0].type), attributes.integer(op.props["dim"]) or 0
    at = [0] * len(types.shape(whole.type))
    for part in op.operands:
        whole = out.with_part(whole, at, part)
        at[axis] += arrays.sized(part.type)[axis]
    return whole


def _generate(out: Builder, op: Op) -> Value:
    body, type = op.regions[0], op.results[0].type
    shape = arrays.sized(type)

    def filled(out: Builder, whole: Value, place: list[Value]) -> Value:
        if len(place) < len(shape):
            return out.loop(range(shape[len(place)]), whole, lambda inner, at, part: filled(inner, part, [*place, at]))
        mapping = dict(zip(body.args, place, strict=True))
        *ops, end = (each.clone(mapping) for each in body.ops)
        out.ops += ops
        return out.op("tensor.insert", [*end.operands, whole, *place], type)

    return filled(out, out.op("tensor.empty", [], type), [])


def _pad(out: Builder, op: Op) -> Value:
    source, *given = op.operands
    low = [given.pop(0) if each == DYNAMIC else each for each in attributes.integers(op.props["static_low"])]
    return out.with_part(_generate(out, op), low, source)


_SPELLINGS = {
    "tensor.from_elements": _from_elements,
    "tensor.insert_slice": _insert_slice,
    "tensor.concat": _concat,
    "tensor.generate": _generate,
    "tensor.pad": _pad,
}
