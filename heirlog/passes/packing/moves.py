"""The ops that only move elements. The interpreter runs them on the elements' numbers."""

import math
from collections.abc import Sequence
from functools import cache

import numpy as np

from heirlog.ir import arrays, types
from heirlog.ir.arrays import Array, Function
from heirlog.ir.core import Op, Value
from heirlog.passes.packing.cleartext import tensor_type
from heirlog.passes.packing.values import Algebra, Clear, Item, Known, Secret, indexed, shape_of
from heirlog.running.interpreter.tensors import checked, tensor_op
from heirlog.running.interpreter.values import settled
from heirlog.support.limits import MAX_COMPILED_ELEMENTS

_ONE_SOURCE = ("extract", "extract_slice", "collapse_shape", "expand_shape", "reshape", "cast", "splat")
MOVED: dict[str, int | None] = {
    **{f"tensor.{name}": 1 for name in _ONE_SOURCE},
    "tensor_ext.rotate": 1,
    **dict.fromkeys(("tensor.insert", "tensor.insert_slice"), 2),
    **dict.fromkeys(("tensor.concat", "tensor.from_elements")),
}
"""How many of an op's first operands hold the elements that it moves. None is all."""


def extracted(tensor: Item, indices: Sequence[Known]) -> Item:
    """In a linalg body each index may be an array."""
    at, shape = tuple(index.data for index in indices), shape_of(tensor)
    for end in (np.min, np.max) if any(isinstance(each, np.ndarray) for each in at) else (int,):
        checked(shape, tuple(map(end, at)))
    return indexed(tensor, at)


class Mover:
    def __init__(self, algebra: Algebra) -> None:
        self._algebra = algebra
        self._function = cache(self._on_numbers)

    def _on_numbers(self, op: Op) -> Function | None:
        type = types.with_element(types.plain_of(op.results[0].type), "i64")
        return tensor_op(self._algebra.module, Op(op.name, op.operands, [type], op.props))

    def move(self, op: Op, items: Sequence[Item], is_rolled: bool) -> Item:
        algebra, type, count = self._algebra, op.results[0].type, MOVED[op.name] or len(items)
        moved, places = [algebra.numbers(op, item, type) for item in items[:count]], items[count:]
        if len(known := [place.data for place in places if isinstance(place, Known)]) == len(places):
            function = self._function(op)
            assert function
            return Secret(np.asarray(settled(function(*moved, *known))))
        given = [algebra.cleartext(op, item, v.type) for item, v in zip(places, op.operands[count:], strict=True)]
        size = moved[0].size
        if op.name == "tensor_ext.rotate" and is_rolled and size == moved[0].shape[-1] and size.bit_count() == 1:
            rotation = algebra.elements.add("rotation", op, type, moved[0].shape, moved)
            rotation.value = given[0]
            return Secret(rotation.numbers)
        return self._chosen(op, moved, given)

    def _chosen(self, op: Op, moved: Sequence[Array], places: Sequence[Value]) -> Secret:
        """With places that only the server knows, it moves counts in cleartext, and makes masks of where they went."""
        algebra, type = self._algebra, types.element(op.results[0].type)
        shape, builder, sizes = arrays.sized(op.results[0].type), algebra.builder(op), [each.size for each in moved]
        rows = np.arange(math.prod(shape))[:, None]
        # An element of the tensor that is inserted into can only stay where it is.
        choices = np.broadcast_to(np.arange(sizes[0]), (rows.size, sizes[0]))
        self._limit(op, choices.size)
        choices = np.hstack([choices, sizes[0] + rows]) if moved[1:] else choices
        counts = [
            builder.constant(start + np.arange(each.size).reshape(each.shape), _counted(value, each.shape))
            for start, each, value in zip((0, sizes[0]), moved, op.operands, strict=False)
        ]
        went = builder.op(op.name, [*counts, *places], _counted(op.results[0], shape), op.props)
        masks = self._masks(op, "i32", [(Clear(went, rows), choices)])
        numbers = np.concatenate([each.ravel() for each in moved])[choices]
        return Secret(algebra.sums(op, type, shape, [algebra.terms(op, type, rows, numbers, masks)]))

    def gather(self, op: Op, tensor: Secret, indices: Sequence[Item]) -> Secret:
        """A `tensor.extract` in a linalg body, where each index may be an array. A last axis runs over the ways."""
        algebra, type, sizes = self._algebra, op.results[0].type, tensor.numbers.shape
        free = [axis for axis, index in enumerate(indices) if not isinstance(index, Known)]
        shape, sides = np.broadcast_shapes(*map(shape_of, indices)), [sizes[axis] for axis in free]
        self._limit(op, math.prod(shape) * math.prod(sides))
        ways = dict(zip(free, np.indices(sides).reshape(len(free), -1), strict=True))
        spread = [indexed(index, (..., None)) for index in indices]
        masks = self._masks(op, "index", [(spread[axis], ways[axis]) for axis in free])
        places = [index if isinstance(index, Known) else Known(ways[axis]) for axis, index in enumerate(spread)]
        numbers = algebra.numbers(op, extracted(tensor, places), type)
        rows = np.arange(math.prod(shape)).reshape(*shape, 1)
        return Secret(algebra.sums(op, type, shape, [algebra.terms(op, type, rows, numbers, masks)]))

    def _limit(self, op: Op, ways: int) -> None:
        if ways > MAX_COMPILED_ELEMENTS:
            cause = f"this {op.name} has an index that is not constant, and over {MAX_COMPILED_ELEMENTS:,} ways to go"
            help = "make the index a constant, or the counter of a loop with fixed ends"
            raise self._algebra.module.error(op, cause, help)

    def _masks(self, op: Op, counted: str, pairs: Sequence[tuple[Item, Array]]) -> Clear:
        """1 where the two sides of every pair are equal, and 0 elsewhere."""
        algebra, type = self._algebra, types.element(op.results[0].type)
        test = Op("arith.cmpi", [Value(counted, op)] * 2, ["i1"], {"predicate": "0 : i64"})
        choice = Op("arith.select", [Value(each, op) for each in ("i1", type, type)], [type])
        masks: Item = Known(1)
        for found, wanted in pairs:
            hits = algebra.in_cleartext(op, test, [found, Known(wanted)])
            masks = algebra.in_cleartext(op, choice, [hits, masks, Known(0)])
        assert isinstance(masks, Clear)
        return masks


def _counted(value: Value, shape: Sequence[int]) -> str:
    return tensor_type(shape, "i32") if types.is_shaped(value.type) else "i32"
