"""What products, kernels and bootstraps need of levels and scales."""

import pytest
from snippets import function, loop, marked, series
from support import CASES, case, cli, corpus, heir_opt, needs_corpus, needs_heir

from benchmarks.check_mutations import deletions_caught
from heirlog.analysis.relations import Analysis
from heirlog.driver.pipeline import optimise
from heirlog.ir.syntax.reader import parse
from heirlog.support.options import Options
from heirlog.validate.checks import check

OPTIONS = Options(engine="clingo")
CKKS, BGV, BFV, OPENFHE = "scheme.ckks", "scheme.bgv", "scheme.bfv", "backend.openfhe"
LEVEL_OPS = ("mgmt.modreduce", "mgmt.bootstrap")
PRODUCT = "%q = mul %x, %p"
LOWEST = "%m = level_reduce_min %x"
IDENTITY = "func.func private @g(%v: T) -> T {; return %v; }"


def verdict(text):
    return check(Analysis(parse(text, "t.mlir"), OPTIONS), OPTIONS)


def found(body, level, *attributes, scale=None):
    outcome = verdict(marked(function(body, level, IDENTITY, scale), *attributes))
    assert (outcome.status == "holds") == (not outcome.diagnostics)
    return [f"{finding.code}:{finding.position.line}" for finding in outcome.diagnostics]


@pytest.mark.parametrize("body", [f"{PRODUCT}; return %q", "%q = mul %x, %y; %k = relin %q; return %k"])
@pytest.mark.parametrize(
    ("attributes", "faulty"),
    [([CKKS], True), ([CKKS, OPENFHE], True), ([BGV], True), ([BGV, OPENFHE], False), ([BFV], False), ([], False)],
)
def test_a_product_needs_a_level_where_it_is_rescaled(body, attributes, faulty):
    assert found(body, 0, *attributes) == ["product_level:2"] * faulty
    assert found(body, 1, *attributes) == found(body, None, *attributes) == []


def test_what_follows_from_a_product_at_level_0_is_not_reported_again():
    rest = "%s = add %q, %q; %t = mul %s, %p; %l = modreduce %t; return %l"
    assert found(f"{PRODUCT}; {rest}", 0, CKKS) == ["product_level:2"]
    assert found(f"{LOWEST}; %q = mul %m, %p; %l = modreduce %q; return %l", None, CKKS) == ["product_level:3"]


@pytest.mark.parametrize(
    ("body", "level", "expected"),
    [
        (f"{LOWEST}; %b = bootstrap %m; %s = add %b, %m; return %s", 3, ["unequal_levels:4"]),
        (f"{LOWEST}; %b = bootstrap %m; %s = add %b, %y; return %s", 3, []),
        (f"{LOWEST}; %b = bootstrap %m; %t = add %b, %b; %s = add %m, %t; return %s", None, ["unequal_levels:5"]),
        (f"{LOWEST}; %b = bootstrap %m; %l = level_reduce_min %b; %s = add %l, %m; return %s", None, []),
        (f"{LOWEST}; %b = bootstrap %m @2; return %b", 3, ["level_annotation:3"]),
        (f"{series('%k', '%x', 4)}; %s = add %k, %y; return %s", 3, ["unequal_levels:3"]),
        (f"{series('%k', '%x', 4)}; %l = level_reduce %y <levelToDrop = 2>; %s = add %k, %l; return %s", 3, []),
        (f"{series('%k', '%x', 4, '@2')}; return %k", 3, ["level_annotation:2"]),
        (f"{series('%k', '%x', 8, '@0')}; return %k", 3, []),
        (f"{series('%k', '%x', 9, '@0')}; %l = modreduce %k; return %l", 3, ["kernel_level:2"]),
        (f"{series('%k', '%x', 9)}; %s = add %k, %y; return %s", None, []),
        (f"{LOWEST}; {series('%k', '%m', 2)}; return %k", None, ["level_below_minimum:3"]),
    ],
)
def test_levels_after_bootstraps_and_kernels(body, level, expected):
    assert found(body, level, CKKS) == expected


def test_openfhe_uses_more_levels():
    quartic = f"{series('%k', '%x', 4)}; return %k"
    assert (found(quartic, 2, CKKS, OPENFHE), found(quartic, 3, CKKS, OPENFHE)) == (["kernel_level:2"], [])
    refresh = LOWEST + "; %b = bootstrap %m @{}; return %b"
    assert found(refresh.format(8), 30, CKKS, OPENFHE) == []
    assert found(refresh.format(30), 30, CKKS, OPENFHE) == ["level_annotation:3"]
    assert found(refresh.format(21), 21, CKKS, OPENFHE) == ["bootstrap_level:3"]
    override = "backend.config_override = {bootstrapLevelsConsumed = 1 : i32}"
    assert found(refresh.format(20), 21, CKKS, OPENFHE, override) == []


