"""`--against` accepts what the passes write, and catches a sign flipped in it."""

import random
import re

import numpy as np
import pytest
from programs import random_arguments, random_program
from support import CASES, case, cli, corpus, needs_corpus

from heirlog.driver.pipeline import optimise
from heirlog.ir.syntax.reader import parse
from heirlog.running import interpreter
from heirlog.support.options import Options
from heirlog.validate.equivalence import check_against

OPTIONS = Options(engine="clingo")


def optimised(module, passes=None, **options):
    options = Options(passes=passes and tuple(passes.split(",")), engine="clingo", check=False, **options)
    return parse(str(optimise(module.clone(), options).module), "new.mlir")


def mutants(module, most=None, annotated=False):
    """`module` itself, with each addition in turn made a subtraction."""
    additions = [op for op in module.walk() if op.name in ("arith.addi", "arith.addf")]
    additions = [op for op in additions if op.attrs or not annotated]
    for op in random.Random(0).sample(additions, min(most or len(additions), len(additions))):
        name, op.name = op.name, op.name.replace("add", "sub")
        yield op
        op.name = name


@pytest.mark.parametrize("name", [path.stem for path in sorted(CASES.glob("*.mlir")) if "approx" not in path.stem])
def test_each_case_is_accepted_and_each_flipped_addition_is_refuted(name):
    original = case(name)
    module = optimised(original)
    assert check_against(module, original, OPTIONS).status == "holds"
    for op in mutants(module):
        # A counter that runs backwards gives an endless loop, which no run can show.
        caught = ("violated", "unknown") if op.block.parent.name == "scf.while" else ("violated",)
        # Bits wrap round, so that their difference is their sum.
        caught = ("holds",) if op.results[0].type == "i1" else caught
        assert check_against(module, original, OPTIONS).status in caught, module.position(op)


@needs_corpus
@pytest.mark.parametrize("name", ["dot_product_8.bgv", "binops.bgv", "conv_2d.ckks.unrolled", "sigmoid.poly"])
def test_corpus_programs_are_accepted_and_flipped_additions_are_refuted(name):
    original = corpus(f"{name}.mlir")
    module = optimised(original)
    assert check_against(module, original, OPTIONS).status == "holds"
    statuses = [check_against(module, original, OPTIONS).status for _ in mutants(module, 4, "poly" not in name)]
    assert set(statuses) == {"violated"}


@needs_corpus
def test_a_layout_loop_of_400000_trips_is_never_run():
    original = corpus("matvec_512x784_nokernel.ckks.mlir")
    verdict = check_against(optimised(original, "unroll", unroll_factor=3), original, OPTIONS)
    assert verdict.summary.endswith("3 functions by structure, 1 function by exact algebra with loops reshaped")


@pytest.mark.parametrize("passes", ["zero-trip", "hoist", "peel", "unroll", "distribute", "peel,regroup,place"])
def test_passes_on_random_programs(passes):
    """A mutant that holds must be dead: no run may tell it from the original."""
    caught = changed = 0
    for seed in range(4):
        text = random_program(seed, relinearize="eager")
        original = parse(text, "old.mlir")
        module = optimised(original, passes, unroll_factor=2 + seed % 2)
        changed += str(module) != str(original)
        assert check_against(module, original, OPTIONS).status == "holds", seed
        for op in mutants(module, 3):
            if op.results[0].type == "index":
                continue
            if check_against(module, original, OPTIONS).status != "holds":
                caught += 1
                continue
            for trips, flag in ((0, True), (3, False), (8, True)):
                arguments = random_arguments(text, trips, flag)
                new, old = (interpreter.run(side, None, arguments).results for side in (module, original))
                assert np.array_equal(new, old), seed
    assert caught
    assert changed


def test_a_helper_that_is_copied_for_each_level_is_proved():
    original = case("stress_against_copied_helper")
    module = optimised(original, scheme="bgv")
    assert len(module.functions()) == 3 and check_against(module, original, OPTIONS).status == "holds"
    [op for op in module.walk() if op.name == "arith.muli"][-1].name = "arith.addi"
    assert check_against(module, original, OPTIONS).status == "violated"


def test_a_mask_is_the_same_however_it_is_written():
    original = case("verdict_i1_hex_splat")
    assert interpreter.run(original, None, [1, 2]).results[0].tolist() == [1, 1, 1, 1]
    written = (str(original).replace('"0x01"', mask) for mask in ("true", "[true, true, false, true]"))
    assert [check_against(parse(text), original, OPTIONS).status for text in written] == ["holds", "violated"]


