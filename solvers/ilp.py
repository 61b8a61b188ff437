"""Placement as an integer program for CP-SAT: any degree cap, and a check on the cut."""

from itertools import pairwise
from typing import Any

from ortools.sat.python import cp_model

from heirlog.solvers.interruptible import interruptibly
from heirlog.solvers.placement import OWED_MODREDUCE, RELINEARIZE, Operand, Plan, Problem, realise


def solve_ilp(problem: Problem, time_limit: float) -> Plan | None:
    """The best plan found in time, if any."""
    program = _Program(problem)
    solver = cp_model.CpSolver()
    solver.parameters.max_time_in_seconds = time_limit
    solver.parameters.num_workers = 1  # so that one input always gives one plan
    solver.parameters.linearization_level = 2
    solver.parameters.absolute_gap_limit = 0
    solver.parameters.catch_sigint_signal = False
    status = interruptibly(lambda: solver.solve(program.model))
    if status not in (cp_model.OPTIMAL, cp_model.FEASIBLE):
        return None
    degrees = [1 + sum(map(solver.boolean_value, above)) for above in program.above]
    deferred = list(map(solver.boolean_value, program.deferred))
    plan = realise(problem, degrees, deferred, list(map(solver.boolean_value, program.relinearized)))
    plan.optimal, plan.solver = status == cp_model.OPTIMAL, "CP-SAT"
    return plan


class _Program:
    """A degree is written in unary: its flag number k says that it is above k + 1."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self.model = model = cp_model.CpModel()
        self.costs: list[Any] = []
        self.made: dict[tuple[int, int, int], Any] = {}
        self.above = [[self.flag() for _ in range(problem.max_degree - 1)] for _ in problem.sites]
        self.deferred = [self.flag() for _ in problem.sites]
        self.relinearized = [self.flag() for _ in problem.uses]
        operands: list[list[list[Any]]] = [[] for _ in problem.sites]
        for use, relinearized in zip(problem.uses, self.relinearized, strict=True):
            operands[use.site].append(self.arrival(use, relinearized))
            self.modreduces(use, operands[use.site][-1][0])
        for site, above, deferred, arrivals in zip(problem.sites, self.above, self.deferred, operands, strict=True):
            self.costs += [site.quadratic_cost * sum(above), site.deferred_cost * deferred]
            model.add(deferred <= int(site.deferrable))
            for lower, higher in pairwise(above):
                model.add_implication(higher, lower)
            if site.rule == "product":
                model.add(sum(above) == 1 + sum(map(sum, arrivals)))
            elif site.rule == "fixed":
                model.add(sum(above) == min(site.degree, problem.max_degree) - 1)
                model.add_bool_and([~arrival[0] for arrival in arrivals])
            else:
                for index, flag in enumerate(above):
                    model.add_bool_or([~flag, *(arrival[index] for arrival in arrivals)])
                    for arrival in arrivals:
                        model.add_implication(arrival[index], flag)
        model.minimize(sum(self.costs))

    def flag(self) -> Any:
        return self.model.new_bool_var("")

    def arrival(self, use: Operand, relinearized: Any) -> list[Any]:
        """The degree with which a use's value arrives."""
        source = self.above[self.problem.values[use.value].site]
        arrival = [self.flag() for _ in source]
        self.model.add(arrival[0] + relinearized == source[0])
        for given, arrived, result in zip(source, arrival, self.above[use.site], strict=True):
            self.model.add_implication(arrived, given)
            self.model.add_implication(arrived, ~relinearized)
            self.model.add_bool_or([~given, relinearized, arrived])
            if use.exact:
                self.model.add(arrived == result)
        self.require(use, RELINEARIZE, [~relinearized])
        return arrival

    def modreduces(self, use: Operand, arrives_quadratic: Any) -> None:
        source = self.problem.values[use.value].site
        if not (use.drops or self.problem.sites[source].deferrable or self.problem.sites[use.site].deferrable):
            return
        if not use.drops:
            self.model.add_implication(self.deferred[use.site], self.deferred[source])
        for step in range(OWED_MODREDUCE, 2 + use.drops):
            excuses = [~self.deferred[source]] if step == OWED_MODREDUCE else []
            if step == 1 + use.drops:
                excuses.append(self.deferred[use.site])
            self.require(use, step, excuses)
            self.model.add_bool_or([*excuses, ~arrives_quadratic])

    def require(self, use: Operand, step: int, excuses: list[Any]) -> None:
        """Unless an excuse holds, some block between the value's definition and this use makes the step."""
        site, home, step_costs = self.problem.values[use.value]
        blocks = self.problem.path(home, use.block)
        for block in blocks:
            if (use.value, step, block) in self.made:
                continue
            made = self.made[use.value, step, block] = self.flag()
            price = step_costs[step] * self.problem.weights[block]
            self.costs.append(price * made)
            for higher in self.above[site][1:] if step == RELINEARIZE and self.problem.per_degree else ():
                extra = self.flag()
                self.model.add_bool_or([~made, ~higher, extra])
                self.costs.append(price * extra)
        self.model.add_bool_or([*excuses, *(self.made[use.value, step, block] for block in blocks)])
