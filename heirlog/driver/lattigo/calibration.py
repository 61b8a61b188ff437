"""Measures Lattigo's ops by ring size and level, and writes what it finds as a target file."""

import platform
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from statistics import median

from scipy.optimize import nnls

from heirlog.driver.lattigo import kernels
from heirlog.driver.lattigo.toolchain import go_module, lattigo_version
from heirlog.targets import FORMAT, KERNEL_ROWS, PRICED

Timings = Mapping[tuple[str, int, int], float]
"""Microseconds by role, level and variant: the degree of the operand or series, or the number of the transform."""

# Diagonals and the log of the ratio of baby to giant steps, chosen so that the steps' costs can be told apart.
_TRANSFORMS = (((0, 1), -1), ((0, 1, 2, 3), 0), (tuple(range(16)), 0), (tuple(range(8)), 2), ((0, 1, 4, 8, 12), 0))
_TRANSFORM_ROWS = ("linear_transform", "baby_step", "giant_step", "diagonal")


def calibrate(
    schemes: Sequence[str], ring_sizes: Sequence[int], top_level: int, rounds: int, progress: Callable[[str], None]
) -> str:
    """A target that accepts what `lattigo` does, with this machine's costs."""
    lines = [
        f"# Written by heirlog calibrate: Lattigo {lattigo_version()} on {platform.machine()}.",
        f"# Microseconds of processor time by level, with two key-switching primes; medians of {rounds} rounds.",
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
                samples = defaultdict(list)
                progress(f"make {scheme} keys at ring size {size}")
                for trial in module.run(binary, {**request, "transforms": transforms}):
                    times = samples[trial["role"], trial["level"], trial["variant"]]
                    times.append(1e6 * trial["seconds"])
                    progress(f"time {scheme} at ring size {size}, round {len(times)} of {rounds}")
                measured[size] = {key: median(times) for key, times in samples.items()}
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
        levels = [_costs(timings, level, top_level, size) for level in range(top_level + 1)]
        lines += ["", f"[{scheme}.rings.{size}]"]
        for role in PRICED + (KERNEL_ROWS if scheme == "ckks" else ()):
            lines.append(f"{role} = {[round(costs.get(role, 0)) for costs in levels]}")
    return lines


def _costs(timings: Timings, level: int, top_level: int, ring_size: int) -> dict[str, float]:
    costs = {role: timings.get((role, level, 2 if role == "relinearize" else 1), 0) for role in PRICED}
    costs["bootstrap"] = timings.get(("bootstrap", top_level, 1), 0)
    for (role, at, degree), time in timings.items():
        if (role, at) == ("chebyshev", level):
            costs[role] = time / kernels.series_products(degree)
    if ("linear_transform", level, 0) in timings:
        steps = [kernels.transform_steps(diagonals, ring_size // 2, ratio) for diagonals, ratio in _TRANSFORMS]
        times = [timings["linear_transform", level, number] for number in range(len(_TRANSFORMS))]
        fitted = nnls([[step[row] for row in _TRANSFORM_ROWS] for step in steps], times)[0]
        costs |= zip(_TRANSFORM_ROWS, fitted, strict=True)
    return costs
