import itertools

import pytest
from loop_support import SECRET, apply, assert_same_results, assert_sound, enclosing, function, ops
from support import case, heir_opt, needs_heir

from heirlog.analysis.relations import Analysis
from heirlog.ir import annotations
from heirlog.running.interpreter import run
from heirlog.support.errors import HeirlogError
from heirlog.support.limits import MAX_NESTING
from heirlog.support.options import Options

XYN = f"%x: i32 {SECRET}, %y: i32 {SECRET}, %n: index"
TRIPS = [[2, 5, n] for n in (-1, 0, 1, 2, 3, 4, 7)]
FOR_N = "scf.for %i = %c0 to %n step %c1"
PRODUCT = "%p = arith.muli %x, %y : i32\n%next = arith.addi %acc, %p : i32"


def loop(body, head=FOR_N, init="%x", parameters=XYN):
    dialect = head.partition(".")[0]
    return function(
        parameters, f"%r = {head} iter_args(%acc = {init}) -> i32 {{\n{body}\n{dialect}.yield %next : i32}}"
    )


def counting_while(before="", after="%next = arith.addi %v, %x : i32", init="%x"):
    return function(
        XYN,
        f"""%k1, %r = scf.while (%k = %c0, %acc = {init}) : (index, i32) -> (index, i32) {{
          {before}
          %more = arith.cmpi slt, %k, %n : index
          scf.condition(%more) %k, %acc : index, i32
        }} do {{
        ^bb0(%j: index, %v: i32):
          {after}
          %j1 = arith.addi %j, %c1 : index
          scf.yield %j1, %next : index, i32
        }}""",
    )


def narrow(sign, step):
    """An i8 loop whose result tells every counter value, in order. It starts public, so that it is peeled."""
    return function(
        f"%x: i32 {SECRET}, %lo: i8, %hi: i8, %by: i8",
        f"""%c7 = arith.constant 7 : i8
        %base = arith.constant 257 : i32
        %r = scf.for {sign} %i = %lo to %hi step {step} iter_args(%acc = %one) -> i32 : i8 {{
          %wide = arith.extui %i : i8 to i32
          %term = arith.addi %wide, %x : i32
          %shifted = arith.muli %acc, %base : i32
          %next = arith.addi %shifted, %term : i32
          scf.yield %next : i32
        }}""",
    )


COUNTER = "%w = arith.index_cast %i : index to i32\n%t = arith.muli %acc, %w : i32\n%next = arith.addi %t, %x : i32"
AFFINE_USE = "%h = affine.apply affine_map<(d0) -> (d0 floordiv 2)>(%i)\n" + COUNTER.replace("cast %i", "cast %h")
AFFINE_HEADS = [
    "affine.for %i = 1 to %n step 2",
    "affine.for %i = %n to 6",
    "affine.for %i = affine_map<()[s0] -> (-s0)>()[%n] to affine_map<(d0) -> (d0 * 2 - 1)>(%n) step 3",
    "affine.for %i = -3 to min affine_map<()[s0] -> (s0, 5)>()[%n]",
    "affine.for %i = max affine_map<()[s0] -> (s0 - 3, 1)>()[%n] to 9",
]
RESHAPINGS = [("zero-trip", None), ("peel", None), ("unroll", 3)]


# Bounds


@pytest.mark.parametrize("sign", ["", "unsigned"])
@pytest.mark.parametrize("step", ["%c7", "%by"])
@pytest.mark.parametrize(("name", "factor"), RESHAPINGS)
def test_bounds_at_the_edges_of_a_type_keep_every_trip(name, factor, step, sign):
    text = narrow(sign, step)
    context = apply(name, text, unroll_factor=factor)
    edges = itertools.product([-128, -3, 0, 122, 127], [-128, -1, 4, 127], [5, 100] if step == "%by" else [1])
    assert context.revision
    assert_same_results(context.module, text, *([1, *edge] for edge in edges))


