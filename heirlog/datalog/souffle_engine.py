"""Real Soufflé, through `.facts` files and a subprocess."""

import csv
import shutil
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from heirlog.datalog.program import Program, Row
from heirlog.support.errors import HeirlogError

# Quoted fields, so that a symbol may hold any character.
QUOTED = 'rfc4180=true, delimiter=","'
_REMEDY = "use --engine clingo, which needs no other program"


def derive(program: Program, facts: Mapping[str, Sequence[Row]], wanted: Sequence[str]) -> dict[str, list[Row]]:
    executable = shutil.which("souffle")
    if executable is None:
        raise HeirlogError("souffle is not on PATH", help=_REMEDY)
    with tempfile.TemporaryDirectory(prefix="heirlog-") as name:
        folder = Path(name)
        for relation, rows in facts.items():
            write_quoted(folder / f"{relation}.facts", rows)
        (folder / "main.dl").write_text(_source(program, facts, wanted), encoding="utf-8")
        command = [executable, "--no-preprocessor", "--no-warn", "main.dl"]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace", check=False)
        if done.returncode or not all((folder / f"{relation}.csv").is_file() for relation in wanted):
            cause = " ".join(done.stderr.split())[:500] or "it wrote no results"
            raise HeirlogError(f"souffle failed with status {done.returncode}: {cause}", help=_REMEDY)
        return {relation: _read(folder / f"{relation}.csv", program.primitive_types(relation)) for relation in wanted}


def write_quoted(path: Path, rows: Sequence[Row]) -> None:
    """Facts for `.input` with the options in `QUOTED`."""
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n").writerows(row or ["()"] for row in rows)


def _source(program: Program, facts: Mapping[str, Sequence[Row]], wanted: Sequence[str]) -> str:
    lines = []
    for name in program.needed(wanted, facts.keys() - program.inputs.keys()):
        columns = ", ".join(f"c{index}: {type}" for index, type in enumerate(program.primitive_types(name)))
        lines.append(f".decl {name}({columns})")
        if name in facts:
            lines.append(f".input {name}({QUOTED})")
        if name in program.inputs or name not in facts:
            lines += [clause.text for clause in program.clauses_of(name)]
    return "\n".join([*lines, *(f".output {name}({QUOTED})" for name in wanted), ""])


def _read(path: Path, types: Sequence[str]) -> list[Row]:
    # Besides doubling a quote, Soufflé puts a backslash before it.
    readers = [int if type == "number" else lambda cell: cell.replace('\\"', '"') for type in types]
    with path.open(encoding="utf-8", newline="") as file:
        return [tuple([read(cell) for read, cell in zip(readers, row, strict=False)]) for row in csv.reader(file)]
