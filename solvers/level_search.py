"""Finding the cheapest level plan: by variable elimination, and where the graph is too wide for that, by CP-SAT."""

import time
from functools import cache
from math import inf
from typing import Any

import numpy as np

from heirlog.solvers.elimination import CostTable, is_very_wide, minimise
from heirlog.solvers.fewest_bootstraps import fewest_bootstraps
from heirlog.solvers.interruptible import interruptibly
from heirlog.solvers.levels import Ciphertext, Costs, LevelPlan, LevelProblem, Use, depths

_MOST_CELLS_IN_TABLES = 100_000_000
_MOST_CIPHERTEXTS_IF_VERY_WIDE = 3000
_MOST_CIPHERTEXTS_FOR_CP_SAT = 500
_EFFORT_FOR_CP_SAT = 1.0
_GAP_WORTH_CP_SAT = 0.02
_MOST_TO_COUNT_FOR, _EFFORT_FOR_COUNTING = 5000, 3.0


def solve(problem: LevelProblem, time_limit: float) -> LevelPlan:
    """The problem must have a plan. Past the time limit, the best one found is given with its bound."""
    deadline = time.monotonic() + time_limit
    plan = by_elimination(problem, deadline)
    if plan.gap > _GAP_WORTH_CP_SAT and problem.bootstrap < inf and len(problem.ciphertexts) <= _MOST_TO_COUNT_FOR:
        plan = _with_fewest_bootstraps(problem, plan, max(deadline - time.monotonic(), 0))
    left = deadline - time.monotonic()
    if plan.gap > _GAP_WORTH_CP_SAT and left > 0 and len(problem.ciphertexts) <= _MOST_CIPHERTEXTS_FOR_CP_SAT:
        return by_cp_sat(problem, left, plan, _GAP_WORTH_CP_SAT, _EFFORT_FOR_CP_SAT)
    return plan


def _with_fewest_bootstraps(problem: LevelProblem, plan: LevelPlan, time_limit: float) -> LevelPlan:
    """Bootstraps are most of the cost, so their least number gives both a good plan and a good bound."""
    ranges = _ranges(problem)
    levels, fewest = fewest_bootstraps(problem, ranges, time_limit, _EFFORT_FOR_COUNTING)
    bound = max(plan.bound, fewest * problem.bootstrap + _least_op_costs(problem, ranges))
    if levels and (other := _lowered(problem, ranges, levels)).cost < plan.cost:
        plan = other
    return plan._replace(bound=bound, solver="CP-SAT")


def _least_op_costs(problem: LevelProblem, ranges: list[range]) -> float:
    rows = zip(problem.ciphertexts, ranges, strict=True)
    return sum(each.runs * min(each.costs[levels.start : levels.stop]) for each, levels in rows)


def _ranges(problem: LevelProblem) -> list[range]:
    """The levels at which each ciphertext can be made, given the paths to it and from it."""
    count, top = len(problem.ciphertexts), problem.top
    before, after = [0] * count, [0] * count
    if problem.bootstrap == inf:
        before = depths(count, problem.uses, problem.ties, downstream=False) or before
        after = depths(count, problem.uses, problem.ties, downstream=True) or after
    for use in problem.uses:
        before[use.target] = max(before[use.target], use.levels)
    rows = zip(problem.ciphertexts, before, after, strict=True)
    return [
        range(low, top - used + 1) if each.level is None else range(each.level, each.level + 1)
        for each, used, low in rows
    ]


def greedy(problem: LevelProblem, ranges: list[range]) -> LevelPlan:
    """Bootstrap a ciphertext only when a reader cannot do without, and then run each op as low as it can."""
    if problem.bootstrap == inf:
        return problem.plan([each.start for each in ranges])
    inputs: list[list[Use]] = [[] for _ in ranges]
    for use in problem.uses:
        if use.source < use.target:
            inputs[use.target].append(use)
    earlier, levels, holds = {second: first for first, second in problem.ties}, list[int](), list[int]()
    for index, (allowed, uses) in enumerate(zip(ranges, inputs, strict=True)):
        for use in uses:
            if holds[use.source] < use.levels:
                holds[use.source] = problem.refreshed
        highest = min([holds[use.source] - use.levels for use in uses] + [allowed[-1]])
        if len(allowed) > 1:
            highest = min(highest, problem.refreshed - max((use.levels for use in uses), default=0))
        levels.append(levels[earlier[index]] if index in earlier else max(highest, allowed.start))
        holds.append(levels[-1])
    return _lowered(problem, ranges, levels)


