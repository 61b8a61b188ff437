"""`--secret`, `--samples` and `--precision`, against NumPy."""

import json
import pickle
import re

import numpy as np
import pytest
from support import ROOT, cli, needs_go

import heirlog
from heirlog.driver.compiler import Job, compiling
from heirlog.driver.conditions import Conditions
from heirlog.ir.core import Source
from heirlog.running.ranges.sampled import sampled_ranges
from heirlog.validate.gate.accuracy import accuracy_of

T = "tensor<8xf32>"
W = np.linspace(-2, 2, 8)
OPTIONS = heirlog.Options(scheme="ckks", engine="clingo")
FLAGS = ("--scheme", "ckks", "--backend", "lattigo", "--engine", "clingo")


def source(body, arguments="x", type=T):
    head = ", ".join(f"%{name}: {type}" for name in arguments)
    ops = "\n".join(f"{op} : {type}" for op in body.split(";"))
    return f"func.func @f({head}) -> {type} {{\n{ops}\nreturn %r : {type}\n}}\n"


WEIGHTED = f"%w = arith.constant dense<{W.tolist()}>; %m = arith.mulf %x, %w"
TANH, SQUARE = source(f"{WEIGHTED}; %r = math.tanh %m"), source(f"{WEIGHTED}; %r = arith.mulf %m, %m")
PRODUCT = source("%r = arith.mulf %x, %y", "xy")


def drawn(low=-1, high=1, count=40, seed=0):
    return np.random.default_rng(seed).uniform(low, high, (count, 8)).astype("f")


def compiled(text, tmp_path, *flags, samples=None):
    if samples is not None:
        np.savez(tmp_path / "samples.npz", **samples)
        flags += ("--samples", tmp_path / "samples.npz")
    return cli("compile", "-", *FLAGS, *map(str, flags), input=text)


def report_of(text, options=OPTIONS, **conditions):
    with compiling(Source("f.mlir", text), Job(scheme=options.scheme, backend="lattigo"), options) as compiler:
        compiler.compile(Conditions(**{"secret": [0], **conditions}))
        return compiler.report(against_heir=False)


@needs_go
def test_one_function_keeps_its_precision_on_fresh_inputs_and_refuses_strange_ones():
    """On the samples y is x, so that the fit's domain is narrow, and x = -y is in range but far outside that."""
    text, x = source("%d = arith.subf %x, %y; %r = math.tanh %d", "xy"), drawn(-20, 20, 100)
    samples = {"y": x + drawn(-2, 2, 100, seed=1), "x": x}
    with heirlog.encrypted(heirlog.parse(text), OPTIONS, secret=0, samples=samples, precision=0.01) as function:
        for x, step in zip(drawn(-19, 19, 5, seed=2), drawn(-2, 2, 5, seed=3), strict=True):
            assert np.abs(function(x, x + step) - np.tanh(-step)).max() <= 0.01
        with pytest.raises(heirlog.HeirlogError, match="result 0 is beyond"):
            function(x, -x)
        with pytest.raises(heirlog.HeirlogError, match="argument %x is outside"):
            function(x + 50, x)
        with pytest.raises(heirlog.HeirlogError, match="array of 8 numbers"):
            function(x[:3], x)
        assert np.abs(function(x, x)).max() <= 0.01
    with pytest.raises(heirlog.HeirlogError, match="closed"):
        function(x, x)


@needs_go
def test_run_takes_a_sample_for_its_arguments(tmp_path):
    np.save(tmp_path / "x.npy", samples := drawn(3, 4))
    done = cli("run", "-", *FLAGS, "--secret=0", f"--samples={tmp_path}/x.npy", "--precision=0.05", input=SQUARE)
    data = json.loads(done.stdout)
    assert data["encrypted"]["matches"]
    assert np.abs((samples * W) ** 2 - data["results"][0]).max(1).min() <= 0.05


