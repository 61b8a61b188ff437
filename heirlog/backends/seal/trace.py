"""Runs a program's public part, and records the circuit of what it does to ciphertexts."""

import operator
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from heirlog.analysis.relations import Analysis
from heirlog.backends.seal.circuit import EncryptedCircuit
from heirlog.ir import annotations, attributes, types
from heirlog.ir.arrays import Array, Function, width
from heirlog.ir.core import Op
from heirlog.ir.faults import Fault
from heirlog.ir.symbols import secret_arguments
from heirlog.running.interpreter.machine import Machine
from heirlog.running.interpreter.structured import STRUCTURED
from heirlog.running.interpreter.tensors import rotated, tensor_op
from heirlog.running.interpreter.values import settled

MAX_SLOTS = 16384
PUBLIC = -1
_SECRET_CONTROL = ("a secret cannot steer control flow under encryption", "HEIR's --convert-to-data-oblivious can")
_WITHOUT_KERNELS = "compile with --apply-config-override=config=hasKernelChebyshev=0,hasKernelLinearTransform=0"
_REMEDIES = {
    "reveal": "run the function that computes, not the one that decrypts",
    "kernel": _WITHOUT_KERNELS,
    "cleartext": "lower it to sums and products first: heirlog opt --passes approximate,lower-poly",
}


@dataclass(frozen=True)
class Cipher:
    """A value with encrypted elements. A cell is `gate * MAX_SLOTS + slot`, or PUBLIC. `numbers` never wrap round."""

    cells: Array
    numbers: Array

    def __bool__(self) -> bool:
        raise Fault(*_SECRET_CONTROL)


class Trace(NamedTuple):
    """`packed` tells whether a ciphertext holds a tensor's last axis, or one element."""

    circuit: EncryptedCircuit
    results: list[Any]
    packed: bool


class _SplitsCiphertext(Exception):
    """The program computes on single slots, so they cannot share a ciphertext."""


def trace(analysis: Analysis, function: Op, arguments: Sequence[Any], scheme: str, lazy: bool, steps: int) -> Trace:
    """With `lazy`, a program that has no modreduce is given one between a product and the next."""
    with suppress(_SplitsCiphertext):
        return _Tracer(analysis, scheme, lazy, True, steps).trace(function, arguments)
    return _Tracer(analysis, scheme, lazy, False, steps).trace(function, arguments)


