import itertools
import random

import pytest

from heirlog.solvers.key_basis import KeyBasis, Wanted
from heirlog.solvers.sharing import share_out


@pytest.mark.parametrize("seed", range(20))
def test_every_shift_is_reached_by_the_keys_chosen(seed):
    draw = random.Random(seed)
    shifts, limit, fixed = draw.sample(range(1, 64), 9), draw.randint(2, 5), draw.sample(range(1, 64), seed % 2)
    basis = KeyBasis([Wanted(shifts, 1)], 64, fixed, limit)
    assert basis.complete and len(basis.keys) <= limit and set(fixed) <= set(basis.keys)
    made = {0}
    for shift in sorted(shifts):
        for start, key in basis.route(list(made), shift):
            assert start in made and key in basis.keys
            made.add((start + key) % 64)
        assert shift in made


def test_even_keys_cannot_reach_an_odd_shift():
    assert not KeyBasis([Wanted([3], 1)], 16, [2], 1).complete


@pytest.mark.parametrize("seed", range(10))
def test_units_are_shared_out_as_exhaustive_search_does_for_a_concave_score(seed):
    draw = random.Random(seed)
    needs, ranges = [draw.randint(3, 12) for _ in range(3)], [range(2, 14)] * 3

    def score(sizes):
        return -sum((need - size) ** 2 for need, size in zip(needs, sizes, strict=True) if size < need)

    found = share_out(20, ranges, [1, 1, 1], [13, 2, 2], score)
    assert sum(found) <= 20
    assert score(found) == max(score(sizes) for sizes in itertools.product(*ranges) if sum(sizes) <= 20)


def test_there_is_no_sharing_below_the_least_sizes():
    assert share_out(7, [range(2, 9)] * 2, [1, 3], [2, 2], sum) is None
