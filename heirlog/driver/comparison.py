"""Our code and HEIR's own, run in turn on their backend and judged against the source."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import median, quantiles
from typing import Any

from heirlog.backends.lattigo import execution as lattigo
from heirlog.backends.lattigo.baseline import HeirsGo
from heirlog.backends.lattigo.emitted import Go
from heirlog.backends.lattigo.toolchain import find_go
from heirlog.backends.measurement import Invocation, Measurement
from heirlog.backends.openfhe import execution as openfhe
from heirlog.backends.openfhe.emitted import Cpp
from heirlog.backends.openfhe.toolchain import find_toolchain
from heirlog.driver import report
from heirlog.driver.compiler import Compiler
from heirlog.driver.conditions import Conditions
from heirlog.driver.description import security
from heirlog.driver.lowering import Lowered
from heirlog.driver.reference import Accuracy, Reference, reference
from heirlog.driver.source import drawn_in_range
from heirlog.driver.validation import ties
from heirlog.heir.tools import StageFailure
from heirlog.ir.symbols import secret_arguments
from heirlog.running.ranges.limits import NO_MODULI
from heirlog.support.errors import Diagnostic, HeirlogError, Position
from heirlog.validate.checks.ranges import faults_met

_ONCE = Conditions()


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
        trace = self.lowered and (self.lowered.cpp or self.lowered).trace
        budget = self.measurement and self.measurement.noise_budget
        return {
            "status": self.status,
            "cause": self.cause or None,
            "seconds": self.measurement and self.measurement.median_seconds,
            "max_error": self.accuracy and self.accuracy.error,
            "fit_error": self.accuracy and self.accuracy.fit_error,
            "noise_budget_bits": budget and round(budget, 1),
            "parameters": self._parameters(),
            "counts": trace and report.counted(trace.counts),
        }

    def _parameters(self) -> dict[str, Any] | None:
        """Go states its own. OpenFHE's are those that its context had."""
        go = self.lowered.emitted if self.lowered else None
        if not (found := go.parameters if go else self.measurement and self.measurement.parameters):
            return None
        return {**found.summary(), "security": security(go.rings if go else found.rings())}


def code_of(lowered: Lowered) -> Go | HeirsGo | Cpp:
    code = lowered.cpp or lowered.emitted
    assert code
    return code


def measure(
    groups: Sequence[Sequence[Invocation[Any]]],
    conditions: Conditions = _ONCE,
    progress: Callable[[str], None] = lambda stage: None,
) -> list[list[Measurement]]:
    """The programs of a group take turns, for the `rounds` of `conditions` or until its `seconds` are used.

    All are for one backend, and share one build.
    """
    if not (runs := [each for group in groups for each in group]):
        return [[] for _ in groups]
    if isinstance(runs[0].emitted, Cpp):
        return openfhe.measure(groups, conditions.rounds, conditions.seconds, progress)
    timing = lattigo.Timing(conditions.rounds, conditions.seconds, conditions.threads, conditions.profile)
    return lattigo.measure(groups, timing, progress)


@dataclass(frozen=True)
class Trial:
    """A source that is compiled, by us and perhaps by HEIR alone, and run in cleartext."""

    compiled: list[Lowered | StageFailure]
    reference: Reference
    warnings: Sequence[Diagnostic] = ()
    ties: str = ""

    @property
    def invocations(self) -> list[Invocation[Any]]:
        emitted = [code_of(each) for each in self.compiled if isinstance(each, Lowered)]
        return [Invocation(each, self.reference.arguments) for each in emitted]

    def judge(self, measurements: Sequence[Measurement], conditions: Conditions) -> list[Side]:
        sides, remaining = [], iter(measurements)
        for each in self.compiled:
            if isinstance(each, StageFailure):
                sides.append(Side("does not compile", each.cause))
            elif (measured := next(remaining)).status != "ran":
                sides.append(Side(measured.status, measured.cause, each))
            else:
                accuracy = self.reference.judge(
                    measured, conditions.tolerance, conditions.fit_tolerance, conditions.precision
                )
                cause = "" if accuracy.matches else f"the decrypted results are off by {accuracy.error:.3g}"
                cause += self._blame(accuracy, conditions) if cause and each is self.compiled[0] else ""
                sides.append(Side("right" if accuracy.matches else "wrong", cause, each, measured, accuracy))
        return sides

    def _blame(self, accuracy: Accuracy, conditions: Conditions) -> str:
        """Tells the error of our fits from a wrong program."""
        if (accuracy.fit_error or 0) < accuracy.error / 2:
            return ""
        remedy = "give --samples with inputs like this one" if conditions.precision else "give --precision"
        remedy = self.ties if self.ties and not self.leaves_a_domain else remedy
        return f", of which polynomials for its functions cause {accuracy.fit_error:.3g} in cleartext too: {remedy}"

    @property
    def leaves_a_domain(self) -> bool:
        return any(warning.code == "outside_domain" for warning in self.warnings)


