"""Our Go for one program, as the single file that takes the place of HEIR's."""

import base64
import hashlib
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import PurePath
from typing import Any

from heirlog.backends.lattigo.emitter import Body, emit
from heirlog.backends.lattigo.interface import PACKAGES, Interface, from_numbers, go_type, to_numbers
from heirlog.backends.lattigo.managed import Managed
from heirlog.backends.lattigo.script import exported
from heirlog.backends.lattigo.toolchain import MODULE
from heirlog.backends.lattigo.trace import Trace, trace
from heirlog.backends.lattigo.writer import NOT_CODE, Data, call, imports, listed, quoted
from heirlog.ir import attributes
from heirlog.ir.core import Op
from heirlog.targets.parameters import SchemeParameters
from heirlog.targets.security import Ring

RUNTIME = MODULE / "fhe"
_CIPHERTEXTS, _PLAINTEXTS = "[]*rlwe.Ciphertext", "[]*rlwe.Plaintext"


def body_of(managed: Managed, source: Op) -> Body:
    """The function's name goes into the code, so it must be one of Go's."""
    name = attributes.symbol_name(managed.entry)
    if not exported(name)[:1].isupper() or not all(c.isalpha() or c.isdecimal() or c == "_" for c in name):
        cause = f"{name!r} cannot name a Go function"
        raise managed.module.error(managed.entry, cause, "use letters, digits and underscores")
    return emit(managed, f"_{exported(name)}__", [value.name for value in source.regions[0].args])


