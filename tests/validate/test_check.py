"""The invariants of degrees, levels and secret types, and Z3's induction."""

import pytest
from programs import random_program
from snippets import function, loop, mgmt
from support import (
    CASES,
    CORPUS,
    MULTIPLIES_AT_LEVEL_0,
    case,
    cli,
    corpus,
    heir_opt,
    managed_corpus,
    needs_corpus,
    needs_heir,
)

from benchmarks.check_mutations import deletions_caught
from heirlog.analysis.relations import Analysis
from heirlog.driver.pipeline import optimise
from heirlog.ir.syntax.reader import parse
from heirlog.solvers.induction import Equation, solve
from heirlog.support.options import Options
from heirlog.validate.checks import check

SQUARE = "%q = mul %x, %x"
LOW = "%l = modreduce %x"
IDENTITY = "func.func private @g(%v: T) -> T {; return %v; }"
DROP = "func.func private @g(%v: T) -> T {; %w = modreduce %v; return %w; }"


def branch(first, second, test="%flag"):
    return f"%r = scf.if {test} -> T {{; scf.yield {first}; }} else {{; scf.yield {second}; }}"


def call(result, argument, callee="g"):
    return f"{result} = func.call @{callee}({argument}) : (T) -> T"


def verdict(program, prove=True, **chosen):
    options = Options(engine="clingo", **chosen)
    module = parse(program, "t.mlir") if isinstance(program, str) else program
    return check(Analysis(module, options), options, prove=prove)


def found(program, **chosen):
    outcome = verdict(program, **chosen)
    assert (outcome.status == "holds") == (not outcome.diagnostics)
    return [f"{finding.code}:{finding.position.line}" for finding in outcome.diagnostics]


DEGREES = [
    (f"{SQUARE}; %r = rotate %q, %n; return %r", {}, ["nonlinear_operand:3"]),
    (f"{SQUARE}; %k = relin %q; %r = rotate %k, %n; return %r", {}, []),
    (f"{SQUARE}; return %q", {}, ["nonlinear_result:3"]),
    (f"{SQUARE}; %s = mul %q, %p; %r = relin %s; return %r", {}, ["nonlinear_operand:3"]),
    (f"{SQUARE}; %s = mul %q, %p; %r = relin %s; return %r", {"target": "seal"}, []),
    (f"{SQUARE}; %s = modreduce %q; %r = relin %s; return %r", {}, ["nonlinear_operand:3"]),
    (f"{SQUARE}; %s = modreduce %q; %r = relin %s; return %r", {"order": "modreduce-first"}, []),
    (f"{SQUARE}; %s = tensor.cast %q : T to T; return %x", {"target": "openfhe"}, ["nonlinear_operand:3"]),
    (f"{SQUARE}; %s = add %x, %q; %r = relin %s; return %r", {}, ["unequal_degrees:3"]),
    (f"{SQUARE}; %s = add %x, %q; %r = relin %s; return %r", {"mixed_degree": True}, []),
    (f"{SQUARE}; %s = sub %x, %q; %r = relin %s; return %r", {"target": "lattigo"}, ["unordered_subtraction:3"]),
    (f"{SQUARE}; %s = sub %q, %x; %r = relin %s; return %r", {"target": "lattigo"}, []),
    (f"{SQUARE}; %s = sub %x, %q; %r = relin %s; return %r", {"target": "lattigo", "scheme": "ckks"}, []),
    (f"{SQUARE}; %s = mul %q, %x; %r = relin %s; return %r", {"max_degree": 3}, []),
    (f"{SQUARE}; %s = mul %q, %q; %r = relin %s; return %r", {"max_degree": 3}, ["degree_cap:3"]),
    ("%r = relin %x; return %r", {}, ["needless_relinearization:2"]),
    ("%r = relin %p; return %x", {}, ["public_relinearization:2"]),
    ("%q = mul %x, %p; return %q", {}, []),
    (f"{SQUARE}; {branch('%x', '%q')}; %k = relin %r; return %k", {"mixed_degree": True}, ["edge_degree:6"]),
    (f"{SQUARE}; {branch('%q', '%q')}; %k = relin %r; return %k", {}, []),
    (f"{SQUARE}; {branch('%p', '%q')}; return %r", {}, ["edge_degree:6"]),
    (f"{loop('%x', '%q = mul %a, %y; affine.yield %q')}; return %r", {}, ["edge_degree:4"]),
    (f"{SQUARE}; {loop('%q', 'affine.yield %x')}; return %r", {}, ["edge_degree:4"]),
    (f"{SQUARE}; {loop('%q', '%s = add %a, %q; affine.yield %s')}; %k = relin %r; return %k", {}, []),
    (f"{SQUARE}; {loop('%p', '%s = add %a, %q; affine.yield %s')}; return %r", {"target": "seal"}, ["edge_degree:5"]),
    (f"{SQUARE}; {call('%r', '%q')}; return %r", {}, ["nonlinear_argument:3"]),
    # Faults that stand alone are all reported; what only follows from one is not.
    (f"{SQUARE}; %s = mul %q, %q; %r = rotate %s, %n; return %r", {}, ["nonlinear_operand:3", "nonlinear_operand:4"]),
    (f"{SQUARE}; %s = add %q, %x; %t = add %s, %y; %r = rotate %t, %n; return %r", {}, ["unequal_degrees:3"]),
]


