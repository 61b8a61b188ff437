import re

import numpy as np
import pytest
from support import ROOT, case, cli, corpus, needs_corpus

import heirlog
from benchmarks.linear import dense_map
from benchmarks.maps import map_program
from heirlog.passes.linear import graph, linear

SECRETS = "%x: T {secret.secret}, %y: T {secret.secret}"


def function(*lines, slots=16, element="f32", arguments=SECRETS):
    """`rot %x 3` is a rotation, `const N` a constant, and `add`, `sub` and `mul` are arithmetic."""
    written = []
    for number, line in enumerate(lines):
        result, name, rest = re.fullmatch(r"(%\w+) = (\S+) (.*)", line).groups()
        if name == "rot":
            value, shift = rest.split()
            written.append(f"%k{number} = arith.constant {shift} : index")
            line = f"{result} = tensor_ext.rotate {value}, %k{number} : T, index"
        elif name == "const":
            line = f"{result} = arith.constant dense<{rest}> : T"
        elif name in ("add", "sub", "mul"):
            line = f"{result} = arith.{name}{element[0]} {rest} : T"
        written.append(line)
    text = "\n".join([f"func.func @f({arguments}) -> T {{", *written, f"return {result} : T", "}"])
    return heirlog.parse(re.sub(r"\bT\b", f"tensor<{slots}x{element}>", text))


def window(shifts, **shape):
    lines = [f"%s0 = rot %x {shifts[0]}"]
    for number, shift in enumerate(shifts[1:], 1):
        lines += [f"%r{number} = rot %x {shift}", f"%s{number} = add %s{number - 1}, %r{number}"]
    return function(*lines, **shape)


def optimised(module, scheme="ckks", **options):
    """The report, of a program that runs as the given one does."""
    result = heirlog.optimise(module, heirlog.Options(scheme=scheme, engine="clingo", **options))
    before, after = (heirlog.run(each, heirlog.Options(engine="clingo")) for each in (module, result.module))
    for wanted, found in zip(before["results"], after["results"], strict=True):
        assert np.allclose(found, wanted, atol=1e-4 * max(1, np.abs(wanted).max()), rtol=0)
    assert after["counts"]["rotations"] == result.report["after"]["rotations"]
    assert not [warning for warning in result.warnings if "linear" in warning.message]
    return result.report


def test_the_sum_of_all_shifts_takes_four_rotations_and_four_keys():
    report = optimised(case("linear_all_shifts"))
    assert (report["after"]["rotations"], report["rotation_keys"]["shifts"]) == (4, [1, 2, 4, 8])
    assert report["linear"]["validation"] == "proved"


def test_a_product_by_plus_or_minus_one_uses_no_level():
    module = case("level_product_by_plus_minus_one")
    result = heirlog.optimise(module, heirlog.Options(scheme="ckks", engine="clingo"))
    after = result.report["after"]
    assert (result.report["manage"]["levels"], after["modreduces"], after["plain_products"]) == (1, 1, 0)
    assert heirlog.run(result.module, arguments=[2, 3])["results"] == [-6]


@pytest.mark.parametrize(
    ("shifts", "rotations"),
    [([16 * row + column for row in (-1, 0, 1) for column in (-1, 0, 1)], 4), (range(9), 4), ([1, 2, 7], 3)],
    ids=["box", "run", "scatter"],
)
def test_a_window_is_factored_where_it_can_be(shifts, rotations):
    assert optimised(window(shifts, slots=256, element="i16"), "bgv")["after"]["rotations"] == rotations


def test_a_dense_map_takes_baby_and_giant_steps():
    report = optimised(heirlog.parse(dense_map(64)))
    assert report["before"]["rotations"] == 64 and report["after"]["rotations"] <= 2 * 8


MASK = str([float(index % 3 == 0) / 2 for index in range(16)])
LEVELS = {
    "two factors across a rotation": (1, f"%m = const {MASK}", "%a = mul %x, %m", "%b = rot %a 1", "%r = mul %b, %m"),
    "a small whole factor": (0, "%c = const 3.0", "%r = mul %x, %c"),
    "any other factor": (1, "%c = const 2.5", "%r = mul %x, %c"),
    "a factor of zero": (0, "%c = const 0.0", "%a = mul %x, %c", "%r = add %a, %y"),
    "four secret factors": (2, "%a = mul %x, %y", "%b = mul %a, %x", "%r = mul %b, %y"),
    "a factor joins the shallowest": (2, "%c = const 0.3", "%a = mul %x, %y", "%b = mul %a, %x", "%r = mul %b, %c"),
    "a scaling beside a map": (
        *(1, f"%m = const {MASK}", "%c = const 0.3", "%t = rot %x 2", "%a = mul %t, %m", "%b = mul %x, %c"),
        *("%s = add %a, %b", "%r = mul %s, %c"),
    ),
}


@pytest.mark.parametrize("name", LEVELS)
def test_no_level_is_spent_for_nothing(name):
    levels, *lines = LEVELS[name]
    assert optimised(function(*lines))["manage"]["levels"] == levels


def test_a_scaling_goes_into_the_series_before_it():
    series = "%p = kernel.eval_chebyshev %x <coefficients = [0.5, 0.25, 0.5, 0.125]> : T -> T"
    report = optimised(function(series, "%c = const 0.3", "%r = mul %p, %c"))
    assert (report["manage"]["levels"], report["linear"]["scalings"]) == (2, 1)


@pytest.mark.parametrize(("second", "rotations"), [(3, 1), (5, 2)])
def test_equal_rotations_sink_through_a_product_or_a_sum(second, rotations):
    for name in ("mul", "add"):
        module = function("%a = rot %x 3", f"%b = rot %y {second}", f"%r = {name} %a, %b")
        assert optimised(module)["after"]["rotations"] == rotations


