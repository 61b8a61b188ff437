import json
import math

import numpy as np
import pytest
from support import CASES, case, cli, corpus, corpus_index, needs_corpus

from heirlog.analysis.costs import COUNTED
from heirlog.ir.syntax.forms import ELEMENTWISE
from heirlog.ir.syntax.reader import parse
from heirlog.running.interpreter import run
from heirlog.support.errors import HeirlogError


def program(parameters, body, result):
    return parse(f"func.func @f({parameters}) -> {result} {{\n{body}\nreturn %r : {result}\n}}", "f.mlir")


def value(parameters, body, result, *arguments, **settings):
    return np.asarray(run(program(parameters, body, result), None, arguments, **settings).results[0]).tolist()


@pytest.mark.parametrize(
    ("op", "type", "a", "b", "expected"),
    [
        ("arith.addi", "i8", 127, 1, -128),
        ("arith.subi", "i3", -4, 1, 3),
        ("arith.addi", "i1", 1, 1, 0),
        ("arith.muli", "i64", 2**62 + 1, 6, -(2**63) + 6),
        ("arith.muli", "i128", 2**64, 2**62 + 1, 2**126 + 2**64),
        ("arith.divsi", "i8", -7, 2, -3),
        ("arith.floordivsi", "i8", -7, 2, -4),
        ("arith.ceildivsi", "i8", 7, -2, -3),
        ("arith.remsi", "i8", -7, 2, -1),
        ("arith.divui", "i8", -7, 2, 124),
        ("arith.remui", "i64", -1, 10, 5),
        ("arith.ceildivui", "i8", -1, 2, -128),
        ("arith.maxui", "i8", -1, 5, -1),
        ("arith.maxsi", "i1", 1, 0, 0),
        ("arith.shrui", "i8", -128, 7, 1),
        ("arith.shrsi", "i8", -128, 7, -1),
        ("arith.shli", "i8", 3, 7, -128),
        ("math.ipowi", "i8", 3, 5, -13),
        ("math.ipowi", "i8", -1, -3, -1),
        ("arith.addf", "f32", 2**24, 1, 2**24),
        ("arith.remf", "f64", -7, 2, -1),
        ("arith.divf", "f64", 1, 0, math.inf),
        ("arith.maxnumf", "f64", math.nan, 2, 2),
    ],
)
def test_binary_ops_on_scalars_and_tensors(op, type, a, b, expected):
    for shaped, wanted in ((type, expected), (f"tensor<2x{type}>", [expected] * 2), (f"tensor<{type}>", expected)):
        assert value(f"%a: {shaped}, %b: {shaped}", f"%r = {op} %a, %b : {shaped}", shaped, a, b) == wanted


@pytest.mark.parametrize(
    ("text", "source", "result", "given", "expected"),
    [
        ("arith.extsi %a : i1 to i8", "i1", "i8", 1, -1),
        ("arith.extui %a : i8 to i16", "i8", "i16", -1, 255),
        ("arith.trunci %a : i16 to i8", "i16", "i8", 384, -128),
        ("arith.uitofp %a : i8 to f32", "i8", "f32", -1, 255),
        ("arith.fptosi %a : f32 to i8", "f32", "i8", -2.75, -2),
        ("arith.bitcast %a : f32 to i32", "f32", "i32", 1.0, 0x3F800000),
        ("math.round %a : f64", "f64", "f64", -2.5, -3),
        ("math.roundeven %a : f64", "f64", "f64", -2.5, -2),
        ("math.erf %a : f64", "f64", "f64", 0.5, math.erf(0.5)),
        ("math.ctlz %a : i8", "i8", "i8", 5, 5),
        ("math_ext.sigmoid %a : f64", "f64", "f64", 0, 0.5),
        ("arith.cmpf une, %a, %a : f64", "f64", "i1", math.nan, 1),
        ("arith.cmpf oeq, %a, %a : f64", "f64", "i1", math.nan, 0),
        ("affine.apply affine_map<(d0) -> (d0 floordiv 2 + d0 mod 3)>(%a)", "index", "index", -5, -2),
    ],
)
def test_unary_ops(text, source, result, given, expected):
    assert value(f"%a: {source}", f"%r = {text}", result, given) == expected


def test_every_elementwise_op_that_is_read_runs():
    for name, count in ELEMENTWISE.items():
        type = "i8" if name.endswith(("i", "ctlz", "cttz", "ctpop")) else "f32"
        body = f"%r = {name} {', '.join(['%a'] * count)} : {type}"
        assert isinstance(value(f"%a: {type}", body, type, 1), int if type == "i8" else float), name


