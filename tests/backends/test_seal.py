import json
import tomllib

import numpy as np
import pytest
from programs import random_arguments, random_program
from support import CASES, case, cli, corpus, needs_corpus

from heirlog.driver.pipeline import optimise
from heirlog.ir.syntax.reader import parse
from heirlog.support.errors import HeirlogError
from heirlog.support.options import Options
from heirlog.targets import PRICED, load_target

pytest.importorskip("seal", reason="seal-python is not installed")

from heirlog.backends.seal import calibration, plan, run_encrypted


def program(type, body):
    head = f"func.func @f(%x: {type} {{secret.secret}}, %p: {type}) -> {type} {{"
    return parse(f"{head}\n{body.replace('TYPE', type)}\nreturn %r : {type}\n}}", "f.mlir")


@pytest.mark.parametrize(
    ("name", "scheme"),
    [
        ("relin_call", "bgv"),
        ("relin_while_sum", "bgv"),
        ("relin_if_both_branches", "bfv"),
        ("relin_shared_product", "bfv"),
        ("order_difference_of_squares", "bgv"),
        ("relin_rescaled_squares", "ckks"),
        ("depth_loop_quadratic_map", "ckks"),
    ],
)
def test_cases_decrypt_to_their_cleartext_results_before_and_after_opt(name, scheme):
    options = Options(scheme=scheme, target="seal")
    given = run_encrypted(case(name), seed=1, options=options)
    placed = run_encrypted(optimise(case(name), options).module, seed=1, options=options)
    for outcome in (given, placed):
        for found, expected in zip(outcome.results, given.cleartext.results, strict=True):
            np.testing.assert_allclose(found, expected, rtol=0, atol=1e-6 * (scheme == "ckks"))
    assert placed.chain.is_secure and "relinearize" not in placed.implicit
    assert placed.execution.calls["relinearize"] == placed.cleartext.counts["relinearize"]


@pytest.mark.parametrize("seed", range(4))
def test_random_programs_decrypt_exactly(seed):
    text = random_program(seed, 6, type="tensor<4xi32>", depth=1)
    module = optimise(parse(text, "random.mlir"), Options(target="seal")).module
    outcome = run_encrypted(module, None, random_arguments(text, 2))
    assert outcome.results[0].tolist() == outcome.cleartext.results[0].tolist()
    assert outcome.execution.calls["encrypt"] and outcome.noise_budget > 0


@needs_corpus
@pytest.mark.parametrize(
    "name", ["cmux.bgv", "dot_product_8.bfv", "cross_level.ckks", "sigmoid_nokernel.ckks", "matmul.ckks"]
)
def test_corpus_programs_decrypt_to_their_cleartext_results(name):
    outcome = run_encrypted(corpus(f"{name}.mlir"))
    assert outcome.relative_error <= 1e-5 * ("ckks" in name)
    assert outcome.execution.calls["encrypt"] and np.any(outcome.results[0])


@pytest.mark.parametrize(("type", "suffix"), [("i16", "i"), ("f64", "f")])
def test_results_that_seal_calls_transparent(type, suffix):
    body = """%shifted = arith.subS %p, %x : TYPE
    %bare = arith.addS %shifted, %x : TYPE
    %zero = arith.subS %p, %p : TYPE
    %nothing = arith.mulS %x, %zero : TYPE
    %r = arith.addS %bare, %nothing : TYPE"""
    outcome = run_encrypted(program(type, body.replace("S %", f"{suffix} %")), None, [3, 5])
    assert outcome.results[0] == pytest.approx(5, abs=1e-6)


@pytest.mark.parametrize("x", [0.5, 40.0, 1e4])
def test_large_floats_get_primes_to_hold_them(x):
    body = "%s = arith.mulf %x, %x : f64\n%c = arith.mulf %s, %x : f64\n%r = arith.addf %c, %x : f64"
    outcome = run_encrypted(program("f64", body), None, [x, 0])
    assert outcome.results[0] == pytest.approx(x**3 + x, rel=1e-8) and outcome.chain.is_secure and not outcome.overflow


