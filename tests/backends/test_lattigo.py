"""Emitted Go, built and run. Each test makes one build, however many programs it has."""

import json
import os
import re
import shutil
import subprocess
import tomllib
from types import SimpleNamespace

import numpy as np
import pytest
from snippets import marked
from support import CASES, ROOT, cli, compiler_for, needs_go, needs_heir

from benchmarks.sweep import sweep
from heirlog.backends.lattigo.execution import measure
from heirlog.backends.lattigo.interface import PACKAGES
from heirlog.backends.lattigo.toolchain import go_module
from heirlog.backends.lattigo.writer import imports
from heirlog.backends.measurement import Invocation
from heirlog.driver.comparison import prepare
from heirlog.driver.conditions import Conditions
from heirlog.heir.tools import Heir
from heirlog.ir import types
from heirlog.ir.symbols import entry_function
from heirlog.ir.syntax.reader import parse
from heirlog.targets import KERNEL_ROWS, PRICED, RUNTIME_ROWS, SCHEMES, load_target

pytestmark = needs_go
FAST = ("--engine", "clingo")


def decrypted(tmp_path, *programs):
    """For each (text, scheme, arguments, settings), what its Go decrypts to, and its trace."""
    trials = [
        prepare(compiler_for(text, scheme, tmp_path / str(number), **settings), Conditions(arguments=arguments), None)
        for number, (text, scheme, arguments, settings) in enumerate(programs)
    ]
    found = [measurements[0] for measurements in measure([trial.invocations for trial in trials])]
    assert [each.cause for each in found] == [""] * len(found)
    return [(each.results, trial.compiled[0].trace) for each, trial in zip(found, trials, strict=True)]


def header(path, key):
    return re.search(rf"{key}: *(.*)", path.read_text())[1]


def function(type, body, arguments="%a: T {secret.secret}", results="%r"):
    types = ", ".join(["T"] * results.count("%"))
    return re.sub(r"\bT\b", type, f"func.func @f({arguments}) -> ({types}) {{\n{body}\nreturn {results} : {types}\n}}")


def stated(path, **settings):
    """A case as the program that its first lines describe."""
    text, arguments = path.read_text(), json.loads(header(path, "Arguments"))
    if ends := re.search(r"Flags: --input-range (\S+) (\S+)", text):
        settings["input_range"] = float(ends[1]), float(ends[2])
    shapes = [types.shape(value.type) for value in entry_function(parse(text, path.name)).regions[0].args]
    arguments = [np.reshape(values, shape).tolist() for values, shape in zip(arguments, shapes, strict=True)]
    settings["heir_options"] = header(path, "Options")
    return text, header(path, "Scheme").split(".")[0], arguments, settings


@pytest.mark.parametrize(("kind", "count"), [("lattigo", 4), ("tensor", 15)])
def test_the_cases_that_heir_or_the_first_release_got_wrong(kind, count, tmp_path, monkeypatch):
    monkeypatch.setattr(Heir, "run", None)
    paths = sorted(CASES.glob(f"{kind}_*.mlir"))
    assert len(paths) == count
    for path, (results, _) in zip(paths, decrypted(tmp_path, *map(stated, paths)), strict=True):
        assert np.allclose(results, json.loads(header(path, "Right result")), rtol=0, atol=1e-4), path.name


def test_a_function_that_only_returns_its_argument(tmp_path):
    types = {"bgv": "tensor<4xi16>", "bfv": "tensor<4xi16>", "ckks": "tensor<4xf32>"}
    programs = [(function(type, "", results="%a"), scheme, [[3, -1, 0, 7]], {}) for scheme, type in types.items()]
    for results, trace in decrypted(tmp_path, *programs):
        assert np.allclose(results, [[3, -1, 0, 7]], atol=1e-5) and not any(trace.counts.values())


