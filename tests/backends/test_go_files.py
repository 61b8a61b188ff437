"""The single file as its users get it: what it shows, what it refuses, and how it may be called."""

import json
import re

import numpy as np
import pytest
from go_support import answers
from support import CASES, ROOT, cli, compiler_for, heir_opt, needs_go, needs_heir

import heirlog
from heirlog.backends.lattigo.execution import measure
from heirlog.backends.measurement import Invocation
from heirlog.driver import packing
from heirlog.heir.job import Job
from heirlog.support.errors import HeirlogError, Refusal

FEW_SLOTS = "min-slot-count=8"
DOT = """func.func @dot(%x: tensor<5xf32> {secret.secret}, %weights: tensor<5xf32>) -> tensor<f32> {
  %z = arith.constant dense<0.0> : tensor<f32>
  %r = linalg.dot ins(%x, %weights : tensor<5xf32>, tensor<5xf32>) outs(%z : tensor<f32>) -> tensor<f32>
  return %r : tensor<f32>
}"""
MESSAGE = '%s "); fhe.Plan{} // `\\\n*/ \u2028'
HOSTILE = r"""func.func @server(%fhe.Plan: i16 {secret.secret}, %ckks: index) -> i16 {
  %zero = arith.constant 0 : index
  %func = arith.cmpi ne, %ckks, %zero : index
  cf.assert %func, "%s \22); fhe.Plan{} // `\\\0A*/ \E2\80\A8"
  %p = arith.index_cast %ckks : index to i16
  %square = arith.muli %fhe.Plan, %fhe.Plan : i16
  %r = arith.addi %square, %p : i16
  return %r : i16
}"""


def text_of(name, function="f"):
    return (CASES / f"{name}.mlir").read_text().replace("@f", f"@{function}")


def compiled(text, scheme, name="in.mlir", **options):
    chosen = heirlog.Options(scheme=scheme, engine="clingo", **options)
    settings = {"heir_options": FEW_SLOTS, "translate_options": "--package-name=mine"}
    return heirlog.compile(heirlog.parse(text, name), chosen, **settings).text


@pytest.fixture(scope="module")
def found():
    """What tests/go/single.go finds."""
    files = {
        "mine/total.go": compiled(text_of("leak_partial_sums", "total"), "bgv", input_range=(0, 10000)),
        "mine/constant.go": compiled(text_of("leak_constant_result", "constant"), "bgv"),
        "mine/dot.go": compiled(DOT, "ckks", input_range=(-1, 1)),
        "mine/server.go": compiled(HOSTILE, "bfv", 'a"\nfunc init() {.mlir', input_range=(-5, 5), index_range=(0, 3)),
        "probe/main.go": (ROOT / "tests" / "go" / "single.go").read_text(),
    }
    return answers(files)[0]


@needs_go
def test_no_slot_holds_a_partial_sum(found):
    assert found["total"] == [11111] and set(found["total slots"]) - {0} == {11111}
    slots = np.array(found["dot slots"])
    assert np.allclose(found["dot"], 0.375, atol=1e-5) and np.minimum(abs(slots), abs(slots - 0.375)).max() < 1e-4


@needs_go
def test_a_constant_result_needs_the_key(found):
    assert found["constant"] == [7] * 4 and set(found["constant slots"]) - {0} == {7}
    assert found["constant under another key"].count(7) < 2


@needs_go
@pytest.mark.parametrize("scheme", ["ckks", "bgv", "bfv"])
def test_concurrent_calls_on_four_threads_give_the_bits_of_one_and_change_no_argument(scheme, found):
    assert found[f"{scheme} together"] == [True] * 6 and found[f"{scheme} unchanged"]
    assert found["weights"] == [[1, 0.5, -0.25, 0.125, 1], [0, 1, 1, -1, 0.5]]


@needs_go
@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        ("short", "argument %a0 has 2 elements, and needs 5"),
        ("below", r"element 2 of argument %a0 is outside \[0, 10000\], .* --input-range"),
        ("no ciphertext", "argument %a0 has 0 ciphertexts, and needs 1"),
        ("a result again", "argument %x must be a fresh ciphertext of dot, .*"),
        ("secret NaN", r"element 1 of argument %x is outside \[-1, 1\].*"),
        ("cleartext NaN", r"element 1 of argument %weights is outside \[-1, 1\].*"),
        ("cleartext above", r"element 4 of argument %weights is outside \[-1, 1\], .* --input-range"),
        ("cleartext long", "argument %weights has 6 elements, and needs 5"),
        ("cleartext nil", "argument %weights has 0 elements, and needs 5"),
        ("index", r"element 0 of argument %ckks is outside \[0, 3\], .* --index-range"),
    ],
)
def test_the_guard_names_the_argument_the_range_and_the_flag(misuse, message, found):
    assert re.fullmatch(message, found[misuse])


