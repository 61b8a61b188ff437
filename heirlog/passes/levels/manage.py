"""`manage`: the pass `levels`, for a program that has no levels yet or is given a budget."""

from heirlog.passes.context import Context
from heirlog.passes.levels import assignment


def relations(context: Context) -> tuple[str, ...]:
    return assignment.relations(context) if applies(context) else ()


def applies(context: Context) -> bool:
    """Also where the user names the pass and no scheme, so that it can ask for one."""
    if context.analysis.scheme is None:
        return context.named
    managed = not context.op_names.isdisjoint(assignment.LEVEL_OPS) or context.analysis.facts.declared
    return context.options.level_budget is not None or not managed


def run(context: Context) -> None:
    if applies(context):
        assignment.assign(context, "manage", context.options.level_budget)
