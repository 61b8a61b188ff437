"""The real range of a polynomial, whether it is one op or written out as sums and products.

Interval arithmetic forgets that two operands come from one value, and so overstates a series of degree d about 2^d
times. Instead the polynomial is sampled at Chebyshev's points. In their angle it is a trigonometric polynomial, whose
second derivative is at most d^2 times its amplitude (Bernstein), and that bounds what lies between the samples.
"""

import math
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np

from heirlog.ir.arrays import Array, Function
from heirlog.running.ranges.intervals import Interval, unknown

_SAMPLES = 2048
_SAMPLES_PER_DEGREE, _MOST_SAMPLES = 512, 1 << 15
_LONGEST_PATH, _MOST_TERMS, _SOURCES_KEPT = 600, 2000, 4
_SLOT_WORK = 1 << 24


@lru_cache(maxsize=8)
def _unit_points(count: int) -> Array:
    return np.asarray((1 - np.cos(np.linspace(0, np.pi, count + 1))) / 2)


def _points(low: float, high: float, count: int) -> Array:
    unit = _unit_points(count)
    return np.asarray(low * (1 - unit) + high * unit)


def _slack(samples: Array, degree: int) -> float:
    """How far a polynomial can stray from the chord between two of its samples."""
    bend = (degree * math.pi / (len(samples) - 1)) ** 2 / 8
    amplitude = float(samples.max() - samples.min()) / 2
    if bend > 0.5 or not math.isfinite(amplitude):
        return math.inf
    return 0 if degree < 2 else amplitude * bend / (1 - bend)


def series_range(evaluate: Callable[[Array], Array], degree: int, x: Interval) -> Interval:
    """The range of a polynomial on each slot's interval."""
    bounded = np.isfinite(x.low) & np.isfinite(x.high)
    if not np.any(bounded):
        return unknown()
    low, high = (np.where(bounded, end, np.extract(bounded, end)[0]) for end in (x.low, x.high))
    count = min(_SAMPLES_PER_DEGREE * max(degree, 1), _MOST_SAMPLES)
    points = np.maximum.accumulate(_points(low.min(), high.max(), count))
    samples = evaluate(points)
    pairs, slots = np.unique(np.ravel(low + 1j * high), return_inverse=True)
    if len(pairs) * count > _SLOT_WORK:
        pairs, slots = np.array([complex(low.min(), high.max())]), np.zeros_like(slots)
    # Each interval has its two ends, and the samples from `first` to before `last`.
    first, last = np.searchsorted(points, pairs.real), np.searchsorted(points, pairs.imag, "right")
    ends, cuts = (evaluate(pairs.real), evaluate(pairs.imag)), np.ravel([first, last], "F")
    slack = np.where(pairs.real == pairs.imag, 0, _slack(samples, degree))
    found = []
    for extreme, sign in ((np.minimum, -1), (np.maximum, 1)):
        inner = np.where(first < last, extreme.reduceat(np.append(samples, [0, 0]), cuts)[::2], ends[0])
        found.append((extreme(extreme(*ends), inner) + sign * slack)[slots].reshape(low.shape))
    return Interval(*found).only_where(bounded)


class _Term:
    """A value as `function` of other terms and of numbers, slot by slot.

    `source` is the nearest term that it is a polynomial in, and `height` the most ops on a path to it.
    """

    __slots__ = ("function", "height", "is_product", "least", "most", "operands", "source")

    def __init__(self, bounds: Interval) -> None:
        self.least, self.most = bounds.least, bounds.most
        self.function: Function = np.positive
        self.operands: list[_Term | float] = []
        self.source: _Term | None = None
        self.height, self.is_product = 0, False


def _common_source(first: _Term | None, second: _Term | None) -> _Term | None:
    floor = max(first.height, second.height) - _LONGEST_PATH if first and second else 0
    while first and second and min(first.height, second.height) >= floor:
        if first is second:
            return first
        first, second = (first.source, second) if first.height > second.height else (first, second.source)
    return None


class Curves:
    """Finds the sums and products that are polynomials in one earlier value, and bounds them as such."""

    def __init__(self) -> None:
        self._sampled: dict[_Term, dict[_Term, tuple[Array, int]]] = {}

    def apply(self, function: Function, operands: list[Interval], is_product: bool, integral: bool) -> Interval:
        """`function` is a sum, a difference, a product or a negation."""
        bounds: Interval = function(*operands)
        for operand in operands:
            if operand.term is None:
                operand.term = operand.least if operand.least == operand.most else _Term(operand)
        terms = [operand.term for operand in operands if isinstance(operand.term, _Term)]
        source = _common_source(terms[0], terms[-1]) if terms else None
        if source is None:
            return bounds
        term = _Term(bounds)
        term.function, term.is_product, term.operands = function, is_product, [each.term for each in operands]
        term.source, term.height = source, 1 + max(terms[0].height, terms[-1].height)
        if terms[0] is not terms[-1] and (sampled := self._sample(term, source)):
            slack = _slack(*sampled)
            low, high = sampled[0].min() - slack, sampled[0].max() + slack
            if integral:
                low, high = np.floor(low + 0.5), np.ceil(high - 0.5)
            if low > bounds.least or high < bounds.most:
                bounds = bounds.within(low, high)
                term.least, term.most = bounds.least, bounds.most
        bounds.term = term
        return bounds

    def _sample(self, wanted: _Term, source: _Term) -> tuple[Array, int] | None:
        """The values of a term across the range of its source, and its degree in that."""
        if not math.isfinite(source.most - source.least):
            return None
        known = self._sampled.pop(source, None) or {source: (_points(source.least, source.most, _SAMPLES), 1)}
        self._sampled[source] = known
        if len(self._sampled) > _SOURCES_KEPT:
            del self._sampled[next(iter(self._sampled))]
        pending = [wanted]
        while pending and len(known) < _MOST_TERMS:
            term = pending[-1]
            missing = next((each for each in term.operands if isinstance(each, _Term) and each not in known), None)
            if missing:
                pending.append(missing)
                continue
            parts: list[tuple[Any, int]] = [known[x] if isinstance(x, _Term) else (x, 0) for x in term.operands]
            samples, degrees = zip(*parts, strict=True)
            degree = sum(degrees) if term.is_product else max(degrees)
            known[pending.pop()] = term.function(*samples), min(degree, _SAMPLES)
        return known.get(wanted)
