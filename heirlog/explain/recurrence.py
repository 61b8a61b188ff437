"""The longest paths to a loop's carried values after any number of its trips."""

from collections.abc import Iterable, Mapping
from math import inf

from heirlog.ir.core import Value

Paths = Mapping[Value | None, float]
"""The most products on a path from each carried value or parameter, and under None from anywhere else."""
Transfer = Mapping[Value, Paths]
FRESH: Paths = {None: 0}


def longest(steps: Iterable[tuple[Paths, float]]) -> Paths:
    merged: dict[Value | None, float] = {None: 0}
    for paths, added in steps:
        for start, length in paths.items():
            total = length + added if length < inf > added else inf
            if total > merged.get(start, -1):
                merged[start] = total
    return merged


def through(paths: Paths, transfer: Transfer) -> Paths:
    """`paths`, extended backwards along `transfer`."""
    return longest((transfer.get(start, {start: 0}) if start else FRESH, length) for start, length in paths.items())


def after(trip: Transfer, inits: Transfer, times: int) -> Transfer:
    """The carried values after exactly `times` trips."""
    from heirlog.explain import max_plus

    # What a trip reads from outside the loop is a row that never changes.
    outside: dict[Value | None, Paths] = {
        start: {start: 0} for paths in (FRESH, *trip.values()) for start in paths if start not in trip
    }
    steps = outside | {value: longest([(paths, 0)]) for value, paths in trip.items()}
    first = outside | {value: longest([(inits[value], 0)]) for value in trip}
    found = max_plus.repeated(steps, first, times)
    return {value: found[value] for value in trip}


def deepest(trip: Transfer, inits: Transfer, times: int | None) -> Transfer:
    """The deepest of at most `times` trips, or of any number."""
    optional = {value: longest([(paths, 0), ({value: 0}, 0)]) for value, paths in trip.items()}
    if times is None:
        # A longest path then leads to one unbounded edge and on from it, and neither part repeats a value.
        return after(_unbounded_cycles(optional), inits, 2 * len(trip))
    return after(optional, inits, times)


def _unbounded_cycles(trip: Transfer) -> Transfer:
    """A product that lies on a cycle can be taken again and again."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    index: dict[Value | None, int] = {value: number for number, value in enumerate(trip)}
    edges = [(index[value], index[start]) for value, paths in trip.items() for start in paths if start in index]
    graph = coo_array(([1] * len(edges), tuple(zip(*edges, strict=True))), shape=(len(trip), len(trip)))
    cycle = dict(zip(index, connected_components(graph, connection="strong")[1].tolist(), strict=True))
    return {
        value: {
            start: inf if length and cycle.get(start) == cycle[value] else length for start, length in paths.items()
        }
        for value, paths in trip.items()
    }