def _lowered(problem: LevelProblem, ranges: list[range], levels: list[int]) -> LevelPlan:
    """With the same bootstraps, each op as low as its readers allow."""
    tied = {index for tie in problem.ties for index in tie}
    for index in reversed(range(len(levels))):
        needs = [levels[use.target] + use.levels for use in problem.readers[index]]
        if index not in tied:
            need = max(needs, default=0)
            levels[index] = max(ranges[index].start, need if need <= levels[index] else 0)
    return problem.plan(levels)


def by_elimination(problem: LevelProblem, deadline: float = inf) -> LevelPlan:
    """Optimal if the graph is narrow. Otherwise the better of a guess and the greedy plan, with a bound."""
    ranges = _ranges(problem)
    if _is_out_of_reach(problem, ranges):
        return greedy(problem, ranges)._replace(bound=_least_op_costs(problem, ranges), solver="greedy")
    sizes, tables = _tables(problem, ranges)
    found = minimise(sizes, tables, deadline)
    plan = problem.plan([levels[value] for levels, value in zip(ranges, found.values, strict=False)])
    if not found.exact:
        plan = min(plan, greedy(problem, ranges), key=lambda each: each.cost)
    return plan._replace(bound=found.bound, solver="variable elimination")


def _is_out_of_reach(problem: LevelProblem, ranges: list[range]) -> bool:
    """Whether the tables would be too large, or would take long and tell little."""
    sizes = list(map(len, ranges))
    if sum(sizes[use.source] * sizes[use.target] for use in problem.uses) > _MOST_CELLS_IN_TABLES:
        return True
    edges = ((source, target) for source, target, _, _ in problem.uses if min(sizes[source], sizes[target]) > 1)
    return len(sizes) > _MOST_CIPHERTEXTS_IF_VERY_WIDE and is_very_wide(len(sizes), edges)


def _tables(problem: LevelProblem, ranges: list[range]) -> tuple[list[int], list[CostTable]]:
    """A variable for the level of each ciphertext, and after them one for the hold of each that has several readers."""

    def weighed(runs: float, costs: Any) -> Any:
        return costs * runs if runs else np.where(costs < inf, 0, costs)

    @cache
    def making(runs: float, costs: Costs, made: range) -> Any:
        return weighed(runs, np.array(costs[made.start : made.stop], float))

    @cache
    def holding(runs: float, drop: Costs, made: range, held: range) -> Any:
        each = Ciphertext(runs, (), drop)
        return weighed(runs, np.array([[problem.holding(each, m, h) for h in held] for m in made], float))

    @cache
    def reading(runs: float, drop: Costs, free: bool, held: range, needed: range) -> Any:
        drops = np.zeros(len(needed)) if free else np.array(drop[needed.start : needed.stop], float)
        above = np.subtract.outer(np.array(held), np.array(needed))
        return weighed(runs, np.where(above < 0, inf, np.where(above > 0, drops, 0)))

    @cache
    def passing(runs: float, drop: Costs, free: bool, made: range, held: range, needed: range) -> Any:
        first, second = holding(runs, drop, made, held), reading(runs, drop, free, held, needed)
        return np.array([(row[:, None] + second).min(0) for row in first])

    sizes, tables = [len(levels) for levels in ranges], list[CostTable]()

    def link(first: int, second: int, costs: Any) -> None:
        if first == second:
            tables.append(((first,), costs.diagonal()))
        else:
            tables.append(((first, second), costs) if first < second else ((second, first), costs.T))

    for index, (each, made, readers) in enumerate(zip(problem.ciphertexts, ranges, problem.readers, strict=True)):
        tables.append(((index,), making(each.runs, each.costs, made)))
        needs = [range(ranges[use.target].start + use.levels, ranges[use.target].stop + use.levels) for use in readers]
        if not readers:
            continue
        held = range(max(need.start for need in needs), max(made.stop, problem.refreshed + 1))
        if len(readers) == 1:
            link(index, readers[0].target, passing(each.runs, each.drop, readers[0].free, made, held, needs[0]))
            continue
        sizes.append(len(held))
        link(index, len(sizes) - 1, holding(each.runs, each.drop, made, held))
        for use, need in zip(readers, needs, strict=True):
            link(len(sizes) - 1, use.target, reading(each.runs, each.drop, use.free, held, need))
    for first, second in problem.ties:
        link(first, second, np.where(np.equal.outer(np.array(ranges[first]), np.array(ranges[second])), 0, inf))
    return sizes, tables


