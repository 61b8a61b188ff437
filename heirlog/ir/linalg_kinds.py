"""The kinds of `linalg.elementwise`, and the ops such as `linalg.add` that each stand for one kind."""

import re
import sys
from typing import NamedTuple

from heirlog.ir import linalg, types
from heirlog.ir.attributes import Malformed
from heirlog.ir.core import Module, Op


class Kind(NamedTuple):
    """The op of its body for each sort of element, or "" where it takes no such elements."""

    inputs: int
    floats: str
    integers: str = ""
    bits: str = ""


_AS_IN_MATH = (
    "exp log ceil floor round sqrt rsqrt tanh erf sin cos tan acos acosh asin asinh atan atanh log10 log1p log2"
)
KINDS = {
    **{name: Kind(1, f"math.{name}") for name in _AS_IN_MATH.split()},
    "abs": Kind(1, "math.absf"),
    "negf": Kind(1, "arith.negf"),
    "reciprocal": Kind(1, "arith.divf"),
    "square": Kind(1, "arith.mulf"),
    "add": Kind(2, "arith.addf", "arith.addi", "arith.ori"),
    "sub": Kind(2, "arith.subf", "arith.subi"),
    "mul": Kind(2, "arith.mulf", "arith.muli", "arith.andi"),
    "div": Kind(2, "arith.divf", "arith.divsi"),
    "div_unsigned": Kind(2, "", "arith.divui"),
    "max_signed": Kind(2, "arith.maximumf", "arith.maxsi", "arith.maxsi"),
    "min_signed": Kind(2, "arith.minimumf", "arith.minsi", "arith.minsi"),
    "max_unsigned": Kind(2, "", "arith.maxui"),
    "min_unsigned": Kind(2, "", "arith.minui"),
    "powf": Kind(2, "math.powf"),
    "select": Kind(3, "arith.select", "arith.select", "arith.select"),
}
_SHORT = (
    "exp log abs ceil floor negf reciprocal round sqrt rsqrt square tanh erf add sub mul div div_unsigned powf select"
)
SHORTHANDS = {f"linalg.{name}": name for name in _SHORT.split()} | {
    "linalg.max": "max_signed",
    "linalg.min": "min_signed",
}


def kind_attribute(kind: str) -> str:
    return f"#linalg.elementwise_kind<{kind}>"


def kind_of(op: Op) -> str:
    match = re.fullmatch(r"#linalg\.elementwise_kind\s*<\s*(\w+)\s*>", op.props.get("kind", ""))
    if not match or match[1] not in KINDS:
        raise Malformed(f"the kind of a linalg.elementwise must be one of {', '.join(sorted(KINDS))}")
    return match[1]


def spell_out(module: Module, op: Op) -> None:
    """State its kind and its maps. A shorthand becomes a `linalg.elementwise`, which alone heir-opt knows."""
    if op.name in SHORTHANDS:
        op.props = {**op.props, "kind": kind_attribute(SHORTHANDS[op.name])}
        op.name = sys.intern("linalg.elementwise")
    if op.operands and "indexing_maps" not in op.props:
        op.props = {**op.props, "indexing_maps": linalg.implied_maps(module, op)}


def add_implied_body(op: Op) -> None:
    """Give a `linalg.elementwise` the region that its custom form leaves out."""
    name, elements = kind_of(op), [types.element(value.type) for value in op.operands]
    kind, type = KINDS[name], elements[-1]
    step = kind.floats if types.is_float(type) else kind.bits if type == "i1" else kind.integers
    if not step or elements[:-1] != (["i1", type, type] if name == "select" else [type] * kind.inputs):
        raise Malformed(f"an elementwise {name} cannot make {type} of {' and '.join(elements[:-1])}")
    body = op.add_region(elements)
    operands = body.args[:-1] * (2 if name == "square" else 1)
    if name == "reciprocal":
        one = Op("arith.constant", (), [type], {"value": f"1.000000e+00 : {type}"}, offset=op.offset)
        operands = [*body.append(one).results, *operands]
    results = body.append(Op(step, operands, [type], offset=op.offset)).results
    body.append(Op("linalg.yield", results, offset=op.offset))
