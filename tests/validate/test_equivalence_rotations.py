"""Rotation algebra: the ways to write one linear map are proved equal, and a wrong shift or weight is refuted."""

import random
from fractions import Fraction

import numpy as np
import pytest
from support import corpus, needs_corpus

from heirlog.ir.syntax.reader import parse
from heirlog.running.interpreter.machine import Machine
from heirlog.support.options import Options
from heirlog.validate.equivalence import check_against, slots
from heirlog.validate.equivalence.budget import Budget
from heirlog.validate.equivalence.controls import Control
from heirlog.validate.equivalence.execution import SymbolicExecution
from heirlog.validate.equivalence.programs import Comparand
from heirlog.validate.equivalence.rows import Rows
from heirlog.validate.equivalence.weights import Weights

OPTIONS = Options(engine="clingo")
PROVED = "proved equal to old.mlir: 1 function by rotation algebra"


class Program:
    """Writes `@f` of the vectors %x, %y and %z, a matrix %m of four rows, a scalar %s and an index %n."""

    def __init__(self, element="f32", length=8, rows="1x"):
        self.element, self.length, self.lines = element, length, []
        self.type, self.matrix = f"tensor<{rows}{length}x{element}>", f"tensor<4x{length}x{element}>"

    def op(self, text):
        self.lines.append(f"%v{len(self.lines)} = {text}")
        return f"%v{len(self.lines) - 1}"

    def arith(self, name, first, *others):
        for other in others:
            first = self.op(f"arith.{name}{self.element[0]} {first}, {other} : {self.type}")
        return first

    def add(self, *terms):
        return self.arith("add", *terms)

    def mul(self, *factors):
        return self.arith("mul", *factors)

    def rot(self, value, shift):
        shift = shift if isinstance(shift, str) else self.op(f"arith.constant {shift} : index")
        return self.op(f"tensor_ext.rotate {value}, {shift} : {self.type}, index")

    def table(self, numbers, type=None):
        numbers = np.array(numbers, float if self.element[0] == "f" else int)
        numbers = numbers[None] if numbers.ndim == 1 and "<1x" in self.type else numbers
        return self.op(f"arith.constant dense<{numbers.tolist()}> : {type or self.type}")

    def row(self, index):
        return self.op(f"tensor.extract_slice %m[{index}, 0] [1, {self.length}] [1, 1] : {self.matrix} to {self.type}")

    def kernel(self, matrix, shifts="0, 1, 2, 3"):
        signature = f"{self.type}, {self.matrix} -> {self.type}"
        return self.op(f"kernel.linear_transform %x, {matrix} <diagonal_indices = [{shifts}]> : {signature}")

    def text(self, *results):
        head = f"%x: T, %y: T, %z: T, %m: {self.matrix}, %s: {self.element}, %n: index"
        listed = ", ".join("T" * len(results))
        body = "\n".join([*self.lines, f"return {', '.join(results)} : {listed}"])
        return f"func.func @f({head}) -> ({listed}) {{\n{body}\n}}".replace("T", self.type)


def against(new, old, *shape):
    programs = [Program(*shape), Program(*shape)]
    texts = [program.text(write(program)) for program, write in zip(programs, (new, old), strict=True)]
    return check_against(parse(texts[0], "new.mlir"), parse(texts[1], "old.mlir"), OPTIONS)


DIAGONALS = np.arange(32).reshape(4, 8) ** 2 % 13 - 6


def window(p):
    return p.add(*(p.rot("%x", shift) for shift in range(8)))


def doubled(p, shifts=(1, 2, 4)):
    total = "%x"
    for shift in shifts:
        total = p.add(total, p.rot(total, shift))
    return total


def looped(p):
    body = "%r = tensor_ext.rotate %x, %i : T, index\n%u = arith.addf %a, %r : T\naffine.yield %u : T"
    return p.op(f"affine.for %i = 1 to 8 iter_args(%a = %x) -> T {{\n{body}\n}}")


def by_diagonals(p, diagonal):
    return p.add(*(p.mul(diagonal(k), p.rot("%x", k)) for k in range(4)))


def constant_map(p):
    return by_diagonals(p, lambda k: p.table(DIAGONALS[k]))


def public_map(p):
    return by_diagonals(p, p.row)


def giant_steps(p, turned):
    """`turned(k, g)` is diagonal k, rotated back by g."""
    return p.add(*(p.rot(p.add(*(p.mul(turned(g + b, g), p.rot("%x", b)) for b in (0, 1))), g) for g in (0, 2)))


