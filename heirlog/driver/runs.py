"""Running a program in cleartext, on SEAL or on a backend, with the outcome as the data that `heirlog run` prints."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

from heirlog.analysis.costs import by_key
from heirlog.driver.conditions import Conditions
from heirlog.ir.attributes import symbol_name
from heirlog.ir.core import Module
from heirlog.running.interpreter import run
from heirlog.running.ranges.limits import NO_MODULI
from heirlog.support.errors import Diagnostic, HeirlogError, Position
from heirlog.support.options import Options
from heirlog.validate.checks.ranges import faults_met

if TYPE_CHECKING:
    from heirlog.driver.compiler import Compiler

_ROUNDS, _SECONDS = 5, 1


class Ran(NamedTuple):
    """`mismatch` is the error to show if the decrypted results are not the cleartext ones."""

    data: dict[str, Any]
    warnings: Sequence[Diagnostic]
    mismatch: HeirlogError | None = None


def in_cleartext(module: Module, function: str | None, options: Options, given: Conditions) -> Ran:
    outcome = run(module, function, given.arguments, seed=given.seed, options=options, max_steps=given.max_steps)
    name = symbol_name(outcome.function)
    warnings = faults_met(outcome.module, options, name, outcome.arguments, max_steps=given.max_steps)
    return Ran({"results": outcome.results, "counts": by_key(outcome.counts.items())}, warnings)


def on_seal(
    module: Module, function: str | None, options: Options, given: Conditions, progress: Callable[[str], None]
) -> Ran:
    from heirlog.backends.seal import run_encrypted

    settings: dict[str, Any] = {"seed": given.seed, "options": options, "max_steps": given.max_steps}
    ran = run_encrypted(module, function, given.arguments, progress=progress, **settings)
    chain, execution, matches = ran.chain, ran.execution, ran.relative_error <= given.tolerance
    encrypted = {
        "matches": matches,
        "max_error": ran.error,
        "noise_budget_bits": ran.noise_budget,
        "precision_bits": _precision(chain.scheme, ran.error),
        "scheme": chain.scheme,
        "ring_size": chain.ring_size,
        "prime_bits": chain.prime_bits,
        "plaintext_modulus": chain.plaintext_modulus or None,
        "packing": "last axis" if ran.packed else "one element",
        "seconds": round(execution.evaluation_seconds, 6),
        "simulated_bootstraps": execution.calls["bootstrap"],
        "ops": {
            role: {"count": calls, "implicit": ran.implicit[role], "seconds": round(execution.seconds[role], 6)}
            for role, calls in sorted(execution.calls.items())
        },
    }
    # SEAL's parameters are its own, so of the module's limits only those that need none apply.
    unknown = replace(options, prime_bits=(), plaintext_modulus=None)
    warnings = faults_met(module, unknown, function, ran.cleartext.arguments, NO_MODULI, given.max_steps)
    help = "the noise budget is exhausted" if ran.noise_budget == 0 else ""
    mismatch = HeirlogError(f"the decrypted results are off by {ran.error:.3g}", Position(module.source.name), help)
    data = {"results": ran.results, "counts": by_key(ran.cleartext.counts.items()), "encrypted": encrypted}
    return Ran(data, [*warnings, *filter(None, [ran.overflow])], None if matches else mismatch)


def on_backend(compiler: "Compiler", given: Conditions) -> Ran:
    from heirlog.driver.comparison import prepare, run_trial

    given, job = replace(given, rounds=_ROUNDS, seconds=_SECONDS), compiler.stages.job
    scheme, language = job.scheme, "Go" if job.emits_go else "C++"
    trial = prepare(compiler, given, patience=None)
    (side,), position = run_trial(compiler, trial, given), Position(compiler.stages.source.name)
    if side.status == "panics" and compiler.samples and trial.leaves_a_domain:
        raise HeirlogError("\n".join([side.cause, *map(str, trial.warnings)]), position)
    if not (side.accuracy and side.measurement):
        raise HeirlogError(
            f"the {language} code {side.status}: {side.cause}", position, "heirlog compile prints that code"
        )
    found = side.summary()
    details = {key: found[key] for key in ("max_error", "fit_error", "noise_budget_bits", "seconds")}
    details |= {"precision_bits": _precision(scheme, side.accuracy.error), "backend": job.backend, "scheme": scheme}
    encrypted = {"matches": side.accuracy.matches, **details, **found["parameters"]}
    encrypted |= {"ops": side.measurement.ops} if given.profile else {}
    mismatch = None if side.accuracy.matches else HeirlogError(side.cause, position, trial.reference.overflow)
    data = {"results": side.accuracy.results, "counts": found["counts"], "encrypted": encrypted}
    return Ran(data, trial.warnings, mismatch)


def _precision(scheme: str, error: float) -> float | None:
    return round(-math.log2(error), 1) if scheme == "ckks" and 0 < error < math.inf else None
