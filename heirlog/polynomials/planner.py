"""Choosing the circuit for a polynomial."""

import math
from collections.abc import Iterator
from typing import Literal, NamedTuple

import numpy as np

from heirlog.polynomials.arithmetic import Arithmetic, Floats, Integers, Reals, Unfit
from heirlog.polynomials.bases import Expansion, expansions, trimmed
from heirlog.polynomials.circuit import Circuit
from heirlog.polynomials.methods import Family, Powers, chain, least_depth, rescaling_tree, tree
from heirlog.polynomials.pricing import Platform, price
from heirlog.polynomials.series import Domain, Series

Method = Literal["depth", "ps", "horner"]
_SHORTLIST = 8
_WIDEN = "use a wider type, or a Chebyshev series"


class Lowering(NamedTuple):
    """Products and relinearizations leave out what was known already. `error` is None where no domain is stated."""

    result: int
    degree: int
    depth: int
    products: int
    relinearizations: int
    error: float | None
    imprecise: bool


class _Candidate(NamedTuple):
    depth: int
    products: int
    result: int
    nodes: list[int]
    powers: Powers


def sample_points(domain: Domain, count: int) -> Floats:
    """From end to end, and closer together there, as a polynomial's oscillations are."""
    lower, upper = domain
    points = lower / 2 + upper / 2 - (upper / 2 - lower / 2) * np.cos(np.linspace(0, np.pi, count))
    return np.asarray(np.clip(points, lower, upper))


