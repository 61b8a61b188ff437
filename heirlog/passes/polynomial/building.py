"""Making the ops that take the place of one op of the source."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from heirlog.ir import attributes, linalg, types
from heirlog.ir.constants import constant
from heirlog.ir.core import NO_ATTRIBUTES, NOWHERE, Attributes, Block, Op, Value
from heirlog.ir.literals import tensor_constant

_RESHAPES = ("tensor.expand_shape", "tensor.collapse_shape", "tensor.cast", "tensor.splat")


def tensor_type(shape: Sequence[int | None], like: str) -> str:
    return f"tensor<{''.join(f'{size}x' for size in shape)}{types.element(like)}>"


def affine_map(loops: int, subscripts: Sequence[int | None]) -> str:
    """Each subscript is the number of a loop, or None for 0."""
    results = ", ".join("0" if loop is None else f"d{loop}" for loop in subscripts)
    return f"affine_map<({', '.join(f'd{loop}' for loop in range(loops))}) -> ({results})>"


def is_spreading(value: Value) -> bool:
    """Whether its op only reshapes or repeats the elements of its first operand."""
    op = value.op
    if value.owner is not op or op.name not in linalg.STRUCTURED:
        return value.owner is op and op.name in _RESHAPES and len(op.operands) == 1
    body = op.regions[0]
    copies = len(op.operands) == 2 and len(body.ops) == 1 and body.ops[0].operands == body.args[:1]
    return copies and None not in types.shape(value.type) and "reduction" not in op.props.get("iterator_types", "")


def origin_of(value: Value) -> tuple[Value, list[Op]]:
    """What `value` spreads out, and the ops that do so, in order."""
    moves: list[Op] = []
    while is_spreading(value):
        moves.insert(0, value.op)
        value = value.op.operands[0]
    return value, moves


class Builder:
    """Collects `ops`, in order."""

    def __init__(self) -> None:
        self.ops: list[Op] = []

    def add(self, op: Op) -> Value:
        self.ops.append(op)
        return op.results[0]

    def number(self, number: float, type: str) -> Value:
        return self.add(constant(number, type, NOWHERE))

    def numbers(self, data: Any, type: str) -> Value:
        """A constant with these finite elements."""
        if len(distinct := np.unique(data)) == 1:
            return self.number(distinct[0], type)
        return self.add(tensor_constant(data, type, NOWHERE))

    def op(self, name: str, *operands: Value | float, attrs: Attributes = NO_ATTRIBUTES) -> Value:
        """One whose result has the type of its last value. A number stands for a constant of that type."""
        type = next(each.type for each in reversed(operands) if isinstance(each, Value))
        values = [each if isinstance(each, Value) else self.number(each, type) for each in operands]
        return self.add(Op(name, values, [type], attrs=attrs))

    def cast(self, value: Value, type: str) -> Value:
        """Between floats of one shape."""
        if value.type == type:
            return value
        have, want = (int(types.element(each).lstrip("bf")) for each in (value.type, type))
        return self.add(Op("arith.extf" if have < want else "arith.truncf", [value], [type]))

    def empty(self, type: str) -> Value:
        return self.add(Op("tensor.empty", [], [type]))

    def nest(
        self,
        operands: Sequence[Value],
        maps: Sequence[str],
        kinds: Sequence[str],
        body: Callable[[Block], Value] = lambda block: block.args[0],
    ) -> Value:
        """A `linalg.generic` whose last operand is its output. `body` fills its block, and gives what that yields."""
        props = {
            "indexing_maps": f"[{', '.join(maps)}]",
            "iterator_types": f"[{', '.join(f'#linalg.iterator_type<{kind}>' for kind in kinds)}]",
            "operandSegmentSizes": attributes.format_integers([len(operands) - 1, 1], "i32"),
        }
        op = Op("linalg.generic", operands, [operands[-1].type], props)
        block = op.add_region(types.element(value.type) for value in operands)
        block.append(Op("linalg.yield", [body(block)]))
        return self.add(op)

    def spread(self, value: Value, moves: Sequence[Op]) -> Value:
        """Copies of ops that each feed the next's first operand, with `value` for the first. Nests start from 0."""
        for move in moves:
            copy = move.clone({move.operands[0]: value})
            if move.regions:  # Its own output may not be defined yet.
                copy.operands[-1] = self.number(0, copy.operands[-1].type)
            value = self.add(copy)
        return value
