"""Running a program with stand-ins for its functions, to see what their errors do to its results."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from heirlog.ir.core import Module
from heirlog.ir.symbols import entry_function
from heirlog.passes.polynomial.planning import Plan
from heirlog.polynomials.arithmetic import Floats
from heirlog.polynomials.ladder import gap_of, polynomial_of
from heirlog.polynomials.patterns import Match
from heirlog.running.interpreter.machine import UNDEFINED
from heirlog.running.interpreter.taps import Tap, TappedMachine
from heirlog.running.ranges.tails import overshoot
from heirlog.support.errors import HeirlogError

Inputs = Sequence[tuple[str, Sequence[Any]]]
"""Each is a function's name, and arguments for it."""
_NUDGED_INPUTS, _NUDGE = 24, 1e-3
_NEAREST_TO_A_TIE = 48


class Effect(NamedTuple):
    """The largest change in an element of a result, and in a function's operand as a part of its domain's width."""

    error: float
    drift: float


class _Run(NamedTuple):
    function: str
    arguments: Sequence[Any]
    results: list[Any]
    seen: dict[Match, list[tuple[Floats, Floats]]]
    """The operand and the result, each time that a function ran."""


class Probe:
    """Inputs on which the program has no finite result are left out."""

    def __init__(self, module: Module, plan: Plan, inputs: Inputs) -> None:
        matches = [match for match in plan.fits if match.power is None]
        taps = {
            match.ops[0].results[0]: Tap(partial(self._tap, match), [match.operand, *filter(None, [match.base])])
            for match in matches
        }
        self._machine, self._runs = TappedMachine(module, taps), list[_Run]()
        self._widths = {match: float(np.ptp(plan.domains.of(match))) for match in matches}
        self._stand_ins: Mapping[Match, Callable[[Floats, Floats], Floats]] = {}
        self._ties: dict[Match, float] = {}
        self._exact: dict[Match, Iterator[tuple[Floats, Floats]]] = {}
        for function, arguments in inputs:
            try:
                results = self._run(function, arguments)
            except HeirlogError as fault:
                if not any(text in fault.diagnostic.message for text in UNDEFINED):
                    raise
            else:
                if all(np.isfinite(result).all() for result in results):
                    self._runs.append(_Run(function, arguments, results, self._seen))

    def _run(self, function: str, arguments: Sequence[Any]) -> list[Floats]:
        self._seen: dict[Match, list[tuple[Floats, Floats]]] = defaultdict(list)
        self._drift = 0.0
        results = self._machine.rerun(entry_function(self._machine.module, function), arguments)
        return [np.asarray(result, np.float64) for result in results]

    def _tap(self, match: Match, result: Floats, x: Floats, base: Floats | float = 0) -> Floats:
        self._seen[match].append((x, result))
        exact_x, exact = next(self._exact.get(match, iter(())), (x, result))
        if exact_x.shape != x.shape:
            exact_x, exact = x, result
        self._drift = max(self._drift, _largest(x - exact_x) / self._widths[match])
        if match in self._stand_ins:
            result = self._stand_ins[match](x, result - base) + base
        if match in self._ties:  # Nothing is promised near a tie.
            result = np.where(np.abs(exact_x - match.function.kinks[0]) < self._ties[match], exact, result)
        return result

    def _effect(self, run: _Run) -> Effect:
        self._exact = {match: iter(seen) for match, seen in run.seen.items()}
        results = zip(self._run(run.function, run.arguments), run.results, strict=True)
        return Effect(max((_largest(found - exact) for found, exact in results), default=0), self._drift)

    def operands(self, match: Match) -> Floats:
        """Every number that the function was given."""
        return np.concatenate([np.zeros(0), *(x.ravel() for run in self._runs for x, _ in run.seen[match])])

    def sensitivity(self, match: Match, plan: Plan) -> Effect:
        """What an error of 1 in each element of this function's result would do, with random signs."""
        random, runs = np.random.default_rng(0), self._runs[:: 1 + len(self._runs) // _NUDGED_INPUTS]
        size = _NUDGE * (max((_largest(y) for run in runs for _, y in run.seen[match]), default=0) or 1)
        self._stand_ins = {match: lambda x, y: y + size * random.choice([-1, 1], y.shape)}
        self._ties = _ties(plan)
        effects = [self._effect(run) for run in runs] or [Effect(0, 0)]
        return Effect(*(float(each) / size for each in np.max(effects, axis=0)))

    def effect(self, plan: Plan, enough: Callable[[Effect], bool] = lambda effect: False) -> Effect:
        """That of all fits together, on all inputs or until one is `enough`. That one is tried first next time.

        From samples, the error is what a new input like them may meet.
        """
        self._stand_in(plan)
        worst, errors = Effect(0, 0), []
        for at, run in enumerate(self._runs):
            errors.append((effect := self._effect(run)).error)
            if enough(worst := Effect(*map(max, worst, effect))):
                self._runs.insert(0, self._runs.pop(at))
                return worst
        unseen = overshoot(errors) if plan.domains.are_sampled and math.isfinite(worst.error) else 0
        return worst._replace(error=worst.error + unseen)

    def blurs(self, plan: Plan) -> dict[Match, float]:
        """For each comparison, how far earlier fits move those of its operands that are nearest to a tie."""
        self._stand_in(plan)
        exact, moved = ({match: [np.zeros(0)] for match in self._ties} for _ in range(2))
        for run in self._runs:
            self._effect(run)
            for match in self._ties:
                for (x, _), (fitted, _) in zip(run.seen[match], self._seen[match], strict=False):
                    exact[match].append(x.ravel())
                    moved[match].append((fitted - x).ravel())
        distances = {match: np.abs(np.concatenate(exact[match]) - match.function.kinks[0]) for match in self._ties}
        return {
            match: _largest(np.concatenate(moved[match])[np.argsort(distance)[:_NEAREST_TO_A_TIE]])
            for match, distance in distances.items()
        }

    def _stand_in(self, plan: Plan) -> None:
        self._stand_ins = {match: partial(_evaluated, polynomial_of(fit)) for match, fit in plan.fits.items()}
        self._ties = _ties(plan)


def _evaluated(polynomial: Any, x: Floats, exact: Floats) -> Floats:
    return np.asarray(polynomial.evaluate(x))


def _ties(plan: Plan) -> dict[Match, float]:
    return {match: gap for match, fit in plan.fits.items() if (gap := gap_of(fit))}


def _largest(data: Floats) -> float:
    return float(np.nan_to_num(np.abs(data), nan=np.inf, posinf=np.inf).max(initial=0))
