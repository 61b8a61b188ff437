"""What SEAL and the user demand of the parameters, and the chain that `heirlog.parameters` then chooses."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from heirlog.analysis.histories import History
from heirlog.backends.seal.circuit import EncryptedCircuit
from heirlog.ir.core import Module
from heirlog.parameters import ckks, integers
from heirlog.parameters.circuit import Circuit
from heirlog.parameters.demands import Demands
from heirlog.support.errors import Diagnostic, HeirlogError
from heirlog.support.options import Options
from heirlog.targets import load_target
from heirlog.targets.primes import MAX_PRIME_BITS, primes_above
from heirlog.targets.security import SECURE_BITS

RING_SIZES = (4096, 8192, 16384, 32768)
_SCALE_BITS, _MARGIN_BITS, _LARGEST_INTEGER = 50, 10, 2**38


class TooLarge(HeirlogError):
    """No parameters hold the circuit. Smaller inputs may help."""


@dataclass(frozen=True)
class Chain:
    """`prime_bits` runs from level 0 up, without the special prime. A circuit's level L is `shift` + L here.

    Under CKKS, the primes that are divided out have `scale_bits`.
    """

    scheme: str
    ring_size: int
    prime_bits: tuple[int, ...]
    plaintext_modulus: int = 0
    shift: int = 0
    scale_bits: int = 0

    @property
    def is_secure(self) -> bool:
        return sum(self.prime_bits) + max(self.prime_bits) <= SECURE_BITS[self.ring_size.bit_length() - 1]


def chain_for(circuits: Sequence[EncryptedCircuit], options: Options, annotated: bool) -> Chain:
    """The cheapest parameters that hold every circuit. Options fix what they name."""
    scheme, gates = circuits[0].scheme, [gate for circuit in circuits for gate in circuit.gates]
    top, largest = max((gate.level for gate in gates), default=0), max(circuit.magnitude for circuit in circuits)
    # Under CKKS, a scale that is not yet divided down needs primes of its own.
    shift = max([0, *((gate.power - 1 if scheme == "ckks" else 0) - gate.level for gate in gates)])
    slots = max((len(gate.data) for gate in gates if gate.role in ("encrypt", "add_plain", "mul_plain")), default=1)
    _check(options, scheme, top + shift + 1, largest)
    rings = [ring for ring in RING_SIZES if ring >= 2 * slots and options.ring_size in (None, ring)]
    if scheme != "ckks" and largest > _LARGEST_INTEGER:
        rings = []

    def modulus(ring: int) -> int:
        return 0 if scheme == "ckks" else options.plaintext_modulus or batching_prime(ring, largest)

    if bits := options.prime_bits:
        given = shift if annotated else len(bits) - 1
        for ring in rings:
            if (chain := Chain(scheme, ring, bits, modulus(ring), given, bits[-1])).is_secure:
                return chain
    elif rings:
        demands = Demands(
            scheme=scheme,
            slots=slots,
            scale_bits=_SCALE_BITS,
            first_bits=MAX_PRIME_BITS,
            plaintext_modulus=modulus(rings[-1]),
            fixed={"plaintext-modulus"},
            largest=2 * largest,
            rings={ring.bit_length() - 1 for ring in rings},
            on_seal=True,
        )
        posed = _posed(circuits, shift), demands, load_target("seal", scheme)
        if choice := ckks.choose(*posed) if scheme == "ckks" else integers.choose(*posed, _MARGIN_BITS):
            chosen, shift = choice.parameters, shift + choice.spare
            return Chain(scheme, chosen.ring_size, chosen.prime_bits, chosen.plaintext_modulus, shift, chosen.log_scale)
    needs = f"{slots} slots, {top + shift + 1} levels and numbers of {math.ceil(math.log2(max(2, largest))) + 1} bits"
    given_any = options.prime_bits or options.ring_size or options.plaintext_modulus
    help = "change the parameters given" if given_any else "use smaller inputs, or fewer levels between bootstraps"
    raise TooLarge(f"no parameters with 128-bit security hold {needs}", help=help)


def _check(options: Options, scheme: str, primes: int, largest: float) -> None:
    if options.ring_size not in (None, *RING_SIZES) or max(options.prime_bits, default=0) > MAX_PRIME_BITS:
        sizes = ", ".join(map(str, RING_SIZES))
        raise HeirlogError(f"SEAL takes ring sizes {sizes}, and primes of at most {MAX_PRIME_BITS} bits")
    if options.prime_bits and len(options.prime_bits) < primes:
        raise HeirlogError(f"the program needs {primes} primes, but --prime-bits has {len(options.prime_bits)}")
    if scheme == "ckks" and len(set(options.prime_bits[1:])) > 1:
        raise HeirlogError("under CKKS, the primes above level 0 must have one size, which is the scale")
    if options.plaintext_modulus and scheme != "ckks":
        if 2 * largest >= options.plaintext_modulus:
            raise TooLarge(f"numbers reach {largest:.0f}, which the plaintext modulus cannot hold")
        if (options.plaintext_modulus - 1) % (2 * (options.ring_size or RING_SIZES[0])):
            raise HeirlogError("the plaintext modulus must be a prime that is 1 modulo twice the ring size")


def _posed(circuits: Sequence[EncryptedCircuit], shift: int) -> Circuit:
    """SEAL drops a level by a modreduce, unless under CKKS. What stands in for a bootstrap is fresh."""
    nodes, work = dict[History, int](), Counter[tuple[str, int, int]]()
    for circuit in circuits:
        places: list[int] = []
        for gate in circuit.gates:
            node = History("move", (), gate.level + shift, 1)
            if gate.inputs and gate.role != "bootstrap":
                source, operands = circuit.gates[gate.inputs[0]], tuple(places[number] for number in gate.inputs)
                role = "modreduce" if gate.role == "level_reduce" and circuit.scheme != "ckks" else gate.role
                node = History(role, operands, source.level + shift, source.degree, source.level - gate.level)
            places.append(nodes.setdefault(node, len(nodes)))
            work[node.role, node.level, node.degree] += 1
    return Circuit(list(nodes), work)


def overflow(module: Module, circuit: EncryptedCircuit, chain: Chain) -> Diagnostic | None:
    """A warning at the first CKKS value that is too large for the primes left to it."""
    for number, (size, op) in circuit.sizes.items() if chain.scheme == "ckks" else ():
        gate = circuit.gates[number]
        level = gate.level + chain.shift
        room = sum(chain.prime_bits[: level + 1]) - gate.power * chain.scale_bits
        if size >= 2.0 ** (room - 1):
            # Primes above level 0 that a pending product fills leave it nothing.
            primes = "the last prime leaves" if level < gate.power else f"the primes up to level {level} leave"
            message = f"values reach {size:.6g} here, and outgrow the {room} bits that {primes} above the scale"
            help = "give --prime-bits a larger first prime or one more, or leave the choice to heirlog"
            return Diagnostic(message, module.position(op), "warning", "modulus_overflow", help=help)
    return None


def batching_prime(ring_size: int, largest: float = 0) -> int:
    """A plaintext modulus that gives slots, and holds numbers of this size."""
    return next(primes_above(max(2 * math.ceil(largest), 1 << 16), 2 * ring_size))
