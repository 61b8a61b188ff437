"""The polynomials that stand for functions: the terms on which they are judged, and the error of each."""

import math
from collections import defaultdict, deque
from collections.abc import Mapping, Sequence
from functools import partial
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np

from heirlog.analysis.relations import Analysis
from heirlog.ir.arrays import Array
from heirlog.ir.core import Module, Op, Value
from heirlog.ir.faults import FAULTS
from heirlog.polynomials.patterns import ROOTS, Match, Patterns, stated_domain
from heirlog.polynomials.series import Domain, read_series
from heirlog.running.interpreter.machine import Machine
from heirlog.running.interpreter.taps import Tap, TappedMachine
from heirlog.running.ranges import value_ranges
from heirlog.support.options import Options
from heirlog.validate.gate.programs import Program
from heirlog.validate.gate.trials import Arguments

_SAMPLES = 4097


class Fit(NamedTuple):
    """`degrees` are those of its series, of which a composite fit has several and repeated squaring none.

    A comparison's `error` leaves out operands within `gap` of a tie.
    """

    op: Op
    function: str
    domain: Domain
    degrees: list[int]
    error: float
    gap: float = 0


class Tie(NamedTuple):
    """Where `operand` is within `gap` of `at`, what is `fitted` for `result` may be anywhere between `levels`."""

    operand: Value
    result: Value
    fitted: Value
    at: float
    gap: float
    levels: tuple[float, float]


class Terms(NamedTuple):
    """A `budget` takes the place of the tolerance, and a function's `inputs` that of the draws."""

    budget: float | None = None
    inputs: Mapping[str, Sequence[Sequence[Any]]] = MappingProxyType({})
    ties: Sequence[Tie] = ()


class Excusing:
    """Runs a fitted program, and tells what it should give if its comparisons near a tie are taken as they came out.

    So only those elements are left out, and all else is judged on the same input.
    """

    def __init__(self, unfitted: Module, fitted: Module, name: str, ties: Sequence[Tie]) -> None:
        self._outcomes: dict[Tie, deque[Array]] = defaultdict(deque)
        self._excused = False
        watched = {tie.fitted: Tap(partial(self._note, tie)) for tie in ties}
        followed = {tie.result: Tap(partial(self._follow, tie), [tie.operand]) for tie in ties}
        self.program = Program(TappedMachine(fitted, watched), name)
        self._exact = Program(TappedMachine(unfitted, followed), name) if ties else None

    def __call__(self, arguments: Arguments, expected: list[Any]) -> tuple[list[Any], list[Any]]:
        self._outcomes.clear()
        self._excused, found = False, self.program(arguments)
        following = self._exact(arguments) if self._exact else expected
        return found, following if self._excused else expected

    def _note(self, tie: Tie, outcome: Array) -> Array:
        self._outcomes[tie].append(outcome)
        return outcome

    def _follow(self, tie: Tie, exact: Array, operand: Array) -> Array:
        near, outcomes = np.abs(operand - tie.at) < tie.gap, self._outcomes[tie]
        self._excused |= bool(near.any())
        return np.where(
            near, np.clip(outcomes.popleft() if outcomes else exact, min(tie.levels), max(tie.levels)), exact
        )


def measured_fits(unfitted: Analysis, fitted: Analysis, options: Options) -> list[Fit]:
    """The ops of a fit are told by their place in the source, which is that of the function."""
    patterns, secret = Patterns(unfitted.module), unfitted.members("secret")
    written, made = _by_offset(unfitted), _by_offset(fitted)
    found: dict[int, Fit] = {}
    matched: set[Op] = set()
    # Last first, so that the exp inside a sigmoid is not taken for a function of its own.
    for op in reversed(unfitted.facts.ops):
        match = None if op in matched or secret.isdisjoint(op.results) else patterns.match(op)
        if match is None or match.power is not None or op.offset not in made:
            continue
        ops, beside = made[op.offset], written[op.offset]
        # HEIR places all that was in the body of a linalg.generic at that op.
        if not any(each.name in ROOTS and each not in match.ops for each in beside):
            before = [each for each in beside[: beside.index(op)] if each not in match.ops]
            ops = ops[len(before) : len(ops) - len(beside) + beside.index(op) + 1] or ops
        domain = patterns.domain(match)
        domain = domain if math.isfinite(domain[1] - domain[0]) else stated_domain(fitted.module, ops[0])
        if not math.isfinite(domain[1] - domain[0]):
            domain = value_ranges(unfitted, options).get(match.operand, domain)
        if fit := _measured(fitted, match, ops, domain):
            found[op.offset] = fit
            matched.update(match.ops)
    return [found[offset] for offset in sorted(found)]


def _by_offset(analysis: Analysis) -> dict[int, list[Op]]:
    """The ops that give a secret."""
    found, secret = dict[int, list[Op]](), analysis.members("secret")
    for op in analysis.facts.ops:
        if not op.regions and not secret.isdisjoint(op.results):
            found.setdefault(op.offset, []).append(op)
    return found


def _measured(fitted: Analysis, match: Match, ops: list[Op], domain: Domain) -> Fit | None:
    """None if the function is still there, or the ops are not those of one operand."""
    module, secret = fitted.module, fitted.members("secret")
    if not math.isfinite(domain[1] - domain[0]) or any(op.name == match.ops[0].name for op in ops):
        return None
    constant, machine, degrees = Patterns(module).constant, Machine(module), list[int]()
    x = values = np.linspace(*domain, _SAMPLES)
    known: dict[Value, Any] = {next(filter(secret.__contains__, ops[0].operands)): x}
    for op in ops:
        operands = [known.get(value) if value in secret else constant(value) for value in op.operands]
        if any(data is None for data in operands):  # a copy of the fit, on another operand
            break
        degrees += [read_series(module, op).degree] if op.name == "polynomial.eval" else []
        try:
            with np.errstate(all="ignore"):
                wide = Op(op.name, op.operands, ["tensor<?xf64>"], op.props, op.attrs)
                values = known[op.results[0]] = machine.prepare(wide)(*operands)
        except FAULTS:
            return None
    return Fit(match.ops[0], match.function.name, domain, degrees, float(np.abs(values - match.function(x)).max()))
