"""How much modulus a ring can carry with 128-bit security."""

import math
from collections.abc import Iterable
from typing import NamedTuple

SECURE_BITS = {10: 26, 11: 53, 12: 106, 13: 214, 14: 430, 15: 868, 16: 1747, 17: 3523}
"""By log N, the largest log QP with 128-bit classical security, for a uniform ternary secret and errors of width 3.2.

From the Security Guidelines for Implementing Homomorphic Encryption (2024), as HEIR's RLWESecurityParams.cpp has them.
"""
LARGEST_LOG_N = max(SECURE_BITS)
BOOTSTRAPPING_LOG_N = 16
"""The smallest ring in which Lattigo's bootstrap is secure."""
SPARSE_SECRET, BOOTSTRAP_RETURN = "sparse secret", "bootstrap return"
_SPARSE_SECRET_BITS = 121
"""The guidelines leave out secrets of weight 32. This is Lattigo's bound, which it gives for BOOTSTRAPPING_LOG_N."""


class Ring(NamedTuple):
    """A ring in which keys are made, with the `bits` of all its primes.

    `purpose` is evaluation, bootstrapping, SPARSE_SECRET for the one key under a bootstrap's sparse secret, or
    BOOTSTRAP_RETURN for the one from a bootstrap's ring back to the program's smaller one.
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


def shortfall(rings: Iterable[Ring]) -> str:
    """What is wrong with these rings, if anything is."""
    faults = " and ".join(str(ring) for ring in rings if not ring.is_secure)
    return faults and f"the parameters fall short of 128-bit security: {faults}"
