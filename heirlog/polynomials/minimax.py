"""The best polynomial for a function on an interval, by Remez's exchange algorithm."""

from typing import NamedTuple

import numpy as np
from numpy.polynomial.chebyshev import chebval, chebvander
from numpy.typing import NDArray

from heirlog.polynomials.arithmetic import Floats, Unfit
from heirlog.polynomials.functions import UNARY, RealFunction
from heirlog.polynomials.series import Domain, Series

MAX_FIT_DEGREE = 511
_EXCHANGES = 60
_WEIGHT_ELSEWHERE = 0.05
_NOISE = 8 * float(np.finfo(float).eps)


class Fit(NamedTuple):
    """`error` is the largest found. `minimax` says that no polynomial of the degree is more than 0.1% better."""

    series: Series
    error: float
    minimax: bool


class _Problem:
    """A function with its domain mapped onto [-1, 1], and its values scaled to at most 1."""

    def __init__(self, function: RealFunction, domain: Domain, degree: int) -> None:
        function.require_defined(domain)
        self.function, self.domain, self.degree = function, domain, degree
        self.middle, self.radius = domain[0] / 2 + domain[1] / 2, domain[1] / 2 - domain[0] / 2
        count = 4096 + 16 * degree
        self.nodes = np.cos(np.pi * (np.arange(count) + 0.5) / count)
        corners = (function.corners(domain) - self.middle) / self.radius
        # The error can peak sharply at or beside a corner or an end.
        beside = np.outer([-1, 1], 2.0 ** -np.arange(8, 48, 2)).ravel()
        close = np.add.outer([-1, 1, *corners], [0, *beside]).ravel()
        self.grid = np.unique(np.clip([*self.nodes, *close], -1, 1))
        self.size = 1.0
        self.size = float(np.abs(self.values(self.grid)).max()) or 1.0
        if not self.size < 1e300:
            raise Unfit(f"{function.name} overflows on the interval [{domain[0]:g}, {domain[1]:g}]", "narrow it")

    def values(self, y: Floats) -> Floats:
        return self.function(np.clip(self.middle + self.radius * y, *self.domain)) / self.size

    def basis(self, y: Floats) -> Floats:
        return np.asarray(chebvander(y, self.degree))

    def errors(self, coefficients: Floats, y: Floats) -> Floats:
        return np.asarray(self.values(y) - chebval(y, coefficients))

    def peaks(self, coefficients: Floats) -> Floats:
        """Where the error has its local maxima, found by closing in from the grid."""
        size = np.pad(np.abs(self.errors(coefficients, self.grid)), 1)
        index = np.flatnonzero((size[1:-1] >= size[:-2]) & (size[1:-1] >= size[2:]))
        index = index[np.argsort(-size[index + 1], kind="stable")[: 2 * self.degree + 256]]
        left, right = self.grid[np.maximum(index - 1, 0)], self.grid[np.minimum(index + 1, len(self.grid) - 1)]
        rows = np.arange(len(index))
        for _ in range(8):
            y = np.linspace(left, right, 9, axis=1)
            best = np.abs(self.errors(coefficients, y)).argmax(axis=1)
            left, right = y[rows, np.maximum(best - 1, 0)], y[rows, np.minimum(best + 1, 8)]
        return np.concatenate([(left + right) / 2, self.grid[index]])

    def least_squares(self) -> Floats:
        """The truncated Chebyshev series."""
        coefficients = self.values(self.nodes) @ self.basis(self.nodes) * 2 / len(self.nodes)
        coefficients[0] /= 2
        return np.asarray(coefficients)

    def symmetric(self, coefficients: Floats) -> Floats:
        """Exact zeros where the function, less a line, is odd or even. This never raises the error."""
        here, there = self.values(self.grid), self.values(-self.grid)
        even, odd = (here + there) / 2, (here - there) / 2
        result = np.append(coefficients, 0.0)
        if np.ptp(even) <= _NOISE:
            result[0::2], result[0] = 0, even[-1]
        if np.abs(odd - odd[-1] * self.grid).max() <= _NOISE:
            result[1::2], result[1] = 0, odd[-1]
        return np.where(np.abs(result) <= _NOISE / 8, 0, result)[:-1]


class _OddProblem(_Problem):
    """The coefficients are those of T1, T3, T5 and so on, in the function's own operand."""

    def basis(self, y: Floats) -> Floats:
        return np.asarray(chebvander(self.middle + self.radius * y, self.degree)[..., 1::2])

    def errors(self, coefficients: Floats, y: Floats) -> Floats:
        return np.asarray(self.values(y) - self.basis(y) @ coefficients)

    def least_squares(self) -> Floats:
        return np.asarray(np.linalg.lstsq(self.basis(self.nodes), self.values(self.nodes), rcond=None)[0])


def fit(function: RealFunction, domain: Domain, degree: int) -> Fit:
    """The minimax polynomial of at most this degree.

    Across a jump no polynomial errs by less than half its height, and a useless one can reach that. There the fit is
    by least squares.
    """
    if not 0 <= degree <= MAX_FIT_DEGREE:
        raise Unfit(f"the degree must be from 0 to {MAX_FIT_DEGREE}, not {degree}")
    problem = _Problem(function, domain, degree)
    coefficients, bound = problem.least_squares(), 0.0
    if not function.jumps(domain):
        coefficients, bound = _remez(problem, coefficients)
    coefficients = problem.symmetric(coefficients)
    error = float(np.abs(problem.errors(coefficients, problem.peaks(coefficients))).max())
    series = Series.of("chebyshev", dict(enumerate((coefficients * problem.size).tolist())), domain)
    return Fit(series, error * problem.size, error <= bound * 1.001)


