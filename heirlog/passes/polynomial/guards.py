"""Tests of a secret for an infinity or a NaN, whose answers are known since no ciphertext holds either.

An element is taken for finite unless a constant that is not finite leads to it. A function that could make it so
is fitted on a domain where it does not, so such a function must outlive the test.
"""

from typing import Any

import numpy as np

from heirlog.ir import linalg, types
from heirlog.ir.core import Block, Op, Value
from heirlog.passes.context import Context
from heirlog.passes.polynomial.building import Builder
from heirlog.passes.polynomial.extremes import extreme_of
from heirlog.passes.polynomial.finding import secret_functions
from heirlog.passes.polynomial.known import Known, filled, is_pure, reads, sources
from heirlog.polynomials.formulas import EXTREMES
from heirlog.polynomials.patterns import is_guard
from heirlog.polynomials.uniform import uniform_number

_TOTAL = {*EXTREMES, "math.absf", "arith.select", "arith.cmpf"}
"""These give finite results on all finite operands."""
_BLIND = {*EXTREMES, "math.absf", "math.exp", *(f"arith.{name}" for name in ("addf", "subf", "negf", "extf", "truncf"))}
"""Whether these give an infinity, and which, does not depend on the size or sign of a finite operand."""
_UNKNOWN = object()


def guards(context: Context) -> list[Op]:
    found = [op for op in secret_functions(context) if is_guard(context.module, op)]
    return [op for op in found if op in context.analysis.members("live_op")]


def fold_guards(context: Context) -> None:
    """Each becomes a constant, and a choice by constants that are all alike becomes the side that they pick."""
    if not (tests := guards(context)):
        return
    module, flow = context.module, _Flow(context, set(tests))
    for function in module.functions():
        flow.follow(function.regions[0])
    partial = {op for op in secret_functions(context) if op.name not in _TOTAL}
    needed = {test: partial.intersection(each for op in sources(test.operands) for each in op.walk()) for test in tests}
    secret, known = context.analysis.members("encrypted"), flow.known.data
    choices = [op for op in module.walk() if op.name == "arith.select" and op.operands[0] in secret]
    with context.rewrite() as rewriter:
        for test in tests:
            if (bit := test.results[0]) not in known:
                raise _unsettled(context, test, "a number that is not finite may reach it")
            rewriter.replace(test, (builder := Builder()).ops, [builder.numbers(known[bit], bit.type)])
        for op in choices:
            if op.operands[0] in known and len(picks := np.unique(known[op.operands[0]])) == 1:
                rewriter.replace(op, [], [op.operands[1 if picks[0] else 2]])
        rewriter.erase_if_unused(op for op in module.walk() if is_pure(op))
    left = set(module.walk())
    for test, functions in needed.items():
        if lost := functions - left:
            raise _unsettled(context, test, f"the {min(op.name for op in lost)} before it may give one")


def _unsettled(context: Context, test: Op, cause: str) -> Exception:
    message = f"this {test.name} tests a secret for an infinity or a NaN, which no ciphertext holds, and {cause}"
    return context.module.error(test, message, "test the mask or the operand that it comes from")


class _Flow:
    """Follows numbers that are not finite. `_odd` has the values that hold some, with 1 for each other element."""

    def __init__(self, context: Context, tests: set[Op]) -> None:
        self.known, self._tests = Known(context.module), tests
        self._odd: dict[Value, Any] = {}

    def follow(self, block: Block) -> None:
        for op in block.ops:
            if op in self._tests:
                self._answer(op)
            elif op.regions and not (is_pure(op) and self._tests.isdisjoint(op.walk())):
                self._enter(op)
            elif not is_pure(op):
                # What is stored may come back, and a call may give anything.
                if op.name in ("func.call", "memref.load", "affine.load") or not self._is_finite(op.operands):
                    self._odd.update(dict.fromkeys(op.results, _UNKNOWN))
            elif self.known.learn(op):
                data = {value: self.known.data[value] for value in op.results if types.is_float(value.type)}
                self._odd.update({value: each for value, each in data.items() if not np.isfinite(each).all()})
            elif not self._is_finite(reads(op)) or self._holds_an_infinity(op):
                self._pass_on(op)

    def _is_finite(self, values: list[Value]) -> bool:
        return not any(value in self._odd for value in values)

    def _holds_an_infinity(self, op: Op) -> bool:
        inside = (value for each in op.walk() if each is not op for value in each.results)
        return not all(np.isfinite(float(uniform_number(self.known.module, value) or 0)) for value in inside)

    def _enter(self, op: Op) -> None:
        """What a region yields may come round to its arguments."""
        arguments = [value for region in op.regions for value in region.args]
        for region in op.regions:
            self.follow(region)
        yielded = [value for region in op.regions for end in region.ops[-1:] for value in end.operands]
        if not self._is_finite(op.operands + yielded):
            self._odd.update(dict.fromkeys(arguments + op.results, _UNKNOWN))
            for value in (value for each in op.walk() for value in each.results):
                self.known.data.pop(value, None)
            for region in op.regions:
                self.follow(region)

    def _run(self, op: Op) -> list[Any]:
        """With 1 for each finite float that varies."""
        given = {}
        for value in (each for each in reads(op) if each not in self.known.data):
            if self._odd.get(value) is _UNKNOWN or not types.is_float(value.type) or None in types.shape(value.type):
                return []
            given[value] = self._odd[value] if value in self._odd else filled(1, value.type)
        return self.known.run(op, given)

    def _answer(self, test: Op) -> None:
        self.known.data.update(zip(test.results, self._run(test), strict=False))

    def _pass_on(self, op: Op) -> None:
        results = self._run(op)
        for index, value in enumerate(op.results):
            if not types.is_float(value.type):
                continue
            if not results or not self._is_blind(op, index):
                self._odd[value] = _UNKNOWN
            elif not (finite := np.isfinite(results[index])).all():
                self._odd[value] = np.where(finite, filled(1, value.type), results[index])[()]

    def _is_blind(self, op: Op, index: int) -> bool:
        """Whether the elements of this result that are not finite are the same for all finite operands."""
        varying, steps = {value for value in reads(op) if value not in self.known.data}, [op]
        if op.regions:
            body = op.regions[0]
            if op.name in linalg.STRUCTURED:
                varying |= {arg for arg, value in zip(body.args, op.operands, strict=True) if value in varying}
                varying.update(body.args[linalg.input_count(op) :])
            steps = [each for each in sources([body.ops[-1].operands[index]]) if each.block is body]
        infinite = {value for value in reads(op) if value in self._odd and np.isinf(self._odd[value]).any()}
        public = not infinite <= varying or self._holds_an_infinity(op)
        for step in steps:
            if not any(moving := [value in varying for value in step.operands]):
                continue
            varying.update(step.results)
            if step.name == "arith.select":
                blind = not moving[0] or bool(extreme_of(step))
            elif step.name in ("arith.mulf", "arith.divf"):
                scales = moving == [True, False] or (step.name == "arith.mulf" and not moving[0])
                blind = not public and (scales or not infinite)
            else:
                blind = step.name in _BLIND or step.name == "arith.cmpf" or step.name.startswith("tensor.")
            if not blind:
                return False
        return True
