"""Runs linalg's ops, `tensor.pad` and `tensor.generate`. A body runs on whole arrays wherever its ops allow."""

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol

import numpy as np

from heirlog.ir import attributes, linalg, types
from heirlog.ir.affine import Affine
from heirlog.ir.arrays import Array, Function, dtype, held, limited, sized
from heirlog.ir.core import Block, Module, Op, Value
from heirlog.ir.elementwise import elementwise
from heirlog.ir.faults import FAULTS, Fault
from heirlog.ir.literals import literal
from heirlog.running.interpreter.blocks import Frame
from heirlog.running.interpreter.kernels import kernel
from heirlog.running.interpreter.tensors import checked, fitted, mixed_lists
from heirlog.running.interpreter.values import settled

STRUCTURED = linalg.STRUCTURED | {"tensor.pad", "tensor.generate"}
_STEPS_PER_ARRAY_OP = 20
_POINTS_HELD_AT_ONCE = 1 << 24


class Host(Protocol):
    """What a body needs of the machine. `points` has the loop indices at which each body is running."""

    module: Module
    frame: Frame
    points: dict[Block, Sequence[int]]

    def run_block(self, block: Block, arguments: Sequence[Any]) -> list[Any]: ...
    def spend(self, op: Op, steps: int) -> None: ...
    def blame(self, op: Op, fault: Exception) -> Exception: ...
    def show(self, values: Mapping[Value, Any]) -> None: ...


def structured(host: Host, op: Op) -> Callable[..., list[Any]]:
    """The function from the operands of `op` to its results."""
    body = _Body(host, op.regions[0])
    if op.name == "tensor.generate":
        return lambda *sizes: [_generate(body, sized(op.results[0].type, sizes))]
    if op.name == "tensor.pad":
        return lambda source, *sizes: [
            _pad(body, settled(source), *mixed_lists(op, sizes, "static_low", "static_high"))
        ]
    return _LoopNest(host, op, body).run


class _Body:
    """A region from scalars to scalars, applied to arrays that broadcast against each other."""

    def __init__(self, host: Host, block: Block) -> None:
        self.host, self.block = host, block
        self._functions = {op: _on_arrays(host.module, op) for op in block.ops[:-1] if op.name != "linalg.index"}
        self.vectorised = all(self._functions.values())

    def apply(self, arguments: Sequence[Any], point: Sequence[Any] = ()) -> list[Array]:
        yielded = self.block.ops[-1].operands
        if self.vectorised:
            return self.evaluate(self.block.ops[:-1], yielded, arguments, point)
        arrays = np.broadcast_arrays(*arguments, *point)
        shape, inputs = arrays[0].shape if arrays else (), list(zip(self.block.args, arrays, strict=False))
        results = [np.empty(shape, dtype(value.type)) for value in yielded]
        for at in np.ndindex(shape):
            self.host.points[self.block] = [int(array[at]) for array in arrays[len(arguments) :]]
            scalars = self.host.run_block(self.block, [held(array[at], value.type) for value, array in inputs])
            for result, scalar in zip(results, scalars, strict=True):
                result[at] = scalar
        return results

    def evaluate(
        self, ops: list[Op], wanted: list[Value], arguments: Sequence[Any], point: Sequence[Any]
    ) -> list[Array]:
        """Run these ops of a vectorised body."""
        known = dict(zip(self.block.args, arguments, strict=False))

        def read(value: Value) -> Array:
            return np.asarray(known[value] if value in known else self.host.frame[value], dtype(value.type))

        for op in ops:
            try:
                if function := self._functions.get(op):
                    known[op.results[0]] = function(*map(read, op.operands))
                else:
                    known[op.results[0]] = point[attributes.integer(op.props["dim"]) or 0]
            except FAULTS as fault:
                raise self.host.blame(op, fault) from None
        self.host.show(known)
        return [read(value) for value in wanted]


def _on_arrays(module: Module, op: Op) -> Function | None:
    """What an op on scalars does to each element of arrays, if NumPy can do that at once."""
    if op.regions or any(types.is_shaped(value.type) for value in op.operands + op.results):
        return None
    if op.name == "arith.constant":
        return lambda: literal(module, op.props["value"], op.results[0].type)
    operands = [Value(f"tensor<?x{value.type}>", op) for value in op.operands]
    wide = Op(op.name, operands, [f"tensor<?x{value.type}>" for value in op.results], op.props, op.attrs, op.offset)
    return kernel(module, wide) if op.name == "polynomial.eval" else elementwise(wide)


def _generate(body: _Body, shape: tuple[int, ...]) -> Array:
    result = np.empty(shape, dtype(body.block.parent.results[0].type))
    if result.size:
        result[...] = body.apply(np.indices(shape, sparse=True))[0]
    return result


def _pad(body: _Body, source: Array, low: list[int], high: list[int]) -> Array:
    if min(low + high, default=0) < 0:
        raise Fault(f"a tensor cannot be padded by {min(low + high)}")
    shape = limited([before + size + after for before, size, after in zip(low, source.shape, high, strict=True)])
    inside = tuple(slice(before, before + size) for before, size in zip(low, source.shape, strict=True))
    result, border = np.empty(shape, source.dtype), np.ones(shape, bool)
    result[inside], border[inside] = source, False
    if border.any():
        result[border] = body.apply(np.nonzero(border))[0]
    return fitted(result, body.block.parent.results[0].type)


