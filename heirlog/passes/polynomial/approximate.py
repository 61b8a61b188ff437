"""`approximate`: replace functions of a secret by minimax polynomials. See docs/polynomials.md."""

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from decimal import ROUND_CEILING, ROUND_FLOOR, Decimal

import numpy as np

from heirlog.ir import attributes, types
from heirlog.ir.core import LOOP_OPS, NOWHERE, Op, Value
from heirlog.passes.context import Context
from heirlog.passes.polynomial.lowering import Planners, blaming
from heirlog.polynomials import minimax, records
from heirlog.polynomials.arithmetic import Unfit
from heirlog.polynomials.circuit import X
from heirlog.polynomials.functions import BINARY, UNARY, RealFunction
from heirlog.polynomials.minimax import Fit
from heirlog.polynomials.patterns import ANYWHERE, Match, Patterns
from heirlog.polynomials.planner import sample_points
from heirlog.polynomials.records import Record
from heirlog.polynomials.series import MAX_DEGREE, Domain, Series, evaluation
from heirlog.running.ranges import bound, entry_inputs
from heirlog.running.ranges.inputs import DEFAULT_RANGE, described
from heirlog.running.ranges.limits import domain_limits, domain_slack
from heirlog.support.errors import HeirlogError
from heirlog.validate.checks.ranges import check_limits

DEFAULT_DEGREE = 5
"""The same as HEIR's."""
_MOST_ROUNDS = 32
_STATE_IT = "give the op domain_lower and domain_upper, or pass --domain LOW,HIGH"
_WIDEN_IT = "widen the domain, or say where the inputs lie with --input-range LOW HIGH"
_REPEATING = {*LOOP_OPS, "func.call"}
"""Only through these can a fit's error reach its own operand."""
_ON_INTEGERS = {"arith.maxsi", "arith.minsi", "arith.maxui", "arith.minui", "math.absi"}
_CANDIDATES = {*UNARY, *BINARY, *_ON_INTEGERS, "arith.select"}
_PARTS = {*_CANDIDATES, "tensor.splat", "mgmt.init"}
_PARTS |= {f"arith.{name}" for name in ("constant", "cmpf", "negf", "addf", "subf", "mulf")}


def run(context: Context) -> None:
    if candidates := [op for op in context.module.walk() if op.name in _CANDIDATES]:
        secret = context.analysis.members("secret")
        if candidates := [op for op in candidates if not secret.isdisjoint(op.operands)]:
            _Approximation(context).run(candidates)


