"""A scheme's ring and primes."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from heirlog.ir.core import Module
from heirlog.support.errors import HeirlogError, Position
from heirlog.targets.bootstraps import RETURN_SPECIAL_PRIMES, Bootstrap
from heirlog.targets.primes import ntt_prime
from heirlog.targets.security import LARGEST_LOG_N, Ring

ATTRIBUTES = ("ckks.schemeParam", "bgv.schemeParam")
_MOST_LOG_MESSAGE_RATIO = 10
_SEED_BYTES = 32


@dataclass(frozen=True)
class SchemeParameters:
    """`q` runs from level 0 up, and `p` holds the key-switching primes.

    Only our own Go has the last two, which no attribute can state. The `conjugate_invariant` ring has a real slot for
    each coefficient. With no `bootstrap`, any that the program has refreshes all slots of this ring.
    """

    log_n: int
    q: tuple[int, ...]
    p: tuple[int, ...]
    plaintext_modulus: int = 0
    log_scale: int = 0
    conjugate_invariant: bool = False
    bootstrap: Bootstrap | None = None

    @classmethod
    def read(cls, attribute: str) -> "SchemeParameters":
        """From the text of a `schemeParam`, or of Lattigo's parameters literal."""

        def numbers(name: str) -> tuple[int, ...]:
            match = re.search(rf"\b{name}\s*=\s*(\[[\d\s,]*\]|\d+)", attribute)
            return tuple(map(int, re.findall(r"\d+", match[1]))) if match else ()

        modulus, log_scale = (sum(numbers(name)) for name in ("plaintextModulus", "logDefaultScale"))
        return cls(sum(numbers("logN")), numbers("Q"), numbers("P"), modulus, log_scale)

    @classmethod
    def stated(cls, module: Module) -> "SchemeParameters":
        return cls.read(stated_text(module))

    @classmethod
    def of(cls, module: Module) -> "SchemeParameters | None":
        """Those that the module states, if they are whole."""
        given = cls.stated(module)
        return given if given.q and all(given.q + given.p) and given.log_n < 64 else None

    def written_into(self, attribute: str) -> str:
        """The attribute with this ring and these primes."""
        for name, value in (("logN", self.log_n), ("Q", list(self.q)), ("P", list(self.p))):
            attribute = re.sub(rf"\b{name}\s*=\s*(\[[\d\s,]*\]|\d+)", f"{name} = {value}", attribute)
        return attribute

    @property
    def ring_size(self) -> int:
        return 1 << self.log_n

    @property
    def slots(self) -> int:
        """An integer plaintext has as many as the ring, if its modulus is 1 modulo twice that."""
        if not self.plaintext_modulus:
            return self.ring_size if self.conjugate_invariant else self.ring_size // 2
        return min(self.ring_size, ((self.plaintext_modulus - 1) & (1 - self.plaintext_modulus)) // 2)

    @property
    def noisy_ring_size(self) -> int:
        """That of a standard ring whose errors reach as far. docs/parameters.md has the measurement."""
        return self.ring_size * (4 if self.conjugate_invariant else 1)

    @property
    def prime_bits(self) -> tuple[int, ...]:
        return tuple(round(math.log2(prime)) for prime in self.q)

    def rings(self, bootstraps: bool = False) -> list[Ring]:
        """Those in which keys are made, for a program that does or does not bootstrap on Lattigo."""
        chain = list(map(math.log2, self.q))
        own = Ring("evaluation", self.log_n, sum(chain) + sum(map(math.log2, self.p)))
        bootstrap = self.bootstrap or Bootstrap.full(self.log_n)
        return [own, *bootstrap.rings(self.log_n, chain, self.log_scale)] if bootstraps else [own]

    def bootstrapping(self, slots: int) -> "SchemeParameters":
        """For our Go, where it bootstraps rows of so many slots."""
        return replace(self, bootstrap=Bootstrap.of((self.bootstrap or self).log_n, slots))

    @property
    def while_bootstrapping(self) -> "SchemeParameters":
        """The ring and primes of the bootstrap's circuit."""
        bootstrap = self.bootstrap or Bootstrap.full(self.log_n)
        return SchemeParameters(bootstrap.log_n, *bootstrap.primes(self.q, self.log_scale), log_scale=self.log_scale)

    @property
    def between_rings(self) -> "SchemeParameters":
        """Those of the keys to a bootstrap's larger ring and back."""
        large = self.while_bootstrapping
        return replace(large, q=self.q, p=large.p[:RETURN_SPECIAL_PRIMES])

    @property
    def is_secure(self) -> bool:
        return self.rings()[0].is_secure

    @property
    def key_bytes(self) -> int:
        """The size of one relinearization or rotation key."""
        return switching_key_bytes(self.log_n, len(self.q), len(self.p))

    def sent_bytes(self, level: int, special: int = 0) -> int:
        """The size of a polynomial in a file, which gives each number the bits of its prime."""
        return sum(prime.bit_length() for prime in self.q[: level + 1] + self.p[:special]) * self.ring_size // 8

    def sent_key_bytes(self, level: int) -> int:
        """The size in a file of a switching key for this level: half of each digit, and a seed for the other halves."""
        return -(-(level + 1) // max(len(self.p), 1)) * self.sent_bytes(level, len(self.p)) + _SEED_BYTES

    @property
    def sent_bootstrap_bytes(self) -> int:
        """The keys for rotations, for relinearization, to the sparse secret and back, and between two rings."""
        if not self.bootstrap:
            return 0
        large = self.while_bootstrapping
        size = (self.bootstrap.rotation_keys + 2) * large.sent_key_bytes(len(large.q) - 1)
        size += replace(large, p=large.p[:1]).sent_key_bytes(0)
        return size + 2 * (large.log_n > self.log_n) * self.between_rings.sent_key_bytes(len(self.q) - 1)

    def largest_result(self, level: int = 0) -> float:
        """The size up to which a result at this level decrypts to itself."""
        return self.plaintext_modulus // 2 or math.prod(self.q[: min(level, 12) + 1]) / 2 ** (self.log_scale + 1)

    def log_message_ratio(self, level: int = 0) -> int:
        """By how many bits a message is below the modulus as our Go bootstraps it, for an operand at this level.

        Lattigo restores x as sin(2πx / r) r / 2π. Its default of 8 bits leaves an error of 10⁻⁴ x³, each further bit a
        quarter of that, and it panics if the chain has less room.
        """
        return min(sum(self.prime_bits[: level + 1]) - self.log_scale, _MOST_LOG_MESSAGE_RATIO)

    def with_primes(self, bits: Sequence[int], special: int) -> "SchemeParameters | None":
        """Primes of these sizes and `special` key-switching ones, in the least secure ring that is no smaller."""
        for log_n in range(self.log_n, LARGEST_LOG_N + 1):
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
            "ring_type": "conjugate-invariant" if self.conjugate_invariant else "standard",
            "prime_bits": list(self.prime_bits),
            "special_prime_bits": [round(math.log2(prime)) for prime in self.p],
            "plaintext_modulus": self.plaintext_modulus or None,
            "scale_bits": self.log_scale or None,
            "bootstrap": self.bootstrap
            and {"ring_size": 1 << self.bootstrap.log_n, "slots": 1 << self.bootstrap.log_slots},
        }


def stated_text(module: Module) -> str:
    """The module's `schemeParam`, if it has one."""
    attributes = module.attributes()
    text = module.resolve(next((attributes[key] for key in ATTRIBUTES if key in attributes), ""))
    if re.search(r"\d{40}", text):
        raise HeirlogError("a number in the schemeParam is out of range", Position(module.source.name))
    return text


def switching_key_bytes(log_n: int, q: int, p: int) -> int:
    """Two polynomials of 8-byte words for each digit."""
    return -(-q // max(p, 1)) * 2 * (q + p) * 8 << log_n
