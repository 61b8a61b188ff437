"""A layout: which element each slot of each ciphertext holds."""

from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from heirlog.ir.arrays import Array

ZERO, JUNK = -1, -2
"""What a slot with no element holds."""


def power_of_two(least: int) -> int:
    return 1 << max(int(least) - 1, 0).bit_length()


@dataclass(eq=False)
class Layout:
    """`cells` has a row for each ciphertext. Its width is a power of two, and it repeats until the slots are full.

    The rest are hints. An element's copies are best read `step` slots apart. A weighted sum is best spread over the
    slots that `fold` adds up: so many, so far apart. The rows come in runs of `roll[0]` vectors, each of `roll[1]`
    rows and like the last one rotated by `step`.
    """

    cells: Array
    step: int = 1
    fold: tuple[int, int] | None = None
    roll: tuple[int, int] | None = None
    _sorted: dict[int, tuple[Array, Array]] = field(default_factory=dict, init=False, repr=False)

    def __post_init__(self) -> None:
        self.cells = self.cells.astype(np.int32, copy=False)
        while not (self.fold or self.roll) and (half := self.width // 2):
            if (self.cells[:, :half] != self.cells[:, half:]).any():
                break
            self.cells = self.cells[:, :half]

    @classmethod
    def at(cls, places: Array, slots: int, least: int = 1) -> "Layout":
        """Element N at `places[N]` of one long vector, which is cut into ciphertexts of at most so many slots."""
        width = min(power_of_two(max(least, places.max() + 1)), slots)
        rows, row = np.unique(places.ravel() // width, return_inverse=True)
        cells = np.full((len(rows), width), ZERO)
        cells[row, places.ravel() % width] = np.arange(places.size)
        return cls(cells)

    @property
    def rows(self) -> int:
        return len(self.cells)

    @property
    def width(self) -> int:
        return int(self.cells.shape[1])

    @cached_property
    def key(self) -> Hashable:
        return self.width, self.cells.tobytes(), self.step, self.fold

    @cached_property
    def used(self) -> Array:
        """The places that hold an element, counted through all rows."""
        return np.flatnonzero(self.cells >= 0)

    @cached_property
    def is_clean(self) -> bool:
        return not (self.cells == JUNK).any()

    def padded(self, filler: int) -> "Layout":
        """With this in every unused slot."""
        return replace(self, cells=np.where(self.cells < 0, filler, self.cells))

    @cached_property
    def _firsts(self) -> Array:
        firsts = np.full(self.cells.max() + 2, -1)
        firsts[self.cells.ravel()[self.used[::-1]]] = self.used[::-1]
        return firsts

    @cached_property
    def has_copies(self) -> bool:
        return bool((self._firsts >= 0).sum() < len(self.used))

    def first(self, elements: Array) -> Array:
        """The first place of each, or -1."""
        return np.asarray(self._firsts[np.minimum(elements, len(self._firsts) - 1)])

    def nearest(self, elements: Array, rows: Array, slots: Array, period: int) -> Array:
        """The place of each element that the least rotation brings to its slot, counting modulo `period`. Or -1."""
        places = self.first(elements)
        if not self.has_copies:
            return places

        def keys(elements: Array, slots: Array) -> Array:
            return np.asarray((elements.astype(np.int64) * self.step + slots % self.step) * period + slots)

        if period not in self._sorted:
            own = keys(self.cells.ravel()[self.used], self.used % period)
            order = np.argsort(own, kind="stable")
            self._sorted[period] = np.append(own[order], np.iinfo(np.int64).max), np.append(self.used[order], -1)
        (own, where), wanted = self._sorted[period], keys(elements, slots % period)
        found, start = np.searchsorted(own, wanted), wanted - slots % period
        behind = own[found] >= start + period
        found[behind] = np.searchsorted(own, start[behind])
        places = np.where(own[found] < start + period, where[found], places)
        if self.rows > 1 and period == self.width:
            same = rows % self.rows * period + slots % period
            places = np.where(self.cells.ravel()[same] == elements, same, places)
        return np.asarray(places)
