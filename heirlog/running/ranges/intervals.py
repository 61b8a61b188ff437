"""A lower and an upper bound on each slot of a value, and their arithmetic.

Integers do not wrap here, since a ciphertext's do not. Bounds are doubles, and leave out rounding.
"""

import math
from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np

from heirlog.ir import types
from heirlog.ir.arrays import MAX_ELEMENTS
from heirlog.running.interpreter.values import settled


class Interval:
    """`low` and `high` have the value's shape, or none if they hold for every slot. They are never changed.

    `least` and `most` are over all slots. An infinite end means that nothing is known.
    """

    __slots__ = ("high", "least", "low", "most", "term")

    def __init__(self, low: Any, high: Any) -> None:
        if getattr(low, "ndim", 0) or getattr(high, "ndim", 0):
            if np.shape(low) != np.shape(high):
                low, high = np.broadcast_arrays(low, high)
            least, most = (float(low.min()), float(high.max())) if low.size else (0.0, 0.0)
        else:
            low, high = np.float64(low), np.float64(high)
            least, most = float(low), float(high)
        if math.isnan(least) or math.isnan(most):
            undefined = np.isnan(low) | np.isnan(high)
            low, high = np.where(undefined, -np.inf, low), np.where(undefined, np.inf, high)
            least, most = -math.inf, math.inf
        self.low, self.high, self.least, self.most = low, high, least, most
        self.term: Any = None  # how it was computed, for `curves`

    def __add__(self, other: "Interval") -> "Interval":
        return Interval(self.low + other.low, self.high + other.high)

    def __sub__(self, other: "Interval") -> "Interval":
        return Interval(self.low - other.high, self.high - other.low)

    def __neg__(self) -> "Interval":
        return Interval(-self.high, -self.low)

    def __abs__(self) -> "Interval":
        return Interval(np.maximum(np.maximum(self.low, -self.high), 0), np.maximum(-self.low, self.high))

    def __mul__(self, other: "Interval") -> "Interval":
        if other is self:
            size = abs(self)
            return Interval(size.low**2, size.high**2)
        if not (self.low.ndim or other.low.ndim):  # Python's own numbers are several times faster.
            products = [x * y if x and y else 0 for x in (self.least, self.most) for y in (other.least, other.most)]
            return Interval(min(products), max(products))
        corners = [x * y for x in (self.low, self.high) for y in (other.low, other.high)]
        if not math.isfinite(self.least + self.most + other.least + other.most):
            # A mask clears a slot, however little is known of it.
            corners = [np.where(np.isnan(corner), 0, corner) for corner in corners]
        return spanning(corners)

    def __getitem__(self, index: Any) -> "Interval":
        return Interval(self.low[index], self.high[index])

    def overall(self) -> "Interval":
        return Interval(self.least, self.most)

    def holds(self, other: "Interval") -> bool:
        return bool(np.all(self.low <= other.low) and np.all(other.high <= self.high))

    def within(self, low: Any, high: Any) -> "Interval":
        """These bounds, tightened by others that also hold. Where rounding makes the two miss, these win."""
        return Interval(np.fmin(np.fmax(self.low, low), self.high), np.fmax(np.fmin(self.high, high), self.low))

    def only_where(self, known: Any) -> "Interval":
        return Interval(np.where(known, self.low, -np.inf), np.where(known, self.high, np.inf))

    def shaped(self, type: str) -> "Interval":
        """With a bound for each slot of `type`, which must have a static shape."""
        shape = static_shape(type)
        if shape is None:
            raise ValueError(f"{type} has no slots to count")
        if self.low.shape == shape:
            return self
        return Interval(np.broadcast_to(self.low, shape), np.broadcast_to(self.high, shape))


def static_shape(type: str) -> tuple[int, ...] | None:
    shape = tuple(size for size in types.shape(type) if size is not None)
    return shape if shape == types.shape(type) and math.prod(shape) <= MAX_ELEMENTS else None


def unknown() -> Interval:
    return Interval(-math.inf, math.inf)


def lifted(data: Any) -> Interval:
    """An interval, or a value of the interpreter as one."""
    if isinstance(data, Interval):
        return data
    numbers = np.asarray(settled(data), np.float64)
    return Interval(numbers, numbers)


def spanning(numbers: Sequence[Any]) -> Interval:
    """The least interval that holds them all. A NaN makes its slot unknown."""
    return Interval(reduce(np.minimum, numbers), reduce(np.maximum, numbers))


def hull(first: Interval, second: Interval) -> Interval:
    if first is second:
        return first
    return Interval(np.minimum(first.low, second.low), np.maximum(first.high, second.high))


def integer_range(type: str) -> tuple[float, float]:
    """The signed numbers of an integer type, as far as doubles count them exactly."""
    half = 2.0 ** (min(types.integer_bits(type) or 1, 53) - 1)
    return -half, half - 1
