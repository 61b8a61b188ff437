"""Following emitted code op by op, on the states of its ciphertexts: what it executes, and whether Lattigo can."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from heirlog.analysis.costs import COUNTED
from heirlog.analysis.executions import Count
from heirlog.backends.lattigo.ciphertexts import Element, Evaluator, Misuse
from heirlog.backends.lattigo.emitted import Emitted
from heirlog.ir import attributes, symbols, types
from heirlog.ir.core import Block, Op, Value
from heirlog.ir.evaluator import EVALUATED, KnownNumbers
from heirlog.ir.kernels import Chebyshev, LinearMap
from heirlog.ir.literals import literal
from heirlog.running.interpreter.tensors import window
from heirlog.targets import Target, kernels
from heirlog.targets.parameters import SchemeParameters
from heirlog.targets.prices import Prices

_STEP_LIMIT = 3_000_000
_METHODS = {"rotate_columns": "rotate", "hoisted_rotate": "rotate", "apply_linear_transform": "transform"}
_ROLES = {"rescale": "modreduce", "transform": "kernel", "chebyshev": "kernel"}
_ARITY = dict.fromkeys(("negate", "relinearize", "rotate", "rescale", "drop_level"), 1)
_ARITY |= dict.fromkeys(("add", "sub", "mul"), 2)


class Unfollowable(Exception):
    """The code does something that a trace cannot follow."""


class _Transform(NamedTuple):
    level: int
    steps: dict[str, int]
    shifts: set[int]


@dataclass
class Trace:
    """`work` counts the evaluation's ops by role, level and degree, and `fault` is the first misuse of Lattigo.

    `bits_left` is the least that the model leaves in a result: of noise budget, or under CKKS of precision.
    `result_level` is the lowest of a result. `assumed` says that some loop or branch was not decided, `assumed_trips`
    that a loop was not, and `drifts` holds the part that each operand of a sum or bootstrap loses to its scale.
    """

    parameters: SchemeParameters
    work: dict[tuple[str, int, int], Count] = field(default_factory=lambda: defaultdict(int))
    fault: tuple[Op, Misuse] | None = None
    bits_left: float | None = None
    result_level: int = 0
    assumed: bool = False
    assumed_trips: bool = False
    drifts: dict[Op, tuple[float, float]] = field(default_factory=dict)

    @property
    def counts(self) -> dict[str, Count]:
        counts: dict[str, Count] = dict.fromkeys(COUNTED.values(), 0)
        for (role, _, _), runs in self.work.items():
            if key := COUNTED.get(role.removeprefix("hoisted_")):
                counts[key] += runs
        return counts

    def microseconds(self, target: Target) -> int:
        return round(Prices.under(target, self.parameters).total(self.work))


def trace(emitted: Emitted, scheme: str, assumed_trips: int, arguments: Sequence[Any] = ()) -> Trace:
    """Scalar `arguments` steer it. An unknown loop runs `assumed_trips` times, and an unknown branch counts half."""
    found = _trace(emitted, scheme, assumed_trips, arguments)
    if found.assumed_trips and not arguments:
        # Several loops may share one bound, as an unrolled loop does with that of the trips left over.
        with suppress(IndexError, Unfollowable):
            found.work = _trace(emitted, scheme, assumed_trips, [assumed_trips] * emitted.protocol.arguments).work
    return found


def _trace(emitted: Emitted, scheme: str, assumed_trips: int, arguments: Sequence[Any]) -> Trace:
    tracer, protocol = _Tracer(emitted, scheme, assumed_trips), emitted.protocol
    values: dict[int, Any] = {
        index: np.asarray(data).item() for index, data in enumerate(arguments) if np.isscalar(data)
    }
    for call in protocol.setup[1:] + protocol.encrypt + protocol.evaluate:
        tracer.weight = int(call in protocol.evaluate)
        tracer.bind(call.function.regions[0].args, [values.get(number) for number in call.inputs])
        values.update(zip(call.outputs, tracer.block(call.function.regions[0]), strict=True))
    results = [cell for number in protocol.evaluate[0].outputs for cell in np.ravel(values[number])]
    sound = [] if tracer.found.fault else [cell for cell in results if isinstance(cell, Element)]
    tracer.found.bits_left = min(map(tracer.evaluator.budget, sound), default=None)
    tracer.found.result_level = min((cell.level for cell in sound), default=0)
    return tracer.found


class _Tracer:
    """Values are numbers, elements, transforms and arrays of those. Cleartext tensors are None, unless constant."""

    def __init__(self, emitted: Emitted, scheme: str, assumed_trips: int) -> None:
        self.module, self.assumed_trips = emitted.module, assumed_trips
        self.evaluator = Evaluator(scheme, emitted.parameters)
        self.found = Trace(emitted.parameters)
        self.keys = {shift % (emitted.parameters.ring_size // 2) for shift in (0, *emitted.rotation_keys)}
        self.known = KnownNumbers(self.module)
        self.objects: dict[Value, Any] = {}
        self.overwritten: set[Element] = set()
        self.undo: list[tuple[Any, Any]] | None = None
        self.weight: Count = 1
        self.steps = 0
        self.callees = symbols.callees(self.module)
        self.globals = {attributes.symbol_name(op): op for op in self.module.walk() if op.name == "memref.global"}
        self.tables: dict[str, Any] = {}
        # Loops that only lay out cleartext can be long, and are passed over.
        self.relevant: set[Op] = set()
        for op in reversed(list(self.module.walk())):
            if op in self.relevant or any(map(_holds_lattigo, op.operands + op.results)):
                self.relevant |= {op, op.block.parent}

    def read(self, values: Sequence[Value]) -> list[Any]:
        return [self.objects.get(value, number) for value, number in zip(values, self.known.read(values), strict=True)]

    def bind(self, values: Sequence[Value], data: Sequence[Any]) -> None:
        for value, item in zip(values, data or [None] * len(values), strict=True):
            if _holds_lattigo(value) or types.is_shaped(value.type):
                self.objects[value] = item
            else:
                self.known.bind([value], [item])

    def block(self, block: Block) -> list[Any]:
        self.steps += len(block.ops)
        if self.steps > _STEP_LIMIT:
            raise Unfollowable(f"it runs more than {_STEP_LIMIT:,} ops")
        for op in block.ops[:-1]:
            if op.name.startswith("lattigo."):
                self.bind(op.results, [self.lattigo(op)] * len(op.results))
            elif op in self.relevant:
                self.bind(op.results, self.control(op) if op.regions or op in self.callees else self.memory(op))
            else:
                self.bind(op.results, [self.cleartext(op)] * len(op.results))
        return self.read(block.ops[-1].operands) if block.ops else []

    def cleartext(self, op: Op) -> Any:
        if op.name == "memref.get_global":
            return self.globals[attributes.unquote(op.props["name"])]
        if op.name == "memref.load":
            table, *index = self.read(op.operands)
            if table is None or None in index or not all(0 <= i < (n or 0) for i, n in self._bounds(op, index)):
                return None
            if (name := attributes.symbol_name(table)) not in self.tables:
                self.tables[name] = literal(self.module, table.props["initial_value"], op.operands[0].type)
            return self.tables[name].item(*index)
        return self.known.evaluate(op) if op.name in EVALUATED else None

    def _bounds(self, load: Op, index: Sequence[int]) -> list[tuple[int, int | None]]:
        return list(zip(index, types.shape(load.operands[0].type), strict=True))

    def control(self, op: Op) -> Sequence[Any]:
        if op in self.callees:
            body = self.callees[op].regions[0]
            self.bind(body.args, self.read(op.operands) if body.ops else [])
            return self.block(body)
        if op.name == "scf.for":
            counter, carried = self.known.counter(op), self.read(op.operands[3:])
            if counter is None:
                self.found.assumed = self.found.assumed_trips = True
            for index in [None] * self.assumed_trips if counter is None else counter:
                self.bind(op.regions[0].args, [index, *carried])
                carried = self.block(op.regions[0])
            return carried
        if op.name != "scf.if":
            raise Unfollowable(f"it has a {op.name}")
        if (test := self.known.test(op)) is not None:
            return self.block(op.regions[not test])
        return self.both_sides(op)

    def both_sides(self, branch: Op) -> Sequence[Any]:
        """Run each side from the same memory, and leave in it and in the results what either may give."""
        weight, outer, self.found.assumed = self.weight, self.undo, True
        self.weight, self.undo = Fraction(weight, 2), []
        others = [data.copy() if isinstance(data, np.ndarray) else data for data in self.block(branch.regions[1])]
        written = [(cells, cells.copy()) for cells, _ in self.undo]
        for cells, content in reversed(self.undo):
            cells[...] = content
        self.undo = outer
        results = self.block(branch.regions[0])
        self.weight = weight

        def either(first: Any, second: Any) -> Any:
            if isinstance(first, np.ndarray):
                return np.asarray(np.frompyfunc(either, 2, 1)(first, second), object)
            if not (isinstance(first, Element) and isinstance(second, Element)):
                elements = [data for data in (first, second) if isinstance(data, Element)]
                return elements[0] if elements else first if first == second else None
            try:
                return first if first is second else self.evaluator.either(first, second)
            except Misuse as fault:
                self.fail(branch, fault)
                return first

        for cells, content in written:
            self.write(cells, either(cells, content))
        return list(map(either, results, others))

    def memory(self, op: Op) -> Sequence[Any]:
        """An index that is not known stands for the first element."""
        operands = self.read(op.operands)
        match op.name:
            case "memref.alloc" if None not in (shape := types.shape(op.results[0].type)):
                return [np.full([size or 0 for size in shape], None, object)]
            case "memref.load":
                return [operands[0][tuple(index or 0 for index in operands[1:])]]
            case "memref.store":
                cell = np.empty((), object)
                cell[()] = operands[0]
                self.write(operands[1][(*(index or 0 for index in operands[2:]), ...)], cell)
            case "memref.copy":
                self.write(operands[1], operands[0])
            case "memref.subview":
                part = operands[0][window(op, operands[0].shape, [number or 0 for number in operands[1:]])]
                return [part.reshape(types.shape(op.results[0].type))]
            case "memref.cast":
                return operands
            case "memref.collapse_shape" | "memref.expand_shape":
                return [operands[0].reshape(types.shape(op.results[0].type))]
            case "arith.select":
                return [operands[2 if operands[0] == 0 else 1]]
            case "memref.dealloc":
                pass
            case _:
                raise Unfollowable(f"it has a {op.name} on ciphertexts")
        return []

    def write(self, cells: Any, content: Any) -> None:
        if self.undo is not None:
            self.undo.append((cells, cells.copy()))
        cells[...] = content

    def lattigo(self, op: Op) -> Any:
        name = op.name.rpartition(".")[2]
        operands = self.read(op.operands)

        def integer(key: str, default: int = 0) -> int:
            return default if key not in op.props else attributes.integer(op.props[key]) or 0

        match name:
            case "new_plaintext":
                return self.evaluator.encode(integer("level", self.evaluator.top), 1)
            case "encode":
                return self.evaluator.encode(operands[2].level, integer("scale", 1))
            case "encrypt":
                return self.checked(op, "encrypt", operands[1])
            case "prepare_linear_transform":
                diagonals, slots = LinearMap(self.module, op).diagonals, 1 << integer("logSlots")
                shape = diagonals, slots, integer("logBabyStepGiantStepRatio")
                shifts = kernels.transform_shifts(*shape)
                return _Transform(integer("levelQ"), kernels.transform_steps(*shape), shifts)
            case "new_polynomial_evaluator":
                return None
        method = _METHODS.get(name.removesuffix("_new"), name.removesuffix("_new"))
        if method not in (*_ARITY, "transform", "chebyshev", "bootstrap", "decompose"):
            raise Unfollowable(f"it has a {op.name}")
        inputs = operands[1 : 1 + _ARITY.get(method, 1)]
        if not all(isinstance(element, Element) for element in inputs):
            raise Unfollowable(f"a {op.name} reads a ciphertext that nothing has written")
        if not self.overwritten.isdisjoint(inputs):
            self.fail(op, Misuse("its operand has been overwritten"))
        if method in _ARITY and not name.endswith("_new") and name != "hoisted_rotate":
            receiver = operands[1 + _ARITY[method]]
            if receiver is not inputs[0]:
                self.fail(op, Misuse("it writes over a ciphertext that is not its first operand"))
            self.overwritten.add(receiver)
        level, degree = min(element.level for element in inputs), max(element.degree for element in inputs)
        steps = {_ROLES.get(method, method): 1}
        if method == "drop_level":
            inputs.append(integer("levelToDrop", 1))
        elif method == "rotate":
            shift = (
                integer("static_shift")
                if "static_shift" in op.props
                else operands[2 if name == "hoisted_rotate" else -1]
            )
            self.require_keys(op, [] if shift is None else [shift])
            steps = {name: 1} if name == "hoisted_rotate" else steps
        elif method == "transform":
            self.require_keys(op, operands[2].shifts)
            inputs.append(operands[2].level)
            steps |= operands[2].steps
        elif method == "chebyshev":
            inputs += [Chebyshev(self.module, op).coefficients, integer("targetScale")]
            steps["chebyshev"] = kernels.series_products(len(inputs[1]) - 1)
        elif method == "bootstrap":
            level, lost = self.evaluator.top, 1 - float(inputs[0].scale) / 2**self.found.parameters.log_scale
            self.found.drifts[op] = max(self.found.drifts.get(op, (0, 0)), (lost, 0), key=lambda pair: abs(pair[0]))
        elif len(inputs) == 2 and not inputs[1].degree:
            steps = {"mul_plain" if method == "mul" else "add_plain": 1}
        if method in ("add", "sub") and inputs[0].scale != inputs[1].scale:
            steps["adjust_scale"] = 1
            if (drift := self.evaluator.drift(*inputs)) > max(self.found.drifts.get(op, (0, 0))):
                self.found.drifts[op] = (drift, 0) if inputs[0].scale < inputs[1].scale else (0, drift)
        for role, times in steps.items() if self.weight else ():
            self.found.work[role, max(level, 0), degree] += times * self.weight
        return self.checked(op, method, *inputs)

    def require_keys(self, op: Op, shifts: Iterable[int]) -> None:
        for shift in shifts:
            if shift % (self.found.parameters.ring_size // 2) not in self.keys:
                self.fail(op, Misuse(f"no key is made for its shift of {shift}"))

    def checked(self, op: Op, method: str, *inputs: Any) -> Element:
        """After a fault the trace goes on as best it can, since HEIR's own code is counted too."""
        result = Element(max(inputs[0].level, 0), 1, inputs[0].scale)
        try:
            result = getattr(self.evaluator, method)(*inputs)
            self.evaluator.check(result)
        except Misuse as fault:
            self.fail(op, fault)
            result = Element(min(max(result.level, 0), self.evaluator.top), result.degree, inputs[0].scale)
        return result

    def fail(self, op: Op, fault: Misuse) -> None:
        self.found.fault = self.found.fault or (op, fault)


def _holds_lattigo(value: Value) -> bool:
    return "!lattigo." in value.type
