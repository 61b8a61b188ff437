"""Running emitted programs on OpenFHE. Any number of them share one build, and each runs in a process of its own."""

import math
import os
import re
import signal
import subprocess
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

from heirlog.backends.lattigo.toolchain import excerpt
from heirlog.backends.measurement import Invocation, Measurement, read_number
from heirlog.backends.openfhe.emitted import CONFIGURE, GENERATE, Cpp
from heirlog.backends.openfhe.formulas import scalar_type
from heirlog.backends.openfhe.toolchain import find_toolchain
from heirlog.heir.protocol import Call
from heirlog.ir import attributes, types
from heirlog.support.errors import HeirlogError
from heirlog.targets.parameters import SchemeParameters

_HARNESS = Path(__file__).with_name("harness.h")


def measure(
    groups: Sequence[Sequence[Invocation[Cpp]]], rounds: int, seconds: float, progress: Callable[[str], None]
) -> list[list[Measurement]]:
    distinct = list({id(each.emitted): each.emitted for group in groups for each in group}.values())
    numbers, measured = {id(cpp): number for number, cpp in enumerate(distinct)}, []
    with tempfile.TemporaryDirectory(prefix="heirlog-") as folder:
        progress("build")
        binary = Path(folder, "run")
        unbuilt = _build(dict(enumerate(distinct)), binary, timed=rounds > 1)
        for done, group in enumerate(groups):
            progress(f"make keys and run, {done + 1} of {len(groups)}" if groups[1:] else "make keys and run")
            numbered = [(numbers[id(each.emitted)], each) for each in group]
            answers = iter(_take_turns(binary, [pair for pair in numbered if pair[0] not in unbuilt], rounds, seconds))
            measured.append([unbuilt.get(number) or next(answers) for number, _ in numbered])
    return measured


def _build(programs: dict[int, Cpp], binary: Path, timed: bool) -> dict[int, Measurement]:
    """Gives those that do not build. All are one translation unit, since OpenFHE's headers take seconds to read."""
    toolchain, source, unbuilt = find_toolchain(), binary.with_suffix(".cpp"), dict[int, Measurement]()
    binary.with_name(_HARNESS.name).write_bytes(_HARNESS.read_bytes())
    while programs:
        lines = [f'#include "{_HARNESS.name}"']
        for number, cpp in programs.items():
            code = re.sub(r"(?m)^#include .*", "", cpp.code)
            lines += [f"namespace p{number} {{", f'#line 1 "p{number}.cpp"', code, *_driver(cpp, number), "}"]
        lines += ['#line 1 "main.cpp"', "int main(int, char** words) {", "switch (std::atoi(words[1])) {"]
        lines += [f"case {number}: return harness::run(p{number}::harness_drive);" for number in programs]
        source.write_text("\n".join([*lines, "}", "}", ""]), encoding="utf-8")
        if (output := toolchain.build(source, binary, optimised=timed)) is None:
            break
        # An error inside a template comes after the line that required it.
        blamed = re.findall(r"(?m)^p(\d+)\.cpp(:[\d:]+ +(?:error:|required from here).*)", output)
        if not blamed:
            errors = "\n".join(re.findall(r"(?m)^.*(?:error|cannot find|undefined).*", output)) or output
            help = f"check that {toolchain.prefix} holds OpenFHE's shared libraries, and that CXX suits them"
            raise HeirlogError(f"the C++ code does not build\n  {excerpt(errors)}", help=help)
        for number, message in blamed:
            if programs.pop(int(number), None):
                unbuilt[int(number)] = Measurement(status="does not build", cause=excerpt(f"emitted.cpp{message}"))
    return unbuilt


