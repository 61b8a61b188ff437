"""How NumPy holds the values of each type.

A scalar integer is a Python int and a scalar float a NumPy scalar. A tensor or memref is an array; integer elements
are int64, or Python ints above 64 bits. Integers are kept signed and wrapped to their width, and an `i1` is 0 or 1.
"""

import math
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from heirlog.ir import types
from heirlog.ir.faults import Fault
from heirlog.ir.integers import wrap

Array = NDArray[Any]
Function = Callable[..., Any]
MAX_ELEMENTS = 1 << 27
MAX_INTEGER_BITS = 4096
_FLOATS = {"f16": np.float16, "f32": np.float32, "f64": np.float64}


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
    return (lambda array: array) if bits == 64 and types.is_shaped(type) else partial(wrap, bits=bits)


def held(data: Any, type: str) -> Any:
    """Numbers as a value of `type` holds them. Integers are wrapped and floats rounded."""
    if types.is_float(type):
        array = np.asarray(data, dtype(type))
        return array if types.is_shaped(type) else array[()]
    bits = width(type)
    if not types.is_shaped(type):
        return wrap(int(data), bits)
    array = np.asarray(data)
    if array.dtype.kind in "ib" and dtype(type) is not object:
        return np.asarray(wrapper(type)(array.astype(np.int64)))
    return np.asarray(np.frompyfunc(lambda number: wrap(int(number), bits), 1, 1)(array), dtype(type))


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
