"""Linalg's ops, `tensor.pad` and `tensor.generate` on secrets. A body is followed for all its points at once."""

import itertools
import math
from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np

from heirlog.ir import arrays, linalg, types
from heirlog.ir.arrays import Array
from heirlog.ir.core import Block, Op, Value
from heirlog.ir.faults import Fault
from heirlog.passes.packing.elements import NOTHING
from heirlog.passes.packing.values import Algebra, Clear, Item, Known, Secret, indexed, shape_of
from heirlog.running.interpreter.structured import loop_sizes, subscripts
from heirlog.running.interpreter.tensors import mixed_lists

_MOST_POINTS = 1 << 25
Body = Callable[[Block, Sequence[Item], Sequence[Any], Sequence[Value]], list[Item]]
"""From a body's first arguments and the indices of its loops, to the values of it that are wanted."""


def filled(algebra: Algebra, op: Op, items: Sequence[Item], body: Body) -> Secret:
    """The result of a `tensor.pad` or a `tensor.generate`."""
    block, type, pads = op.regions[0], op.results[0].type, op.name == "tensor.pad"
    sizes = [item.data for item in items[pads:] if isinstance(item, Known)]
    if len(sizes) < len(items) - pads:
        raise Fault(f"the sizes of this {op.name} are not constant, so it cannot be packed")
    if pads:
        widths = list(zip(*mixed_lists(op, sizes, "static_low", "static_high"), strict=True))
        numbers = np.pad(algebra.numbers(op, items[0], type), widths, constant_values=-1)
    else:
        numbers = np.full(arrays.sized(type, sizes), -1)
    if (border := numbers < 0).any():
        indices = [Known(each) for each in np.argwhere(border).T]
        numbers[border] = algebra.numbers(op, body(block, indices, (), block.ops[-1].operands)[0], type)
    return Secret(numbers)