def test_math_ops_agree_with_the_standard_library():
    names = [name for name in ELEMENTWISE if name.startswith("math.") and hasattr(math, name[5:])]
    assert len(names) > 25
    for name in names:
        given = [1.5 if name == "math.acosh" else 0.3, -0.7, 2.0][: ELEMENTWISE[name]]
        body = f"%r = {name} {', '.join(['%a', '%b', '%c'][: len(given)])} : f64"
        found = value(", ".join(f"%{letter}: f64" for letter in "abc"), body, "f64", *given)
        assert found == pytest.approx(getattr(math, name[5:])(*given), rel=1e-12), name


@pytest.mark.parametrize(
    ("literal", "type", "expected"),
    [
        ("[[1, -2], [255, 4]]", "tensor<2x2xi8>", [[1, -2], [-1, 4]]),
        ('"0x0100FEFF"', "tensor<2xi16>", [1, -2]),
        ('"0x0000803F"', "tensor<2xf32>", [1, 1]),
        ('"0x05"', "tensor<3xi1>", [1, 1, 1]),
        ('"0x0501"', "tensor<9xi1>", [1, 0, 1, 0, 0, 0, 0, 0, 1]),
        ("[0xFF800000, 2.5e-01]", "tensor<2xf32>", [-math.inf, 0.25]),
    ],
)
def test_dense_constants(literal, type, expected):
    assert value("", f"%r = arith.constant dense<{literal}> : {type}", type) == expected


def test_resource_constant():
    text = """func.func @f() -> tensor<2xi16> {
      %r = arith.constant dense_resource<blob> : tensor<2xi16>
      return %r : tensor<2xi16>
    }
    {-# dialect_resources: { builtin: { myblob: "0x0200000009000900", blob: "0x020000000100FEFF" } } #-}"""
    assert run(parse(text, "f.mlir")).results[0].tolist() == [1, -2]


def test_rotation_is_leftwards_along_the_last_axis():
    type = "tensor<2x3xi8>"
    body = f"%r = tensor_ext.rotate %a, %n : {type}, index"
    assert value(f"%a: {type}, %n: index", body, type, [[1, 2, 3], [4, 5, 6]], 4) == [[2, 3, 1], [5, 6, 4]]


def test_an_insertion_leaves_earlier_versions_alone():
    body = """%c0 = arith.constant 0 : index
    %c1 = arith.constant 1 : index
    %one = tensor.insert %x into %a[%c0] : tensor<2xi8>
    %two = tensor.insert %x into %one[%c1] : tensor<2xi8>
    %view = tensor.cast %two : tensor<2xi8> to tensor<2xi8>
    %three = tensor.insert %y into %two[%c0] : tensor<2xi8>
    %four = tensor.insert %y into %one[%c0] : tensor<2xi8>
    %r = tensor.concat dim(0) %a, %one, %view, %three, %four : (TYPES) -> tensor<10xi8>"""
    body = body.replace("TYPES", ", ".join(["tensor<2xi8>"] * 5))
    found = value("%a: tensor<2xi8>, %x: i8, %y: i8", body, "tensor<10xi8>", [1, 2], 7, 8)
    assert found == [1, 2, 7, 2, 7, 7, 8, 7, 8, 2]


def test_memory_affine_control_and_slices():
    body = """%m = memref.alloc() : memref<6xindex>
    affine.for %i = 0 to 5 step 2 {
      affine.if affine_set<(d0) : (d0 - 1 >= 0)>(%i) {
        affine.store %i, %m[%i + 1] : memref<6xindex>
      }
    }
    %x = affine.load %m[1] : memref<6xindex>
    %y = affine.load %m[3] : memref<6xindex>
    %z = affine.load %m[5] : memref<6xindex>
    %t = tensor.from_elements %x, %y, %z, %z, %y, %x : tensor<2x3xindex>
    %r = tensor.extract_slice %t[1, 0] [1, 2] [1, 2] : tensor<2x3xindex> to tensor<2xindex>"""
    assert value("", body, "tensor<2xindex>") == [4, 0]


def test_convolution_with_stride_and_dilation():
    body = """%r = linalg.conv_1d_ncw_fcw {dilations = dense<3> : vector<1xi64>, strides = dense<2> : vector<1xi64>}
      ins(%a, %k : tensor<1x1x6xi32>, tensor<1x1x2xi32>) outs(%o : tensor<1x1x2xi32>) -> tensor<1x1x2xi32>"""
    parameters = "%a: tensor<1x1x6xi32>, %k: tensor<1x1x2xi32>, %o: tensor<1x1x2xi32>"
    assert value(parameters, body, "tensor<1x1x2xi32>", [[[1, 2, 3, 4, 5, 6]]], [[[10, 1]]], 100) == [[[114, 136]]]


