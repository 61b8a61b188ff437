"""Convolutions and elementwise ops of linalg: NumPy says what they give, and heir-opt how they are written."""

import math
import re

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from support import heir_opt, needs_heir
from test_pack import assert_gives, drawn, packed

from heirlog import HeirlogError, parse
from heirlog.ir.linalg_kinds import KINDS
from heirlog.ir.syntax.printer import print_module
from heirlog.running.interpreter.machine import Machine

# A capital is a tap of the window along that axis.
CONVOLUTIONS = {
    "conv_3d": "dhw,DHW->dhw",
    "conv_2d_ngchw_fgchw": "ngchw,fgcHW->ngfhw",
    "conv_2d_ngchw_gfchw": "ngchw,gfcHW->ngfhw",
    "conv_2d_nhwgc_gfhwc": "nhwgc,gfHWc->nhwgf",
    "conv_3d_ncdhw_fcdhw": "ncdhw,fcDHW->nfdhw",
    "conv_3d_ndhwc_dhwcf": "ndhwc,DHWcf->ndhwf",
    "depthwise_conv_1d_nwc_wcm": "nwc,Wcm->nwcm",
    "depthwise_conv_2d_nhwc_hwcm": "nhwc,HWcm->nhwcm",
    "depthwise_conv_3d_ncdhw_cdhw": "ncdhw,cDHW->ncdhw",
    "depthwise_conv_3d_ndhwc_dhwc": "ndhwc,DHWc->ndhwc",
    "depthwise_conv_3d_ndhwc_dhwcm": "ndhwc,DHWcm->ndhwcm",
}
SIZES = {"n": 1, "g": 2, "c": 2, "f": 3, "m": 3, "d": 3, "h": 4, "w": 5, "D": 2, "H": 2, "W": 2}
STRIDES, DILATIONS = {"d": 1, "h": 2, "w": 1}, {"d": 1, "h": 1, "w": 3}
FLOATS = {
    **{name: getattr(np, name, None) for name in KINDS if KINDS[name].inputs == 1},
    **{f"a{name}": getattr(np, f"arc{name}") for name in ("cos", "cosh", "sin", "sinh", "tan", "tanh")},
    "negf": np.negative,
    "rsqrt": lambda x: x**-0.5,
    "erf": np.vectorize(math.erf),
    "powf": np.power,
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "select": np.where,
    "max_signed": np.maximum,
    "min_signed": np.minimum,
}
INTEGERS = {
    **{name: FLOATS[name] for name in ("add", "sub", "mul", "max_signed", "min_signed")},
    "div": lambda a, b: np.trunc(a / b),
    "div_unsigned": lambda a, b: (a.view("u1") // b.view("u1")).view("i1"),
    "max_unsigned": lambda a, b: np.maximum(a.view("u1"), b.view("u1")).view("i1"),
    "min_unsigned": lambda a, b: np.minimum(a.view("u1"), b.view("u1")).view("i1"),
}


def example(head, inputs, expected):
    """The text, its arguments and its result. The output starts as 0."""
    arrays, names = [*inputs, np.zeros(expected.shape, inputs[-1].dtype)], [f"%a{n}" for n in range(len(inputs) + 1)]
    elements = {"f": "f64", "i": "i8", "b": "i1"}
    *ins, out = [f"tensor<{'x'.join([*map(str, each.shape), elements[each.dtype.kind]])}>" for each in arrays]
    listed = ", ".join(
        f"{name}: {type}" for name, type in zip(names, [ins[0] + " {secret.secret}", *ins[1:], out], strict=True)
    )
    op = f"linalg.{head} ins({', '.join(names[:-1])} : {', '.join(ins)}) outs({names[-1]} : {out}) -> {out}"
    return f"func.func @f({listed}) -> {out} {{\n%r = {op}\nreturn %r : {out}\n}}\n", arrays, expected


def convolution(name):
    image, filter, result = re.split(",|->", CONVOLUTIONS[name])
    x, w = drawn(*([SIZES[axis] for axis in axes] for axes in (image, filter)))
    axes, windows, plain = [axis for axis in image if axis in STRIDES], x, name == "conv_3d"
    for axis in axes:
        stride, dilation = (1, 1) if plain else (STRIDES[axis], DILATIONS[axis])
        windows = sliding_window_view(windows, dilation + 1, at := image.index(axis))[..., ::dilation]
        windows = windows.take(range(0, windows.shape[at], stride), at)
    settings = ", ".join(
        f"{key} = dense<{[table[axis] for axis in axes]}> : vector<{len(axes)}xi64>"
        for key, table in (("strides", STRIDES), ("dilations", DILATIONS))
    )
    expected = np.einsum(f"{image}{''.join(axes).upper()},{filter}->{result}", windows, w)
    return example(name if plain else f"{name} {{{settings}}}", [x, w], expected)


def elementwise(kind, formula, *inputs):
    inputs = inputs[-KINDS[kind].inputs :]
    inputs = [inputs[0] + 1] if kind == "acosh" else inputs
    return example(f"elementwise <{kind}>", inputs, formula(*inputs))


BITS, OTHER_BITS = np.array([True, False, True, False]), np.array([True, True, False, False])
X, Y = np.array([0.1, 0.9, 0.4, 0.7]), np.array([0.3, 0.2, 0.8, 0.6])
M, V = drawn((3, 2), 3)
MAPS = ", ".join(f"affine_map<(i, j) -> ({each})>" for each in ("j, i", "j", "i, j"))
EXAMPLES = {
    **{name: convolution(name) for name in CONVOLUTIONS},
    **{kind: elementwise(kind, formula, BITS, X, Y) for kind, formula in FLOATS.items()},
    **{f"{k} i8": elementwise(k, f, np.int8([-7, 9, 5]), np.int8([2, -4, 3])) for k, f in INTEGERS.items()},
    **{f"{kind} i1": elementwise(kind, FLOATS[kind], BITS, OTHER_BITS) for kind in ("add", "mul")},
    "maps": example(f"elementwise <sub> indexing_maps = [{MAPS}] {{note}}", [M, V], M.T - V),
}


@pytest.mark.parametrize("name", EXAMPLES)
def test_the_interpreter_agrees_with_numpy(name):
    text, arguments, expected = EXAMPLES[name]
    module = parse(text)
    given = [each.astype(np.int64) if each.dtype.kind != "f" else each for each in arguments]
    function = next(op for op in module.walk() if op.name == "func.func")
    np.testing.assert_allclose(np.asarray(Machine(module).run(function, given)[0], float), expected, atol=1e-12)


@pytest.mark.parametrize("name", [*CONVOLUTIONS, "add", "mul", "div", "square", "negf", "select", "sub i8", "maps"])
def test_packed_they_agree_with_numpy(name):
    text, arguments, expected = EXAMPLES[name]
    assert_gives(packed(text)[0], arguments, [expected])


@needs_heir
def test_both_forms_round_trip_through_heir():
    text = "".join(each[0].replace("@f(", f"@f{n}(") for n, each in enumerate(EXAMPLES.values()))
    expected = heir_opt(text, "--mlir-print-op-generic")
    assert heir_opt(print_module(parse(text), True), "--mlir-print-op-generic") == expected
    printed = str(parse(expected))
    assert '"linalg.' not in printed and heir_opt(printed, "--mlir-print-op-generic") == expected


@pytest.mark.parametrize(
    ("kind", "spelling"),
    [("sub", "sub"), ("max_signed", "max"), ("exp", "exp"), ("mul", "elementwise kind=#linalg.elementwise_kind<mul>")],
)
def test_other_spellings_are_read_as_elementwise(kind, spelling):
    text = EXAMPLES[kind][0]
    assert str(parse(text.replace(f"elementwise <{kind}>", spelling))) == str(parse(text))


def test_a_shorthand_in_generic_form_is_read_as_elementwise():
    module = parse(EXAMPLES["sub"][0])
    text = re.sub(r"<\{.*elementwise_kind.*\}>", "", print_module(module, True))
    assert "kind" not in text and str(parse(text.replace("linalg.elementwise", "linalg.sub"))) == str(module)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("<add>", "<plus>", "must be one of abs"),
        ("<add>", "<exp>", "takes 1 values"),
        ("add", "powf", "cannot make i8"),
    ],
)
def test_a_bad_elementwise_op_is_named_with_its_line(old, new, cause):
    with pytest.raises(HeirlogError, match=rf"^bad.mlir:2:\d+: error: .*{cause}"):
        parse(EXAMPLES["add i8"][0].replace(old, new), "bad.mlir")
