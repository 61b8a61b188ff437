"""Primes that suit a ring."""

from collections.abc import Collection, Iterator
from functools import lru_cache
from itertools import count

MAX_PRIME_BITS = 60
MAX_SPECIAL_BITS = 61
_WITNESSES = (2, 3, 5, 7, 11, 13, 17, 19, 23, 29, 31, 37)  # enough for every number below 2^64


def primes_above(number: int, step: int, taken: Collection[int] = ()) -> Iterator[int]:
    """Those that are 1 modulo the even `step`, the nearest first."""
    return (n for n in count((number - 1) // step * step + step + 1, step) if n not in taken and _is_prime(n))


def primes_below(number: int, step: int, taken: Collection[int] = (), residue: int = 1) -> Iterator[int]:
    """Those that are `residue` modulo the even `step`, the nearest first."""
    candidates = range((number - residue) // step * step + residue, _WITNESSES[-1], -step)
    return (n for n in candidates if n not in taken and _is_prime(n))


def ntt_prime(bits: int, log_n: int, taken: Collection[int]) -> int:
    """The least prime above 2^bits that is 1 modulo 2N, and not taken."""
    return next(primes_above(max(1 << bits, 2 << log_n), 2 << log_n, taken))


def just_below(sizes: Collection[int], log_n: int, taken: Collection[int] = ()) -> tuple[int, ...]:
    """For each size the largest unused prime below 2^size that is 1 modulo 2N. Empty if one has none."""
    primes: list[int] = []
    for bits in sizes:
        primes.append(next(primes_below(1 << bits, 2 << log_n, {*taken, *primes}), 0))
    return tuple(primes) if all(primes) else ()


@lru_cache(maxsize=1 << 16)
def _is_prime(odd: int) -> bool:
    """Miller and Rabin's test, for a number above the witnesses."""
    twos = ((odd - 1) & (1 - odd)).bit_length() - 1
    powers = (pow(witness, odd >> twos, odd) for witness in _WITNESSES)
    return all(power == 1 or any(pow(power, 1 << k, odd) == odd - 1 for k in range(twos)) for power in powers)