def test_a_line_may_break_after_dense():
    assert value("", "%r = arith.constant dense\n<[1, 2]> : tensor<2xi8>", "tensor<2xi8>") == [1, 2]


def test_polynomial():
    assert run(case("poly_chebyshev_is_fourth_power"), None, [0.5]).results[0] == pytest.approx(0.0625)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("%r = arith.remsi %a, %zero : index", "divides by zero"),
        ("%r = tensor.extract %t[%a] : tensor<3xindex>", "index -1 is out of range for a dimension of size 3"),
        ('cf.assert %no, "it broke"\n%r = arith.constant 0 : index', "assertion failed: it broke"),
        ('%r = "mystery.op"(%a) : (index) -> index', "mystery.op cannot be run"),
        ("%r = scf.for %i = %a to %zero step %zero iter_args(%x = %a) -> index { scf.yield %x : index }", "step"),
        ("%r = affine.for %i = 0 to 999 iter_args(%x = %a) -> index { affine.yield %x : index }", "limit of 500"),
        (
            "%r = scf.while (%x = %a) : (index) -> index { scf.condition(%yes) %x : index }"
            " do { ^bb0(%y: index): scf.yield %y : index }",
            "limit of 500",
        ),
    ],
)
def test_a_fault_names_its_line(line, message):
    with pytest.raises(HeirlogError, match=f"f.mlir:2:1: error: .*{message}"):
        parameters = "%a: index, %zero: index, %no: i1, %yes: i1, %t: tensor<3xindex>"
        value(parameters, line, "index", -1, 0, 0, 1, max_steps=500)


def test_endless_recursion_is_an_error():
    with pytest.raises(HeirlogError, match="nest too deeply"):
        value("", "%r = func.call @f() : () -> i8", "i8")


def test_random_arguments_follow_the_seed_and_the_domain():
    body = "%r = math.log %a {domain_lower = 5.0 : f64, domain_upper = 6.0 : f64} : tensor<64xf64>"
    module = program("%a: tensor<64xf64>", body, "tensor<64xf64>")
    first, again, other = (run(module, seed=seed).arguments[0] for seed in (1, 1, 2))
    assert (first == again).all() and (first != other).all() and 5 <= first.min() < first.max() <= 6


def test_the_command_prints_results_and_counts():
    done = cli("run", CASES / "relin_loop_dot_from_zero.mlir", "--arg", "[1,2,3,4,5,6,7,8]", "--arg", "2")
    counts = dict.fromkeys(COUNTED.values(), 0) | dict.fromkeys(
        ("products", "additions", "relinearizations", "rotations"), 64
    )
    assert json.loads(done.stdout) == {"results": [[8 * 36 * 2] * 8], "counts": counts}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["[1, 2]"], "argument 0 (%sa: !secret.secret<tensor<8xi16>>): the value given has shape [2]"),
        (["null", "1.5"], "expected an integer, found 1.5"),
        (["70000"], "70000 does not fit in 16 bits"),
        (["1", "2", "3"], "takes 2 arguments, but 3 are given"),
        (["[1,"], "is not JSON"),
        (["@absent.json"], "cannot read it"),
    ],
)
def test_a_wrong_argument_is_an_error(arguments, message):
    done = cli("run", CASES / "relin_loop_dot_from_zero.mlir", *(f"--arg={text}" for text in arguments))
    assert (done.exit_code, done.stdout) == (1, "") and message in done.stderr


@needs_corpus
@pytest.mark.parametrize("name", ["sigmoid", "batchnorm_sigmoid", "matvec_512x512"])
def test_kernels_agree_with_their_expansions(name):
    modules = [corpus(f"{name}{suffix}.ckks.mlir") for suffix in ("", "_nokernel")]
    # A drawn argument repeats as its layout says, which would make some of these results uniform.
    given = [np.random.default_rng(0).uniform(-1, 1, np.shape(each)).tolist() for each in run(modules[0]).arguments]
    whole, expanded = (run(module, None, given).results[0] for module in modules)
    np.testing.assert_allclose(whole, expanded, rtol=1e-3, atol=1e-4)
    assert np.ptp(whole) > 0.01