def polynomial(attribute, type, domain=None):
    ends = f"{{domain_lower = {domain[0]} : f64, domain_upper = {domain[1]} : f64}}" if domain else ""
    ring = f"!polynomial.polynomial<ring=<coefficientType={'i32' if 'i' in type else 'f64'}>>"
    text = f"""func.func @f(%x: {type} {{secret.secret}}) -> {type} {{
      %y = polynomial.eval #polynomial.typed_{attribute} : {ring}, %x {ends} : {type}
      return %y : {type}
    }}"""
    return parse(text, "old.mlir")


def chebyshev(degree):
    rng = random.Random(degree)
    return f"chebyshev_polynomial<[{', '.join(f'{rng.uniform(0.1, 1):.17f}' for _ in range(degree + 1))}]>"


def monomials(kind, coefficients):
    return f"{kind}_polynomial<{' + '.join(f'{number}x**{k}' for k, number in coefficients.items())}>"


@pytest.mark.parametrize(
    ("attribute", "type", "domain", "method", "within"),
    [
        (chebyshev(128), "f64", (-1.0, 1.0), "depth", 1e-11),
        (chebyshev(63), "tensor<4xf32>", (-6.67, 6.55), "depth", 1e-2),
        (chebyshev(31), "f64", (2.0, 9.0), "ps", 1e-11),
        (chebyshev(31), "f32", (-1.0, 1.0), "horner", 1e-5),
        (chebyshev(9), "tensor<?x2xf32>", (2.0, 9.0), "depth", 1e-4),
        (monomials("float", {0: 0.1, 1: 0.7, 5: -0.3}), "f32", (0.0, 3.0), "ps", 1e-5),
        (monomials("float", {0: 0.1, 1: 0.7, 5: -0.3}), "f32", None, "depth", 1e-7),
        (monomials("int", {k: 3 * k + 200 for k in range(41)}), "i8", None, "depth", 0),
        (monomials("int", {0: 1, 3: 2, 5000: 7}), "i32", None, "depth", 0),
    ],
    ids=lambda value: str(value)[:12],
)
def test_a_lowering_is_proved_close_to_its_polynomial(attribute, type, domain, method, within):
    original = polynomial(attribute, type, domain)
    module = optimised(original, "lower-poly", poly_method=method)
    assert "polynomial.eval" not in str(module)
    verdict = check_against(module, original, OPTIONS)
    assert verdict.status == "holds"
    stated = re.search(r"within (?:a relative )?(\S+)", verdict.summary)
    assert 0 < float(stated[1]) < within if within else not stated
    for _ in mutants(module, 2):
        assert check_against(module, original, OPTIONS).status == "violated"


def test_a_partial_sum_within_the_tolerance_does_not_spoil_the_bound():
    fading = ", ".join(f"{0.3**k:.20f}" for k in range(32))
    for attribute, type, within in ((f"chebyshev_polynomial<[{fading}]>", "f32", 1e-6), (chebyshev(9), "f16", 0.2)):
        original = polynomial(attribute, type, (2.0, 9.0))
        summary = check_against(optimised(original, "lower-poly"), original, OPTIONS).summary
        assert float(re.search(r"within (\S+)", summary)[1]) < within


def test_the_stated_error_is_the_change_in_a_coefficient_and_a_larger_one_is_refused():
    original = polynomial("chebyshev_polynomial<[0.5, 0.25, 0.125]>", "f64", (-1.0, 1.0))

    def verdict(last):
        changed = polynomial(f"chebyshev_polynomial<[0.5, 0.25, {last}]>", "f64", (-1.0, 1.0))
        return check_against(optimised(changed, "lower-poly"), original, OPTIONS)

    assert "within 3.3e-11 of its series" in verdict("0.1250000000325").summary
    assert verdict("0.125000001").status == "violated"


def test_an_approximation_is_not_its_function():
    original = case("approx_relu_odd_degree")
    for passes in ("approximate", "approximate,lower-poly"):
        verdict = check_against(optimised(original, passes), original, OPTIONS)
        assert verdict.status == "violated" and "has a polynomial where the original has" in str(verdict)


def test_the_command_exits_by_the_verdict(tmp_path):
    original, changed = CASES / "relin_rescaled_squares.mlir", tmp_path / "changed.mlir"
    changed.write_text(original.read_text().replace("arith.addf", "arith.subf"))
    assert cli("check", original, "--against", original).exit_code == 0
    result = cli("check", changed, "--against", original)
    assert result.exit_code == 1 and "the original gives" in result.output
