"""linalg, tensor.pad and tensor.generate: each program is compared with NumPy, and its text with heir-opt's."""

import re
from typing import NamedTuple

import numpy as np
import pytest
from support import heir_opt, needs_heir, needs_seal

from heirlog import HeirlogError, parse
from heirlog.ir.syntax.printer import print_module
from heirlog.running.interpreter import run


class Example(NamedTuple):
    """`A`, `B`, ... in the body stand for the types of `%a`, `%b`, ..., and `R` for that of the result."""

    parameters: str
    result: str
    body: str
    formula: object

    def text(self):
        listed = [f"tensor<{type}>" if type[0].isdigit() else type for type in (*self.parameters.split(), self.result)]
        names = dict(zip("ABCD", listed[:-1], strict=False)) | {"R": listed[-1]}
        head = ", ".join(f"%{name.lower()}: {type}" for name, type in names.items() if name != "R")
        text = f"func.func @f({head}) -> R {{\n{self.body}\nreturn %r : R\n}}\n"
        return re.sub(r"\b[ABCDR]\b", lambda name: names[name[0]], text)


def named(op, parameters, formula, settings=""):
    body = f"%r = linalg.{op} {settings} ins(%a, %b : A, B) outs(%c : C) -> R"
    return Example(parameters, parameters.split()[-1], body, formula)


def generic(loops, maps, kinds):
    listed = ", ".join(f"affine_map<({loops}) -> ({results})>" for results in maps.split("|"))
    iterators = ", ".join('"parallel"' if kind == "p" else '"reduction"' for kind in kinds)
    return f"linalg.generic {{indexing_maps = [{listed}], iterator_types = [{iterators}]}}"


def window(strides, dilations):
    type = f"vector<{len(strides)}xi64>"
    return f"{{strides = dense<{strides}> : {type}, dilations = dense<{dilations}> : {type}}}"


def taps(a):
    """What each tap of a 2x3 window sees of a 7x8 image, at strides (2, 1) and dilations (1, 2)."""
    return {(i, j): a[:, :, i : i + 5 : 2, 2 * j : 2 * j + 4] for i in range(2) for j in range(3)}


def convolved(a, b):
    return sum((part[:, None] * b[None, :, :, i, j, None, None]).sum(2) for (i, j), part in taps(a).items())


def first(a):
    return np.moveaxis(a, -1, 1)


def last(a):
    return np.moveaxis(a, 1, -1)