def fit_near(function: RealFunction, domain: Domain, degree: int, points: Floats) -> Fit:
    """By least squares, with most of the weight where `points` lie. Its `error` is still that on all of `domain`."""
    problem = _Problem(function, domain, degree)
    count, angles = len(problem.nodes), np.arccos(np.clip((points - problem.middle) / problem.radius, -1, 1))
    # Blurred over a wave of the highest term, so that no term can follow single points.
    blur = np.hanning(min(4 * count // (degree + 1), count - 1) | 1)
    density = np.convolve(np.histogram(angles, count, (0, np.pi))[0], blur, "same")
    roots = np.sqrt(density / density.mean() + _WEIGHT_ELSEWHERE)
    weighted = problem.basis(problem.nodes) * roots[:, None]
    coefficients = np.linalg.solve(weighted.T @ weighted, weighted.T @ (problem.values(problem.nodes) * roots))
    error = float(np.abs(problem.errors(coefficients, problem.peaks(coefficients))).max())
    series = Series.of("chebyshev", dict(enumerate((coefficients * problem.size).tolist())), domain)
    return Fit(series, error * problem.size, False)


def fit_sign(gap: float, degree: int) -> Fit:
    """The minimax polynomial for the sign of x, where x is from `gap` to 1 in size. It is odd."""
    problem = _OddProblem(UNARY["math_ext.sign"], (gap, 1), degree)
    coefficients, bound = _remez(problem, problem.least_squares())
    error = float(np.abs(problem.errors(coefficients, problem.peaks(coefficients))).max())
    terms = {2 * k + 1: coefficient for k, coefficient in enumerate(coefficients.tolist())}
    return Fit(Series.of("chebyshev", terms, (-1, 1)), error, error <= bound * 1.001)


def fit_within(function: RealFunction, domain: Domain, allowed: float, limit: int) -> Fit:
    """The fit of the least degree, up to `limit`, whose error is at most `allowed`."""
    if not allowed > 0:
        raise Unfit(f"--max-error must be above 0, not {allowed:g}")
    failed, degree = -1, 0
    while (best := fit(function, domain, degree)).error > allowed * (1 + 1e-9):
        if degree >= limit:
            message = (
                f"no degree up to {limit} brings {function.name} within {allowed:g}: the error is {best.error:.3g}"
            )
            raise Unfit(message, "allow a larger error, or narrow the domain")
        failed, degree = degree, min(2 * degree + 1, limit)
    while degree - failed > 1:
        middle = (failed + degree) // 2
        if (trial := fit(function, domain, middle)).error <= allowed * (1 + 1e-9):
            best, degree = trial, middle
        else:
            failed = middle
    return best


def _remez(problem: _Problem, best: Floats) -> tuple[Floats, float]:
    """The best coefficients met, and a lower bound on the error of any (de la Vallee Poussin's)."""
    count, grid, bound = len(best) + 1, problem.grid, 0.0
    errors = problem.errors(best, grid)
    least, signs = np.abs(errors).max(), (-1.0) ** np.arange(count)
    # The error of the truncated series changes sign often enough, and near the right places.
    reference = grid[_alternating(errors, count, 0)]
    for _ in range(_EXCHANGES):
        if len(reference) < count or least <= _NOISE:
            break
        system = np.column_stack([problem.basis(reference), signs])
        try:
            solution = np.asarray(np.linalg.solve(system, problem.values(reference)), np.float64)
        except np.linalg.LinAlgError:
            break
        coefficients, level = solution[:-1], abs(float(solution[-1]))
        points = np.unique(np.concatenate([grid, reference, problem.peaks(coefficients)]))
        errors = problem.errors(coefficients, points)
        if (largest := np.abs(errors).max()) < least:
            best, least = coefficients, largest
        stalled, bound = level <= bound, max(bound, level)
        if stalled or least <= bound * (1 + 1e-10) + _NOISE:
            break
        reference = points[_alternating(errors, count, level / 2)]
    return best, bound


def _alternating(errors: Floats, count: int, floor: float) -> NDArray[np.intp]:
    """At most `count` places where the error is large and alternates in sign, among them that of the largest."""
    large = np.flatnonzero(np.abs(errors) > floor)
    runs = np.split(large, np.flatnonzero(np.diff(errors[large] > 0)) + 1)
    places = [run[np.abs(errors[run]).argmax()] for run in runs if len(run)]
    sizes = np.abs(errors[places]).tolist()
    while len(places) > count:
        last, least = len(places) - 1, sizes.index(min(sizes))
        if len(places) == count + 1 or least in (0, last):
            dropped = slice(0, 1) if sizes[0] <= sizes[last] else slice(last, None)
        else:  # its neighbours have the same sign, so the smaller of them goes too
            dropped = slice(least - 1, least + 1) if sizes[least - 1] < sizes[least + 1] else slice(least, least + 2)
        del places[dropped], sizes[dropped]
    return np.array(places, dtype=np.intp)
