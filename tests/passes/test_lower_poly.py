import json
import random
import sys

import numpy as np
import pytest
from support import CASES, CORPUS, case, cli, corpus, heir_opt, needs_corpus, needs_heir

from heirlog.driver.pipeline import optimise
from heirlog.ir.constants import uniform_value
from heirlog.ir.syntax.reader import parse
from heirlog.passes.context import Context
from heirlog.passes.polynomial import lower_poly
from heirlog.running import interpreter
from heirlog.support.errors import HeirlogError
from heirlog.support.options import Options
from heirlog.validate.equivalence import check_against

RING = "!p = !polynomial.polynomial<ring=<coefficientType=f64>>\n"
CUBIC = "#polynomial.typed_float_polynomial<0.5 + 0.25x + -1.5x**2 + 0.75x**3> : !p"


def chebyshev(coefficients):
    return f"#polynomial.typed_chebyshev_polynomial<{list(coefficients)}> : !p"


def dense(degree):
    generator = random.Random(degree)
    return chebyshev(round(generator.uniform(0.1, 0.9), 6) for _ in range(degree + 1))


def program(polynomial, type="f64", domain=(-1.0, 1.0), marker="{secret.secret}"):
    attrs = "{{domain_lower = {}, domain_upper = {}}}".format(*domain) if domain else ""
    text = f"""{RING}func.func @f(%x: {type} {marker}) -> {type} {{
      %y = polynomial.eval {polynomial}, %x {attrs} : {type}
      return %y : {type}
    }}"""
    return parse(text, "p.mlir")


def lowered(module, **options):
    context = Context(module.clone(), Options(**options))
    lower_poly.run(context)
    context.module = parse(str(context.module))
    assert "polynomial" not in str(context.module)
    return context


def value(module, *arguments):
    return interpreter.run(module, arguments=list(arguments)).results[0]


def names(module):
    return [op.name for op in module.walk() if op.name.startswith("arith.")]


def test_a_chebyshev_series_that_is_a_fourth_power_takes_two_squarings():
    context = lowered(case("poly_chebyshev_is_fourth_power"))
    assert names(context.module) == ["arith.mulf"] * 2
    assert value(context.module, 0.5) == 0.0625


def test_degree_7_takes_three_levels():
    result = optimise(case("poly_degree7_depth"), Options(scheme="ckks"))
    assert result.report["manage"]["levels"] == 3
    assert [value(result.module, x) for x in (-1, 0, 1)] == pytest.approx([-0.82, 0.58, 1.3])


@pytest.mark.parametrize("method", ["depth", "ps", "horner"])
def test_an_integer_polynomial_uses_integer_ops(method):
    module = lowered(case("poly_integer"), poly_method=method).module
    assert set(names(module)) <= {"arith.addi", "arith.subi", "arith.muli", "arith.constant"}
    assert value(module, [0, 1, 2]).tolist() == [3, 22, 1907]
    assert (
        value(module, [99, -1000, 2**31 - 1]).tolist() == value(case("poly_integer"), [99, -1000, 2**31 - 1]).tolist()
    )
    assert check_against(module, case("poly_integer"), Options()).status == "holds"


def test_a_tiny_coefficient_on_a_wide_domain_is_kept_with_constants_that_ckks_can_encode():
    context = lowered(case("poly_tiny_coefficient_wide_domain"), scheme="ckks")
    assert value(context.module, 100) == pytest.approx(1101)
    assert value(context.module, 50) == pytest.approx(1 + 50 + 1e-13 * 50**8)
    constants = [uniform_value(context.module, op) for op in context.module.walk() if op.name == "arith.constant"]
    assert min(map(abs, constants)) > 1e-3 and not context.warnings


