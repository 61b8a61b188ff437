"""Polynomials in one variable, and how far one is from a series.

Values at a few points propose a match. The proof expands the difference exactly and sums the magnitudes of its
coefficients, in a basis whose members are at most 1 on the domain.
"""

from __future__ import annotations

import math
import operator
from collections import defaultdict
from dataclasses import dataclass
from fractions import Fraction
from typing import NamedTuple

from heirlog.polynomials.series import Series
from heirlog.validate.equivalence.budget import Budget

MAX_DEGREE = 1024
ROUNDOFF = {"f16": 2.0**-11, "f32": 2.0**-24, "f64": 2.0**-53}
"""The largest relative error of rounding a number to each type."""
_RELATIVE_TOLERANCE = {"f16": 1e-2, "f32": 1e-5, "f64": 1e-10}
_ABSOLUTE_TOLERANCE = 1e-11
_POINTS = (-0.83, 0.19, 0.61)


class Exact(NamedTuple):
    """A polynomial whose coefficients are `numerators`, by exponent, over one denominator."""

    numerators: dict[int, int]
    denominator: int

    @classmethod
    def of(cls, coefficients: dict[int, Fraction]) -> Exact:
        common = math.lcm(*(number.denominator for number in coefficients.values()))
        return cls({k: int(number * common) for k, number in coefficients.items() if number}, common)

    def combine(self, name: str, other: Exact) -> Exact:
        result: dict[int, int] = defaultdict(int)
        if name == "mul":
            for j, left in self.numerators.items():
                for k, right in other.numerators.items():
                    result[j + k] += left * right
            return Exact(result, self.denominator * other.denominator)
        common = math.lcm(self.denominator, other.denominator)
        for side, sign in ((self, 1), (other, 1 if name == "add" else -1)):
            factor = sign * common // side.denominator
            for k, numerator in side.numerators.items():
                result[k] += numerator * factor
        return Exact(result, common)

    def chebyshev(self) -> Exact:
        """The coefficients in the Chebyshev basis, by Horner's rule with 2y T(k) = T(k + 1) + T(|k - 1|)."""
        degree = max(self.numerators, default=0)
        total = [self.numerators.get(degree, 0)]
        for step in range(1, degree + 1):
            total, before = [0, *total], total
            for k, numerator in enumerate(before):
                total[abs(k - 1)] += numerator
            total[0] += self.numerators.get(degree - step, 0) << step
        return Exact(dict(enumerate(total)), self.denominator << degree)


@dataclass(eq=False)
class Curve:
    """A polynomial in one variable: `name` of two `parts`, or known exactly. `samples` are its values at _POINTS."""

    samples: tuple[float, ...]
    degree: int
    exact: Exact | None = None
    name: str = ""
    parts: tuple[Curve, ...] = ()

    @classmethod
    def line(cls, constant: Fraction, slope: Fraction = Fraction(0)) -> Curve:
        samples = tuple(float(constant) + float(slope) * point for point in _POINTS)
        return cls(samples, int(slope != 0), Exact.of({0: constant, 1: slope}))

    def combine(self, name: str, other: Curve) -> Curve:
        samples = tuple(map(getattr(operator, name), self.samples, other.samples))
        degree = self.degree + other.degree if name == "mul" else max(self.degree, other.degree)
        return Curve(samples, degree, None, name, (self, other))

    def expand(self, budget: Budget) -> Exact:
        pending = [self]
        while self.exact is None:
            left, right = pending[-1].parts
            if left.exact is None or right.exact is None:
                pending.append(left if left.exact is None else right)
            else:
                budget.seconds_left()
                curve = pending.pop()
                curve.exact = left.exact.combine(curve.name, right.exact)
        return self.exact


class ExpectedSeries:
    """One evaluation of a series. The variable of its curves runs over [-1, 1] as the operand runs over the domain;
    for a monomial series, it is the operand over the largest magnitude in the domain."""

    def __init__(self, series: Series, term: int, element: str) -> None:
        self.series, self.term = series, term
        self.has_domain = series.basis == "chebyshev" or series.domain is not None
        self._relative = _RELATIVE_TOLERANCE[element]
        scale, shift = series.argument
        if series.basis == "monomial":
            scale /= Fraction(max(map(abs, series.domain or (1,))))
            self._coefficients = Exact.of({k: number / scale**k for k, number in series.terms})
            size = sum(abs(number) / scale**k for k, number in series.terms)
        else:
            self._coefficients = Exact.of(dict(series.terms))
            size = sum(abs(number) for _, number in series.terms)
        self.operand = Curve.line(-shift / scale, 1 / scale)
        self.tolerance = _ABSOLUTE_TOLERANCE + self._relative * float(size)
        if series.basis == "chebyshev" and (scale != 1 or shift):
            # Rounding the scale and shift moves the argument, and the slope of T(k) reaches k squared.
            slope = sum(k * k * abs(number) for k, number in series.terms)
            self.tolerance += 2 * ROUNDOFF[element] * float(slope * (1 + 2 * abs(shift)))
        self.curve = self._build()

    def _build(self) -> Curve:
        y, coefficients = Curve.line(Fraction(0), Fraction(1)), self._coefficients
        numbers = [
            Fraction(coefficients.numerators.get(k, 0), coefficients.denominator) for k in range(self.series.degree + 1)
        ]
        total = later = Curve.line(Fraction(0))
        for k, number in reversed(list(enumerate(numbers))):
            product = total.combine("mul", y)
            if self.series.basis == "chebyshev":
                product = (product.combine("add", product) if k else product).combine("sub", later)
            total, later = product.combine("add", Curve.line(number)), total
        total.degree = self.series.degree
        return total

    def distance(self, curve: Curve, budget: Budget) -> float | None:
        """A proved bound on how far `curve` is from the series; None unless it is within the tolerance."""
        pairs = zip(curve.samples, self.curve.samples, strict=True)
        if not all(abs(found - wanted) <= 2 * self.tolerance for found, wanted in pairs):
            return None
        found = curve.expand(budget)
        gaps, unit = (found if self.series.basis == "monomial" else found.chebyshev()).combine(
            "sub", self._coefficients
        )
        if self.has_domain:
            error = Fraction(sum(map(abs, gaps.values())), unit)
            return _rounded_up(error) if error <= self.tolerance else None
        # With no domain, each coefficient must be close on its own, and the error is relative.
        wanted = dict(self.series.terms)
        if any(gap and k not in wanted for k, gap in gaps.items()):
            return None
        error = max((abs(Fraction(gap, unit) / wanted[k]) for k, gap in gaps.items() if gap), default=Fraction(0))
        return _rounded_up(error) if error <= self._relative else None


def _rounded_up(error: Fraction) -> float:
    return math.nextafter(float(error), math.inf) if error else 0.0
