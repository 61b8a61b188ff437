"""CKKS parameters. No source of error may be more than twice what it is under the parameters that HEIR would choose.

To first order the error of a result is linear in those sources, so that it too is at most a bit larger.
HEIR chooses none for SEAL, which gets the largest scale that fits the cheapest ring.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from heirlog.analysis.noise_bounds import BOOTSTRAP_ERROR, DIGIT_OVER_ROUNDING, digit_ratios
from heirlog.parameters.circuit import Circuit
from heirlog.parameters.demands import LEAST_BITS_OVER_RING, Choice, Demands
from heirlog.targets import Target
from heirlog.targets.bootstraps import Bootstrap
from heirlog.targets.parameters import SchemeParameters
from heirlog.targets.prices import Prices
from heirlog.targets.primes import MAX_PRIME_BITS, MAX_SPECIAL_BITS, just_below, primes_above, primes_below
from heirlog.targets.security import BOOTSTRAPPING_LOG_N, LARGEST_LOG_N, Ring

_ALLOWED_GROWTH = 2
_MOST_EXTRA_SCALE = 10
_LEAST_SPARE_BITS = 25
_PRIME_EXCESS = 0.002  # bits by which a prime may lie above the scale


def longest_chain(demands: Demands, bootstraps: bool) -> int:
    """The most levels that any ring carries securely. With bootstraps, the most in the smallest ring that has them.

    A longer chain would double that ring and so every key, of which a bootstrap has dozens.
    """
    scale = demands.scale_bits

    def fits(levels: int) -> bool:
        bits = [*bottom_bits(demands, scale), *[scale + _PRIME_EXCESS] * levels]
        if bootstraps:
            return all(
                ring.is_secure for ring in Bootstrap.full(BOOTSTRAPPING_LOG_N).rings(BOOTSTRAPPING_LOG_N, bits, scale)
            )
        return Ring("evaluation", LARGEST_LOG_N, sum(bits) + MAX_SPECIAL_BITS).is_secure

    return max(filter(fits, range(100)), default=0)


def choose(circuit: Circuit, demands: Demands, target: Target) -> Choice | None:
    """Every ring and number of key-switching primes is priced, and the cheapest that can be made to fit is taken."""
    spare, allowed = len(bottom_bits(demands, demands.scale_bits)) - 1, _Allowance(circuit, demands)
    work = {(row, level + spare, degree): runs for (row, level, degree), runs in circuit.work.items()}
    counts = demands.special_counts(circuit.top + spare + 1)
    options = [(ring, count) for ring in rings(demands, circuit.has("bootstrap")) for count in counts]
    times = [Prices(target, ring.ring_size, count, ring.bootstrap).total(work) for ring, count in options]
    for time, (ring, count) in sorted(zip(times, options, strict=True), key=lambda priced: priced[0]):
        for scale in _scales(demands, ring.log_n):
            found = fitted(circuit, demands, ring, count, scale)
            if found and (demands.on_seal or allowed.admits(found)):
                return Choice(found, float(time), len(found.q) - circuit.top - 1)
    return None


def rings(demands: Demands, bootstraps: bool) -> Iterator[SchemeParameters]:
    """With no primes yet, the smallest first. The conjugate-invariant ring has more noise, so it must save a size."""
    standard = demands.log_sizes(rows=2)
    for log_n in filter(demands.rings.__contains__, range(demands.log_sizes(rows=1)[0], standard.stop)):
        ring = SchemeParameters(log_n, (), (), conjugate_invariant=log_n not in standard)
        if not (demands.own_go and bootstraps):
            yield from [ring] * (demands.own_go or log_n in standard)
        elif log_n in standard:
            for large in range(max(log_n, BOOTSTRAPPING_LOG_N), standard.stop):
                yield replace(ring, bootstrap=Bootstrap.of(large, demands.slots))


def _scales(demands: Demands, log_n: int) -> Iterator[int]:
    """HEIR's first. A bit less may save a ring, and more makes up for a larger ring or a long chain."""
    yield (usual := demands.scale_bits)
    if demands.on_seal:  # A run measures its own error, and past ring size 16384 there is no other to turn to.
        yield from range(usual - 1, 39 if log_n <= 14 else 29, -1)
    elif "scaling-mod-bits" not in demands.fixed and "first-mod-bits" not in demands.fixed:
        yield usual - 1
        yield from range(usual + 1, usual + _MOST_EXTRA_SCALE + 1)


