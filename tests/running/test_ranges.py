import math
import random

import numpy as np
import pytest
from programs import random_program
from support import corpus, needs_corpus

from heirlog.analysis.relations import Analysis
from heirlog.ir.symbols import entry_function
from heirlog.ir.syntax.reader import parse
from heirlog.passes.context import Context
from heirlog.passes.polynomial import lower_poly
from heirlog.running.interpreter import run
from heirlog.running.interpreter.machine import Machine
from heirlog.running.interpreter.values import settled
from heirlog.running.ranges import value_ranges
from heirlog.support.options import Options

T = "tensor<4xf64>"
INF = math.inf


def ranges_of(module, low=-1.0, high=1.0):
    options = Options(engine="clingo", input_range=(low, high))
    return value_ranges(Analysis(module, options), options)


def result_range(module, *given):
    return ranges_of(module, *given)[entry_function(module).regions[0].ops[-1].operands[0]]


def program(body, others=""):
    """`body` computes %r from the secrets %x and %y."""
    head = "func.func @f(%x: T {secret.secret}, %y: T {secret.secret}, %n: index) -> T {"
    constants = "%mask = arith.constant dense<[1.0, 0.0, 0.0, 0.0]> : T %half = arith.constant dense<0.5> : T"
    counts = "%c0 = arith.constant 0 : index %c1 = arith.constant 1 : index %zero = arith.constant dense<0.0> : T"
    return parse(
        f"{head} {constants} {counts}\n{body}\nreturn %r : T }} {others}".replace(" T", f" {T}").replace("(T", f"({T}")
    )


class Recorder(Machine):
    def __init__(self, module):
        super().__init__(module)
        self.met = []

    def prepare(self, op):
        function = super().prepare(op)

        def recorded(*operands):
            self.met += zip(op.operands, map(settled, operands), strict=True)
            return function(*operands)

        return recorded


def assert_sound(module, bounds, arguments):
    recorder, function = Recorder(module), entry_function(module)
    results = recorder.run(function, arguments)
    met = [*recorder.met, *zip(function.regions[0].ops[-1].operands, results, strict=True)]
    assert met[-1][0] in bounds
    for value, data in met:
        low, high = bounds.get(value, (-INF, INF))
        numbers = np.asarray(data)[np.isfinite(data)]
        slack = 1e-9 * (1 + np.abs(numbers))
        assert np.all((low <= numbers + slack) & (numbers - slack <= high)), (value, data, low, high)


@pytest.mark.parametrize("seed", range(12))
def test_bounds_hold_on_random_programs(seed):
    text = random_program(seed, 10, type=T, relinearize="eager")
    for name in ("add", "sub", "mul"):
        text = "\n".join(
            line if "xf64" not in line else line.replace(f"{name}i", f"{name}f") for line in text.split("\n")
        )
    for number in range(-3, 6):
        text = text.replace(f"dense<{number}>", f"dense<{number / 4}>")
    module, rng = parse(text), np.random.default_rng(seed)
    low, high = sorted(rng.uniform(-1.2, 1.2, 2))
    bounds = ranges_of(module, low, high)
    for trial in range(6):
        secrets = [rng.choice([low, high, rng.uniform(low, high)], 4) for _ in range(2)]
        assert_sound(module, bounds, [*secrets, trial, trial % 2])


UNARY = ["exp", "tanh", "sin", "cos", "cosh", "absf", "sqrt", "log", "tan", "floor", "erf", "acos", "rsqrt"]
BINARY = [
    "arith.addf",
    "arith.subf",
    "arith.mulf",
    "arith.mulf",
    "arith.divf",
    "arith.maximumf",
    "arith.minnumf",
    "math.powf",
]


