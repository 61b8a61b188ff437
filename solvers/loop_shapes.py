"""Choosing how far to peel and unroll a loop that uses up levels, by planning each shape on a copy of the graph."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from heirlog.solvers.level_search import by_elimination
from heirlog.solvers.levels import Ciphertext, LevelProblem, Use

_MOST_CIPHERTEXTS_IN_COPIES = 20_000
_GAIN_WORTH_MORE_CODE = 0.02


class Carried(NamedTuple):
    """The ciphertexts that one carried value starts from, is called in the body, ends a trip as, and leaves as."""

    init: int
    argument: int
    yielded: int
    result: int


class LoopGraph(NamedTuple):
    """`body` holds the ciphertexts made inside the loop, arguments included. Unless `counted`, `trips` is assumed."""

    body: range
    carried: Sequence[Carried]
    trips: int
    counted: bool


class Shape(NamedTuple):
    """`peeled` trips, then a loop whose body is `factor` trips, then what trips remain."""

    peeled: int = 0
    factor: int = 1

    def rounds(self, trips: int) -> int:
        return (trips - self.peeled) // self.factor


def reshaped(problem: LevelProblem, loop: LoopGraph, shape: Shape) -> LevelProblem:
    """The problem of the program with this shape. Where trips are not counted, those that remain are a second loop."""
    rounds, remaining = divmod(loop.trips - shape.peeled, shape.factor)
    parts: list[tuple[int, float | None]] = [(shape.peeled, None)]
    parts += [(shape.factor, rounds)] if rounds else []
    parts += [(remaining, None)] if loop.counted else [(1, (shape.factor - 1) / 2)] if shape.factor > 1 else []
    arguments, results = {each.argument for each in loop.carried}, {each.result for each in loop.carried}
    inner = [use for use in problem.uses if use.target in loop.body and use.target not in arguments]
    inner_ties = [tie for tie in problem.ties if tie[1] in loop.body]
    ciphertexts: list[Ciphertext] = []
    uses: list[Use] = []
    ties: list[tuple[int, int]] = []
    number: dict[int, int] = {}

    def copy(index: int, share: float = 1) -> int:
        each = problem.ciphertexts[index]
        ciphertexts.append(each._replace(runs=each.runs * share))
        number[index] = len(ciphertexts) - 1
        return number[index]

    def trip(current: list[int], share: float) -> list[int]:
        number.update(zip((each.argument for each in loop.carried), current, strict=True))
        for index in loop.body:
            if index not in arguments:
                copy(index, share)
        uses.extend(use._replace(source=number[use.source], target=number[use.target]) for use in inner)
        ties.extend((number[first], number[second]) for first, second in inner_ties)
        return [number[each.yielded] for each in loop.carried]

    for index in range(loop.body.start):
        copy(index)
    current = [number[each.init] for each in loop.carried]
    for copies, repeats in parts:
        share = (1 if repeats is None else repeats) / loop.trips
        if repeats is not None:
            heads = [copy(each.argument, share) for each in loop.carried]
            uses += map(Use, current, heads)
            current = heads
        for _ in range(copies):
            current = trip(current, share)
        if repeats is not None:
            uses += map(Use, current, heads)
            current = [copy(each.result) for each in loop.carried]
            ties += zip(heads, current, strict=True)
    number.update(zip((each.result for each in loop.carried), current, strict=True))
    for index in range(loop.body.stop, len(problem.ciphertexts)):
        if index not in results:
            copy(index)
    outer = (use for use in problem.uses if use.target not in loop.body)
    uses += [use._replace(source=number[use.source], target=number[use.target]) for use in outer]
    ties += [(number[first], number[second]) for first, second in problem.ties if first not in loop.body]
    return replace(problem, ciphertexts=ciphertexts, uses=uses, ties=ties)


def _shapes(loop: LoopGraph, levels: int) -> Iterator[Shape]:
    """The shapes that leave a loop, those with the least code first."""
    for factor in range(1, max(levels, 1) + 1):
        for peeled in range(max(3, factor + 1) if loop.counted else 1):
            if Shape(peeled, factor).rounds(loop.trips) >= 2 and (peeled + 2 * factor) * len(loop.body) <= (
                _MOST_CIPHERTEXTS_IN_COPIES
            ):
                yield Shape(peeled, factor)


def best_shape(problem: LevelProblem, loop: LoopGraph, deadline: float) -> Shape:
    """The shape with the fewest bootstraps, and then the least time. A loop is unrolled whole only to save one."""

    def score(shape: Shape) -> tuple[float, float]:
        shaped = reshaped(problem, loop, shape)
        plan = by_elimination(shaped, deadline)
        return round(shaped.bootstraps(plan), 6), plan.cost

    best, (fewest, least) = Shape(), score(Shape())
    floor = 0.0
    if unrollable := loop.counted and loop.trips * len(loop.body) <= _MOST_CIPHERTEXTS_IN_COPIES:
        floor = score(Shape(loop.trips))[0]
    for shape in _shapes(loop, problem.refreshed):
        if time.monotonic() > deadline or (fewest <= floor and shape.factor > best.factor):
            break
        count, cost = score(shape)
        if count < fewest or (count == fewest and cost < least * (1 - _GAIN_WORTH_MORE_CODE)):
            best, fewest, least = shape, count, cost
    return Shape(loop.trips) if unrollable and floor < fewest else best