@pytest.mark.parametrize("method", ["depth", "ps", "horner"])
def test_an_off_centre_domain(method):
    coefficients, x = [0.3, -0.7, 0.2, 0.15, -0.11, 0.13, 0.4], np.linspace(2, 9, 8)
    module = lowered(program(chebyshev(coefficients), "tensor<8xf64>", (2.0, 9.0)), poly_method=method).module
    assert value(module, x) == pytest.approx(np.polynomial.Chebyshev(coefficients, domain=[2, 9])(x), abs=1e-12)


@pytest.mark.parametrize(
    ("degree", "target", "scheme", "relinearizations"),
    [
        (31, "seal", None, 10),
        (31, "seal", "ckks", 10),
        (63, "seal", "ckks", 15),
        (127, "seal", "ckks", 20),
        (31, "seal", "bgv", 12),
    ],
)
def test_the_report_gives_what_the_placed_program_has(degree, target, scheme, relinearizations):
    report = optimise(program(dense(degree)), Options(target=target, scheme=scheme, check=scheme != "bgv")).report
    [record] = report["polynomials"]
    assert record["relinearizations"] == report["after"]["relinearizations"] == relinearizations
    assert record["products"] == report["after"]["products"] > relinearizations
    assert record["depth"] == degree.bit_length()
    assert scheme is None or report["manage"]["levels"] == record["depth"]


def test_planned_levels_can_save_a_relinearization_that_the_circuit_needs_on_its_own():
    report = optimise(program(dense(31)), Options(target="heir", scheme="ckks")).report
    assert (report["polynomials"][0]["relinearizations"], report["after"]["relinearizations"]) == (11, 10)


@pytest.mark.parametrize(("coefficients", "expected"), [([], 0), ([0.0, 0.0], 0), ([2.5], 2.5), ([0.0, 1.0], 0.25)])
def test_trivial_polynomials_stay_secret(coefficients, expected):
    context = lowered(program(chebyshev(coefficients)))
    assert value(context.module, 0.25) == expected
    assert "arith.mulf" not in names(context.module)
    assert context.module.functions()[0].regions[0].ops[-1].operands[0] in context.analysis.members("secret")


def test_a_public_operand_needs_no_relinearization():
    context = lowered(program(CUBIC, marker=""))
    assert value(context.module, 2) == 1
    assert context.sections["polynomials"][0]["relinearizations"] == 0
    assert names(lowered(program(chebyshev([2.5]), marker="")).module) == ["arith.constant"]


SHARING = f"""{RING}func.func @f(%x: f64 {{secret.secret}}, %c: i1) -> f64 {{
  %same = polynomial.eval #polynomial.typed_int_polynomial<x> : !p, %x : f64
  %r = scf.if %c -> f64 {{
    %a = polynomial.eval {CUBIC}, %same : f64
    scf.yield %a : f64
  }} else {{
    scf.yield %x : f64
  }}
  %b = polynomial.eval #polynomial.typed_int_polynomial<x**4> : !p, %x : f64
  %s = scf.if %c -> f64 {{
    %d = polynomial.eval #polynomial.typed_int_polynomial<x**8 + x**2> : !p, %same : f64
    %e = polynomial.eval #polynomial.typed_int_polynomial<x**2> : !p, %b : f64
    %f = arith.addf %d, %e : f64
    scf.yield %f : f64
  }} else {{
    scf.yield %b : f64
  }}
  %t = arith.addf %r, %s : f64
  return %t : f64
}}"""


def test_powers_are_shared_only_where_they_are_visible():
    context = lowered(parse(SHARING))
    assert [record["products"] for record in context.sections["polynomials"]] == [0, 2, 2, 1, 1]
    assert (value(context.module, 2, True), value(context.module, 2, False)) == (517, 18)


def test_a_dynamic_shape():
    module = lowered(program(CUBIC, "tensor<?x2x?xf32>")).module
    assert value(module, np.full((3, 2, 1), 2.0)).tolist() == np.ones((3, 2, 1)).tolist()


