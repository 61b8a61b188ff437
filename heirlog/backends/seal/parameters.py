"""Encryption parameters with 128-bit security that are large enough for a circuit."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from decimal import Decimal

from heirlog.analysis.noise_bounds import Parameters, bounds_for
from heirlog.backends.seal.circuit import EncryptedCircuit
from heirlog.backends.seal.library import seal
from heirlog.ir.core import Module
from heirlog.support.errors import Diagnostic, HeirlogError
from heirlog.support.options import Options
from heirlog.targets.security import SECURE_BITS

RING_SIZES = (4096, 8192, 16384, 32768)
MAX_PRIME_BITS = 60
_SPARE_BITS = 10


class TooLarge(HeirlogError):
    """No parameters hold the circuit. Smaller inputs may help."""


@dataclass(frozen=True)
class Chain:
    """`prime_bits` runs from level 0 up, without the special prime. A circuit's level L is `shift` + L here."""

    scheme: str
    ring_size: int
    prime_bits: tuple[int, ...]
    plaintext_modulus: int = 0
    shift: int = 0

    @property
    def is_secure(self) -> bool:
        return sum(self.prime_bits) + max(self.prime_bits) <= SECURE_BITS[self.ring_size.bit_length() - 1]


def choose_chain(circuits: Sequence[EncryptedCircuit], options: Options, annotated: bool) -> Chain:
    """The smallest ring, and in it the fewest primes, that hold every circuit. Options fix what they name."""
    scheme, gates = circuits[0].scheme, [gate for circuit in circuits for gate in circuit.gates]
    top = max((gate.level for gate in gates), default=0)
    # Under CKKS, a scale that is not yet divided down needs primes of its own.
    shift = max([0, *((gate.power - 1 if scheme == "ckks" else 0) - gate.level for gate in gates)])
    slots = max((len(gate.data) for gate in gates if gate.role in ("encrypt", "add_plain", "mul_plain")), default=1)
    magnitude = math.ceil(math.log2(max(2.0, *(circuit.magnitude for circuit in circuits)))) + 2
    if options.ring_size not in (None, *RING_SIZES) or max(options.prime_bits, default=0) > MAX_PRIME_BITS:
        sizes = ", ".join(map(str, RING_SIZES))
        raise HeirlogError(f"SEAL takes ring sizes {sizes}, and primes of at most {MAX_PRIME_BITS} bits")
    if options.prime_bits and len(options.prime_bits) <= top + shift:
        raise HeirlogError(
            f"the program needs {top + shift + 1} primes, but --prime-bits has {len(options.prime_bits)}"
        )
    if scheme == "ckks" and len(set(options.prime_bits[1:])) > 1:
        raise HeirlogError("under CKKS, the primes above level 0 must have one size, which is the scale")
    if options.plaintext_modulus and scheme != "ckks" and 2 * circuits[0].magnitude >= options.plaintext_modulus:
        raise TooLarge(f"numbers reach {circuits[0].magnitude:.0f}, which the plaintext modulus cannot hold")
    for ring in RING_SIZES:
        if ring < 2 * slots or options.ring_size not in (None, ring) or (scheme != "ckks" and magnitude > 40):
            continue
        modulus = 0 if scheme == "ckks" else options.plaintext_modulus or batching_prime(ring, magnitude)
        if options.prime_bits:
            given = shift if annotated else len(options.prime_bits) - 1
            if (chain := Chain(scheme, ring, options.prime_bits, modulus, given)).is_secure:
                return chain
            continue
        for extra, bits in _prime_sizes(scheme, ring, top + shift + 1, magnitude):
            chain = Chain(scheme, ring, bits, modulus, shift + extra)
            if scheme == "ckks" or all(_budget(circuit, chain) >= _SPARE_BITS for circuit in circuits):
                return chain
    needs = f"{slots} slots, {top + shift + 1} levels and numbers of {magnitude - 1} bits"
    given_any = options.prime_bits or options.ring_size
    help = "change the parameters given" if given_any else "use smaller inputs, or fewer levels between bootstraps"
    raise TooLarge(f"no parameters with 128-bit security hold {needs}", help=help)


def overflow(module: Module, circuit: EncryptedCircuit, chain: Chain) -> Diagnostic | None:
    """A warning at the first CKKS value that is too large for the primes left to it."""
    for number, (size, op) in circuit.sizes.items() if chain.scheme == "ckks" else ():
        gate = circuit.gates[number]
        level = gate.level + chain.shift
        room = sum(chain.prime_bits[: level + 1]) - gate.power * chain.prime_bits[-1]
        if size >= 2.0 ** (room - 1):
            # Primes above level 0 that a pending product fills leave it nothing.
            primes = "the last prime leaves" if level < gate.power else f"the primes up to level {level} leave"
            message = f"values reach {size:.6g} here, and outgrow the {room} bits that {primes} above the scale"
            help = "give --prime-bits a larger first prime or one more, or leave the choice to heirlog"
            return Diagnostic(message, module.position(op), "warning", "modulus_overflow", help=help)
    return None


def batching_prime(ring_size: int, bits: int) -> int:
    """A plaintext modulus that gives slots, of at least this many bits."""
    try:
        return int(seal.PlainModulus.Batching(ring_size, max(bits, 17)).value())
    except RuntimeError:
        return batching_prime(ring_size, max(bits, 17) + 1)


def _prime_sizes(scheme: str, ring: int, count: int, magnitude: int) -> Iterator[tuple[int, tuple[int, ...]]]:
    """Secure chains with more and more extra primes. Time depends on their number, so they are as large as fits."""
    total = SECURE_BITS[ring.bit_length() - 1]
    for extra in range(total // 30 - count):
        primes = count + extra
        if scheme != "ckks":
            yield extra, (min(MAX_PRIME_BITS, total // (primes + 1)),) * primes
            continue
        # The first prime and the extra ones hold what a number has above the scale.
        scale = min(50, (total - 2 * MAX_PRIME_BITS) // max(primes - 1, 1))
        scale = scale if extra else min(scale, MAX_PRIME_BITS - magnitude)
        room = MAX_PRIME_BITS + (extra - 1) * scale
        if primes > 1 and room >= magnitude and scale >= (30 if ring == RING_SIZES[-1] else 40):
            yield extra, (MAX_PRIME_BITS, *[scale] * (primes - 1))


def _budget(circuit: EncryptedCircuit, chain: Chain) -> float:
    """The least noise budget that the model leaves in any gate."""
    bounds = bounds_for(Parameters(chain.scheme, chain.ring_size, chain.prime_bits, chain.plaintext_modulus))
    noise: list[Decimal] = []
    least = math.inf
    for gate in circuit.gates:
        bound = bounds.fresh()
        if gate.inputs and gate.role != "bootstrap":
            source = circuit.gates[gate.inputs[0]]
            # SEAL drops a level by a modreduce.
            role = "modreduce" if gate.role == "level_reduce" else gate.role
            bound = bounds.after(role, [noise[n] for n in gate.inputs], source.level + chain.shift, source.degree)
        noise.append(bound)
        if not (least := min(least, bounds.remaining(bound, gate.level + chain.shift))):
            break
    return least
