"""Equal ways to write one series, among which a lowering may choose."""

import math
from collections.abc import Iterator
from dataclasses import replace
from fractions import Fraction
from typing import NamedTuple

import numpy as np
from numpy.polynomial.chebyshev import cheb2poly

from heirlog.polynomials.arithmetic import Integers, Unfit
from heirlog.polynomials.circuit import ONE, Circuit, X
from heirlog.polynomials.methods import Coefficients, Family
from heirlog.polynomials.series import Domain, Series

TOLERANCE = 1e-12
"""How much dropped terms may change a value on the domain: this, times the polynomial's size if that is below 1."""
MAX_LOST_BITS = 10
"""To save a level, CKKS noise may grow by this much: k - 1 unscaled factors multiply the noise of the k-th."""
_MAX_CANCELLATION = 16
_MAX_CONVERTED_DEGREE = 32
_MAX_REBASED_DEGREE = 128


class Expansion(NamedTuple):
    """The `coefficients` of the members of `family`; or, with a `block`, those that `rescaling_tree` takes."""

    family: Family
    coefficients: Coefficients
    radius: float = 1.0
    block: int = 0


def _effects(series: Series, domain: Domain) -> dict[int, float]:
    """For each term, log2 of the largest value that it takes on the domain."""
    reach = max(map(abs, domain)) if series.basis == "monomial" else 1.0
    return {k: math.log2(abs(c.numerator)) - math.log2(c.denominator) + k * math.log2(reach) for k, c in series.terms}


def lost_at_scale(series: Series) -> float | None:
    """A coefficient that keeps under 10 bits at a CKKS scale of 2^40, though its term reaches 2^-20."""
    effects = _effects(series, series.domain or (-1, 1))
    return next((float(c) for k, c in series.terms if abs(c) < 2**-30 and effects[k] > -20), None)


def in_chebyshev_basis(series: Series) -> Series:
    """A monomial series, on its domain. No coefficient is then much smaller than its term."""
    if series.degree > _MAX_REBASED_DEGREE:
        raise Unfit("CKKS would encode too few bits of its smallest coefficients", "use a Chebyshev series")
    low, high = map(Fraction, series.domain or (-1, 1))
    given, half, middle = dict(series.terms), (high - low) / 2, (high + low) / 2
    # Horner's rule, where x is half * t + middle, and t * T(k) is the mean of T(k + 1) and T(|k - 1|).
    found: list[Fraction] = []
    for power in range(series.degree, -1, -1):
        earlier, found = found, [*(middle * c for c in found), Fraction()]
        for k, c in enumerate(earlier):
            found[k + 1] += half * c / 2
            found[abs(k - 1)] += half * c / 2
        found[0] += given.get(power, 0)
    return Series.of("chebyshev", dict(enumerate(found)), series.domain)


def trimmed(series: Series) -> Series:
    """Without the terms whose combined effect on the stated domain is below the tolerance."""
    if series.domain is None or not series.terms:
        return series
    effects = sorted((bits, k) for k, bits in _effects(series, series.domain).items())
    allowance, dropped = TOLERANCE, set()
    for effect, k in effects:
        allowance -= 2.0 ** min(effect - min(effects[-1][0], 0), 0)
        if allowance < 0:
            break
        dropped.add(k)
    return replace(series, terms=tuple(term for term in series.terms if term[0] not in dropped))


def expansions(series: Series, circuit: Circuit, own_only: bool) -> Iterator[Expansion]:
    """The series in its own basis, and then in each other that is about as well conditioned."""
    arithmetic, (scale, shift) = circuit.arithmetic, series.argument
    own = {k: number for k, c in series.terms if (number := arithmetic.number(c))}
    if series.basis == "monomial" or series.degree == 0:
        yield Expansion(Family(X, None), own)
        return
    if isinstance(arithmetic, Integers):
        yield Expansion(Family(circuit.node({X: int(scale), ONE: int(shift)}), 1), own)
        return
    # Centring comes before scaling, so that a narrow domain far from 0 loses no digits.
    centred, radius = circuit.node({X: 1, ONE: float(shift / scale)}), float(1 / scale)
    mapped = circuit.node({centred: float(scale)})
    yield Expansion(Family(mapped, 1), own)
    if own_only:
        return
    monomials = _monomials(series)
    if monomials:
        yield Expansion(Family(mapped, None), {k: float(c) for k, c in monomials.items()})
    # The highest degree that may do without scaling the variable.
    reach = 1 + int(MAX_LOST_BITS / max(abs(math.log2(radius)), 1e-9))
    if circuit.depths[mapped] and reach > 1:
        family = Family(centred, radius**2)
        if series.degree <= reach:
            yield Expansion(family, {k: c / radius**k for k, c in own.items()})
        for bits in range(2, min(series.degree, reach + 1).bit_length()):
            yield Expansion(family, own, radius, (1 << bits) - 1)
    # A monomial expansion with no rounded constant, such as that of x^4, loses nothing on any domain.
    if monomials and mapped != centred and abs(math.log2(radius)) * series.degree < 500:
        unscaled = {k: c * scale**k for k, c in monomials.items()}
        if series.degree <= reach or {*map(abs, unscaled.values())} == {1}:
            yield Expansion(Family(centred, None), {k: float(c) for k, c in unscaled.items()})


def _monomials(series: Series) -> dict[int, Fraction]:
    """A Chebyshev series by powers of its argument. Empty if those terms would cancel each other."""
    if series.degree > _MAX_CONVERTED_DEGREE:
        return {}
    converted = cheb2poly(np.array(series.coefficients, dtype=object))
    if sum(map(abs, converted)) > _MAX_CANCELLATION * sum(map(abs, series.coefficients)):
        return {}
    return {k: Fraction(c) for k, c in enumerate(converted) if c}
