"""Writing ops, and the cleartext ones that put numbers into slots: constants, gathers by a table, and repetition."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from heirlog.ir import arrays, attributes, constants, types
from heirlog.ir.arrays import Array
from heirlog.ir.core import NO_ATTRIBUTES, NOWHERE, Attributes, Op, Value
from heirlog.ir.syntax.pieces import DYNAMIC

_MOST_WITHOUT_A_LOOP = 4


class Pick(NamedTuple):
    """These `elements` of `source` go to these `places`. Both count in row-major order, and the places rise."""

    source: Value
    elements: Array
    places: Array


def tensor_type(shape: Iterable[int], element: str) -> str:
    return f"tensor<{'x'.join([*map(str, shape), element])}>"


def _text(data: Array, type: str) -> str:
    """The attribute of a constant that holds `data`, which is one number or has the shape of `type`."""
    bits = types.integer_bits(type)
    if data.size and (data == data.flat[0]).all() and (bits or math.isfinite(data.flat[0])):
        return constants.constant(data.flat[0], type, NOWHERE).props["value"]
    if bits not in (None, 8, 16, 32, 64):
        return f"dense<{str((data.astype(bool) if bits == 1 else data).tolist()).lower()}> : {type}"
    stored = data.astype(f"<i{bits // 8}" if bits else data.dtype.newbyteorder("<")).tobytes()
    if not types.is_shaped(type):
        return f"0x{stored[::-1].hex().upper()} : {type}"
    return f'dense<"0x{stored.hex().upper()}"> : {type}'


class Builder:
    """Adds ops to `ops`, placed at `offset` of the source. `constants` are those of the whole function."""

    def __init__(self, ops: list[Op], constants: dict[str, Op], offset: int = NOWHERE) -> None:
        self.ops, self.constants, self.offset = ops, constants, offset

    def add(self, op: Op) -> Op:
        op.offset = self.offset
        self.ops.append(op)
        return op

    def op(self, name: str, operands: Sequence[Value], type: str, props: Attributes = NO_ATTRIBUTES) -> Value:
        return self.add(Op(name, operands, [type], props)).results[0]

    def arithmetic(self, kind: str, left: Value, right: Value) -> Value:
        return self.op(f"arith.{kind}{'f' if types.is_float(left.type) else 'i'}", [left, right], left.type)

    def constant(self, data: Any, type: str) -> Value:
        text = _text(np.asarray(arrays.held(data, type), arrays.dtype(type)), type)
        if text not in self.constants:
            self.constants[text] = Op("arith.constant", (), [type], {"value": text}, offset=self.offset)
        return self.constants[text].results[0]

    def index(self, number: int) -> Value:
        return self.constant(number, "index")

    def loop(self, counter: range, start: Value, trip: Callable[["Builder", Value, Value], Value]) -> Value:
        """`trip` gives the next carried value, from the counter and the last."""
        loop = Op("scf.for", [*map(self.index, (counter.start, counter.stop, counter.step)), start], [start.type])
        body, inner = loop.add_region(["index", start.type]), Builder([], self.constants, self.offset)
        inner.add(Op("scf.yield", [trip(inner, *body.args)]))
        body.set_ops(inner.ops)
        return self.add(loop).results[0]

    def look_up(self, table: Array, at: Value) -> Value:
        """Entry `at` of a table of indices."""
        if np.array_equal(table, table[0] + np.arange(len(table))):
            return self.arithmetic("add", at, self.index(table[0])) if table[0] else at
        entry = self.op("tensor.extract", [self.constant(table, tensor_type(table.shape, "i32")), at], "i32")
        return self.op("arith.index_cast", [entry], "index")

    def _slice(self, name: str, tensors: list[Value], at: Sequence[int | Value], part: str, type: str) -> Value:
        dynamic = [each for each in at if isinstance(each, Value)]
        props = {
            "operandSegmentSizes": attributes.format_integers([*[1] * len(tensors), len(dynamic), 0, 0], "i32"),
            "static_offsets": attributes.format_integers(DYNAMIC if isinstance(each, Value) else each for each in at),
            "static_sizes": attributes.format_integers(arrays.sized(part)),
            "static_strides": attributes.format_integers([1] * len(at)),
        }
        return self.op(name, [*tensors, *dynamic], type, props)

    def part(self, whole: Value, at: Sequence[int | Value], shape: Sequence[int]) -> Value:
        type = tensor_type(shape, types.element(whole.type))
        return whole if type == whole.type else self._slice("tensor.extract_slice", [whole], at, type, type)

    def with_part(self, whole: Value, at: Sequence[int | Value], part: Value) -> Value:
        if part.type == whole.type:
            return part
        return self._slice("tensor.insert_slice", [part, whole], at, part.type, whole.type)

    def flat(self, value: Value) -> Value:
        shape, element = arrays.sized(value.type), types.element(value.type)
        if len(shape) == 1:
            return value
        type = tensor_type([math.prod(shape)], element)
        if shape:
            return self.op("tensor.collapse_shape", [value], type, {"reassociation": str([list(range(len(shape)))])})
        return self.op("tensor.from_elements", [self.element(value, 0)], type)

    def element(self, value: Value, number: int) -> Value:
        if not types.is_shaped(value.type):
            return value
        at = np.unravel_index(number, arrays.sized(value.type))
        return self.op("tensor.extract", [value, *(self.index(int(each)) for each in at)], types.element(value.type))

    def gather(self, picks: Sequence[Pick], type: str) -> Value:
        """A value of `type` that holds what is picked, and 0 elsewhere."""
        shape = arrays.sized(type)
        if not shape:
            scalar = self.element(picks[0].source, int(picks[0].elements[0]))
            return self.op("tensor.from_elements", [scalar], type) if types.is_shaped(type) else scalar
        if picks and len(picks[0].places) == math.prod(shape) and not np.ptp(picks[0].elements):
            return self.op("tensor.splat", [self.element(picks[0].source, int(picks[0].elements[0]))], type)
        row = self.constant(0, tensor_type([math.prod(shape)], types.element(type)))
        for pick in picks:
            row = self._picked(row, pick)
        if len(shape) == 1:
            return row
        groups, sides = str([list(range(len(shape)))]), attributes.format_integers(shape)
        return self.op("tensor.expand_shape", [row], type, {"reassociation": groups, "static_output_shape": sides})

    def _picked(self, row: Value, pick: Pick) -> Value:
        source, elements, places = pick
        if len(places) > 1 and (np.diff(elements) == 1).all() and (np.diff(places) == 1).all():
            return self.with_part(row, [int(places[0])], self.part(self.flat(source), [int(elements[0])], places.shape))
        if len(places) <= _MOST_WITHOUT_A_LOOP:
            for element, place in zip(elements.tolist(), places.tolist(), strict=True):
                row = self.op("tensor.insert", [self.element(source, element), row, self.index(place)], row.type)
            return row
        source = self.flat(source)

        def trip(body: Builder, at: Value, carried: Value) -> Value:
            element = body.op("tensor.extract", [source, body.look_up(elements, at)], types.element(row.type))
            return body.op("tensor.insert", [element, carried, body.look_up(places, at)], row.type)

        return self.loop(range(len(places)), row, trip)

    def repeated(self, rows: Value, slots: int) -> Value:
        """Each row of a matrix, again and again until it has this many slots."""
        (count, width), element = arrays.sized(rows.type), types.element(rows.type)
        type = tensor_type((count, slots), element)
        if width == slots:
            return rows
        if count == width == 1:
            return self.op("tensor.splat", [self.element(rows, 0)], type)
        zeros = self.constant(0, type)
        return self.loop(range(0, slots, width), zeros, lambda body, at, whole: body.with_part(whole, [0, at], rows))
