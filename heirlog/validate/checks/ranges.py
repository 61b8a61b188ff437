"""Values too large for a cast, a polynomial's domain, a modulus or a bootstrap. See docs/checking.md."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from heirlog.analysis.relations import Analysis
from heirlog.ir import attributes, types
from heirlog.ir.core import Module, Op
from heirlog.ir.symbols import entry_function
from heirlog.running.interpreter.arguments import as_flags, complete_arguments
from heirlog.running.ranges import Range, bound, entry_inputs
from heirlog.running.ranges.inputs import Input, described
from heirlog.running.ranges.limits import Limit, limits, moduli_of
from heirlog.running.ranges.search import Trial, trials
from heirlog.running.ranges.watching import Sighting, Watcher
from heirlog.support.errors import Diagnostic, HeirlogError
from heirlog.support.limits import MAX_STEPS
from heirlog.support.options import Options
from heirlog.support.verdicts import Verdict
from heirlog.targets.parameters import SchemeParameters
from heirlog.validate.checks.wording import counted, first_of_each_code, name, note

_KINDS = {
    "cast_range": (
        "what casts keep",
        "a ciphertext does not wrap round or change sign: use the wider type from the start, or narrow the inputs",
    ),
    "outside_domain": ("domains", "widen the domain, or narrow the inputs"),
    "bootstrap_range": ("the range of bootstraps", "scale the value down before the bootstrap, and up after it"),
    "modulus_overflow": ("the modulus", "use a larger first prime (HEIR's first-mod-bits), or smaller inputs"),
    "plaintext_overflow": (
        "the plaintext modulus",
        "use smaller inputs, or a larger plaintext modulus: BFV takes larger ones than BGV",
    ),
}
"""For each code, what its limits are called, and the remedy."""


def check_ranges(analysis: Analysis, options: Options, parameters: SchemeParameters | None = None) -> Verdict:
    """An error for each fault that is certain, and a warning, with status unknown, for one that is only possible.

    `parameters` take the place of the module's `schemeParam`. The summary is empty if nothing limits the values.
    """
    return check_limits(analysis, options, limits(analysis, moduli_of(analysis.module, options, parameters)))


def check_limits(analysis: Analysis, options: Options, every: Sequence[Limit]) -> Verdict:
    """As `check_ranges`, for these limits alone."""
    module, inputs_text = analysis.module, described(options)
    if not every:
        return Verdict("holds", "")
    inputs = entry_inputs(analysis, options)
    ranges = bound(analysis, inputs)
    every = [limit for limit in every if limit.value in ranges]
    suspects = [limit for limit in every if limit.excess(*ranges[limit.value]) > 0]
    if not suspects:
        kinds = " and ".join(_KINDS[code][0] for code in dict.fromkeys(limit.code for limit in every))
        return Verdict("holds", f"for {inputs_text}, values stay within {kinds}" if kinds else "")

    errors = _shown_faults(analysis, options, inputs, suspects)
    for limit in suspects:
        if _key(limit) not in errors and _fails_always(limit, ranges[limit.value], inputs):
            low, high = ranges[limit.value]
            message = f"{name(limit.value)} lies in [{low:.6g}, {high:.6g}], outside {limit.what}"
            errors[_key(limit)] = _diagnostic(module, limit, f"{message}, for all {inputs_text}")
    doubts = [limit for key, limit in _firsts(suspects).items() if key not in errors]
    warnings = [_possible(module, limit, ranges[limit.value], inputs_text) for limit in doubts]
    found = (*first_of_each_code(errors.values()), *first_of_each_code(warnings))
    if errors:
        return Verdict("violated", f"for {inputs_text}, {counted(len(errors), 'limit')} on values broken", found)
    return Verdict("unknown", f"for {inputs_text}, {counted(len(doubts), 'range fault')} not ruled out", found)


def faults_met(
    module: Module,
    options: Options,
    function: str | None,
    arguments: Sequence[Any],
    parameters: SchemeParameters | None = None,
    max_steps: int = MAX_STEPS,
) -> list[Diagnostic]:
    """A warning for each limit that a cleartext run on these arguments passes."""
    analysis, entry = Analysis(module, options), entry_function(module, function)
    try:
        every = limits(analysis, moduli_of(module, options, parameters))
    except HeirlogError as fault:  # A program runs well enough with a domain that cannot be read.
        return [replace(fault.diagnostic, severity="warning")]
    if not every:
        return []
    seen = Watcher(analysis, every).run(entry, complete_arguments(module, entry, arguments, 0), max_steps)
    passed = _firsts(limit for limit, sighting in seen.items() if sighting.excess > 0).values()
    return first_of_each_code(replace(_reached(module, limit, seen[limit]), severity="warning") for limit in passed)


def _key(limit: Limit) -> object:
    """What gets one diagnostic. All that is computed from a value that overflows overflows too, so those share one."""
    return limit.code if limit.code.endswith("overflow") else limit


def _firsts(found: Iterable[Limit]) -> dict[object, Limit]:
    firsts: dict[object, Limit] = {}
    for limit in found:
        firsts.setdefault(_key(limit), limit)
    return firsts


def _shown_faults(
    analysis: Analysis, options: Options, inputs: Mapping[Op, Sequence[Input]], suspects: Sequence[Limit]
) -> dict[object, Diagnostic]:
    """The faults that some input is found to cause."""
    module, decisive = analysis.module, [limit for limit in suspects if limit.decisive]
    errors: dict[object, Diagnostic] = {}
    watcher, wanted = Watcher(analysis, suspects), len(_firsts(decisive))
    for function, arguments in inputs.items():
        if len(errors) == wanted:
            break
        for trial in trials(watcher, function, arguments, decisive):
            passed = _firsts(limit for limit, sighting in trial.seen.items() if sighting.excess > 0)
            for key in _firsts(limit for limit, sighting in trial.seen.items() if sighting.breaks and limit.decisive):
                if key not in errors:
                    cause = f"@{attributes.symbol_name(function)} gets there on {described(options)}"
                    shown = note(module, function, f"{cause}: {_flags(arguments, trial)}")
                    errors[key] = replace(_reached(module, passed[key], trial.seen[passed[key]]), notes=(shown,))
            if len(errors) == wanted:
                break
    return errors


def _fails_always(limit: Limit, bounds: Range, inputs: Mapping[Op, Sequence[Input]]) -> bool:
    """Whether no input keeps the limit, at an op that every run reaches."""
    around = next(op for op in limit.op.ancestors() if op.name != "secret.generic")
    return limit.decisive and around in inputs and (bounds[0] > limit.high or bounds[1] < limit.low)


def _flags(arguments: Sequence[Input], trial: Trial) -> str:
    kinds = (np.vectorize(float if types.is_float(each.type) else int, [object]) for each in arguments)
    return as_flags(kind(numbers) for kind, numbers in zip(kinds, trial.numbers, strict=True)) or "it takes none"


def _diagnostic(module: Module, limit: Limit, message: str) -> Diagnostic:
    return Diagnostic(message, module.position(limit.op), code=limit.code, help=_KINDS[limit.code][1])


def _reached(module: Module, limit: Limit, sighting: Sighting) -> Diagnostic:
    number = f"{sighting.number:.{15 if limit.on_integers else 6}g}"
    return _diagnostic(module, limit, f"{name(limit.value)} reaches {number}, outside {limit.what}")


def _possible(module: Module, limit: Limit, bounds: Range, inputs_text: str) -> Diagnostic:
    low, high = bounds
    known = f"is bounded only by [{low:.6g}, {high:.6g}]" if high - low < math.inf else "has no known bound"
    message = f"{name(limit.value)} may leave {limit.what}: for {inputs_text}, it {known}"
    found = _diagnostic(module, limit, message)
    return replace(found, severity="warning", help=f"narrow --input-range or --index-range; or {found.help}")
