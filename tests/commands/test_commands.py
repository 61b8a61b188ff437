"""Hard input and hard surroundings: one clear message, and no damaged file."""

import os
import subprocess
import sys

import pytest
from support import CASES, ROOT, cli

from heirlog.commands import COMMANDS, opt
from heirlog.support import files
from heirlog.targets import PRICED, load_target

SAMPLE = CASES / "relin_loop_product_and_sum.mlir"
PROCESS = [sys.executable, ROOT / "cli.py", "opt", SAMPLE, "--engine", "clingo"]


def refused(done, *parts):
    assert done.exit_code == 1 and done.stdout == "" and done.stderr.count("error:") == 1
    assert all(part in done.stderr for part in parts), done.stderr


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (SAMPLE.read_bytes()[:900], "the end of the file"),
        (SAMPLE.read_bytes()[:100], "expected a module or a function"),
        (bytes(range(256)) * 4, "not UTF-8"),
        (b"\0" * 100, "expected an op"),
        (b"ML\xefR\x0d", "bytecode"),
        (b"module {" * 50_000, "nesting is deeper than the limit"),
        (b"func.func private @f" + b"(" * 50_000, "nesting is deeper than the limit"),
        (b"module attributes {a = " + b"[" * 50_000, "never closed"),
        (b"!t0 = i32\n" + b"".join(b"!t%d = tuple<!t%d, !t%d>\n" % (n + 1, n, n) for n in range(60)), "the limit"),
    ],
    ids=["truncated", "no ops", "binary", "zeros", "bytecode", "regions", "types", "attributes", "aliases"],
)
def test_bad_files_are_refused_and_the_output_is_kept(tmp_path, content, cause):
    source, output = tmp_path / "bad.mlir", tmp_path / "out.mlir"
    source.write_bytes(content)
    output.write_text("as it was")
    refused(cli("opt", source, "-o", output, "--report", tmp_path / "report.json"), "bad.mlir", cause)
    assert output.read_text() == "as it was" and len(list(tmp_path.iterdir())) == 2


def test_missing_and_oversized_files(tmp_path):
    refused(cli("opt", tmp_path / "absent.mlir"), "absent.mlir", "No such file")
    refused(cli("opt", SAMPLE, "-o", tmp_path / "absent" / "out.mlir"), "out.mlir", "cannot write")
    with (tmp_path / "huge.mlir").open("wb") as file:
        file.truncate(files.MAX_FILE_BYTES + 1)
    refused(cli("opt", tmp_path / "huge.mlir"), "huge.mlir", "larger than the limit")


def test_a_file_can_be_its_own_output_through_a_link(tmp_path):
    real, link = tmp_path / "real.mlir", tmp_path / "link.mlir"
    real.write_text(SAMPLE.read_text())
    real.chmod(0o640)
    link.symlink_to(real)
    assert cli("opt", link, "-o", link).exit_code == 0
    assert link.is_symlink() and real.stat().st_mode & 0o777 == 0o640
    assert real.read_text() == cli("opt", "-", input=SAMPLE.read_text()).stdout


@pytest.mark.parametrize(
    ("fault", "status", "message"),
    [(KeyboardInterrupt(), 130, "interrupted"), (OSError(28, "No space left"), 1, "No space left")],
)
def test_a_write_that_stops_half_way_damages_nothing(tmp_path, monkeypatch, fault, status, message):
    def half_written(path, data):
        path.write_text("half")
        raise fault

    output = tmp_path / "out.mlir"
    output.write_text("as it was")
    monkeypatch.setattr(opt.Path, "write_bytes", half_written)
    done = cli("opt", SAMPLE, "-o", output, "--engine", "clingo")
    assert done.exit_code == status and message in done.stderr and done.stderr.count("\n") == 1
    assert [path.read_text() for path in tmp_path.iterdir()] == ["as it was"]


def test_a_closed_pipe_gets_one_message():
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run(PROCESS, stdout=writer, stderr=subprocess.PIPE, text=True)
    os.close(writer)
    assert (done.returncode, done.stderr) == (1, "heirlog: error: cannot write to standard output: Broken pipe\n")


