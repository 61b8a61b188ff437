"""Writing a graph of linear ops into the IR."""

from collections.abc import Mapping, Sequence

import numpy as np

from heirlog.ir import constants, types
from heirlog.ir.arrays import Array
from heirlog.ir.core import Attributes, Op, Value
from heirlog.ir.kernels import LinearMap
from heirlog.ir.literals import tensor_constant
from heirlog.passes.linear.graph import PlannedOp, Transform, below
from heirlog.passes.linear.weights import Weight, Weights


class Writer:
    """Collects the `ops` that compute nodes and weights. `made` holds the nodes that the IR has already.

    With `marks`, each use of a plaintext gets its own `mgmt.init`.
    """

    def __init__(self, weights: Weights, made: Mapping[PlannedOp, Value], marks: bool, offset: int) -> None:
        self._weights, self._marks, self._offset = weights, marks, offset
        self._suffix = "f" if weights.is_float else "i"
        self.ops: list[Op] = []
        self.made, self._publics = dict(made), dict[Weight, Value]()
        self._indices: dict[int, Value] = {}

    def _emit(self, op: Op) -> Value:
        op.offset = self._offset
        self.ops.append(op)
        return op.results[0]

    def _op(self, name: str, *operands: Value, type: str = "", props: Attributes | None = None) -> Value:
        return self._emit(Op(name, operands, [type or self._weights.type], props or {}))

    def arithmetic(self, kind: str, left: Value, right: Value) -> Value:
        return self._op(f"arith.{kind}{self._suffix}", left, right, type=left.type)

    def _index(self, number: int) -> Value:
        if number not in self._indices:
            self._indices[number] = self._emit(constants.constant(number, "index", self._offset))
        return self._indices[number]

    def rotation(self, value: Value, shift: int) -> Value:
        return self._op("tensor_ext.rotate", value, self._index(shift))

    def node(self, root: PlannedOp) -> Value:
        for node in below([root], self.made):
            if node not in self.made:
                self.made[node] = self._ciphertext(node, [self.made[operand] for operand in node.operands])
        return self.made[root]

    def _ciphertext(self, node: PlannedOp, operands: list[Value]) -> Value:
        match node.kind:
            case "source":
                source: Value = node.detail
                return source
            case "rotate":
                return self.rotation(operands[0], node.detail)
            case "add" | "sub":
                return self.arithmetic(node.kind, *operands)
            case "negate" if self._weights.is_float:
                return self._op("arith.negf", *operands)
            case "negate":
                return self.arithmetic("sub", self._plaintext(self._weights.zero), *operands)
            case "modreduce":
                return self._op("mgmt.modreduce", *operands)
            case "transform":
                return self._transform(operands[0], node.detail)
        return self.arithmetic(node.kind[:3], operands[0], self._plaintext(node.detail))

    def _plaintext(self, weight: Weight) -> Value:
        return self._op("mgmt.init", self.weight(weight)) if self._marks else self.weight(weight)

    def weight(self, root: Weight) -> Value:
        pending = [root]
        while pending:
            parts = [part for part in pending[-1].parts if isinstance(part, Weight) and part not in self._publics]
            pending += parts
            if not parts and (weight := pending.pop()) not in self._publics:
                self._publics[weight] = self._public(weight)
        return self._publics[root]

    def _public(self, weight: Weight) -> Value:
        if weight.data is not None:
            return self._constant(weight.data, self._weights.type)
        first, *rest = (self._publics[part] if isinstance(part, Weight) else part for part in weight.parts)
        match weight.kind:
            case "value":
                value: Value = first
                return value
            case "row":
                return self._op("tensor.extract_slice", first, props=self._slice(weight.parts[1], "1"))
            case "splat":
                if (indices := weight.parts[1]) is not None:
                    first = self._op(
                        "tensor.extract", first, *map(self._index, indices), type=types.element(first.type)
                    )
                return self._op("tensor.splat", first)
            case "rotate":
                return self.rotation(first, weight.parts[1])
            case "negate" if self._weights.is_float:
                return self._op("arith.negf", first)
            case "negate":
                return self.arithmetic("sub", self.weight(self._weights.zero), first)
        return self.arithmetic(weight.kind, first, rest[0])

    def _slice(self, row: int, tensors: str) -> Attributes:
        lists = {"offsets": f"{row}, 0", "sizes": f"1, {self._weights.slots}", "strides": "1, 1"}
        props = {f"static_{name}": f"array<i64: {text}>" for name, text in lists.items()}
        return {"operandSegmentSizes": f"array<i32: {tensors}, 0, 0, 0>", **props}

    def _constant(self, data: Array, type: str) -> Value:
        if not data.ndim:
            return self._emit(constants.constant(data.item(), type, self._offset))
        return self._emit(tensor_constant(data, type, self._offset))

    def _transform(self, operand: Value, transform: Transform) -> Value:
        shifts, rows = zip(*transform.diagonals, strict=True)
        props = {"diagonal_indices": f"array<i64: {', '.join(map(str, shifts))}>"}
        if transform.log_ratio:
            props = {"bsgs_ratio": f"{1 << transform.log_ratio}.000000e+00 : f64", **props}
        if len({row.kind for row in rows}) == 1 and rows[0].kind == "row" and len({row.parts[0] for row in rows}) == 1:
            indices = [row.parts[1] for row in rows]
            if indices != list(range(types.shape(rows[0].parts[0].type)[0] or 0)):
                props["source_row_indices"] = f"array<i64: {', '.join(map(str, indices))}>"
            return self._op(LinearMap.OP, operand, rows[0].parts[0], props=props)
        return self._op(LinearMap.OP, operand, self._matrix(rows), props=props)

    def _matrix(self, rows: Sequence[Weight]) -> Value:
        """Rows that are made in one way are made all at once."""
        weights, kinds = self._weights, {row.kind for row in rows}
        type = f"tensor<{len(rows)}x{weights.slots}x{types.element(weights.type)}>"
        if kinds == {"constant"}:
            if len(set(rows)) == 1 and rows[0].is_uniform:
                return self._constant(np.asarray(rows[0].data), type)
            return self._constant(
                np.concatenate([np.broadcast_to(np.asarray(r.data), weights.shape) for r in rows]), type
            )
        whole = rows[0].parts[0] if kinds == {"row"} else None
        if whole and whole.type == type and [row.parts for row in rows] == [(whole, i) for i in range(len(rows))]:
            matrix: Value = whole
            return matrix
        if kinds == {"mul"}:
            left, right = (self._matrix([row.parts[side] for row in rows]) for side in (0, 1))
            return self.arithmetic("mul", left, right)
        matrix = self._constant(np.asarray(weights.zero.data), type)
        for index, row in enumerate(rows):
            matrix = self._op(
                "tensor.insert_slice", self.weight(row), matrix, type=type, props=self._slice(index, "1, 1")
            )
        return matrix
