"""Why the ring is no smaller."""

import math
from dataclasses import replace

from heirlog.targets.parameters import SchemeParameters
from heirlog.targets.primes import MAX_SPECIAL_BITS
from heirlog.targets.security import BOOTSTRAPPING_LOG_N, LARGEST_LOG_N, SECURE_BITS

_SPECIAL_OVER_LARGEST_PRIME = 1


def smaller_ring(chosen: SchemeParameters, slots: int, rotates: bool, bootstraps: bool) -> str:
    """What would have to go for a ring of half the size."""
    half, limit = chosen.ring_size // 2, SECURE_BITS.get(chosen.log_n - 1)
    if limit is None:
        return "no smaller ring is secure" if chosen.log_n <= LARGEST_LOG_N else "the slots need this ring"
    obstacles = []
    if bootstraps and chosen.log_n <= BOOTSTRAPPING_LOG_N:
        obstacles.append(f"the bootstraps, which are secure only from ring size {1 << BOOTSTRAPPING_LOG_N}")
    elif bootstraps and not (halved := replace(chosen, log_n=chosen.log_n - 1).rings(bootstraps)[1]).is_secure:
        obstacles.append(f"{math.ceil(halved.bits - limit)} of the {math.ceil(halved.bits)} bits for bootstrapping")
    if slots > (room := half if chosen.plaintext_modulus and not rotates else half // 2):
        obstacles.append(f"{slots - room} of the {slots} slots")
    bits = [math.log2(prime) for prime in chosen.q]
    # Noise that a smaller P adds stays in a CKKS result, and under the other schemes needs a longer chain.
    special = min(max(bits) + _SPECIAL_OVER_LARGEST_PRIME, MAX_SPECIAL_BITS)
    if (excess := sum(bits) + special - limit) > 0:
        needed = f"{math.ceil(excess)} of the {math.ceil(sum(bits) + special)} bits of Q and one key-switching prime"
        obstacles.append(needed + _ways(chosen, bits, excess))
    if not obstacles:
        return f"ring size {half} has room for this chain, with {int(limit - sum(bits))} bits for key switching"
    return f"for ring size {half}, these would have to go: {'; '.join(obstacles)}"


def _ways(chosen: SchemeParameters, bits: list[float], excess: float) -> str:
    ways = []
    if levels := next((count for count in range(1, len(bits)) if sum(bits[-count:]) >= excess), 0):
        ways.append(f"{levels} level{'s' if levels > 1 else ''}")
    if (less := math.ceil(excess / (len(bits) + 1))) <= chosen.log_scale - 20:
        ways.append(f"{less} bits of the scale's {chosen.log_scale}")
    return f" ({' or '.join(ways)})" if ways else ""
