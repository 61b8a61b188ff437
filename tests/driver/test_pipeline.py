import sys
from dataclasses import fields

import pytest
from loop_support import assert_same_results, assert_sound, ops
from programs import random_program
from support import ROOT, case, cli

from heirlog import HeirlogError, Options, check, load, optimise, parse
from heirlog.passes.context import Context
from heirlog.passes.registry import PASSES
from heirlog.solvers import level_search
from heirlog.solvers.grounding import Grounder


def optimised(module, passes=None, **options):
    return optimise(module, Options(engine="clingo", passes=passes and tuple(passes.split(",")), **options))


@pytest.fixture
def engine_runs(monkeypatch):
    """One entry for each time that clingo is started, the check's included."""
    runs, start = [], Grounder.__init__
    monkeypatch.setattr(Grounder, "__init__", lambda self: runs.append(start(self)))
    return runs


def test_the_demo_runs_the_engine_at_most_four_times(engine_runs):
    report = optimised(load(ROOT / "examples" / "dot_product.mlir")).report
    assert report["after"]["relinearizations"] == 1 and report["check"] == "holds"
    assert 1 <= len(engine_runs) <= 4


@pytest.mark.parametrize("name", ["lower-poly", "zero-trip", "hoist", "peel", "regroup"])
def test_a_pass_whose_ops_are_absent_is_not_even_loaded(name, engine_runs, monkeypatch):
    monkeypatch.setitem(sys.modules, f"heirlog.passes.{PASSES[name].module}", None)
    context = Context(case("stress_estimate_pass_before_manage"), Options(engine="clingo", passes=(name,)))
    PASSES[name].run(context)
    assert not engine_runs and not context.revision


def test_each_pass_names_real_options_and_has_its_line_in_the_help():
    help = cli("opt", "--help").stdout
    for each in PASSES.values():
        assert set(each.options) <= {field.name for field in fields(Options)} and each.help in help


@pytest.mark.parametrize("name", ["zero-trip", "hoist", "peel", "unroll", "regroup", "place", "distribute"])
def test_every_change_of_a_pass_is_noticed_and_can_be_undone(name):
    changes = 0
    for seed in range(6):
        module = optimised(parse(random_program(seed)), "manage", scheme="bfv").module
        if name == "distribute":
            module = case("distribute_swapping_loop" if seed % 2 else "relin_loop_product_and_sum")
        context, text = Context(module, Options(engine="clingo", passes=(name,), unroll_factor=2)), str(module)
        analysis, seen = context.analysis, []

        def change(context=context, seen=seen):
            PASSES[name].run(context)
            seen += [str(context.module), context.revision]
            return False

        assert not context.attempt(change)
        assert (seen[0] != text) == bool(seen[1])
        assert str(module) == text and context.analysis is analysis and not context.summary
        changes += bool(seen[1])
    assert changes


@pytest.mark.parametrize("passes", ["manage,place", "hoist,manage,place", "place,manage,place"])
def test_the_estimate_starts_from_the_managed_input_wherever_manage_stands(passes):
    report = optimised(case("stress_estimate_pass_before_manage"), passes, scheme="bgv").report
    assert report["estimate"]["speedup"] == 1


def test_a_pass_before_manage_gets_the_credit_for_what_it_saves():
    module = case("hoist_product_maybe_empty_loop")
    early, late, without = (
        optimised(module, passes, scheme="bgv").report["estimate"]
        for passes in ("hoist,manage,place", "manage,hoist,place", "manage,place")
    )
    assert early["before_us"] == late["before_us"] and early["speedup"] > without["speedup"]


def test_levels_are_planned_once_and_linear_still_gets_its_credit(monkeypatch):
    """No level is used, so the input as managed is 15 rotations and 15 additions, and the result 4 of each."""
    plans, solve = [], level_search.solve
    monkeypatch.setattr(level_search, "solve", lambda *given: plans.append(given) or solve(*given))
    report = optimised(case("linear_all_shifts"), scheme="ckks").report
    assert len(plans) == 1 and report["estimate"]["speedup"] == 15 / 4


@pytest.mark.parametrize("passes", ["unroll", "manage,unroll"])
def test_a_helper_that_loses_its_only_call_is_left_sound(passes):
    original = case("stress_unroll_drops_only_call")
    assert_sound(original)
    module = optimised(original, passes, scheme="bfv").module
    assert not ops(module, "func.call")
    assert_sound(module)
    assert not ops(module, "mgmt.relinearize")


