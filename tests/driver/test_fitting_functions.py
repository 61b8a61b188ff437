"""`fit` on the functions that models use, against NumPy."""

import math
from functools import partial

import numpy as np
import pytest

from benchmarks.functions import function_program
from heirlog.analysis.relations import Analysis
from heirlog.driver.conditions import Conditions
from heirlog.driver.fitting import fit
from heirlog.driver.precision import FITS_SHARE
from heirlog.driver.room import source_faults
from heirlog.driver.source import admit
from heirlog.driver.validation import Validation
from heirlog.heir.job import Job
from heirlog.heir.stages import Stages
from heirlog.heir.tools import Heir
from heirlog.ir import types
from heirlog.ir.core import Source
from heirlog.ir.syntax.reader import parse
from heirlog.passes.context import Context
from heirlog.passes.polynomial import lower_poly
from heirlog.passes.polynomial.search import Unmet
from heirlog.polynomials.patterns import ROOTS
from heirlog.polynomials.series import read_series
from heirlog.running import interpreter
from heirlog.running.interpreter.machine import Machine
from heirlog.running.ranges.sampled import sampled_ranges
from heirlog.support.errors import HeirlogError, Refusal
from heirlog.support.options import Options

T, BITS = "tensor<2x5xf32>", "tensor<2x5xi1>"
NUMBERS = {"zero": 0, "one": 1, "half": 0.5, "three": 3, "six": 6, "root": 2**0.5, "k": 0.7978846, "c": 0.044715}
W = np.linspace(-0.5, 0.5, 10).reshape(2, 5)
MAPS = """#same = affine_map<(i, j) -> (i, j)> #row = affine_map<(i, j) -> (i)> #kept = affine_map<(i, j) -> (i, 0)>"""


def program(ops, arguments="x", result=T):
    """Ops on the arguments, the constants and %w. Those without types are on T. The first is on line 2."""
    constants = " ".join(f"%{name} = arith.constant dense<{number:.9f}> : {T}" for name, number in NUMBERS.items())
    constants += f" %w = arith.constant dense<{W.tolist()}> : {T} %e = tensor.empty() : {T}"
    lines = [op if ":" in op else f"{op} : {f'{BITS}, ' * ('select' in op)}{T}" for op in ops.split(";")]
    head = ", ".join(f"%{name}: {T} {{secret.secret}}" for name in arguments)
    return "\n".join([f"{MAPS} func.func @f({head}) -> {result} {{ {constants}", *lines, f"return %r : {result} }}"])


def drawn(text, count, size=1.0, seed=0):
    random, arguments = np.random.default_rng(seed), parse(text).functions()[0].regions[0].args
    return [
        [random.uniform(-size, size, types.shape(each.type)).astype("f") for each in arguments] for _ in range(count)
    ]


@pytest.fixture
def fitted(tmp_path):
    def run(text, budget=None, inputs=None, input_range=(-1.0, 1.0), judge=None):
        source, job = Source("f.mlir", text), Job(scheme="ckks", backend="lattigo")
        options = Options(scheme="ckks", engine="clingo", input_range=None if inputs else input_range)
        stages, admitted = Stages(source, Heir(tmp_path, 60, tmp_path), job, options), admit(source, job)
        stages.save_source()
        source_faults(Analysis(admitted.module, options), options)
        gate = Validation(stages, admitted, Conditions()).of_fits
        bounds = inputs and partial(sampled_ranges, inputs=inputs, options=options)
        judge = partial(judge, gate) if judge else gate
        prepared = fit(stages, admitted.module, judge, budget=budget, inputs=inputs, bounds=bounds)
        assert {*ROOTS, "arith.cmpf", "linalg.softmax"}.isdisjoint(op.name for op in prepared.fitted.walk())
        return prepared

    return run


def errors(prepared, inputs, expected):
    module = parse(str(prepared.fitted))
    return np.abs([interpreter.run(module, arguments=each).results[0] - expected(*each) for each in inputs])


