"""The interval on which each function is fitted: what is stated, or else what bounds on its operand give."""

import decimal
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from decimal import ROUND_CEILING, ROUND_FLOOR, Decimal

import numpy as np

from heirlog.ir.core import Op, Value
from heirlog.passes.context import Context
from heirlog.passes.polynomial.lowering import blaming
from heirlog.polynomials.arithmetic import Unfit
from heirlog.polynomials.patterns import ANYWHERE, Match, Patterns
from heirlog.polynomials.series import Domain
from heirlog.running.ranges import bound, entry_inputs, value_ranges
from heirlog.running.ranges.inputs import DEFAULT_RANGE, described
from heirlog.running.ranges.limits import domain_limits, domain_slack
from heirlog.support.errors import HeirlogError
from heirlog.validate.checks.ranges import check_limits

_STATE_IT = (
    "give the op domain_lower and domain_upper, or pass --input-range LOW HIGH"
    " (or to compile, --samples FILE; or to opt, --domain LOW,HIGH)"
)
_WIDEN_IT = "widen the domain, or say where the inputs lie with --input-range LOW HIGH"


class LeftDomain(HeirlogError):
    """Some input takes an operand out of its domain. Closer fits before it may mend that."""


class Domains:
    """`ranges` complete what is `stated`, and `room` is added for the values of earlier fits.

    `sampled` ranges take the place of interval bounds. Their margin is all the room that there is.
    If `roomy`, a stated domain grows to hold its operand's range.
    """

    def __init__(
        self, context: Context, matches: Sequence[Match], sampled: Mapping[Value, Domain] | None, roomy: bool = False
    ) -> None:
        self.context, self.options, self.patterns = context, context.options, Patterns(context.module)
        self._roomy = roomy
        self.stated: dict[Match, Domain] = {}
        self.ranges: dict[Match, Domain] = {}
        self.room: dict[Match, Domain] = {}
        self._undefined: dict[Match, Domain] = {}
        for match in matches:
            with blaming(context, match.ops[0], "approximate"):
                self.stated[match] = self._stated(match)
        self.are_sampled = sampled is not None
        self._exact = self._bounds = context.remember(intervals) if sampled is None else sampled

    def allow_for(self, errors: Mapping[Op, float]) -> None:
        if not self.are_sampled:
            self._bounds = bound(self.context.analysis, entry_inputs(self.context.analysis, self.options), errors)

    def _stated(self, match: Match) -> Domain:
        """What the program states, completed by the options. An end that neither gives is infinite."""
        lower, upper = self.patterns.domain(match)
        if self.options.domain is None or upper - lower < math.inf:
            return lower, upper
        first, last = map(float, self.options.domain)
        if not -1e300 < first < last < 1e300:
            raise Unfit(f"--domain needs finite ends, the lower first, not {first:g} and {last:g}")
        return first if math.isinf(lower) else lower, last if math.isinf(upper) else upper

    def of(self, match: Match) -> Domain:
        """What is stated, completed by the operand's range, with room for the values of earlier fits."""
        (lower, upper), (low, high) = self.stated[match], self.ranges.get(match, ANYWHERE)
        lower, upper = low if math.isinf(lower) else lower, high if math.isinf(upper) else upper
        if not -1e300 < lower < upper < 1e300:
            what = f"{match.function.name} of {match.operand.name or 'its operand'}"
            if max(-lower, upper) < 1e300:
                raise Unfit(f"the domain of {what} would run from {lower:g} down to {upper:g}", _STATE_IT)
            raise Unfit(f"no domain is stated for {what}, and no bound on it is known", _STATE_IT)
        return _hull((lower, upper), self.room.get(match, (lower, upper)))

    def cover(self, match: Match) -> None:
        """Take in the operand's range: for an end that is not stated, and where only earlier fits pass a stated one."""
        if match.power is not None:
            return
        stated = self.stated[match]
        if not np.isfinite(stated).all():
            # Code that never runs may have any domain.
            bounds = self._where_defined(
                match, self._bounds.get(match.operand, self.options.input_range or DEFAULT_RANGE)
            )
            self.ranges[match] = _hull(bounds, self.ranges.get(match, bounds))
        if match.operand in self._exact and (self._roomy or _within(self._exact[match.operand], stated)):
            self.make_room(match, self._bounds[match.operand])

    def _where_defined(self, match: Match, bounds: Domain) -> Domain:
        """`bounds` rounded outwards, but not to where the function is undefined.

        If they reach there themselves, they may only be loose: `require` then looks for an input that does.
        """
        function, (low, high), (lower, upper) = match.function, bounds, _rounded_outwards(bounds)
        if not upper - lower < 1e300 or not function.undefined((lower, upper)):
            return lower, upper
        if not function.undefined(bounds):
            lower = low if function.undefined((lower, high)) else lower
            return lower, high if function.undefined((lower, upper)) else upper
        first = function.usual[0] if function.undefined((low, low)) else low
        last = function.usual[1] if function.undefined((high, high)) else high
        if not low <= first < last <= high or function.undefined((first, last)):
            return lower, upper
        self._undefined[match] = bounds
        return self._where_defined(match, (first, last))

    def is_open_to_all_of_its_domain(self, match: Match) -> bool:
        """With no range for the inputs, a stated domain is all that is known of what the user will give."""
        unknown = self.options.input_range is None and not self.are_sampled
        return unknown and match.power is None and bool(np.isfinite(self.stated[match]).any())

    def make_room(self, match: Match, bounds: Domain) -> None:
        if match.power is None and np.isfinite(bounds).all() and match not in self._undefined:
            with blaming(self.context, match.ops[0], "approximate"):
                domain = self.of(match)
            if not _within(bounds, domain):
                self.room[match] = _hull(domain, _rounded_outwards(bounds))

    def stays_within(self, match: Match, domain: Domain | None) -> bool:
        return domain is None or match.operand not in self._bounds or _within(self._bounds[match.operand], domain)

    def tell_of_ranges(self, context: Context) -> None:
        """The default range is only an assumption, so each domain that rests on it gets a warning."""
        for match in self.ranges if self.options.input_range is None and not self.are_sampled else ():
            stated, (lower, upper) = self.stated[match], self.of(match)
            ends = " and ".join(f"{end:g}" for end, given in zip((lower, upper), stated, strict=True) if end != given)
            message = f"{match.function.name} is fitted on [{lower:g}, {upper:g}], taking {ends} from the range of"
            message += f" {match.operand.name or 'its operand'} for {described(self.options)}"
            context.warn(match.ops[0], message, "pass --input-range LOW HIGH, or state the domain")

    def require(self, context: Context, matches: Mapping[Op, Match]) -> None:
        """Bounds could not keep these polynomials in their domains. If an input takes one out, nothing is written."""
        analysis, names = context.analysis, {op: match.function.name for op, match in matches.items()}
        limits = [limit for limit in domain_limits(analysis) if limit.op in names]
        limits = [replace(each, what=each.what.replace(each.op.name, names[each.op])) for each in limits]
        found = check_limits(analysis, self.options, limits).diagnostics
        if errors := [replace(fault, help=_WIDEN_IT) for fault in found if fault.severity == "error"]:
            for op, match in matches.items():
                if match in self._undefined and analysis.module.position(op) == errors[0].position:
                    with blaming(self.context, match.ops[0], "approximate"):
                        match.function.require_defined(self._undefined[match], f": {_STATE_IT}")
            causes = "\n".join(map(str, errors))
            raise LeftDomain(f"a fit would be used outside its domain, so nothing was written\n{causes}")
        context.warnings += found


