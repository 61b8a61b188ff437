import shutil

import pytest

from heirlog.datalog import engines
from heirlog.datalog.parser import shipped_program

needs_souffle = pytest.mark.skipif(not shutil.which("souffle"), reason="souffle is not on PATH")


@pytest.fixture(params=["clingo", pytest.param("souffle", marks=needs_souffle)])
def engine(request):
    return request.param


@pytest.fixture
def derive(engine):
    """Facts in, rows out. Ops, values and blocks are given as names; a derived relation may be given as facts."""
    program = shipped_program()

    def run(relation, **given):
        numbers = {}

        def encode(name, row):
            row = row if isinstance(row, tuple) else (row,)
            return tuple(
                cell if type in ("number", "symbol") else numbers.setdefault(cell, len(numbers))
                for cell, type in zip(row, program.relations[name].types, strict=True)
            )

        facts = {name: [] for name in program.needed([relation], given.keys()) if name in program.inputs}
        facts |= {name: [encode(name, row) for row in rows] for name, rows in given.items()}
        names = list(numbers)
        types = program.relations[relation].types
        rows = {
            tuple(cell if type in ("number", "symbol") else names[cell] for cell, type in zip(row, types, strict=True))
            for row in engines.Engine(engine, program).derive(facts, [relation])[relation]
        }
        return {row[0] for row in rows} if len(types) == 1 else rows

    return run
