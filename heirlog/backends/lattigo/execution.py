"""Running emitted programs on Lattigo. Any number of them share one build."""

import json
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np

from heirlog.backends.lattigo.emitted import Go
from heirlog.backends.lattigo.interface import PACKAGES
from heirlog.backends.lattigo.script import Script, script_of
from heirlog.backends.lattigo.toolchain import BuildFailure, GoModule, excerpt, go_module
from heirlog.backends.lattigo.writer import NOT_CODE, imports
from heirlog.backends.measurement import Invocation, Measurement, read_number


class DropIn(Protocol):
    """A Go file with HEIR's signatures."""

    @property
    def code(self) -> str: ...

    @property
    def entry_name(self) -> str: ...


class Timing(NamedTuple):
    """The programs of a group take turns, for `rounds` evaluations each or until `seconds` are used.

    On one thread, times are processor time. With `profile`, each kind of task in our runtime is timed too.
    """

    rounds: int = 1
    seconds: float = 0
    threads: int = 1
    profile: bool = False


_ONCE = Timing()


def measure(
    groups: Sequence[Sequence[Invocation[Any]]],
    timing: Timing = _ONCE,
    progress: Callable[[str], None] = lambda stage: None,
) -> list[list[Measurement]]:
    runs = [invocation for group in groups for invocation in group]
    distinct = list({id(each.emitted): each.emitted for each in runs}.values())
    numbers = {id(emitted): number for number, emitted in enumerate(distinct)}
    with go_module(progress) as module:
        binary, programs, unbuilt = built(module, distinct)
        numbered = [[(numbers[id(each.emitted)], each) for each in group] for group in groups]
        asked = [
            [request_for(number, programs[number], each.arguments) for number, each in group if number in programs]
            for group in numbered
        ]
        progress("make keys and run")
        measured = []
        for answer in module.run(binary, {"groups": asked, **timing._asdict()}):
            measured.append(measurement_of(answer))
            progress(f"ran {len(measured)} of {sum(map(len, asked))}")
    answers = iter(measured)
    return [[unbuilt.get(number) or next(answers) for number, _ in group] for group in numbered]


def built(module: GoModule, distinct: Sequence[DropIn]) -> tuple[Path, dict[int, Script], dict[int, Measurement]]:
    """The command, and by their numbers the programs that it has and those that do not build."""
    codes = list(map(_code, distinct))
    programs = {number: script_of(codes[number], emitted.entry_name) for number, emitted in enumerate(distinct)}
    unbuilt: dict[int, Measurement] = {}
    package = module.folder / "emitted"
    package.mkdir()
    (package / "emitted.go").write_text("package emitted\n")
    for number, code in enumerate(codes):
        (package / f"p{number}.go").write_text(_numbered(code, number), encoding="utf-8")
    while True:
        _list_functions(module, programs)
        try:
            return module.build("run"), programs, unbuilt
        except BuildFailure as failure:
            for number, cause in _blame(failure).items():
                unbuilt[number] = Measurement(status="does not build", cause=cause)
                del programs[number]
                (package / f"p{number}.go").unlink()


def _code(emitted: DropIn) -> str:
    """Ours imports the runtime in place of its own copy, so that Go's cache has that."""
    if not isinstance(emitted, Go):
        return emitted.code
    return f"package main\n\n{imports(emitted.own_code, [*PACKAGES, 'heirlog/fhe'])}{emitted.own_code}"


def _numbered(code: str, number: int) -> str:
    """The code with `number` in its names. All programs are one package, since Go spends a second on each package."""
    names = "|".join(re.findall(r"(?m)^(?:func|var) (\w+)", code))
    code = re.sub(
        rf"{NOT_CODE}|(?<![\w.])({names})(?![\w:])", lambda found: found[0] + f"_{number}" * bool(found[1]), code
    )
    return re.sub(r"\Apackage \S+", "package emitted", code)


def _list_functions(module: GoModule, programs: dict[int, Script]) -> None:
    lines = ["package main", 'import "heirlog/emitted"' if programs else ""]
    lines += ["func init() {", "functions = map[int]map[string]any{"]
    for number, script in programs.items():
        names = dict.fromkeys(step.function for steps in script.phases.values() for step in steps)
        lines.append(f"{number}: {{{', '.join(f'{json.dumps(name)}: emitted.{name}_{number}' for name in names)}}},")
    (module.folder / "run" / "functions.go").write_text("\n".join([*lines, "}", "}", ""]), encoding="utf-8")


def _blame(failure: BuildFailure) -> dict[int, str]:
    """What the compiler said of each program. A failure that names none is raised again."""
    blamed: dict[int, str] = {}
    for number, message in re.findall(r"(?m)^emitted/p(\d+)\.go(:.*\n?)", failure.output):
        blamed[int(number)] = blamed.get(int(number), "") + "emitted.go" + message
    if not blamed:
        raise failure
    return {number: excerpt(messages) for number, messages in blamed.items()}


def request_for(number: int, script: Script, given: Sequence[Any]) -> dict[str, Any]:
    arguments = {}
    for (index, type), value in zip(script.arguments.items(), given, strict=False):
        data = np.asarray(value, bool if type.endswith("bool") else None).ravel().tolist()
        arguments[index] = data if type.startswith("[]") else data[0]
    phases = {name: [step._asdict() for step in steps] for name, steps in script.phases.items()}
    return {"number": number, "arguments": arguments, "results": script.results, **phases}


def measurement_of(answer: dict[str, Any]) -> Measurement:
    if answer["panic"]:
        return Measurement(status="panics", cause=answer["panic"])
    results = [[read_number(text) for text in result] for result in answer["results"] or ()]
    rounds = len(answer["seconds"])
    ops = {
        kind: {"count": tally["count"] // rounds, "seconds": round(tally["seconds"] / rounds, 6)}
        for kind, tally in answer["ops"].items()
    }
    return Measurement(results, answer["seconds"], answer["noise_budget"], ops=ops)
