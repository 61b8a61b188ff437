import pytest
from support import CASES, cli

from heirlog import parse
from heirlog.analysis.relations import Analysis
from heirlog.running.ranges.limits import NO_MODULI
from heirlog.support.options import Options
from heirlog.targets.parameters import SchemeParameters
from heirlog.validate.checks.meaning import impossible_ops
from heirlog.validate.checks.ranges import check_ranges
from heirlog.validate.equivalence import check_against


def program(arguments, body, type):
    """`S` marks a secret. The statements compute %r, one a line from line 2."""
    head = f"func.func @f({arguments.replace(' S', ' {secret.secret}')}) -> {type} {{"
    return "\n".join([head, *body.split("; "), f"return %r : {type} }}"])


def cast_faults(source, given):
    options = Options(engine="clingo", input_range=given)
    verdict = check_ranges(Analysis(parse(source, "t"), options), options, NO_MODULI)
    return [(each.severity, each.code, each.position.line) for each in verdict.diagnostics]


VECTOR = "tensor<4xi8>"
GENERIC = (
    "%e = tensor.empty() : tensor<4xi32>; %r = linalg.generic {indexing_maps = [affine_map<(i) -> (i)>, "
    'affine_map<(i) -> (i)>, affine_map<(i) -> (i)>], iterator_types = ["parallel"]} '
    f"ins(%a, %w : {VECTOR}, {VECTOR}) outs(%e : tensor<4xi32>) {{ ^bb0(%x: i8, %y: i8, %o: i32):; BODY; "
    "linalg.yield %z : i32 } -> tensor<4xi32>"
)


def generic(body):
    return program(f"%a: {VECTOR} S, %w: {VECTOR}", GENERIC.replace("BODY", body), "tensor<4xi32>")


def dot(type):
    return (
        f"%z = arith.constant dense<0> : tensor<{type}>; "
        f"%d = linalg.dot ins(%a, %a : {VECTOR}, {VECTOR}) outs(%z : tensor<{type}>) -> tensor<{type}>"
    )


MATMUL = (
    "%z = arith.constant dense<0> : tensor<2x2xi32>; %r = linalg.matmul {cast = #linalg.type_fn<cast_unsigned>} "
    "ins(%a, %a : tensor<2x2xi8>, tensor<2x2xi8>) outs(%z : tensor<2x2xi32>) -> tensor<2x2xi32>"
)
CASTS = {
    "product": ((CASES / "guard_extend_after_wrap.mlir").read_text(), (0, 11), (0, 12), 9),
    "unsigned": ((CASES / "guard_extend_unsigned.mlir").read_text(), (0, 127), (-1, 1), 7),
    "given without sign": ((CASES / "guard_extend_unsigned.mlir").read_text(), (0, 127), (0, 128), 7),
    "truncated": (
        program("%a: i32 S", "%t = arith.trunci %a : i32 to i8; %r = arith.sitofp %t : i8 to f32", "f32"),
        *((-128, 127), (-129, 0), 3),
    ),
    "index": (
        program("%a: i8 S", "%t = arith.addi %a, %a : i8; %r = arith.index_cast %t : i8 to index", "index"),
        *((-64, 63), (0, 64), 3),
    ),
    "lowest bit": (
        program("%a: i8 S", "%t = arith.trunci %a : i8 to i1; %r = arith.uitofp %t : i1 to f32", "f32"),
        *((0, 1), (0, 2), 3),
    ),
    "condition": (
        program("%a: i8 S", "%t = arith.trunci %a : i8 to i1; %r = arith.select %t, %a, %a : i8", "i8"),
        *((0, 1), (0, 2), 3),
    ),
    "dot": (
        program(f"%a: {VECTOR} S", f"{dot('i8')}; %r = arith.extsi %d : tensor<i8> to tensor<i32>", "tensor<i32>"),
        *((-5, 5), (-6, 6), 4),
    ),
    "body": (generic("%p = arith.muli %x, %y : i8; %z = arith.extsi %p : i8 to i32"), (-11, 11), (-12, 12), 5),
    "implied body": (program("%a: tensor<2x2xi8> S", MATMUL, "tensor<2x2xi32>"), (0, 9), (-1, 9), 3),
}


@pytest.mark.parametrize(("source", "kept", "broken", "line"), CASTS.values(), ids=CASTS)
def test_a_cast_of_a_secret_must_keep_its_number(source, kept, broken, line):
    assert cast_faults(source, kept) == []
    assert set(cast_faults(source, broken)) == {("error", "cast_range", line)}


