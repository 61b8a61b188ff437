import re

import numpy as np
import pytest
from programs import random_arguments, random_program
from support import case, heir_opt, needs_heir, needs_seal

from heirlog.analysis.relations import Analysis
from heirlog.driver.pipeline import optimise
from heirlog.ir.syntax.reader import parse
from heirlog.passes.context import Context
from heirlog.passes.levels import manage
from heirlog.running.interpreter import run
from heirlog.support.errors import HeirlogError
from heirlog.support.options import Options
from heirlog.validate.checks import check


def managed(module, scheme="bgv", passes=("manage",)):
    module = parse(module, "in.mlir") if isinstance(module, str) else module
    context = Context(module, Options(scheme=scheme, passes=passes, engine="clingo"))
    manage.run(context)
    return context


def placed(module, scheme="bgv"):
    """After manage and place, read back from its text and checked."""
    module = parse(module, "in.mlir") if isinstance(module, str) else module
    options = Options(scheme=scheme, passes=("manage", "place"), engine="clingo", check=False)
    result = optimise(module, options)
    output = parse(str(result.module), "out.mlir")
    verdict = check(Analysis(output, options), options, prove=False)
    assert verdict.status == "holds", f"{verdict}\n{output}"
    return output, result.report


def function(body, type="i32", extra=""):
    secrets = ", ".join(f"%{name}: T {{secret.secret}}" for name in "abc")
    text = f"func.func @f({secrets}{extra}) -> T {{\n{body}\nreturn %r : T\n}}"
    return re.sub(r"\b(add|mul) ", rf"arith.\1{'f' if 'f' in type else 'i'} ", re.sub(r"\bT\b", type, text))


def steps(module):
    """Each annotated op in the first function, as its name and level."""
    found = re.findall(r"= \w+\.(\w+) [^\n]*?mgmt<level = (\d+)", str(module))
    return " ".join(f"{name}@{level}" for name, level in found)


MIXED_DEPTHS = """
    %ab = mul %a, %b : T
    %square = mul %ab, %ab : T
    %deep = mul %square, %c : T
    %sum = add %deep, %ab : T
    %r = add %sum, %a : T"""


def test_difference_of_squares():
    output, report = placed(case("order_difference_of_squares"))
    assert steps(output) == "muli@2 muli@2 subi@2 relinearize@2 modreduce@1 muli@1 relinearize@1 modreduce@0"
    assert report["manage"] == {"scheme": "bgv", "levels": 2, "modreduces": 3, "unrolled": 0}
    assert report["after"]["modreduces"] == 2
    assert "scheme.bgv" in output.attributes()


def test_quadratic_map_is_unrolled_into_five_levels():
    output, report = placed(case("depth_loop_quadratic_map"), "ckks")
    assert (report["manage"]["levels"], report["manage"]["unrolled"]) == (5, 1)
    assert (report["after"]["relinearizations"], report["after"]["modreduces"]) == (5, 5)
    assert run(output, arguments=[0.25]).results == run(case("depth_loop_quadratic_map"), arguments=[0.25]).results


def test_bgv_adjusts_the_scale_of_each_value_that_it_drops():
    assert steps(managed(function(MIXED_DEPTHS)).module).split() == [
        *("muli@3", "modreduce@2", "muli@2", "modreduce@1"),
        *("level_reduce@2", "adjust_scale@2", "modreduce@1", "muli@1", "modreduce@0"),
        *("level_reduce@1", "adjust_scale@1", "modreduce@0", "addi@0") * 2,
    ]


def test_ckks_drops_shallower_values_with_no_product():
    assert steps(managed(function(MIXED_DEPTHS, "f32"), "ckks").module).split() == [
        *("mulf@3", "modreduce@2", "mulf@2", "modreduce@1", "level_reduce@1", "mulf@1", "modreduce@0"),
        *("level_reduce@0", "addf@0") * 2,
    ]


def test_a_dynamic_shape_gets_levels():
    output, _ = placed(function("%ab = mul %a, %b : T\n%r = add %ab, %c : T", "tensor<?xf32>"), "ckks")
    assert steps(output) == "mulf@1 relinearize@1 modreduce@0 level_reduce@0 addf@0"