def test_the_output_does_not_depend_on_hash_order():
    runs = [subprocess.run(PROCESS, capture_output=True, env={**os.environ, "PYTHONHASHSEED": seed}) for seed in "12"]
    assert runs[0].stdout == runs[1].stdout != b""
    assert b"\r" not in runs[0].stderr  # progress is for terminals


def test_a_missing_or_failing_souffle(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    refused(cli("opt", SAMPLE, "--engine", "souffle"), "not on PATH", "--engine clingo")
    assert cli("opt", SAMPLE).exit_code == 0
    (tmp_path / "souffle").write_text("#!/bin/sh\necho broken >&2\nexit 4\n")
    (tmp_path / "souffle").chmod(0o755)
    refused(cli("opt", SAMPLE), "status 4: broken", "--engine clingo")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("format = ", "not valid TOML"),
        ("format = 2", "format 1, not 2"),
        ('\nformat = "1"', "mine.toml:2: error: format must be an integer, not '1'"),
        ("format = true", "format must be an integer"),
        ("format = 1.0", "format must be an integer"),
        ("ckks = 1", "ckks must be a table"),
        ('[bgv]\nmax_degree = "2"', "mine.toml:2: error: max_degree must be an integer"),
        ("mixed = true", "no key mixed"),
        ('accepts_quadratic = ["rotate"]', "accepts_quadratic must be"),
        ("[ckks.costs]\nadd = [-1]", "costs must be"),
        ('base = "other"', "base must be"),
    ],
)
def test_bad_targets(tmp_path, text, cause):
    (tmp_path / "mine.toml").write_text(text)
    refused(cli("opt", SAMPLE, "--target", tmp_path / "mine.toml"), "mine.toml", cause)


def test_a_target_amends_its_base(tmp_path):
    (tmp_path / "mine.toml").write_text('\ufeffformat = 1\r\nbase = "seal"\r\n[ckks.costs]\r\nadd = [10, 20]\r\n')
    mine, seal = load_target(str(tmp_path / "mine.toml"), "ckks"), load_target("seal", "ckks")
    assert [mine.cost("sub", level) for level in (0, 1, 3)] == [10, 20, 40] and mine.cost("add", 1, degree=2) == 30
    assert mine.mixed_degree and mine.cost("rotate", 2) == seal.cost("rotate", 2) > 0


@pytest.mark.parametrize("scheme", ["bgv", "ckks"])
@pytest.mark.parametrize("name", ["heir", "seal"])
def test_no_cost_of_seal_falls_with_level(name, scheme):
    target = load_target(name, scheme)
    for role in PRICED:
        costs = [target.cost(role, level) for level in range(12)]
        assert costs == sorted(costs) and costs[-1] > 0, role


def test_a_solver_out_of_time_gives_a_sound_plan_that_says_so():
    done = cli("opt", SAMPLE, "--max-degree", 3, "--time-limit", 1e-9)
    assert done.exit_code == 0 and "not proved optimal" in done.stderr


def test_usage_errors_exit_2():
    assert cli("opt", SAMPLE, "--passes", "plaice").exit_code == 2


@pytest.mark.parametrize("command", COMMANDS)
def test_help_has_an_example(command):
    assert f"heirlog {command} " in cli(command, "--help").stdout.partition("Example")[2]


def test_an_option_of_a_pass_that_does_not_run_is_pointed_out():
    assert "--unroll-factor has no effect" in cli("opt", SAMPLE, "--unroll-factor", 2).stderr
    assert "warning" not in cli("opt", SAMPLE, "--unroll-factor", 2, "--passes", "unroll").stderr


def test_the_report_may_not_replace_the_input_or_the_output(tmp_path):
    source, output = tmp_path / "in.mlir", tmp_path / "out.mlir"
    source.write_text(SAMPLE.read_text())
    for report in (source, output):
        assert cli("opt", source, "-o", output, "--report", report).exit_code != 0
    assert source.read_text() == SAMPLE.read_text() and not output.exists()
