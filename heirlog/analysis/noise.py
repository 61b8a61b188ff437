"""The noise budget of each ciphertext: the bounds of `noise_bounds`, carried along the program's histories."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from heirlog.analysis import histories
from heirlog.analysis.histories import Historian, History
from heirlog.analysis.noise_bounds import UNKNOWN, Parameters, bounds_for, read_parameters
from heirlog.analysis.propagation import Propagation
from heirlog.analysis.relations import Analysis
from heirlog.ir.core import Op, Value
from heirlog.support.errors import Diagnostic
from heirlog.support.options import Options

Swaps = Mapping[Op, Sequence[Op]]
"""Relinearizations to imagine later than they are, each with the chain of ops that it would follow."""

RELATIONS = (*histories.RELATIONS, "level", "top_level", "annotated", "product_scale", "adjusted")


@dataclass(frozen=True)
class NoiseBudget:
    """Bits left in each ciphertext at its worst: of noise budget, or under CKKS of precision. 0 is exhausted.

    `diagnostics` are errors. `doubts` are warnings: where the model lost track, assumed a trip count, or
    can neither promise a budget nor rule it out.
    """

    parameters: Parameters
    remaining: dict[Value, float]
    diagnostics: tuple[Diagnostic, ...]
    doubts: tuple[Diagnostic, ...]

    @property
    def least(self) -> float:
        return min(self.remaining.values(), default=float("inf"))


def noise_budget(analysis: Analysis, options: Options) -> NoiseBudget | None:
    """The budget of the program as written, or None if its parameters are not known."""
    parameters = read_parameters(analysis.module, options)
    if parameters is None:
        return None
    budget = NoiseModel(analysis, parameters, options.assumed_trips).budget({})
    if not budget.diagnostics or not parameters.cautious:
        return budget
    # What only the cautious bounds use up depends on the keys and the library, so it is no error.
    errors = NoiseModel(analysis, replace(parameters, cautious=False), options.assumed_trips).budget({}).diagnostics
    first = budget.diagnostics[0]
    risk = replace(first, message=first.message.replace(" is ", " may be "), severity="warning", code="noise_unknown")
    return replace(budget, diagnostics=errors, doubts=budget.doubts if errors else (risk, *budget.doubts))


class NoiseModel:
    def __init__(self, analysis: Analysis, parameters: Parameters, assumed_trips: int) -> None:
        analysis.need(*RELATIONS)
        self.analysis, self.bounds, self.assumed_trips = analysis, bounds_for(parameters), assumed_trips
        # Without annotations, a fresh ciphertext has every prime.
        used, secret = max(analysis.members("top_level"), default=0), analysis.members("secret")
        shift = 0 if analysis.rows("annotated") else max(0, self.bounds.top - used)
        self._levels = {value: level + shift for value, level in analysis.rows("level") if value in secret}

    def level(self, value: Value) -> int:
        return min(max(self._levels.get(value, self.bounds.top), 0), self.bounds.top)

    def budget(self, swaps: Swaps) -> NoiseBudget:
        bounds, position = self.bounds, self.analysis.module.position
        highest = max(self._levels, key=self._levels.__getitem__, default=None)
        if highest and (level := self._levels[highest]) > bounds.top:
            message = f"{highest.name} is at level {level}, but the parameters have {bounds.top + 1} primes"
            error = Diagnostic(message, position(highest.op), code="too_few_primes")
            return NoiseBudget(bounds.parameters, {}, (error,), ())
        told = _Swapped(self, swaps)
        noise = Propagation(told.histories, told.repeats, bounds)
        remaining = {
            value: bounds.remaining(worst, self.level(value)) if noise.spent.isdisjoint(places) else 0.0
            for value, places in told.places.items()
            if (worst := max(noise.worst[place] for place in places)) != UNKNOWN
        }
        errors = {op: self._exhausted(op) for place in noise.exhausting for op in told.makers[place]}
        doubts = {op: self._lost(op, told) for place in noise.losing for op in told.makers[place]}
        growth = f"noise grows in this loop, whose trip count is not known; {self.assumed_trips} trips are assumed"
        doubts |= {op: growth for start in noise.growing if start in told.assumed for op in told.makers[start]}
        warnings = (Diagnostic(text, position(op), "warning", "noise_unknown") for op, text in doubts.items())
        return NoiseBudget(bounds.parameters, remaining, tuple(errors.values()), tuple(warnings))

    @staticmethod
    def _lost(op: Op, told: Historian) -> str:
        if op not in told.roles and op not in told.secret_control:
            return "loops or calls nest too deeply here for the noise model"
        return f"the noise after {op.name} is not known" + ", because a secret controls it" * (op not in told.roles)

    def _exhausted(self, op: Op) -> Diagnostic:
        what, result = self.bounds.parameters.budget_name, op.results[0]
        message = f"the {what} of {result.name or op.name} is exhausted at level {self.level(result)}"
        help = "use larger primes or more of them, and relinearize before each modreduce"
        return Diagnostic(message, self.analysis.module.position(op), code="noise_exhausted", help=help)


class _Swapped(Historian):
    """The histories that the program would have with these swaps."""

    def __init__(self, model: NoiseModel, swaps: Swaps) -> None:
        super().__init__(model.analysis, model.level, model.assumed_trips)
        self._swaps, self._passed = swaps, {op: moved for moved, chain in swaps.items() for op in chain}
        self._squared, self._adjusted = map(model.analysis.members, ("product_scale", "adjusted"))
        self.run()

    def history(self, op: Op, sources: Sequence[Value]) -> History:
        history = super().history(op, sources)
        history = history._replace(squared=sources[0] in self._squared, adjusted=op.results[0] in self._adjusted)
        if op in self._swaps:
            return history._replace(role="move")
        if moved := self._passed.get(op):
            history = history._replace(degree=self.degrees.get(moved.operands[0], 1))
            if op is self._swaps[moved][-1]:
                return History("relinearize", (self.add(history, op),), self.level(op.results[0]), history.degree)
        return history
