"""Scalar and splat constants, read and written."""

import re
import struct

from heirlog.ir import attributes, types
from heirlog.ir.core import Module, Op

_SPLAT = re.compile(r"(?:dense<\s*)?([-+\w.]+)\s*>?\s*(?::.*)?", re.DOTALL)


def uniform_value(module: Module, op: Op) -> int | float | None:
    """The number in every element of an `arith.constant`, if it is written as one number. Integers are signed."""
    if op.name != "arith.constant" or len(op.props["value"]) > 1000:
        return None
    match = _SPLAT.fullmatch(module.resolve(op.props["value"]))
    if not match:
        return None
    type = op.results[0].type
    if bits := types.integer_bits(type):
        number = attributes.integer(match[1])
        return None if number is None else wrap(number, bits)
    try:
        if match[1].startswith("0x"):
            code = types.FLOAT_CODES[types.element(type)]
            return float(struct.unpack(code, int(match[1], 16).to_bytes(struct.calcsize(code)))[0])
        return float(match[1])
    except (KeyError, ValueError, OverflowError):
        return None


def wrap(number: int, bits: int) -> int:
    """`number` as a signed integer of this width. One bit reads as 0 or 1."""
    return number & 1 if bits == 1 else (number + (1 << bits - 1)) % (1 << bits) - (1 << bits - 1)


def constant(number: int | float, type: str, offset: int) -> Op:
    """An `arith.constant` with this finite number in every element."""
    if bits := types.integer_bits(type):
        text = str(wrap(int(number), bits)) if bits > 1 else ("false", "true")[int(number) & 1]
    else:
        text = re.sub(r"^(-?\d+)(?=e)", r"\1.0", repr(float(number)))
    if types.is_shaped(type):
        text = f"dense<{text}>"
    return Op("arith.constant", (), [type], {"value": text if type == "i1" else f"{text} : {type}"}, offset=offset)
