"""The elements of values that follow from constants, and running single ops on such data."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from heirlog.ir import linalg, types
from heirlog.ir.arrays import held, sized
from heirlog.ir.core import Module, Op, Value
from heirlog.ir.faults import FAULTS
from heirlog.ir.generics import from_outside
from heirlog.ir.syntax.forms import ARITHMETIC
from heirlog.running.interpreter.machine import Machine
from heirlog.running.interpreter.values import settled
from heirlog.support.errors import HeirlogError

_PURE = {*ARITHMETIC, *linalg.STRUCTURED, "arith.constant"}


def is_pure(op: Op) -> bool:
    """Whether it only computes its results, with no control flow."""
    if not op.results or any(value.type.startswith("memref") for value in op.operands):
        return False
    return op.name in _PURE or op.name.startswith("tensor.")


def reads(op: Op) -> list[Value]:
    """Its operands, and what its regions take from outside."""
    inside = set(ops := list(op.walk()))
    return list(dict.fromkeys(value for each in ops for value in each.operands if value.op not in inside))


def sources(values: Iterable[Value]) -> list[Op]:
    """The pure ops that lead to these values, each after those that it reads."""
    found: dict[Op, None] = {}
    pending = [(from_outside(value), False) for value in values]
    while pending:
        value, ready = pending.pop()
        if ready:
            found[value.op] = None
        elif value.owner is value.op and value.op not in found and is_pure(value.op):
            pending += [(value, True), *((from_outside(each), False) for each in reads(value.op))]
    return list(found)


def filled(number: float, type: str) -> Any:
    return held(np.full(sized(type), number) if types.is_shaped(type) else number, type)


class Known:
    """`data` has the values that were worked out so far."""

    def __init__(self, module: Module) -> None:
        self.module = module
        self.data: dict[Value, Any] = {}

    def of(self, value: Value) -> Any:
        """None if it does not follow from constants."""
        for op in sources([value]):
            self.learn(op)
        return self.data.get(from_outside(value))

    def learn(self, op: Op) -> bool:
        if op.results[0] not in self.data and all(from_outside(each) in self.data for each in reads(op)):
            self.data.update(zip(op.results, self.run(op, {}), strict=False))
        return op.results[0] in self.data

    def run(self, op: Op, given: Mapping[Value, Any]) -> list[Any]:
        """Its results if what it reads is `given` or in `data`, and none if it cannot be run."""
        machine = Machine(self.module)
        with suppress(HeirlogError, *FAULTS), np.errstate(all="ignore"):
            machine.frame = {
                each: given[each] if each in given else self.data[from_outside(each)] for each in reads(op)
            }
            result = machine.prepare(op)(*(machine.frame[each] for each in op.operands))
            return list(map(settled, result if isinstance(result, list | tuple) else [result]))
        return []
