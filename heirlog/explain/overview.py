"""A whole program: its relinearizations and bootstraps, what their counts assume, and its depth."""

from collections.abc import Iterator

from heirlog.analysis.executions import count_executions
from heirlog.explain import bootstraps, relinearizations
from heirlog.explain.relations import Relations
from heirlog.ir.attributes import symbol_name
from heirlog.validate.checks.wording import counted


def describe(relations: Relations, assumed_trips: int) -> Iterator[str]:
    executions = count_executions(relations.analysis, assumed_trips)
    yield from relinearizations.describe(relations, executions)
    yield from bootstraps.describe(relations, executions)
    for loop in executions.assumed_loops:
        yield f"{relations.module.position(loop)}: assumed {counted(assumed_trips, 'trip')} of this {loop.name}"
    if branches := len(executions.assumed_branches):
        yield f"assumed that each side runs half the time, in {counted(branches, 'conditional')}"
    for function in relations.module.functions():
        returned = [value for op in function.regions[0].ops[-1:] for value in op.operands if value in relations.secret]
        if returned and any(value in relations.secret for value in function.regions[0].args):
            yield f"@{symbol_name(function)} has multiplicative depth {relations.describe_depth(returned)}"
