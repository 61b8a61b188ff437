"""Tensors as lists of rows, each a vector of slots, so that slices, kernels and rotations become slot algebra."""

import math
from collections.abc import Sequence
from contextlib import suppress
from fractions import Fraction
from functools import cache, partial, reduce
from typing import Any

import numpy as np

from heirlog.ir import attributes, kernels, types
from heirlog.ir.arrays import Array
from heirlog.ir.core import Module, Op
from heirlog.ir.elementwise import compare_floats
from heirlog.ir.faults import FAULTS
from heirlog.ir.literals import literal
from heirlog.ir.syntax.forms import FLOAT_PREDICATES
from heirlog.polynomials.series import Series
from heirlog.validate.equivalence.budget import Budget
from heirlog.validate.equivalence.lowerings import Lowerings
from heirlog.validate.equivalence.operations import MOVES_ROWS, window
from heirlog.validate.equivalence.slots import Slots, is_vector
from heirlog.validate.equivalence.terms import RING, Term, is_dynamic

MAX_ROWS = 1 << 14


class Rows(Lowerings, Slots):
    """A term's type has no leading axes of size 1, so a tensor with one row is that row."""

    def __init__(self, budget: Budget) -> None:
        super().__init__(budget)
        self._grids: dict[int, Array] = {}

    def intern(self, node: Term) -> int:
        return super().intern(node._replace(type=_squeezed(node.type)))

    def equal(self, left: int, right: int) -> bool:
        type = self.nodes[left].type
        if left != right and type == self.nodes[right].type and _row_count(type) > 1:
            return all(map(super().equal, self._rows(left), self._rows(right)))
        return super().equal(left, right)

    def apply(self, name: str, type: str, *args: int) -> int:
        if name in RING and _row_count(type) > 1:
            return self._stack(type, list(map(partial(super().apply, name, _row_type(type)), *map(self._rows, args))))
        return super().apply(name, type, *args)

    def polynomial(self, series: Series, operand: int) -> int:
        if _row_count(type := self.nodes[operand].type) > 1:
            return self._stack(type, list(map(partial(super().polynomial, series), self._rows(operand))))
        return super().polynomial(series, operand)

    def operation(self, module: Module, op: Op, node: Term) -> int:
        written = tuple(types.plain_of(value.type) for value in (*op.operands, *op.results))
        opaque = node._replace(detail=(node.name, node.detail, written))
        if any(self.nodes[arg].name == "infinite" for arg in node.args):
            return self.intern(opaque._replace(name="infinite"))
        term = None
        with suppress(*FAULTS):
            if op.name in ("arith.cmpf", "tensor.extract"):
                term = self._scalar(op, node, written[0])
            elif node.name == "literal" and _row_count(node.type):
                term = self._literal(module, op, node)
            elif op.name in MOVES_ROWS and _row_count(node.type):
                term = self._tensor(module, op, node, written)
        return self.intern(opaque) if term is None else term

    def _scalar(self, op: Op, node: Term, source: str) -> int | None:
        """HEIR guards each diagonal of a sparse matrix by a comparison with an entry of a constant table."""
        numbers: list[Any] = [self.numbers.get(arg) for arg in node.args]
        if op.name == "arith.cmpf":
            if types.is_shaped(source) or any(number is None or float(number) != number for number in numbers):
                return None
            predicate = FLOAT_PREDICATES[attributes.integer(op.props["predicate"]) or 0]
            return self.constant(int(compare_floats(predicate, *map(float, numbers))), node.type)
        if None in numbers[1:] or not _row_count(source):
            return None
        place = np.ravel_multi_index(numbers[1:], _sizes(source))
        index, slot = divmod(int(place), _sizes(source)[-1])
        row = self._grid(node.args[0]).item(index)
        number = self.tables[row].item(slot) if row in self.tables else self.numbers.get(row)
        return None if number is None else self.constant(Fraction(number), node.type)

    def _literal(self, module: Module, op: Op, node: Term) -> int:
        elements = literal(module, op.props["value"], node.type)
        if not np.isfinite(elements).all():
            return self.intern(node._replace(name="infinite"))
        type = _row_type(node.type)
        rows = [
            self.constant(Fraction(row.item(0)), type) if (row == row[0]).all() else self.table(row, type)
            for row in elements.reshape(-1, elements.shape[-1])
        ]
        return self._stack(node.type, rows)

    def _tensor(self, module: Module, op: Op, node: Term, written: Sequence[str]) -> int | None:
        """None unless the op keeps rows whole."""
        type, args = node.type, node.args
        tensors = [operand for operand in written[:-1] if types.is_shaped(operand)]
        if not tensors or any(not _row_count(tensor) or _row_type(tensor) != _row_type(type) for tensor in tensors):
            return None
        grids = [self._grid(arg).reshape(_sizes(tensor)[:-1]) for arg, tensor in zip(args, tensors, strict=False)]
        rows: Array
        match op.name:
            case "tensor_ext.rotate":
                rows = np.array([self.rotate(row, args[1]) for row in grids[0].ravel().tolist()])
            case kernels.LinearMap.OP if grids[1].ndim == 1:
                linear = kernels.LinearMap(module, op)
                rows = np.array([self._transform(linear, row, grids[1].tolist()) for row in grids[0].ravel().tolist()])
            case "tensor.collapse_shape" | "tensor.expand_shape" | "tensor.cast":
                rows = grids[0]
            case "tensor.concat":
                rows = np.concatenate(grids, attributes.integer(op.props["dim"]))
            case "tensor.extract_slice" | "tensor.insert_slice":
                ranges = window(op, [self.numbers.get(arg) for arg in args])
                if ranges is None or ranges[-1] != range(_sizes(type)[-1]):
                    return None
                rows, place = grids[-1].copy(), np.ix_(*map(list, ranges[:-1]))
                if op.name == "tensor.extract_slice":
                    rows = rows[place]
                else:
                    rows[place] = grids[0].reshape(rows[place].shape)
            case _:
                return None
        return self._stack(type, rows.ravel().tolist()) if rows.size == _row_count(type) else None

    def _transform(self, linear: kernels.LinearMap, vector: int, diagonals: list[int]) -> int:
        type = self.nodes[vector].type
        products = [
            self.apply("mul", type, diagonals[row], self.rotate(vector, self.constant(shift, "index")))
            for shift, row in linear.rows(len(diagonals))
        ]
        return reduce(partial(self.apply, "add", type), products) if products else self.constant(0, type)

    def _grid(self, term: int) -> Array:
        if term not in self._grids:
            self._grids[term] = np.array(self._rows(term))
        return self._grids[term]

    def _rows(self, term: int) -> Sequence[int]:
        node = self.nodes[term]
        count, type = _row_count(node.type), _row_type(node.type)
        if count == 1:
            return [term]
        if node.name == "stack":
            return node.args
        if term in self.numbers:
            return [self.constant(self.numbers[term], type)] * count
        if node.name == "splat":
            return [self.intern(node._replace(type=type))] * count
        self._budget.spend(count // 8)
        return [self.intern(Term("row", type, (term,), index)) for index in range(count)]

    def _stack(self, type: str, rows: list[int]) -> int:
        if len(rows) == 1:
            return rows[0]
        self._budget.spend(len(rows) // 8)
        first = self.nodes[rows[0]]
        if rows[0] in self.numbers and len(set(rows)) == 1:
            return self.constant(self.numbers[rows[0]], type)
        if first.name == "row" and self.nodes[first.args[0]].type == _squeezed(type):
            whole = first.args[0]
            if all(self.nodes[row] == first._replace(detail=index) for index, row in enumerate(rows)):
                return whole
        return self.intern(Term("stack", type, tuple(rows)))


def _sizes(type: str) -> list[int]:
    return [size or 0 for size in types.shape(type)]


@cache
def _squeezed(type: str) -> str:
    while type.startswith("tensor<1x") and len(types.shape(type)) > 1 and not is_dynamic(type):
        type = "tensor<" + type.removeprefix("tensor<1x")
    return type


@cache
def _row_type(type: str) -> str:
    return f"tensor<{_sizes(type)[-1]}x{types.element(type)}>"


@cache
def _row_count(type: str) -> int:
    """0 for a type that is not taken apart into rows."""
    if not type.startswith("tensor<") or is_dynamic(type) or not types.shape(type) or not is_vector(_row_type(type)):
        return 0
    count = math.prod(_sizes(type)[:-1])
    return count if count <= MAX_ROWS and type.endswith(f"x{types.element(type)}>") else 0
