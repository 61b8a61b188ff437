"""Following HEIR's openfhe dialect as OpenFHE runs it under its default scaling, FLEXIBLEAUTOEXT.

There `ModReduce` and `LevelReduce` do nothing, and every ciphertext has one prime yet to drop, as a product has.
A product drops that from a copy of each operand. Before any op, an operand that has more primes than the other is
multiplied by a number and brought down to it. BFV has no levels.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from functools import reduce
from typing import Any

import numpy as np

from heirlog.analysis.costs import COUNTED
from heirlog.analysis.executions import Count
from heirlog.analysis.relations import Analysis
from heirlog.backends.following import STEP_LIMIT, Follower, one_of
from heirlog.heir.protocol import Protocol
from heirlog.ir import attributes, constants, types
from heirlog.ir.core import Block, Op, Value
from heirlog.running.interpreter.tensors import window
from heirlog.targets.kernels import series_products

_ROLES = {"mul_no_relin": "mul", "sub_plain": "add_plain", "relin": "relinearize", "rot": "rotate"}
_ROLES |= {"fast_rotation": "rotate", "eval_chebyshev_series": "kernel"}
_ROLES |= {name: name for name in ("add", "sub", "add_plain", "mul_plain", "negate")}
IDLE = ("openfhe.mod_reduce", "openfhe.level_reduce")


@dataclass(frozen=True, eq=False)
class Step:
    """A ciphertext, or at degree 0 a plaintext, that has lost `used` primes. `role` is that of the op that made it."""

    role: str
    inputs: tuple["Step", ...] = ()
    used: int = 0
    degree: int = 1


_ONES, _PLAINTEXT = Step("ones", degree=0), Step("encode", degree=0)


@dataclass
class Trace:
    """`steps` come after their inputs. `by_ones` are the products that never change a value.

    `counts` are the ops of one evaluation, with the modreduces that OpenFHE makes by itself. `work` has them by the row
    that prices them, the primes used, and the degree.
    """

    steps: list[Step] = field(default_factory=lambda: [_ONES, _PLAINTEXT])
    results: list[Step] = field(default_factory=list)
    counts: dict[str, Count] = field(default_factory=lambda: dict.fromkeys(COUNTED.values(), 0))
    shifts: dict[int, Op] = field(default_factory=dict)
    work: dict[tuple[str, int, int], float] = field(default_factory=lambda: defaultdict(float))
    by_ones: list[Op] = field(default_factory=list)

    @property
    def depth(self) -> int:
        return max(step.used for step in self.steps)


def trace(analysis: Analysis, protocol: Protocol, scheme: str, assumed_trips: int) -> Trace:
    """An unknown branch counts half, and an unknown loop `assumed_trips` times. It raises where it cannot be sure."""
    tracer = _Tracer(analysis, scheme, assumed_trips)
    tracer.found.results = _steps(tracer.run(protocol, {}))
    tracer.found.by_ones = [op for op, factors in tracer.factors.items() if factors == {_ONES}]
    return tracer.found


def _steps(data: Sequence[Any]) -> list[Step]:
    return [cell for item in data for cell in np.ravel(item) if isinstance(cell, Step)]


def _is_followed(value: Value) -> bool:
    return types.element(value.type) in ("!openfhe.ciphertext", "!openfhe.plaintext")


class _Tracer(Follower):
    loops = ("scf.for", "affine.for")

    def __init__(self, analysis: Analysis, scheme: str, assumed_trips: int) -> None:
        super().__init__(analysis.module, assumed_trips, _is_followed)
        self.analysis, self.scheme, self.found = analysis, scheme, Trace()
        self.factors: dict[Op, set[Step]] = defaultdict(set)

    def too_long(self, op: Op) -> Exception:
        return self.module.error(op, f"its noise cannot be followed through over {STEP_LIMIT:,} ops")

    def apply(self, op: Op, operands: list[Any]) -> Any:
        return (self.openfhe if op.name.startswith("openfhe.") else self.moved)(op, operands)

    def weighted(self, factor: Count, block: Block, arguments: Sequence[Any] = ()) -> list[Any]:
        weight, self.weight = self.weight, self.weight * factor
        results = self.block(block, arguments)
        self.weight = weight
        return results

    def undecided(self, op: Op, operands: list[Any]) -> Sequence[Any]:
        if op.name == "scf.if":
            return list(map(self.either, *(self.weighted(Fraction(1, 2), side) for side in op.regions)))
        if op.name == "scf.forall":  # HEIR's own code gathers the rotations of one ciphertext so.
            for index in range(attributes.integers(op.props["staticUpperBound"])[0]):
                self.block(op.regions[0], [index, *operands])
            return [np.full(cells.shape, self.found.steps[-1], object) for cells in operands]
        if op.name not in self.loops:
            raise self.module.error(op, f"heirlog cannot follow a {op.name} on OpenFHE")
        return self.any_trips(op, operands[len(operands) - len(op.results) :])

    def any_trips(self, loop: Op, carried: list[Any]) -> list[Any]:
        """Under CKKS, it is enough that the levels settle. Under BGV and BFV, noise grows with every trip."""
        exact, places = self.scheme != "ckks", len(_steps(carried))
        for trip in range(0 if exact and places else places + 2):
            before = [(step.used, step.degree) for step in _steps(carried)]
            carried = [item if isinstance(item, Step | np.ndarray) else None for item in carried]
            after = self.weighted(0 if trip else self.assumed_trips, loop.regions[0], [None, *carried])
            carried = list(map(self.either, carried, after))
            if before == [(step.used, step.degree) for step in _steps(carried)]:
                return carried
        message = f"OpenFHE's parameters cannot be sized for this loop, whose {'noise' if exact else 'depth'} grows"
        raise self.module.error(loop, f"{message} with trips that are not known", "give it constant bounds")

    def either(self, first: Any, second: Any) -> Any:
        return one_of(Step, self.join, first, second)

    def join(self, first: Step, second: Step) -> Step:
        return self.step("either", *self.aligned(first, second, counted=False)) if first.degree else _PLAINTEXT

    def moved(self, op: Op, operands: list[Any]) -> Any:
        """An index that is not known may be any."""
        shape = [size or 0 for size in types.shape(op.results[0].type)] if op.results else []
        match op.name:
            case "tensor.empty" | "memref.alloc":
                return np.full(shape, None, object)
            case "tensor.from_elements" | "tensor.splat":
                return np.resize(np.array(operands, object), shape)
            case "tensor.collapse_shape" | "tensor.expand_shape" | "tensor.cast":
                return operands[0].reshape(shape)
            case "tensor.concat":
                return np.concatenate(operands, attributes.integer(op.props["dim"]))
            case "tensor.extract" | "memref.load":
                return reduce(self.either, np.ravel(operands[0][self.place(operands[1:])]), None)
            case "tensor.insert" | "memref.store":
                # A store may be in a branch that is not taken, so what was there stays possible.
                in_memory, place = op.name == "memref.store", self.place(operands[2:])
                cells = operands[1] if in_memory else operands[1].copy()
                unsure = in_memory or None in operands[2:]
                cells[place] = self.either(cells[place], operands[0]) if unsure else operands[0]
                return cells
            case "tensor.extract_slice" if None not in operands[1:]:
                return operands[0][window(op, operands[0].shape, operands[1:])].reshape(shape)
            case "tensor.insert_slice" if None not in operands[2:]:
                cells = operands[1].copy()
                part = cells[(*window(op, cells.shape, operands[2:]), ...)]
                part[...] = operands[0].reshape(part.shape)
                return cells
            case "arith.select":
                return self.either(*operands[1:]) if operands[0] is None else operands[1 if operands[0] else 2]
        raise self.module.error(op, f"heirlog cannot follow this {op.name} of ciphertexts on OpenFHE")

    def place(self, indices: Sequence[int | None]) -> tuple[int | slice, ...]:
        return tuple(slice(None) if index is None else index for index in indices)

    def openfhe(self, op: Op, operands: list[Any]) -> Step | None:
        name = op.name.removesuffix("_inplace")
        inputs: list[Step] = [item for value, item in zip(op.operands, operands, strict=True) if _is_followed(value)]
        if None in inputs:
            raise self.module.error(op, f"this {op.name} would read a ciphertext that nothing has written")
        if name.endswith("packed_plaintext"):
            return _ONES if constants.uniform_value(self.module, op.operands[1].op) == 1 else _PLAINTEXT
        if name == "openfhe.encrypt":
            return self.step("encrypt")
        if name in IDLE:
            return inputs[0]
        if name == "openfhe.fast_rotation_precompute":
            self.price("decompose", inputs)
            return None
        if name == "openfhe.bootstrap":
            message = "this needs a bootstrap, and heirlog cannot bound the error of OpenFHE's"
            raise self.module.error(op, message, "leave out the level budget, or use --backend lattigo")
        if not (role := _ROLES.get(name.removeprefix("openfhe."))):
            raise self.module.error(op, f"heirlog cannot follow a {op.name}")
        self.count(role)
        if role == "kernel":
            self.price("chebyshev", inputs, series_products(len(attributes.split(op.props["coefficients"])) - 1))
        else:
            self.price("hoisted_rotate" if name == "openfhe.fast_rotation" else role, inputs)
        if role in ("mul", "rotate", "kernel") and any(each.degree > 1 for each in inputs):
            raise self.module.error(op, f"this {op.name} would take a ciphertext that is not relinearized")
        if self.scheme == "bfv" and len({each.degree == 2 for each in inputs}) > 1:
            raise self.module.error(op, "OpenFHE keeps a BFV product in another form, and cannot mix it with this")
        return self.evaluate(op, role, inputs, operands)

    def evaluate(self, op: Op, role: str, inputs: list[Step], operands: list[Any]) -> Step:
        first = inputs[0]
        if role == "mul_plain":
            self.factors[op].add(min(inputs, key=lambda each: each.degree))
        if role in ("mul", "mul_plain"):
            reduced = [self.lowered(each, each.used + 1, "modreduce") for each in self.aligned(*inputs)]
            return self.step(role, *reduced, degree=sum(each.degree for each in inputs))
        if role == "rotate":
            stated = op.props.get("static_shift")
            if (shift := attributes.integer(stated) if stated else operands[2]) is not None:
                self.found.shifts.setdefault(shift, op)
        if role == "kernel":
            return self.step(role, first, used=first.used + self.series_levels(op))
        if role == "relinearize":
            return self.step(role, first, degree=1)
        return self.step(role, *(self.aligned(*inputs) if inputs[1:] else inputs))

    def series_levels(self, op: Op) -> int:
        """Moving the domain to [-1, 1] takes one more."""
        terms = len(attributes.split(op.props["coefficients"]))
        ends = [float(op.props[name].partition(":")[0]) for name in ("domain_lower", "domain_upper")]
        levels = (levels for fewest, _, levels in self.analysis.rows("openfhe_series") if fewest <= terms)
        return int(max(levels, default=1)) + (ends != [-1, 1])

    def aligned(self, first: Step, second: Step, *, counted: bool = True) -> list[Step]:
        used = max(first.used, second.used)
        return [each if each.used == used else self.lowered(each, used, "match", counted) for each in (first, second)]

    def lowered(self, operand: Step, used: int, role: str, counted: bool = True) -> Step:
        if self.scheme == "bfv":
            return operand
        if counted:
            self.count("modreduce" if operand.degree else "")
            self.price("modreduce", [operand], 1 if operand.degree else 0.5)
        return self.step(role, operand, used=used)

    def count(self, role: str) -> None:
        if role in COUNTED:
            self.found.counts[COUNTED[role]] += self.weight

    def price(self, row: str, inputs: list[Step], times: float = 1) -> None:
        key = row, max(each.used for each in inputs), max(1, *(each.degree for each in inputs))
        self.found.work[key] += times * float(self.weight)

    def step(self, role: str, *inputs: Step, **changed: int) -> Step:
        state = {"used": max((s.used for s in inputs), default=0), "degree": max((s.degree for s in inputs), default=1)}
        self.found.steps.append(Step(role, inputs, **state | changed))
        return self.found.steps[-1]
