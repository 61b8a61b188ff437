"""Polynomials for the source's functions that are close enough on the range.

`fit` is all of that, and runs none of HEIR's tools. `prepare` adds HEIR's first passes, which its fits and its packing
need.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from heirlog.driver.room import refuse_errors
from heirlog.driver.source import entry_of
from heirlog.heir import workarounds
from heirlog.heir.stages import Stages
from heirlog.heir.tools import Pipeline, StageFailure
from heirlog.ir.attributes import symbol_name
from heirlog.ir.core import NOWHERE, Module, Source
from heirlog.passes.context import Context
from heirlog.passes.loops.unroll import unroll_while_loops
from heirlog.passes.polynomial.approximate import warn_of
from heirlog.passes.polynomial.exposing import expose, inline_calls
from heirlog.passes.polynomial.extremes import Bounds
from heirlog.passes.polynomial.finding import find
from heirlog.passes.polynomial.planning import Fitter
from heirlog.passes.polynomial.search import Judge, Search
from heirlog.passes.polynomial.writing import Writer
from heirlog.polynomials.ladder import degrees_of, gap_of
from heirlog.polynomials.patterns import ROOTS
from heirlog.running.ranges.limits import NO_MODULI
from heirlog.support.errors import Diagnostic, Refusal
from heirlog.validate.checks.ranges import check_ranges
from heirlog.validate.gate.fits import USUAL_TERMS, Fit, Terms, measured_fits

_FITTED_BY_HEIR = {*ROOTS, "arith.cmpf", "linalg.softmax"}
_HEIRS_PASS = "polynomial-approximation"


@dataclass
class Prepared:
    """`fitted` computes what `program` does, if that has polynomials for functions. They cause up to `error`."""

    program: Path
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
            return Prepared(stages.save("fitted.mlir", unfitted.module), warnings=unfitted.warnings)
        fitter = Fitter(unfitted, found.matches, composite_relu, bounds(unfitted.module) if bounds else None)
        search = Search(fitter, found.removed, judge, Terms(budget, _by_entry(stages, source, inputs)))
        plan, error = search.run()
        writer = Writer(own := stages.context(unfitted.module.clone()), plan, scaled=True)
        writer.report()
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
    program, warnings = stages.save("fitted.mlir", own.module), [*unfitted.warnings, *own.warnings, *doubts]
    return Prepared(program, own.module, fits, error, warnings, own.summary, own.sections)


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


def _judged(stages: Stages, prepared: Prepared, unfitted: Context, fitted: Context, judge: Judge) -> Prepared:
    with stages.own("validate"):
        doubts = refuse_errors(check_ranges(fitted.analysis, stages.options, NO_MODULI).diagnostics)
        error = judge(unfitted.module, fitted.module, USUAL_TERMS)
        fits = measured_fits(unfitted.analysis, fitted.analysis, stages.options)
    warnings = [*prepared.warnings, *(doubt for doubt in doubts if doubt.code == "outside_domain")]
    return replace(prepared, fitted=fitted.module, fits=fits, error=error, warnings=warnings)


def prepare(stages: Stages, passes: Pipeline, source: Module, given: Path, judge: Judge) -> Prepared:
    """`given` is the source as HEIR gets it. Where HEIR's fits are too far off, ours take their place."""
    early, late = passes.cut(_HEIRS_PASS)
    if not late.passes or _FITTED_BY_HEIR.isdisjoint(op.name for op in source.walk()):
        return Prepared(_run(stages, passes, given) if passes.passes else given)
    if stages.job.fits == "heirlog":
        return _ours_for_heirs_packing(stages, passes, source, judge)
    path = _run(stages, early, given, "unfitted.mlir")
    with stages.own("prepare"):
        unfitted = stages.context(path)
    prepared, secret = Prepared(_run(stages, late, path)), unfitted.analysis.members("secret")
    if not any(op.name in _FITTED_BY_HEIR and not secret.isdisjoint(op.operands) for op in unfitted.module.walk()):
        return prepared
    try:
        with stages.own("validate"):
            fitted = stages.context(prepared.program)
        return _judged(stages, prepared, unfitted, fitted, judge)
    except Refusal as refusal:
        if refusal.diagnostic.code == "wrong_result":
            raise
        try:
            prepared = _ours_for_heirs_packing(stages, passes, source, judge)
        except StageFailure:
            raise refusal from None
    prepared.summary.append("compile: the fits are heirlog's, since HEIR's are too far off on this range")
    return prepared


def _ours_for_heirs_packing(stages: Stages, passes: Pipeline, source: Module, judge: Judge) -> Prepared:
    prepared = fit(stages, source, judge, passes.settings(_HEIRS_PASS).get("use-composite-relu") == "true")
    program = stages.context((prepared.fitted or source).clone())
    inline_calls(program, {"polynomial.eval"})  # HEIR cannot inline these.
    workarounds.avoid_unsigned_loops(program.module)
    unroll_while_loops(program.module)
    return replace(prepared, program=_run(stages, passes, program.module))


def _run(stages: Stages, passes: Pipeline, given: Path | Module, output: str = "prepared.mlir") -> Path:
    try:
        return stages.run("prepare", [passes.flag], given, output)
    except StageFailure as failure:
        if workarounds.UNKNOWN_BOUND not in failure.cause:
            raise
        return stages.run("prepare", [passes.flag, workarounds.UNVERIFIED], given, output)