@needs_heir
@pytest.mark.parametrize("backend", ["backend.lattigo", OPENFHE])
def test_kernels_and_bootstraps_give_the_levels_that_heir_annotates(backend):
    sizes = [2, 3, 4, 5, 6, 7, 8, 9, 14, 15, 16, 17, 28, 29, 60, 61, 120, 121, 248, 249, 496, 497, 1008, 1009, 2033]
    kernels = "\n".join(series(f"%k{terms}", "%x", terms) for terms in sizes)
    text = f"""func.func @f(%s: !secret.secret<T>) -> !secret.secret<T> {{
      %g = secret.generic(%s: !secret.secret<T>) {{
      ^body(%x: T):
        {kernels}
        %l = mgmt.level_reduce %x <levelToDrop = 30> : T
        %b = mgmt.bootstrap %l : T
        secret.yield %b : T
      }} -> !secret.secret<T>
      return %g : !secret.secret<T>
    }}""".replace("<T>", "<f32>").replace(" T", " f32")
    annotated = heir_opt(marked(text, CKKS, backend), "--annotate-mgmt")
    assert annotated.count("eval_chebyshev") == len(sizes) and verdict(annotated).status == "holds"


UNRESCALED = [
    (f"{PRODUCT}; %t = mul %q, %p; return %t", ["unrescaled_operand:3"]),
    (f"{PRODUCT}; %s = add %x, %q; %t = mul %y, %s; %k = relin %t; return %k", ["unrescaled_operand:4"]),
    (f"{PRODUCT}; %l = modreduce %q; %t = mul %l, %p; return %t", []),
    (f"{PRODUCT}; %l = level_reduce %q; %t = mul %l, %p; return %t", ["unrescaled_operand:4"]),
    ("%q = adjust_scale %x <id = 0>; %t = mul %q, %p; return %t", ["unrescaled_operand:3"]),
    (f"{PRODUCT}; %m = level_reduce_min %q; %b = bootstrap %m; return %b", ["unrescaled_operand:4"]),
    (f"{PRODUCT}; %l = modreduce %q; %b = bootstrap %l; %t = mul %b, %p; return %t", []),
    (f"{PRODUCT}; {series('%k', '%q', 2)}; %t = mul %k, %p; return %t", ["unrescaled_operand:3"]),
    (f"{loop('%x', '%q = mul %a, %p; affine.yield %q')}; return %r", ["unrescaled_operand:3"]),
    (f"{PRODUCT}; %c = func.call @g(%q) : (T) -> T; %t = mul %c, %p; return %t", ["unrescaled_operand:4"]),
    (f"{PRODUCT}; %l = level_reduce %q <levelToDrop = 3>; return %l", ["unrescaled_result:4"]),
    (f"{PRODUCT}; %l = level_reduce %q <levelToDrop = 2>; return %l", []),
    (f"{PRODUCT}; %m = level_reduce_min %q; %c = func.call @g(%m) : (T) -> T; return %c", ["unrescaled_result:8"]),
    # HEIR mends these with a product by 1.
    (f"{PRODUCT}; %s = add %q, %y; %l = modreduce %s; return %l", []),
    ("%l = modreduce %x; return %l", []),
    (f"{loop('%x', '%q = mul %y, %p; %s = add %a, %q; affine.yield %s')}; %l = modreduce %r; return %l", []),
]


@pytest.mark.parametrize(("body", "expected"), UNRESCALED)
def test_only_ckks_products_must_be_rescaled(body, expected):
    assert found(body, 3, CKKS) == expected
    assert found(body, 3, BGV) == []


def test_a_program_that_has_no_levels_yet_needs_no_rescale():
    assert found(f"{PRODUCT}; %t = mul %q, %p; return %t", None, CKKS) == []


SQUARE = "%q = mul %x, %x @3/3~90; %k = relin %q @3~90"


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        (f"{SQUARE}; %s = add %k, %y @3~90; %t = add %s, %k @3~90; return %t", ["unequal_scales:4"]),
        (f"{SQUARE}; %s = add %k, %k @3~90; %l = modreduce %s @2~45; return %l", []),
        ("%q = mul %x, %x; %k = relin %q; %s = add %k, %y; return %s", ["unequal_scales:4"]),
        (f"{SQUARE}; %c = init %p @3~45; %s = add %k, %c @3~90; return %s", ["unequal_scales:5"]),
        (f"{SQUARE}; %c = init %p @3~90; %s = add %k, %c @3~90; return %s", []),
        (f"{SQUARE}; {loop('%x', 'affine.yield %k')}; return %r", ["edge_scale:5"]),
        (f"{SQUARE}; {loop('%k', 'affine.yield %k')}; return %r", []),
        ("%s = add %x, %y @3~46; return %s", ["scale_annotation:2"]),
        ("%m = level_reduce_min %x @0~46; return %m", ["scale_annotation:2"]),
        ("%q = mul %x, %x @3/3~45; %k = relin %q @3~45; return %k", ["scale_annotation:2"]),
        (f"{SQUARE}; %b = bootstrap %k @3~45; return %b", ["unrescaled_operand:4"]),
        # HEIR nudges a scale with such a product where a prime is larger than the scale.
        ("%c = init %p @3~5; %t = mul %x, %c @3~50; %q = mul %t, %y @3/3~95; %k = relin %q @3~95; return %k", []),
    ],
)
def test_assigned_ckks_scales(body, expected):
    assert found(body, 3, CKKS, scale=45) == expected


