"""`approximate`: replace functions of a secret by minimax polynomials. See docs/polynomials.md."""

import math
from collections import Counter

import numpy as np

from heirlog.ir import attributes, types
from heirlog.ir.core import LOOP_OPS, NOWHERE, Op, Value
from heirlog.passes.context import Context
from heirlog.passes.polynomial.domains import Domains
from heirlog.passes.polynomial.exposing import expose, secret_functions
from heirlog.passes.polynomial.lowering import Planners, blaming
from heirlog.polynomials import composite, minimax, records
from heirlog.polynomials.arithmetic import Unfit
from heirlog.polynomials.circuit import X
from heirlog.polynomials.composite import Composite
from heirlog.polynomials.functions import RealFunction
from heirlog.polynomials.minimax import Fit
from heirlog.polynomials.patterns import FIT_KEYS, ROOTS, Match, Patterns, is_nest, stating_ops
from heirlog.polynomials.planner import sample_points
from heirlog.polynomials.records import Record
from heirlog.polynomials.series import MAX_DEGREE, Domain, Series, evaluation

DEFAULT_DEGREE = 5
"""The same as HEIR's."""
_MOST_ROUNDS = 32
_REPEATING = {*LOOP_OPS, "func.call"}
"""Only through these, or round the loops of a linalg op, can a fit's error reach its own operand."""
_ON_INTEGERS = {"arith.maxsi", "arith.minsi", "arith.maxui", "arith.minui", "math.absi"}
_PARTS = {*ROOTS, "tensor.splat", "tensor.empty", "linalg.fill", "linalg.broadcast", "mgmt.init"}
_PARTS |= {f"arith.{name}" for name in ("constant", "cmpf", "negf", "addf", "subf", "mulf", "extf", "truncf")}


def run(context: Context) -> None:
    approximate(context)
    constant = Patterns(context.module).constant
    left = [op for op in context.module.walk() if op.name in _ON_INTEGERS or op.name == "arith.divf"]
    encrypted = context.analysis.members("encrypted") if left else set()
    for op in (op for op in left if not encrypted.isdisjoint(op.operands)):
        if op.name in _ON_INTEGERS:
            context.warn(op, f"this {op.name} on a secret is left as it is: only floats can be approximated")
        elif op.operands[-1] not in encrypted:
            help = "multiply by the reciprocal" if constant(op.operands[-1]) is not None else ""
            context.warn(op, f"this {op.name} on a secret is left as it is: its divisor is public", help)


def approximate(context: Context, composite_relu: bool = False) -> None:
    """With `composite_relu`, a ReLU becomes x times a chain of polynomials."""
    expose(context)
    patterns, functions = Patterns(context.module), secret_functions(context)
    uses = Counter(value for op in context.module.walk() for value in op.operands) if functions else Counter()
    removed, matches = set[Op](), list[Match]()
    # Last first, so that the exp inside a sigmoid is gone before its own turn comes.
    for op in reversed(functions):
        if op not in removed and (match := patterns.match(op)):
            uses[match.operand] += 1
            removed.update(_serving_alone(op, uses))
            matches.append(match)
    for op in functions:
        if op not in removed and op.results and types.is_float(op.results[0].type):
            context.warn(op, f"this {op.name} on a secret is left as it is: it is not a known function of one value")
    if matches:
        _Approximation(context, matches[::-1], composite_relu).replace(removed)


def _serving_alone(root: Op, uses: Counter[Value]) -> list[Op]:
    """An op, and those that served it alone. Their uses are taken off."""
    found = [root]
    for op in found:
        for value in op.operands:
            uses[value] -= 1
            if not uses[value] and value.owner is value.op and value.op.name in _PARTS:
                found.append(value.op)
    return found


