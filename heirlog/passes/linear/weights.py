"""The public factors and terms of a linear map: constants where their arithmetic is exact, and otherwise formulas."""

import math
from collections.abc import Hashable
from typing import Any

import numpy as np

from heirlog.ir import types
from heirlog.ir.arrays import Array, dtype, held
from heirlog.ir.core import Value

_LARGEST_WHOLE = 1 << 30
SMALLEST_FOLDED = 2.0**-12
"""A weight is encoded to a fixed absolute precision. A smaller one would spoil the large values that it may meet."""


class Weight:
    """One of: constant (`data`, which is a single number if all elements are equal), value, row of a matrix, splat,
    and rotate, negate, add or mul of other weights. Equal weights are one object.

    `size` is about that of the largest element, if public values that are not constant have size 1.
    """

    __slots__ = ("data", "kind", "parts", "size", "whole")

    def __init__(self, kind: str, parts: tuple[Any, ...] = (), data: Array | None = None) -> None:
        self.kind, self.parts, self.data = kind, parts, data
        number = data.item() if data is not None and not data.ndim else math.inf
        self.whole = int(number) if abs(number) < _LARGEST_WHOLE and number == int(number) else None
        sizes = [part.size for part in parts if isinstance(part, Weight)]
        self.size: float = math.prod(sizes) if kind == "mul" else max(sizes, default=1)
        if data is not None:
            self.size = max(float(data.max()), -float(data.min()))

    @property
    def is_uniform(self) -> bool:
        return self.data is not None and not self.data.ndim


class Weights:
    """The arithmetic of the weights of one type. Integers wrap at its width."""

    def __init__(self, type: str) -> None:
        self.type, self.is_float = type, types.is_float(type)
        self.shape = tuple(size or 0 for size in types.shape(type))
        self.slots = (1, *self.shape)[-1]
        self._dtype = dtype(type)
        self._made: dict[Hashable, Weight] = {}
        self._results: dict[Hashable, Weight] = {}
        self.zero, self.one = self.number(0), self.number(1)

    def _formula(self, kind: str, *parts: Any) -> Weight:
        if (kind, parts) not in self._made:
            self._made[kind, parts] = Weight(kind, parts)
        return self._made[kind, parts]

    def number(self, number: float) -> Weight:
        return self.constant(np.asarray(number))

    def constant(self, data: Array) -> Weight:
        data = (
            np.asarray(data, self._dtype) + 0 if self.is_float else held(data, f"tensor<?x{types.element(self.type)}>")
        )
        data = np.asarray(data.flat[0] if (data == data.flat[0]).all() else data.reshape(self.shape), self._dtype)
        if (key := data.tobytes()) not in self._made:
            self._made[key] = Weight("constant", data=data)
        return self._made[key]

    def value(self, value: Value) -> Weight:
        return self._formula("value", value)

    def row(self, matrix: Value, index: int) -> Weight:
        return self._formula("row", matrix, index)

    def splat(self, source: Value, indices: tuple[Any, ...] | None) -> Weight:
        """A scalar, or one element of a tensor, in every slot."""
        return self._formula("splat", source, indices)

    def rotate(self, weight: Weight, shift: int) -> Weight:
        if weight.kind == "rotate":
            weight, shift = weight.parts[0], shift + weight.parts[1]
        if weight.is_uniform or weight.kind == "splat" or not (shift := shift % self.slots):
            return weight
        if weight.data is None:
            return self._formula("rotate", weight, shift)
        if (weight, shift) not in self._results:
            self._results[weight, shift] = self.constant(np.roll(weight.data, -shift, -1))
        return self._results[weight, shift]

    def negate(self, weight: Weight) -> Weight:
        if weight.kind == "negate":
            inner: Weight = weight.parts[0]
            return inner
        if weight.data is not None and weight not in self._results:
            self._results[weight] = self.constant(-weight.data)
        return self._results.get(weight) or self._formula("negate", weight)

    def add(self, left: Weight, right: Weight) -> Weight:
        if self.zero in (left, right):
            return right if left is self.zero else left
        return self._combined("add", left, right)

    def mul(self, left: Weight, right: Weight) -> Weight:
        for first, second in ((left, right), (right, left)):
            if first.whole in (0, 1, -1):
                return self.zero if not first.whole else second if first.whole == 1 else self.negate(second)
        return self._combined("mul", left, right)

    def _combined(self, kind: str, left: Weight, right: Weight) -> Weight:
        if (kind, left, right) not in self._results:
            known = left.data is not None and right.data is not None
            data = self._exactly(kind, left.data, right.data) if known else None
            self._results[kind, left, right] = self._formula(kind, left, right) if data is None else self.constant(data)
        return self._results[kind, left, right]

    def _exactly(self, kind: str, left: Any, right: Any) -> Array | None:
        """None if the type would have to round it."""
        if not self.is_float:
            return np.asarray((np.add if kind == "add" else np.multiply)(left, right))
        left, right = left.astype(np.float64), right.astype(np.float64)
        with np.errstate(all="ignore"):
            if kind == "add":
                result = left + right
                exact = (result - left == right) & (result - right == left)
            else:
                result = left * right
                short = (left.astype(np.float32) == left) & (right.astype(np.float32) == right)
                exact = short | (left * (left - 1) == 0) | (right * (right - 1) == 0)
            return np.asarray(result) if (exact & (result.astype(self._dtype) == result)).all() else None
