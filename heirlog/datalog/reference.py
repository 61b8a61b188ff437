"""The reference of relations, made from the rules' doc comments."""

from itertools import groupby
from pathlib import Path

from heirlog.datalog.program import Program


def reference(program: Program) -> str:
    lines = ["# Relation reference", "", "This page is the output of `heirlog query --list`."]
    public = (relation for name, relation in program.relations.items() if name in program.public)
    for file, relations in groupby(public, lambda relation: Path(relation.position.file).name):
        lines += ["", f"## {file}", ""]
        for relation in relations:
            columns = ", ".join(map("{}: {}".format, relation.columns, relation.types))
            lines.append(f"- `{relation.name}({columns})`  \n  {relation.doc}".rstrip())
    return "\n".join(lines) + "\n"