@pytest.mark.parametrize("seed", range(5))
def test_bounds_hold_on_random_functions(seed):
    rng, lines, names = random.Random(seed), [], ["%x", "%y", "%x", "%mask", "%half"]
    for number in range(60):
        a, b = rng.choice(names[:3] + names[5:9]), rng.choice(names)
        step = f"math.{rng.choice(UNARY)} {a}" if rng.random() < 0.4 else f"{rng.choice(BINARY)} {a}, {b}"
        lines.append(f"%v{number} = {step} : T %use{number} = arith.negf %v{number} : T")
        names.append(f"%v{number}")
    module = program("\n".join([*lines, "%r = arith.negf %v0 : T"]))
    low = rng.uniform(-3, 1)
    high = low + rng.uniform(0.1, 4)
    bounds = ranges_of(module, low, high)
    for _ in range(12):
        secrets = [np.array([rng.choice([low, high, rng.uniform(low, high)]) for _ in range(4)]) for _ in "xy"]
        assert_sound(module, bounds, [*secrets, 0])


def loop(trips, step):
    head = f"%r = affine.for %i = 0 to {trips} iter_args(%a = %x) -> T {{"
    return f"{head} {step} affine.yield %b : T }}"


MASKED = "%m = arith.mulf %x, %mask : T %t = tensor_ext.rotate %m, %c1 : T, index"
DIAGONALS = "%d = arith.constant dense<[[1.0, 2.0, 0.0, 0.0], [0.0, -1.0, 3.0, 0.0]]> : tensor<2x4xf64>"
TRANSFORM = '"kernel.linear_transform"(%x, %d) <{diagonal_indices = array<i64: 0, 1>}>'
MATRIX = f"%w = arith.constant dense<{[[1.0, -2.0, 0.0, 0.0], [0.0] * 4, [1.0] * 4, [0.0, 0.0, 0.0, 1.0]]}>"
BOOLS = "tensor<4xi1>"


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("%r = arith.mulf %x, %y : T", (-2, 4)),
        ("%r = arith.mulf %x, %x : T", (0, 4)),
        ("%q = arith.mulf %x, %x : T %r = arith.subf %q, %x : T", (-0.25, 2)),
        (f"{MASKED} %r = arith.addf %m, %t : T", (-1, 2)),
        (f"{MASKED.replace('%c1', '%n')} %r = arith.addf %m, %t : T", (-2, 4)),
        (f"%c = arith.cmpf ugt, %x, %zero : T %r = arith.select %c, %x, %zero : {BOOLS}, T", (0, 2)),
        (
            f"{DIAGONALS} %r = {TRANSFORM} : (T, tensor<2x4xf64>) -> T",
            (-4, 6),
        ),
        (
            f"{MATRIX} : tensor<4x4xf64> %r = linalg.matvec ins(%w, %x : tensor<4x4xf64>, T) outs(%zero : T) -> T",
            (-5, 8),
        ),
        (loop(5, "%b = arith.addf %a, %y : T"), (-6, 12)),
        (loop(10**9, "%p = arith.mulf %x, %y : T %b = arith.subf %a, %p : T"), (-1 - 4e9, 2 + 2e9)),
        (loop(10**9, "%b = arith.addf %a, %half : T"), (-0.5, 2 + 5e8)),
        (loop("%n", "%b = arith.mulf %a, %half : T"), (-1, 2)),
        (loop("%n", "%b = arith.addf %a, %half : T"), (-1, INF)),
        ("%s = func.call @twice(%x) : (T) -> T %r = func.call @twice(%s) : (T) -> T", (-4, 8)),
        ('%r = "some.op"(%x) : (T) -> T', (-INF, INF)),
        ('%u:2 = "some.op"(%x) : (T) -> (T, T) %r = arith.mulf %u#1, %zero : T', (0, 0)),
    ],
)
def test_bounds_are_tight(body, expected):
    twice = "func.func private @twice(%a: T) -> T { %b = arith.addf %a, %a : T return %b : T }"
    assert result_range(program(body, twice * ("@twice" in body)), -1, 2) == pytest.approx(expected, rel=1e-5, abs=1e-5)


def test_a_loop_that_contracts_has_a_bound_for_any_number_of_trips():
    low, high = result_range(program(loop("%n", "%h = arith.mulf %a, %half : T %b = arith.addf %h, %y : T")))
    assert -10 < low <= -2 and 2 <= high < 10


