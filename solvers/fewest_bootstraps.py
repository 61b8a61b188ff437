"""The fewest bootstraps, whatever the other costs. CP-SAT proves that on graphs too wide for the whole model."""

from collections.abc import Sequence

from heirlog.solvers.interruptible import interruptibly
from heirlog.solvers.levels import LevelProblem

_PARTS_OF_A_RUN = 16


def fewest_bootstraps(
    problem: LevelProblem, ranges: Sequence[range], time_limit: float, effort: float
) -> tuple[list[int] | None, float]:
    """Levels that need few bootstraps, if any were found, and a number of executed ones that no plan is below."""
    from ortools.sat.python import cp_model

    model, terms = cp_model.CpModel(), []
    levels = [model.new_int_var(allowed.start, allowed[-1], "") for allowed in ranges]
    for each, level, readers in zip(problem.ciphertexts, levels, problem.readers, strict=True):
        refreshed = model.new_bool_var("")
        terms.append(min(int(_PARTS_OF_A_RUN * each.runs), 1 << 40) * refreshed)
        for use in readers:
            model.add(levels[use.target] + use.levels <= level).only_enforce_if(~refreshed)
            model.add(levels[use.target] + use.levels <= problem.refreshed).only_enforce_if(refreshed)
    for first, second in problem.ties:
        model.add(levels[first] == levels[second])
    model.minimize(sum(terms))
    solver = cp_model.CpSolver()
    solver.parameters.max_time_in_seconds, solver.parameters.max_deterministic_time = time_limit, effort
    solver.parameters.num_workers, solver.parameters.catch_sigint_signal = 1, False
    # Each path that is too long for the budget is a core: one of its ciphertexts must be bootstrapped.
    solver.parameters.optimize_with_core, solver.parameters.linearization_level = True, 0
    status = interruptibly(lambda: solver.solve(model))
    found = list(map(solver.value, levels)) if status in (cp_model.OPTIMAL, cp_model.FEASIBLE) else None
    return found, max(solver.best_objective_bound, 0) / _PARTS_OF_A_RUN
