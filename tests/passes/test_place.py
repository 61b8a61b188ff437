import json

import pytest
from programs import random_arguments, random_program
from support import CASES, MULTIPLIES_AT_LEVEL_0, case, cli, corpus, heir_opt, managed_corpus, needs_corpus, needs_heir

from heirlog import HeirlogError, Options, check, optimise, parse
from heirlog.passes.place import placement as place
from heirlog.running.interpreter import run


def placed(module, **options):
    return optimise(module, Options(**{"passes": ("place",), "engine": "clingo", **options}))


def relinearizations(module, **options):
    report = placed(module, **options).report
    assert report["optimal"]
    return report["after"]["relinearizations"]


def secret_function(body, arguments="abc", level=None, type="i32"):
    mgmt = "" if level is None else f", mgmt.mgmt = #mgmt.mgmt<level = {level}>"
    listed = "".join(f"%{name}: {type} {{secret.secret{mgmt}}}, " for name in arguments)
    return parse(f"func.func @f({listed}%p: {type}, %flag: i1) -> {type} {{\n{body}\nreturn %r : {type}\n}}")


@pytest.mark.parametrize("solver", ["cut", "ilp"])
@pytest.mark.parametrize(
    ("name", "options", "expected"),
    [
        ("relin_loop_product_and_sum", {}, 7),
        ("relin_loop_product_and_sum", {"scope": "block"}, 13),
        ("relin_baby_giant", {}, 8),
        ("relin_baby_giant", {"scope": "block"}, 60),
        ("relin_if_both_branches", {}, 1),
        ("relin_while_sum", {}, 1),
        ("relin_shared_product", {}, 2),
        ("relin_call", {}, 2),
        ("relin_linear_term_first", {}, 3),
        ("relin_linear_term_first", {"mixed_degree": True}, 1),
        ("relin_loop_dot_from_zero", {"scope": "block"}, 64),
        ("relin_rescaled_squares", {}, 1),
        ("depth_loop_quadratic_map", {}, 5),
        ("secretness_control_dependence", {}, 0),
    ],
)
def test_cases(name, options, expected, solver):
    assert relinearizations(case(name), solver=solver, objective="count", **options) == expected
    assert relinearizations(case(name), solver=solver, **options) == expected


def is_quick(row):
    """The unrolled networks take a minute, and have rolled twins."""
    return not (row["file"].startswith(("mnist", "matvec_512x784")) and ".unrolled" in row["file"])


@needs_corpus
@needs_heir
@pytest.mark.parametrize("row", list(filter(is_quick, managed_corpus())), ids=lambda row: row["file"])
def test_corpus_reaches_the_fewest_relinearizations(row):
    # On all of [-1, 1], these two leave a domain or the modulus.
    narrow = (0.1, 0.2) if row["file"] in ("batchnorm_sigmoid.ckks.mlir", "cross_level.ckks.mlir") else None
    module, valid = corpus(row["file"]), row["file"] != MULTIPLIES_AT_LEVEL_0
    for mixed in (False, True) if int(row["products"]) else (False,):
        result = placed(module, objective="count", mixed_degree=mixed, input_range=narrow, check=valid)
        assert result.report["after"]["relinearizations"] == int(row["fewest_mixed" if mixed else "fewest_equal"])
        assert result.report["check"] == ("holds" if valid else None) and result.report["optimal"]
        heir_opt(str(result.module))
    report = optimise(module, Options(engine="clingo", input_range=narrow, check=valid)).report
    if row["valid_as_given"] == "yes":
        assert report["estimate"]["after_us"] <= report["estimate"]["before_us"]
    most = {"matvec_512x784_nokernel": 23, "mnist_nokernel": 32, "mnist_openfhe": 28}.get(row["file"].partition(".")[0])
    assert report["after"]["modreduces"] <= (most or int(row["modreduces"]))


@needs_corpus
def test_a_decryption_helper_follows_its_repaired_result():
    assert "dimension = 3" in str(corpus("mult_indep_16.bfv.mlir")).partition("__decrypt__")[2]
    helper = str(placed(corpus("mult_indep_16.bfv.mlir")).module).partition("__decrypt__")[2]
    assert "dimension" not in helper and "relinearize" not in helper


