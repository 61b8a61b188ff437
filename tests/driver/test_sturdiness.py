"""Shared folders, signals, the user's Go settings, and HEIR's versions and options."""

import os
import shutil
import signal
import subprocess
import sys
import time
import tomllib
from pathlib import Path

import pytest
from support import cli, needs_go, needs_heir

from heirlog.backends.lattigo.toolchain import go_module
from heirlog.heir.tools import TESTED_VERSION, Heir, find_tool, version_of, workspace

ROOT = Path(__file__).parents[2]
SQUARE = "func.func @f(%x: i16 {secret.secret}) -> i16 { %y = arith.muli %x, %x : i16\nreturn %y : i16 }"
COMPILE = ("compile", "-", "--scheme=bgv", "--backend=lattigo", "--engine=clingo")
THROUGH_HEIR = (*COMPILE, "--emit=scheme")


def script(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)


def test_compilations_that_share_a_folder_read_their_own_files_and_the_last_to_end_is_kept(tmp_path):
    with workspace(tmp_path) as first:
        ours = Heir(first, 1).save("code.go", "first")
        with workspace(tmp_path) as second:
            theirs = Heir(second, 1).save("code.go", "second")
            assert (ours.read_text(), theirs.read_text()) == ("first", "second")
        assert ours.read_text() == "first"
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"01-code.go": "first"}


def eventually(condition):
    for _ in range(6000):
        if condition():
            return True
        time.sleep(0.01)
    return False


