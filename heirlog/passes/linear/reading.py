"""Reading linear ops, with their loops followed trip by trip, as a graph."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy as np

from heirlog.analysis.relations import Analysis
from heirlog.analysis.walker import Walker
from heirlog.ir import kernels, types
from heirlog.ir.core import Block, Module, Op, Value
from heirlog.ir.evaluator import KnownNumbers
from heirlog.ir.generics import from_outside
from heirlog.ir.literals import literal
from heirlog.passes.linear.graph import Graph, PlannedOp, Transform
from heirlog.passes.linear.weights import Weight, Weights
from heirlog.running.interpreter.tensors import window

Item = PlannedOp | Weight | dict[int, Any]
"""A ciphertext, a public value, or the rows that have been put into a tensor of those."""
Source = Callable[[Value], PlannedOp]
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


class Reader(Walker[Any]):
    """Follows every trip and branch of a region. An item is an `Item`, or None for a public number."""

    blank, reads_numbers = None, True

    def __init__(self, analysis: Analysis, known: KnownNumbers) -> None:
        super().__init__(analysis, analysis.members("ciphertext_op"))
        self.known = known
        self.stepwise.update(self.live)

    def region(self, ops: Sequence[Op], result: Value, graph: Graph, publics: Publics, source: Source) -> PlannedOp:
        """`ops` are the region's, in order. `source` gives the node of a ciphertext that they do not compute."""
        self._graph, self._weights, self._publics, self._source = graph, graph.weights, publics, source
        self.items, self.steps = {}, _MOST_STEPS
        publics.bound, publics.inside = (
            self.items,
            {block for op in ops for each in op.walk() for block in each.regions},
        )
        inner = [value for op in ops for each in op.walk() for value in each.results]
        inner += [value for block in publics.inside for value in block.args]
        constants = self.known.read(inner)
        try:
            self.walk(ops)
        finally:  # What held on one trip is no constant.
            self.known.bind(inner, constants)
        if not isinstance(node := self.items.get(result), PlannedOp):
            raise Unreadable
        return node

    def matters(self, block: Block) -> bool:
        return True  # Public loops and branches compute weights.

    def read(self, value: Value) -> Any:
        if value in self.items:
            return self.items[value]
        if value in self.secret:
            if value.type != self._weights.type or value.block in self._publics.inside:
                raise Unreadable
            return self._source(value)
        if value.type == self._weights.type:
            return self._publics.weight(value)
        return {} if types.is_shaped(value.type) else None

    def write(self, value: Value, item: Any) -> None:
        if item is not None:
            self.items[value] = item

    def branch(self, *_: Any) -> NoReturn:
        raise Unreadable

    def loop(self, *_: Any) -> NoReturn:
        raise Unreadable

    def apply(self, op: Op) -> None:
        if self.steps < 0:
            raise Unreadable
        self.write(op.results[0], self._apply(op))

    def _apply(self, op: Op) -> Item:
        graph, weights, first = self._graph, self._weights, self.read(op.operands[0])
        if op.name == "tensor.insert_slice":
            rows = self.read(op.operands[1])
            if not isinstance(rows, dict) or isinstance(first, dict):
                raise Unreadable
            return {**rows, self._publics.row_index(op, op.operands[1], op.operands[2:]): first}
        if op.name == "tensor.extract_slice":
            index = self._publics.row_index(op, op.operands[0], op.operands[1:])
            if not isinstance(first, dict) or index not in first or op.results[0].type != weights.type:
                raise Unreadable
            return first[index]  # type: ignore[no-any-return]
        if not isinstance(first, PlannedOp | Weight) or op.results[0].type != weights.type:
            raise Unreadable
        if op.name == "tensor_ext.rotate":
            if not isinstance(shift := self.known.read(op.operands)[1], int):
                raise Unreadable
            return graph.rotate(first, shift) if isinstance(first, PlannedOp) else weights.rotate(first, shift)
        if op.name == "arith.negf":
            return self._negated(first)
        if op.name[:-1] in ("arith.add", "arith.sub", "arith.mul"):
            return self._arithmetic(op.name[6:9], first, self.read(op.operands[1]))
        if not isinstance(first, PlannedOp):
            raise Unreadable
        if op.name == "mgmt.modreduce":
            return graph.make("modreduce", first)
        if not isinstance(kernel := kernels.read(self._publics.module, op), kernels.LinearMap):
            raise Unreadable  # an op that the user's rules call linear
        return graph.make("transform", first, detail=self._transform(kernel))

    def _negated(self, item: PlannedOp | Weight) -> Item:
        return self._graph.make("negate", item) if isinstance(item, PlannedOp) else self._weights.negate(item)

    def _arithmetic(self, kind: str, left: Any, right: Any) -> Item:
        graph, weights = self._graph, self._weights
        if isinstance(left, PlannedOp) and isinstance(right, PlannedOp):
            return graph.make(kind, left, right)
        right = self._negated(right) if kind == "sub" else right
        if isinstance(left, Weight) and isinstance(right, Weight):
            return weights.mul(left, right) if kind == "mul" else weights.add(left, right)
        node, weight = (left, right) if isinstance(left, PlannedOp) else (right, left)
        return graph.make("mul_plain" if kind == "mul" else "add_plain", node, detail=weight)

    def _transform(self, kernel: kernels.LinearMap) -> Transform:
        (shifts, slots, log_ratio), matrix = kernel.shape, kernel.op.operands[1]
        shape = types.shape(matrix.type)
        fits = shape[1:] == (slots,) and types.element(matrix.type) == types.element(self._weights.type)
        if not fits or self._weights.shape != (1, slots) or not shifts:
            raise Unreadable
        pairs = kernel.rows(shape[0] or 0)
        return Transform(tuple((shift % slots, self._publics.row(matrix, row)) for shift, row in pairs), log_ratio)
