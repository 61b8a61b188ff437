import re
from itertools import pairwise

import numpy as np
import pytest
from programs import random_arguments, random_program
from support import compiler_for, corpus, needs_corpus, needs_heir

from benchmarks import deep
from heirlog.analysis.relations import Analysis
from heirlog.driver.pipeline import optimise
from heirlog.ir.rewriter import Rewriter
from heirlog.ir.syntax.reader import parse
from heirlog.running.interpreter import run
from heirlog.support.errors import HeirlogError
from heirlog.support.options import Options
from heirlog.validate.checks import check

FEWEST = {"newton": 3, "goldschmidt": 4, "logistic_training": 4, "gated_recurrence": 4}
FEWEST |= {"composite_max": 4, "residual": 3, "fan_out": 2, "perceptron": 3}


def planned(program, budget=None, scheme="ckks", passes=("levels", "place"), **options):
    """The output, read back from its text and checked, and the report."""
    module = parse(program, "in.mlir") if isinstance(program, str) else program
    chosen = Options(scheme=scheme, level_budget=budget, passes=passes, engine="clingo", **options)
    result = optimise(module, chosen)
    assert result.report["check"] in ("holds", None)
    return parse(str(result.module), "out.mlir"), result.report


def verdict(module):
    options = Options(engine="clingo")
    return check(Analysis(module, options), options, prove=False).status


def function(body, extra="", type="f32"):
    text = f"func.func @f(%a: T {{secret.secret}}, %b: T {{secret.secret}}{extra}) -> T {{\n{body}\nreturn %r : T\n}}"
    suffix = "f" if "f" in type else "i"
    return re.sub(r"\bT\b", type, re.sub(r"\b(add|mul) ", rf"arith.\1{suffix} ", text))


def powers(count, start="%a", name="%r"):
    names = [start, *(f"{name}{index}" for index in range(1, count)), name]
    return "\n".join(f"{new} = mul {old}, {old} : T" for old, new in pairwise(names))


@pytest.mark.parametrize("name", deep.PROGRAMS)
def test_deep_programs_get_the_fewest_bootstraps_and_keep_their_loops(name):
    text = deep.PROGRAMS[name]()
    output, report = planned(text, 10, input_range=(0.5, 0.5))
    arguments = [0.5] * text.count("secret.secret")
    ran = run(output, arguments=arguments, options=Options(engine="clingo"))
    assert ran.counts["bootstrap"] == report["levels"]["bootstraps"] == FEWEST[name] and report["levels"]["optimal"]
    assert np.array_equal(ran.results, run(parse(text, ""), arguments=arguments).results)
    assert ("affine.for" in str(output)) == ("affine.for" in text)


def test_deleting_any_bootstrap_or_rescale_is_caught():
    output, _ = planned(function(powers(3, name="%p") + "\n%q = mul %p, %b : T\n%r = add %q, %p1 : T"), 2)
    doomed = [index for index, op in enumerate(output.walk()) if op.name in ("mgmt.bootstrap", "mgmt.modreduce")]
    assert len(doomed) == 5 and verdict(output) == "holds"
    for index in doomed:
        copy = output.clone()
        op = list(copy.walk())[index]
        rewriter = Rewriter(copy)
        rewriter.replace(op, [], op.operands)
        rewriter.commit()
        assert verdict(copy) == "violated", op


def test_a_program_that_fits_its_budget_gets_no_bootstrap_and_no_spare_level():
    _, report = planned(function(powers(3)), 10)
    assert (report["levels"]["top"], report["after"]["bootstraps"]) == (3, 0)


def test_the_chain_is_no_longer_than_the_bootstraps_need():
    output, report = planned(function(powers(11)), 10)
    assert report["after"]["bootstraps"] == 1 and report["levels"]["top"] == 6 and "level = 7" not in str(output)


def test_a_rotation_runs_below_the_rescale_and_as_low_as_its_users_allow():
    body = "%k = arith.constant 1 : index\n%turned = tensor_ext.rotate %b, %k : T, index\n" + powers(2, name="%p")
    body += "\n%moved = tensor_ext.rotate %p, %k : T, index\n%r = add %moved, %turned : T"
    output, _ = planned(function(body, type="tensor<4xf32>"))
    assert re.findall(r"tensor_ext.rotate.*level = (\d)", str(output)) == ["0", "0"]


def test_a_managed_program_is_planned_anew_only_when_asked():
    first, _ = planned(function(powers(4)), 2)
    assert planned(first, passes=None)[1]["after"]["bootstraps"] == 1
    assert planned(first)[1]["levels"]["budget"] == 2
    output, report = planned(first, 4, passes=("levels",))
    assert (report["before"]["bootstraps"], report["after"]["bootstraps"]) == (1, 0) and verdict(output) == "holds"


LOOP = "%r = affine.for %i = 0 to BOUND iter_args(%x = START) -> T {\n%p = mul %x, %b : T\naffine.yield %p : T\n}"


@pytest.mark.parametrize("trips", [0, 1, 4, 7])
def test_a_loop_of_unknown_length_runs_every_trip(trips):
    output, report = planned(function(LOOP.replace("BOUND", "%n").replace("START", "%a"), ", %n: index"), 3)
    assert report["levels"]["loops"] == [{"line": 2, "rolled": True, "peeled": 0, "unroll_factor": 3}]
    assert run(output, arguments=[3, 2, trips]).results == [3 * 2**trips]


