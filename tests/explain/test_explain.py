"""`heirlog explain`, and the rules of depth and causes behind it."""

import shutil
from math import inf
from xml.etree import ElementTree

import pytest
from programs import random_program
from snippets import function, loop
from support import CASES, ROOT, case, cli

from heirlog.analysis.relations import Analysis
from heirlog.driver.pipeline import optimise
from heirlog.explain.depth import depths
from heirlog.ir.syntax.reader import parse
from heirlog.support.options import Options

OPTIONS = Options(engine="clingo")
needs_dot = pytest.mark.skipif(not shutil.which("dot"), reason="Graphviz is not on PATH")


def explain(text, *arguments):
    result = cli("explain", "-", "--engine", "clingo", *arguments, input=text)
    assert result.exit_code == 0, result.stderr
    return result.stdout.replace("<stdin>:", "")


def placed(name):
    return str(optimise(case(name), Options(passes=("place",), engine="clingo")).module)


def depth_by_name(module, count_plain=True):
    return {value.name: depth for value, depth in depths(Analysis(module, OPTIONS), count_plain).items()}


def test_depth_follows_the_trip_count():
    found = depth_by_name(case("depth_loop_quadratic_map"))
    assert (found["%z"], found["%zz"], found["%out"]) == (4, 5, 5)


SQUARING = "%q = mul %a, %a; affine.yield %q"
INNER = "%in = affine.for %j = 0 to 7 iter_args(%b = %a) -> T {; %q = mul %b, %y; affine.yield %q; }; affine.yield %in"
SWAP = "%t:2 = affine.for %i = 0 to {} iter_args(%a = %x, %b = %y) -> (T, T) {{; {}; }}; %r = add %t#0, %t#0"


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        (loop("%x", SQUARING, 0), 0),
        (loop("%x", SQUARING, 1), 1),
        (loop("%x", SQUARING, 500_000_000), 500_000_000),
        (loop("%x", SQUARING, "%n"), inf),
        (loop("%x", "%q = mul %x, %y; %s = add %a, %q; affine.yield %s", "%n"), 1),
        (loop("%x", INNER, 100_000_000), 700_000_000),
        (SWAP.format(5, "%q = mul %b, %x; affine.yield %q, %a"), 3),
        (SWAP.format(6, "%q = mul %b, %x; affine.yield %q, %a"), 3),
        (SWAP.format("%n", "%q = mul %b, %b; %u = mul %x, %y; affine.yield %q, %u"), 2),
        ("%s = func.call @g(%x) : (T) -> T; %r = func.call @g(%s) : (T) -> T", 2),
        ("%r = func.call @again(%x) : (T) -> T", inf),
    ],
)
def test_depth(body, expected):
    others = "func.func @g(%v: T) -> T {; %w = mul %v, %v; return %w; };"
    others += "func.func @again(%c: T) -> T {; %d = mul %c, %c; %e = func.call @again(%d) : (T) -> T;"
    others += "%o = add %e, %c; return %o; }"
    assert depth_by_name(parse(function(f"{body}; return %r", others=others), "t"))["%r"] == expected


def test_the_depth_of_a_loop_is_that_of_its_unrolling():
    def returned(module):
        return depths(Analysis(module, OPTIONS), True)[module.functions()[0].regions[0].ops[-1].operands[0]]

    seen = set()
    for seed in range(20):
        module = parse(random_program(seed, 10, control=("affine.for",), relinearize="none"), "t")
        seen.add(returned(module))
        assert returned(module) == returned(optimise(module, Options(passes=("unroll",), engine="clingo")).module), seed
    assert len(seen) > 4


def test_each_relinearization_has_its_runs_products_and_forcing_op():
    assert explain(placed("relin_loop_product_and_sum")).splitlines() == [
        "9:7: %p_lin relinearizes %p",
        "  runs 6 times",
        "  serves 1 product: %p (line 8)",
        "  forced by arith.muli (line 8), which needs %prod at degree 1; %prod takes its degree from %p_lin",
        "15:5: %r_1_lin relinearizes %r#1",
        "  runs 1 time",
        "  serves 2 products: %first (line 6), %term (line 11)",
        "  forced by func.return (line 18), which needs %out#1 at degree 1; %out#1 takes its degree from %r_1_lin",
        "2 relinearizations in the text, 7 executed, for 13 executed products of ciphertexts",
        "@product_and_sum has multiplicative depth 6",
    ]


def test_a_linear_term_forces_only_with_equal_degrees():
    text = function("%q = mul %x, %y; %k = relin %q; %s = add %k, %x; %idle = relin %y; return %s")
    assert "forced by arith.addi (line 4), which needs %k at the degree of the linear %x" in explain(text)
    assert "forced by func.return (line 6), which needs %s" in explain(text, "--mixed-degree")
    assert "serves no product: %y already has degree 1\n  forced by nothing" in explain(text)


def test_an_assumed_trip_count_is_stated():
    text = function(loop("%x", "%q = mul %a, %a; %k = relin %q; affine.yield %k", "%n") + "; return %r")
    assert {"  runs 9 times", "2:1: assumed 9 trips of this affine.for"} < {
        *explain(text, "--assumed-trips", 9).split("\n")
    }


