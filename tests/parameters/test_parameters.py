import math
import random

import numpy as np
import pytest
from chains import chooser, squarings
from support import CASES, case, cli, compiler_for, needs_go, needs_heir

import heirlog
from benchmarks import deep
from heirlog.parameters import ckks
from heirlog.parameters.demands import Demands
from heirlog.targets import load_target
from heirlog.targets.prices import Prices
from heirlog.targets.security import SECURE_BITS

FAST = ("--engine", "clingo")


@pytest.mark.parametrize("seed", range(9))
def test_every_choice_is_secure_and_has_slots_and_primes_that_suit_its_ring(seed):
    draw, scheme = random.Random(seed), ("ckks", "bgv", "bfv")[seed % 3]
    depth, slots = draw.randint(0, 6), 1 << draw.randint(3, 13)
    chosen = chooser(scheme, depth, slots=slots).best.parameters
    primes = chosen.q + chosen.p
    assert math.prod(primes) < 2 ** SECURE_BITS[chosen.log_n] and chosen.ring_size >= 2 * slots
    assert len(set(primes)) == len(primes) and chosen.p and (scheme == "bfv" or len(chosen.q) == depth + 1)
    assert all(prime % (2 * chosen.ring_size) == 1 and pow(3, prime - 1, prime) == 1 for prime in primes)


def test_one_key_switching_prime_halves_the_ring_that_heir_takes():
    found = chooser("ckks", 2)
    heirs, ours = ckks.heirs_choice(found.demands, 2), found.best.parameters
    assert (heirs.ring_size, len(heirs.p), ours.ring_size, len(ours.p)) == (16384, 2, 8192, 1)


def test_what_the_user_set_is_kept():
    given = {"scale_bits": 38, "first_bits": 47, "fixed": ("scaling-mod-bits", "first-mod-bits")}
    chosen = chooser("ckks", 3, largest=1e6, **given).best.parameters
    assert (chosen.log_scale, chosen.prime_bits) == (38, (47, 38, 38, 38))
    given = {"plaintext_modulus": 786433, "fixed": ("plaintext-modulus",)}
    assert chooser("bgv", 1, largest=1e7, **given).best.parameters.plaintext_modulus == 786433


def test_room_is_made_for_the_largest_result():
    assert chooser("bgv", 1, largest=1e6).best.parameters.largest_result() >= 1e6
    choice = chooser("ckks", 1, largest=1e9).best
    assert choice.spare == 1 and choice.parameters.largest_result(1) >= 1e9


def test_there_is_no_choice_where_no_ring_is_secure():
    found = chooser("ckks", 80)
    assert found.best is None and "no ring with 128-bit security carries 80 levels" in found.obstacle()[0]


@pytest.mark.parametrize(("log_n", "warned"), [(12, True), (13, False)])
def test_check_reports_parameters_that_fall_short(log_n, warned):
    primes = "Q = [36028797019389953, 35184372121601], P = [1152921504607338497], logDefaultScale = 45"
    text = f"module attributes {{ckks.schemeParam = #ckks.scheme_param<logN = {log_n}, {primes}>}} {{ {squarings(0)} }}"
    verdict = heirlog.check(heirlog.parse(text), heirlog.Options(engine="clingo"))
    assert ("insecure_parameters" in [finding.code for finding in verdict.diagnostics]) == warned
    assert ("fall short" in verdict.summary) == warned


def test_the_summary_and_explain_show_the_choice():
    done = heirlog.compile(heirlog.parse(squarings(5)), heirlog.Options(scheme="ckks", engine="clingo"))
    chosen, summary = done.report["parameters"], "\n".join(done.summary)
    assert chosen["security"]["meets_128_bits"] and chosen["key_bytes"]["rotation"] > 0 and not done.warnings
    for start in (
        "parameters: ring size 16384",
        "security: 128 bits",
        "room: the primes hold results up to 512",
        "keys: ",
    ):
        assert f"\n{start}" in summary
    managed = heirlog.compile(heirlog.parse(squarings(5)), heirlog.Options(scheme="ckks"), emit="managed").text
    assert "ring size 8192 would need " in cli("explain", "-", *FAST, input=managed).stdout


def compiled(text, scheme, *options, backend="lattigo"):
    return cli("compile", "-", "--scheme", scheme, "--backend", backend, *FAST, *options, input=text)


@pytest.mark.parametrize("emit", ["managed", pytest.param("scheme", marks=needs_heir), "code"])
def test_security_is_stated_whatever_is_emitted(emit):
    primes = "Q = [36028797019389953, 35184372121601], P = [1152921504607338497], logDefaultScale = 45"
    text = f"module attributes {{ckks.schemeParam = #ckks.scheme_param<logN = 12, {primes}>}} {{ {squarings(1)} }}"
    messages = compiled(text, "ckks", "--emit", emit).stderr
    assert messages.count("fall short of 128-bit security") == 1 and "security: below 128 bits" in messages


