import json

import numpy as np
import pytest
from support import ROOT, case, cli, heir_opt, needs_heir, needs_seal

from heirlog.ir.syntax.reader import parse
from heirlog.passes.context import Context
from heirlog.passes.polynomial import approximate, lower_poly
from heirlog.polynomials import minimax
from heirlog.polynomials.functions import SIGMOID, UNARY, with_constant
from heirlog.polynomials.series import read_series
from heirlog.running import interpreter
from heirlog.support.errors import HeirlogError
from heirlog.support.options import Options

T = "tensor<65xf64>"
RELU = with_constant("arith.maximumf", 0.0, first=False)
CONSTANTS = {"zero": 0.0, "one": 1.0, "minus": -1.0, "half": 0.5, "three": 3.0}
SIGMOID_OPS = "%n = arith.negf %x; %e = math.exp %n; %d = arith.addf %one, %e; %y = arith.divf %one, %d"
RELU_THEN_EXP = "%r = arith.maximumf %x, %zero; %y = math.exp %r {degree = 5}"


def program(ops, marker="{secret.secret}"):
    """Ops on %x and the constants, separated by semicolons and without their types. The first is on line 2."""
    constants = " ".join(f"%{name} = arith.constant dense<{c}> : {T}" for name, c in CONSTANTS.items())
    lines = [f"{op} : {'tensor<65xi1>, ' * ('select' in op)}{T}" for op in ops.split(";")]
    return parse("\n".join([f"func.func @f(%x: {T} {marker}) -> {T} {{ {constants}", *lines, f"return %y : {T} }}"]))


def on(lower, upper):
    return f"{{domain_lower = {lower:.1f}, domain_upper = {upper:.1f}}}"


def approximated(module, **options):
    context = Context(module.clone(), Options(**options))
    approximate.run(context)
    return context


def difference(first, second, domain):
    x = [np.linspace(*domain, 65)]
    return np.abs(
        interpreter.run(first, arguments=x).results[0] - interpreter.run(second, arguments=x).results[0]
    ).max()


def test_relu_of_odd_degree_gets_the_best_fit():
    context = approximated(case("approx_relu_odd_degree"))
    [op, _] = context.module.functions()[0].regions[0].ops
    series, x = read_series(context.module, op), np.linspace(-4, 4, 9)
    assert series.degree == 2
    assert series.evaluate(x) == pytest.approx(1 / 4 + x / 2 + x * x / 8)
    lower_poly.run(context)
    [record], [line] = context.sections["polynomials"], context.summary
    assert (record["line"], record["function"], record["max_error"]) == (7, "relu", pytest.approx(0.25))
    assert "degree 2, depth 2, products 1, relinearizations 1" in line and line.endswith("largest error 0.25")


def test_an_undefined_logarithm_is_an_error_at_its_line():
    with pytest.raises(HeirlogError, match=r"domain.mlir:5:.*math.log.*undefined at -2, in the interval \[-2, 3\]"):
        approximated(case("approx_log_undefined_domain"))


@pytest.mark.parametrize(
    ("function", "domain", "degree"),
    [
        (RELU, (-6.67, 6.55), 5),
        (RELU, (-1, 1), 63),
        (SIGMOID, (-8, 8), 15),
        (UNARY["math.sqrt"], (0, 2), 8),
        (UNARY["math.log"], (0.1, 2), 6),
        (UNARY["math.cos"], (-2 * np.pi, 2 * np.pi), 0),
    ],
)
def test_the_error_equioscillates(function, domain, degree):
    """By Chebyshev's theorem, degree + 2 alternating extremes mean that no polynomial does better."""
    fit = minimax.fit(function, domain, degree)
    x = np.union1d(np.linspace(*domain, 100_001), function.corners(domain))
    errors = fit.series.evaluate(x) - function(x)
    assert np.abs(errors).max() == pytest.approx(fit.error, rel=1e-7)
    signs = np.sign(errors[np.abs(errors) > 0.999 * fit.error])
    assert fit.minimax and np.count_nonzero(np.diff(signs)) + 1 >= degree + 2


def test_symmetry_gives_exact_zeros():
    assert [k for k, _ in minimax.fit(SIGMOID, (-4, 4), 8).series.terms] == [0, 1, 3, 5, 7]
    assert [k for k, _ in minimax.fit(RELU, (-4, 4), 7).series.terms] == [0, 1, 2, 4, 6]


