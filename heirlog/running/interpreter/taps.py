"""Running a program while some of its values are looked at, or changed, as they are computed."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from heirlog.ir.arrays import Function, held
from heirlog.ir.core import Module, Op, Value
from heirlog.ir.rewriter import Rewriter
from heirlog.running.interpreter.machine import Machine
from heirlog.running.interpreter.values import settled


class Tap(NamedTuple):
    """`function` gets the tapped float and the earlier values that it `reads`, in doubles, and gives the new one."""

    function: Function
    reads: Sequence[Value] = ()


def twins(module: Module, copy: Module) -> dict[Any, Any]:
    """For each op and value of a module, that of its clone."""
    found: dict[Any, Any] = {}
    for op, twin in zip(module.walk(), copy.walk(), strict=True):
        found[op] = twin
        found.update(zip(op.results, twin.results, strict=True))
        for region, other in zip(op.regions, twin.regions, strict=True):
            found.update(zip(region.args, other.args, strict=True))
    return found


class TappedMachine(Machine):
    """Its `module` is a copy, with an op for each tap. A linalg body that holds one runs point by point."""

    def __init__(self, module: Module, taps: Mapping[Value, Tap]) -> None:
        copy = module.clone()
        twin, rewriter = twins(module, copy), Rewriter(copy)
        self._taps: dict[Op, Function] = {}
        for value, tap in taps.items():
            op = Op("heirlog.tap", [twin[each] for each in (value, *tap.reads)], [value.type])
            rewriter.replace_uses(twin[value], rewriter.insert_after(twin[value].op, op).results[0])
            self._taps[op] = tap.function
        rewriter.commit()
        super().__init__(copy)

    def prepare(self, op: Op) -> Function:
        if op not in self._taps:
            return super().prepare(op)
        function, type = self._taps[op], op.results[0].type
        return lambda *operands: held(function(*(np.asarray(settled(data), np.float64) for data in operands)), type)