def test_a_loop_that_fits_the_budget_is_unrolled_and_one_that_starts_public_is_planned():
    _, report = planned(function(LOOP.replace("BOUND", "3").replace("START", "%a")), 3)
    assert not report["levels"]["loops"][0]["rolled"] and report["after"]["bootstraps"] == 0
    output, report = planned(function(LOOP.replace("BOUND", "31").replace("START", "%k"), ", %k: T"), 3)
    assert run(output, arguments=[0, 2, 1]).results == [2**31] and report["after"]["bootstraps"] <= 10


def test_a_triangular_nest_that_fits_the_budget_gets_no_bootstrap():
    inner = LOOP.replace("BOUND", "affine_map<(d) -> (d)>(%j)").replace("START", "%y").replace("%r", "%q")
    nest = f"%r = affine.for %j = 0 to 3 iter_args(%y = %a) -> T {{\n{inner}\naffine.yield %q : T\n}}"
    output, report = planned(function(nest), 10)
    assert (report["levels"]["top"], report["after"]["bootstraps"]) == (3, 0)
    assert run(output, arguments=[1, 2]).results == [8]


def test_branches_and_calls_take_bootstraps():
    twice = "func.func private @twice(%a: f32) -> f32 {\n" + function(powers(2)).split("\n", 1)[1] + "\n"
    body = """%p = func.call @twice(%a) : (T) -> T
        %r = scf.if %c -> T {
          %q = func.call @twice(%p) : (T) -> T
          scf.yield %q : T
        } else {
          scf.yield %b : T
        }"""
    output, report = planned(twice + function(body, ", %c: i1"), 2)
    assert report["levels"]["bootstraps"] in (0.5, 1)
    assert [run(output, "f", [2, 5, test]).results for test in (1, 0)] == [[65536], [5]]


@pytest.mark.parametrize("seed", range(8))
def test_random_control_flow_keeps_its_results_under_a_tight_budget(seed):
    text = random_program(seed, 8, control=("affine.for", "scf.if", "scf.for", "scf.while"), relinearize="eager")
    output, report = planned(text, 1 + seed % 2, check=False)  # Some values are too large to bootstrap.
    assert verdict(output) == "holds"
    arguments = random_arguments(text, 2, seed % 3 == 0)
    assert report["levels"]["top"] <= 1 + seed % 2
    assert np.array_equal(run(output, arguments=arguments).results, run(parse(text, ""), arguments=arguments).results)


def test_cp_sat_plans_on_request():
    costs = [planned(function(powers(5)), 2, solver=solver)[1] for solver in ("cut", "ilp")]
    assert [report["levels"]["solver"] for report in costs] == ["variable elimination", "CP-SAT"]
    assert costs[0]["after"] == costs[1]["after"] and costs[1]["levels"]["optimal"]


SERIES = "%r = kernel.eval_chebyshev %a <coefficients = [0.1, 0.2, 0.3, 0.4, 0.5]> : T -> T"


@pytest.mark.parametrize(
    ("text", "scheme", "budget", "message"),
    [
        (
            function(powers(4), type="i16"),
            "bgv",
            2,
            r"in.mlir:4:.*arith.muli is past the level budget of 2.*\n.* works is 4",
        ),
        (function(SERIES), "ckks", 2, r"in.mlir:2:.*kernel.eval_chebyshev uses 3 levels.*\n.* works is 3"),
        (function(powers(1)), "ckks", 0, r"in.mlir:2:.*arith.mulf uses 1 level, .*\n.* works is 1"),
    ],
)
def test_a_budget_that_is_too_small_names_the_op_and_the_least_that_works(text, scheme, budget, message):
    with pytest.raises(HeirlogError, match=message):
        planned(text, budget, scheme)
    planned(text, int(message[-1]), scheme)


def test_on_openfhe_a_bootstrap_returns_below_the_arguments():
    output, _ = planned(f"module attributes {{backend.openfhe}} {{{function(powers(26))}}}", 2)
    assert re.findall(r"(?:%a: |mgmt.bootstrap).*?level = (\d+)", str(output)) == ["24", "2"]


@needs_corpus
@pytest.mark.parametrize(("name", "top"), [("matvec_8x4", 1), ("pooling1d", 1), ("conv2d_dilated", 1), ("sigmoid", 4)])
def test_no_level_is_spent_after_a_kernel(name, top):
    assert planned(corpus(f"{name}.ckks.mlir"))[1]["levels"]["top"] == top


@pytest.mark.parametrize("backend", ["lattigo", pytest.param("openfhe", marks=needs_heir)])
def test_compile_takes_the_budget_from_heirs_option(backend, tmp_path):
    text = function(powers(3 if backend == "lattigo" else 25))
    emit = "code" if backend == "lattigo" else "scheme"  # C++ with a bootstrap is refused.
    lowered = compiler_for(text, "ckks", tmp_path, "greedy-level-budget=2 min-slot-count=8", backend, emit).compile()
    assert len(re.findall(r"\bp\.Bootstrap\(|\.bootstrap ", lowered.text)) == 1 and "HEIR's" not in "".join(
        lowered.summary
    )


@needs_heir
def test_compile_keeps_its_levels_where_heir_would_switch_before_the_first_product(tmp_path):
    options = "greedy-modulus-switch-before-first-mul=true"
    lowered = compiler_for(function(powers(2)), "ckks", tmp_path, options, emit="scheme").compile()
    assert "manage: CKKS levels used: 2" in lowered.summary
    assert len(re.findall(r"ckks\.mul ", lowered.text)) == 2
