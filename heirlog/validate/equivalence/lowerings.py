"""Recognises arithmetic that is a `polynomial.eval` but for rounded constants."""

from collections import defaultdict
from fractions import Fraction
from typing import NamedTuple

from heirlog.ir import types
from heirlog.polynomials.series import Series
from heirlog.validate.equivalence.algebra import Algebra
from heirlog.validate.equivalence.budget import Budget
from heirlog.validate.equivalence.curves import MAX_DEGREE, ROUNDOFF, Curve, ExpectedSeries
from heirlog.validate.equivalence.terms import RING, Term

Errors = dict[ExpectedSeries, float]


class _Near(NamedTuple):
    """A value that is taken for `term`, at the price of these `errors`."""

    term: int
    errors: Errors


class Lowerings(Algebra):
    """A `polynomial.eval` is its exact arithmetic, and arithmetic within its tolerance is taken for the same term.

    A partial sum may be within the tolerance too, so such a value keeps its own number and its true curves until
    something other than arithmetic reads it. Then its errors join `errors`.
    """

    def __init__(self, budget: Budget) -> None:
        super().__init__(budget)
        self.errors: Errors = {}
        self._targets: dict[tuple[Series, int], ExpectedSeries] = {}
        self._curves: dict[int, dict[ExpectedSeries, Curve]] = defaultdict(dict)
        self._sources: dict[int, tuple[Series, int]] = {}
        self._near: dict[int, _Near] = {}
        self._applied: dict[tuple[str, tuple[int, ...]], int] = {}

    def _settle(self, value: int) -> int:
        if value not in self._near:
            return value
        self.errors = _worst(self.errors, self._near[value].errors)
        return self._near[value].term

    def intern(self, node: Term) -> int:
        return super().intern(node._replace(args=tuple(map(self._settle, node.args))) if self._near else node)

    def equal(self, left: int, right: int) -> bool:
        return super().equal(self._settle(left), self._settle(right))

    def polynomial(self, series: Series, operand: int) -> int:
        operand = self._settle(operand)
        if (series, operand) in self._targets:
            return self._targets[series, operand].term
        return self._expect(series, operand, self._circuit(series, operand))

    def _expect(self, series: Series, operand: int, term: int) -> int:
        element = types.element(self.nodes[operand].type)
        if element in ROUNDOFF and series.degree <= MAX_DEGREE:
            try:
                target = self._targets[series, operand] = ExpectedSeries(series, term, element)
            except OverflowError:
                return term
            self._sources[term] = series, operand
            self._curves[term][target] = target.curve
            self._curves[operand][target] = target.operand
            self._applied.clear()
        return term

    def _circuit(self, series: Series, x: int) -> int:
        type, apply = self.sized(x), super().apply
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
        if not self._targets or name not in RING:
            return super().apply(name, type, *args)
        if (name, args) not in self._applied:
            term = self._follow(name, type, args)
            if name == "mul":
                self._expect_scaled(term, *args)
            self._applied[name, args] = term
        return self._applied[name, args]

    def _expect_scaled(self, product: int, *factors: int) -> None:
        """A polynomial may be lowered together with a constant that multiplies it."""
        for value, factor in (factors, factors[::-1]):
            if value in self._sources and self.numbers.get(factor) and product not in self._near:
                series, operand = self._sources[value]
                terms = {power: number * self.numbers[factor] for power, number in series.terms}
                if ((scaled := Series.of(series.basis, terms, series.domain)), operand) not in self._targets:
                    self._expect(scaled, operand, product)

    def _follow(self, name: str, type: str, args: tuple[int, ...]) -> int:
        operands = [self._near.get(arg) or _Near(arg, {}) for arg in args]
        term = super().apply(name, type, *(operand.term for operand in operands))
        errors = _worst(operands[0].errors, operands[1].errors)
        known = [self._curves_of(arg) for arg in args]
        curves, matches = {}, []
        for target in known[0] | known[1]:
            left, right = (side.get(target) or self._constant(arg) for side, arg in zip(known, args, strict=True))
            if left and right and (curve := left.combine(name, right)).degree <= 2 * target.series.degree + 2:
                curves[target] = curve
                if (distance := target.distance(curve, self._budget)) is not None:
                    matches.append((distance, target))
        if matches:
            distance, target = min(matches, key=lambda match: match[0])
            term, errors = target.term, errors | {target: distance}
        if any(errors.values()):
            near, term = _Near(term, errors), super().intern(Term("near", type, (term,), len(self._near)))
            self._near[term] = near
        self._curves[term] = curves | self._curves[term]
        return term

    def _curves_of(self, value: int) -> dict[ExpectedSeries, Curve]:
        """Where a value is only near its term, that term's curve would hide the error."""
        term, errors = self._near.get(value, (value, {}))
        inherited = {target: curve for target, curve in self._curves.get(term, {}).items() if target not in errors}
        return inherited | self._curves.get(value, {})

    def _constant(self, term: int) -> Curve | None:
        return Curve.line(Fraction(self.numbers[term])) if term in self.numbers else None


def _worst(first: Errors, second: Errors) -> Errors:
    return first | {target: max(error, first.get(target, 0.0)) for target, error in second.items()}
