"""From a packed program to lowered code, by the cheapest of its plans."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from heirlog.driver.emission import to_go
from heirlog.driver.lowering import Lowered, lower
from heirlog.driver.planning import Plan, Planner
from heirlog.heir import passes, workarounds
from heirlog.heir.casts import without_secret_casts
from heirlog.heir.scales import assign_scales
from heirlog.heir.stages import Stages
from heirlog.heir.tools import StageFailure
from heirlog.ir.core import Op
from heirlog.parameters.demands import Demands, write_choice
from heirlog.passes.context import Context
from heirlog.support.errors import HeirlogError, Position
from heirlog.targets.parameters import SchemeParameters


class Made(NamedTuple):
    """A plan with the program that it came from, and what it was lowered to."""

    packed: Context
    plan: Plan
    managed: Context
    lowered: Lowered


def make(stages: Stages, forms: Sequence[Context], demands: Demands, entry: Op) -> Made:
    """`entry` is the source's function."""
    return finish(stages, *cheapest_plan(stages, forms, demands), entry)


def cheapest_plan(stages: Stages, forms: Sequence[Context], demands: Demands) -> tuple[Context, Plan]:
    plans, refusals = list[tuple[Context, Plan]](), []
    for form in forms:
        try:
            with stages.own("optimise"):
                workarounds.avoid_public_loop_inits(form)
                plans += ((form, plan) for plan in Planner(stages, demands).plans(form))
        except StageFailure as failure:
            refusals.append(failure)
    if not plans:
        raise refusals[0]
    return min(plans, key=lambda each: each[1].expense)


def finish(stages: Stages, packed: Context, plan: Plan, entry: Op) -> Made:
    if plan.chooser and not plan.chooser.best:
        cause, help = plan.chooser.obstacle()
        raise HeirlogError(cause, Position(stages.source.name), help)
    managed = stages.context(plan.result.module)
    lowered = to_go(stages, plan, managed.analysis, entry) if stages.job.emits_go else _for_heir(stages, plan, managed)
    return Made(packed, plan, managed, replace(lowered, summary=plan.context.summary + lowered.summary))


def _for_heir(stages: Stages, plan: Plan, managed: Context) -> Lowered:
    """The managed program, or what HEIR's later passes make of it."""
    chooser = plan.chooser
    with stages.own("optimise"):
        workarounds.avoid_shared_loop_inits(managed)
        workarounds.avoid_cancelling_terms(managed)
        workarounds.avoid_public_results(managed)
        module = workarounds.without_repeated_yields(without_secret_casts(managed.analysis))
    if stages.job.emit == "managed":
        if chooser and chooser.best:
            write_choice(module, chooser.best, chooser.demands)
            if stages.job.scheme == "bgv":
                assign_scales(stages.context(module).analysis, chooser.best.parameters)
        stages.heir.save("optimised.mlir", text := str(module))
        return Lowered(text, stated=SchemeParameters.of(module))
    workarounds.refuse_while_loops(module)
    rest = passes.lowering(stages, plan.demands.slots)
    try:
        return lower(stages, rest, module, plan.demands, chooser)
    except StageFailure as failure:
        if failure.stalled or not failure.stage.endswith(stages.job.scheme):
            raise
        lowest = min((mgmt.level for mgmt in managed.analysis.facts.declared.values()), default=0)
        rest = workarounds.avoid_folds_that_lose_annotations(rest, lowest)
        return lower(stages, rest, module, plan.demands, chooser)