def generic(result, body, inputs="%x", map="#same", type=T):
    kinds = 'iterator_types = ["parallel", "parallel"]'
    head = f"{result} = linalg.generic {{indexing_maps = [#same, {map}, #same], {kinds}}}"
    operands = f"ins({inputs} : {T}, {type}) outs(%e : {T})"
    return f"{head} {operands} {{ ^bb0(%a: f32, %b: f32, %o: f32): %v = {body} : f32 linalg.yield %v : f32 }} -> {T}"


FORMULAS = {
    "gelu": (
        "%d = arith.divf %x, %root; %f = math.erf %d; %s = arith.addf %f, %one; %h = arith.mulf %x, %half;"
        "%r = arith.mulf %h, %s",
        lambda x: x / 2 * (1 + np.vectorize(math.erf)(x / 2**0.5)),
    ),
    "gelu by tanh": (
        "%p = math.powf %x, %three; %m = arith.mulf %p, %c; %a = arith.addf %x, %m; %u = arith.mulf %a, %k;"
        "%t = math.tanh %u; %s = arith.addf %t, %one; %h = arith.mulf %x, %half; %r = arith.mulf %h, %s",
        lambda x: x / 2 * (1 + np.tanh(0.7978846 * (x + 0.044715 * x**3))),
    ),
    "hard swish in four generics": (
        ";".join(
            [
                generic("%p", "arith.addf %a, %b", "%x, %three"),
                generic("%q", "arith.maximumf %a, %b", "%p, %zero"),
                generic("%s", "arith.minimumf %a, %b", "%q, %six"),
                generic("%r", "arith.mulf %a, %b", "%x, %s"),
            ]
        ),
        lambda x: x * np.clip(x + 3, 0, 6),
    ),
    "elu": (
        "%p = math.exp %x; %m = arith.subf %p, %one; %t = arith.cmpf ogt, %x, %zero; %r = arith.select %t, %x, %m",
        lambda x: np.where(x > 0, x, np.expm1(x)),
    ),
    "softsign": ("%a = math.absf %x; %s = arith.addf %a, %one; %r = arith.divf %x, %s", lambda x: x / (1 + abs(x))),
}


@pytest.mark.parametrize("name", FORMULAS)
def test_a_function_of_one_secret_is_one_polynomial(fitted, name):
    ops, expected = FORMULAS[name]
    prepared = fitted(program(ops), 0.05, input_range=(-4.0, 4.0))
    assert [op.name for op in prepared.fitted.walk()].count("polynomial.eval") == 1
    assert errors(prepared, drawn(program(ops), 10, 4), expected).max() <= 0.05


PAIRS = {
    "minimum": ("%r = arith.minnumf %x, %y", np.minimum),
    "with a public tensor": ("%r = arith.maximumf %w, %x", lambda x, y: np.maximum(W, x)),
    "by a choice": ("%t = arith.cmpf olt, %x, %y; %r = arith.select %t, %y, %x", np.maximum),
    "quotient": ("%d = arith.addf %y, %three; %r = arith.divf %x, %d", lambda x, y: x / (y + 3)),
    "by a root": (
        "%d = arith.addf %y, %three; %s = math.sqrt %d; %r = arith.divf %x, %s",
        lambda x, y: x / np.sqrt(y + 3),
    ),
}


@pytest.mark.parametrize("name", PAIRS)
def test_a_function_of_two_values_takes_one_fit(fitted, name):
    text = program(PAIRS[name][0], "xy")
    prepared = fitted(text, 0.01)
    assert len(prepared.fits) == 1 and not prepared.fits[0].gap
    assert errors(prepared, drawn(text, 10), PAIRS[name][1]).max() <= 0.01


CHOICE = "%t = arith.cmpf oge, %x, %y; %r = arith.select %t, %w, %x"
COMPARISONS = {
    "choice": (CHOICE, lambda x, y: np.where(x >= y, W, x), lambda x, y: x - y),
    "count": (
        f"%t = arith.cmpf olt, %x, %w; %r = arith.uitofp %t : {BITS} to {T}",
        lambda x, y: x < W,
        lambda x, y: x - W,
    ),
    "threshold": (
        "%t = arith.cmpf ogt, %x, %half; %r = arith.select %t, %x, %zero",
        lambda x, y: x * (x > 0.5),
        lambda x, y: x - 0.5,
    ),
    "logic": (
        f"%p = arith.cmpf ogt, %x, %zero; %q = arith.cmpf ogt, %y, %zero; %t = arith.xori %p, %q : {BITS};"
        "%r = arith.select %t, %one, %w",
        lambda x, y: np.where((x > 0) ^ (y > 0), 1, W),
        lambda x, y: np.minimum(abs(x), abs(y)),
    ),
}


