"""What `compile` checks of its Go, and says of it. None of this needs Go."""

import json
import re
from decimal import Decimal

import pytest
from support import CASES, cli, compiler_for, needs_heir

from heirlog.backends.lattigo.states import Element, Evaluator, Misuse, NoiseExhausted
from heirlog.heir import workarounds
from heirlog.heir.job import Job
from heirlog.support.errors import HeirlogError
from heirlog.targets import kernels, load_target
from heirlog.targets.parameters import SchemeParameters
from heirlog.targets.primes import ntt_prime
from heirlog.targets.security import SECURE_BITS

INTEGERS = SchemeParameters(13, (), (), 65537).with_primes([40, 40, 40], 1)
REALS = SchemeParameters(13, (), (), log_scale=40).with_primes([50, 40, 40], 1)
SUM = (CASES / "lattigo_reused_product_buffer.mlir").read_text()


def fresh(scheme):
    evaluator = Evaluator(scheme, REALS if scheme == "ckks" else INTEGERS)
    return evaluator, evaluator.encrypt(2)


def compile(text, *options, scheme="ckks"):
    return cli("compile", "-", "--scheme", scheme, "--backend", "lattigo", "--engine", "clingo", *options, input=text)


@pytest.mark.parametrize("scheme", ["bgv", "bfv", "ckks"])
def test_a_quadratic_ciphertext_cannot_be_rotated_or_multiplied(scheme):
    evaluator, x = fresh(scheme)
    square = evaluator.mul(x, x)
    for misuse in (
        lambda: evaluator.rotate(square),
        lambda: evaluator.mul(square, x),
    ):
        with pytest.raises(Misuse, match="degree"):
            misuse()
    assert evaluator.rotate(evaluator.relinearize(square)).degree == 1


def test_ckks_scales_must_fit_and_match():
    evaluator, x = fresh("ckks")
    low = evaluator.drop(x, 0)
    with pytest.raises(Misuse, match=r"scale of 2\^80 does not fit level 0"):
        evaluator.check(evaluator.mul(low, low))
    with pytest.raises(Misuse, match="scales"):
        evaluator.add(x, Element(2, 1, x.scale * Decimal("1.5")))
    with pytest.raises(Misuse, match="not been rescaled"):
        evaluator.bootstrap(evaluator.relinearize(evaluator.mul(x, x)), 2)
    assert evaluator.add(evaluator.modreduce(evaluator.mul(x, x)), low).level == 0


def test_bgv_pays_in_noise_for_unequal_scales():
    evaluator, x = fresh("bgv")
    assert evaluator.add(x, x).noise < 3 * x.noise
    assert evaluator.add(x, Element(2, 1, Decimal(12345), x.noise)).noise > 100 * x.noise
    with pytest.raises(NoiseExhausted):
        evaluator.check(evaluator.drop(evaluator.mul(x, x), 0))


