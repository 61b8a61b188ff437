"""Choosing one candidate layout for each group of tensors, for the least time in all."""

import time
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from heirlog.solvers.elimination import CostTable, minimise


class Conversion(NamedTuple):
    """What it costs to compute group `target` from group `source`, with a row for each candidate of the source.

    An infinite cost rules a pair out. The first candidates of all groups must go together.
    """

    source: int
    target: int
    costs: NDArray[np.float64]


class Choice(NamedTuple):
    """If `optimal`, no other choice among the candidates costs less."""

    candidates: list[int]
    cost: float
    optimal: bool


def choose(own: Sequence[NDArray[np.float64]], conversions: Iterable[Conversion], seconds: float) -> Choice:
    """`own` has what each candidate of each group costs by itself."""
    tables: list[CostTable] = [((group,), costs) for group, costs in enumerate(own)]
    for source, target, costs in conversions:
        if source == target:
            tables.append(((source,), costs.diagonal()))
        else:
            tables.append(((source, target), costs) if source < target else ((target, source), costs.T))

    def total(chosen: Sequence[int]) -> float:
        return float(sum(costs[tuple(chosen[group] for group in scope)] for scope, costs in tables))

    least = minimise([len(costs) for costs in own], tables, time.monotonic() + seconds)
    # On a wide graph elimination only guesses, and may even guess a pair that is ruled out.
    best = min(least.values, [0] * len(own), key=total)
    return Choice(best, total(best), least.exact or total(best) <= least.bound)
