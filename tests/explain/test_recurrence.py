"""Leaping over a loop's trips gives what squaring its matrix does, with far less work."""

import random
from math import inf

import pytest

from heirlog.explain import max_plus, recurrence
from heirlog.ir.core import Op, Value


def values(count):
    return [Value("i32", Op("test"), f"%{number}") for number in range(count)]


def squared(trip, inits, times):
    def composed(outer, inner):
        return {value: recurrence.through(paths, inner) for value, paths in outer.items()}

    power = {value: {value: 0} for value in trip}
    for bit in f"{times:b}":
        power = composed(power, power)
        power = composed(power, trip) if bit == "1" else power
    return composed(power, inits)


def random_loop(rng):
    carried, outer = values(rng.randint(1, 6)), values(2)

    def paths(starts, lengths):
        chosen = rng.sample(starts, rng.randint(0, min(2, len(starts))))
        return {None: 0, **{start: rng.choice(lengths) for start in chosen}}

    trip = {value: paths(carried * 3 + outer, [0, 0, 1, 1, 2, 7] * 9 + [inf]) for value in carried}
    # A large start lets a slow cycle lead for many trips, until a faster one overtakes it.
    return trip, {value: paths([None, *outer], [0, 1, 50, 10**6]) for value in carried}


def test_leaping_agrees_with_squaring():
    rng = random.Random(0)
    for _ in range(150):
        (trip, inits), times = random_loop(rng), rng.choice([0, 1, 2, 7, 60, 10**5, 10**8 + 1, 10**30])
        assert recurrence.after(trip, inits, times) == squared(trip, inits, times)


def test_with_any_number_of_trips_just_what_keeps_growing_is_unbounded():
    rng = random.Random(1)
    for _ in range(40):
        trip, inits = random_loop(rng)
        early, late = (recurrence.deepest(trip, inits, times) for times in (10**8, 10**9))
        expected = {
            value: {start: length if length == early[value][start] else inf for start, length in paths.items()}
            for value, paths in late.items()
        }
        assert recurrence.deepest(trip, inits, None) == expected


def test_cycles_with_a_long_common_period_are_still_exact():
    rings = [values(length) for length in (2, 3, 5, 7, 11)]
    trip = {value: {None: 0, ring[at - 1]: int(at == 0)} for ring in rings for at, value in enumerate(ring)}
    found = recurrence.after(trip, dict.fromkeys(trip, recurrence.FRESH), 10**6)
    assert [found[ring[-1]][None] for ring in rings] == [10**6 // len(ring) for ring in rings]


@pytest.fixture
def layers_applied(monkeypatch):
    counts, product = [], max_plus._Lengths.product

    def counting(self, layers, state):
        counts.append(len(layers))
        return product(self, layers, state)

    monkeypatch.setattr(max_plus._Lengths, "product", counting)
    return counts


def ring_of_products(ring):
    return {value: {None: 0, value: 1, ring[at - 1]: 1} for at, value in enumerate(ring)}


@pytest.mark.parametrize("times", [10**8, None])
def test_a_wide_loop_takes_few_steps(times, layers_applied):
    ring = values(400)
    found = recurrence.deepest(ring_of_products(ring), dict.fromkeys(ring, recurrence.FRESH), times)
    assert {paths[None] for paths in found.values()} == {times or inf} and sum(layers_applied) < 40


def test_a_wide_loop_inside_another_takes_steps_in_proportion_to_its_width(layers_applied):
    ring, outer = values(100), values(100)
    inits = {value: {None: 0, start: 0} for value, start in zip(ring, outer, strict=True)}
    found = recurrence.after(ring_of_products(ring), inits, 10**8)
    assert found == {value: dict.fromkeys([None, *outer], 10**8) for value in ring} and sum(layers_applied) < 600
