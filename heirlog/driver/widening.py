"""The range that Go accepts when the user states none: the widest for which the parameters provably have room."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

from heirlog.analysis.relations import Analysis
from heirlog.running.ranges import value_ranges
from heirlog.running.ranges.limits import Limit
from heirlog.support.options import Options

_LARGEST = 2.0**31
_REFINEMENTS = 4


def widest(limits: Sequence[tuple[Analysis, Sequence[Limit]]], options: Options, whole: bool) -> float:
    """A size up to which arguments keep these programs within their limits, to about a tenth. It is at least 1."""

    def holds(size: float) -> bool:
        given = replace(options, input_range=(-size, size))
        bounded = ((value_ranges(analysis, given), every) for analysis, every in limits if every)
        return all(
            limit.excess(*ranges[limit.value]) <= 0
            for ranges, every in bounded
            for limit in every
            if limit.value in ranges
        )

    low, high = 1.0, 2.0
    while low < _LARGEST and holds(high):
        low, high = high, min(high * high, _LARGEST)
    return _bisected(holds, low, high, whole)


def _bisected(holds: Callable[[float], bool], low: float, high: float, whole: bool) -> float:
    for _ in range(_REFINEMENTS + max(math.ceil(math.log2(math.log2(max(high / low, 2)))), 0)):
        middle = rounded_down(math.sqrt(low * high))
        middle = max(math.floor(middle), low + 1) if whole else middle
        if not low < middle < high:
            break
        low, high = (middle, high) if holds(middle) else (low, middle)
    return low


def rounded_down(size: float) -> float:
    """To two digits."""
    unit = 10.0 ** (math.floor(math.log10(size)) - 1)
    return float(f"{math.floor(size / unit) * unit:.2g}")
