"""The range of each secret value as seen on samples, with a margin. Unlike interval bounds, it proves nothing."""

import math
from collections.abc import Iterable, Mapping, Sequence, Set
from typing import Any

import numpy as np

from heirlog.analysis.relations import Analysis
from heirlog.ir import linalg
from heirlog.ir.arrays import Array, Function
from heirlog.ir.core import Block, Module, Op, Value
from heirlog.ir.symbols import entry_function
from heirlog.running.interpreter.machine import Machine
from heirlog.running.interpreter.values import Version
from heirlog.running.ranges.machine import Range
from heirlog.running.ranges.tails import overshoot
from heirlog.support.options import Options

MARGIN = 0.1
"""The least part of its width that is added at each end of a range. An end with a long tail gets more."""
MOST_DRIFT = 0.05
"""Earlier fits may move an operand by this part of its sampled domain, which leaves the rest of the margin."""
_ONE_SIDED = {f"math.{name}": 0 for name in ("sqrt", "rsqrt", "log", "log2", "log10", "powf")} | {"arith.divf": 1}
"""The operand of each op that must keep its sign."""


def sampled_ranges(
    module: Module,
    inputs: Sequence[Sequence[Any]],
    options: Options,
    function: str | None = None,
    holds_out: bool = False,
) -> dict[Value, Range]:
    """Each of `inputs` is a list of arguments. A value that no sample computes has no entry.

    With `holds_out`, the last inputs test the margin: it is at least twice the furthest that they lie outside the
    range of the others.
    """
    secret = Analysis(module, options).members("secret")
    kept = len(inputs) - holds_out * held_out_count(len(inputs))
    seen, later = (_seen_ranges(module, part, secret, function) for part in (inputs[:kept], inputs[kept:]))
    one_sided, ranges = _one_sided(module, secret), {}
    for value, others in (later | seen).items():
        lows, highs = np.transpose([*seen.get(value, ()), *later.get(value, ())])
        (low, high), (first, last) = _hull(lows, highs), _hull(*np.transpose(others))
        room = max(MARGIN * (high - low), 2 * (first - low), 2 * (high - last))
        below, above = (max(room, overshoot(ends) + MOST_DRIFT * (high - low)) for ends in (-lows, highs))
        lower, upper = low - below, high + above
        if value in one_sided:
            lower = max(lower, _short_of_zero(lows)) if low >= 0 else lower
            upper = min(upper, -_short_of_zero(-highs)) if high < 0 else upper
        ranges[value] = lower, upper
    return ranges


def _hull(lows: Array, highs: Array) -> Range:
    return float(lows.min()), float(highs.max())


def _short_of_zero(least: Array) -> float:
    """Near 0 a margin is a factor, of 2 or more."""
    return float(least.min()) * min(0.5, math.exp(-overshoot(-np.log(least)))) if least.min() > 0 else 0


def held_out_count(count: int) -> int:
    return max(1, count // 5)


def _seen_ranges(
    module: Module, inputs: Iterable[Sequence[Any]], values: Set[Value], function: str | None
) -> dict[Value, list[Range]]:
    """The least and the largest finite number that each of these values held, on each input that computes it."""
    recorder, entry, seen = _Recorder(module, values), entry_function(module, function), dict[Value, list[Range]]()
    for arguments in inputs:
        recorder.ranges = {}
        recorder.rerun(entry, arguments)
        for value, ends in recorder.ranges.items():
            seen.setdefault(value, []).append(ends)
    return seen


def _one_sided(module: Module, secret: Set[Value]) -> set[Value]:
    """Those operands, and the values of which they are functions."""
    found = [op.operands[_ONE_SIDED[op.name]] for op in module.walk() if op.name in _ONE_SIDED]
    marked: set[Value] = set()
    while found:
        if (value := found.pop()) in marked:
            continue
        marked.add(value)
        op = value.op
        if isinstance(value.owner, Block):
            found += [op.operands[value.owner.args.index(value)]] if op.name in linalg.STRUCTURED else []
        elif len(sources := {each for each in op.operands if each in secret}) == 1:
            found += sources
    return marked


class _Recorder(Machine):
    def __init__(self, module: Module, values: Set[Value]) -> None:
        super().__init__(module)
        self._values = values
        self.ranges: dict[Value, Range] = {}

    def show(self, values: Mapping[Value, Any]) -> None:
        for value, data in values.items():
            if value in self._values:
                array = np.asarray(data.peek() if isinstance(data, Version) else data, np.float64)
                if (finite := array[np.isfinite(array)]).size:
                    low, high = self.ranges.get(value, (np.inf, -np.inf))
                    self.ranges[value] = min(low, float(finite.min())), max(high, float(finite.max()))

    def run_block(self, block: Block, arguments: Sequence[Any]) -> list[Any]:
        self.show(dict(zip(block.args, arguments, strict=False)))
        return super().run_block(block, arguments)

    def prepare(self, op: Op) -> Function:
        function = super().prepare(op)
        if self._values.isdisjoint(op.results):
            return function

        def recorded(*operands: Any) -> Any:
            result = function(*operands)
            self.show(dict(zip(op.results, result if isinstance(result, list | tuple) else [result], strict=True)))
            return result

        return recorded
