"""The ciphertext ops of one run, in order, as SEAL needs them: at equal levels and, under CKKS, equal scales."""

from typing import Any, NamedTuple

import numpy as np

from heirlog.ir.arrays import Array
from heirlog.ir.core import Op
from heirlog.ir.faults import Fault

MAX_GATES = 200_000
_MAX_POWER = 64  # more than any secure modulus holds


class Gate(NamedTuple):
    """One op on the results of earlier gates. `data` is the slots of a plaintext, or a rotation's shift.

    The result has this `level` and `degree`, and is a product of `power` factors that no modreduce has followed,
    so that its CKKS scale is the base scale to that power. Levels may be negative: the chain is shifted to fit.
    An `implicit` gate is one that SEAL needs and the program does not have.
    """

    role: str
    inputs: tuple[int, ...]
    data: Any
    level: int
    degree: int
    power: int
    implicit: bool


class EncryptedCircuit:
    """Gates are named by their numbers. `magnitude` is the largest absolute value in any slot, and `sizes` has that
    of each gate that an op of the program gave, with that op.

    With `relinearizes` or `modreduces`, the circuit supplies that op before each one that needs it.
    """

    def __init__(self, scheme: str, relinearizes: bool, modreduces: bool) -> None:
        self.scheme, self._relinearizes, self._modreduces = scheme, relinearizes, modreduces
        self.gates: list[Gate] = []
        self.outputs: set[int] = set()
        self.magnitude = 0.0
        self.sizes: dict[int, tuple[float, Op]] = {}
        self._supplied: dict[tuple[str, int], int] = {}

    def observe(self, numbers: Array) -> None:
        largest = float(np.abs(numbers).max(initial=0))
        if not np.isfinite(largest):
            raise Fault("a ciphertext cannot hold an infinity or a NaN")
        self.magnitude = max(self.magnitude, largest)

    def last_uses(self) -> dict[int, int]:
        """The last gate that reads each gate. An output is read after them all."""
        uses = {source: number for number, gate in enumerate(self.gates) for source in gate.inputs}
        return uses | dict.fromkeys(self.outputs, len(self.gates))

    def encrypt(self, slots: Array, level: int) -> int:
        return self._append(Gate("encrypt", (), slots, level, 1, 1, False))

    def bootstrap(self, source: int, level: int) -> int:
        return self._append(Gate("bootstrap", (self._reduced(self._linear(source)),), None, level, 1, 1, False))

    def unary(self, role: str, source: int, data: Any = None, implicit: bool = False) -> int:
        if role == "rotate":
            source = self._linear(source)
        elif role == "mul_plain":
            source = self._reduced(source)
        elif role == "modreduce" and self.scheme == "ckks" and self.gates[source].power == 1:
            source = self._supply("adjust_scale", source)
        _, _, _, level, degree, power, _ = self.gates[source]
        if role in ("modreduce", "level_reduce"):
            level -= 1
        if role == "modreduce":
            power = max(power - 1, 1)
        elif role == "mul_plain" or (role == "adjust_scale" and (implicit or power == 1)):
            power += 1
        elif role == "relinearize":
            if degree > 2:
                raise Fault(
                    f"SEAL relinearizes degree 2 only, but this has degree {degree}", "place with --target seal"
                )
            degree = 1
        return self._append(Gate(role, (source,), data, level, degree, power, implicit))

    def binary(self, role: str, left: int, right: int) -> int:
        if role == "mul":
            left, right = (self._reduced(self._linear(source)) for source in (left, right))
        level = min(self.gates[left].level, self.gates[right].level)
        left, right = self._lowered(left, level), self._lowered(right, level)
        while role != "mul" and self.scheme == "ckks" and self.gates[left].power != self.gates[right].power:
            if self.gates[left].power < self.gates[right].power:
                left = self._supply("adjust_scale", left)
            else:
                right = self._supply("adjust_scale", right)
        first, second = self.gates[left], self.gates[right]
        combine = sum if role == "mul" else max
        degree, power = combine((first.degree, second.degree)), combine((first.power, second.power))
        return self._append(Gate(role, (left, right), None, level, degree, min(power, _MAX_POWER), False))

    def _append(self, gate: Gate) -> int:
        if len(self.gates) == MAX_GATES:
            raise Fault(f"the run needs more ciphertext ops than the limit of {MAX_GATES}")
        self.gates.append(gate)
        return len(self.gates) - 1

    def _supply(self, role: str, source: int) -> int:
        if (role, source) not in self._supplied:
            self._supplied[role, source] = self.unary(role, source, implicit=True)
        return self._supplied[role, source]

    def _linear(self, source: int) -> int:
        if (degree := self.gates[source].degree) > 1 and not self._relinearizes:
            help = "place relinearizations with: heirlog opt --target seal"
            raise Fault(f"SEAL needs degree 1 here, but an operand has degree {degree}", help)
        return self._supply("relinearize", source) if degree > 1 else source

    def _reduced(self, source: int) -> int:
        return self._supply("modreduce", source) if self._modreduces and self.gates[source].power > 1 else source

    def _lowered(self, source: int, level: int) -> int:
        while self.gates[source].level > level:
            reduced = self._reduced(source)
            source = self._supply("level_reduce", source) if reduced == source else reduced
        return source
