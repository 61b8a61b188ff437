"""Minimising a sum of tables by variable elimination: exact on narrow graphs, and a lower bound on wide ones."""

import heapq
import time
from collections.abc import Iterable, Sequence
from math import prod
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

CostTable = tuple[tuple[int, ...], NDArray[np.float64]]
"""Variables in rising order, and a cost for each choice of their values, with one axis for each."""

_MOST_CELLS, _MOST_CELLS_IF_WIDE, _CELLS_IN_ALL = 2_000_000, 2_000, 1_500_000_000
_MOST_VARIABLES = 32  # the axes that NumPy allows
_SHARE_WORTH_GUESSING = 0.02


class Minimum(NamedTuple):
    """No choice costs less than `bound`. If `exact`, `values` cost just that."""

    values: list[int]
    bound: float
    exact: bool


def is_very_wide(count: int, edges: Iterable[tuple[int, int]]) -> bool:
    """Whether many variables would have so many neighbours that `minimise` could only guess. It needs no tables."""
    neighbours: list[set[int]] = [set() for _ in range(count)]
    for first, second in edges:
        if first != second:
            neighbours[first].add(second)
            neighbours[second].add(first)
    for most in range(1, _MOST_VARIABLES):
        waiting = [variable for variable, near in enumerate(neighbours) if 0 < len(near) <= most]
        for variable in waiting:
            if len(near := neighbours[variable]) <= most:
                neighbours[variable] = set()
                for other in near:
                    neighbours[other] |= near
                    neighbours[other] -= {variable, other}
                waiting += near
        if not any(neighbours):
            return False
    return sum(map(bool, neighbours)) > _SHARE_WORTH_GUESSING * count


def minimise(sizes: Sequence[int], tables: Sequence[CostTable], deadline: float) -> Minimum:
    """Variables go in the order of their fewest neighbours.

    Where a variable's tables together would be too large, they are minimised in several groups, as if each had its own
    copy of it. That can only lower the sum, and the values read back are then a guess.
    """
    buckets: list[dict[tuple[int, ...], NDArray[np.float64]]] = [{} for _ in sizes]
    neighbours: list[set[int]] = [set() for _ in sizes]

    def add(scope: tuple[int, ...], costs: NDArray[np.float64]) -> None:
        if (earlier := buckets[scope[0]].get(scope)) is not None:
            costs = costs + earlier
        for variable in scope:
            buckets[variable][scope] = costs
            if earlier is None:
                neighbours[variable].update(scope)

    # A variable with one value is no choice, and would only tie its neighbours together.
    bound, exact, cells_left = 0.0, True, _CELLS_IN_ALL
    for scope, costs in tables:
        if free := tuple([variable for variable in scope if sizes[variable] > 1]):
            add(free, costs if free == scope else costs.squeeze())
        else:
            bound += costs.item()
    # An entry is a degree and a variable in one number, which compares much faster than a pair.
    count, queued = len(sizes), list(map(len, neighbours))
    queue, order = sorted(degree * count + variable for variable, degree in enumerate(queued) if degree), []
    while queue:
        degree, variable = divmod(heapq.heappop(queue), count)
        if degree != queued[variable]:
            continue
        queued[variable] = -1
        order.append(variable)
        bucket, near = buckets[variable], neighbours[variable]
        near.discard(variable)
        roomy = exact and cells_left > 0 and time.monotonic() < deadline
        groups = _groups(bucket, sizes, _MOST_CELLS if roomy else _MOST_CELLS_IF_WIDE)
        exact &= len(groups) <= 1
        for scope in bucket:
            for other in scope:
                if other != variable:
                    del buckets[other][scope]
        for other in near:
            neighbours[other].discard(variable)
        for union, scopes in groups:
            total: Any = None
            for scope in scopes:
                costs = bucket[scope]
                if scope != union:
                    costs = costs.reshape([sizes[other] if other in scope else 1 for other in union])
                total = costs if total is None else total + costs
            cells_left -= total.size
            at = union.index(variable)
            if rest := union[:at] + union[at + 1 :]:
                add(rest, np.minimum.reduce(total, at))
            else:
                bound += float(total.min())
        for other in near:
            if -1 != queued[other] != (degree := len(neighbours[other])):
                queued[other] = degree
                heapq.heappush(queue, degree * count + other)
    values = [0] * len(sizes)
    for variable in reversed(order):
        rows = [
            costs[tuple(slice(None) if other == variable else values[other] for other in scope)]
            for scope, costs in buckets[variable].items()
        ]
        if rows:
            values[variable] = int(sum(rows[1:], rows[0]).argmin())
    return Minimum(values, bound, exact)


def _groups(
    scopes: dict[tuple[int, ...], Any], sizes: Sequence[int], most_cells: int
) -> list[tuple[tuple[int, ...], list[tuple[int, ...]]]]:
    """The scopes in groups, each with its union. A scope always joins a group whose union holds it."""
    union = tuple(sorted(set().union(*scopes)))
    if len(union) < _MOST_VARIABLES and prod([sizes[variable] for variable in union]) <= most_cells:
        return [(union, list(scopes))] if scopes else []
    groups: list[tuple[set[int], list[tuple[int, ...]]]] = []
    for scope in sorted(scopes, key=len, reverse=True):
        for variables, members in groups[-8:]:
            joined = variables.union(scope)
            if joined == variables or (len(joined) < 8 and prod([sizes[other] for other in joined]) <= most_cells):
                variables |= joined
                members.append(scope)
                break
        else:
            groups.append((set(scope), [scope]))
    return [(tuple(sorted(variables)), members) for variables, members in groups]