@pytest.mark.parametrize(("body", "chosen", "expected"), DEGREES)
def test_degrees(body, chosen, expected):
    assert found(function(body, others=IDENTITY), **chosen) == expected


LEVELS = [
    (f"{LOW}; %s = add %l, %y; %t = add %s, %y; return %t", None, ["unequal_levels:3"]),
    (f"{LOW}; %m = level_reduce %y; %s = add %l, %m; return %s", None, []),
    (f"{LOW}; %m = modreduce %l; return %m", None, []),
    (f"{LOW} @0; %m = modreduce %l @0; %o = modreduce %m @0; return %o", 1, ["level_below_zero:3"]),
    (f"{LOW} @2; %s = add %l, %l @2; return %s", 2, ["level_annotation:2"]),
    ("%s = add %x, %y @1; %t = add %s, %y @2; return %t", 2, ["level_annotation:2"]),
    ("%q = mul %x, %y @2; %s = add %q, %q @2; %r = relin %s @2; return %r", 2, ["degree_annotation:2"]),
    ("%s = add %x, %y @2/3; return %s", 2, ["degree_annotation:2"]),
    ("%c = init %p @1; %s = add %x, %c @2; return %s", 2, ["plaintext_level:3"]),
    ("%c = init %p @2; %s = add %x, %c @2; return %s", 2, []),
    (f"%c = init %p @1; {loop('%c', '%s = add %x, %a @2; affine.yield %s')}; return %r", 2, ["plaintext_level:3"]),
    (f"%e = tensor.empty() : T; %c = init %e @1; {loop('%c', 'affine.yield %x')}; return %r", 2, []),
    ("%m = level_reduce_min %x @1; return %m", 2, ["level_annotation:2"]),
    ("%m = level_reduce_min %x @0; %b = bootstrap %m @2; %s = add %b, %y @2; return %s", 2, []),
    ("%k = kernel.eval_chebyshev %x <coefficients = [1.0]> @3 : T -> T; return %k", 2, ["level_gain:2"]),
    ("%k = kernel.eval_chebyshev %x <coefficients = [1.0]> @0 : T -> T; return %k", 2, []),
    (f"{LOW}; {branch('%y', '%l')}; %s = add %r, %l; return %s", None, ["edge_level:6"]),
    (f"{loop('%x', '%l = modreduce %a; affine.yield %l')}; return %r", None, ["edge_level:4"]),
    (f"{loop('%x', '%l = modreduce %a; %b = bootstrap %l; affine.yield %b')}; return %r", None, []),
    # A sum from a public value can start at any level, but must keep it.
    (f"{LOW}; {loop('%p', '%s = add %a, %l; affine.yield %s')}; return %r", None, []),
    (f"{loop('%p', '%s = add %a, %x; %l = modreduce %s; affine.yield %l')}; return %r", None, ["unequal_levels:3"]),
    (f"{call('%s', '%x')}; {call('%t', '%y')}; %r = add %s, %t; return %r", None, []),
    (f"{call('%s', '%x')}; {call('%r', '%s')}; return %r", None, ["edge_level:3"]),
]


