"""The ops that make, index and reshape tensors and memrefs."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from heirlog.ir import attributes, types
from heirlog.ir.affine import parse_affine
from heirlog.ir.arrays import Array, Function, dtype, sized
from heirlog.ir.core import Module, Op
from heirlog.ir.faults import Fault
from heirlog.ir.literals import literal
from heirlog.ir.syntax.pieces import DYNAMIC
from heirlog.running.interpreter.values import Version, fits


def tensor_op(module: Module, op: Op) -> Function | None:
    """What `op` computes, or None if it is no op of this file."""
    type = op.results[0].type if op.results else ""
    match op.name:
        case "tensor.empty" | "memref.alloc" | "memref.alloca":
            return lambda *sizes: np.zeros(sized(type, sizes), dtype(type))
        case "tensor.splat":
            return lambda element, *sizes: np.full(sized(type, sizes), element, dtype(type))
        case "tensor.from_elements":
            return lambda *elements: np.array(elements, dtype(type)).reshape(sized(type))
        case "tensor.extract" | "memref.load":
            return _load
        case "tensor.insert":
            return _insert
        case "memref.store":
            return _store
        case "affine.load":
            subscripts = parse_affine(module.resolve(op.props["map"])).evaluate
            return lambda memory, *inputs: _load(memory, *subscripts(inputs))
        case "affine.store":
            subscripts = parse_affine(module.resolve(op.props["map"])).evaluate
            return lambda element, memory, *inputs: _store(element, memory, *subscripts(inputs))
        case "memref.get_global":
            constant = _global(module, attributes.unquote(op.props["name"]), type)
            return lambda: constant
        case "memref.copy":
            return lambda source, target: np.copyto(target, source)
        case "tensor.extract_slice" | "memref.subview":
            return lambda source, *dynamic: _reduced(source[window(op, source.shape, dynamic)], type)
        case "tensor.insert_slice":
            return lambda part, whole, *dynamic: _insert_slice(part, whole, window(op, whole.shape, dynamic))
        case "tensor.collapse_shape" | "memref.collapse_shape":
            groups = [attributes.integers(group) for group in attributes.split(op.props["reassociation"])]
            return lambda source: source.reshape([np.prod([source.shape[axis] for axis in g]) for g in groups])
        case "tensor.expand_shape" | "memref.expand_shape":
            return lambda source, *dynamic: source.reshape(mixed_lists(op, dynamic, "static_output_shape")[0])
        case "tensor.reshape":
            return lambda source, sides: _reshaped(source, sides.tolist(), type)
        case "tensor.cast" | "memref.cast":
            return lambda source: fitted(source, type)
        case "tensor.concat":
            return lambda *parts: np.concatenate(parts, attributes.integer(op.props["dim"]))
        case "tensor.dim":
            return lambda source, axis: source.shape[checked((source.ndim,), (axis,))[0]]
        case "tensor_ext.rotate":
            return rotated
    return None


def _global(module: Module, name: str, type: str) -> Array:
    """It cannot be written to, since a later call would see that."""
    ops = (op for block in module.containers() for op in block.ops if op.name == "memref.global")
    table = {attributes.symbol_name(op): op for op in ops}[name]
    constant: Array = literal(module, table.props["initial_value"], type)
    constant.flags.writeable = False
    return constant


def rotated(tensor: Array, shift: int) -> Array:
    """HEIR rotates to the left, along the last axis."""
    return np.roll(tensor, -(shift % max(tensor.shape[-1], 1)), -1)


def checked(shape: tuple[int, ...], index: tuple[int, ...]) -> tuple[int, ...]:
    if len(index) != len(shape):
        raise Fault(f"{len(index)} indices do not fit {len(shape)} dimensions")
    for axis, position in enumerate(index):
        if not 0 <= position < shape[axis]:
            raise Fault(f"index {position} is out of range for a dimension of size {shape[axis]}")
    return index


def _load(source: Array | Version, *index: int) -> Any:
    array = source.peek() if isinstance(source, Version) else source
    element = array[checked(array.shape, index)]
    return int(element) if isinstance(element, np.int64) else element


def _store(element: Any, memory: Array, *index: int) -> None:
    memory[checked(memory.shape, index)] = element


def _insert(element: Any, tensor: Array | Version, *index: int) -> Version:
    version = tensor if isinstance(tensor, Version) else Version(tensor.copy())
    return version.insert(checked(version.array.shape, index), element)


def mixed_lists(op: Op, dynamic: Sequence[int], *names: str) -> list[list[int]]:
    given = iter(dynamic)
    return [[next(given) if n == DYNAMIC else n for n in attributes.integers(op.props[name])] for name in names]


def window(op: Op, shape: tuple[int, ...], dynamic: Sequence[int]) -> tuple[slice, ...]:
    """The part of a tensor of this shape that a slice op names."""
    slices = []
    lists = mixed_lists(op, dynamic, "static_offsets", "static_sizes", "static_strides")
    for extent, offset, size, stride in zip(shape, *lists, strict=True):
        if size < 0 or stride == 0:
            raise Fault(f"a slice cannot have size {size} and stride {stride}")
        if size:
            checked((extent, extent), (offset, offset + (size - 1) * stride))
        end = offset + size * stride
        slices.append(slice(offset, end if end >= 0 else None, stride))
    return tuple(slices)


def _reduced(part: Array, type: str) -> Array:
    """A slice without the dimensions of size 1 that `type` leaves out."""
    shape, wanted = list(part.shape), types.shape(type)
    for axis in range(len(wanted) + 1):
        while len(shape) > len(wanted) and shape[axis] == 1 and wanted[axis : axis + 1] != (1,):
            del shape[axis]
    return fitted(part.reshape(shape), type)


def _reshaped(source: Array, shape: list[int], type: str) -> Array:
    if min(shape, default=0) < 0 or math.prod(shape) != source.size:
        raise Fault(f"{source.size} elements do not make a tensor of shape {shape}")
    return fitted(source.reshape(shape), type)


def _insert_slice(part: Array, whole: Array, where: tuple[slice, ...]) -> Array:
    result = whole.copy()
    result[where] = part.reshape(result[where].shape)
    return result


def fitted(source: Array, type: str) -> Array:
    """`source`, if it has the shape of `type`."""
    if not fits(source.shape, type):
        raise Fault(f"a tensor of shape {list(source.shape)} is not a {type}")
    return source
