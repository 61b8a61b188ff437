"""What samples show of a source: each argument's range, each value's, and the size of its results."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from heirlog.driver.source import Admitted
from heirlog.ir import types
from heirlog.ir.arrays import Array
from heirlog.ir.attributes import symbol_name
from heirlog.ir.core import Module, Op, Value
from heirlog.running.interpreter.arguments import complete_arguments
from heirlog.running.interpreter.machine import Machine
from heirlog.running.ranges.machine import Range
from heirlog.running.ranges.sampled import MARGIN, held_out_count, sampled_ranges
from heirlog.running.samples import read_samples
from heirlog.support.errors import Diagnostic
from heirlog.support.options import Options
from heirlog.validate.gate.judging import size_of

_FEW, _MOST_RUN = 20, 1000
_FAR = 4
"""A result that is so many times the largest on any sample is taken for a failure."""


@dataclass(frozen=True)
class Sampled:
    """`inputs` are those that are run, of `count` in all. Code accepts `ranges` for arguments, `limits` for results."""

    function: Op
    options: Options
    inputs: list[list[Any]]
    count: int
    ranges: list[Range] = field(default_factory=list)
    limits: list[float] = field(default_factory=list)

    @property
    def held_out(self) -> int:
        return held_out_count(len(self.inputs))

    def bounds(self, module: Module) -> dict[Value, Range]:
        return sampled_ranges(module, self.inputs, self.options, symbol_name(self.function), holds_out=True)

    def doubts(self, module: Module) -> list[Diagnostic]:
        message = f"{self.count} samples say little of other inputs, on which the results may be far off"
        help = "give some hundreds, like the inputs that the program will get"
        return [Diagnostic(message, module.position(self.function), "warning", help=help)] * (self.count < _FEW)

    def completed(self, arguments: Sequence[Any], seed: int) -> list[Any]:
        """The arguments of a run. Those that are not given come from a sample."""
        pairs = itertools.zip_longest(arguments, self.inputs[seed % len(self.inputs)])
        return [other if given is None else given for given, other in pairs]

    def covering(self, module: Module, arguments: Sequence[Any]) -> "Sampled":
        """The code of a run accepts that run's arguments, and is in all else what `compile` writes."""
        ranges = list(self.ranges)
        for index, data in enumerate(complete_arguments(module, self.function, self.completed(arguments, 0), 0)):
            low, high = ranges[index]
            if np.size(data) and np.isfinite(data).all():
                ranges[index] = min(low, float(str(np.min(data)))), max(high, float(str(np.max(data))))
        return replace(self, ranges=ranges)

    def ranged(self, options: Options) -> Options:
        """With the one range that holds those of all arguments, for intervals to start from."""
        kinds = [types.element(types.plain_of(value.type)) for value in self.function.regions[0].args]
        data = [end for kind, ends in zip(kinds, self.ranges, strict=True) if kind != "index" for end in ends]
        indices = [int(end) for kind, ends in zip(kinds, self.ranges, strict=True) if kind == "index" for end in ends]
        options = replace(options, index_range=(min(indices), max(indices))) if indices else options
        return replace(options, input_range=(min(data), max(data))) if data else options


def sampled(given: Any, admitted: Admitted, options: Options, precision: float | None) -> Sampled:
    """A range that `options` state is kept, and must hold the samples."""
    module, function = admitted.module, admitted.functions[0]
    if admitted.packed:
        raise module.error(function, "a program that is already packed takes no samples", "give --input-range")
    columns = read_samples(given, function)
    # In a seeded order, since a file may be sorted, and both those run and those held out must be like the rest.
    order = np.random.default_rng(0).permutation(len(columns[0]))[:_MOST_RUN]
    found = Sampled(function, options, [[_item(column, at) for column in columns] for at in order], len(columns[0]))
    machine, sizes = Machine(module), []
    for at, arguments in zip(order, found.inputs, strict=True):
        sizes.append(list(map(size_of, machine.rerun(function, arguments))))
        if not all(map(math.isfinite, sizes[-1])):
            raise module.error(function, f"@{symbol_name(function)} has no finite result on sample {at}")
    bounds, ranges = found.bounds(module), []
    for index, (value, column) in enumerate(zip(function.regions[0].args, columns, strict=True)):
        is_index = types.element(value.type) == "index"
        low, high = (float(str(end)) for end in (column.min(), column.max())) if column.size else (0, 0)
        if (stated := options.index_range if is_index else options.input_range) and not _is_bit(value):
            if low < stated[0] or high > stated[1]:
                flag = "--index-range" if is_index else "--input-range"
                cause = f"the samples of argument {index} run from {low:g} to {high:g}, which is outside {flag}"
                raise module.error(function, cause, f"widen {flag}, or leave it out")
            ranges.append(stated)
        else:
            ranges.append(_with_margin(value, low, high, bounds.get(value)))
    limits = [_outwards(max(_FAR * size, 1) + (precision or 0), 1) for size in np.max(sizes, axis=0)]
    return replace(found, ranges=ranges, limits=limits)


def _item(column: Array, at: int) -> Any:
    return int(column[at]) if column.ndim == 1 and column.dtype.kind == "i" else column[at]


def _is_bit(value: Value) -> bool:
    return types.integer_bits(types.plain_of(value.type)) == 1


def _with_margin(value: Value, low: float, high: float, bounds: Range | None) -> Range:
    """An index gets none, since it may address a tensor. Integers keep their sign, which a cast may need."""
    type, room = types.plain_of(value.type), MARGIN * (high - low)
    if types.is_float(type):
        lower, upper = bounds or (low - room, high + room)
        return min(_outwards(lower, -1), low), max(_outwards(upper, 1), high)
    if _is_bit(value) or types.element(type) == "index":
        return (0, 1) if _is_bit(value) else (low, high)
    half = 2.0 ** ((types.integer_bits(type) or 0) - 1)
    return max(math.ceil(low - room), 0 if low >= 0 else -half), min(math.floor(high + room), half - 1)


def _outwards(end: float, direction: int) -> float:
    """To four digits."""
    near = float(f"{end:.4g}")
    return near if direction * (near - end) >= 0 else float(f"{end + direction * abs(end) * 1e-3:.4g}")