def test_a_helper_that_keeps_only_a_public_call_or_one_secret_argument_is_left_sound():
    text = """func.func private @times(%a: i32, %b: i32) -> i32 {
      %p = arith.muli %a, %b : i32
      %lin = mgmt.relinearize %p : i32
      return %lin : i32
    }
    func.func @f(%x: i32 {secret.secret}, %k: i32) -> i32 {
      %c0 = arith.constant 0 : index
      %r = affine.for %i = 0 to 1 iter_args(%acc = %x) -> (i32) {
        %never = arith.cmpi ne, %i, %c0 : index
        %s = scf.if %never -> i32 { %t = func.call @times(%acc, %acc) : (i32, i32) -> i32  scf.yield %t : i32 }
             else { scf.yield %acc : i32 }
        affine.yield %s : i32
      }
      %u = func.call @times(FIRST, %k) : (i32, i32) -> i32
      %v = arith.addi %u, %r : i32
      return %v : i32
    }"""
    for first in ("%k", "%x"):
        original = parse(text.replace("FIRST", first))
        module = optimised(original, "unroll").module
        assert len(ops(module, "func.call")) == 1 and not ops(module, "mgmt.relinearize")
        assert_sound(module)
        assert_same_results(module, original, [3, 5])


@pytest.mark.parametrize("passes", ["distribute", "manage,distribute"])
def test_distribute_keeps_the_public_result_of_a_call_public(passes):
    original = case("stress_distribute_call_public_result")
    result = optimised(original, passes, scheme="bgv")
    assert (result.report["after"]["products"], result.report["after"]["plain_products"]) == (0, 1)
    assert [op.name for op in ops(result.module, "arith.muli")[0].block.ops] == ["arith.muli", "secret.yield"]
    assert len(ops(result.module, "arith.muli")[0].block.args) == 1
    assert_sound(result.module)
    assert_same_results(result.module, original, [3, 5])


def test_a_public_result_that_must_be_encrypted_gets_its_product_relinearized():
    original = parse("""func.func @f(%sx: !secret.secret<i32>, %k: i32) -> !secret.secret<i32> {
      %out = secret.generic(%sx: !secret.secret<i32>) {
      ^body(%x: i32):
        %s:2 = affine.for %i = 0 to 3 iter_args(%a = %k, %b = %x) -> (i32, i32) {
          %a2 = arith.addi %a, %a : i32
          %b2 = arith.addi %b, %a : i32
          affine.yield %a2, %b2 : i32, i32
        }
        %p = arith.muli %s#0, %s#1 : i32
        secret.yield %p : i32
      } -> !secret.secret<i32>
      return %out : !secret.secret<i32>
    }""")
    result = optimised(original, "distribute", distribute_through=("scf.for",))
    assert result.report["after"]["relinearizations"] == 1 and "placed anew" in str(result.summary)
    assert_sound(result.module)
    assert_same_results(result.module, original, [3, 5])


def test_a_product_at_level_0_is_repaired_by_default_and_refused_by_named_passes():
    module = case("verdict_product_at_level_0")
    result = optimised(module)
    assert check(result.module).status == result.report["check"] == "holds" and not result.warnings
    assert check(result.module, against=module).status == "holds"
    for passes in ("place", "hoist"):
        with pytest.raises(HeirlogError, match=r"(?s)product_level.*--passes levels,place"):
            optimised(module, passes)


TIGHT = {"scheme": "bgv", "ring_size": 4096, "prime_bits": (25, 25), "plaintext_modulus": 65537}
SQUARE = "func.func @f(%x: T {secret.secret}) -> T { %y = arith.mulK %x, %x : T return %y : T }"
INTEGERS, FLOATS = (parse(SQUARE.replace("T", type).replace("K", type[0])) for type in ("i32", "f32"))


@pytest.mark.parametrize(
    ("module", "passes", "options", "code"),
    [
        (INTEGERS, None, TIGHT, "noise_exhausted"),
        (INTEGERS, None, {"plaintext_modulus": 257, "input_range": (0, 12)}, "plaintext_overflow"),
        (FLOATS, None, {"scheme": "ckks", "prime_bits": (50, 40), "input_range": (0, 30)}, "modulus_overflow"),
        (FLOATS, "manage", {"scheme": "bgv"}, "impossible_op"),
        (case("guard_integer_comparison"), None, {"scheme": "bgv"}, "impossible_op"),
        (case("guard_extend_unsigned"), None, {}, "cast_range"),
        (case("guard_extend_after_wrap"), "hoist", {"input_range": (0, 20)}, "cast_range"),
    ],
)
def test_a_result_that_check_would_refuse_is_not_written(module, passes, options, code):
    with pytest.raises(HeirlogError, match=code):
        optimised(module, passes, **options)
    unchecked = optimised(module, passes, check=False, **options).module
    assert code in [fault.code for fault in check(unchecked, Options(**options)).diagnostics]


def test_a_result_that_awaits_placement_is_written():
    result = optimised(INTEGERS, "manage", scheme="bgv")
    assert result.report["check"] is None and check(result.module).status == "violated"
