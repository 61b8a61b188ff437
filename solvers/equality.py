"""Z3 on numbered terms: whether some conditions can hold together, and for which inputs."""

import time
from collections.abc import Callable, Mapping, Sequence
from fractions import Fraction
from functools import partial
from typing import Any, Literal, NamedTuple

import z3

from heirlog.solvers import wrapping
from heirlog.solvers.interruptible import killably

REAL = 0
_FEW_PRODUCTS = 32
Number = int | Fraction


class Expression(NamedTuple):
    """`bits` is the width of a bit-vector, or REAL. A condition has one bit, and `args` are numbers of earlier terms.

    The operator is `constant`, `input` or one of OPERATORS. Any other names a function of which nothing is known.
    """

    operator: str
    bits: int
    args: tuple[int, ...] = ()
    value: Number = 0


class Answer(NamedTuple):
    """`inputs` holds a value for each input term that the conditions read, if they are satisfiable."""

    status: Literal["satisfiable", "unsatisfiable", "unknown"]
    inputs: Mapping[int, Number]


def _bit(condition: Any) -> Any:
    return z3.If(condition, z3.BitVecVal(1, 1, condition.ctx), z3.BitVecVal(0, 1, condition.ctx))


def _rounded(left: Any, right: Any, up: bool) -> Any:
    """Signed division, rounded up or down where Z3's rounds towards zero."""
    positive = (left < 0) == (right < 0)
    inexact = z3.And(z3.SRem(left, right) != 0, positive == up)
    return z3.If(inexact, left / right + (1 if up else -1), left / right)


_CASTS = {"extsi": z3.SignExt, "index_cast": z3.SignExt, "trunci": z3.SignExt}
_CASTS |= {"extui": z3.ZeroExt, "index_castui": z3.ZeroExt}
_MEANINGS: dict[str, Callable[..., Any]] = {
    "add": lambda a, b: a + b,
    "sub": lambda a, b: a - b,
    "mul": lambda a, b: a * b,
    "andi": lambda a, b: a & b,
    "ori": lambda a, b: a | b,
    "xori": lambda a, b: a ^ b,
    "not": lambda a: ~a,
    "shli": lambda a, b: a << b,
    "shrsi": lambda a, b: a >> b,
    "shrui": z3.LShR,
    "divsi": lambda a, b: a / b,
    "divui": z3.UDiv,
    "remsi": z3.SRem,
    "remui": z3.URem,
    "floordivsi": lambda a, b: _rounded(a, b, False),
    "ceildivsi": lambda a, b: _rounded(a, b, True),
    "ceildivui": lambda a, b: z3.If(z3.URem(a, b) == 0, z3.UDiv(a, b), z3.UDiv(a, b) + 1),
    "minsi": lambda a, b: z3.If(a < b, a, b),
    "maxsi": lambda a, b: z3.If(a < b, b, a),
    "minui": lambda a, b: z3.If(z3.ULT(a, b), a, b),
    "maxui": lambda a, b: z3.If(z3.ULT(a, b), b, a),
    "abs": lambda a: z3.If(a < 0, -a, a),
    "eq": lambda a, b: _bit(a == b),
    "ne": lambda a, b: _bit(a != b),
    "slt": lambda a, b: _bit(a < b),
    "sle": lambda a, b: _bit(a <= b),
    "sgt": lambda a, b: _bit(a > b),
    "sge": lambda a, b: _bit(a >= b),
    "ult": lambda a, b: _bit(z3.ULT(a, b)),
    "select": lambda condition, a, b: z3.If(condition == 1, a, b),
    "splat": lambda a: a,
}
OPERATORS = frozenset(_MEANINGS) | frozenset(_CASTS)
"""Named as in MLIR's `arith`. The signed ones also serve reals."""


def encode(operator: str, args: list[Any], bits: int) -> Any:
    if operator in _CASTS:
        return z3.Extract(bits - 1, 0, _CASTS[operator](max(0, bits - args[0].size()), args[0]))
    return _MEANINGS[operator](*args)


class _Encoding:
    """The Z3 expression of each term, the variable of each input, and what is known of those variables."""

    def __init__(self) -> None:
        self.expressions: dict[int, Any] = {}
        self.inputs: dict[int, Any] = {}
        self.ranges: dict[int, Any] = {}
        self._literals: dict[tuple[int, bool], Any] = {}

    def literal(self, number: int, truth: bool) -> Any:
        if (number, truth) not in self._literals:
            value = self.expressions[number]
            self._literals[number, truth] = value != 0 if truth else value == 0
        return self._literals[number, truth]


