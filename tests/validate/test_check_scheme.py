import re
import shlex

import pytest
from support import CASES, CORPUS, cli, corpus_index, needs_corpus, needs_heir

from benchmarks.scheme_level import lowered, removals_caught
from heirlog.ir.syntax.reader import parse
from heirlog.support.errors import HeirlogError
from heirlog.support.options import Options
from heirlog.validate.checks.scheme import check_scheme

PRIMES = (36028797018652673, 35184372121601, 35184372744193)
T = 65537


def spelled(degree, level, scale, scheme):
    """The type of a ciphertext, or at degree 0 of a plaintext."""
    numbers, encoding = (
        ("f64", "inverse_canonical") if scheme == "ckks" else (f"!mod_arith.int<{T} : i64>", "full_crt_packing")
    )
    scaled = f"#lwe.{encoding}_encoding<scaling_factor = {scale}>"
    plain = f"plaintext_space = <ring = <coefficientType = {numbers}>, encoding = {scaled}>"
    if not degree:
        return f"!lwe.lwe_plaintext<{plain}>"
    basis = ", ".join(f"!mod_arith.int<{prime} : i64>" for prime in PRIMES[: level + 1])
    space = f"<ring = <coefficientType = !rns.rns<{basis}>>, encryption_type = mix, size = {degree + 1}>"
    chain = f"<elements = <{', '.join(f'{prime} : i64' for prime in PRIMES)}>, current = {level}>"
    return f"!lwe.lwe_ciphertext<{plain}, ciphertext_space = {space}, modulus_chain = {chain}>"


def program(body, scheme="ckks", fresh=45):
    """Statements `%r = op %a %b <properties> : degree level scale` on a fresh %x, one a line from line 2."""
    types, lines = {"%x": spelled(1, 2, fresh, scheme), "%data": "tensor<4xf32>"}, []
    for statement in body.split(";"):
        result, op, operands, properties, state = re.fullmatch(
            r" ?(%\w+) = (\S+) ([%\w ]+?)( <.*>)? : (.*)", statement
        ).groups()
        types[result], names = spelled(*map(int, state.split()), scheme), operands.split()
        signature = f"({', '.join(map(types.get, names))}) -> {types[result]}"
        lines.append(
            f'{result} = "{op if "." in op else f"{scheme}.{op}"}"({", ".join(names)}){properties or ""} : {signature}'
        )
    head = f"func.func @f(%x: {types['%x']}, %data: tensor<4xf32>) -> {types[result]} {{"
    return parse("\n".join([head, *lines, f"return {result} : {types[result]} }}"]), "t")


def found(module, **options):
    return [f"{each.code}:{each.position.line}" for each in check_scheme(module, Options(**options)).diagnostics]


SQUARE = "%q = mul %x %x : 2 2 90"
RESCALED = f"{SQUARE}; %l = relinearize %q : 1 2 90; %r = rescale %l : 1 1 45"
BOTTOM = "%b = level_reduce %x <{levelToDrop = 2}> : 1 0 45"


def encoded(level, scale=45):
    return f"%p = lwe.rlwe_encode %data <{{level = {level}, scale = {scale}}}> : 0 0 45"