@pytest.mark.parametrize("scheme", ["bgv", "bfv"])
def test_large_integers_get_a_modulus_and_primes_that_can_be_given_back(scheme):
    module = program("i64", "%s = arith.muli %x, %x : i64\n%r = arith.muli %s, %s : i64")
    chosen = run_encrypted(module, None, [300, 0], options=Options(scheme=scheme))
    ring, bits, modulus = chosen.chain.ring_size, chosen.chain.prime_bits, chosen.chain.plaintext_modulus
    again = Options(scheme=scheme, ring_size=ring, prime_bits=bits, plaintext_modulus=modulus)
    assert chosen.results == [300**4] and chosen.noise_budget >= 10
    assert plan(module, None, [300, 0], 0, again, 100).chain.prime_bits == bits


def test_integers_wrap_round_as_in_cleartext():
    assert run_encrypted(program("i8", "%r = arith.muli %x, %p : i8"), None, [100, 3]).results == [44]


@pytest.mark.parametrize(("size", "packed"), [(4, True), (3, False)])
def test_a_row_that_cannot_fill_the_ring_is_held_by_element(size, packed):
    body = "%one = arith.constant 1 : index\n%r = tensor_ext.rotate %x, %one : TYPE, index"
    outcome = run_encrypted(program(f"tensor<{size}xi16>", body), None, [list(range(size))])
    assert (outcome.results[0].tolist(), outcome.packed) == ([*range(1, size), 0], packed)


def test_computing_on_single_elements():
    body = """%one = arith.constant 1 : index
    %e = tensor.extract %x[%one] : TYPE
    %copies = tensor.splat %e : TYPE
    %r = arith.muli %copies, %x : TYPE"""
    assert run_encrypted(program("tensor<2xi16>", body), None, [[3, 5]]).results[0].tolist() == [15, 25]


@pytest.mark.parametrize(
    ("type", "body", "message"),
    [
        (
            "f32",
            "%a = arith.mulf %x, %x : f32\n%b = mgmt.bootstrap %a : f32\n%r = mgmt.relinearize %b : f32",
            "3:1.*degree 1",
        ),
        ("i1", "%r = scf.if %x -> i1 { scf.yield %p : i1 } else { scf.yield %x : i1 }", "2:1: .* steer control"),
        (
            "i8",
            "%a = arith.muli %x, %x : i8\n%b = arith.extsi %a : i8 to i16\n%r = arith.trunci %b : i16 to i8",
            "wraps",
        ),
        (
            "i8",
            "%a = arith.muli %x, %x : i8\n%b = arith.muli %a, %x : i8\n%r = mgmt.relinearize %b : i8",
            "3:1.*degree 1",
        ),
        ("i8", "%r = mgmt.level_reduce %x <levelToDrop = 40> : i8", "no parameters with 128-bit security"),
    ],
)
def test_what_seal_cannot_do_is_refused(type, body, message):
    with pytest.raises(HeirlogError, match=message):
        run_encrypted(program(type, body), None, [1 if type == "i1" else 100])


def test_the_command_reports_times_and_budget():
    done = cli("run", CASES / "order_difference_of_squares.mlir", "--arg", 3, "--arg", 2, "--encrypted")
    document = json.loads(done.stdout)
    details = document["encrypted"]
    assert (done.exit_code, document["results"], details["matches"], details["max_error"]) == (0, [25], True, 0)
    assert details["noise_budget_bits"] > 0 and details["ops"]["mul"]["count"] == 3
    assert details["ops"]["relinearize"]["implicit"] == 1


def test_an_exhausted_budget_exits_1():
    flags = ["--arg", 3, "--arg", 2, "--encrypted", "--ring-size", 4096, "--prime-bits", "30,30"]
    done = cli("run", CASES / "order_difference_of_squares.mlir", *flags)
    assert done.exit_code == 1 and "exhausted" in done.stderr and not json.loads(done.stdout)["encrypted"]["matches"]


def test_noise_in_a_calibration_makes_no_cost_fall_with_level():
    times = enumerate([100, 660, 596])
    timings = {(role, level, degree): time for level, time in times for role in PRICED for degree in (1, 2)}
    written = calibration.target_file([(calibration.calibration_chain("ckks", 8192, 2), timings)], 1)
    assert tomllib.loads(written)["ckks"]["costs"] == {role: [100, 628, 628] for role in PRICED}


