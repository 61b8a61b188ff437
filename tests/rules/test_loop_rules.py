"""rules/invariance.dl and rules/loops.dl, on both engines."""

import pytest
from loop_support import SECRET, function

from heirlog.analysis.relations import Analysis
from heirlog.ir.syntax.reader import parse
from heirlog.support.options import Options


def test_effects_spread_to_what_runs_them(derive):
    names = {"add": "arith.addi", "load": "memref.load", "assert": "cf.assert", "odd": "my.op", "dim": "tensor.dim"}
    assert derive(
        "has_effect",
        op=[(op, name, "body") for op, name in names.items()],
        structural=["while", "noisy", "quiet", "recursion", "call"],
        touches_memory=[("view", "%m")],
        region_kind=[("while", "while"), ("quiet", "for")],
        runs_op=[("noisy", "load"), ("quiet", "add"), ("recursion", "recursion"), ("call", "quiet")],
        called_body=[("recursion", "f"), ("call", "g")],
    ) == {"load", "assert", "odd", "view", "while", "noisy", "recursion"}


def test_an_op_is_invariant_unless_something_holds_it(derive):
    order = ["early_div", "assert", "late_div", "pure", "counted", "after_counted", "branch", "inner"]
    assert derive(
        "invariant_op",
        loop_op=[("loop", op) for op in order],
        loop=["loop"],
        region=[("loop", 0, "body"), ("branch", 0, "then")],
        argument=[("body", 0, "%i")],
        op=[(op, "any", "then" if op == "inner" else "body") for op in order],
        result=[(op, 0, f"%{op}") for op in order],
        operand=[("counted", 0, "%i"), ("after_counted", 0, "%counted"), ("inner", 0, "%i"), ("pure", 0, "%early_div")],
        has_effect=["assert"],
        may_trap=["early_div", "late_div"],
    ) == {("loop", "early_div"), ("loop", "pure")}


def test_only_cheap_total_ops_are_speculable(derive):
    names = ["arith.constant", "mgmt.init", "arith.cmpi", "arith.cmpi", "tensor.empty", "tensor.empty", "arith.muli"]
    ops = ["constant", "init", "test", "secret_test", "empty", "sized_empty", "product"]
    assert derive(
        "speculable",
        op=[(op, name, "body") for op, name in zip(ops, names, strict=True)],
        operand=[("sized_empty", 0, "%n")],
        reads_secret=["secret_test"],
    ) == {"constant", "init", "test", "empty"}


def test_moving_a_ciphertext_is_no_work(derive):
    assert derive(
        "works_on_ciphertext",
        ciphertext_op=[("product", "mul"), ("slice", "move")],
        runs_op=[("busy", "product"), ("idle", "slice")],
    ) == {"product", "busy"}


@pytest.fixture
def named(engine):
    """The rows of relations in a program, with each value by its name and each op by that of its first result."""

    def rows(text, *relations):
        analysis = Analysis(parse(text), Options(engine=engine))
        analysis.need(*relations)

        def name(cell):
            return cell if isinstance(cell, int) else getattr(cell, "results", [cell])[0].name.partition("#")[0]

        found = [{tuple(map(name, row)) for row in analysis.rows(relation)} for relation in relations]
        return [{row[0] if len(row) == 1 else row for row in each} for each in found]

    return rows


def counted(name, head, body="", inits="%a = %x", yields="%a"):
    types = ", ".join(["i32"] * inits.count("="))
    results = f"%{name}:{inits.count('=')}" if "," in inits else f"%{name}"
    end = f"{head.partition('.')[0]}.yield {yields} : {types}"
    return f"{results} = {head} iter_args({inits}) -> ({types}) {{ {body} {end} }}\n"


def under(name, test, inner, otherwise=""):
    return f"""%{name}_test = arith.cmpi {test} : index
        %{name}_if = scf.if %{name}_test -> i32 {{ {inner} scf.yield %{name} : i32 }}
        else {{ {otherwise} scf.yield %x : i32 }}\n"""


PARAMETERS = f"%x: i32 {SECRET}, %r: i32, %n: index, %m: index"
TO_N = "scf.for %i = %c0 to %n step %c1"


