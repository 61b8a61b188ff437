"""The interpreter on lowered programs: the scheme level, and calls of OpenFHE.

A ciphertext is its slots, in cleartext and without noise. It is an object, so an op that writes over one changes what
every other name for it holds, as in the emitted code.
"""

import operator
from functools import partial
from typing import Any

import numpy as np

from heirlog.ir import attributes, constants, kernels, types
from heirlog.ir.arrays import Array, Function, held, sized
from heirlog.ir.core import Module, Op, Value
from heirlog.ir.faults import Fault
from heirlog.running.interpreter.kernels import mapped
from heirlog.running.interpreter.machine import Machine
from heirlog.running.interpreter.tensors import rotated
from heirlog.running.interpreter.values import settled

_DIALECTS = ("openfhe.", "lwe.", "ckks.", "bgv.", "kernel.", "preprocessing.")
_DATA = ("ciphertext", "plaintext", "linear_transform", "storage")
_ARITHMETIC: dict[str, Function] = {
    **dict.fromkeys(("add", "add_plain", "radd", "radd_plain"), operator.add),
    **dict.fromkeys(("sub", "sub_plain", "rsub", "rsub_plain"), operator.sub),
    **dict.fromkeys(("mul", "mul_plain", "rmul", "rmul_plain", "mul_no_relin", "mul_const"), operator.mul),
}
_KEEPING = (
    *("relinearize", "relin", "rescale", "modulus_switch", "mod_reduce", "level_reduce", "bootstrap"),
    *("encrypt", "decrypt", "rlwe_encrypt", "rlwe_decrypt", "key_switch_down"),
)
_ROTATIONS = ("rotate", "rotate_cols", "rot", "fast_rotation", "fast_rotation_ext")
_ENCODINGS = ("encode", "rlwe_encode", "make_packed_plaintext", "make_ckks_packed_plaintext")
_DECODINGS = ("decode", "rlwe_decode", "decode_ckks")
_OBJECTS = "i128"
"""An element type that NumPy holds as objects."""


class Slots:
    """A ciphertext or a plaintext. Integers are kept modulo 2^64 until they are decoded."""

    __slots__ = ("numbers",)

    def __init__(self, numbers: Any) -> None:
        self.numbers = numbers


def is_opaque(type: str) -> bool:
    """Whether this is a type of a scheme or a backend, or a tensor of such."""
    return types.element(type).startswith("!")


def is_context(value: Value) -> bool:
    """Whether this is a key, an evaluator or the like, which the interpreter holds as None."""
    return is_opaque(value.type) and not any(word in value.type.partition("<key")[0] for word in _DATA)


def encoded(data: Any) -> Array:
    array = np.ravel(settled(data))
    return array.astype(np.float64 if array.dtype.kind == "f" else np.int64)


class LoweredMachine(Machine):
    """Integers are decoded as their centred residues modulo `modulus`, unless that is 0."""

    def __init__(self, module: Module) -> None:
        super().__init__(module)
        self.modulus = 0

    def decoded(self, numbers: Array) -> Array:
        half = self.modulus // 2
        return (numbers % self.modulus + half) % self.modulus - half if self.modulus else numbers

    def prepare(self, op: Op) -> Function:
        if op.name.startswith(_DIALECTS):
            return self._call_of_library(op)
        if op.name.startswith(("tensor.", "memref.")) and op.results and is_opaque(op.results[0].type):
            op = Op(op.name, op.operands, [types.with_element(op.results[0].type, _OBJECTS)], op.props)
        return super().prepare(op)

    def _call_of_library(self, op: Op) -> Function:
        name = op.name.rpartition(".")[2]
        if op.name.startswith("preprocessing."):
            return _storage(op, name)
        if op.results and all(map(is_context, op.results)):
            return lambda *operands: ()
        places = [index for index, value in enumerate(op.operands) if not is_context(value)]
        method = name.removesuffix("_inplace")
        if method in _DECODINGS:
            return lambda *operands: self._decode(op, *(operands[index] for index in places))
        count, function = self._method(op, method, len(places))
        receivers = places[:1] if name.endswith("_inplace") else []
        inputs = [index for index in places if index in places[:count] or not is_opaque(op.operands[index].type)]

        def call(*operands: Any) -> Slots:
            given = (operands[index] for index in inputs)
            result = operands[receivers[0]] if receivers else Slots(None)
            result.numbers = function(*(data.numbers if isinstance(data, Slots) else data for data in given))
            return result

        return call

    def _method(self, op: Op, method: str, operands: int) -> tuple[int, Function]:
        """How many of the op's first operands it reads, and what it makes of those and of any later cleartexts."""
        if method in _ARITHMETIC:
            return 2, partial(_arithmetic, _ARITHMETIC[method])
        if method in _KEEPING:
            return 1, lambda x: x
        if method in _ENCODINGS:
            return 1, encoded
        if method in _ROTATIONS:
            shift = next((op.props[key] for key in ("static_shift", "index") if key in op.props), None)
            return 1, _rotate if shift is None else partial(_rotate, shift=attributes.integer(shift) or 0)
        match method:
            case "negate" | "rnegate":
                return 1, operator.neg
            case "square":
                return 1, np.square
            case "eval_chebyshev" | "eval_chebyshev_series":
                return 1, self._series(op)
            case "prepare_linear_transform":
                return 1, lambda diagonals: (kernels.LinearMap(self.module, op), settled(diagonals).astype(np.float64))
            case "apply_linear_transform":
                return 2, lambda x, prepared: mapped(prepared[0], x, prepared[1])
            case "linear_transform":
                return operands, lambda x, diagonals: mapped(kernels.LinearMap(self.module, op), x, settled(diagonals))
        raise Fault(f"{op.name} cannot be run: heirlog does not know what it computes")

    def _series(self, op: Op) -> Function:
        coefficients, domain = kernels.Chebyshev(self.module, op).coefficients, [-1.0, 1.0]
        if op.name.startswith("openfhe."):
            ends = (op.props[f"domain_{end}"].partition(":")[0].strip() for end in ("lower", "upper"))
            coefficients[0], domain = coefficients[0] / 2, [constants.number(end, "f64") for end in ends]
        return np.polynomial.Chebyshev(coefficients, domain)

    def _decode(self, op: Op, plaintext: Slots) -> Any:
        return held(np.resize(self.decoded(plaintext.numbers), sized(op.results[0].type)), op.results[0].type)


def _arithmetic(function: Function, left: Any, right: Any) -> Any:
    """The shorter operand repeats, as its encoding does."""
    if np.ndim(right) and len(left) != len(right):
        left, right = (np.resize(numbers, max(len(left), len(right))) for numbers in (left, right))
    return function(left, right)


def _rotate(numbers: Array, shift: int) -> Array:
    if len(numbers) & len(numbers) - 1:
        raise Fault(f"a ring's rotation is not cyclic over {len(numbers)} slots")
    return rotated(numbers, shift)


def _storage(op: Op, name: str) -> Function:
    site = op.props.get("site_id")
    functions: dict[str, Function] = {
        "empty": dict,
        "store": lambda data, storage, *index: storage.__setitem__((site, *index), data),
        "load": lambda storage, *index: storage[site, *index],
    }
    return functions[name]
