"""Masks, tests for infinities, slopes for each element and padded windows, against NumPy."""

import numpy as np
import pytest
from test_fitting_functions import BITS, POOL, QUOTIENT, SUMS, T, W, drawn, errors, generic, program
from test_fitting_functions import fitted as fitted

from heirlog.analysis.relations import Analysis
from heirlog.ir.syntax.reader import parse
from heirlog.passes.context import Context
from heirlog.passes.packing.pack import Packer
from heirlog.passes.polynomial.exposing import expose
from heirlog.running import interpreter
from heirlog.support.errors import HeirlogError, Refusal
from heirlog.support.options import Options
from heirlog.validate.checks.meaning import impossible_ops

COLUMN, FLAGS = "tensor<2x1xf32>", "tensor<2x1xi1>"
HIDDEN = np.array([[0, 1, 1, 1, 1], [0, 0, 1, 0, 1]], bool)
WHOLE_ROW = np.array([[1, 1, 1, 1, 1], [0, 0, 1, 0, 1]], bool)
INFINITY, LOWEST = np.inf, np.finfo("f").min


def constant(name, data):
    if np.asarray(data).dtype == bool:
        return f"{name} = arith.constant dense<{str(data.tolist()).lower()}> : {BITS}"
    return f'{name} = arith.constant dense<"0x{np.broadcast_to(data, (2, 5)).astype("<f").tobytes().hex()}"> : {T}'


def filled(hidden, number):
    return f"{constant('%hide', hidden)}; {constant('%far', number)}; %z = arith.select %hide, %far, %x"


def added(hidden, number):
    return f"{constant('%far', np.where(hidden, number, 0))}; {generic('%z', 'arith.addf %a, %b', '%x, %far')}"


def softmax_of_z(result="%r"):
    return ";".join([*SUMS, QUOTIENT]).replace("%x", "%z").replace("%r =", f"{result} =")


def softmax(x, hidden=HIDDEN):
    powers = np.exp(x) * ~hidden
    return powers / np.maximum(powers.sum(1, keepdims=True), 1e-30)


def exposed(text):
    expose(context := Context(parse(text), Options(scheme="ckks", engine="clingo", input_range=(-1.0, 1.0))))
    return context


def check(fitted, text, expected, count, size=1, sampled=True):
    inputs = drawn(text, 20, size)
    prepared = fitted(text, 0.02, inputs if sampled else None)
    assert len(prepared.fits) == count
    assert errors(prepared, inputs, expected).max() <= 0.02
    return prepared


MASKS = {
    "select": (filled(HIDDEN, -INFINITY), softmax),
    "add": (added(HIDDEN, -INFINITY), softmax),
    "select -1e9, then scale": (
        filled(HIDDEN, -1e9).replace("%z", "%y") + "; %z = arith.mulf %y, %half",
        lambda x: softmax(x / 2),
    ),
    "add the lowest": (added(HIDDEN, LOWEST), softmax),
    "add -100 and a bias": (
        added(HIDDEN, -100).replace("%z", "%y") + "; %z = arith.addf %y, %w",
        lambda x: softmax(x + W),
    ),
    "a finite row is uniform": (filled(WHOLE_ROW, -1e9), lambda x: [[0.2] * 5, softmax(x)[1]]),
    "a row that only moves": (added(WHOLE_ROW, -1000), lambda x: softmax(x, WHOLE_ROW & [[False], [True]])),
    "too near to be a mask": (added(HIDDEN, -2), lambda x: softmax(x - 2 * HIDDEN, np.zeros((2, 5), bool))),
}


@pytest.mark.parametrize(("name", "sampled"), [*((name, True) for name in MASKS), ("select", False)])
def test_a_masked_softmax_is_an_exp_and_a_reciprocal(fitted, name, sampled):
    ops, expected = MASKS[name]
    check(fitted, program(f"{ops}; {softmax_of_z()}"), expected, 2, sampled=sampled)


def test_a_wide_masked_softmax_keeps_the_maximum_of_what_is_not_masked(fitted):
    text = program(f"{filled(HIDDEN, -INFINITY)}; {softmax_of_z()}")
    prepared = check(fitted, text, softmax, 5, size=12)
    assert not errors(prepared, drawn(text, 3, 12), softmax)[:, HIDDEN].any()


@pytest.mark.parametrize(("far", "whole_row"), [(-INFINITY, 0), (-1e9, 0.2), (-3, 0.2)])
def test_a_mask_may_be_a_public_argument(far, whole_row):
    text = program(f"{constant('%far', far)}; %z = arith.select %hide, %far, %x; {softmax_of_z()}")
    [[x]], context = (
        drawn(program("%r = math.exp %x"), 1),
        exposed(text.replace("secret})", f"secret}}, %hide: {BITS})")),
    )
    assert ("arith.minimumf" in context.op_names) == (far < -3)
    for hidden in (HIDDEN, ~HIDDEN, WHOLE_ROW):
        expected = softmax(x, hidden) if far < -3 else softmax(np.where(hidden, far, x), hidden & False)
        expected[hidden.all(1)] = whole_row
        result = interpreter.run(context.module, arguments=[x, hidden.astype(int)]).results[0]
        assert np.allclose(result, expected, atol=1e-6)


