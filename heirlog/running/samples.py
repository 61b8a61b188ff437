"""A user's sample inputs, from a .npy or .npz file or from arrays, checked against a function's arguments."""

import math
import os
import warnings
import zipfile
import zlib
from collections.abc import Mapping, Sequence
from tokenize import TokenError
from typing import Any

import numpy as np

from heirlog.ir import types
from heirlog.ir.arrays import Array, dtype
from heirlog.ir.core import Op, Value
from heirlog.ir.faults import Fault
from heirlog.support.errors import HeirlogError, Position, printable
from heirlog.support.limits import MAX_FILE_BYTES

_SAVING = "save numbers with numpy.save, or with numpy.savez for several arguments, one sample along the first axis"
_MAGIC = (b"\x93NUMPY", b"PK\x03\x04", b"PK\x05\x06")
_DAMAGE = (ValueError, EOFError, MemoryError, OverflowError, RuntimeError, TokenError, zipfile.BadZipFile, zlib.error)


def read_samples(given: Any, function: Op) -> list[Array]:
    """For each argument an array of its type and shape, with the samples along a new first axis."""
    is_file = isinstance(given, str | os.PathLike)
    arguments, name = function.regions[0].args, printable(os.fsdecode(given)) if is_file else "samples"
    try:
        arrays = _by_argument(_loaded(given) if is_file else given, arguments)
        columns = [_column(index, *pair) for index, pair in enumerate(zip(arrays, arguments, strict=True))]
        if len(counts := set(map(len, columns))) > 1:
            raise Fault(f"the arguments have different numbers of samples: {', '.join(map(str, sorted(counts)))}")
    except Fault as fault:
        raise HeirlogError(str(fault), Position(name), _SAVING * is_file) from None
    return columns


def axes_mistaken(given: Sequence[int], wanted: Sequence[int]) -> str:
    """Elements may come in any shape, but for the right axes in another order, as with channels last."""
    first, second = ([size for size in shape if size != 1] for shape in (given, wanted))
    if first == second or sorted(first) != sorted(second):
        return ""
    return f"has shape {tuple(given)}, where {tuple(wanted)} is needed: transpose it, or give it flat"


def _loaded(path: Any) -> Any:
    try:
        with open(path, "rb") as stream, warnings.catch_warnings(action="ignore"):
            if not (start := stream.read(6)).startswith(_MAGIC):
                raise Fault("this is not a .npy or .npz file" if start else "the file is empty")
            _limit(stream.seek(0, os.SEEK_END))
            stream.seek(0)
            if isinstance(loaded := np.load(stream, allow_pickle=False), np.ndarray):
                return loaded
            _limit(sum(member.file_size for member in loaded.zip.infolist()))
            return dict(loaded)
    except OSError as fault:
        raise Fault(f"cannot read it: {fault.strerror or fault}") from None
    except _DAMAGE as fault:
        pickled = "allow_pickle" in str(fault)
        raise Fault("it holds pickled objects, which are never loaded" if pickled else "the file is damaged") from None


def _limit(size: int) -> None:
    if size > MAX_FILE_BYTES:
        raise Fault(f"the samples are larger than the limit of {MAX_FILE_BYTES >> 20} MiB")


def _by_argument(given: Any, arguments: list[Value]) -> list[Any]:
    """Arrays go by the arguments' names or numbers if all have those, and else in their order."""
    if isinstance(given, Mapping):
        numbers = range(len(arguments))
        spellings = [[value.name[1:] for value in arguments], *([f"{s}{n}" for n in numbers] for s in ("arg", "arr_"))]
        arrays = [given[key] for key in next((keys for keys in spellings if {*keys} == {*given}), given)]
    else:
        arrays = list(given) if isinstance(given, list | tuple) and (len(arguments) > 1 or len(given) == 1) else [given]
    if len(arrays) != len(arguments):
        raise Fault(
            f"each argument needs one array: the function has {len(arguments)}, and the samples have {len(arrays)}"
        )
    return arrays


def _column(index: int, given: Any, argument: Value) -> Array:
    type = types.plain_of(argument.type)
    what, bits = f"argument {index} ({argument.name}: {type})", types.integer_bits(type) or 0
    shape = tuple(size for size in types.shape(type) if size is not None)
    if len(shape) < len(types.shape(type)) or not (types.is_float(type) or 0 < bits <= 64):
        raise Fault(f"{what} can have no samples: they need fixed sizes, and floats or integers of up to 64 bits")
    try:
        array = np.asarray(given)
    except (ValueError, TypeError):
        raise Fault(f"the samples of {what} are not one array of numbers") from None
    if array.dtype.kind not in ("biu" if bits else "iuf"):
        raise Fault(f"{what} needs {'integers' if bits else 'real numbers'}, and its samples are {array.dtype.name}")
    if (count := len(array) if array.ndim else 0) < 2:
        raise Fault(f"{what} needs at least 2 samples, so that some can be held out, and has {count}")
    if (size := math.prod(array.shape[1:])) != math.prod(shape):
        raise Fault(f"{what} has {math.prod(shape)} elements, and each of its {count} samples has {size}")
    if cause := axes_mistaken(array.shape[1:], shape):
        raise Fault(f"each sample of {what} {cause}")
    with np.errstate(all="ignore"):
        held = array.astype(np.int64 if bits else dtype(type))
    least, most = (0, 1) if bits == 1 else (-(2 ** (bits - 1)), 2 ** (bits - 1) - 1)
    if (bad := (array < least) | (array > most) if bits else ~np.isfinite(held)).any():
        place = tuple(np.argwhere(bad)[0])
        raise Fault(
            f"sample {place[0]} of {what} has {array[place]}, which is no {'finite ' * (not bits)}{types.element(type)}"
        )
    return held.reshape(count, *shape)
