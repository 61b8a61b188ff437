"""What a circuit costs once it is managed and placed, from the solver that `place` uses."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from heirlog.analysis.costs import ASSUMED_LEVEL
from heirlog.polynomials.circuit import Circuit
from heirlog.solvers.cut import solve_cut
from heirlog.solvers.placement import RELINEARIZE, Ciphertext, Problem, Site, Use
from heirlog.targets import Target


class Machine(NamedTuple):
    """Where a circuit is to run, and what is to be least."""

    target: Target
    scheme: str | None
    objective: Literal["time", "count"]


class Price(NamedTuple):
    microseconds: int
    relinearizations: int


class _Operand(NamedTuple):
    """A ciphertext of the problem, after so many modreduces."""

    value: int
    drops: int = 0


def price(circuit: Circuit, nodes: Sequence[int], machine: Machine) -> Price:
    """The cost of computing `nodes`, of which the last is the result. All others are at hand, with degree 1."""
    if not nodes:
        return Price(0, 0)
    builder = _Builder(circuit, machine, circuit.depths[nodes[-1]])
    for node in nodes:
        builder.compute(node)
    builder.add_site("return", 0, [builder.factor(nodes[-1])])
    plan = solve_cut(builder.problem)
    return Price(builder.fixed_cost + plan.cost, sum(step == RELINEARIZE for _, step in plan.steps))


class _Builder:
    """Poses a circuit as a placement problem, with levels matched as `manage` will match them."""

    def __init__(self, circuit: Circuit, machine: Machine, top: int) -> None:
        self.circuit, self.target, self.scheme, self.top = circuit, machine.target, machine.scheme, top
        self.timed = machine.objective == "time"
        self.leveled = machine.scheme in ("bgv", "ckks")
        self.problem = Problem()
        self.fixed_cost = 0
        self.operands: dict[tuple[int, int], _Operand] = {}

    def level(self, depth: int) -> int:
        """A product keeps the level of its factors until it is a factor itself."""
        return self.top - max(depth - 1, 0) if self.leveled else ASSUMED_LEVEL

    def compute(self, node: int) -> None:
        step, depth = self.circuit.steps[node], self.circuit.depths[node]
        if step.kind == "mul":
            role, operands = "mul" if step.is_product else "mul_plain", [self.factor(n) for n in step.nodes]
        else:
            role = step.kind if len(step.nodes) == 2 else "add_plain"
            operands = [self.matched(operand, depth) for operand in step.nodes]
        self.operands[node, depth] = self.add_site(role, self.level(depth), operands)

    def factor(self, node: int) -> _Operand:
        depth = self.circuit.depths[node]
        return _Operand(self.matched(node, depth).value, int(self.leveled and depth > 0))

    def matched(self, node: int, depth: int) -> _Operand:
        """A node as a term of a sum of this depth."""
        own = self.circuit.depths[node]
        depth = depth if self.leveled else own
        if (node, depth) not in self.operands:
            level = self.level(depth)
            if depth == own:
                operand = self.add_site("input", level, [])
            elif self.scheme == "ckks" and own:
                operand = self.add_site("level_reduce", level, [self.matched(node, own)])
            elif not own:
                operand = self.add_site("adjust_scale", level, [self.matched(node, own)])
            else:
                operand = self.add_site("adjust_scale", level + 1, [self._dropped(node, depth - 1)])._replace(drops=1)
            self.operands[node, depth] = operand
        return self.operands[node, depth]

    def _dropped(self, node: int, depth: int) -> _Operand:
        own = self.circuit.depths[node]
        operand = self.matched(node, own)
        return operand if depth == own else self.add_site("level_reduce", self.level(depth), [operand])

    def add_site(self, role: str, level: int, operands: Sequence[_Operand]) -> _Operand:
        problem, target, site = self.problem, self.target, len(self.problem.sites)
        self.fixed_cost += target.cost(role, level)
        if role != "mul" and role in target.accepts_quadratic:
            surcharge = target.cost(role, level, 2) - target.cost(role, level)
            problem.sites.append(Site("sum", quadratic_cost=surcharge * self.timed))
        else:
            problem.sites.append(Site("product" if role == "mul" else "fixed"))
        for index, (value, drops) in enumerate(operands):
            exact = not target.mixed_degree or (role == "sub" and target.ordered_subtraction and index == 0)
            problem.uses.append(Use(value, site, 0, drops, exact and problem.sites[site].rule == "sum"))
        relinearization = target.cost("relinearize", level if self.timed else ASSUMED_LEVEL)
        problem.values.append(Ciphertext(site, 0, (max(relinearization, 1), 0, target.cost("modreduce", level))))
        return _Operand(site)
