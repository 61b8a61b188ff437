"""The fits of one function on one domain, from the shallowest to the closest. Each is the best for its levels."""

from functools import lru_cache

import numpy as np

from heirlog.polynomials import composite, minimax
from heirlog.polynomials.composite import Composite
from heirlog.polynomials.functions import RealFunction
from heirlog.polynomials.minimax import Fit
from heirlog.polynomials.series import Domain, Series

LAST_SINGLE = minimax.MAX_FIT_DEGREE.bit_length()
"""Rung k up to this one is a polynomial of degree 2^k - 1. No chain of as few levels is closer to a bend."""
_LAST_ACROSS_A_JUMP = 7
_STEPS = ((127,), (255,), (15, 31), (31, 31), (7, 15, 15), (15, 15, 15))
Approximant = Fit | Composite


def polynomial_of(fit: Approximant) -> Series | Composite:
    return fit if isinstance(fit, Composite) else fit.series


def stages_of(fit: Approximant) -> tuple[Series, ...]:
    return fit.stages if isinstance(fit, Composite) else (fit.series,)


def degrees_of(fit: Approximant) -> list[int]:
    return [stage.degree for stage in stages_of(fit)]


def gap_of(fit: Approximant) -> float:
    """How near to a tie it may be wrong, if it is a comparison."""
    return fit.gap if isinstance(fit, Composite) else 0


def levels_of(fit: Approximant) -> int:
    """Without the scaling onto its domain."""
    return sum(stage.degree.bit_length() for stage in stages_of(fit)) + bool(isinstance(fit, Composite) and fit.pivot)


def is_comparison(function: RealFunction, domain: Domain) -> bool:
    return function.levels is not None and domain[0] <= function.kinks[0] <= domain[1]


@lru_cache(maxsize=256)
def last_rung(function: RealFunction, domain: Domain) -> int:
    if is_comparison(function, domain):
        return len(_STEPS)
    if function.jumps(domain):
        return _LAST_ACROSS_A_JUMP
    return LAST_SINGLE + composite.MOST_EXTRA * bool(_two_lines(function, domain))


@lru_cache(maxsize=256)
def rung(function: RealFunction, domain: Domain, number: int, narrowings: int = 0) -> Approximant:
    """They count from 1. One past the last is the last. Each of the `narrowings` shrinks a comparison's gap."""
    number = min(number, last_rung(function, domain))
    if function.levels and is_comparison(function, domain):
        return composite.step(domain, function.kinks[0], function.levels, _STEPS[number - 1], narrowings)
    if number > LAST_SINGLE and (lines := _two_lines(function, domain)):
        return composite.bend(domain, *lines, number - LAST_SINGLE)
    return minimax.fit(function, domain, (1 << number) - 1)


def _two_lines(function: RealFunction, domain: Domain) -> tuple[tuple[float, float], tuple[float, float]] | None:
    """The corner and the slope on each side of it, if the function is no more than that."""
    for at in (float(corner) for corner in function.corners(domain)[:2] if domain[0] < corner < domain[1]):
        x = np.linspace(*domain, 1025)
        values, height = function(x), float(function(np.array([at]))[0])
        below, above = (float((values[end] - height) / (x[end] - at)) for end in (0, -1))
        if np.allclose(height + (x - at) * np.where(x < at, below, above), values, 0, 1e-9 * np.ptp(values)):
            return (at, height), (below, above)
    return None