def bottom_bits(demands: Demands, scale: int) -> list[int]:
    """The bits of the primes that hold the results."""
    if "first-mod-bits" in demands.fixed:
        return [demands.first_bits]
    usual = min(demands.headroom_bits, MAX_PRIME_BITS - demands.scale_bits)
    room = max(demands.first_bits - demands.scale_bits, usual)
    # One bit for the sign, and a little for the noise and for primes that are just below their size.
    total = scale + max(room, math.ceil(math.log2(max(demands.largest, 1)) + 1.01))
    count = -(-total // MAX_PRIME_BITS)
    return (
        [total]
        if count == 1
        else [*[MAX_PRIME_BITS] * (count - 1), max(total - MAX_PRIME_BITS * (count - 1), _LEAST_SPARE_BITS)]
    )


def fitted(
    circuit: Circuit, demands: Demands, ring: SchemeParameters, count: int, scale: int
) -> SchemeParameters | None:
    """A chain for this scale, with as much for P as the ring's security leaves."""
    sizes, limit = bottom_bits(demands, scale), Ring("evaluation", ring.log_n, 0).limit
    # The primes must suit the standard ring that holds this one.
    log_n = (ring.bootstrap or ring).log_n + ring.conjugate_invariant
    least = max(sizes) if demands.on_seal else log_n + LEAST_BITS_OVER_RING
    if sum(sizes) + scale * circuit.top + count * least > limit or len(sizes) > len(
        bottom_bits(demands, demands.scale_bits)
    ):
        return None
    if not (bottom := just_below(sizes, log_n)):
        return None
    if (asked := (scale, log_n, *bottom)) not in circuit.chains:
        circuit.chains[asked] = _steady_primes(circuit, scale, log_n, bottom)
    q = (*bottom, *circuit.chains[asked])
    bits = least if demands.on_seal else min(MAX_SPECIAL_BITS, int(limit - sum(map(math.log2, q))) // count)
    chosen = replace(ring, q=q, p=just_below([bits] * count, log_n, q), log_scale=scale)
    secure = all(each.is_secure for each in chosen.rings(circuit.has("bootstrap")))
    return chosen if chosen.p and secure else None


def _steady_primes(circuit: Circuit, scale: int, log_n: int, taken: Sequence[int]) -> list[int]:
    """From level 1 up. Each is the nearest to the scale of what it divides, lest scales drift away by squaring."""
    primes = [1 << scale] * circuit.top
    for level in range(circuit.top, 0, -1):
        deviations = _deviations(circuit, primes, scale)[0]
        rescaled = (deviations[n.operands[0]] for n in circuit.nodes if (n.role, n.level) == ("modreduce", level))
        divided = [part for part in rescaled if part is not None]
        middle = (min(divided, default=0) + max(divided, default=0)) / 2
        wanted, used = round(2**scale * math.exp(max(min(middle, 0.1), -0.1))), {*taken, *primes}
        above = next(primes_above(wanted, 2 << log_n, used))
        below = next(primes_below(wanted, 2 << log_n, used), above)
        primes[level - 1] = min(above, below, key=lambda prime: abs(prime - wanted))
    return primes


def _deviations(circuit: Circuit, primes: Sequence[int], scale: int) -> tuple[list[float | None], float]:
    """By what part each node's scale is off its power of two, and the most by which two terms of a sum disagree.

    It is None after a plaintext product, whose plaintext is encoded so that it has the scale that it meets.
    """
    found, drift = list[float | None](), 0.0
    for role, operands, level, *_ in circuit.nodes:
        given = [part for operand in operands if (part := found[operand]) is not None]
        given += [0.0] * (role == "bootstrap" or not operands)
        if role in ("add", "sub", "bootstrap") and given:
            drift = max(drift, max(given) - min(given))
        if role in ("mul", "chebyshev", "bootstrap"):
            found.append(sum(given) * (role == "mul"))
        elif role in ("mul_plain", "adjust_scale", "transform") or not given:
            found.append(None)
        else:  # A sum takes the larger scale.
            found.append(max(given) - (math.log(primes[level - 1] / 2**scale) if role == "modreduce" and level else 0))
    return found, drift


def heirs_choice(demands: Demands, levels: int) -> SchemeParameters:
    """HEIR's rule: up to three digits, enough 60-bit primes in P for one, and then the ring."""
    chain = demands.first_bits + levels * demands.scale_bits
    count = math.ceil(chain / (1 + (levels > 0) + (levels > 3)) / 60)
    sizes = demands.log_sizes(rows=2)
    # HEIR bootstraps long before a chain needs a larger ring, whose errors are therefore no allowance for ours.
    sizes = range(sizes[0], max(sizes[0], BOOTSTRAPPING_LOG_N) + 1)
    log_n = next((n for n in sizes if Ring("evaluation", n, chain + 60 * count).is_secure), sizes[-1])
    above, below = (search(1 << demands.scale_bits, 2 << log_n) for search in (primes_above, primes_below))
    downward = [next(below, 0) or next(above) if index % 2 else next(above) for index in range(levels)]
    q = (1 << demands.first_bits, *reversed(downward))
    return SchemeParameters(log_n, q, (1 << 60,) * count, log_scale=demands.scale_bits)


class _Allowance:
    """HEIR's management often takes one level more than ours, so its errors are the lesser of those two choices'."""

    def __init__(self, circuit: Circuit, demands: Demands) -> None:
        self._circuit, self._switches = circuit, key_switches(circuit)
        heirs = [heirs_choice(demands, circuit.top + extra) for extra in (0, 1)]
        errors = [self._errors(replace(each, q=each.q[: circuit.top + 1])) for each in heirs]
        self._errors_of_heir = list(map(min, *errors))
        drift = _deviations(circuit, heirs[0].q[1:], demands.scale_bits)[1]
        if circuit.top > demands.heirs_budget:  # HEIR would bootstrap, and have that error in place of a long drift
            drift = min(drift, BOOTSTRAP_ERROR / _ALLOWED_GROWTH)
        self._drift_of_heir = max(drift, heirs[0].ring_size / 2**demands.scale_bits)

    def _errors(self, chosen: SchemeParameters) -> list[float]:
        """In proportion to the errors of encoding, of a rounding, and of each kind of key switch."""
        spare, rounding = len(chosen.q) - self._circuit.top - 1, math.sqrt(chosen.noisy_ring_size)
        q, p = ([math.log2(prime) for prime in primes] for primes in (chosen.q, chosen.p))
        errors = [1, rounding]
        for level, raised in self._switches:
            digits = math.hypot(*digit_ratios(q[: level + spare + 1], p)) / 2 ** (chosen.log_scale * raised)
            errors.append(rounding * math.hypot(1, DIGIT_OVER_ROUNDING * digits))
        return [error / 2**chosen.log_scale for error in errors]

    def admits(self, chosen: SchemeParameters) -> bool:
        primes = chosen.q[len(chosen.q) - self._circuit.top :]
        errors = [*self._errors(chosen), _deviations(self._circuit, primes, chosen.log_scale)[1]]
        pairs = zip(errors, [*self._errors_of_heir, self._drift_of_heir], strict=True)
        return all(ours <= _ALLOWED_GROWTH * heirs for ours, heirs in pairs)


def key_switches(circuit: Circuit) -> list[tuple[int, bool]]:
    """The level of each, and whether it acts on a product, whose rescale divides its noise."""
    raised, found = list[bool](), set[tuple[int, bool]]()
    for role, operands, level, *_ in circuit.nodes:
        inherited = bool(operands) and all(raised[operand] for operand in operands)
        raised.append(role in ("mul", "mul_plain", "adjust_scale") or (inherited and role != "modreduce"))
        if role in ("relinearize", "rotate", "transform", "chebyshev"):
            found.add((level, inherited or role == "chebyshev"))
    return sorted(found)
