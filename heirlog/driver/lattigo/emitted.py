"""Emitted Go with the IR that it came from, and the calls that a client and a server make to run it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from heirlog.ir import attributes, symbols
from heirlog.ir.core import Module, Op, Value
from heirlog.support.errors import HeirlogError, Position
from heirlog.targets.parameters import SchemeParameters

_CONFIGURE = "__configure"
_ROTATION_GENERATOR = 5


class Call(NamedTuple):
    """A function, applied to numbered values."""

    function: Op
    inputs: list[int]
    outputs: list[int]


@dataclass
class Protocol:
    """One encrypted run. The source's `arguments` are the values from 0 on, and `setup` is what can be done ahead."""

    arguments: int
    setup: list[Call] = field(default_factory=list)
    encrypt: list[Call] = field(default_factory=list)
    evaluate: list[Call] = field(default_factory=list)
    decrypt: list[Call] = field(default_factory=list)
    results: list[int] = field(default_factory=list)

    @property
    def calls(self) -> list[Call]:
        return self.setup + self.encrypt + self.evaluate + self.decrypt


def go_name(function: Op) -> str:
    return exported(attributes.symbol_name(function))


def exported(name: str) -> str:
    name = name.lstrip("_")
    return name[:1].upper() + name[1:]


def configuration(module: Module) -> Op | None:
    """The function that makes parameters and keys. HEIR writes one only if it finds an entry function."""
    return next((op for op in module.functions() if attributes.symbol_name(op).endswith(_CONFIGURE)), None)


@dataclass
class Emitted:
    """`module` is in HEIR's lattigo dialect, and `code` is its translation."""

    module: Module
    code: str

    @cached_property
    def _configure(self) -> Op:
        if configure := configuration(self.module):
            return configure
        message = "HEIR found no entry function with secret arguments, so there is nothing to encrypt and run"
        help = "mark arguments {secret.secret}, or name the function with --backend-options entry-function=NAME"
        raise HeirlogError(message, Position(self.module.source.name), help)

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
        return _ProtocolBuilder(self.module, self.entry_name).build()


class _ProtocolBuilder:
    """HEIR names its helpers after the entry function, and passes them each key and evaluator by its type."""

    def __init__(self, module: Module, entry: str) -> None:
        self.module, self.entry = module, entry
        self.functions = {attributes.symbol_name(op): op for op in module.functions()}
        self.context: dict[str, int] = {}
        self.values = 0

    def helper(self, suffix: str) -> Op | None:
        return self.functions.get(self.entry + suffix)

    def data(self, values: Sequence[Value]) -> list[Value]:
        return [value for value in values if value.type not in self.context]

    def call(self, phase: list[Call], function: Op, *given: int) -> list[int]:
        body, data = function.regions[0], iter(given)
        if len(self.data(body.args)) != len(given):
            raise self.module.error(
                function, f"heirlog cannot call @{attributes.symbol_name(function)} as HEIR wrote it"
            )
        inputs = [self.context[value.type] if value.type in self.context else next(data) for value in body.args]
        outputs = list(range(self.values, self.values + len(body.ops[-1].operands)))
        self.values += len(outputs)
        phase.append(Call(function, inputs, outputs))
        return outputs

    def build(self) -> Protocol:
        entry, configure = self.functions[self.entry], self.functions[self.entry + _CONFIGURE]
        context_types = [value.type for value in configure.regions[0].ops[-1].operands]
        zeros = self.helper("__encrypt__zeros")
        parameters = [value for value in entry.regions[0].args if value.type not in context_types]
        protocol = Protocol(len(parameters) - (zeros is not None))
        self.values = protocol.arguments
        self.context = dict(zip(context_types, self.call(protocol.setup, configure), strict=True))
        inputs = list(range(protocol.arguments))
        for index in range(protocol.arguments):
            if encrypt := self.helper(f"__encrypt__arg{index}"):
                inputs[index] = self.call(protocol.encrypt, encrypt, index)[0]
        if zeros:
            inputs += self.call(protocol.encrypt, zeros)
        for index, output in enumerate(self.evaluate(protocol, entry, inputs)):
            decrypt = self.helper(f"__decrypt__result{index}")
            protocol.results += self.call(protocol.decrypt, decrypt, output) if decrypt else [output]
        return protocol

    def evaluate(self, protocol: Protocol, entry: Op, inputs: list[int]) -> list[int]:
        """Where the entry function only encodes plaintexts and then evaluates, the encoding is done ahead."""
        body, callees = entry.regions[0], symbols.callees(self.module)
        steps = [self.helper("__preprocessing"), self.helper("__preprocessed")]
        if not all(steps) or [callees.get(op) for op in body.ops[:-1]] != steps:
            return self.call(protocol.evaluate, entry, *inputs)
        numbers = dict(zip(self.data(body.args), inputs, strict=True))
        for phase, op in zip((protocol.setup, protocol.evaluate), body.ops, strict=False):
            outputs = self.call(phase, callees[op], *(numbers[value] for value in self.data(op.operands)))
            numbers.update(zip(op.results, outputs, strict=True))
        return [numbers[value] for value in body.ops[-1].operands]
