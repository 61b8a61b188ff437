"""Finding what is to be fitted: the functions of one value that `rules/functions.dl` derives, and single ops."""

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from heirlog.ir import types
from heirlog.ir.core import Op, Value
from heirlog.passes.context import Context
from heirlog.passes.polynomial.building import Builder
from heirlog.passes.polynomial.extremes import extreme_of
from heirlog.polynomials import formulas, functions
from heirlog.polynomials.formulas import EXTREMES, Spelled
from heirlog.polynomials.functions import BINARY, UNARY
from heirlog.polynomials.patterns import FIT_KEYS, ROOTS, Match, Patterns, is_nest, ordering, stating_ops

DEFAULT_DEGREE = 5
"""The same as HEIR's."""
LOGIC = ("arith.andi", "arith.ori", "arith.xori")
_MOST_BY_DEFAULT, _MOST_AS_ONE = 63, 4000
"""Limits on the degree that a formula would have with a polynomial for each of its functions."""
_ARITHMETIC = {f"arith.{name}" for name in ("cmpf", "negf", "addf", "subf", "mulf", "extf", "truncf")} | {"math.fma"}
_APART = {name for name, function in UNARY.items() if function.period or function.levels}
_APART |= {"math.atan2", "math.copysign"}
"""These jump or have poles, at places that only their own entries know."""
_JOINING = {*UNARY, *BINARY, *_ARITHMETIC, "arith.select"} - _APART
_PARTS = {*ROOTS, *_ARITHMETIC, *LOGIC, "arith.constant", "tensor.splat", "tensor.empty", "linalg.fill"}
_PARTS |= {"linalg.broadcast", "mgmt.init"}


def secret_functions(context: Context) -> list[Op]:
    """The ops that may each be the last of a function of a secret, or are a comparison of one."""
    ops = [op for op in context.module.walk() if op.name in ROOTS or op.name == "arith.cmpf"]
    encrypted = context.analysis.members("encrypted") if ops else set()
    # A division by a public value is a product, and a choice by a public bit a sum of products.
    telling = {"arith.divf": slice(1, 2), "arith.select": slice(1)}
    return [op for op in ops if not encrypted.isdisjoint(op.operands[telling.get(op.name, slice(None))])]


class Formulas:
    """The values that are functions of one float. A function that states its domain or degree stays `apart`."""

    def __init__(self, context: Context) -> None:
        self.patterns, analysis = Patterns(context.module), context.analysis
        encrypted, matches = analysis.members("encrypted"), map(self.patterns.match, secret_functions(context))
        self.apart = {op for match in matches if match and _stands_alone(match) for op in match.ops}
        ops = [op for op in analysis.facts.ops if _joins(op) and op not in self.apart]
        ops = [op for op in ops if not encrypted.isdisjoint(op.operands)]
        numbers = {
            value: self.patterns.constant(value) for op in ops for value in op.operands if value not in encrypted
        }
        self._constants = {value: number for value, number in numbers.items() if number is not None}
        self._order = {op: number for number, op in enumerate(analysis.facts.ops)}
        derived = analysis.assuming(
            pointwise_op=[(self._order[op],) for op in ops],
            uniform_constant=[(at,) for at, value in enumerate(analysis.facts.values) if value in self._constants],
        )
        derived.need("function_of", "function_end")
        self.variables: dict[Value, Value] = {
            value: variable for value, variable in derived.rows("function_of") if types.is_float(variable.type)
        }
        self._ends: set[Value] = derived.members("function_end") & self.variables.keys()
        self._degrees: dict[Value, int] = {}
        for op in (op for op in ops if op.results[0] in self.variables):
            degrees = [0 if each in self._constants else self._degrees.get(each, 1) for each in op.operands]
            degree = formulas.degree_of(op, degrees, self._constants, DEFAULT_DEGREE)
            self._degrees[op.results[0]] = min(degree, _MOST_AS_ONE + 1)

    def is_whole(self, value: Value) -> bool:
        """Whether one polynomial may stand for all that leads to `value` from its variable."""
        return self._degrees.get(value, _MOST_AS_ONE + 1) <= _MOST_AS_ONE

    def _steps(self, value: Value, stops: Iterable[Value] = ()) -> list[Op]:
        """The ops that give `value` from its variable, or from `stops`, in order."""
        found, seen = [value], {value, *stops}
        for each in found:
            new = [operand for operand in dict.fromkeys(each.op.operands) if operand in self.variables]
            found += [operand for operand in new if operand not in seen]
            seen.update(new)
        return sorted((each.op for each in found), key=self._order.__getitem__)

    def function(self, value: Value) -> tuple[Spelled, Value, list[Op]]:
        """The function that gives `value`, its operand and its ops. Lines that all of it starts with are left out."""
        operand, steps = self.variables[value], self._steps(value)
        for line in [op.results[0] for op in steps[:-1] if self._degrees[op.results[0]] == 1]:
            rest = self._steps(value, [line])
            if not any(operand in op.operands for op in rest):
                operand, steps = line, rest
        return formulas.spelled(steps, operand, self._constants), operand, steps

    def matches(self) -> dict[Op, Match]:
        ends, pending = set[Value](), list(self._ends)
        while pending:
            if (value := pending.pop()) not in ends and value in self.variables:
                ends.add(value)
                pending += [] if self.is_whole(value) else value.op.operands
        found = {}
        for value in (each for each in ends if self.is_whole(each) and types.is_float(each.type)):
            # What is only sums and products of other ends needs no polynomial of its own.
            if any(formulas.is_curved(op, self._constants) for op in self._steps(value, ends)):
                (function, operand, steps), known = self.function(value), self.patterns.match(value.op)
                degree = min(self._degrees[value], _MOST_BY_DEFAULT)
                whole = Match(function, operand, tuple(steps[::-1]), degree=degree)
                found[value.op] = known if known and self._degrees.get(known.operand, 1) == 1 else whole
        return found