@pytest.mark.parametrize("name", COMPARISONS)
def test_a_comparison_is_right_outside_the_gap_that_it_states(fitted, name):
    ops, expected, distance = COMPARISONS[name]
    prepared, inputs = fitted(program(ops, "xy"), 0.01), drawn(program(ops, "xy"), 20)
    gap = max(each.gap for each in prepared.fits)
    assert 0 < gap <= 0.02 and f"within {gap:.3g} of a tie" in prepared.summary[0]
    assert prepared.sections["polynomials"][0]["gap"] == gap
    assert errors(prepared, inputs, expected)[np.abs([distance(*each) for each in inputs]) >= gap].max() <= 0.01


def test_a_branch_on_a_comparison_becomes_a_choice(fitted):
    text = """func.func @f(%x: f32 {secret.secret}, %y: f32 {secret.secret}) -> f32 { %t = arith.cmpf ogt, %x, %y : f32
    %r = scf.if %t -> f32 { %p = arith.mulf %x, %y : f32 scf.yield %p : f32 } else { scf.yield %y : f32 }
    return %r : f32 }"""
    assert errors(fitted(text), [[0.5, -0.5], [0.2, 0.7]], lambda x, y: x * y if x > y else y).max() < 0.05


def test_a_tie_excuses_only_its_own_element(fitted):
    def with_wrong_weights(gate, unfitted, module, terms):
        [weights] = [op for op in module.walk() if op.results and op.results[0].name == "%w"]
        weights.props = {"value": f"dense<{(W + 0.1 * (W > 0.4)).tolist()}> : {T}"}
        return gate(unfitted, module, terms)

    inputs = drawn(text := program(CHOICE, "xy"), 6)
    for x, y in inputs:
        x[0, 0] = y[0, 0]
    assert fitted(text, 0.05, inputs).error <= 0.05
    with pytest.raises(Refusal, match=r"element \[1, 4\]"):
        fitted(text, 0.05, inputs, judge=with_wrong_weights)


def reduced(result, body, source, start):
    head = f'{result} = linalg.generic {{indexing_maps = [#same, #kept], iterator_types = ["parallel", "reduction"]}}'
    region = f"{{ ^bb0(%a: f32, %o: f32): %v = {body} %a, %o : f32 linalg.yield %v : f32 }}"
    first = f"{result}0 = arith.constant dense<{start}> : tensor<2x1xf32>"
    return f"{first}; {head} ins({source} : {T}) outs({result}0 : tensor<2x1xf32>) {region} -> tensor<2x1xf32>"


WITH_PLACES = """%low = arith.constant dense<0xFF800000> : tensor<2xf32> %none = arith.constant dense<0> : tensor<2xi64>
%r, %at = linalg.generic {indexing_maps = [#same, #row, #row], iterator_types = ["parallel", "reduction"]}
ins(%x : tensor<2x5xf32>) outs(%low, %none : tensor<2xf32>, tensor<2xi64>) { ^bb0(%a: f32, %o: f32, %p: i64):
%i = linalg.index 1 : index %j = arith.index_cast %i : index to i64 %m = arith.maximumf %a, %o : f32
%t = arith.cmpf ogt, %a, %o : f32 %q = arith.select %t, %j, %p : i64 linalg.yield %m, %q : f32, i64
} -> (tensor<2xf32>, tensor<2xi64>)"""
POOL = """func.func @f(%x: tensor<1x1x4x4xf32> {secret.secret}) -> tensor<1x1x2x2xf32> {
%low = arith.constant 0xFF800000 : f32 %window = tensor.empty() : tensor<3x3xf32>
%p = tensor.pad %x low[0, 0, 1, 1] high[0, 0, 1, 1] { ^bb0(%a: index, %b: index, %c: index, %d: index):
tensor.yield %low : f32 } : tensor<1x1x4x4xf32> to tensor<1x1x6x6xf32>
%e = tensor.empty() : tensor<1x1x2x2xf32>
%s = linalg.fill ins(%low : f32) outs(%e : tensor<1x1x2x2xf32>) -> tensor<1x1x2x2xf32>
%r = linalg.pooling_nchw_max {dilations = dense<1> : vector<2xi64>, strides = dense<2> : vector<2xi64>}
ins(%p, %window : tensor<1x1x6x6xf32>, tensor<3x3xf32>) outs(%s : tensor<1x1x2x2xf32>) -> tensor<1x1x2x2xf32>
return %r : tensor<1x1x2x2xf32> }"""
EXTREMES = {
    "with unused places": (program(WITH_PLACES, result="tensor<2xf32>"), 3, lambda x: x.max(1)),
    "from a start": (
        program(reduced("%r", "arith.minimumf", "%x", -0.5), result="tensor<2x1xf32>"),
        4,
        lambda x: x.min(1, keepdims=True, initial=-0.5),
    ),
    "padded pool": (POOL, 4, lambda x: [[x[0, 0, i : 2 * i + 2, j : 2 * j + 2].max() for j in (0, 1)] for i in (0, 1)]),
}


