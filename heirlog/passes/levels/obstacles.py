"""What keeps a program from being given levels, and what its user can do about it."""

from heirlog.ir import types
from heirlog.ir.core import Op
from heirlog.passes.context import Context
from heirlog.passes.levels.specialise import Specialiser

RELATIONS = ("secret", "unknown_level_use")


def has_unbounded_loop(context: Context) -> bool:
    """Whether a loop uses up levels on each of an unknown number of trips."""
    context.analysis.need("level_consuming_loop", "trip_count")
    return bool(context.analysis.members("level_consuming_loop") - context.analysis.members("trip_count"))


def unmodelled(context: Context) -> str:
    """What in the program uses an unknown number of levels, if anything does."""
    for (op,) in context.analysis.rows("unknown_level_use"):
        return f"the levels that {op.name} uses at line {context.module.position(op).line} are not known"
    return ""


def refuse(context: Context, specialiser: Specialiser) -> bool:
    """Whether some op uses an unknown number of levels. That is an error if the user asked for this pass."""
    if unknown := context.analysis.rows("unknown_level_use"):
        op = unknown[0][0]
        cause, help = f"the levels that {op.name} uses on a secret are not known", _remedy(context, op)
    elif call := specialiser.recursive_call():
        op = call
        cause, help = "the levels that a recursive call uses are not known", "write the recursion as a loop"
    else:
        return False
    if context.named:
        raise context.module.error(op, cause, help)
    context.warn(op, f"{cause}, so the program is left without levels", help)
    return True


def _remedy(context: Context, op: Op) -> str:
    if op in context.analysis.members("secret_control"):
        return "HEIR's --convert-to-data-oblivious removes control flow on secrets, and heirlog compile runs it"
    if op.name == "polynomial.eval":
        return "run the pass lower-poly first"
    if op.name == "arith.select" and op.operands[0] not in context.analysis.members("secret"):
        return "choose with scf.if, or multiply by a public mask"
    if op.name == "arith.divf" and op.operands[1] not in context.analysis.members("secret"):
        return "multiply by the reciprocal"
    on_floats = op.name.startswith(("math", "arith.")) and any(types.is_float(value.type) for value in op.operands)
    if on_floats and "approximate" not in (context.options.passes or ()):
        return "lower it first, with the passes approximate and lower-poly or through heirlog compile"
    return "write it with sums and products, or let HEIR lower it through heirlog compile"
