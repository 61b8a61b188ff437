"""Looks for inputs on which the two programs give different results, by running them."""

import sys
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from heirlog.ir import types
from heirlog.run.interpreter.arguments import complete_arguments
from heirlog.support.errors import Diagnostic, HeirlogError
from heirlog.validate.equivalence.curves import ROUNDOFF
from heirlog.validate.equivalence.proofs import Pair
from heirlog.validate.equivalence.runs import Returned, run, widened
from heirlog.validate.equivalence.terms import Number

_SCALARS = (None, None, 0, 1, 2, None, 7, 12, 37, -1)
"""For each run, the number given to every index or public integer; None leaves it to the seed."""
_SPARE_STEPS = 20_000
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
    for seed, given in trials:
        try:
            arguments = complete_arguments(pair.original.module, pair.original.functions[pair.key], given, seed)
        except HeirlogError:
            return None
        old = run(pair, pair.original, arguments)
        if old is None:
            return None
        if difference := _difference(pair, arguments, old):
            message, now, before = difference
            values = zip(pair.function.regions[0].args, arguments, strict=True)
            shown = ", ".join(f"{value.name} = {_show(data)}" for value, data in values) or "no arguments"
            here = pair.program.module.position(pair.function)
            there = pair.original.module.position(pair.original.functions[pair.key].regions[0].ops[-1])
            notes = [(f"with {shown}", here), (f"this program {now}", here), (f"the original {before}", there)]
            position = pair.program.module.position(pair.function.regions[0].ops[-1])
            described = tuple(Diagnostic(text, place, "note") for text, place in notes)
            return Diagnostic(f"@{pair.key[-1]}: {message}", position, code="not_equivalent", notes=described)
    return None


def _difference(pair: Pair, arguments: Arguments, old: Returned | Diagnostic) -> tuple[str, str, str] | None:
    """What differs on these arguments, and what the new program and the original do."""
    if isinstance(old, Diagnostic) and "assertion failed" not in old.message:
        return None
    steps = _SPARE_STEPS + (10 * old.steps if isinstance(old, Returned) else 0)
    new = run(pair, pair.program, arguments, steps)
    if isinstance(old, Returned) and isinstance(new, Returned):
        return _different_results(pair, arguments, new.results, old.results)
    if new is None or type(old) is type(new):
        return None
    now, before = (
        f"returns {', '.join(map(_show, outcome.results)) or 'nothing'}"
        if isinstance(outcome, Returned)
        else f"fails at {outcome.position}: {outcome.message}"
        for outcome in (new, old)
    )
    return "only one of the two programs fails", now, before


def _different_results(pair: Pair, arguments: Arguments, new: list[Any], old: list[Any]) -> tuple[str, str, str] | None:
    if all(map(np.array_equal, new, old)):
        return None
    roundoff = _roundoff(pair)
    nearby = _nearby_runs(pair, arguments, roundoff) if roundoff else []
    outcomes = [outcome for outcome in nearby if isinstance(outcome, Returned)]
    if len(outcomes) < len(nearby):
        return None
    for index, (now, before) in enumerate(zip(new, old, strict=True)):
        place = ""
        if np.shape(now) == np.shape(before):
            others = [outcome.results[index] for outcome in outcomes]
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


def _nearby_runs(pair: Pair, arguments: Arguments, roundoff: float) -> list[Returned | Diagnostic | None]:
    """The new program and the original in turn, rounded another way: in f64, or else on inputs moved a little."""
    if roundoff > ROUNDOFF["f64"]:
        return [run(pair, widened(side), arguments) for side in (pair.program, pair.original)]
    random, found = np.random.default_rng(0), []
    for roundings in (16, 4096):
        moved = [
            data * (1 - roundings * roundoff * random.uniform(size=np.shape(data)))
            if types.is_float(value.type)
            else data
            for value, data in zip(pair.function.regions[0].args, arguments, strict=True)
        ]
        found += [run(pair, side, moved) for side in (pair.program, pair.original)]
    return found


def _beyond_noise(now: Any, before: Any, nearby: list[Any], roundoff: float) -> Any:
    """Where two results differ by far more than rounding changes either of them."""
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
