"""`opt`, `explain --profile` and `compile` price a program alike."""

import json
import random
import re

import pytest
from programs import random_program
from support import CASES, cli, compiler_for

from heirlog.support.units import duration
from heirlog.targets import load_target
from heirlog.targets.prices import Prices

FOUR = (CASES / "walk_four_ciphertexts.mlir").read_text()


def reported(command, text, folder, *flags):
    """The output, and the microseconds that the report gives it."""
    done = cli(command, "-", "--engine", "clingo", "--report", folder / "report.json", *flags, input=text)
    assert done.exit_code == 0, done.stderr
    return done.stdout, json.loads((folder / "report.json").read_text())["estimate"]["after_us"]


def profiled(text, *flags):
    return re.search(
        r"in all: (.*)", cli("explain", "-", "--profile", "--engine", "clingo", *flags, input=text).stdout
    )[1]


def test_four_ciphertexts_take_four_times_as_long_as_one(tmp_path):
    rows = load_target("heir", "ckks").costs
    one = rows["mul"][1] + rows["relinearize"][1] + rows["modreduce"][1]
    assert reported("opt", FOUR.replace("<4x", "<1x"), tmp_path, "--scheme", "ckks")[1] == one
    output, four = reported("opt", FOUR, tmp_path, "--scheme", "ckks")
    assert four == 4 * one and profiled(output) == duration(four / 1e6)


@pytest.mark.parametrize(("shape", "ciphertexts"), [("28x28", 1), ("64x64", 4), ("3x1024", 3), ("4096", 1)])
def test_the_short_rows_of_a_source_will_share_a_ciphertext(shape, ciphertexts, tmp_path):
    source = f"""!t = tensor<{shape}xf32>
    func.func @f(%x: !t {{secret.secret}}) -> !t {{
      %r = arith.addf %x, %x : !t
      return %r : !t
    }}"""
    output, time = reported("opt", source, tmp_path)
    assert time == ciphertexts * load_target("heir", None).costs["add"][1] and profiled(output) == duration(time / 1e6)


@pytest.mark.parametrize("seed", range(6))
def test_opt_estimates_what_the_profile_gives_its_output(seed, tmp_path):
    rng = random.Random(seed)
    text = random_program(seed, 8, type=f"tensor<{rng.randint(1, 5)}x8xi16>", generic=True)
    flags = ["--target", rng.choice(["heir", "seal", "lattigo"]), *rng.choice([[], ["--ring-size", 8192]])]
    output, time = reported("opt", text, tmp_path, *flags)
    assert profiled(output, *flags) == duration(time / 1e6)


def test_opt_prices_kernels_and_bootstraps_in_the_ring_that_the_module_states(tmp_path):
    stated = "#ckks.scheme_param<logN = 15, Q = [36028797019488257, 35184372744193], P = [1152921504614055937]>"
    text = f"""!t = tensor<2x8xf32>
    module attributes {{scheme.ckks, ckks.schemeParam = {stated}}} {{
    func.func @f(%x: !t {{secret.secret, mgmt.mgmt = #mgmt.mgmt<level = 1>}}) -> !t {{
      %s = kernel.eval_chebyshev %x {{coefficients = [0.0, 0.5], mgmt.mgmt = #mgmt.mgmt<level = 0>}} : !t -> !t
      %b = mgmt.bootstrap %s {{mgmt.mgmt = #mgmt.mgmt<level = 1>}} : !t
      return %b : !t
    }} }}"""
    output, time = reported("opt", text, tmp_path, "--passes", "place", "--no-check")
    assert time > 1e6 and profiled(output) == duration(time / 1e6)


def straight_source(seed):
    """Sums and products, of which each result is used."""
    rng, names, lines = random.Random(seed), ["%a", "%b"], []
    for number, name in enumerate(rng.sample(["mulf", "mulf", "addf", "addf", "subf"], 5)):
        lines.append(f"%v{number} = arith.{name} {names[-1]}, {rng.choice(names[:-1])} : !t")
        names.append(f"%v{number}")
    head = "func.func @f(%a: !t {secret.secret}, %b: !t {secret.secret}) -> !t {"
    return "\n".join([f"!t = tensor<{rng.randint(2, 3)}x1024xf32>", head, *lines, "return %v4 : !t }"])


@pytest.mark.parametrize("seed", range(2))
def test_compile_prices_its_go_as_the_profile_does_its_managed_program(seed, tmp_path):
    """Op by op, the Go is counted by code that shares only the prices. A module marked for Lattigo has ops fused."""
    source, flags = straight_source(seed), ["--scheme", "ckks", "--backend", "lattigo", "--target", "lattigo"]
    compiler, target = compiler_for(source, "ckks", tmp_path / "go"), load_target("lattigo", "ckks")
    go, managed = compiler.compile(), reported("compile", source, tmp_path, *flags, "--emit", "managed")[0]
    priced = Prices.under(target, go.parameters).total(go.trace.work)
    assert profiled(managed.replace("backend.lattigo, ", ""), "--target", "lattigo") == duration(priced / 1e6)
    planned = compiler.report(against_heir=False)["estimate"]["after_us"]
    assert profiled(managed, "--target", "lattigo", "--ring-size", 16384) == duration(planned / 1e6)


def test_a_prime_of_absurd_length_gets_a_message():
    text = f"module attributes {{ckks.schemeParam = #ckks.scheme_param<logN = 13, Q = [{'9' * 5000}]>}} {{}}"
    done = cli("opt", "-", "--engine", "clingo", input=text)
    assert done.exit_code == 1 and "a number in the schemeParam is out of range" in done.stderr


def test_a_profile_says_when_it_prices_a_degree_that_has_no_bound():
    text = """func.func @f(%a: i16 {secret.secret}) -> i16 {
      %r = affine.for %i = 0 to 3 iter_args(%x = %a) -> i16 {
        %p = arith.muli %x, %a : i16
        affine.yield %p : i16
      }
      return %r : i16
    }"""
    placed = cli("opt", "-", "--engine", "clingo", input=text).stdout
    before, after = (cli("explain", "-", "--profile", "--engine", "clingo", input=each) for each in (text, placed))
    assert "priced as 64" in before.stdout and "priced as 64" not in after.stdout and "in all" in after.stdout
