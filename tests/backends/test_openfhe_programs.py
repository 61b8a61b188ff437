"""Programs that HEIR's lowering or its C++ cannot take as our packing writes them. NumPy gives the right results."""

from typing import NamedTuple

import numpy as np
import pytest
from support import compiler_for, needs_heir, needs_openfhe

from heirlog.driver.comparison import measure, prepare
from heirlog.driver.conditions import Conditions

pytestmark = [needs_heir, needs_openfhe]


class Program(NamedTuple):
    scheme: str
    text: str
    arguments: list
    results: list


def plus_secret(scheme, element, given, lines, results):
    """Each of the `results` of the cleartext `lines`, plus a secret 1. `given` has the type and data of arguments."""
    add, kinds = "arith.addf" if scheme == "ckks" else "arith.addi", []
    for name, data in results.items():
        kinds.append(kind := f"tensor<{'x'.join(map(str, np.shape(data)))}x{element}>")
        lines = [*lines, f"%s{name} = tensor.splat %s : {kind}", f"%r{name} = {add} %s{name}, %{name} : {kind}"]
    parameters = "".join(f", %{name}: {type}" for name, (type, _) in given.items())
    opening = f"func.func @f(%s: {element} {{secret.secret}}{parameters}) -> ({', '.join(kinds)}) {{"
    end = f"return {', '.join(f'%r{name}' for name in results)} : {', '.join(kinds)}"
    arguments = [1, *(data for _, data in given.values())]
    return Program(scheme, "\n".join([opening, *lines, end, "}"]), arguments, [each + 1 for each in results.values()])


