"""Float ops with a rounding mode other than to nearest, ties to even."""

import operator
from collections.abc import Sequence
from fractions import Fraction
from typing import Any

import numpy as np

from heirlog.ir.arrays import Array, Function
from heirlog.ir.faults import Fault

EXACT: dict[str, Function] = {"addf": operator.add, "subf": operator.sub, "mulf": operator.mul}
EXACT |= {"divf": operator.truediv, "truncf": operator.pos}
_DOWNWARD, _UPWARD, _TOWARD_ZERO, _NEAREST_AWAY = 1, 2, 3, 4


def directed(name: str, mode: int, element: Any, operands: Sequence[Any]) -> Array:
    """The op's exact result on each element, rounded to the NumPy type `element`."""
    if mode not in (_DOWNWARD, _UPWARD, _TOWARD_ZERO, _NEAREST_AWAY):
        raise Fault(f"there is no rounding mode {mode}")

    def rounded(*numbers: float) -> Any:
        near = element(EXACT[name](*map(np.float64, numbers)))
        if not np.isfinite(numbers).all() or (name == "divf" and not numbers[1]):
            return near
        exact = EXACT[name](*map(Fraction, numbers))
        if exact == float(near):
            return near
        other = np.nextafter(near, element(np.inf if exact > float(near) else -np.inf))
        if mode == _NEAREST_AWAY:
            tie = np.isfinite([near, other]).all() and Fraction(float(near)) + Fraction(float(other)) == 2 * exact
            return max(near, other, key=abs) if tie else near
        return (min if mode == _DOWNWARD or (mode == _TOWARD_ZERO and exact > 0) else max)(near, other)

    return np.asarray(np.frompyfunc(rounded, len(operands), 1)(*(np.asarray(x, np.float64) for x in operands)), element)
