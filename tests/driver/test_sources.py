"""The kinds of source that `compile` takes: as PyTorch writes it, packed already, or with fits and slots asked for."""

import re

import numpy as np
import pytest
from support import ROOT, cli, compiler_for, heir_opt, needs_go, needs_heir

import heirlog
from heirlog.driver import preparing
from heirlog.driver.comparison import measure, prepare
from heirlog.driver.conditions import Conditions
from heirlog.heir.tools import Heir
from heirlog.ir.rewriter import Rewriter

NETWORK = (ROOT / "examples" / "network.mlir").read_text()
MATRIX, BIAS = np.array([[1, 2, 0, -1], [3, -2, 1, 1], [0, 1, 0, 2], [1, 1, -1, 1]]), np.array([1, 2, 0, -3])
X, GAIN = np.array([1, -1, 0, 1]), np.array([1, 0, -1, 1])
NO_KERNEL = "--apply-config-override=config=hasKernelLinearTransform=0"
TANH = "func.func @f(%x: f32 {secret.secret}) -> f32 {\n%r = math.tanh %x : f32\nreturn %r : f32\n}"


def layer(element):
    """(MATRIX x + BIAS)² times a cleartext gain."""
    matrix, bias = (each.astype(float if element == "f32" else int).tolist() for each in (MATRIX, BIAS))
    return f"""!t = tensor<4x{element}>
    func.func @f(%x: !t {{secret.secret}}, %gain: !t) -> !t {{
      %w = arith.constant dense<{matrix}> : tensor<4x4x{element}>
      %b = arith.constant dense<{bias}> : !t
      %y = linalg.matvec ins(%w, %x : tensor<4x4x{element}>, !t) outs(%b : !t) -> !t
      %s = arith.mul{element[0]} %y, %y : !t
      %r = arith.mul{element[0]} %s, %gain : !t
      return %r : !t
    }}"""


def packed_by_heir(text, scheme, *passes):
    annotation = f"--annotate-module=backend=lattigo scheme={scheme}"
    return heir_opt(text, annotation, *passes, "--mlir-to-secret-arithmetic=min-slot-count=16")


def compile(text, *options, scheme="ckks"):
    return cli("compile", "-", "--scheme", scheme, "--backend", "lattigo", "--engine", "clingo", *options, input=text)


def network(x):
    first = np.array([[0.5, -0.25, 0, 0.25], [0.25, 0.5, -0.5, 0], [-0.5, 0, 0.25, 0.5]])
    return np.tanh(first @ x + [0.1, -0.2, 0.3]) @ [[1, -0.5], [0.5, 1], [-1, 0.25]]


@needs_go
def test_a_network_from_pytorch_needs_no_flag_and_no_heir(monkeypatch):
    monkeypatch.setattr(Heir, "run", None)
    options = heirlog.Options(scheme="ckks", engine="clingo", max_error=1e-4)
    ran = heirlog.run(heirlog.parse(NETWORK), options, [[X]], backend="lattigo")
    assert ran["encrypted"]["matches"] and np.allclose(ran["results"], network(X), rtol=0, atol=1e-3)


@needs_heir
@needs_go
def test_a_packed_source_keeps_its_layouts_and_runs_on_the_arguments_before_packing(tmp_path, monkeypatch):
    ours = cli("opt", "-", "--passes", "pack", "--scheme", "bfv", "--engine", "clingo", input=layer("i16")).stdout
    due, arguments = (MATRIX @ X + BIAS) ** 2 * GAIN, [X, GAIN]
    cases = [
        (packed_by_heir(layer("f32"), "ckks"), "ckks", arguments, due, 1e-4),
        (packed_by_heir(layer("i16"), "bgv", NO_KERNEL), "bgv", arguments, due, 0),
        (packed_by_heir(TANH, "ckks"), "ckks", [0.5], np.tanh(0.5), 1e-3),
        (ours, "bfv", arguments, due, 0),
    ]
    monkeypatch.setattr(Heir, "run", None)
    trials = [
        prepare(compiler_for(text, scheme, tmp_path / str(number)), Conditions(arguments=given), None)
        for number, (text, scheme, given, *_) in enumerate(cases)
    ]
    assert [trial.compiled[0].emitted.interface.slots for trial in trials[:3]] == [16] * 3
    for (*_, due, error), trial, found in zip(cases, trials, measure([t.invocations for t in trials]), strict=True):
        (side,) = trial.judge(found, Conditions())
        assert side.status == "right" and np.allclose(found[0].results[0], due, rtol=0, atol=error)