def intervals(context: Context) -> Mapping[Value, Domain]:
    return value_ranges(context.analysis, context.options)


def _rounded_outwards(bounds: Domain) -> Domain:
    """To three digits of the width, so that like operands share a fit. A single number gets some room."""
    low, high = bounds
    if not high - low < 1e300:
        return low, high
    if high - low <= 1e-9 * max(abs(low), abs(high)):
        room = abs(low) / 100 or 1
        low, high = low - room, high + room
    digit = Decimal(1).scaleb(math.floor(math.log10(high - low)) - 2)
    ends = (Decimal(f"{low:.14g}"), ROUND_FLOOR), (Decimal(f"{high:.14g}"), ROUND_CEILING)
    first, last = (float(end.quantize(digit, rounding)) + 0.0 for end, rounding in ends)
    return _keeping_off_zero(low, first), -_keeping_off_zero(-high, -last) + 0.0


def _keeping_off_zero(low: float, rounded: float) -> float:
    """A root or a reciprocal is far harder to fit where it comes much nearer to 0."""
    return float(decimal.Context(2, ROUND_FLOOR).create_decimal(f"{low:.6g}")) if low > max(2 * rounded, 0) else rounded


def _hull(first: Domain, second: Domain) -> Domain:
    return min(first[0], second[0]), max(first[1], second[1])


def _within(bounds: Domain, domain: Domain) -> bool:
    slack = domain_slack(*domain)
    return domain[0] - slack <= bounds[0] and bounds[1] <= domain[1] + slack