WINDOW, LINE = window([2, 1], [1, 2]), window([2], [3])
TRANSPOSED = "indexing_maps = [{}]".format(
    ", ".join(f"affine_map<(m, n, k) -> ({results})>" for results in ("m, k", "n, k", "m, n"))
)
EXAMPLES = {
    "dot": named("dot", "5xf32 5xf32 tensor<f32>", lambda a, b, c: c + a @ b),
    "wrapping dot": named("dot", "99xi4 99xi4 tensor<i4>", lambda a, b, c: (c + a @ b + 8) % 16 - 8),
    "wide dot": named("dot", "5xi128 5xi128 tensor<i128>", lambda a, b, c: c + a @ b),
    "matvec": named("matvec", "3x5xi16 5xi16 3xi16", lambda a, b, c: c + a @ b),
    "vecmat": named("vecmat", "3xf64 3x5xf64 5xf64", lambda a, b, c: c + a @ b),
    "matmul": named("matmul", "3x5xf32 5x2xf32 3x2xf32", lambda a, b, c: c + a @ b, "{note}"),
    "thin matmul": named("matmul", "3x1xf32 1x1xf32 3x1xf32", lambda a, b, c: c + a @ b),
    "empty matmul": named("matmul", "3x0xf32 0x2xf32 3x2xf32", lambda a, b, c: c),
    "large matmul": named("matmul", "600x700xf64 700x500xf64 600x500xf64", lambda a, b, c: c + a @ b),
    "boolean matmul": named("matmul", "4x2xi1 2x4xi1 4x4xi1", lambda a, b, c: c + a @ b > 0),
    "transposed matmul": named("matmul", "3x5xf32 2x5xf32 3x2xf32", lambda a, b, c: c + a @ b.T, TRANSPOSED),
    "mixed matmul": named("matmul", "3x5xi8 5x2xf64 3x2xf32", lambda a, b, c: c + a @ b),
    "unsigned matmul": named(
        "matmul",
        "3x5xi8 5x2xi8 3x2xi32",
        lambda a, b, c: c + (a % 256) @ (b % 256),
        "{cast = #linalg.type_fn<cast_unsigned>}",
    ),
    "batch_matmul": named("batch_matmul", "2x3x5xf32 2x5x4xf32 2x3x4xf32", lambda a, b, c: c + a @ b),
    "batch_matvec": named("batch_matvec", "2x3x5xi32 2x5xi32 2x3xi32", lambda a, b, c: c + (a * b[:, None]).sum(2)),
    "batch_vecmat": named("batch_vecmat", "2x5xi32 2x5x3xi32 2x3xi32", lambda a, b, c: c + (a[..., None] * b).sum(1)),
    "conv_1d": named("conv_1d", "7xf32 3xf32 5xf32", lambda a, b, c: c + np.correlate(a, b)),
    "conv_2d": named("conv_2d", "3x4xi32 1x2xi32 3x3xi32", lambda a, b, c: c + a[:, :3] * b[0, 0] + a[:, 1:] * b[0, 1]),
    "conv_1d_ncw_fcw": named(
        "conv_1d_ncw_fcw",
        "2x3x8xi32 4x3x2xi32 2x4x3xi32",
        lambda a, b, c: c + b[..., 0] @ a[..., 0:5:2] + b[..., 1] @ a[..., 3::2],
        LINE,
    ),
    "conv_1d_nwc_wcf": named(
        "conv_1d_nwc_wcf",
        "2x8x3xi32 2x3x4xi32 2x3x4xi32",
        lambda a, b, c: c + a[:, 0:5:2] @ b[0] + a[:, 3::2] @ b[1],
        LINE,
    ),
    "conv_2d_nchw_fchw": named(
        "conv_2d_nchw_fchw", "2x3x7x8xf32 5x3x2x3xf32 2x5x3x4xf32", lambda a, b, c: c + convolved(a, b), WINDOW
    ),
    "conv_2d_nhwc_hwcf": named(
        "conv_2d_nhwc_hwcf",
        "2x7x8x3xf32 2x3x3x5xf32 2x3x4x5xf32",
        lambda a, b, c: c + last(convolved(first(a), b.transpose(3, 2, 0, 1))),
        WINDOW,
    ),
    "pooling_ncw_sum": named(
        "pooling_ncw_sum", "2x3x8xf32 2xf32 2x3x3xf32", lambda a, b, c: c + a[..., 0:5:2] + a[..., 3::2], LINE
    ),
    "pooling_ncw_max": named(
        "pooling_ncw_max", "2x3x8xi8 2xf32 2x3x3xi8", lambda a, b, c: np.max([c, a[..., 0:5:2], a[..., 3::2]], 0), LINE
    ),
    **{
        f"pooling_nchw_{name}": named(
            f"pooling_nchw_{name}",
            "2x3x7x8xf32 2x3xf32 2x3x3x4xf32",
            lambda a, b, c, name=name: getattr(np, name)([c, *taps(a).values()], 0),
            WINDOW,
        )
        for name in ("sum", "max")
    },
    **{
        f"pooling_nhwc_{name}": named(
            f"pooling_nhwc_{name}",
            "2x7x8x5xi16 2x3xi16 2x3x4x5xi16",
            lambda a, b, c, name=name: getattr(np, name)([c, *map(last, taps(first(a)).values())], 0),
            WINDOW,
        )
        for name in ("sum", "max", "min")
    },
    "fill": Example(
        "f32 2x3xf32", "2x3xf32", "%r = linalg.fill ins(%a : A) outs(%b : B) -> R", lambda a, b: np.full((2, 3), a)
    ),
    "copy": Example("3xi8 3xf32", "3xf32", "%r = linalg.copy ins(%a : A) outs(%b : B) -> R", lambda a, b: a),
    "transpose": Example(
        "2x3x4xi16 3x4x2xi16",
        "3x4x2xi16",
        "%r = linalg.transpose ins(%a : A) outs(%b : B) permutation = [1, 2, 0] {note}",
        lambda a, b: a.transpose(1, 2, 0),
    ),
    "broadcast": Example(
        "3xf32 2x3x4xf32",
        "2x3x4xf32",
        "%r = linalg.broadcast ins(%a : A) outs(%b : B) dimensions = [0, 2]",
        lambda a, b: np.tile(a[:, None], (2, 1, 4)),
    ),
    "sum": Example(
        "2x3x4xf32 3xf32",
        "3xf32",
        "%r = linalg.reduce { arith.addf } ins(%a : A) outs(%b : B) dimensions = [0, 2]",
        lambda a, b: b + a.sum((0, 2)),
    ),
    "short reduction has the output on the left": Example(
        "5xf32 tensor<f32>",
        "tensor<f32>",
        "%r = linalg.reduce { arith.subf {fastmath = #arith.fastmath<nnan>} } "
        "ins(%a : A) outs(%b : B) dimensions = [0]",
        lambda a, b: b - a.sum(),
    ),
    "reduction runs in order": Example(
        "2x3xi32 2xi32",
        "2xi32",
        """%r = linalg.reduce ins(%a : A) outs(%b : B) dimensions = [1] (%x: i32, %t: i32) {
          %twice = arith.addi %t, %t : i32
          %s = arith.addi %twice, %x : i32
          linalg.yield %s : i32
        }""",
        lambda a, b: 8 * b + a @ [4, 2, 1],
    ),
    "short map": Example(
        "2x3xf32 2x3xf32",
        "2x3xf32",
        "%r = linalg.map { arith.subf } ins(%a, %b : A, B) outs(%a : A)",
        lambda a, b: a - b,
    ),
    "map leaves its output operand alone": Example(
        "4xf32 f32",
        "4xf32",
        """%m = linalg.map ins(%a : A) outs(%a : A) (%x: f32, %unused: f32) {
          %e = math.exp %x : f32
          %y = arith.mulf %e, %b : f32
          linalg.yield %y : f32
        }
        %r = arith.addf %m, %a : A""",
        lambda a, b: np.exp(a) * b + a,
    ),
    "relu with a bias": Example(
        "2x3xf32 3xf32",
        "2x3xf32",
        f"""%r = {generic("i, j", "i, j|j|i, j", "pp")} ins(%a, %b : A, B) outs(%a : A) attrs = {{note}} {{
        ^bb0(%x: f32, %bias: f32, %unused: f32):
          %zero = arith.constant 0.0 : f32
          %s = arith.addf %x, %bias : f32
          %above = arith.cmpf ugt, %s, %zero : f32
          %y = arith.select %above, %s, %zero : f32
          linalg.yield %y : f32
        }} -> R""",
        lambda a, b: np.maximum(a + b, 0),
    ),
    "squared distances": Example(
        "2x5xi32 3x5xi32 2x3xi32",
        "2x3xi32",
        f"""%r = {generic("i, j, k", "i, k|j, k|i, j", "ppr")} ins(%a, %b : A, B) outs(%c : C) {{
        ^bb0(%x: i32, %y: i32, %t: i32):
          %d = arith.subi %x, %y : i32
          %square = arith.muli %d, %d : i32
          %s = arith.addi %square, %t : i32
          linalg.yield %s : i32
        }} -> R""",
        lambda a, b, c: c + ((a[:, None] - b) ** 2).sum(2),
    ),
    "sum of what no loop changes": Example(
        "2x5xi32 i32 2xi32",
        "2xi32",
        f"""%r = {generic("i, k", "i, k|i", "pr")} ins(%a : A) outs(%c : C) {{
        ^bb0(%x: i32, %t: i32):
          %s = arith.addi %t, %b : i32
          linalg.yield %s : i32
        }} -> R""",
        lambda a, b, c: c + 5 * b,
    ),
    "overlapping outputs": Example(
        "4xi32 3xi32 6xi32",
        "6xi32",
        f"""%r = {generic("i, j", "i|j|i + j", "rr")} ins(%a, %b : A, B) outs(%c : C) {{
        ^bb0(%x: i32, %y: i32, %t: i32):
          %p = arith.muli %x, %y : i32
          %s = arith.addi %t, %p : i32
          linalg.yield %s : i32
        }} -> R""",
        lambda a, b, c: c + np.convolve(a, b),
    ),
    "argmax": Example(
        "3x6xf32",
        "3xindex",
        f"""%low = arith.constant dense<-9.0> : tensor<3xf32>
        %none = tensor.empty() : R
        %top, %r = {generic("i, j", "i, j|i|i", "pr")} ins(%a : A) outs(%low, %none : tensor<3xf32>, R) {{
        ^bb0(%x: f32, %best: f32, %at: index):
          %j = linalg.index 1 : index
          %better = arith.cmpf ogt, %x, %best : f32
          %most = arith.select %better, %x, %best : f32
          %where = arith.select %better, %j, %at : index
          linalg.yield %most, %where : f32, index
        }} -> (tensor<3xf32>, R)""",
        lambda a: a.argmax(1),
    ),
    "look-up in the body": Example(
        "30x20xf32 20x30xf32",
        "20x30xf32",
        f"""%r = {generic("i, j", "i, j", "pp")} outs(%b : B) {{
        ^bb0(%t: f32):
          %i = linalg.index 0 : index
          %j = linalg.index 1 : index
          %x = tensor.extract %a[%j, %i] : A
          %s = arith.subf %x, %t : f32
          linalg.yield %s : f32
        }} -> R""",
        lambda a, b: a.T - b,
    ),
    "memory": Example(
        "memref<2x3xi32> memref<3xi32> memref<2xi32>",
        "memref<2xi32>",
        """%r = memref.alloc() : R
        linalg.copy ins(%c : C) outs(%r : R)
        linalg.matvec ins(%a, %b : A, B) outs(%r : R)""",
        lambda a, b, c: c + a @ b,
    ),
    "pad": Example(
        "2x3xf32 f32 index",
        "tensor<?x6xf32>",
        """%r = tensor.pad %a nofold low[%c, 1] high[0, 2] {
        ^bb0(%i: index, %j: index):
          tensor.yield %b : f32
        } {note} : A to R""",
        lambda a, b, c: np.pad(a, [(c, 0), (1, 2)], constant_values=b),
    ),
    "pad runs its body only on the border": Example(
        "2xindex",
        "5xindex",
        """%r = tensor.pad %a low[0] high[3] {
        ^bb0(%i: index):
          %twelve = arith.constant 12 : index
          %q = arith.divui %twelve, %i : index
          tensor.yield %q : index
        } : A to R""",
        lambda a: [*a, 6, 4, 3],
    ),
    "generate": Example(
        "index",
        "tensor<?x3xi8>",
        """%r = tensor.generate %a {
        ^bb0(%i: index, %j: index):
          %d = arith.subi %i, %j : index
          %x = arith.index_cast %d : index to i8
          tensor.yield %x : i8
        } : R""",
        lambda a: np.arange(a)[:, None] - np.arange(3),
    ),
}


