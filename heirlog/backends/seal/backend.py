"""Executes gates on Microsoft SEAL, and times them."""

import math
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from heirlog.backends.seal.circuit import EncryptedCircuit, Gate
from heirlog.backends.seal.library import seal
from heirlog.backends.seal.parameters import Chain
from heirlog.ir.arrays import Array
from heirlog.support.errors import HeirlogError

MAX_CIPHERTEXT_BYTES = 4 << 30
MAX_KEY_BYTES = 2 << 30
_PLAINTEXT_ROLES = ("encrypt", "add_plain", "mul_plain", "adjust_scale")
_CLIENT = ("encode", "encrypt")


@dataclass
class Execution:
    """Calls and CPU seconds by role, and the ciphertexts that are still needed."""

    calls: Counter[str] = field(default_factory=Counter)
    seconds: dict[str, float] = field(default_factory=lambda: defaultdict(float))
    ciphertexts: dict[int, Any] = field(default_factory=dict)

    @property
    def evaluation_seconds(self) -> float:
        """Without encoding and encryption, which can be done beforehand, and without bootstraps."""
        return sum(seconds for role, seconds in self.seconds.items() if role not in _CLIENT)

    def timed(self, role: str, function: Callable[..., Any], *arguments: Any) -> Any:
        start = time.process_time()
        result = function(*arguments)
        self.seconds[role] += time.process_time() - start
        self.calls[role] += 1
        return result


def rotations(circuits: Sequence[EncryptedCircuit]) -> list[int]:
    return sorted({gate.data for circuit in circuits for gate in circuit.gates if gate.role == "rotate"})


