"""What `compile` refuses, mends and says, so that it never writes a wrong program."""

import json
import math
import re
import shlex

import numpy as np
import pytest
from support import CASES, cli, compiler_for, needs_go, needs_heir

import heirlog
from heirlog.backends.openfhe import translation
from heirlog.driver import compiler, making, packing
from heirlog.driver.comparison import measure, prepare
from heirlog.driver.conditions import Conditions
from heirlog.heir import workarounds
from heirlog.ir.rewriter import Rewriter
from heirlog.support.limits import MAX_COMPILED_ELEMENTS

FEW_SLOTS = "--heir-options=min-slot-count=8"


def compile(text, *options, scheme="ckks", backend="lattigo"):
    flags = ("--scheme", scheme, "--backend", backend, "--engine", "clingo", FEW_SLOTS)
    return cli("compile", "-", *flags, *options, input=text)


def text_of(name):
    return (CASES / f"{name}.mlir").read_text()


def function(body, type="f64", count=1):
    arguments = ", ".join(f"%{name}: T {{secret.secret}}" for name in "abc"[:count])
    return re.sub(r"\bT\b", type, f"func.func @f({arguments}) -> T {{\n{body}\nreturn %r : T\n}}")


def scaled(factor):
    return function(f"%k = arith.constant {factor:.1e} : T\n%r = arith.mulf %a, %k : T")


PRODUCT = function("%r = arith.mulf %a, %b : T", count=2)
OFF_CENTRE = function(
    "%k = arith.constant dense<[1.0, 5.5, 7.0, 9.0]> : T\n%d = arith.subf %a, %k : T\n%r = math.absf %d : T",
    "tensor<4xf64>",
)
OVER_PUBLIC = function(
    "%one = arith.constant 1.0 : T\n%k = arith.divf %one, %b : T\n%r = arith.mulf %a, %k : T", count=2
).replace("%b: f64 {secret.secret}", "%b: f64")
CANCELLING = function(
    """%k = arith.constant 3.0 : T
    %t = arith.mulf %a, %k : T
    %d = arith.subf %t, %b : T
    %s = arith.mulf %b, %b : T
    %r = arith.mulf %d, %s : T""",
    count=2,
)
DOUBLING = """func.func @f(%a: f64 {secret.secret}, %n: index) -> f64 {
  %r = affine.for %i = 0 to %n iter_args(%x = %a) -> f64 {
    %s = arith.addf %x, %x : f64
    affine.yield %s : f64
  }
  return %r : f64
}"""
REMAINDER = """func.func @f(%a: i32 {secret.secret}, %p: i32) -> i32 {
  %k = arith.constant 100 : i32
  %e = arith.remsi %p, %k : i32
  %r = arith.muli %a, %e : i32
  return %r : i32
}"""


def swap(module, old, new):
    op = next(op for op in module.walk() if op.name.startswith(old))
    Rewriter(module).modify(op).name = op.name.replace(old, new)


def after(monkeypatch, owner, name, fault):
    """Once that function has run, `fault` gets its first argument."""
    function = getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda first, *rest, **named: (function(first, *rest, **named), fault(first))[0])


def subtracting(context):
    """The first sum of ciphertexts becomes a difference."""
    secret = context.analysis.members("secret")
    with context.rewrite(annotated=False) as rewriter:
        op = next(op for op in context.module.walk() if op.name == "arith.addi" and secret.issuperset(op.operands))
        rewriter.modify(op).name = "arith.subi"


def with_heir(*values):
    return pytest.param(*values, marks=needs_heir)


@pytest.mark.parametrize(
    ("backend", "emit"),
    [("lattigo", "code"), ("lattigo", "managed"), with_heir("openfhe", "scheme"), with_heir("openfhe", "header")],
)
def test_a_wrong_packing_is_refused_with_its_stage_and_an_input_that_shows_it(backend, emit, tmp_path, monkeypatch):
    after(monkeypatch, packing, "pack", subtracting)
    (output := tmp_path / "out").write_text("old")
    source = text_of("tensor_column_sums")
    done = compile(source, "--emit", emit, "-o", output, scheme="bgv", backend=backend)
    assert done.exit_code == 1 and output.read_text() == "old"
    told = re.match(r"<stdin>:7:3: error: stage 'pack' .* element \[(\d)\] .* is (\S+) .* gives (\S+),", done.stderr)
    matrix = np.array(json.loads(shlex.split(re.search(r"the input: (.*)", done.stderr)[1])[1]))
    assert np.abs(matrix).max() <= 1 and matrix.sum(0)[int(told[1])] == int(told[3]) != int(told[2])


@pytest.mark.parametrize("stage", ["optimise", with_heir("lower to openfhe")])
def test_a_fault_planted_in_a_later_stage_is_laid_at_its_door(stage, monkeypatch):
    if stage == "optimise":
        plans = making.Planner.plans

        def planted(planner, packed):
            for plan in plans(planner, packed):
                swap(plan.result.module, "arith.addf", "arith.subf")
                yield plan

        monkeypatch.setattr(making.Planner, "plans", planted)
    else:
        monkeypatch.setattr(
            translation, "avoid_shared_storage", lambda it: swap(it.module, "openfhe.add", "openfhe.sub")
        )
    backend = "lattigo" if stage == "optimise" else "openfhe"
    done = compile(function("%r = arith.addf %a, %b : T", count=2), backend=backend)
    assert done.exit_code == 1 and f"stage '{stage}' makes a wrong program" in done.stderr and not done.stdout


