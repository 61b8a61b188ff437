"""Running emitted programs on Lattigo. Any number of them share one build."""

import json
import re
from collections.abc import Callable, Sequence
from typing import Any

from heirlog.backends.lattigo.emitted import Emitted, go_name
from heirlog.backends.lattigo.toolchain import BuildFailure, GoModule, excerpt, go_module
from heirlog.backends.measurement import Invocation, Measurement, read_number
from heirlog.heir.protocol import Call
from heirlog.ir import types


def measure(
    groups: Sequence[Sequence[Invocation[Emitted]]],
    rounds: int = 1,
    seconds: float = 0,
    progress: Callable[[str], None] = lambda stage: None,
) -> list[list[Measurement]]:
    """The programs of a group take turns on one thread, for `rounds` evaluations each or until `seconds` are used."""
    runs = [invocation for group in groups for invocation in group]
    distinct = list({id(each.emitted): each.emitted for each in runs}.values())
    programs, numbers = dict(enumerate(distinct)), {id(emitted): number for number, emitted in enumerate(distinct)}
    unbuilt: dict[int, Measurement] = {}
    with go_module(progress) as module:
        package = module.folder / "emitted"
        package.mkdir()
        (package / "emitted.go").write_text("package emitted\n")
        for number, emitted in programs.items():
            (package / f"p{number}.go").write_text(_numbered(emitted.code, number), encoding="utf-8")
        while True:
            _list_functions(module, programs)
            try:
                binary = module.build("run")
                break
            except BuildFailure as failure:
                for number, cause in _blame(failure).items():
                    unbuilt[number] = Measurement(status="does not build", cause=cause)
                    del programs[number]
                    (package / f"p{number}.go").unlink()
        numbered = [[(numbers[id(each.emitted)], each) for each in group] for group in groups]
        asked = [[_request(number, each) for number, each in group if number in programs] for group in numbered]
        progress("make keys and run")
        measured = []
        for answer in module.run(binary, {"groups": asked, "rounds": rounds, "seconds": seconds}):
            measured.append(_measurement(answer))
            progress(f"ran {len(measured)} of {sum(map(len, asked))}")
    answers = iter(measured)
    return [[unbuilt.get(number) or next(answers) for number, _ in group] for group in numbered]


def _numbered(code: str, number: int) -> str:
    """The code with `number` in its names. All programs are one package, since Go spends a second on each package."""
    names = "|".join(re.findall(r"(?m)^(?:func|var) (\w+)", code))
    code = re.sub(rf"(?<![\w.])(?:{names})(?![\w:])", rf"\g<0>_{number}", code)
    return re.sub(r"\Apackage \S+", "package emitted", code)


def _list_functions(module: GoModule, programs: dict[int, Emitted]) -> None:
    lines = ["package main", 'import "heirlog/emitted"' if programs else ""]
    lines += ["func init() {", "functions = map[int]map[string]any{"]
    for number, emitted in programs.items():
        names = dict.fromkeys(go_name(call.function) for call in emitted.protocol.calls)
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


def _request(number: int, invocation: Invocation[Emitted]) -> dict[str, Any]:
    protocol = invocation.emitted.protocol

    def listed(calls: list[Call]) -> list[dict[str, Any]]:
        return [{**call._asdict(), "function": go_name(call.function)} for call in calls]

    arguments = {}
    for index, type in protocol.argument_types.items():
        data = invocation.flat(index, type)
        arguments[index] = data if types.is_shaped(type) else data[0]
    phases = {name: listed(getattr(protocol, name)) for name in ("setup", "encrypt", "evaluate", "decrypt")}
    return {"number": number, "arguments": arguments, "results": protocol.results, **phases}


def _measurement(answer: dict[str, Any]) -> Measurement:
    if answer["panic"]:
        return Measurement(status="panics", cause=answer["panic"])
    results = [[read_number(text) for text in result] for result in answer["results"] or ()]
    rounds = len(answer["seconds"])
    ops = {
        kind: {"count": tally["count"] // rounds, "seconds": round(tally["seconds"] / rounds, 6)}
        for kind, tally in answer["ops"].items()
    }
    return Measurement(results, answer["seconds"], answer["noise_budget"], ops=ops)