@pytest.mark.parametrize(("name", "sampled"), [*((name, True) for name in EXTREMES), ("padded pool", False)])
def test_an_extreme_of_many_is_a_tree(fitted, name, sampled):
    text, rounds, expected = EXTREMES[name]
    inputs = drawn(text, 20)
    prepared = fitted(text, 0.1, inputs) if sampled else fitted(text)
    assert len(prepared.fits) == rounds
    assert errors(prepared, inputs, expected).max() <= 0.1


def softmax(x):
    return np.exp(x) / np.exp(x).sum(1, keepdims=True)


NAMED_SOFTMAX = f"%r = linalg.softmax dimension(1) ins(%x : {T}) outs(%e : {T}) -> {T}"
SUMS = [
    reduced("%m", "arith.maximumf", "%x", "0xFF800000"),
    generic("%d", "arith.subf %a, %b", "%x, %m", "#kept", "tensor<2x1xf32>"),
    "%p = math.exp %d",
    reduced("%s", "arith.addf", "%p", 0.0),
]
QUOTIENT = generic("%r", "arith.divf %a, %b", "%p, %s", "#kept", "tensor<2x1xf32>")
LOGARITHM = "%l = math.log %s : tensor<2x1xf32>;" + generic(
    "%r", "arith.subf %a, %b", "%d, %l", "#kept", "tensor<2x1xf32>"
)


@pytest.mark.parametrize(
    ("ops", "size", "sampled", "expected", "count"),
    [
        (NAMED_SOFTMAX, 1, False, softmax, 2),
        (NAMED_SOFTMAX, 12, True, softmax, 5),
        (";".join([*SUMS, QUOTIENT]), 3, True, softmax, 2),
        (";".join([*SUMS, LOGARITHM]), 2, True, lambda x: np.log(softmax(x)), 2),
        (";".join([*SUMS[:3], "%r = arith.addf %p, %w"]), 1, True, lambda x: np.exp(x - x.max(1)[:, None]) + W, 4),
    ],
    ids=["named", "wide", "written out", "logarithm", "no softmax"],
)
def test_softmax_keeps_its_maximum_only_where_it_must(fitted, ops, size, sampled, expected, count):
    inputs = drawn(text := program(ops), 20, size)
    prepared = fitted(text, 0.05, inputs if sampled else None)
    assert len(prepared.fits) == count
    assert errors(prepared, inputs, expected).max() <= 0.05


def test_scaled_fits_of_one_op_keep_their_names_and_domains_when_they_are_lowered(fitted):
    prepared = fitted(program(NAMED_SOFTMAX))
    context = Context(prepared.fitted, Options(scheme="ckks", engine="clingo"))
    context.sections = dict(prepared.sections)
    lower_poly.run(context)
    found = [(each["function"], each["domain"][1]) for each in context.sections["polynomials"]]
    assert found == [("exp", 1), ("div(1, x)", pytest.approx(5 * math.e, rel=0.01))]


