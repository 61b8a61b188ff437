"""CKKS parameters at any scale, the fastest first, for a caller that can test whether they are precise enough.

Time follows from the ring and the numbers of primes alone, so each such shape gets the scale at which it errs least.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from heirlog.analysis.noise_bounds import bounds_for, centred_key_switch, lattigo_model
from heirlog.parameters import ckks
from heirlog.parameters.circuit import Circuit
from heirlog.parameters.demands import LEAST_BITS_OVER_RING, Choice, Demands
from heirlog.targets import Target
from heirlog.targets.parameters import SchemeParameters
from heirlog.targets.prices import Prices
from heirlog.targets.primes import MAX_SPECIAL_BITS
from heirlog.targets.security import Ring

LEAST_SCALE_BITS, MOST_SCALE_BITS = 22, 58
_DEVIATIONS = 16
"""Of a slot's error, in the noise model's bounds."""


class Bargain(NamedTuple):
    """`errors` are the deviations that a rounding and each kind of key switch add to a slot."""

    choice: Choice
    errors: list[float]


def at_scale(demands: Demands, bits: int) -> Demands:
    return replace(demands, scale_bits=bits, first_bits=bits)


def bargains(circuit: Circuit, demands: Demands, target: Target, allowed: float) -> Iterator[Bargain]:
    """For a circuit with no bootstrap. Those whose every rounding errs by more than is `allowed` are left out."""
    errors_of, shapes = partial(_errors, circuit, demands, ckks.key_switches(circuit)), []
    for ring in ckks.rings(demands, bootstraps=False):
        for count in demands.special_counts(circuit.top + 2):
            by_length: dict[int, list[SchemeParameters]] = {}
            for bits in range(max(LEAST_SCALE_BITS, ring.log_n + LEAST_BITS_OVER_RING + 2), MOST_SCALE_BITS + 1):
                if sketch := _sketch(circuit, at_scale(demands, bits), ring, count):
                    by_length.setdefault(len(sketch.q), []).append(sketch)
            for length, sketches in by_length.items():
                spare = length - circuit.top - 1
                work = {(row, level + spare, degree): runs for (row, level, degree), runs in circuit.work.items()}
                shapes.append((float(Prices(target, ring.ring_size, count).total(work)), spare, ring, sketches))
    for time, spare, ring, sketches in sorted(shapes, key=lambda shape: shape[0]):
        hopeful = (each for each in sketches if errors_of(each)[0] <= allowed)
        ranked = sorted(hopeful, key=lambda each: max(errors_of(each)))
        # Primes that lie just above their size may not fit where the sketch does.
        made = (ckks.fitted(circuit, at_scale(demands, s.log_scale), ring, len(s.p), s.log_scale) for s in ranked)
        if found := next(filter(None, made), None):
            yield Bargain(Choice(found, time, spare), errors_of(found))


def _sketch(circuit: Circuit, demands: Demands, ring: SchemeParameters, count: int) -> SchemeParameters | None:
    """With powers of two for primes."""
    sizes = [*ckks.bottom_bits(demands, demands.scale_bits), *[demands.scale_bits] * circuit.top]
    special = min(MAX_SPECIAL_BITS, int(Ring("evaluation", ring.log_n, 0).limit - sum(sizes)) // count)
    if special < ring.log_n + ring.conjugate_invariant + LEAST_BITS_OVER_RING or count > len(sizes):
        return None
    return replace(ring, q=tuple(1 << bits for bits in sizes), p=(1 << special,) * count, log_scale=demands.scale_bits)


def _errors(
    circuit: Circuit, demands: Demands, switches: list[tuple[int, bool]], chosen: SchemeParameters
) -> list[float]:
    bounds, spare = bounds_for(lattigo_model("ckks", chosen)), len(chosen.q) - circuit.top - 1
    rounding = bounds.rounding(1)
    # As the gate will count it, which is more closely with samples.
    switch = bounds.key_switch if demands.sampled_size is None else partial(centred_key_switch, bounds)
    switching = (max(switch(level + spare, not raised), rounding) for level, raised in switches)
    # Decoding takes the mean of a slot's copies.
    part = 1 / (_DEVIATIONS * math.sqrt(max(1, chosen.slots // demands.slots)))
    return [part * float(error) for error in (rounding, *switching)]
