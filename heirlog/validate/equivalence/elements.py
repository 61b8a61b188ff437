"""A proof element by element, for two functions that hold their data in different layouts.

The interpreter runs both, with an unknown in each element of each argument. What depends on no unknown, such as the
index arithmetic of HEIR's packing, is simply computed. Only the elements that reach a result become terms.
"""

import itertools
import math
from collections.abc import Sequence
from fractions import Fraction
from functools import partial, reduce
from typing import Any, NoReturn

import numpy as np

from heirlog.ir import kernels, linalg, types
from heirlog.ir.arrays import Array, Function, limited, sized
from heirlog.ir.core import Op, Value
from heirlog.ir.kernels import SERIES_OPS
from heirlog.ir.syntax.forms import ARITHMETIC
from heirlog.running.interpreter.machine import Machine
from heirlog.running.interpreter.structured import loop_sizes, subscripts
from heirlog.running.interpreter.tensors import mixed_lists, rotated, tensor_op
from heirlog.running.interpreter.values import Version, settled
from heirlog.support.errors import HeirlogError
from heirlog.validate.equivalence import operations
from heirlog.validate.equivalence.budget import Budget, GaveUp
from heirlog.validate.equivalence.lowerings import Lowerings
from heirlog.validate.equivalence.programs import TRANSPARENT, Comparand
from heirlog.validate.equivalence.proofs import Doubt, Pair, Proved
from heirlog.validate.equivalence.terms import Term, Terms, is_dynamic

MAX_ELEMENT_OPS = 4_000_000
MAX_TERMS = 400_000
_MAX_MACHINE_STEPS = 30_000_000
_ELEMENTWISE = (ARITHMETIC - {"arith.constant"}) | SERIES_OPS


class Unknown:
    """One unknown number: `build` of the terms of `operands`, which are elements or numbers of these `types`."""

    __slots__ = ("build", "operands", "term", "types")

    def __init__(self, build: operations.Builder, types: Sequence[str], *operands: Any) -> None:
        self.build, self.types, self.operands = build, types, operands
        self.term: int | None = None

    def __bool__(self) -> NoReturn:
        raise GaveUp("its control flow or its indices depend on its arguments")

    def _refuse(self, *_: object) -> NoReturn:
        self.__bool__()

    __index__ = __lt__ = __le__ = __gt__ = __ge__ = __sub__ = __rsub__ = __mod__ = _refuse


def by_elements(pair: Pair) -> Proved | Doubt:
    terms = Lowerings(pair.budget)
    pair.budget.allow(MAX_ELEMENT_OPS)
    arguments = [_unknowns(terms, pair.budget, *entry) for entry in enumerate(pair.function.regions[0].args)]
    try:
        old, new = (
            _ElementMachine(side, terms, pair.budget).run(side.functions[pair.key], arguments)
            for side in (pair.original, pair.program)
        )
    except HeirlogError as error:
        return Doubt(f"it cannot be followed element by element: {error.diagnostic.message}", pair.function)
    pair.budget.allow(MAX_TERMS)
    end = pair.function.regions[0].ops[-1]
    for index, (value, now, before) in enumerate(zip(end.operands, new, old, strict=True)):
        term = partial(_term, terms, pair.budget, types.element(value.type))
        pairs = zip(_objects(before).flat, _objects(now).flat, strict=True)
        if np.shape(now) != np.shape(before) or not all(terms.equal(term(a), term(b)) for a, b in pairs):
            return Doubt(f"result {index} could not be proved equal to the source's", end)
    return Proved.of("exact algebra on each element", terms)