class _Approximation:
    def __init__(self, context: Context, matches: list[Match], composite_relu: bool) -> None:
        self.context, self.module, self.options = context, context.module, context.options
        self.matches, self.composite_relu = matches, composite_relu
        self.planners, self.domains = Planners(context), Domains(context, matches)
        self.fits: dict[tuple[RealFunction, Domain, int | None], Fit] = {}

    def replace(self, removed: set[Op]) -> None:
        """`removed` are the matches' ops that nothing else needs."""
        context, made, doubtful = self.context, dict[Op, list[Op]](), dict[Op, Match]()
        log: list[Record] = [*context.sections.get(records.SECTION, ())]
        drawn: set[tuple[RealFunction, Series | Composite]] = set()
        fits = self._fit_all()
        self.domains.tell_of_ranges()
        for match, fit in fits.items():
            op, polynomial = match.ops[0], _polynomial(fit)
            if match.power is None and match.function.jumps(self.domains.of(match)):
                message = f"{match.function.name} jumps inside its domain, where the error stays large at any degree"
                context.warn(op, message)
            with blaming(context, op, "approximate"):
                log.append(self._record(match, fit, (match.function, polynomial) not in drawn))
            drawn.add((match.function, polynomial))
            made[op] = _ops(polynomial, match.operand)
            if not self.domains.stays_within(match, polynomial.domain):
                doubtful[made[op][0]] = match
        with context.rewrite() as rewriter:
            for op in removed - made.keys():
                rewriter.erase(op)
            for op, (*earlier, last) in made.items():
                for new in earlier:
                    rewriter.insert_before(op, new)
                rewriter.supersede(op, last)
                if is_nest(nest := op.block.parent):  # Each polynomial states its own domain now.
                    rewriter.modify(nest).attrs = attributes.without(nest.attrs, *FIT_KEYS)
        if doubtful:
            self.domains.require(doubtful)
        records.publish(log, context.sections, context.summary)

    def _fit_all(self) -> dict[Match, Fit | Composite]:
        """One fit's error widens the range that the next must cover, so ranges are taken until they stand still."""
        domains, matches, fits = self.domains, self.matches, dict[Match, Fit | Composite]()
        repeats = is_nest(matches[0].ops[0].block.parent) or not _REPEATING.isdisjoint(self.context.op_names)
        for _ in range(_MOST_ROUNDS):
            earlier = dict(domains.ranges), dict(domains.room)
            fitted = {match.ops[0].results[0]: match for match in fits}
            for match in matches:
                domains.cover(match)
                if (source := fitted.get(match.operand)) and domains.is_open_to_all_of_its_domain(source):
                    domains.make_room(match, _values(_polynomial(fits[source])))
            if fits and (domains.ranges, domains.room) == earlier:
                return fits
            for match in matches:
                with blaming(self.context, match.ops[0], "approximate"):
                    fits[match] = self._fit(match)
            if len(matches) > 1 or repeats:
                domains.allow_for({match.ops[0]: fit.error for match, fit in fits.items()})
        return fits

    def _fit(self, match: Match) -> Fit | Composite:
        if match.power is not None:
            if match.power > MAX_DEGREE:
                raise Unfit(f"the exponent is past the limit of {MAX_DEGREE}")
            # A power is exact everywhere, so it gives up a domain that its operand may leave.
            stated = self.domains.stated[match]
            kept = np.isfinite(stated).all() and self.domains.stays_within(match, stated)
            return Fit(Series.of("monomial", {match.power: 1}, stated if kept else None), 0.0, True)
        domain = self.domains.of(match)
        allowed, degree = self.options.max_error, self.options.degree
        if allowed is None:
            degree = self._degree(match)
        if self.composite_relu and match.function.name == "relu" and domain[0] < 0 < domain[1]:
            return composite.relu(domain, degree or 0, math.inf if allowed is None else allowed)
        key = match.function, domain, degree
        if key not in self.fits and allowed is not None:
            limit = minimax.MAX_FIT_DEGREE if degree is None else min(degree, minimax.MAX_FIT_DEGREE)
            self.fits[key] = minimax.fit_within(match.function, domain, allowed, limit)
        elif key not in self.fits:
            self.fits[key] = minimax.fit(match.function, domain, DEFAULT_DEGREE if degree is None else degree)
        return self.fits[key]

    def _degree(self, match: Match) -> int | None:
        text = next((op.attrs["degree"] for op in stating_ops(match) if "degree" in op.attrs), None)
        degree = self.options.degree if text is None else attributes.integer(self.module.resolve(text))
        if text is not None and degree is None:
            raise Unfit(f"its degree must be an integer, not '{text[:30]}'")
        return degree

    def _record(self, match: Match, fit: Fit | Composite, draw: bool) -> Record:
        polynomial, planner = _polynomial(fit), self.planners[match.operand.type]
        stages = fit.stages if isinstance(fit, Composite) else (fit.series,)
        lowerings = [planner.lower(stage, frozenset([X])) for stage in stages]
        position, type = self.module.position(match.ops[0]), planner.circuit.arithmetic.name
        record = records.record(position, stages[0], type, planner.method, lowerings[0]._replace(error=fit.error), True)
        record |= {"function": match.function.name, "operand": match.operand.name or "a value", "lowered": False}
        record |= {"fit_error": fit.error, "minimax": isinstance(fit, Fit) and fit.minimax}
        if isinstance(fit, Composite):
            record |= {"degree": fit.degree, "stages": [stage.degree for stage in stages]}
            for key in ("depth", "products", "relinearizations"):  # The product with x is one more of each.
                record[key] = 1 + sum(getattr(each, key) for each in lowerings)
        if draw:
            x = sample_points(polynomial.domain or (-1, 1), records.curve_size(polynomial))
            exact = match.function(x)
            record["curve"] = records.curve(x, exact, polynomial.evaluate(x) - exact)
        return record


def _polynomial(fit: Fit | Composite) -> Series | Composite:
    return fit if isinstance(fit, Composite) else fit.series


def _ops(polynomial: Series | Composite, x: Value) -> list[Op]:
    if isinstance(polynomial, Series):
        return [evaluation(polynomial, x, NOWHERE)]
    ops: list[Op] = []
    for stage in polynomial.stages:
        ops.append(evaluation(stage, ops[-1].results[0] if ops else x, NOWHERE))
    return [*ops, Op("arith.mulf", [x, *ops[-1].results], [x.type])]


def _values(polynomial: Series | Composite) -> Domain:
    values = polynomial.evaluate(sample_points(polynomial.domain or (-1, 1), records.curve_size(polynomial)))
    return float(values.min()), float(values.max())
