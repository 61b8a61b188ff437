"""What both a client and a server know of a compiled function, and that as a Go value."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from heirlog.backends.lattigo.managed import Managed
from heirlog.backends.lattigo.writer import Data, call, listed, literal, number, quoted
from heirlog.ir import attributes, types
from heirlog.ir.arrays import Array
from heirlog.ir.core import Module, Op
from heirlog.running.interpreter.packing import Packing
from heirlog.running.ranges.inputs import Input
from heirlog.support.options import Options
from heirlog.targets.parameters import SchemeParameters
from heirlog.validate.gate.programs import Client

LATTIGO = "github.com/tuneinsight/lattigo/v6"
PACKAGES = (
    *(
        f"{LATTIGO}/{path}"
        for path in ("core/rlwe", "ring", "schemes/bgv", "schemes/ckks", "circuits/ckks/bootstrapping")
    ),
    "math",
)
"""Those that generated code may name, besides the runtime."""


class Argument(NamedTuple):
    """`places` has the number of the element in each slot, from 1, and is None for a cleartext argument."""

    name: str
    type: str
    level: int
    places: Array | None
    range: tuple[float, float] = (0, 0)
    is_sampled: bool = False


class Result(NamedTuple):
    """`places` has the number of the slot of each element, from 1. A float keeps `precision` bits after the point.

    Decryption refuses one whose size passes its `limit`, if it has one.
    """

    type: str
    level: int
    ciphertexts: int
    places: Array
    precision: float = 0
    limit: float = 0


def go_type(type: str) -> str:
    """As HEIR has it: a tensor is a flat slice."""
    bits = types.integer_bits(type)
    element = (
        "bool"
        if bits == 1
        else f"int{max(8, 1 << (bits - 1).bit_length())}"
        if bits
        else f"float{types.element(type)[1:]}"
    )
    return "[]" * types.is_shaped(type) + element


def to_numbers(variable: str, type: str) -> str:
    """An expression that turns a value of the user's Go type into the runtime's flat numbers."""
    flat = variable if types.is_shaped(type) else f"[]{go_type(type)}{{{variable}}}"
    wide = "float64" if types.is_float(type) else "int64"
    return f"fhe.FromBools({flat})" if types.integer_bits(type) == 1 else f"fhe.Convert[{wide}]({flat})"


def from_numbers(numbers: str, type: str) -> str:
    flat = f"{numbers}.([]{'float64' if types.is_float(type) else 'int64'})"
    element = go_type(types.element(type))
    made = f"fhe.ToBools({flat})" if element == "bool" else f"fhe.Convert[{element}]({flat})"
    return made if types.is_shaped(type) else f"{made}[0]"


@dataclass(frozen=True)
class Interface:
    """`relinearization` and `rotations` give the level of each key. `message_ratio` is None with no bootstraps."""

    name: str
    scheme: str
    parameters: SchemeParameters
    slots: int
    arguments: Sequence[Argument]
    results: Sequence[Result]
    relinearization: int
    rotations: Mapping[int, int]
    message_ratio: int | None

    @classmethod
    def of(cls, managed: Managed, result_levels: Sequence[int]) -> "Interface":
        module, entry, name = managed.module, managed.entry, attributes.symbol_name(managed.entry)
        packing, body = Packing.of(module, entry), entry.regions[0]
        secret = [value in managed.secret for value in body.args]
        if not packing or None in packing.unpackers or secret != [helper is not None for helper in packing.packers]:
            raise module.error(entry, f"@{name} lacks a helper to encrypt an argument or to decrypt a result")
        client, (takes, gives) = Client(module, name), (list(map(types.plain_of, each)) for each in packing.signature())
        for type in (*takes, *gives):
            if None in types.shape(type) or go_type(types.element(type)) not in _GO_TYPES:
                raise module.error(
                    entry, f"Go has no type for {type}", "use f32, f64 or integers of up to 64 bits, and fixed sizes"
                )
        arguments = [
            Argument(value.name, type, managed.level(value), client.places("arg", index) if secret[index] else None)
            for index, (value, type) in enumerate(zip(body.args, takes, strict=True))
        ]
        results = [
            Result(
                type,
                level,
                math.prod(size or 0 for size in types.shape(value.type)[:-1]),
                client.places("result", index),
            )
            for index, (value, type, level) in enumerate(zip(body.ops[-1].operands, gives, result_levels, strict=True))
        ]
        ratio = managed.parameters.log_message_ratio(managed.spare) if managed.bootstraps else None
        keys = managed.relinearization, managed.rotations
        chosen = managed.parameters.bootstrapping(managed.slots) if managed.bootstraps else managed.parameters
        return cls(name, managed.scheme, chosen, managed.slots, arguments, results, *keys, ratio)

    def promising(self, source: Module, function: Op, options: Options, precisions: Sequence[float]) -> "Interface":
        """With the source's names, the ranges of `options`, and the precision of each result."""
        inputs = (Input(source, function, index, options) for index in range(len(self.arguments)))
        arguments = [
            argument._replace(name=given.value.name or f"%arg{index}", range=given.range or (-math.inf, math.inf))
            for index, (argument, given) in enumerate(zip(self.arguments, inputs, strict=True))
        ]
        results = [result._replace(precision=bits) for result, bits in zip(self.results, precisions, strict=True)]
        return replace(self, arguments=arguments, results=results)

    def guarding(self, ranges: Sequence[tuple[float, float]], limits: Sequence[float], sampled: bool) -> "Interface":
        """With a range of its own for each argument, which may be `sampled`, and perhaps a limit for each result."""
        arguments = [
            each._replace(range=ends, is_sampled=sampled) for each, ends in zip(self.arguments, ranges, strict=True)
        ]
        results = [each._replace(limit=limit) for each, limit in zip(self.results, limits, strict=False)]
        return replace(self, arguments=arguments, results=results or self.results)

    @property
    def library(self) -> str:
        """The name of Lattigo's package for the scheme."""
        return "ckks" if self.scheme == "ckks" else "bgv"

    def parameters_literal(self, depth: int) -> str:
        chosen = self.parameters
        fields = {"LogN": chosen.log_n, "Q": f"[]uint64{{{listed(chosen.q)}}}", "P": f"[]uint64{{{listed(chosen.p)}}}"}
        own = (
            {"LogDefaultScale": chosen.log_scale}
            if self.scheme == "ckks"
            else {"PlaintextModulus": chosen.plaintext_modulus}
        )
        fields |= {"RingType": "ring.ConjugateInvariant"} if chosen.conjugate_invariant else {}
        return literal(f"{self.library}.ParametersLiteral", fields | own, depth)

    def declarations(self, prefix: str, layouts: Data) -> str:
        """Go that defines `{prefix}program`. The tables of its layouts go into `layouts`."""
        arguments = "".join(f"\t{{{listed(_argument_fields(each, layouts))}}},\n" for each in self.arguments)
        results = "".join(f"\t{{{listed(_result_fields(each, layouts))}}},\n" for each in self.results)
        fields = {"Name": quoted(self.name), "Scheme": f"{prefix}scheme", "Slots": self.slots}
        fields |= {"Arguments": f"{prefix}arguments", "Results": f"{prefix}results"}
        rotations = listed(f"{shift}: {level}" for shift, level in self.rotations.items())
        fields |= {"Relinearization": self.relinearization, "Rotations": f"map[int]int{{{rotations}}}"}
        if bootstrap := self.parameters.bootstrap:
            fields["Refresh"] = call("fhe.Bootstraps", f"{prefix}scheme", bootstrap.log_n, self.message_ratio)
        return "\n".join(
            [
                f"var {prefix}scheme = {call(f'fhe.{self.scheme.upper()}', self.slots, self.parameters_literal(0))}\n",
                f"var {prefix}arguments = []fhe.Argument{{{arguments and chr(10)}{arguments}}}\n",
                f"var {prefix}results = []fhe.Result{{{results and chr(10)}{results}}}\n",
                f"var {prefix}program = {literal('&fhe.Program', fields)}\n",
                "".join(layouts.declarations),
            ]
        )


