"""What the `lwe` type of a ciphertext or a plaintext claims."""

import re
from functools import lru_cache
from typing import NamedTuple

from heirlog.ir import attributes, types
from heirlog.ir.attributes import Malformed

_CIPHERTEXT, _PLAINTEXT = "!lwe.lwe_ciphertext<", "!lwe.lwe_plaintext<"
_ENCRYPTED = re.compile(r"!(?:\w+[.<][\w.]*ciphertext|tfhe_rust\w*\.e)")
_MODULUS = re.compile(r"mod_arith\.int<\s*(\d{1,400})\b")


class Encoded(NamedTuple):
    """A ciphertext, or at degree 0 a plaintext. `primes` are those left, from level 0 up.

    `scale` is a number of bits, or a residue if there is a `plaintext_modulus`. It is None until one is assigned.
    """

    degree: int
    primes: tuple[int, ...]
    scale: int | None
    plaintext_modulus: int
    chain: tuple[int, ...] = ()

    @property
    def level(self) -> int:
        return len(self.primes) - 1


def mentions_encrypted(text: str) -> bool:
    return _ENCRYPTED.search(text) is not None


@lru_cache(maxsize=1024)
def is_encrypted(type: str) -> bool:
    """Whether values of this type hold ciphertexts of a scheme or of a backend."""
    return mentions_encrypted(type)


@lru_cache(maxsize=1024)
def read_element(type: str) -> Encoded | None:
    """What an RLWE type, or a tensor of it, says. Its aliases must be written out."""
    text = types.element(type)
    if not text.startswith((_CIPHERTEXT, _PLAINTEXT)):
        return None
    try:
        items = [item.partition("=") for item in attributes.split(text[text.index("<") :])]
    except Malformed:
        return None
    fields = {key.strip(): content for key, _, content in items}
    plain, space = fields.get("plaintext_space", ""), fields.get("ciphertext_space", "")
    if not re.search(r"inverse_canonical_encoding|full_crt_packing_encoding", plain):
        return None
    assigned = re.search(r"scaling_factor\s*=\s*(\d{1,400})", plain)
    scale = int(assigned[1]) or None if assigned else None
    modulus = 0 if "inverse_canonical" in plain else sum(map(int, _MODULUS.findall(plain)[:1]))
    if "full_crt" in plain and modulus < 2:
        return None
    if text.startswith(_PLAINTEXT):
        return Encoded(0, (), scale, modulus)
    size, primes = re.search(r"\bsize\s*=\s*(\d{1,9})", space), tuple(map(int, _MODULUS.findall(space)))
    chain = tuple(map(int, re.findall(r"(\d{1,400})\s*:\s*i\d", fields.get("modulus_chain", ""))))
    degree = int(size[1]) - 1 if size else 1
    return Encoded(degree, primes, scale, modulus, chain) if degree > 0 and min(primes, default=0) > 1 else None
