"""Choosing each function's rung, so that the results are close enough in few levels.

The search is greedy: levels go where they take most off the estimated error, and each that can be spared is given back.
"""

from collections.abc import Callable, Mapping
from functools import cached_property

from heirlog.passes.polynomial.planning import Choice, Fitter, Plan, Rung
from heirlog.passes.polynomial.probing import Effect, Probe
from heirlog.polynomials.ladder import levels_of, stages_of
from heirlog.polynomials.patterns import Match
from heirlog.running.ranges.sampled import MOST_DRIFT

Test = Callable[[Choice], bool]
_ROUNDING = 1e-13


class Climber:
    """Estimates are for the domains of `first`. `probe` is called only if there is more than one fit to weigh."""

    def __init__(self, fitter: Fitter, first: Plan, probe: Callable[[], Probe], allowed: float) -> None:
        self._fitter, self._first, self._probe, self._allowed = fitter, first, probe, allowed
        self.rungs = {match: rungs for match in fitter.matches if (rungs := fitter.rungs(match, first.domains))}

    def excess(self, effect: Effect) -> float:
        return max(effect.error / self._allowed, effect.drift / MOST_DRIFT * self._first.domains.are_sampled)

    @cached_property
    def _weights(self) -> Mapping[Match, float]:
        if len(self.rungs) == 1:
            return dict.fromkeys(self.rungs, 1)
        # A fit that the results do not feel can still take a later one out of its domain.
        effects = {match: self._probe().sensitivity(match, self._first) for match in self.rungs}
        return {match: max(each.error / self._allowed, each.drift / MOST_DRIFT) for match, each in effects.items()}

    def share(self, match: Match, rung: Rung | None) -> float:
        """The estimate of what this fit does to the results, as a part of what is allowed."""
        return self._weights[match] * self._fitter.fit(match, self._first.domains, rung).error

    def _above(self, match: Match, rung: Rung | None) -> Rung | None:
        """The next that is closer. A symmetric function may gain nothing from one level."""
        domains, rungs = self._first.domains, self.rungs[match]
        now = self._fitter.fit(match, domains, rung)
        if now.error <= _ROUNDING * max((abs(float(c)) for _, c in stages_of(now)[-1].terms), default=0):
            return None
        for higher in (Rung(number) for number in rungs if rung is None or number > rung.number):
            fit = self._fitter.fit(match, domains, higher)
            # Across a jump no degree is closer at its worst, though a higher one is on most inputs.
            if fit.error < 0.999 * now.error or (levels_of(fit) > levels_of(now) and match.function.period):
                return higher
        return None

    def raised(self, choice: Choice) -> Choice | None:
        """With one fit a rung higher. None if those that matter are at their last."""
        shares = {match: self.share(match, choice.get(match)) for match in self.rungs}
        domains, gains = self._first.domains, dict[Match, tuple[float, Rung]]()
        for match, share in shares.items():
            if share >= max(shares.values()) / 16 and (rung := self._above(match, choice.get(match))):
                before, after = (levels_of(self._fitter.fit(match, domains, r)) for r in (choice.get(match), rung))
                gains[match] = (share**2 - self.share(match, rung) ** 2) / max(after - before, 0.5), rung
        best = max(gains, key=lambda match: gains[match][0], default=None)
        return None if best is None else {**choice, best: gains[best][1]}

    def estimated(self) -> Choice:
        """The lowest rungs at which the estimates, added as independent errors are, come to what is allowed."""
        choice: Choice = {match: Rung(rungs[0]) for match, rungs in self.rungs.items()}
        while len(choice) > 1 and sum(self.share(*each) ** 2 for each in choice.items()) > 1:
            if (higher := self.raised(choice)) is None:
                break
            choice = higher
        return choice

    def climb(self, choice: Choice, passes: Test) -> tuple[Choice, bool]:
        """The first that passes, or else the last that was tried."""
        while not passes(choice):
            if (higher := self.raised(choice)) is None:
                return choice, False
            choice = higher
        return choice, True

    def descend(self, choice: Choice, passes: Test, variants: Callable[[Match, int], list[Rung | None]]) -> Choice:
        """Lower fits for as long as one of the `variants` of a lower rung passes. Those that matter least go first."""
        movable = set(choice)
        while movable := {match for match in movable if match in choice and choice[match].number > 1}:
            match = min((m for m in choice if m in movable), key=lambda m: self.share(m, Rung(choice[m].number - 1)))
            others = {each: rung for each, rung in choice.items() if each is not match}
            trials = ({**others, match: rung} if rung else others for rung in variants(match, choice[match].number - 1))
            if (lower := next(filter(passes, trials), None)) is None:
                movable.remove(match)
            else:
                choice = lower
        return choice

    def obstacle(self, choice: Choice) -> Match:
        return max(self.rungs, key=lambda match: self.share(match, choice.get(match)))