def test_a_plaintext_product_uses_a_level_and_each_plaintext_gets_its_users_level():
    body = "%k = arith.constant 3 : T\n%old = mgmt.init %k : T\n%p = mul %a, %old : T\n%r = mul %old, %p : T"
    assert steps(managed(function(body)).module) == "init@2 muli@2 modreduce@1 init@1 muli@1 modreduce@0"


@pytest.mark.parametrize(
    ("scheme", "wrapper"), [("bfv", "{}"), ("bgv", "module attributes {{backend.openfhe}} {{{}}}")]
)
def test_one_level_keeps_loops_and_inserts_no_modreduce(scheme, wrapper):
    body = "%r = affine.for %i = 0 to %n iter_args(%x = %a) -> T {\n%p = mul %x, %b : T\naffine.yield %p : T\n}"
    output, _ = placed(wrapper.format(function(body, extra=", %n: index")), scheme)
    assert steps(output) == "muli@1 relinearize@1" and "affine.for" in str(output)


@pytest.mark.parametrize("name", ["relin_if_both_branches", "relin_while_sum", "relin_loop_dot_from_zero"])
def test_control_flow_that_uses_no_level_stays(name):
    output, report = placed(case(name))
    assert (report["manage"]["levels"], report["manage"]["unrolled"]) == (1, 0)
    assert str(output).count("mgmt.modreduce") == 1


def test_matching_leaves_the_loop():
    body = """%ab = mul %a, %b : T
        %r = affine.for %i = 0 to 9 iter_args(%x = %c) -> T {
          %p = mul %ab, %c : T
          %next = add %x, %p : T
          affine.yield %next : T
        }"""
    output, report = placed(function(body))
    assert report["manage"]["levels"] == 2
    assert run(output, arguments=[2, 3, 5]).results == [5 + 9 * 30]
    assert report["after"]["modreduces"] == 3


def test_a_loop_of_generics_is_matched_inside_a_generic():
    text = """!s = !secret.secret<i32>
    func.func @f(%a: !s, %n: index) -> !s {
      %r = affine.for %i = 0 to %n iter_args(%x = %a) -> !s {
        %next = secret.generic(%x: !s, %a: !s) {
        ^body(%sum: i32, %v: i32):
          %p = arith.muli %v, %v : i32
          %s = arith.addi %sum, %p : i32
          secret.yield %s : i32
        } -> !s
        affine.yield %next : !s
      }
      return %r : !s
    }"""
    output, report = placed(text)
    assert report["manage"]["levels"] == 1 and str(output).count("secret.generic") == 2
    assert run(output, arguments=[3, 2]).results == [21]


SQUARE = "func.func private @square(%x: i32) -> i32 {\n%p = arith.muli %x, %x : i32\nreturn %p : i32\n}\n"


def test_a_function_is_copied_once_for_each_level_at_which_it_is_called():
    calls = [("p", "a"), ("q", "b"), ("pp", "p"), ("kk", "k")]
    body = "\n".join(f"%{result} = func.call @square(%{argument}) : (T) -> T" for result, argument in calls)
    body += "\n%s = add %pp, %q : T\n%r = add %s, %kk : T"
    output, report = placed(SQUARE + function(body, extra=", %k: T"))
    assert report["manage"]["levels"] == 2
    assert len(output.functions()) == 4
    assert run(output, arguments=[2, 3, 0, 5]).results == [16 + 9 + 25]


def test_a_loop_that_multiplies_through_a_call_is_unrolled():
    body = "%r = affine.for %i = 0 to 3 iter_args(%x = %a) -> T {\n%p = func.call @square(%x) : (T) -> T\n"
    output, report = placed(SQUARE + function(body + "affine.yield %p : T\n}"))
    assert report["manage"]["levels"] == 3
    assert run(output, arguments=[2, 0, 0]).results == [256]


