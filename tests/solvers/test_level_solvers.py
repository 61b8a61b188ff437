import random
from dataclasses import replace
from itertools import product
from math import inf

import pytest

from heirlog.solvers import elimination, level_search
from heirlog.solvers.fewest_bootstraps import fewest_bootstraps
from heirlog.solvers.levels import Ciphertext, LevelProblem, Use, depths
from heirlog.solvers.loop_shapes import Carried, LoopGraph, Shape, best_shape, reshaped


def circuit(seed, size, top, bootstraps=True, reach=4):
    """A random circuit with whole costs, sometimes with a loop. With no bootstraps, `top` gives way to its depth."""
    draw = random.Random(seed)
    uses, ties = [], []
    for target in range(2, size):
        taken = draw.choice((0, 1, 1, min(top, 2)))
        sources = [draw.randrange(max(0, target - reach), target) for _ in range(draw.randint(1, 2))]
        uses += [Use(source, target, taken, draw.random() < 0.2) for source in sources]
    if bootstraps and seed % 2:
        uses, ties = [*uses, Use(size - 2, 2)], [(2, size - 1)]
    if not bootstraps:
        top = max(depths(size, uses, ties, downstream=False))

    def rising():
        return tuple(float(cost) for cost in sorted(draw.randrange(30) for _ in range(top + 1)))

    ciphertexts = [
        Ciphertext(draw.choice((0, 1, 1, 3)), rising(), rising(), top if n < 2 else None) for n in range(size)
    ]
    return LevelProblem(top, ciphertexts, uses, ties, draw.choice((20, 500)) if bootstraps else inf, top * bootstraps)


def least_by_trying_all(problem):
    """The model restated: every level and every hold, with no shortcut."""
    levels, least = range(problem.top + 1), inf
    for made in product(*(levels if each.level is None else [each.level] for each in problem.ciphertexts)):
        total = 0 if all(made[first] == made[second] for first, second in problem.ties) else inf
        for index, each in enumerate(problem.ciphertexts):
            needs = [(made[use.target] + use.levels, use.free) for use in problem.uses if use.source == index]
            prices = []
            for held in levels:
                start = made[index] if held <= made[index] else problem.refreshed
                if all(need <= held for need, _ in needs) and held <= start:
                    price = each.costs[made[index]] + (problem.bootstrap if held > made[index] else 0)
                    price += each.drop[held] if held < start else 0
                    prices.append(price + sum(each.drop[need] for need, free in needs if need < held and not free))
            total += each.runs * min(prices) if prices else inf
        least = min(least, total)
    return least


@pytest.mark.parametrize("seed", range(30))
def test_both_solvers_find_the_least_of_all_plans(seed):
    problem = circuit(seed, 6 if seed % 3 == 0 else 7, 2 + seed % 2, bootstraps=seed % 3 > 0)
    least = least_by_trying_all(problem)
    for plan in (level_search.by_elimination(problem), level_search.by_cp_sat(problem, 60)):
        assert plan.optimal and plan.cost == least == problem.plan(plan.levels).cost < inf


@pytest.mark.parametrize("seed", range(6))
def test_the_solvers_agree_on_larger_circuits(seed):
    problem = circuit(seed, 24, 4, bootstraps=seed % 3 > 0, reach=3)
    first, second = level_search.by_elimination(problem), level_search.by_cp_sat(problem, 60)
    assert first.optimal and second.optimal and first.cost == second.cost


@pytest.mark.parametrize("seed", range(12))
def test_a_graph_that_is_too_wide_gets_a_valid_plan_and_a_true_bound(seed, monkeypatch):
    problem = circuit(seed, 30, 3, bootstraps=seed % 3 > 0, reach=8)
    least = level_search.by_elimination(problem)
    monkeypatch.setattr(elimination, "_MOST_CELLS_IF_WIDE", 16)
    hurried = level_search.solve(problem, time_limit=0)
    assert least.optimal and hurried.bound <= least.cost <= hurried.cost == problem.plan(hurried.levels).cost < inf
    assert hurried.bound < least.cost or hurried.optimal
    assert hurried.gap == pytest.approx(1 - hurried.bound / hurried.cost)


