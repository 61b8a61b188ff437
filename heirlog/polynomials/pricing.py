"""What a circuit costs once it is managed and placed, from the solver that `place` uses."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

from heirlog.analysis.state import State, conversions, exact_operands, gives, needs, rescaled, scale_kind
from heirlog.analysis.workload import ASSUMED_LEVEL
from heirlog.polynomials.circuit import Circuit, X
from heirlog.solvers.cut import solve_cut
from heirlog.solvers.placement import RELINEARIZE, Definition, Operand, Problem, Site
from heirlog.targets import Target
from heirlog.targets.prices import Prices


@dataclass(frozen=True)
class Platform:
    """Where a circuit is to run, and what is to be least."""

    target: Target
    scheme: str | None
    objective: Literal["time", "count"]

    @cached_property
    def prices(self) -> Prices:
        return Prices(self.target)


class Price(NamedTuple):
    microseconds: int
    relinearizations: int


class _Operand(NamedTuple):
    """A ciphertext of the problem, after so many modreduces."""

    value: int
    drops: int = 0


def price(circuit: Circuit, nodes: Sequence[int], platform: Platform) -> Price:
    """The cost of computing `nodes`, of which the last is the result. All others are at hand, with degree 1."""
    if not nodes:
        return Price(0, 0)
    builder = _Builder(circuit, platform, circuit.depths[nodes[-1]])
    for node in nodes:
        builder.compute(node)
    builder.add_site("return", 0, [builder.matched(nodes[-1], rescaled(builder.state(nodes[-1])))])
    plan = solve_cut(builder.problem)
    return Price(builder.fixed_cost + plan.cost, sum(step == RELINEARIZE for _, step in plan.steps))


class _Builder:
    """Poses a circuit as a placement problem, with levels matched as `manage` will match them."""

    def __init__(self, circuit: Circuit, platform: Platform, top: int) -> None:
        self.circuit, self.target, self.scheme = circuit, platform.target, platform.scheme
        self.cost, self.timed = platform.prices.cost, platform.objective == "time"
        self.problem = Problem()
        self.fixed_cost = 0
        self.states = {X: State(ASSUMED_LEVEL if scale_kind(self.scheme) == "constant" else top)}
        self.operands: dict[tuple[int, State], _Operand] = {}

    def state(self, node: int) -> State:
        """The level and scale of a node. Its degree is for the solver to choose."""
        for missing in self.circuit.needed(node, self.states):
            role, states = self._role(missing), [self.states[each] for each in self.circuit.steps[missing].nodes]
            self.states[missing] = gives(role, [needs(role, states)], self.scheme)._replace(degree=1)
        return self.states[node]

    def _role(self, node: int) -> str:
        step = self.circuit.steps[node]
        return step.kind if len(step.nodes) == 2 else "mul_plain" if step.kind == "mul" else "add_plain"

    def compute(self, node: int) -> None:
        role, inputs = self._role(node), self.circuit.steps[node].nodes
        want = needs(role, map(self.state, inputs))
        operands = [self.matched(each, want) for each in inputs]
        self.operands[node, self.state(node)] = self.add_site(role, want.level, operands)

    def matched(self, node: int, want: State) -> _Operand:
        have = self.state(node)
        if (node, have) not in self.operands:
            self.operands[node, have] = self.add_site("input", have.level, [])
        if (node, want) not in self.operands:
            operand = self.operands[node, have]
            for role, state in conversions(have, want, self.scheme):
                if role == "modreduce":
                    operand = operand._replace(drops=1)
                else:
                    operand = self.add_site(role, state.level, [operand])
            self.operands[node, want] = operand
        return self.operands[node, want]

    def add_site(self, role: str, level: int, operands: Sequence[_Operand]) -> _Operand:
        problem, target, cost, site = self.problem, self.target, self.cost, len(self.problem.sites)
        self.fixed_cost += cost(role, level)
        if role != "mul" and role in target.accepts_quadratic:
            surcharge = cost(role, level, 2) - cost(role, level)
            problem.sites.append(Site("sum", quadratic_cost=surcharge if self.timed else 0))
        else:
            problem.sites.append(Site("product" if role == "mul" else "fixed"))
        for index, (value, drops) in enumerate(operands):
            exact = index in exact_operands(role, target)
            problem.uses.append(Operand(value, site, 0, drops, exact and problem.sites[site].rule == "sum"))
        relinearization = cost("relinearize", level if self.timed else ASSUMED_LEVEL)
        problem.values.append(Definition(site, 0, (max(relinearization, 1), 0, cost("modreduce", level))))
        return _Operand(site)