def is_running(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", pid], capture_output=True, text=True, check=False).stdout
    return state.strip()[:1] not in ("", "Z")


WAIT = 'echo $$ > "$PID.new"; mv "$PID.new" "$PID"; exec sleep 100'
# This go builds a program that waits, or starts a compiler that does.
GO = """case $1 in
  env) shift; for name; do echo; done;;
  build) {};;
esac"""
STALLING = {
    "heir-opt": ("heir-opt", "exec waiting"),
    "go's compiler": ("go", GO.format('mkdir "${GOTMPDIR:-$TMPDIR}/go-build1"; waiting & wait')),
    "the built program": ("go", GO.format('while [ $1 != -o ]; do shift; done; cp "$(command -v waiting)" "$2"')),
}


@pytest.mark.skipif(not shutil.which("ps"), reason="ps is not installed")
@pytest.mark.parametrize(
    ("stalled", "number"), [*((name, signal.SIGTERM) for name in STALLING), ("heir-opt", signal.SIGHUP)]
)
def test_a_signal_ends_what_was_started_and_leaves_only_the_kept_files(stalled, number, tmp_path):
    (tool, text), scratch, pid, kept = STALLING[stalled], tmp_path / "tmp", tmp_path / "pid", tmp_path / "kept"
    script(tmp_path / "bin" / tool, text)
    script(tmp_path / "bin" / "waiting", WAIT)
    scratch.mkdir()
    path = f"{tmp_path / 'bin'}{os.pathsep}{os.environ['PATH']}"
    arguments = ("calibrate", "--backend=lattigo") if tool == "go" else (*THROUGH_HEIR, "--keep", kept)
    with subprocess.Popen(
        [sys.executable, ROOT / "cli.py", *arguments],
        env={**os.environ, "PATH": path, "TMPDIR": str(scratch), "PID": str(pid)},
        stdin=subprocess.DEVNULL if tool == "go" else subprocess.PIPE,
        preexec_fn=lambda: signal.signal(number, signal.SIG_DFL),
    ) as process:
        if process.stdin:
            process.stdin.write(SQUARE.encode())
            process.stdin.close()
        eventually(lambda: pid.exists() or process.poll() is not None)
        process.send_signal(number)
        assert process.wait() == 128 + number
    assert eventually(lambda: not is_running(pid.read_text().strip())) and not list(scratch.iterdir())
    assert tool == "go" or {each.is_file() for each in kept.iterdir()} == {True}


@needs_go
@pytest.mark.parametrize("written", [False, True], ids=["environment", "go env -w"])
def test_the_users_settings_for_their_own_builds_do_not_reach_ours(written, tmp_path, monkeypatch):
    settings = {"GOFLAGS": "-mod=vendor -race", "GOOS": "windows", "GOARCH": "arm64", "GO111MODULE": "off"}
    given = subprocess.run(["go", "env", "GOENV"], capture_output=True, text=True, check=True).stdout.strip()
    lines = [Path(given).read_text()] if Path(given).is_file() else []
    for name, value in settings.items():
        monkeypatch.delenv(name, raising=False) if written else monkeypatch.setenv(name, value)
        lines += [f"{name}={value}"] * written
    (tmp_path / "env").write_text("\n".join(lines))
    monkeypatch.setenv("GOENV", str(tmp_path / "env"))
    with go_module(lambda stage: None) as module:
        (module.folder / "seven").mkdir()
        program = 'package main\nimport "os"\nfunc main() { os.Stdout.WriteString("7") }'
        (module.folder / "seven" / "main.go").write_text(program)
        assert list(module.run(module.build("seven"), {})) == [7]


@needs_go
def test_where_to_download_from_is_still_read_from_go_env_w(tmp_path, monkeypatch):
    (tmp_path / "env").write_text(f"GOPROXY=off\nGOMODCACHE={tmp_path / 'modules'}\n")
    monkeypatch.setenv("GOENV", str(tmp_path / "env"))
    for name in ("GOPROXY", "GOMODCACHE"):
        monkeypatch.delenv(name, raising=False)
    assert "GOPROXY=off" in cli("calibrate", "--backend=lattigo").stderr


@needs_heir
def test_the_tested_version_is_the_one_that_is_pinned_and_installed():
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    assert extras["heir"] == [f"heir-py=={TESTED_VERSION}"] and version_of(find_tool("heir-opt")) == TESTED_VERSION


@pytest.mark.parametrize(
    ("folder", "version", "named"),
    [
        ("lib/python3.11/site-packages/heir", "2026.10.1", "HEIR 2026.10.1 is untested"),
        ("bin", "2026.10.1", "HEIR 2026.10.1 is untested"),
        ("bazel-bin/tools", TESTED_VERSION, "whose version is unknown, is untested"),
        ("bin", TESTED_VERSION, ""),
    ],
)
def test_an_untested_version_of_heir_is_named_once(folder, version, named, tmp_path):
    (tmp_path / f"lib/python3.11/site-packages/heir_py-{version}.dist-info").mkdir(parents=True)
    script(tmp_path / folder / "heir-opt", "exit 1")
    messages = cli(*THROUGH_HEIR, "--heir-bin", tmp_path / folder, input=SQUARE).stderr
    assert named in messages and messages.count("[untested_heir]") == bool(named)


@needs_heir
@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("--heir-options=min-slot-count=8 nope=1", "has 'nope', which is no option of HEIR's pipeline"),
        ("--heir-options=--canonicalize=nope", "heir-opt {}, --canonicalize has no option 'nope'"),
        ("--heir-options=--csee", "heir-opt {}, there is no option '--csee' (the nearest is '--cse')"),
        ("--backend-options=nope=1", "for Go, --backend-options takes only entry-function=NAME"),
        ("--translate-options=--nope", "for Go, --translate-options takes only --package-name=NAME"),
        ("--backend=openfhe|--backend-options=nope=1", "heir-opt {}, --scheme-to-openfhe has no option 'nope'"),
        ("--backend=openfhe|--translate-options=--nope", "heir-translate {}, there is no option '--nope'"),
    ],
)
def test_an_option_that_heir_lacks_is_named(option, message):
    done = cli(*COMPILE, *option.split("|"), input=SQUARE)
    assert done.exit_code == 1 and message.format(TESTED_VERSION) in done.stderr and not done.stdout