ROTATE = "%k = arith.constant -1 : index\n%r = tensor_ext.rotate %a, %k : T, index"
ACCUMULATE = """%r:2 = affine.for %i = 0 to 3 iter_args(%total = %a, %x = %a) -> (T, T) {
  %p = arith.mulX %x, %a : T
  %sum = arith.addX %total, %p : T
  %next = arith.addX %x, %a : T
  affine.yield %sum, %next : T, T
}"""
SWAP = """%r:2 = affine.for %i = 0 to 3 iter_args(%x = %a, %y = %b) -> (T, T) {
  %sum = arith.addf %x, %y : T
  affine.yield %sum, %x : T, T
}"""
BRANCH = """%r = scf.if %c -> T {
  %sum = arith.addX %a, %b : T
  scf.yield %sum : T
} else {
  %product = arith.mulX %a, %b : T
  scf.yield %product : T
}"""
TRIANGLE = """%r = affine.for %i = 0 to 3 iter_args(%x = %a) -> T {
  %inner = affine.for %j = 0 to affine_map<(d) -> (d)>(%i) iter_args(%y = %x) -> T {
    %p = arith.mulf %y, %b : T
    affine.yield %p : T
  }
  affine.yield %inner : T
}"""
SCALED = "%k = arith.constant 1.2345675e-7 : T\n%q = arith.mulf %p, %k : T\n%r = arith.mulf %a, %q : T"
TWO = "%a: T {secret.secret}, %b: T {secret.secret}"
TRICKY = {
    "a rotation wraps round": (function("tensor<4xi16>", ROTATE), "bgv", [[1, 2, 3, 4]], [[4, 1, 2, 3]]),
    "so does one of i64": (function("tensor<4xi64>", ROTATE), "bfv", [[1, 2, 3, 4]], [[4, 1, 2, 3]]),
    "negation": (function("f32", "%r = arith.negf %a : T"), "ckks", [0.5], [[-0.5]]),
    "a negated term": (
        function("f32", "%n = arith.negf %a : T\n%p = arith.mulf %n, %b : T\n%r = arith.addf %p, %n : T", TWO),
        "ckks",
        [2, 3],
        [[-8]],
    ),
    "a small factor": (
        function("f32", "%k = arith.constant 4.0e-7 : T\n%r = arith.mulf %a, %k : T"),
        "ckks",
        [250000.0],
        [[0.1]],
    ),
    "terms cancel": (function("i16", "%r = arith.subi %a, %a : T", results="%r, %a"), "bgv", [5], [[0], [5]]),
    "a public result": (
        function("f32", "%r = arith.mulf %k, %k : T", "%k: T, %a: T {secret.secret}", "%a, %r"),
        "ckks",
        [1.5, 0.25],
        [[0.25], [2.25]],
    ),
    "a loop reads its init": (function("f32", ACCUMULATE.replace("X", "f"), results="%r#0"), "ckks", [0.5], [[2.0]]),
    "an unrolled loop does": (function("i16", ACCUMULATE.replace("X", "i"), results="%r#0"), "bfv", [2], [[26]]),
    "a loop swaps cleartexts": (
        function("f32", SWAP + "\n%m = arith.mulf %s, %r#1 : T", "%a: T, %b: T, %s: T {secret.secret}", "%m"),
        "ckks",
        [1, 2, 0.5],
        [[2]],
    ),
    "a branch is taken": (function("i16", BRANCH.replace("X", "i"), f"{TWO}, %c: i1"), "bgv", [3, 4, 1], [[7]]),
    "a branch is not": (function("f32", BRANCH.replace("X", "f"), f"{TWO}, %c: i1"), "ckks", [3, 4, 0], [[12]]),
    "a triangular nest": (function("f32", TRIANGLE, TWO), "ckks", [1, 2], [[8]]),
    "long constants": (
        function("tensor<2xf64>", "%k = arith.constant dense<[100000.04, 200000.04]> : T\n%r = arith.subf %a, %k : T"),
        "ckks",
        [[100000.04, 200001.04]],
        [[0, 1]],
    ),
    "a long cleartext factor": (
        function("f64", SCALED, "%a: T {secret.secret}, %p: T"),
        "ckks",
        [2, 1e9],
        [[246.9135]],
    ),
    "the largest integers that fit": (
        function("tensor<2xi32>", "%r = arith.addi %a, %a : T"),
        "bgv",
        [[16384, -16384]],
        [[32768, -32768]],
    ),
    "a bit": (function("i1", "%r = arith.addi %a, %b : T", TWO, "%r, %a"), "bgv", [1, 1], [[0], [1]]),
    "a loop swaps what it carries": (function("f32", SWAP, TWO, "%r#0, %r#1"), "ckks", [1, 2], [[7], [4]]),
}


def test_the_programs_on_which_heir_fails(tmp_path):
    options = {"heir_options": "min-slot-count=4"}
    programs = [(text, scheme, arguments, options) for text, scheme, arguments, _ in TRICKY.values()]
    for (name, case), (results, _) in zip(TRICKY.items(), decrypted(tmp_path, *programs), strict=True):
        assert np.allclose(results, case[3], atol=1e-4), name


