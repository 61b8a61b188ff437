"""A function of one value that is given as the ops which compute it."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from heirlog.ir import types
from heirlog.ir.core import Op, Value
from heirlog.ir.elementwise import elementwise
from heirlog.polynomials.arithmetic import Floats
from heirlog.polynomials.functions import BINARY, UNARY, RealFunction
from heirlog.polynomials.series import Domain

EXTREMES = frozenset(name for name, (kind, _) in BINARY.items() if kind in ("max", "min"))
_HALVINGS, _POINTS = 80, 4097
_SIZES = np.geomspace(1e-6, 1e12, 400)


class Steps:
    """Runs `ops` in doubles, from `operand` and the `constants`."""

    def __init__(self, ops: Sequence[Op], operand: Value, constants: Mapping[Value, float]) -> None:
        self.ops, self.operand, self.constants = ops, operand, constants
        self._functions = [elementwise(_in_doubles(op)) for op in ops]

    def values(self, x: Floats) -> dict[Value, Any]:
        known: dict[Value, Any] = {value: np.full(np.shape(x), number) for value, number in self.constants.items()}
        known[self.operand] = x
        with np.errstate(all="ignore"):
            for op, function in zip(self.ops, self._functions, strict=True):
                assert function
                operands = (known[each] if types.is_float(each.type) else np.int64(known[each]) for each in op.operands)
                known[op.results[0]] = function(*operands)
        return known

    def result(self, x: Floats) -> Floats:
        return np.asarray(self.values(x)[self.ops[-1].results[0]], np.float64)

    def crossings(self, pairs: Sequence[Sequence[Value]], domain: Domain) -> Iterator[float]:
        """Where the first of a pair passes the second, or passes 0 if it is alone."""
        low, high = max(domain[0], -_SIZES[-1]), min(domain[1], _SIZES[-1])
        x = np.unique(np.clip([*np.linspace(low, high, _POINTS), *_SIZES, *-_SIZES], low, high))
        for pair in pairs:
            yield from _changes(partial(self._is_above, pair), x)

    def _is_above(self, pair: Sequence[Value], x: Floats) -> Any:
        known = self.values(x)
        return known[pair[0]] > (known[pair[1]] if pair[1:] else 0)


def _changes(test: Callable[[Floats], Any], x: Floats) -> list[float]:
    sides = test(x)
    at = np.flatnonzero(sides[1:] != sides[:-1])
    left, right = x[at], x[at + 1]
    for _ in range(_HALVINGS if len(at) else 0):
        middle = (left + right) / 2
        same = test(middle) == sides[at]
        left, right = np.where(same, middle, left), np.where(same, right, middle)
    return [float(each) for each in np.where(np.abs(left) < 1e-20, 0, left)]


def _in_doubles(op: Op) -> Op:
    def wide(value: Value) -> str:
        return f"tensor<?x{'f64' if types.is_float(value.type) else types.element(value.type)}>"

    props = {key: text for key, text in op.props.items() if key != "roundingmode"}
    return Op(op.name, [Value(wide(value), op) for value in op.operands], map(wide, op.results), props)


@dataclass(frozen=True)
class Spelled(RealFunction):
    """Its kinks and poles are looked for on each domain."""

    steps: Steps = field(kw_only=True, compare=False)

    def corners(self, domain: Domain) -> Floats:
        bending = (*EXTREMES, "arith.cmpf", "math.absf", "math.cbrt")
        pairs = [op.operands for op in self.steps.ops if op.name in bending]
        return np.unique(list(self.steps.crossings(pairs, domain)))

    def jumps(self, domain: Domain) -> bool:
        """By more than constants that were rounded to f32 can explain."""
        corners = self.corners(domain)
        left, right = (self(np.clip(corners + side * (1e-12 + abs(corners) * 1e-12), *domain)) for side in (-1, 1))
        return bool((np.abs(left - right) > 1e-6 + 1e-5 * np.abs(left)).any())

    def undefined(self, domain: Domain) -> list[float]:
        x = np.linspace(*domain, _POINTS)
        divisors = [op.operands[1:] for op in self.steps.ops if op.name == "arith.divf"]
        near = np.array(list(self.steps.crossings(divisors, domain)))
        # A divisor's zero is no pole where the numerator has one too, or a select passes it over.
        poles = near[np.abs(self(near + 1e-12)) > 100 * np.abs(self(near + 1e-8))]
        return [float(each) for each in (*x[~np.isfinite(self(x))][:1], *poles)]


def spelled(ops: Sequence[Op], operand: Value, constants: Mapping[Value, float]) -> Spelled:
    """What the last of `ops` gives. Two are equal if their ops and constants are, so that they share fits."""
    steps, numbers = Steps(ops, operand, constants), {op.results[0]: f"%{at}" for at, op in enumerate(ops)}
    spelling = tuple(
        (op.name, op.props.get("predicate"), *(numbers.get(each, constants.get(each)) for each in op.operands))
        for op in ops
    )
    names = dict.fromkeys(filter(None, (_name(op, constants) for op in ops)))
    usual = next((UNARY[op.name].usual for op in ops if op.name in UNARY and op.operands == [operand]), None)
    if usual and usual[0] == 0 and not np.isfinite(steps.result(np.zeros(1))).all():
        usual = UNARY["math.rsqrt"].usual
    name, needs = f"a formula with {' and '.join(names)}", "a domain on which each of its steps is defined"
    return Spelled(name, steps.result, spelling, needs=needs, usual=usual or (-math.inf, math.inf), steps=steps)


def _name(op: Op, constants: Mapping[Value, float]) -> str:
    """Empty for a step that a polynomial could take."""
    if op.name in UNARY:
        return UNARY[op.name].name
    if op.name in BINARY:
        kind, second = BINARY[op.name][0], constants.get(op.operands[1])
        exact = second is not None and (kind == "div" or (kind == "pow" and second >= 0 and second % 1 == 0))
        return "" if exact else kind
    return "select" if op.name == "arith.cmpf" else ""


def is_curved(op: Op, constants: Mapping[Value, float]) -> bool:
    return bool(_name(op, constants))


def degree_of(op: Op, degrees: Sequence[int], constants: Mapping[Value, float], each: int) -> int:
    """The degree of the result, from those of the operands, if each function had a polynomial of degree `each`."""
    if is_curved(op, constants):
        return each * max(degrees)
    if op.name in ("arith.mulf", "math.fma"):
        return max([degrees[0] + degrees[1], *degrees[2:]])
    if op.name in ("math.powf", "math.fpowi"):
        return degrees[0] * max(int(constants[op.operands[1]]), 1)
    return max(degrees)
