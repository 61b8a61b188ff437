"""Faults of heir-translate for which a program is refused. docs/heir.md lists them."""

import re

from heirlog.ir import attributes, types
from heirlog.ir.core import Module

_UNSIGNED = ("extui", "uitofp", "index_castui", "divui", "remui", "ceildivui", "shrui", "maxui", "minui")
_FIRST_UNSIGNED_PREDICATE = 6


def refuse_names_that_are_not_code(module: Module) -> None:
    """A function's name is written into the code as it is."""
    for function in module.functions():
        if not attributes.symbol_name(function).isidentifier():
            name = attributes.symbol_name(function).partition("__")[0]
            raise module.error(function, f"{name!r} cannot name a C++ function", "use letters, digits and underscores")


def refuse_unsigned_arithmetic(module: Module) -> None:
    """Every integer is signed in the code. HEIR's own layout code never meets a negative one, but the source's may."""
    for op in module.walk():
        name = op.name.removeprefix("arith.")
        compares = name == "cmpi" and (attributes.integer(op.props["predicate"]) or 0) >= _FIRST_UNSIGNED_PREDICATE
        signless = (compares or name in _UNSIGNED) and types.element(op.operands[0].type) not in ("i1", "index")
        spelling = r"\bcmpi\W+u[lg][te]\b|predicate = [6-9]" if compares else name
        if signless and re.search(spelling, module.source.text):
            message = f"HEIR's C++ would read the operands of this {op.name} as signed"
            raise module.error(op, message, "use signed ops")