def test_scales_too_large_for_clingo_are_compared_and_shown_in_full():
    body = "%l = modreduce %x @2~{}; %m = modreduce %y @2~4294967297; %s = add %l, %m; return %s"
    assert found(body.format(2**32 + 1), 3, BGV, scale=1) == []
    outcome = verdict(marked(function(body.format(2**33 + 1), 3, scale=1), BGV))
    assert "%m has scale 4294967297 and %l has scale 8589934593 [unequal_scales]" in str(outcome)


def test_the_diagnostics_name_the_cause():
    text = marked(function(f"{PRODUCT}; %s = add %x, %q; %b = bootstrap %s; return %b", 3), CKKS)
    assert str(verdict(text)).splitlines()[:4] == [
        "t.mlir:4:1: error: a bootstrap needs a rescaled operand, but %s has the scale of a product "
        "[unrescaled_operand]",
        "t.mlir:3:1: note: %s inherits its scale from %q",
        "t.mlir:2:1: note: %q gets its scale from arith.muli",
        "help: put an mgmt.modreduce of %s before this op",
    ]
    short = marked(function(f"{series('%k', '%x', 9)}; return %k", 3), CKKS)
    assert "kernel.eval_chebyshev uses 4 levels, but %x is at level 3" in str(verdict(short))
    mixed = marked(function(f"{LOWEST}; %b = bootstrap %m; %s = add %b, %m; return %s"), CKKS)
    assert "%m is at the lowest level and %b is at the top level" in str(verdict(mixed))


def test_the_verdict_says_whether_scales_were_checked():
    text = function(f"{PRODUCT}; return %q", 1)
    assert "scales and secret types are sound" in verdict(marked(text, CKKS)).summary
    assert "scales" not in verdict(marked(text, BGV)).summary
    assert verdict(text).summary.endswith("rescales and products at level 0 were not checked")


@pytest.mark.parametrize(
    ("name", "code"), [("add_after_bootstrap", "unequal_levels"), ("scale_square_plus_fresh", "unequal_scales")]
)
def test_the_cases_fail_at_their_sum(name, code):
    path = CASES / f"verdict_{name}.mlir"
    done = cli("check", path, "--engine", "clingo")
    assert done.exit_code == 1 and "violated: 1 error" in done.stdout
    assert done.stderr.startswith(f"{path}:10:5: error: arith.addf") and f"[{code}]" in done.stderr


def test_deleting_any_rescale_or_bootstrap_of_a_rolled_loop_is_caught():
    body = f"%q = mul %a, %p @1; %l = modreduce %q @0; %b = bootstrap %l @3; {series('%k', '%b', 3, '@1')}"
    start = "%t = mul %x, %p @3; %u = modreduce %t @2; " + series("%v", "%u", 2, "@1")
    module = parse(marked(function(f"{start}; {loop('%v', f'{body}; affine.yield %k')}; return %r", 3), CKKS), "t")
    assert verdict(str(module)).status == "holds"
    assert deletions_caught(module, OPTIONS, LEVEL_OPS) == [True] * 3


@pytest.mark.parametrize("scheme", ["bgv", "ckks"])
def test_deleting_any_rescale_from_a_managed_case_is_caught(scheme):
    options = Options(scheme=scheme, engine="clingo")
    names = ["order_difference_of_squares", "depth_loop_quadratic_map"][: 1 + (scheme == "ckks")]
    managed = [optimise(case(name), options).module for name in names]
    caught = [each for module in managed for each in deletions_caught(module, options, LEVEL_OPS)]
    assert len(caught) > 1 and all(caught)


@needs_corpus
@pytest.mark.parametrize("name", ["loop.ckks.mlir", "relu_composite.ckks.mlir", "cross_level.bgv.mlir"])
def test_deleting_any_rescale_or_bootstrap_of_heirs_is_caught(name):
    caught = deletions_caught(corpus(name), OPTIONS, LEVEL_OPS)
    assert len(caught) > 3 and all(caught)


@needs_corpus
@needs_heir
@pytest.mark.parametrize("name", ["loop.ckks", "relu_composite.ckks", "cross_level.ckks", "dot_product_8.bgv"])
def test_the_scales_that_heir_assigns_hold(name):
    scheme = name.partition(".")[2]
    text = heir_opt(str(corpus(f"{name}.mlir")), f"--generate-param-{scheme}", f"--populate-scale-{scheme}")
    options = Options(engine="clingo", input_range=(-0.5, 0.5))  # At 1, cross_level outgrows its first prime.
    summary = check(Analysis(parse(text), options), options).summary
    assert "scale = " in text and summary.startswith("holds: degrees, levels, scales and")