def test_a_value_has_a_chain_for_each_of_its_properties():
    text = function(
        "%c = mul %x, %p @2; %l = modreduce %c @1; %q = mul %l, %l @1/3; %s = add %q, %q @1/3; return %x", 2
    )
    assert explain(text, "%s").splitlines()[2:] == [
        "secret",
        "  5:1: %s is computed from %q by arith.addi",
        "  4:1: %q is computed from %l by arith.muli",
        "  3:1: %l is computed from %c by mgmt.modreduce",
        "  2:1: %c is computed from %x by arith.muli",
        "  1:1: %x is marked secret.secret",
        "degree 2",
        "  5:1: %s inherits its degree from %q",
        "  4:1: %q multiplies the ciphertexts %l and %l",
        "level 1",
        "  3:1: %l takes %c from 2 to 1, by mgmt.modreduce",
        "  1:1: %x starts at level 2, as annotated",
        "depth 2 (1 without products by plaintexts)",
        "  4:1: %q multiplies ciphertexts: %l and %l",
        "  2:1: %c multiplies a ciphertext and a plaintext: %x and %p",
    ]


def test_secretness_through_control_and_its_absence_are_explained():
    text = (CASES / "secretness_control_dependence.mlir").read_text()
    assert "%fee depends on which path runs, and %minor decides that" in explain(text, "%fee")
    assert "public: it depends on no secret\n  8:3: %adult comes from arith.constant" in explain(text, "adult")
    counter = explain((CASES / "relin_while_sum.mlir").read_text(), "%r#1")
    assert "public" in counter and "%n is an argument with neither" in counter


def test_a_name_may_stand_for_several_values():
    text = function("%s = mul %x, %y; return %x", others="func.func @g(%v: T) -> T {; %s = add %v, %v; return %s; }")
    both = explain(text, "%s")
    assert "in @f" in both and "in @g" in both and "choose with --line" in both
    assert "in @f" not in explain(text, "%s", "--line", 6)
    assert explain(placed("relin_loop_product_and_sum"), "%r").count("a result of affine.for") == 3
    missing = cli("explain", "-", "%flg", input=text)
    assert missing.exit_code == 1 and "did you mean: %flag" in missing.stderr
    assert "try line 2, 6" in cli("explain", "-", "%s", "--line", 3, input=text).stderr


def test_the_graph_has_boxes_colours_and_marks():
    dot = explain(placed("relin_loop_product_and_sum"), "--graph", "-")
    nodes = {line.split('"')[1].split("\\n")[0]: line for line in dot.splitlines() if "tooltip" in line}
    assert dot.count("subgraph cluster_") == 3 and 'label="affine.for, 6 trips"' in dot
    assert {name for name, line in nodes.items() if "#ffc27a" in line} == {
        "%first",
        "%p",
        "%sum",
        "%term",
        "%s",
        "%r#1",
    }
    assert {name for name, line in nodes.items() if "hexagon" in line} == {"%p_lin", "%r_1_lin"}
    assert dot.count("style=dashed") == 3
    assert '"%p\\n' not in explain(placed("relin_loop_product_and_sum"), "%w", "--graph", "-")


def test_the_picture_in_the_docs_shows_what_opt_does():
    dot = explain(placed("relin_loop_product_and_sum"), "--graph", "-")
    drawn = {text.text for text in ElementTree.parse(ROOT / "docs" / "graph.svg").findall(".//{*}text")}
    assert {text for text in drawn if text[0] == "%"} == {
        line.split('"')[1].split("\\n")[0] for line in dot.splitlines() if "tooltip" in line
    }


@needs_dot
def test_odd_names_stay_text_in_svg(tmp_path):
    text = function("return %x").replace("@f", r'@"a\22]; \\N &lt;é"')
    explain(text, "--graph", tmp_path / "g.svg")
    assert '@a"]; \\N &lt;é' in {text.text for text in ElementTree.parse(tmp_path / "g.svg").findall(".//{*}text")}


def test_svg_without_graphviz_is_refused_and_dot_is_not(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    refused = cli("explain", "-", "--graph", tmp_path / "g.svg", input=function("return %x"))
    assert refused.exit_code == 1 and "install Graphviz" in refused.stderr and not (tmp_path / "g.svg").exists()
    explain(function("return %x"), "--graph", tmp_path / "g.dot")
    assert (tmp_path / "g.dot").read_text().startswith("digraph")
    assert cli("explain", "-", "--graph", tmp_path / "g.png").exit_code == 2


def test_the_noise_budget_is_shown_once_parameters_are_known():
    text = function("%q = mul %x, %y; %k = relin %q; return %k")
    flags = "--ring-size", 8192, "--plaintext-modulus", 65537, "--prime-bits", "60,60"
    fresh, product = (float(explain(text, name, *flags).split()[-2]) for name in ("%x", "%k"))
    assert 0 < product < fresh < 120
    assert f"least noise budget left: {product} bits" in explain(text, *flags)
    assert "noise" not in explain(text)


def test_the_degree_of_an_unmodeled_result_is_presumed():
    text = function('%q = "my.mul"(%x, %y) : (T, T) -> T; %l = relin %q; return %l')
    assert "%q comes from an op that is not modeled" in explain(text)
    assert "degree 2\n  2:1: %q comes from my.mul, which is not modeled" in explain(text, "%q")
