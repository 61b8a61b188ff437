"""Times Lattigo's ops and our runtime's tasks by ring size and level, and writes that as a target file."""

import platform
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from statistics import median

import numpy as np
from scipy.optimize import nnls

from heirlog.backends.lattigo.toolchain import go_module, lattigo_version
from heirlog.targets import FORMAT, KERNEL_ROWS, PRICED, RUNTIME_ROWS, kernels
from heirlog.targets.prices import MEASURED_SPECIAL_PRIMES, SHAPES

Timings = Mapping[tuple[str, int, int], float]
"""Microseconds by role, level and variant: the degree of the operand or series, or the number of the transform."""

# Diagonals and the log of the ratio of baby to giant steps, chosen so that the steps' costs can be told apart.
_TRANSFORMS = (((0, 1), -1), ((0, 1, 2, 3), 0), (tuple(range(64)), 0), (tuple(range(16)), 4), ((0, 1, 4, 8, 12), 0))
_Sample = tuple[Mapping[str, int], int, float]
"""The steps that an op takes by the rows that price them, its level, and its time."""


def calibrate(
    schemes: Sequence[str], ring_sizes: Sequence[int], top_level: int, rounds: int, progress: Callable[[str], None]
) -> str:
    """A target that accepts what `lattigo` does, with this machine's costs."""
    lines = [
        f"# Written by heirlog calibrate: Lattigo {lattigo_version()} on {platform.machine()}.",
        f"# Microseconds by level, with two key-switching primes; fitted to the best of {rounds} rounds.",
        f"format = {FORMAT}",
        'base = "lattigo"',
    ]
    transforms = [{"diagonals": diagonals, "logRatio": ratio} for diagonals, ratio in _TRANSFORMS]
    with go_module(progress) as module:
        binary = module.build("calibrate")
        for scheme in schemes:
            measured = {}
            for size in ring_sizes:
                request = {"scheme": scheme, "logN": size.bit_length() - 1, "topLevel": top_level, "rounds": rounds}
                samples: dict[tuple[str, int, int], list[float]] = defaultdict(list)
                progress(f"make {scheme} keys at ring size {size}")
                for trial in module.run(binary, {**request, "transforms": transforms}):
                    times = samples[trial["role"], trial["level"], trial["variant"]]
                    times.append(1e6 * trial["seconds"])
                    progress(f"time {scheme} at ring size {size}, round {len(times)} of {rounds}")
                measured[size] = {key: min(times) for key, times in samples.items()}
            lines += _section(scheme, measured, top_level)
    return "\n".join(lines) + "\n"


def _section(scheme: str, measured: Mapping[int, Timings], top_level: int) -> list[str]:
    ratios = [
        time / max(timings[role, level, 1], 1)
        for timings in measured.values()
        for (role, level, degree), time in timings.items()
        if degree == 2 and role in ("add", "mul_plain")
    ]
    lines = ["", f"[{scheme}]", f"quadratic_factor = {max(1.0, median(ratios)):.2f}"]
    for size, timings in measured.items():
        rows = _rows(timings, size, top_level)
        lines += ["", f"[{scheme}.rings.{size}]", *(f"{role} = {list(map(round, row))}" for role, row in rows.items())]
    return lines


def _rows(timings: Timings, ring_size: int, top_level: int) -> dict[str, list[float]]:
    """Each row is fitted to all its timings, so that one disturbed timing cannot make a higher level look cheaper."""
    samples: dict[str, list[_Sample]] = defaultdict(list)
    for (role, level, variant), time in timings.items():
        if role == "linear_transform":
            diagonals, ratio = _TRANSFORMS[variant]
            samples[role].append((kernels.transform_steps(diagonals, ring_size // 2, ratio), level, time))
        elif role == "chebyshev" and variant > 1:
            samples[role].append(({role: kernels.series_products(variant)}, level, time))
        elif role in PRICED + RUNTIME_ROWS and variant == (2 if role == "relinearize" else 1):
            samples[role].append(({role: 1}, level, time))
    rows: dict[str, list[float]] = {}
    for role in filter(samples.__contains__, PRICED + KERNEL_ROWS + RUNTIME_ROWS):
        rows |= _fit(samples[role], top_level)
    rows["modreduce"][0] = 0
    if bootstrap := timings.get(("bootstrap", top_level, 1)):
        rows["bootstrap"] = [bootstrap] * (top_level + 1)
    return rows


def _work(row: str, level: int) -> list[float]:
    """What a row's time is a sum of. One with no known shape has a constant, the primes, and their square."""
    return [SHAPES[row](level + 1, MEASURED_SPECIAL_PRIMES)] if row in SHAPES else [1, level + 1, (level + 1) ** 2]


def _fit(samples: Sequence[_Sample], top_level: int) -> dict[str, list[float]]:
    names = list(samples[0][0])
    equations = [
        [times * part / max(time, 1) for row, times in steps.items() for part in _work(row, level)]
        for steps, level, time in samples
    ]
    weights = nnls(equations, np.ones(len(samples)), maxiter=10_000)[0].reshape(len(names), -1)
    levels = range(top_level + 1)
    return {
        row: [float(each @ _work(row, level)) for level in levels] for row, each in zip(names, weights, strict=True)
    }
