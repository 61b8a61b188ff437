"""Sharing `--precision` between fits and noise, and spending the noise's share on speed. See docs/precision.md."""

import heapq
import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np

from heirlog.driver.fitting import Prepared
from heirlog.driver.making import Made, cheapest_plan, finish
from heirlog.driver.packing import Packed, packed
from heirlog.driver.planning import chooses_parameters
from heirlog.driver.validation import Validated, Validation
from heirlog.heir.stages import Stages
from heirlog.ir.core import Op
from heirlog.parameters.bargains import LEAST_SCALE_BITS, Bargain, at_scale, bargains
from heirlog.parameters.demands import Demands
from heirlog.passes.polynomial.search import Unmet
from heirlog.support.errors import HeirlogError, Refusal
from heirlog.targets.security import SECURE_BITS
from heirlog.validate.gate import Imprecise

FITS_SHARE = 0.8
_USUAL_LOSS_BITS, _LUCKY_BITS = 19, 4
"""About how many bits of the scale go to noise, or how many fewer. They only steer plans, which come before noise."""
_FOR_THE_NEXT_TRY, _FOR_MORE_NOISE, _ROUNDINGS, _USELESS = 1.2, 8, 2, 1e30
"""A precision that is offered leaves room for other inputs, and for the source's own rounding in noise's share."""
_MOST_TRUSTED_EXCESS = 2.0**8
"""Past this, noise may have taken a polynomial out of its domain, and no longer grows in proportion."""


def advised(refusal: Refusal, gate: Validation) -> Refusal:
    """The gate and the fits know only their own shares, and the user must be told of the whole."""
    found, precision = refusal.diagnostic, gate.precision
    if not precision:
        return refusal
    if isinstance(refusal, Imprecise):
        trusted, help = refusal.excess < _MOST_TRUSTED_EXCESS**4, "scale the values nearer to 1, or accept more error"
        enough = _FOR_MORE_NOISE * precision * refusal.excess if trusted else math.inf
    elif isinstance(refusal, Unmet):
        help = "narrow the domains with --samples FILE, or " * (not gate.samples) + found.help
        enough = max(refusal.least / FITS_SHARE, precision) * _FOR_THE_NEXT_TRY
    elif found.code == "imprecise":
        help, enough = found.help, precision
    else:
        return refusal
    enough = max(enough, _ROUNDINGS * gate.rounding)
    help += f", such as --precision {_rounded_up(enough):g}" if enough < _USELESS else ""
    return Refusal(replace(found, message=f"--precision {precision:g} cannot be met, since {found.message}", help=help))


def _rounded_up(number: float) -> float:
    """To two digits."""
    unit = 10.0 ** (math.floor(math.log10(number)) - 1)
    return math.ceil(number / unit) * unit


class _Way:
    """One packing with its plan. It remembers how far off the parameters were that it has been tried with."""

    def __init__(self, stages: Stages, packing: Packed, demands: Demands) -> None:
        self._stages, self.packing = stages, packing
        self._form, self.plan = cheapest_plan(stages, packing.forms, replace(demands, slots=packing.slots))
        self._failures: list[tuple[list[float], float]] = []

    def offers(self, allowed: float) -> Iterator[tuple[Bargain, "_Way"]]:
        if (chooser := self.plan.chooser) and not chooser.circuit.has("bootstrap"):
            yield from ((each, self) for each in bargains(chooser.circuit, self.plan.demands, chooser.target, allowed))

    def tried(self, offer: Bargain, entry: Op, gate: Callable[[Made], Validated]) -> Validated | None:
        """Noise is linear in its sources, so an offer is not run unless one of those has shrunk by enough."""
        if any(excess * min(np.divide(offer.errors, failed)) > 1 for failed, excess in self._failures):
            return None
        assert self.plan.chooser
        plan = replace(self.plan, chooser=replace(self.plan.chooser, settled=offer.choice))
        try:
            made = finish(self._stages, self._form, plan, entry)
        except HeirlogError:  # Small primes lie far apart, and scales may drift further than a sum allows.
            return None
        try:
            return gate(made)
        except Imprecise as refusal:
            self._failures.append((offer.errors, min(refusal.excess, _MOST_TRUSTED_EXCESS)))
            return None


def fastest(
    stages: Stages, packing: Packed, demands: Demands, prepared: Prepared, gate: Validation
) -> tuple[Packed, Validated] | None:
    """The fastest code that the gate passes. None if the scale is not ours to lower, or none passes.

    Only our Go has its scales traced, and only without bootstraps is its noise known at small ones.
    """
    allowed, job = gate.allowed(prepared), stages.job
    if not (allowed and job.emits_go and all(chooses_parameters(job, form.module) for form in packing.forms)):
        return None
    guess = min(max(_USUAL_LOSS_BITS - math.floor(math.log2(allowed)), LEAST_SCALE_BITS + 4), demands.scale_bits)
    # Samples bound every result, so the usual room for one that intervals lose track of is not needed.
    demands = at_scale(demands if demands.sampled_size is None else replace(demands, headroom_bits=0), guess)
    ways: list[_Way] = []
    with suppress(HeirlogError):  # The usual way says what is wrong.
        ways.append(_Way(stages, packing, demands))
        # The packing spread itself over the ring that the usual scale needs.
        while not gate.admitted.packed and _may_halve(ways[-1], guess - _LUCKY_BITS):
            narrower = packed(stages, gate.admitted, prepared, demands, ring_size=ways[-1].packing.slots)
            if narrower.slots >= ways[-1].packing.slots:
                break
            ways.append(_Way(stages, narrower, demands))
    for offer, way in heapq.merge(*(way.offers(allowed) for way in ways), key=lambda pair: pair[0].choice.microseconds):
        if validated := way.tried(offer, gate.admitted.functions[0], partial(gate.of_output, prepared=prepared)):
            return way.packing, validated
    return None


def _may_halve(way: _Way, scale_bits: int) -> bool:
    """Whether a ring with half of its slots might carry its levels, with a prime below them and one in P."""
    return SECURE_BITS.get(way.packing.slots.bit_length() - 1, 0) >= scale_bits * (way.plan.levels + 2)
