"""A step as a chain of polynomials that each take their operand nearer to its sign, and a bend as x times a step."""

import math
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from heirlog.polynomials import minimax
from heirlog.polynomials.arithmetic import Floats, Unfit
from heirlog.polynomials.series import Domain, Series

# Of the chains tried, none of less depth matches HEIR's largest error. This one matches its mean error too.
_DEGREES, _GAP = (15, 15, 15), 0.008
_EXTRA_DEGREE, _NARROWING, MOST_EXTRA = 7, 5, 3
"""Each extra polynomial in front makes the gap round 0, where the step is not yet steep enough, so many times less."""
_HEADROOM = 1 - 2.0**-10
"""Noise must not take a polynomial's values out of the next one's domain."""
TIE_GAP = 0.01
"""A comparison is not right this near to a tie, as a part of the furthest that its operand lies from one."""
MOST_DEGREE = math.prod(_DEGREES) * _EXTRA_DEGREE**MOST_EXTRA + 1


@dataclass(frozen=True)
class Composite:
    """The result of the last of `stages`, or the slope of a line through `pivot`. `error` is the largest found.

    That leaves out what is within `gap` of the middle of the domain, where a step jumps.
    """

    stages: tuple[Series, ...]
    error: float
    pivot: tuple[float, float] | None = (0, 0)
    gap: float = 0

    @property
    def domain(self) -> Domain | None:
        return self.stages[0].domain

    @property
    def degree(self) -> int:
        return math.prod(stage.degree for stage in self.stages) + bool(self.pivot)

    def evaluate(self, x: Floats) -> Floats:
        step = x
        for stage in self.stages:
            step = stage.evaluate(step)
        return (x - self.pivot[0]) * step + self.pivot[1] if self.pivot else step


def relu(domain: Domain, least_degree: int = 0, allowed: float = math.inf) -> Composite:
    """The shortest chain of at least this degree and at most this error, on `domain` and its mirror image."""
    size = max(map(abs, domain))
    for extra in range(MOST_EXTRA + 1):
        unit = _on_unit_interval(extra)
        if unit.degree >= least_degree and unit.error * size <= allowed:
            return Composite((replace(unit.stages[0], domain=(-size, size)), *unit.stages[1:]), unit.error * size)
    if least_degree > MOST_DEGREE:
        raise Unfit(f"the degree of a composite relu must be at most {MOST_DEGREE}, not {least_degree}")
    message = f"no composite brings relu within {allowed:g}: the error is {unit.error * size:.3g}"
    raise Unfit(message, "allow a larger error, or narrow the domain")


def bend(domain: Domain, pivot: tuple[float, float], slopes: tuple[float, float], extra: int) -> Composite:
    """Two lines that meet at `pivot`, by the chain that has so many `extra` polynomials."""
    unit, rise = _on_unit_interval(extra), slopes[1] - slopes[0]
    stages, size = _placed(unit.stages, domain, pivot[0], slopes)
    return Composite(stages, unit.error * size * abs(rise), pivot)


def tie_gap(domain: Domain, at: float, extra: int) -> float:
    """How near to a tie a step is not right, with so many `extra` polynomials in front."""
    return float(TIE_GAP / _NARROWING**extra * max(at - domain[0], domain[1] - at))


def step(domain: Domain, at: float, levels: tuple[float, float], degrees: tuple[int, ...], extra: int = 0) -> Composite:
    """One level below `at` and another above it, by a chain of these degrees after the `extra` ones."""
    gap = tie_gap((-1, 1), 0, extra)
    unit = Composite(_chain((_EXTRA_DEGREE,) * extra + degrees, gap), 0, None)
    x = np.concatenate([np.geomspace(gap, 1, 8193), np.linspace(gap, 1, 8193)])
    stages, size = _placed(unit.stages, domain, at, levels)
    return Composite(stages, float(np.abs(unit.evaluate(x) - 1).max()) * abs(levels[1] - levels[0]), None, gap * size)


def _placed(
    unit: tuple[Series, ...], domain: Domain, at: float, levels: tuple[float, float]
) -> tuple[tuple[Series, ...], float]:
    """A step from 0 to 1 at 0, moved to `at` and these levels, and how far from `at` it must reach."""
    size, stages = max(at - domain[0], domain[1] - at), list(unit)
    stages[-1] = _scaled(stages[-1], levels[1] - levels[0], sum(levels) / 2)
    stages[0] = replace(stages[0], domain=(at - size, at + size))
    return tuple(stages), size


@cache
def _chain(degrees: tuple[int, ...], gap: float) -> tuple[Series, ...]:
    """From 0 below -`gap` to 1 above `gap`."""
    stages = []
    for degree in degrees[:-1]:
        sign = minimax.fit_sign(gap, degree)
        factor = _HEADROOM / (1 + sign.error)
        stages.append(_scaled(sign.series, factor, 0))
        gap = (1 - sign.error) * factor
    return (*stages, _scaled(minimax.fit_sign(gap, degrees[-1]).series, 0.5, 0.5))


@cache
def _on_unit_interval(extra: int) -> Composite:
    first_gap = _GAP / _NARROWING**extra
    stages = _chain((_EXTRA_DEGREE,) * extra + _DEGREES, first_gap)
    # The error is even, and peaks inside the gap.
    x = np.concatenate([np.linspace(0, first_gap, 4097), np.geomspace(first_gap, 1, 16385)])
    return Composite(stages, float(np.abs(Composite(stages, 0).evaluate(x) - x).max()))


def _scaled(odd: Series, factor: float, constant: float) -> Series:
    return Series.of(odd.basis, {**{k: factor * float(c) for k, c in odd.terms}, 0: constant}, odd.domain)