def test_a_fault_that_shows_on_no_integer_from_minus_one_to_one_is_refused(monkeypatch):
    def drop_both_products(context):
        with context.rewrite(annotated=True) as rewriter:
            for op in [op for op in context.module.walk() if op.name == "secret.yield"]:
                rewriter.set_operand(op, 0, op.block.args[0])

    monkeypatch.setattr(workarounds, "avoid_public_results", drop_both_products)
    cube = function("%s = arith.muli %a, %a : T\n%r = arith.muli %s, %a : T", "i32")
    assert "stage 'optimise' makes a wrong program" in compile(cube, "--emit", "managed", scheme="bfv").stderr


def test_the_summary_and_the_report_say_proved_or_tested(tmp_path):
    found = {}
    for name, source in {"product": PRODUCT, "tanh": function("%r = math.tanh %a : T")}.items():
        done = compile(source, "--report", tmp_path / name)
        found[name] = json.loads((tmp_path / name).read_text())["validation"]
        origin = "assumed" if name == "tanh" else "what the parameters"
        told = rf"^right for arguments in \[-(\S+), \1\] \({origin}.*\): {found[name]['status']} "
        assert re.search(told, done.stderr, re.MULTILINE)
    assert (found["product"]["status"], found["product"]["fits"]) == ("proved", [])
    assert found["tanh"]["status"] == "tested" and 0 < found["tanh"]["estimated_error"] < 1e-5
    (fit,) = found["tanh"]["fits"]
    x = np.cos(np.linspace(0, np.pi, 2001))
    near_best = np.abs(np.polynomial.Chebyshev.interpolate(np.tanh, 5)(x) - np.tanh(x)).max()
    assert (fit["line"], fit["domain"], fit["degrees"]) == (2, [-1, 1], [5]) and 0.5 < fit["error"] / near_best <= 1
    assert re.search(rf"line 2, tanh of %a on \[-1, 1\]: degree 5, .* largest error {fit['error']:.4g}", done.stderr)


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        (text_of("guard_floor"), (), r"<stdin>:7:3: error: floor on \[-1, 1\] is off by .* \[imprecise_fit\]"),
        (text_of("guard_tiny_constant"), ("--input-range", 0, 1e5), r"CKKS may be off by .*\n.* --arg 100000"),
        (scaled(1e-20), (), "CKKS may be off by"),
        (PRODUCT, ("--input-range", 0, 1e-12), "CKKS may be off by"),
        (scaled(1e9), ("--input-range", 0, 1e-9, "--heir-options=scaling-mod-bits=45"), "CKKS may be off by"),
        with_heir(scaled(1e3), ("--parameters", "heir"), r"reaches 1000, .*\[modulus_overflow\]"),
        (OVER_PUBLIC, (), r"reaches .*\[modulus_overflow\]"),
        (CANCELLING, ("--input-range", 1e6, 4e6), "CKKS may be off by"),
        (function("%r = math.log %a : T"), (), r"^<stdin>:2:\d+: error: .* undefined at -1.*\n.* --input-range"),
        (
            function("%k = arith.constant 1.0e6 : T\n%s = arith.addf %a, %k : T\n%r = arith.subf %s, %k : T", "f32"),
            (),
            "a ciphertext does not round as the source's floats do",
        ),
    ],
    ids=[
        "floor",
        "tiny factor",
        "tiny result",
        "tiny inputs",
        "fixed scale",
        "no room",
        "a divisor",
        "terms cancel",
        "domain",
        "rounding",
    ],
)
def test_an_error_that_the_user_did_not_accept_is_refused(source, options, message):
    done = compile(source, *options)
    assert done.exit_code == 1 and re.search(message, done.stderr) and not done.stdout


def test_a_fit_is_close_enough_at_bends_that_random_inputs_miss():
    managed = heirlog.parse(compile(OFF_CENTRE, "--input-range", 0, 10, "--emit", "managed").stdout)
    (at_the_bends,) = heirlog.run(managed, arguments=[[1, 5.5, 7, 9]])["results"]
    assert np.shape(at_the_bends) == (4,) and np.abs(at_the_bends).max() <= 0.05


def test_a_result_that_is_only_the_rounding_of_zero_is_not_held_to_its_own_size():
    body = "%s = arith.addf %a, %b : T\n%d = arith.subf %s, %b : T\n%r = arith.subf %d, %a : T"
    assert compile(function(body, "f32", 2), "--emit", "managed").exit_code == 0


def test_a_coarse_fit_is_kept_only_if_the_user_accepts_it():
    source, options = function("%r = math.absf %a {degree = 2 : i32} : T"), ("--emit", "managed")
    assert re.search("degree 2, .* largest error 0.1", compile(source, *options, "--fit-tolerance", 0.2).stderr)
    assert re.search(r"abs of \S+ on \[-1, 1\]: degree [67],", compile(source, *options).stderr)


