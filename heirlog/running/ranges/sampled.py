"""The range of each secret value as seen on samples, with a margin. Unlike interval bounds, it proves nothing."""

from collections.abc import Iterable, Mapping, Sequence, Set
from typing import Any

import numpy as np

from heirlog.analysis.relations import Analysis
from heirlog.ir import linalg
from heirlog.ir.arrays import Function
from heirlog.ir.core import Block, Module, Op, Value
from heirlog.ir.symbols import entry_function
from heirlog.running.interpreter.machine import Machine
from heirlog.running.interpreter.values import Version
from heirlog.running.ranges.machine import Range
from heirlog.support.options import Options

MARGIN = 0.1
"""The part of its width that is added at each end of a range."""
_ONE_SIDED = {f"math.{name}": 0 for name in ("sqrt", "rsqrt", "log", "log2", "log10", "powf")} | {"arith.divf": 1}
"""The operand of each op that must keep its sign."""


def sampled_ranges(
    module: Module,
    inputs: Sequence[Sequence[Any]],
    options: Options,
    function: str | None = None,
    margin: float = MARGIN,
    holds_out: bool = False,
) -> dict[Value, Range]:
    """Each of `inputs` is a list of arguments. A value that no sample computes has no entry.

    Towards 0, a root's operand or a divisor gets at most half of the way as its margin. With `holds_out`, the last
    inputs test the margin: it is at least twice the furthest that they lie outside the range of the others.
    """
    secret = Analysis(module, options).members("secret")
    kept = len(inputs) - holds_out * held_out_count(len(inputs))
    seen, later = (seen_ranges(module, part, secret, function) for part in (inputs[:kept], inputs[kept:]))
    one_sided, ranges = _one_sided(module, secret), {}
    for value, (first, last) in (later | seen).items():
        low, high = min(first, *later.get(value, [first])), max(last, *later.get(value, [last]))
        room = max(margin * (high - low), 2 * (first - low), 2 * (high - last))
        lower, upper = low - room, high + room
        if value in one_sided:
            lower, upper = max(lower, low / 2) if low >= 0 else lower, min(upper, high / 2) if high < 0 else upper
        ranges[value] = lower, upper
    return ranges


def held_out_count(count: int) -> int:
    return max(1, count // 5)


def seen_ranges(
    module: Module, inputs: Iterable[Sequence[Any]], values: Set[Value], function: str | None = None
) -> dict[Value, Range]:
    """The least and the largest finite number that each of these values held."""
    recorder, entry = _Recorder(module, values), entry_function(module, function)
    for arguments in inputs:
        recorder.rerun(entry, arguments)
    return recorder.ranges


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