@pytest.fixture(scope="module")
def reshaped_affine_loops():
    texts = [loop(body, head, "%one") for head in AFFINE_HEADS for body in (COUNTER, AFFINE_USE)]
    return [(text, name, apply(name, text, unroll_factor=factor)) for text in texts for name, factor in RESHAPINGS]


def test_affine_bounds_keep_every_trip(reshaped_affine_loops):
    for text, name, context in reshaped_affine_loops:
        combined = "= max" in text or (name == "unroll" and "to min" in text)
        refused = combined and name != "zero-trip" and "floordiv" in text
        assert (bool(context.revision), bool(context.warnings)) == (not refused, refused), text
        assert_same_results(context.module, text, *TRIPS)


def test_a_guard_on_affine_bounds_is_recognised(reshaped_affine_loops):
    guarded = [context.module for _, name, context in reshaped_affine_loops if name == "zero-trip"]
    assert any(ops(module, "scf.if") for module in guarded[::2])
    assert not any(apply("zero-trip", module).revision for module in guarded[::2])


@needs_heir
def test_heir_verifies_reshaped_affine_loops(reshaped_affine_loops):
    texts = [str(context.module) for _, _, context in reshaped_affine_loops]
    assert any(context.revision for _, _, context in reshaped_affine_loops)
    assert heir_opt("\n// -----\n".join(texts), "--split-input-file").count("func.func") == len(texts)


@pytest.mark.parametrize("name", ["zero-trip", "hoist", "peel", "unroll"])
def test_nothing_is_computed_from_secret_bounds(name):
    context = apply(name, loop(PRODUCT, init="%one", parameters=f"{XYN} {SECRET}"), unroll_factor=2)
    assert not context.revision
    assert any("a secret decides" in warning.message for warning in context.warnings) == (
        name in ("zero-trip", "unroll")
    )


# zero-trip


def test_the_guard_holds_exactly_when_the_body_runs():
    module = apply("zero-trip", loop(PRODUCT)).module
    assert [run(module, None, [2, 5, n]).op_counts["scf.for"] for n in (-1, 0, 1, 5)] == [0, 0, 1, 1]


@pytest.mark.parametrize(
    ("test", "side", "guarded"),
    [
        ("slt, %c0, %n", "then", True),
        ("sgt, %n, %c0", "then", True),
        ("sle, %c0, %n", "then", False),
        ("ult, %c0, %n", "then", False),
        ("slt, %n, %c0", "then", False),
        ("slt, %c0, %n", "else", False),
    ],
)
def test_only_the_right_comparison_counts_as_a_guard(test, side, guarded):
    inner = f"%s = {FOR_N} iter_args(%acc = %x) -> i32 {{ {PRODUCT} scf.yield %next : i32 }} scf.yield %s : i32"
    first, second = [inner, "scf.yield %x : i32"][:: 1 if side == "then" else -1]
    text = function(XYN, f"%t = arith.cmpi {test} : index\n%r = scf.if %t -> i32 {{ {first} }} else {{ {second} }}")
    assert apply("zero-trip", text).revision == (not guarded)


def test_a_loop_that_is_known_to_run_gets_no_guard():
    assert not apply("zero-trip", loop(PRODUCT, "affine.for %i = 0 to 3")).revision


def test_a_rotated_while_runs_its_before_region_as_often():
    text = counting_while(before='%ok = arith.constant true\ncf.assert %ok, "seen"')
    module = apply("zero-trip", text).module
    assert [op.name for op in ops(module, "scf.while")[0].regions[1].ops] == ["scf.yield"]
    assert [run(module, None, [2, 5, n]).op_counts["cf.assert"] for n in (0, 1, 4)] == [1, 2, 5]
    assert_same_results(module, text, *TRIPS)


def test_guards_stay_within_the_nesting_limit():
    depth = MAX_NESTING - 3
    heads = "".join(f"scf.for %i{level} = %c0 to %n step %c1 {{\n" for level in range(depth))
    module = apply("zero-trip", function("%r: i32, %n: index", heads + "}" * depth)).module
    assert len(ops(module, "scf.if")) == 2


