"""The arguments that a function may get: their range, and how HEIR's client packs them."""

from typing import Any

import numpy as np

from heirlog.ir import annotations, attributes, types
from heirlog.ir.arrays import Array, held
from heirlog.ir.core import Module, Op
from heirlog.ir.symbols import callees, entry_function, is_client_helper, is_private
from heirlog.running.ranges.intervals import Interval, integer_range, static_shape, unknown
from heirlog.running.ranges.layouts import Layout, layout_of
from heirlog.running.ranges.machine import Range, is_memory
from heirlog.support.options import Options

DEFAULT_RANGE = (-1.0, 1.0)
"""The default of HEIR's `input-range`."""


def described(options: Options) -> str:
    low, high = options.input_range or DEFAULT_RANGE
    assumed = "" if options.input_range else " (assumed, HEIR's default)"
    indices = " and indices in [{}, {}]".format(*options.index_range) if options.index_range else ""
    return f"inputs in [{low:g}, {high:g}]{assumed}{indices}"


def entries(module: Module) -> list[Op]:
    """The functions that are entered from outside: those that no other function calls, but for the client's helpers."""
    functions = [op for op in module.functions() if op.regions[0].ops and not is_client_helper(module, op)]
    calls: dict[Op, set[Op]] = {op: set() for op in functions}
    for call, callee in callees(module).items():
        for caller in filter(calls.__contains__, call.ancestors()):
            calls[caller].add(callee)
    called, main = set().union(*calls.values()), entry_function(module) if functions else None
    found: list[Op] = []
    reached: set[Op] = set()
    # Of functions that only call each other, a public one must be the way in.
    for function in sorted(functions, key=called.__contains__):
        if function is main or function not in called or not (function in reached or is_private(function)):
            found.append(function)
            pending = [function]
            for each in pending:
                pending += calls.get(each, set()) - reached
                reached |= calls.get(each, set())
    return found


class Input:
    """One argument. `shape` is that of what the user gives, and None if no such input can be made.

    An index is not data, and may be anything unless it is given a range of its own.
    """

    def __init__(self, module: Module, function: Op, index: int, options: Options) -> None:
        self.value = function.regions[0].args[index]
        self.type = types.plain_of(self.value.type)
        self.is_index = types.element(self.type) == "index"
        self.range = (
            options.index_range if self.is_index else _range_of(self.type, options.input_range or DEFAULT_RANGE)
        )
        self.shape = static_shape(self.type)
        self._packed = "tensor_ext.original_type" in annotations.slots(function, "arg")[index]
        self._layout = _clients_layout(module, function, index) if self._packed and self.range else None
        if self._packed:
            self.shape = self._layout.shape if self._layout else None

    def bounds(self) -> Interval:
        """A slot that packing leaves empty holds 0."""
        if self.range is None or is_memory(self.type):
            return unknown()
        low, high = self.range
        if self._layout:
            return self._layout.pack_bounds(Interval(low, high))
        return Interval(min(low, 0), max(high, 0)) if self._packed else Interval(low, high)

    def argument(self, numbers: Array) -> Any:
        """What the function gets when the user gives these numbers."""
        return held(self._layout.pack(numbers) if self._layout else numbers, self.type)


def _range_of(type: str, given: Range) -> Range | None:
    if types.is_float(type):
        return given
    if not types.integer_bits(type):
        return None
    if types.integer_bits(type) == 1:
        return 0, 1
    low, high = given
    if (types.integer_bits(type) or 0) <= 53:
        least, most = integer_range(type)
        # An argument may be given without sign, and 200 is then the i8 -56.
        low, high = (least, most) if high >= most + 1 else np.clip(given, least, most)
    first, last = sorted([float(np.ceil(low)), float(np.floor(high))])
    return first, last


def _clients_layout(module: Module, function: Op, index: int) -> Layout | None:
    name = f"{attributes.symbol_name(function)}__encrypt__arg{index}"
    helper = next((op for op in module.functions() if attributes.symbol_name(op) == name), None)
    layout = helper and layout_of(module, helper)
    return layout if layout and layout.sources.shape == static_shape(function.regions[0].args[index].type) else None