@needs_heir
@pytest.mark.parametrize(
    ("element", "scheme", "options", "message"),
    [
        ("i16", "bgv", (), rf"<stdin>:\d+:\d+: error: only CKKS .*\nhelp: .*{NO_KERNEL}"),
        ("f32", "ckks", ("--heir-options=min-slot-count=64",), "<stdin>: error: .* of 16 slots, .* asks for 64"),
    ],
    ids=["a kernel on integers", "too few slots"],
)
def test_what_a_packed_source_cannot_keep_is_refused(element, scheme, options, message):
    done = compile(packed_by_heir(layer(element), scheme), *options, scheme=scheme)
    assert done.exit_code == 1 and re.match(message, done.stderr)


@pytest.mark.parametrize(("size", "least", "slots"), [(4, 256, 256), (4, 100, 128), (64, 8, 64)])
def test_min_slot_count_is_a_lower_limit(size, least, slots, tmp_path):
    source = TANH.replace("math.tanh %x", "arith.mulf %x, %x").replace("f32", f"tensor<{size}xf32>")
    assert compiler_for(source, "ckks", tmp_path, f"min-slot-count={least}").compile().emitted.interface.slots == slots


@needs_heir
@pytest.mark.parametrize(
    ("source", "options", "told"),
    [
        (TANH, (), r"fit at line 2, tanh on \[-1, 1\]: degree 5"),
        (NETWORK, ("--input-range", -0.5, 0.5), r"fit at line 14, tanh on .*: degree 5, largest error 0.000"),
        (NETWORK, (), "the fits are heirlog's, since HEIR's are too far off"),
        (TANH.replace("math.tanh %x", "arith.divf %x, %x"), ("--input-range", 1, 2), "since HEIR has none"),
    ],
    ids=["plain", "from PyTorch", "outside its domain", "no fit"],
)
def test_heirs_fits_are_taken_where_they_serve(source, options, told):
    done = compile(source, "--fits", "heir", "--emit", "managed", *options)
    assert done.exit_code == 0 and re.search(told, done.stderr)
    assert ("the fits are heirlog's" in done.stderr) == ("since" in told)


@needs_heir
def test_the_gate_refuses_what_heirs_passes_break_on_the_way_to_its_fits(monkeypatch):
    judged = preparing.judged

    def planted(stages, prepared, unfitted, *rest):
        Rewriter(unfitted.module).modify(
            next(op for op in unfitted.module.walk() if op.name == "math.tanh")
        ).name = "math.sin"
        return judged(stages, prepared, unfitted, *rest)

    monkeypatch.setattr(preparing, "judged", planted)
    done = compile(TANH, "--fits", "heir")
    assert done.exit_code == 1 and re.search(
        "stage 'prepare' makes a wrong .*\n.*\nhelp: if you gave --fits", done.stderr
    )


@pytest.mark.parametrize("mark", ["secret.secert", "secret", "secrte.secret", "Secret.Secret"])
def test_a_misspelt_mark_does_not_leave_an_argument_in_cleartext(mark):
    head = f"func.func @f(%a: f32 {{secret.secret}}, %b: f32 {{{mark}}}) -> f32"
    done = compile(head + " { %r = arith.addf %a, %b : f32\nreturn %r : f32 }", scheme="ckks")
    assert done.exit_code == 1 and f"<stdin>:1:1: error: '{mark}' on argument 1 is no known mark" in done.stderr