@dataclass(frozen=True)
class Go:
    """With no `public_key`, the encryptor of the single file has the secret one."""

    managed: Managed
    interface: Interface
    body: Body
    package: str = "main"
    public_key: bool = True

    @property
    def entry_name(self) -> str:
        return self.interface.name

    @property
    def parameters(self) -> SchemeParameters:
        return self.interface.parameters

    @property
    def bootstraps(self) -> bool:
        return self.managed.bootstraps

    @property
    def rings(self) -> list[Ring]:
        return self.parameters.rings(self.bootstraps)

    @property
    def rotation_keys(self) -> list[int]:
        slots = self.interface.slots
        return sorted(shift - slots * (2 * shift > slots) for shift in self.interface.rotations)

    @property
    def key_bytes(self) -> dict[str, int]:
        """As they are sent."""
        interface, size = self.interface, self.parameters.sent_key_bytes
        return {
            "relinearization": size(interface.relinearization) if interface.relinearization >= 0 else 0,
            "rotation": sum(map(size, interface.rotations.values())),
            "bootstrapping": self.parameters.sent_bootstrap_bytes,
        }

    def trace(self, assumed_trips: int, arguments: Sequence[Any] = ()) -> Trace:
        return trace(self.managed, assumed_trips, arguments)

    @property
    def runtime_files(self) -> list[str]:
        """Those that the program needs."""
        unused = {"bgv.go" if self.interface.scheme == "ckks" else "ckks.go", "" if self.bootstraps else "bootstrap.go"}
        return sorted(
            path.name for path in RUNTIME.glob("*.go") if path.name not in unused and "_test" not in path.stem
        )

    @cached_property
    def own_code(self) -> str:
        """All but the head of the file and the runtime, which it calls `fhe`."""
        prefix, layouts = self.body.prefix, Data(f"{self.body.prefix}layouts")
        parts = [*self._functions(), self.interface.declarations(prefix, layouts)]
        parts += [
            f"var {prefix}server = &fhe.Server{{Public: {prefix}program, Record: {prefix}record}}\n",
            self.body.text,
        ]
        for data in (layouts, self.body.weights):
            parts.append(f'var {data.name} = fhe.Data(fhe.Base64("{base64.b64encode(data.compressed).decode()}"))\n')
        return "\n".join(filter(None, parts))

    @cached_property
    def code(self) -> str:
        """The runtime's names get a suffix, so that they meet neither the user's nor those of another such file."""
        texts = [(RUNTIME / name).read_text() for name in self.runtime_files]
        packages = [path for text in texts for path in re.findall(r'(?m)^\t"([^"]+)"$', text)]
        runtime = "\n".join(re.sub(r"(?s)\A.*?package fhe\n\n(import \(.*?\)\n\n)?", "", text) for text in texts)
        grouped = "".join(re.findall(r"(?ms)^const \($(.*?)^\)$", runtime))
        declared = re.findall(r"(?m)^(?:func|type|var|const) (\w+)", runtime) + re.findall(r"(?m)^\t([\w, ]+)", grouped)
        names = "|".join(re.findall(r"\w+", " ".join(part.partition(" operation")[0] for part in declared)))
        suffix = "_" + hashlib.sha256(self.entry_name.encode()).hexdigest()[:6]

        def renamed(pattern: str, text: str) -> str:
            return re.sub(f"{NOT_CODE}|{pattern}", lambda found: found[1] + suffix if found[1] else found[0], text)

        own = renamed(r"(?<![\w.])fhe\.(\w+)", self.own_code)
        runtime = renamed(rf"(?<!\w)(?<![^.]\.)({names})\b", runtime)
        source = quoted(PurePath(self.managed.module.source.name).name)
        head = f"// Code generated by heirlog from {source}. DO NOT EDIT.\n\n"
        code = f"{own}\n// The rest is heirlog's runtime.\n\n{runtime}"
        return f"{head}package {self.package}\n\n{imports(code, [*PACKAGES, *packages])}{code}"

    @property
    def _prepared(self) -> list[int]:
        """HEIR's preprocessing takes the cleartext arguments that are read, the last one first."""
        return self.body.cleartext[::-1]

    def _functions(self) -> list[str]:
        interface, prefix, name = self.interface, self.body.prefix, exported(self.entry_name)
        library, arguments, results = interface.library, interface.arguments, interface.results
        tools = f"evaluator *{library}.Evaluator, param {library}.Parameters, encoder *{library}.Encoder"
        refresher = ["bootstrapper"] * self.bootstraps
        names = [f"arg{index}" for index in range(len(arguments))]
        typed = [
            f"{n} {go_type(a.type) if a.places is None else _CIPHERTEXTS}"
            for n, a in zip(names, arguments, strict=True)
        ]
        takes = listed([*(f"{each} *bootstrapping.Evaluator" for each in refresher), tools, *typed])
        gives = f"({listed([_CIPHERTEXTS] * len(results))}) " if results[1:] else f"{_CIPHERTEXTS} " * len(results)
        numbers = (to_numbers(names[i], a.type) if i in self._prepared else "nil" for i, a in enumerate(arguments))
        cleartext = f"[]fhe.Numbers{{{listed(numbers)}}}"
        encrypted = listed("nil" if a.places is None else n for n, a in zip(names, arguments, strict=True))
        keys = call(f"{prefix}program.KeysOf", "evaluator.Evaluator", *(refresher or ["nil"]))
        evaluated = call(f"{prefix}server.Evaluate", keys, f"[]{_CIPHERTEXTS}{{{encrypted}}}", cleartext, "plaintexts")
        prepared = call(f"{name}__preprocessing", "param", "encoder", *(names[i] for i in self._prepared))
        rest = call(f"{name}__preprocessed", *refresher, "evaluator", "param", "encoder", *names, prepared)
        functions = [
            self._configure(name),
            f"// {name} evaluates the function. It leaves its arguments as they are.\n"
            f"func {name}({takes}) {gives}{{\n\t{'return ' * bool(results)}{rest}\n}}\n",
            f"// {name}__preprocessing encodes the plaintexts, in a form that only {name}__preprocessed reads.\n"
            f"func {name}__preprocessing({listed([tools.partition(', ')[2], *(typed[i] for i in self._prepared)])})"
            f" {_PLAINTEXTS} {{\n\treturn {prefix}server.Prepare({cleartext})\n}}\n",
            f"// {name}__preprocessed may be called by many goroutines at once.\n"
            f"func {name}__preprocessed({takes}, plaintexts {_PLAINTEXTS}) {gives}{{\n"
            + (
                f"\tresults := {evaluated}\n\treturn {listed(f'results[{i}]' for i in range(len(results)))}"
                if results
                else f"\t{evaluated}"
            )
            + "\n}\n",
        ]
        for index, argument in enumerate(arguments):
            if argument.places is not None:
                helper, (low, high) = f"{name}__encrypt__arg{index}", argument.range
                functions.append(
                    f"// {helper} panics on numbers outside [{low:g}, {high:g}].\n"
                    f"func {helper}({tools}, encryptor *rlwe.Encryptor, value {go_type(argument.type)})"
                    f" {_CIPHERTEXTS} {{\n"
                    f"\treturn {prefix}program.Encrypt(encryptor, {index}, {to_numbers('value', argument.type)})\n}}\n"
                )
        for index, result in enumerate(results):
            decrypted = from_numbers(f"{prefix}program.Decrypt(decryptor, {index}, result)", result.type)
            functions.append(
                f"// {name}__decrypt__result{index} gives the elements in row-major order.\n"
                f"func {name}__decrypt__result{index}({tools}, decryptor *rlwe.Decryptor, result {_CIPHERTEXTS})"
                f" {go_type(result.type)} {{\n\treturn {decrypted}\n}}\n"
            )
        return functions

    def _configure(self, name: str) -> str:
        library, program, bootstraps = self.interface.library, f"{self.body.prefix}program", self.bootstraps
        gives = f"*{library}.Evaluator, {library}.Parameters, *{library}.Encoder, *rlwe.Encryptor, *rlwe.Decryptor"
        invariant = [str(self.interface.scheme == "bfv").lower()] * (library == "bgv")
        made = [*["bootstrapper.(*bootstrapping.Evaluator)"] * bootstraps, "evaluator", "param", "evaluator.Encoder"]
        made += [
            f"rlwe.NewEncryptor(param, {'public' if self.public_key else 'secret'})",
            "rlwe.NewDecryptor(param, secret)",
        ]
        return (
            f"// {name}__configure makes new keys.\n"
            f"func {name}__configure() ({'*bootstrapping.Evaluator, ' * bootstraps}{gives}) {{\n"
            f"\tparam, err := {library}.NewParametersFromLiteral({self.interface.parameters_literal(1)})\n"
            "\tif err != nil {\n\t\tpanic(err)\n\t}\n"
            f"\tsecret, public, compressed := {program}.GenerateKeys()\n"
            f"\tkeys, {'bootstrapper' if bootstraps else '_'} := {program}.Expand(public, compressed)\n"
            f"\tevaluator := {call(f'{library}.NewEvaluator', 'param', 'keys', *invariant)}\n"
            f"\treturn {listed(made)}\n}}\n"
        )
