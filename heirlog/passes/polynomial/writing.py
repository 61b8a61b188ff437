"""Putting the polynomials of a plan in the place of their functions, and saying what they are."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np

from heirlog.ir import attributes, linalg, types
from heirlog.ir.core import NOWHERE, Op, Value
from heirlog.passes.context import Context
from heirlog.passes.polynomial.building import Builder
from heirlog.passes.polynomial.lowering import Planners, blaming
from heirlog.passes.polynomial.planning import Plan
from heirlog.polynomials import records
from heirlog.polynomials.arithmetic import Floats
from heirlog.polynomials.circuit import X
from heirlog.polynomials.composite import Composite
from heirlog.polynomials.ladder import Approximant, polynomial_of, stages_of
from heirlog.polynomials.minimax import Fit
from heirlog.polynomials.patterns import FIT_KEYS, Match, is_nest
from heirlog.polynomials.planner import sample_points
from heirlog.polynomials.records import Record
from heirlog.polynomials.series import Series, evaluation
from heirlog.running.interpreter.taps import twins

_PASSING = {f"arith.{name}" for name in ("addf", "subf", "negf", "extf", "truncf")}
_PASSING |= {"tensor.collapse_shape", "tensor.expand_shape", "tensor.reshape"}
_WEIGHING = {*linalg.STRUCTURED, "arith.mulf", "arith.divf", "tensor.extract_slice"}
_MOST_SCALING = 2.0**10
"""Weights that shrink by more keep too few bits, and an offset of more radii cancels too many."""


class Writer:
    """`context` holds the module of the plan, or a clone of it.

    With `scaled`, an operand that a linear layer gives is taken onto [-1, 1] by plain ops, for packing to merge.
    """

    def __init__(self, context: Context, plan: Plan, scaled: bool = False) -> None:
        self._context, (self._fits, self._domains) = context, plan
        planned = plan.domains.context
        self._twins = twins(planned.module, context.module)
        secret = planned.analysis.members("encrypted")
        self._scaled = {
            match
            for match, fit in plan.fits.items()
            if scaled and _can_scale(stages_of(fit)[0], match.operand) and _follows_a_layer(match.operand, secret)
        }

    def _stages(self, match: Match) -> list[Series]:
        first, *rest = stages_of(self._fits[match])
        return [replace(first, domain=(-1, 1)) if match in self._scaled else first, *rest]

    def write(self, removed: Iterable[Op]) -> dict[Match, Value]:
        """`removed` are the matches' ops that nothing else needs. Gives each function's new result."""
        twin, domains, doubtful, results = self._twins, self._domains, dict[Op, Match](), dict[Match, Value]()
        with self._context.rewrite() as rewriter:
            for op in set(removed) - {match.ops[0] for match in self._fits}:
                rewriter.erase(twin[op])
            for match, fit in self._fits.items():
                op, builder = twin[match.ops[0]], Builder()
                results[match] = self._build(builder, match, fit)
                for new in builder.ops[:-1]:
                    rewriter.insert_before(op, new)
                rewriter.supersede(op, builder.ops[-1])
                if is_nest(nest := op.block.parent):  # Each polynomial states its own domain now.
                    rewriter.modify(nest).attrs = attributes.without(nest.attrs, *FIT_KEYS)
                if not domains.are_sampled and not domains.stays_within(match, polynomial_of(fit).domain):
                    doubtful[next(new for new in builder.ops if new.name == "polynomial.eval")] = match
        if doubtful:
            domains.require(self._context, doubtful)
        return results

    def _build(self, builder: Builder, match: Match, fit: Approximant) -> Value:
        value = x = self._twins[match.operand]
        if match in self._scaled:
            scale, shift = stages_of(fit)[0].argument
            value = builder.op(
                "arith.mulf", builder.op("arith.addf", x, float(shift / scale)) if shift else x, float(scale)
            )
        for stage in self._stages(match):
            value = builder.add(evaluation(stage, value, NOWHERE))
        if isinstance(fit, Composite) and fit.pivot:
            at, height = fit.pivot
            value = builder.op("arith.mulf", builder.op("arith.subf", x, at) if at else x, value)
            value = builder.op("arith.addf", value, height) if height else value
        value = builder.op("arith.addf", self._twins[match.base], value) if match.base else value
        return builder.cast(value, match.ops[0].results[0].type)

    def report(self, seen: Mapping[Match, Floats] | None = None) -> None:
        """`seen` has the operands that samples gave."""
        context, planners, drawn = self._context, Planners(self._context), set[object]()
        log: list[Record] = [*context.sections.get(records.SECTION, ())]
        self._domains.tell_of_ranges(context)
        for match, fit in self._fits.items():
            op, key = match.ops[0], (match.function, polynomial_of(fit))
            if isinstance(fit, Fit) and match.power is None and match.function.jumps(self._domains.of(match)):
                message = f"{match.function.name} jumps inside its domain, where the error stays large at any degree"
                context.warn(op, message)
            with blaming(context, op, "approximate"):
                log.append(self._record(planners, match, fit, key not in drawn))
            if seen and len(operands := seen.get(match, ())):
                log[-1]["samples"] = records.histogram(operands)
            drawn.add(key)
        records.publish(log, context.sections, context.summary)

    def _record(self, planners: Planners, match: Match, fit: Approximant, draw: bool) -> Record:
        polynomial, planner, stages = polynomial_of(fit), planners[match.operand.type], stages_of(fit)
        lowerings = [planner.lower(stage, frozenset([X])) for stage in self._stages(match)]
        position, type = self._context.module.position(match.ops[0]), planner.circuit.arithmetic.name
        record = records.record(position, stages[0], type, planner.method, lowerings[0]._replace(error=fit.error), True)
        operand = "the operands' difference" if match.base else match.operand.name or "a value"
        record |= {"function": match.function.name, "operand": operand, "lowered": False}
        record |= {"fit_error": fit.error, "minimax": isinstance(fit, Fit) and fit.minimax}
        if isinstance(fit, Composite):
            record |= {"degree": fit.degree, "stages": [stage.degree for stage in stages]}
            record |= {"gap": fit.gap} if fit.gap else {}
            for key in ("depth", "products", "relinearizations"):  # A product with x is one more of each.
                record[key] = bool(fit.pivot) + sum(getattr(each, key) for each in lowerings)
        if draw:
            x = sample_points(polynomial.domain or (-1, 1), records.curve_size(polynomial))
            exact = match.function(x)
            record["curve"] = records.curve(x, exact, polynomial.evaluate(x) - exact)
        return record


def _can_scale(series: Series, x: Value) -> bool:
    scale, shift = map(float, series.argument)
    precise = types.element(x.type) in ("f32", "f64") and None not in types.shape(x.type)
    return precise and scale != 1 and bool(np.max([scale, 1 / scale, abs(shift) * 16]) <= _MOST_SCALING)


def _follows_a_layer(x: Value, secret: set[Value]) -> bool:
    """Whether weights or masks are spent on it anyway. If not, `lower-poly` can often scale it for nothing."""
    pending, seen = [x], {x}
    while pending:
        op = pending.pop().op
        if op.name in _WEIGHING and (op.regions or len(op.operands) == 1 or not secret.issuperset(op.operands)):
            return True
        new = [value for value in op.operands if op.name in _PASSING and value in secret and value not in seen]
        pending += new
        seen.update(new)
    return False
