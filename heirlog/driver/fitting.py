"""Polynomials for the source's functions that are close enough on the range."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

from heirlog.driver.room import refuse_errors
from heirlog.heir.stages import Stages
from heirlog.ir.core import NOWHERE, Module, Source
from heirlog.passes.context import Context
from heirlog.passes.polynomial.approximate import approximate
from heirlog.passes.polynomial.exposing import expose
from heirlog.polynomials import composite
from heirlog.polynomials.patterns import ROOTS
from heirlog.polynomials.records import SECTION, Record
from heirlog.running.ranges.limits import NO_MODULI
from heirlog.support.errors import Diagnostic, Position, Refusal
from heirlog.validate.checks.ranges import check_ranges
from heirlog.validate.gate.fits import Fit, measured_fits

_MOST_DEGREE = 127
Judge = Callable[[Module, Module], float]
"""From a program before and after its fits to the largest error that they cause. It raises if that is too large."""
Degrees = dict[tuple[int, int], int]
"""By the line and column of a function."""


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


def fit(stages: Stages, source: Module, judge: Judge, composite_relu: bool = False) -> Prepared:
    """The source with our fits. The worst take twice the degree, and so one more level, until it is close enough.

    `source` is left as it is. If it has no function of a secret, `fitted` is None.
    """
    unfitted, degrees = stages.context(_placed_in(stages.source, source)), Degrees()
    with stages.own("approximate"):
        expose(unfitted)
    while True:
        own = _approximated(stages, unfitted.module, degrees, composite_relu)
        prepared = Prepared(own.module, None, [], None, own.warnings, own.summary, own.sections)
        records = own.sections.get(SECTION, [])
        try:
            return judged(stages, prepared, unfitted, own, judge) if records else prepared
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


def judged(stages: Stages, prepared: Prepared, unfitted: Context, fitted: Context, judge: Judge) -> Prepared:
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
