import itertools

import numpy as np
import pytest

from heirlog.solvers.layouts import Conversion, choose


@pytest.mark.parametrize("seed", range(20))
def test_the_choice_costs_what_the_best_of_all_does(seed):
    draw = np.random.default_rng(seed)
    own, conversions = [draw.integers(0, 9, size).astype(float) for size in draw.integers(1, 4, 5)], []
    for source, target in draw.integers(0, 5, (7, 2)).tolist():
        costs = draw.choice([0, 1, 5, 20, np.inf], (len(own[source]), len(own[target])))
        costs[0, 0] = 30
        conversions.append(Conversion(source, target, costs))

    def cost(chosen):
        between = sum(costs[chosen[source], chosen[target]] for source, target, costs in conversions)
        return between + sum(costs[at] for costs, at in zip(own, chosen, strict=True))

    choice = choose(own, conversions, 10)
    least = min(map(cost, itertools.product(*(range(len(each)) for each in own))))
    assert choice.optimal and choice.cost == cost(choice.candidates) == least