@pytest.mark.parametrize(("body", "level", "expected"), LEVELS)
def test_levels_and_annotations(body, level, expected):
    assert found(function(body, level, DROP)) == expected


def test_the_annotation_on_a_functions_result_is_checked():
    def returning(annotation):
        return function(f"{LOW} @1; return %l", 2).replace(
            "-> tensor<4xi32> {", f"-> (tensor<4xi32> {{{annotation}}}) {{"
        )

    assert found(returning(mgmt(1))) == []
    assert found(returning(mgmt(2))) == ["level_annotation:3"]
    assert found(returning(mgmt(1, 3))) == ["degree_annotation:3"]


def test_secret_control_needs_degree_one():
    text = """func.func @f(%x: i1 {secret.secret}) -> i1 {
      %q = arith.muli %x, %x : i1
      %r = scf.if %q -> i1 {
        scf.yield %q : i1
      } else {
        scf.yield %x : i1
      }
      return %r : i1
    }"""
    assert found(text) == ["nonlinear_condition:3", "nonlinear_selection:4"]


def test_a_diagnostic_has_its_line_causes_and_remedy():
    assert str(verdict(function(f"{SQUARE}; %sum = add %q, %q; %r = rotate %sum, %n; return %r"))) == (
        "t.mlir:4:1: error: rotation needs degree 1, but %sum has degree 2 [nonlinear_operand]\n"
        "t.mlir:3:1: note: %sum inherits its degree from %q\n"
        "t.mlir:2:1: note: %q multiplies two ciphertexts\n"
        "help: relinearize %sum before this op, or run: heirlog opt --passes place\n"
        "violated: 1 error on target heir"
    )


def test_a_long_chain_of_causes_is_cut_short():
    sums = "; ".join(f"%s{n + 1} = add %s{n}, %p" for n in range(2000))
    [error] = verdict(function(f"%s0 = mul %x, %x; {sums}; return %s2000"), target="seal").diagnostics
    assert [note.message for note in error.notes[-2:]] == [
        "%s1998 inherits its degree from %s0, through 1997 more values",
        "%s0 multiplies two ciphertexts",
    ]


def test_an_unmodeled_op_is_unknown_unless_something_is_violated():
    strange = f'{SQUARE}; %u = "my.op"(%q) : (T) -> T; %k = relin %u'
    assert verdict(function(f"{strange}; return %k")).exit_status == 3
    assert found(function(f"{strange}; return %q")) == ["nonlinear_result:5", "unmodeled_op:3"]
    assert found(function('%u = "my.op"(%p) : (T) -> T; return %x')) == []


def test_a_generic_must_take_its_secrets_as_operands():
    text = """func.func @f(%s: !secret.secret<tensor<4xi32>>, %n: index) -> !secret.secret<i32> {
      %g = secret.generic(OPERANDS) {
      BLOCK
        %e = tensor.extract USED[%n] : TYPE
        secret.yield %e : i32
      } -> !secret.secret<i32>
      return %g : !secret.secret<i32>
    }"""
    taken = text.replace("OPERANDS", "%s: !secret.secret<TYPE>").replace("BLOCK", "^body(%t: TYPE):")
    assert found(taken.replace("USED", "%t").replace("TYPE", "tensor<4xi32>")) == []
    captured = text.replace("OPERANDS", "").replace("BLOCK", "").replace("tensor.extract USED[%n] : TYPE", "USE")
    use = '"tensor.extract"(%s, %n) : (!secret.secret<tensor<4xi32>>, index) -> i32'
    assert found(captured.replace("USE", use)) == ["captured_secret:4"]