# hoist


def test_an_invariant_product_runs_once_and_never_for_an_empty_loop():
    module = apply("hoist", case("hoist_product_maybe_empty_loop")).module
    outcomes = [run(module, None, [2, 5, n]) for n in (-1, 0, 3)]
    assert [(outcome.results[0], outcome.op_counts["arith.muli"]) for outcome in outcomes] == [(2, 0), (2, 0), (32, 1)]


def test_an_empty_loop_does_not_divide_by_zero():
    text = loop("%q = arith.divsi %one, %d : i32\n%next = arith.addi %acc, %q : i32", parameters=XYN + ", %d: i32")
    module = apply("hoist", text).module
    assert enclosing(ops(module, "arith.divsi")[0]) == ["scf.if"]
    assert_same_results(module, text, [2, 5, 0, 0], [2, 5, 3, 1])


def test_effects_and_what_they_protect_stay_in_the_loop():
    body = """%ok = arith.cmpi ne, %d, %zero : i32
        cf.assert %ok, "zero"
        %q = arith.divsi %one, %d : i32
        %seen = memref.load %m[] : memref<i32>
        %odd = "my.op"(%d) : (i32) -> i32
        %next = scf.if %ok -> i32 { %p = arith.muli %x, %y : i32  %s = arith.addi %acc, %p : i32  scf.yield %s : i32 }
                else { scf.yield %acc : i32 }"""
    module = apply("hoist", loop(body, parameters=XYN + ", %d: i32, %m: memref<i32>")).module
    inside = [op.name for op in ops(module, "scf.for")[0].regions[0].ops]
    assert inside == ["cf.assert", "arith.divsi", "memref.load", "my.op", "scf.if", "scf.yield"]
    assert enclosing(ops(module, "arith.muli")[0]) == ["scf.for", "scf.if"]


def test_modreduces_and_rotations_leave_a_whole_nest():
    type = "tensor<4xi32>"
    body = f"""%r = affine.for %i = 0 to 2 iter_args(%a = %x) -> {type} {{
        %s = affine.for %j = 0 to 3 iter_args(%b = %a) -> {type} {{
          %low = mgmt.modreduce %y : {type}
          %fixed = tensor_ext.rotate %low, %c1 : {type}, index
          %turned = tensor_ext.rotate %fixed, %i : {type}, index
          %c = arith.addi %b, %turned : {type}
          affine.yield %c : {type} }}
        affine.yield %s : {type} }}"""
    module = apply("hoist", function(f"%x: {type} {SECRET}, %y: {type} {SECRET}", body, type)).module
    moved = ops(module, "mgmt.modreduce") + ops(module, "tensor_ext.rotate")
    assert list(map(enclosing, moved)) == [[], [], ["affine.for"]]


def test_a_while_loop_is_rotated_only_for_what_follows_its_test():
    text = counting_while("%sq = arith.muli %y, %y : i32", PRODUCT.replace("%acc", "%v"))
    module = apply("hoist", text).module
    assert list(map(enclosing, ops(module, "arith.muli"))) == [[], ["scf.if"]]
    assert_same_results(module, text, *TRIPS)
    assert not ops(apply("hoist", counting_while("%sq = arith.muli %y, %y : i32")).module, "scf.if")


def test_a_call_is_hoisted_unless_it_may_never_end():
    callee = "func.func private @g(%v: i32) -> i32 { %w = BODY  return %w : i32 }"
    text = loop("%p = func.call @g(%y) : (i32) -> i32\n%next = arith.addi %acc, %p : i32") + callee
    assert apply("hoist", text.replace("BODY", "arith.muli %v, %v : i32")).revision
    assert not apply("hoist", text.replace("BODY", "func.call @g(%v) : (i32) -> i32")).revision