@needs_heir
@pytest.mark.parametrize("type", ["f16", "bf16", "tensor<?x2x?xf32>", "vector<4xf64>", "i1", "index", "tensor<2xi8>"])
def test_heir_reads_every_type(type):
    integers = "#polynomial.typed_int_polynomial<7 + -201x + x**3 + 55x**4> : !p"
    assert "arith.mul" in heir_opt(str(lowered(program(integers, type)).module))


def test_the_reported_error_covers_rounding_in_the_type():
    x, original = np.linspace(-1, 1, 64).astype(np.float32), program(dense(15), "tensor<64xf32>")
    context = lowered(original)
    missed = np.abs(value(context.module, x) - value(program(dense(15), "tensor<64xf64>"), x.astype(float))).max()
    assert 1e-8 < missed <= context.sections["polynomials"][0]["max_error"] < 1e-4


def test_warnings():
    assert "states no domain" in lowered(program(dense(3), domain=None)).warnings[0].message
    cancelling = "#polynomial.typed_float_polynomial<1000000.0 + -2000.0x + 1.0x**2> : !p"
    assert "in f32, rounding changes" in lowered(program(cancelling, "f32", (990.0, 1010.0))).warnings[0].message
    with pytest.raises(HeirlogError, match=r":3:.*in f32, rounding changes"):
        lowered(program(cancelling, "f32", (999.0, 1001.0)))


@pytest.mark.parametrize(
    ("module", "message"),
    [
        (program(CUBIC, marker="{secret.secret, mgmt.mgmt = #mgmt.mgmt<level = 1>}"), "levels are fixed already"),
        (program(CUBIC, "!secret.secret<f64>", marker=""), "arith ops do not take"),
        (program(CUBIC, "f8E4M3FN"), "is not supported"),
        (program(chebyshev([1.0, 1.0]), "ui8"), "is not supported"),
        (program(chebyshev([1.0, 100000.0]), "f16"), "overflows f16"),
    ],
)
def test_refusals_name_the_line(module, message):
    with pytest.raises(HeirlogError, match=f"p.mlir:3:.*{message}"):
        lowered(module)


@needs_corpus
@needs_heir
@pytest.mark.parametrize("name", sorted(path.name for path in CORPUS.glob("*.poly.mlir")))
def test_the_corpus_lowers_to_the_same_values(name):
    original = corpus(name)
    module = lowered(original).module
    heir_opt(str(module))
    arguments = [0.4, 0.1, 0.8, 0.9, -0.2] if name.startswith("batchnorm") else []  # it asserts a positive variance
    new, old = value(module, *arguments), value(original, *arguments)
    assert np.isfinite(old).all() and np.abs(new - old).max() <= 1e-4 * np.abs(old).max()


def test_the_plot_is_drawn_from_the_json_report(tmp_path):
    pytest.importorskip("matplotlib")
    from heirlog.polynomials.plot import draw

    report, first, second = tmp_path / "report.json", tmp_path / "first.svg", tmp_path / "second.svg"
    source = CASES / "approx_relu_odd_degree.mlir"
    assert cli("opt", source, "--passes", "approximate,lower-poly", "--report", report, "--plot", first).exit_code == 0
    draw(json.loads(report.read_text()), second)
    assert first.read_text() == second.read_text()
    assert "relu of %x on [-4, 4]" in first.read_text() and "error, at most 0.25" in first.read_text()
    with pytest.raises(HeirlogError, match="no polynomial to plot"):
        draw({}, first)
    with pytest.raises(HeirlogError, match="must end in"):
        draw({}, tmp_path / "plot.txt")


def test_a_plot_without_matplotlib_says_how_to_install_it(tmp_path, monkeypatch):
    from heirlog.polynomials.plot import draw

    monkeypatch.setitem(sys.modules, "matplotlib", None)
    with pytest.raises(HeirlogError, match="pip install matplotlib"):
        draw({}, tmp_path / "plot.png")
