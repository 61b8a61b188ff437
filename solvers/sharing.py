"""Sharing out a limited number of units by local search."""

from collections.abc import Callable, Sequence
from functools import cache

_FULL_EXCHANGE_UP_TO = 6
_LEAST_GAIN = 0.01


def share_out(
    limit: int,
    ranges: Sequence[range],
    weights: Sequence[int],
    start: Sequence[float],
    score: Callable[[Sequence[int]], float],
) -> tuple[int, ...] | None:
    """Sizes from `ranges`, whose weighted sum is within `limit`, with a high score. None if there are none.

    From `start`, it takes away where that hurts least or adds where that helps most, and then tries exchanges.
    """
    if not all(ranges) or sum(weight * sizes[0] for weight, sizes in zip(weights, ranges, strict=True)) > limit:
        return None
    scored, places = cache(score), range(len(ranges))

    def room(sizes: Sequence[int]) -> int:
        return limit - sum(weight * size for weight, size in zip(weights, sizes, strict=True))

    def clipped(place: int, size: float) -> int:
        return min(max(round(size), ranges[place][0]), ranges[place][-1])

    def moved(sizes: tuple[int, ...], place: int, step: int) -> tuple[int, ...]:
        return (*sizes[:place], clipped(place, sizes[place] + step), *sizes[place + 1 :])

    sizes = tuple(map(clipped, places, start))
    while (excess := -room(sizes)) > 0:
        smaller = (moved(sizes, place, -max(1, excess // (4 * weights[place]))) for place in places)
        sizes = max((other for other in smaller if other != sizes), key=scored)
    # What is plainly spare goes to all alike, which is far quicker than to ask where each unit helps most.
    while (step := room(sizes) // sum(weights)) and (
        wider := tuple(clipped(p, sizes[p] + step) for p in places)
    ) != sizes:
        sizes = wider
    while True:
        others = [moved(sizes, place, max(1, room(sizes) // (2 * weights[place]))) for place in places]
        donors = places if len(places) <= _FULL_EXCHANGE_UP_TO else places[:1]
        for donor in donors:
            for place in places:
                others.append(moved(moved(sizes, donor, -weights[place]), place, weights[donor]))
        best = max((other for other in others if room(other) >= 0), key=scored, default=sizes)
        if scored(best) < scored(sizes) + _LEAST_GAIN:
            return sizes
        sizes = best
