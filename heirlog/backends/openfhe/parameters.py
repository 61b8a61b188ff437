"""Settings for OpenFHE's context that carry a traced program, with 128-bit security by our table.

OpenFHE takes no primes, but draws them from the settings. How it does is restated here from version 1.4.2, in
src/pke/lib/scheme/*/*-parametergeneration.cpp, and a test reads them back from the library.
"""

import math
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from decimal import Decimal
from functools import cached_property

from heirlog.analysis.noise_bounds import Parameters, bounds_for
from heirlog.backends.openfhe.trace import Step, Trace
from heirlog.parameters.demands import Demands
from heirlog.support.errors import HeirlogError
from heirlog.targets.parameters import SchemeParameters
from heirlog.targets.primes import MAX_PRIME_BITS, just_below, ntt_prime, primes_above
from heirlog.targets.security import LARGEST_LOG_N, Ring

_LEAST_LOG_N, _LEAST_SCALE_BITS, _EXTRA_BITS = 12, 16, 20
_ERROR_BOUND = 3.19 * 6
_LARGEST_INTEGER = 1 << 32
_DECODING_BITS = 8
"""CKKS decryption throws at an error of 2^-5. A result of size 1 has one of about 8 N over the scale."""
_USUAL_LOG_N = 15
_MOST_SPARE = 3
_OPENFHES_BITS = {12: 109, 13: 218, 14: 438, 15: 881, 16: 1747, 17: 3523}


def with_room(demands: Demands) -> Demands:
    """With the plaintext modulus, or the scale and the first prime, that the largest result needs, unless fixed."""
    fixed, size = demands.fixed, max(demands.largest, 1)
    if demands.scheme != "ckks":
        if "plaintext-modulus" in fixed or size <= demands.plaintext_modulus // 2:
            return demands
        modulus = next(primes_above(2 * math.ceil(min(size, _LARGEST_INTEGER)), 2 << _USUAL_LOG_N))
        return replace(demands, plaintext_modulus=modulus)
    bits, scale, first = math.ceil(math.log2(size * 1.02)), demands.scale_bits, demands.first_bits
    if "scaling-mod-bits" not in fixed:
        highest = first - 2 if "first-mod-bits" in fixed else MAX_PRIME_BITS - 2
        scale = min(max(scale, bits + _USUAL_LOG_N + _DECODING_BITS), highest)
    if "first-mod-bits" not in fixed:
        first = min(max(first, scale + bits + 1), MAX_PRIME_BITS)
    return replace(demands, scale_bits=scale, first_bits=first)


