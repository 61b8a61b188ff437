"""What Lattigo's evaluator does to a ciphertext's level, degree, scale and noise, and where it goes wrong.

This restates the rules on purpose: it checks code that HEIR has rewritten since they ran, and must not trust either.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from decimal import Decimal

import numpy as np

from heirlog.analysis.noise_bounds import BOOTSTRAP_ERROR, bounds_for, lattigo_model
from heirlog.targets.parameters import SchemeParameters

_LOST = Decimal(1)
_SCALE_TOLERANCE = 2**-8
"""Primes are not quite the scale, so scales drift apart with each rescale. Less than this is a matter of precision."""


class Misuse(Exception):
    """Lattigo would panic here, or give a wrong result."""


class NoiseExhausted(Misuse):
    """Larger primes would help."""


@dataclass(frozen=True, eq=False)
class Element:
    """A ciphertext, or at degree 0 a plaintext. `scale` is a residue modulo t, or under CKKS a real number."""

    level: int
    degree: int
    scale: int | Decimal
    noise: Decimal = Decimal()


class Evaluator:
    """Each method gives the result of the op of its name. CKKS `noise` estimates the error of values within 1."""

    def __init__(self, scheme: str, parameters: SchemeParameters) -> None:
        self.scheme, self.parameters, self.t = scheme, parameters, parameters.plaintext_modulus
        self.top = len(parameters.q) - 1
        self.exact, self.bounds = scheme != "ckks", bounds_for(lattigo_model(scheme, parameters))

    def check(self, result: Element) -> None:
        if not 0 <= result.level <= self.top:
            raise Misuse(f"it needs level {result.level}, and the parameters have levels 0 to {self.top}")
        if self.exact and result.noise >= self.bounds.capacity(result.level):
            raise NoiseExhausted(f"its noise may pass the modulus at level {result.level}")
        if not self.exact and 2 * result.scale >= self._modulus(result.level):
            raise Misuse(f"its scale of 2^{math.log2(result.scale):.0f} does not fit level {result.level}")

    def budget(self, ciphertext: Element) -> float:
        return self.bounds.remaining(ciphertext.noise, ciphertext.level)

    def encode(self, level: int, scale: int) -> Element:
        return Element(level, 0, scale % self.t if self.exact else Decimal(2) ** scale)

    def encrypt(self, plaintext: Element) -> Element:
        return replace(plaintext, degree=1, noise=self.bounds.fresh())

    def add(self, left: Element, right: Element) -> Element:
        level, degree = min(left.level, right.level), max(left.degree, right.degree)
        if self.exact:
            first, second = self._matching_factors(int(left.scale), int(right.scale))
            noise = first * (left.noise + 1) + second * (right.noise + 1) - 1
            return Element(level, degree, left.scale * first % self.t, noise)
        low, high = sorted(map(Decimal, (left.scale, right.scale)))
        if self.drift(left, right) > _SCALE_TOLERANCE:
            raise Misuse(f"its operands have scales 2^{math.log2(low):.4f} and 2^{math.log2(high):.4f}")
        return Element(level, degree, high, min(left.noise + right.noise + Decimal(self.drift(left, right)), _LOST))

    def drift(self, left: Element, right: Element) -> float:
        """The relative error in a term of a CKKS sum, whose smaller scale is multiplied by the ratio's whole part."""
        low, high = sorted(map(Decimal, (left.scale, right.scale)))
        return 0 if self.exact else float(1 - int(high / low) * low / high)

    def either(self, first: Element, second: Element) -> Element:
        """What a branch gives. Later ops are checked once, so both sides must be alike."""
        alike = first.scale == second.scale or (
            not self.exact and abs(1 - Decimal(first.scale) / second.scale) < _SCALE_TOLERANCE
        )
        if (first.level, first.degree) != (second.level, second.degree) or not alike:
            raise Misuse("its two sides give ciphertexts of different level, degree or scale")
        return replace(first, noise=max(first.noise, second.noise))

    def sub(self, left: Element, right: Element) -> Element:
        if self.exact and left.degree < right.degree and left.scale == right.scale:
            raise Misuse("it subtracts degree 2 from degree 1, and Lattigo would not negate the third polynomial")
        return self.add(left, right)

    def mul(self, left: Element, right: Element) -> Element:
        level, degree, scale = min(left.level, right.level), left.degree + right.degree, left.scale * right.scale
        if degree > 2:
            raise Misuse("it multiplies a ciphertext of degree 2")
        if not self.exact:
            return Element(level, degree, scale, min(self.bounds.product(left.noise, right.noise), _LOST))
        if not right.degree:
            return Element(level, degree, scale % self.t, self.bounds.plain_product(left.noise))
        if self.scheme == "bfv":
            scale *= pow(-self._modulus(level), -1, self.t)
        return Element(level, degree, scale % self.t, self.bounds.product(left.noise, right.noise))

    def negate(self, operand: Element) -> Element:
        return replace(operand)

    def relinearize(self, operand: Element) -> Element:
        self._require(operand, 2)
        return replace(operand, degree=1, noise=self._noise("relinearize", operand))

    def rotate(self, operand: Element) -> Element:
        self._require(operand, 1)
        return replace(operand, noise=self._noise("rotate", operand))

    def rescale(self, operand: Element) -> Element:
        if self.scheme == "bfv":
            return replace(operand)
        prime = self.parameters.q[operand.level]
        scale = operand.scale * pow(prime, -1, self.t) % self.t if self.exact else Decimal(operand.scale) / prime
        return Element(operand.level - 1, operand.degree, scale, self._noise("modreduce", operand))

    def drop_level(self, operand: Element, levels: int) -> Element:
        return replace(operand, level=operand.level - levels)

    def bootstrap(self, operand: Element) -> Element:
        self._require(operand, 1)
        if math.log2(operand.scale) > self.parameters.log_scale + 1:
            raise Misuse("its operand is a product that has not been rescaled")
        return Element(self.top, 1, Decimal(2) ** self.parameters.log_scale, operand.noise + Decimal(BOOTSTRAP_ERROR))

    def transform(self, operand: Element, level: int) -> Element:
        """Diagonals are encoded at the scale of their level's prime."""
        self._require(operand, 1)
        return Element(
            min(operand.level, level), 1, operand.scale * self.parameters.q[level], self._noise("rotate", operand)
        )

    def chebyshev(self, operand: Element, coefficients: Sequence[float], scale: int) -> Element:
        """Errors grow by the series' steepest slope. Each power adds a rounding, which weighs as its own slope does."""
        self._require(operand, 1)
        slope = np.abs(np.polynomial.Chebyshev(coefficients).deriv()(np.cos(np.linspace(0, np.pi, 1025)))).max()
        roundings = 1 + sum(abs(coefficient) * power for power, coefficient in enumerate(coefficients))
        noise = operand.noise * Decimal(slope) + self.bounds.rounding(1) * Decimal(roundings)
        levels = (len(coefficients) - 1).bit_length()
        return Element(operand.level - levels, 1, Decimal(scale), min(noise, _LOST) if noise.is_finite() else _LOST)

    def decompose(self, operand: Element) -> Element:
        self._require(operand, 1)
        return replace(operand)

    def _require(self, operand: Element, degree: int) -> None:
        if operand.degree != degree:
            raise Misuse(f"it needs degree {degree}, and its operand has degree {operand.degree}")

    def _modulus(self, level: int) -> int:
        return math.prod(self.parameters.q[: level + 1])

    def _noise(self, role: str, operand: Element) -> Decimal:
        rescaled = self.exact or math.log2(operand.scale) < 1.5 * self.parameters.log_scale
        return self.bounds.after(role, [operand.noise], operand.level, operand.degree, rescaled)

    def _matching_factors(self, left: int, right: int) -> tuple[int, int]:
        """What Lattigo multiplies two terms by to give them one scale.

        It picks the pair of least centred size along Euclid's algorithm, but multiplies by their residues.
        """

        def size(pair: tuple[int, int]) -> int:
            return sum(min(factor, self.t - factor) for factor in pair)

        if left == right:
            return 1, 1
        previous, current = (self.t, 0), (right * pow(left, -1, self.t) % self.t, 1)
        pairs = []
        while current[0]:
            pairs.append(current)
            quotient = previous[0] // current[0]
            previous, current = current, (previous[0] % current[0], (previous[1] - quotient * current[1]) % self.t)
        return min(pairs, key=size)
