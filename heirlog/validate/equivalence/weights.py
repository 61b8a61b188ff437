"""Exact slot-wise coefficients: one number for every slot, or an array with one for each.

Integers are unsigned, modulo their width. Reals are held in f64 for as long as that is exact, and then as fractions.
"""

from fractions import Fraction
from typing import Any

import numpy as np

from heirlog.ir.arrays import Array

Weight = Any
_FRACTIONS = np.frompyfunc(Fraction, 1, 1)
_COST_OF_A_FRACTION = 500


class Weights:
    """The arithmetic of one element type: integers of at most 64 `bits`, or reals if that is None."""

    def __init__(self, bits: int | None) -> None:
        self._mask = (1 << bits) - 1 if bits else 0

    def of(self, elements: Array) -> Array:
        if self._mask:
            return elements.astype(np.uint64) & np.uint64(self._mask)
        return elements.astype(np.float64)

    def add(self, left: Weight, right: Weight) -> Weight:
        if self._mask:
            return (left + right) & self._mask
        if not _is_array(left) and not _is_array(right):
            return left + right
        if (a := _floats(left)) is not None and (b := _floats(right)) is not None:
            with np.errstate(all="ignore"):
                total = a + b
                # Taking the larger operand from a rounded sum is exact.
                if np.all((total - a == b) & (total - b == a)):
                    return total
        return _FRACTIONS(left) + _FRACTIONS(right)

    def multiply(self, left: Weight, right: Weight) -> Weight:
        if self._mask:
            return (left & self._mask) * (right & self._mask) & self._mask
        if not _is_array(left):
            if not _is_array(right):
                return left * right
            left, right = right, left
        if not _is_array(right) and right in (1, -1):
            return left if right == 1 else -left
        if (a := _floats(left)) is not None and (b := _floats(right)) is not None:
            with np.errstate(all="ignore"):
                # A product of two f32 numbers fits in f64.
                narrow = (a.astype(np.float32) == a) & (b.astype(np.float32) == b)
                if np.all(narrow | (a == 0) | (b == 0) | (abs(a) == 1) | (abs(b) == 1)):
                    return a * b
        return _FRACTIONS(left) * _FRACTIONS(right)


def is_zero(weight: Weight) -> bool:
    return not (weight.any() if _is_array(weight) else weight)


def cost(weight: Weight) -> int:
    """The work of one op on this weight, in steps of an expansion."""
    if _is_array(weight):
        return int(weight.size * (_COST_OF_A_FRACTION if weight.dtype == object else 1) >> 10)
    return int(weight.numerator.bit_length() + weight.denominator.bit_length() >> 9)


def _is_array(weight: Weight) -> bool:
    return isinstance(weight, np.ndarray)


def _floats(weight: Weight) -> Any:
    """The same numbers in f64; None if it may not hold them."""
    if _is_array(weight):
        return None if weight.dtype == object else weight
    return np.float64(float(weight)) if abs(weight) < 1 << 1000 and float(weight) == weight else None
