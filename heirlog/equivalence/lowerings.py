"""Recognises arithmetic that is a `polynomial.eval` but for rounded constants, and proves how close it is.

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

from heirlog.equivalence.algebra import Algebra
from heirlog.equivalence.budget import Budget
from heirlog.equivalence.terms import RING
from heirlog.ir import types
from heirlog.polynomials.series import Series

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
    reuses_match: bool = False

    @classmethod
    def line(cls, constant: Fraction, slope: Fraction = Fraction(0)) -> Curve:
        samples = tuple(float(constant) + float(slope) * point for point in _POINTS)
        return cls(samples, int(slope != 0), Exact.of({0: constant, 1: slope}))

    def combine(self, name: str, other: Curve) -> Curve:
        samples = tuple(map(getattr(operator, name), self.samples, other.samples))
        degree = self.degree + other.degree if name == "mul" else max(self.degree, other.degree)
        return Curve(samples, degree, None, name, (self, other), self.reuses_match or other.reuses_match)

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


class Target:
    """One evaluation of a series. The variable of its curves runs over [-1, 1] as the operand runs over the domain;
    for a monomial series, it is the operand over the largest magnitude in the domain."""

    def __init__(self, series: Series, term: int, element: str) -> None:
        self.series, self.term = series, term
        self.error = 0.0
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
        total.degree, total.reuses_match = self.series.degree, True
        return total

    def matches(self, curve: Curve, budget: Budget) -> bool:
        """Whether `curve` is proved to be within the tolerance. If so, `error` covers it from now on."""
        pairs = zip(curve.samples, self.curve.samples, strict=True)
        if not all(abs(found - wanted) <= 2 * self.tolerance for found, wanted in pairs):
            return False
        found = curve.expand(budget)
        wanted = self._coefficients
        difference = (found if self.series.basis == "monomial" else found.chebyshev()).combine("sub", wanted)
        if not self.has_domain:
            return self._matches_everywhere(difference, curve.reuses_match)
        error = Fraction(sum(map(abs, difference.numerators.values())), difference.denominator)
        return self._accept(error, self.tolerance, curve.reuses_match)

    def _matches_everywhere(self, difference: Exact, reuses_match: bool) -> bool:
        """With no domain, each coefficient must be close on its own, and the error is relative."""
        wanted = dict(self.series.terms)
        changed = {k: Fraction(number, difference.denominator) for k, number in difference.numerators.items() if number}
        if not changed.keys() <= wanted.keys():
            return False
        error = max((abs(number / wanted[k]) for k, number in changed.items()), default=Fraction(0))
        return self._accept(error, self._relative, reuses_match)

    def _accept(self, error: Fraction, tolerance: float, reuses_match: bool) -> bool:
        error += Fraction(self.error) * reuses_match
        if error <= tolerance:
            self.error = max(self.error, float(error))
        return error <= tolerance


class Lowerings(Algebra):
    """A `polynomial.eval` is its exact arithmetic, and arithmetic within its tolerance becomes the same term."""

    def __init__(self, budget: Budget) -> None:
        super().__init__(budget)
        self.targets: dict[tuple[Series, int], Target] = {}
        self._curves: dict[int, dict[Target, Curve]] = defaultdict(dict)
        self._matched: dict[int, int] = {}

    def polynomial(self, series: Series, operand: int) -> int:
        if (series, operand) in self.targets:
            return self.targets[series, operand].term
        term = self._circuit(series, operand)
        element = types.element(self.nodes[operand].type)
        if element in ROUNDOFF and series.degree <= MAX_DEGREE:
            try:
                target = self.targets[series, operand] = Target(series, term, element)
            except OverflowError:
                return term
            self._curves[term][target] = target.curve
            self._curves[operand][target] = target.operand
        return term

    def _circuit(self, series: Series, x: int) -> int:
        type, apply = self.nodes[x].type, super().apply
        total = later = self.constant(0, type)
        if series.basis == "monomial":
            squares, above = [x], series.degree
            while len(squares) < above.bit_length():
                squares.append(apply("mul", type, squares[-1], squares[-1]))
            for k, number in [*reversed(series.terms), (0, Fraction(0))]:
                for bit, square in enumerate(squares):
                    total = apply("mul", type, total, square) if above - k >> bit & 1 else total
                total, above = apply("add", type, total, self.constant(number, type)), k
            return total
        scale, shift = (self.constant(number, type) for number in series.argument)
        y = apply("add", type, apply("mul", type, x, scale), shift)
        for k, number in reversed(list(enumerate(series.coefficients))):
            product = apply("mul", type, total, apply("add", type, y, y) if k else y)
            total, later = apply("add", type, apply("sub", type, product, later), self.constant(number, type)), total
        return total

    def apply(self, name: str, type: str, *args: int) -> int:
        term = super().apply(name, type, *args)
        if term in self._matched:
            return self._matched[term]
        if not self.targets or name not in RING:
            return term
        for target in [target for arg in args for target in self._curves.get(arg, ())]:
            left, right = (self._curve(arg, target) for arg in args)
            if left is None or right is None or target in self._curves[term]:
                continue
            curve = left.combine(name, right)
            if target.matches(curve, self._budget):
                self._matched[term] = target.term
            elif curve.degree <= 2 * target.series.degree + 2:
                self._curves[term][target] = curve
        return self._matched.get(term, term)

    def _curve(self, term: int, target: Target) -> Curve | None:
        if term in self.numbers:
            return Curve.line(Fraction(self.numbers[term]))
        return self._curves.get(term, {}).get(target)
