"""What release 0.1.0 offered keeps working. The files in `released/` were written by that release: never remake them.

`interface.json` is what `interface()` returned there. A later release may add to it, and may take nothing away.
"""

import dataclasses
import inspect
import json
import shlex
import tomllib
from pathlib import Path

import click
import pytest
from support import ROOT, cli

import heirlog
from heirlog.commands import group
from heirlog.datalog import engines
from heirlog.datalog.parser import shipped_program
from heirlog.targets import load_target

RELEASED = Path(__file__).with_name("released")
INTERFACE = json.loads((RELEASED / "interface.json").read_text())
REPORTS = json.loads((RELEASED / "reports.json").read_text())
MANIFEST = json.loads((RELEASED / "facts" / "manifest.json").read_text())
GROWING = ("op_semantics", "integer_property")


def signature(function):
    return {
        name: {
            "position": None if parameter.kind is parameter.KEYWORD_ONLY else position,
            "default": "required" if parameter.default is parameter.empty else repr(parameter.default),
        }
        for position, (name, parameter) in enumerate(inspect.signature(function).parameters.items())
    }


def members(cls):
    names = [*getattr(cls, "__dataclass_fields__", ()), *dir(cls)]
    return {name: True for name in names if not name.startswith("_")}


def command_line(command):
    return {
        flag: {
            "values": 0 if getattr(parameter, "is_flag", False) else parameter.nargs,
            **({} if parameter.required else {"optional": True}),
            "choices": dict.fromkeys(map(str, getattr(parameter.type, "choices", ())), True),
        }
        for parameter in command.params
        for flag in (*parameter.opts, *parameter.secondary_opts)
    }


def interface():
    context, program = click.Context(group), shipped_program()
    public = {name: getattr(heirlog, name) for name in heirlog.__all__}
    return {
        "names": dict.fromkeys(public, True),
        "functions": {name: signature(item) for name, item in public.items() if inspect.isfunction(item)},
        "classes": {name: members(public[name]) for name in ("Diagnostic", "Result", "Verdict")},
        "options": {field.name: repr(field.default) for field in dataclasses.fields(heirlog.Options)},
        "commands": {name: command_line(group.get_command(context, name)) for name in group.list_commands(context)},
        "relations": {
            name: ", ".join(f"{column}: {type}" for column, type in zip(relation.columns, relation.types, strict=True))
            for name, relation in ((name, program.relations[internal]) for name, internal in program.public.items())
        },
    }


def lost(old, new, path=""):
    """The entries of `old` that `new` lacks or has changed."""
    if isinstance(old, dict) and isinstance(new, dict):
        return [entry for key in old for entry in lost(old[key], new.get(key, "nothing"), f"{path}/{key}")]
    return [] if old == new else [f"{path}: was {old}, is {new}"]


def layout(data):
    """The keys of a report, and the kind of value that each has. A list is taken to be like its first item."""
    if isinstance(data, list):
        return {"items": layout(data[0])} if data else {}
    if isinstance(data, dict):
        return {key: layout(item) for key, item in data.items()}
    return "number" if type(data) in (int, float) else type(data).__name__


def stored_rows(relation):
    readers = [int if type == "number" else str for type in shipped_program().primitive_types(relation)]
    lines = (RELEASED / "facts" / f"{relation}.facts").read_text().splitlines()
    return {tuple(read(cell) for read, cell in zip(readers, line.split("\t"), strict=True)) for line in lines}


@pytest.mark.parametrize("part", INTERFACE)
def test_nothing_is_taken_from_the_interface(part):
    assert INTERFACE[part] and lost(INTERFACE[part], interface()[part]) == []


def test_no_new_parameter_is_required():
    now = interface()
    for name, old in INTERFACE["functions"].items():
        assert {key for key, new in now["functions"][name].items() if new["default"] == "required"} <= old.keys()
    for name, old in INTERFACE["commands"].items():
        assert {flag for flag, new in now["commands"][name].items() if "optional" not in new} <= old.keys()


def test_errors_keep_their_diagnostic_and_its_position():
    with pytest.raises(heirlog.HeirlogError) as raised:
        heirlog.parse("\n  nonsense", "bad.mlir")
    position = raised.value.diagnostic.position
    assert (position.file, position.line, position.column) == ("bad.mlir", 2, 3)


@pytest.mark.parametrize("command", REPORTS)
def test_a_report_has_the_keys_and_the_input_counts_of_a_stored_one(command, tmp_path, monkeypatch):
    monkeypatch.chdir(ROOT)
    done = cli(*shlex.split(command), "--report", tmp_path / "report.json")
    assert done.exit_code == 0, done.stderr
    old, new = REPORTS[command], json.loads((tmp_path / "report.json").read_text())
    # Which steps are timed depends on which have work to do.
    assert lost(layout(old) | {"seconds": {}}, layout(new)) == []
    assert old["format"] == new["format"] == 1 and lost(old["before"], new["before"]) == []


def test_the_rules_derive_the_stored_rows_from_a_stored_export(engine):
    program, relations = shipped_program(), MANIFEST["relations"]
    wanted = [name for name in relations if relations[name]["derived"]]
    facts = {name: sorted(stored_rows(name)) for name in program.needed(wanted) if name in program.inputs}
    derived = engines.Engine(engine, program).derive(facts, wanted)
    assert len(stored_rows("trip_count")) == 2
    for name, rows in derived.items():
        assert stored_rows(name) <= set(rows) if name in GROWING else stored_rows(name) == set(rows), name


def test_an_export_has_the_files_and_rows_of_a_stored_one(tmp_path):
    assert cli("facts", RELEASED / "program.mlir", "--derived", "-o", tmp_path).exit_code == 0
    manifest = json.loads((tmp_path / "manifest.json").read_text())
    assert manifest["format"] == MANIFEST["format"] == 1
    for name, stored in MANIFEST["relations"].items():
        assert list(manifest["relations"][name]["columns"].items()) == list(stored["columns"].items())
        old, new = ((folder / f"{name}.facts").read_text().splitlines() for folder in (RELEASED / "facts", tmp_path))
        assert set(old) <= set(new) if name in GROWING else old == new, name


@pytest.mark.parametrize("scheme", ["bgv", "ckks"])
def test_a_stored_target_file_gives_its_costs(scheme):
    path = RELEASED / "target.toml"
    assert lost(tomllib.loads(path.read_text())[scheme]["costs"], load_target(str(path), scheme).costs) == []
    done = cli("opt", ROOT / "tests" / "cases" / "order_difference_of_squares.mlir", "--target", path)
    assert done.exit_code == 0 and f"--target {path}" in done.stderr