class Nest:
    def __init__(self, algebra: Algebra, op: Op, items: Sequence[Item], body: Body) -> None:
        self._algebra, self._op, self._items, self._body, self._block = algebra, op, items, body, op.regions[0]
        self._maps, self._inputs = linalg.indexing_maps(algebra.module, op), linalg.input_count(op)
        self._frames = [np.broadcast_to(0, shape_of(item)) for item in items]
        self._sizes = loop_sizes(self._maps, self._frames)
        outputs = [affine.plain_dimensions() for affine in self._maps[self._inputs :]]
        self._serial = [at for at, size in enumerate(self._sizes) if size > 1 and any(at not in o for o in outputs)]

    def _needed(self, used: Collection[Value]) -> list[int]:
        """The outputs that are used, or that a used one is computed from. PyTorch's maximum also gives its place."""
        yielded, results = self._block.ops[-1].operands, self._op.results
        needed = {value for value, result in zip(yielded, results, strict=True) if result in used}
        for _ in results:
            for op in reversed(self._block.ops):
                if not needed.isdisjoint(op.results):
                    needed.update(value for inner in op.walk() for value in inner.operands)
            olds = self._block.args[self._inputs :]
            needed.update(value for value, old in zip(yielded, olds, strict=False) if old in needed)
        return [output for output, value in enumerate(yielded, self._inputs) if value in needed]

    def results(self, used: Collection[Value]) -> list[Item]:
        """One that is not needed is left as its output was."""
        outputs = self._needed(used)
        if not all(self._sizes):
            return list(self._items[self._inputs :])
        if (points := math.prod(self._sizes)) > _MOST_POINTS:
            cause = f"this {self._op.name} on secrets has {points:,} points, and packing's limit is {_MOST_POINTS:,}"
            raise Fault(cause, "compile the program for a part of the data, and run it on each part")
        joins = [self._join(output) for output in outputs] if self._serial else [None]
        if None in joins:
            return self._trip_by_trip(outputs)
        made = {output: self._joined(output, join) for output, join in zip(outputs, joins, strict=True) if join}
        return [made.get(output, item) for output, item in enumerate(self._items)][self._inputs :]

    def _at(self, operand: int, point: Sequence[Any]) -> tuple[Any, ...]:
        return subscripts(self._maps[operand], self._frames[operand], point)

    def _trip_by_trip(self, outputs: Sequence[int]) -> list[Item]:
        """The loops that index every output still run all at once."""
        algebra, op, items = self._algebra, self._op, list(self._items)
        sides = [1 if loop in self._serial else size for loop, size in enumerate(self._sizes)]
        point: list[Any] = list(np.indices(sides, sparse=True))
        for trip in itertools.product(*(range(self._sizes[loop]) for loop in self._serial)):
            for loop, index in zip(self._serial, trip, strict=True):
                point[loop] = index
            places = [self._at(operand, point) for operand in range(len(items))]
            arguments = [indexed(item, place) for item, place in zip(items, places, strict=True)]
            wanted = [self._block.ops[-1].operands[output - self._inputs] for output in outputs]
            for output, new in zip(outputs, self._body(self._block, arguments, point, wanted), strict=True):
                type, frame = op.operands[output].type, self._frames[output]
                whole = math.prod(sides) == frame.size and not self._serial
                numbers = np.full(frame.shape, NOTHING) if whole else algebra.numbers(op, items[output], type).copy()
                *at, fresh = np.broadcast_arrays(*places[output], algebra.numbers(op, new, type))
                numbers[tuple(at)] = fresh if at else fresh.item()
                items[output] = Secret(numbers)
        return items[self._inputs :]

    def _join(self, output: int) -> Op | None:
        """The op that adds to this output or multiplies it, if nothing else reads the output."""
        ops, total = self._block.ops, self._block.args[output - len(self._items)]
        join = ops[-1].operands[output - self._inputs].op
        readers = [op for op in self._block.walk() for value in op.operands if value is total]
        uses = sum(value in join.results for op in self._block.walk() for value in op.operands)
        if readers != [join] or uses != 1:
            return None
        multiplies = join.name[:-1] == "arith.mul" and None not in self._maps[output].plain_dimensions()
        subtracts = join.name[:-1] == "arith.sub" and join.operands[0] is total
        return join if multiplies or subtracts or join.name[:-1] == "arith.add" else None

    def _joined(self, output: int, join: Op) -> Secret:
        algebra, op, type = self._algebra, self._op, types.element(self._op.operands[output].type)
        point, frame = np.indices(self._sizes, sparse=True), self._frames[output]
        term = next(value for value in join.operands if value is not self._block.args[output - len(self._items)])
        inputs = [indexed(item, self._at(at, point)) for at, item in enumerate(self._items[: self._inputs])]
        own = np.arange(frame.size).reshape(frame.shape)
        rows = np.broadcast_to(own[self._at(output, point)], self._sizes)
        if join.name[:-1] == "arith.mul":
            factors = algebra.numbers(op, self._body(self._block, inputs, point, [term])[0], type)
            ordered = np.broadcast_to(factors, self._sizes).ravel()[np.argsort(rows.ravel(), kind="stable")]
            return algebra.multiply(op, type, self._product(ordered.reshape(*frame.shape, -1)), self._items[output])
        # A weighted term goes straight into the sum, since there may be millions.
        weighted = term.owner in self._block.ops and term.op.name[:-1] == "arith.mul"
        parts = self._body(self._block, inputs, point, term.op.operands if weighted else [term])
        scales = [part for part in parts if not isinstance(part, Secret)]
        scale: Known | Clear = scales.pop() if weighted and scales else Known(1)
        if weighted and scale is not parts[0] and scale is not parts[1]:
            left, right = (algebra.numbers(op, part, type) for part in parts)
            products = algebra.elements.add("product", op, type, self._sizes, [left, right])
            products.summed_axes, numbers = tuple(self._serial), products.numbers
        else:
            numbers = algebra.numbers(op, parts[-1] if parts[0] is scale else parts[0], type)
        terms = algebra.terms(op, type, rows, numbers, scale)
        terms = terms._replace(weights=-terms.weights) if join.name[:-1] == "arith.sub" else terms
        start = algebra.terms(op, type, own, algebra.numbers(op, self._items[output], type), Known(1))
        return Secret(algebra.sums(op, type, frame.shape, [terms, start]))

    def _product(self, factors: Array) -> Secret:
        """Along the last axis, as a tree."""
        algebra, op, type = self._algebra, self._op, self._op.operands[-1].type
        while (count := factors.shape[-1]) > 1:
            if count % 2:
                ones = algebra.numbers(op, Known(np.ones((*factors.shape[:-1], 1))), type)
                factors = np.concatenate([factors, ones], -1)
            factors = algebra.apply("product", op, type, np.split(factors, 2, -1)).numbers
        return Secret(factors[..., 0])