@pytest.mark.parametrize("name", EXAMPLES)
def test_results_agree_with_numpy(name):
    module = parse(EXAMPLES[name].text())
    for seed in range(3):
        outcome = run(module, seed=seed)
        expected = np.asarray(EXAMPLES[name].formula(*outcome.arguments), float)
        assert outcome.results[0].shape == expected.shape
        np.testing.assert_allclose(outcome.results[0].astype(float), expected, rtol=1e-6, atol=1e-5)


@needs_heir
def test_both_forms_round_trip_through_heir():
    text = "".join(example.text().replace("@f(", f"@f{n}(") for n, example in enumerate(EXAMPLES.values()))
    expected = heir_opt(text, "--mlir-print-op-generic")
    for written in (text, expected, heir_opt(text)):
        module = parse(written)
        assert '"linalg.' not in str(module) and '"tensor.' not in str(module)
        for generic_form in (False, True):
            assert heir_opt(print_module(module, generic_form), "--mlir-print-op-generic") == expected


@needs_heir
@pytest.mark.parametrize("name", [name for name in EXAMPLES if "conv" in name or "pooling" in name or "mat" in name])
def test_named_ops_compute_what_their_generic_form_does(name):
    module = parse(EXAMPLES[name].text())
    printed = heir_opt(EXAMPLES[name].text(), "--mlir-print-op-generic")
    assert np.array_equal(run(parse(printed)).results[0], run(module).results[0])


