"""What a value of the source stands for while it is followed, and the sums and products of such values."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from heirlog.ir import arrays, types
from heirlog.ir.arrays import Array
from heirlog.ir.core import Module, Op, Value
from heirlog.passes.packing.cleartext import Builder, Pick, tensor_type
from heirlog.passes.packing.elements import NOTHING, ONE, Batch, Elements, Kind, Terms


class Known(NamedTuple):
    """A constant, as the interpreter holds it."""

    data: Any


class Clear(NamedTuple):
    """A cleartext `value` of the new program, or those of its elements that are `picked`, in row-major order."""

    value: Value
    picked: Array | None = None


class Secret(NamedTuple):
    numbers: Array


Item = Known | Clear | Secret
"""In the body of a linalg op a scalar is an array, with an element for each point that it varies over."""


def shape_of(item: Item) -> tuple[int, ...]:
    if isinstance(item, Clear):
        return arrays.sized(item.value.type) if item.picked is None else item.picked.shape
    return np.shape(item[0])


def indexed(item: Item, at: Any) -> Item:
    """`item[at]`, as NumPy means it."""
    if isinstance(item, Clear):
        return Clear(item.value, np.asarray(_picked(item)[at]))
    return type(item)(np.asarray(np.asarray(item[0])[at]))


def _picked(item: Clear) -> Array:
    shape = shape_of(item)
    return np.arange(math.prod(shape)).reshape(shape) if item.picked is None else item.picked


class Algebra:
    """Each method is given the source's op that it works for, and the type of the elements."""

    def __init__(self, module: Module) -> None:
        self.module, self.elements = module, Elements()
        self._publics: dict[Value, Batch] = {}

    def builder(self, op: Op) -> Builder:
        stretch = self.elements.stretch
        return Builder(stretch.block.ops, stretch.constants, op.offset)

    def cleartext(self, op: Op, item: Item, type: str) -> Value:
        """A public item as a value of the new program, broadcast to `type`."""
        builder, type = self.builder(op), types.plain_of(type)
        if isinstance(item, Secret):
            cause = f"a secret steers this {op.name}, or says where its elements are, which packing cannot hide"
            raise self.module.error(op, cause, "compute every outcome, and add them up with secret weights of 0 and 1")
        if isinstance(item, Known):
            if None in types.shape(type):
                static = builder.constant(item.data, tensor_type(np.shape(item.data), types.element(type)))
                return builder.op("tensor.cast", [static], type)
            shaped = types.is_shaped(type)
            return builder.constant(np.broadcast_to(item.data, arrays.sized(type)) if shaped else item.data, type)
        if item.picked is None and item.value.type == type:
            return item.value
        picked = np.broadcast_to(_picked(item), arrays.sized(type)).ravel()
        return builder.gather([Pick(item.value, picked, np.arange(picked.size))], type)

    def in_cleartext(self, op: Op, like: Op, items: Sequence[Item]) -> Clear:
        """What the elementwise op `like` gives of these public items."""
        shape = np.broadcast_shapes(*map(shape_of, items))

        def whole(value: Value) -> str:
            return tensor_type(shape, types.element(value.type)) if shape else types.element(value.type)

        operands = [self.cleartext(op, item, whole(value)) for item, value in zip(items, like.operands, strict=True)]
        made = Op(like.name, operands, [whole(like.results[0])], like.props, like.attrs)
        return Clear(self.builder(op).add(made).results[0])

    def _scaling(self, op: Op, item: Known | Clear, type: str) -> tuple[Array, Array]:
        """The weights and the factors whose product a public item is."""
        wide = np.float64 if types.is_float(type) else np.int64
        if isinstance(item, Known):
            return np.asarray(item.data, wide), np.asarray(ONE)
        if item.value not in self._publics:
            batch = self._publics[item.value] = self.elements.add("public", op, type, arrays.sized(item.value.type))
            batch.value = item.value
        return np.asarray(1, wide), self._publics[item.value].start + _picked(item)

    def numbers(self, op: Op, item: Item, type: str) -> Array:
        """Those of its elements. Public ones get numbers too, so that they can move among secrets."""
        if isinstance(item, Secret):
            return item.numbers
        if isinstance(item, Known) and not np.any(item.data):
            return np.full(np.shape(item.data), NOTHING)
        return self.total(op, type, [(np.asarray(ONE), item)]).numbers

    def terms(self, op: Op, type: str, rows: Array, numbers: Array, scale: Known | Clear) -> Terms:
        """Each element in `numbers`, times `scale`, as a term of the sum that `rows` names. They all broadcast."""
        return Terms(*(each.ravel() for each in np.broadcast_arrays(rows, numbers, *self._scaling(op, scale, type))))

    def sums(self, op: Op, type: str, shape: Sequence[int], parts: Sequence[Terms]) -> Array:
        terms = parts[0] if len(parts) == 1 else Terms(*map(np.concatenate, zip(*parts, strict=True)))
        if len(parts) > 1 or (terms.rows[1:] < terms.rows[:-1]).any():
            terms = terms.at(np.argsort(terms.rows, kind="stable"))
        return self.elements.sums(op, type, shape, terms).numbers

    def total(self, op: Op, type: str, parts: Sequence[tuple[Array, Known | Clear]]) -> Secret:
        """The sum, element by element, of secrets times public scales."""
        shape = np.broadcast_shapes(*(each for numbers, scale in parts for each in (numbers.shape, shape_of(scale))))
        rows, axes = np.arange(math.prod(shape)).reshape(shape), self.elements.shape_of(shape, [n for n, _ in parts])
        return Secret(self.sums(op, type, axes, [self.terms(op, type, rows, *part) for part in parts]).reshape(shape))

    def add(self, op: Op, type: str, left: Item, right: Item, sign: int = 1) -> Secret:
        parts = [(self.numbers(op, left, type), Known(1)), (self.numbers(op, right, type), Known(sign))]
        return self.total(op, type, parts)

    def multiply(self, op: Op, type: str, left: Item, right: Item) -> Secret:
        if not isinstance(right, Secret):
            return self.total(op, type, [(self.numbers(op, left, type), right)])
        if not isinstance(left, Secret):
            return self.total(op, type, [(right.numbers, left)])
        return self.apply("product", op, type, [left.numbers, right.numbers])

    def apply(self, kind: Kind, op: Op, type: str, operands: Sequence[Array]) -> Secret:
        """New elements, each computed from those in its place."""
        shape = np.broadcast_shapes(*(each.shape for each in operands))
        if (axes := self.elements.shape_of(shape, operands)) != shape:
            operands = [np.broadcast_to(each, shape).reshape(axes) for each in operands]
        return Secret(self.elements.add(kind, op, type, axes, operands).numbers.reshape(shape))
