"""What the rules cannot see for themselves: which values of a rewritten program stand for which of the old one."""

from collections.abc import Callable

from heirlog.analysis.relations import Analysis
from heirlog.datalog.program import Row


def old_plaintexts(before: Analysis) -> Callable[[Analysis], list[Row]]:
    """Call it before a rewrite, and its result after, for the rows of `old_plaintext`. Copies keep name and place."""
    old = {(value.op.offset, value.name) for value in before.facts.declared and before.members("annotated_public")}
    return lambda after: [(n,) for n, v in enumerate(after.facts.values if old else ()) if (v.op.offset, v.name) in old]
