"""ReLU as x times a step, which is a chain of polynomials that each take their operand nearer to its sign."""

import math
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from heirlog.polynomials import minimax
from heirlog.polynomials.arithmetic import Floats, Unfit
from heirlog.polynomials.series import Domain, Series

# Of the chains tried, none of less depth matches HEIR's largest error. This one matches its mean error too.
_DEGREES, _GAP = (15, 15, 15), 0.008
_EXTRA_DEGREE, _NARROWING, _MOST_EXTRA = 7, 5, 3
"""Each extra polynomial in front makes the gap round 0, where the step is not yet steep enough, so many times less."""
_HEADROOM = 1 - 2.0**-10
"""Noise must not take a polynomial's values out of the next one's domain."""
MOST_DEGREE = math.prod(_DEGREES) * _EXTRA_DEGREE**_MOST_EXTRA + 1


@dataclass(frozen=True)
class Composite:
    """x times the result of the last of `stages`. `error` is the largest found."""

    stages: tuple[Series, ...]
    error: float

    @property
    def domain(self) -> Domain | None:
        return self.stages[0].domain

    @property
    def degree(self) -> int:
        return math.prod(stage.degree for stage in self.stages) + 1

    def evaluate(self, x: Floats) -> Floats:
        step = x
        for stage in self.stages:
            step = stage.evaluate(step)
        return x * step


def relu(domain: Domain, least_degree: int = 0, allowed: float = math.inf) -> Composite:
    """The shortest chain of at least this degree and at most this error, on `domain` and its mirror image."""
    size = max(map(abs, domain))
    for extra in range(_MOST_EXTRA + 1):
        unit = _on_unit_interval(extra)
        if unit.degree >= least_degree and unit.error * size <= allowed:
            return Composite((replace(unit.stages[0], domain=(-size, size)), *unit.stages[1:]), unit.error * size)
    if least_degree > MOST_DEGREE:
        raise Unfit(f"the degree of a composite relu must be at most {MOST_DEGREE}, not {least_degree}")
    message = f"no composite brings relu within {allowed:g}: the error is {unit.error * size:.3g}"
    raise Unfit(message, "allow a larger error, or narrow the domain")


@cache
def _on_unit_interval(extra: int) -> Composite:
    *inner, last = (_EXTRA_DEGREE,) * extra + _DEGREES
    first_gap = gap = _GAP / _NARROWING**extra
    stages = []
    for degree in inner:
        sign = minimax.fit_sign(gap, degree)
        factor = _HEADROOM / (1 + sign.error)
        stages.append(_scaled(sign.series, factor, 0))
        gap = (1 - sign.error) * factor
    stages.append(_scaled(minimax.fit_sign(gap, last).series, 0.5, 0.5))
    # The error is even, and peaks inside the gap.
    x = np.concatenate([np.linspace(0, first_gap, 4097), np.geomspace(first_gap, 1, 16385)])
    return Composite(tuple(stages), float(np.abs(Composite(tuple(stages), 0).evaluate(x) - x).max()))


def _scaled(odd: Series, factor: float, constant: float) -> Series:
    return Series.of(odd.basis, {0: constant, **{k: factor * float(c) for k, c in odd.terms}}, odd.domain)