@pytest.mark.parametrize(("bound", "cause"), [("%n", "number of trips is not known"), ("100000000", "1000 trips")])
def test_a_level_consuming_loop_that_cannot_be_unrolled_points_to_bootstrapping(bound, cause):
    body = f"%r = affine.for %i = 0 to {bound} iter_args(%x = %a) -> T {{\n%p = mul %x, %b : T\naffine.yield %p : T\n}}"
    with pytest.raises(HeirlogError, match=rf"(?s)in.mlir:2:.*{cause}.*bootstraps"):
        managed(function(body, extra=", %n: index"), passes=None)


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("%r = arith.maxsi %a, %b : T", "arith.maxsi uses"),
        ("%r = func.call @f(%a, %b, %c, %t) : (T, T, T, i1) -> T", "recursive call"),
        ("%r = scf.if %t -> T {\nscf.yield %a : T\n} else {\nscf.yield %b : T\n}", "scf.if uses"),
    ],
)
def test_unknown_level_use_is_an_error_when_named_and_otherwise_a_warning(body, cause):
    text = function(body, extra=", %t: i1 {secret.secret}")
    with pytest.raises(HeirlogError, match=f"in.mlir:2:.*{cause}"):
        managed(text)
    context = managed(text, passes=None)
    assert cause in str(context.warnings[0]) and str(context.module) == str(parse(text, "in.mlir"))


@pytest.mark.parametrize(("name", "scheme"), [("relin_rescaled_squares", "ckks"), ("relin_call", None)])
def test_a_program_with_levels_or_with_no_scheme_is_left_alone(name, scheme):
    assert managed(case(name), scheme).revision == 0


def test_a_second_run_changes_nothing():
    assert managed(function(MIXED_DEPTHS), "bfv").revision
    assert managed(managed(function(MIXED_DEPTHS), "bfv").module, "bfv").revision == 0


@pytest.mark.parametrize("seed", range(12))
def test_random_programs_keep_their_results(seed):
    text = random_program(seed, 8, control=("affine.for", "scf.if", "affine.if"), relinearize="eager")
    try:
        output, _ = placed(text, ("bgv", "ckks")[seed % 2])
    except HeirlogError as refusal:
        assert "number of trips is not known" in str(refusal)
        output, _ = placed(text, "bfv")
    assert "mgmt.mgmt" in str(output)
    arguments = random_arguments(text, 2, seed % 3 == 0)
    assert np.array_equal(run(output, arguments=arguments).results, run(parse(text, ""), arguments=arguments).results)


@needs_seal
@pytest.mark.parametrize(("scheme", "type", "error"), [("bgv", "i16", 0), ("bfv", "i16", 0), ("ckks", "f64", 1e-3)])
def test_the_output_decrypts_to_the_right_result(scheme, type, error):
    from heirlog.backends.seal import run_encrypted

    output, _ = placed(function(MIXED_DEPTHS, type), scheme)
    (result,) = run_encrypted(output, None, [2, 1, 3], options=Options(engine="clingo")).results
    assert abs(result - (2**2 * 3 + 2 + 2)) <= error


@needs_heir
@pytest.mark.parametrize(("scheme", "type"), [("ckks", "f32"), ("bgv", "i16"), ("bfv", "i16")])
def test_heir_lowers_the_output(scheme, type):
    source = function("%ab = mul %a, %b : T\n%s = add %ab, %c : T\n%r = mul %s, %c : T", f"tensor<8x{type}>")
    annotate = f"--annotate-module=backend=lattigo scheme={scheme}"
    before = heir_opt(source, annotate, "--wrap-generic", "--layout-propagation", "--convert-to-ciphertext-semantics")
    output, _ = placed(heir_opt(before, "--add-client-interface", "--canonicalize"), scheme)
    levels = [
        re.search(r"level = (\d+)", op.props["arg_attrs"])[1]
        for op in output.functions()
        if "decrypt" in op.props["sym_name"]
    ]
    assert levels == ["2" if scheme == "bfv" else "0"]
    family = "ckks" if scheme == "ckks" else "bgv"
    rest = [f"--generate-param-{scheme}", f"--populate-scale-{family}", "--secret-distribute-generic", "--canonicalize"]
    assert heir_opt(str(output), *rest, f"--secret-to-{family}").count(f"{family}.relinearize") == 2


@pytest.mark.parametrize(
    ("body", "help"),
    [
        ("%r = math.exp %a : T", "the passes approximate"),
        ("%r = arith.divf %a, %p : T", "reciprocal"),
        ("%r = arith.select %q, %a, %b : T", "scf.if"),
    ],
)
def test_a_refusal_gives_the_remedy_for_its_op(body, help):
    with pytest.raises(HeirlogError, match=help):
        managed(function(body, "f32", ", %p: T, %q: i1"), "ckks")
