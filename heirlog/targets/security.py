"""How much modulus a ring can carry with 128-bit security."""

import math
from collections.abc import Iterable
from typing import NamedTuple

SECURE_BITS = {10: 27, 11: 54, 12: 109, 13: 218, 14: 438, 15: 881, 16: 1761}
"""By log N, the largest log QP with 128-bit classical security, for a uniform ternary secret and errors of width 3.2.

Up to 15 these are the Homomorphic Encryption Standard's. Lattigo 6.1.0 has those from 12 to 16 in examples/params.go.
"""
LARGEST_LOG_N = max(SECURE_BITS)
# Lattigo's default circuit, from circuits/ckks/bootstrapping/parameters_literal.go.
_BOOTSTRAPPING_PRIMES = (39,) * 3 + (60,) * 8 + (56,) * 4
_BOOTSTRAPPING_SPECIAL_BITS = 61
_BOOTSTRAPPING_ROTATIONS = (19, 23, 27, 30, 35, 43, 48, 54)  # for log N from 10 up


class Ring(NamedTuple):
    """A ring in which keys are made, with the `bits` of all its primes. `purpose` is evaluation or bootstrapping."""

    purpose: str
    log_n: int
    bits: float

    @property
    def limit(self) -> int:
        """A ring past the table is held to its last row."""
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


def bootstrapping_ring(log_n: int, chain_bits: float, primes: int) -> Ring:
    """Lattigo stacks its circuit's primes on the program's chain, and in a ring of the same size keeps the secret."""
    special = bootstrapping_primes(primes)[1] * _BOOTSTRAPPING_SPECIAL_BITS
    return Ring("bootstrapping", log_n, chain_bits + sum(_BOOTSTRAPPING_PRIMES) + special)


def shortfall(rings: Iterable[Ring]) -> str:
    """What is wrong with these rings, if anything is."""
    faults = " and ".join(str(ring) for ring in rings if not ring.is_secure)
    return faults and f"the parameters fall short of 128-bit security: {faults}"
