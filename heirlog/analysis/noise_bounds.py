"""Encryption parameters, and what each op does to a bound on a ciphertext's noise. docs/parameters.md has the formulas.

Bounds are decimals because a modulus can be far larger than a float. An infinite bound means "not known".
"""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal
from itertools import accumulate

from heirlog.ir.core import Module
from heirlog.support.errors import HeirlogError, Position
from heirlog.support.options import Options
from heirlog.targets.parameters import SchemeParameters, stated_text
from heirlog.targets.selection import scheme_of

UNKNOWN = Decimal("Infinity")
BOOTSTRAP_ERROR = 2.0**-16
"""What Lattigo's default bootstrap was measured to lose on values between 0 and 1."""
DIGIT_OVER_ROUNDING = 3.2 * math.sqrt(1.5)
"""A centred digit as large as P adds noise of deviation 3.2 sqrt(N/12), and a rounding adds sqrt(N/18)."""
_CIRCUIT_ERROR = 2.0**-51.5
"""Four deviations of that loss, as measured, for each slot, message ratio and square root of the ring size."""
_ERROR_BOUND = Decimal("19.2")  # six standard deviations of 3.2
_ONE = Decimal(1)
SUMS = ("add", "sub")
_NOISELESS = ("negate", "move", "level_reduce", "level_reduce_min", "init")


@dataclass(frozen=True)
class Parameters:
    """`prime_bits` runs from level 0 up. `encryption` is public, secret, or extended (by a prime that is dropped).

    `special_bits` are those of the key-switching primes; with none, one as large as the largest digit is assumed.
    `cautious` allows for what SEAL adds to HEIR's model of BGV.
    """

    scheme: str
    ring_size: int
    prime_bits: tuple[float, ...]
    plaintext_modulus: int = 0
    scale_bits: float = 0
    special_bits: tuple[float, ...] = ()
    encryption: str = "extended"
    cautious: bool = True

    @property
    def budget_name(self) -> str:
        """What messages call the bits that are left."""
        return "precision" if self.scheme == "ckks" else "noise budget"


def read_parameters(module: Module, options: Options) -> Parameters | None:
    """What the options say, completed by the module's `schemeParam`; None unless that is all the model needs."""
    stated = SchemeParameters.read(text := stated_text(module))
    if max(stated.log_n, stated.log_scale) > 1000 or min(*stated.q, *stated.p, stated.plaintext_modulus or 2, 2) < 2:
        raise HeirlogError("a number in the schemeParam is out of range", Position(module.source.name))
    dialect = next((name for name in ("bgv", "ckks") if f"{name}.schemeParam" in module.attributes()), "")
    scheme = scheme_of(module, options) or dialect or ("bgv" if options.plaintext_modulus else "")
    ring_size = options.ring_size or (stated.log_n and stated.ring_size)
    primes = tuple(map(float, options.prime_bits)) or tuple(map(math.log2, stated.q))
    modulus = options.plaintext_modulus or stated.plaintext_modulus
    if not (scheme and ring_size and primes and (modulus or scheme == "ckks")):
        return None
    if options.prime_bits:
        return Parameters(scheme, ring_size, primes, modulus, primes[-1])
    encryption = "extended" if re.search(r"=\s*extended", text) else "public"
    encryption = "secret" if re.search(r"encryptionType\s*=\s*sk", text) else encryption
    scale_bits, special = stated.log_scale or primes[-1], tuple(map(math.log2, stated.p))
    return Parameters(scheme, ring_size, primes, modulus, scale_bits, special, encryption, cautious=False)


def lattigo_model(scheme: str, chosen: SchemeParameters) -> Parameters:
    q, p = (tuple(map(math.log2, primes)) for primes in (chosen.q, chosen.p))
    return Parameters(scheme, chosen.noisy_ring_size, q, chosen.plaintext_modulus, chosen.log_scale, p, cautious=False)


