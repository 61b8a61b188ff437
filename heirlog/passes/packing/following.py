"""Following a source op by op: constants are folded, cleartext work is copied, and secrets become numbered elements."""

from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from typing import Any

import numpy as np

from heirlog.ir import attributes, types
from heirlog.ir.affine import parse_affine
from heirlog.ir.arrays import Function, dtype, held
from heirlog.ir.core import Block, Module, Op, Value
from heirlog.ir.evaluator import AFFINE
from heirlog.ir.faults import FAULTS, Fault
from heirlog.ir.kernels import SERIES_OPS
from heirlog.ir.syntax.forms import ARITHMETIC
from heirlog.passes.packing import arithmetic, nests
from heirlog.passes.packing.elements import NOTHING
from heirlog.passes.packing.moves import MOVED, Mover, extracted
from heirlog.passes.packing.values import Algebra, Clear, Item, Known, Secret, shape_of
from heirlog.running.interpreter.machine import Machine
from heirlog.running.interpreter.structured import STRUCTURED
from heirlog.running.interpreter.values import settled
from heirlog.support.errors import HeirlogError

_MOST_STEPS = 5_000_000
_OBSERVERS = ("debug.validate", "cf.assert")


class Follower:
    """Of straight code: a subclass follows control flow. In a linalg body, `point` has the indices of its loops."""

    def __init__(self, module: Module, live: set[Op]) -> None:
        self._live, self._used = live, {value for op in live for value in op.operands}
        self.module, self.algebra, self.machine = module, Algebra(module), Machine(module)
        self.elements, self._mover = self.algebra.elements, Mover(self.algebra)
        self.items: dict[Value, Item] = {}
        self.point: Sequence[Any] | None = None
        self.captured, self._prepared = cache(_captured), cache(self._prepare)
        self._conceals = cache(self._holds_secret_types)
        self._steps = 0

    def control(self, op: Op, items: Sequence[Item]) -> Sequence[Item]:
        raise NotImplementedError

    def block(self, block: Block, arguments: Sequence[Item]) -> list[Item]:
        """The operands of its terminator."""
        self.items.update(zip(block.args, arguments, strict=True))
        self.follow(block.ops[:-1])
        return [self.items[value] for value in block.ops[-1].operands] if block.ops else []

    def follow(self, ops: Sequence[Op]) -> None:
        self._steps += len(ops) + 1
        for op in ops:
            try:
                if self._steps > _MOST_STEPS:
                    raise Fault(f"packing follows at most {_MOST_STEPS:,} ops", "write loops over elements with linalg")
                results = self._results(op, [self.items[value] for value in op.operands])
            except FAULTS as fault:
                raise self.machine.blame(op, fault) from None
            self.items.update(zip(op.results, results, strict=True))

    def _body(self, block: Block, given: Sequence[Item], point: Sequence[Any], wanted: Sequence[Value]) -> list[Item]:
        needed, ops = set(wanted), []
        for op in reversed(block.ops[:-1]):
            if not needed.isdisjoint(op.results):
                ops.append(op)
                needed.update(op.operands, self.captured(op))
        # The body of a linalg.map has no argument for its output.
        self.items.update(zip(block.args, given, strict=False))
        outer, self.point = self.point, point
        self.follow(ops[::-1])
        self.point = outer
        return [self.items[value] for value in wanted]

    def _holds_secret_types(self, op: Op) -> bool:
        ops = self.machine.callees[op].walk() if op.name == "func.call" else op.walk()
        return any(types.is_secret(value.type) for inner in ops for value in inner.results)

    def _results(self, op: Op, items: list[Item]) -> Sequence[Item]:
        if op.name.startswith("mgmt."):  # Packing changes the depth, so management must be placed anew.
            return items[:1]
        read = [*items, *(self.items[value] for value in self.captured(op))] if op.regions else items
        secret = any(isinstance(item, Secret) for item in read) or self._conceals(op)
        if secret and op not in self._live:
            return [Secret(np.asarray(NOTHING))] * len(op.results)
        if op.name in self.machine.control and (secret or self.point is not None):
            return self.control(op, items)
        if op.name == "tensor.extract" and (secret or self.point is not None or isinstance(items[0], Clear)):
            indices = [item for item in items[1:] if isinstance(item, Known)]
            if len(indices) == len(items) - 1 and (secret or None not in types.shape(op.operands[0].type)):
                return [extracted(items[0], indices)]
        if secret:
            return self._on_secrets(op, items)
        return self._public(op, items, read) if self.point is None else [self._at_points(op, items)]

    def _prepare(self, op: Op, at_points: bool) -> Function:
        if at_points and op.operands:
            operands = [Value(f"tensor<?x{value.type}>", op) for value in op.operands]
            op = Op(op.name, operands, [f"tensor<?x{op.results[0].type}>"], op.props, op.attrs, op.offset)
        return self.machine.prepare(op)

    def _public(self, op: Op, items: list[Item], read: list[Item]) -> Sequence[Item]:
        values = [*op.operands, *self.captured(op)] if op.regions else op.operands
        data = [item.data for item in read if isinstance(item, Known)]
        if len(data) == len(read) and not any(value.type.startswith("memref") for value in op.results):
            with suppress(HeirlogError, *FAULTS):  # What fails here may lie in a branch that is never taken.
                self.machine.frame = dict(zip(values, data, strict=True))
                given = self._prepared(op, False)(*data[: len(items)])
                several = op.name in self.machine.control or op.name in STRUCTURED
                return [Known(settled(each)) for each in (given if several else [given][: len(op.results)])]
        mapping = {
            value: self.algebra.cleartext(op, item, value.type) for value, item in zip(values, read, strict=True)
        }
        return [Clear(value) for value in self.algebra.builder(op).add(op.clone(mapping)).results]

    def _at_points(self, op: Op, items: list[Item]) -> Item:
        if op.name == "linalg.index":
            return Known((self.point or ())[attributes.integer(op.props["dim"]) or 0])
        known = [(item.data, v) for item, v in zip(items, op.operands, strict=True) if isinstance(item, Known)]
        data = [np.asarray(each, dtype(value.type)) for each, value in known]
        if op.name in AFFINE and len(data) == len(items):
            results = np.broadcast_arrays(*parse_affine(self.module.resolve(op.props["map"])).evaluate(data))  # type: ignore[arg-type]
            return Known(np.max(results, 0) if op.name == "affine.max" else np.min(results, 0))
        if op.name not in ARITHMETIC and op.name not in SERIES_OPS:
            raise Fault(f"{op.name} cannot be packed in the body of an op on secrets")
        if len(data) < len(items):
            return self.algebra.in_cleartext(op, op, items)
        return Known(self._prepared(op, True)(*np.broadcast_arrays(*data)))

    def _on_secrets(self, op: Op, items: list[Item]) -> Sequence[Item]:
        algebra = self.algebra
        if op.name in _OBSERVERS:
            return []
        if not op.results:
            raise Fault(f"{op.name} on a secret cannot be packed", "write the program on tensors")
        if op.name == "secret.conceal":
            return [Secret(algebra.numbers(op, items[0], op.results[0].type))]
        if op.name == "tensor.dim" and isinstance(items[1], Known):
            return [Known(held(shape_of(items[0])[items[1].data], "index"))]
        if op.name in MOVED and self.point is None:
            return [self._mover.move(op, items, not self.elements.looped)]
        if op.name == "tensor.extract":
            return [self._mover.gather(op, Secret(algebra.numbers(op, items[0], op.results[0].type)), items[1:])]
        if op.name in MOVED:
            raise Fault(f"{op.name} of a secret cannot be packed in the body of another op", "move it out of the body")
        if op.name in ("tensor.pad", "tensor.generate"):
            return [nests.filled(algebra, op, items, self._body)]
        if op.name in STRUCTURED:
            return nests.Nest(algebra, op, items, self._body).results(self._used)
        if (op.name in ARITHMETIC or op.name in SERIES_OPS) and (item := arithmetic.elementwise(algebra, op, items)):
            return [item]
        fits = op.name in ARITHMETIC and types.is_float(op.operands[-1].type) and ".fpto" not in op.name
        remedy = "write it with sums and products" + ", or with functions that approximate fits" * fits
        raise Fault(f"{op.name} of a secret is no sum, product or movement, so it cannot be packed", remedy)


def _captured(op: Op) -> list[Value]:
    """The values from outside that its regions read."""
    inside = {block for inner in op.walk() for block in inner.regions}
    read = (value for region in op.regions for inner in region.walk() for value in inner.operands)
    return list(dict.fromkeys(value for value in read if value.block not in inside))
