"""Emitted C++ with the IR that it came from."""

from dataclasses import dataclass
from functools import cached_property

from heirlog.backends.openfhe.parameters import Settings
from heirlog.backends.openfhe.trace import Trace
from heirlog.heir.protocol import Protocol, ProtocolBuilder, no_entry
from heirlog.ir import attributes
from heirlog.ir.core import Module, Op
from heirlog.targets.parameters import SchemeParameters

GENERATE, CONFIGURE = "__generate_crypto_context", "__configure_crypto_context"
_CONTEXT_TYPES = ("!openfhe.crypto_context", "!openfhe.public_key", "!openfhe.private_key")


def generator(module: Module) -> Op | None:
    """The function that makes the context. HEIR writes one only if it finds an entry function."""
    return next((op for op in module.functions() if attributes.symbol_name(op).endswith(GENERATE)), None)


def rotation_keys(module: Module) -> list[int]:
    listed = (attributes.integers(op.props["indices"]) for op in module.walk() if op.name == "openfhe.gen_rotkey")
    return [shift for shifts in listed for shift in shifts]


def protocol_of(module: Module) -> Protocol:
    """The first call stands for making the context, the public key and the private key."""
    if not (generate := generator(module)):
        raise no_entry(module)
    entry = attributes.symbol_name(generate).removesuffix(GENERATE)
    return ProtocolBuilder(module, entry).build(generate, _CONTEXT_TYPES)


@dataclass(frozen=True)
class Cpp:
    """`module` is in HEIR's openfhe dialect, and `code` is its translation.

    OpenFHE draws its own primes, so `parameters` have primes of the right sizes. Those that no product uses up are
    taken together as the first, so that `largest_result()` is the room for a result. A program with nothing to
    encrypt has no `settings` and no `trace`, and nor has HEIR's own where it cannot be followed.
    """

    module: Module
    code: str
    parameters: SchemeParameters
    settings: Settings | None = None
    trace: Trace | None = None

    @cached_property
    def protocol(self) -> Protocol:
        return protocol_of(self.module)

    @property
    def entry_name(self) -> str:
        return attributes.symbol_name(self.protocol.setup[0].function).removesuffix(GENERATE)
