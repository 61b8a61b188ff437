"""Placement with degrees up to 2, as a minimum cut. The maximum flow is the certificate of optimality."""

from collections.abc import Sequence

from ortools.graph.python.max_flow import SimpleMaxFlow

from heirlog.solvers.placement import OWED_MODREDUCE, RELINEARIZE, Operand, Plan, Problem, realise

TRUE, FALSE = 0, 1
_HARD = -1


class _Network:
    """Each node is a yes-or-no choice. An arc is a price paid when its tail is true and its head false."""

    def __init__(self) -> None:
        self.size = 2
        self.arcs: list[tuple[int, int, int]] = []

    def choice(self) -> int:
        self.size += 1
        return self.size - 1

    def arc(self, tail: int, head: int, price: int = _HARD) -> None:
        if price and tail != FALSE and head != TRUE and tail != head:
            self.arcs.append((tail, head, price))

    def solve(self) -> tuple[int, set[int]]:
        """The least total price, and the fewest true choices that reach it."""
        if not self.arcs:
            return 0, {TRUE}
        unaffordable = sum([price for _, _, price in self.arcs if price != _HARD]) + 1
        flow = SimpleMaxFlow()
        # One at a time: adding them at once would import NumPy, which takes longer.
        for tail, head, price in [*self.arcs, (TRUE, FALSE, 0)]:
            flow.add_arc_with_capacity(tail, head, unaffordable if price == _HARD else price)
        if (status := flow.solve(TRUE, FALSE)) != flow.OPTIMAL:
            raise ArithmeticError(f"the maximum flow ended with {status}")
        return flow.optimal_flow(), set(flow.get_source_side_min_cut())


def solve_cut(problem: Problem) -> Plan:
    """A cheapest plan, proved so, unless mixed degrees make the cut only a lower bound that this plan misses.

    A cut can say that a sum is quadratic if all its operands are, but not if any is. So under mixed degrees it may
    label a sum quadratic whose operands are all linear. Where a use needs that degree, its site is made linear.
    """
    carries = [_may_carry_degree(problem, use) for use in problem.uses]
    linear: set[int] = set()
    bound = None
    while True:
        flow, labels, deferred = _cut(problem, carries, _always_linear(problem, carries, linear))
        bound = flow if bound is None else bound
        quadratic, unsupported = _true_degrees(problem, carries, labels)
        if not unsupported:
            break
        linear |= unsupported
    relinearized = [
        quadratic[problem.values[use.value].site] and not (carried and quadratic[use.site])
        for use, carried in zip(problem.uses, carries, strict=True)
    ]
    plan = realise(problem, [1 + flag for flag in quadratic], deferred, relinearized)
    plan.optimal, plan.solver = plan.cost == bound and problem.max_degree == 2, "minimum cut"
    return plan


def _may_carry_degree(problem: Problem, use: Operand) -> bool:
    """Whether a use can take degree 2: its site is a sum, and no modreduce need come before it."""
    site = problem.sites[use.site]
    return (
        site.rule == "sum" and use.drops + problem.sites[problem.values[use.value].site].deferrable <= site.deferrable
    )


def _always_linear(problem: Problem, carries: Sequence[bool], forced: set[int]) -> list[bool]:
    """By site, whether it has degree 1 in every plan. One sweep, so it misses some that only a back edge shows."""
    linear = [site.rule == "fixed" and site.degree == 1 for site in problem.sites]
    sources: list[list[tuple[int, bool]]] = [[] for _ in problem.sites]
    for use, carried in zip(problem.uses, carries, strict=True):
        sources[use.site].append((problem.values[use.value].site if carried else -1, use.exact))
    for number, site in enumerate(problem.sites):
        if site.rule == "sum":
            flat = [(source < 0 or linear[source], exact) for source, exact in sources[number]]
            linear[number] = number in forced or (True, True) in flat or all(is_linear for is_linear, _ in flat)
    return linear


def _cut(problem: Problem, carries: Sequence[bool], linear: Sequence[bool]) -> tuple[int, list[bool], list[bool]]:
    network = _Network()
    quadratic, deferred = [], []
    for site, is_linear in zip(problem.sites, linear, strict=True):
        quadratic.append(FALSE if is_linear else network.choice() if site.rule == "sum" else TRUE)
        deferred.append(network.choice() if site.deferrable else FALSE)
        network.arc(quadratic[-1], FALSE, site.quadratic_cost)
        if site.deferrable:
            network.arc(deferred[-1], FALSE, site.deferred_cost)
            network.arc(quadratic[-1], deferred[-1])

    # For each step of each value, by block: the choices that must all be true for the step to be skipped there.
    skips: dict[tuple[int, int], dict[int, set[int]]] = {}

    def skip_if(use: Operand, step: int, choice: int) -> None:
        skips.setdefault((use.value, step), {}).setdefault(use.block, set()).add(choice)

    for use, carried in zip(problem.uses, carries, strict=True):
        source = problem.values[use.value].site
        if quadratic[source] != FALSE:
            skip_if(use, RELINEARIZE, quadratic[use.site] if carried else FALSE)
        if use.exact and carried:
            network.arc(quadratic[use.site], quadratic[source])
        if use.drops or deferred[source] != FALSE or deferred[use.site] != FALSE:
            for step in range(OWED_MODREDUCE, 1 + use.drops):
                skip_if(use, step, FALSE)
            skip_if(use, 1 + use.drops, deferred[use.site])
            if not use.drops:
                network.arc(deferred[use.site], deferred[source])

    for (value, step), by_block in skips.items():
        source, home, step_costs = problem.values[value]
        pending = quadratic[source] if step == RELINEARIZE else deferred[source] if step == OWED_MODREDUCE else TRUE
        if pending != FALSE:
            _price_step(problem, network, pending, home, step_costs[step], by_block)
    flow, true = network.solve()
    return flow, [node in true for node in quadratic], [node in true for node in deferred]


def _price_step(
    problem: Problem, network: _Network, pending: int, home: int, cost: int, skips: dict[int, set[int]]
) -> None:
    """Give each block a choice, "the step is still not made here", and charge the first block where that ends."""
    choices = skips.get(home, ())
    if FALSE in choices or (len(skips) == 1 and len(choices) == 1):
        network.arc(pending, FALSE if FALSE in choices else min(choices), cost * problem.weights[home])
        return
    unmade: dict[int, int] = {}
    for block in sorted({above for used in skips for above in problem.path(home, used)}):
        unmade[block] = network.choice()
        before = pending if block == home else unmade[problem.parents[block]]
        network.arc(before, unmade[block], cost * problem.weights[block])
        for choice in skips.get(block, ()):
            network.arc(unmade[block], choice)


def _true_degrees(problem: Problem, carries: Sequence[bool], labels: Sequence[bool]) -> tuple[list[bool], set[int]]:
    """Which sites really are quadratic, and those among them with an exact use that is not."""
    quadratic = [label and site.rule != "sum" for site, label in zip(problem.sites, labels, strict=True)]
    edges = [
        (problem.values[use.value].site, use.site, use.exact)
        for use, carried in zip(problem.uses, carries, strict=True)
        if carried and labels[use.site]
    ]
    users: dict[int, list[int]] = {}
    for source, site, _ in edges:
        users.setdefault(source, []).append(site)
    reached = [site for site in users if quadratic[site]]
    for source in reached:
        for site in users.get(source, ()):
            if not quadratic[site]:
                quadratic[site] = True
                reached.append(site)
    return quadratic, {site for source, site, exact in edges if exact and quadratic[site] and not quadratic[source]}
