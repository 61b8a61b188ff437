"""The longest paths after any number of a loop's trips. One trip is a matrix over (max, +).

Squaring that matrix is cubic in the carried values. So trips are followed one by one until the lengths grow steadily,
and then leapt over. Only a loop that does not settle soon is squared.
"""

from collections.abc import Iterable, Mapping
from math import inf

from heirlog.ir.core import Value

Paths = Mapping[Value | None, float]
"""The most products on a path from each carried value or parameter, and under None from anywhere else."""
Transfer = Mapping[Value, Paths]
FRESH: Paths = {None: 0}
_TRIPS_PER_VALUE, _SPARE_TRIPS = 12, 200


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
    walk = _Walk(trip, inits, times)
    span = 1
    while walk.left and walk.followed < _TRIPS_PER_VALUE * len(trip) + _SPARE_TRIPS:
        if not walk.seek_period(span):
            span *= 2
    return _compose(_power(trip, walk.left), walk.state) if walk.left else walk.state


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


def _compose(outer: Transfer, inner: Transfer) -> Transfer:
    return {value: through(paths, inner) for value, paths in outer.items()}


def _power(transfer: Transfer, times: int) -> Transfer:
    result: Transfer = {value: {value: 0} for value in transfer}
    for bit in f"{times:b}":
        result = _compose(result, result)
        if bit == "1":
            result = _compose(result, transfer)
    return result


def _gain(old: Transfer, new: Transfer) -> Transfer | None:
    """How much each length grew. None if a path appeared or vanished, or became or ceased to be unbounded."""
    gain: dict[Value, Paths] = {}
    for value, paths in new.items():
        before = old[value]
        if before.keys() != paths.keys() or any((before[start] == inf) != (paths[start] == inf) for start in paths):
            return None
        gain[value] = {start: length - before[start] if length < inf else 0 for start, length in paths.items()}
    return gain


def _grown(state: Transfer, gain: Transfer, times: int) -> Transfer:
    return {
        value: {start: length + times * gain[value][start] for start, length in paths.items()}
        for value, paths in state.items()
    }


class _Walk:
    """`state` has `left` trips to go. `followed` counts the trips that were computed, for it or on trial."""

    def __init__(self, trip: Transfer, state: Transfer, left: int) -> None:
        self.trip, self.state, self.left, self.followed = trip, state, left, 0

    def follow(self, state: Transfer, times: int) -> Transfer:
        self.followed += times
        for _ in range(times):
            state = _compose(self.trip, state)
        return state

    def seek_period(self, span: int) -> bool:
        """Go on for up to `span` trips after the next, and leap if one of them gains what that one did."""
        anchor, pace = self.state, None
        for period in range(min(span + 1, self.left)):
            following = self.follow(self.state, 1)
            gain = _gain(self.state, following)
            if period and gain is not None and gain == pace and self.leap(anchor, period):
                return True
            pace = pace if period else gain
            self.state, self.left = following, self.left - 1
        return False

    def leap(self, anchor: Transfer, period: int) -> bool:
        """`period` trips led from `anchor` to the state: repeat their gain for as long as that is proved right.

        Each length after a period is a convex function of how often the gain was added before it. So if the gain
        repeats at 0, 1 and `rounds` additions, it does at all between.
        """

        def repeats(rounds: int) -> bool:
            return self.follow(_grown(anchor, gain, rounds), period) == _grown(anchor, gain, rounds + 1)

        rounds, found = self.left // period, _gain(anchor, self.state)
        if rounds < 2 or found is None:
            return False
        gain = found
        if not repeats(1):
            return False
        while rounds > 1 and not repeats(rounds):
            rounds //= 2
        self.state, self.left = _grown(self.state, gain, rounds), self.left - rounds * period
        return True
