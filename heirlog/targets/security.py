"""How much modulus a ring can carry with 128-bit security."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from heirlog.targets.primes import MAX_PRIME_BITS

SECURE_BITS = {10: 26, 11: 53, 12: 106, 13: 214, 14: 430, 15: 868, 16: 1747, 17: 3523}
"""By log N, the largest log QP with 128-bit classical security, for a uniform ternary secret and errors of width 3.2.

From the Security Guidelines for Implementing Homomorphic Encryption (2024), as HEIR's RLWESecurityParams.cpp has them.
"""
LARGEST_LOG_N = max(SECURE_BITS)
BOOTSTRAPPING_LOG_N = 16
"""The smallest ring in which Lattigo's bootstrap is secure."""
SPARSE_SECRET = "sparse secret"
_SPARSE_SECRET_BITS = 121
"""The guidelines leave out secrets of weight 32. This is Lattigo's bound, which it gives for BOOTSTRAPPING_LOG_N."""
# Lattigo's default circuit, from circuits/ckks/bootstrapping/parameters_literal.go.
_DECODING_PRIMES = (39,) * 3
_BOOTSTRAPPING_PRIMES = _DECODING_PRIMES + (60,) * 8 + (56,) * 4
_BOOTSTRAPPING_SPECIAL_BITS = 61
_BOOTSTRAPPING_ROTATIONS = (19, 23, 27, 30, 35, 43, 48, 54)  # for log N from 10 up


class Ring(NamedTuple):
    """A ring in which keys are made, with the `bits` of all its primes.

    `purpose` is evaluation, bootstrapping, or SPARSE_SECRET for the one key under a bootstrap's sparse secret.
    """

    purpose: str
    log_n: int
    bits: float

    @property
    def limit(self) -> int:
        """A ring past the table is held to its last row."""
        if self.purpose == SPARSE_SECRET:
            return _SPARSE_SECRET_BITS if self.log_n >= BOOTSTRAPPING_LOG_N else 0
        return SECURE_BITS.get(min(self.log_n, LARGEST_LOG_N), 0)

    @property
    def is_secure(self) -> bool:
        return self.bits <= self.limit

    def __str__(self) -> str:
        name = "ring" if self.purpose == "evaluation" else f"{self.purpose} ring"
        return f"the {name} of size {1 << self.log_n} has {math.ceil(round(self.bits, 3))} bits of {self.limit} allowed"


def bootstrapping_primes(primes: int) -> tuple[int, int]:
    """How many primes Q and P have while Lattigo bootstraps a chain of this many."""
    total = primes + len(_BOOTSTRAPPING_PRIMES)
    return total, math.isqrt(total)


def bootstrapping_keys(log_n: int) -> int:
    """Its rotation keys, and those for relinearization and for the way back from the sparse secret."""
    return _BOOTSTRAPPING_ROTATIONS[min(max(log_n, 10), 17) - 10] + 2


def bootstrapping_rings(log_n: int, prime_bits: Sequence[float], log_scale: int) -> list[Ring]:
    """Lattigo stacks its circuit's primes on the program's chain, and in a ring of the same size keeps the secret.

    The key into the sparse secret has the first prime of Q and the first of P.
    """
    circuit = sum(_BOOTSTRAPPING_PRIMES)
    circuit += sum(log_scale for bits in _DECODING_PRIMES if bits + log_scale <= MAX_PRIME_BITS)
    special = bootstrapping_primes(len(prime_bits))[1] * _BOOTSTRAPPING_SPECIAL_BITS
    return [
        Ring("bootstrapping", log_n, sum(prime_bits) + circuit + special),
        Ring(SPARSE_SECRET, log_n, round(prime_bits[0], 3) + _BOOTSTRAPPING_SPECIAL_BITS),
    ]


def shortfall(rings: Iterable[Ring]) -> str:
    """What is wrong with these rings, if anything is."""
    faults = " and ".join(str(ring) for ring in rings if not ring.is_secure)
    return faults and f"the parameters fall short of 128-bit security: {faults}"
