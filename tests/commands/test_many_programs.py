"""`check` and `opt` as a build uses them: several files, files of several parts, JSON, and any file name."""

import json
import os
import re

import pytest
from support import ROOT, cli

from heirlog.ir.syntax.parts import SEPARATOR


def program(*lines):
    return "\n".join(["func.func @f(%x: i16 {secret.secret}) -> i16 {", *lines, "return %y : i16", "}", ""])


HOLDS = program("%y = arith.addi %x, %x : i16")
VIOLATED = program("%y = arith.muli %x, %x : i16")
UNKNOWN = program('%y = "my.op"(%x) : (i16) -> i16')
BAD = program("%y = arith.addi %x, %z : i16")
TEXTS = {"holds": HOLDS, "violated": VIOLATED, "unknown": UNKNOWN, "error": BAD}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, text in TEXTS.items():
        (tmp_path / name).write_text(text)
    return tmp_path


def run(*arguments, input=None):
    return cli(*arguments, "--engine", "clingo", input=input)


@pytest.mark.parametrize(
    ("files", "status"),
    [("holds holds", 0), ("unknown holds", 3), ("violated unknown", 1), ("error absent unknown holds", 1)],
)
def test_the_worst_file_decides_and_none_stops_the_others(files, status):
    done = run("check", *files.split())
    checked = [name for name in files.split() if name not in ("error", "absent")]
    assert done.exit_code == status
    assert re.findall(r"(?m)^(\w+): (\w+):", done.stdout) == [(name, name) for name in checked]
    assert ("error:2:21: error:" in done.stderr and "absent: error:" in done.stderr) == ("absent" in files)


def test_json_has_the_documented_keys_and_is_all_that_is_printed():
    done = run("check", *TEXTS, "absent", "--format", "json")
    report = json.loads(done.stdout)
    assert (done.exit_code, done.stderr, report["format"], report["status"]) == (1, "", 1, "error")
    assert [(each["file"], each["status"]) for each in report["results"]] == [
        *((name, name) for name in TEXTS),
        ("absent", "error"),
    ]
    finding = report["results"][1]["diagnostics"][0]
    assert (finding["severity"], finding["file"], finding["line"], finding["notes"][0]["line"]) == (
        "error",
        "violated",
        3,
        2,
    )
    assert f"{finding['message']} [{finding['code']}]" in run("check", "violated").stderr
    manual = (ROOT / "docs" / "commands.md").read_text().partition("## check")[2].partition("## Input")[0]
    assert [key for key in (*report, *report["results"][0], *finding) if f"`{key}`" not in manual] == []


def test_an_original_that_cannot_be_read_is_reported_as_json_too():
    report = json.loads(run("check", "holds", "--against", "absent", "--format", "json").stdout)
    assert (report["status"], report["against"]) == ("error", "absent")
    assert report["results"][0]["diagnostics"][0]["file"] == "absent"


def test_parts_are_checked_with_the_lines_of_the_whole_file():
    text = SEPARATOR.join([BAD, "// nothing\n", VIOLATED, HOLDS])
    done = run("check", "-", "--split-input-file", input=text)
    assert done.exit_code == 1 and re.findall(r"<stdin>:(\d+):\d+: error", done.stderr) == ["2", "10"]
    assert re.findall(r"<stdin>:(\d+): (\w+)", done.stdout) == [("7", "violated"), ("12", "holds")]


@pytest.mark.parametrize("command", ["check", "opt"])
def test_a_file_of_blank_parts_is_no_success(command):
    done = run(command, "-", "--split-input-file", input=SEPARATOR * 2)
    assert done.exit_code == 1 and "expected a module or a function" in done.stderr


def test_parts_are_optimised_and_compared_one_by_one(folder):
    (folder / "in").write_text(SEPARATOR.join([VIOLATED, "", HOLDS]))
    done = run("opt", "in", "--split-input-file", "-o", "out", "--report", "report")
    assert re.findall(r"(?m)^in:(\d+): ciphertext ops", done.stderr) == ["1", "6"]
    assert (folder / "out").read_text().split(SEPARATOR) == [
        run("opt", "violated").stdout,
        "",
        run("opt", "holds").stdout,
    ]
    reports = json.loads((folder / "report").read_text())["parts"]
    assert [(part["line"], part["after"]["relinearizations"]) for part in reports] == [(1, 1), (6, 0)]
    assert run("check", "out", "--against", "in", "--split-input-file").exit_code == 0
    assert "it has 1 part, but in has 3" in run("check", "holds", "--against", "in", "--split-input-file").stderr
    emptied = SEPARATOR.join(["", "", HOLDS])
    assert run("check", "-", "--against", "in", "--split-input-file", input=emptied).exit_code == 1


def test_opt_names_every_bad_part_and_writes_nothing(folder):
    done = run("opt", "-", "--split-input-file", "-o", "holds", input=SEPARATOR.join([BAD, VIOLATED, BAD]))
    assert done.exit_code == 1 and re.findall(r"<stdin>:(\d+):\d+: error", done.stderr) == ["2", "12"]
    assert (folder / "holds").read_text() == HOLDS


ODD = os.fsdecode(b"caf\xe9")


@pytest.mark.parametrize(
    "arguments",
    [
        ("check", ODD, "--target", f"{ODD}.toml"),
        ("check", ODD, "--against", ODD, "--format", "json"),
        ("opt", ODD, "-o", f"{ODD}.out", "--target", f"{ODD}.toml"),
        ("explain", ODD, "%y"),
        ("facts", ODD, "-o", f"{ODD}.db", "--format", "sqlite"),
        ("query", f"{ODD}.absent", "secret"),
    ],
    ids=lambda arguments: arguments[0],
)
def test_a_name_that_is_not_utf8_is_shown_with_escapes(folder, arguments):
    (folder / ODD).write_text(HOLDS)
    (folder / f"{ODD}.toml").write_text("format = 1")
    done = run(*arguments)
    assert done.exit_code == (arguments[0] == "query")
    assert "\\xe9" in done.output and "udce9" not in done.output
