"""What the user and the program ask of the parameters, and how a choice is written into a module."""

from collections.abc import Collection, Container, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from heirlog.ir import annotations
from heirlog.ir.core import Module
from heirlog.ir.rewriter import Rewriter
from heirlog.targets.parameters import SchemeParameters
from heirlog.targets.primes import MAX_PRIME_BITS
from heirlog.targets.security import LARGEST_LOG_N, SECURE_BITS

LEAST_BITS_OVER_RING = 7
"""A prime must be 1 modulo 2N, and with fewer bits than this above log N there are too few such."""
_MOST_SPECIAL_PRIMES = 8


@dataclass(frozen=True, kw_only=True)
class Demands:
    """The settings of HEIR's `generate-param`, of which the user gave those named in `fixed`.

    `largest` is the size of the largest result, for which room is made, and CKKS has `headroom_bits` in any case.
    A `sampled_size` takes the place of what intervals say of it. HEIR bootstraps past `heirs_budget`.
    The ring's log size is among `rings`. The library is Lattigo, unless `on_seal`: SEAL takes primes by their sizes,
    and has one key-switching prime, as large as the largest other. With `own_go` the parameters are not stated in an
    attribute, so the ring may be conjugate-invariant, or smaller than the bootstrap's.
    """

    scheme: str
    slots: int = 1024
    scale_bits: int = 45
    first_bits: int = 55
    plaintext_modulus: int = 65537
    bfv_bits: int = 60
    public_key: bool = True
    heirs_budget: int = 10
    fixed: Collection[str] = ()
    largest: float = 0
    sampled_size: float | None = None
    headroom_bits: int = 10
    rings: Container[int] = range(64)
    on_seal: bool = False
    own_go: bool = False

    @classmethod
    def read(cls, scheme: str, settings: Mapping[str, str], fixed: Collection[str]) -> "Demands":
        """From the options of HEIR's passes."""
        names = {
            "slots": "min-slot-count",
            "scale_bits": "scaling-mod-bits",
            "first_bits": "first-mod-bits",
            "plaintext_modulus": "plaintext-modulus",
            "bfv_bits": "mod-bits",
            "heirs_budget": "level-budget",
        }
        # HEIR takes 0 to mean that it is to choose.
        numbers = {field: int(text) for field, name in names.items() if (text := settings.get(name, "")).isdigit()}
        given: dict[str, Any] = {
            field: number for field, number in numbers.items() if number or field == "heirs_budget"
        }
        fixed = {name for name in fixed if settings.get(name) != "0"}
        public_key = settings.get("use-public-key") != "false"
        return cls(scheme=scheme, public_key=public_key, fixed=fixed, **given)

    @property
    def contradiction(self) -> str:
        """Why no primes can be as the user has set them, if so."""
        sizes = {"scaling-mod-bits": self.scale_bits, "first-mod-bits": self.first_bits, "bfv-mod-bits": self.bfv_bits}
        if name := next((name for name, bits in sizes.items() if bits > MAX_PRIME_BITS and name in self.fixed), ""):
            return f"{name} is {sizes[name]}, but a prime may have at most {MAX_PRIME_BITS} bits"
        if self.scheme == "ckks" and "first-mod-bits" in self.fixed and self.first_bits <= self.scale_bits + 1:
            return f"first-mod-bits is {self.first_bits}, which leaves no room above the scale's {self.scale_bits} bits"
        return ""

    def log_sizes(self, rows: int) -> range:
        """The rings that have room for so many times the slots."""
        least = max(min(SECURE_BITS), (rows * self.slots - 1).bit_length())
        return range(least, max(least, LARGEST_LOG_N) + 1)

    def special_counts(self, primes: int) -> range:
        """How many key-switching primes a chain of this length may have."""
        return range(1, min(primes, 1 if self.on_seal else _MOST_SPECIAL_PRIMES) + 1)


class Choice(NamedTuple):
    """`spare` primes at the bottom of the chain only hold large results: no op drops them, and HEIR is not told."""

    parameters: SchemeParameters
    microseconds: float
    spare: int = 0


def write_choice(module: Module, choice: Choice, demands: Demands) -> None:
    """Do what HEIR's `generate-param` would."""
    chosen, ckks = choice.parameters, demands.scheme == "ckks"
    fields = [f"logN = {chosen.log_n}", f"Q = {list(chosen.q[choice.spare :])}", f"P = {list(chosen.p)}"]
    fields.append(f"logDefaultScale = {chosen.log_scale}" if ckks else f"plaintextModulus = {chosen.plaintext_modulus}")
    fields += [*([] if demands.public_key else ["encryptionType = sk"]), "encryptionTechnique = extended"]
    dialect, rewriter = "ckks" if ckks else "bgv", Rewriter(module)
    holder = next(block.parent for block in module.containers() if f"scheme.{demands.scheme}" in block.parent.attrs)
    rewriter.modify(holder).attrs = {
        **holder.attrs,
        f"{dialect}.schemeParam": f"#{dialect}.scheme_param<{', '.join(fields)}>",
        "scheme.actual_slot_count": f"{chosen.slots} : i64",
        "scheme.requested_slot_count": f"{demands.slots} : i64",
    }
    for op in module.walk() if demands.scheme == "bfv" else ():
        annotations.set_every_level(rewriter.modify(op), len(chosen.q) - 1)
    rewriter.commit()
