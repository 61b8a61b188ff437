"""What solvers/invariants.lp finds in a module."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from heirlog.analysis.relations import Analysis
from heirlog.datalog.clingo_engine import read_atoms
from heirlog.ir import annotations
from heirlog.ir.core import Op, Value
from heirlog.solvers import invariants

_LARGE_SCALE = 1 << 20


class Violation(NamedTuple):
    """At `op`, `value` has the degree, level or scale `found` where `expected` is needed, perhaps as `other` has it."""

    code: str
    op: Op
    value: Value
    other: Value
    found: int
    expected: int


class Findings:
    """The shown atoms of one clingo run. Ops and values in `rows` are their numbers in `facts`."""

    def __init__(self, analysis: Analysis, export_equations: bool) -> None:
        self.module, self.facts = analysis.module, analysis.facts
        self.target = target = analysis.target
        self._large_scales: dict[int, int] = {}
        with analysis.engine.grounded(analysis.inputs(invariants.RELATIONS), invariants.RELATIONS) as held:
            model = invariants.solve(
                held.grounder,
                {name: held.predicates[name] for name in invariants.RELATIONS},
                self._promises(),
                self._scales(),
                max_degree=target.max_degree,
                mixed_degree=target.mixed_degree,
                ordered_subtraction=target.ordered_subtraction,
                export_equations=export_equations,
            )
        self._atoms = read_atoms(model)
        ops, values = self.facts.ops, self.facts.values
        self.unmodeled = [ops[op] for (op,) in self.rows("unmodeled")]
        scales = {alias: scale for scale, alias in self._large_scales.items()}
        self.violations: list[Violation] = []
        for code, op, value, other, found, expected in sorted(self.rows("violation"), key=lambda row: row[1]):
            if "scale" in code:
                found, expected = scales.get(found, found), scales.get(expected, expected)
            self.violations.append(Violation(code, ops[op], values[value], values[other], found, expected))

    def rows(self, predicate: str) -> list[tuple[Any, ...]]:
        return sorted(self._atoms.get(predicate, []))

    def _scales(self) -> Iterator[tuple[int, int]]:
        """The scales that are assigned. clingo's numbers have 32 bits, so a large one gets a negative alias."""
        for value, (_, _, scale) in self.facts.declared.items():
            if scale is not None and scale > 0:
                if scale >= _LARGE_SCALE:
                    scale = self._large_scales.setdefault(scale, -1 - len(self._large_scales))
                yield self.facts.value_ids[value], scale

    def _promises(self) -> Iterator[tuple[int, int, int, int]]:
        """The annotations that describe an operand: those of a function's results and of a call's arguments."""
        for number, op in enumerate(self.facts.ops):
            if op.name in ("func.return", "func.call"):
                holder = op if op.name == "func.call" else op.block.parent
                for index, slot in enumerate(annotations.slots(holder, "arg" if holder is op else "res")):
                    if promise := annotations.read(slot):
                        yield number, index, promise.level, promise.dimension - 1
