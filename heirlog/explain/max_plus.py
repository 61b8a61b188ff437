"""A high power of a matrix over (max, +), applied to another.

Squaring fills a sparse matrix. So it is applied step by step until the lengths grow steadily, and the other steps are
leapt over. Only a matrix that does not settle soon is squared.
"""

from collections import defaultdict
from collections.abc import Hashable, Mapping
from math import inf
from typing import TypeVar

import numpy as np

from heirlog.ir.arrays import Array

Key = TypeVar("Key", bound=Hashable)
_Layers = list[tuple[Array, Array, Array]]
"""Rows, columns and lengths of a sparse matrix's entries, with no row twice in one layer."""
_STEPS_PER_ROW, _SPARE_STEPS = 12, 200


def repeated(
    step: Mapping[Key, Mapping[Key, float]], first: Mapping[Key, Mapping[Key, float]], times: int
) -> dict[Key, dict[Key, float]]:
    """`first` after `times` steps. Both have the same rows, and lengths are whole numbers from 0, or `inf`."""
    rows, columns = list(step), list(dict.fromkeys(key for row in first.values() for key in row))
    most_added, most_given = (
        max((int(length) for row in matrix.values() for length in row.values() if length < inf), default=0)
        for matrix in (step, first)
    )
    lengths = _Lengths(most_given + (times + 1) * (most_added + 1))
    matrix, state = lengths.matrix(step, rows, rows), lengths.matrix(first, rows, columns)
    walk, span = _Walk(lengths, lengths.layers(matrix), state, times), 1
    while walk.left and walk.followed < _STEPS_PER_ROW * len(rows) + _SPARE_STEPS:
        if not walk.seek_period(span):
            span *= 2
    state = walk.state
    for place in range(walk.left.bit_length()):
        matrix = lengths.product(lengths.layers(matrix), matrix) if place else matrix
        state = lengths.product(lengths.layers(matrix), state) if walk.left >> place & 1 else state
    return {
        key: {start: inf if n == lengths.unbounded else n for start, n in zip(columns, row, strict=True) if n >= 0}
        for key, row in zip(rows, state.tolist(), strict=True)
    }


class _Lengths:
    """Exact lengths as integers. `unbounded` is above every finite one, and `absent` stays negative in any sum."""

    def __init__(self, unbounded: int) -> None:
        self.unbounded, self.absent = unbounded, -2 * unbounded
        self._dtype = np.int64 if unbounded < 1 << 60 else object

    def matrix(self, entries: Mapping[Key, Mapping[Key, float]], rows: list[Key], columns: list[Key]) -> Array:
        matrix = np.full((len(rows), len(columns)), self.absent, self._dtype)
        places = {key: place for place, key in enumerate(columns)}
        for row, key in zip(matrix, rows, strict=True):
            for start, length in entries[key].items():
                row[places[start]] = min(length, self.unbounded)
        return matrix

    def layers(self, matrix: Array) -> _Layers:
        places = defaultdict(list)
        for row, entries in enumerate(matrix):
            for layer, column in enumerate(np.flatnonzero(entries >= 0).tolist()):
                places[layer].append((row, column))
        return [(rows, columns, matrix[rows, columns, None]) for rows, columns in map(np.transpose, places.values())]

    def product(self, layers: _Layers, state: Array) -> Array:
        result = np.full_like(state, self.absent)
        for rows, columns, added in layers:
            result[rows] = np.maximum(result[rows], state[columns] + added)
        result[result < 0] = self.absent
        result[result > self.unbounded] = self.unbounded
        return result

    def gain(self, old: Array, new: Array) -> Array | None:
        """How much each length grew. None if a path appeared or vanished, or became or ceased to be unbounded."""
        alike = np.array_equal(old < 0, new < 0) and np.array_equal(old < self.unbounded, new < self.unbounded)
        return new - old if alike else None


class _Walk:
    """`state` has `left` steps to go. `followed` counts the steps that were computed, for it or on trial."""

    def __init__(self, lengths: _Lengths, step: _Layers, state: Array, left: int) -> None:
        self.lengths, self.step, self.state, self.left, self.followed = lengths, step, state, left, 0

    def follow(self, state: Array, times: int) -> Array:
        self.followed += times
        for _ in range(times):
            state = self.lengths.product(self.step, state)
        return state

    def seek_period(self, span: int) -> bool:
        """Go on for up to `span` steps after the next, and leap if one of them gains what that one did."""
        anchor, pace = self.state, None
        for period in range(min(span + 1, self.left)):
            following = self.follow(self.state, 1)
            gain = self.lengths.gain(self.state, following)
            if gain is not None and pace is not None and np.array_equal(gain, pace) and self.leap(anchor, period):
                return True
            pace = pace if period else gain
            self.state, self.left = following, self.left - 1
        return False

    def leap(self, anchor: Array, period: int) -> bool:
        """`period` steps led from `anchor` to the state: repeat their gain for as long as that is proved right.

        Each length after a period is a convex function of how often the gain was added before it. So if the gain
        repeats at 0, 1 and `rounds` additions, it does at all between.
        """

        def repeats(rounds: int) -> bool:
            start, end = anchor + rounds * gain, anchor + (rounds + 1) * gain
            return self.lengths.gain(anchor, end) is not None and np.array_equal(self.follow(start, period), end)

        if (found := self.lengths.gain(anchor, self.state)) is None:
            return False
        gain, rounds = found, self.left // period
        if fastest := int(abs(gain).max()):
            rounds = min(rounds, self.lengths.unbounded // fastest)
        if rounds < 2 or not repeats(1):
            return False
        while rounds > 1 and not repeats(rounds):
            rounds //= 2
        self.state, self.left = self.state + rounds * gain, self.left - rounds * period
        return True
