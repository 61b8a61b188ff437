"""Recognising the ops, and the groups of ops, that compute a function of one value."""

import math
from typing import NamedTuple

from heirlog.ir import attributes, linalg, types
from heirlog.ir.core import Module, Op, Value
from heirlog.ir.syntax.forms import FLOAT_PREDICATES
from heirlog.polynomials import functions
from heirlog.polynomials.functions import BINARY, UNARY, Line, RealFunction
from heirlog.polynomials.series import DOMAIN_KEYS, Domain, read_domain
from heirlog.polynomials.uniform import uniform_number

ANYWHERE = (-math.inf, math.inf)
ROOTS = frozenset({*UNARY, *BINARY, "arith.select"})
"""The ops in which a function can end."""
FIT_KEYS = (*DOMAIN_KEYS, "degree")
_FAR = 1e308


class Match(NamedTuple):
    """`function` of `operand`, computed by `ops`, of which the first gives the result.

    `mirrored` is the op among them, if any, whose operand is the negative of `operand`. `power` is the exponent if
    the function is a whole power, which needs no fit. The result is `base` plus the function, if there is a `base`.
    `degree` is what a function of several steps has by default.
    """

    function: RealFunction
    operand: Value
    ops: tuple[Op, ...]
    mirrored: Op | None = None
    power: int | None = None
    base: Value | None = None
    degree: int | None = None


class Patterns:
    def __init__(self, module: Module) -> None:
        self.module = module

    def match(self, op: Op) -> Match | None:
        if len(op.results) != 1 or not types.is_float(op.results[0].type):
            return None
        found = None
        if op.name in UNARY and len(op.operands) == 1:
            found = Match(UNARY[op.name], op.operands[0], (op,))
        elif op.name == "arith.select" and len(op.operands) == 3:
            found = self._select(op)
        elif op.name in BINARY and len(op.operands) == 2:
            found = self._sigmoid(op) or self._binary(op) or self._envelope(op)
        return found if found and found.operand.type == op.results[0].type else None

    def domain(self, match: Match) -> Domain:
        """Each end as the matched ops state it, or else the linalg op around them.

        A sigmoid's exp comes before its division, whose domain may be meant for the divisor.
        """
        lower, upper = ANYWHERE
        for op in sorted(stating_ops(match), key=lambda op: op.name != "math.exp"):
            low, high = stated_domain(self.module, op)
            low, high = (0 - high, 0 - low) if op is match.mirrored else (low, high)
            lower, upper = low if math.isinf(lower) else lower, high if math.isinf(upper) else upper
        return lower, upper

    def constant(self, value: Value) -> float | None:
        """The finite number in every element of `value`, if it is a constant."""
        number = uniform_number(self.module, value)
        return number + 0.0 if number is not None and abs(number) < 1e300 else None

    def _binary(self, op: Op) -> Match | None:
        left, right = map(self.constant, op.operands)
        if right is not None and op.name != "arith.divf":
            whole = BINARY[op.name][0] == "pow" and right >= 0 and right.is_integer()
            function = functions.with_constant(op.name, right, first=False)
            return Match(function, op.operands[0], (op,), power=int(right) if whole else None)
        if left is not None:
            return Match(functions.with_constant(op.name, left, first=True), op.operands[1], (op,))
        return None

    def _sigmoid(self, op: Op) -> Match | None:
        """1 / (1 + exp(-x)), exp(x) / (1 + exp(x)), either with the sign of x changed, and x / (1 + exp(-x))."""
        if op.name != "arith.divf" or not _is(op.operands[1], "arith.addf", 2):
            return None
        numerator, total = op.operands[0], op.operands[1].op
        for one, power in (total.operands, total.operands[::-1]):
            if self.constant(one) != 1 or not _is(power, "math.exp", 1):
                continue
            exponent, ops = power.op.operands[0], (op, total, power.op)
            if self._line(exponent, numerator) == (-1, 0):
                return Match(functions.SILU, numerator, (*ops, exponent.op), mirrored=power.op)
            rising = _is(numerator, "math.exp", 1) and numerator.op.operands[0] is exponent
            if not rising and self.constant(numerator) != 1:
                return None
            for x in exponent.op.operands if not rising else ():
                if self._line(exponent, x) == (-1, 0):
                    return Match(functions.SIGMOID, x, (*ops, exponent.op), mirrored=power.op)
            if rising:
                return Match(functions.SIGMOID, exponent, (*ops, numerator.op))
            return Match(functions.FALLING_SIGMOID, exponent, ops)
        return None

    def _envelope(self, op: Op) -> Match | None:
        """The greater or the lesser of x and a line in x, as in max(x, 0.1 x)."""
        kind = BINARY[op.name][0]
        for x, other in (op.operands, op.operands[::-1]) if kind in ("max", "min") else ():
            if (line := self._line(other, x)) and line[0] != 1:
                below, above = sorted([line, (1, 0)], reverse=kind == "min")
                return Match(functions.two_lines(line[1] / (1 - line[0]) + 0.0, below, above), x, (op,))
        return None

    def _select(self, op: Op) -> Match | None:
        """A choice between two lines in x, by comparing x with a constant."""
        if not _is(op.operands[0], "arith.cmpf", 2):
            return None
        compare = op.operands[0].op
        relation = ordering(compare)
        for index, x in enumerate(compare.operands):
            threshold = self.constant(compare.operands[1 - index])
            below, above = (self._line(value, x) for value in op.operands[1:])
            if threshold is None or below is None or above is None or not relation:
                continue
            if (relation[0] == "g") == (index == 0):
                below, above = above, below
            return Match(functions.two_lines(threshold, below, above), x, (op, compare))
        return None

    def _line(self, value: Value, x: Value) -> Line | None:
        """`value` as a line in `x`, if it is x, a constant, or one op on these."""
        if value is x:
            return 1, 0
        if (constant := self.constant(value)) is not None:
            return 0, constant
        op = value.op
        if _is(value, "arith.negf", 1) and op.operands[0] is x:
            return -1, 0
        if value.owner is not op or len(op.operands) != 2 or x not in op.operands:
            return None
        sign = 1 if op.operands[0] is x else -1
        if (other := self.constant(op.operands[sign > 0])) is None:
            return None
        return {"arith.mulf": (other, 0), "arith.addf": (1, other), "arith.subf": (sign, -sign * other)}.get(op.name)


