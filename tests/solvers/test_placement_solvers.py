"""The cut, the integer program and exhaustive search agree."""

import re
from itertools import combinations, product

import pytest
from programs import random_program

from heirlog import Options, check, optimise, parse
from heirlog.passes.context import Context
from heirlog.passes.place import placement as place
from heirlog.solvers.cut import solve_cut
from heirlog.solvers.ilp import solve_ilp
from heirlog.solvers.placement import Definition, Operand, Problem, Site

MOST_CHOICES = 10


def placement(text, **options):
    return place.solve(Context(parse(text), Options(engine="clingo", **options)))


def with_eager_modreduces(seed):
    """A random program in which the inputs and every product are one modreduce below the arguments."""
    head, body = random_program(seed, 14, type="i32", generic=False).split("\n", 1)
    inputs = "%x0 = mgmt.modreduce %high0 : i32\n%x1 = mgmt.modreduce %high1 : i32\n"
    product = r"%\1_high = arith.muli %high0, %high1 : i32\n%\1 = mgmt.modreduce %\1_high : i32"
    return head.replace("%x", "%high") + "\n" + inputs + re.sub(r"%(\w+) = arith.muli .* : i32", product, body)


def degrees_under(problem, relinearized):
    """Each site's degree when these uses are relinearized, or None if that breaks a rule."""
    degrees = [site.degree for site in problem.sites]
    while True:
        arriving = [
            1 if n in relinearized else degrees[problem.values[u.value].site] for n, u in enumerate(problem.uses)
        ]
        new = []
        for number, site in enumerate(problem.sites):
            given = [degree for degree, use in zip(arriving, problem.uses, strict=True) if use.site == number]
            new.append({"fixed": site.degree, "product": sum(given), "sum": max(given, default=1)}[site.rule])
        if max(new) > problem.max_degree:
            return None
        if new == degrees:
            break
        degrees = new
    for degree, use in zip(arriving, problem.uses, strict=True):
        if (problem.sites[use.site].rule == "fixed" and degree > 1) or (use.exact and degree != degrees[use.site]):
            return None
    return degrees


def exhaustive_cost(problem):
    """Try every set of relinearized uses, and every set of blocks for each value. None if there are too many."""
    reachable = {number for number, site in enumerate(problem.sites) if site.rule == "product"}
    for _ in problem.sites:
        reachable |= {
            use.site
            for use in problem.uses
            if problem.values[use.value].site in reachable and problem.sites[use.site].rule == "sum"
        }
    open_uses = [number for number, use in enumerate(problem.uses) if problem.values[use.value].site in reachable]
    if len(open_uses) > MOST_CHOICES:
        return None
    costs = []
    for flags in product((False, True), repeat=len(open_uses)):
        chosen = {number for number, flag in zip(open_uses, flags, strict=True) if flag}
        if (degrees := degrees_under(problem, chosen)) is None:
            continue
        costs.append(sum(site.quadratic_cost * (d - 1) for site, d in zip(problem.sites, degrees, strict=True)))
        for value in {problem.uses[number].value for number in chosen}:
            _, home, step_costs = problem.values[value]
            paths = [set(problem.path(home, problem.uses[n].block)) for n in chosen if problem.uses[n].value == value]
            blocks = set().union(*paths)
            covers = (set(cover) for size in range(len(blocks)) for cover in combinations(blocks, size + 1))
            weights = (sum(problem.weights[b] for b in cover) for cover in covers if all(cover & p for p in paths))
            costs[-1] += step_costs[0] * min(weights)
    return min(costs)


@pytest.mark.parametrize(
    "options",
    [
        {"objective": "count"},
        {"objective": "count", "mixed_degree": True},
        {"objective": "count", "scope": "block"},
        {"objective": "count", "target": "openfhe", "max_degree": 3},
        {"target": "heir"},
        {"target": "lattigo"},
    ],
    ids=str,
)
def test_solvers_agree_on_random_programs(options):
    searched = 0
    for seed in range(24):
        chosen = placement(random_program(seed, 4 if seed % 2 else 14), **options)
        problem = chosen.model.problem
        exact = solve_ilp(problem, 60)
        assert chosen.plan.optimal and exact.optimal and chosen.plan.cost == exact.cost
        if not chosen.model.target.mixed_degree:
            assert chosen.plan.solver == "minimum cut"
        if (least := exhaustive_cost(problem)) is not None:
            assert least == exact.cost
            searched += least > 0
    assert searched >= 3


@pytest.mark.parametrize("options", [{"target": "heir"}, {"target": "seal"}, {"objective": "count"}], ids=str)
def test_solvers_agree_on_sinking_and_the_rewritten_program_costs_what_they_say(options):
    sunk = 0
    for seed in range(12):
        text = with_eager_modreduces(seed)
        chosen = placement(text, **options)
        exact = solve_ilp(chosen.model.problem, 60)
        assert chosen.plan.optimal and exact.optimal and chosen.plan.cost == exact.cost
        sunk += any(chosen.plan.deferred)
        settings = Options(passes=("place",), engine="clingo", solver=("cut", "ilp")[seed % 2], **options)
        result = optimise(parse(text), settings)
        again = optimise(result.module, settings).report
        assert again["before"] == result.report["after"]
        if again["estimate"]:
            assert again["estimate"]["before_us"] == result.report["estimate"]["after_us"]
        assert check(result.module, settings, against=parse(text)).status == "holds"
    assert sunk > 6


def test_a_cut_that_is_only_a_bound_is_not_called_optimal():
    """The cut would call the sum quadratic though its operand is relinearized, to let the loop carry degree 2."""
    sites = [Site("fixed"), Site("product"), Site("sum", quadratic_cost=50), Site("sum"), Site("product"), Site("sum")]
    values = [Definition(site, int(site == 4), [10]) for site in range(6)]
    uses = [Operand(0, 1, 0), Operand(0, 1, 0), Operand(1, 2, 0), Operand(2, 3, 0), Operand(0, 4, 1), Operand(0, 4, 1)]
    uses += [Operand(3, 5, 0, exact=True), Operand(4, 5, 1, exact=True), Operand(5, 0, 0)]
    problem = Problem([0, 0], [1, 9], sites, values, uses)
    cut, exact = solve_cut(problem), solve_ilp(problem, 60)
    assert not cut.optimal and cut.cost == 100
    assert exact.optimal and exact.cost == exhaustive_cost(problem) == 60