def test_kernels_bootstraps_and_a_loop_of_unknown_length(tmp_path):
    matrix = np.random.default_rng(0).uniform(-0.1, 0.1, (32, 32)).round(3)
    vector = np.linspace(-1, 1, 32)
    matvec = f"""%m = arith.constant dense<{matrix.tolist()}> : tensor<32x32xf32>
        %zero = arith.constant dense<0.0> : T
        %r = linalg.matvec ins(%m, %a : tensor<32x32xf32>, T) outs(%zero : T) -> T"""
    power = """%zero = arith.constant 0 : index
        %one = arith.constant 1 : index
        %r = scf.for %i = %zero to %n step %one iter_args(%x = %a) -> T {
          %next = arith.mulf %x, %a : T
          scf.yield %next : T
        }"""
    # A secure bootstrap takes minutes, so this ring is far too small.
    primes = "Q = [36028797019389953, 35184372121601], P = [1152921504607338497], logDefaultScale = 45"
    parameters = f"ckks.schemeParam = #ckks.scheme_param<logN = 10, {primes}>"
    tight = {"heir_options": "greedy-level-budget=1 min-slot-count=8"}
    deep = (CASES / "level_bootstrap_before_rescale.mlir").read_text()
    product, quartic, cube = decrypted(
        tmp_path,
        (function("tensor<32xf32>", matvec), "ckks", [vector], {}),
        (deep.replace("attributes {", f"attributes {{{parameters}, "), "ckks", [0.5], tight),
        (marked(function("f32", power, "%a: T {secret.secret}, %n: index"), parameters), "ckks", [0.5, 2], tight),
    )
    assert np.allclose(product[0], [matrix @ vector], atol=1e-4) and product[1].counts["kernels"] == 1
    assert np.allclose(quartic[0], -0.4375, rtol=0, atol=2e-6) and quartic[1].counts["bootstraps"] == 1
    assert np.allclose(cube[0], 0.125, atol=1e-3) and cube[1].counts["products"] == 2


@pytest.mark.parametrize("kind", ["plain", "maps"])
def test_random_programs_are_right_and_keep_the_noise_budget_promised(kind):
    findings = sweep(range(5), kind)
    assert [finding.outcomes for finding in findings] == [[("right", "")]] * 5
    assert min(finding.spare_bits for finding in findings if finding.spare_bits is not None) >= 0


def test_run_prints_results_error_time_and_parameters():
    source = function("tensor<2xi16>", "%r = arith.muli %a, %k : T", "%k: T, %a: T {secret.secret}", "%r, %a")
    arguments = ("--arg", "[3, -4]", "--arg", "[5, 6]")
    done = cli("run", "-", "--backend", "lattigo", "--scheme", "bgv", *FAST, *arguments, input=source)
    data = json.loads(done.stdout)
    assert done.exit_code == 0 and data["results"] == [[15, -24], [5, 6]] and data["counts"]["plain_products"] == 1
    encrypted = data["encrypted"]
    assert encrypted["matches"] and encrypted["max_error"] == 0 and encrypted["seconds"] > 0
    assert (len(encrypted["prime_bits"]), encrypted["plaintext_modulus"]) == (2, 65537)
    assert encrypted["noise_budget_bits"] > 0


def compare(path, scheme, *options, input=None):
    return cli("compare", path, "--backend", "lattigo", "--scheme", scheme, "--rounds", 3, *FAST, *options, input=input)


@needs_heir
def test_compare_times_both_sides(tmp_path):
    done = compare(ROOT / "examples" / "sum_of_products.mlir", "ckks", "--report", tmp_path / "report.json")
    assert done.exit_code == 0 and re.search(r"result +right +right\n(.*\n)+relinearizations +3 +1\n", done.stdout)
    measured = json.loads((tmp_path / "report.json").read_text())["comparison"]
    assert measured["rounds"] == 3 and f"{measured['speedup']:.2f}x" in done.stdout
    assert measured["heir"]["max_error"] < 1e-4 > measured["heirlog"]["max_error"]


@needs_heir
def test_compare_says_when_heirs_code_is_wrong_or_does_not_compile():
    done = compare(CASES / "lattigo_difference_times_products.mlir", "bfv", "--heir-options", "min-slot-count=8")
    assert done.exit_code == 0 and "HEIR's code is wrong: the decrypted results are off by" in done.stdout
    done = compare("-", "ckks", input=function("f32", "%r = arith.negf %a : T"))
    assert done.exit_code == 0 and re.search(r"HEIR's code does not compile: .*\n.*rnegate", done.stdout)