class Backend:
    """A context and fresh keys, with a rotation key for each of `shifts`."""

    def __init__(self, chain: Chain, shifts: Collection[int]) -> None:
        self.chain, self._ckks = chain, chain.scheme == "ckks"
        self._polynomial_bytes = 8 * chain.ring_size * len(chain.prime_bits)
        if (needed := len(shifts) * 2 * (len(chain.prime_bits) + 1) * self._polynomial_bytes) > MAX_KEY_BYTES:
            limit = f"the limit of {MAX_KEY_BYTES >> 30} GiB"
            raise HeirlogError(f"{len(shifts)} rotation keys would take {needed / 2**30:.1f} GiB, past {limit}")
        try:
            context, primes = _context(chain)
        except (RuntimeError, ValueError, TypeError) as fault:
            raise HeirlogError(f"SEAL refuses these parameters: {fault}") from None
        self._ids: list[Any] = []
        data = context.first_context_data()
        while data:
            self._ids.insert(0, data.parms_id())
            data = data.next_context_data()
        # With these scales, a rescaled product has exactly the scale of the level that it lands on.
        self._scales = [2.0**chain.scale_bits]
        for prime, bits in zip(primes[1:-1], chain.prime_bits[1:], strict=True):
            self._scales.append(math.sqrt(self._scales[-1] * prime) if bits == chain.scale_bits else self._scales[0])
        keys = seal.KeyGenerator(context)
        self._relinearization, self._galois = keys.create_relin_keys(), seal.GaloisKeys()
        if shifts:
            keys.create_galois_keys(list(shifts), self._galois)
        self._encryptor = seal.Encryptor(context, keys.create_public_key())
        self._decryptor = seal.Decryptor(context, keys.secret_key())
        self._encoder = (seal.CKKSEncoder if self._ckks else seal.BatchEncoder)(context)
        self._evaluator = seal.Evaluator(context)
        self._zeros: dict[int, Any] = {}

    def execute(self, circuit: EncryptedCircuit, execution: Execution) -> Iterator[int]:
        """Run the gates, and yield the number of each when it is done. The outputs stay in `execution`."""
        last_uses, held = circuit.last_uses(), execution.ciphertexts
        for number, gate in enumerate(circuit.gates):
            if gate.inputs or number in last_uses:
                held[number] = self.apply(gate, [held[source] for source in gate.inputs], execution)
            for source in {*gate.inputs, number}:
                if last_uses.get(source, number) == number:
                    held.pop(source, None)
            if 3 * len(held) * self._polynomial_bytes > MAX_CIPHERTEXT_BYTES:
                raise HeirlogError(f"{len(held)} live ciphertexts pass the limit of {MAX_CIPHERTEXT_BYTES >> 30} GiB")
            yield number

    def apply(self, gate: Gate, operands: list[Any], execution: Execution) -> Any:
        level = gate.level + self.chain.shift
        try:
            if gate.role == "bootstrap":
                # SEAL has none. Its stand-in is counted but not timed, as it costs far less than the real thing.
                execution.calls[gate.role] += 1
                return self.apply(gate._replace(role="encrypt", data=self.decrypt(*operands)), [], Execution())
            if gate.role in _PLAINTEXT_ROLES:
                operands = [*operands, execution.timed("encode", self._encode, gate, level, *operands)]
            return execution.timed(gate.role, self._evaluate, gate, level, *operands)
        except (RuntimeError, ValueError) as fault:
            raise HeirlogError(f"SEAL refuses a {gate.role} at level {level}: {fault}") from None

    def decrypt(self, ciphertext: Any) -> Array:
        return np.asarray(self._encoder.decode(self._decryptor.decrypt(ciphertext)))

    def noise_budget(self, ciphertext: Any) -> int:
        return int(self._decryptor.invariant_noise_budget(ciphertext))

    def _encode(self, gate: Gate, level: int, operand: Any = None) -> Any:
        row = np.ones(1) if gate.data is None else gate.data
        if not self._ckks:
            plain = self._encoder.encode(np.resize(row, self.chain.ring_size).astype(np.int64))
            multiplies = gate.role in ("mul_plain", "adjust_scale") and self.chain.scheme == "bgv"
            return self._evaluator.transform_to_ntt(plain, self._ids[level]) if multiplies else plain
        scale = self._scales[level] ** gate.power
        if operand is not None:
            scale = operand.scale() if gate.role == "add_plain" else scale / operand.scale()
        # A value that already has a product's scale is multiplied by exactly 1.
        scale = 1.0 if scale < 2 else scale
        uniform = (row == row[0]).all()
        plain = self._encoder.encode(float(row[0]) if uniform else np.resize(row, self.chain.ring_size // 2), scale)
        return plain if operand is None else self._evaluator.mod_switch_to(plain, self._ids[level])

    def _evaluate(self, gate: Gate, level: int, first: Any, second: Any = None) -> Any:
        evaluator = self._evaluator
        match gate.role:
            case "encrypt":
                return evaluator.mod_switch_to(self._encryptor.encrypt(first), self._ids[level])
            case "add" | "sub":
                return self._sum(getattr(evaluator, gate.role), first, second, level)
            case "mul":
                return evaluator.multiply(first, second)
            case "add_plain":
                return evaluator.add_plain(first, second)
            case "mul_plain" | "adjust_scale":
                if second.is_zero():
                    return self._zero(level, first.scale() * second.scale())
                return evaluator.multiply_plain(first, second)
            case "negate":
                return evaluator.negate(first)
            case "relinearize":
                return evaluator.relinearize(first, self._relinearization)
            case "rotate":
                rotate = evaluator.rotate_vector if self._ckks else evaluator.rotate_rows
                return rotate(first, gate.data, self._galois)
            case "modreduce" if self._ckks:
                return evaluator.rescale_to_next(first)
        return evaluator.mod_switch_to_next(first)

    def _sum(self, operation: Callable[..., Any], first: Any, second: Any, level: int) -> Any:
        # Scales of one power differ as little as the primes do, and the difference becomes part of the error.
        own = second.scale()
        second.scale(first.scale())
        try:
            return operation(first, second)
        except RuntimeError:
            # SEAL refuses a result that shows its plaintext, such as that of x - x.
            return operation(self._evaluator.add(first, self._zero(level, first.scale(), fresh=True)), second)
        finally:
            second.scale(own)

    def _zero(self, level: int, scale: float, fresh: bool = False) -> Any:
        if fresh or level not in self._zeros:
            self._zeros[level] = self._encryptor.encrypt_zero(self._ids[level])
        zero = self._evaluator.negate(self._zeros[level])
        zero.scale(scale)
        return zero


def _context(chain: Chain) -> tuple[Any, list[int]]:
    parameters = seal.EncryptionParameters(getattr(seal.scheme_type, chain.scheme))
    parameters.set_poly_modulus_degree(chain.ring_size)
    sizes = [*chain.prime_bits, max(chain.prime_bits)]
    primes = seal.CoeffModulus.Create(chain.ring_size, sizes)
    if chain.scheme != "ckks":
        parameters.set_plain_modulus(chain.plaintext_modulus)
    if chain.scheme == "bgv":
        # Primes that are 1 modulo t leave every scale 1. With others, SEAL matches scales itself, which adds noise.
        with suppress(RuntimeError, ValueError):
            primes = seal.CoeffModulus.Create(chain.ring_size, seal.Modulus(chain.plaintext_modulus), sizes)
    parameters.set_coeff_modulus(primes)
    context = seal.SEALContext(parameters)
    if not context.parameters_set():
        raise ValueError(context.parameter_error_message())
    if not context.first_context_data().qualifiers().using_batching:
        raise ValueError("the plaintext modulus must be a prime that is 1 modulo twice the ring size")
    if context.first_context_data().chain_index() != len(chain.prime_bits) - 1:
        raise ValueError("the first prime must be larger than the plaintext modulus")
    return context, [prime.value() for prime in primes]