def integer_ops():
    x, y, type = np.array([-7, 7, -8, 5], np.int8), np.array([2, -2, -3, 5], np.int8), "tensor<4xi8>"
    u, v, counts = x.view(np.uint8), y.view(np.uint8), y & 3
    results = {"divsi": np.trunc(x / y), "remsi": np.fmod(x, y), "floordivsi": x // y, "ceildivsi": -(-x // y)}
    results |= {"divui": u // v, "remui": u % v, "ceildivui": np.ceil(u / v), "andi": x & y, "ori": x | y}
    results |= {"maxsi": np.maximum(x, y), "minsi": np.minimum(x, y)}
    results |= {"maxui": np.maximum(u, v), "minui": np.minimum(u, v)}
    shifts = {"shli": x << counts, "shrsi": x >> counts, "shrui": u >> counts}
    lines = [f"%three = arith.constant dense<3> : {type}", f"%counts = arith.andi %y, %three : {type}"]
    lines += [
        f"%{name} = arith.{name} %x, {'%counts' if name in shifts else '%y'} : {type}" for name in results | shifts
    ]
    lines += [f"%less = arith.cmpi ult, %x, %y : {type}", f"%sign = arith.extsi %less : tensor<4xi1> to {type}"]
    lines += [f"%chosen = arith.select %less, %x, %three : tensor<4xi1>, {type}"]
    results |= shifts | {"sign": -1 * (u < v), "chosen": np.where(u < v, x, 3)}
    signed = {name: data.astype(np.int64).astype(np.int8) for name, data in results.items()}
    return plus_secret("bfv", "i8", {"x": (type, x), "y": (type, y)}, lines, signed)


def float_ops():
    x, n, type = np.array([0.5, -0.25, 1, -1]), np.array([1, -1, 0, 1]), "tensor<4xf32>"
    lines = [f"%{name} = math.{name} %x : {type}" for name in ("exp", "absf", "floor")]
    lines += [f"%negated = arith.negf %x : {type}", f"%cast = arith.sitofp %n : tensor<4xi16> to {type}"]
    lines += [f"%larger = arith.maximumf %x, %cast : {type}"]
    results = {"exp": np.exp(x), "absf": abs(x), "floor": np.floor(x), "negated": -x, "larger": np.maximum(x, n)}
    return plus_secret("ckks", "f32", {"x": (type, x), "n": ("tensor<4xi16>", n)}, lines, results)


def movements():
    x, row = np.arange(6).reshape(2, 3), np.array([7, 8, 9])
    text = """%six = arith.constant 6 : i16
    %padded = tensor.pad %x low[1, 0] high[0, 2] {
    ^bb0(%i: index, %j: index):
      tensor.yield %six : i16
    } : tensor<2x3xi16> to tensor<3x5xi16>
    %wide = tensor.concat dim(1) %x, %x : (tensor<2x3xi16>, tensor<2x3xi16>) -> tensor<2x6xi16>
    %tall = tensor.concat dim(0) %x, %x : (tensor<2x3xi16>, tensor<2x3xi16>) -> tensor<4x3xi16>
    %put = tensor.insert_slice %row into %x[1, 0] [1, 3] [1, 1] : tensor<3xi16> into tensor<2x3xi16>
    %back = arith.constant -4 : i32
    %turned = tensor_ext.rotate %x, %back : tensor<2x3xi16>, i32
    %split = tensor.expand_shape %wide [[0], [1, 2]] output_shape [2, 3, 2] : tensor<2x6xi16> into tensor<2x3x2xi16>"""
    results = {"padded": np.pad(x, ((1, 0), (0, 2)), constant_values=6), "tall": np.vstack([x, x])}
    results |= {"put": np.vstack([x[0], row]), "split": np.hstack([x, x]).reshape(2, 3, 2)}
    results["turned"] = np.roll(x, 4, axis=1)
    return plus_secret("bgv", "i16", {"x": ("tensor<2x3xi16>", x), "row": ("tensor<3xi16>", row)}, [text], results)


def long_loop():
    text = """func.func @f(%x: i32 {secret.secret}) -> i32 {
      %r = affine.for %i = 0 to 5000 iter_args(%sum = %x) -> i32 {
        %next = arith.addi %sum, %x : i32
        affine.yield %next : i32
      }
      return %r : i32
    }"""
    return Program("bgv", text, [-1], [-5001])


NARROWED = """func.func @f(%x: tensor<3xi32> {secret.secret}, %w: tensor<3xi8>) -> tensor<3xi8> {
  %square = arith.muli %x, %x : tensor<3xi32>
  %narrow = arith.trunci %square : tensor<3xi32> to tensor<3xi8>
  %r = arith.muli %narrow, %w : tensor<3xi8>
  return %r : tensor<3xi8>
}"""
BOTH_WIDTHS = """func.func @f(%x: i16 {secret.secret}) -> (i8, i16) {
  %square = arith.muli %x, %x : i16
  %narrow = arith.trunci %square : i16 to i8
  return %narrow, %square : i8, i16
}"""
TWO_WIDTHS = """func.func @f(%x: tensor<2xf64> {secret.secret}, %y: tensor<2xf32> {secret.secret}) -> tensor<2xf32> {
  %narrow = arith.truncf %x : tensor<2xf64> to tensor<2xf32>
  %r = arith.mulf %narrow, %y : tensor<2xf32>
  return %r : tensor<2xf32>
}"""
OVERWRITTEN = """func.func @f(%x: tensor<2xi16> {secret.secret}) -> i16 {
  %zero = arith.constant 0 : index
  %five = arith.constant 5 : i16
  %put = tensor.insert %five into %x[%zero] : tensor<2xi16>
  %r = tensor.extract %put[%zero] : tensor<2xi16>
  return %r : i16
}"""
TURNED_CONSTANT = """func.func @f(%x: tensor<2x2xi16> {secret.secret}) -> tensor<2x2xi16> {
  %c = arith.constant dense<[[1, 2], [30, 40]]> : tensor<2x2xi16>
  %r = affine.for %i = 0 to 2 iter_args(%sum = %x) -> tensor<2x2xi16> {
    %turned = tensor_ext.rotate %c, %i : tensor<2x2xi16>, index
    %next = arith.addi %sum, %turned : tensor<2x2xi16>
    affine.yield %next : tensor<2x2xi16>
  }
  return %r : tensor<2x2xi16>
}"""
BRANCH = """func.func @f(%x: i16 {secret.secret}, %y: i16, %c: i1) -> i16 {
  %r = scf.if %c -> i16 {
    %square = arith.muli %x, %x : i16
    scf.yield %square : i16
  } else {
    scf.yield %y : i16
  }
  return %r : i16
}"""
WHILE = """func.func @f(%x: f32 {secret.secret}) -> f32 {
  %zero = arith.constant 0 : i32
  %one = arith.constant 1 : i32
  %three = arith.constant 3 : i32
  %r:2 = scf.while (%k = %zero, %v = %x) : (i32, f32) -> (i32, f32) {
    %more = arith.cmpi slt, %k, %three : i32
    scf.condition(%more) %k, %v : i32, f32
  } do {
  ^bb0(%k: i32, %v: f32):
    %twice = arith.addf %v, %v : f32
    %next = arith.addi %k, %one : i32
    scf.yield %next, %twice : i32, f32
  }
  return %r#1 : f32
}"""
UNSIGNED = """func.func @f(%x: f32 {secret.secret}) -> f32 {
  %low = arith.constant 0 : i8
  %high = arith.constant 200 : i8
  %step = arith.constant 100 : i8
  %r = scf.for unsigned %i = %low to %high step %step iter_args(%v = %x) -> f32 : i8 {
    %twice = arith.addf %v, %v : f32
    scf.yield %twice : f32
  }
  return %r : f32
}"""
PROGRAMS = {
    "integer ops on cleartext": integer_ops(),
    "float ops on cleartext": float_ops(),
    "movements of cleartext": movements(),
    "a loop too long to unroll": long_loop(),
    "a narrowed secret": Program("bgv", NARROWED, [[-3, 2, 1], [2, -3, 1]], [[18, -12, 1]]),
    "one secret returned in two widths": Program("bgv", BOTH_WIDTHS, [-3], [9, 9]),
    "secret floats of two widths": Program("ckks", TWO_WIDTHS, [[-1, 1], [0.5, 0.25]], [[-0.5, 0.25]]),
    "a result that depends on no secret": Program("bfv", OVERWRITTEN, [[1, -1]], [5]),
    "a constant turned in a loop": Program("bgv", TURNED_CONSTANT, [[[1, 0], [0, -1]]], [[4, 3, 70, 69]]),
    "a branch that is taken": Program("bgv", BRANCH, [-3, 2, 1], [9]),
    "a branch that is not": Program("bfv", BRANCH, [-3, 2, 0], [2]),
    "a while loop that counts": Program("ckks", WHILE, [0.5], [4]),
    "an unsigned loop": Program("ckks", UNSIGNED, [0.5], [2]),
}


@pytest.fixture(scope="module")
def measured(tmp_path_factory):
    """All in one build."""
    groups = []
    for scheme, text, arguments, _ in PROGRAMS.values():
        compiler = compiler_for(text, scheme, tmp_path_factory.mktemp(scheme), "min-slot-count=8", "openfhe")
        conditions = Conditions(arguments=[np.asarray(each).tolist() for each in arguments])
        groups.append(prepare(compiler, conditions, None).invocations)
    return {name: found for name, (found,) in zip(PROGRAMS, measure(groups), strict=True)}


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_program_gives_its_results(measured, name):
    assert measured[name].status == "ran", measured[name].cause
    for found, expected in zip(measured[name].results, PROGRAMS[name].results, strict=True):
        assert found == pytest.approx(np.ravel(expected).tolist(), abs=1e-3)
