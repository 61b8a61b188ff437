"""The noise budget of each ciphertext: the bounds of `noise_bounds`, carried along the relations of the rules."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal

from heirlog.analysis.noise_bounds import SUMS, UNKNOWN, Parameters, bounds_for, read_parameters
from heirlog.analysis.relations import Analysis
from heirlog.ir.core import Block, Op, Value
from heirlog.support.errors import Diagnostic
from heirlog.support.options import Options

State = list[Decimal]
Swaps = Mapping[Op, Sequence[Op]]
"""Relinearizations to imagine later than they are, each with the chain of ops that it would follow."""

RELATIONS = (
    *("secret", "ciphertext_op", "degree", "level", "top_level", "annotated", "product_scale"),
    *("region_kind", "called_body", "secret_control", "trip_count", "carries_noise", "adjusted"),
)
_SPARE_STEPS, _STEPS_PER_OP = 300_000, 30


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


class _TooLong(Exception):
    """The model has used up its steps."""


class NoiseModel:
    """Runs every function that nothing calls on bounds in place of ciphertexts, taking the worse of two branches."""

    def __init__(self, analysis: Analysis, parameters: Parameters, assumed_trips: int) -> None:
        analysis.need(*RELATIONS)
        self.bounds = bounds_for(parameters)
        self._module, self._assumed_trips = analysis.module, assumed_trips
        self._secret, self._noisy = analysis.members("secret"), analysis.members("carries_noise")
        self._roles, self._kinds = analysis.mapping("ciphertext_op"), analysis.mapping("region_kind")
        self._degrees, self._trips = analysis.mapping("degree"), analysis.mapping("trip_count")
        self._bodies, self._squared = analysis.mapping("called_body"), analysis.members("product_scale")
        self._secret_control, self._adjusted = analysis.members("secret_control"), analysis.members("adjusted")
        self._matching = self.bounds.scale_matching()
        self._step_limit = _SPARE_STEPS + _STEPS_PER_OP * len(analysis.facts.ops)
        # Without annotations, a fresh ciphertext has every prime.
        used = max(analysis.members("top_level"), default=0)
        shift = 0 if analysis.rows("annotated") else max(0, self.bounds.top - used)
        self._levels = {value: level + shift for value, level in analysis.rows("level") if value in self._secret}
        self._fresh = self.bounds.fresh()

    def level(self, value: Value) -> int:
        return min(max(self._levels.get(value, self.bounds.top), 0), self.bounds.top)

    def budget(self, swaps: Swaps) -> NoiseBudget:
        self._swaps = swaps
        self._passed = {op: (relinearize, op is chain[-1]) for relinearize, chain in swaps.items() for op in chain}
        self._now: dict[Value, Decimal] = {}
        self._worst: dict[Value, Decimal] = {}
        self._found: dict[Op, Diagnostic] = {}
        self._spent: set[Op] = set()
        self._steps_left, self._recording = self._step_limit, True
        highest = max(self._levels, key=self._levels.__getitem__, default=None)
        if highest and (level := self._levels[highest]) > self.bounds.top:
            message = f"{highest.name} is at level {level}, but the parameters have {self.bounds.top + 1} primes"
            error = Diagnostic(message, self._module.position(highest.op), code="too_few_primes")
            return NoiseBudget(self.bounds.parameters, {}, (error,), ())
        called = set(self._bodies.values())
        for function in self._module.functions():
            body = function.regions[0]
            try:
                if body not in called:
                    self._block(body, [self._fresh] * len(body.args))
            except (_TooLong, RecursionError):
                self._recording, self._worst = True, {}
                self._doubt(function, "loops or calls nest too deeply here for the noise model")
                break
        known = ((value, bound) for value, bound in self._worst.items() if bound != UNKNOWN)
        remaining = {value: self.bounds.remaining(bound, self.level(value)) for value, bound in known}
        errors, doubts = (tuple(d for d in self._found.values() if d.severity == s) for s in ("error", "warning"))
        return NoiseBudget(self.bounds.parameters, remaining, errors, doubts)

    def _doubt(self, op: Op, message: str) -> None:
        if self._recording:
            self._found.setdefault(op, Diagnostic(message, self._module.position(op), "warning", "noise_unknown"))

    def _read(self, values: Sequence[Value]) -> State:
        """A public value counts as fresh, which it is once something encrypts it."""
        return [self._now.get(value, self._fresh) for value in values]

    def _write(self, values: Sequence[Value], state: State) -> None:
        for value, bound in zip(reversed(values), reversed(state), strict=False):
            if value in self._secret:
                self._now[value] = bound
                if self._recording:
                    self._worst[value] = max(bound, self._worst.get(value, bound))

    def _block(self, block: Block, state: State) -> State:
        """What the block hands on. A state lines up with the values that receive it at their ends."""
        self._steps_left -= len(block.ops)
        if self._steps_left < 0:
            raise _TooLong
        self._write(block.args, state)
        for op in block.ops:
            if op in self._roles:
                self._write(op.results, [self._bound(op)] * len(op.results))
            elif op in self._noisy:
                self._write(op.results, self._nested(op))
        return self._read(block.ops[-1].operands) if block.ops else []

    def _bound(self, op: Op) -> Decimal:
        role, operands = self._roles[op], [value for value in op.operands if value in self._secret]
        inputs = self._read(operands)
        if not op.results or op.results[0] not in self._secret or op in self._swaps or role == "conceal":
            return max(inputs)
        relinearize, last = self._passed.get(op, (None, False))
        degree = self._degrees.get((relinearize or op).operands[0], 1)
        source, level = operands[0], self.level(op.results[0])
        bound = self.bounds.after(role, inputs, self.level(source), degree, source not in self._squared)
        if role in SUMS and op.results[0] in self._adjusted:
            bound *= self._matching
        if last:
            bound = self.bounds.after("relinearize", [bound], level, degree)
        if bound == UNKNOWN:
            if UNKNOWN not in inputs:
                self._doubt(op, f"the noise after {op.name} is not known")
            return bound
        capacity = self.bounds.capacity
        spent = any(given >= capacity(self.level(value)) for given, value in zip(inputs, operands, strict=True))
        if bound < capacity(level) and not spent:
            return bound
        if not spent and self._recording:
            self._found[op] = self._exhausted(op, level)
        # Nothing restores a spent budget, and a ceiling lets loops come to rest.
        self._spent.add(op)
        return capacity(level)

    def _exhausted(self, op: Op, level: int) -> Diagnostic:
        what = self.bounds.parameters.budget_name
        message = f"the {what} of {op.results[0].name or op.name} is exhausted at level {level}"
        help = "use larger primes or more of them, and relinearize before each modreduce"
        return Diagnostic(message, self._module.position(op), code="noise_exhausted", help=help)

    def _nested(self, op: Op) -> State:
        kind, operands = self._kinds.get(op), self._read(op.operands)
        if op in self._secret_control:
            self._doubt(op, f"the noise after {op.name} is not known, because a secret controls it")
            return [UNKNOWN] * len(op.results)
        if kind == "branch":
            return list(map(max, *(self._block(region, []) for region in op.regions)))
        if kind == "for":
            carried = operands[len(operands) - len(op.results) :]
            return self._loop(op, carried, lambda state: self._block(op.regions[0], state))
        if kind == "while":
            before, after = op.regions
            return self._block(before, self._loop(op, operands, lambda s: self._block(after, self._block(before, s))))
        return self._block(self._bodies.get(op) or op.regions[0], operands)

    def _loop(self, op: Op, state: State, body: Callable[[State], State]) -> State:
        """Bounds that hold after any number of trips up to the loop's own."""
        trips = self._trips.get(op, self._assumed_trips)
        for done in range(1, trips + 1):
            previous, state = state, list(map(max, state, body(state)))
            if state == previous:
                return state
            if done & (done - 1) == 0 and 1 < done < trips - 4 and (last := self._leap(state, body, trips - done - 1)):
                state = list(map(max, last, body(last)))
                break
        if op not in self._trips:
            self._doubt(op, f"noise grows in this loop, whose trip count is not known; {trips} trips are assumed")
        return state

    def _leap(self, state: State, body: Callable[[State], State], trips: int) -> State | None:
        """Bounds that hold this many trips later, if they grow about linearly.

        The formulas are monotone, and convex along a rising line. So a slope that the body keeps to at both ends
        of the line is one that it keeps to all the way.
        """

        def growth(start: State) -> State:
            return [new - old if new > old else Decimal() for old, new in zip(start, body(start), strict=True)]

        recording, self._recording = self._recording, False
        spent = set(self._spent)
        slope, leap = growth(state), None
        for _ in range(3):
            slope = [rise * Decimal("1.001") for rise in slope]
            end = [bound + trips * rise for bound, rise in zip(state, slope, strict=True)]
            rises = growth(end)
            # The formulas stop being convex where a budget runs out, so single trips must find that place.
            if UNKNOWN in slope or not self._spent <= spent:
                break
            if all(rise <= allowed for rise, allowed in zip(rises, slope, strict=True)):
                leap = end
                break
            slope = list(map(max, slope, rises))
        self._recording, self._spent = recording, spent
        return leap
