"""How far results may be from those that are expected, and how to tell a user that they are not."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from heirlog.ir.arrays import Array
from heirlog.ir.core import Module, Op
from heirlog.running.interpreter.arguments import as_flags
from heirlog.support.errors import Diagnostic
from heirlog.validate.checks.wording import note

_SHOWN = 64


class Miss(NamedTuple):
    """The element of result number `result` that is furthest off, by `error` where `allowed` is the limit.

    `largest` is the largest error of any element.
    """

    result: int
    place: tuple[int, ...]
    found: Any
    expected: Any
    error: float
    allowed: float
    largest: float

    @property
    def excess(self) -> float:
        return self.error / self.allowed if self.allowed else math.inf if self.error else 0

    @property
    def element(self) -> str:
        return f"{f'element {list(self.place)} of ' if self.place else ''}result {self.result}"


NO_MISS = Miss(0, (), 0, 0, 0, 0, 0)


class Standard(NamedTuple):
    """Integers must be equal. A float may be off by `tolerance` times its result's largest element, or its floor.

    With `by_element`, it is the element's own size that counts, since on some input the others may be as small.
    `slack` is added to what is allowed.
    """

    tolerance: float
    floors: Sequence[float]
    by_element: bool = False
    slack: float = 0

    def misses(self, found: Sequence[Any], expected: Sequence[Any]) -> list[Miss]:
        if len(found) != len(expected):
            return [Miss(0, (), f"one of {len(found)} results", f"one of {len(expected)}", math.inf, 0, math.inf)]
        return [
            self._miss(index, *map(np.asarray, pair)) for index, pair in enumerate(zip(found, expected, strict=True))
        ]

    def worst(self, found: Sequence[Any], expected: Sequence[Any]) -> Miss:
        misses = self.misses(found, expected) or [NO_MISS]
        return max(misses, key=lambda miss: miss.excess)._replace(largest=max(miss.largest for miss in misses))

    def _miss(self, index: int, found: Array, expected: Array) -> Miss:
        if found.size != expected.size:
            return Miss(index, (), f"{found.size} elements", f"{expected.size}", math.inf, 0, math.inf)
        if not expected.size:
            return NO_MISS
        found, allowed = found.reshape(expected.shape), np.zeros(expected.shape)
        with np.errstate(all="ignore"):
            if expected.dtype.kind == "f":
                errors = np.nan_to_num(abs(found.astype(np.float64) - expected), nan=math.inf)
                sizes = abs(expected.astype(np.float64)) if self.by_element else size_of(expected)
                allowed += self.tolerance * np.maximum(sizes, self.floors[index]) + self.slack
            else:
                errors = np.asarray(found != expected, np.float64)
            at = np.argmax(errors / (allowed + np.finfo(np.float64).tiny))
        place = tuple(map(int, np.unravel_index(at, expected.shape)))
        numbers = (float(number) for number in (np.asarray(errors)[place], allowed[place], np.max(errors)))
        return Miss(index, place, found[place], expected[place], *numbers)


def size_of(data: Any) -> float:
    return float(np.abs(np.asarray(data, np.float64)).max(initial=0))


def witness(module: Module, function: Op, arguments: Sequence[Any]) -> Diagnostic:
    flags = as_flags(arguments, _SHOWN)
    return note(module, function, f"the input: {flags}" if flags else "it takes no input")