def test_endless_recursion_leaves_all_unknown():
    assert result_range(program("%s = func.call @f(%x, %y, %n) : (T, T, index) -> T %r = arith.addf %s, %x : T")) == (
        -INF,
        INF,
    )


def test_secret_integers_do_not_wrap_and_public_ones_do():
    head = "func.func @f(%x: i8 {secret.secret}, %p: i8) -> i8 {"
    secret = parse(f"{head} %r = arith.muli %x, %x : i8 return %r : i8 }}")
    public = parse(f"{head} %q = arith.muli %p, %p : i8 %r = arith.addi %x, %q : i8 return %r : i8 }}")
    assert result_range(secret, 12, 12) == (144, 144)
    assert result_range(public, 12, 12)[0] <= run(public, None, [12, 12]).results[0] == -100


@pytest.mark.parametrize("method", ["whole", "depth", "horner"])
def test_a_polynomial_has_its_real_range_even_when_written_out(method):
    def series(operand, coefficients):
        ring = "!polynomial.polynomial<ring = <coefficientType = f64>>"
        attribute = f"#polynomial.typed_chebyshev_polynomial<{coefficients}> : {ring}"
        return f"polynomial.eval {attribute}, {operand} {{domain_lower = -2.0, domain_upper = 2.0}} : T"

    first, second = (np.round(np.random.default_rng(seed).uniform(-0.2, 0.2, 32), 3).tolist() for seed in (1, 2))
    module = program(f"%p = {series('%x', first)} %r = {series('%p', second)}")
    inner = np.polynomial.chebyshev.chebval(np.linspace(-0.5, 1, 200001), first)
    values = np.polynomial.chebyshev.chebval(inner / 2, second)
    if method != "whole":
        lower_poly.run(Context(module, Options(engine="clingo", poly_method=method)))
    low, high = result_range(module, -1, 2)
    assert values.min() - 0.02 < low <= values.min() and values.max() <= high < values.max() + 0.02


PACKED = """
func.func @f(%x: tensor<4xf64> {secret.secret, tensor_ext.original_type = 0}) -> tensor<4xf64> {
  %c2 = arith.constant 2 : index
  %t = tensor_ext.rotate %x, %c2 : tensor<4xf64>, index
  %r = arith.addf %x, %t : tensor<4xf64>
  return %r : tensor<4xf64>
}
func.func @f__encrypt__arg0(%a: tensor<2xf64>) -> tensor<4xf64>
    attributes {heir.interface = {roles = ["client.encrypt"]}} {
  %fill = arith.constant dense<0.0> : tensor<4xf64>
  %p = tensor.insert_slice %a into %fill[0] [2] [1] : tensor<2xf64> into tensor<4xf64>
  return %p : tensor<4xf64>
}"""


def test_slots_that_packing_leaves_empty_hold_zero():
    assert result_range(parse(PACKED), 2, 3) == (2, 3)
    assert result_range(parse(PACKED.replace("__encrypt__", "__other__")), 2, 3) == (0, 6)


@needs_corpus
@pytest.mark.parametrize(("name", "expected"), [("pad_dot.ckks.mlir", 5), ("dot_product_8.bgv.mlir", 8)])
def test_a_packed_dot_product_is_bounded_by_its_length(name, expected):
    assert result_range(corpus(name)) == (-expected, expected)


@pytest.mark.parametrize("length", [4, 200_000])
@pytest.mark.parametrize(("other", "ends"), [("%x", (0, 4)), ("%y", (-2, 4))])
def test_a_dot_product_of_any_length_is_bounded_and_a_sum_of_squares_is_not_negative(length, other, ends):
    type = f"tensor<{length}xf64>"
    module = parse(f"""func.func @f(%x: {type} {{secret.secret}}, %y: {type}) -> tensor<f64> {{
  %z = arith.constant dense<3.0> : tensor<f64>
  %r = linalg.dot ins(%x, {other} : {type}, {type}) outs(%z : tensor<f64>) -> tensor<f64>
  return %r : tensor<f64>
}}""")
    assert result_range(module, -1, 2) == tuple(3 + length * end for end in ends)