def bootstrap_error(chosen: SchemeParameters, slots: int, message_ratio: float) -> float:
    """About four deviations of what Lattigo's bootstrap adds to a row of so many slots, however small its values.

    Decoding takes the mean of a slot's copies. The switches of keys and the rescales on the way weigh as two switches.
    """
    large = chosen.between_rings
    refreshed = 1 << chosen.bootstrap.log_slots if chosen.bootstrap else large.slots
    circuit = _CIRCUIT_ERROR * message_ratio * math.sqrt(large.ring_size * refreshed * min(slots, refreshed))
    switch = float(CkksBounds(lattigo_model("ckks", large)).key_switch(len(large.q) - 1, rescaled=True)) / 4
    return circuit + 2 * switch * math.sqrt(min(slots / large.slots, 1))


def digit_ratios(prime_bits: Sequence[float], special_bits: Sequence[float]) -> list[float]:
    """A key switch cuts a ciphertext into digits of as many primes as P has, and each adds noise by its ratio to P."""
    size = len(special_bits)
    digits = (sum(prime_bits[start : start + size]) for start in range(0, len(prime_bits), size))
    return [2 ** min(bits - sum(special_bits), 500) for bits in digits]


def centred_key_switch(bounds: "Bounds", level: int, rescaled: bool) -> Decimal:
    """In place of `key_switch` under CKKS, where digits are centred, as in our Go."""
    error = bounds.rounding(1) * Decimal(math.hypot(1, DIGIT_OVER_ROUNDING * math.hypot(*bounds.digits(level))))
    return error if rescaled else error / Decimal(2**bounds.parameters.scale_bits)


def _log2(number: Decimal) -> float:
    return number.adjusted() * math.log2(10) + math.log2(number.scaleb(-number.adjusted()))


class Bounds:
    """BGV: a ciphertext decrypts to m + t*e, and the bound is on the coefficients of e, in the average case."""

    def __init__(self, parameters: Parameters) -> None:
        self.parameters = parameters
        self.top = len(parameters.prime_bits) - 1
        self.n, self.t = Decimal(parameters.ring_size), Decimal(parameters.plaintext_modulus)
        self.primes = [Decimal(2) ** Decimal(bits) for bits in parameters.prime_bits]
        self._moduli: list[Decimal] = list(accumulate(self.primes, lambda product, prime: product * prime))
        self.alpha, self.beta = 2 * self.n.sqrt(), 4 * self.n.sqrt()

    def capacity(self, level: int) -> Decimal:
        """The bound at which decryption fails."""
        # SEAL counts whole bits, and its rounding can pass the average-case bound.
        return self._moduli[level] / (2 * self.t) / (4 if self.parameters.cautious else 1)

    def remaining(self, bound: Decimal, level: int) -> float:
        return max(0.0, _log2(self.capacity(level) / bound))

    def fresh(self) -> Decimal:
        public = _ERROR_BOUND * (1 + 2 * self.alpha)
        special = self.parameters.special_bits
        extended = public / (Decimal(2 ** special[0]) if special else self.primes[-1]) + self.rounding(1)
        return {"secret": _ERROR_BOUND, "public": public, "extended": extended}[self.parameters.encryption]

    def rounding(self, degree: int) -> Decimal:
        """What dropping a prime adds. The coefficients of s^k are not independent, which costs a factor of k!."""
        return sum((math.factorial(k) * self.beta**k for k in range(degree + 1)), Decimal()) / 2

    def product(self, left: Decimal, right: Decimal) -> Decimal:
        # SEAL does not centre its rounding, which leaves a smooth wave in the noise. Waves multiply in step.
        expansion = self.n / 2 if self.parameters.cautious else self.alpha
        return expansion * self.t * left * right + self.plain_product(left + right)

    def scale_matching(self) -> Decimal:
        """What SEAL may multiply both terms of a sum by. Primes with room to be 1 modulo t leave all scales equal."""
        cramped = min(self.primes) < 2 * self.n * self.t * 500
        return 2 * self.t.sqrt() if self.parameters.scheme == "bgv" and self.parameters.cautious and cramped else _ONE

    def plain_product(self, bound: Decimal) -> Decimal:
        return (bound + 1) * self.n * self.t / 2

    def plain_sum(self, bound: Decimal) -> Decimal:
        return bound + 1

    def key_switch(self, level: int, rescaled: bool) -> Decimal:
        digits = sum(self.digits(level)) or level + 2
        return Decimal(digits) * self.alpha * _ERROR_BOUND / 2 + self.rounding(1)

    def digits(self, level: int) -> list[float]:
        """The ratio of each to P, where P is known."""
        special = self.parameters.special_bits
        return digit_ratios(self.parameters.prime_bits[: level + 1], special) if special else []

    def modreduce(self, bound: Decimal, level: int, degree: int) -> Decimal:
        return bound / self.primes[level] + self.rounding(degree)

    def after(self, role: str, bounds: Sequence[Decimal], level: int, degree: int, rescaled: bool = True) -> Decimal:
        """The bound after an op whose ciphertext operands have these bounds, level and degree.

        `rescaled` is false for a CKKS product that still has its squared scale.
        """
        if role in _NOISELESS:
            return max(bounds)
        if role in (*SUMS, "add_plain"):
            return self.plain_sum(sum(bounds, Decimal()))
        if role == "mul":
            return self.product(*bounds)
        if role in ("mul_plain", "adjust_scale"):
            return self.plain_product(bounds[0])
        if role in ("relinearize", "rotate"):
            return bounds[0] + self.key_switch(level, rescaled) * max(1, degree - 1)
        return self.modreduce(bounds[0], level, degree) if role == "modreduce" else UNKNOWN

    def absorbs_quadratic_rounding(self, level: int) -> bool:
        """Whether this level's prime divides the square of a degree-2 rounding back down, lest it compound."""
        rounding = self.rounding(2)
        return self.product(rounding, rounding) / self.primes[level] <= rounding