def test_the_default_pipeline_hoists_only_for_ciphertexts():
    public = loop("%p = arith.muli %one, %one : i32\n%next = arith.addi %acc, %p : i32")
    assert apply("hoist", public).revision
    assert not apply("hoist", public, named=False).revision
    assert apply("hoist", loop(PRODUCT), named=False).revision


# peel


def relay(yields, head=FOR_N, inits="%a = %zero, %b = %zero, %c = %one"):
    return function(
        XYN,
        f"""%s:3 = {head} iter_args({inits}) -> (i32, i32, i32) {{
          %sum = arith.addi %a, %x : i32
          {head.partition(".")[0]}.yield {yields} : i32, i32, i32 }}
        %t = arith.subi %s#0, %s#1 : i32
        %r = arith.addi %t, %s#2 : i32""",
    )


def test_peeling_keeps_constant_bounds():
    original = case("relin_loop_dot_from_zero")
    module = apply("peel", original).module
    analysis = Analysis(module, Options(engine="clingo"))
    assert [trips for _, trips in analysis.rows("trip_count")] == [63]
    assert not analysis.rows("starts_public") and not ops(module, "scf.if")
    assert_same_results(module, original, [])


@pytest.mark.parametrize("head", [FOR_N, "affine.for %i = 0 to 7", "affine.for %i = 0 to 2"])
def test_a_secret_that_needs_three_trips_gets_them(head):
    text = relay("%sum, %a, %b", head)
    context = apply("peel", text)
    assert context.summary == [f"peel: trips peeled: {2 if head.endswith('2') else 3}"]
    assert not Analysis(context.module, context.options).rows("starts_public")
    assert_same_results(context.module, text, *TRIPS)


def test_a_value_that_swaps_with_a_secret_for_ever_is_not_chased():
    inits = "%a = %zero, %b = %x, %c = %one"
    assert apply("peel", relay("%sum, %c, %b", inits=inits)).summary == ["peel: trips peeled: 1"]
    assert not apply("peel", relay("%a, %c, %b", inits=inits)).revision


def test_a_while_loop_is_peeled_under_its_own_test():
    text = counting_while(init="%one")
    module = apply("peel", text).module
    assert enclosing(ops(module, "scf.while")[0]) == ["scf.if"]
    assert_same_results(module, text, *TRIPS)


def at(level, dimension=2):
    return f"{{mgmt.mgmt = {annotations.Mgmt(level, dimension)}}}"


MANAGED = f"""func.func @f(%x: i32 {{secret.secret, {at(1)[1:]}) -> i32 {{
  %two = arith.constant 2 : i32
  %start = mgmt.init %two {at(1)} : i32
  %r = affine.for %i = 0 to 3 iter_args(%acc = %start) -> i32 {{
    %square = arith.muli %acc, %acc {at(1, 3)} : i32
    %linear = mgmt.relinearize %square {at(1)} : i32
    %product = arith.muli %linear, %x {at(1, 3)} : i32
    %next = mgmt.relinearize %product {at(1)} : i32
    affine.yield %next : i32
  }} {{__argattrs = [{at(1)}], __resattrs = [{at(1)}]}}
  return %r : i32
}}"""


@pytest.mark.parametrize("name", ["peel", "unroll"])
def test_a_first_trip_manages_plaintexts_as_plaintexts(name):
    module = apply(name, MANAGED).module
    square, product = ops(module, "arith.muli")[:2]
    assert not square.attrs and square.operands[0].op.name == "arith.constant"
    assert product.operands[0].op.name == "mgmt.init" and product.operands[0].op.operands == square.results
    assert annotations.read(product.attrs) == annotations.Mgmt(1, 2)
    assert_sound(module)
    assert_same_results(module, MANAGED, [3])


def test_a_lazy_sum_stays_sound_when_a_product_loses_its_degree():
    body = """%p = arith.muli %acc, %x : i32
        %q = arith.muli %y, %y : i32
        %sum = arith.addi %p, %q : i32
        %next = mgmt.relinearize %sum : i32"""
    context = apply("peel", loop(body, init="%one"))
    assert_sound(context.module)
    assert "placed anew" in context.summary[0]