def ordering(op: Op) -> str:
    """One of gt, ge, lt and le, if `op` asks which of two floats is the greater. Otherwise empty."""
    code = attributes.integer(op.props.get("predicate", "")) if op.name == "arith.cmpf" else 0
    relation = dict(enumerate(FLOAT_PREDICATES)).get(code or 0, "")[1:]
    return relation if relation in ("gt", "ge", "lt", "le") else ""


def is_guard(module: Module, op: Op) -> bool:
    """Whether `op` is a comparison that gives one answer for all finite numbers: a test for an infinity or a NaN."""
    if op.name != "arith.cmpf":
        return False
    if dict(enumerate(FLOAT_PREDICATES)).get(attributes.integer(op.props["predicate"]) or 0) in ("ord", "uno"):
        return True
    if any(not math.isfinite(uniform_number(module, value) or 0) for value in op.operands):
        return True
    return _element(module, op.operands[0]) == _element(module, op.operands[1])


def _element(module: Module, value: Value) -> object:
    """Equal for two inputs of a linalg body that read one tensor in one way."""
    nest = value.op
    if value.owner is nest or nest.name not in linalg.STRUCTURED:
        return value
    index = value.block.args.index(value)
    loops = linalg.indexing_maps(module, nest)[index].plain_dimensions()
    sizes = types.shape(nest.operands[index].type)
    plain = all(loop is not None or size == 1 for loop, size in zip(loops, sizes, strict=True))
    return (nest.operands[index], loops) if plain and index < linalg.input_count(nest) else value


def is_nest(op: Op) -> bool:
    """Whether `op` is one of linalg's with a body."""
    return bool(op.regions and op.regions[0].ops) and op.regions[0].ops[-1].name == "linalg.yield"


def stating_ops(match: Match) -> tuple[Op, ...]:
    """The ops whose attributes may be about the function."""
    parent = match.ops[0].block.parent
    return (*match.ops, parent) if is_nest(parent) else match.ops


def stated_domain(module: Module, op: Op) -> Domain:
    """The domain in the attributes of `op`. An end that is not stated is infinite."""
    far = {key: f"{end} : f64" for key, end in zip(DOMAIN_KEYS, (-_FAR, _FAR), strict=True)}
    lower, upper = read_domain(module, Op(op.name, attrs={**far, **op.attrs}, offset=op.offset)) or ANYWHERE
    return lower if lower > -_FAR else -math.inf, upper if upper < _FAR else math.inf


def _is(value: Value, name: str, operands: int) -> bool:
    return value.owner is value.op and value.op.name == name and len(value.op.operands) == operands