@needs_heir
@pytest.mark.parametrize(
    ("backend", "options"),
    [("openfhe", ("--heir-options", "plaintext-modulus=65537")), ("lattigo", ("--parameters=heir", "--emit=scheme"))],
)
def test_an_overflow_of_heirs_plaintext_modulus_is_refused(backend, options):
    done = compiled(squarings(2, "i64"), "bgv", "--input-range", -20, 20, *options, backend=backend)
    assert done.exit_code == 1 and "plaintext_overflow" in done.stderr


@pytest.mark.parametrize(
    ("scheme", "options", "status", "message"),
    [
        ("ckks", ["--heir-options=scaling-mod-bits=60"], 0, "Q of 60 + 25 + 60 bits"),
        ("ckks", ["--heir-options=scaling-mod-bits=21"], 1, "error: CKKS may be off by"),
        ("ckks", ["--heir-options=scaling-mod-bits=70"], 1, "a prime may have at most 60 bits"),
        ("ckks", ["--heir-options=first-mod-bits=40"], 1, "leaves no room above the scale"),
        ("ckks", ["--backend-options=entry-function=g"], 1, "there is no function named @g"),
        ("bgv", ["--plaintext-modulus=786433"], 0, "set no parameter"),
        ("bgv", ["--heir-options=plaintext-modulus=257 min-slot-count=8"], 1, "1 modulo twice the ring size"),
        ("bgv", ["--input-range", -90000, 90000], 1, "plaintext_overflow"),
    ],
)
def test_settings_at_and_past_the_limits(scheme, options, status, message):
    done = compiled(squarings(1, "f32" if scheme == "ckks" else "i64"), scheme, *options)
    assert done.exit_code == status and message in done.stderr


def test_scales_stay_together_on_a_long_chain_of_squares_and_constants(tmp_path):
    lowered = compiler_for(deep.PROGRAMS["fan_out"](), "ckks", tmp_path, "min-slot-count=16").compile()
    assert (len(lowered.emitted.parameters.q), lowered.warnings) == (22, [])
    assert max(map(max, lowered.trace.drifts.values()), default=0) < 2**-11


@needs_heir
def test_a_longer_chain_replaces_bootstraps_unless_the_user_set_a_budget(tmp_path):
    free = compiler_for(squarings(12), "ckks", tmp_path / "free").compile().emitted
    assert (free.bootstraps, len(free.parameters.q)) == (False, 13)
    heirs = compiler_for(squarings(3), "ckks", tmp_path / "heirs", "greedy-level-budget=2", parameters="heir")
    assert heirs.compile().emitted.bootstraps and "fall short of 128-bit security" in str(heirs.warnings)


def test_the_bounds_are_those_of_the_2024_guidelines():
    assert list(SECURE_BITS.items()) == list(enumerate([26, 53, 106, 214, 430, 868, 1747, 3523], start=10))


def test_the_largest_ring_is_taken_only_by_a_chain_that_needs_it():
    assert [chooser("ckks", depth).best.parameters.log_n for depth in (25, 40)] == [16, 17]


@pytest.mark.parametrize(("largest", "levels"), [(0, 12), (1e9, 11)])
def test_a_chain_with_bootstraps_stays_in_the_smallest_ring_that_has_them(largest, levels):
    """1747 bits, less 821 for the circuit and 305 for P, leave 621: for 55 or 120 at the bottom, and 45 a level."""
    assert ckks.longest_chain(Demands(scheme="ckks", largest=largest), bootstraps=True) == levels


def test_bfv_gets_no_more_primes_than_lattigo_can_multiply_with():
    given = {"bfv_bits": 30, "fixed": ("bfv-mod-bits",)}
    assert 25 < len(chooser("bfv", 24, **given).best.parameters.q) <= 32
    assert chooser("bfv", 34, **given).best is None


@needs_go
def test_a_large_product_fits_once_the_range_is_stated():
    module, path = case("range_lattigo_product_overflows"), CASES / "range_lattigo_product_overflows.mlir"
    assert (
        "the primes hold results up to 512 in size"
        in cli("compile", path, "--scheme=ckks", "--backend=lattigo", *FAST).stderr
    )
    options = heirlog.Options(scheme="ckks", engine="clingo", input_range=(0, 4000))
    assert np.allclose(heirlog.run(module, options, [3000, 4000], backend="lattigo")["results"], 12e6, atol=0.1)
    with pytest.raises(heirlog.HeirlogError, match="some inputs in the range give a wrong result"):
        heirlog.compile(module, options, heir_options="first-mod-bits=55")


# Microseconds for a rotation on Lattigo 6.1.0 at ring size 8192, by primes of Q, with one, two and three primes in P.
MEASURED_ROTATIONS = {1: (1039, 1410, 1807), 2: (2075, 1793, 2219), 3: (3370, 3100, 2704), 4: (5017, 3630, 4443)}


@pytest.mark.parametrize(("primes", "times"), MEASURED_ROTATIONS.items())
def test_prices_rank_the_numbers_of_key_switching_primes_as_lattigo_does(primes, times):
    prices = [Prices(load_target("lattigo", "ckks"), 8192, count).cost("rotate", primes - 1) for count in (1, 2, 3)]
    assert np.argsort(prices).tolist() == np.argsort(times).tolist()