@pytest.mark.parametrize(
    ("body", "wrong"),
    [
        ("%r = arith.extui %a : i1 to i8", False),
        ("%r = arith.extsi %a : i1 to i8", True),
        ("%s = arith.addi %a, %a : i1; %r = arith.extui %s : i1 to i8", True),
        ("%t = arith.constant true; %s = arith.subi %t, %a : i1; %r = arith.extui %s : i1 to i8", False),
        ("%t = arith.constant true; %s = arith.addi %t, %a : i1; %r = arith.extui %s : i1 to i8", True),
    ],
)
def test_a_secret_bit_is_0_or_1(body, wrong):
    assert [severity for severity, *_ in cast_faults(program("%a: i1 S", body, "i8"), None)] == ["error"] * wrong


def test_public_narrowing_and_unused_casts_set_no_limit():
    weights = "%u = arith.extui %y : i8 to i32; %s = arith.extsi %x : i8 to i32; %z = arith.muli %u, %s : i32"
    narrowed = "%u = arith.extui %a : i32 to i64; %p = arith.muli %a, %a : i32; %r = arith.trunci %p : i32 to i8"
    assert cast_faults(generic(weights), (-100, 100)) == []
    assert cast_faults(program("%a: i32 S", narrowed, "i8"), (-100, 100)) == []


def test_against_does_not_hold_of_a_managed_program_whose_cast_changes_a_value():
    source = (CASES / "guard_extend_after_wrap.mlir").read_text()
    managed = source.replace("%r = arith.extsi %x", "%l = mgmt.relinearize %x : i8\n%r = arith.extsi %l")

    def compare(text, given):
        return check_against(parse(text, "new"), parse(source, "old"), Options(engine="clingo", input_range=given))

    wrong, right = compare(managed, (0, 20)), compare(managed, (0, 11))
    assert wrong.status == "violated" and "%l reaches 400" in wrong.diagnostics[0].message
    assert right.status == "holds" and "for inputs in [0, 11]" in right.summary
    assert compare(source, (0, 20)).status == "holds"


@pytest.mark.parametrize(
    ("case", "scheme", "words"),
    [
        ("float_to_integer", "ckks", ":9:3: error: CKKS cannot run this arith.fptosi"),
        ("integer_comparison", "bgv", ":7:3: error: BGV cannot run this arith.cmpi: it compares secret integers"),
        ("secret_trip_count", "bfv", ":10:3: error: BFV cannot run this scf.for"),
    ],
)
def test_check_names_an_impossible_op_and_not_the_noise(case, scheme, words):
    parameters = "--ring-size", 4096, "--prime-bits", "30,30", "--plaintext-modulus", 65537
    done = cli("check", CASES / f"guard_{case}.mlir", "--scheme", scheme, *parameters)
    assert done.exit_code == 1 and words in done.stderr and "noise" not in done.stderr
    assert cli("check", CASES / f"guard_{case}.mlir").exit_code == 0


