"""Putting the equations of a program's loops to Z3, and wording its unsat cores."""

import time
from collections.abc import Sequence

from heirlog.solvers.induction import Equation, Solution, solve
from heirlog.support.errors import Diagnostic, Position
from heirlog.validate.checks.findings import Findings, Violation
from heirlog.validate.checks.wording import abridged, name, note

_CORES = 20
_CORE_NOTES = 12


class Proof:
    def __init__(self, findings: Findings, seconds: float) -> None:
        self._findings, self._facts = findings, findings.facts
        self._equations = [Equation(*row) for row in findings.rows("equation")]
        self._known = {(quantity, value): number for quantity, value, number in findings.rows("known")}
        self._deadline = time.monotonic() + seconds
        self._cores_left = _CORES

    def failure(self) -> Diagnostic | None:
        """Nothing if the equations have a solution; an error if they have none; a warning if Z3 cannot tell."""
        answer, module = self._solve(self._equations), self._findings.module
        if answer.status == "solved":
            return None
        position = Position(module.source.name)
        if answer.status == "unknown":
            message = "Z3 ran out of time on the degrees and levels of the loops"
            return Diagnostic(message, position, "warning", "unproved", help="raise --time-limit")
        return Diagnostic(
            "no degrees and levels suit these ops on every trip and call",
            module.position(self._facts.ops[answer.core[-1].op]) if answer.core else position,
            code="not_inductive",
            notes=self._notes(answer.core),
            help="make each path between the same two values drop the same number of levels",
        )

    def core_notes(self, violation: Violation) -> tuple[Diagnostic, ...]:
        """The ops in conflict with a back edge that breaks the induction. Only the first few violations get them."""
        self._cores_left -= 1
        if self._cores_left < 0:
            return ()
        ops, values = self._facts.op_ids, self._facts.value_ids
        span = range(ops[violation.op.block.parent], ops[violation.op] + 1)
        quantity = violation.code.removeprefix("edge_")
        step = Equation(ops[violation.op], quantity, values[violation.other], "less", values[violation.value])
        # The loop's other faults have their own reports.
        broken = {(ops[other.op], values[other.value]) for other in self._findings.violations if quantity in other.code}
        body = [
            equation
            for equation in self._equations
            if equation.op in span and equation.quantity == quantity
            if equation.form != "less" or (equation.op, equation.a) not in broken
        ]
        core = self._solve([*body, step]).core
        if step not in core:
            return ()
        heading = f"Z3 finds no {quantity} of {name(violation.other)} that lasts from trip to trip; these conflict:"
        return note(self._findings.module, violation.other.op, heading), *self._notes(core)

    def _solve(self, equations: Sequence[Equation]) -> Solution:
        """Values that come from outside the equations are held at what clingo found for them."""
        defined = {(equation.quantity, equation.value) for equation in equations}
        outside = {(equation.quantity, source) for equation in equations for source in equation.sources} - defined
        given = [
            Equation(self._facts.op_ids[self._facts.values[value].op], quantity, value, "constant", number)
            for quantity, value in sorted(outside)
            if (number := self._known.get((quantity, value))) is not None
        ]
        seconds = self._deadline - time.monotonic()
        return solve([*given, *equations], seconds) if seconds > 0 else Solution("unknown")

    def _notes(self, core: Sequence[Equation]) -> tuple[Diagnostic, ...]:
        notes = []
        for equation in core:
            op = self._facts.ops[equation.op]
            left, *terms = (
                f"{equation.quantity}({name(self._facts.values[value])})"
                for value in (equation.value, *equation.sources)
            )
            right = {
                "constant": str(equation.a),
                "less": "".join(terms) + (f" - {equation.b}" if equation.b else ""),
                "sum": " + ".join(terms),
                "max": f"max({', '.join(terms)})",
            }[equation.form]
            notes.append(note(self._findings.module, op, f"  {op.name}: {left} = {right}"))
        return tuple(abridged(notes, _CORE_NOTES))
