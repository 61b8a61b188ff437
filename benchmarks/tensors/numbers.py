"""What NumPy computes for a value of a program: its elements on some inputs, and their bounds on all inputs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Shape = tuple[int, ...]
DTYPES: dict[str, Any] = {
    **{f"i{bits}": np.dtype(f"int{bits}") for bits in (8, 16, 32, 64)},
    **{f"f{bits}": np.dtype(f"float{bits}") for bits in (32, 64)},
}
SAMPLES = 2


@dataclass(frozen=True)
class Numbers:
    """`samples` has the elements on each input. On any input in the range, each is within `radius` of `middle`.

    Integers are held in 64 bits, as a scheme holds them: not yet wrapped. Sums and products commute with wrapping, so
    only a cast or a result has to do it. `depth` counts products, and is None for a public value.
    """

    samples: Sequence[Array]
    middle: Array
    radius: Array
    depth: int | None = None

    @classmethod
    def constant(cls, elements: Array) -> "Numbers":
        return cls([elements] * SAMPLES, elements.astype(float), np.zeros(elements.shape))

    @property
    def largest(self) -> float:
        return float(np.max(np.abs(self.middle) + self.radius))

    def within(self, low: float, high: float) -> bool:
        return bool(np.all((low <= self.middle - self.radius) & (self.middle + self.radius <= high)))

    def __neg__(self) -> "Numbers":
        return replace(self, samples=[-sample for sample in self.samples], middle=-self.middle)

    def __add__(self, other: "Numbers") -> "Numbers":
        return linear(np.add, self, other)

    def __sub__(self, other: "Numbers") -> "Numbers":
        return self + -other

    def __mul__(self, other: "Numbers") -> "Numbers":
        return bilinear(np.multiply, self, other)


def linear(function: Callable[..., Any], *operands: Numbers) -> Numbers:
    """`function` only moves elements and adds them."""
    columns = zip(*([*each.samples, each.middle, each.radius] for each in operands), strict=True)
    *samples, middle, radius = (np.asarray(function(*column)) for column in columns)
    depth = max((each.depth for each in operands if each.depth is not None), default=None)
    return Numbers(samples, middle, radius, depth)


def bilinear(function: Callable[[Array, Array], Any], left: Numbers, right: Numbers) -> Numbers:
    """`function` adds products of an element of `left` and one of `right`."""
    product = linear(function, left, right)
    spread = function(np.abs(left.middle), right.radius) + function(left.radius, np.abs(right.middle))
    return replace(product, radius=product.radius + spread, depth=None if product.depth is None else product.depth + 1)


def assigned(whole: Array, where: Any, part: Array) -> Array:
    result = np.array(whole)
    result[where] = np.reshape(part, np.shape(result[where]))
    return result