class Planner:
    """Lowers the polynomials of one element type into one circuit, so that they can share its nodes."""

    def __init__(self, arithmetic: Arithmetic, method: Method, platform: Platform) -> None:
        self.circuit, self.method, self.platform = Circuit(arithmetic), method, platform
        self._powers: dict[Family, set[tuple[int, int]]] = {}
        self._lowerings: dict[tuple[Series, frozenset[int]], Lowering] = {}

    def lower(self, series: Series, known: frozenset[int]) -> Lowering:
        """The best circuit for `series`, given that the nodes in `known` cost nothing."""
        if (series, known) not in self._lowerings:
            self._lowerings[series, known] = self._choose(series, known)
        return self._lowerings[series, known]

    def _choose(self, series: Series, known: frozenset[int]) -> Lowering:
        candidates: dict[int, _Candidate] = {}
        faults: list[Unfit] = []
        kept = trimmed(series)
        for expansion in expansions(kept, self.circuit, own_only=self.method == "horner"):
            try:
                candidates |= {each.result: each for each in self._candidates(expansion, known)}
            except Unfit as fault:
                faults.append(fault)
        pool = list(candidates.values())
        imprecise = []
        while pool:
            best, relinearizations = self._cheapest(pool)
            pool = [each for each in pool if each.powers.family != best.powers.family]
            try:
                error, loose = self._error(series, kept, best.result)
            except Unfit as fault:
                faults.append(fault)
                continue
            self._powers.setdefault(best.powers.family, set()).update(best.powers.made.items())
            lowering = Lowering(best.result, kept.degree, best.depth, best.products, relinearizations, error, loose)
            if not loose:
                return lowering
            imprecise.append(lowering)
        if not imprecise:
            raise faults[0]
        return min(imprecise, key=lambda lowering: lowering.error or 0)

    def _candidates(self, expansion: Expansion, known: frozenset[int]) -> Iterator[_Candidate]:
        circuit, (family, coefficients, radius, block) = self.circuit, expansion
        made = {k: node for k, node in sorted(self._powers.get(family, ())) if node in known}
        degree = max(coefficients, default=0)
        for baby, depth in self._splits(expansion, degree):
            shallow = depth is not None and (self.method == "depth" or depth < degree)
            powers = Powers(circuit, family, made, shallow)
            if depth is None:
                terms = chain(powers, coefficients, baby)
            elif block:
                terms = rescaling_tree(powers, coefficients, baby, depth, radius, block)
            else:
                terms = tree(powers, coefficients, baby, depth)
            result = circuit.node(terms)
            nodes = circuit.needed(result, known)
            yield _Candidate(circuit.depths[result], circuit.products(nodes), result, nodes, powers)

    def _splits(self, expansion: Expansion, degree: int) -> list[tuple[int, int | None]]:
        """Each baby step to try, with the depth allowed to a tree, or None for a chain."""
        (_, weight), coefficients, _, block = expansion
        stride = math.gcd(*(degree - k for k in coefficients if k)) or 1
        if self.method == "horner":
            # Clenshaw's rule can step over the gaps of an odd or even series. Horner's steps over any.
            return [(2 if weight and stride % 2 == 0 else 1, None)]
        if block:
            depth = least_depth(block) + least_depth(-(-degree // block))
            return [(baby, depth) for baby in (2, 4, 8, 16) if baby <= block + 1]
        babies = _baby_steps(degree, len(coefficients), stride)
        # A leading coefficient that needs no multiplication can save a level when the degree is a power of 2.
        depths: list[int | None] = [*sorted({least_depth(degree), least_depth(degree + 1)})]
        if self.method == "ps":
            depths += [degree, None] if weight in (None, 1) else [degree]
        return [(baby, depth) for depth in depths for baby in babies]

    def _cheapest(self, pool: list[_Candidate]) -> tuple[_Candidate, int]:
        """The cheapest after placement of those that are best by the method's own measure."""

        def measure(each: _Candidate) -> tuple[int, ...]:
            return (each.products, each.depth) if self.method == "ps" else (each.depth,)

        least = min(map(measure, pool))
        shortlist = sorted((each for each in pool if measure(each) == least), key=lambda each: each.products)
        priced = [(price(self.circuit, each.nodes, self.platform), each) for each in shortlist[:_SHORTLIST]]
        # Products add noise, which has no price, so an extra one must at least spare a relinearization.
        fewest = min((each.products, cost.relinearizations) for cost, each in priced)
        priced = [
            (cost, each) for cost, each in priced if each.products == fewest[0] or cost.relinearizations < fewest[1]
        ]
        counted = self.platform.objective == "count"
        cost, best = min(priced, key=lambda pair: (pair[0].relinearizations if counted else 0, pair[0].microseconds))
        return best, cost.relinearizations

    def _error(self, series: Series, kept: Series, result: int) -> tuple[float | None, bool]:
        """The largest error seen on the domain, and whether that is more than half of the type's digits."""
        reals = self.circuit.arithmetic
        if isinstance(reals, Integers):
            return 0.0, False
        vanishing = [float(c) for _, c in kept.terms if series.basis == "monomial" and not reals.round(float(c))]
        error, loose = None, False
        if series.domain:
            x, errors = self.errors(series, result, reals, series.domain, 1025 + 8 * min(series.degree, 256))
            error, size = float(np.abs(errors).max()), float(np.abs(series.evaluate(x)).max())
            if not math.isfinite(error):
                raise Unfit(f"its terms overflow {reals.name} at {x[~np.isfinite(errors)][0]:g}, in its domain", _WIDEN)
            loose = error > size * 2.0 ** -(reals.precision / 2)
        if vanishing and (loose or error is None):
            raise Unfit(f"the coefficient {vanishing[0]:.3g} rounds to 0 in {reals.name}", _WIDEN)
        return error, loose

    def errors(self, series: Series, result: int, reals: Reals, domain: Domain, count: int) -> tuple[Floats, Floats]:
        """Points of the domain, and by how much a node, computed in its type, misses the series there."""
        with np.errstate(all="ignore"):
            x = reals.round(sample_points(domain, count))
            return x, self.circuit.evaluate(result, x, reals) - series.evaluate(x)


def _baby_steps(degree: int, terms: int, stride: int) -> list[int]:
    """The baby steps worth trying: about the square root of the degree, and the degree itself if terms are few."""
    root = math.isqrt(min(degree // stride, terms * terms)) + 1
    steps = {stride * step for step in range(max(1, root // 2), 2 * root + 1, 1 + root // 16)}
    steps |= {1 << bits for bits in range(least_depth(degree)) if stride * root <= 4 << bits <= 16 * stride * root}
    steps |= {1, 2, degree} if terms <= 32 else set()
    return sorted(step for step in steps if 1 <= step <= max(degree, 1))
