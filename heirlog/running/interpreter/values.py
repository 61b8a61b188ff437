"""The values of a run: as its caller gets them, and as `tensor.insert` updates them in place."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from heirlog.ir import types
from heirlog.ir.arrays import Array, dtype


def exported(data: Any, type: str) -> Any:
    array = np.array(data, dtype(type))
    return array if types.is_shaped(type) else array[()]


def fits(shape: Sequence[int], type: str) -> bool:
    wanted = types.shape(type)
    return len(shape) == len(wanted) and all(size in (None, found) for size, found in zip(wanted, shape, strict=True))


class Version:
    """A tensor made by `tensor.insert`, so that a loop which fills one element a trip does not copy it each trip.

    The newest version owns the array and the next insertion writes in place. An older one keeps what was overwritten.
    `room` counts the insertions left before a copy: an old version that a loop holds keeps all up to then alive.
    """

    __slots__ = ("array", "index", "newer", "overwritten", "room")
    index: tuple[int, ...]
    overwritten: Any

    def __init__(self, array: Array, room: int | None = None) -> None:
        self.array = array
        self.newer: Version | None = None
        self.room = 1000 + array.size // 256 if room is None else room

    def insert(self, index: tuple[int, ...], element: Any) -> "Version":
        if self.newer or not self.room:
            newest = Version(self.read().copy())
        else:
            newest = self.newer = Version(self.array, self.room - 1)
            self.index, self.overwritten = index, self.array[index]
        newest.array[index] = element
        return newest

    def peek(self) -> Array:
        """The contents, good until the next insertion."""
        if self.newer:
            changes, version = [], self
            while version.newer:
                changes.append(version)
                version = version.newer
            array = version.array.copy()
            for change in reversed(changes):
                array[change.index] = change.overwritten
            # Older versions are rebuilt from this array from now on, so it must stay as it is.
            self.array, self.newer, self.room = array, None, 0
        return self.array

    def read(self) -> Array:
        array = self.peek()
        self.room = 0
        return array


def settled(data: Any) -> Any:
    return data.read() if isinstance(data, Version) else data