def test_every_unary_op_stays_within_its_reported_error():
    domains = {name: (1.1, 1.9) if name == "math.acosh" else (0.1, 0.9) for name in UNARY}
    functions = [
        f"func.func @{name}(%x: {T} {{secret.secret}}) -> {T} {{ %k = arith.constant dense<{low - 0.1:.1f}> : {T} "
        f"%s = arith.addf %x, %k : {T} %y = {name} %s {on(low, high)} : {T} return %y : {T} }}"
        for name, (low, high) in domains.items()
    ]
    original = parse("\n".join(functions))
    context = approximated(original, degree=9, input_range=(0.1, 0.9))
    for name, record in zip(domains, context.sections["polynomials"], strict=True):
        x = [np.linspace(0.1, 0.9, 65)]
        new, old = (interpreter.run(module, name, x).results[0] for module in (context.module, original))
        assert np.abs(new - old).max() <= record["max_error"] + 1e-14, name
        assert record["max_error"] < 1e-3 or "round" in name


@pytest.mark.parametrize(
    ("ops", "function"),
    [
        ("%y = arith.maximumf %x, %zero", "relu"),
        ("%y = arith.maxnumf %zero, %x", "relu"),
        ("%y = arith.minimumf %half, %x", "min(0.5, x)"),
        ("%c = arith.cmpf ugt, %x, %zero; %y = arith.select %c, %x, %zero", "relu"),
        ("%c = arith.cmpf ole, %x, %zero; %y = arith.select %c, %zero, %x", "relu"),
        ("%c = arith.cmpf olt, %zero, %x; %y = arith.select %c, %x, %zero", "relu"),
        ("%c = arith.cmpf olt, %x, %half; %y = arith.select %c, %x, %half", "select at 0.5"),
        ("%m = arith.mulf %half, %x; %c = arith.cmpf oge, %x, %zero; %y = arith.select %c, %x, %m", "select at 0"),
        ("%m = arith.subf %one, %x; %c = arith.cmpf oge, %x, %half; %y = arith.select %c, %x, %m", "select at 0.5"),
        (SIGMOID_OPS, "sigmoid"),
        (SIGMOID_OPS.replace("negf %x", "subf %zero, %x").replace("%one, %e", "%e, %one"), "sigmoid"),
        (SIGMOID_OPS.replace("negf %x", "mulf %x, %minus"), "sigmoid"),
        ("%e = math.exp %x; %d = arith.addf %e, %one; %y = arith.divf %e, %d", "sigmoid"),
        ("%e = math.exp %x; %d = arith.addf %e, %one; %y = arith.divf %one, %d", "1 - sigmoid"),
        ("%y = math.powf %three, %x", "pow(3, x)"),
        ("%y = math.powf %x, %three", "pow(x, 3)"),
        ("%y = math.atan2 %x, %one", "atan2(x, 1)"),
    ],
)
def test_each_spelling_becomes_one_polynomial(ops, function):
    original = program(ops)
    context = approximated(original, domain=(-2.0, 3.0), degree=8)
    [record] = context.sections["polynomials"]
    assert record["function"] == function and not context.warnings
    assert {op.name for op in context.module.walk()} == {
        "func.func",
        "arith.constant",
        "polynomial.eval",
        "func.return",
    }
    assert difference(parse(str(context.module)), original, (-2, 3)) <= record["max_error"] + 1e-13 < 0.1


def test_a_domain_on_the_exp_of_a_sigmoid_is_that_of_minus_x():
    context = approximated(program(SIGMOID_OPS.replace("exp %n", f"exp %n {on(-1, 5)}")), domain=(0.0, 1.0))
    assert [record["domain"] for record in context.sections["polynomials"]] == [[-5, 1]]


def test_an_exp_that_is_used_elsewhere_gets_its_own_polynomial():
    original = program(SIGMOID_OPS.replace("%y", "%s") + "; %y = arith.addf %s, %e {degree = 1}")
    context = approximated(original, domain=(-1.0, 1.0), degree=9)
    assert [record["function"] for record in context.sections["polynomials"]] == ["exp", "sigmoid"]
    assert difference(context.module, original, (-1, 1)) < 1e-8


def test_max_error_picks_the_least_degree():
    context = approximated(program("%y = math.tanh %x {degree = 3 : i32}"), domain=(-3.0, 4.0), max_error=1e-4)
    [record] = context.sections["polynomials"]
    assert record["max_error"] <= 1e-4 < minimax.fit(UNARY["math.tanh"], (-3, 4), record["degree"] - 1).error


