"""Constant folding, both Z3 encodings and the interpreter agree on every integer operator."""

import time
from fractions import Fraction
from itertools import product

import pytest
import z3

from heirlog.ir.integers import wrap
from heirlog.ir.syntax.reader import parse
from heirlog.running import interpreter
from heirlog.solvers import equality, wrapping
from heirlog.solvers.equality import REAL, Expression, Prover
from heirlog.validate.equivalence import integers
from heirlog.validate.equivalence.controls import LoopBounds, Mirror
from heirlog.validate.equivalence.terms import Terms

NUMBERS = (-8, -7, -3, -1, 0, 1, 2, 7)
CAST_BITS = {"extsi": 6, "extui": 6, "trunci": 2, "index_cast": 64, "index_castui": 64}


def program(name):
    if name in CAST_BITS:
        type = "index" if "index" in name else f"i{CAST_BITS[name]}"
        op = f"arith.{name} %a : i4 to {type}"
    elif name in ("eq", "slt", "ult"):
        type, op = "i1", f"arith.cmpi {name}, %a, %b : i4"
    else:
        type, op = "i4", f"arith.{name}{'i' * (name in ('add', 'sub', 'mul'))} %a, %b : i4"
    return parse(f"func.func @f(%a: i4, %b: i4) -> {type} {{\n%r = {op}\nreturn %r : {type}\n}}", name)


@pytest.mark.parametrize("name", sorted(integers.FOLDED))
def test_every_reading_of_an_operator_agrees(name):
    module, bits = program(name), CAST_BITS.get(name, 1 if name in ("eq", "slt", "ult") else 4)
    for pair in product(NUMBERS, [1] if name in CAST_BITS else (-8, -1, 0, 2, 7)):
        numbers = list(pair[: 1 if name in CAST_BITS else 2])
        folded = integers.fold(name, numbers, 4, bits)
        if name in integers.DIVISIONS and not pair[1]:
            assert folded is None
            continue
        assert folded == interpreter.run(module, None, pair).results[0], pair
        vector = equality.encode(name, [z3.BitVecVal(number, 4) for number in numbers], bits)
        assert wrap(z3.simplify(vector).as_long(), bits) == folded, pair
        integer = wrapping.encode(name, [z3.IntVal(number) for number in numbers], bits, 4)
        if name not in ("andi", "ori", "xori"):
            assert z3.simplify(integer).as_long() == wrapping.wrap(folded, bits), pair


@pytest.mark.parametrize("name", ["andi", "ori", "xori", "add", "eq", "slt", "ult"])
def test_one_bit_is_minus_one_with_a_sign(name):
    for pair in product((0, 1), repeat=2):
        vector = z3.simplify(equality.encode(name, [z3.BitVecVal(bit, 1) for bit in pair], 1))
        integer = z3.simplify(wrapping.encode(name, [z3.IntVal(-bit) for bit in pair], 1, 1))
        assert vector.as_long() == -integer.as_long() == integers.fold(name, list(pair), 1, 1)


def solve(terms, truth=True, effort=10**6):
    prover = Prover()
    for number, term in enumerate(terms):
        prover.define(number, term)
    return prover.satisfy([(len(terms) - 1, truth)], effort, 60)


def test_integers_wrap_and_reals_do_not():
    def overflows(bits):
        one = Expression("constant", bits, value=1)
        return solve([Expression("input", bits), one, Expression("add", bits, (0, 1)), Expression("slt", 1, (2, 0))])

    assert overflows(8) == ("satisfiable", {0: 127})
    assert overflows(REAL) == ("unsatisfiable", {})


def test_a_real_witness_is_exact():
    numbers = [Expression("constant", REAL, value=value) for value in (3, Fraction(1, 2))]
    answer = solve([Expression("input", REAL), *numbers, Expression("mul", REAL, (0, 1)), Expression("eq", 1, (3, 2))])
    assert answer.inputs == {0: Fraction(1, 6)}


def test_too_little_effort_is_unknown():
    number = Expression("constant", 64, value=1_000_000_007 * 998_244_353)
    terms = [
        Expression("input", 64),
        Expression("input", 64),
        number,
        Expression("mul", 64, (0, 1)),
        Expression("eq", 1, (3, 2)),
    ]
    assert solve(terms, effort=10).status == "unknown"


def test_grouping_keeps_every_trip_in_order():
    for lower, upper, step, factor in product((-8, -3, 0, 5), range(-8, 8), (1, 2), (2, 3)):
        terms = Terms()
        first, last, by, stride = (terms.constant(number, "i4") for number in (lower, upper, step, step * factor))
        wanted = {LoopBounds(first, terms.constant(end, "i4"), stride, "slt") for end in range(-8, 8)}
        end = terms.numbers[Mirror(terms, wanted, set(), int.__eq__).grouping(LoopBounds(first, last, by, "slt")).upper]
        grouped = [start + k * step for start in range(lower, end, step * factor) for k in range(factor)]
        assert [*grouped, *range(end, upper, step)] == [*range(lower, upper, step)]


def test_the_time_limit_also_ends_the_asserting_of_a_large_polynomial(monkeypatch):
    prover = Prover()
    prover.define(0, Expression("input", 8))
    for number in range(1, 41):
        prover.define(number, Expression("mul", 8, (number - 1, 0)))
    prover.define(41, Expression("eq", 1, (40, 0)))
    assert prover.satisfy([(41, True)], 10**8, 60).status == "satisfiable"
    monkeypatch.setattr(z3.Solver, "add", lambda *_: time.sleep(5))
    monkeypatch.setattr(z3.Solver, "check", lambda *_: z3.unsat)
    assert prover.satisfy([(41, True)], 10**8, 0.05).status == "unknown"
