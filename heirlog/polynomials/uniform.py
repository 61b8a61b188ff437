"""Seeing that a value holds one constant in every element, however a front end has spelled that."""

from contextlib import suppress

import numpy as np

from heirlog.ir import linalg, types
from heirlog.ir.constants import uniform_value
from heirlog.ir.core import Module, Op, Value
from heirlog.ir.elementwise import on_numbers
from heirlog.ir.faults import FAULTS
from heirlog.ir.generics import from_outside
from heirlog.ir.literals import literal
from heirlog.ir.syntax.forms import ARITHMETIC

_MOVES = ("splat", "cast", "reshape", "expand_shape", "collapse_shape", "extract", "extract_slice")
_KEEPING = {"mgmt.init", *(f"tensor.{name}" for name in _MOVES)}
_MOST_STEPS, _MOST_CHARACTERS = 12, 20_000


def uniform_number(module: Module, value: Value, steps: int = _MOST_STEPS) -> int | float | None:
    """The number in every element of `value`, if it follows from constants in so many steps."""
    value = from_outside(value)
    op = value.op
    if op.name == "arith.constant":
        return _written(module, op)
    if not steps:
        return None
    if source := _same_elements(module, value):
        return uniform_number(module, source, steps - 1)
    if op.name not in ARITHMETIC:
        return None
    numbers = []
    for operand in op.operands:
        if (number := uniform_number(module, operand, steps - 1)) is None:
            return None
        numbers.append(number)
    scalars = [Value(types.element(operand.type), op) for operand in op.operands]
    with suppress(*FAULTS):
        result: int | float = on_numbers(Op(op.name, scalars, [types.element(value.type)], op.props))(*numbers)
        return result
    return None


def _written(module: Module, op: Op) -> int | float | None:
    number, text = uniform_value(module, op), op.props["value"]
    if number is None and text.startswith("dense<") and len(text) <= _MOST_CHARACTERS:
        with suppress(*FAULTS):
            elements = np.unique(literal(module, text, op.results[0].type)).tolist()
            number = elements[0] if len(elements) == 1 else None
    return number


def _same_elements(module: Module, value: Value) -> Value | None:
    """A value that holds every element of `value`."""
    op = value.op
    if op.name in _KEEPING and op.operands:
        return op.operands[0]
    if op.name not in linalg.STRUCTURED:
        return None
    body, inputs = op.regions[0], linalg.input_count(op)
    if value.owner is body:
        index = body.args.index(value)
        return op.operands[index] if index < inputs and op.operands[index].type[:6] != "memref" else None
    index = op.results.index(value)
    return body.ops[-1].operands[index] if writes_once(module, op, inputs + index) else None


def writes_once(module: Module, nest: Op, operand: int) -> bool:
    """Whether each point of the loops has an element of this operand to itself, and each element a point."""
    affine = linalg.indexing_maps(module, nest)[operand]
    loops = affine.plain_dimensions()
    return len(loops) == affine.dimensions and set(loops) == set(range(affine.dimensions))
