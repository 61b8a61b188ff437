"""Following emitted code op by op, on the states of its ciphertexts: what it executes, and whether Lattigo can."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from fractions import Fraction
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from heirlog.analysis.costs import by_key
from heirlog.analysis.executions import Count
from heirlog.backends.following import STEP_LIMIT, Follower, one_of
from heirlog.backends.lattigo.ciphertexts import Element, Evaluator, Misuse
from heirlog.backends.lattigo.emitted import Emitted
from heirlog.ir import attributes, types
from heirlog.ir.core import Op
from heirlog.ir.kernels import Chebyshev, LinearMap
from heirlog.ir.literals import literal
from heirlog.running.interpreter.tensors import window
from heirlog.targets import Target, kernels
from heirlog.targets.parameters import SchemeParameters
from heirlog.targets.prices import Prices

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
        return by_key((role.removeprefix("hoisted_"), runs) for (role, _, _), runs in self.work.items())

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
    tracer = _Tracer(emitted, scheme, assumed_trips)
    scalars = {index: np.asarray(data).item() for index, data in enumerate(arguments) if np.isscalar(data)}
    results = [cell for data in tracer.run(emitted.protocol, scalars) for cell in np.ravel(data)]
    sound = [] if tracer.found.fault else [cell for cell in results if isinstance(cell, Element)]
    tracer.found.bits_left = min(map(tracer.evaluator.budget, sound), default=None)
    tracer.found.result_level = min((cell.level for cell in sound), default=0)
    return tracer.found


class _Tracer(Follower):
    """Values are numbers, elements, transforms and arrays of those. Cleartext tensors are None, unless constant."""

    loops = ("scf.for",)

    def __init__(self, emitted: Emitted, scheme: str, assumed_trips: int) -> None:
        super().__init__(emitted.module, assumed_trips, lambda value: "!lattigo." in value.type)
        self.evaluator = Evaluator(scheme, emitted.parameters)
        self.found = Trace(emitted.parameters)
        self.keys = {shift % (emitted.parameters.ring_size // 2) for shift in (0, *emitted.rotation_keys)}
        self.overwritten: set[Element] = set()
        self.undo: list[tuple[Any, Any]] | None = None
        self.globals = {attributes.symbol_name(op): op for op in self.module.walk() if op.name == "memref.global"}
        self.tables: dict[str, Any] = {}

    def too_long(self, op: Op) -> Exception:
        return Unfollowable(f"it runs more than {STEP_LIMIT:,} ops")

    def apply(self, op: Op, operands: list[Any]) -> Any:
        return (self.lattigo if op.name.startswith("lattigo.") else self.memory)(op, operands)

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
        return super().cleartext(op)

    def _bounds(self, load: Op, index: Sequence[int]) -> list[tuple[int, int | None]]:
        return list(zip(index, types.shape(load.operands[0].type), strict=True))

    def undecided(self, op: Op, operands: list[Any]) -> Sequence[Any]:
        if op.name == "scf.if":
            return self.both_sides(op)
        if op.name not in self.loops:
            raise Unfollowable(f"it has a {op.name}")
        self.found.assumed = self.found.assumed_trips = True
        return self.trips(op, [None] * self.assumed_trips, operands)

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

        def join(first: Element, second: Element) -> Element:
            try:
                return self.evaluator.either(first, second)
            except Misuse as fault:
                self.fail(branch, fault)
                return first

        either = partial(one_of, Element, join)
        for cells, content in written:
            self.write(cells, either(cells, content))
        return list(map(either, results, others))

    def memory(self, op: Op, operands: list[Any]) -> Any:
        """An index that is not known stands for the first element."""
        match op.name:
            case "memref.alloc" if None not in (shape := types.shape(op.results[0].type)):
                return np.full([size or 0 for size in shape], None, object)
            case "memref.load":
                return operands[0][tuple(index or 0 for index in operands[1:])]
            case "memref.store":
                cell = np.empty((), object)
                cell[()] = operands[0]
                self.write(operands[1][(*(index or 0 for index in operands[2:]), ...)], cell)
            case "memref.copy":
                self.write(operands[1], operands[0])
            case "memref.subview":
                part = operands[0][window(op, operands[0].shape, [number or 0 for number in operands[1:]])]
                return part.reshape(types.shape(op.results[0].type))
            case "memref.cast":
                return operands[0]
            case "memref.collapse_shape" | "memref.expand_shape":
                return operands[0].reshape(types.shape(op.results[0].type))
            case "arith.select":
                return operands[2 if operands[0] == 0 else 1]
            case "memref.dealloc":
                pass
            case _:
                raise Unfollowable(f"it has a {op.name} on ciphertexts")
        return None

    def write(self, cells: Any, content: Any) -> None:
        if self.undo is not None:
            self.undo.append((cells, cells.copy()))
        cells[...] = content

    def lattigo(self, op: Op, operands: list[Any]) -> Any:
        name = op.name.rpartition(".")[2]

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
