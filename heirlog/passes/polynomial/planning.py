"""The domain and the polynomial of each function, before any op is changed."""

import math
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from heirlog.ir import attributes
from heirlog.ir.core import LOOP_OPS, Value
from heirlog.passes.context import Context
from heirlog.passes.polynomial.domains import Domains
from heirlog.passes.polynomial.finding import DEFAULT_DEGREE
from heirlog.passes.polynomial.lowering import blaming
from heirlog.polynomials import composite, ladder, minimax, records
from heirlog.polynomials.arithmetic import Floats, Unfit
from heirlog.polynomials.ladder import Approximant, polynomial_of
from heirlog.polynomials.minimax import Fit
from heirlog.polynomials.patterns import Match, is_nest, stating_ops
from heirlog.polynomials.planner import sample_points
from heirlog.polynomials.series import MAX_DEGREE, Domain, Series

_MOST_ROUNDS = 32
_REPEATING = {*LOOP_OPS, "func.call"}
"""Only through these, or round the loops of a linalg op, can a fit's error reach its own operand."""
_MOST_LOSS_ELSEWHERE = 3
"""A fit that is weighed toward the samples may be this many times further off than the minimax one, at its worst."""


class Rung(NamedTuple):
    """A place on a function's ladder. With `near`, the fit is weighed toward those values."""

    number: int
    near: Floats | None = None


Choice = Mapping[Match, Rung]
"""A function that has no entry gets what the source and the options say."""


class Plan(NamedTuple):
    fits: dict[Match, Approximant]
    domains: Domains


class Fitter:
    """Once `roomy`, it widens the stated domains that are left, and keeps the error that each would have had."""

    roomy = False

    def __init__(
        self,
        context: Context,
        matches: Sequence[Match],
        composite_relu: bool = False,
        sampled: Mapping[Value, Domain] | None = None,
    ) -> None:
        self.context, self.matches, self._options = context, matches, context.options
        self._composite_relu, self._sampled = composite_relu, sampled
        self._minimax, self._within = lru_cache(None)(minimax.fit), lru_cache(None)(minimax.fit_within)
        self.narrowings: dict[Match, int] = {}
        self._weighed: dict[tuple[Match, Domain, int], Fit] = {}

    def plan(self, choice: Choice) -> Plan:
        """One fit's error widens the range that the next must cover, so ranges are taken until they stand still."""
        matches, fits = self.matches, dict[Match, Approximant]()
        domains = Domains(self.context, matches, self._sampled, self.roomy)
        repeats = is_nest(matches[0].ops[0].block.parent) or not _REPEATING.isdisjoint(self.context.op_names)
        for _ in range(_MOST_ROUNDS):
            earlier = dict(domains.ranges), dict(domains.room)
            fitted = {match.ops[0].results[0]: match for match in fits if match.base is None}
            for match in matches:
                domains.cover(match)
                if (source := fitted.get(match.operand)) and domains.is_open_to_all_of_its_domain(source):
                    domains.make_room(match, _values(fits[source]))
            if fits and (domains.ranges, domains.room) == earlier:
                break
            fits = {match: self.fit(match, domains, choice.get(match)) for match in matches}
            if len(matches) > 1 or repeats:
                domains.allow_for({match.ops[0]: fit.error for match, fit in fits.items()})
        return Plan(fits, domains)

    def rungs(self, match: Match, domains: Domains) -> range:
        """The numbers that it may be given."""
        if match.power is not None:
            return range(0)
        with blaming(self.context, match.ops[0], "approximate"):
            domain = domains.of(match)
            match.function.require_defined(domain)
        chained = self._is_chained(match, domain)
        return range(1, 1 + (1 + composite.MOST_EXTRA if chained else ladder.last_rung(match.function, domain)))

    def fit(self, match: Match, domains: Domains, rung: Rung | None) -> Approximant:
        with blaming(self.context, match.ops[0], "approximate"):
            if match.power is not None:
                return _power(match, match.power, domains)
            function, domain = match.function, domains.of(match)
            if rung is None:
                stated = domains.stated[match]
                if self.roomy and domain != stated and np.isfinite(stated).all():
                    return self._within(function, domain, self._as_stated(match, stated).error, minimax.MAX_FIT_DEGREE)
                return self._as_stated(match, domain)
            if self._is_chained(match, domain):
                return composite.bend(domain, (0, 0), (0, 1), rung.number - 1)
            best = ladder.rung(function, domain, rung.number, self.narrowings.get(match, 0))
            if rung.near is None or not isinstance(best, Fit):
                return best
            if (key := (match, domain, rung.number)) not in self._weighed:
                self._weighed[key] = minimax.fit_near(function, domain, (1 << rung.number) - 1, rung.near)
            weighed = self._weighed[key]
            return weighed if weighed.error <= _MOST_LOSS_ELSEWHERE * best.error else best

    def _is_chained(self, match: Match, domain: Domain) -> bool:
        return self._composite_relu and match.function.name == "relu" and domain[0] < 0 < domain[1]

    def _as_stated(self, match: Match, domain: Domain) -> Approximant:
        function, allowed = match.function, self._options.max_error
        degree = self._degree(match) if allowed is None else self._options.degree
        if self._is_chained(match, domain):
            return composite.relu(domain, degree or 0, math.inf if allowed is None else allowed)
        if degree is None and ladder.is_comparison(function, domain):
            chains = (ladder.rung(function, domain, 1 + at) for at in range(ladder.last_rung(function, domain)))
            if close := next((fit for fit in chains if allowed is None or fit.error <= allowed), None):
                return close
            raise Unfit(f"no composite brings {function.name} within {allowed:g}", "allow a larger error")
        if allowed is not None:
            limit = minimax.MAX_FIT_DEGREE if degree is None else min(degree, minimax.MAX_FIT_DEGREE)
            return self._within(function, domain, allowed, limit)
        return self._minimax(function, domain, (match.degree or DEFAULT_DEGREE) if degree is None else degree)

    def _degree(self, match: Match) -> int | None:
        text = next((op.attrs["degree"] for op in stating_ops(match) if "degree" in op.attrs), None)
        degree = self._options.degree if text is None else attributes.integer(self.context.module.resolve(text))
        if text is not None and degree is None:
            raise Unfit(f"its degree must be an integer, not '{text[:30]}'")
        return degree


def _power(match: Match, power: int, domains: Domains) -> Fit:
    if power > MAX_DEGREE:
        raise Unfit(f"the exponent is past the limit of {MAX_DEGREE}")
    # A power is exact everywhere, so it gives up a domain that its operand may leave.
    stated = domains.stated[match]
    kept = np.isfinite(stated).all() and domains.stays_within(match, stated)
    return Fit(Series.of("monomial", {power: 1}, stated if kept else None), 0.0, True)


def _values(fit: Approximant) -> Domain:
    polynomial = polynomial_of(fit)
    values = polynomial.evaluate(sample_points(polynomial.domain or (-1, 1), records.curve_size(polynomial)))
    return float(values.min()), float(values.max())