def test_guards_are_matched_with_bounds(named):
    half = "affine_map<()[s0] -> (s0 floordiv 2)>()"
    repeat = """%NAME = scf.while (%a = %x) : (i32) -> i32 { %go = arith.cmpi slt, %m, %n : index
        scf.condition(%go) %a : i32 } do { ^bb0(%b: i32): BODY scf.yield %b : i32 }\n"""
    body = [
        f"%nought = arith.constant 0 : index\n%half = affine.apply {half}[%n]\n",
        counted("constant", "affine.for %i = 0 to 2") + counted("empty", "affine.for %i = 2 to 2"),
        under("same", "slt, %c0, %n", counted("same", TO_N)),
        under("equal", "sgt, %n, %nought", counted("equal", TO_N)),
        under("other", "slt, %c0, %m", counted("other", TO_N)),
        under("signed", "slt, %c0, %n", counted("signed", TO_N.replace("for", "for unsigned"))),
        under("symbol", "slt, %c0, %n", counted("symbol", "affine.for %i = 0 to %n")),
        under("peeled", "slt, %c0, %n", counted("peeled", "affine.for %i = 1 to %n")),
        under("map", "slt, %m, %half", counted("map", f"affine.for %i = %m to {half}[%n]")),
        under("operand", "slt, %m, %half", counted("operand", f"affine.for %i = %m to {half}[%m]")),
        under("busy", "slt, %c0, %n", counted("busy", TO_N), "%w = arith.addi %x, %x : i32"),
        under("do", "slt, %c0, %n", repeat.replace("NAME", "do").replace("BODY", "")),
        repeat.replace("NAME", "while").replace("BODY", "%w = arith.addi %b, %b : i32"),
    ]
    entered, guards = named(function(PARAMETERS, "".join(body)), "always_entered", "guards_loop")
    assert entered == {"%constant", "%same", "%equal", "%symbol", "%map", "%busy", "%do"}
    assert guards == {f"%{name}_if" for name in ("same", "equal", "symbol", "peeled", "map", "do")}


def test_a_loop_is_worth_peeling_if_a_value_turns_secret_for_good(named):
    add = "%s = arith.addi %a, %x : i32"
    body = [
        counted("sum", TO_N, add, "%a = %one", "%s"),
        counted("direct", TO_N, "", "%a = %one", "%x"),
        counted("relay", TO_N, "", "%a = %x, %b = %one", "%a, %a"),
        counted("nested", TO_N, counted("inner", TO_N.replace("%i", "%j"), "", "%b = %a", "%x"), "%a = %one", "%inner"),
        counted("swap", TO_N, "", "%a = %x, %b = %one", "%b, %a"),
        counted("secret", TO_N, add, "%a = %x", "%s"),
        counted("public", TO_N, "", "%a = %one", "%zero"),
        "%k = arith.index_cast %x : i32 to index\n",
        counted("steered", TO_N.replace("%n", "%k"), add, "%a = %one", "%s"),
    ]
    late, worth = named(function(PARAMETERS, "".join(body)), "starts_public", "worth_peeling")
    assert worth == {"%sum", "%direct", "%relay", "%nested"}
    assert {loop for loop, _ in late} == worth | {"%swap"}


def test_plaintexts_and_secrets_are_told_apart(named):
    body = """%idle = mgmt.modreduce %one : i32
        %real = mgmt.modreduce %x : i32
        %mixed = arith.muli %x, %one : i32
        %plain = arith.muli %one, %one : i32
        """ + counted("late", TO_N, "", "%a = %one", "%a")
    body += counted("sum", TO_N, "%s = arith.addi %a, %x : i32", "%a = %one", "%s")
    idle, meets = named(function(PARAMETERS, body), "manages_public", "meets_ciphertext")
    assert (idle, meets) == ({"%idle"}, {("%mixed", 1), ("%sum", 3)})


def test_an_op_holds_the_secrets_inside_it(derive):
    assert derive(
        "holds_secret",
        reads_secret=["store"],
        secret=["%m"],
        result=[("alloc", 0, "%m"), ("add", 0, "%k")],
        op=[("store", "memref.store", "first"), ("add", "arith.addi", "second")],
        region=[("writer", 0, "first"), ("counter", 0, "second")],
    ) == {"store", "alloc", "writer"}


@pytest.mark.parametrize("annotated", [True, False])
def test_forms_that_heir_cannot_lower_are_named_at_its_management_stage(named, annotated):
    fixed, add = "affine.for %i = 0 to 4", "%s = arith.addi %a, %y : i32"
    branch = (
        "%t = arith.cmpi eq, %i, %c0 : index %s = scf.if %t -> i32 { scf.yield %a : i32 } else { scf.yield %y : i32 }"
    )
    body = [
        "%y = arith.addi %x, %x " + "{mgmt.mgmt = #mgmt.mgmt<level = 0>}" * annotated + " : i32\n",
        counted("pair", TO_N, "", "%a = %x, %b = %x", "%b, %a"),
        counted("fixed_pair", fixed, "", "%a = %x, %b = %x", "%b, %a"),
        counted("branching", fixed, branch, "%a = %one", "%s"),
        counted("open_inner", fixed, counted("s", TO_N.replace("%i", "%j"), "", "%b = %a", "%y"), "%a = %one", "%s"),
        counted("plain", TO_N, add, "%a = %one", "%s"),
        counted("rereads", fixed, add, "%a = %y", "%s"),
    ]
    found = named(
        function(PARAMETERS, "".join(body)), "guard_breaks_lowering", "peeling_breaks_lowering", "init_breaks_lowering"
    )
    assert found == ([{"%pair"}, {"%pair", "%branching", "%open_inner"}, {"%rereads"}] if annotated else [set()] * 3)
