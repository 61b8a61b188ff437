"""Z3's proof that the degrees and levels which loops carry are inductive.

Each value has one integer for its degree and one for its level, whatever the trip. A carried value is equated with
its init, which is the base case, and with what the body yields for it, which is the step. So a solution is an invariant
that holds for every trip count, and if there is none, an unsat core names the equations in conflict.
"""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import z3

_RIGHT_SIDES = {
    "constant": "{a}",
    "less": "(- {quantity}{a} {b})",
    "sum": "(+ {quantity}{a} {quantity}{b})",
    "max": "(ite (> {quantity}{a} {quantity}{b}) {quantity}{a} {quantity}{b})",
}


class Equation(NamedTuple):
    """Because of `op`, the degree or level of `value` is, by `form`:

    `constant`, the number `a`; `less`, that of value `a` less the number `b`; `sum` or `max`, of values `a` and `b`.
    """

    op: int
    quantity: str
    value: int
    form: str
    a: int
    b: int = 0

    @property
    def sources(self) -> tuple[int, ...]:
        return {"constant": (), "less": (self.a,)}.get(self.form, (self.a, self.b))


class Solution(NamedTuple):
    status: Literal["solved", "conflict", "unknown"]
    core: Sequence[Equation] = ()


def solve(equations: Sequence[Equation], seconds: float) -> Solution:
    """Whether the equations have a solution, and if not, some of them that already have none."""
    context = z3.Context()
    unknowns = sorted({f"{e.quantity}{value}" for e in equations for value in (e.value, *e.sources)})
    declarations = "".join(f"(declare-const {unknown} Int)" for unknown in unknowns)
    formulas = [f"(= {e.quantity}{e.value} {_RIGHT_SIDES[e.form].format_map(e._asdict())})" for e in equations]

    def solver_of(assertions: str) -> z3.Solver:
        solver = z3.Solver(ctx=context)
        solver.set(timeout=max(1, int(seconds * 500)))
        solver.from_string(declarations + assertions)
        return solver

    # Tracking stops Z3 from eliminating variables, so it is kept for when a core is needed.
    status = solver_of("".join(f"(assert {formula})" for formula in formulas)).check()
    if status != z3.unsat:
        return Solution("solved" if status == z3.sat else "unknown")
    tracked = solver_of("".join(f"(declare-const e{n} Bool)(assert (=> e{n} {f}))" for n, f in enumerate(formulas)))
    tracked.set("core.minimize", len(equations) <= 500)
    if tracked.check([z3.Bool(f"e{number}", context) for number in range(len(equations))]) != z3.unsat:
        return Solution("conflict")
    return Solution("conflict", sorted(equations[int(str(label)[1:])] for label in tracked.unsat_core()))