_GO_TYPES = ("bool", "int8", "int16", "int32", "int64", "float32", "float64")


def _kind_fields(type: str) -> list[str]:
    bits = types.integer_bits(type)
    return [f"Bits: {bits}"] if bits else ["Float: true", f"Bits: {types.element(type)[1:]}"]


def _argument_fields(argument: Argument, layouts: Data) -> list[str]:
    """A bound that the user wrote as 0.1 must let in the f32 of that name, which is a little more."""
    with np.errstate(over="ignore"):
        held = np.array(argument.range, np.float32 if types.element(argument.type) == "f32" else np.float64)
    low, high = min(argument.range[0], float(held[0])), max(argument.range[1], float(held[1]))
    flag = "--index-range" if types.element(argument.type) == "index" else "--input-range"
    remedy = "--samples that have inputs like this one" if argument.is_sampled else f"a wider {flag}"
    fields = [f"Name: {quoted(argument.name)}", f"Shape: []int64{{{listed(types.shape(argument.type))}}}"]
    fields += [
        *_kind_fields(argument.type),
        f"Low: {number(low + 0.0)}",
        f"High: {number(high + 0.0)}",
        f'Remedy: "{remedy}"',
    ]
    if argument.places is None:
        return fields
    return [*fields, f"Level: {argument.level}", f"Places: {layouts.getter(argument.places)}"]


def _result_fields(result: Result, layouts: Data) -> list[str]:
    fields = _kind_fields(result.type) + [f"Precision: {result.precision:g}"] * types.is_float(result.type)
    fields += [f"Limit: {number(result.limit)}"] * bool(result.limit)
    fields += [f"Level: {result.level}", f"Ciphertexts: {result.ciphertexts}"]
    return [*fields, f"Places: {layouts.getter(result.places)}"]