def test_a_larger_error_buys_a_smaller_ring_and_a_lower_degree():
    loose, tight = (report_of(TANH, samples=drawn(), precision=error) for error in (0.1, 1e-5))
    assert loose["parameters"]["ring_size"] < tight["parameters"]["ring_size"]
    assert loose["validation"]["fits"][0]["degrees"] < tight["validation"]["fits"][0]["degrees"]
    seen, operands = loose["polynomials"][0]["samples"], drawn() * W
    assert sum(seen["counts"]) == operands.size and seen["edges"][-1] == pytest.approx(operands.max())
    for data, error in ((loose["validation"], 0.1), (tight["validation"], 1e-5)):
        assert data["samples"]["accuracy"]["largest"] <= data["fit_error"] + data["estimated_error"] <= error


def test_a_precision_lowers_the_scale_without_samples_too():
    usual, loose = report_of(SQUARE), report_of(SQUARE, precision=0.01)
    assert loose["parameters"]["security"]["meets_128_bits"]
    assert loose["parameters"]["ring_size"] < usual["parameters"]["ring_size"]
    assert loose["validation"]["estimated_error"] <= 0.01


def test_the_summary_tells_proved_limits_from_sampled_ones(tmp_path):
    text, x = source("%d = arith.subf %x, %y; %r = math.tanh %d", "xy"), drawn(0, 10)
    done = compiled(text, tmp_path, "--secret=0", "--precision=0.1", samples={"x": x, "y": x + drawn(seed=1)})
    assert re.search(r"resting on the samples: .*the fits' domains", done.stderr)
    assert re.search(r"accuracy on 40 samples.*largest error .*typical .*the same on \d+", done.stderr)
    done = compiled(PRODUCT, tmp_path, "--secret=0", "--secret=1", samples={"arr_1": drawn(5, 6), "arr_0": drawn()})
    assert "proved for all arguments in range: the results' room" in done.stderr
    assert re.search(r"arguments in \[-1\.\d+, 1\.\d+\], \[4\.[89]\d*, 6\.\d+\]", done.stderr)


def test_a_plot_has_the_values_that_samples_gave(tmp_path):
    pytest.importorskip("matplotlib")
    done = compiled(TANH, tmp_path, "--secret=0", "--plot", tmp_path / "fits.svg", samples={"x": drawn()})
    assert done.exit_code == 0 and "how often on the samples" in (tmp_path / "fits.svg").read_text()


def test_integer_samples_give_a_range_that_is_proved():
    text, options = source("%r = arith.muli %x, %x", type="i32"), heirlog.Options(scheme="bgv", engine="clingo")
    data = report_of(text, options, samples=np.arange(301))
    assert data["validation"]["samples"]["argument_ranges"] == [(0, 330)]
    assert data["validation"]["overflow_ruled_out"] and data["parameters"]["plaintext_modulus"] > 2 * 330**2


def test_samples_that_are_held_out_widen_a_margin():
    module = heirlog.parse(source("%r = arith.negf %x").replace(f"%x: {T}", f"%x: {T} {{secret.secret}}"))
    inputs, (x,) = [[np.full(8, number, "f")] for number in (0, 1, 2, 10, 15)], module.functions()[0].regions[0].args
    assert sampled_ranges(module, inputs, OPTIONS, holds_out=True)[x] == (-10, 25)
    assert sampled_ranges(module, inputs[::-1], OPTIONS, holds_out=True)[x] == (-2, 17)


def test_accuracy_counts_the_largest_output_row_by_row():
    expected = [[[1, 2], [4, 3]]]
    found = [[[1, 2.5], [4, 3]], [[1, 2], [3, 4]], [[1, 2], [4, 3]]]
    assert accuracy_of([([each], expected) for each in found]) == (3, 1, 0.5, 2, None)
    assert accuracy_of([([each], expected) for each in found], precision=0.75).past_precision == 1


@pytest.mark.parametrize(
    ("text", "precision", "message"),
    [
        (SQUARE, 1e-9, "floats round by.*--precision"),
        (SQUARE.replace("f32", "f64"), 1e-17, "--precision"),
        (source("%r = math.absf %x"), 1e-9, "abs on .* is off by.*near its bend"),
    ],
    ids=["f32", "noise", "fit"],
)
def test_a_precision_out_of_reach_is_refused_with_its_cause_and_one_that_can_be_met(text, precision, message):
    with pytest.raises(
        heirlog.HeirlogError, match=f"(?s)--precision {precision:g} cannot be met.*{message}"
    ) as refusal:
        report_of(text, samples=drawn(count=5), precision=precision)
    offer = float(re.search(r"such as --precision (\S+)", str(refusal.value))[1])
    assert offer < 1e-4 and report_of(text, samples=drawn(count=5), precision=offer)["validation"]["precision"] == offer


