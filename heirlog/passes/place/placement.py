"""The `place` pass: choose where relinearizations and modreduces go, and put them there."""

from dataclasses import dataclass

from heirlog.analysis import costs
from heirlog.passes.context import Context, Placed
from heirlog.passes.place.model import RELATIONS as MODEL_RELATIONS
from heirlog.passes.place.model import Model
from heirlog.passes.place.prices import planned_tasks, set_prices
from heirlog.passes.place.rewrite import PlanWriter, source_states
from heirlog.solvers.cut import solve_cut
from heirlog.solvers.placement import Plan

RELATIONS = MODEL_RELATIONS


@dataclass(frozen=True)
class Placement:
    """A plan that is not applied yet, with what the program would then execute."""

    model: Model
    plan: Plan
    tally: costs.Tally


def run(context: Context) -> None:
    placement = context.remember(solve)
    apply(context, placement)
    plan = placement.plan
    context.placed = Placed(plan.solver, plan.optimal, context.revision, placement.tally, placement.model.executions)
    if context.options.order != "relinearize-first":
        from heirlog.passes.place import order

        order.run(context)


def solve(context: Context) -> Placement:
    options = context.options
    model = Model(context)
    exact_weights = set_prices(model)
    plan = solve_cut(model.problem)
    if options.solver == "ilp" or not plan.optimal:
        from heirlog.solvers.ilp import solve_ilp

        exact = solve_ilp(model.problem, options.time_limit)
        if exact and (exact.optimal or exact.cost < plan.cost):
            plan = exact
    plan.optimal &= exact_weights
    return Placement(model, plan, costs.tally(model.analysis, model.executions, list(planned_tasks(model, plan))))


def apply(context: Context, placement: Placement) -> None:
    for (op,) in context.analysis.rows("unmodeled_op"):
        message = f"{op.name} touches a secret and is not modeled: it is given degree 1, and taken to return degree 1"
        message += " unless its result is annotated otherwise or relinearized"
        if not any(warning.message == message for warning in context.warnings):
            context.warn(op, message, "describe it in op_semantics, and pass that file with --rules")
    for op, _ in context.analysis.rows("idle_management")[:1]:
        message = "relinearizations of public values were removed, starting with this one"
        context.warn(op, message, "if the value is a ciphertext, mark the arguments that it comes from {secret.secret}")
    with context.rewrite(source_states(placement.model, placement.plan)) as rewriter:
        PlanWriter(placement.model, placement.plan, rewriter).write()
