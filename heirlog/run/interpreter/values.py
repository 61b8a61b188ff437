"""How values are held while a program runs.

A scalar integer is a Python int and a scalar float a NumPy scalar. A tensor or memref is an array; integer elements
are int64, or Python ints above 64 bits. Integers are kept signed and wrapped to their width, and an `i1` is 0 or 1.
"""

import math
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from heirlog.ir import types

Array = NDArray[Any]
Function = Callable[..., Any]
MAX_ELEMENTS = 1 << 27
MAX_INTEGER_BITS = 4096
_FLOATS = {"f16": np.float16, "f32": np.float32, "f64": np.float64}


class Fault(Exception):
    """The op that is running cannot go on. The machine adds its line."""


@lru_cache(maxsize=1024)
def dtype(type: str) -> Any:
    bits = types.integer_bits(type)
    if bits and bits <= MAX_INTEGER_BITS:
        return np.int64 if bits <= 64 else object
    if types.element(type) not in _FLOATS:
        raise Fault(f"values of type {types.element(type)} cannot be run")
    return _FLOATS[types.element(type)]


@lru_cache(maxsize=1024)
def width(type: str) -> int:
    if dtype(type) not in (np.int64, object):
        raise Fault(f"expected an integer type, found {type}")
    return types.integer_bits(type) or 0


@lru_cache(maxsize=1024)
def wrapper(type: str) -> Function:
    """The function that wraps integers to the width of `type`."""
    bits = width(type)
    half, mask = 1 << bits - 1, (1 << bits) - 1
    if bits == 1:
        return lambda number: number & 1
    if bits == 64 and types.is_shaped(type):
        return lambda array: array
    return lambda number: (number + half & mask) - half


def held(data: Any, type: str) -> Any:
    """Numbers as a value of `type` holds them. Integers are wrapped and floats rounded."""
    if types.is_float(type):
        array = np.asarray(data, dtype(type))
        return array if types.is_shaped(type) else array[()]
    wrap = wrapper(types.element(type))
    if not types.is_shaped(type):
        return wrap(int(data))
    array = np.asarray(data)
    if array.dtype.kind in "ib" and dtype(type) is not object:
        return np.asarray(wrapper(type)(array.astype(np.int64)))
    return np.asarray(np.frompyfunc(lambda number: wrap(int(number)), 1, 1)(array), dtype(type))


def exported(data: Any, type: str) -> Any:
    array = np.array(data, dtype(type))
    return array if types.is_shaped(type) else array[()]


def sized(type: str, dynamic: Sequence[int] = ()) -> tuple[int, ...]:
    """The shape of `type`, with these sizes for its dynamic dimensions."""
    if types.shape(type).count(None) != len(dynamic):
        raise Fault(f"{type} needs {types.shape(type).count(None)} dynamic sizes, not {len(dynamic)}")
    sizes = iter(dynamic)
    return limited([next(sizes) if size is None else size for size in types.shape(type)])


def limited(shape: Sequence[int]) -> tuple[int, ...]:
    """`shape`, if a tensor may have it."""
    if min(shape, default=0) < 0:
        raise Fault(f"a dimension has the negative size {min(shape)}")
    if math.prod(shape) > MAX_ELEMENTS:
        raise Fault(f"a tensor has more elements than the limit of {MAX_ELEMENTS}")
    return tuple(shape)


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
