"""Looks for inputs on which the two programs give different results, by running them."""

import sys
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from heirlog.ir import types
from heirlog.running.interpreter.arguments import complete_arguments
from heirlog.support.errors import Diagnostic, HeirlogError
from heirlog.validate.equivalence import trials
from heirlog.validate.equivalence.approximations import RELATIVE_TOLERANCE, Approximation
from heirlog.validate.equivalence.curves import ROUNDOFF
from heirlog.validate.equivalence.proofs import Pair
from heirlog.validate.equivalence.runs import MAX_STEPS, Returned, run, widened
from heirlog.validate.equivalence.terms import Number
from heirlog.validate.equivalence.trials import Arguments

_SPARE_STEPS = 20_000
_STEPS_AROUND_CONSTANTS = 3_000_000
_SPREAD_INPUTS = 16
_NOISE_MARGIN, _ROUNDINGS = 100, 500
_SHOWN = 64


def by_random_runs(pair: Pair) -> Diagnostic | None:
    return _first_difference(pair, enumerate(trials.seeded(pair)))


def by_runs_around_constants(pair: Pair) -> Diagnostic | None:
    return _first_difference(pair, enumerate(trials.around_constants(pair), 100), _STEPS_AROUND_CONSTANTS)


def by_spread_runs(pair: Pair, first: int, last: int = _SPREAD_INPUTS) -> Diagnostic | None:
    return _first_difference(pair, list(enumerate(trials.spread(pair, last), 50))[first:])


def by_witness(pair: Pair, witness: Mapping[int, Number]) -> Diagnostic | None:
    """Try the numbers that Z3 proposed, with the other arguments drawn at random."""
    given = [witness.get(index) for index in range(len(pair.function.regions[0].args))]
    if any(not -sys.float_info.max < number < sys.float_info.max for number in witness.values()):
        return None
    arguments = [number if number is None or isinstance(number, int) else float(number) for number in given]
    return _first_difference(pair, enumerate([arguments] * (3 if None in given else 1)))


def _first_difference(pair: Pair, inputs: Iterable[tuple[int, Arguments]], steps: int = MAX_STEPS) -> Diagnostic | None:
    """The search ends when the original has run for `steps` in all."""
    for seed, given in inputs:
        try:
            arguments = complete_arguments(pair.original.module, pair.original.functions[pair.key], given, seed)
        except HeirlogError:
            return None
        old = run(pair, pair.original, arguments, steps)
        if old is None:
            return None
        steps -= old.steps if isinstance(old, Returned) else 0
        if difference := _difference(pair, arguments, old):
            message, now, before = difference
            values = zip(pair.function.regions[0].args, arguments, strict=True)
            shown = ", ".join(f"{value.name} = {_show(data)}" for value, data in values) or "no arguments"
            here = pair.program.module.position(pair.function)
            there = pair.original.module.position(pair.original.functions[pair.key].regions[0].ops[-1])
            notes = [(f"with {shown}", here), (f"this program {now}", here), (f"the original {before}", there)]
            if fit := pair.approximation:
                notes.append((f"this program {fit}", pair.original.module.position(fit.ops[0])))
            position = pair.program.module.position(pair.function.regions[0].ops[-1])
            described = tuple(Diagnostic(text, place, "note") for text, place in notes)
            return Diagnostic(f"@{pair.key[-1]}: {message}", position, code="not_equivalent", notes=described)
    return None


def _difference(pair: Pair, arguments: Arguments, old: Returned | Diagnostic) -> tuple[str, str, str] | None:
    """What differs on these arguments, and what the new program and the original do."""
    # HEIR drops a source's assertions, so there they only say which inputs are meant.
    if isinstance(old, Diagnostic) and (pair.packed or "assertion failed" not in old.message):
        return None
    steps = _SPARE_STEPS + (10 * old.steps if isinstance(old, Returned) else 0)
    new = run(pair, pair.program, arguments, MAX_STEPS if pair.packed else steps)
    if isinstance(old, Returned) and isinstance(new, Returned):
        if pair.packed and pair.approximation:
            return _beyond_the_fit(pair, pair.approximation, arguments, new.results, old.results)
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
    if not all(map(np.array_equal, new, old)):
        roundoff = _roundoff(pair)
        nearby = _nearby_runs(pair, arguments, roundoff) if roundoff else []
        outcomes = [outcome for outcome in nearby if isinstance(outcome, Returned)]
        if len(outcomes) < len(nearby):
            return None
        for index, (now, before) in enumerate(zip(new, old, strict=True)):
            others = [outcome.results[index] for outcome in outcomes]
            differs = _beyond_noise(now, before, others, roundoff) if np.shape(now) == np.shape(before) else np.True_
            if differs.any():
                return f"result {index} differs from the original's", *_contrast(now, before, differs)
    pair.tests += _are_finite([*new, *old])
    return None


def _beyond_the_fit(
    pair: Pair, fit: Approximation, arguments: Arguments, new: list[Any], old: list[Any]
) -> tuple[str, str, str] | None:
    """A polynomial is not its function, so only an error above the tolerance is a finding."""
    if not _are_finite(old):
        return None
    for index, (now, before) in enumerate(zip(new, old, strict=True)):
        if np.asarray(before).dtype.kind != "f" or np.shape(now) != np.shape(before):
            if not np.array_equal(now, before):
                return f"result {index} differs from the original's", *_contrast(now, before, np.True_)
            continue
        allowed = RELATIVE_TOLERANCE * float(np.max(abs(before), initial=1))
        errors = abs(np.asarray(now, np.float64) - before)
        if not (errors <= allowed).all():
            message = f"result {index} is off by more than the {allowed:.2g} that is allowed to a polynomial"
            return message, *_contrast(now, before, ~(errors <= allowed))
        fit.error = float(np.max(errors, initial=fit.error))
    floats = [data for data in map(np.asarray, arguments) if data.dtype.kind == "f" and data.size]
    ends = [*(fit.inputs or ()), *(float(end) for data in floats for end in (data.min(), data.max()))]
    fit.inputs = (min(ends), max(ends)) if ends else None
    pair.tests += 1
    return None


def _are_finite(results: list[Any]) -> bool:
    return all(np.isfinite(data).all() for data in results if np.asarray(data).dtype.kind == "f")


def _contrast(now: Any, before: Any, differs: Any) -> tuple[str, str]:
    """Both results, or of large ones the first element that differs."""
    place = ""
    if np.ndim(differs) and np.size(now) > _SHOWN:
        where = tuple(np.argwhere(differs)[0])
        now, before, place = now[where], before[where], f" at {list(map(int, where))}"
    return f"gives {_show(now)}{place}", f"gives {_show(before)}{place}"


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