RIGHT = {
    "guard_branch_not_taken": ("ckks", [1000, 1], 1000, {"input_range": (0, 1000)}),
    "guard_thirty_times_forty": ("ckks", [30, 40], 1200, {}),
    "guard_dot_near_1000": ("bgv", [list(range(993, 1001))] * 2, sum(n * n for n in range(993, 1001)), {}),
    "numeric_large_constant": ("ckks", [0.25], 1000.25, {}),
    "verdict_second_function_has_keys": ("ckks", [0.25], 0.5, {}),
}


@needs_go
def test_programs_that_once_decrypted_to_something_else(tmp_path):
    cases = {name: (text_of(name), *case, 1e-4) for name, case in RIGHT.items()}
    cases["gain"] = text_of("numeric_tanh_after_gain"), "ckks", [0.3], math.tanh(1.5), {}, 0.05
    cases["terms cancel"] = CANCELLING, "ckks", [3000, 9000], 0, {"input_range": (0, 1e4)}, 1e-3
    cases["trips"] = DOUBLING, "ckks", [1, 20], 2**20, {}, 0.1
    cases["a remainder"] = REMAINDER, "bgv", [400, 399], 400 * 99, {}, 0
    cases["tiny inputs"] = scaled(1e8), "ckks", [5e-9], 0.5, {"input_range": (0, 1e-8)}, 1e-3
    trials = [
        prepare(compiler_for(text, scheme, tmp_path / name, **settings), Conditions(arguments=arguments), None)
        for name, (text, scheme, arguments, _, settings, _) in cases.items()
    ]
    for (name, case), (found,) in zip(cases.items(), measure([trial.invocations for trial in trials]), strict=True):
        assert np.allclose(found.results[0], case[3], rtol=0, atol=case[5]), name
    assert trials[-1].compiled[0].emitted.parameters.log_scale > 45


def test_results_get_room_for_the_range_of_indices():
    for options, most in (((), 16), (("--index-range", 0, 20), 20)):
        done = compile(DOUBLING, *options)
        assert f"indices in [0, {most}]" in done.stderr and "warning" not in done.stderr
        assert float(re.search(r"results up to (\S+)", done.stderr)[1]) >= 2**most


def test_only_the_function_that_has_keys_is_written():
    source = text_of("verdict_second_function_has_keys")
    first, second = compile(source), compile(source, "--backend-options", "entry-function=g")
    assert "func F(" in first.stdout and "func G(" not in first.stdout and "@g is left out" in first.stderr
    assert "func G(" in second.stdout and "func F(" not in second.stdout and "p.Relinearize(" in second.stdout


def test_every_function_of_a_managed_program_passes_the_gate(monkeypatch):
    after(monkeypatch, packing, "pack", subtracting)
    source = function("%r = arith.muli %a, %a : T", "i32") + text_of("tensor_rotate_length_3").replace("@f", "@g")
    done = compile(source, "--emit", "managed", scheme="bgv")
    assert re.match(r"<stdin>:11:3: error: stage 'pack' makes a wrong program", done.stderr)


@needs_go
def test_arguments_that_are_not_given_are_drawn_from_the_stated_range():
    options = heirlog.Options(scheme="ckks", engine="clingo", input_range=(2, 3))
    ran = heirlog.run(heirlog.parse(function("%r = math.sqrt %a : T")), options, backend="lattigo")
    assert ran["encrypted"]["matches"] and 2**0.5 - 0.05 < ran["results"][0] < 3**0.5 + 0.05


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("", "<stdin>:1:1: error: expected a module or a function"),
        ("module {}", "<stdin>: error: there is no function with a body"),
        (function("%r = arith.addf %a, %a : T", "tensor<10000x10000xf32>"), f"limit is {MAX_COMPILED_ELEMENTS:,}"),
        (text_of("guard_integer_comparison"), "<stdin>:7:3: error: CKKS cannot run this arith.cmpi"),
        (text_of("guard_extend_unsigned"), "<stdin>:7:3: error: %a reaches -1"),
    ],
    ids=["empty", "no function", "too large", "comparison", "cast"],
)
def test_what_is_plain_from_the_source_is_refused_before_any_stage_runs(source, message, monkeypatch):
    monkeypatch.setattr(compiler, "prepare", None)
    done = compile(source)
    assert done.exit_code == 1 and message in done.stderr


def test_primes_of_the_users_that_cannot_carry_the_noise_are_refused_for_managed_output_too():
    primes = "logN = 12, Q = [1073692673, 1032193], P = [1073668097], plaintextModulus = 65537"
    source = function("%r = arith.muli %a, %b : T", "i32", 2)
    source = f"module attributes {{bgv.schemeParam = #bgv.scheme_param<{primes}>}} {{ {source} }}"
    done = compile(source, "--emit", "managed", scheme="bgv")
    assert done.exit_code == 1 and "[noise_exhausted]" in done.stderr
