"""HEIR's first passes, and polynomials for the source's functions that are close enough on the range."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from heirlog.driver.room import refuse_errors
from heirlog.heir import workarounds
from heirlog.heir.stages import Stages
from heirlog.heir.tools import Pipeline, StageFailure
from heirlog.ir.core import Module
from heirlog.passes.context import Context
from heirlog.passes.registry import PASSES
from heirlog.polynomials.functions import BINARY, UNARY
from heirlog.polynomials.records import SECTION
from heirlog.running.ranges.limits import NO_MODULI
from heirlog.support.errors import Diagnostic, Position, Refusal
from heirlog.validate.checks.ranges import check_ranges
from heirlog.validate.gate.fits import Fit, measured_fits

_FITTED = {*UNARY, *BINARY, "arith.select", "arith.cmpf", "linalg.softmax"}
_MOST_DEGREE = 127
Judge = Callable[[Module, Module], float]
"""From a program before and after its fits to the largest error that they cause. It raises if that is too large."""


@dataclass
class Prepared:
    """`fitted` is `program` as read, if it has polynomials in place of functions. They cause up to `error`."""

    program: Path
    fitted: Module | None = None
    fits: list[Fit] = field(default_factory=list)
    error: float | None = None
    warnings: list[Diagnostic] = field(default_factory=list)
    summary: list[str] = field(default_factory=list)
    sections: dict[str, Any] = field(default_factory=dict)


def prepare(stages: Stages, passes: Pipeline, source: Module, given: Path, judge: Judge) -> Prepared:
    """`given` is the source as HEIR gets it. Where HEIR's fits are too far off, ours take their place."""
    early, late = passes.cut("polynomial-approximation")
    if not late.passes or _FITTED.isdisjoint(op.name for op in source.walk()):
        return Prepared(_run(stages, passes, given) if passes.passes else given)
    path = _run(stages, early, given, "unfitted.mlir")
    with stages.own("prepare"):
        unfitted = stages.context(path)
    secret = unfitted.analysis.members("secret")
    if not any(op.name in _FITTED and not secret.isdisjoint(op.operands) for op in unfitted.module.walk()):
        return Prepared(_run(stages, late, path))
    fitter = _Fitter(stages, late, unfitted, judge)
    if stages.job.fits == "heirlog":
        return fitter.ours()
    try:
        return fitter.judged(Prepared(_run(stages, late, path)))
    except Refusal as refusal:
        if refusal.diagnostic.code == "wrong_result":
            raise
        prepared = fitter.ours(refusal)
    prepared.summary.append("compile: the fits are heirlog's, since HEIR's are too far off on this range")
    return prepared


def _run(stages: Stages, passes: Pipeline, given: Path | Module, output: str = "prepared.mlir") -> Path:
    try:
        return stages.run("prepare", [passes.flag], given, output)
    except StageFailure as failure:
        if workarounds.UNKNOWN_BOUND not in failure.cause:
            raise
        return stages.run("prepare", [passes.flag, workarounds.UNVERIFIED], given, output)


@dataclass(frozen=True)
class _Fitter:
    stages: Stages
    passes: Pipeline
    unfitted: Context
    judge: Judge

    def judged(self, prepared: Prepared, fitted: Context | None = None) -> Prepared:
        options = self.stages.options
        with self.stages.own("validate"):
            fitted = fitted or self.stages.context(prepared.program)
            doubts = refuse_errors(check_ranges(fitted.analysis, options, NO_MODULI).diagnostics)
            error = self.judge(self.unfitted.module, fitted.module)
            fits = measured_fits(self.unfitted.analysis, fitted.analysis, options)
        warnings = [*prepared.warnings, *(doubt for doubt in doubts if doubt.code == "outside_domain")]
        return replace(prepared, fitted=fitted.module, fits=fits, error=error, warnings=warnings)

    def ours(self, earlier: Refusal | None = None) -> Prepared:
        """The worst fits take twice the degree, and so one more level, until the results are close enough."""
        stages, degrees = self.stages, dict[tuple[int, int], int]()
        while True:
            own = Context(self.unfitted.module.clone(), replace(stages.options, passes=("approximate",)))
            with own.rewrite() as rewriter:
                for op in own.module.walk():
                    if degree := op.name in _FITTED and degrees.get(own.module.position(op)[1:]):
                        rewriter.modify(op).attrs = {**op.attrs, "degree": f"{degree} : i32"}
            try:
                with stages.own("approximate"):
                    PASSES["approximate"].run(own)
            except StageFailure:
                if earlier:
                    raise earlier from None
                raise
            try:
                judged = self.judged(Prepared(Path(), None, [], None, own.warnings, own.summary, own.sections), own)
                return replace(judged, program=_run(stages, self.passes, own.module))
            except Refusal as refusal:
                fits = [record for record in own.sections.get(SECTION, ()) if record["fit_error"]]
                worst = max(fits, key=lambda record: record["fit_error"], default=None)
                if refusal.diagnostic.code != "imprecise_fit" or worst is None:
                    raise
                coarse = [each for each in fits if each["degree"] < _MOST_DEGREE - 1]
                if stages.options.max_error or worst not in coarse:
                    raise _with_fit(refusal, own.module, worst) from None
            for each in coarse:
                if each["fit_error"] >= worst["fit_error"] / 4:
                    place = each["line"], each["column"]
                    degrees[place] = (1 << (max(each["degree"], degrees.get(place, 0), 5) + 1).bit_length()) - 1


def _with_fit(refusal: Refusal, module: Module, record: dict[str, Any]) -> Refusal:
    """The refusal, at the fit that is furthest off."""
    low, high = record["domain"]
    message = f"{record['function']} on [{low:g}, {high:g}] is off by {record['fit_error']:.2g}"
    message += f" at degree {record['degree']}: {refusal.diagnostic.message}"
    position = Position(module.source.name, record["line"], record["column"])
    return Refusal(replace(refusal.diagnostic, message=message, position=position))