def turned_constants(p, diagonals=DIAGONALS):
    return giant_steps(p, lambda k, g: p.table(np.roll(diagonals[k], g)))


def inserted(p):
    matrix = p.op(f"tensor.empty() : {p.matrix}")
    for k in range(4):
        where = f"[{p.op(f'arith.constant {3 - k} : index')}, 0] [1, 8] [1, 1]"
        matrix = p.op(f"tensor.insert_slice {p.row(k)} into {matrix}{where} : T into {p.matrix}")
    return p.kernel(matrix, "3, 2, 1, 0")


def joined(p):
    rows = ", ".join(p.row(k) for k in (1, 0, 2, 3))
    return p.kernel(p.op(f"tensor.concat dim(0) {rows} : (T, T, T, T) -> {p.matrix}"), "1, 0, -6, 3")


def deep(p, start):
    for _ in range(12):
        start = p.add(p.mul(start, start), p.rot("%y", 1))
    return p.op(f"math.exp {start} : T")


def splat(p):
    return p.op("tensor.splat %s : T")


FIRST, SECOND = DIAGONALS[:2]
EQUAL = {
    "doubling": (doubled, window),
    "a loop": (doubled, looped),
    "rows then columns": (lambda p: doubled(p, (1, 4)), lambda p: p.add(*(p.rot("%x", k) for k in (0, 1, 4, 5)))),
    "turned constants": (turned_constants, constant_map),
    "turned public rows": (lambda p: giant_steps(p, lambda k, g: p.rot(p.row(k), -g)), public_map),
    "a constant kernel": (lambda p: p.kernel(p.table(DIAGONALS, p.matrix)), constant_map),
    "an inserted matrix": (inserted, public_map),
    "a joined matrix": (joined, public_map),
    "composition": (lambda p: p.rot("%x", -3), lambda p: p.rot(p.rot("%x", 6), 7)),
    "an unknown shift": (
        lambda p: p.rot(p.mul(p.rot("%x", 1), "%y"), "%n"),
        lambda p: p.mul(p.rot(p.rot("%x", "%n"), 1), p.rot("%y", "%n")),
    ),
    "a public scalar": (lambda p: p.rot(p.mul("%x", splat(p)), 3), lambda p: p.mul(p.rot("%x", 3), splat(p))),
    "two masks": (
        lambda p: p.mul(p.rot("%x", 3), p.table(np.roll(FIRST, -3) * SECOND)),
        lambda p: p.mul(p.rot(p.mul("%x", p.table(FIRST)), 3), p.table(SECOND)),
    ),
    "two public factors": (
        lambda p: p.mul(p.rot("%x", 3), p.mul(p.rot(p.row(0), 3), p.row(1))),
        lambda p: p.mul(p.rot(p.mul("%x", p.row(0)), 3), p.row(1)),
    ),
    "reassociation": (
        lambda p: p.rot(p.mul("%y", p.mul("%z", deep(p, doubled(p)))), 2),
        lambda p: p.mul(p.rot("%y", 2), p.rot("%z", 2), p.rot(deep(p, window(p)), 2)),
    ),
}


@pytest.mark.parametrize("name", EQUAL)
def test_forms_of_one_map_are_proved_equal(name):
    assert str(against(*EQUAL[name])) == PROVED


@pytest.mark.parametrize("shape", [("i16", 8, ""), ("i64", 8, "1x"), ("f64", 8, "")])
def test_other_types(shape):
    assert str(against(turned_constants, constant_map, *shape)) == PROVED


def test_each_row_of_a_tensor_turns_alone():
    assert str(against(doubled, window, "i32", 8, "3x")) == PROVED
    assert against(lambda p: p.rot("%x", 8), lambda p: p.rot("%x", 0), "i32", 8, "3x").status == "holds"


def test_folded_integer_weights_wrap():
    def twice(p):
        return p.rot(p.mul("%x", p.table(FIRST * 20), p.table(SECOND * 20)), 1)

    def once(p):
        return p.rot(p.mul("%x", p.table((FIRST * SECOND * 400 + 128) % 256 - 128)), 1)

    assert [against(once, twice, element).status for element in ("i8", "i16")] == ["holds", "violated"]


def one_weight_off(p, by=1.0):
    diagonals = DIAGONALS.astype(float)
    diagonals[2, 5] += by
    return turned_constants(p, diagonals)