@pytest.mark.parametrize(
    ("body", "faults"),
    [
        (f"{RESCALED}; %y = level_reduce %x : 1 1 45; %s = add %r %y : 1 1 45", []),
        (SQUARE, ["nonlinear_result:3"]),
        ("%q = mul %x %x : 1 2 90", ["degree_annotation:2"]),
        ("%q = mul %x %x : 2 2 45; %l = relinearize %q : 1 2 45", ["scale_annotation:2"]),
        (f"{SQUARE}; %t = rotate %q : 2 2 90; %l = relinearize %t : 1 2 90", ["nonlinear_operand:3"]),
        ("%l = relinearize %x : 1 2 45", ["needless_relinearization:2"]),
        (f"{SQUARE}; %l = relinearize %q <{{from_basis = array<i32: 0, 1>}}> : 1 2 90", ["degree_annotation:3"]),
        (f"{SQUARE}; %l = relinearize %q : 1 2 90; %r = rescale %l : 1 2 45", ["level_annotation:4"]),
        (f"{SQUARE}; %l = relinearize %q : 1 2 90; %s = add %l %x : 1 2 90", ["unequal_scales:4"]),
        (f"{RESCALED}; %s = sub %r %x : 1 1 45", ["unequal_levels:5"]),
        (f"{BOTTOM}; %r = rescale %b : 1 0 45", ["level_below_zero:3"]),
        (f"{BOTTOM}; {encoded(0)}; %m = mul_plain %b %p : 1 0 90", ["scale_overflow:4"]),
        (f"{BOTTOM}; %f = bootstrap %b : 1 2 45", []),
        (f"{SQUARE}; %l = relinearize %q : 1 2 90; %f = bootstrap %l : 1 2 90", ["unrescaled_operand:4"]),
        (f"{encoded(2)}; %s = lwe.radd_plain %x %p : 1 2 45", []),
        (f"{encoded(1)}; %s = add_plain %x %p : 1 2 45", ["plaintext_level:3"]),
        (f"{encoded(2, 40)}; %s = add_plain %x %p : 1 2 45", ["scale_annotation:2"]),
        ("%k = kernel.eval_chebyshev %x <{coefficients = [1.0, 1.0, 1.0]}> : 1 0 45", []),
        ("%k = kernel.eval_chebyshev %x <{coefficients = [1.0, 1.0, 1.0, 1.0, 1.0]}> : 1 0 45", ["kernel_level:2"]),
        ("%k = conjugate %x : 1 2 45", ["unmodeled_op:2"]),
    ],
)
def test_each_rule(body, faults):
    assert found(program(body)) == faults


def test_bgv_scales_are_residues():
    switched = 9 * pow(PRIMES[2], -1, T) % T
    body = "%q = mul %x %x : 2 2 9; %l = relinearize %q : 1 2 9; %r = modulus_switch %l : 1 1 "
    assert found(program(f"{body}{switched}", "bgv", 3)) == []
    assert found(program(f"{body}9", "bgv", 3)) == ["scale_annotation:4"]


def test_mixed_degrees_follow_the_target():
    def mixed(step):
        return program(f"%q = mul %x %x : 2 2 1; %s = {step} : 2 2 1; %l = relinearize %s : 1 2 1", "bgv", 1)

    assert found(mixed("add %x %q")) == ["unequal_degrees:3"]
    assert found(mixed("add %x %q"), target="lattigo", scheme="bgv") == []
    assert found(mixed("sub %x %q"), target="lattigo", scheme="bgv") == ["unordered_subtraction:3"]


def test_the_summary_leaves_out_scales_that_are_not_assigned():
    summaries = [check_scheme(program(f"%n = negate %x : 1 2 {s}", fresh=s), Options()).summary for s in (45, 0)]
    assert "levels and scales are sound" in summaries[0] and "degrees and levels are sound" in summaries[1]


def test_a_backends_ciphertexts_are_not_taken_for_cleartext():
    text = 'func.func @f(%x: !lattigo.rlwe.ciphertext) { "lattigo.use"(%x) : (!lattigo.rlwe.ciphertext) -> ()\nreturn }'
    done = cli("check", "-", "--engine", "clingo", input=text)
    assert done.exit_code == 3 and "lattigo.use" in done.stderr and "no_secret" not in done.stderr


def test_a_malformed_property_names_its_line():
    with pytest.raises(HeirlogError, match="t:3:1: error: cannot read this ckks"):
        found(program(f'{SQUARE}; %l = relinearize %q <{{from_basis = ["a"]}}> : 1 2 90'))


def test_the_case_fails_at_its_second_product():
    path = CASES / "verdict_scheme_level_unrelinearized.mlir"
    done = cli("check", path, "--engine", "clingo")
    assert done.exit_code == 1 and done.stderr.startswith(f"{path}:14:3: error: bgv.mul needs degree 1")
    assert "no secret" not in done.output


@needs_corpus
@needs_heir
@pytest.mark.parametrize("name", ["loop.ckks.mlir", "cross_level.bgv.mlir"])
def test_heirs_output_holds_until_a_relinearization_is_removed(name):
    flags = next(row["heir_flags"] for row in corpus_index() if row["file"] == name)
    text = lowered(CORPUS / name, shlex.split(flags), 60)
    module = parse(text, name)
    caught = list(removals_caught(module, Options()))
    assert caught and all(caught) and found(module) == []
    lower = parse(re.sub(r"level = [1-9] : i64", "level = 0 : i64", text), name)
    assert {fault.partition(":")[0] for fault in found(lower)} == {"plaintext_level"}