def test_calibrate_writes_a_target(tmp_path):
    path = tmp_path / "mine.toml"
    schemes = [f"--scheme={scheme}" for scheme in ("bgv", "bfv", "ckks")]
    assert cli("calibrate", "-o", path, "--ring-size", 8192, "--rounds", 1, *schemes).exit_code == 0
    for scheme in ("bgv", "bfv", "ckks"):
        costs = load_target(str(path), scheme).costs
        assert costs == tomllib.loads(path.read_text())[scheme]["costs"]
        assert {role: len(row) for role, row in costs.items()} == dict.fromkeys(PRICED, 3)
    before, done = path.read_text(), cli("calibrate", "-o", path, "--top-level", 30)
    assert done.exit_code == 1 and "secure up to level 7" in done.stderr and path.read_text() == before


@pytest.mark.parametrize(("public", "expected"), [(1, 9), (5, 3)])
def test_a_public_condition_selects_a_ciphertext(public, expected):
    body = "%c = arith.cmpi slt, %p, %two : TYPE\n%m = arith.muli %x, %x : TYPE\n%r = arith.select %c, %m, %x : TYPE"
    module = program("i32", f"%two = arith.constant 2 : TYPE\n{body}")
    assert run_encrypted(module, None, [3, public]).results == [expected]


def powers(type, scheme, annotated):
    """Twenty products on one level, which no secure chain holds without the bootstraps."""
    level = ", mgmt.mgmt = #mgmt.mgmt<level = 1>" if annotated else ""
    return f"""module attributes {{scheme.{scheme}}} {{
    func.func @f(%x: {type} {{secret.secret{level}}}) -> {type} {{
      %r = affine.for %i = 0 to 20 iter_args(%a = %x) -> {type} {{
        %q = arith.mul{"f" if scheme == "ckks" else "i"} %a, %x : {type}
        %k = mgmt.relinearize %q : {type}
        %l = mgmt.modreduce %k : {type}
        %b = mgmt.bootstrap %l : {type}
        affine.yield %b : {type}
      }}
      return %r : {type}
    }} }}"""


@pytest.mark.parametrize("annotated", [True, False])
@pytest.mark.parametrize(
    ("type", "scheme", "given"), [("tensor<2xf32>", "ckks", [0.9, -1.05]), ("tensor<2xi32>", "bgv", [-1, 1])]
)
def test_bootstraps_are_simulated_counted_and_not_timed(type, scheme, given, annotated):
    done = cli("run", "-", "--encrypted", "--arg", json.dumps(given), input=powers(type, scheme, annotated))
    document = json.loads(done.stdout)
    details = document["encrypted"]
    np.testing.assert_allclose(document["results"][0], np.array(given) ** 21, atol=1e-4)
    assert details["simulated_bootstraps"] == document["counts"]["bootstraps"] == 20
    assert details["ops"]["bootstrap"] == {"count": 20, "implicit": 0, "seconds": 0}
    assert details["ops"]["encrypt"]["count"] == 1 and len(details["prime_bits"]) <= 3


@pytest.mark.parametrize(
    ("backend", "annotation", "level"),
    [("lattigo", "", 23), ("openfhe", "", 1), ("openfhe", "{mgmt.mgmt = #mgmt.mgmt<level = 2>}", 2)],
)
def test_a_simulated_bootstrap_gives_the_backends_level(backend, annotation, level):
    text = f"""module attributes {{scheme.ckks, backend.{backend}}} {{
    func.func @f(%x: f32 {{secret.secret, mgmt.mgmt = #mgmt.mgmt<level = 23>}}) -> f32 {{
      %b = mgmt.bootstrap %x {annotation} : f32
      return %b : f32
    }} }}"""
    planned = plan(parse(text, "f.mlir"), None, [0.5], 0, Options(prime_bits=(30,) * 24, engine="clingo"), 100)
    assert [(gate.role, gate.level) for gate in planned.trace.circuit.gates] == [("encrypt", 23), ("bootstrap", level)]
