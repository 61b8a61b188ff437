"""From a source program to backend code: HEIR's pipeline, with heirlog in the middle. See docs/heir.md."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from heirlog.analysis import costs
from heirlog.driver import report, workarounds
from heirlog.driver.heir_tools import Heir, Pipeline, StageFailure, workspace
from heirlog.driver.job import Job
from heirlog.driver.lattigo.emitted import configuration
from heirlog.driver.lowering import Lowered, lower, lower_alone
from heirlog.driver.packing import Packer
from heirlog.driver.parameters import description
from heirlog.driver.parameters.demands import Demands, write_choice
from heirlog.driver.planning import Plan, Planner
from heirlog.driver.room import range_faults
from heirlog.driver.stages import Stages
from heirlog.ir.attributes import symbol_name
from heirlog.ir.core import Module, Source
from heirlog.passes.context import Context
from heirlog.passes.levels import obstacles
from heirlog.support.errors import Diagnostic, HeirlogError, Position
from heirlog.support.options import Options
from heirlog.targets.parameters import SchemeParameters
from heirlog.targets.security import shortfall
from heirlog.targets.selection import target_for

__all__ = ["Compiler", "Job", "compiling", "resumed"]

_MANAGEMENT = "secret-insert-mgmt-"
_SECONDS_FOR_HEIR_ALONE, _TIMES_OUR_TIME_FOR_HEIR = 10, 5


def resumed(passes: Pipeline) -> Pipeline:
    """The part of HEIR's pipeline that follows ciphertext management."""
    return passes.cut(_MANAGEMENT, after=True)[1]


class _NotPlanned(Exception):
    """HEIR must manage the levels. `failure` is what happened to heirlog's, if they were tried."""

    def __init__(self, reason: str, failure: StageFailure | None = None) -> None:
        super().__init__(reason)
        self.reason, self.failure = reason, failure


