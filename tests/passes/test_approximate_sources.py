"""`approximate` on sources as front ends write them."""

import math

import numpy as np
import pytest
from support import heir_opt, needs_heir

from heirlog.ir.syntax.reader import parse
from heirlog.passes.context import Context
from heirlog.passes.polynomial import lower_poly
from heirlog.passes.polynomial.approximate import approximate
from heirlog.polynomials import composite
from heirlog.polynomials.functions import UNARY
from heirlog.polynomials.patterns import ROOTS
from heirlog.polynomials.series import read_series
from heirlog.running import interpreter
from heirlog.support.errors import HeirlogError
from heirlog.support.options import Options

T, ROW = "tensor<3x7xf64>", "tensor<7xf64>"
X, W = np.linspace(-1, 1, 21).reshape(3, 7), np.linspace(0.5, 1, 7)
HEAD = f"""#same = affine_map<(i, j) -> (i, j)>
#row = affine_map<(i, j) -> (j)>
#none = affine_map<(i, j) -> ()>
func.func @f(%x: {T} {{secret.secret}}) -> {T} {{
%zero = arith.constant 0.0 : f64  %one = arith.constant 1.0 : f64  %point = arith.constant dense<0.0> : tensor<f64>
%w = arith.constant dense<{W.tolist()}> : {ROW}  %e = tensor.empty() : {T}
"""
RELU = "%c = arith.cmpf ugt, %a, %zero : f64  %r = arith.select %c, %a, %zero : f64"
SIGMOID = (
    "%n = arith.negf %a : f64 %p = math.exp %n : f64 %s = arith.addf %p, %one : f64\n%r = arith.divf %one, %s : f64"
)
ZEROS = f"%z = linalg.broadcast ins(%point : tensor<f64>) outs(%e : {T}) dimensions = [0, 1]\n"


def generic(body, other="", attributes="", result="%y"):
    """`body` makes %r from %a, an element of %x, and from %b, one of `other`."""
    operand, map, type = other.split() if other else ("%x", "#same", T)
    return f"""{result} = linalg.generic {{indexing_maps = [#same, {map}, #same],
iterator_types = ["parallel", "parallel"] {attributes}}} ins(%x, {operand} : {T}, {type}) outs(%e : {T}) {{
^bb0(%a: f64, %b: f64, %o: f64):
{body}
linalg.yield %r : f64 }} -> {T}\n"""


def mapped(result, op, *operands):
    inputs = f"{', '.join(operands)} : {', '.join([T] * len(operands))}"
    return f"{result} = linalg.map {{ {op} }} ins({inputs}) outs(%e : {T})\n"


def source(body, after=""):
    return parse(f"{HEAD}{body}\nreturn %y : {T} }}\n{after}")


def fitted(module, composite_relu=False, **options):
    context = Context(module.clone(), Options(engine="clingo", input_range=(-1.0, 1.0), **options))
    approximate(context, composite_relu)
    return context


def result(context, x=X):
    return interpreter.run(parse(str(context.module)), "f", arguments=[x]).results[0]


def stated(context):
    return [(each["function"], each["domain"], each["degree"]) for each in context.sections["polynomials"]]


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


SPELLINGS = {
    "select": (generic(RELU), np.maximum(X, 0)),
    "sigmoid": (generic(SIGMOID), sigmoid(X)),
    "silu": (generic(SIGMOID.replace("%r =", "%t =") + " %r = arith.mulf %t, %a : f64"), X * sigmoid(X)),
    "constant operand": (
        generic("%c = arith.cmpf olt, %b, %a : f64 %r = arith.select %c, %b, %a : f64", "%point #none tensor<f64>"),
        np.minimum(X, 0),
    ),
    "cast constant": (
        generic("%h = arith.constant 0.25 : f32 %q = arith.extf %h : f32 to f64 %r = arith.minimumf %a, %q : f64"),
        np.minimum(X, 0.25),
    ),
    "listed constant": (
        f"%z = arith.constant dense<{np.zeros((3, 7)).tolist()}> : {T} %y = arith.maximumf %x, %z : {T}",
        np.maximum(X, 0),
    ),
    "broadcast": (ZEROS + mapped("%y", "arith.maximumf", "%x", "%z"), np.maximum(X, 0)),
    "maps": (
        f"%ones = linalg.fill ins(%one : f64) outs(%e : {T}) -> {T}\n"
        + mapped("%n", "arith.negf", "%x")
        + mapped("%p", "math.exp", "%n")
        + mapped("%s", "arith.addf", "%ones", "%p")
        + mapped("%y", "arith.divf", "%ones", "%s"),
        sigmoid(X),
    ),
    "public function": (
        generic("%q = math.rsqrt %b : f64 %m = arith.mulf %a, %q : f64 %r = math.tanh %m : f64", f"%w #row {ROW}"),
        np.tanh(X / np.sqrt(W)),
    ),
    "gelu": (
        generic(
            "%k = arith.constant 1.4142135623730951 : f64 %d = arith.divf %a, %k : f64 %f = math.erf %d : f64"
            " %s = arith.addf %f, %one : f64 %r = arith.mulf %a, %s : f64"
        ),
        X * (1 + np.vectorize(math.erf)(X / math.sqrt(2))),
    ),
    "reads its output": (
        generic("%t = math.tanh %a : f64 %r = arith.addf %t, %o : f64").replace("outs(%e", "outs(%x"),
        np.tanh(X) + X,
    ),
    "named": (
        f"""%y = "linalg.elementwise"(%x, %e) <{{indexing_maps = [#same, #same], kind = #linalg.elementwise_kind<exp>,
        operandSegmentSizes = array<i32: 1, 1>}}> ({{ ^bb0(%a: f64, %o: f64):
        %r = math.exp %a : f64 linalg.yield %r : f64 }}) : ({T}, {T}) -> {T}""",
        np.exp(X),
    ),
    "unused": (f"%u = math.log %x : {T} %v = arith.negf %u : {T} %y = math.exp %x : {T}", np.exp(X)),
}


