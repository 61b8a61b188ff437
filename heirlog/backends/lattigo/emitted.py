"""Emitted Go with the IR that it came from."""

from dataclasses import dataclass
from functools import cached_property

from heirlog.heir.protocol import Protocol, ProtocolBuilder, no_entry
from heirlog.ir import attributes
from heirlog.ir.core import Module, Op
from heirlog.targets.parameters import SchemeParameters

_CONFIGURE = "__configure"
_ROTATION_GENERATOR = 5


def go_name(function: Op) -> str:
    return exported(attributes.symbol_name(function))


def exported(name: str) -> str:
    name = name.lstrip("_")
    return name[:1].upper() + name[1:]


def configuration(module: Module) -> Op | None:
    """The function that makes parameters and keys. HEIR writes one only if it finds an entry function."""
    named = (op for op in module.functions() if attributes.symbol_name(op).endswith(_CONFIGURE))
    return next((op for op in named if not op.regions[0].args), None)


@dataclass
class Emitted:
    """`module` is in HEIR's lattigo dialect, and `code` is its translation."""

    module: Module
    code: str

    @cached_property
    def _configure(self) -> Op:
        if configure := configuration(self.module):
            return configure
        raise no_entry(self.module)

    @property
    def entry_name(self) -> str:
        return attributes.symbol_name(self._configure).removesuffix(_CONFIGURE)

    @cached_property
    def parameters(self) -> SchemeParameters:
        literal = next(
            op.props["paramsLiteral"] for op in self._configure.regions[0].ops if "paramsLiteral" in op.props
        )
        return SchemeParameters.read(self.module.resolve(literal))

    @property
    def bootstraps(self) -> bool:
        return any("btParamsLiteral" in op.props for op in self._configure.regions[0].ops)

    @property
    def relinearizes(self) -> bool:
        return any(op.name == "lattigo.rlwe.gen_relinearization_key" for op in self._configure.regions[0].ops)

    @cached_property
    def rotation_keys(self) -> list[int]:
        """The shifts that get a key. A key serves every shift that is equal to it modulo half the ring size."""
        size, ops = self.parameters.ring_size, self._configure.regions[0].ops
        elements = {attributes.integer(op.props["galoisElement"]) for op in ops if "galoisElement" in op.props}
        shifts = range(-size // 4 + 1, size // 4 + 1) if elements else ()
        return [shift for shift in shifts if pow(_ROTATION_GENERATOR, shift % (size // 2), 2 * size) in elements]

    @cached_property
    def protocol(self) -> Protocol:
        context_types = [value.type for value in self._configure.regions[0].ops[-1].operands]
        return ProtocolBuilder(self.module, self.entry_name).build(self._configure, context_types)
