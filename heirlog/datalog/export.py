"""Relations written for other tools: Soufflé, clingo and SQLite. docs/relations.md gives the formats."""

import json
import re
import sqlite3
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import NamedTuple

from heirlog.datalog.clingo_engine import format_facts
from heirlog.datalog.parser import RULES, shipped_program
from heirlog.datalog.program import Program, Row
from heirlog.datalog.souffle_engine import QUOTED, write_quoted
from heirlog.support import files
from heirlog.support.errors import HeirlogError, Position

FORMAT = 1
_ESCAPES = str.maketrans({"\\": "\\\\", "\t": "\\t", "\n": "\\n", "\r": "\\r"})


class ExportedRelation(NamedTuple):
    """A relation's rows. `columns` gives the declared type of each, and `primitives` says `number` or `symbol`."""

    columns: Mapping[str, str]
    primitives: Sequence[str]
    derived: bool
    rows: Sequence[Row]

    @staticmethod
    def of(program: Program, name: str, rows: Sequence[Row]) -> "ExportedRelation":
        columns = dict(zip(program.relations[name].columns, program.relations[name].types, strict=True))
        return ExportedRelation(columns, program.primitive_types(name), name not in program.inputs, rows)


def tab_separated(rows: Iterable[Sequence[object]]) -> str:
    """One line a row. Soufflé writes the one row of a relation with no columns as `()`."""
    return "".join(("\t".join([str(cell).translate(_ESCAPES) for cell in row]) if row else "()") + "\n" for row in rows)


def _manifest(tables: Mapping[str, ExportedRelation], source: str) -> str:
    relations = {name: {"columns": t.columns, "derived": t.derived, "rows": len(t.rows)} for name, t in tables.items()}
    return json.dumps({"format": FORMAT, "source": source, "relations": relations}, indent=2) + "\n"


def _shipped_rules() -> str:
    """All rule files as one. Internal relations get a prefix, so that their names cannot clash with a user's."""
    program = shipped_program()
    paths = dict.fromkeys(Path(relation.position.file) for relation in program.relations.values())
    internal = program.relations.keys() - program.public.keys()
    text = "\n".join(map(files.read_text, paths))
    return re.sub(r"\w+(?=\()", lambda word: f"heirlog_{word[0]}" if word[0] in internal else word[0], text)


def _loading_quoted(rules: str, names: Iterable[str]) -> str:
    for name in names:
        rules = re.sub(rf"(?m)^\.input {name}$", rf'\g<0>(filename="{name}.quoted", {QUOTED})', rules)
    return rules


def write_souffle(folder: Path, tables: Mapping[str, ExportedRelation], source: str) -> None:
    derived = [name for name in shipped_program().public if name not in shipped_program().inputs]
    texts = {f"{name}.facts": tab_separated(table.rows) for name, table in tables.items()}
    # Soufflé does not undo escapes, so it loads a relation that has any from a second file, in quotes.
    quoted = [name for name in tables if "\\" in texts[f"{name}.facts"]]
    texts["schema.dl"] = _loading_quoted(files.read_text(RULES / "schema.dl"), quoted)
    texts["heirlog.dl"] = _loading_quoted(_shipped_rules(), quoted)
    texts["derive.dl"] = '.include "heirlog.dl"\n\n' + "".join(f".output {name}\n" for name in derived)
    texts["manifest.json"] = _manifest(tables, source)
    if folder.exists() and not folder.is_dir():
        raise HeirlogError("this is not a folder", Position(str(folder)), "--format clingo and sqlite write one file")
    folder.mkdir(parents=True, exist_ok=True)
    earlier_export = (folder / "manifest.json").is_file()
    with ExitStack() as pending:
        for name, text in texts.items():
            pending.enter_context(files.replacing(folder / name)).write_bytes(text.encode())
        for name in quoted:
            write_quoted(pending.enter_context(files.replacing(folder / f"{name}.quoted")), tables[name].rows)
    # What is left of an earlier export would describe another program.
    for name in dict.fromkeys([*tables, *derived]) if earlier_export else ():
        if name not in tables:
            (folder / f"{name}.facts").unlink(missing_ok=True)
        if name not in quoted:
            (folder / f"{name}.quoted").unlink(missing_ok=True)


def write_clingo(path: Path, tables: Mapping[str, ExportedRelation], source: str) -> None:
    facts = (format_facts(name, table.primitives, table.rows) for name, table in tables.items())
    files.write_text(path, format_facts("manifest", ["number", "symbol"], [(FORMAT, source)]) + "".join(facts))


def write_sqlite(path: Path, tables: Mapping[str, ExportedRelation], source: str) -> None:
    try:
        with files.replacing(path) as draft, closing(sqlite3.connect(draft)) as database, database:
            database.execute("CREATE TABLE manifest (format INTEGER, source TEXT)")
            database.execute("INSERT INTO manifest VALUES (?, ?)", (FORMAT, source))
            for name, table in tables.items():
                # The rule reader lets only letters, digits and underscores into these names.
                columns = zip(table.columns, table.primitives, strict=True)
                typed = [f'"{column}" {"TEXT" if type == "symbol" else "INTEGER"}' for column, type in columns]
                database.execute(f'CREATE TABLE "{name}" ({", ".join(typed) or "holds INTEGER"})')
                database.executemany(f'INSERT INTO "{name}" VALUES ({", ".join("?" * len(typed)) or 1})', table.rows)
    except sqlite3.Error as fault:
        raise HeirlogError(f"cannot write it: {fault}", Position(str(path))) from None


WRITERS = {"souffle": write_souffle, "clingo": write_clingo, "sqlite": write_sqlite}
