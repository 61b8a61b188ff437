"""The parameters of a compiled program, as JSON data and as lines for a person. docs/parameters.md has the keys."""

import math
from collections.abc import Mapping
from typing import Any

from heirlog.backends.lattigo.baseline import HeirsGo
from heirlog.backends.lattigo.emitted import Go
from heirlog.backends.lattigo.sizes import file_bytes
from heirlog.backends.lattigo.trace import Trace
from heirlog.explain.ring import smaller_ring
from heirlog.support.units import byte_size
from heirlog.targets.parameters import SchemeParameters
from heirlog.targets.security import Ring


def security(rings: list[Ring]) -> dict[str, Any]:
    listed = [
        {"purpose": ring.purpose, "modulus_bits": math.ceil(round(ring.bits, 3)), "allowed_bits": ring.limit}
        for ring in rings
    ]
    return {"meets_128_bits": all(ring.is_secure for ring in rings), "rings": listed}


def of_parameters(chosen: SchemeParameters, slots: int, rotates: bool, bootstraps: bool) -> dict[str, Any]:
    return {
        **chosen.summary(),
        "security": security(chosen.rings(bootstraps)),
        "largest_result": chosen.largest_result(),
        "smaller_ring": smaller_ring(chosen, slots, rotates, bootstraps),
    }


def of_go(go: Go | HeirsGo, trace: Trace, slots: int) -> dict[str, Any]:
    chosen, left = go.parameters, None if trace.bits_left is None else round(trace.bits_left, 1)
    return {
        **of_parameters(chosen, slots, bool(go.rotation_keys), go.bootstraps),
        "security": security(go.rings),
        "largest_result": chosen.largest_result(trace.result_level),
        "key_bytes": go.key_bytes,
        **({"file_bytes": file_bytes(go)} if isinstance(go, Go) else {}),
        "least_noise_budget_bits" if chosen.plaintext_modulus else "estimated_precision_bits": left,
    }


def summarise(data: Mapping[str, Any]) -> list[str]:
    q, p = (" + ".join(map(str, data[key])) for key in ("prime_bits", "special_prime_bits"))
    encoding = (
        f"scale 2^{data['scale_bits']}" if data["scale_bits"] else f"plaintext modulus {data['plaintext_modulus']}"
    )
    used = [
        f"{ring['modulus_bits']} of the {ring['allowed_bits']} bits of modulus allowed for {ring['purpose']}"
        for ring in data["security"]["rings"]
    ]
    room = [f"the primes hold results up to {data['largest_result']:.6g} in size"]
    if (bits := data.get("least_noise_budget_bits")) is not None:
        room.append(f"at least {bits} bits of noise budget are left")
    kind = " (conjugate-invariant)" * (data.get("ring_type") == "conjugate-invariant")
    lines = [
        f"parameters: ring size {data['ring_size']}{kind}, {encoding}, Q of {q} bits, P of {p or 0}",
        f"security: {'' if data['security']['meets_128_bits'] else 'below '}128 bits, with {', '.join(used)}",
        f"room: {'; '.join(room)}",
    ]
    if bootstrap := data.get("bootstrap"):
        lines.insert(1, f"each bootstrap: {bootstrap['slots']} slots, at ring size {bootstrap['ring_size']}")
    if sizes := [f"{byte_size(size)} for {use}" for use, size in data.get("key_bytes", {}).items() if size]:
        lines.append(f"keys: {', '.join(sizes)}")
    if files := data.get("file_bytes"):
        keys, request, response = (byte_size(files[name]) for name in ("public_keys", "request", "response"))
        lines.append(f"sent: {keys} once for all public keys, then {request} a request and {response} a response")
    return [*lines, f"a smaller ring: {data['smaller_ring']}"]