class Prover:
    """Conditions that are linear, or that divide, are tried as integer arithmetic before bit-vectors."""

    def __init__(self) -> None:
        self._context = z3.Context()
        self._terms: dict[int, Expression] = {}
        self._vectors, self._integers = _Encoding(), _Encoding()

    def __contains__(self, number: int) -> bool:
        return number in self._terms

    def define(self, number: int, term: Expression) -> None:
        self._terms[number] = term

    def satisfy(self, conditions: Sequence[tuple[int, bool]], effort: int, seconds: float) -> Answer:
        """Whether each of these one-bit terms can have its truth value at once.

        `effort` limits each try in Z3's own steps, which are the same on every machine.
        """
        deadline = time.monotonic() + seconds
        cone = self._cone([number for number, _ in conditions])
        tries = [(self._vectors, self._vector, z3.Solver)]
        if self._suits_integers(cone):
            tries.insert(0, (self._integers, self._integer, z3.SimpleSolver))
        for encoding, express, make_solver in tries:
            for number in cone:
                if number not in encoding.expressions:
                    encoding.expressions[number] = express(number, self._terms[number])
            if any(encoding.expressions[number] is None for number, _ in conditions):
                continue
            solver = make_solver(ctx=self._context)
            solver.set(rlimit=effort)
            facts = [encoding.ranges[number] for number in cone if number in encoding.ranges]
            facts += [encoding.literal(*condition) for condition in conditions]
            decide = partial(_decide, solver, facts, {n: encoding.inputs[n] for n in cone if n in encoding.inputs})
            seconds = deadline - time.monotonic()
            products = [self._terms[n].bits for n in cone if self._terms[n].operator == "mul"]
            if REAL in products or len(products) > _FEW_PRODUCTS:
                # Z3 can take minutes to assert or check a polynomial of high degree, with no look at either limit.
                answer = killably(decide, seconds)
            else:
                solver.set(timeout=max(1, min(int(seconds * 1000) + 1, 1 << 31)))
                answer = decide()
            if answer and answer.status != "unknown":
                return answer
        return Answer("unknown", {})

    def _cone(self, roots: list[int]) -> list[int]:
        found = set(roots)
        for number in roots:
            roots += [arg for arg in self._terms[number].args if arg not in found]
            found.update(self._terms[number].args)
        return sorted(found)

    def _suits_integers(self, cone: list[int]) -> bool:
        terms = [self._terms[number] for number in cone]
        products = [term.args for term in terms if term.operator == "mul"]
        linear = all(any(self._terms[arg].operator == "constant" for arg in args) for args in products)
        return linear or any(
            term.operator.removeprefix("floor").startswith(("div", "rem", "ceildiv")) for term in terms
        )

    def _integer(self, number: int, term: Expression) -> Any | None:
        args = [self._integers.expressions[arg] for arg in term.args]
        if not term.bits or any(arg is None for arg in args):
            return None
        if term.operator == "constant":
            return z3.IntVal(wrapping.wrap(term.value, term.bits), self._context)
        if term.operator == "input":
            variable, half = z3.Int(f"i{number}", self._context), 1 << term.bits - 1
            self._integers.inputs[number] = variable
            self._integers.ranges[number] = z3.And(variable >= -half, variable < half)
            return variable
        return wrapping.encode(term.operator, args, term.bits, self._terms[term.args[0]].bits)

    def _vector(self, number: int, term: Expression) -> Any:
        sort = z3.BitVecSort(term.bits, self._context) if term.bits else z3.RealSort(self._context)
        args = [self._vectors.expressions[arg] for arg in term.args]
        if term.operator == "constant":
            return z3.BitVecVal(term.value, sort) if term.bits else z3.RealVal(str(term.value), self._context)
        if term.operator == "input":
            return self._vectors.inputs.setdefault(number, z3.Const(f"t{number}", sort))
        if term.operator in OPERATORS:
            return encode(term.operator, args, term.bits)
        return z3.Function(term.operator, *(arg.sort() for arg in args), sort)(*args)


def _decide(solver: Any, facts: Sequence[Any], inputs: Mapping[int, Any]) -> Answer:
    solver.add(facts)
    status = solver.check()
    if status != z3.sat:
        return Answer("unsatisfiable" if status == z3.unsat else "unknown", {})
    model = solver.model()
    return Answer("satisfiable", {number: _plain(model.eval(variable, True)) for number, variable in inputs.items()})


def _plain(value: Any) -> Number:
    if z3.is_bv_value(value):
        return int(value.as_signed_long())
    if z3.is_int_value(value):
        return int(value.as_long())
    return Fraction((value.approx(20) if z3.is_algebraic_value(value) else value).as_fraction())
