"""Polynomials for the source's functions that are close enough on the range."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from heirlog.driver.room import refuse_errors
from heirlog.driver.source import entry_of
from heirlog.heir.stages import Stages
from heirlog.ir.attributes import symbol_name
from heirlog.ir.core import NOWHERE, Module, Source
from heirlog.passes.context import Context
from heirlog.passes.polynomial.approximate import warn_of
from heirlog.passes.polynomial.domains import LeftDomain
from heirlog.passes.polynomial.exposing import expose
from heirlog.passes.polynomial.extremes import Bounds
from heirlog.passes.polynomial.finding import find
from heirlog.passes.polynomial.planning import Fitter
from heirlog.passes.polynomial.search import Judge, Search
from heirlog.passes.polynomial.writing import Writer
from heirlog.polynomials.ladder import degrees_of, gap_of
from heirlog.running.ranges.limits import NO_MODULI
from heirlog.support.errors import Diagnostic, HeirlogError
from heirlog.validate.checks.ranges import check_ranges
from heirlog.validate.gate.fits import Fit, Terms, measured_fits


@dataclass
class Prepared:
    """`fitted` is `program`, if that has polynomials for functions. They cause up to `error`."""

    program: Module
    fitted: Module | None = None
    fits: list[Fit] = field(default_factory=list)
    error: float | None = None
    warnings: list[Diagnostic] = field(default_factory=list)
    summary: list[str] = field(default_factory=list)
    sections: dict[str, Any] = field(default_factory=dict)


def fit(
    stages: Stages,
    source: Module,
    judge: Judge,
    composite_relu: bool = False,
    *,
    budget: float | None = None,
    inputs: Sequence[Sequence[Any]] | None = None,
    bounds: Bounds | None = None,
) -> Prepared:
    """The source with our fits, in the fewest levels found at which they are close enough.

    `budget` is the largest error that they may cause in an element of a result. With none, the judge's tolerance holds.
    Errors are measured on `inputs`, which are arguments of the entry function, and `bounds` gives ranges from samples.
    `source` is left as it is. If it has no function of a secret, `fitted` is None.
    """
    unfitted = stages.context(_placed_in(stages.source, source))
    with stages.own("approximate"):
        expose(unfitted, bounds)
        found = find(unfitted)
        warn_of(unfitted, found.left)
        if not found.matches:
            return Prepared(unfitted.module, warnings=unfitted.warnings)
        fitter = Fitter(unfitted, found.matches, composite_relu, bounds(unfitted.module) if bounds else None)
        terms = Terms(budget, _by_entry(stages, source, inputs))
        try:
            plan, error = (search := Search(fitter, found.removed, judge, terms)).run()
        except LeftDomain as left:
            fitter.roomy = True
            try:
                plan, error = (search := Search(fitter, found.removed, judge, terms)).run()
            except HeirlogError:
                raise left from None
        writer = Writer(own := stages.context(unfitted.module.clone()), plan, scaled=True)
        writer.report(search.seen())
        writer.write(found.removed)
    doubts = []
    if bounds is None:
        with stages.own("validate"):
            doubts = refuse_errors(check_ranges(own.analysis, stages.options, NO_MODULI).diagnostics)
    doubts = [doubt for doubt in doubts if doubt.code == "outside_domain"]
    fits = [
        Fit(match.ops[0], match.function.name, plan.domains.of(match), degrees_of(each), each.error, gap_of(each))
        for match, each in plan.fits.items()
        if match.power is None
    ]
    warnings = [*unfitted.warnings, *own.warnings, *doubts]
    return Prepared(own.module, own.module, fits, error, warnings, own.summary, own.sections)


def _by_entry(stages: Stages, source: Module, inputs: Sequence[Sequence[Any]] | None) -> dict[str, Any]:
    return {symbol_name(entry_of(source, stages.job.entry_function)): inputs} if inputs else {}


def _placed_in(text: Source, module: Module) -> Module:
    """A copy whose offsets are those of `text`, as in what `Stages.read` gives. The reader's skip the comments."""
    copy, starts = module.clone(), [0, *(match.end() for match in re.finditer("\n", text.text))]
    for op in copy.walk():
        _, line, column = module.position(op)
        op.offset = starts[line - 1] + column - 1 if line else NOWHERE
    copy.source = text
    return copy


def judged(stages: Stages, prepared: Prepared, unfitted: Context, fitted: Context, judge: Judge) -> Prepared:
    with stages.own("validate"):
        doubts = refuse_errors(check_ranges(fitted.analysis, stages.options, NO_MODULI).diagnostics)
        error = judge(unfitted.module, fitted.module, Terms())
        fits = measured_fits(unfitted.analysis, fitted.analysis, stages.options)
    warnings = [*prepared.warnings, *(doubt for doubt in doubts if doubt.code == "outside_domain")]
    return replace(prepared, fitted=fitted.module, fits=fits, error=error, warnings=warnings)