class _LoopNest:
    """Loops that index every output run all at once, since their trips write different elements."""

    def __init__(self, host: Host, op: Op, body: _Body) -> None:
        self._host, self._op, self._body = host, op, body
        self._maps, self._inputs = linalg.indexing_maps(host.module, op), linalg.input_count(op)

    def run(self, *operands: Any) -> list[Any]:
        arrays = [np.asarray(settled(data), dtype(v.type)) for data, v in zip(operands, self._op.operands, strict=True)]
        sizes = loop_sizes(self._maps, arrays)
        if self._op.results:
            arrays[self._inputs :] = [array.copy() for array in arrays[self._inputs :]]
        if all(sizes) and not self._sum_products(arrays, sizes):
            self._iterate(arrays, sizes)
        return arrays[self._inputs :] if self._op.results else []

    def _iterate(self, arrays: list[Array], sizes: list[int]) -> None:
        outputs = [affine.plain_dimensions() for affine in self._maps[self._inputs :]]
        serial = [loop for loop in range(len(sizes)) if any(loop not in output for output in outputs)]
        trips = math.prod(sizes[loop] for loop in serial)
        self._host.spend(self._op, trips * (len(self._body.block.ops) + len(arrays)) * _STEPS_PER_ARRAY_OP)
        point: list[Any] = list(np.indices([1 if loop in serial else n for loop, n in enumerate(sizes)], sparse=True))
        for trip in itertools.product(*(range(sizes[loop]) for loop in serial)):
            for loop, index in zip(serial, trip, strict=True):
                point[loop] = index
            places = [subscripts(affine, array, point) for affine, array in zip(self._maps, arrays, strict=True)]
            results = self._body.apply([array[place] for array, place in zip(arrays, places, strict=True)], point)
            for array, place, result in zip(arrays[self._inputs :], places[self._inputs :], results, strict=True):
                array[place] = result if place else result.item()

    def _sum_products(self, arrays: list[Array], sizes: list[int]) -> bool:
        """Run the nest as one `einsum`, if all that it does to its output is to add to it. Floats round once."""
        kept, term = self._maps[-1].plain_dimensions(), _added_term(self._body.block)
        if term is None or not self._body.vectorised or None in kept or not len(kept) == len(set(kept)) < len(sizes):
            return False
        ops, factors = self._body.block.ops[:-2], [term]
        if ops and ops[-1].results == factors and ops[-1].name in ("arith.mulf", "arith.muli"):
            ops, factors = ops[:-1], ops[-1].operands
        if math.prod(sizes) > _POINTS_HELD_AT_ONCE and any(len(op.operands) > 1 for op in ops):
            return False
        point = np.indices(sizes, sparse=True)
        inputs = [
            array[subscripts(affine, array, point)] for affine, array in zip(self._maps, arrays[:-1], strict=False)
        ]
        wide = np.float64 if types.is_float(term.type) else dtype(term.type)
        operands: list[Any] = []
        for factor in self._body.evaluate(ops, factors, inputs, point):
            operands += [factor.squeeze().astype(wide), [loop for loop, size in enumerate(factor.shape) if size > 1]]
        for loop in set(range(len(sizes))).difference(*operands[1::2]):
            operands += [np.ones(sizes[loop], wide), [loop]]
        operands.append(kept)
        total = np.einsum(*operands, optimize=wide is np.float64)
        arrays[-1][...] = held(arrays[-1].astype(wide) + total, self._op.operands[-1].type)
        return True


def _added_term(body: Block) -> Value | None:
    """What the body adds to its one output, if it reads the output for nothing else."""
    output, yielded = body.args[-1], body.ops[-1].operands
    if len(body.ops) < 2 or (addition := body.ops[-2]).name not in ("arith.addf", "arith.addi"):
        return None
    terms = [value for value in addition.operands if value is not output]
    if any("roundingmode" in op.props for op in body.ops):
        return None
    if yielded != addition.results or len(terms) != 1 or any(output in op.operands for op in body.ops[:-2]):
        return None
    return terms[0]


def loop_sizes(maps: Sequence[Affine], arrays: Sequence[Array]) -> list[int]:
    sizes: dict[int, int] = {}
    for affine, array in zip(maps, arrays, strict=True):
        for loop, size in zip(affine.plain_dimensions(), array.shape, strict=True):
            if loop is not None and sizes.setdefault(loop, size) != size:
                raise Fault(f"the operands give loop {loop} both size {sizes[loop]} and size {size}")
    return [sizes[loop] for loop in range(maps[0].dimensions)]


def subscripts(affine: Affine, array: Array, point: Sequence[Any]) -> tuple[Any, ...]:
    """The indices of the elements of `array` at these loop indices."""
    indices = tuple(affine.evaluate(point))
    limited(np.broadcast_shapes(*map(np.shape, indices)))
    for size, index, loop in zip(array.shape, indices, affine.plain_dimensions(), strict=True):
        if loop is None:
            checked((size, size), (np.min(index), np.max(index)))
    return indices
