"""Looking for fits that a judge passes: those that the source states, or the shallowest within a budget."""

import itertools
from collections.abc import Callable, Set
from contextlib import suppress
from dataclasses import replace
from functools import cache, cached_property

import numpy as np

from heirlog.ir.attributes import symbol_name
from heirlog.ir.core import Module, Op
from heirlog.ir.symbols import is_private, secret_arguments
from heirlog.passes.context import Context
from heirlog.passes.polynomial.climbing import Climber
from heirlog.passes.polynomial.domains import LeftDomain
from heirlog.passes.polynomial.planning import Choice, Fitter, Plan, Rung
from heirlog.passes.polynomial.probing import Probe
from heirlog.passes.polynomial.writing import Writer
from heirlog.polynomials.arithmetic import Floats
from heirlog.polynomials.composite import Composite, tie_gap
from heirlog.polynomials.ladder import degrees_of, gap_of, is_comparison, levels_of
from heirlog.polynomials.patterns import Match
from heirlog.running.ranges.inputs import entries
from heirlog.support.errors import Diagnostic, HeirlogError, Refusal
from heirlog.validate.gate.fits import Terms, Tie
from heirlog.validate.gate.trials import Draws

Judge = Callable[[Module, Module, Terms], float]
"""From a program before and after its fits to the largest error that they cause. It raises if that is too large."""
_CORNERS, _ACROSS = 16, 64
_SAMPLES_NEAR_A_TIE, _MOST_NARROWINGS = 0.02, 2
_BLUR_MARGIN = 1.5
_FIRST_RUNGS = 3, 5, 8
_USUAL_ERROR = 0.05
"""Without a budget, this only weighs an error in a result against one in a later operand."""


class Unmet(Refusal):
    """No fits keep to the budget. The closest that were found cause an error of `least`."""

    least: float