@pytest.mark.parametrize(
    ("new", "old"),
    [
        (lambda p: doubled(p, (1, 2, 5)), window),
        (one_weight_off, constant_map),
        (lambda p: giant_steps(p, lambda k, g: p.rot(p.row(k), g + 1)), public_map),
        (lambda p: p.kernel("%m", "0, 1, 3, 2"), public_map),
        (lambda p: p.rot(p.mul("%x", p.table(FIRST)), "%n"), lambda p: p.mul(p.rot("%x", "%n"), p.table(FIRST))),
    ],
)
def test_a_wrong_shift_or_weight_is_refuted_with_an_input(new, old):
    verdict = against(new, old)
    assert verdict.status == "violated" and verdict.diagnostics[0].notes[0].message.startswith("with %x = [[")


def test_a_weight_that_is_off_by_one_rounding_is_not_proved():
    assert against(lambda p: one_weight_off(p, 2.0**-21), constant_map).status == "unknown"


def test_a_length_that_no_backend_rotates_cyclically_gets_a_warning():
    verdict = against(lambda p: p.rot("%x", 7), lambda p: p.rot("%x", 1), "i16", 6, "")
    assert verdict.status == "holds" and "6 does not divide a row of slots" in verdict.diagnostics[0].message


def test_past_the_size_limit_nothing_is_proved(monkeypatch):
    monkeypatch.setattr(slots, "MAX_SLOTS_HELD", 40)
    assert against(doubled, window).status == "unknown"


def test_weights_stay_exact_where_f64_would_round():
    reals, numbers = Weights(None), np.array([0.1, 2.0**60, 1e-300, 3.0])
    for other in (numbers[::-1], Fraction(1, 3), 3):
        pairs = [(Fraction(a), Fraction(b)) for a, b in zip(numbers, np.broadcast_to(other, 4).tolist(), strict=True)]
        assert reals.add(numbers, other).tolist() == [a + b for a, b in pairs]
        assert reals.multiply(other, numbers).tolist() == [a * b for a, b in pairs]


@pytest.mark.parametrize("fingerprints", ["real", "all alike"])
@pytest.mark.parametrize("element", ["i8", "f64"])
def test_values_have_one_term_only_if_the_interpreter_agrees(element, fingerprints, monkeypatch):
    """With fingerprints that are all alike, every merge rests on the expansion alone."""
    if fingerprints == "all alike":
        monkeypatch.setattr(slots.Slots, "_sample_of", lambda self, node: np.zeros(4, np.int64))
    kinds = dict.fromkeys(["tensor_ext.rotate", "arith.constant"], "pure")
    kinds |= {f"arith.{name}{element[0]}": name for name in ("add", "sub", "mul")}
    merged = 0
    for seed in range(6 if fingerprints == "real" else 2):
        rng, p = random.Random(seed), Program(element, 4)
        values = ["%x", "%y", *(p.table(rng.choices([0, 1, -1, 2], k=4)) for _ in range(2))]
        for _ in range(9):
            (a, b, c), k, name = rng.choices(values[:12], k=3), rng.randint(-5, 5), rng.choice(["add", "sub", "mul"])
            values += [p.rot(p.arith(name, a, b), k), p.arith(name, p.rot(a, k), p.rot(b, k + rng.choice([0, 0, 1])))]
            values += [p.mul(p.add(a, b), c), p.add(p.mul(a, c), p.mul(rng.choice([a, b, b]), c))][: rng.choice([0, 2])]
        module, budget = parse(p.text(*values), "random.mlir"), Budget(60)
        budget.allow(10**8)
        terms, (function,) = Rows(budget), module.functions()
        found = SymbolicExecution(Comparand(module, kinds), (), Control(terms, None), budget).run(function).results
        inputs = np.random.default_rng(seed).integers(-3, 4, (6, 2, 1, 4)).astype(float if element == "f64" else int)
        runs = np.stack([Machine(module).run(function, [x, y, x, x, 0, 0]) for x, y in inputs], 1)
        for i in range(len(values)):
            for j in range(i):
                same, agree = terms.equal(found[i], found[j]), np.array_equal(runs[i], runs[j])
                assert same == agree or (agree and element == "i8"), (seed, values[i], values[j])
                merged += same
    assert merged > 10


@needs_corpus
@pytest.mark.parametrize("name", ["matvec_512x512_nokernel", "conv_1d"])
def test_heirs_rolled_kernel_is_its_unrolled_one(name):
    verdict = check_against(corpus(f"{name}.ckks.mlir"), corpus(f"{name}.ckks.unrolled.mlir"), OPTIONS)
    assert verdict.status == "holds" and "1 function by rotation algebra" in verdict.summary