def _stands_alone(match: Match) -> bool:
    stated = any(key in op.attrs for op in stating_ops(match) for key in FIT_KEYS)
    return stated or match.function.levels is not None


def _joins(op: Op) -> bool:
    if op.name in LOGIC:
        return types.element(op.results[0].type) == "i1"
    if op.name not in _JOINING or any(key in op.attrs for key in FIT_KEYS):
        return False
    return bool(ordering(op)) if op.name == "arith.cmpf" else types.is_float(op.results[0].type)


class Found(NamedTuple):
    """The `matches` in source order, the ops that only they need, and the functions of a secret that are `left`."""

    matches: list[Match]
    removed: set[Op]
    left: list[Op]


def find(context: Context) -> Found:
    """The module gets the difference of the operands of each maximum of two values, which nothing reads yet."""
    if not (roots := set(secret_functions(context))):
        return Found([], set(), [])
    patterns, whole = Patterns(context.module), Formulas(context).matches()
    ops = [op for op in context.module.walk() if op in roots or op in whole]
    uses = Counter(value for op in context.module.walk() for value in op.operands)
    removed, matches = set[Op](), list[Match]()
    with context.rewrite() as rewriter:
        # Last first, so that the exp inside a sigmoid is gone before its own turn comes.
        for op in (op for op in reversed(ops) if op not in removed):
            match = whole.get(op) or patterns.match(op)
            if match is None and op.name in EXTREMES and not _finds_a_place(op) and (extreme := extreme_of(op)):
                difference = Builder().op("arith.subf", *op.operands)
                rewriter.insert_before(op, difference.op)
                uses.update(op.operands)
                match = Match(functions.with_constant(extreme[0], 0.0, False), difference, (op,), base=op.operands[1])
            if match:
                uses[match.operand] += 1
                removed.update(_serving_alone(op, uses))
                matches.append(match)
    left = [op for op in ops if op not in removed and types.is_float(op.operands[-1].type)]
    return Found(matches[::-1], removed, left)


def _finds_a_place(op: Op) -> bool:
    """Whether it is in a reduction with further results, such as where the maximum is. No tree gives those."""
    return is_nest(nest := op.block.parent) and len(nest.results) > 1


def _serving_alone(root: Op, uses: Counter[Value]) -> list[Op]:
    """An op, and those that served it alone. Their uses are taken off."""
    found = [root]
    for op in found:
        for value in op.operands:
            uses[value] -= 1
            if not uses[value] and value.owner is value.op and value.op.name in _PARTS:
                found.append(value.op)
    return found