class Compiler:
    """One compilation. `fitted` is the program once HEIR has put polynomials in place of its functions."""

    def __init__(self, stages: Stages) -> None:
        if stages.job.backend == "lattigo" and stages.options.target == "heir":
            stages = replace(stages, options=replace(stages.options, target="heir-lattigo"))
        if (budget := stages.options.level_budget) is not None:  # HEIR alone gets the same.
            given = stages.job.heir_options
            texts = (*((given,) if isinstance(given, str) else given), f"greedy-level-budget={budget}")
            stages = replace(stages, job=replace(stages.job, heir_options=texts))
        self.stages, self.target = stages, target_for(stages.job.scheme, stages.options)
        self.fitted: Module | None = None
        self._warnings: list[Diagnostic] = []
        self._notes: list[str] = []
        self._report: dict[str, Any] = {}
        self._managing = self._rest = Pipeline(())
        self._demands = Demands(scheme=stages.job.scheme)
        self._unmanaged: Path | None = None
        self._seconds = 0.0

    @property
    def warnings(self) -> list[Diagnostic]:
        return self.stages.heir.warnings + self._warnings

    def compile(self) -> Lowered:
        stages, start = self.stages, time.perf_counter()
        flags = workarounds.avoid_integer_kernels(stages.job.flags(), stages.job.scheme)
        front, self._rest = stages.heir.pipeline(flags).cut(_MANAGEMENT, after=True)
        if not self._rest.passes:
            raise HeirlogError("HEIR's pipeline for these options has no secret-insert-mgmt pass to step in after")
        packing, self._managing = front.cut(_MANAGEMENT)
        settings = self._managing.settings(_MANAGEMENT) | self._rest.settings("generate-param-")
        self._demands = Demands.read(stages.job.scheme, settings, stages.job.given_options)
        try:
            packers = [Packer(stages, packing, self._demands.scale_bits)]
            self.fitted = packers[0].fitted
            if packers[0].may_expand:
                packers.append(Packer(stages, packing, self._demands.scale_bits, expands=True))
            try:
                packer, lowered = self._with_own_levels(packers)
            except _NotPlanned as cause:
                packer, lowered = packers[0], self._with_heirs_levels(packers[0], cause)
        except StageFailure as failure:
            raise HeirlogError(failure.diagnostic.message, help=workarounds.advice(stages, failure)) from None
        if prepared := packer.prepared:
            self._warnings, self._notes = prepared.warnings, prepared.summary
            self._report |= prepared.sections
        self._warnings, self._notes = self._warnings + lowered.warnings, self._notes + lowered.summary
        if stages.options.ring_size or stages.options.prime_bits or stages.options.plaintext_modulus:
            message = "--ring-size, --prime-bits and --plaintext-modulus feed the noise model, and set no parameter"
            help = "give a schemeParam, or options such as --heir-options plaintext-modulus=786433"
            self._warnings.append(Diagnostic(message, Position(stages.source.name), "warning", help=help))
        self._seconds = time.perf_counter() - start
        return lowered

    def _with_own_levels(self, packers: Sequence[Packer]) -> tuple[Packer, Lowered]:
        stages = self.stages
        if self._managing.settings(_MANAGEMENT).get("before-mul-include-first-mul") == "true":
            raise _NotPlanned("arguments are to be encrypted at a product's scale")
        candidates = [(packer, context) for packer in packers for context in packer.for_planner()]
        plans, refusals = list[tuple[Packer, Plan]](), []
        self._unmanaged = stages.save("unmanaged.mlir", candidates[0][1].module)
        for packer, context in candidates:
            try:
                with stages.own("optimise"):
                    if unmodelled := obstacles.unmodelled(context):
                        raise _NotPlanned(unmodelled)
                    workarounds.avoid_public_loop_inits(context)
                    plans += ((packer, plan) for plan in Planner(stages, self._demands).plans(context))
            except StageFailure as failure:
                refusals.append(failure)
        if not plans:
            raise refusals[0]
        packer, best = min(plans, key=lambda pair: pair[1].expense)
        if best.chooser and not best.chooser.best:
            cause, help = best.chooser.obstacle()
            raise HeirlogError(cause, Position(stages.source.name), help)
        try:
            return packer, self._finish(best, own_levels=True)
        except StageFailure as failure:
            if failure.stalled:
                raise
            raise _NotPlanned(f"with heirlog's, {failure.diagnostic.message.splitlines()[0]}", failure) from None

    def _with_heirs_levels(self, packer: Packer, cause: _NotPlanned) -> Lowered:
        stages, self._unmanaged = self.stages, None
        try:
            packed = packer.for_heir()
            managed = stages.run("manage", [self._managing.flag], packed.module, "managed.mlir")
            with stages.own("optimise"):
                module, planner = stages.read(managed), Planner(stages, self._demands)
                plan = planner.plan(module, None, planner.emission(module))
                plan.context.summary[:0] = [*packed.summary, f"compile: the levels are HEIR's, since {cause.reason}"]
            return self._finish(plan, own_levels=False)
        except StageFailure as failure:
            raise cause.failure or failure from None

    def _finish(self, plan: Plan, own_levels: bool) -> Lowered:
        stages, result, chooser = self.stages, plan.result, plan.chooser
        with stages.own("optimise"):
            context = stages.context(result.module)
            if (entry := stages.job.entry_function) and entry not in map(symbol_name, result.module.functions()):
                raise HeirlogError(f"there is no function named @{entry}", Position(stages.source.name))
            workarounds.avoid_shared_loop_inits(context)
            workarounds.avoid_public_results(context)
        if stages.job.emit == "managed":
            if chooser and chooser.best:
                write_choice(result.module, chooser.best, chooser.demands)
            lowered = Lowered(str(result.module), stated=SchemeParameters.of(result.module))
            stages.heir.save("optimised.mlir", lowered.text)
        else:
            try:
                lowered = lower(stages, self._rest, result.module, plan.demands, own_levels, chooser)
            except StageFailure as failure:
                if failure.stalled or not own_levels or not failure.stage.endswith(stages.job.scheme):
                    raise
                lowest = min((mgmt.level for mgmt in context.analysis.facts.declared.values()), default=0)
                rest = workarounds.avoid_folds_that_lose_annotations(self._rest, lowest)
                lowered = lower(stages, rest, result.module, plan.demands, own_levels, chooser)
        go = lowered.emitted
        chosen = go.parameters if go and configuration(go.module) else lowered.stated
        spare = chooser.best.spare if go and chooser and chooser.best else 0
        faults = self._range_faults(context, chosen, spare)
        self._report = dict(result.report)
        if chosen and stages.job.backend == "lattigo":
            rotates, bootstraps = bool(result.report["rotation_keys"]["shifts"]), "mgmt.bootstrap" in context.op_names
            self._report["parameters"] = description.of_parameters(chosen, self._demands.slots, rotates, bootstraps)
            if fault := shortfall(chosen.rings(bootstraps)):
                help = "with --parameters auto, and no schemeParam of your own, they do not"
                faults.append(
                    Diagnostic(fault, Position(stages.source.name), "warning", "insecure_parameters", help=help)
                )
        summary = plan.context.summary + lowered.summary
        return replace(lowered, warnings=result.warnings + faults + lowered.warnings, summary=summary)

    def _range_faults(self, managed: Context, chosen: SchemeParameters | None, spare: int) -> list[Diagnostic]:
        """Gives the warnings. A fault that the stated range is sure to meet is an error."""
        if chosen and self.stages.job.backend == "openfhe":  # which takes only the plaintext modulus from these
            chosen = SchemeParameters(0, (), (), chosen.plaintext_modulus)
        elif chosen:
            chosen = replace(chosen, q=(math.prod(chosen.q[: spare + 1]), *chosen.q[spare + 1 :]))
        self.stages.heir.progress("bound the values")
        options = replace(self.stages.options, prime_bits=(), plaintext_modulus=None)
        faults = range_faults(managed.analysis, self.fitted, options, chosen)
        if errors := [fault for fault in faults if fault.severity == "error"]:
            raise HeirlogError(
                "\n".join(["some inputs in the range give a wrong result, so nothing was written", *map(str, errors)])
            )
        return faults

    def described(self, lowered: Lowered) -> dict[str, Any] | None:
        """The parameters of Go that has any."""
        if not (lowered.emitted and configuration(lowered.emitted.module)):
            return None
        return description.of_go(lowered.emitted, lowered.trace, self._demands.slots)

    def heir_alone(self, patience: float) -> Lowered | StageFailure:
        """What HEIR emits with no help. It can stall, so it gets `patience` seconds, or some times what we took."""
        heir, limit, warnings = self.stages.heir, self.stages.heir.time_limit, list(self.stages.heir.warnings)
        heir.time_limit = min(limit, max(patience, round(_TIMES_OUR_TIME_FOR_HEIR * self._seconds)))
        try:
            return lower_alone(self.stages)
        except StageFailure as failure:
            return failure
        finally:
            heir.time_limit, heir.warnings = limit, warnings

    def report_against_heir(self, ours: Lowered) -> dict[str, Any]:
        return self.report(ours, self.heir_alone(_SECONDS_FOR_HEIR_ALONE) if ours.trace else None)

    def report(self, ours: Lowered, alone: Lowered | StageFailure | None) -> dict[str, Any]:
        """The optimiser's report. For Go, its counts and its estimate are those of our code against HEIR's own."""
        data = {**self._report, "warnings": list(map(str, self.warnings))}
        if parameters := self.described(ours):
            data["parameters"] = parameters
        if not (ours.emitted and ours.trace):
            return data | self._against_heirs_levels(data)
        data["after"] = report.counted(ours.trace.counts)
        data["rotation_keys"] = report.rotation_keys(ours.emitted.rotation_keys, ours.emitted.parameters.key_bytes)
        if isinstance(alone, Lowered) and alone.emitted and alone.trace:
            times = (each.microseconds(self.target) for each in (alone.trace, ours.trace))
            data |= {"before": report.counted(alone.trace.counts), "estimate": report.estimate("heir", *times)}
            return data | {"heir": {"failure": None, "parameters": self.described(alone)}}
        if alone is not None:
            cause = alone.cause if isinstance(alone, StageFailure) else alone.warnings[0].message
            data["heir"] = {"failure": cause, "parameters": None}
        return data | self._against_heirs_levels(data)

    def _against_heirs_levels(self, data: dict[str, Any]) -> dict[str, Any]:
        """Failing code of HEIR's own, the baseline is the program as HEIR manages it, if it can."""
        if self._unmanaged is None:
            return {}
        try:
            managed = self.stages.run("manage", [self._managing.flag], self._unmanaged, "managed.mlir")
            context = self.stages.context(managed)
            before = costs.tally(context.analysis, context.executions)
        except HeirlogError:
            return {}
        # These times leave out bootstraps, so they say nothing where the two sides differ in those.
        alike = data["estimate"] and before.counts["bootstraps"] == data["after"]["bootstraps"]
        estimate = report.estimate("input", before.microseconds, data["estimate"]["after_us"]) if alike else None
        return {"before": report.counts(before), "estimate": estimate}

    def summary(self, data: dict[str, Any]) -> list[str]:
        lines = report.summarise(data) + (description.summarise(data["parameters"]) if "parameters" in data else [])
        lines += self._notes
        if failure := data.get("heir", {}).get("failure"):
            lines.append(f"compile: 'before' is not HEIR's own code, since HEIR alone fails: {failure}")
        return lines


@contextmanager
def compiling(
    source: Source,
    job: Job,
    options: Options,
    keep: Path | None = None,
    heir_bin: Path | None = None,
    stage_time_limit: float = 600,
    progress: Callable[[str], None] = lambda stage: None,
) -> Iterator[Compiler]:
    """A compiler with a folder to work in. Its files end up in `keep`, if that is given."""
    with workspace(keep) as folder:
        try:
            yield Compiler(Stages(source, Heir(folder, stage_time_limit, heir_bin, progress), job, options))
        except HeirlogError as fault:
            if not fault.diagnostic.message.startswith("stage "):
                raise
            kept = f"the files of each stage are in {keep}" if keep else "--keep FOLDER keeps the files of each stage"
            help = "\nhelp: ".join(filter(None, [fault.diagnostic.help, kept]))
            raise HeirlogError(fault.diagnostic.message, fault.diagnostic.position, help) from None
