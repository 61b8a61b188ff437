"""Looks for inputs on which the two programs give different results, by running them."""

import sys
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from heirlog import interpreter
from heirlog.equivalence.lowerings import ROUNDOFF
from heirlog.equivalence.programs import Program
from heirlog.equivalence.proofs import Pair
from heirlog.equivalence.terms import Number
from heirlog.errors import Diagnostic, HeirlogError
from heirlog.interpreter.arguments import complete_arguments
from heirlog.ir import types

_SCALARS = (None, None, 0, 1, 2, None, 7, 12, 37, -1)
"""For each run, the number given to every index or public integer; None leaves it to the seed."""
_MAX_STEPS = 20_000_000
_FAILURES = ("divides by zero", "out of range", "assertion failed", "step must be positive")
_NOISE_MARGIN, _ROUNDINGS = 100, 500
_SHOWN = 64

Arguments = Sequence[Any]


def by_random_runs(pair: Pair) -> Diagnostic | None:
    return _first_difference(pair, enumerate(_random_arguments(pair)))


def by_witness(pair: Pair, witness: Mapping[int, Number]) -> Diagnostic | None:
    """Try the numbers that Z3 proposed, with the other arguments drawn at random."""
    given = [witness.get(index) for index in range(len(pair.function.regions[0].args))]
    if any(not -sys.float_info.max < number < sys.float_info.max for number in witness.values()):
        return None
    arguments = [number if number is None or isinstance(number, int) else float(number) for number in given]
    return _first_difference(pair, enumerate([arguments] * (3 if None in given else 1)))


def _random_arguments(pair: Pair) -> list[Arguments]:
    written = [value.type for value in pair.function.regions[0].args]
    counts = [
        types.plain_of(type) == "index" or (type[0] == "i" and (types.integer_bits(type) or 0) >= 8) for type in written
    ]
    return [
        [number if counted else None for counted in counts]
        for number in (_SCALARS if any(counts) else [None] * (4 if written else 1))
    ]


def _first_difference(pair: Pair, trials: Iterator[tuple[int, Arguments]]) -> Diagnostic | None:
    name = pair.key[-1]
    if any(sum(key[-1] == name for key in side.functions) > 1 for side in (pair.program, pair.original)):
        return None
    for seed, given in trials:
        try:
            arguments = complete_arguments(pair.original.module, pair.original.functions[pair.key], given, seed)
        except HeirlogError:
            return None
        if difference := _difference(pair, arguments):
            message, now, before = difference
            values = zip(pair.function.regions[0].args, arguments, strict=True)
            shown = ", ".join(f"{value.name} = {_show(data)}" for value, data in values) or "no arguments"
            here = pair.program.module.position(pair.function)
            there = pair.original.module.position(pair.original.functions[pair.key].regions[0].ops[-1])
            notes = [(f"with {shown}", here), (f"this program {now}", here), (f"the original {before}", there)]
            position = pair.program.module.position(pair.function.regions[0].ops[-1])
            described = tuple(Diagnostic(text, place, "note") for text, place in notes)
            return Diagnostic(f"@{name}: {message}", position, code="not_equivalent", notes=described)
    return None


def _run(pair: Pair, program: Program, arguments: Arguments) -> list[Any] | Diagnostic | None:
    """The results, or the failure; None if the interpreter cannot run the program."""
    # The interpreter has no clock, and takes about a microsecond a step.
    steps = min(_MAX_STEPS, int(pair.budget.seconds_left() * 1e6))
    try:
        return interpreter.run(program.module, pair.key[-1], arguments, max_steps=steps).results
    except HeirlogError as error:
        return error.diagnostic if any(text in error.diagnostic.message for text in _FAILURES) else None


def _difference(pair: Pair, arguments: Arguments) -> tuple[str, str, str] | None:
    """What differs on these arguments, and what the new program and the original do."""
    old = _run(pair, pair.original, arguments)
    if old is None or (isinstance(old, Diagnostic) and "assertion failed" not in old.message):
        return None
    new = _run(pair, pair.program, arguments)
    if isinstance(old, list) and isinstance(new, list):
        return _different_results(pair, arguments, new, old)
    if new is None or isinstance(old, list) == isinstance(new, list):
        return None
    now, before = (
        f"returns {', '.join(map(_show, outcome)) or 'nothing'}"
        if isinstance(outcome, list)
        else f"fails at {outcome.position}: {outcome.message}"
        for outcome in (new, old)
    )
    return "only one of the two programs fails", now, before


def _different_results(pair: Pair, arguments: Arguments, new: list[Any], old: list[Any]) -> tuple[str, str, str] | None:
    if all(map(np.array_equal, new, old)):
        return None
    roundoff = _roundoff(pair)
    nearby = _nearby_results(pair, arguments, roundoff) if roundoff else []
    if any(not isinstance(results, list) for results in nearby):
        return None
    for index, (now, before) in enumerate(zip(new, old, strict=True)):
        place = ""
        if np.shape(now) == np.shape(before):
            others = [results[index] for results in nearby]
            differs = _beyond_noise(now, before, others, roundoff)
            if not differs.any():
                continue
            where = tuple(np.argwhere(differs)[0]) if differs.ndim else ()
            if where and np.size(now) > _SHOWN:
                now, before, place = now[where], before[where], f" at {list(map(int, where))}"
        return (
            f"result {index} differs from the original's",
            f"gives {_show(now)}{place}",
            f"gives {_show(before)}{place}",
        )
    return None


def _roundoff(pair: Pair) -> float:
    """That of the coarsest float type in either program; 0 if there is none."""
    written = {
        value.type
        for side in (pair.program, pair.original)
        for op in side.module.walk()
        for value in (*op.operands, *op.results)
    }
    return max(ROUNDOFF.get(types.element(type), 0.0) for type in written)


def _nearby_results(pair: Pair, arguments: Arguments, roundoff: float) -> list[Any]:
    """The results of the new program and the original in turn, on floats that are moved by a few roundings."""
    random, found = np.random.default_rng(0), []
    for _ in range(2):
        moved = [
            data * (1 - 16 * roundoff * random.uniform(size=np.shape(data))) if types.is_float(value.type) else data
            for value, data in zip(pair.function.regions[0].args, arguments, strict=True)
        ]
        found += [_run(pair, side, moved) for side in (pair.program, pair.original)]
    return found


def _beyond_noise(now: Any, before: Any, nearby: list[Any], roundoff: float) -> Any:
    """Where two results differ by far more than they change when the inputs are rounded another way."""
    if any(np.shape(other) != np.shape(now) for other in nearby):
        return np.asarray(False)
    pairs = list(zip(nearby, [now, before] * 2, strict=False))
    if np.asarray(now).dtype.kind != "f":
        return np.asarray(np.all([now != before, *(other == own for other, own in pairs)], axis=0))
    with np.errstate(all="ignore"):
        now, before = np.asarray(now, np.float64), np.asarray(before, np.float64)
        finite = np.all(np.isfinite([now, before, *nearby]), axis=0)
        noise = np.max([abs(np.asarray(other, np.float64) - own) for other, own in pairs], where=finite, initial=0)
        size = np.max(abs(before), where=finite, initial=0)
        return np.asarray(finite & (abs(now - before) > _NOISE_MARGIN * noise + _ROUNDINGS * roundoff * size))


def _show(data: Any) -> str:
    text = np.array2string(np.asarray(data), separator=", ", threshold=_SHOWN, floatmode="unique")
    return " ".join(text.split()).replace("[ ", "[").replace(" ]", "]").replace(" ,", ",")
