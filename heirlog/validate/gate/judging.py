"""How far results may be from those that are expected, and how to tell a user that they are not."""

import json
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from heirlog.ir.core import Module, Op
from heirlog.support.errors import Diagnostic
from heirlog.validate.checks.wording import note

_SHOWN = 64
SMALL_RESULT = 0.1
"""A result that no input takes up to this size gets less tolerance, in proportion."""


class Miss(NamedTuple):
    """The element of result number `result` that is furthest off, by `error` where `allowed` is the limit."""

    result: int
    place: tuple[int, ...]
    found: Any
    expected: Any
    error: float
    allowed: float

    @property
    def excess(self) -> float:
        return self.error / self.allowed if self.allowed else math.inf if self.error else 0

    @property
    def element(self) -> str:
        return f"{f'element {list(self.place)} of ' if self.place else ''}result {self.result}"


def misses(found: Sequence[Any], expected: Sequence[Any], tolerance: float, floors: Sequence[float]) -> list[Miss]:
    """Integers must be equal. A float's tolerance is a part of its result's largest element, or of its floor."""
    if len(found) != len(expected):
        return [Miss(0, (), f"one of {len(found)} results", f"one of {len(expected)}", math.inf, 0)]
    return [_miss(index, *row, tolerance) for index, row in enumerate(zip(found, expected, floors, strict=True))]


def _miss(index: int, found: Any, expected: Any, floor: float, tolerance: float) -> Miss:
    found, expected = np.asarray(found), np.asarray(expected)
    if found.size != expected.size:
        return Miss(index, (), f"{found.size} elements", f"{expected.size}", math.inf, 0)
    if not expected.size:
        return Miss(index, (), 0, 0, 0, 0)
    found, floats = found.reshape(expected.shape), expected.dtype.kind == "f"
    with np.errstate(all="ignore"):
        errors = np.nan_to_num(abs(found.astype(np.float64) - expected), nan=math.inf) if floats else found != expected
    place = tuple(map(int, np.unravel_index(np.argmax(errors), expected.shape)))
    allowed = tolerance * max(size_of(expected), floor) if floats else 0
    return Miss(index, place, found[place], expected[place], float(np.asarray(errors)[place]), allowed)


def size_of(data: Any) -> float:
    return float(np.abs(np.asarray(data, np.float64)).max(initial=0))


def witness(module: Module, function: Op, arguments: Sequence[Any]) -> Diagnostic:
    """The input, as `heirlog run` takes it."""

    def shown(data: Any) -> str:
        array = np.asarray(data)
        array = array.flat[0] if array.size and np.all(array == array.flat[0]) else array
        if np.size(array) > _SHOWN:
            return f"'[{', '.join(map(str, array.flat[:4]))}, ... {array.size} numbers]'"
        numbers = np.asarray(array).astype(str).astype(float) if np.asarray(array).dtype.kind == "f" else array
        text = json.dumps(np.asarray(numbers).tolist(), separators=(",", ":"))
        return f"'{text}'" if np.ndim(array) else text

    flags = " ".join(f"--arg {shown(data)}" for data in arguments)
    return note(module, function, f"the input: {flags}" if flags else "it takes no input")
