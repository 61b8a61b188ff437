"""Whether a compiled program's values fit its parameters, and how much room its results need."""

import math
from dataclasses import replace

from heirlog.analysis.relations import Analysis
from heirlog.ir.core import Module
from heirlog.running.ranges import value_ranges
from heirlog.running.ranges.limits import NO_MODULI
from heirlog.support.errors import Diagnostic
from heirlog.support.options import Options
from heirlog.targets.parameters import SchemeParameters
from heirlog.validate.checks.ranges import check_ranges


def largest_result(analysis: Analysis, options: Options, scale_bits: int) -> float:
    """How large a number the bottom of the chain must hold; 0 if no bound is known, which the check then reports.

    Arithmetic may overflow and come back, so only what is returned or bootstrapped counts.
    """
    ranges, levels = value_ranges(analysis, options), analysis.mapping("level")
    ends = (op for op in analysis.facts.ops if op.name in ("func.return", "mgmt.bootstrap"))
    sizes = [
        max(map(abs, ranges[value])) * 2.0 ** -(scale_bits * levels.get(value, 0) * (analysis.scheme == "ckks"))
        for op in ends
        for value in op.operands
        if value in ranges
    ]
    return max(filter(math.isfinite, sizes), default=0)


def range_faults(
    managed: Analysis, fitted: Module | None, options: Options, parameters: SchemeParameters | None
) -> list[Diagnostic]:
    """Polynomials have their domains only in the `fitted` program. With no stated range, nothing is an error."""
    found = list(check_ranges(managed, options, parameters).diagnostics)
    if fitted:
        domains = check_ranges(Analysis(fitted, options), options, NO_MODULI).diagnostics
        found = [*domains, *(fault for fault in found if fault.code != "outside_domain")]
    return found if options.input_range else [replace(fault, severity="warning") for fault in found]
