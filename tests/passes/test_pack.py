"""`pack`: packed programs run between their helpers, and NumPy says what they must give."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from support import ROOT, cli, heir_opt, needs_heir

from benchmarks.tensors import tensor_program
from heirlog.analysis.relations import Analysis
from heirlog.driver.pipeline import optimise
from heirlog.ir import arrays, types
from heirlog.ir.symbols import entry_function
from heirlog.ir.syntax.reader import parse
from heirlog.passes.context import Context, Emission
from heirlog.passes.packing.pack import Packer, pack
from heirlog.running.interpreter.machine import Machine
from heirlog.running.interpreter.packing import Packing
from heirlog.support.errors import HeirlogError
from heirlog.support.options import Options

SECRET = "{secret.secret}"
ALIASES = """!v = tensor<5xf32>
!m = tensor<3x5xf32>
#same = affine_map<(i, j) -> (i, j)>
#row = affine_map<(i, j) -> (i)>
#column = affine_map<(i, j) -> (j)>
#cubic = #polynomial.typed_chebyshev_polynomial<[0.5, 1.0, 0.25, 0.125]>
  : !polynomial.polynomial<ring=<coefficientType=f64>>
"""


def packed(text, slots=None, kernels=False):
    """The module as it is read back, and the plan."""
    context = Context(parse(ALIASES + text.replace("SECRET", SECRET), "in.mlir"), Options(), Emission(kernels=kernels))
    packer = Packer(context)
    packer.write(plan := packer.plan(slots) if slots else packer.best())
    return parse(str(context.module), "packed.mlir"), plan


def assert_gives(module, arguments, expected, machine=None):
    """Each result is right, and each of its slots holds 0 or one of its elements."""
    packing, machine = Packing.of(module, entry_function(module)), machine or Machine(module)
    given = [arrays.held(data, types.plain_of(t)) for data, t in zip(arguments, packing.signature()[0], strict=True)]
    given = [machine.run(each, [data])[0] if each else data for each, data in zip(packing.packers, given, strict=True)]
    for helper, slots, right in zip(packing.unpackers, machine.run(packing.function, given), expected, strict=True):
        found = machine.run(helper, [slots])[0] if helper else slots
        allowed = 1e-4 * np.max(np.abs(right), initial=1) if np.asarray(found).dtype.kind == "f" else 0
        assert np.shape(found) == np.shape(right) and np.max(np.abs(found - right)) <= allowed
        assert np.abs(np.unique(slots)[:, None] - np.unique(np.append(right, 0))).min(1).max() <= allowed


def drawn(*shapes):
    return [np.random.default_rng(seed).uniform(-1, 1, shape) for seed, shape in enumerate(shapes)]


def count(module, name):
    return sum(op.name == name for op in entry_function(module).walk())


def constant(array):
    return f'arith.constant dense<"0x{array.astype("<f4").tobytes().hex()}">'


@pytest.mark.parametrize("slots", [None, 16])
def test_random_tensor_programs(slots):
    for seed in range(100, 160) if slots else range(40, 100):
        program = tensor_program(seed)
        if not program.impossible and max(each.size for each in program.samples[0].arguments) < 200:
            module, _ = packed(program.text, slots, kernels=seed % 2)
            assert_gives(module, *program.samples[0])


X, Y, M = drawn(5, 5, (3, 5))
PROGRAMS = {
    "a branch and a loop with unknown ends": (
        """func.func @f(%x: !v SECRET, %y: !v SECRET, %n: index, %c: i1) -> !v {
          %c0 = arith.constant 0 : index
          %c1 = arith.constant 1 : index
          %ones = arith.constant dense<1.0> : !v
          %r = scf.for %i = %c0 to %n step %c1 iter_args(%s = %ones) -> !v {
            %t = scf.if %c -> !v {
              %u = tensor_ext.rotate %s, %c1 : !v, index
              scf.yield %u : !v
            } else {
              scf.yield %y : !v
            }
            %p = arith.mulf %t, %x : !v
            scf.yield %p : !v
          }
          return %r : !v
        }""",
        [([X, Y, 2, 1], [np.roll(X, -1) * X]), ([X, Y, 3, 0], [X * Y]), ([X, Y, 0, 0], [np.ones(5)])],
        {"scf.for": 1, "scf.if": 1},
    ),
    "calls, and results that are public or constant": (
        """func.func private @times(%a: !v, %b: !v) -> !v {
          %p = arith.mulf %a, %b : !v
          return %p : !v
        }
        func.func private @at(%a: !v, %i: index) -> f32 {
          %p = tensor.extract %a[%i] : !v
          return %p : f32
        }
        func.func @f(%x: !v SECRET, %w: !v) -> (!v, f32, !v, !v) {
          %c3 = arith.constant 3 : index
          %a = call @times(%x, %w) : (!v, !v) -> !v
          %b = call @times(%a, %x) : (!v, !v) -> !v
          %e = call @at(%b, %c3) : (!v, index) -> f32
          %n = arith.negf %w : !v
          %z = arith.subf %x, %x : !v
          return %b, %e, %n, %z : !v, f32, !v, !v
        }""",
        [([X, Y], [X * X * Y, (X * X * Y)[3], -Y, np.zeros(5)])],
        {"func.call": 2},
    ),
    "a while loop in a generic, whose counter is returned": (
        """func.func @f(%s: !secret.secret<!v>, %n: i32) -> (!secret.secret<!v>, !secret.secret<i32>) {
          %zero = arith.constant 0 : i32
          %one = arith.constant 1 : i32
          %out:2 = secret.generic(%s: !secret.secret<!v>) {
          ^body(%x: !v):
            %r:2 = scf.while (%k = %zero, %sum = %x) : (i32, !v) -> (!v, i32) {
              %more = arith.cmpi slt, %k, %n : i32
              scf.condition(%more) %sum, %k : !v, i32
            } do {
            ^bb0(%old: !v, %j: i32):
              %new = arith.addf %old, %x : !v
              %next = arith.addi %j, %one : i32
              scf.yield %next, %new : i32, !v
            }
            secret.yield %r#0, %r#1 : !v, i32
          } -> (!secret.secret<!v>, !secret.secret<i32>)
          return %out#0, %out#1 : !secret.secret<!v>, !secret.secret<i32>
        }""",
        [([X, 3], [4 * X, 3])],
        {"scf.while": 1},
    ),
    "indices that are arguments": (
        """func.func @f(%x: !v SECRET, %m: !m SECRET, %i: index) -> (!v, f32, !m, !v) {
          %r = tensor_ext.rotate %x, %i : !v, index
          %e = tensor.extract %x[%i] : !v
          %w = tensor.insert_slice %r into %m[%i, 0] [1, 5] [1, 1] : !v into !m
          %s = tensor.extract_slice %m[%i, 0] [1, 5] [1, 1] : !m to !v
          return %r, %e, %w, %s : !v, f32, !m, !v
        }""",
        [
            ([X, M, i], [np.roll(X, -i), X[i], np.where(np.arange(3)[:, None] == i, np.roll(X, -i), M), M[i]])
            for i in (0, 2)
        ],
        {},
    ),
    "a rotation by an argument that needs no mask": (
        """func.func @f(%x: tensor<4xf32> SECRET, %i: index) -> tensor<4xf32> {
          %r = tensor_ext.rotate %x, %i : tensor<4xf32>, index
          return %r : tensor<4xf32>
        }""",
        [([X[:4], 7], [np.roll(X[:4], -7)])],
        {"tensor_ext.rotate": 1, "arith.mulf": 0},
    ),
    "cleartext work, indices and choices in a body": (
        """func.func @f(%m: !m SECRET, %w: !v, %x: !v SECRET) -> !m {
          %e = tensor.empty() : !m
          %r = linalg.generic {indexing_maps = [#same, #column, #same], iterator_types = ["parallel", "parallel"]}
              ins(%m, %w : !m, !v) outs(%e : !m) {
          ^bb0(%a: f32, %b: f32, %o: f32):
            %zero = arith.constant 0.0 : f32
            %i = linalg.index 0 : index
            %j = linalg.index 1 : index
            %low = arith.cmpi ule, %j, %i : index
            %picked = tensor.extract %x[%i] : !v
            %d = math.exp %b : f32
            %q = arith.divf %a, %d : f32
            %s = arith.select %low, %q, %picked : f32
            %positive = arith.cmpf ogt, %b, %zero : f32
            %t = arith.select %positive, %s, %a : f32
            linalg.yield %t : f32
          } -> !m
          return %r : !m
        }""",
        [([M, Y, X], [np.where(Y > 0, np.where(np.tri(3, 5), M / np.exp(Y), X[:3, None]), M)])],
        {},
    ),
    "reductions that are no sums": (
        """func.func @f(%m: !m SECRET) -> (tensor<3xf32>, tensor<3xf32>) {
          %two = arith.constant dense<2.0> : tensor<3xf32>
          %p = linalg.reduce { arith.mulf } ins(%m : !m) outs(%two : tensor<3xf32>) dimensions = [1]
          %h = linalg.generic {indexing_maps = [#same, #row], iterator_types = ["parallel", "reduction"]}
              ins(%m : !m) outs(%two : tensor<3xf32>) {
          ^bb0(%a: f32, %o: f32):
            %s = arith.mulf %o, %a : f32
            %t = arith.subf %a, %s : f32
            linalg.yield %t : f32
          } -> tensor<3xf32>
          return %p, %h : tensor<3xf32>, tensor<3xf32>
        }""",
        [([M], [2 * M.prod(1), np.cumprod(-M[:, ::-1], 1) @ [-1, -1, -1, -1, 1]])],
        {},
    ),
    "comparisons that nothing needs": (
        """func.func @f(%m: !m SECRET) -> tensor<3xf32> {
          %zero = arith.constant dense<0.0> : tensor<3xf32>
          %dead = math.absf %m : !m
          affine.for %i = 0 to 2 {
            %also = arith.negf %dead : !m
          }
          %r:2 = linalg.generic {indexing_maps = [#same, #row, #row], iterator_types = ["parallel", "reduction"]}
              ins(%m : !m) outs(%zero, %zero : tensor<3xf32>, tensor<3xf32>) {
          ^bb0(%a: f32, %sum: f32, %most: f32):
            %s = arith.addf %sum, %a : f32
            %t = arith.maximumf %most, %a : f32
            linalg.yield %s, %t : f32, f32
          } -> (tensor<3xf32>, tensor<3xf32>)
          return %r#0 : tensor<3xf32>
        }""",
        [([M], [M.sum(1)])],
        {},
    ),
    "a choice by a secret bit": (
        """func.func @f(%c: i1 SECRET, %x: !v SECRET, %y: !v) -> !v {
          %r = scf.if %c -> !v {
            scf.yield %x : !v
          } else {
            scf.yield %y : !v
          }
          return %r : !v
        }""",
        [([1, X, Y], [X]), ([0, X, Y], [Y])],
        {"scf.if": 0},
    ),
    "products in a loop over elements become one": (
        """func.func @f(%m: !m SECRET, %x: !v SECRET, %w: !v) -> !m {
          %r = affine.for %j = 0 to 5 iter_args(%outer = %m) -> !m {
            %s = affine.for %i = 0 to 3 iter_args(%inner = %outer) -> !m {
              %a = tensor.extract %m[%i, %j] : !m
              %b = tensor.extract %x[%j] : !v
              %c = tensor.extract %w[%j] : !v
              %p = arith.mulf %a, %b : f32
              %q = arith.addf %p, %c : f32
              %n = tensor.insert %q into %inner[%i, %j] : !m
              affine.yield %n : !m
            }
            affine.yield %s : !m
          }
          return %r : !m
        }""",
        [([M, X, Y], [M * X + Y])],
        {"arith.mulf": 1, "tensor_ext.rotate": 0},
    ),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_programs(name):
    text, runs, counts = PROGRAMS[name]
    for slots in (8, None):
        module, _ = packed(text, slots)
        for arguments, results in runs:
            assert_gives(module, arguments, results)
    assert {name: count(module, name) for name in counts} == counts


def test_every_slot_that_meets_a_polynomial_lies_in_its_domain():
    module, _ = packed("""func.func @f(%m: !m SECRET) -> tensor<3xf32> {
      %start = arith.constant dense<15.0> : tensor<3xf32>
      %s = linalg.reduce { arith.addf } ins(%m : !m) outs(%start : tensor<3xf32>) dimensions = [1]
      %r = linalg.map ins(%s : tensor<3xf32>) outs(%start : tensor<3xf32>) (%a: f32, %o: f32) {
        %p = polynomial.eval #cubic, %a {domain_lower = 10.0 : f64, domain_upper = 20.0 : f64} : f32
        linalg.yield %p : f32
      }
      return %r : tensor<3xf32>
    }""")
    met = []

    class Watching(Machine):
        def prepare(self, op):
            function = super().prepare(op)
            return (lambda x: (met.append(x), function(x))[1]) if op.name == "polynomial.eval" else function

    right = np.polynomial.chebyshev.chebval(M.sum(1) / 5, [0.5, 1, 0.25, 0.125])
    assert_gives(module, [M], [right], Watching(module))
    assert len(met) == 1 and met[0].min() >= 10 and met[0].max() <= 20


@pytest.mark.parametrize(("sides", "most_rotations"), [((4, 4, 4), 2), ((16, 17, 19), 8), ((32, 32, 32), 40)])
def test_a_product_of_secret_matrices_takes_one_level(sides, most_rotations):
    (i, k, j), (a, b) = sides, drawn(sides[:2], sides[1:])
    left, right, both = (f"tensor<{rows}x{columns}xf32>" for rows, columns in ((i, k), (k, j), (i, j)))
    module, plan = packed(f"""func.func @f(%a: {left} SECRET, %b: {right} SECRET) -> {both} {{
      %z = arith.constant dense<0.0> : {both}
      %r = linalg.matmul ins(%a, %b : {left}, {right}) outs(%z : {both}) -> {both}
      return %r : {both}
    }}""")
    assert_gives(module, [a, b], [a @ b])
    assert plan.depth == 1 and count(module, "tensor_ext.rotate") <= most_rotations
    assert all(types.shape(value.type)[0] <= 2 for value in entry_function(module).regions[0].args)


IMAGE, FILTERS, DENSE = drawn((1, 1, 16, 16), (3, 1, 4, 4), (20, 147))
NETWORK = f"""!h = tensor<1x3x7x7xf32>
func.func @f(%x: tensor<1x1x16x16xf32> SECRET) -> tensor<20xf32> {{
  %k = {constant(FILTERS)} : tensor<3x1x4x4xf32>
  %w = {constant(DENSE)} : tensor<20x147xf32>
  %half = arith.constant dense<0.5> : !h
  %zero = arith.constant dense<0.0> : tensor<20xf32>
  %c = linalg.conv_2d_nchw_fchw {{dilations = dense<1> : vector<2xi64>, strides = dense<2> : vector<2xi64>}}
    ins(%x, %k : tensor<1x1x16x16xf32>, tensor<3x1x4x4xf32>) outs(%half : !h) -> !h
  %n = arith.mulf %c, %half : !h
  %s = arith.mulf %n, %n : !h
  %f = tensor.collapse_shape %s [[0, 1, 2, 3]] : !h into tensor<147xf32>
  %r = linalg.matvec ins(%w, %f : tensor<20x147xf32>, tensor<147xf32>) outs(%zero : tensor<20xf32>) -> tensor<20xf32>
  return %r : tensor<20xf32>
}}"""
WINDOWS = sliding_window_view(IMAGE[0, 0], (4, 4))[::2, ::2]
SCORES = DENSE @ ((np.einsum("hwij,fij->fhw", WINDOWS, FILTERS[:, 0]) + 0.5) / 2).ravel() ** 2


@pytest.mark.parametrize("kernels", [False, True])
def test_a_network_merges_its_linear_ops_and_gains_from_idle_slots(kernels):
    (full, _), (module, plan) = packed(NETWORK, 256, kernels), packed(NETWORK, 4096, kernels)
    assert_gives(full, [IMAGE], [SCORES])
    assert_gives(module, [IMAGE], [SCORES])
    assert plan.depth == 3 and plan.optimal and plan.width > 256
    assert (count(module, "kernel.linear_transform") > 0) == kernels


@needs_heir
def test_a_packed_program_is_managed_and_read_by_heir_opt():
    module = optimise(packed(NETWORK)[0], Options(scheme="ckks", check=False)).module
    assert_gives(module, [IMAGE], [SCORES])
    assert "mgmt.modreduce" in heir_opt(str(module))


def test_a_secret_result_that_is_constant_is_still_computed_from_a_ciphertext():
    module, _ = packed("""func.func @f(%x: i16 SECRET) -> i32 {
      %seven = arith.constant 7 : i32
      %zero = arith.subi %x, %x : i16
      %wide = arith.extsi %zero : i16 to i32
      %r = arith.addi %wide, %seven : i32
      return %r : i32
    }""")
    assert_gives(module, [5], [7])
    generic = next(op for op in module.walk() if op.name == "secret.generic")
    assert generic.regions[0].ops[-1].operands[0] in Analysis(module, Options()).members("secret")


def test_the_least_slots_are_a_lower_limit():
    context = Context(parse(f"func.func @f(%x: f32 {SECRET}) -> f32 {{ return %x : f32 }}", "in.mlir"), Options())
    pack(context, 100)
    assert entry_function(context.module).regions[0].args[0].type == "!secret.secret<tensor<1x128xf32>>"


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("%r = math.exp %x : f32", "math.exp of a secret is no sum"),
        ("%r = tensor.extract %w[%i] : !v", "a secret steers this tensor.extract"),
        ("%r = arith.divf %x, %zero : f32", "not finite"),
    ],
)
def test_a_refusal_names_its_cause(line, cause):
    with pytest.raises(HeirlogError, match=cause):
        packed(f"""func.func @f(%x: f32 SECRET, %i: index SECRET, %w: !v) -> f32 {{
          %zero = arith.constant 0.0 : f32
          {line}
          return %r : f32
        }}""")


def test_opt_sums_up_and_explain_draws():
    source = ALIASES + PROGRAMS["a rotation by an argument that needs no mask"][0].replace("SECRET", SECRET)
    assert "1 ciphertext in (4 elements, 100% full)" in cli("opt", "-", "--passes", "pack", input=source).stderr
    assert "line 9: %r: 4 elements in row-major order" in cli("explain", "-", "--layouts", input=source).stdout
    assert "0:0     0 1 2 3\n" in cli("explain", "-", "%x", "--layouts", input=source).stdout


def test_explain_lays_out_a_model_with_no_mark_and_a_function():
    shown = cli("explain", ROOT / "examples/shapes/model.mlir", "--layouts", "--secret", "0").stdout
    assert "64 elements" in shown and "result: 4 elements" in shown
