"""Following a managed program op by op, as the Go runtime will: what it executes, and whether that can work."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from fractions import Fraction
from functools import partial
from typing import Any

import numpy as np

from heirlog.analysis.costs import by_key
from heirlog.analysis.executions import Count
from heirlog.backends.following import STEP_LIMIT, Follower, one_of
from heirlog.backends.lattigo.managed import Managed
from heirlog.backends.lattigo.states import Element, Evaluator, Misuse
from heirlog.ir import attributes, kernels, types
from heirlog.ir.core import Op, Value
from heirlog.running.interpreter.tensors import window
from heirlog.targets.kernels import shifts

_METHODS = {"sub": "add", "adjust_scale": "mul_plain", "level_reduce": "drop", "level_reduce_min": "drop"}


class Unfollowable(Exception):
    """The code does something that a trace cannot follow."""


@dataclass
class Trace:
    """`work` counts the evaluation's ops by role, level and degree, and `fault` is the first misuse of the runtime.

    `bits_left` is the least that the model leaves in a result: of noise budget, or under CKKS of precision.
    `assumed` says that some loop or branch was not decided, `assumed_trips` that a loop was not, and `drifts` holds
    the part that each operand of a sum or bootstrap loses to its scale.
    """

    work: dict[tuple[str, int, int], Count] = field(default_factory=lambda: defaultdict(int))
    fault: tuple[Op, Misuse] | None = None
    bits_left: float | None = None
    result_levels: list[int] = field(default_factory=list)
    assumed: bool = False
    assumed_trips: bool = False
    drifts: dict[Op, tuple[float, float]] = field(default_factory=dict)

    @property
    def counts(self) -> dict[str, Count]:
        return by_key((role, runs) for (role, _, _), runs in self.work.items())

    @property
    def result_level(self) -> int:
        return min(self.result_levels, default=0)


def steered(follow: Callable[[dict[int, Any]], Trace], count: int, trips: int, arguments: Sequence[Any]) -> Trace:
    """Scalar `arguments` steer a trace. An unknown loop runs so many `trips`, and an unknown branch counts half."""
    found = follow({index: np.asarray(data).item() for index, data in enumerate(arguments) if np.isscalar(data)})
    if found.assumed_trips and not arguments:
        # Several loops may share one bound, as an unrolled loop does with that of the trips left over.
        with suppress(IndexError, Unfollowable):
            found.work = follow(dict.fromkeys(range(count), trips)).work
    return found


def trace(managed: Managed, assumed_trips: int, arguments: Sequence[Any] = ()) -> Trace:
    count = len(managed.entry.regions[0].args)
    return steered(lambda scalars: _Tracer(managed, assumed_trips).entered(scalars), count, assumed_trips, arguments)


class _Tracer(Follower):
    """A secret is an array of elements, whose last axis has size 1. A cleartext tensor is None."""

    loops = ("scf.for", "affine.for")

    def __init__(self, managed: Managed, assumed_trips: int) -> None:
        super().__init__(managed.module, assumed_trips, managed.secret.__contains__)
        self.managed, self.found = managed, Trace()
        self.evaluator = Evaluator(managed.scheme, managed.parameters)

    def entered(self, scalars: dict[int, Any]) -> Trace:
        managed, evaluator, body = self.managed, self.evaluator, self.managed.entry.regions[0]
        given = [
            self._filled(value, self.checked(managed.entry, "encrypt", managed.level(value)))
            if value in managed.secret
            else scalars.get(index)
            for index, value in enumerate(body.args)
        ]
        returned, budgets = body.ops[-1], []
        for value, data in zip(returned.operands, self.block(body, given), strict=True):
            cells = [self.checked(returned, "sealed", cell) for cell in self._concealed(value, data).flat]
            self.found.result_levels.append(level := min(cell.level for cell in cells))
            for cell in cells:
                budgets.append(evaluator.budget(self.checked(returned, "drop", cell, level)))
                if cell.degree != 1:
                    self.fail(returned, Misuse(f"it gives a ciphertext of degree {cell.degree}"))
        self.found.bits_left = None if self.found.fault else min(budgets, default=None)
        return self.found

    def _filled(self, value: Value, element: Element) -> Any:
        return np.full([*(size or 0 for size in types.shape(value.type)[:-1]), 1], element, object)

    def _concealed(self, value: Value, data: Any, like: Value | None = None) -> Any:
        state = self.managed.level(like or value), self.managed.is_product(like or value)
        return data if isinstance(data, np.ndarray) else self._filled(value, self.evaluator.conceal(*state))

    def bind(self, values: Sequence[Value], data: Sequence[Any]) -> None:
        pairs = zip(values, data or [None] * len(values), strict=True)
        super().bind(values, [self._concealed(*pair) if self.is_followed(pair[0]) else pair[1] for pair in pairs])

    def too_long(self, op: Op) -> Exception:
        return Unfollowable(f"it runs more than {STEP_LIMIT:,} ops")

    def undecided(self, op: Op, operands: list[Any]) -> Sequence[Any]:
        if op.name == "secret.generic":
            return self.block(op.regions[0], operands)
        if op.name in ("scf.if", "affine.if"):
            return self._branch(op)
        if op.name == "scf.while":
            return self._while(op, operands)
        if op.name not in self.loops:
            raise Unfollowable(f"it has a {op.name} on ciphertexts")
        self.found.assumed = self.found.assumed_trips = True
        return self.trips(op, [None] * self.assumed_trips, operands)

    def _while(self, loop: Op, carried: list[Any]) -> Sequence[Any]:
        guesses = self.assumed_trips
        while True:
            condition, *forwarded = self.block(loop.regions[0], carried)
            if condition is None:
                self.found.assumed = self.found.assumed_trips = True
                condition, guesses = guesses, guesses - 1
            if not condition:
                return forwarded
            carried = self.block(loop.regions[1], forwarded)

    def _branch(self, branch: Op) -> Sequence[Any]:
        if (test := self.known.test(branch)) is not None:
            return self.block(branch.regions[not test])
        weight, self.found.assumed = self.weight, True
        self.weight = Fraction(weight, 2)
        sides = [zip(branch.results, self.block(region), strict=True) for region in branch.regions]
        self.weight = weight
        first, second = (
            [self._concealed(*pair) if self.is_followed(pair[0]) else pair[1] for pair in side] for side in sides
        )
        return list(map(partial(one_of, Element, partial(self.checked, branch, "either")), first, second))

    def apply(self, op: Op, operands: list[Any]) -> Any:
        managed, role = self.managed, self.managed.roles.get(op)
        if managed.is_idle(op) or op.name in ("secret.conceal", "secret.reveal"):
            return operands[0]
        if role in (None, "shape", "observe"):
            return None
        if role == "move":
            return self._moved(op, operands)
        method, details = _METHODS.get(role, role), list[Any]()
        secrets = [data for value, data in zip(op.operands, operands, strict=True) if value in managed.secret]
        match kernels.read(self.module, op):
            case kernels.LinearMap():
                method, turns = "transform", shifts(self.module, op)
            case kernels.Chebyshev(coefficients=coefficients):
                method, turns, details = "chebyshev", set(), [coefficients]
            case _:
                turns = {operands[1]} - {None} if role == "rotate" else set()
                details = [managed.level(op.results[0])] if method in ("drop", "bootstrap") else []
        if not hasattr(self.evaluator, method):
            raise Unfollowable(f"it has a {op.name} on ciphertexts")
        return np.frompyfunc(partial(self._step, op, role, method, turns, details), len(secrets), 1)(*secrets)

    def _step(self, op: Op, role: str, method: str, turns: set[int], details: list[Any], *inputs: Element) -> Element:
        level, degree = min(each.level for each in inputs), max(each.degree for each in inputs)
        if role == "rotate" and turns and not any(shift % self.managed.slots for shift in turns):
            return inputs[0]
        self._require_keys(op, turns, level, method == "chebyshev" or (method == "relinearize" and degree > 1))
        self.found.work[role, max(level, 0), degree] += self.weight
        made, evaluator = self.checked(op, method, *inputs, *details), self.evaluator
        if method in ("add", "bootstrap"):
            pair = [*inputs, made][:2]
            if (drift := evaluator.drift(*pair)) > max(self.found.drifts.get(op, (0, 0))):
                first = method == "bootstrap" or evaluator.resolved(pair[0]).scale < evaluator.resolved(pair[1]).scale
                self.found.drifts[op] = (drift, 0) if first else (0, drift)
        return made

    def _moved(self, op: Op, operands: list[Any]) -> Any:
        """An index that is not known stands for the first row."""
        (result,), count = op.results, len(op.operands) if op.name == "tensor.concat" else 1 + ("insert" in op.name)
        parts = [
            self._concealed(value, data, result) for value, data in zip(op.operands, operands[:count], strict=False)
        ]
        if op.name == "tensor.concat":
            return np.concatenate(parts, attributes.integer(op.props["dim"]))
        if op.name.endswith("_slice"):
            shape = (*parts[-1].shape[:-1], self.managed.slots)
            rows = window(op, shape, [number or 0 for number in operands[count:]])[:-1]
            if op.name == "tensor.insert_slice":
                whole = parts[1].copy()
                whole[rows] = parts[0].reshape(whole[rows].shape)
                return whole
            parts = [parts[0][rows]]
        return parts[0].reshape(*types.shape(result.type)[:-1], 1)

    def _require_keys(self, op: Op, turns: Iterable[int], level: int, relinearizes: bool) -> None:
        for shift in turns:
            if shift % self.managed.slots and self.managed.rotations.get(shift % self.managed.slots, -1) < level:
                self.fail(op, Misuse(f"no key is made for its shift of {shift} at level {level}"))
        if relinearizes and self.managed.relinearization < level:
            self.fail(op, Misuse(f"no relinearization key is made for level {level}"))

    def checked(self, op: Op, method: str, *inputs: Any) -> Element:
        """After a fault the trace goes on from a fresh ciphertext."""
        try:
            result: Element = getattr(self.evaluator, method)(*inputs)
            self.evaluator.check(result)
        except Misuse as fault:
            self.fail(op, fault)
            return self.evaluator.encrypt(self.evaluator.top)
        return result

    def fail(self, op: Op, fault: Misuse) -> None:
        self.found.fault = self.found.fault or (op, fault)