class _Tracer(Machine):
    def __init__(self, analysis: Analysis, scheme: str, lazy: bool, packed: bool, max_steps: int) -> None:
        super().__init__(analysis.module, max_steps)
        self._kinds, self._packed = analysis.mapping("op_semantics"), packed
        self._secret = analysis.members("secret")
        self._levels = analysis.mapping("declared_level")
        self._top = max(self._levels.values(), default=0)
        ((self._bootstrap_levels,),) = analysis.rows("bootstrap_levels")
        present = {self._kinds.get(op.name) for op in self.module.walk()}
        unmanaged = not self._levels and "relinearize" not in present
        self.circuit = EncryptedCircuit(scheme, unmanaged, lazy and "modreduce" not in present)
        self._widths: dict[int, int] = {}
        self._running = self.module.body.parent

    def trace(self, function: Op, arguments: Sequence[Any]) -> Trace:
        self._running = function
        given = zip(arguments, function.regions[0].args, secret_arguments(function), strict=True)
        try:
            inputs = [self._encrypt(data, self._levels.get(v, self._top)) if on else data for data, v, on in given]
        except Fault as fault:
            raise self.module.error(function, *fault.args) from None
        results = self.run(function, inputs)
        for result in results:
            if isinstance(result, Cipher):
                self.circuit.outputs.update(np.unique(result.cells[result.cells != PUBLIC] // MAX_SLOTS).tolist())
        return Trace(self.circuit, results, self._packed)

    def prepare(self, op: Op) -> Function:
        public, kind = super().prepare(op), self._kinds.get(op.name)
        if kind == "conceal":
            level = self._levels.get(op.results[0], self._top)
            return lambda data: data if isinstance(data, Cipher) else self._encrypt(settled(data), level)
        if op.name == "arith.select" and not types.is_shaped(op.operands[0].type):
            return lambda condition, yes, no: yes if condition else no
        if op.name in STRUCTURED:
            read = [value for inner in op.regions[0].walk() for value in inner.operands]
            if not self._secret.isdisjoint(op.operands + read):
                raise Fault(f"SEAL cannot run {op.name} on a ciphertext")
        if self._secret.isdisjoint(op.operands):
            return public
        secret = partial(self._apply, op, kind, public)
        return lambda *operands: (secret if Cipher in map(type, operands) else public)(*operands)

    def _apply(self, op: Op, kind: str | None, public: Function, *operands: Any) -> Any:
        if op.name in ("scf.for", "affine.for", "affine.if"):
            carried = 0 if op.name == "affine.if" else len(op.results)
            if Cipher in map(type, operands[: len(operands) - carried]):
                raise Fault(*_SECRET_CONTROL)
            return public(*operands)
        if op.name in self.control:
            return public(*operands)
        if op.name == "debug.validate":
            return None
        self._running, (first, *rest) = op, operands
        match kind:
            case "add" | "sub" | "mul":
                return self._combine(kind, self._lift(first), self._lift(rest[0]))
            case "negate":
                return self._each(first, partial(self.circuit.unary, kind), -first.numbers)
            case "rotate" if not isinstance(rest[0], Cipher):
                return self._rotate(first, rest[0])
            case "relinearize" | "modreduce" | "adjust_scale":
                return self._each(first, partial(self.circuit.unary, kind), first.numbers)
            case "level_reduce" | "level_reduce_min":
                return self._each(first, partial(self._drop_levels, op), first.numbers)
            case "bootstrap":
                level = self._levels.get(op.results[0], self._top - self._bootstrap_levels)
                return self._each(first, partial(self.circuit.bootstrap, level=level), first.numbers)
            case "move":
                return _cast(op, first) if op.name.startswith("arith.") else self._move(op, operands)
            case "shape":
                return public(first.numbers, *rest)
            case "init":
                return first
        raise Fault(f"SEAL cannot run {op.name} on a ciphertext", _REMEDIES.get(kind or "", ""))

    def _lift(self, data: Any) -> Cipher:
        if isinstance(data, Cipher):
            return data
        numbers = np.asarray(settled(data), np.float64)
        return Cipher(np.full(numbers.shape, PUBLIC), numbers)

    def _rows(self, array: Array) -> Array:
        slots = max(array.shape[-1], 1) if self._packed and array.ndim else 1
        if slots > MAX_SLOTS:
            raise Fault(f"a ciphertext here has {slots} slots, but SEAL's largest secure ring has {MAX_SLOTS}")
        return array.reshape(-1, slots)

    def _gates(self, cipher: Cipher) -> list[int]:
        """The gate that holds each row, or PUBLIC. A scalar fills every slot, so it holds any row of its copies."""
        gates = []
        for row in self._rows(cipher.cells):
            gate = int(row[0]) // MAX_SLOTS
            uniform = gate == PUBLIC or self._widths[gate] == 1
            whole = not uniform and self._widths[gate] == len(row)
            if not (uniform or whole) or (row != (row[0] if uniform else gate * MAX_SLOTS + np.arange(len(row)))).any():
                raise _SplitsCiphertext
            gates.append(gate)
        return gates

    def _assemble(self, gates: list[int], numbers: Array) -> Cipher:
        numbers = np.asarray(numbers)
        self.circuit.observe(numbers)
        slots, column = self._rows(numbers).shape[1], np.array(gates, np.int64)[:, None]
        for gate, size in zip(gates, np.abs(self._rows(numbers)).max(1).tolist(), strict=True):
            if gate != PUBLIC:
                self.circuit.sizes.setdefault(gate, (size, self._running))
        self._widths.update((gate, slots) for gate in gates if gate not in self._widths)
        steps = np.array([self._widths[gate] > 1 for gate in gates])[:, None] * np.arange(slots)
        return Cipher(np.where(column == PUBLIC, PUBLIC, column * MAX_SLOTS + steps).reshape(numbers.shape), numbers)

    def _encrypt(self, data: Any, level: int) -> Cipher:
        numbers = np.asarray(data, np.float64)
        return self._assemble([self.circuit.encrypt(row, level) for row in self._rows(numbers)], numbers)

    def _each(self, cipher: Cipher, change: Function, numbers: Array) -> Cipher:
        return self._assemble([gate if gate == PUBLIC else change(gate) for gate in self._gates(cipher)], numbers)

    def _combine(self, kind: str, left: Cipher, right: Cipher) -> Cipher:
        circuit, gates = self.circuit, []
        circuit.observe(left.numbers)
        circuit.observe(right.numbers)
        rows = zip(self._rows(left.numbers), self._rows(right.numbers), strict=True)
        for first, second, (first_row, second_row) in zip(self._gates(left), self._gates(right), rows, strict=True):
            gate, row = (second, first_row) if first == PUBLIC else (first, second_row)
            if PUBLIC not in (first, second):
                gate = circuit.binary(kind, first, second)
            elif gate != PUBLIC:
                if kind == "sub":
                    gate, row = (circuit.unary("negate", gate), row) if first == PUBLIC else (gate, -row)
                gate = circuit.unary("mul_plain" if kind == "mul" else "add_plain", gate, row)
            gates.append(gate)
        return self._assemble(gates, getattr(operator, kind)(left.numbers, right.numbers))

    def _rotate(self, cipher: Cipher, shift: int) -> Cipher:
        slots = max(cipher.cells.shape[-1], 1)
        if not self._packed or shift % slots == 0:
            return Cipher(rotated(cipher.cells, shift), rotated(cipher.numbers, shift))
        if slots & slots - 1:
            # Copies of a row fill the ring evenly only if its length is a power of two.
            raise _SplitsCiphertext
        rotate = partial(self.circuit.unary, "rotate", data=shift % slots)
        return self._each(cipher, rotate, rotated(cipher.numbers, shift))

    def _drop_levels(self, op: Op, gate: int) -> int:
        if op.name == "mgmt.level_reduce":
            count = attributes.integer(op.props.get("levelToDrop", "1")) or 0
        else:
            count = self.circuit.gates[gate].level - (annotations.read(op.attrs) or annotations.Mgmt(0)).level
        for _ in range(count):
            gate = self.circuit.unary("level_reduce", gate)
        return gate

    def _move(self, op: Op, operands: Sequence[Any]) -> Cipher:
        """Do the same to the cells as to the numbers."""
        movable = {"tensor.insert": 2, "tensor.insert_slice": 2}.get(op.name, 1)
        movable = len(operands) if op.name in ("tensor.concat", "tensor.from_elements") else movable
        if Cipher in map(type, operands[movable:]):
            raise Fault("a secret cannot be an index under encryption", _SECRET_CONTROL[1])
        parts = [self._lift(data) for data in operands[:movable]]

        def move(element: str, arrays: list[Array]) -> Array:
            type = types.with_element(types.plain_of(op.results[0].type), element)
            function = tensor_op(self.module, Op(op.name, op.operands, [type], op.props))
            if function is None:
                raise Fault(f"SEAL cannot run {op.name} on a ciphertext")
            return np.asarray(settled(function(*arrays, *operands[movable:])))

        return Cipher(move("i64", [part.cells for part in parts]), move("f64", [part.numbers for part in parts]))


def _cast(op: Op, cipher: Cipher) -> Cipher:
    """A cast leaves a ciphertext as it is, which is right unless the cleartext number has wrapped round."""
    source = op.operands[0].type
    if not types.is_float(source) and op.name != "arith.trunci":
        low = 0 if "ui" in op.name else -(1 << width(source) - 1)
        if ((cipher.numbers < low) | (cipher.numbers >= low + 2.0 ** width(source))).any():
            message = f"{op.name} is given a number that wraps round in {types.element(source)}, as no ciphertext does"
            raise Fault(message, "give other numbers with --arg")
    return cipher