@pytest.mark.parametrize("name", SPELLINGS)
def test_each_spelling_is_one_polynomial_close_to_numpy(name):
    body, expected = SPELLINGS[name]
    context = fitted(source(body), degree=30)
    [record] = context.sections["polynomials"]
    assert np.abs(result(context) - expected).max() <= record["fit_error"] + 1e-12 < 0.006
    assert not context.warnings
    left = {op.name for op in context.module.walk()} & {*ROOTS, "arith.cmpf"}
    assert left == {"public function": {"math.rsqrt"}}.get(name, set())


def test_a_sum_of_functions_is_fitted_in_its_body():
    text = f"""func.func @f(%x: {T} {{secret.secret}}) -> {ROW} {{ %z = arith.constant dense<0.0> : {ROW}
    %y = linalg.reduce ins(%x : {T}) outs(%z : {ROW}) dimensions = [0] {{degree = 9, domain_upper = 2.0}}
    (%a: f64, %o: f64) {{ %p = math.exp %a : f64 %s = arith.addf %p, %o : f64 linalg.yield %s : f64 }}
    return %y : {ROW} }}"""
    context = fitted(parse(text))
    assert stated(context) == [("exp", [-1, 2], 9)]
    assert result(context) == pytest.approx(np.exp(X).sum(axis=0), abs=1e-6)


ON_GENERIC = ", domain_lower = -2.0, domain_upper = 3.0, degree = 9 : i32"


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        (generic(SIGMOID, attributes=ON_GENERIC), ("sigmoid", [-2, 3], 9)),
        (generic(RELU, attributes=ON_GENERIC), ("relu", [-2, 3], 9)),
        (
            generic("%r = math.exp %a {degree = 4, domain_upper = 5.0} : f64", attributes=ON_GENERIC),
            ("exp", [-2, 5], 4),
        ),
        (mapped("%y", "math.exp", "%x") + "{domain_lower = -4.0, degree = 3}", ("exp", [-4, 1], 3)),
        (
            generic(
                SIGMOID.replace("exp %n", "exp %n {domain_lower = -5.0, domain_upper = 4.0}").replace(
                    "%one, %s", "%one, %s {domain_lower = 1.0, domain_upper = 150.0}"
                )
            ),
            ("sigmoid", [-4, 5], 5),
        ),
    ],
)
def test_heirs_attributes_are_honoured(body, expected):
    assert stated(fitted(source(body))) == [expected]


def test_each_call_has_the_domain_that_it_states():
    callee = HEAD[HEAD.index("func.func") :].replace("@f", "private @relu").replace(" {secret.secret}", "")
    calls = f"""%h = call @relu(%x) {{domain_lower = -2.0, domain_upper = 2.0, degree = 30}} : ({T}) -> {T}
    %n = arith.subf %x, %h : {T}
    %m = arith.negf %n : {T}
    %y = call @relu(%m) {{domain_lower = -3.0, domain_upper = 3.0, degree = 40}} : ({T}) -> {T}"""
    context = fitted(source(calls, f"{callee}{ZEROS}{mapped('%y', 'arith.maximumf', '%x', '%z')} return %y : {T} }}"))
    assert stated(context) == [("relu", [-2, 2], 30), ("relu", [-3, 3], 40)]
    assert [each["line"] for each in context.sections["polynomials"]] == [7, 10]
    assert len(context.module.functions()) == 1
    assert result(context) == pytest.approx(np.maximum(-X, 0), abs=0.02)


def test_a_domain_is_not_rounded_to_where_the_function_is_undefined():
    body = f"""%c = arith.constant dense<1.001> : {T} %s = arith.addf %x, %c : {T} %y = math.log %s : {T}"""
    [(_, domain, _)] = stated(fitted(source(body)))
    assert domain == pytest.approx([0.001, 2.01])