INTEGERS, FLOATS = "%a: i16 S, %p: i16, %c: i1 S", "%a: f32 S, %p: f32"
TABLE = "%t: tensor<4xi16> S, %s: index S, %i: index"
BRANCH = "%r = scf.if %c -> i16 { scf.yield %a : i16 } else { scf.yield %p : i16 }"
CHOICE = "%c = arith.cmpf {}, %a, %p : f32; %r = arith.select %c, %a, %p : f32"
ROUNDED = "%i = arith.fptosi %a : f32 to {0}; %r = arith.uitofp %i : {0} to f32"
WHILE = (
    "%r = scf.while (%x = %a) : (i16) -> i16 { scf.condition(%c) %x : i16 } do { ^bb0(%y: i16): scf.yield %y : i16 }"
)
QUOTIENT = "%q = arith.divsi {0}, {0} : i8; %m = arith.muli %q, %x : i8; %z = arith.extsi %m : i8 to i32"
OPS = [
    ("bgv", program(INTEGERS, "%r = arith.divsi %p, %a : i16", "i16"), [(2, "division")]),
    ("bgv", program(INTEGERS, "%q = arith.divsi %p, %p : i16; %r = arith.muli %q, %a : i16", "i16"), []),
    ("bgv", program(INTEGERS, "%q = arith.divsi %a, %p : i16; %r = arith.muli %a, %a : i16", "i16"), []),
    ("bgv", program(INTEGERS, "%k = arith.constant 1 : i16; %r = arith.divsi %a, %k : i16", "i16"), []),
    ("bgv", program(INTEGERS, "%k = arith.constant 1 : i16; %r = arith.shli %a, %k : i16", "i16"), [(3, "shift")]),
    ("ckks", program(INTEGERS, "%r = arith.maxsi %a, %p : i16", "i16"), [(2, "comparison")]),
    ("bfv", program(INTEGERS, "%r = arith.xori %c, %c : i1", "i1"), [(2, "bits")]),
    ("bgv", program(INTEGERS, "%r = math.ipowi %a, %p : i16", "i16"), [(2, "power")]),
    ("bgv", program(INTEGERS, "%r = arith.select %c, %a, %p : i16", "i16"), []),
    ("bgv", program(INTEGERS, BRANCH, "i16"), []),
    ("bgv", program(INTEGERS, WHILE, "i16"), [(2, "trips")]),
    ("bgv", program(TABLE, "%r = tensor.extract %t[%s] : tensor<4xi16>", "i16"), [(2, "index")]),
    ("bgv", program(TABLE, "%r = tensor.extract %t[%i] : tensor<4xi16>", "i16"), []),
    ("bgv", program(FLOATS, "%r = math.exp %a : f32", "f32"), [(2, "float")]),
    ("ckks", program(FLOATS, "%r = math.exp %a : f32", "f32"), []),
    ("ckks", program(FLOATS, CHOICE.format("ogt"), "f32"), []),
    ("ckks", program(FLOATS, CHOICE.format("oeq"), "f32"), [(2, "equality")]),
    ("ckks", program(FLOATS, ROUNDED.format("i8"), "f32"), [(2, "rounding")]),
    ("bgv", generic(QUOTIENT.format("%x")), [(4, "division")]),
    ("bgv", generic(QUOTIENT.format("%y")), []),
    (None, program(INTEGERS, "%r = arith.divsi %p, %a : i16", "i16"), []),
]


@pytest.mark.parametrize(("scheme", "source", "expected"), OPS, ids=range(len(OPS)))
def test_what_a_scheme_cannot_do(engine, scheme, source, expected):
    analysis = Analysis(parse(source, "t"), Options(engine=engine, scheme=scheme))
    analysis.need("impossible_op", "meaning_at_stake")
    assert [(analysis.module.position(op).line, cause) for op, cause in analysis.rows("impossible_op")] == expected
    assert analysis.rows("meaning_at_stake") or not expected
    assert [fault.position.line for fault in impossible_ops(analysis)] == [line for line, _ in expected]


def test_heirs_spelling_of_a_fitted_comparison_is_possible():
    module = parse(program(FLOATS, ROUNDED.format("i1"), "f32"), "t")
    assert impossible_ops(Analysis(module, Options(scheme="ckks"))) == []


@pytest.mark.parametrize(("length", "status"), [(4, "holds"), (3, "unknown")])
def test_against_does_not_hold_by_a_rotation_that_a_backend_does_otherwise(length, status):
    type = f"tensor<{length}xi16>"

    def turned(*shifts):
        steps = [
            f"%k{n} = arith.constant {shift} : index; %t{n + 1} = tensor_ext.rotate %t{n}, %k{n} : {type}, index"
            for n, shift in enumerate(shifts)
        ]
        return parse(
            program(f"%t0: {type} S", f"{'; '.join(steps)}; %r = mgmt.modreduce %t{len(shifts)} : {type}", type)
        )

    assert check_against(turned(2), turned(1, 1), Options(engine="clingo")).status == status


@pytest.mark.parametrize(("given", "severity"), [((0, 40), "error"), ((0, 20), "warning")])
def test_large_slots_pass_only_if_their_mean_magnitude_fits(given, severity):
    """Slots of either sign have a small mean, and yet one coefficient as large as they are."""
    type = "tensor<4xf32>"
    body = f"%k = arith.constant dense<[30.0, -30.0, 0.0, 0.0]> : {type}; %r = arith.mulf %a, %k : {type}"
    chosen = SchemeParameters(13, (1 << 55,), (1 << 60,), log_scale=45)
    options = Options(engine="clingo", scheme="ckks", input_range=given)
    verdict = check_ranges(Analysis(parse(program(f"%a: {type} S", body, type)), options), options, chosen)
    assert [(each.severity, each.code) for each in verdict.diagnostics] == [(severity, "modulus_overflow")]