class BfvBounds(Bounds):
    """BFV: a ciphertext decrypts to m*q/t + e. A product scales each error by t times the other's overflow."""

    def product(self, left: Decimal, right: Decimal) -> Decimal:
        return self.t * self.alpha * (self.rounding(1) + 1) * (left + right) + self.rounding(2)


class CkksBounds(Bounds):
    """CKKS: the bound is on the error in any slot, if every value lies in [-1, 1]. What remains is its precision."""

    def __init__(self, parameters: Parameters) -> None:
        super().__init__(parameters)
        self.scale = Decimal(2) ** Decimal(parameters.scale_bits)
        self._encoding = 2 * self.n.sqrt() / self.scale

    def capacity(self, level: int) -> Decimal:
        return _ONE

    def fresh(self) -> Decimal:
        # A public key leaves the terms u*e and s*e', whose deviation in a slot is 2.6 N.
        return self.rounding(1) * (16 if self.parameters.encryption == "public" else 1)

    def rounding(self, degree: int) -> Decimal:
        # In a slot, the deviation is N/6. Products of Gaussians have long tails, hence 16 deviations, and twice
        # as many with each further factor s.
        return 16 * self.n / 6 * (2 * (4 * self.n / 3).sqrt()) ** (degree - 1) / self.scale

    def product(self, left: Decimal, right: Decimal) -> Decimal:
        return left + right + left * right

    def plain_product(self, bound: Decimal) -> Decimal:
        return bound + self._encoding

    plain_sum = plain_product

    def key_switch(self, level: int, rescaled: bool) -> Decimal:
        # Digits are not centred, and their mean gathers in the slots whose root of unity is nearest 1.
        digits = self.digits(level)
        error = 4 * self.n * self.n.sqrt() * Decimal(math.hypot(*digits) or math.sqrt(level + 1)) / self.scale
        error += self.rounding(1) if digits else 0
        return error if rescaled else error / self.scale

    def modreduce(self, bound: Decimal, level: int, degree: int) -> Decimal:
        return bound + self.rounding(degree)

    def absorbs_quadratic_rounding(self, level: int) -> bool:
        return True


def bounds_for(parameters: Parameters) -> Bounds:
    return {"bgv": Bounds, "bfv": BfvBounds, "ckks": CkksBounds}[parameters.scheme](parameters)
