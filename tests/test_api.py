import numpy as np
import pytest
from support import ROOT, case, needs_go, needs_heir

import heirlog

CKKS = heirlog.Options(scheme="ckks", engine="clingo")
SIGMOID = """func.func @f(%x: f32 {secret.secret}) -> f32 {
  %r = math.tanh %x {domain_lower = -1.0 : f64, domain_upper = 1.0 : f64} : f32
  return %r : f32
}"""


def test_run_takes_arrays_and_gives_plain_data():
    ran = heirlog.run(case("linear_all_shifts"), arguments=[np.arange(16.0)])
    assert (ran["results"], ran["counts"]["rotations"], ran["warnings"]) == ([[120] * 16], 15, [])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda module: heirlog.run(module, backend="tfhe"), "backend must be one of"),
        (lambda module: heirlog.run(module, [1, 2]), "options must be of type Options, not list"),
        (lambda module: heirlog.run("in.mlir"), "module must be of type Module, not str"),
        (lambda module: heirlog.run(module, CKKS, 3), "arguments must be of type Iterable"),
        (lambda module: heirlog.compare(module, CKKS, emit="scheme"), "only code can be run"),
        (lambda module: heirlog.compare(module, CKKS, emit="scheme"), "only code can be run"),
        (lambda module: heirlog.compile(module, CKKS, stage_time_limit="5"), "stage_time_limit must be"),
        (lambda module: heirlog.run(module, sead=1), "no setting named sead"),
        (lambda module: heirlog.run(module, seed="1"), "seed must be a whole number"),
        (lambda module: heirlog.compile(module, heirlog.Options()), "compiling needs a scheme"),
        (lambda module: heirlog.compile(module, CKKS, parameters="mine"), "parameters must be one of auto, heir"),
    ],
)
def test_a_wrong_setting_is_refused_by_name(call, message):
    with pytest.raises(heirlog.HeirlogError, match=message):
        call(case("linear_all_shifts"))


def test_compile_can_use_our_fits():
    module, options = heirlog.parse(SIGMOID), heirlog.Options(scheme="ckks", engine="clingo", max_error=1e-5)
    done = heirlog.compile(module, options, emit="managed", fits="heirlog")
    inputs = np.linspace(-1, 1, 7).tolist()
    results = [heirlog.run(heirlog.parse(done.text), CKKS, [x])["results"][0][0][0] for x in inputs]
    assert np.allclose(results, np.tanh(inputs), atol=2e-5, rtol=0)


@needs_heir
@needs_go
def test_compare_gives_the_report_with_both_sides():
    report = heirlog.compare(heirlog.load(ROOT / "examples" / "sum_of_products.mlir"), CKKS, [1, 2, 3], rounds=2)
    sides = [report["comparison"][side] for side in ("heir", "heirlog")]
    assert [(side["status"], side["parameters"]["security"]["meets_128_bits"]) for side in sides] == [
        ("right", True)
    ] * 2
    assert report["comparison"]["rounds"] == 2


@needs_go
def test_a_profile_counts_the_calls_that_ran():
    ran = heirlog.run(case("linear_all_shifts"), CKKS, [1], backend="lattigo", profile=True)
    ops = ran["encrypted"]["ops"]
    # Two sums of three rotations each, which share a decomposition, are faster than four rotations in a row.
    assert np.allclose(ran["results"], 16, atol=1e-4) and ran["counts"]["rotations"] == 6
    assert ops["rotate"]["count"] == 6 and ops["rotate"]["seconds"] > 0
