"""Lattigo's default bootstrap: the primes and keys that it takes, and what sparse slots save."""

import heapq
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from heirlog.targets.primes import MAX_PRIME_BITS, MAX_SPECIAL_BITS, primes_above, primes_below
from heirlog.targets.security import BOOTSTRAP_RETURN, SPARSE_SECRET, Ring

FEWEST_LOG_SLOTS = 4
RETURN_SPECIAL_PRIMES = 2
"""So many of the bootstrap's special primes are in the keys between its ring and a smaller one."""
# From circuits/ckks/bootstrapping/parameters_literal.go, from the bottom up.
_DECODING_BITS = (39,) * 3
_UPPER_BITS = (60,) * 8 + (56,) * 4
# The keys for its Fourier transforms and the conjugation, from FEWEST_LOG_SLOTS up, as Lattigo 6.2.0 lists them.
_FULL_ROTATIONS = (8, 11, 13, 14, 16, 19, 23, 27, 30, 35, 43, 48, 54)
_SPARSE_ROTATIONS = (9, 12, 15, 17, 21, 22, 26, 30, 34, 39, 47, 55)
# Time, counted in rotations: of the rest of the circuit, and of the second sine that only full slots need.
_FIXED_WORK, _SECOND_SINE = 50, 12


class Bootstrap(NamedTuple):
    """Its ring, which may be larger than the program's, and the slots that it refreshes."""

    log_n: int
    log_slots: int

    @classmethod
    def of(cls, log_n: int, slots: int) -> "Bootstrap":
        return cls(log_n, min(max((slots - 1).bit_length(), FEWEST_LOG_SLOTS), log_n - 1))

    @classmethod
    def full(cls, log_n: int) -> "Bootstrap":
        return cls(log_n, log_n - 1)

    @property
    def rotation_keys(self) -> int:
        """Sparse slots add one for each halving, to sum the copies."""
        halvings = self.log_n - 1 - self.log_slots
        table = _SPARSE_ROTATIONS if halvings else _FULL_ROTATIONS
        return table[min(max(self.log_slots - FEWEST_LOG_SLOTS, 0), len(table) - 1)] + halvings

    @property
    def time_share(self) -> float:
        """Of the time that all slots of its ring would take."""
        full = self.full(self.log_n)
        work = _FIXED_WORK + self.rotation_keys + _SECOND_SINE * (self == full)
        return work / (_FIXED_WORK + full.rotation_keys + _SECOND_SINE)

    def rings(self, own_log_n: int, prime_bits: Sequence[float], log_scale: int) -> list[Ring]:
        """Lattigo stacks its circuit's primes on the chain. The key into the sparse secret has one of Q and one of P.

        The key back to a smaller ring is under that ring's secret, so it is held to that ring's bound.
        """
        chain, special = sum(prime_bits), bootstrapping_primes(len(prime_bits))[1] * MAX_SPECIAL_BITS
        back = Ring(BOOTSTRAP_RETURN, own_log_n, chain + RETURN_SPECIAL_PRIMES * MAX_SPECIAL_BITS)
        return [
            Ring("bootstrapping", self.log_n, chain + sum(_circuit_bits(log_scale)) + special),
            Ring(SPARSE_SECRET, self.log_n, round(prime_bits[0], 3) + MAX_SPECIAL_BITS),
            *[back] * (own_log_n < self.log_n),
        ]

    def primes(self, chain: Sequence[int], log_scale: int) -> tuple[tuple[int, ...], tuple[int, ...]]:
        """Its Q and P. Lattigo takes the unused primes that are nearest to each power of two."""
        circuit = _circuit_bits(log_scale)
        sizes = [*circuit, *[MAX_SPECIAL_BITS] * bootstrapping_primes(len(chain))[1]]
        found = {bits: _nearest(1 << bits, 2 << self.log_n, chain) for bits in set(sizes)}
        added = [next(found[bits]) for bits in sizes]
        return (*chain, *added[: len(circuit)]), tuple(added[len(circuit) :])


def _nearest(power: int, step: int, taken: Sequence[int]) -> Iterator[int]:
    sides = primes_above(power, step, taken), primes_below(power, step, taken)
    return iter(heapq.merge(*sides, key=lambda prime: abs(prime - power)))


def _circuit_bits(log_scale: int) -> list[int]:
    return [*(bits + log_scale * (bits + log_scale <= MAX_PRIME_BITS) for bits in _DECODING_BITS), *_UPPER_BITS]


def bootstrapping_primes(primes: int) -> tuple[int, int]:
    """How many primes Q and P have while Lattigo bootstraps a chain of this many."""
    total = primes + len(_DECODING_BITS + _UPPER_BITS)
    return total, math.isqrt(total)