def test_primes_suit_the_ring_and_the_ring_is_secure():
    assert ntt_prime(16, 15, []) == 65537 and ntt_prime(16, 15, [65537]) == 786433
    roomy = INTEGERS.with_primes([60, 60, 60], 1)
    assert (INTEGERS.log_n, roomy.log_n, roomy.prime_bits) == (13, 14, (60, 60, 60))
    assert len({*roomy.q, *roomy.p}) == 4 and all(prime % (2 * roomy.ring_size) == 1 for prime in roomy.q + roomy.p)
    assert INTEGERS.with_primes([60] * (max(SECURE_BITS.values()) // 60), 1) is None
    assert all(
        each.is_secure for scheme in ("bgv", "bfv") for each in workarounds.avoid_too_small_primes(roomy, scheme)
    )


@pytest.mark.parametrize(
    ("diagonals", "ratio", "babies", "giants"), [(range(16), 0, 3, 3), (range(4), 0, 1, 1), (range(4), -1, 3, 0)]
)
def test_the_steps_of_a_linear_transform(diagonals, ratio, babies, giants):
    steps = kernels.transform_steps(diagonals, 1024, ratio)
    assert (steps["baby_step"], steps["giant_step"], steps["diagonal"]) == (babies, giants, len(diagonals))


def test_a_target_prices_the_nearest_ring_and_a_users_row_replaces_every_other(tmp_path):
    lattigo = load_target("lattigo", "ckks")
    assert lattigo.at_ring(8192).cost("rotate", 1) == lattigo.rings[8192]["rotate"][1]
    assert lattigo.at_ring(65536).cost("add", 1) == round(lattigo.rings[32768]["add"][1] * 2 * 16 / 15)
    assert load_target("lattigo", "bfv").cost("mul", 1) > 5 * load_target("lattigo", "bgv").cost("mul", 1)
    (tmp_path / "mine.toml").write_text('base = "lattigo"\n[ckks.costs]\nrotate = [1400]\n')
    mine = load_target(str(tmp_path / "mine.toml"), "ckks").at_ring(8192)
    assert mine.cost("rotate", 0) == 650 and mine.cost("bootstrap", 0) == lattigo.rings[8192]["bootstrap"][0]


def test_heir_options_add_up_and_may_start_with_a_quoted_flag():
    texts = ("'--annotate-module=backend=lattigo scheme=ckks' '--torch-linalg-to-ckks=a=1 b=2'", "b=3 c", "--cse")
    flags = Job(scheme="ckks", backend="lattigo", heir_options=texts).flags()
    assert flags == ["--annotate-module=backend=lattigo scheme=ckks", "--torch-linalg-to-ckks=a=1 b=3 c", "--cse"]
    for text in ("--mlir-to-bgv", "--annotate-module=backend=openfhe"):
        with pytest.raises(HeirlogError, match=text):
            Job(scheme="ckks", backend="lattigo", heir_options=text).flags()


@needs_heir
@pytest.mark.parametrize("unrolled", ["false", "true"])
def test_the_report_counts_the_emitted_code_against_heirs_own(unrolled, tmp_path):
    options = ("--heir-options", "min-slot-count=8", "--heir-options", f"unroll-fhe-kernel-loops={unrolled}")
    done = compile((CASES / "lattigo_product_of_sums.mlir").read_text(), *options, "--report", tmp_path / "report.json")
    report = json.loads((tmp_path / "report.json").read_text())
    for key, call in (("relinearizations", "Relinearize"), ("modreduces", "Rescale"), ("products", "Mul")):
        assert (
            report["after"][key] == len(re.findall(rf":= p\.{call}\(", done.stdout.partition("// The rest is")[0])) > 0
        )
    assert report["after"]["relinearizations"] == 1 and report["before"]["products"] == 3
    assert report["estimate"]["baseline"] == "heir" and "against HEIR alone" in done.stderr
    assert report["parameters"]["prime_bits"] == [55, 45] and report["target"] == "lattigo"


@needs_heir
def test_primes_are_widened_where_heirs_fail_its_noise_validation(tmp_path):
    identity = "func.func @f(%a: i16 {secret.secret}) -> i16 { return %a : i16 }"
    compiler = compiler_for(identity, "bgv", tmp_path, parameters="heir")
    lowered = compiler.compile()
    assert "Noise validation failed" in compiler.heir_alone(10).cause
    assert "primes widened" in lowered.summary[-1] and lowered.emitted.parameters.is_secure
    assert lowered.trace.bits_left > 0


def test_no_message_names_a_temporary_file():
    done = compile(SUM + SUM.replace("@dot_plus_sum", "@other"))
    assert (
        "@other is left out, since the keys are for @dot_plus_sum alone" in done.stderr
        and "heirlog-" not in done.stderr
    )
    done = compile(SUM.replace("f32", "i16").replace("f %", "i %"))
    assert done.exit_code == 1 and "need --scheme bgv" in done.stderr and "heirlog-" not in done.stderr


def test_a_name_that_is_no_go_identifier_is_refused():
    done = compile(SUM.replace("@dot_plus_sum", '@"f() {}; func g"'))
    assert done.exit_code == 1 and "cannot name a Go function" in done.stderr and not done.stdout


POWER = """func.func @f(%a: f32 {secret.secret}, %n: index) -> f32 {
  %r = affine.for %i = 0 to %n iter_args(%x = %a) -> f32 {
    %p = arith.mulf %x, %a : f32
    affine.yield %p : f32
  }
  return %r : f32
}"""
WIDENING = """func.func @f(%a: i16 {secret.secret}, %k: i8) -> i16 {
  %w = arith.extui %k : i8 to i16
  %r = arith.addi %a, %w : i16
  return %r : i16
}"""


def test_unsigned_cleartext_is_read_without_its_sign():
    done = compile(WIDENING, scheme="bgv")
    assert done.exit_code == 0 and re.search(r"Unsigned\w*\(k, 8\)", done.stdout)


def test_a_loop_whose_noise_has_no_bound_is_refused_with_its_line():
    done = compile(POWER.replace("f32", "i16").replace("mulf", "addi"), scheme="bgv")
    assert done.exit_code == 1 and done.stderr.startswith("<stdin>:2:3: error: the noise of this loop has no bound")


def test_an_unrolled_loop_of_unknown_length_is_counted_for_the_assumed_trips(tmp_path):
    compile(POWER, "--level-budget", 2, "--report", tmp_path / "report.json")
    report = json.loads((tmp_path / "report.json").read_text())
    assert report["after"]["products"] == 16 and report["after"]["bootstraps"] <= report["levels"]["bootstraps"] <= 10


@needs_heir
def test_scales_that_drift_too_far_apart_are_refused():
    squares = "".join(f"%x{k + 1} = arith.mulf %x{k}, %x{k} : f32\n" for k in range(6))
    body = f"{squares}%r = arith.subf %x6, %x0 : f32\nreturn %r : f32"
    source = f"func.func @f(%x0: f32 {{secret.secret}}) -> f32 {{\n{body}\n}}"
    done = compile(source, "--heir-options", "scaling-mod-bits=30", "--parameters=heir")
    assert done.exit_code == 1 and re.search(r"CKKS may be off by 0.00\d+ in result 0", done.stderr)
    done = compile(source, "--heir-options", "scaling-mod-bits=30")
    assert done.exit_code == 0 and "warning" not in done.stderr


def test_the_sides_of_a_branch_must_be_alike_and_the_noisier_counts():
    evaluator, x = fresh("bgv")
    assert evaluator.either(x, evaluator.rotate(x)).noise > x.noise
    with pytest.raises(Misuse, match="two sides"):
        evaluator.either(x, evaluator.modreduce(x))


def test_without_go_running_stops_at_once_with_one_message(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    for command in ("run", "compare"):
        done = cli(command, "-", "--backend", "lattigo", "--scheme", "ckks", input=SUM)
        assert done.exit_code == 1 and done.stderr.splitlines() == [
            "heirlog: error: running on Lattigo needs Go, and there is no go on PATH",
            "help: install Go 1.24 or later",
        ]


def test_run_refuses_the_options_of_the_other_backend():
    assert "needs --backend lattigo" in cli("run", "-", "--heir-options", "a=1", input=SUM).stderr
    assert "is for SEAL" in cli("run", "-", "--backend", "lattigo", "--ring-size", 8192, input=SUM).stderr