def by_cp_sat(
    problem: LevelProblem, time_limit: float, hint: LevelPlan | None = None, gap: float = 0, effort: float = inf
) -> LevelPlan:
    """It stops within `gap` of its bound, or after `effort` in its own measure of work, which no clock affects.

    Each cost is rounded down to a sixteenth of a microsecond.
    """
    from ortools.sat.python import cp_model

    ranges, model, terms = _ranges(problem), cp_model.CpModel(), []
    hint = hint or greedy(problem, ranges)

    def whole(runs: float, cost: float) -> int:
        return min(int(16 * runs * cost), 1 << 44)

    def one_hot(allowed: range, hinted: int) -> tuple[Any, dict[int, Any]]:
        flags = {level: model.new_bool_var("") for level in allowed}
        model.add_exactly_one(flags.values())
        for level, flag in flags.items():
            model.add_hint(flag, level == hinted)
        return sum(level * flag for level, flag in flags.items()), flags

    def charge(cost: int, *conditions: Any) -> None:
        """Pay if all the conditions hold."""
        if cost:
            paid = model.new_bool_var("")
            model.add_bool_or([paid, *(~condition for condition in conditions)])
            terms.append(cost * paid)

    made = [one_hot(allowed, level) for allowed, level in zip(ranges, hint.levels, strict=True)]
    for index, (each, (level, flags)) in enumerate(zip(problem.ciphertexts, made, strict=True)):
        terms += [whole(each.runs, each.costs[at]) * flag for at, flag in flags.items()]
        if not problem.readers[index]:
            continue
        held, held_flags = one_hot(range(problem.top + 1), hint.holds[index])
        refreshed = model.new_bool_var("")
        model.add(held <= level).only_enforce_if(~refreshed)
        model.add(held > level).only_enforce_if(refreshed)
        model.add(held <= (problem.refreshed if problem.bootstrap < inf else -1)).only_enforce_if(refreshed)
        terms.append(whole(each.runs, problem.bootstrap if problem.bootstrap < inf else 0) * refreshed)
        for at, flag in held_flags.items():
            charge(whole(each.runs, each.drop[at]), flag, ~refreshed, *([~flags[at]] if at in flags else []))
            charge(whole(each.runs, each.drop[at]) if at < problem.refreshed else 0, flag, refreshed)
        for use in problem.readers[index]:
            model.add(held >= made[use.target][0] + use.levels)
            for at, flag in () if use.free else made[use.target][1].items():
                charge(whole(each.runs, each.drop[at + use.levels]), flag, ~held_flags[at + use.levels])
    for first, second in problem.ties:
        model.add(made[first][0] == made[second][0])
    model.minimize(sum(terms))
    solver = cp_model.CpSolver()
    solver.parameters.max_time_in_seconds, solver.parameters.relative_gap_limit = time_limit, gap
    solver.parameters.max_deterministic_time = effort
    solver.parameters.num_workers = 1  # so that one input always gives one plan
    solver.parameters.linearization_level, solver.parameters.catch_sigint_signal = 2, False
    status = interruptibly(lambda: solver.solve(model))
    if status not in (cp_model.OPTIMAL, cp_model.FEASIBLE):
        return hint
    plan = min(problem.plan([solver.value(level) for level, _ in made]), hint, key=lambda each: each.cost)
    return plan._replace(bound=max(hint.bound, solver.best_objective_bound / 16), solver="CP-SAT")