@pytest.mark.parametrize("seed", range(25))
def test_random_programs_keep_their_results(seed):
    text = random_program(seed)
    target = ("heir", "seal", "lattigo")[seed % 3]
    result = placed(parse(text), target=target)
    output = str(result.module)
    assert result.report["check"] == "holds" and result.report["optimal"]
    assert str(placed(parse(output), target=target).module) == output
    for trips in (0, 1, 3):
        arguments = random_arguments(text, trips, trips == 1)
        before, after = (run(parse(program), arguments=arguments) for program in (text, output))
        assert after.results[0].tolist() == before.results[0].tolist()
    if not result.report["assumed_trip_counts"] and not result.report["assumed_branches"]:
        assert after.counts["relinearize"] == result.report["after"]["relinearizations"]


def test_an_optimal_program_is_printed_as_it_came():
    module = secret_function("%ab = arith.muli %a, %b : i32\n%r = mgmt.relinearize %ab {note} : i32")
    assert str(placed(module).module) == str(module) and relinearizations(module) == 1


def test_a_relinearization_goes_into_the_one_branch_that_needs_it():
    body = """%ab = arith.muli %a, %b : i32
    %r = scf.if %flag -> i32 {
      %x = arith.muli %ab, %p : i32
      scf.yield %x : i32
    } else {
      scf.yield %c : i32
    }"""
    assert relinearizations(secret_function(body)) == 0.5


SCALED_SUM = """%ab = arith.muli %a, %b : i32
%bc = arith.muli %b, %c : i32
%x = arith.muli %ab, %p : i32
%r = arith.addi %x, %bc : i32"""
LINEAR_MINUS_PRODUCT = """%ab = arith.muli %a, %b : i32
%bc = arith.muli %b, %c : i32
%x = arith.subi %c, %ab : i32
%r = arith.addi %x, %bc : i32"""


@pytest.mark.parametrize(
    ("body", "options", "expected"),
    [
        (SCALED_SUM, {"target": "heir", "mixed_degree": True}, 2),
        (SCALED_SUM, {"target": "seal"}, 1),
        (SCALED_SUM, {"target": "openfhe"}, 1),
        (LINEAR_MINUS_PRODUCT, {"target": "seal"}, 1),
        (LINEAR_MINUS_PRODUCT, {"target": "seal", "mixed_degree": False}, 2),
        (LINEAR_MINUS_PRODUCT, {"target": "lattigo"}, 2),
        (LINEAR_MINUS_PRODUCT, {"target": "lattigo", "scheme": "ckks"}, 1),
    ],
)
def test_each_target_has_its_own_rules(body, options, expected):
    assert relinearizations(secret_function(body), **options) == expected


def test_a_higher_degree_cap_saves_relinearizations_where_the_target_allows_it():
    module = secret_function("%ab = arith.muli %a, %b : i32\n%r = arith.muli %ab, %c : i32")
    assert relinearizations(module, objective="count") == 2
    assert relinearizations(module, objective="count", max_degree=3, target="openfhe") == 1
    with pytest.raises(HeirlogError, match="--max-degree"):
        placed(module, max_degree=3, target="seal")


def test_sinking_keeps_levels_scales_and_plaintexts_true():
    def at(level, scale, dimension=""):
        return f"{{mgmt.mgmt = #mgmt.mgmt<level = {level}{dimension}, scale = {scale}>}} : f32"

    body = f"""%k = mgmt.init %p {at(0, 45)}
    %ab = arith.mulf %a, %b {at(1, 90, ", dimension = 3")}
    %ab1 = mgmt.relinearize %ab {at(1, 90)}
    %ab2 = mgmt.modreduce %ab1 {at(0, 45)}
    %x = arith.addf %ab2, %k {at(0, 45)}
    %bc = arith.mulf %b, %c {at(1, 90, ", dimension = 3")}
    %bc1 = mgmt.relinearize %bc {at(1, 90)}
    %bc2 = mgmt.modreduce %bc1 {at(0, 45)}
    %r = arith.addf %x, %bc2 {at(0, 45)}"""
    text = str(placed(secret_function(body, level=1, type="f32"), target="seal").module)
    assert f"%k = mgmt.init %p {at(1, 90)}" in text
    assert f"%r = arith.addf %x, %bc {at(1, 90, ', dimension = 3')}" in text
    assert f"%r_lin = mgmt.relinearize %r {at(1, 90)}" in text
    assert f"%r_low = mgmt.modreduce %r_lin {at(0, 45)}" in text
    assert text.count("mgmt.modreduce") == text.count("mgmt.init") == 1