def test_loose_bounds_do_not_make_a_root_undefined():
    copy = f"%copy = linalg.transpose ins(%x : {T}) outs(%e : {T}) permutation = [0, 1]\n"
    squares = copy + generic("%r = arith.mulf %a, %b : f64", f"%copy #same {T}", result="%t").replace(
        "linalg.yield %r", "%u = arith.addf %r, %o : f64 linalg.yield %u"
    )
    squares = ZEROS + squares.replace("outs(%e", "outs(%z")
    context = fitted(source(f"{squares} %y = math.sqrt %t : {T}"), degree=30)
    assert stated(context) == [("sqrt", [0, 1], 30)] and "may leave" in context.warnings[0].message
    assert result(context) == pytest.approx(np.abs(X), abs=0.005)
    with pytest.raises(HeirlogError, match="sqrt is undefined at -1"):
        fitted(source(f"%y = math.sqrt %x : {T}"))


def line_of(ops, points):
    type = f"tensor<{points}xf64>"
    body = "\n".join(f"{op} : {type}" for op in ops)
    results = [op.split()[0] for op in ops if "constant" not in op]
    types = ", ".join([type] * len(results))
    return (
        f"func.func @f(%x: {type} {{secret.secret}}) -> ({types}) {{\n{body}\nreturn {', '.join(results)} : {types} }}"
    )


def errors(module, x, expected):
    return [
        np.abs(found - exact)
        for found, exact in zip(interpreter.run(module, arguments=[x]).results, expected, strict=True)
    ]


@needs_heir
def test_no_fit_is_worse_or_of_higher_degree_than_heirs():
    names = [name for name in UNARY if name not in ("math.acosh", "math.roundeven")]
    x = np.linspace(0.1, 0.9, 2001)
    names = [name for name in names if not UNARY[name].jumps((0.1, 0.9))]
    text = line_of(
        [f"%y{n} = {name} %x {{domain_lower = 0.1, domain_upper = 0.9}}" for n, name in enumerate(names)], len(x)
    )
    ours = Context(parse(text), Options(engine="clingo", input_range=(0.1, 0.9)))
    approximate(ours)
    heirs = parse(heir_opt(text, "--polynomial-approximation", "--mlir-print-op-generic"))
    exact = interpreter.run(parse(text), arguments=[x]).results
    for name, mine, theirs in zip(names, errors(ours.module, x, exact), errors(heirs, x, exact), strict=True):
        assert mine.max() <= theirs.max() * 1.001 + 1e-14, name
    assert max(each["degree"] for each in ours.sections["polynomials"]) == 5


def composite_relu(points, **options):
    relu = "%y = arith.maximumf %x, %z {domain_lower = -3.0, domain_upper = 2.0}"
    text = line_of(["%z = arith.constant dense<0.0>", relu], points)
    return text, fitted(parse(text), composite_relu=True, **options)


@needs_heir
def test_the_composite_relu_is_closer_and_shallower_than_heirs():
    x = np.linspace(-3, 2, 50001)
    text, ours = composite_relu(len(x))
    heirs = parse(heir_opt(text, "--polynomial-approximation=use-composite-relu=true", "--mlir-print-op-generic"))
    (mine,), (theirs,) = (errors(module, x, [np.maximum(x, 0)]) for module in (ours.module, heirs))
    assert mine.max() < theirs.max() and mine.mean() < theirs.mean()
    assert ours.sections["polynomials"][0]["fit_error"] == pytest.approx(mine.max(), rel=1e-3)
    depths = [
        sum(read_series(module, op).degree.bit_length() for op in module.walk() if op.name == "polynomial.eval")
        for module in (ours.module, heirs)
    ]
    assert depths == [12, 13]


def test_a_composite_grows_to_meet_the_allowed_error_and_is_reported_once():
    x = np.linspace(-0.02, 0.02, 401)
    _, context = composite_relu(len(x), max_error=3e-4)
    lower_poly.run(context)
    [record], [line] = context.sections["polynomials"], context.summary
    assert record["lowered"] and "degree 7 then 15 then 15 then 15" in line
    assert np.abs(result(context, x) - np.maximum(x, 0)).max() <= 3e-4
    with pytest.raises(HeirlogError, match=r":3:.*no composite brings relu within 1e-09"):
        composite_relu(4, max_error=1e-9)


def test_each_longer_composite_is_closer_and_keeps_within_its_domains():
    x, fit, last = np.concatenate([np.linspace(-1, 1, 4001), np.geomspace(1e-7, 0.01, 4001)]), None, math.inf
    while not fit or fit.degree < composite.MOST_DEGREE:
        fit = composite.relu((-1, 1), fit.degree + 1 if fit else 0)
        assert np.abs(fit.evaluate(x) - np.maximum(x, 0)).max() <= fit.error * 1.001 < last / 4
        values, last = x, fit.error
        for stage in fit.stages[:-1]:
            assert np.abs(values := stage.evaluate(values)).max() < 1


def test_each_fit_of_one_op_keeps_its_own_record_when_it_is_lowered():
    context = fitted(source(f"%y = linalg.softmax dimension(1) ins(%x : {T}) outs(%e : {T}) -> {T}"))
    begun = stated(context)
    lower_poly.run(context)
    assert stated(context) == begun and [name for name, _, _ in begun] == ["exp", "div(1, x)"]