def test_attributes_come_before_flags():
    module = program("%y = math.exp %x {degree = 3 : i32, domain_lower = 0.0, domain_upper = 1.0}")
    [record] = approximated(module, degree=9, domain=(-5.0, 5.0), input_range=(0.0, 1.0)).sections["polynomials"]
    assert (record["degree"], record["domain"]) == (3, [0, 1])


def domains(context):
    return [each["domain"] for each in context.sections["polynomials"]]


def test_a_missing_domain_is_the_range_of_the_operand():
    module = program("%t = arith.mulf %x, %three; %y = math.tanh %t")
    stated, assumed = approximated(module, input_range=(0.0, 2.0)), approximated(module)
    assert (domains(stated), stated.warnings) == ([[0, 6]], [])
    assert domains(assumed) == [[-3, 3]] and "HEIR's default" in assumed.warnings[0].message


def test_a_domain_allows_for_the_error_of_the_fits_before_it():
    context = approximated(program(RELU_THEN_EXP), input_range=(-1.0, 1.0))
    first = next(op for op in context.module.walk() if op.name == "polynomial.eval")
    values = read_series(context.module, first).evaluate(np.linspace(-1, 1, 1001))
    low, high = domains(context)[1]
    assert -0.1 < low <= values.min() < 0 and values.max() <= high < 1.1 and not context.warnings


def test_a_missing_end_comes_from_the_option_or_else_from_the_range():
    module = case("range_domain_upper_only")
    assumed, given = approximated(module), approximated(module, domain=(-3.0, 3.0))
    assert domains(assumed) == [[-1, 2]] and "taking -1 from" in assumed.warnings[0].message
    assert (domains(given), given.warnings) == ([[-3, 2]], [])


@pytest.mark.parametrize(
    ("ops", "options", "reached"),
    [
        (f"%t = arith.mulf %x, %three; %y = math.tanh %t {on(-2, 2)}", {}, r"%t reaches 3.*\[-2, 2\] of this tanh"),
        ("%t = arith.addf %x, %one; %y = math.exp %t", {"domain": (0.0, 2.0), "input_range": (0.0, 2.0)}, "reaches 3"),
        (f"%t = math.exp %x; %y = math.tanh %t {on(0, 2)}", {"input_range": (-1.0, 1.0)}, r"reaches 2\.71"),
        (f"%t = arith.maximumf %x, %zero; %y = math.sqrt %t {on(0, 1)}", {}, "undefined at -0.0"),
    ],
)
def test_a_fit_whose_operand_leaves_its_domain_is_refused(ops, options, reached):
    with pytest.raises(HeirlogError, match=f":3:.*{reached}"):
        approximated(program(ops), **options)


def test_a_domain_that_is_only_not_known_to_hold_is_kept_with_a_warning():
    ops = "%s = arith.addf %x, %x; %a = math.absf %s {degree = 5}; %d = arith.subf %a, %s"
    ops += f"; %y = math.tanh %d {on(-1, 5)}"
    context = approximated(program(ops), input_range=(-1.0, 1.0))
    assert domains(context)[1] == [-1, 5] and "%d may leave the domain [-1, 5]" in context.warnings[0].message


def test_a_stated_domain_gets_room_for_the_values_of_the_fit_before_it():
    ops = f"%r = arith.maximumf %x, %zero; %y = math.exp %r {on(0, 1)}"
    low, high = domains(approximated(program(ops), input_range=(-1.0, 1.0)))[1]
    assert -0.1 < low < 0 and 1 < high < 1.1
    low, high = domains(approximated(program("%e = math.exp %x; %y = math.tanh %e {degree = 5}"), domain=(-2.0, 2.0)))[
        1
    ]
    assert (low, high) == (-2, pytest.approx(np.exp(2), abs=0.02))


def test_a_power_gives_up_a_domain_that_its_operand_leaves():
    context = approximated(program("%t = arith.mulf %x, %three; %y = math.powf %t, %three"), domain=(-2.0, 2.0))
    assert domains(context) == [None]


def test_rounding_past_the_allowed_error_is_refused():
    text = "func.func @f(%x: f16 {secret.secret}) -> f16 {\n%y = math.exp %x : f16 return %y : f16 }"
    with pytest.raises(HeirlogError, match=r":2:.*past --max-error"):
        lower_poly.run(approximated(parse(text), max_error=1e-5))


def test_public_values_are_left_alone():
    assert approximated(program("%y = math.exp %x", marker="")).revision == 0


