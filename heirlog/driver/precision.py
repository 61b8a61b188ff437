"""Sharing `--precision` between fits and noise, and spending the noise's share on speed. See docs/precision.md."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TypeVar

from heirlog.driver.making import Made, cheapest_plan, finish
from heirlog.driver.planning import chooses_parameters
from heirlog.heir.stages import Stages
from heirlog.ir.core import Op
from heirlog.parameters.bargains import LEAST_SCALE_BITS, at_scale, bargains
from heirlog.parameters.demands import Demands
from heirlog.passes.context import Context
from heirlog.support.errors import HeirlogError, Refusal
from heirlog.validate.gate import Imprecise

T = TypeVar("T")
FITS_SHARE = 0.8
_KEPT_FOR_OTHER_INPUTS = 1.125
"""Inputs that were not tried may find the fits somewhat further off."""
_USUAL_LOSS_BITS = 19
"""About how many bits of the scale go to noise. It only steers the plan, which is made before any noise is known."""
_MOST_TRUSTED_EXCESS = 2.0**8
"""Past this, noise may have taken a polynomial out of its domain, and no longer grows in proportion."""


def left_for_noise(precision: float, fit_error: float | None) -> float:
    return precision - _KEPT_FOR_OTHER_INPUTS * (fit_error or 0)


def advised(refusal: Refusal, precision: float | None) -> Refusal:
    """The gate and the fits know only their own shares, and the user must be told of the whole."""
    found = refusal.diagnostic
    if precision and isinstance(refusal, Imprecise):
        enough = f", such as --precision {2 * precision * refusal.excess:.1g}" * (
            refusal.excess < _MOST_TRUSTED_EXCESS**4
        )
        cause = f"--precision {precision:g} cannot be met, since {found.message}"
        return Refusal(
            replace(found, message=cause, help=f"scale the values nearer to 1, or accept more error{enough}")
        )
    if precision and found.code == "imprecise_fit" and "error" in found.help:
        help = f"fits get {FITS_SHARE:.0%} of --precision, so give {1 / FITS_SHARE:g} times the error that they need"
        return Refusal(replace(found, help=help))
    return refusal


def fastest(
    stages: Stages, forms: Sequence[Context], demands: Demands, entry: Op, allowed: float, gate: Callable[[Made], T]
) -> T | None:
    """What the gate says of the fastest parameters that it passes. None if the scale is not ours to lower, or none do.

    Only our Go has its scales traced, and only without bootstraps is its noise known at small ones.
    """
    if not stages.job.emits_go or not all(chooses_parameters(stages.job, form.module) for form in forms):
        return None
    # Samples bound every result, so the usual room for one that intervals lose track of is not needed.
    demands = demands if demands.sampled_size is None else replace(demands, headroom_bits=0)
    guess = min(max(_USUAL_LOSS_BITS - math.floor(math.log2(allowed)), LEAST_SCALE_BITS + 4), demands.scale_bits)
    try:
        packed, plan = cheapest_plan(stages, forms, at_scale(demands, guess))
    except HeirlogError:  # The usual way says what is wrong.
        return None
    if not (chooser := plan.chooser) or chooser.circuit.has("bootstrap"):
        return None
    failures: list[tuple[list[float], float]] = []
    for choice, errors in bargains(chooser.circuit, plan.demands, chooser.target, allowed):
        if any(excess * min(a / b for a, b in zip(errors, failed, strict=True)) > 1 for failed, excess in failures):
            continue
        try:
            made = finish(stages, packed, replace(plan, chooser=replace(chooser, settled=choice)), entry)
        except HeirlogError:  # Small primes lie far apart, and scales may drift further than a sum allows.
            continue
        try:
            return gate(made)
        except Imprecise as refusal:
            failures.append((errors, min(refusal.excess, _MOST_TRUSTED_EXCESS)))
    return None
