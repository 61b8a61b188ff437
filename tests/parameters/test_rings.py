"""The rings that only our own Go has, and the keys that it makes in them."""

import os
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from chains import chooser, squarings
from support import CORPUS, needs_go, needs_heir

import heirlog
from benchmarks import security
from heirlog.analysis.noise_bounds import bootstrap_error
from heirlog.backends.lattigo.execution import measure
from heirlog.backends.measurement import Invocation
from heirlog.targets import load_target
from heirlog.targets.bootstraps import Bootstrap
from heirlog.targets.prices import Prices

FAST = heirlog.Options(scheme="ckks", engine="clingo")
REFRESHED = security.Program("deep", squarings(3), heir_options="greedy-level-budget=2 min-slot-count=8")


@pytest.mark.parametrize(
    ("budget", "slots", "log_n", "bootstrap"),
    [(5, 8, 14, (16, 4)), (6, 1024, 15, (16, 10)), (12, 16, 15, (16, 4)), (2, 1 << 15, 16, (16, 15))],
)
def test_the_program_takes_the_smallest_ring_that_secures_the_key_back(budget, slots, log_n, bootstrap):
    """At ring size 16384, 430 bits less 122 for P leave 55 at the bottom and five levels."""
    chosen = chooser("ckks", 2 * budget, budget, slots=slots, own_go=True).best.parameters
    assert (chosen.log_n, chosen.bootstrap) == (log_n, bootstrap) and all(prime % (1 << 17) == 1 for prime in chosen.q)
    assert [ring.is_secure for ring in chosen.rings(True)] == [True] * (3 + (log_n < 16))


def test_parameters_that_an_attribute_states_keep_to_one_standard_ring():
    assert chooser("ckks", 4, 2, slots=8).best.parameters.log_n == 16
    assert chooser("ckks", 1, slots=8192).best.parameters.ring_size == 16384


@pytest.mark.parametrize(
    ("depth", "slots", "size", "invariant"), [(1, 8192, 8192, True), (1, 4096, 8192, False), (5, 8192, 16384, False)]
)
def test_the_conjugate_invariant_ring_is_taken_where_it_saves_a_size(depth, slots, size, invariant):
    chosen = chooser("ckks", depth, slots=slots, own_go=True).best.parameters
    assert (chosen.ring_size, chosen.conjugate_invariant) == (size, invariant) and chosen.is_secure
    assert all(prime % (size * (4 if invariant else 2)) == 1 for prime in chosen.q + chosen.p)


def test_a_bootstrap_is_priced_by_its_own_ring_and_slots():
    target = load_target("lattigo", "ckks")
    few, many, full = (Prices(target, 16384, 1, Bootstrap(16, slots)).cost("bootstrap", 2) for slots in (4, 12, 15))
    assert full / 2 < few < many < full == Prices(target, 65536).cost("bootstrap", 2)


@pytest.fixture(scope="module")
def refreshed():
    return security.compiled(REFRESHED)


@pytest.fixture(scope="module")
def invariant():
    text = squarings(1, "f64").replace("<8x", "<8192x")
    return heirlog.compile(heirlog.parse(text), FAST, heir_options="min-slot-count=8192")


def changed(go, **fields):
    return replace(go, interface=replace(go.interface, **fields))


def test_the_summary_and_the_report_name_the_ring(invariant):
    assert "parameters: ring size 8192 (conjugate-invariant)" in "".join(invariant.summary)
    assert invariant.report["parameters"]["ring_type"] == "conjugate-invariant"


@needs_heir
@needs_go
def test_every_key_is_as_stated_and_is_secure_unless_heirs_bootstrapping_is_asked_for(refreshed):
    heirs = security.compiled(REFRESHED, "heir")
    chosen, full = refreshed.parameters, heirs.parameters.slots
    built = [refreshed, heirs, security.compiled(security.Program("bgv", squarings(2, "i16"), "bgv"))]
    built += [changed(refreshed, slots=2048, parameters=chosen.bootstrapping(2048))]
    # At so small a scale Lattigo takes larger primes for its circuit.
    built += [changed(heirs, slots=full, parameters=replace(heirs.parameters, log_scale=21).bootstrapping(full))]
    found = security.read_back([go.interface for go in built])
    secure = [all(ring.is_secure for ring in keys.rings) for keys in found]
    assert secure == [True, False, True, True, False]
    assert [ring.log_n for ring in security.largest(found[0].rings)] == [14, 16, 16]
    for go, keys in zip(built, found, strict=True):
        read, stated = (
            [(r.log_n, round(r.bits), r.limit) for r in security.largest(x)] for x in (keys.rings, go.rings)
        )
        assert read == stated and {round(r.bits) for r in go.rings} <= {round(r.bits) for r in keys.rings}
        assert keys.sent_bytes == sum(go.key_bytes.values())