CARRYING_LOOP = """!t = tensor<4xi32>
!s = !secret.secret<!t>
func.func @f(%x: !s, %p: !t, %n: index) -> !s {
  %r:2 = affine.for %i = 0 to 4 iter_args(%a = %x, %b = %p) -> (!s, !t) {
    STEP
    affine.yield %a, %moved : !s, !t
  }
  return %r#0 : !s
}"""


def test_a_collapsed_generic_is_rejected_and_its_carried_type_is_named():
    text = CARRYING_LOOP.replace("STEP", '%moved = "tensor.cast"(%a) : (!s) -> !t')
    assert found(text) == ["bare_secret:5", "hidden_secret:6"]
    assert "%b receives the secret %moved, but its type tensor<4xi32> hides that" in str(verdict(text))
    assert found(CARRYING_LOOP.replace("STEP", "%moved = secret.reveal %a : !s -> !t")) == []


@pytest.mark.parametrize("step", ["%moved = USE", "%g = secret.generic() { %t = USE secret.yield %t : !t } -> !s"])
def test_a_rotation_of_a_carried_secret_that_no_generic_takes_is_rejected(step):
    text = CARRYING_LOOP.replace("STEP", step.replace("USE", '"tensor_ext.rotate"(%a, %n) : (!s, index) -> !t'))
    result = cli("check", "-", input=text.replace("%a, %moved", "%g, %b") if "%g" in step else text)
    assert result.exit_code == 1 and result.stderr.startswith("<stdin>:5:")
    assert "a secret can be used only as an operand of a secret.generic" in result.stderr


def test_z3_proves_loops_and_only_runs_for_them():
    summed = function(f"{SQUARE}; {loop('%q', '%s = add %a, %q; affine.yield %s', 10**8)}; %k = relin %r; return %k")
    assert verdict(summed).summary.endswith("Z3 proved 1 carried ciphertext inductive, for every trip count")
    assert "Z3" not in verdict(summed, prove=False).summary
    assert "Z3" not in verdict(function("return %x")).summary
    assert verdict(summed, time_limit=1e-9).status == "unknown"


def test_the_unsat_core_names_the_ops_in_conflict_and_no_other():
    body = "%other = add %x, %y; %t = rotate %a, %n; %l = modreduce %t; affine.yield %l"
    [error] = verdict(function(f"{loop('%x', body)}; return %r")).diagnostics
    assert [(note.position.line, note.message) for note in error.notes if note.message.startswith("  ")] == [
        (4, "  tensor_ext.rotate: level(%t) = level(%a)"),
        (5, "  mgmt.modreduce: level(%l) = level(%t) - 1"),
        (6, "  affine.yield: level(%a) = level(%l)"),
    ]


def test_z3_settles_levels_that_no_ciphertext_anchors():
    lowest = "%m = arith.maxsi %x, %y : T; %k = modreduce %m"
    assert found(function(f"{lowest}; %s = add %k, %m; return %s")) == ["not_inductive:4"]
    assert found(function(f"{lowest}; %s = add %k, %k; return %s")) == []


def test_the_solver_takes_plain_equations():
    base = [Equation(0, "degree", 0, "constant", 1), Equation(1, "degree", 1, "sum", 0, 0)]
    assert solve([*base, Equation(2, "degree", 1, "max", 0, 1)], 10).status == "solved"
    step = Equation(2, "degree", 0, "less", 1)
    assert solve([*base, step, Equation(3, "level", 0, "constant", -1)], 10) == ("conflict", [*base, step])


def valid_by_the_placement_rules(analysis):
    analysis.need("flows", "degree", "needs_linear", "ciphertext_op", "idle_management")
    degrees, roles = analysis.mapping("degree"), analysis.rows("ciphertext_op")
    return (
        all(degrees.get(source, 1) == degrees.get(target, 1) for source, target in analysis.rows("flows"))
        and all(degrees[op.operands[index]] == 1 for op, index in analysis.rows("needs_linear"))
        and all(degrees[op.operands[0]] > 1 for op, role in roles if role == "relinearize")
        and all(len({degrees[v] for v in op.operands}) == 1 for op, role in roles if role in ("add", "sub"))
        and not analysis.rows("idle_management")
    )


