"""What the traces of emitted code share: following its calls, loops and branches trip by trip.

It has nothing of the planner's walker, so that a fault of that one cannot hide itself here.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from heirlog.analysis.executions import Count
from heirlog.heir.protocol import Protocol
from heirlog.ir import symbols, types
from heirlog.ir.core import Block, Module, Op, Value
from heirlog.ir.evaluator import EVALUATED, KnownNumbers

STEP_LIMIT = 3_000_000


class Follower(ABC):
    """Values are numbers, the backend's objects, and arrays of those. What is not known is None."""

    loops: tuple[str, ...]

    def __init__(self, module: Module, assumed_trips: int, is_followed: Callable[[Value], bool]) -> None:
        self.module, self.assumed_trips, self.is_followed = module, assumed_trips, is_followed
        self.known, self.callees = KnownNumbers(module), symbols.callees(module)
        self.objects: dict[Value, Any] = {}
        self.weight: Count = 1
        self.steps = 0
        # Loops that only lay out cleartext can be long, and are passed over.
        self.relevant: set[Op] = set()
        for op in reversed(list(module.walk())):
            if op in self.relevant or any(map(is_followed, op.operands + op.results)):
                self.relevant |= {op, op.block.parent}

    @abstractmethod
    def apply(self, op: Op, operands: list[Any]) -> Any:
        """The result of a call of the library, or of an op that moves its objects."""

    @abstractmethod
    def undecided(self, op: Op, operands: list[Any]) -> Sequence[Any]:
        """The results of an op with regions whose way no known number decides."""

    @abstractmethod
    def too_long(self, op: Op) -> Exception: ...

    def run(self, protocol: Protocol, values: dict[int, Any]) -> list[Any]:
        """The evaluation's results, given the protocol's `values` that are known. Only its own ops have weight."""
        for call in protocol.setup[1:] + protocol.encrypt + protocol.evaluate:
            self.weight = int(call in protocol.evaluate)
            results = self.block(call.function.regions[0], [values.get(number) for number in call.inputs])
            values.update(zip(call.outputs, results, strict=True))
        return [values[number] for number in protocol.evaluate[0].outputs]

    def read(self, values: Sequence[Value]) -> list[Any]:
        return [self.objects.get(value, number) for value, number in zip(values, self.known.read(values), strict=True)]

    def bind(self, values: Sequence[Value], data: Sequence[Any]) -> None:
        for value, item in zip(values, data or [None] * len(values), strict=True):
            if self.is_followed(value) or types.is_shaped(value.type):
                self.objects[value] = item
            else:
                self.known.bind([value], [item])

    def block(self, block: Block, arguments: Sequence[Any] = ()) -> list[Any]:
        self.bind(block.args, arguments)
        self.steps += len(block.ops)
        if self.steps > STEP_LIMIT:
            raise self.too_long(block.parent)
        for op in block.ops[:-1]:
            if op not in self.relevant:
                self.bind(op.results, [self.cleartext(op)] * len(op.results))
            elif op.regions or op in self.callees:
                self.bind(op.results, self.control(op, self.read(op.operands)))
            else:
                self.bind(op.results, [self.apply(op, self.read(op.operands))] * len(op.results))
        return self.read(block.ops[-1].operands) if block.ops else []

    def cleartext(self, op: Op) -> Any:
        return self.known.evaluate(op) if op.name in EVALUATED else None

    def control(self, op: Op, operands: list[Any]) -> Sequence[Any]:
        if op in self.callees:
            return self.block(body := self.callees[op].regions[0], operands if body.ops else [])
        if op.name == "scf.if" and (test := self.known.test(op)) is not None:
            return self.block(op.regions[not test])
        if op.name in self.loops and (counter := self.known.counter(op)) is not None:
            return self.trips(op, counter, operands)
        return self.undecided(op, operands)

    def trips(self, loop: Op, counter: Sequence[int | None], operands: list[Any]) -> list[Any]:
        carried = operands[len(operands) - len(loop.results) :]
        for index in counter:
            carried = self.block(loop.regions[0], [index, *carried])
        return carried


def one_of(kind: type, join: Callable[[Any, Any], Any], first: Any, second: Any) -> Any:
    """What stands for both, cell by cell. `join` gives that for two ciphertexts, which are of this `kind`."""
    if isinstance(first, np.ndarray):
        return np.asarray(np.frompyfunc(partial(one_of, kind, join), 2, 1)(first, second), object)
    found = [each for each in (first, second) if isinstance(each, kind)]
    if found[1:] and first is not second:
        return join(first, second)
    return found[0] if found else first if first == second else None