def test_an_exp_of_a_mask_is_zero_there(fitted):
    check(fitted, program(f"{added(HIDDEN, -INFINITY)}; %r = math.exp %z"), lambda x: np.exp(x) * ~HIDDEN, 1)


def test_a_row_of_infinities_has_no_result(fitted):
    with pytest.raises(HeirlogError, match="no finite result"):
        fitted(program(f"{filled(WHOLE_ROW, -INFINITY)}; {softmax_of_z()}"))


SAFE = f"""{constant("%low", -INFINITY)}; %t = arith.cmpf oeq, %z, %low; %yes = arith.constant dense<true> : {FLAGS};
%all = linalg.generic {{indexing_maps = [#same, #kept], iterator_types = ["parallel", "reduction"]}} ins(%t : {BITS})
outs(%yes : {FLAGS}) {{ ^bb0(%a: i1, %o: i1): %v = arith.andi %a, %o : i1 linalg.yield %v : i1 }} -> {FLAGS};
%r = linalg.generic {{indexing_maps = [#same, #kept, #same], iterator_types = ["parallel", "parallel"]}}
ins(%q, %all : {T}, {FLAGS}) outs(%e : {T}) {{ ^bb0(%a: f32, %b: i1, %o: f32): %n = arith.constant 0.0 : f32
%v = arith.select %b, %n, %a : f32 linalg.yield %v : f32 }} -> {T}"""
NOT_A_NUMBER = "%t = arith.cmpf une, %q, %q; %r = arith.select %t, %zero, %q"


@pytest.mark.parametrize("guard", [SAFE, NOT_A_NUMBER], ids=["safe", "nan"])
@pytest.mark.parametrize("hidden", [HIDDEN & False, WHOLE_ROW], ids=["no mask", "a whole row"])
def test_a_guarded_softmax_gives_zeros_for_a_row_of_infinities(guard, hidden):
    text = program(f"{added(hidden, -INFINITY)}; {softmax_of_z('%q')}; {guard}")
    admitted = Analysis(parse(text), Options(scheme="ckks", engine="clingo"))
    assert not impossible_ops(admitted)
    [[x]], context = drawn(text, 1), exposed(text)
    assert {"arith.cmpf", "arith.maximumf"}.isdisjoint(context.op_names)
    assert np.allclose(interpreter.run(context.module, arguments=[x]).results[0], softmax(x, hidden), atol=1e-6)


def chosen_by(ops, test):
    return program(f"{constant('%low', -INFINITY)}; {ops}; %t = arith.cmpf {test}; %r = arith.select %t, %w, %x")


@pytest.mark.parametrize(
    ("ops", "test", "answer"),
    [
        ("%z = math.absf %x", "oeq, %z, %low", False),
        ("%z = math.absf %x", "ogt, %z, %low", True),
        ("%z = arith.mulf %x, %x", "uno, %z, %x", False),
        (added(HIDDEN, -INFINITY), "oeq, %low, %z", HIDDEN),
        (added(HIDDEN, INFINITY), "oeq, %z, %low", False),
        (added(HIDDEN, INFINITY) + "; %y = arith.mulf %z, %w", "oeq, %y, %low", HIDDEN & (W < 0)),
        (added(HIDDEN, INFINITY) + "; %y = arith.subf %z, %z", "une, %y, %y", HIDDEN),
    ],
)
def test_a_test_for_an_infinity_follows_the_constants_that_reach_it(ops, test, answer):
    context = exposed(text := chosen_by(ops, test))
    assert "arith.cmpf" not in context.op_names
    [[x]] = drawn(text, 1)
    assert np.allclose(interpreter.run(context.module, arguments=[x]).results[0], np.where(answer, W, x))


@pytest.mark.parametrize(
    ("ops", "test", "cause"),
    [
        ("%z = arith.mulf %x, %low", "oeq, %z, %low", "not finite may reach it"),
        (added(HIDDEN, -INFINITY) + "; %y = arith.mulf %z, %x", "oeq, %y, %low", "not finite may reach it"),
        ("%z = math.sqrt %x", "une, %z, %z", "the math.sqrt before it may give one"),
    ],
)
def test_a_test_whose_answer_depends_on_the_secret_is_refused(ops, test, cause):
    with pytest.raises(HeirlogError, match=cause):
        exposed(chosen_by(ops, test))


@pytest.mark.parametrize("test", ["oeq, %z, %one", "une, %z, %x"])
def test_other_tests_for_equality_are_still_refused(fitted, test):
    with pytest.raises(Refusal, match="tests secret floats for equality"):
        fitted(chosen_by("%z = math.absf %x", test))