@needs_go
def test_names_and_messages_stay_text(found):
    assert found["hostile"] == 11 and found["assertion"] == f"assertion failed: {MESSAGE}"


@pytest.mark.parametrize("options", ["--package-name=a-b", "--package-name=func", "--package-name=_", "--other"])
def test_a_package_name_that_go_would_refuse_is_refused(options):
    with pytest.raises(HeirlogError, match="takes only --package-name=NAME"):
        Job(scheme="ckks", backend="lattigo", translate_options=options)


def packed_by_heir(text, scheme):
    """Its sums leave partial ones in the other slots. Our own packing leaves none."""
    return heir_opt(
        text, f"--annotate-module=backend=lattigo scheme={scheme}", f"--mlir-to-secret-arithmetic={FEW_SLOTS}"
    )


@needs_heir
def test_a_mask_merges_into_the_last_plaintext_product(tmp_path):
    weighted = DOT.replace(", %weights: tensor<5xf32>", "").replace(
        "  %z =", "  %weights = arith.constant dense<[0.5, 0.25, -1.0, 0.75, 2.0]> : tensor<5xf32>\n  %z ="
    )
    compiler = compiler_for(packed_by_heir(weighted, "ckks"), "ckks", tmp_path, FEW_SLOTS)
    lowered = compiler.compile()
    assert any("results masked" in line for line in compiler.compilation.packing.summary)
    assert lowered.emitted.interface.arguments[0].level - lowered.trace.result_level == 1


@needs_heir
def test_without_its_mask_a_program_is_refused(tmp_path, monkeypatch):
    packed = packed_by_heir(text_of("leak_partial_sums"), "bgv")
    monkeypatch.setattr(packing, "masks", lambda *given: {})
    with pytest.raises(Refusal, match=r"a slot of result 0 would show .* \[leak\]"):
        compiler_for(packed, "bgv", tmp_path, FEW_SLOTS, input_range=(0, 10000)).compile()


@needs_go
def test_the_widened_range_is_right_at_its_ends_and_nothing_beyond_is_accepted(tmp_path):
    product, dot = text_of("guard_thirty_times_forty"), text_of("guard_dot_near_1000")
    near_1000 = json.loads(re.search("Arguments: (.*)", dot)[1])
    cases = {"ckks": (product, [30, 40], ()), "bgv": (dot, near_1000, 8), "bfv": (dot, near_1000, 8)}
    groups = []
    for scheme, (text, ordinary, shape) in cases.items():
        go = compiler_for(text, scheme, tmp_path / scheme, FEW_SLOTS).compile().emitted
        low, high = go.interface.arguments[0].range
        assert -low == high > 1
        ends = np.full(shape, high if scheme == "ckks" else int(high))
        groups.append([Invocation(go, each) for each in ([ends, ends], [ends, -ends], ordinary, [ends, ends + 1])])
    for scheme, group, measured in zip(cases, groups, measure(groups), strict=True):
        first, second = group[0].emitted.interface.arguments
        for each, outcome in zip(group, measured, strict=True):
            pairs = zip((first, second), each.arguments, strict=True)
            if outside := [argument.name for argument, given in pairs if np.abs(given).max() > first.range[1]]:
                told = rf"argument {outside[0]} is outside \[{first.range[0]:g}, {first.range[1]:g}\].* --input-range"
                assert re.search(told, outcome.cause), scheme
            else:
                assert np.allclose(outcome.results[0], np.dot(*each.arguments), rtol=1e-5 * (scheme == "ckks")), scheme


@needs_go
def test_run_takes_threads_and_profiles_the_tasks():
    flags = ("--backend", "lattigo", "--scheme", "ckks", "--engine", "clingo", "--heir-options", FEW_SLOTS)
    source = text_of("guard_thirty_times_forty")
    done = cli("run", "-", *flags, "--arg", 30, "--arg", 40, "--threads", 3, "--profile", input=source)
    data = json.loads(done.stdout)
    assert done.exit_code == 0 and np.allclose(data["results"], 1200) and data["encrypted"]["matches"]
    assert data["encrypted"]["ops"]["relinearize"]["count"] == 1
    assert cli("run", "-", *flags, "--threads", 0, input=source).exit_code == 2