@dataclass(frozen=True)
class Settings:
    """`additions` sizes BGV's primes, and under BFV `depth` sizes the modulus."""

    scheme: str
    log_n: int
    depth: int
    digits: int = 1
    plaintext_modulus: int = 0
    additions: int = 0
    first_bits: int = 0
    scale_bits: int = 0

    @cached_property
    def bits(self) -> list[int]:
        """The sizes that OpenFHE asks for, from the bottom up. The top one under BGV and CKKS is for encryption."""
        if self.scheme == "ckks":
            return [self.first_bits, *[self.scale_bits] * self.depth, _EXTRA_BITS]
        t, root = self.plaintext_modulus, math.sqrt(1 << self.log_n)
        fresh, rounded = _ERROR_BOUND * (1 + 4 * root), 1 + 4 * root
        if self.scheme == "bfv":
            needed = math.log2(4 * t * fresh if self.depth else t * (4 * fresh + t))
            needed += self.depth * math.log2(8 * root * root * t)
            return [MAX_PRIME_BITS] * math.ceil(needed / MAX_PRIME_BITS)
        level = (2 * rounded + 2 + root / 2 / rounded) * 2 * root * t * (self.additions + 1)
        sizes = (2 * t * fresh - t, *[level] * self.depth, 2 * fresh / rounded * (self.additions + 1) + 2)
        return [math.ceil(math.log2(size)) for size in sizes]

    @cached_property
    def q(self) -> tuple[int, ...]:
        """Under CKKS, bounds on them."""
        if self.scheme == "ckks":
            return tuple(1 << bits for bits in self.bits)
        if self.scheme == "bfv":
            return just_below(self.bits, self.log_n)
        primes: list[int] = []
        for bits in self.bits:
            primes.append(ntt_prime(bits, self.log_n, [*primes, self.plaintext_modulus]))
        return tuple(primes)

    @property
    def special(self) -> int:
        """P has as many primes as cover the longest digit. Under CKKS, OpenFHE allows a bit for its primes' drift."""
        size, drift = -(-len(self.q) // self.digits), self.scheme == "ckks"
        longest = max((math.prod(self.q[at : at + size]) - drift).bit_length() for at in range(0, len(self.q), size))
        return -(-(longest + (drift and longest != MAX_PRIME_BITS)) // MAX_PRIME_BITS)

    @property
    def ring(self) -> Ring:
        return Ring("evaluation", self.log_n, math.log2(math.prod(self.q)) + MAX_PRIME_BITS * self.special)

    @property
    def expense(self) -> int:
        """In transforms of one prime: a key switch, and the modreduces of a product."""
        return ((self.digits + 2) * (len(self.q) + self.special) + 4 * len(self.q)) * self.log_n << self.log_n

    @property
    def key_bytes(self) -> int:
        """Two polynomials of 8-byte words for each digit."""
        return self.digits * 2 * (len(self.q) + self.special) * 8 << self.log_n

    def parameters(self, spare: int = 0) -> SchemeParameters:
        """As `Cpp` states them. Under CKKS, a result must also be small enough for its error to be decrypted."""
        q, p = self.q, (1 << MAX_PRIME_BITS,) * self.special
        if self.scheme == "ckks":
            decodable = 1 << max(2 * self.scale_bits + 1 - self.log_n - _DECODING_BITS, 0)
            q = (min(math.prod(q[: spare + 1]) * 63 // 64, decodable), *q[spare + 1 : -1])
        return SchemeParameters(self.log_n, q, p, self.plaintext_modulus, self.scale_bits)

    def noise_budget(self, traced: Trace) -> float:
        """The least that the model leaves in a BGV or BFV result, in bits."""
        primes, top = tuple(map(math.log2, self.q)), len(self.q) - 1
        model = Parameters(
            self.scheme, 1 << self.log_n, primes, self.plaintext_modulus, encryption="public", cautious=False
        )
        bounds, noise = bounds_for(model), dict[Step, Decimal]()
        # Neither the digits of a key switch nor its division by P are centred.
        switch = (top + 1) * (bounds.alpha * Decimal(_ERROR_BOUND) + 2 * bounds.rounding(1))
        for step in traced.steps:
            given = [noise[each] for each in step.inputs]
            match step.role:
                case "ones" | "encode" | "encrypt":
                    bound = bounds.fresh() if step.degree else Decimal(1)
                case "modreduce" | "match":
                    factor = bounds.t if step.role == "match" else 1
                    bound = bounds.modreduce(factor * given[0], top - step.inputs[0].used, step.degree)
                case "mul" | "mul_plain":
                    bound = bounds.product(*given)
                case "relinearize" | "rotate":
                    bound = given[0] + switch
                case "either":
                    bound = max(given)
                case _:
                    bound = sum(given, Decimal(1))
            noise[step] = min(bound, bounds.capacity(top) ** 2)
        return min((bounds.remaining(noise[each], top - each.used) for each in traced.results), default=math.inf)


def by_default(heirs: Settings) -> Settings:
    """With the digits and the ring that OpenFHE takes when it is left to, by its own older table."""
    for log_n in [heirs.log_n] if heirs.log_n else _OPENFHES_BITS:
        found = replace(heirs, log_n=log_n)
        depth = len(found.bits) - 1 if heirs.scheme == "bfv" else heirs.depth
        found = replace(found, digits=3 if depth > 3 else 2 if depth else 1)
        if found.ring.bits <= _OPENFHES_BITS.get(log_n, 0):
            break
    return found


def choose(heirs: Settings, fixed: Collection[str], demands: Demands, traced: Trace) -> tuple[Settings, int]:
    """The cheapest settings, and how many of their levels are spare. The user has set the fields that are `fixed`."""
    needed = max(traced.depth, heirs.depth * (heirs.scheme == "ckks"))
    if "depth" in fixed and heirs.depth < traced.depth:
        raise HeirlogError(f"mul-depth is {heirs.depth}, and the program needs {traced.depth}", help="leave it out")
    if heirs.scheme == "ckks" and not _LEAST_SCALE_BITS <= heirs.scale_bits < heirs.first_bits <= MAX_PRIME_BITS:
        help = f"give a scale of {_LEAST_SCALE_BITS} bits or more, and a larger first prime of at most {MAX_PRIME_BITS}"
        raise HeirlogError(f"OpenFHE takes no scale of {heirs.scale_bits} bits under {heirs.first_bits}", help=help)
    sizes = range(max(_LEAST_LOG_N, (2 * demands.slots - 1).bit_length()), LARGEST_LOG_N + 1)
    if "log_n" in fixed and 1 << heirs.log_n < 2 * demands.slots:
        raise HeirlogError(f"ring-dim must be at least twice the {demands.slots} slots", help="leave it out")
    offers: list[Settings] = []
    for log_n in [heirs.log_n] if "log_n" in fixed else sizes:
        if offers and log_n > offers[0].log_n + 1:
            break
        for chain in _chains(replace(heirs, log_n=log_n), needed, fixed, demands):
            secure = [each for each in _with_digits(chain) if each.ring.is_secure or "insecure" in fixed]
            if not secure and chain.additions <= 1:  # All that follow are longer.
                break
            if secure and (heirs.scheme == "ckks" or chain.noise_budget(traced) > 0):
                offers += secure
                break
    if not offers:
        noise = "depth" if heirs.scheme == "ckks" else f"noise at plaintext modulus {heirs.plaintext_modulus}"
        help = "make the program shallower, narrow --input-range, or fix fewer parameters"
        raise HeirlogError(f"no parameters of OpenFHE with 128-bit security carry the program's {noise}", help=help)
    best = min(offers, key=lambda each: each.expense)
    return best, max(best.depth - needed, 0)


def _chains(start: Settings, needed: int, fixed: Collection[str], demands: Demands) -> Iterator[Settings]:
    """Those of one ring, the shortest first."""
    if start.scheme == "ckks":
        rooms = (replace(start, depth=needed + spare).parameters(spare).largest_result() for spare in (0, 1))
        tight = next(rooms) < min(demands.largest, next(rooms))
        yield start if "depth" in fixed else replace(start, depth=needed + tight)
        return
    if (start.plaintext_modulus - 1) % (2 << start.log_n):
        if "plaintext_modulus" in fixed:
            return
        start = replace(start, plaintext_modulus=next(primes_above(start.plaintext_modulus, 2 << start.log_n)))
    if start.scheme == "bfv":
        # Depth is the only way to ask for a longer modulus.
        chains = (replace(start, depth=depth) for depth in ([start.depth] if "depth" in fixed else range(100)))
        yield from {len(chain.bits): chain for chain in chains}.values()
        return
    for depth in [start.depth] if "depth" in fixed else range(needed, needed + _MOST_SPARE + 1):
        chains = (replace(start, depth=depth, additions=(1 << bits) - 1) for bits in range(1, 31))
        yield from (chain for chain in chains if max(chain.bits) < MAX_PRIME_BITS)


def _with_digits(chain: Settings) -> Iterator[Settings]:
    """OpenFHE refuses a number of digits that would leave the last empty."""
    primes = len(chain.bits)
    return (replace(chain, digits=digits) for digits in sorted({-(-primes // size) for size in range(1, primes + 1)}))