class Search:
    def __init__(self, fitter: Fitter, removed: Set[Op], judge: Judge, terms: Terms) -> None:
        if terms.budget is not None and not terms.budget > 0:
            raise HeirlogError(f"the error that fits may cause must be above 0, not {terms.budget:g}")
        self._fitter, self._removed, self._judge, self._terms = fitter, removed, judge, terms
        self._context, self._module = fitter.context, fitter.context.module
        self._first = self._first_within_a_budget() if terms.budget else fitter.plan({})
        self._climber = Climber(fitter, self._first, lambda: self._probe, terms.budget or _USUAL_ERROR)
        self._passed: tuple[Plan, float] | None = None
        self._refusal: HeirlogError | None = None
        self._sensitivity = cache(lambda match: self._probe.sensitivity(match, self._first).error)

    def _first_within_a_budget(self) -> Plan:
        *coarse, last = (dict.fromkeys(self._fitter.matches, Rung(number)) for number in _FIRST_RUNGS)
        return next(filter(None, map(self._planned, coarse)), None) or self._fitter.plan(last)

    def _planned(self, choice: Choice) -> Plan | None:
        """None if there is no such plan, as when the error of a coarse fit takes a later divisor to 0."""
        try:
            return self._fitter.plan(choice)
        except HeirlogError:
            return None

    def run(self) -> tuple[Plan, float]:
        """The plan, and the largest error that the judge saw."""
        if self._terms.inputs:
            self._refuse_jumps()
            if self._terms.budget is not None and (narrowings := self._narrowings()):
                self._fitter.narrowings = narrowings
                with suppress(Refusal):  # Earlier fits may be too far off for so narrow a gap.
                    return self._search()
                self._fitter.narrowings = {}
        return self._search()

    def _narrowings(self) -> dict[Match, int]:
        """For each comparison, the fewest that leave few samples near a tie. None helps with an exact tie."""
        found, few = {}, _SAMPLES_NEAR_A_TIE * sum(map(len, self._terms.inputs.values()))
        for match in self._climber.rungs:
            if is_comparison(match.function, domain := self._first.domains.of(match)):
                distances = np.abs(self._probe.operands(match) - (at := match.function.kinks[0]))
                gaps = (tie_gap(domain, at, extra) for extra in range(_MOST_NARROWINGS))
                found[match] = sum(np.count_nonzero((distances > 0) & (distances < gap)) > few for gap in gaps)
        return {match: int(count) for match, count in found.items() if count}

    def _search(self) -> tuple[Plan, float]:
        climber = self._climber
        if self._terms.budget is not None:
            choice, met = climber.climb(climber.estimated(), self._is_within_budget)
            if met:
                choice = climber.descend(choice, self._is_within_budget, self._weighed_too)
            choice, _ = climber.climb(choice, self._is_passed)
        elif self._context.options.max_error:
            self._is_passed(choice := {})
        else:
            choice, met = climber.climb({}, self._is_passed)
            if met and len(choice) > 1:  # A fit that rose early may have been outdone by later ones.
                climber.descend(choice, self._is_passed, self._no_worse_than_stated)
        if self._passed is None:
            raise self._refused(choice)
        return self._with_true_gaps(self._passed[0]), self._passed[1]

    def _with_true_gaps(self, plan: Plan) -> Plan:
        """A gap is stated for the source's operand, which earlier fits move."""
        if len(fits := dict(plan.fits)) < 2 or not any(map(gap_of, fits.values())):
            return plan
        for match, blur in self._probe.blurs(plan).items():
            if isinstance(fit := fits[match], Composite):
                fits[match] = replace(fit, gap=fit.gap + _BLUR_MARGIN * blur)
        return plan._replace(fits=fits)

    def _refuse_jumps(self) -> None:
        """Samples may happen to miss the places where such a fit is far off, and no gap is stated for those."""
        for match in self._climber.rungs:
            (low, high), function = self._first.domains.of(match), match.function
            if function.levels is None and function.jumps((low, high)):
                message = f"{function.name} jumps on [{low:g}, {high:g}], where no polynomial is close to it"
                position, help = self._module.position(match.ops[0]), "compute it after decryption"
                raise Refusal(Diagnostic(message, position, code="imprecise_fit", help=help))

    @cached_property
    def _probe(self) -> Probe:
        inputs = []
        for function in (op for op in entries(self._module) if not is_private(op) or op in self._sampled):
            name, draws = symbol_name(function), Draws(self._module, function, self._context.options)
            corners = itertools.islice(draws.corners(secret_arguments(function)), _CORNERS)
            inputs += [(name, each) for each in self._terms.inputs.get(name) or (*corners, *draws.across(_ACROSS))]
        return Probe(self._module, self._first, inputs)

    @property
    def _sampled(self) -> list[Op]:
        return [op for op in self._module.functions() if symbol_name(op) in self._terms.inputs]

    def _is_within_budget(self, choice: Choice) -> bool:
        if not (plan := self._planned(choice)) or self._spike_past_budget(plan):
            return False
        excess = self._climber.excess
        return excess(self._probe.effect(plan, lambda effect: excess(effect) > 1)) <= 1

    def _spike_past_budget(self, plan: Plan) -> float:
        """A composite errs in so narrow a place that inputs may miss it, so its largest error counts, seen or not."""
        if (budget := self._terms.budget) is None:
            return 0
        bends = {match: fit for match, fit in plan.fits.items() if isinstance(fit, Composite) and not fit.gap}
        spike = max((self._sensitivity(match) * fit.error for match, fit in bends.items()), default=0)
        return spike if spike > budget else 0

    def seen(self) -> dict[Match, Floats]:
        """The operands that samples give each function."""
        return {match: self._probe.operands(match) for match in self._climber.rungs} if self._terms.inputs else {}

    def _weighed_too(self, match: Match, number: int) -> list[Rung | None]:
        near = self._probe.operands(match)
        return [Rung(number), Rung(number, near)] if self._terms.inputs and len(near) else [Rung(number)]

    def _no_worse_than_stated(self, match: Match, number: int) -> list[Rung | None]:
        stated, lower = self._first.fits[match], self._fitter.fit(match, self._first.domains, Rung(number))
        if lower.error < stated.error:
            return [Rung(number)]
        return [None] if levels_of(lower) <= levels_of(stated) else []

    def _is_passed(self, choice: Choice) -> bool:
        plan = self._fitter.plan(choice) if choice else self._first
        if spike := self._spike_past_budget(plan):
            message = f"near its bend a result may be off by {spike:.2g}, so nothing was written"
            self._refusal = Refusal(Diagnostic(message, code="imprecise_fit", help="accept more error"))
            return False
        fitted = Context(self._module.clone(), self._context.options)
        try:
            results = Writer(fitted, plan, scaled=True).write(self._removed)
        except LeftDomain as fault:
            self._refusal = fault
            try:  # Unscaled, the message has the user's own numbers.
                Writer(Context(self._module.clone(), self._context.options), plan).write(self._removed)
            except LeftDomain as unscaled:
                self._refusal = unscaled
            if len(self._climber.rungs) < 2:
                raise self._refusal from None
            return False
        ties = [
            Tie(match.operand, match.ops[0].results[0], results[match], match.function.kinks[0], gap, levels)
            for match, fit in plan.fits.items()
            if (gap := gap_of(fit)) and (levels := match.function.levels)
        ]
        try:
            self._passed = plan, self._judge(self._module, fitted.module, self._terms._replace(ties=ties))
        except Refusal as refusal:
            if refusal.diagnostic.code != "imprecise_fit":
                raise
            self._refusal = refusal
            return False
        return True

    def _refused(self, choice: Choice) -> HeirlogError:
        """The judge's last refusal, at the fit that does most harm."""
        assert self._refusal
        if not self._climber.rungs:
            return self._refusal
        match, budget, found = self._climber.obstacle(choice), self._terms.budget, self._refusal.diagnostic
        if isinstance(self._refusal, LeftDomain):
            if budget is None or self._climber.share(match, choice.get(match)) <= 1:
                return self._refusal
            message = "that takes a later fit out of its domain, so nothing was written"
            found = Diagnostic(message, code="imprecise_fit", help="accept more error")
        plan = self._fitter.plan(choice)
        (low, high), fit = plan.domains.of(match), plan.fits[match]
        cause = f"{match.function.name} on [{low:g}, {high:g}] is off by {fit.error:.2g}"
        cause += f" at degree {' then '.join(map(str, degrees_of(fit)))}"
        found = replace(found, message=f"{cause}: {found.message}", position=self._module.position(match.ops[0]))
        if budget is None:
            return Refusal(found)
        unmet = Unmet(found)
        unmet.least = max(self._probe.effect(plan).error, self._spike_past_budget(plan))
        return unmet
