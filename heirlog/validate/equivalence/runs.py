"""Concrete runs of the functions that are being compared."""

import re
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from heirlog.ir.arrays import Function, held
from heirlog.ir.core import Op
from heirlog.running.interpreter.arguments import complete_arguments
from heirlog.running.interpreter.machine import UNDEFINED, Machine
from heirlog.running.interpreter.values import exported, settled
from heirlog.support.errors import Diagnostic, HeirlogError
from heirlog.validate.equivalence.programs import Comparand
from heirlog.validate.equivalence.proofs import Pair

MAX_STEPS = 100_000_000
_PLAIN_ARITHMETIC = ("arith.addi", "arith.subi", "arith.muli")
"""What these compute depends on their type alone."""
_NARROW = re.compile(r"(?<!b)f(?:16|32)\b")


class Returned(NamedTuple):
    results: list[Any]
    steps: int


class _MemoizingMachine(Machine):
    """Runs a helper that is the same in both programs once for each input: laying out weights takes seconds."""

    def __init__(self, pair: Pair, program: Comparand, steps: int) -> None:
        super().__init__(program.module, steps)
        self._pair, self._program = pair, program
        self._arithmetic: dict[tuple[str, str], Function] = {}

    def prepare(self, op: Op) -> Function:
        if op.name in _PLAIN_ARITHMETIC:
            key = op.name, op.results[0].type
            return self._arithmetic.get(key) or self._arithmetic.setdefault(key, super().prepare(op))
        function = super().prepare(op)
        if op.name == "func.call" and self._program.keys[self._program.callees[op]] in self._pair.helpers:
            return partial(self._remember, op, function)
        return partial(self._timed, function) if op.name.endswith(".for") else function

    def release(self) -> None:
        """Its steps refer back to it, and the command line collects no garbage."""
        self._prepared.clear()

    def _timed(self, function: Function, *operands: Any) -> Any:
        self._pair.budget.seconds_left()
        return function(*operands)

    def _remember(self, call: Op, function: Function, *operands: Any) -> list[Any]:
        known = self._pair.helpers[self._program.keys[self._program.callees[call]]]
        given = [settled(data) for data in operands]
        results = next((results for inputs, results in known if all(map(np.array_equal, inputs, given))), None)
        if results is None:
            results = [settled(data) for data in function(*given)]
            known.append((given, results))
        return [held(data, value.type) for data, value in zip(results, call.results, strict=True)]


def run(
    pair: Pair, program: Comparand, arguments: Sequence[Any], steps: int = MAX_STEPS
) -> Returned | Diagnostic | None:
    """What the function returns, or how it fails; None if the interpreter cannot run it."""
    function = program.functions[pair.key]
    # A step takes under half a microsecond, and the clock is read only as a loop starts.
    machine = _MemoizingMachine(pair, program, min(steps, int(pair.budget.seconds_left() * 2e6)))
    try:
        results = machine.run(function, complete_arguments(program.module, function, arguments, 0))
    except HeirlogError as error:
        return error.diagnostic if any(text in error.diagnostic.message for text in UNDEFINED) else None
    finally:
        machine.release()
    returned = zip(results, function.regions[0].ops[-1].operands, strict=True)
    return Returned([exported(data, value.type) for data, value in returned], machine.ops_run)


def widened(program: Comparand) -> Comparand:
    """A copy that computes in f64, from the same constants."""
    module = program.module.clone()
    for block in [region for op in module.walk() for region in op.regions]:
        ops = []
        for op in block.ops:
            if op.name == "arith.constant" and _NARROW.search(op.results[0].type):
                ops.append(op.clone({}))
                op.name, op.operands, op.props = "arith.extf", [*ops[-1].results], {}
            ops.append(op)
        for value in [*block.args, *(value for op in block.ops for value in op.results)]:
            value.type = _NARROW.sub("f64", value.type)
        block.set_ops(ops)
    return Comparand(module, program.kinds)