def _unknowns(terms: Terms, budget: Budget, index: int, argument: Value) -> Any:
    """Their terms come first, since an expansion ends at the highest term that it cannot expand."""
    if is_dynamic(argument.type):
        raise GaveUp("an argument has a dynamic shape")
    shape, type = [size or 0 for size in types.shape(argument.type)], types.element(argument.type)
    budget.spend(math.prod(shape) * MAX_ELEMENT_OPS // MAX_TERMS)
    unknowns = np.empty(shape, object)
    for place in np.ndindex(*shape):
        element = unknowns[place] = Unknown(_undefined, ())
        element.term = terms.intern(Term("argument", type, (), (index, place)))
    return unknowns if types.is_shaped(argument.type) else unknowns[()]


def _undefined() -> NoReturn:
    raise GaveUp("a result depends on the contents of a tensor.empty")


def _term(terms: Terms, budget: Budget, type: str, root: Any) -> int:
    def known(data: Any, type: str) -> Any:
        return data.term if isinstance(data, Unknown) else terms.constant(Fraction(data), type)

    pending = [root] if isinstance(root, Unknown) else []
    while pending:
        element = pending.pop()
        if element.term is not None:
            continue
        if missing := [data for data in element.operands if isinstance(data, Unknown) and data.term is None]:
            pending += [element, *missing]
        else:
            budget.spend(1)
            element.term = element.build(*map(known, element.operands, element.types))
    return int(known(root, type))


def _objects(data: Any) -> Array:
    """As Python's numbers and elements."""
    data = settled(data)
    return np.array(data, object) if isinstance(data, Unknown) else np.asarray(data).astype(object, copy=False)


def _is_known(data: Any) -> bool:
    if isinstance(data, np.ndarray | Version):
        return bool((data.array if isinstance(data, Version) else data).dtype != object)
    return not isinstance(data, Unknown)


def _sum(make: Function, left: Any, right: Any) -> Any:
    return left if right == 0 else right if left == 0 else make(left, right)


def _product(make: Function, left: Any, right: Any) -> Any:
    """Most slots of a mask or a diagonal are 0 or 1."""
    return left if left == 0 or right == 1 else right if right == 0 or left == 1 else make(left, right)


_SHORTCUTS = {"arith.addf": _sum, "arith.addi": _sum, "arith.mulf": _product, "arith.muli": _product}


class _ElementMachine(Machine):
    """A tensor that may hold an unknown is an array of objects. Float arithmetic is never rounded, so never run."""

    def __init__(self, program: Comparand, terms: Terms, budget: Budget) -> None:
        super().__init__(program.module, _MAX_MACHINE_STEPS)
        self._program, self._terms, self._budget = program, terms, budget

    def prepare(self, op: Op) -> Function:
        kind = self._program.kinds.get(op.name)
        declared = op.name == "func.call" and not self._program.callees[op].regions[0].ops
        if declared or kind in ("memory", "observe") or any("memref<" in value.type for value in op.operands):
            raise GaveUp(f"the side effects of {op.name} are not compared")
        if kind in TRANSPARENT:
            return lambda data: data
        if op.name in _ELEMENTWISE:
            return self._arithmetic(op)
        if op.name in linalg.STRUCTURED:
            return partial(self._loop_nest, op)
        match op.name:
            case "arith.constant":
                return partial(_finite, super().prepare(op))
            case "tensor.empty":
                return lambda *sizes: np.full(sized(op.results[0].type, sizes), Unknown(_undefined, ()), object)
            case "tensor.splat":
                return lambda element, *sizes: np.full(sized(op.results[0].type, sizes), _objects(element), object)
            case "tensor.from_elements":
                return lambda *elements: np.array(list(map(_scalar, elements))).reshape(sized(op.results[0].type))
            case "tensor.pad" | "tensor.generate":
                return partial(self._generate, op)
        if isinstance(kernel := kernels.read(self.module, op), kernels.LinearMap):
            return partial(self._transform, kernel)
        if move := tensor_op(self.module, op):
            return partial(_insert, move) if op.name == "tensor.insert" else partial(_move, move, op.name)
        function = super().prepare(op)
        return partial(self._timed, function) if op.name.endswith(".for") else function

    def _timed(self, function: Function, *operands: Any) -> Any:
        self._budget.seconds_left()
        return function(*operands)

    def _arithmetic(self, op: Op) -> Function:
        known, unknown = super().prepare(op), self._on_elements(op)
        rounds = types.is_float(op.results[0].type) and op.name != "arith.select"
        rounds = rounds and any(types.is_float(value.type) for value in op.operands)

        def compute(*operands: Any) -> Any:
            if not rounds and all(map(_is_known, operands)):
                return known(*operands)
            if operations.can_fail(op):
                raise GaveUp(f"its {op.name} depends on its arguments, and may fail")
            if op.name == "arith.select" and isinstance(operands[0], int):
                return operands[1 if operands[0] else 2]
            result = unknown(*operands)
            return result if types.is_shaped(op.results[0].type) else result[()]

        # A layout's loops do millions of ops on indices.
        if len(op.operands) == 2:
            return lambda a, b: known(a, b) if type(a) is type(b) is int and not rounds else compute(a, b)
        return compute

    def _on_elements(self, op: Op) -> Function:
        written = [types.element(value.type) for value in op.operands]
        operands = [Value(type, op) for type in written]
        scalar = Op(op.name, operands, [types.element(op.results[0].type)], op.props, op.attrs, op.offset)
        build = operations.builder(self._terms, self._program, scalar)
        make = partial(Unknown, partial(self._quotient, build) if op.name == "arith.divf" else build, written)
        each = np.frompyfunc(partial(_SHORTCUTS[op.name], make) if op.name in _SHORTCUTS else make, len(written), 1)

        def compute(*operands: Any) -> Array:
            arrays = list(map(_objects, operands))
            self._budget.spend(max(array.size for array in arrays))
            return _objects(each(*arrays))

        return compute

    def _quotient(self, build: operations.Builder, dividend: int, divisor: int) -> int:
        terms, type = self._terms, self._terms.nodes[dividend].type
        if number := terms.numbers.get(divisor):
            return terms.apply("mul", type, dividend, terms.constant(1 / Fraction(number), type))
        return build(dividend, divisor)

    def _transform(self, linear: kernels.LinearMap, vector: Any, diagonals: Any) -> Array:
        op, type = linear.op, linear.op.results[0].type
        if any(types.element(value.type) != types.element(type) for value in op.operands):
            raise GaveUp(f"the operands of its {op.name} differ in type")
        add, multiply = (
            self._on_elements(Op(f"arith.{name}{'f' if types.is_float(type) else 'i'}", op.operands, [type]))
            for name in ("add", "mul")
        )
        vector, diagonals = settled(vector), settled(diagonals)
        return reduce(add, linear.terms(vector, diagonals, rotated, multiply), np.zeros(vector.shape, object))

    def _loop_nest(self, op: Op, *operands: Any) -> list[Array]:
        maps, inputs, body = linalg.indexing_maps(self.module, op), linalg.input_count(op), op.regions[0]
        arrays = [_objects(data).copy() for data in operands]
        sizes = loop_sizes(maps, arrays)
        if math.prod(sizes) > MAX_TERMS:
            raise GaveUp(f"its {op.name} has more than the limit of {MAX_TERMS} points")
        if all(sizes):
            grid = np.indices(sizes, sparse=True)
            numbers = [np.arange(array.size).reshape(array.shape) for array in arrays]
            places = [
                np.broadcast_to(number[subscripts(affine, number, grid)], sizes).ravel().tolist()
                for affine, number in zip(maps, numbers, strict=True)
            ]
            for point, *at in zip(itertools.product(*map(range, sizes)), *places, strict=True):
                self.points[body] = point
                results = self.run_block(
                    body, [array.item(place) for array, place in zip(arrays, at, strict=True)][: len(body.args)]
                )
                for array, place, result in zip(arrays[inputs:], at[inputs:], results, strict=True):
                    array.flat[place] = _scalar(result)
        return arrays[inputs:]

    def _generate(self, op: Op, *operands: Any) -> list[Array]:
        if op.name == "tensor.generate":
            result = np.full(sized(op.results[0].type, operands), None)
        else:
            source, (low, high) = _objects(operands[0]), mixed_lists(op, operands[1:], "static_low", "static_high")
            if min(low + high, default=0) < 0:
                raise GaveUp("it pads a tensor by a negative size")
            inside = [slice(before, before + size) for before, size in zip(low, source.shape, strict=True)]
            result = np.full(limited([part.stop + after for part, after in zip(inside, high, strict=True)]), None)
            result[tuple(inside)] = source
        self._budget.spend(result.size)
        for place in np.ndindex(result.shape):
            if result[place] is None:
                result[place] = _scalar(self.run_block(op.regions[0], place)[0])
        return [result]


def _scalar(data: Any) -> Any:
    return data.item() if isinstance(data, np.generic) else data


def _finite(constant: Function) -> Any:
    data = constant()
    if np.asarray(data).dtype.kind == "f" and not np.isfinite(data).all():
        raise GaveUp("it has a constant that is not finite")
    return data


def _insert(insert: Function, element: Any, tensor: Any, *index: int) -> Any:
    return insert(_scalar(element), _objects(tensor) if _is_known(tensor) > _is_known(element) else tensor, *index)


def _move(move: Function, name: str, *operands: Any) -> Any:
    if name == "tensor.extract":
        return move(*operands)
    given = list(map(settled, operands))
    if not all(_is_known(data) for data in given if isinstance(data, np.ndarray)):
        given = [_objects(data) if isinstance(data, np.ndarray) else data for data in given]
    result = move(*given)
    return result if name == "tensor.dim" else _objects(result) if isinstance(result, Unknown) else np.asarray(result)