def _driver(cpp: Cpp, number: int) -> Iterator[str]:
    """The function that makes the protocol's calls."""
    protocol, entry = cpp.protocol, f"p{number}::{cpp.entry_name}"

    def calls(phase: Sequence[Call]) -> Iterator[str]:
        for function, inputs, outputs in phase:
            given, names = (", ".join(f"v{value}" for value in values) for values in (inputs, outputs))
            target = f"auto [{names}] = " if outputs[1:] else f"auto {names} = " if outputs else ""
            yield f"{target}p{number}::{attributes.symbol_name(function)}({given});"

    yield "void harness_drive() {"
    for index, type in protocol.argument_types.items():
        scalar, size = scalar_type(type), math.prod(size or 0 for size in types.shape(type))
        reader = f"tensor<{scalar}>({size})" if types.is_shaped(type) else f"scalar<{scalar}>()"
        yield f"auto v{index} = harness::{reader};"
    context, public, private = (f"v{value}" for value in protocol.setup[0].outputs)
    yield f"auto {context} = {entry}{GENERATE}();"
    yield f"auto keys = {context}->KeyGen();"
    yield f"auto {public} = keys.publicKey;"
    yield f"auto {private} = keys.secretKey;"
    yield f"{entry}{CONFIGURE}({context}, {private});"
    yield from calls(protocol.setup[1:])
    yield f"harness::describe({context});"
    yield 'for (bool more = harness::word() == "turn"; more;) {'
    yield from calls(protocol.encrypt)
    yield "double start = harness::seconds();"
    yield from calls(protocol.evaluate)
    yield "harness::answer(harness::seconds() - start);"
    yield 'if ((more = harness::word() == "turn")) continue;'
    budgets = (f"harness::noise_budget({context}, {private}, v{value})" for value in protocol.evaluate[0].outputs)
    yield f"harness::answer(std::vector<double>{{{', '.join(budgets)}}});"
    yield from calls(protocol.decrypt)
    yield from (f"harness::answer(v{value});" for value in protocol.results)
    yield "}}"


class _Process:
    """One program. Once it has stopped, all its answers are empty, and its measurement gives the cause."""

    def __init__(self, stack: ExitStack, binary: Path, number: int, invocation: Invocation[Cpp]) -> None:
        self.log = stack.enter_context(tempfile.TemporaryFile("w+", errors="replace"))  # noqa: SIM115
        self.process = subprocess.Popen(
            [binary, str(number)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self.log,
            env={**os.environ, "OMP_NUM_THREADS": "1"},
            text=True,
        )
        stack.callback(self.process.communicate)
        stack.callback(self.process.kill)
        self.protocol, self.seconds = invocation.emitted.protocol, list[float]()
        numbers = (x for index, type in self.protocol.argument_types.items() for x in invocation.flat(index, type))
        self.description = self.ask(" ".join(str(+x) for x in numbers), 3)

    def ask(self, words: str, lines: int) -> list[list[int | float]]:
        assert self.process.stdin and self.process.stdout
        with suppress(BrokenPipeError):
            print(words, file=self.process.stdin, flush=True)
        return [list(map(read_number, self.process.stdout.readline().split())) for _ in range(lines)]

    def take_turn(self) -> float:
        (answer,) = self.ask("turn", 1)
        self.seconds += answer
        return sum(answer)

    def finish(self) -> Measurement:
        budgets, *results = self.ask("end", 1 + len(self.protocol.results))
        parameters = None
        if self.description[0]:
            (ring, modulus, scale), q, p = (tuple(map(int, line)) for line in self.description)
            parameters = SchemeParameters(ring.bit_length() - 1, q, p, modulus, scale)
        if status := self.process.wait():
            self.log.seek(0)
            thrown = re.sub(r"(?m)^\S*/(?=[\w-]+\.(?:cpp|h):)", "", self.log.read())
            cause = excerpt(thrown) or signal.strsignal(abs(status)) or f"exit status {status}"
            return Measurement(status="panics", cause=cause, parameters=parameters)
        budget = min(filter(math.isfinite, budgets), default=None)
        return Measurement(results, self.seconds, budget, parameters=parameters)


def _take_turns(
    binary: Path, group: Sequence[tuple[int, Invocation[Cpp]]], rounds: int, seconds: float
) -> list[Measurement]:
    """Each round starts with another program."""
    with ExitStack() as stack:
        processes, used = [_Process(stack, binary, *each) for each in group], 0.0
        for round in range(rounds if group else 0):
            first = round % len(processes)
            used += sum(process.take_turn() for process in processes[first:] + processes[:first])
            if used >= seconds:
                break
        return [process.finish() for process in processes]