def _with_nan():
    samples = drawn()
    samples[3, 2] = np.nan
    return samples


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "the file is empty"),
        (b"1, 2, 3", "not a .npy or .npz"),
        (pickle.dumps([1.0]), "not a .npy or .npz"),
        (b"\x93NUMPY\x01\x00\x10", "damaged"),
        (b"PK\x03\x04...", "damaged"),
        (np.array([{}, {}]), "pickled"),
        (np.zeros((0, 8)), "at least 2 samples"),
        (np.zeros((5, 7)), "has 8 elements, and each of its 5 samples has 7"),
        (np.zeros((5, 8), complex), "needs real numbers"),
        (np.full((5, 8), 1e300), "sample 0 of argument 0"),
        (_with_nan(), "sample 3 of argument 0"),
        (None, "cannot read it"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_samples_get_their_cause(tmp_path, content, message):
    path, output = tmp_path / "x.npy", tmp_path / "f.go"
    if isinstance(content, bytes):
        path.write_bytes(content)
    elif content is not None:
        np.save(path, content)
    done = compiled(SQUARE, tmp_path, "--secret=0", "--samples", path, "-o", output)
    assert done.exit_code == 1 and f"{path}: error" in done.stderr and message in done.stderr
    assert not output.exists()


@pytest.mark.parametrize(
    ("flags", "samples", "message"),
    [
        (["--secret=2"], None, "--secret 2 names no argument"),
        (["--secret=0", "--precision=nan"], None, "finite number above 0"),
        (["--secret=0", "--precision=1", "--max-error=1"], None, "cannot go with --max-error"),
        (["--secret=0"], {"x": drawn()}, "the function has 2, and the samples have 1"),
        (["--secret=0"], {"x": drawn(), "y": drawn(count=30)}, "different numbers of samples"),
        (["--secret=0", "--input-range", "0", "1"], {"x": drawn(), "y": drawn()}, "outside --input-range"),
    ],
)
def test_options_that_do_not_suit_the_program_are_refused(tmp_path, flags, samples, message):
    done = compiled(PRODUCT, tmp_path, *flags, samples=samples)
    assert done.exit_code == 1 and message in done.stderr


def test_a_long_tail_gets_a_margin_that_holds_new_inputs_and_a_short_one_does_not_pay_for_it():
    text = source("%r = math.rsqrt %x; %n = arith.negf %y", "xy")
    module = heirlog.parse(re.sub(f"(%[xy]: {T})", r"\1 {secret.secret}", text, count=2))
    (x, y), random = module.functions()[0].regions[0].args, np.random.default_rng(0)
    tailed = np.stack([random.chisquare(3, (10200, 8)), random.laplace(size=(10200, 8))], axis=1).astype("f")
    ranges = sampled_ranges(module, tailed[:200], OPTIONS, holds_out=True)
    for (low, high), fresh in ((ranges[x], tailed[200:, 0]), (ranges[y], tailed[200:, 1])):
        assert np.count_nonzero((fresh < low) | (fresh > high)) <= 5
    assert ranges[x][0] > 0
    ranges = sampled_ranges(module, random.uniform(1, 2, (200, 2, 8)).astype("f"), OPTIONS, holds_out=True)
    assert ranges[y] == pytest.approx((0.9, 2.1), abs=0.01)


STEP = f"""func.func @f(%x: {T}) -> {T} {{
  %zero = arith.constant dense<0.0> : {T}
  %above = arith.cmpf ogt, %x, %zero : {T}
  %r = arith.uitofp %above : tensor<8xi1> to {T}
  return %r : {T}
}}"""


def test_a_comparisons_gap_narrows_for_samples_near_a_tie_and_the_summary_counts_those_left(tmp_path):
    apart = np.sign(drawn(count=100)) * drawn(0.2, 1, 100, seed=1)
    (wide,) = report_of(STEP, samples=apart, precision=0.1)["validation"]["fits"]
    near = drawn(count=100)
    near[0, 0] = 1e-7
    done = compiled(STEP, tmp_path, "--secret", 0, "--precision", 0.1, "--emit", "managed", samples={"x": near})
    gap, past = re.search(r"near to a tie: (\S+) at line 4; that takes (\d+) of the samples past", done.stderr).groups()
    assert "right for inputs like the samples, except near a tie" in done.stderr
    assert float(gap) < wide["gap"] / 4 and 1 <= int(past) <= np.count_nonzero(np.abs(near).min(1) < float(gap)) <= 3


@needs_go
def test_run_blames_a_tie_and_not_the_samples():
    ran = cli("run", "-", *FLAGS, "--secret", "0", "--precision", "0.1", "--arg", "0", input=STEP)
    assert ran.exit_code == 1 and "near to a tie" in ran.stderr and "--samples" not in ran.stderr


def test_a_small_lower_end_is_not_rounded_to_where_a_guarded_reciprocal_is_huge():
    constants = "%e = arith.constant dense<1.0e-12>; %one = arith.constant dense<1.0>"
    text = source(f"{constants}; %s = math.sqrt %x; %m = arith.maximumf %s, %e; %r = arith.divf %one, %m")
    (fit,) = report_of(text, samples=drawn(0.14, 12, 100), precision=0.02)["validation"]["fits"]
    assert 0 < fit["domain"][0] < 0.14


def test_samples_with_their_axes_in_another_order_are_refused():
    text, channels_last = source("%r = arith.mulf %x, %x", type="tensor<1x2x3x3xf32>"), np.ones((30, 3, 3, 2))
    with pytest.raises(heirlog.HeirlogError, match=r"has shape \(3, 3, 2\), where \(1, 2, 3, 3\) is needed"):
        report_of(text, samples=channels_last)
    assert report_of(text, samples=channels_last.reshape(30, 18))["validation"]["samples"]["count"] == 30


def test_a_plot_of_a_program_with_no_fit_does_not_stop_its_code(tmp_path):
    done = compiled(SQUARE, tmp_path, "--secret", 0, "--plot", tmp_path / "fits.png")
    assert done.exit_code == 0 and "package " in done.stdout and "there is no plot" in done.stderr


def test_the_stated_gap_allows_for_a_fit_before_the_comparison():
    """Few samples lie near the tie, so they let a coarse exp move it by more than the step's own gap."""
    text = STEP.replace("dense<0.0>", "dense<1.5>").replace(
        "%above =", f"%e = math.exp %x : {T}\n%s = arith.addf %e, %y : {T}\n%above ="
    )
    text = text.replace("ogt, %x", "ogt, %s").replace(f"(%x: {T}", f"(%x: {T}, %y: {T}")
    x, y = drawn(count=200), drawn(-0.5, 0.5, 200, seed=1)
    apart = np.where(np.abs(np.exp(x) + y - 1.5) < 0.15, -1, x).astype("f")
    with compiling(Source("f.mlir", text), Job(scheme="ckks", backend="lattigo", emit="managed"), OPTIONS) as compiler:
        compiler.compile(Conditions(secret=[0, 1], samples=[apart, y], precision=0.1))
    prepared = compiler.compilation.prepared
    found = np.array(
        [heirlog.run(prepared.fitted, arguments=each)["results"][0] for each in zip(x[:40], y[:40], strict=True)]
    )
    operand = (np.exp(x) + y - 1.5)[:40]
    missed = np.abs(operand[np.abs(found - (operand > 0)) > 0.1])
    step = prepared.fits[-1]
    assert 0.01 * np.abs(np.subtract(step.domain, 1.5)).max() < missed.max() < step.gap


@needs_go
@pytest.mark.parametrize("path", sorted((ROOT / "tests/cases").glob("numeric_*")), ids=lambda path: path.stem)
def test_a_numeric_case_is_right_with_no_flag_but_its_own(path):
    stated = dict(re.findall(r"(?m)^// (Flags|Arguments|Right result): (.*)", path.read_text()))
    arguments = [f"--arg={each}" for each in json.loads(stated["Arguments"])]
    ran = cli("run", path, *FLAGS, *stated.get("Flags", "").split(), *arguments)
    assert ran.exit_code == 0, ran.stderr
    np.testing.assert_allclose(json.loads(ran.stdout)["results"], json.loads(stated["Right result"]), rtol=0, atol=0.05)
