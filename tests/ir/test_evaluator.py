"""The evaluator, the trip counts, the passes, the checker and the interpreter agree on public expressions."""

import itertools
import json
import operator

import numpy as np
import pytest
from support import CASES, cli

from heirlog import HeirlogError, Options, check, derive, optimise, parse
from heirlog.ir.evaluator import KnownNumbers
from heirlog.running.interpreter import run

BYTES = (-128, -127, -7, -1, 0, 1, 2, 7, 100, 127)
ORDERS = ("lt", "le", "gt", "ge")
SIGNED = {"addi": np.add, "subi": np.subtract, "muli": np.multiply, "remsi": np.fmod, "floordivsi": np.floor_divide}
SIGNED |= {"andi": np.bitwise_and, "ori": np.bitwise_or, "xori": np.bitwise_xor, "minsi": min, "maxsi": max}
SIGNED |= {"divsi": lambda a, b: np.trunc(a / b), "ceildivsi": lambda a, b: np.ceil(a / b), "shrsi": np.right_shift}
SIGNED |= {"cmpi eq,": operator.eq, "cmpi ne,": operator.ne} | {f"cmpi s{o},": getattr(operator, o) for o in ORDERS}
UNSIGNED = {"divui": np.floor_divide, "remui": np.mod, "minui": min, "maxui": max, "shli": np.left_shift}
UNSIGNED |= {"ceildivui": lambda a, b: np.ceil(a / b), "shrui": np.right_shift}
UNSIGNED |= {f"cmpi u{order},": getattr(operator, order) for order in ORDERS}


def worth(body, type):
    """What the evaluator and the interpreter make of `%r`; None where it is undefined."""
    module = parse(f"func.func @f() -> {type} {{\n{body}\nreturn %r : {type}\n}}")
    (evaluated,) = KnownNumbers.constants(module).read(module.functions()[0].regions[0].ops[-1].operands)
    try:
        return evaluated, run(module).results[0].item()
    except HeirlogError:
        return evaluated, None


@pytest.mark.parametrize("name", [*SIGNED, *UNSIGNED])
def test_integer_ops_agree_with_numpy(name):
    for a, b in itertools.product(BYTES, repeat=2):
        expected = None
        if not (b == 0 and ("div" in name or "rem" in name)) and not (name.startswith("sh") and not 0 <= b < 8):
            exact = SIGNED[name](a, b) if name in SIGNED else UNSIGNED[name](a % 256, b % 256)
            expected = np.int64(exact).astype(np.int8)
        body = f"%a = arith.constant {a} : i8\n%b = arith.constant {b} : i8\n%r = arith.{name} %a, %b : i8"
        assert worth(body, "i1" if "cmpi" in name else "i8") == (expected, expected), (a, b)


TABLE = "%t = arith.constant dense<[0.0, 0.1]> : tensor<2xf32>\n%i = arith.constant {} : index\n"
TABLE += "%x = tensor.extract %t[%i] : tensor<2xf32>\n%y = arith.constant 0.1 : f32\n%r = arith.cmpf oeq, %x, %y : f32"


@pytest.mark.parametrize(
    ("body", "type", "expected"),
    [
        ("%t = arith.constant true\n%r = arith.index_cast %t : i1 to index", "index", -1),
        ("%t = arith.constant true\n%f = arith.constant false\n%r = arith.cmpi slt, %t, %f : i1", "i1", 1),
        ("%a = arith.constant 200 : i8\n%r = arith.index_castui %a : i8 to index", "index", 200),
        ("%a = arith.constant 40 : i8\n%r = math.cttz %a : i8", "i8", 3),
        ("%n = arith.constant 0x7FC00000 : f32\n%r = arith.cmpf ugt, %n, %n : f32", "i1", 1),
        (
            "%a = arith.constant 16777216.0 : f32\n%b = arith.constant 1.0 : f32\n%r = arith.addf %a, %b : f32",
            "f32",
            2**24,
        ),
        ("%a = arith.constant 1.0e9 : f32\n%r = arith.fptosi %a : f32 to i8", "i8", None),
        (f"%a = arith.constant {2**62} : index\n%r = affine.apply affine_map<(d) -> (d * 2)>(%a)", "index", -(2**63)),
        (TABLE.format(1), "i1", 1),
        (TABLE.format(0), "i1", 0),
        (TABLE.format(-1), "i1", None),
    ],
)
def test_casts_floats_and_tables(body, type, expected):
    assert worth(body, type) == (expected, expected)


def squaring(head, setup):
    end = head.partition(".")[0] + ".yield"
    head, _, type = head.partition(" : ")
    constants = "".join(f"%c{number} = arith.constant {number} : index\n" for number in range(8))
    return parse(f"""func.func @f(%x: i64 {{secret.secret}}, %n: index) -> i64 {{
      {constants}{setup}
      %r = {head} iter_args(%a = %x) -> (i64) {type and ": " + type} {{
        %square = arith.muli %a, %a : i64
        {end} %square : i64
      }}
      return %r : i64
    }}""")