def test_the_invariants_agree_with_the_degree_rules_on_random_programs():
    statuses = []
    for seed in range(40):
        module = parse(random_program(seed, 2 + seed % 5), "t.mlir")
        statuses.append(verdict(module).status)
        assert (statuses[-1] == "holds") == valid_by_the_placement_rules(Analysis(module, Options(engine="clingo"))), (
            seed
        )
    assert set(statuses) == {"holds", "violated"}


def deletions(modules, **chosen):
    options = Options(passes=("place",), objective="count", engine="clingo", **chosen)
    return [caught for module in modules for caught in deletions_caught(optimise(module, options).module, options)]


@pytest.mark.parametrize("mixed", [False, True])
def test_deleting_any_relinearization_from_an_optimised_case_is_caught(mixed):
    caught = deletions((case(path.stem) for path in sorted(CASES.glob("relin_*.mlir"))), mixed_degree=mixed)
    assert len(caught) > 10 and all(caught)


@needs_corpus
def test_deleting_any_relinearization_from_the_optimised_corpus_is_caught():
    names = [row["file"] for row in managed_corpus() if 0 < int(row["fewest_equal"]) < 8 and "mnist" not in row["file"]]
    caught = deletions(map(corpus, names), input_range=(0.1, 0.2))
    assert len(caught) > 50 and all(caught)


@needs_corpus
def test_the_corpus_is_judged_as_its_index_says():
    for row in (row for row in managed_corpus() if ".unrolled" not in row["file"]):
        # The large networks are slow to bound, and have twins without kernels that are not.
        outcome = verdict(corpus(row["file"]), prove="mnist" not in row["file"] or "nokernel" in row["file"])
        if row["file"] == "cross_level.ckks.mlir":  # On inputs of 1 it reaches 676, and its primes hold 512.
            assert [(each.severity, each.code) for each in outcome.diagnostics] == [("error", "modulus_overflow")]
            continue
        if row["file"] == "batchnorm_sigmoid.ckks.mlir":  # Its weights are arguments, and take the sigmoid to 2.4.
            assert [(each.severity, each.code) for each in outcome.diagnostics] == [("error", "outside_domain")]
            continue
        if row["file"] == MULTIPLIES_AT_LEVEL_0:
            assert [finding.code for finding in outcome.diagnostics] == ["product_level"] * 3
            continue
        assert outcome.status == ("holds" if row["valid_as_given"] == "yes" else "violated"), row["file"]
        if outcome.status == "holds":
            assert {finding.code for finding in outcome.diagnostics} <= {"outside_domain"}
        else:
            first = outcome.diagnostics[0]
            assert first.code == "nonlinear_operand"
            assert "arith.muli" in (CORPUS / row["file"]).read_text().splitlines()[first.position.line - 1]


@needs_heir
def test_heirs_own_placement_in_a_loop_is_refuted():
    source = (CASES / "relin_loop_product_and_sum.mlir").read_text()
    text = heir_opt(source, "--annotate-module=backend=lattigo", "--optimize-relinearization")
    line = next(number for number, code in enumerate(text.splitlines(), 1) if "affine.yield" in code)
    result = cli("check", "-", input=text)
    assert result.exit_code == 1
    assert f"<stdin>:{line}:9: error: affine.yield passes %6, of degree 2, to %arg3" in result.stderr
    assert "arith.muli: degree(%6) = degree(%arg3) + degree(%input1)" in result.stderr


def test_against_judges_equivalence_and_warns_of_a_program_that_is_not_placed(tmp_path):
    original = tmp_path / "original.mlir"
    original.write_text(function("%q = mul %x, %y; %k = relin %q; %s = add %k, %x; return %s"))
    assert cli("check", original).exit_code == 0
    same = cli("check", original, "--against", original)
    assert (same.exit_code, same.stderr) == (0, "")
    unplaced = function("%q = mul %x, %y; %s = add %q, %x; return %s")
    assert cli("check", "-", input=unplaced).exit_code == 1
    equal = cli("check", "-", "--against", original, input=unplaced)
    assert equal.exit_code == 0 and "cannot run as it is" in equal.stderr
    assert cli("check", "-", "--against", original, input=unplaced.replace("addi", "subi")).exit_code == 1
    assert cli("check", "-", "--against", "-").exit_code == 2


