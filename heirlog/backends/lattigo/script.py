"""The calls that run a Go file with HEIR's signatures, whoever wrote it."""

import re
from collections.abc import Iterable
from itertools import count
from typing import NamedTuple

from heirlog.support.errors import HeirlogError

_SIGNATURE = re.compile(r"(?m)^func (\w+)\((.*?)\) ?\(?(.*?)\)? \{$")


class Step(NamedTuple):
    """A Go function, applied to numbered values."""

    function: str
    inputs: list[int]
    outputs: list[int]


class Script(NamedTuple):
    """The source's `arguments` are the values from 0 on, here with Go's types. `setup` is what can be done ahead."""

    arguments: dict[int, str]
    phases: dict[str, list[Step]]
    results: list[int]


def exported(name: str) -> str:
    name = name.lstrip("_")
    return name[:1].upper() + name[1:]


def script_of(code: str, entry: str) -> Script:
    return _Reader(code, exported(entry)).script()


class _Reader:
    """Helpers are named after the entry function, and get each key and evaluator by its type."""

    def __init__(self, code: str, name: str) -> None:
        self._code, self._name, self._signatures = code, name, {found[1]: found for found in _SIGNATURE.finditer(code)}
        self._context, self._numbers = dict[str, int](), count(len(self._parameters("")))
        self._phases: dict[str, list[Step]] = {"setup": [], "encrypt": [], "evaluate": [], "decrypt": []}
        self._types: dict[int, str] = {}

    def _has(self, suffix: str) -> bool:
        return self._name + suffix in self._signatures

    def _parameters(self, suffix: str) -> list[list[str]]:
        if not self._has(suffix):
            raise HeirlogError(f"the Go has no function {self._name}{suffix}")
        return [each.split(" ") for each in self._signatures[self._name + suffix][2].split(", ") if each]

    def _call(self, phase: str, suffix: str, given: Iterable[int] = ()) -> list[int]:
        data, takes = iter(given), [type for _, type in self._parameters(suffix)]
        inputs = [self._context[type] if type in self._context else next(data) for type in takes]
        gives = list(filter(None, self._signatures[self._name + suffix][3].split(", ")))
        outputs = [next(self._numbers) for _ in gives]
        self._types = dict(zip(inputs, takes, strict=True)) | self._types
        self._context = self._context or dict(zip(gives, outputs, strict=True))
        self._phases[phase].append(Step(self._name + suffix, inputs, outputs))
        return outputs

    def script(self) -> Script:
        self._call("setup", "__configure")
        names = [name for name, type in self._parameters("") if type not in self._context]
        arguments = range(len(names) - self._has("__encrypt__zeros"))
        inputs = [
            self._call("encrypt", helper, [n])[0] if self._has(helper := f"__encrypt__arg{n}") else n for n in arguments
        ]
        inputs += self._call("encrypt", "__encrypt__zeros") if self._has("__encrypt__zeros") else []
        body = self._code[self._signatures[self._name].end() :].partition("\n}")[0]
        if ahead := re.search(rf"{self._name}__preprocessing\((.*?)\)", body):
            prepared = (inputs[names.index(name)] for name in ahead[1].split(", ") if name in names)
            inputs += self._call("setup", "__preprocessing", prepared)
        results = [
            self._call("decrypt", helper, [output])[0] if self._has(helper := f"__decrypt__result{n}") else output
            for n, output in enumerate(self._call("evaluate", "__preprocessed" if ahead else "", inputs))
        ]
        return Script({number: self._types[number] for number in arguments}, self._phases, results)
