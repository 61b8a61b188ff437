"""Measures SEAL's ops at each level, and writes what it finds as a target file."""

import platform
import random
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from statistics import median

import numpy as np
from scipy.optimize import isotonic_regression

from heirlog.backends.seal.backend import Backend, Execution
from heirlog.backends.seal.circuit import Gate
from heirlog.backends.seal.library import seal
from heirlog.backends.seal.parameters import Chain, batching_prime
from heirlog.support.errors import HeirlogError
from heirlog.targets import FORMAT, PRICED
from heirlog.targets.primes import MAX_PRIME_BITS
from heirlog.targets.security import SECURE_BITS

Timings = Mapping[tuple[str, int, int], float]
"""Microseconds by role, level and operand degree."""

_PRIME_BITS = 40
_ALSO_QUADRATIC = ("add", "mul_plain", "modreduce")


def calibrate(
    schemes: Sequence[str], ring_size: int, top_level: int | None, rounds: int, progress: Callable[[str], None]
) -> str:
    chains = [calibration_chain(scheme, ring_size, top_level) for scheme in schemes]
    return target_file([(chain, measure(chain, rounds, progress)) for chain in chains], rounds)


def calibration_chain(scheme: str, ring_size: int, top_level: int | None) -> Chain:
    """Primes for levels 0 to `top_level`; by default as many as are secure, up to level 7."""
    most = (SECURE_BITS.get(ring_size.bit_length() - 1, 0) - 2 * MAX_PRIME_BITS) // _PRIME_BITS
    if top_level is not None and top_level > most:
        raise HeirlogError(f"ring size {ring_size} is secure up to level {most}", help="give a larger --ring-size")
    primes = (MAX_PRIME_BITS, *[_PRIME_BITS] * (top_level or min(most, 7)))
    return Chain(scheme, ring_size, primes, 0 if scheme == "ckks" else batching_prime(ring_size), 0, _PRIME_BITS)


def measure(chain: Chain, rounds: int, progress: Callable[[str], None]) -> Timings:
    """Median CPU time over rounds, each of which runs every op once in a new order."""
    backend, slots = Backend(chain, [1]), np.arange(1.0, 17)
    trials = []
    for level in range(len(chain.prime_bits)):
        gate = Gate("encrypt", (), slots, level, 1, 1, False)
        linear = backend.apply(gate, [], Execution())
        if chain.scheme == "ckks":
            # Small enough for every product to fit in the last prime. Time does not depend on the scale.
            linear.scale(2.0**10)
        quadratic = backend.apply(gate._replace(role="mul"), [linear, linear], Execution())
        for role in PRICED:
            for degree in (1, 2) if role in _ALSO_QUADRATIC else (2 if role == "relinearize" else 1,):
                operands = [linear if degree == 1 else quadratic] * (2 if role in ("add", "mul") else 1)
                if level or role != "modreduce":
                    trial = gate._replace(role=role, data=1 if role == "rotate" else slots)
                    trials.append(((role, level, degree), trial, operands))
    samples, order = defaultdict(list), random.Random(0)
    for done in range(rounds):
        progress(f"time {chain.scheme} on SEAL, round {done + 1} of {rounds}")
        order.shuffle(trials)
        for key, trial, operands in trials:
            backend.apply(trial, operands, execution := Execution())
            samples[key].append(1e6 * execution.evaluation_seconds)
    return {key: median(times) for key, times in samples.items()}


def target_file(measured: Sequence[tuple[Chain, Timings]], rounds: int) -> str:
    """A target that accepts what `seal` does, with these costs."""
    lines = [
        f"# Written by heirlog calibrate: SEAL {seal.__version__} on {platform.machine()}.",
        f"# Microseconds of CPU time by level, at ring size {measured[0][0].ring_size}; medians of {rounds} rounds.",
        f"format = {FORMAT}",
        'base = "seal"',
    ]
    for chain, timings in measured:
        ratios = [
            time / max(timings[role, level, 1], 1)
            for (role, level, degree), time in timings.items()
            if degree == 2 and role in _ALSO_QUADRATIC
        ]
        lines += ["", f"[{chain.scheme}]", f"quadratic_factor = {max(1.0, median(ratios)):.2f}"]
        lines += ["", f"[{chain.scheme}.costs]"]
        for role in PRICED:
            degree = 2 if role == "relinearize" else 1
            times = [timings.get((role, level, degree), 0) for level in range(len(chain.prime_bits))]
            # One more prime is never less work. A cost that fell by noise would have plans keep to a higher level.
            lines.append(f"{role} = {[round(time) for time in isotonic_regression(times).x]}")
    return "\n".join(lines) + "\n"
