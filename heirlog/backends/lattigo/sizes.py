"""The sizes of the files that go/wire writes. docs/go.md gives their format."""

from heirlog.backends.lattigo.emitted import Go

_FRAME, _SEED, _SCALE = 60 + 32, 32, 8


def file_bytes(go: Go) -> dict[str, int]:
    interface, size = go.interface, go.parameters.sent_bytes
    fresh = [
        (each.places.size // interface.slots, each.level) for each in interface.arguments if each.places is not None
    ]
    decrypting = max((each.level for each in interface.results), default=0)
    encrypting = max([decrypting, *(level for _, level in fresh)])
    bodies = {
        "secret_key": size(decrypting),
        "public_keys": _SEED + size(encrypting, special=1) + sum(go.key_bytes.values()),
        "request": sum(count * 2 * size(level) for count, level in fresh),
        "response": sum(each.ciphertexts * (_SCALE + 2 * size(each.level)) for each in interface.results),
    }
    return {name: _FRAME + body for name, body in bodies.items()}
