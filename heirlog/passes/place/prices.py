"""The weights and costs of a placement problem, and the work that a plan leaves."""

from collections.abc import Iterator
from functools import cache
from math import lcm

from heirlog.analysis.workload import ASSUMED_LEVEL, Task, ciphertexts_in, is_packed, task
from heirlog.passes.place.model import Model
from heirlog.solvers.placement import OWED_MODREDUCE, RELINEARIZE, Definition, Plan, Site
from heirlog.targets.prices import Prices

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
    cost, packed = Prices(target).cost, is_packed(model.analysis)
    sizes = {type: ciphertexts_in(type, packed) for type in {value.type for value in model.values}}

    if timed:
        levels = {ASSUMED_LEVEL, *model.levels.values()}
        dearest = max(cost(role, at + 1, target.max_degree) for role in target.costs for at in levels)
        dearest *= max(sizes.values(), default=1)
        shift = max(0, (most_steps * dearest).bit_length() - _MAX_COST_BITS)
    else:
        shift = max(0, most_steps.bit_length() - _MAX_COST_BITS // (2 if model.most_drops else 1))
    problem.weights = [-(-weight >> shift) for weight in weights]

    @cache
    def step_costs(level: int, deferrable: bool, drops: int, size: int) -> list[int]:
        if not timed:  # one relinearization outweighs all modreduces
            return [(most_steps >> shift) + 1 if model.most_drops else 1, *[1] * (drops + 1)]
        modreduces = (max(1, cost("modreduce", level + 1 - drop)) for drop in range(drops + 1))
        return [size * each for each in (cost("relinearize", level + deferrable), *modreduces)]

    for number, (site, block, _) in enumerate(problem.values):
        value, drops = model.values[number], model.most_drops.get(number, 0)
        level, deferrable = model.levels.get(value, ASSUMED_LEVEL), problem.sites[site].deferrable
        problem.values[number] = Definition(site, block, step_costs(level, deferrable, drops, sizes[value.type]))
    for op, number in model.op_sites.items() if timed else ():
        rule, degree, deferrable, _, _ = problem.sites[number]
        if deferrable or rule == "sum":
            _, role, home, type, level, _ = task(op, model.roles[op], model.levels)
            weight = problem.weights[model.analysis.facts.block_ids[home]] * sizes.get(type, 1)
            low, high, quadratic = cost(role, level), cost(role, level + deferrable), cost(role, level + deferrable, 2)
            problem.sites[number] = Site(
                rule, degree, deferrable, weight * (quadratic - high), weight * max(0, high - low)
            )
    return not shift


def planned_tasks(model: Model, plan: Plan) -> Iterator[Task]:
    """Every ciphertext op of the program that `plan` makes."""
    for op, site in model.op_sites.items():
        role = model.roles[op]
        yield task(op, role, model.levels, max(1, plan.degrees[site] - (role == "mul")), plan.deferred[site])
    for (number, step), blocks in plan.steps.items():
        site, value = model.problem.values[number].site, model.values[number]
        level = model.levels.get(value, ASSUMED_LEVEL)
        for block in map(model.blocks.__getitem__, blocks):
            if step == RELINEARIZE:
                yield value.op, "relinearize", block, value.type, level + plan.deferred[site], plan.degrees[site]
            else:
                yield value.op, "modreduce", block, value.type, level + 1 - (step - OWED_MODREDUCE), 1
