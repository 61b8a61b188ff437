"""Polynomials for the source's functions that are close enough on the range.

`fit` is all of that, and runs none of HEIR's tools. `prepare` adds HEIR's first passes, which its fits and its packing
need.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from heirlog.driver.room import refuse_errors
from heirlog.heir import workarounds
from heirlog.heir.stages import Stages
from heirlog.heir.tools import Pipeline, StageFailure
from heirlog.ir.core import NOWHERE, Module, Source
from heirlog.passes.context import Context
from heirlog.passes.loops.unroll import unroll_while_loops
from heirlog.passes.polynomial.approximate import approximate
from heirlog.passes.polynomial.exposing import expose, inline_calls
from heirlog.polynomials import composite
from heirlog.polynomials.patterns import ROOTS
from heirlog.polynomials.records import SECTION, Record
from heirlog.running.ranges.limits import NO_MODULI
from heirlog.support.errors import Diagnostic, Position, Refusal
from heirlog.validate.checks.ranges import check_ranges
from heirlog.validate.gate.fits import Fit, measured_fits

_FITTED_BY_HEIR = {*ROOTS, "arith.cmpf", "linalg.softmax"}
_HEIRS_PASS = "polynomial-approximation"
_MOST_DEGREE = 127
Judge = Callable[[Module, Module], float]
"""From a program before and after its fits to the largest error that they cause. It raises if that is too large."""
Degrees = dict[tuple[int, int], int]
"""By the line and column of a function."""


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


def fit(stages: Stages, source: Module, judge: Judge, composite_relu: bool = False) -> Prepared:
    """The source with our fits. The worst take twice the degree, and so one more level, until it is close enough.

    `source` is left as it is. If it has no function of a secret, `fitted` is None.
    """
    unfitted, degrees = stages.context(_placed_in(stages.source, source)), Degrees()
    with stages.own("approximate"):
        expose(unfitted)
    while True:
        own = _approximated(stages, unfitted.module, degrees, composite_relu)
        prepared = Prepared(Path(), None, [], None, own.warnings, own.summary, own.sections)
        records = own.sections.get(SECTION, [])
        try:
            prepared = _judged(stages, prepared, unfitted, own, judge) if records else prepared
            return replace(prepared, program=stages.save("fitted.mlir", own.module))
        except Refusal as refusal:
            inexact = [record for record in records if record["fit_error"]]
            worst = max(inexact, key=lambda record: record["fit_error"], default=None)
            if refusal.diagnostic.code != "imprecise_fit" or worst is None:
                raise
            if stages.options.max_error or not _can_rise(worst, degrees):
                raise _with_fit(refusal, own.module, worst) from None
        rising = [each for each in inexact if each["fit_error"] >= worst["fit_error"] / 4 and _can_rise(each, degrees)]
        degrees |= {_place(each): (1 << (_degree(each, degrees) + 1).bit_length()) - 1 for each in rising}


def _placed_in(text: Source, module: Module) -> Module:
    """A copy whose offsets are those of `text`, as in what `Stages.read` gives. The reader's skip the comments."""
    copy, starts = module.clone(), [0, *(match.end() for match in re.finditer("\n", text.text))]
    for op in copy.walk():
        _, line, column = module.position(op)
        op.offset = starts[line - 1] + column - 1 if line else NOWHERE
    copy.source = text
    return copy


def _approximated(stages: Stages, unfitted: Module, degrees: Degrees, composite_relu: bool) -> Context:
    own = stages.context(unfitted.clone())
    with stages.own("approximate"):
        if degrees:
            with own.rewrite() as rewriter:
                for op in own.module.walk():
                    if degree := op.name in ROOTS and degrees.get(own.module.position(op)[1:]):
                        rewriter.modify(op).attrs = {**op.attrs, "degree": f"{degree} : i32"}
        approximate(own, composite_relu)
    return own


def _judged(stages: Stages, prepared: Prepared, unfitted: Context, fitted: Context, judge: Judge) -> Prepared:
    with stages.own("validate"):
        doubts = refuse_errors(check_ranges(fitted.analysis, stages.options, NO_MODULI).diagnostics)
        error = judge(unfitted.module, fitted.module)
        fits = measured_fits(unfitted.analysis, fitted.analysis, stages.options)
    warnings = [*prepared.warnings, *(doubt for doubt in doubts if doubt.code == "outside_domain")]
    return replace(prepared, fitted=fitted.module, fits=fits, error=error, warnings=warnings)


def _place(record: Record) -> tuple[int, int]:
    return record["line"], record["column"]


def _degree(record: Record, degrees: Degrees) -> int:
    """What was asked for, since a fit may have dropped terms."""
    return max(int(record["degree"]), degrees.get(_place(record), 0), 5)


def _can_rise(record: Record, degrees: Degrees) -> bool:
    return _degree(record, degrees) < (composite.MOST_DEGREE if "stages" in record else _MOST_DEGREE - 1)


def _with_fit(refusal: Refusal, module: Module, record: Record) -> Refusal:
    """The refusal, at the fit that is furthest off."""
    low, high = record["domain"]
    message = f"{record['function']} on [{low:g}, {high:g}] is off by {record['fit_error']:.2g}"
    message += f" at degree {record['degree']}: {refusal.diagnostic.message}"
    position = Position(module.source.name, *_place(record))
    return Refusal(replace(refusal.diagnostic, message=message, position=position))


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
