"""The calls that a client and a server make to run emitted code, on any backend."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from heirlog.ir import attributes, symbols
from heirlog.ir.core import Module, Op, Value
from heirlog.support.errors import HeirlogError, Position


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

    @property
    def argument_types(self) -> dict[int, str]:
        """Those of the source's arguments that some call reads."""
        pairs = (pair for call in self.calls for pair in zip(call.inputs, call.function.regions[0].args, strict=True))
        return {number: value.type for number, value in pairs if number < self.arguments}


def no_entry(module: Module) -> HeirlogError:
    message = "HEIR found no entry function with secret arguments, so there is nothing to encrypt and run"
    help = "mark arguments {secret.secret}, or name the function with --backend-options entry-function=NAME"
    return HeirlogError(message, Position(module.source.name), help)


class ProtocolBuilder:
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

    def build(self, configure: Op, context_types: Sequence[str]) -> Protocol:
        """The first call is that of `configure`, and its outputs are the keys and evaluators, of these types."""
        entry, zeros = self.functions[self.entry], self.helper("__encrypt__zeros")
        parameters = [value for value in entry.regions[0].args if value.type not in context_types]
        protocol = Protocol(len(parameters) - (zeros is not None))
        self.context = {type: number for number, type in enumerate(context_types, protocol.arguments)}
        self.values = protocol.arguments + len(context_types)
        protocol.setup.append(Call(configure, [], list(range(protocol.arguments, self.values))))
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