def test_linalg_softmax_is_printed_as_it_is_read_and_needs_a_dimension():
    assert "linalg.softmax dimension(1) ins(%x" in str(parse(program(NAMED_SOFTMAX)))
    with pytest.raises(HeirlogError, match=r":2:.*dimensions"):
        parse(program(NAMED_SOFTMAX.replace("(1)", "(2)")))


RELU = program("%r = arith.maximumf %x, %zero")


@pytest.mark.parametrize(("budget", "degree"), [(0.025, 7), (0.02, 15), (0.003, 63)])
def test_a_budget_takes_the_fewest_levels(fitted, budget, degree):
    """By Bernstein, the best error at an even degree n is a little under 0.14 / n."""
    [each] = fitted(RELU, budget).fits
    assert each.degrees == [degree - 1]


def test_levels_go_to_the_fit_that_the_result_feels(fitted):
    ops = "%p = math.absf %x; %q = math.absf %y; %s = arith.mulf %q, %w; %t = arith.mulf %s, %c; %r = arith.addf %p, %t"
    prepared = fitted(text := program(ops, "xy"), 0.015)
    assert prepared.fits[0].degrees == [30] and prepared.fits[1].degrees[0] <= 3
    assert errors(prepared, drawn(text, 10), lambda x, y: abs(x) + abs(y) * W * 0.044715).max() <= 0.015


def test_a_composite_takes_over_and_a_budget_past_it_is_refused_with_what_can_be_met(fitted):
    text = program("%m = arith.mulf %x, %half; %s = arith.subf %m, %c; %r = arith.maximumf %x, %s")
    near = [[np.linspace(-0.0896, -0.089, 10, dtype="f").reshape(2, 5)], *drawn(text, 5)]
    with pytest.raises(Unmet, match=r"f.mlir:4:.*is off by") as refusal:
        fitted(text, 1e-9, near)
    offer = 1.06 * refusal.value.least
    prepared = fitted(text, offer, near)
    assert offer < 1e-5 and len(prepared.fits[0].degrees) > 1
    assert errors(prepared, near, lambda x: np.maximum(x, x / 2 - 0.044715)).max() <= offer + 1e-7


def test_samples_that_miss_a_jump_do_not_pass_it(fitted):
    with pytest.raises(Refusal, match=r"f.mlir:2:.*floor jumps"):
        fitted(program("%r = math.floor %x"), 0.1, [[np.full((2, 5), number, "f")] for number in (0.5, 1.5)])


def test_a_scaling_comes_before_the_polynomial_only_after_weights(fitted):
    def domains(ops):
        module = fitted(program(ops), input_range=(0.0, 4.0)).fitted
        return [read_series(module, op).domain for op in module.walk() if op.name == "polynomial.eval"]

    assert domains("%m = arith.mulf %x, %w; %r = math.tanh %m") == [(-1, 1)]
    assert domains("%r = math.tanh %x") == [(0, 4)]


def test_samples_give_ranges_with_a_margin_that_keeps_a_divisor_from_zero():
    module = parse(program("%r = arith.divf %x, %y", "xy"))
    inputs = [[np.full((2, 5), number, "f")] * 2 for number in (0.5, 10.5)]
    ranges = sampled_ranges(module, inputs, Options(engine="clingo"))
    assert [ranges[each] for each in module.functions()[0].regions[0].args] == [(-0.5, 11.5), (0.25, 11.5)]


@pytest.mark.parametrize(
    "seed",
    [1032, 1057, 1038, 1086],
    ids=["a domain's tail", "an error's tail", "a rare corner", "a divisor after a fit"],
)
def test_fits_keep_the_precision_on_hundreds_of_new_inputs(fitted, seed):
    program = function_program(seed, inputs=400)
    samples = program.samples and [[data.astype("f") for data in each] for each in zip(*program.samples, strict=True)]
    module = fitted(program.text, FITS_SHARE * program.precision, samples, program.input_range).fitted
    machine, (function,) = Machine(module), module.functions()
    found = [machine.rerun(function, list(each))[0] for each in zip(*program.arguments, strict=True)]
    assert np.abs(found - program.results).max() <= program.precision
