"""Scalar and splat constants, read and written."""

import math
import re
import struct

from heirlog.ir import attributes, types
from heirlog.ir.core import Module, Op
from heirlog.ir.faults import FAULTS, Fault
from heirlog.ir.integers import wrap

_SPLAT = re.compile(r"(?:dense<\s*)?([-+\w.]+)\s*>?\s*(?::.*)?", re.DOTALL)


def number(token: str, type: str) -> int | float:
    """What a token stands for as an element of `type`: a wrapped integer, or a float that is not yet rounded."""
    if bits := types.integer_bits(type):
        if (integer := attributes.integer(token)) is None:
            raise Fault(f"'{token[:20]}' is not an integer")
        return wrap(integer, bits)
    if not token.startswith("0x"):
        return float(token)
    code = types.FLOAT_CODES[types.element(type)]
    return float(struct.unpack(code, int(token, 16).to_bytes(struct.calcsize(code)))[0])


def uniform_value(module: Module, op: Op) -> int | float | None:
    """The number in every element of an `arith.constant`, if it is written as one number. Integers are signed."""
    if op.name != "arith.constant" or len(op.props["value"]) > 1000:
        return None
    match = _SPLAT.fullmatch(module.resolve(op.props["value"]))
    try:
        return number(match[1], op.results[0].type) if match else None
    except FAULTS:
        return None


def stored_value(module: Module, op: Op) -> int | float | None:
    """As `uniform_value`, with a float rounded to its type."""
    written = uniform_value(module, op)
    if not isinstance(written, float) or not math.isfinite(written):
        return written
    code = types.FLOAT_CODES.get(types.element(op.results[0].type))
    try:
        return float(struct.unpack(code, struct.pack(code, written))[0]) if code else None
    except OverflowError:
        return math.copysign(math.inf, written)


def constant(number: int | float, type: str, offset: int) -> Op:
    """An `arith.constant` with this finite number in every element."""
    if (bits := types.integer_bits(type)) == 1:
        text = "true" if int(number) & 1 else "false"
    elif bits:
        text = str(wrap(int(number), bits))
    else:
        text = re.sub(r"^(-?\d+)(?=e)", r"\1.0", repr(float(number)))
    if types.is_shaped(type):
        text = f"dense<{text}>"
    return Op("arith.constant", (), [type], {"value": text if type == "i1" else f"{text} : {type}"}, offset=offset)