def test_a_named_op_with_another_body_keeps_it():
    text = print_module(parse(EXAMPLES["matvec"].text()), generic=True).replace("arith.addi", "arith.subi")
    outcome = run(parse(str(parse(text))))
    a, b, c = outcome.arguments
    assert outcome.results[0].tolist() == (c - a @ b).tolist()


def test_random_arguments_lie_in_the_domain_of_a_generic():
    text = EXAMPLES["relu with a bias"].text().replace("{note}", "{domain_lower = 3.0 : f64, domain_upper = 4.0 : f64}")
    assert all(((drawn >= 3) & (drawn <= 4)).all() for drawn in run(parse(text)).arguments)


@pytest.mark.parametrize(
    ("name", "old", "new", "cause"),
    [
        ("matmul", "5x2xf32", "4x2xf32", "both size 5 and size 4"),
        ("matmul", "5x2xf32", "5xf32", "ranks [2, 2, 2], but has operands of ranks [2, 1, 2]"),
        ("conv_1d", "7xf32", "6xf32", "index 6 is out of range"),
        ("transpose", "[1, 2, 0]", "[1, 1, 0]", "not different dimensions"),
        ("argmax", "index 1", "index 2", "must name a loop"),
        ("overlapping outputs", "-> (j)", "-> (j * 2)", "takes its size from no operand"),
        ("overlapping outputs", "i + j", "i - j", "index -1 is out of range"),
        ("generate", "arith.subi", "arith.divsi", "arith.divsi divides by zero"),
        ("pad", "high[0, 2]", "high[0, -2]", "cannot be padded by -2"),
        ("pad", "high[0, 2]", "high[0, 1]", "is not a tensor<?x6xf32>"),
        ("generate", "yield %x : i8", "yield %d : index", "where i8 is expected"),
    ],
)
def test_bad_input_is_named_with_its_line(name, old, new, cause):
    with pytest.raises(HeirlogError, match=rf"^bad.mlir:\d+:\d+: error: .*{re.escape(cause)}"):
        run(parse(EXAMPLES[name].text().replace(old, new), "bad.mlir"))


@needs_seal
def test_seal_refuses_a_body_that_reads_a_ciphertext():
    from heirlog.backends.seal import run_encrypted

    with pytest.raises(HeirlogError, match=r"SEAL cannot run tensor\.pad on a ciphertext"):
        run_encrypted(parse(EXAMPLES["pad"].text().replace("%b: f32", "%b: f32 {secret.secret}")))
