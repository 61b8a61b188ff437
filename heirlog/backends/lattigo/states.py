"""What the Go runtime does to a ciphertext's level, degree, scale and noise, and where it would go wrong.

This restates the runtime on purpose, and takes nothing from the rules that planned the program.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from decimal import Decimal

import numpy as np

from heirlog.analysis.noise_bounds import BOOTSTRAP_ERROR, bounds_for, lattigo_model
from heirlog.targets.parameters import SchemeParameters

_LOST = Decimal(1)
_SCALE_TOLERANCE = 2**-8
"""Primes are not quite the scale, so scales drift apart with each rescale. Less than this is a matter of precision."""


class Misuse(Exception):
    """The runtime would stop here, or give a wrong result."""


class NoiseExhausted(Misuse):
    """Larger primes would help."""


@dataclass(eq=False)
class _Unknown:
    """A factor of some scales that a plaintext leaves open. A sum binds it to a number, times perhaps another."""

    bound: "tuple[Decimal, _Unknown | None] | None" = None


@dataclass(frozen=True, eq=False)
class Element:
    """A ciphertext. Its `scale` is a residue modulo t, or under CKKS a real number. A `public` one hides nothing."""

    level: int
    degree: int
    scale: Decimal
    noise: Decimal = Decimal()
    free: _Unknown | None = field(default=None, repr=False)
    public: bool = False


class Evaluator:
    """Each method gives the result of the op of its name. CKKS `noise` estimates the error of values within 1."""

    def __init__(self, scheme: str, parameters: SchemeParameters) -> None:
        self.scheme, self.parameters, self.t = scheme, parameters, parameters.plaintext_modulus
        self.top = len(parameters.q) - 1
        self.exact, self.bounds = scheme != "ckks", bounds_for(lattigo_model(scheme, parameters))
        self._fresh = [Decimal(1 if self.exact else 2**parameters.log_scale)] * len(parameters.q)
        for level in range(self.top, 0, -1) if scheme == "bgv" else ():
            self._fresh[level - 1] = self._over(
                self._times(self._fresh[level], self._fresh[level]), parameters.q[level]
            )

    def _times(self, first: Decimal, second: Decimal | int) -> Decimal:
        return Decimal(int(first) * int(second) % self.t) if self.exact else first * second

    def _over(self, first: Decimal, second: Decimal | int) -> Decimal:
        return self._times(first, pow(int(second), -1, self.t)) if self.exact else first / second

    def resolved(self, element: Element) -> Element:
        scale, free = element.scale, element.free
        while free and free.bound:
            scale, free = self._times(scale, free.bound[0]), free.bound[1]
        return replace(element, scale=scale, free=free)

    def _fixed(self, element: Element) -> Element:
        if (element := self.resolved(element)).free:
            element.free.bound = Decimal(1), None
        return replace(element, free=None)

    def check(self, result: Element) -> None:
        if not 0 <= result.level <= self.top:
            raise Misuse(f"it needs level {result.level}, and the parameters have levels 0 to {self.top}")
        if self.exact and result.noise >= self.bounds.capacity(result.level):
            raise NoiseExhausted(f"its noise may pass the modulus at level {result.level}")
        if not self.exact and 2 * result.scale >= math.prod(self.parameters.q[: result.level + 1]):
            raise Misuse(f"its scale of 2^{math.log2(result.scale):.0f} does not fit level {result.level}")
        if not self.exact and 2 * result.scale < self._fresh[0]:
            raise Misuse(f"its scale falls to 2^{math.log2(result.scale):.0f}, where the error has no bound")

    def budget(self, ciphertext: Element) -> float:
        return self.bounds.remaining(ciphertext.noise, ciphertext.level)

    def encrypt(self, level: int) -> Element:
        return Element(level, 1, self._fresh[min(level, self.top)], self.bounds.fresh())

    def conceal(self, level: int, is_product: bool) -> Element:
        made = replace(self.encrypt(level), noise=self.bounds.plain_sum(Decimal()), free=_Unknown(), public=True)
        return replace(made, scale=self._raised(made)) if is_product else made

    def sealed(self, result: Element) -> Element:
        """A result gets an encryption of zero if it hides nothing, which only a run can tell."""
        return replace(result, noise=result.noise + self.bounds.fresh()) if self.exact else result

    def _raised(self, operand: Element) -> Decimal:
        level = min(operand.level, self.top)
        if self.scheme == "bfv":
            return self.resolved(operand).scale
        return self._times(self._fresh[level], self._fresh[level] if self.exact else self.parameters.q[level])

    def add(self, left: Element, right: Element) -> Element:
        level, degree = min(left.level, right.level), max(left.degree, right.degree)
        if left.public or right.public:
            return self.add_plain(replace(left if right.public else right, level=level))
        left, right = self.resolved(left), self.resolved(right)
        if not self.exact and self.drift(left, right) > _SCALE_TOLERANCE:
            low, high = sorted((left.scale, right.scale))
            raise Misuse(f"its operands have scales 2^{math.log2(low):.4f} and 2^{math.log2(high):.4f}")
        for loose, other in ((right, left), (left, right)):
            if loose.free and loose.free is not other.free:
                loose.free.bound = self._over(other.scale, loose.scale), other.free
                return Element(level, degree, other.scale, self._sum(left.noise + right.noise), other.free)
        if self.exact:
            first, second = self._matching_factors(int(self._over(right.scale, left.scale)))
            noise = first * (left.noise + 1) + abs(second) * (right.noise + 1) - 1
            return Element(level, degree, self._times(left.scale, first), noise, left.free)
        noise = self._sum(left.noise + right.noise + Decimal(self.drift(left, right)))
        return Element(level, degree, max(left.scale, right.scale), noise, left.free)

    def _sum(self, noise: Decimal) -> Decimal:
        return noise + 1 if self.exact else min(noise, _LOST)

    def drift(self, left: Element, right: Element) -> float:
        """The part that the term of smaller scale loses in a CKKS sum."""
        low, high = sorted(self.resolved(each).scale for each in (left, right))
        return 0 if self.exact or left.public or right.public else float(1 - low / high)

    def either(self, first: Element, second: Element) -> Element:
        """What a branch gives. Later ops are checked once, so both sides must be alike."""
        if first.public or second.public:
            return replace(first if second.public else second, noise=max(first.noise, second.noise))
        first, second = self.resolved(first), self.resolved(second)
        alike = first.scale == second.scale or (not self.exact and self.drift(first, second) < _SCALE_TOLERANCE)
        if first.level != second.level or not alike:
            raise Misuse("its two sides give ciphertexts of different level or scale")
        worse = max(first, second, key=lambda side: 0 if side.free else 1 + abs(side.scale - self._fresh[0]))
        return replace(worse, degree=max(first.degree, second.degree), noise=max(first.noise, second.noise))

    def add_plain(self, operand: Element) -> Element:
        return replace(operand, noise=self.bounds.plain_sum(operand.noise), public=False)

    def mul(self, left: Element, right: Element) -> Element:
        if left.degree + right.degree > 2:
            raise Misuse("it multiplies a ciphertext of degree 2")
        level, noise = min(left.level, right.level), self.bounds.product(left.noise, right.noise)
        scale = self._times(self._fixed(left).scale, self._fixed(right).scale)
        if self.scheme == "bfv":
            scale = self._over(scale, -math.prod(self.parameters.q[: level + 1]))
        return Element(level, 2, scale, noise if self.exact else min(noise, _LOST))

    def mul_plain(self, operand: Element) -> Element:
        scale = self._raised(operand)
        if not self.exact and 2 * scale / operand.scale < min(int(self._fresh[0]), self.parameters.q[operand.level]):
            raise Misuse("its operand is a product that has not been rescaled")
        return Element(operand.level, operand.degree, scale, self.bounds.plain_product(operand.noise), _Unknown())

    def negate(self, operand: Element) -> Element:
        return replace(operand, public=False)

    def relinearize(self, operand: Element) -> Element:
        return operand if operand.degree == 1 else replace(operand, degree=1, noise=self._noise("relinearize", operand))

    def rotate(self, operand: Element) -> Element:
        self._require_linear(operand)
        return replace(operand, noise=self._noise("rotate", operand), public=False)

    def modreduce(self, operand: Element) -> Element:
        scale = self._over(operand.scale, self.parameters.q[operand.level])
        return Element(operand.level - 1, operand.degree, scale, self._noise("modreduce", operand), operand.free)

    def drop(self, operand: Element, level: int) -> Element:
        return replace(operand, level=min(operand.level, level))

    def bootstrap(self, operand: Element, level: int) -> Element:
        self._require_linear(operand)
        if self._fixed(operand).scale > 2 * self._fresh[0]:
            raise Misuse("its operand is a product that has not been rescaled")
        return Element(level, 1, self._fresh[0], operand.noise + Decimal(BOOTSTRAP_ERROR))

    def transform(self, operand: Element) -> Element:
        if self.exact:
            raise Misuse("a linear transform needs CKKS")
        return self.modreduce(self.mul_plain(self.rotate(operand)))

    def chebyshev(self, operand: Element, coefficients: Sequence[float]) -> Element:
        """Errors grow by the series' steepest slope. Each power adds a rounding, which weighs as its own slope does."""
        self._require_linear(operand)
        if self._fixed(operand).scale > 2 * self._fresh[0]:
            raise Misuse("its operand is a product that has not been rescaled")
        slope = np.abs(np.polynomial.Chebyshev(coefficients).deriv()(np.cos(np.linspace(0, np.pi, 1025)))).max()
        roundings = 1 + sum(abs(coefficient) * power for power, coefficient in enumerate(coefficients))
        noise = operand.noise * Decimal(slope) + self.bounds.rounding(1) * Decimal(roundings)
        levels = (len(coefficients) - 1).bit_length()
        return Element(operand.level - levels, 1, self._fresh[0], min(noise, _LOST) if noise.is_finite() else _LOST)

    def _require_linear(self, operand: Element) -> None:
        if operand.degree != 1:
            raise Misuse(f"it needs degree 1, and its operand has degree {operand.degree}")

    def _noise(self, role: str, operand: Element) -> Decimal:
        rescaled = self.exact or math.log2(operand.scale) < 1.5 * self.parameters.log_scale
        return self.bounds.after(role, [operand.noise], operand.level, operand.degree, rescaled)

    def _matching_factors(self, ratio: int) -> tuple[int, int]:
        """What two terms are multiplied by to give them one scale: the least pair along Euclid's algorithm."""
        previous, current, pairs = (self.t, 0), (ratio, 1), []
        while current[0]:
            pairs.append(current)
            quotient = previous[0] // current[0]
            previous, current = current, (previous[0] % current[0], previous[1] - quotient * current[1])
        return min(pairs, key=lambda pair: pair[0] + abs(pair[1]))
