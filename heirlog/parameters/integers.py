"""BGV and BFV parameters. Time depends only on the numbers of primes, so their sizes are spent on noise budget."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from decimal import Decimal

from heirlog.analysis.executions import Count
from heirlog.analysis.noise_bounds import Bounds, Parameters, bounds_for, lattigo_model
from heirlog.analysis.propagation import LARGEST, Propagation
from heirlog.parameters.circuit import Circuit
from heirlog.parameters.demands import LEAST_BITS_OVER_RING, Choice, Demands
from heirlog.solvers.sharing import share_out
from heirlog.targets import Target
from heirlog.targets.parameters import SchemeParameters
from heirlog.targets.prices import Prices
from heirlog.targets.primes import MAX_PRIME_BITS, just_below, primes_above, primes_below
from heirlog.targets.security import LARGEST_LOG_N, Ring

_HOPELESS_BITS_PER_PRIME = 4
_LEAST_BITS_ON_SEAL = 30
# A BFV product extends Q's basis, which Lattigo's ring/basis_extension.go does in arrays of this length.
_MOST_BFV_PRIMES = 32
# HEIR keeps a BGV scale, which is a residue modulo t, in 32 signed bits.
_LARGEST_MODULUS = {"bgv": 2_100_000_000, "bfv": 1 << MAX_PRIME_BITS - 2}


def choose(circuit: Circuit, demands: Demands, target: Target, margin: float) -> Choice | None:
    """The cheapest ring and numbers of primes that can leave every ciphertext `margin` bits of noise budget."""
    options = []
    # A rotation goes round half the slots.
    for log_n in filter(demands.rings.__contains__, demands.log_sizes(rows=2 if circuit.has("rotate") else 1)):
        modulus = _plaintext_modulus(demands, log_n)
        needed = demands.slots * (2 if circuit.has("rotate") else 1)
        # HEIR reads no plaintext type whose modulus is not 1 modulo the ring size.
        if SchemeParameters(log_n, (), (), modulus).slots < needed or (modulus - 1) % (1 << log_n):
            continue
        sizer = _Sizer(circuit, demands, log_n, modulus, margin)
        for primes in sizer.chain_lengths():
            work = sizer.at_length(primes).work
            for count in demands.special_counts(primes):
                options.append((Prices(target, 1 << log_n, count).total(work), log_n, primes, count, sizer))
    for time, _, primes, count, sizer in sorted(options, key=lambda option: option[:4]):
        if found := sizer.fitted(primes, count):
            return Choice(found, float(time), (primes - circuit.top - 1) * demands.on_seal)
    return None


def _plaintext_modulus(demands: Demands, log_n: int) -> int:
    needed = min(2 * math.ceil(demands.largest), _LARGEST_MODULUS[demands.scheme])
    if "plaintext-modulus" in demands.fixed or needed < demands.plaintext_modulus:
        return demands.plaintext_modulus
    return next(primes_above(needed, 2 << min(log_n, LARGEST_LOG_N)))


def _noise(circuit: Circuit, bounds: Bounds) -> list[Decimal]:
    return [min(bound, LARGEST) for bound in Propagation(circuit.nodes, circuit.repeats, bounds).worst]


def _log2(number: Decimal) -> float:
    return float(number.ln()) / math.log(2)


class _Sizer:
    """Sizes the primes of one ring."""

    def __init__(self, circuit: Circuit, demands: Demands, log_n: int, modulus: int, margin: float) -> None:
        self._circuit, self._scheme, self._margin = circuit, demands.scheme, margin
        self._ring, self._limit = SchemeParameters(log_n, (), (), modulus), Ring("evaluation", log_n, 0).limit
        self._least, self._on_seal = log_n + LEAST_BITS_OVER_RING, demands.on_seal
        self._given = demands.bfv_bits if "bfv-mod-bits" in demands.fixed and self._scheme == "bfv" else 0
        self._needs = self._needed_bits()

    def at_length(self, primes: int) -> Circuit:
        """Under Lattigo's BFV every op has all the primes. On SEAL, spare primes lie below the levels."""
        if self._scheme != "bfv" and not self._on_seal:
            return self._circuit
        spare = primes - 1 - self._circuit.top

        def moved(level: int) -> int:
            return level + spare if self._on_seal else primes - 1

        work: dict[tuple[str, int, int], Count] = defaultdict(int)
        for (row, level, degree), runs in self._circuit.work.items():
            work[row, moved(level), degree] += runs
        nodes = [node._replace(level=moved(node.level), drop=node.drop * self._on_seal) for node in self._circuit.nodes]
        return Circuit(nodes, work, self._circuit.repeats)

    def _bounds(self, q: Sequence[float], p: Sequence[float]) -> Bounds:
        size, modulus = self._ring.ring_size, self._ring.plaintext_modulus
        return bounds_for(Parameters(self._scheme, size, tuple(q), modulus, 0, tuple(p), cautious=self._on_seal))

    def _needed_bits(self) -> list[float]:
        """A first guess: each prime just divides the noise back to a rounding's, and P is as large as can be."""
        circuit = self.at_length(self._circuit.top + 1 if self._on_seal else 1)
        bounds = self._bounds([MAX_PRIME_BITS] * (circuit.top + 1), [2 * MAX_PRIME_BITS])
        noise, needs = _noise(circuit, bounds), [0.0] * (circuit.top + 1)
        for node in circuit.nodes:
            if node.role == "modreduce":
                needs[node.level] = max(needs[node.level], _log2(noise[node.operands[0]] / bounds.rounding(1)))
        last = max((bound for bound, node in zip(noise, circuit.nodes, strict=True) if not node.level), default=0)
        needs[0] = _log2(2 * bounds.t * max(last, bounds.rounding(1))) + self._margin
        return needs

    def chain_lengths(self) -> Iterator[int]:
        if self._on_seal:
            yield from range(self._circuit.top + 1, self._limit // _LEAST_BITS_ON_SEAL)
        elif self._scheme != "bfv":
            yield self._circuit.top + 1
        elif self._needs[0] + self._least <= self._limit:
            fewest = math.ceil(self._needs[0] / (self._given or MAX_PRIME_BITS))
            yield from range(fewest, min(fewest + 2, _MOST_BFV_PRIMES) + 1)

    def _budget(self, circuit: Circuit, bounds: Bounds) -> float:
        """A little less than the least that any level has left, so that a gain at any level shows."""
        largest: dict[int, Decimal] = {}
        for bound, node in zip(_noise(circuit, bounds), circuit.nodes, strict=True):
            level = max(node.level - (node.role == "modreduce"), 0)
            largest[level] = max(bound, largest.get(level, bound))
        used = sum((bound / bounds.capacity(level) for level, bound in largest.items()), Decimal("1e-99"))
        return -_log2(used)

    def fitted(self, primes: int, count: int) -> SchemeParameters | None:
        circuit, bfv = self.at_length(primes), self._scheme == "bfv"
        if self._on_seal:  # It matches scales, at a cost in noise, unless every prime has room to be 1 modulo t.
            size = min(MAX_PRIME_BITS, self._limit // (primes + 1))
            fits = self._budget(circuit, self._bounds([size] * primes, ())) >= self._margin
            return self._with_primes([size] * primes, [size]) if fits else None
        if sum(self._needs) - _HOPELESS_BITS_PER_PRIME * primes + count * self._least > self._limit:
            return None
        # The sizes are those of P's primes, then of Q's: under BFV one for all.
        first = max(self._least, self._ring.plaintext_modulus.bit_length() + 1)
        ranges = [range(least, MAX_PRIME_BITS + 1) for least in (self._least, first, *[self._least] * (primes - 1))]
        if bfv:
            ranges = [ranges[0], range(self._given, self._given + 1) if self._given else ranges[1]]
        weights, start = ([count, primes], [self._needs[0] / primes]) if bfv else ([count, *[1] * primes], self._needs)

        def expanded(sizes: Sequence[int]) -> tuple[list[int], list[int]]:
            return list(sizes[1:]) * (primes if bfv else 1), [sizes[0]] * count

        def budget(sizes: Sequence[int]) -> float:
            return self._budget(circuit, self._bounds(*expanded(sizes)))

        sizes = share_out(self._limit, ranges, weights, [max(start), *start], budget)
        chosen = sizes and self._with_primes(*expanded(sizes))
        if not chosen or self._budget(circuit, bounds_for(lattigo_model(self._scheme, chosen))) < self._margin:
            return None
        return chosen

    def _with_primes(self, q: list[int], p: list[int]) -> SchemeParameters | None:
        log_n, modulus = self._ring.log_n, self._ring.plaintext_modulus
        primes = list(just_below(q + p, log_n, [modulus]))
        if not primes or primes[0] <= modulus:
            return None
        if self._scheme == "bfv" and not self._on_seal:
            primes[0] = _unscaling_prime(primes, len(q), self._ring) or primes[0]
        return replace(self._ring, q=tuple(primes[: len(q)]), p=tuple(primes[len(q) :]))


def _unscaling_prime(primes: Sequence[int], length: int, ring: SchemeParameters) -> int | None:
    """A first prime, nearly as large, that makes Q equal -1 modulo t.

    Lattigo divides the scale of a BFV product by -Q, and pays in noise to add two terms of different scales.
    """
    modulus, step = ring.plaintext_modulus, 2 * ring.ring_size
    if math.gcd(modulus, step * math.prod(primes)) != 1:
        return None
    wanted = -pow(math.prod(primes[1:length]), -1, modulus)
    residue = 1 + step * ((wanted - 1) * pow(step, -1, modulus) % modulus)
    found = next(primes_below(primes[0], step * modulus, primes[1:], residue), 0)
    return found if found > primes[0] // 2 else None