@needs_heir
def test_compare_makes_room_for_its_arguments_and_exits_1_when_ours_fails(monkeypatch):
    product = "-", "ckks", "--arg", 30, "--arg", 40
    source = function("f32", "%r = arith.mulf %a, %b : T", TWO)
    done = compare(*product, input=source)
    assert done.exit_code == 0 and re.search(r"result +wrong +right", done.stdout)
    monkeypatch.setattr("heirlog.driver.compiler.covering", lambda options, *arguments: options)
    done = compare(*product, "--input-range", -1, 1, input=source)
    assert done.exit_code == 1 and re.search(r"heirlog's code panics: .*%a is outside .* --input-range", done.stderr)


def test_a_build_error_and_a_panic_spoil_only_their_own_program(tmp_path):
    source = function("f32", "%r = arith.addf %a, %a : T")
    emitted = compiler_for(source, "ckks", tmp_path).compile().emitted
    code = f"package main\n{imports(emitted.own_code, [*PACKAGES, 'heirlog/fhe'])}{emitted.own_code}"
    codes = [code + "var broken int = nothing\n", re.sub("(LogN: +)", r"\g<1>9", code), code]
    ((unbuilt, panicked, fine),) = measure(
        [[Invocation(SimpleNamespace(code=code, entry_name="f"), [0.25]) for code in codes]]
    )
    assert unbuilt.status == "does not build" and re.fullmatch(
        r"emitted\.go:\d+:\d+: undefined: nothing", unbuilt.cause
    )
    assert panicked.status == "panics" and "logN" in panicked.cause
    assert np.allclose(fine.results, 0.5, atol=1e-5)


def test_a_failed_download_gets_one_message(tmp_path, monkeypatch):
    monkeypatch.setenv("GOPROXY", "off")
    monkeypatch.setenv("GOMODCACHE", str(tmp_path))
    done = cli("calibrate", "--backend", "lattigo")
    assert done.exit_code == 1 and done.stderr.startswith("heirlog: error: Go could not download Lattigo 6.2.0\n")


def test_calibrate_writes_a_target_with_every_row(tmp_path):
    options = ("--scheme", "ckks", "--scheme", "bfv", "--ring-size", 4096, "--top-level", 2, "--rounds", 1)
    assert cli("calibrate", "--backend", "lattigo", *options, "-o", tmp_path / "mine.toml").exit_code == 0
    written, rows = tomllib.loads((tmp_path / "mine.toml").read_text()), {*PRICED, *RUNTIME_ROWS}
    for scheme, roles in (("ckks", rows | {*KERNEL_ROWS}), ("bfv", rows - {"rescale"})):
        target = load_target(str(tmp_path / "mine.toml"), scheme)
        assert {role: len(row) for role, row in written[scheme]["rings"]["4096"].items()} == dict.fromkeys(roles, 3)
        assert target.at_ring(4096).cost("relinearize", 2) == target.rings[4096]["relinearize"][2] > 0


def test_the_targets_rules_are_what_lattigo_does():
    with go_module(lambda stage: None) as module:
        (module.folder / "probe").mkdir()
        shutil.copy(ROOT / "tests" / "go" / "probe.go", module.folder / "probe")
        subprocess.run(
            ["go", "vet", "-trimpath", "./probe"], cwd=module.folder, check=True, env={**os.environ, "CGO_ENABLED": "0"}
        )
        (found,) = module.run(module.build("probe"), {})
    for scheme in SCHEMES:
        target, outcomes = load_target("lattigo", scheme), found[scheme]
        # HEIR lowers the other two roles to a product by a plaintext, and to a level_reduce.
        accepted = target.accepts_quadratic - {"adjust_scale", "level_reduce_min"}
        assert {role for role, outcome in outcomes.items() if role.isidentifier() and outcome == "right"} == accepted
        assert outcomes["mul"] == outcomes["rotate"] == "error"
        assert target.mixed_degree and outcomes["1 + 2"] == outcomes["2 - 1"] == "right"
        assert outcomes["1 - 2"] == ("wrong" if target.ordered_subtraction else "right")


def test_a_program_with_no_secret_cannot_be_run_encrypted():
    done = cli("run", "-", "--backend", "lattigo", "--scheme", "ckks", *FAST, input=function("f32", "", "%r: T"))
    assert done.exit_code == 1 and "@f has no secret argument" in done.stderr