FILTER = """func.func @f(%x: T {secret.secret}, %w: tensor<16xf32>) -> T {
  %one = arith.constant 1 : index
  %sum = affine.for %i = 0 to 16 iter_args(%acc = %x) -> T {
    %turned = tensor_ext.rotate %x, %i : T, index
    %again = tensor_ext.rotate %turned, %one : T, index
    %tap = tensor.extract %w[%i] : tensor<16xf32>
    %size = math.absf %tap : f32
    %weight = tensor.splat WEIGHT : T
    %term = arith.mulf %again, %weight : T
    %next = arith.addf %acc, %term : T
    affine.yield %next : T
  }
  return %sum : T
}""".replace(" T", " tensor<32xf32>")


@pytest.mark.parametrize(("weight", "most"), [("%tap", 8), ("%size", 32)])
def test_a_filter_is_a_map_and_a_loop_that_cannot_be_read_keeps_its_counter(weight, most):
    assert optimised(heirlog.parse(FILTER.replace("WEIGHT", weight)), check=False)["after"]["rotations"] <= most


def test_a_rotation_that_ends_one_map_and_starts_another():
    lines = ["%c = const 2.0", "%m = mul %x, %c", "%a = rot %m 1", "%b = rot %a 7", "%r = mul %a, %b"]
    assert optimised(function(*lines))["after"]["plain_products"] == 0


@pytest.mark.parametrize("last", [["%r = mul %a, %c"], ["%b = mul %y, %c", "%r = mul %a, %b"]])
def test_small_factors_are_not_folded_into_one_that_encodes_badly(last):
    for factor, products in (("0.001", 2), ("0.1", 1)):
        report = optimised(function(f"%c = const {factor}", "%a = mul %x, %c", *last))
        assert report["after"]["plain_products"] == products


def test_a_limit_on_keys_needs_the_pass():
    options = heirlog.Options(passes=("place",), max_rotation_keys=1, engine="clingo")
    assert "--max-rotation-keys has no effect" in heirlog.optimise(window([1, 2]), options).warnings[0].message


@pytest.mark.parametrize("most_ops_to_prove", [5000, 0])
def test_a_rewrite_that_is_refuted_is_undone(most_ops_to_prove, monkeypatch):
    monkeypatch.setattr(linear, "_MOST_OPS_TO_PROVE", most_ops_to_prove)
    rotate = graph.Graph.rotate
    monkeypatch.setattr(graph.Graph, "rotate", lambda self, node, shift: rotate(self, node, shift + (shift == 4)))
    module = window(range(8))
    result = heirlog.optimise(module, heirlog.Options(passes=("linear",), engine="clingo"))
    assert str(result.module) == str(module) and "left as it was" in result.warnings[0].message


@pytest.mark.parametrize("limit", [1, 2, 4])
def test_fewer_keys_cost_more_rotations(limit):
    report = optimised(window([1, 3, 10, 23, 41], slots=64), max_rotation_keys=limit)
    assert len(report["rotation_keys"]["shifts"]) <= limit and report["after"]["rotations"] >= 5


def test_a_limit_on_keys_that_cannot_be_kept_is_refused_with_the_line():
    unknown = function("%r = tensor_ext.rotate %x, %n : T, index", arguments=f"{SECRETS}, %n: index")
    assert optimised(unknown)["rotation_keys"] == {"shifts": [], "bytes": 0, "unlisted_lines": [2]}
    with pytest.raises(heirlog.HeirlogError, match=r":2:1: error: the shifts of this rotation are not known"):
        optimised(unknown, max_rotation_keys=4)
    with pytest.raises(heirlog.HeirlogError, match="give --max-rotation-keys 1 or more"):
        optimised(window([0, 1]), max_rotation_keys=0)


@needs_corpus
def test_the_keys_inside_a_kernel_are_listed_by_the_report_and_by_the_example_rules():
    name = "matvec_8x4.ckks.mlir"
    listed = heirlog.optimise(corpus(name), heirlog.Options(passes=("place",), engine="clingo")).report["rotation_keys"]
    rules = heirlog.Options(rules=[ROOT / "examples" / "rotation_keys.dl"], engine="clingo")
    assert "kernel.linear_transform" in str(corpus(name)) and listed["bytes"] > 0
    assert [shift for (shift,) in heirlog.derive(corpus(name), "rotation_key", rules)] == listed["shifts"] != []


@needs_corpus
def test_heirs_box_blur_takes_four_rotations():
    assert optimised(corpus("box_blur_16x16.bgv.unrolled.mlir"), "bgv")["after"]["rotations"] == 4


@pytest.mark.parametrize("seed", range(12))
def test_random_maps_give_the_same_results(seed):
    program = map_program(seed)
    report = optimised(heirlog.parse(program.text), program.scheme, passes=("linear",))
    assert report["after"]["rotations"] <= report["before"]["rotations"]


def test_the_profile_gives_the_dearest_line_first():
    text = str(heirlog.optimise(window(range(4)), heirlog.Options(scheme="ckks", engine="clingo")).module)
    rows = [
        line.split() for line in cli("explain", "-", "--profile", "--engine=clingo", input=text).stdout.splitlines()
    ]
    kinds, lines = (rows[rows.index([*more, "op", "level", "runs", "time", "share"]) + 1 :] for more in ([], ["line"]))
    assert [row[:3] for row in kinds[:2]] == [["rotate", "0", "2"], ["add", "0", "2"]]
    assert "tensor_ext.rotate" in text.splitlines()[int(lines[0][0]) - 1]