@pytest.mark.parametrize(
    ("ops", "warning"),
    [
        ("%y = math.atan2 %x, %x", "left as it is"),
        ("%c = arith.cmpf oeq, %x, %zero; %y = arith.select %c, %x, %one", "left as it is"),
        ("%y = math_ext.sign %x {degree = 5}", "jumps inside its domain"),
    ],
)
def test_warnings(ops, warning):
    [found] = approximated(program(ops), domain=(-2.0, 2.0)).warnings
    assert warning in found.message


@pytest.mark.parametrize(
    ("ops", "options", "message"),
    [
        (f"%r = arith.remf %x, %x : {T} %y = math.exp %r", {}, "no domain is stated"),
        ("%y = math.log %x", {}, "undefined at -1"),
        ("%y = math.exp %x {domain_upper = -2.0}", {}, "from -1 down to -2"),
        (f"%y = math.rsqrt %x {on(0, 1)}", {}, "undefined at 0"),
        (f"%y = math.tan %x {on(4, 5)}", {}, "undefined at 4.71"),
        (f"%y = arith.divf %one, %x {on(-1, 2)}", {}, "undefined at 0"),
        (f"%y = math.powf %x, %half {on(-1, 2)}", {}, "undefined at -1"),
        (f"%y = math.powf %minus, %x {on(0, 2)}", {}, "undefined"),
        (f"%y = math.exp %x {on(0, 1000)}", {}, "overflows"),
        ("%y = math.exp %x", {"domain": (1.0, 0.0)}, "the lower first"),
        ("%y = math.exp %x {degree = -1}", {"domain": (0.0, 1.0)}, "from 0 to 511"),
        ("%y = math.exp %x {degree = 1.5}", {"domain": (0.0, 1.0)}, "must be an integer"),
        (f"%y = math.absf %x {on(-1, 1)}", {"degree": 8, "max_error": 1e-6}, "no degree up to 8"),
    ],
)
def test_refusals_name_the_line(ops, options, message):
    with pytest.raises(HeirlogError, match=f":2:.*{message}"):
        approximated(program(ops), **options)


@needs_heir
def test_heir_reads_and_lowers_the_fits():
    module = program(f"%s = math.powf %x, %three; %y = math.sin %s {on(-1, 1)}")
    assert str(approximated(module).module).count("polynomial.eval") == 2
    assert "polynomial.eval" not in heir_opt(str(approximated(module).module), "--lower-polynomial-eval")


@needs_seal
def test_a_sigmoid_runs_encrypted_within_the_reported_error(tmp_path):
    placed, report = tmp_path / "placed.mlir", tmp_path / "report.json"
    flags = ["--passes=approximate,lower-poly,manage,place", "--scheme=ckks", "--domain=-4,4", "--max-error=0.001"]
    assert cli("opt", ROOT / "examples" / "sigmoid.mlir", *flags, "-o", placed, "--report", report).exit_code == 0
    [record] = json.loads(report.read_text())["polynomials"]
    x = np.linspace(-3.5, 3.5, 8)
    [y] = json.loads(cli("run", placed, "--encrypted", "--arg", json.dumps(x.tolist())).stdout)["results"]
    assert (record["degree"], record["depth"]) == (9, 4)
    assert np.abs(y - SIGMOID(x)).max() <= record["max_error"] <= 0.001


@pytest.mark.parametrize(
    "ops",
    [
        "%m = arith.mulf %half, %x; %y = arith.maximumf %m, %x",
        "%m = arith.mulf %x, %three; %y = arith.minnumf %x, %m",
        "%m = arith.subf %one, %x; %y = arith.maximumf %x, %m",
        "%n = arith.negf %x; %e = math.exp %n; %d = arith.addf %one, %e; %y = arith.divf %x, %d",
    ],
)
def test_leaky_relu_as_a_maximum_and_silu_become_one_polynomial(ops):
    context = approximated(program(ops), domain=(-3, 5), max_error=0.1)
    assert [op.name for op in context.module.walk() if op.operands] == ["polynomial.eval", "func.return"]
    assert difference(context.module, program(ops), (-3, 5)) <= 0.1


def test_an_integer_relu_is_not_left_in_silence():
    text = "func.func @f(%x: i8 {secret.secret}, %z: i8) -> i8 { %y = arith.maxsi %x, %z : i8 return %y : i8 }"
    assert "only floats" in str(approximated(parse(text)).warnings[0])