def test_an_exhausted_noise_budget_is_reported_once_parameters_are_known():
    text = function("%q = mul %x, %y; %k = relin %q; %s = mul %k, %k; %r = relin %s; return %r")
    parameters = {"ring_size": 8192, "plaintext_modulus": 65537}
    assert found(text) == []
    assert found(text, prime_bits=(40, 40), **parameters) == ["noise_exhausted:4"]
    roomy = verdict(text, prime_bits=(60, 60, 60), **parameters)
    assert roomy.status == "holds" and "least noise budget left" in roomy.summary
    partial = verdict(text, **parameters)
    assert partial.status == "holds" and "the noise model was not run" in str(partial)


def test_levels_of_selections_and_cleartext_ops():
    select = "%s = arith.select %flag, %x, {} : T; return %s"
    assert found(function(f"{LOW}; {select.format('%l')}")) == ["unequal_levels:3"]
    assert found(function(f"{LOW}; {select.format('%y')}")) == []
    assert found(function("%m = math.absi %x @3 : T; return %m", level=2)) == ["level_gain:2"]
    assert found(function("%m = math.absi %x @1 : T; return %m", level=2)) == []


def test_nothing_lies_below_the_minimum_level():
    bottom = "%b = level_reduce_min %x; %s = add %b, %b"
    assert found(function(f"{bottom}; %l = modreduce %s; return %l")) == ["level_below_minimum:4"]
    assert found(function(f"{bottom}; %h = bootstrap %s; %l = modreduce %h; return %l")) == []


def test_what_memory_hides_is_not_called_sound():
    def through(memory, value, first=""):
        store = f"affine.store {value}, %m[0] : memref<1xT>; %v = affine.load %m[0] : memref<1xT>"
        return function(f"{first}%m = {memory}; {store}; return %v").replace("1xT", "1xtensor<4xi32>")

    allocated = "memref.alloc() : memref<1xT>"
    assert found(through(allocated, "%x")) == []
    assert found(through(allocated, "%l", f"{LOW}; ")) == ["unproved:5"]
    assert found(through('"memref.get_global"() <{name = @g}> : () -> memref<1xT>', "%x")) == ["unmodeled_op:2"]


def test_a_store_in_an_unmodeled_region_that_a_secret_picks_is_secret():
    program = """func.func @f(%x: i32 {secret.secret}, %p: i32, %m: memref<1xi32>) -> i32 {
      "my.switch"(%PICK) ({ affine.store %p, %m[0] : memref<1xi32>
        "my.yield"() : () -> () }) : (i32) -> ()
      %v = affine.load %m[0] : memref<1xi32>
      %q = arith.muli %v, %x : i32
      return %q : i32
    }"""
    assert found(program.replace("PICK", "x")) == ["nonlinear_result:6", "unmodeled_op:2"]
    assert found(program.replace("PICK", "p")) == []


def test_a_declared_function_may_mark_its_result_secret():
    body = "%v = func.call @g() : () -> T; %q = mul %v, %x; return %q"
    assert found(function(body, others="func.func private @g() -> (T {secret.secret})")) == ["nonlinear_result:4"]
    assert found(function(body, others="func.func private @g() -> T")) == []


def test_levels_of_a_function_that_only_calls_itself_are_checked_without_z3():
    again = "scf.if %flag {; %r = func.call @f(%x, %y, %p, %n, %flag) : (T, T, T, index, i1) -> T; }"
    assert found(function(f"{again}; {LOW}; %s = add %l, %y; return %s"), prove=False) == ["unequal_levels:6"]
    assert found(function(f"{again}; {LOW}; return %l"), prove=False) == []


def test_a_file_with_no_secret_says_so():
    empty = verdict("module {}")
    assert "no secret" in empty.summary and "sound" not in empty.summary
    assert [(each.severity, each.code) for each in empty.diagnostics] == [("warning", "no_secret")]
    assert "no secret" not in verdict(function("return %x")).summary
