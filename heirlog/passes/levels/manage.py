"""`manage`: the pass `levels`, for a program that has no levels yet or is given a budget."""

from heirlog.passes.context import Context
from heirlog.passes.levels import assignment


def run(context: Context) -> None:
    budget = context.options.level_budget
    managed = not context.op_names.isdisjoint(assignment.LEVEL_OPS) or context.analysis.facts.declared
    if budget is not None or not managed:
        assignment.assign(context, "manage", budget)