@pytest.mark.parametrize(
    ("mask", "last", "count", "expected"),
    [
        (HIDDEN & False, "addf %l, %m", 2, lambda z: np.log(np.exp(z).sum(1))),
        (HIDDEN, "addf %m, %l", 2, lambda z: np.log((np.exp(z) * ~HIDDEN).sum(1))),
        (HIDDEN & False, "subf %m, %l", 5, lambda z: 2 * z.max(1) - np.log(np.exp(z).sum(1))),
    ],
    ids=["plain", "masked", "no logsumexp"],
)
def test_logsumexp_does_without_the_maximum(fitted, mask, last, count, expected):
    sums = ";".join(SUMS).replace("%x", "%z")
    ops = f"{added(mask, -INFINITY)}; {sums}; %l = math.log %s : {COLUMN}; %r = arith.{last} : {COLUMN}"
    check(fitted, program(ops, result=COLUMN), lambda x: expected(x)[:, None], count)


SLOPED = "%n = arith.mulf %w, %x; %t = arith.cmpf {}; %r = arith.select %t, {}"
PRELUS = {
    "select": (SLOPED.format("ogt, %x, %zero", "%x, %n"), lambda x: np.where(x > 0, x, W * x)),
    "mirrored": (SLOPED.format("ogt, %zero, %x", "%x, %n"), lambda x: np.where(x < 0, x, W * x)),
    "both signs": (SLOPED.format("ole, %x, %zero", "%n, %zero"), lambda x: np.where(x < 0, W * x, 0)),
    "in a nest": (
        f"{generic('%n', 'arith.mulf %a, %b', '%x, %w')}; %t = arith.cmpf ogt, %x, %zero; %r = arith.select %t, %n, %x",
        lambda x: np.where(x > 0, W * x, x),
    ),
    "parts": (
        "%p = arith.maximumf %zero, %x; %m = arith.minimumf %x, %zero; %n = arith.mulf %m, %w; %r = arith.addf %p, %n",
        lambda x: np.where(x > 0, x, W * x),
    ),
}


@pytest.mark.parametrize("name", PRELUS)
def test_slopes_for_each_element_take_one_fit_and_no_gap(fitted, name):
    ops, expected = PRELUS[name]
    [each] = check(fitted, program(ops), expected, 1).fits
    assert not each.gap and len(each.degrees) == 1


def test_lines_that_do_not_meet_keep_their_gap_and_bends_elsewhere_their_fits(fitted):
    [each] = fitted(program(SLOPED.format("ogt, %x, %half", "%x, %n"))).fits
    assert each.gap
    ops = PRELUS["parts"][0].replace("%x, %zero", "%x, %half")
    check(fitted, program(ops), lambda x: np.maximum(x, 0) + W * np.minimum(x, 0.5), 2)


@pytest.mark.parametrize(("other", "levels"), [("arith.mulf %u, %w", 2), ("arith.negf %u", 3)])
def test_a_layer_takes_in_the_scaling_of_a_fit_if_its_other_readers_have_weights(other, levels):
    ops = f"%y = arith.mulf %x, %w; %u = arith.addf %y, %w; %s = arith.mulf %u, %half; %n = {other};"
    square = "#polynomial<typed_float_polynomial <x**2> : !polynomial.polynomial<ring = <coefficientType = f32>>>"
    text = program(f"{ops} %p = polynomial.eval {square}, %s : {T}; %r = arith.addf %p, %n")
    packer = Packer(context := Context(parse(text), Options(scheme="ckks", engine="clingo")))
    packer.write(plan := packer.best())
    [[x]] = drawn(text, 1)
    u = x * W + W
    assert plan.depth == levels
    result = interpreter.run(context.module, arguments=[x]).results[0]
    assert np.allclose(result, u * u / 4 + (u * W if levels == 2 else -u), atol=1e-6)


def test_padding_does_not_widen_the_differences_of_a_pooling(fitted):
    """The elements are all near 1 in one sample and near -1 in another, so the end of their range is far off."""
    inputs = [[x / 10 + (-1) ** n] for n, [x] in enumerate(drawn(POOL, 20))]
    assert max(abs(end) for each in fitted(POOL, 0.1, inputs).fits for end in each.domain) < 0.5


def test_a_window_of_padding_alone_gets_the_end_of_the_range():
    text = POOL.replace("low[0, 0, 1, 1] high[0, 0, 1, 1]", "low[0, 0, 3, 1] high[0, 0, 0, 1]").replace("4x4", "3x4")
    [[x]] = drawn(text, 1)
    result = interpreter.run(exposed(text).module, arguments=[x]).results[0][0, 0]
    assert np.allclose(result, [[-1, -1], [x[0, 0, :2, :2].max(), x[0, 0, :2, 1:].max()]])