def test_duplicate_chains_of_modreduces_become_one():
    chain = "%{0}1 = mgmt.modreduce %a : i32\n%{0}2 = mgmt.modreduce %{0}1 : i32\n"
    report = placed(secret_function(chain.format("x") + chain.format("y") + "%r = arith.muli %x2, %y2 : i32")).report
    assert (report["before"]["modreduces"], report["after"]["modreduces"]) == (4, 2)


def test_an_unmodeled_op_gets_degree_1_and_one_warning():
    body = """%ab = arith.muli %a, %b : i32
    %x = "my.op"(%ab) : (i32) -> i32
    %r = "my.op"(%x) : (i32) -> i32"""
    result = placed(secret_function(body))
    assert '"my.op"(%ab_lin)' in str(result.module)
    assert len(result.warnings) == 1 and result.report["check"] == "unknown"


def test_a_user_can_describe_an_op(tmp_path):
    (tmp_path / "mine.dl").write_text('op_semantics("my.add", "add").')
    body = """%ab = arith.muli %a, %b : i32
    %bc = arith.muli %b, %c : i32
    %r = "my.add"(%ab, %bc) : (i32, i32) -> i32"""
    assert relinearizations(secret_function(body)) == 2
    assert relinearizations(secret_function(body), rules=(tmp_path / "mine.dl",)) == 1


def test_a_distributed_program_is_placed_through_its_generics():
    distributed = optimise(case("relin_loop_product_and_sum"), Options(passes=("distribute",), engine="clingo")).module
    result = placed(distributed)
    assert result.report["after"]["relinearizations"] == 7
    assert check(parse(str(result.module))).status == "holds"


def test_counts_too_large_for_the_solver_are_not_called_optimal():
    opening = "".join(f"affine.for %i{depth} = 0 to 500000000 {{\n" for depth in range(3))
    body = f"{opening}%x = arith.muli %a, %b : i32\n%y = arith.muli %x, %x : i32\n}}}}}}\n%r = arith.muli %a, %c : i32"
    report = placed(secret_function(body)).report
    assert report["after"]["relinearizations"] == 500000000**3 + 1
    assert not report["optimal"]


def test_a_planted_bad_plan_is_not_written(monkeypatch, tmp_path):
    def forgetful(problem, solve=place.solve_cut):
        plan = solve(problem)
        plan.taken[max(use for use, steps in enumerate(plan.taken) if steps)] = ()
        return plan

    monkeypatch.setattr(place, "solve_cut", forgetful)
    output = tmp_path / "out.mlir"
    output.write_text("as it was")
    done = cli("opt", CASES / "relin_shared_product.mlir", "-o", output)
    assert done.exit_code == 1 and "nothing was written" in done.stderr and "degree 2" in done.stderr
    assert output.read_text() == "as it was"


def test_the_summary_and_the_report_state_their_assumptions(tmp_path, engine):
    path = tmp_path / "report.json"
    done = cli("opt", CASES / "relin_while_sum.mlir", "--report", path, "--assumed-trips", 5, "--engine", engine)
    report = json.loads(path.read_text())
    assert report["format"] == 1 and report["optimal"] and report["engine"] == engine
    assert (report["before"]["products"], report["after"]["relinearizations"]) == (6, 1)
    assert report["assumed_trip_counts"] == [{"line": 9, "op": "scf.while", "trips": 5}]
    assert {"read", "analyse", "place", "check", "print"} <= report["seconds"].keys()
    assert "5 trips at line 9" in done.stderr and "proved optimal" in done.stderr


def test_the_report_has_the_noise_budget_where_the_parameters_are_known():
    def noise(**options):
        settings = Options(engine="clingo", scheme="bgv", ring_size=16384, plaintext_modulus=65537, **options)
        return optimise(case("order_difference_of_squares"), settings).report["noise"]

    first, swapped = (noise(prime_bits=(60, 50, 50), order=order) for order in ("relinearize-first", "modreduce-first"))
    assert first["least_bits"] > swapped["least_bits"] > 0 and noise() is None


