"""A function at any stage of its compilation, run on the source's arguments for the source's results."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from heirlog.ir import types
from heirlog.ir.arrays import Array, held
from heirlog.ir.attributes import symbol_name
from heirlog.ir.core import Block, Module, Op
from heirlog.ir.symbols import entry_function, interface
from heirlog.running.interpreter.lowered import LoweredMachine, Slots, is_context, is_opaque
from heirlog.running.interpreter.machine import Machine
from heirlog.running.interpreter.noisy import DoublesMachine
from heirlog.running.interpreter.packing import helpers_of
from heirlog.running.interpreter.values import settled
from heirlog.running.ranges.intervals import static_shape

_WORK_OF_AN_ARRAY, _ELEMENTS_PER_WORK = 30, 100
_DONE_AHEAD = ("client.pack", "server.preprocessing")


class Client:
    """Where a packed function's helpers put each element, found by running them once on the elements' numbers.

    That takes them to be moves. A program whose own helpers are run too shows any that is not.
    """

    def __init__(self, module: Module, name: str) -> None:
        self._machine, self._helpers = DoublesMachine(module), helpers_of(module, entry_function(module, name))
        self._places: dict[tuple[str, int], Array] = {}

    def places(self, side: str, index: int) -> Array:
        """For each slot of an argument the number of its element, or for each element of a result that of its slot.

        They count from 1, and 0 stands for a zero.
        """
        if (side, index) not in self._places:
            helper = self._helpers[side, index]
            shape = static_shape(helper.regions[0].args[0].type) or ()
            numbers = np.arange(1, math.prod(shape) + 1).reshape(shape)
            self._places[side, index] = np.asarray(self._machine.run(helper, [numbers[()]])[0], np.int64)
        return self._places[side, index]

    def moved(self, side: str, index: int, data: Any) -> Array:
        """An argument as its slots, or a result's slots as its elements."""
        return np.asarray(np.append(np.zeros(1, np.asarray(data).dtype), data)[self.places(side, index)])


class Program:
    """`work` measures its runs so far, in ops on scalars. It is the same on every machine.

    `slots` are those of each result of its last run.
    """

    def __init__(self, machine: Machine, name: str, slots: int = 0) -> None:
        self.machine, self.module, self._slots = machine, machine.module, slots
        self.function, self.slots = entry_function(self.module, name), list[Array]()
        self._helpers = helpers_of(self.module, self.function)
        self._weights: dict[Block, int] = {}
        self._last: dict[Op, tuple[list[Any], list[Any]]] = {}
        self._call = machine.control["func.call"]
        machine.control["func.call"] = self._remembering
        roles = {symbol_name(op): interface(self.module, op) for op in self.module.functions()}
        self._ahead = {name for name, role in roles.items() if not role.roles.isdisjoint(_DONE_AHEAD)}
        self._zeros = [
            op
            for op in self.module.functions()
            if (role := roles[symbol_name(op)]).serves == name and "client.encrypt_zero" in role.roles
        ]

    @classmethod
    def of(cls, module: Module, name: str, slots: int = 0) -> "Program":
        lowered = any(is_opaque(value.type) for value in entry_function(module, name).regions[0].args)
        return cls(LoweredMachine(module) if lowered else Machine(module), name, slots)

    @property
    def work(self) -> int:
        for block in self.machine.visits.keys() - self._weights.keys():
            self._weights[block] = sum(map(self._weight, block.ops))
        return sum(self._weights[block] * visits for block, visits in self.machine.visits.items())

    def _weight(self, op: Op) -> int:
        if op.regions or not op.results or op.name in ("tensor.insert", "memref.load", "tensor.extract"):
            return 1 + op.name.startswith("linalg.") * _WORK_OF_AN_ARRAY * 10
        type = op.results[0].type
        size = self._slots if is_opaque(type) else math.prod(static_shape(type) or (0,))
        return _WORK_OF_AN_ARRAY + size // _ELEMENTS_PER_WORK if size else 1

    def _remembering(self, call: Op, *operands: Any) -> Any:
        """Laying out cleartext is slow, so it is done again only for other numbers."""
        if call.props["callee"].strip('@"') not in self._ahead:
            return self._call(call, *operands)
        given = [np.array(settled(data)) for data in operands]
        if call not in self._last or not all(map(np.array_equal, self._last[call][0], given)):
            self._last[call] = given, [settled(data) for data in self._call(call, *operands)]
        # The caller may write to memory that it gets.
        return [data.copy() if isinstance(data, np.ndarray) else data for data in self._last[call][1]]

    def _run(self, function: Op, data: Sequence[Any]) -> list[Any]:
        given = iter(data)
        arguments = [() if is_context(value) else next(given, None) for value in function.regions[0].args]
        if any(each is None for each in arguments) or next(given, None) is not None:
            raise self.module.error(function, f"@{symbol_name(function)} does not take the source's arguments")
        return self.machine.run(function, arguments)

    def __call__(self, arguments: Sequence[Any], client: Client | None = None) -> list[Any]:
        """With a `client`, that stands in for the function's own helpers, which are far slower."""
        inputs = [self._packed(index, data, client) for index, data in enumerate(arguments)]
        inputs += [zero for helper in self._zeros for zero in self._run(helper, ())]
        results = self._run(self.function, inputs)
        self.slots = [self._decrypted(index, data) for index, data in enumerate(results)]
        return [self._unpacked(index, data, client) for index, data in enumerate(results)]

    def _decrypted(self, index: int, data: Any) -> Array:
        if not isinstance(self.machine, LoweredMachine) or (helper := self._helpers.get(("result", index))) is None:
            return np.asarray(data)
        numbers = self.machine.decoded(np.array([each.numbers for each in np.ravel(data)]))
        return np.asarray(held(numbers, f"tensor<?x{types.element(helper.regions[0].ops[-1].operands[0].type)}>"))

    def _packed(self, index: int, data: Any, client: Client | None) -> Any:
        if (helper := self._helpers.get(("arg", index))) is None:
            return data
        if client is None:
            return self._run(helper, [data])[0]
        slots, type = client.moved("arg", index, data), helper.regions[0].ops[-1].operands[0].type
        if isinstance(self.machine, DoublesMachine):
            return self.machine.encrypted(slots) if types.is_secret(type) and types.is_float(type) else slots
        if not is_opaque(type):
            return slots
        rows = slots.reshape(-1, slots.shape[-1]).astype(np.float64 if slots.dtype.kind == "f" else np.int64)
        ciphertexts = np.array(list(map(Slots, rows))).reshape(static_shape(type) or ())
        return ciphertexts if types.is_shaped(type) else ciphertexts[()]

    def _unpacked(self, index: int, data: Any, client: Client | None) -> Any:
        if (helper := self._helpers.get(("result", index))) is None:
            return data
        if client is None:
            return self._run(helper, [data])[0]
        if isinstance(self.machine, DoublesMachine):
            return client.moved("result", index, data)
        return held(client.moved("result", index, self.slots[index]), helper.regions[0].ops[-1].operands[0].type)
