"""The value of a constant: a number, or `dense`, `dense_resource` or hexadecimal elements."""

import math
import re
from typing import Any

import numpy as np

from heirlog.ir import attributes, types
from heirlog.ir.arrays import Array, dtype, held, sized, width
from heirlog.ir.constants import number
from heirlog.ir.core import Module, Op
from heirlog.ir.faults import Fault

_DENSE = re.compile(r"(dense|dense_resource)\s*<(.*?)>\s*(?::.*)?", re.DOTALL)
_ALIGNMENT_BYTES = 4


def literal(module: Module, text: str, type: str) -> Any:
    text = module.resolve(text) if text.startswith("#") else text
    element = dtype(type)
    if not types.is_shaped(type):
        return held(number(text.partition(":")[0].strip(), type), type)
    match = _DENSE.fullmatch(text)
    if not match:
        raise Fault(f"a constant written as '{text[:20]}' cannot be run")
    shape, content = sized(type), match[2].strip()
    if match[1] == "dense_resource":
        if (blob := attributes.resources(module.resources).get(attributes.unquote(content))) is None:
            raise Fault(f"the file does not hold the data of resource {content}")
        elements = _unpack(bytes.fromhex(blob.removeprefix("0x"))[_ALIGNMENT_BYTES:], type)
    elif content.startswith('"0x'):
        elements = _unpack(bytes.fromhex(content[3:-1]), type)
    else:
        numbers = [number(token, type) for token in re.findall(r"[^\s,\[\]]+", content)]
        elements = np.array(numbers, element)
    if elements.size not in (1, math.prod(shape)):
        raise Fault(f"this constant has {elements.size} elements, but {type} has {math.prod(shape)}")
    elements = held(elements, type)
    return np.full(shape, elements[0], elements.dtype) if elements.size == 1 else elements.reshape(shape)


def tensor_constant(data: Array, type: str, offset: int) -> Op:
    """An `arith.constant` with these elements."""
    if (bits := types.integer_bits(type)) in (None, 8, 16, 32, 64):
        little = data.astype(f"<i{bits // 8}" if bits else np.dtype(dtype(type)).newbyteorder("<"))
        text = f'"0x{little.tobytes().hex().upper()}"'
    else:
        text = str(data.astype(bool if bits == 1 else dtype(type)).tolist()).lower()
    return Op("arith.constant", (), [type], {"value": f"dense<{text}> : {type}"}, offset=offset)


def _unpack(data: bytes, type: str) -> Array:
    """Little-endian elements, padded to whole bytes. Older MLIR packs `i1` eight to a byte; one byte is a splat."""
    if types.is_float(type):
        return np.frombuffer(data, np.dtype(dtype(type)).newbyteorder("<"))
    size, count = (width(type) + 7) // 8, math.prod(sized(type))
    if width(type) == 1:
        stored = np.frombuffer(data, np.uint8)
        return stored != 0 if len(data) in (1, count) else np.unpackbits(stored, bitorder="little")[:count]
    if size in (1, 2, 4, 8):
        return np.frombuffer(data, f"<i{size}")
    return np.array([int.from_bytes(data[at : at + size], "little") for at in range(0, len(data), size)], object)
