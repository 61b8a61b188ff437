"""Our Go and HEIR's own, run in turn on Lattigo and judged against the source."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import median, quantiles
from typing import Any

from heirlog.driver import report
from heirlog.driver.compiler import Compiler
from heirlog.driver.conditions import Conditions
from heirlog.driver.heir_tools import StageFailure
from heirlog.driver.lattigo.emitted import Emitted
from heirlog.driver.lattigo.execution import Invocation, Measurement, measure
from heirlog.driver.lattigo.profiling import with_clocks
from heirlog.driver.lattigo.reference import Accuracy, Reference, reference
from heirlog.driver.lattigo.toolchain import find_go
from heirlog.driver.lowering import Lowered, follow
from heirlog.driver.parameters.description import security
from heirlog.ir.syntax.reader import parse
from heirlog.running.ranges.limits import NO_MODULI
from heirlog.support.errors import Diagnostic, HeirlogError, Position
from heirlog.validate.checks.ranges import faults_met


@dataclass(frozen=True)
class Side:
    """One compiler's code. `status` is right, wrong, panics, does not build or does not compile."""

    status: str
    cause: str = ""
    lowered: Lowered | None = None
    measurement: Measurement | None = None
    accuracy: Accuracy | None = None

    def summary(self) -> dict[str, Any]:
        """As JSON data, with null for what this side did not get far enough to have."""
        emitted, trace = (self.lowered.emitted, self.lowered.trace) if self.lowered else (None, None)
        budget = self.measurement and self.measurement.noise_budget
        return {
            "status": self.status,
            "cause": self.cause or None,
            "seconds": self.measurement and self.measurement.median_seconds,
            "max_error": self.accuracy and self.accuracy.error,
            "fit_error": self.accuracy and self.accuracy.fit_error,
            "noise_budget_bits": budget and round(budget, 1),
            "parameters": emitted and _parameters(emitted),
            "counts": trace and report.counted(trace.counts),
        }


def _parameters(emitted: Emitted) -> dict[str, Any]:
    return {**emitted.parameters.summary(), "security": security(emitted.parameters.rings(emitted.bootstraps))}


@dataclass(frozen=True)
class Trial:
    """A source that is compiled, by us and perhaps by HEIR alone, and run in cleartext."""

    compiled: list[Lowered | StageFailure]
    reference: Reference
    warnings: Sequence[Diagnostic] = ()

    @property
    def invocations(self) -> list[Invocation]:
        emitted = [each.emitted for each in self.compiled if isinstance(each, Lowered) and each.emitted]
        return [Invocation(each, self.reference.arguments) for each in emitted]

    def judge(self, measurements: Sequence[Measurement], conditions: Conditions) -> list[Side]:
        sides, remaining = [], iter(measurements)
        for each in self.compiled:
            if isinstance(each, StageFailure):
                sides.append(Side("does not compile", each.cause))
            elif (measured := next(remaining)).status != "ran":
                sides.append(Side(measured.status, measured.cause, each))
            else:
                accuracy = self.reference.judge(measured, conditions.tolerance, conditions.fit_tolerance)
                cause = "" if accuracy.matches else f"the decrypted results are off by {accuracy.error:.3g}"
                sides.append(Side("right" if accuracy.matches else "wrong", cause, each, measured, accuracy))
        return sides


def expected_of(compiler: Compiler, ours: Lowered, conditions: Conditions) -> Reference:
    assert ours.emitted
    source, level = compiler.stages.source, ours.trace.result_level if ours.trace else 0
    program = parse(source.text, source.name), compiler.fitted, ours.emitted.entry_name
    return reference(
        *program, ours.emitted.parameters, level, conditions.arguments, conditions.seed, conditions.max_steps
    )


def prepare(compiler: Compiler, conditions: Conditions, patience: float | None) -> Trial:
    """With a `patience`, HEIR alone compiles the source too."""
    find_go()
    ours, source = compiler.compile(), compiler.stages.source
    assert ours.emitted
    name = ours.emitted.entry_name
    if not ours.emitted.protocol.encrypt:
        help = "mark arguments {secret.secret}"
        raise HeirlogError(
            f"@{name} has no secret argument, so there is nothing to encrypt", Position(source.name), help
        )
    compiler.stages.heir.progress("run the source in cleartext")
    expected = expected_of(compiler, ours, conditions)
    compiled: list[Lowered | StageFailure] = [ours] if patience is None else [ours, compiler.heir_alone(patience)]
    # The arguments may decide loops and branches, whose counts were assumed.
    for index, each in enumerate(compiled):
        if isinstance(each, Lowered) and each.emitted and each.trace and each.trace.assumed:
            compiled[index] = replace(each, trace=follow(compiler.stages, each.emitted, expected.arguments).trace)
    options, met = compiler.stages.options, (name, expected.arguments, NO_MODULI)
    warnings = faults_met(compiler.fitted, options, *met, conditions.max_steps) if compiler.fitted else []
    return Trial(compiled, expected, warnings)


def run_trial(compiler: Compiler, trial: Trial, conditions: Conditions) -> list[Side]:
    progress = compiler.stages.heir.progress
    invocations = trial.invocations
    if conditions.profile:
        invocations = [
            each._replace(emitted=replace(each.emitted, code=with_clocks(each.emitted.code))) for each in invocations
        ]
    return trial.judge(measure([invocations], conditions.rounds, conditions.seconds, progress)[0], conditions)


def compare(compiler: Compiler, conditions: Conditions, patience: float = 60) -> tuple[dict[str, Any], Trial]:
    """The report of `compile`, with what was measured under `comparison`."""
    trial = prepare(compiler, conditions, patience)
    ours, alone = run_trial(compiler, trial, conditions)
    assert ours.lowered
    ratios = []
    if ours.measurement and alone.measurement:
        pairs = zip(alone.measurement.seconds, ours.measurement.seconds, strict=True)
        ratios = [theirs / mine for theirs, mine in pairs if mine]
    measured = {
        "speedup": round(median(ratios), 3) if ratios else None,
        "speedup_quartiles": [round(q, 3) for q in quantiles(ratios, method="inclusive")[::2]] if ratios[1:] else None,
        "rounds": len(ours.measurement.seconds) if ours.measurement else 0,
        "heir": alone.summary(),
        "heirlog": ours.summary(),
    }
    return {**compiler.report(ours.lowered, trial.compiled[1]), "comparison": measured}, trial