class _Approximation:
    def __init__(self, context: Context) -> None:
        self.context, self.module, self.options = context, context.module, context.options
        self.planners = Planners(context)
        self.uses = Counter(value for op in self.module.walk() for value in op.operands)
        self.patterns = Patterns(self.module)
        self.stated: dict[Match, Domain] = {}
        self.ranges: dict[Match, Domain] = {}
        self.room: dict[Match, Domain] = {}
        self.bounds: dict[Value, Domain] = {}
        self.removed: set[Op] = set()
        self.fits: dict[tuple[RealFunction, Domain, int | None], Fit] = {}

    def run(self, candidates: list[Op]) -> None:
        patterns, found = self.patterns, []
        # Last first, so that the exp inside a sigmoid is gone before its own turn comes.
        for op in reversed(candidates):
            if op not in self.removed and (match := patterns.match(op)):
                self.uses[match.operand] += 1
                self._remove(op)
                found.append(match)
        for op in candidates:
            if op.name in _ON_INTEGERS and op not in self.removed:
                self.context.warn(op, f"this {op.name} on a secret is left as it is: only floats can be approximated")
            elif op not in self.removed and op.results and types.is_float(op.results[0].type):
                message = f"this {op.name} on a secret is left as it is: it is not a known function of one value"
                help = "multiply by the reciprocal" if self._divides_by_constant(patterns, op) else ""
                self.context.warn(op, message, help)
        if not found:
            return

        evaluations: dict[Op, Op] = {}
        doubtful: dict[Op, str] = {}
        log: list[Record] = [*self.context.sections.get(records.SECTION, ())]
        drawn: set[tuple[RealFunction, Series]] = set()
        fits = self._fit_all(found[::-1])
        self._tell_of_ranges()
        for match, fit in fits.items():
            op = match.ops[0]
            if match.power is None and match.function.jumps(self._domain(match)):
                message = f"{match.function.name} jumps inside its domain, where the error stays large at any degree"
                self.context.warn(op, message)
            with blaming(self.context, op, "approximate"):
                log.append(self._record(match, fit, (match.function, fit.series) not in drawn))
            drawn.add((match.function, fit.series))
            evaluations[op] = evaluation(fit.series, match.operand, NOWHERE)
            if not self._stays_within(match, fit.series.domain):
                doubtful[evaluations[op]] = match.function.name
        with self.context.rewrite() as rewriter:
            for op in self.removed - evaluations.keys():
                rewriter.erase(op)
            for op, new in evaluations.items():
                rewriter.supersede(op, new)
        if doubtful:
            self._require_domains(doubtful)
        records.publish(log, self.context.sections, self.context.summary)

    @staticmethod
    def _divides_by_constant(patterns: Patterns, op: Op) -> bool:
        return op.name == "arith.divf" and patterns.constant(op.operands[-1]) is not None

    def _remove(self, root: Op) -> None:
        """Take out an op, and those that served it alone."""
        pending = [root]
        for op in pending:
            self.removed.add(op)
            for value in op.operands:
                self.uses[value] -= 1
                if not self.uses[value] and value.owner is value.op and value.op.name in _PARTS:
                    pending.append(value.op)

    def _fit(self, match: Match) -> Fit:
        if match.power is not None:
            if match.power > MAX_DEGREE:
                raise Unfit(f"the exponent is past the limit of {MAX_DEGREE}")
            # A power is exact everywhere, so it gives up a domain that its operand may leave.
            stated = self.stated[match]
            kept = np.isfinite(stated).all() and self._stays_within(match, stated)
            return Fit(Series.of("monomial", {match.power: 1}, stated if kept else None), 0.0, True)
        domain = self._domain(match)
        allowed, degree = self.options.max_error, self.options.degree
        if allowed is None:
            degree = self._degree(match)
        key = match.function, domain, degree
        if key not in self.fits and allowed is not None:
            limit = minimax.MAX_FIT_DEGREE if degree is None else min(degree, minimax.MAX_FIT_DEGREE)
            self.fits[key] = minimax.fit_within(match.function, domain, allowed, limit)
        elif key not in self.fits:
            self.fits[key] = minimax.fit(match.function, domain, DEFAULT_DEGREE if degree is None else degree)
        return self.fits[key]

    def _stated(self, match: Match) -> Domain:
        """What the program states, completed by the options. An end that neither gives is infinite."""
        lower, upper = self.patterns.domain(match)
        if self.options.domain is None or upper - lower < math.inf:
            return lower, upper
        first, last = map(float, self.options.domain)
        if not -1e300 < first < last < 1e300:
            raise Unfit(f"--domain needs finite ends, the lower first, not {first:g} and {last:g}")
        return first if math.isinf(lower) else lower, last if math.isinf(upper) else upper

    def _domain(self, match: Match) -> Domain:
        """What is stated, completed by the operand's range, with room for the values of earlier fits."""
        (lower, upper), (low, high) = self.stated[match], self.ranges.get(match, ANYWHERE)
        lower, upper = low if math.isinf(lower) else lower, high if math.isinf(upper) else upper
        if not -1e300 < lower < upper < 1e300:
            what = f"{match.function.name} of {match.operand.name}"
            if max(-lower, upper) < 1e300:
                raise Unfit(f"the domain of {what} would run from {lower:g} down to {upper:g}", _STATE_IT)
            raise Unfit(f"no domain is stated for {what}, and no bound on it is known", _STATE_IT)
        return _hull((lower, upper), self.room.get(match, (lower, upper)))

    def _fit_all(self, matches: list[Match]) -> dict[Match, Fit]:
        """One fit's error widens the range that the next must cover, so ranges are taken until they stand still."""
        for match in matches:
            with blaming(self.context, match.ops[0], "approximate"):
                self.stated[match] = self._stated(match)
        inputs = entry_inputs(self.context.analysis, self.options)
        exact = self.bounds = bound(self.context.analysis, inputs)
        fits: dict[Match, Fit] = {}
        for _ in range(_MOST_ROUNDS):
            earlier = dict(self.ranges), dict(self.room)
            fitted = {match.ops[0].results[0]: match for match in fits}
            for match in matches:
                self._cover(match, exact)
                if (source := fitted.get(match.operand)) and self._is_open_to_all_of_its_domain(source):
                    self._make_room(match, _values(fits[source].series))
            if fits and (self.ranges, self.room) == earlier:
                return fits
            for match in matches:
                with blaming(self.context, match.ops[0], "approximate"):
                    fits[match] = self._fit(match)
            if len(matches) > 1 or any(op.name in _REPEATING for op in self.module.walk()):
                errors = {match.ops[0]: fit.error for match, fit in fits.items()}
                self.bounds = bound(self.context.analysis, inputs, errors)
        return fits

    def _cover(self, match: Match, exact: Mapping[Value, Domain]) -> None:
        """Take in the operand's range: for an end that is not stated, and where only earlier fits pass a stated one."""
        if match.power is not None:
            return
        stated = self.stated[match]
        if not np.isfinite(stated).all():
            # Code that never runs may have any domain.
            bounds = _rounded_outwards(self.bounds.get(match.operand, self.options.input_range or DEFAULT_RANGE))
            self.ranges[match] = _hull(bounds, self.ranges.get(match, bounds))
        if match.operand in exact and _within(exact[match.operand], stated):
            self._make_room(match, self.bounds[match.operand])

    def _is_open_to_all_of_its_domain(self, match: Match) -> bool:
        """With no range for the inputs, a stated domain is all that is known of what the user will give."""
        return self.options.input_range is None and match.power is None and bool(np.isfinite(self.stated[match]).any())

    def _make_room(self, match: Match, bounds: Domain) -> None:
        if match.power is None and np.isfinite(bounds).all():
            with blaming(self.context, match.ops[0], "approximate"):
                domain = self._domain(match)
            if not _within(bounds, domain):
                self.room[match] = _hull(domain, _rounded_outwards(bounds))

    def _stays_within(self, match: Match, domain: Domain | None) -> bool:
        return domain is None or match.operand not in self.bounds or _within(self.bounds[match.operand], domain)

    def _tell_of_ranges(self) -> None:
        """The default range is only an assumption, so each domain that rests on it gets a warning."""
        for match in self.ranges if self.options.input_range is None else ():
            stated, (lower, upper) = self.stated[match], self._domain(match)
            ends = " and ".join(f"{end:g}" for end, given in zip((lower, upper), stated, strict=True) if end != given)
            message = f"{match.function.name} is fitted on [{lower:g}, {upper:g}], taking {ends} from the range of"
            message += f" {match.operand.name or 'its operand'} for {described(self.options)}"
            self.context.warn(match.ops[0], message, "pass --input-range LOW HIGH, or state the domain")

    def _degree(self, match: Match) -> int | None:
        text = next((op.attrs["degree"] for op in match.ops if "degree" in op.attrs), None)
        degree = self.options.degree if text is None else attributes.integer(self.module.resolve(text))
        if text is not None and degree is None:
            raise Unfit(f"its degree must be an integer, not '{text[:30]}'")
        return degree

    def _require_domains(self, names: Mapping[Op, str]) -> None:
        """Bounds could not keep these in their domains. If an input takes one outside, nothing is written."""
        analysis = self.context.analysis
        limits = [limit for limit in domain_limits(analysis) if limit.op in names]
        limits = [replace(each, what=each.what.replace(each.op.name, names[each.op])) for each in limits]
        found = check_limits(analysis, self.options, limits).diagnostics
        if errors := [replace(fault, help=_WIDEN_IT) for fault in found if fault.severity == "error"]:
            causes = "\n".join(map(str, errors))
            raise HeirlogError(f"a fit would be used outside its domain, so nothing was written\n{causes}")
        self.context.warnings += found

    def _record(self, match: Match, fit: Fit, draw: bool) -> Record:
        series, planner = fit.series, self.planners[match.operand.type]
        lowering = planner.lower(series, frozenset([X]))
        position, type = self.module.position(match.ops[0]), planner.circuit.arithmetic.name
        record = records.record(position, series, type, planner.method, lowering._replace(error=fit.error), True)
        record |= {"function": match.function.name, "operand": match.operand.name or "a value", "lowered": False}
        record |= {"fit_error": fit.error, "minimax": fit.minimax}
        if draw:
            x = sample_points(series.domain or (-1, 1), records.curve_size(series))
            exact = match.function(x)
            record["curve"] = records.curve(x, exact, series.evaluate(x) - exact)
        return record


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
    return first, last


def _hull(first: Domain, second: Domain) -> Domain:
    return min(first[0], second[0]), max(first[1], second[1])


def _within(bounds: Domain, domain: Domain) -> bool:
    slack = domain_slack(*domain)
    return domain[0] - slack <= bounds[0] and bounds[1] <= domain[1] + slack


def _values(series: Series) -> Domain:
    values = series.evaluate(sample_points(series.domain or (-1, 1), records.curve_size(series)))
    return float(values.min()), float(values.max())