@needs_corpus
@pytest.mark.parametrize("name", ["batch_matmul.ckks.mlir", "loop.ckks.mlir", "dot_product_8.bgv.mlir"])
def test_counts_match_the_corpus_index(name):
    row, counts = next(row for row in corpus_index() if row["file"] == name), run(corpus(name)).counts
    roles = ("mul", "relinearize", "modreduce", "rotate")
    assert [counts[role] for role in roles] == [int(row[COUNTED[role]]) for role in roles]


def test_a_block_that_runs_often_computes_and_fails_as_it_does_at_first():
    body = """%zero = arith.constant 0 : i16
    %one = arith.constant 1 : i16
    %seven = arith.constant -7 : i16
    %r = scf.for %i = %zero to %n step %one iter_args(%t = %table) -> tensor<4xi16> : i16 {
      %wrapped = arith.muli %i, %k : i16
      %left = arith.subi %stop, %i : i16
      %rest = arith.remsi %wrapped, %left : i16
      %low = arith.cmpi slt, %rest, %seven : i16
      %next = scf.if %low -> tensor<4xi16> {
        %c2 = arith.constant 2 : index
        %old = tensor.extract %t[%c2] : tensor<4xi16>
        %new = arith.addi %old, %rest : i16
        %u = tensor.insert %new into %t[%c2] : tensor<4xi16>
        scf.yield %u : tensor<4xi16>
      } else {
        scf.yield %t : tensor<4xi16>
      }
      scf.yield %next : tensor<4xi16>
    }"""
    parameters = "%table: tensor<4xi16>, %n: i16, %k: i16, %stop: i16"
    counts = np.arange(2000, dtype=np.int16)
    rests = np.fmod(counts * np.int16(999), 3000 - counts)
    assert (rests < -7).sum() > 600
    total = int(rests[rests < -7].sum(dtype=np.int16))
    assert value(parameters, body, "tensor<4xi16>", 0, 2000, 999, 3000) == [0, 0, total, 0]
    with pytest.raises(HeirlogError, match=r"f\.mlir:8:.*remsi divides by zero"):
        value(parameters, body, "tensor<4xi16>", 0, 2000, 999, 1500)


def test_a_tensor_is_unchanged_by_thousands_of_later_insertions():
    body = """%c0 = arith.constant 0 : index
    %old = tensor.insert %n into %t[%c0] : tensor<2xindex>
    %new = affine.for %i = 0 to %n iter_args(%a = %old) -> tensor<2xindex> {
      %b = tensor.insert %i into %a[%c0] : tensor<2xindex>
      affine.yield %b : tensor<2xindex>
    }
    %r = arith.addi %old, %new : tensor<2xindex>"""
    assert value("%t: tensor<2xindex>, %n: index", body, "tensor<2xindex>", 1, 2500) == [2500 + 2499, 2]


@pytest.mark.parametrize("kind", ["distinct", "repeated", "outside"])
def test_a_long_loop_that_copies_by_tables_does_what_its_trips_do(kind):
    draw = np.random.default_rng(0)
    taken, places = draw.integers(0, 50, 40), np.sort(draw.choice(64, 40, replace=kind == "repeated"))
    taken[7] = -1 if kind == "outside" else taken[7]
    module = parse(f"""func.func @f(%x: tensor<50xi32>, %y: tensor<64xi32>) -> (tensor<64xi32>, tensor<64xi32>) {{
  %taken = arith.constant dense<{taken.tolist()}> : tensor<40xi32>
  %places = arith.constant dense<{places.tolist()}> : tensor<40xi32>
  %r = affine.for %i = 0 to 40 iter_args(%t = %y) -> tensor<64xi32> {{
    %a = tensor.extract %taken[%i] : tensor<40xi32>
    %from = arith.index_cast %a : i32 to index
    %e = tensor.extract %x[%from] : tensor<50xi32>
    %b = tensor.extract %places[%i] : tensor<40xi32>
    %to = arith.index_cast %b : i32 to index
    %u = tensor.insert %e into %t[%to] : tensor<64xi32>
    affine.yield %u : tensor<64xi32>
  }}
  return %r, %y : tensor<64xi32>, tensor<64xi32>
}}""")
    x, y = np.arange(100, 150), np.arange(64)
    if kind == "outside":
        with pytest.raises(HeirlogError, match="index -1 is out of range"):
            run(module, arguments=[x, y])
        return
    expected = y.copy()
    for element, place in zip(taken, places, strict=True):
        expected[place] = x[element]
    assert [each.tolist() for each in run(module, arguments=[x, y]).results] == [expected.tolist(), y.tolist()]
