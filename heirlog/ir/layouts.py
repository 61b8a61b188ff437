"""What HEIR's layout of a packed argument promises of its slots."""

import re

from heirlog.ir import annotations, types
from heirlog.ir.core import Module, Value

_RELATION = re.compile(r'layout\s*=\s*#tensor_ext\.layout<\s*"\{[^"]*-> \[ct, slot\] : ([^"]*) \}"')
# `slot` must be a whole term of a sum that holds no bracket, and so no division.
_REPEATING = re.compile(r"(?:\((?:[-+\w ]+ [-+] |-)?slot(?: [-+] [-+\w ]+)?\)|slot) mod (\d{1,9}) = \d+")


def period(module: Module, argument: Value) -> int:
    """After how many slots a function's argument repeats itself. Where no layout says so, its length."""
    function, slots = argument.op, types.row_length(argument.type)
    if function.name != "func.func":
        return slots
    slot = annotations.slots(function, "arg")[argument.block.args.index(argument)]
    relation = _RELATION.search(module.resolve(slot.get("tensor_ext.original_type", "")))
    if not relation or re.search(r"\b(or|exists|not)\b|;", relation[1]):
        return slots
    constraints = [
        text for text in relation[1].split(" and ") if "slot" in text and text != f"0 <= slot <= {slots - 1}"
    ]
    repeats = [_REPEATING.fullmatch(text) if text.count("slot") == 1 else None for text in constraints]
    lengths = [int(found[1]) if found and "mod" not in found[0].rpartition(" mod ")[0] else 0 for found in repeats]
    longest = max(lengths, default=1)
    return (
        longest if all(lengths) and not any(longest % length for length in lengths) and not slots % longest else slots
    )