def expected_of(compiler: Compiler, ours: Lowered, conditions: Conditions) -> Reference:
    code = code_of(ours)
    module, name = compiler.compilation.admitted.module, code.entry_name
    level = ours.trace.result_level if ours.trace else 0
    if compiler.samples:
        given: Sequence[Any] = compiler.samples.completed(conditions.arguments, conditions.seed)
    else:
        given = drawn_in_range(module, name, compiler.stages.options, conditions)
    fitted = compiler.compilation.prepared.fitted
    accepted = [each.range for each in code.interface.arguments] if isinstance(code, Go) else []
    return reference(
        module, fitted, name, code.parameters, level, given, conditions.seed, conditions.max_steps, accepted
    )


def prepare(compiler: Compiler, conditions: Conditions, patience: float | None) -> Trial:
    """With a `patience`, HEIR alone compiles the source too."""
    (find_go if compiler.stages.job.backend == "lattigo" else find_toolchain)()
    ours, source = compiler.compile(conditions), compiler.stages.source
    name = code_of(ours).entry_name
    if not any(secret_arguments(compiler.compilation.admitted.functions[0])):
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
            compiled[index] = replace(
                each, trace=each.emitted.trace(compiler.stages.options.assumed_trips, expected.arguments)
            )
    fitted, met = compiler.compilation.prepared.fitted, (name, expected.arguments, NO_MODULI)
    warnings = faults_met(fitted, compiler.stages.options, *met, conditions.max_steps) if fitted else []
    fits = compiler.compilation.validation["fits"]
    warnings = list(dict.fromkeys(_in_users_terms(each, fits) for each in warnings)) if compiler.samples else warnings
    return Trial(compiled, expected, warnings, ties(fits))


def _in_users_terms(warning: Diagnostic, fits: Sequence[Mapping[str, Any]]) -> Diagnostic:
    """The fitted program has scaled each operand, and has no names."""
    line = warning.position.line if warning.position else None
    there = [fit for fit in fits if fit["line"] == line]
    if warning.code != "outside_domain" or not there:
        return warning
    domains = " or ".join(
        dict.fromkeys("{function} on [{domain[0]:g}, {domain[1]:g}]".format_map(fit) for fit in there)
    )
    message = f"this input leaves the domain that the samples gave to the fit of {domains}"
    return replace(warning, message=message, notes=(), help="give --samples with inputs like this one")


def run_trial(compiler: Compiler, trial: Trial, conditions: Conditions) -> list[Side]:
    progress = compiler.stages.heir.progress
    if compiler.stages.job.backend != "lattigo" and (conditions.profile or conditions.threads > 1):
        flag = "--profile" if conditions.profile else "--threads"
        raise HeirlogError(f"{flag} is for Lattigo alone", help=f"leave out {flag}")
    return trial.judge(measure([trial.invocations], conditions, progress)[0], conditions)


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
    data = compiler.compilation.report(trial.compiled[1], ours.lowered)
    return {**data, "comparison": {"backend": compiler.stages.job.backend, **measured}}, trial
