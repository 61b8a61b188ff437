"""The weights and costs of a placement problem, and the work that a plan leaves."""

from collections.abc import Iterator
from functools import cache
from math import lcm

from heirlog.analysis.costs import ASSUMED_LEVEL, Work, level_of
from heirlog.passes.place.model import Model
from heirlog.solvers.placement import OWED_MODREDUCE, RELINEARIZE, Definition, Plan, Site

_MAX_COST_BITS = 53


def set_prices(model: Model) -> bool:
    """False if the counts had to be rounded to fit the solvers' integers."""
    problem, target = model.problem, model.target
    problem.per_degree = timed = model.options.objective == "time"
    runs = [model.executions.blocks.get(block, 0) for block in model.blocks]
    unit = lcm(*(count.denominator for count in runs))
    weights = [int(count * unit) for count in runs]
    most_steps = sum(weights[value.block] for value in problem.values) + sum(weights[use.block] for use in problem.uses)
    most_steps *= 2 + max(model.most_drops.values(), default=0)

    if timed:
        levels = {ASSUMED_LEVEL, *model.levels.values()}
        dearest = max(target.cost(role, at + 1, target.max_degree) for role in target.costs for at in levels)
        shift = max(0, (most_steps * dearest).bit_length() - _MAX_COST_BITS)
    else:
        shift = max(0, most_steps.bit_length() - _MAX_COST_BITS // (2 if model.most_drops else 1))
    problem.weights = [-(-weight >> shift) for weight in weights]
    cost = cache(target.cost)

    @cache
    def step_costs(level: int, deferrable: bool, drops: int) -> list[int]:
        if not timed:  # one relinearization outweighs all modreduces
            return [(most_steps >> shift) + 1 if model.most_drops else 1, *[1] * (drops + 1)]
        modreduces = (max(1, cost("modreduce", level + 1 - drop)) for drop in range(drops + 1))
        return [cost("relinearize", level + deferrable), *modreduces]

    for number, (site, block, _) in enumerate(problem.values):
        level, drops = model.levels.get(model.values[number], ASSUMED_LEVEL), model.most_drops.get(number, 0)
        problem.values[number] = Definition(site, block, step_costs(level, problem.sites[site].deferrable, drops))
    for op, number in model.op_sites.items() if timed else ():
        rule, degree, deferrable, _, _ = problem.sites[number]
        if deferrable or rule == "sum":
            role, weight = model.roles[op], problem.weights[model.analysis.facts.block_ids[op.block]]
            level = level_of(op, role, model.levels)
            low, high, quadratic = cost(role, level), cost(role, level + deferrable), cost(role, level + deferrable, 2)
            problem.sites[number] = Site(
                rule, degree, deferrable, weight * (quadratic - high), weight * max(0, high - low)
            )
    return not shift


def planned_work(model: Model, plan: Plan) -> Iterator[Work]:
    """Every ciphertext op of the program that `plan` makes."""
    for op, site in model.op_sites.items():
        role = model.roles[op]
        degree = max(1, plan.degrees[site] - (role == "mul"))
        yield role, op.block, level_of(op, role, model.levels) + plan.deferred[site], degree
    for (number, step), blocks in plan.steps.items():
        site, level = model.problem.values[number].site, model.levels.get(model.values[number], ASSUMED_LEVEL)
        for block in blocks:
            if step == RELINEARIZE:
                yield "relinearize", model.blocks[block], level + plan.deferred[site], plan.degrees[site]
            else:
                yield "modreduce", model.blocks[block], level + 1 - (step - OWED_MODREDUCE), 1