@needs_go
@pytest.mark.skipif("HEIR_CHECKOUT" not in os.environ, reason="it takes minutes, and HEIR_CHECKOUT is not set")
def test_no_key_of_the_suite_or_of_the_deep_programs_passes_the_bound():
    programs = security.programs(CORPUS.parent / "suite.tsv", Path(os.environ["HEIR_CHECKOUT"]))
    found = security.read_back([security.compiled(program).interface for program in programs])
    assert len(found) == 25 and all(ring.is_secure for keys in found for ring in keys.rings)


def small(go, log_n, /, **fields):
    """In a ring that is not secure, and with results that are not rounded."""
    interface = security.in_small_ring(replace(go.interface, parameters=replace(go.parameters, **fields)), log_n)
    return changed(
        replace(go, interface=interface), results=[each._replace(precision=50) for each in interface.results]
    )


def errors(runs):
    """The largest of each program, from its arguments and the result that is due."""
    found = [each for (each,) in measure([[Invocation(go, arguments)] for go, arguments, _ in runs])]
    assert [each.cause for each in found] == [""] * len(runs)
    return [np.abs(each.results[0] - due).max() for each, (*_, due) in zip(found, runs, strict=True)]


def refreshing(slots):
    """x (y + 1) y, with a bootstrap between its products."""
    text = """func.func @f(%x: T {secret.secret}, %y: T {secret.secret}) -> T {
      %a = arith.mulf %x, %y : T
      %b = arith.addf %a, %x : T
      %c = arith.mulf %b, %y : T
      return %c : T
    }"""
    options = f"greedy-level-budget=1 min-slot-count={slots}"
    return security.compiled(security.Program("f", text.replace("T", f"tensor<{slots}xf64>"), heir_options=options))


def banded(bands):
    """A banded matrix, then exp as a series, then a sum with a rotation."""
    series = np.polynomial.chebyshev.chebinterpolate(np.exp, 7)
    lines = ["func.func @f(%x: T {secret.secret}) -> T {", "%s0 = arith.constant dense<0.0> : T"]
    for k, band in enumerate(bands):
        lines += [f"%k{k} = arith.constant {k} : index", f"%r{k} = tensor_ext.rotate %x, %k{k} : T, index"]
        lines += [f"%w{k} = arith.constant dense<{band.tolist()}> : T", f"%p{k} = arith.mulf %r{k}, %w{k} : T"]
        lines += [f"%s{k + 1} = arith.addf %s{k}, %p{k} : T"]
    coefficients = ", ".join(f"{each:.16e}" for each in series)
    lines += [f"%e = kernel.eval_chebyshev %s{len(bands)} {{coefficients = [{coefficients}]}} : T -> T"]
    lines += ["%t = tensor_ext.rotate %e, %k5 : T, index", "%r = arith.addf %e, %t : T", "return %r : T", "}"]
    text = "\n".join(lines).replace("T", f"tensor<{bands.shape[1]}xf64>")
    return security.compiled(security.Program("f", text, heir_options=f"min-slot-count={bands.shape[1]}"))


@needs_go
def test_bootstraps_of_few_and_of_many_slots_are_within_the_model():
    """Small values leave only the error that does not grow with them."""
    draw, runs, bounds = np.random.default_rng(0), [], []
    for slots in (8, 256):
        go, x, y = small(refreshing(slots), 9, log_n=15), draw.uniform(-0.005, 0.005, slots), np.ones(slots)
        assert go.bootstraps and go.parameters.bootstrap.log_n == 10
        runs.append((go, [x, y], 2 * x))
        bounds.append(bootstrap_error(go.parameters, slots, 2**10))
    for error, bound in zip(errors(runs), bounds, strict=True):
        assert bound / 16 < error < 3 * bound


@needs_go
def test_the_conjugate_invariant_ring_is_right_and_within_the_model(invariant):
    draw = np.random.default_rng(0)
    bands, x, wide = draw.uniform(-0.02, 0.02, (40, 256)).round(3), draw.uniform(-1, 1, 256), draw.uniform(-1, 1, 8192)
    go = small(banded(bands), 8, conjugate_invariant=True)
    assert all(f"p.{name}(" in go.own_code for name in ("Transform", "Chebyshev", "Rotate"))
    powers = np.exp(sum(band * np.roll(x, -k) for k, band in enumerate(bands)))
    due = powers + np.roll(powers, -5)
    chosen = SimpleNamespace(code=invariant.text[invariant.text.index("package ") :], entry_name="f")
    kernels, square = errors([(go, [x], due), (chosen, [wide], np.roll(wide, -1) * wide)])
    assert kernels < 1e-6 and square / 2 < invariant.report["validation"]["estimated_error"] < 1e-6
