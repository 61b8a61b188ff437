"""A target's measured costs, carried over to any ring, chain and number of key-switching primes."""

from collections.abc import Callable, Mapping
from fractions import Fraction
from functools import cache

from heirlog.targets import DEFAULT_RING_SIZE, Target
from heirlog.targets.bootstraps import Bootstrap, bootstrapping_primes
from heirlog.targets.parameters import SchemeParameters

MEASURED_SPECIAL_PRIMES = 2
_RELINEARIZATIONS_PER_BOOTSTRAP = 170
Work = Mapping[tuple[str, int, int], int | Fraction]
"""How often a program does what a row prices, by row, level and degree."""


# The three parts of a key switch, in number-theoretic transforms, for q primes of Q and p of P. The fractions are
# fitted to Lattigo 6.1.0 for q up to 16 and p up to 5, where they give each op's time to within a quarter.
def _digits(q: int, p: int) -> int:
    return -(-q // p) * (q + p)


def _decomposition(q: int, p: int) -> float:
    """Lattigo extends a digit of one prime coefficient by coefficient, which is slower than its code for several."""
    single = q if p == 1 else int(q % p == 1)
    return _digits(q, p) + 0.4 * single * (q + p) + (q * max(q, p) / 7 if p > 1 else 0)


def _inner_product(q: int, p: int) -> float:
    return _digits(q, p) / 6 + (q + p) / 2


def _division(q: int, p: int) -> float:
    return 2 * (q + p) + q * p / 5


def _key_switch(q: int, p: int) -> float:
    return _decomposition(q, p) + _inner_product(q, p) + _division(q, p)


# Our Go runtime's parts, in the same unit. A product of two limbs takes about a tenth of a transform.
def _lift(primes: int) -> float:
    return primes + 0.05 * primes * (primes + 1) - 0.05


def _limb(primes: int) -> float:
    return 1.05 + 0.1 * primes


def _own_digits(q: int, p: int) -> float:
    return sum(_lift(size) + (q + p - size) * _limb(size) for size in (min(p, q - start) for start in range(0, q, p)))


SHAPES: dict[str, Callable[[int, int], float]] = {
    "relinearize": _key_switch,
    "rotate": _key_switch,
    "digits": _own_digits,
    "key_product": lambda q, p: 0.3 * _digits(q, p) + 0.25 * (q + p),
    "division": lambda q, p: 2 * (_lift(p) + q * (_limb(p) + 0.2)),
    "rescale": lambda q, p: 2 * (_lift(1) + (q - 1) * (_limb(1) + 0.2)),
    "term": lambda q, p: 0.2 * q,
    "wide_term": lambda q, p: 0.2 * (q + p),
    "hoisted_rotate": lambda q, p: _inner_product(q, p) + _division(q, p),
    "linear_transform": lambda q, p: _decomposition(q, p) + _division(q, p),
    "baby_step": _inner_product,
    "giant_step": lambda q, p: _key_switch(q, p) - _division(q, p) / 2,
    "diagonal": lambda q, p: (q + p) / 6,
    "chebyshev": lambda q, p: _key_switch(q, p) + 3 * q,
    "bootstrap": lambda q, p: _RELINEARIZATIONS_PER_BOOTSTRAP * _key_switch(*bootstrapping_primes(q)) / 5,
}
"""How the time of each of these rows depends on the numbers of primes."""


class Prices:
    """A row that the target has not measured is priced from its rotations."""

    def __init__(
        self,
        target: Target,
        ring_size: int = DEFAULT_RING_SIZE,
        special: int = MEASURED_SPECIAL_PRIMES,
        bootstrap: Bootstrap | None = None,
    ) -> None:
        self.target, self.ring_size, self._special = target.at_ring(ring_size), ring_size, special
        self._bootstrap = bootstrap and (Prices(target, 1 << bootstrap.log_n), bootstrap.time_share)
        self.cost = cache(self._cost)

    @classmethod
    def under(cls, target: Target, parameters: SchemeParameters) -> "Prices":
        return cls(target, parameters.ring_size, len(parameters.p) or 1, parameters.bootstrap)

    def _cost(self, row: str, level: int, degree: int = 1) -> int:
        """Microseconds. A bootstrap's level is that of its result."""
        if row == "bootstrap" and self._bootstrap:  # The row is for all slots of the program's own ring.
            in_its_ring, share = self._bootstrap
            return round(in_its_ring.cost(row, level) * share)
        if row not in SHAPES:
            return self.target.cost("mul" if row == "product" and row not in self.target.costs else row, level, degree)
        like = row if row in self.target.costs else "rotate"
        last = len(self.target.costs.get(like, (0,))) - 1
        measured = last if row == "bootstrap" else min(max(level, 0), last)
        factor = SHAPES[row](max(level, 0) + 1, self._special) / SHAPES[like](measured + 1, MEASURED_SPECIAL_PRIMES)
        return round(self.target.cost(like, measured, degree) * factor)

    def total(self, work: Work) -> int | Fraction:
        return sum(runs * self.cost(*key) for key, runs in work.items())
