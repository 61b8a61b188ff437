"""The rings that only our own Go has, and the keys that it makes in them."""

import os
from dataclasses import replace
from pathlib import Path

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

REFRESHED = security.Program("deep", squarings(3), heir_options="greedy-level-budget=2 min-slot-count=8")
COEFFICIENTS = [0.1, 0.5, -0.25, 0.3]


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


@needs_heir
@needs_go
def test_every_key_is_as_stated_and_is_secure_unless_heirs_bootstrapping_is_asked_for():
    # At so small a scale Lattigo takes larger primes for its circuit.
    coarse = REFRESHED.heir_options + " scaling-mod-bits=21 first-mod-bits=30"
    built = [security.compiled(REFRESHED), security.compiled(REFRESHED, "heir")]
    built += [security.compiled(REFRESHED._replace(heir_options=coarse, tolerance=1), "heir")]
    built += [security.compiled(security.Program(s, squarings(2, "i16"), s)) for s in ("bgv", "bfv")]
    built += [security.compiled(security.Program("real", squarings(1), heir_options="min-slot-count=8192"))]
    for go, slots in ((built[0], 128), (built[0], 2048), (built[1], built[1].parameters.slots)):
        built.append(replace(go, interface=replace(go.interface, slots=slots, parameters=go.parameters.bootstrapping(slots))))
    found = security.read_back([go.interface for go in built])
    secure = [all(ring.is_secure for ring in keys.rings) for keys in found]
    assert secure[:6] == [True, False, False, True, True, True]
    assert [ring.log_n for ring in security.largest(found[0].rings)] == [14, 16, 16]
    for go, keys in zip(built, found, strict=True):
        read, stated = ([(r.log_n, round(r.bits), r.limit) for r in security.largest(x)] for x in (keys.rings, go.rings))
        assert read == stated and {round(r.bits) for r in go.rings} <= {round(r.bits) for r in keys.rings}
        assert keys.sent_bytes == sum(go.key_bytes.values())


@needs_heir
@needs_go
@pytest.mark.skipif("HEIR_CHECKOUT" not in os.environ, reason="it takes minutes, and HEIR_CHECKOUT is not set")
def test_no_key_of_the_suite_or_of_the_deep_programs_passes_the_bound():
    programs = security.programs(CORPUS.parent / "suite.tsv", Path(os.environ["HEIR_CHECKOUT"]))
    found = security.read_back([security.compiled(program).interface for program in programs])
    assert len(found) == 25 and all(ring.is_secure for keys in found for ring in keys.rings)


def exact(go):
    """With results that are not rounded."""
    results = [result._replace(precision=50) for result in go.interface.results]
    return replace(go, interface=replace(go.interface, results=results))


def refreshing(slots):
    """Its second product needs a bootstrap. Both keep the size of a value, and so of an error."""
    signs = f"arith.constant dense<{[1.0, -1.0] * (slots // 2)}> : T"
    lines = [f"%s = {signs}", "%a = arith.mulf %x, %y : T", "%b = arith.mulf %a, %y : T", "%c = arith.mulf %b, %s : T"]
    text = "\n".join(["func.func @f(%x: T {secret.secret}, %y: T {secret.secret}) -> T {", *lines, "return %c : T", "}"])
    options = f"greedy-level-budget=2 min-slot-count={slots}"
    return security.Program("f", text.replace("T", f"tensor<{slots}xf64>"), heir_options=options)


def mixed(slots):
    """Rotations, a banded matrix and a series."""
    draw, row = np.random.default_rng(0), f"tensor<{slots}xf64>"
    bands = draw.uniform(-0.1, 0.1, (6, slots)).round(3)
    lines = [f"func.func @f(%t0: {row} {{secret.secret}}) -> {row} {{", f"%s0 = arith.constant dense<0.0> : {row}"]
    for k, band in enumerate(bands):
        lines += [f"%k{k} = arith.constant {k} : index", f"%r{k} = tensor_ext.rotate %t0, %k{k} : {row}, index"]
        lines += [f"%w{k} = arith.constant dense<{band.tolist()}> : {row}", f"%p{k} = arith.mulf %r{k}, %w{k} : {row}"]
        lines += [f"%s{k + 1} = arith.addf %s{k}, %p{k} : {row}"]
    lines += [f"%e = math.exp %s6 {{degree = 7 : i32, domain_lower = -1.0 : f64, domain_upper = 1.0 : f64}} : {row}"]
    lines += [f"%r = tensor_ext.rotate %e, %k5 : {row}, index", f"return %r : {row}", "}"]
    return "\n".join(lines), bands


@needs_heir
@needs_go
def test_both_rings_run_right_and_within_the_model():
    draw, slots = np.random.default_rng(1), 16384
    text, bands = mixed(slots)
    done = heirlog.compile(heirlog.parse(text), heirlog.Options(scheme="ckks"), heir_options=f"min-slot-count={slots}")
    assert "ring size 16384 (conjugate-invariant)" in "".join(done.summary)
    assert done.report["parameters"]["ring_type"] == "conjugate-invariant"