# unroll


@pytest.mark.parametrize(("trips", "loops", "outside"), [(0, 0, 0), (5, 0, 5), (6, 1, 0), (8, 1, 2)])
@pytest.mark.parametrize("dialect", ["affine", "scf"])
def test_partial_unrolling_of_constant_bounds_has_a_straight_remainder(dialect, trips, loops, outside):
    head = f"affine.for %i = 1 to {2 * trips} step 2" if dialect == "affine" else "scf.for %i = %c1 to %end step %c2"
    text = loop(COUNTER, head).replace("%zero =", f"%end = arith.constant {2 * trips} : index\n%zero =")
    context = apply("unroll", text, unroll_factor=3)
    depths = [len(enclosing(op)) for op in ops(context.module, "arith.muli")]
    assert depths == [1] * 3 * loops + [0] * outside
    assert [count for _, count in Analysis(context.module, context.options).rows("trip_count")] == [2] * loops
    assert_same_results(context.module, text, [2, 5, 0])


def test_full_unrolling_follows_the_counter_into_bounds_and_branches():
    body = """%from = arith.addi %i, %c1 : index
        %next = scf.for %j = %from to %c3 step %c1 iter_args(%b = %acc) -> i32 {
          %last = arith.cmpi eq, %j, %c2 : index
          %c = scf.if %last -> i32 { %p = arith.muli %b, %y : i32  scf.yield %p : i32 } else { scf.yield %x : i32 }
          scf.yield %c : i32 }"""
    text = loop(body, "affine.for %i = 0 to 3")
    module = apply("unroll", text).module
    assert [op.name for op in module.walk() if op.regions or op.name == "arith.cmpi"] == ["func.func"]
    assert_same_results(module, text, [2, 5, 0])


@pytest.mark.parametrize(
    ("text", "factor", "reason"),
    [
        (loop(PRODUCT, f"affine.for %i = 0 to {1 << 62}"), None, "at most 200000 ops"),
        (loop(PRODUCT), 1 << 20, "at most 200000 ops"),
        (loop(PRODUCT), None, "use --unroll-factor"),
        (counting_while(), 2, "no counter"),
        (narrow("", "%c7"), 20, "too large a stride for i8"),
    ],
    ids=["trips", "factor", "bounds", "while", "stride"],
)
def test_a_loop_that_is_not_unrolled_says_why(text, factor, reason):
    context = apply("unroll", text, unroll_factor=factor)
    assert not context.revision
    assert [reason in warning.message for warning in context.warnings] == [True]


def test_a_client_helper_is_not_unrolled():
    text = loop(PRODUCT, "affine.for %i = 0 to 3")
    helper = text.replace(") -> i32 {", ') -> i32 attributes {heir.interface = {roles = ["client.pack"]}} {', 1)
    assert apply("unroll", text).revision and not apply("unroll", helper).revision


def test_a_factor_below_one_is_refused():
    with pytest.raises(HeirlogError, match="at least 1"):
        apply("unroll", loop(PRODUCT), unroll_factor=0)


def test_affine_bounds_at_the_edges_of_an_index_keep_every_trip():
    text = function(
        f"%x: i32 {SECRET}, %low: index, %high: index",
        f"""%r = affine.for %i = %low to %high iter_args(%acc = %x) -> i32 {{
          {AFFINE_USE}
          affine.yield %next : i32
        }}""",
    )
    least, most = -(2**63), 2**63 - 1
    edges = [(0, least), (5, least + 1), (most, least), (least, least + 7), (most - 7, most)]
    assert len(ops(apply("unroll", text, unroll_factor=3).module, "affine.for")) == 2
    assert_same_results(apply("unroll", text, unroll_factor=3).module, text, *([3, *edge] for edge in edges))
