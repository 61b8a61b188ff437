"""A scheme's ring and primes, and their security."""

import math
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from itertools import count
from typing import Any

SECURE_BITS = {10: 27, 11: 54, 12: 109, 13: 218, 14: 438, 15: 881, 16: 1761}
"""By log N, the largest log QP with 128-bit security under a uniform ternary secret."""
MAX_PRIME_BITS = 60
_WITNESSES = (2, 3, 5, 7, 11, 13, 17, 19, 23, 29, 31, 37)  # enough for every number below 2^64


@dataclass(frozen=True)
class SchemeParameters:
    """`q` runs from level 0 up, and `p` holds the key-switching primes."""

    log_n: int
    q: tuple[int, ...]
    p: tuple[int, ...]
    plaintext_modulus: int = 0
    log_scale: int = 0

    @classmethod
    def read(cls, attribute: str) -> "SchemeParameters":
        """From the text of a `schemeParam`, or of Lattigo's parameters literal."""

        def numbers(name: str) -> tuple[int, ...]:
            match = re.search(rf"\b{name}\s*=\s*(\[[\d\s,]*\]|\d+)", attribute)
            return tuple(map(int, re.findall(r"\d+", match[1]))) if match else ()

        singles = (sum(numbers(name)) for name in ("plaintextModulus", "logDefaultScale"))
        return cls(sum(numbers("logN")), numbers("Q"), numbers("P"), *singles)

    def written_into(self, attribute: str) -> str:
        """The attribute with this ring and these primes."""
        for name, value in (("logN", self.log_n), ("Q", list(self.q)), ("P", list(self.p))):
            attribute = re.sub(rf"\b{name}\s*=\s*(\[[\d\s,]*\]|\d+)", f"{name} = {value}", attribute)
        return attribute

    @property
    def ring_size(self) -> int:
        return 1 << self.log_n

    @property
    def prime_bits(self) -> tuple[int, ...]:
        return tuple(round(math.log2(prime)) for prime in self.q)

    @property
    def is_secure(self) -> bool:
        return math.log2(math.prod(self.q + self.p)) <= SECURE_BITS.get(self.log_n, 0)

    def with_primes(self, bits: Sequence[int], special: int) -> "SchemeParameters | None":
        """Primes of these sizes and `special` key-switching ones, in the least secure ring that is no smaller."""
        for log_n in range(self.log_n, max(SECURE_BITS) + 1):
            primes: list[int] = []
            for size in (*bits, *[max(bits)] * special):
                primes.append(ntt_prime(size, log_n, [*primes, self.plaintext_modulus]))
            chosen = replace(self, log_n=log_n, q=tuple(primes[: len(bits)]), p=tuple(primes[len(bits) :]))
            if chosen.is_secure:
                return chosen
        return None

    def summary(self) -> dict[str, Any]:
        return {
            "ring_size": self.ring_size,
            "prime_bits": list(self.prime_bits),
            "special_prime_bits": [round(math.log2(prime)) for prime in self.p],
            "plaintext_modulus": self.plaintext_modulus or None,
            "scale_bits": self.log_scale or None,
        }


def ntt_prime(bits: int, log_n: int, taken: Collection[int]) -> int:
    """The least prime above 2^bits that is 1 modulo 2N, and not taken."""
    step = 2 << log_n
    return next(n for n in count(max(1 << bits, step) + 1, step) if n not in taken and _is_prime(n))


def _is_prime(odd: int) -> bool:
    """Miller and Rabin's test, for a number above the witnesses."""
    twos = ((odd - 1) & (1 - odd)).bit_length() - 1
    powers = (pow(witness, odd >> twos, odd) for witness in _WITNESSES)
    return all(power == 1 or any(pow(power, 1 << k, odd) == odd - 1 for k in range(twos)) for power in powers)
