"""Looking for inputs, within their range, on which a limit is broken."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from heirlog.ir import types
from heirlog.ir.arrays import Array
from heirlog.ir.core import Op
from heirlog.ir.faults import FAULTS
from heirlog.running.ranges.inputs import Input
from heirlog.running.ranges.limits import Limit
from heirlog.running.ranges.watching import Sighting, Watcher

_STEPS, _STEPS_OF_ONE_RUN = 100_000, 2_000_000
_CORNERS, _DRAWS = 8, 6
_ELEMENTS_SHOWN, _ELEMENTS_CLIMBED = 4096, 64
_INDICES, _NEAR_ZERO = (0, 3), 2.0**-20


class Trial(NamedTuple):
    """What was `seen` when the user's arguments were these `numbers`."""

    numbers: list[Array]
    seen: dict[Limit, Sighting]


def trials(watcher: Watcher, function: Op, inputs: Sequence[Input], wanted: Sequence[Limit]) -> Iterator[Trial]:
    """Runs on ends of the range and on seeded draws. The nearest miss is then improved one element at a time."""
    shapes = [each.shape for each in inputs if each.shape is not None]
    ranges = [each.range or _INDICES for each in inputs]
    if len(shapes) < len(inputs) or not np.isfinite(ranges).all():
        return

    def attempt(numbers: list[Array]) -> Trial:
        try:
            with np.errstate(all="ignore"):
                arguments = [each.argument(data) for each, data in zip(inputs, numbers, strict=True)]
        except FAULTS:
            return Trial(numbers, {})
        return Trial(numbers, watcher.run(function, arguments, _STEPS_OF_ONE_RUN))

    def score(trial: Trial) -> float:
        return max((trial.seen[limit].excess for limit in wanted if limit in trial.seen), default=-math.inf)

    def starts() -> Iterator[list[Array]]:
        yield [np.full(shape, high) for shape, (_, high) in zip(shapes, ranges, strict=True)]
        yield [np.full(shape, low) for shape, (low, _) in zip(shapes, ranges, strict=True)]
        for ends in itertools.islice(itertools.product(*ranges), 1, min(_CORNERS, 2 ** len(ranges)) - 1):
            yield list(map(np.full, shapes, ends))
        for at, (low, high) in enumerate(ranges[:_CORNERS]):
            if types.is_float(inputs[at].type) and low <= 0 <= high:  # A divisor near 0 makes any number large.
                small = _NEAR_ZERO * (high or low)
                yield list(map(np.full, shapes, [small if n == at else ends[1] for n, ends in enumerate(ranges)]))
        random = np.random.default_rng(0)
        for draw in range(2 * _DRAWS):
            # Every other draw lies inside the range. Half of those have one number for each argument.
            sizes = [shape if draw % 4 != 1 and elements <= _ELEMENTS_SHOWN else () for shape in shapes]
            parts = [random.integers(0, 17, size) / 16 if draw % 2 else random.integers(0, 2, size) for size in sizes]
            numbers = [low * (1 - part) + high * part for part, (low, high) in zip(parts, ranges, strict=True)]
            whole = [x if types.is_float(each.type) else np.rint(x) for x, each in zip(numbers, inputs, strict=True)]
            yield list(map(np.full, shapes, whole))

    elements, best, last = sum(map(math.prod, shapes)), None, watcher.steps + _STEPS
    for tried, numbers in enumerate(starts(), 1):
        yield (trial := attempt(numbers))
        best = max(best or trial, trial, key=score)
        if watcher.steps > last and tried > 1:
            return
    if elements > _ELEMENTS_CLIMBED:
        return
    places = [(index, at) for index, shape in enumerate(shapes) for at in np.ndindex(shape)]
    for (index, at), end in itertools.product(places, (0, 1)):
        if best and best.numbers[index][at] != ranges[index][end] and watcher.steps <= last:
            numbers = [np.array(data, np.float64) for data in best.numbers]
            numbers[index][at] = ranges[index][end]
            yield (trial := attempt(numbers))
            best = max(best, trial, key=score)
