"""Relations written for other tools: Soufflé, clingo and SQLite. docs/relations.md gives the formats."""

import json
import sqlite3
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack, closing
from pathlib import Path

from heirlog import files
from heirlog.datalog.clingo_engine import format_facts
from heirlog.datalog.parser import RULES
from heirlog.datalog.program import Program, Row
from heirlog.errors import HeirlogError, Position

FORMAT = 1
Tables = Mapping[str, Sequence[Row]]
_ESCAPES = str.maketrans({"\\": "\\\\", "\t": "\\t", "\n": "\\n", "\r": "\\r"})


def tab_separated(rows: Iterable[Sequence[object]]) -> str:
    """One line a row. Soufflé writes the one row of a relation with no columns as `()`."""
    return "".join(("\t".join([str(cell).translate(_ESCAPES) for cell in row]) if row else "()") + "\n" for row in rows)


def _manifest(program: Program, tables: Tables, source: str) -> str:
    relations = {
        name: {
            "columns": dict(zip(program.relations[name].columns, program.relations[name].types, strict=True)),
            "derived": name not in program.inputs,
            "rows": len(rows),
        }
        for name, rows in tables.items()
    }
    return json.dumps({"format": FORMAT, "source": source, "relations": relations}, indent=2) + "\n"


def write_souffle(folder: Path, program: Program, tables: Tables, source: str) -> None:
    shipped = [relation for relation in program.relations.values() if Path(relation.position.file).parent == RULES]
    rule_files = dict.fromkeys(Path(relation.position.file) for relation in shipped)
    outputs = "".join(f".output {relation.name}\n" for relation in shipped if relation.name not in program.inputs)
    texts = {f"{name}.facts": tab_separated(rows) for name, rows in tables.items()}
    texts["schema.dl"] = files.read_text(RULES / "schema.dl")
    texts["heirlog.dl"] = "\n".join(map(files.read_text, rule_files))
    texts["derive.dl"] = '.include "heirlog.dl"\n\n' + outputs
    texts["manifest.json"] = _manifest(program, tables, source)
    folder.mkdir(parents=True, exist_ok=True)
    earlier_export = (folder / "manifest.json").is_file()
    with ExitStack() as pending:
        for name, text in texts.items():
            pending.enter_context(files.replacing(folder / name)).write_bytes(text.encode())
    # Derived rows of an earlier export would describe another program.
    for relation in shipped if earlier_export else ():
        if relation.name not in tables:
            (folder / f"{relation.name}.facts").unlink(missing_ok=True)


def write_clingo(path: Path, program: Program, tables: Tables, source: str) -> None:
    facts = (format_facts(name, program.primitive_types(name), rows) for name, rows in tables.items())
    files.write_text(path, format_facts("manifest", ["number", "symbol"], [(FORMAT, source)]) + "".join(facts))


def write_sqlite(path: Path, program: Program, tables: Tables, source: str) -> None:
    try:
        with files.replacing(path) as draft, closing(sqlite3.connect(draft)) as database, database:
            database.execute("CREATE TABLE manifest (format INTEGER, source TEXT)")
            database.execute("INSERT INTO manifest VALUES (?, ?)", (FORMAT, source))
            for name, rows in tables.items():
                # The rule reader lets only letters, digits and underscores into these names.
                columns = zip(program.relations[name].columns, program.primitive_types(name), strict=True)
                typed = [f'"{column}" {"TEXT" if type == "symbol" else "INTEGER"}' for column, type in columns]
                database.execute(f'CREATE TABLE "{name}" ({", ".join(typed) or "holds INTEGER"})')
                database.executemany(f'INSERT INTO "{name}" VALUES ({", ".join("?" * len(typed)) or 1})', rows)
    except sqlite3.Error as fault:
        raise HeirlogError(f"cannot write it: {fault}", Position(str(path))) from None


WRITERS = {"souffle": write_souffle, "clingo": write_clingo, "sqlite": write_sqlite}