def counted(type, lower, upper, step):
    setup = "\n".join(f"%{n} = arith.constant {c} : {type}" for n, c in zip("lus", (lower, upper, step), strict=True))
    return f"scf.for unsigned %i = %l to %u step %s : {type}", setup


TO_U = "scf.for %i = %c0 to %u step %c1"
BELOW = "%m = arith.subi %c0, %c1 : index\n%t = arith.cmpi ult, %m, %c1 : index\n"
LOOPS = {
    "quotient": (TO_U, "%u = arith.divui %c7, %c2 : index", 3),
    "shift": (TO_U, "%u = arith.shli %c1, %c2 : index", 4),
    "narrow sum": (
        TO_U,
        "%b = arith.constant 129 : i8\n%s = arith.addi %b, %b : i8\n%u = arith.index_cast %s : i8 to index",
        2,
    ),
    "unsigned test": (TO_U, BELOW + "%u = arith.select %t, %n, %c3 : index", 3),
    "branch": (TO_U, BELOW + "%u = scf.if %t -> index { scf.yield %n : index } else { scf.yield %c2 : index }", 2),
    "minimum": (TO_U, "%u = affine.min affine_map<(d) -> (d - 3, 5)>(%c7)", 4),
    "affine operands": ("affine.for %i = %c2 to affine_map<()[s] -> (s * 2)>()[%c3]", "", 4),
    "top bit in the upper bound": (*counted("i8", 100, 250, 40), 4),
    "top bit in both bounds": (*counted("i8", 130, 255, 25), 5),
    "top bit in the step": (*counted("i8", 0, 250, 200), 2),
    "top bit in the lower bound": (*counted("i8", 200, 100, 1), 0),
    "top bit of 32": (*counted("i32", 0, 4_000_000_000, 1_500_000_000), 3),
    "top bit of 64": (*counted("i64", 1, 2**64 - 1, 2**62), 4),
}


@pytest.mark.parametrize("name", LOOPS)
def test_every_part_counts_the_same_trips(name, engine):
    *loop, trips = LOOPS[name]
    module = squaring(*loop)
    assert [row[-1] for row in derive(module, "trip_count", Options(engine=engine))] == [trips]
    assert run(module).counts["mul"] == trips
    result = optimise(module, Options(scheme="bgv", engine=engine))
    assert result.report["before"]["products"] == result.report["after"]["products"] == trips
    assert not result.report["assumed_trip_counts"]
    assert run(result.module, None, [3, 1]).results == [3**2**trips]
    assert check(result.module, against=module).status == "holds"


@pytest.mark.parametrize("options", [{}, {"unroll_factor": 2}], ids=["fully", "in pairs"])
def test_unsigned_loops_keep_their_counters_when_unrolled(options):
    bounds = itertools.product((0, 120, 131), (127, 128, 200, 255), (7, 15, 130))
    for lower, upper, step in bounds:
        head, setup = counted("i8", lower, upper, step)
        text = str(squaring(head, setup)).replace(
            "%square = arith.muli %a, %a", "%wide = arith.extsi %i : i8 to i64\n%square = arith.addi %a, %wide"
        )
        module, counters = parse(text), np.arange(lower, upper, step).astype(np.int8)
        unrolled = optimise(module, Options(passes=("unroll",), engine="clingo", **options)).module
        assert run(unrolled, None, [0, 0]).results == run(module, None, [0, 0]).results == [counters.sum()]
        assert run(unrolled).op_counts["scf.yield"] == (len(counters) // 2 if options and len(counters) > 3 else 0)


@pytest.mark.parametrize("setup", ["%u = arith.addi %n, %c1 : index", "%u = arith.divui %c7, %c0 : index"])
def test_a_bound_with_no_constant_value_gives_no_trip_count(setup):
    assert derive(squaring(TO_U, setup), "trip_count") == []


def test_computed_bounds_are_constant_bounds(engine):
    rows = derive(squaring(*LOOPS["quotient"][:2]), "constant_bounds", Options(engine=engine))
    assert [row[-3:] for row in rows] == [(0, 3, 1)]


def test_the_checker_adds_up_a_loop_bound():
    parameters = ("--ring-size", 4096, "--prime-bits", 40, "--plaintext-modulus", 65537)
    done = cli("check", CASES / "verdict_loop_bound_is_constant_sum.mlir", *parameters)
    assert done.exit_code == 0 and "12.0 bits" in done.output and "trips" not in done.output


def test_an_unsigned_loop_past_the_top_bit_is_managed(tmp_path):
    output, path = tmp_path / "out.mlir", tmp_path / "report.json"
    done = cli("opt", CASES / "trips_unsigned_for_top_bit.mlir", "--scheme", "bgv", "-o", output, "--report", path)
    assert done.exit_code == 0 and "levels used: 2" in done.stderr
    report = json.loads(path.read_text())
    assert (report["after"]["products"], report["assumed_trip_counts"]) == (2, [])
    assert json.loads(cli("run", output, "--arg", 3).stdout)["results"] == [81]
