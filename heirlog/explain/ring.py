"""Why the ring is no smaller."""

import math
from dataclasses import replace

from heirlog.targets.bootstraps import RETURN_SPECIAL_PRIMES
from heirlog.targets.parameters import SchemeParameters
from heirlog.targets.primes import MAX_SPECIAL_BITS
from heirlog.targets.security import BOOTSTRAPPING_LOG_N, LARGEST_LOG_N, SECURE_BITS

_SPECIAL_OVER_LARGEST_PRIME = 1


def smaller_ring(chosen: SchemeParameters, slots: int, rotates: bool, bootstraps: bool) -> str:
    """What a ring of half the size would need."""
    half, limit = chosen.ring_size // 2, SECURE_BITS.get(chosen.log_n - 1)
    if limit is None:
        return "no smaller ring is secure" if chosen.log_n <= LARGEST_LOG_N else "the slots need this ring"
    obstacles = []
    shares_ring = bootstraps and not (chosen.bootstrap and chosen.bootstrap.log_n >= BOOTSTRAPPING_LOG_N)
    if shares_ring and chosen.log_n <= BOOTSTRAPPING_LOG_N:
        obstacles.append(f"no bootstraps, which are secure only from ring size {1 << BOOTSTRAPPING_LOG_N}")
    elif shares_ring and not (halved := replace(chosen, log_n=chosen.log_n - 1).rings(bootstraps)[1]).is_secure:
        obstacles.append(f"{math.ceil(halved.bits - limit)} fewer bits of modulus for bootstrapping")
    fills_ring = chosen.conjugate_invariant or (chosen.plaintext_modulus and not rotates)
    if slots > (room := half if fills_ring else half // 2):
        obstacles.append(f"{room} slots in place of {slots}")
    bits = [math.log2(prime) for prime in chosen.q]
    # Noise that a smaller P adds stays in a CKKS result, and under the other schemes needs a longer chain.
    special = min(max(bits) + _SPECIAL_OVER_LARGEST_PRIME, MAX_SPECIAL_BITS)
    if bootstraps and not shares_ring:  # The key back from the bootstrap's ring must fit.
        special = RETURN_SPECIAL_PRIMES * MAX_SPECIAL_BITS
    if (excess := sum(bits) + special - limit) > 0:
        obstacles.append(f"{math.ceil(excess)} fewer bits of modulus{_ways(chosen, bits, excess)}")
    if not obstacles:
        return f"ring size {half} has room for this chain, with {int(limit - sum(bits))} bits for key switching"
    return f"ring size {half} would need {', and '.join(obstacles)}"


def _ways(chosen: SchemeParameters, bits: list[float], excess: float) -> str:
    ways = []
    if levels := next((count for count in range(1, len(bits)) if sum(bits[-count:]) >= excess), 0):
        ways.append(f"{levels} level{'s' if levels > 1 else ''} fewer")
    if (less := math.ceil(excess / (len(bits) + 1))) <= chosen.log_scale - 20:
        ways.append(f"a scale of 2^{chosen.log_scale - less}")
    return f" ({', or '.join(ways)})" if ways else ""
