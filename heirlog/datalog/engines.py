"""Choosing an engine."""

import shutil
from collections.abc import Mapping, Sequence

from heirlog.datalog.program import Program, Row


def choose(engine: str) -> str:
    """`souffle` or `clingo`, also for `auto`."""
    return engine if engine != "auto" else "souffle" if shutil.which("souffle") else "clingo"


def derive(
    engine: str, program: Program, facts: Mapping[str, Sequence[Row]], wanted: Sequence[str]
) -> dict[str, list[Row]]:
    """The sorted rows of each wanted relation. A derived relation that is among `facts` is taken as given."""
    if choose(engine) == "souffle":
        from heirlog.datalog.souffle_engine import derive as run
    else:
        from heirlog.datalog.clingo_engine import derive as run
    return {name: sorted(rows) for name, rows in run(program, facts, wanted).items()}