def test_cp_sat_takes_over_where_elimination_leaves_a_gap(monkeypatch):
    problem = circuit(4, 20, 3, reach=8)
    least = level_search.by_elimination(problem).cost
    monkeypatch.setattr(elimination, "_MOST_CELLS", 16)
    monkeypatch.setattr(elimination, "_MOST_CELLS_IF_WIDE", 16)
    plan = level_search.solve(problem, 60)
    assert plan.solver == "CP-SAT" and plan.bound <= least <= plan.cost and plan.gap <= 0.02


def test_a_clique_is_very_wide_and_a_long_band_is_not():
    clique = [(first, second) for first in range(40) for second in range(first)]
    band = [(at, at - back) for at in range(5, 4000) for back in range(6)]
    assert elimination.is_very_wide(40, clique)
    assert not elimination.is_very_wide(4000, band) and not elimination.is_very_wide(4000, clique + band)


def test_a_large_and_very_wide_graph_gets_the_greedy_plan_and_a_true_bound(monkeypatch):
    problem = circuit(4, 30, 3, reach=8)
    least = level_search.by_elimination(problem).cost
    monkeypatch.setattr(level_search, "_MOST_CIPHERTEXTS_IF_VERY_WIDE", 0)
    assert level_search.by_elimination(problem).optimal
    monkeypatch.setattr(elimination, "_MOST_VARIABLES", 2)
    plan = level_search.by_elimination(problem)
    assert plan.solver == "greedy" and plan.bound <= least <= plan.cost == problem.plan(plan.levels).cost < inf


@pytest.mark.parametrize("seed", range(8))
def test_counting_bootstraps_alone_finds_as_few_as_the_whole_model(seed):
    problem = replace(circuit(seed, 30, 3, reach=6), bootstrap=1e6)
    least = problem.bootstraps(level_search.by_elimination(problem))
    levels, bound = fewest_bootstraps(problem, level_search._ranges(problem), 60, 60)
    assert problem.bootstraps(problem.plan(levels)) == bound == least


def test_depths_see_a_cycle_only_if_it_uses_a_level():
    uses = [Use(0, 1, 2), Use(1, 2), Use(2, 1), Use(2, 3, 1)]
    assert depths(4, uses, [], downstream=False) == [0, 2, 2, 3] and depths(4, uses, [], downstream=True) == [
        3,
        1,
        1,
        0,
    ]
    assert depths(4, [*uses, Use(3, 1)], [], downstream=False) is None


def squaring_loop(trips, top, counted=True):
    """An argument, the value carried, its square, and the result."""
    flat = (1.0,) * (top + 1)
    ciphertexts = [
        Ciphertext(runs, flat, flat, level) for runs, level in ((1, top), (trips, None), (trips, None), (1, None))
    ]
    problem = LevelProblem(top, ciphertexts, [Use(0, 1), Use(1, 2, 1), Use(2, 1)], [(1, 3)], 1000, top)
    return problem, LoopGraph(range(1, 3), [Carried(0, 1, 2, 3)], trips, counted)


@pytest.mark.parametrize(
    ("shape", "bootstraps"), [(Shape(), 12), (Shape(0, 3), 4), (Shape(1, 3), 3), (Shape(3, 3), 3), (Shape(12), 3)]
)
def test_each_shape_runs_every_trip(shape, bootstraps):
    shaped = reshaped(*squaring_loop(12, 3), shape)
    assert sum(shaped.ciphertexts[use.target].runs for use in shaped.uses if use.levels) == pytest.approx(12)
    assert shaped.bootstraps(level_search.by_elimination(shaped)) == pytest.approx(bootstraps)


@pytest.mark.parametrize(
    ("trips", "counted", "shape"), [(12, True, Shape(1, 3)), (3, True, Shape(3)), (16, False, Shape(0, 3))]
)
def test_a_loop_stays_unless_unrolling_it_saves_a_bootstrap(trips, counted, shape):
    assert best_shape(*squaring_loop(trips, 3, counted), inf) == shape
