"""Reading linear ops, with their loops followed trip by trip, as a graph."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from heirlog.ir import attributes, types
from heirlog.ir.core import Block, Module, Op, Value
from heirlog.ir.evaluator import EVALUATED, KnownNumbers, trip_count
from heirlog.ir.generics import from_outside
from heirlog.ir.literals import literal
from heirlog.passes.linear.graph import Graph, Node, Transform
from heirlog.passes.linear.weights import Weight, Weights
from heirlog.running.interpreter.tensors import window
from heirlog.targets import kernels

Item = Node | Weight | dict[int, Any]
"""A ciphertext, a public value, or the rows that have been put into a tensor of those."""
_MOST_STEPS, _DEEPEST_FORMULA = 100_000, 40


class Unreadable(Exception):
    """A shift, a bound or an index is not known, or the region is too large."""


class Publics:
    """Reads public values as weights. It looks through what computes them as far as it can."""

    def __init__(self, module: Module, weights: Weights, known: KnownNumbers) -> None:
        self.module, self.weights, self.known = module, weights, known
        self.inside: set[Block] = set()
        self.bound: dict[Value, Any] = {}
        self._literals: dict[Op, Any] = {}

    def _constant(self, value: Value) -> Any:
        """Its data, if it is a constant of finite numbers."""
        value = from_outside(value)
        op = value.op
        if op.name == "arith.constant" and op not in self._literals:
            data = np.asarray(literal(self.module, op.props["value"], value.type))
            self._literals[op] = data if data.dtype.kind != "f" or np.isfinite(data).all() else None
        return self._literals.get(op)

    def _outer(self, value: Value) -> Value:
        if value.block in self.inside:
            raise Unreadable
        return value

    def row_index(self, op: Op, whole: Value, dynamic: Sequence[Value]) -> int:
        """Which row of `whole` a slice op names."""
        numbers: list[Any] = self.known.read(dynamic)
        shape = tuple(size or 0 for size in types.shape(whole.type))
        if None in numbers or self.weights.shape != (1, *shape[1:]) or len(shape) != 2:
            raise Unreadable
        rows, slots = (range(size)[part] for size, part in zip(shape, window(op, shape, numbers), strict=True))
        if len(rows) != 1 or slots != range(shape[1]):
            raise Unreadable
        return rows[0]

    def row(self, matrix: Value, index: int) -> Weight:
        data = self._constant(matrix)
        return self.weights.row(self._outer(matrix), index) if data is None else self.weights.constant(data[index])

    def weight(self, value: Value, depth: int = 0) -> Weight:
        if value in self.bound:
            if not isinstance(found := self.bound[value], Weight):
                raise Unreadable
            return found
        if value.type != self.weights.type:
            raise Unreadable
        try:
            found = self._computed(value, depth) if depth < _DEEPEST_FORMULA else None
        except Unreadable:
            found = None
        return found or self.weights.value(self._outer(value))

    def _computed(self, value: Value, depth: int) -> Weight | None:
        op, weights = value.op, self.weights
        if (data := self._constant(value)) is not None:
            return weights.constant(data)
        if op.name == "tensor.extract_slice":
            return self.row(op.operands[0], self.row_index(op, op.operands[0], op.operands[1:]))
        if op.name == "mgmt.init":
            return self.weight(op.operands[0], depth + 1)
        if op.name == "tensor.splat" and len(op.operands) == 1:
            return self._splat(op.operands[0])
        if op.name == "tensor_ext.rotate" and isinstance(shift := self.known.read(op.operands)[1], int):
            return weights.rotate(self.weight(op.operands[0], depth + 1), shift)
        if value.block in self.inside and op.name[:-1] in ("arith.mul", "arith.add", "arith.sub"):
            left, right = (self.weight(operand, depth + 8) for operand in op.operands)
            combine = weights.mul if "mul" in op.name else weights.add
            return combine(left, weights.negate(right) if "sub" in op.name else right)
        return None

    def _splat(self, scalar: Value) -> Weight:
        if (number := self.known.read([scalar])[0]) is not None and math.isfinite(number):
            return self.weights.number(number)
        if scalar.block not in self.inside:
            return self.weights.splat(scalar, None)
        indices = tuple(self.known.read(scalar.op.operands[1:]))
        if scalar.op.name != "tensor.extract" or None in indices:
            raise Unreadable
        return self.weights.splat(self._outer(scalar.op.operands[0]), indices)


class Reader:
    """`source` gives the node of a ciphertext that the region does not compute."""

    def __init__(self, graph: Graph, publics: Publics, secret: set[Value], source: Callable[[Value], Node]) -> None:
        self._graph, self._weights, self._publics = graph, graph.weights, publics
        self._secret, self._source, self._known = secret, source, publics.known
        self._items: dict[Value, Any] = {}
        self._room = 0

    def read(self, ops: Sequence[Op], result: Value) -> Node:
        """`ops` are the region's, in order."""
        self._items, self._room = {}, _MOST_STEPS + len(ops)
        self._publics.bound = self._items
        self._publics.inside = {block for op in ops for inner in op.walk() for block in inner.regions}
        inner = [value for op in ops for each in op.walk() for value in each.results]
        inner += [value for block in self._publics.inside for value in block.args]
        constants = self._known.read(inner)
        try:
            for op in ops:
                self._run(op)
        finally:  # What held on one trip is no constant.
            self._known.bind(inner, constants)
        if not isinstance(node := self._items.get(result), Node):
            raise Unreadable
        return node

    def _item(self, value: Value) -> Any:
        if value in self._items:
            return self._items[value]
        if value in self._secret:
            if value.type != self._weights.type or value.block in self._publics.inside:
                raise Unreadable
            return self._source(value)
        return self._publics.weight(value) if value.type == self._weights.type else {}

    def _run(self, op: Op) -> None:
        self._room -= 1
        if self._room < 0:
            raise Unreadable
        if op.regions:
            self._bind(op.results, self._control(op))
        elif not self._secret.isdisjoint(op.results):
            self._items[op.results[0]] = self._apply(op)
        elif op.name in EVALUATED and not types.is_shaped(op.results[0].type):
            self._known.bind(op.results, [self._known.evaluate(op)])

    def _handed(self, values: Sequence[Value]) -> list[Any]:
        """What a loop or a branch passes on: an item, or the number of a public scalar of another type."""
        numbers = self._known.read(values)
        scalars = [value.type != self._weights.type and not types.is_shaped(value.type) for value in values]
        return [
            n if scalar and v not in self._secret else self._item(v)
            for v, n, scalar in zip(values, numbers, scalars, strict=True)
        ]

    def _bind(self, values: Sequence[Value], handed: Sequence[Any]) -> None:
        for value, item in zip(values, handed, strict=True):
            is_item = isinstance(item, Node | Weight | dict)
            self._known.bind([value], [None if is_item else item])
            if is_item:
                self._items[value] = item

    def _block(self, block: Block, handed: Sequence[Any]) -> list[Any]:
        self._bind(block.args, handed)
        self._room -= 1
        for op in block.ops[:-1]:
            self._run(op)
        return self._handed(block.ops[-1].operands) if block.ops else []

    def _control(self, op: Op) -> list[Any]:
        if op.name in ("scf.if", "affine.if"):
            if (taken := self._known.test(op)) is None:
                raise Unreadable
            return self._block(op.regions[not taken], ())
        if (counter := self._known.counter(op)) is None or trip_count(counter) > self._room:
            raise Unreadable
        carried = self._handed(op.operands[len(op.operands) - len(op.results) :])
        for index in counter:
            carried = self._block(op.regions[0], [index, *carried])
        return carried

    def _apply(self, op: Op) -> Item:
        graph, weights, first = self._graph, self._weights, self._item(op.operands[0])
        if op.name == "tensor.insert_slice":
            rows = self._item(op.operands[1])
            if not isinstance(rows, dict) or isinstance(first, dict):
                raise Unreadable
            return {**rows, self._publics.row_index(op, op.operands[1], op.operands[2:]): first}
        if op.name == "tensor.extract_slice":
            index = self._publics.row_index(op, op.operands[0], op.operands[1:])
            if not isinstance(first, dict) or index not in first or op.results[0].type != weights.type:
                raise Unreadable
            return first[index]  # type: ignore[no-any-return]
        if isinstance(first, dict) or op.results[0].type != weights.type:
            raise Unreadable
        if op.name == "tensor_ext.rotate":
            if not isinstance(shift := self._known.read(op.operands)[1], int):
                raise Unreadable
            return graph.rotate(first, shift) if isinstance(first, Node) else weights.rotate(first, shift)
        if op.name == "arith.negf":
            return self._negated(first)
        if op.name[:-1] in ("arith.add", "arith.sub", "arith.mul"):
            return self._arithmetic(op.name[6:9], first, self._item(op.operands[1]))
        if not isinstance(first, Node):
            raise Unreadable
        if op.name == "mgmt.modreduce":
            return graph.make("modreduce", first)
        if op.name != "kernel.linear_transform":  # an op that the user's rules call linear
            raise Unreadable
        return graph.make("transform", first, detail=self._transform(op))

    def _negated(self, item: Node | Weight) -> Item:
        return self._graph.make("negate", item) if isinstance(item, Node) else self._weights.negate(item)

    def _arithmetic(self, kind: str, left: Any, right: Any) -> Item:
        graph, weights = self._graph, self._weights
        if isinstance(left, Node) and isinstance(right, Node):
            return graph.make(kind, left, right)
        right = self._negated(right) if kind == "sub" else right
        if isinstance(left, Weight) and isinstance(right, Weight):
            return weights.mul(left, right) if kind == "mul" else weights.add(left, right)
        node, weight = (left, right) if isinstance(left, Node) else (right, left)
        return graph.make("mul_plain" if kind == "mul" else "add_plain", node, detail=weight)

    def _transform(self, op: Op) -> Transform:
        (shifts, slots, log_ratio), matrix = kernels.transform_shape(op), op.operands[1]
        chosen = op.props.get("source_row_indices")
        rows, shape = attributes.integers(chosen) if chosen else range(len(shifts)), types.shape(matrix.type)
        fits = shape[1:] == (slots,) and types.element(matrix.type) == types.element(self._weights.type)
        if not fits or self._weights.shape != (1, slots) or len(rows) != len(shifts) or not shifts:
            raise Unreadable
        if not all(0 <= row < (shape[0] or 0) for row in rows):
            raise Unreadable
        pairs = zip(shifts, rows, strict=True)
        return Transform(tuple((shift % slots, self._publics.row(matrix, row)) for shift, row in pairs), log_ratio)