def test_an_unmodeled_product_keeps_its_relinearization():
    body = """%q = "my.mul"(%a, %b) {} : (i32, i32) -> i32
    %n = arith.muli %q, %p : i32
    %r = mgmt.relinearize %n : i32"""
    assert relinearizations(secret_function(body)) == 1
    annotated = '%r = "my.mul"(%a, %b) {mgmt.mgmt = #mgmt.mgmt<level = 1, dimension = 3>} : (i32, i32) -> i32'
    text = str(placed(secret_function(annotated, level=1)).module)
    assert "dimension = 3" in text and "mgmt.relinearize %r" in text


def test_an_unmodeled_op_may_only_pass_a_degree_on():
    body = '%q = arith.muli %a, %b : i32\n%m = "my.move"(%q) : (i32) -> i32\n%r = mgmt.relinearize %m : i32'
    text = str(placed(secret_function(body)).module)
    assert text.count("mgmt.relinearize") == 1 and '"my.move"(%q_lin)' in text


def test_a_relinearization_inside_an_unmodeled_region_is_not_doubled():
    body = """%q = arith.muli %a, %b : i32
    %r = "my.scope"() ({ %l = mgmt.relinearize %q : i32
    "my.yield"(%l) : (i32) -> () }) : () -> i32"""
    with pytest.raises(HeirlogError, match="%q is relinearized inside the region"):
        placed(secret_function(body))


def test_declared_degrees_of_arguments_are_never_changed_for_outside_callers():
    def program(dimension, visibility="", caller=""):
        mgmt = f"mgmt.mgmt = #mgmt.mgmt<level = 1, dimension = {dimension}>"
        return parse(
            f"func.func {visibility} @g(%v: i32 {{secret.secret, {mgmt}}}) -> i32 {{ return %v : i32 }}{caller}"
        )

    with pytest.raises(HeirlogError, match="%v is declared with degree 3, above the limit of 2"):
        placed(program(4))
    assert "dimension = 4" in str(placed(program(4), max_degree=3).module)
    caller = "func.func @f(%a: i32 {secret.secret}) { %r = call @g(%a) : (i32) -> i32\nreturn }"
    with pytest.raises(HeirlogError, match="%v is declared above degree 1"):
        placed(program(3, "", caller))
    assert relinearizations(program(3, "private", caller)) == 0


def test_steps_on_the_arguments_of_a_while_body_are_annotated():
    mgmt = "{mgmt.mgmt = #mgmt.mgmt<level = 1>}"
    body = f"""%q = arith.muli %a, %b {mgmt} : i32
    %r = scf.while (%s = %q) : (i32) -> i32 {{ scf.condition(%flag) %s : i32 }} do {{
    ^bb0(%t: i32):
      scf.if %flag {{ %u = arith.muli %t, %a {mgmt} : i32 }}
      %w = arith.addi %t, %q {mgmt} : i32
      %x = arith.muli %a, %a {mgmt} : i32
      %y = arith.addi %w, %x {mgmt} : i32
      scf.yield %y : i32
    }} attributes {{__argattrs = [{mgmt}], __resattrs = [{mgmt}]}}"""
    module = secret_function(body, level=1)
    assert f"mgmt.relinearize %t {mgmt}" in str(placed(module).module)


def test_removing_the_relinearization_of_a_public_value_warns():
    result = placed(secret_function("%q = arith.muli %p, %p : i32\n%r = mgmt.relinearize %q : i32"))
    assert [warning.position.line for warning in result.warnings] == [3]


def test_what_a_declared_function_promises_stays_true():
    high = "{mgmt.mgmt = #mgmt.mgmt<level = 1, dimension = 3>}"
    call = secret_function("%r = arith.addi %a, %a : i32", level=1)
    text = str(call).replace("arith.addi %a, %a : i32", f"call @g(%a) {{__resattrs = [{high}]}} : (i32) -> i32")
    output = str(placed(parse(text + "func.func private @g(i32) -> i32")).module)
    assert high in output and "mgmt.relinearize %r" in output
    with pytest.raises(HeirlogError, match="declared with degrees above 1"):
        placed(parse(text + f"func.func private @g(i32 {high}) -> i32"))
