import ast
import re

import pytest
from programs import random_program
from support import ROOT

from heirlog import HeirlogError, Options, check, optimise, parse
from heirlog.analysis.relations import Analysis
from heirlog.analysis.state import State
from heirlog.ir import annotations
from heirlog.ir.core import Op
from heirlog.passes.annotate import Annotator
from heirlog.passes.context import Context
from heirlog.passes.registry import PASSES

OPTIONS = Options(engine="clingo")
PASS_FILES = [path for path in sorted((ROOT / "heirlog" / "passes").rglob("*.py")) if path.name != "annotate.py"]


def annotated(text):
    """`@2` stands for an annotation with level 2."""
    return parse(re.sub(r"@(\d)", r"mgmt.mgmt = #mgmt.mgmt<level = \1>", text))


def states(module):
    declared = (pair for op in module.walk() for pair in annotations.declared(op))
    return {value.name: (mgmt.level, mgmt.dimension) for value, mgmt in declared}


SUM = """func.func @f(%a: f32 {secret.secret, @2}, %p: f32) -> (f32 {@2}) {
  %k = mgmt.init %p {@2} : f32
  %r = arith.addf %a, %k {@2} : f32
  return %r : f32
}"""


def test_no_pass_names_the_annotation():
    assert len(PASS_FILES) > len(PASSES)
    for path in PASS_FILES:
        nodes = list(ast.walk(ast.parse(path.read_text(encoding="utf-8"))))
        words = {getattr(node, field, None) for node in nodes for field in ("id", "attr", "name")}
        texts = [node.value for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, str)]
        assert words.isdisjoint({"KEY", "Mgmt"}) and not any("mgmt.mgmt" in text for text in texts), path


def test_without_the_inference_the_passes_leave_no_annotation(monkeypatch):
    options = Options(engine="clingo", scheme="bgv", passes=("manage", "peel", "regroup", "place", "distribute"))
    assert "mgmt.mgmt" in str(optimise(parse(random_program(1)), options).module)
    monkeypatch.setattr(Annotator, "run", lambda *_: None)
    text = str(optimise(parse(random_program(1)), options).module)
    assert "mgmt.modreduce" in text and "mgmt.mgmt" not in text


def test_a_new_op_moves_what_follows_it_and_its_plaintext_but_not_the_promised_result():
    context = Context(annotated(SUM), OPTIONS)
    total = context.module.functions()[0].regions[0].ops[1]
    with context.rewrite() as rewriter:
        [low] = rewriter.insert_before(total, Op("mgmt.level_reduce", total.operands[:1], ["f32"])).results
        low.name = "%low"
        rewriter.set_operand(total, 0, low)
    assert states(context.module) == {"%a": (2, 2), "%k": (1, 2), "%low": (1, 2), "%r": (1, 2)}
    assert [found.code for found in check(context.module, OPTIONS).diagnostics] == ["level_annotation"]


def test_the_levels_of_the_arguments_annotate_a_whole_program():
    context = Context(parse(re.sub(r",? ?\{?@2\}?", "", SUM).replace("secret.secret", "secret.secret}")), OPTIONS)
    with context.rewrite(sources={context.module.functions()[0].regions[0].args[0]: State(2)}):
        pass
    assert str(context.module) == str(annotated(SUM))


def test_a_kernel_keeps_its_level_and_what_follows_counts_from_there():
    module = annotated("""func.func @f(%a: f32 {secret.secret, @5}) -> f32 {
      %k = "kernel.eval_chebyshev"(%a) {@2} : (f32) -> f32
      %p = arith.mulf %k, %k {@2} : f32
      %r = mgmt.modreduce %p {@1} : f32
      return %r : f32
    }""")
    expected = {"%a": (5, 2), "%k": (2, 2), "%p": (2, 3), "%p_lin": (2, 2), "%r": (1, 2)}
    assert states(optimise(module, OPTIONS).module) == expected


def test_levels_survive_the_removal_of_the_first_annotated_ops():
    module = annotated("""func.func @f(%a: i32 {secret.secret}, %b: i32 {secret.secret}) -> i32 {
      %x = mgmt.modreduce %a {@0} : i32
      %y = mgmt.modreduce %b {@0} : i32
      %r = arith.addi %x, %y {@0} : i32
      return %r : i32
    }""")
    result = optimise(module, Options(engine="clingo", objective="count"))
    assert states(result.module) == {"%r": (1, 2), "%r_low": (0, 2)}


def test_a_loop_that_uses_up_levels_is_still_reported():
    module = annotated("""func.func @f(%a: i32 {secret.secret, @2}, %p: i32) -> i32 {
      %k = mgmt.init %p {@2} : i32
      %r = affine.for %i = 0 to 3 iter_args(%acc = %k) -> i32 {
        %s = arith.addi %acc, %a {@2} : i32
        %t = mgmt.level_reduce %s {@1} : i32
        affine.yield %t : i32
      } {__argattrs = [{@2}], __resattrs = [{@2}]}
      return %r : i32
    }""")
    with pytest.raises(HeirlogError, match="edge_level"):
        optimise(module, Options(engine="clingo", passes=("place",)))


@pytest.mark.parametrize("seed", range(4))
def test_the_relations_kept_from_the_inference_are_those_of_the_annotated_program(seed):
    options = Options(engine="clingo", scheme="bgv")
    context = Context(parse(random_program(seed)), options)
    PASSES["manage"].run(context)
    fresh, names = Analysis(context.module, options), list(context.analysis.program.relations)
    fresh.need(*names)
    kept = context.engine.derive(context.analysis.inputs(names), names)
    assert kept["ciphertext_op"] and kept["level"]
    assert kept == {name: fresh.numbered(name) for name in kept}


@pytest.mark.parametrize("control", [(), ("scf.if", "affine.if")])
@pytest.mark.parametrize(("scheme", "budget"), [("bgv", None), ("bfv", None), ("ckks", 2)])
def test_annotating_after_placement_gives_what_annotating_each_rewrite_does(scheme, budget, control, monkeypatch):
    text = random_program(2, 25, type="i16", control=control, depth=2 * bool(control), relinearize="any")
    options, runs, run = Options(engine="clingo", scheme=scheme, level_budget=budget), [], Annotator.run
    monkeypatch.setattr(Annotator, "run", lambda *given: runs.append(given[-1]) or run(*given))
    once = str(optimise(parse(text), options).module)
    assert control or (runs[0] and runs.count(False) == 1)
    monkeypatch.setattr(Context, "annotates_later", property(lambda _: False, lambda *_: None), raising=False)
    assert once == str(optimise(parse(text), options).module)
