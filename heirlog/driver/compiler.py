"""From a source program to backend code: HEIR's pipeline, with heirlog in the middle. See docs/heir.md."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from heirlog.analysis import costs
from heirlog.analysis.relations import Analysis
from heirlog.backends.lattigo.emitted import configuration
from heirlog.driver import description, report, validation
from heirlog.driver.conditions import Conditions
from heirlog.driver.fitting import Prepared, prepare
from heirlog.driver.lowering import Lowered, lower, lower_alone
from heirlog.driver.packing import Packer
from heirlog.driver.planning import Plan, Planner
from heirlog.driver.room import source_faults
from heirlog.driver.source import admit, covering, naming_entry
from heirlog.driver.validation import Made, Validation
from heirlog.heir import workarounds
from heirlog.heir.job import Job
from heirlog.heir.stages import Stages
from heirlog.heir.tools import Heir, Pipeline, StageFailure, workspace
from heirlog.ir.core import Module, Source
from heirlog.parameters.demands import Demands, write_choice
from heirlog.passes.context import Context
from heirlog.passes.levels import obstacles
from heirlog.support.errors import Diagnostic, HeirlogError, Position, Refusal
from heirlog.support.options import Options
from heirlog.targets.parameters import SchemeParameters
from heirlog.targets.security import shortfall
from heirlog.targets.selection import target_for
from heirlog.validate.gate import Imprecise

__all__ = ["Compiler", "Job", "compiling", "resumed"]

_MANAGEMENT = "secret-insert-mgmt-"
_SECONDS_FOR_HEIR_ALONE, _TIMES_OUR_TIME_FOR_HEIR = 10, 5
_SCALE_OPTIONS, _MOST_SCALE_BITS = frozenset({"scaling-mod-bits", "first-mod-bits"}), 58
_DEFAULTS = Conditions()


def resumed(passes: Pipeline) -> Pipeline:
    """The part of HEIR's pipeline that follows ciphertext management."""
    return passes.cut(_MANAGEMENT, after=True)[1]


class _NotPlanned(Exception):
    """HEIR must manage the levels. `failure` is what happened to heirlog's, if they were tried."""

    def __init__(self, reason: str, failure: StageFailure | None = None) -> None:
        super().__init__(reason)
        self.reason, self.failure = reason, failure


class Compiler:
    """One compilation. `fitted` is the program once it has polynomials in place of its functions."""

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

    def compile(self, conditions: Conditions = _DEFAULTS) -> Lowered:
        """The range is widened to cover the arguments of `conditions`, and the results keep to its tolerances."""
        start, admitted = time.perf_counter(), admit(self.stages.source, self.stages.job)
        options = covering(self.stages.options, admitted, conditions.arguments)
        stages = self.stages = replace(self.stages, options=options, job=naming_entry(self.stages.job, admitted))
        self._warnings = admitted.warnings + source_faults(Analysis(admitted.module, options), options)
        preparing, packing = self._read_pipeline()
        gate, given = Validation(stages, admitted, conditions), stages.save_source()
        given = stages.save("admitted.mlir", admitted.for_heir) if admitted.for_heir else given
        try:
            prepared = prepare(stages, preparing, admitted.module, given, gate.of_fits)
            lowered = self._precise_enough(prepared, packing, gate)
        except StageFailure as failure:
            raise HeirlogError(failure.diagnostic.message, help=workarounds.advice(stages, failure)) from None
        if options.ring_size or options.prime_bits or options.plaintext_modulus:
            message = "--ring-size, --prime-bits and --plaintext-modulus feed the noise model, and set no parameter"
            help = "give a schemeParam, or options such as --heir-options plaintext-modulus=786433"
            self._warnings.append(Diagnostic(message, Position(stages.source.name), "warning", help=help))
        self.fitted, self._seconds = prepared.fitted, time.perf_counter() - start
        return lowered

    def _read_pipeline(self) -> tuple[Pipeline, Pipeline]:
        """Cuts HEIR's passes into stages, and gives those that prepare and those that pack."""
        job = self.stages.job
        passes = self.stages.heir.pipeline(workarounds.avoid_integer_kernels(job.flags(), job.scheme))
        front, self._rest = workarounds.avoid_unscaled_biases(passes).cut(_MANAGEMENT, after=True)
        if not self._rest.passes:
            raise HeirlogError("HEIR's pipeline for these options has no secret-insert-mgmt pass to step in after")
        front, self._managing = front.cut(_MANAGEMENT)
        settings = self._managing.settings(_MANAGEMENT) | self._rest.settings("generate-param-")
        self._demands = Demands.read(job.scheme, settings, job.given_options)
        preparing, packing = front.cut("lower-polynomial-eval")
        return (preparing, packing) if packing.passes else (packing, preparing)

    def _precise_enough(self, prepared: Prepared, packing: Pipeline, gate: Validation) -> Lowered:
        """Where CKKS is too far off, its scale grows, unless the user has set it."""
        job, imprecise = self.stages.job, None
        while True:
            try:
                return self._validated(made := self._make(prepared, packing), prepared, gate)
            except Imprecise as refusal:
                demands, imprecise = self._demands, refusal
                ours = made.plan.chooser or (job.backend == "openfhe" and job.emit != "managed")
                if not ours or demands.scale_bits >= _MOST_SCALE_BITS or not _SCALE_OPTIONS.isdisjoint(demands.fixed):
                    raise
                self._demands = replace(demands, scale_bits=min(demands.scale_bits + refusal.bits, _MOST_SCALE_BITS))
            except HeirlogError as fault:  # The larger scale may find no ring, or leave no room.
                raise imprecise or fault from None

    def _make(self, prepared: Prepared, packing: Pipeline) -> Made:
        packers = [Packer(self.stages, packing, prepared, self._demands.scale_bits)]
        if packers[0].may_expand:
            packers.append(Packer(self.stages, packing, prepared, self._demands.scale_bits, expands=True))
        try:
            return self._with_own_levels(packers)
        except _NotPlanned as cause:
            return self._with_heirs_levels(packers[0], cause)

    def _with_own_levels(self, packers: Sequence[Packer]) -> Made:
        stages = self.stages
        if self._managing.settings(_MANAGEMENT).get("before-mul-include-first-mul") == "true":
            raise _NotPlanned("arguments are to be encrypted at a product's scale")
        candidates = [(packer, context) for packer in packers for context in packer.for_planner()]
        plans, refusals = list[tuple[Packer, Module, Plan]](), []
        self._unmanaged = stages.save("unmanaged.mlir", candidates[0][1].module)
        for packer, context in candidates:
            try:
                with stages.own("optimise"):
                    if unmodelled := obstacles.unmodelled(context):
                        raise _NotPlanned(unmodelled)
                    workarounds.avoid_public_loop_inits(context)
                    plans += ((packer, context.module, plan) for plan in Planner(stages, self._demands).plans(context))
            except StageFailure as failure:
                refusals.append(failure)
        if not plans:
            raise refusals[0]
        packer, packed, best = min(plans, key=lambda each: each[2].expense)
        if best.chooser and not best.chooser.best:
            cause, help = best.chooser.obstacle()
            raise HeirlogError(cause, Position(stages.source.name), help)
        try:
            return Made(packer, packed, best, *self._finish(best, own_levels=True))
        except StageFailure as failure:
            if failure.stalled:
                raise
            raise _NotPlanned(f"with heirlog's, {failure.diagnostic.message.splitlines()[0]}", failure) from None

    def _with_heirs_levels(self, packer: Packer, cause: _NotPlanned) -> Made:
        stages, self._unmanaged = self.stages, None
        try:
            packed = packer.for_heir()
            managed = stages.run("manage", [self._managing.flag], packed.module, "managed.mlir")
            with stages.own("optimise"):
                module, planner = stages.read(managed), Planner(stages, self._demands)
                plan = planner.plan(module, None, planner.emission(module))
                plan.context.summary[:0] = [*packed.summary, f"compile: the levels are HEIR's, since {cause.reason}"]
            return Made(packer, packed.module, plan, *self._finish(plan, own_levels=False))
        except StageFailure as failure:
            raise cause.failure or failure from None

    def _finish(self, plan: Plan, own_levels: bool) -> tuple[Context, Lowered]:
        stages, module, chooser = self.stages, plan.result.module, plan.chooser
        with stages.own("optimise"):
            context = stages.context(module)
            workarounds.avoid_shared_loop_inits(context)
            workarounds.avoid_public_results(context)
        if stages.job.emit == "managed":
            if chooser and chooser.best:
                write_choice(module, chooser.best, chooser.demands)
            stages.heir.save("optimised.mlir", text := str(module))
            return context, Lowered(text, stated=SchemeParameters.of(module))
        try:
            return context, lower(stages, self._rest, module, plan.demands, own_levels, chooser)
        except StageFailure as failure:
            if failure.stalled or not own_levels or not failure.stage.endswith(stages.job.scheme):
                raise
            lowest = min((mgmt.level for mgmt in context.analysis.facts.declared.values()), default=0)
            rest = workarounds.avoid_folds_that_lose_annotations(self._rest, lowest)
            return context, lower(stages, rest, module, plan.demands, own_levels, chooser)

    def _validated(self, made: Made, prepared: Prepared, gate: Validation) -> Lowered:
        """Nothing is written that has not come through here."""
        plan, lowered, chosen = made.plan, made.lowered, made.lowered.parameters
        section, doubts = gate.of_output(made, prepared)
        told = made.packer.context
        self._report = {"validation": section, **plan.result.report, **told.sections}
        if chosen and self.stages.job.backend == "lattigo":
            doubts += self._describe(chosen, made)
        self._warnings = list(dict.fromkeys([*self._warnings, *told.warnings, *plan.result.warnings, *doubts]))
        self._warnings += lowered.warnings
        self._notes = told.summary + plan.context.summary + lowered.summary
        return lowered

    def _describe(self, chosen: SchemeParameters, made: Made) -> list[Diagnostic]:
        """Puts the parameters into the report, and gives a warning if the user's own are not secure."""
        rotates = bool(made.plan.result.report["rotation_keys"]["shifts"])
        bootstraps = "mgmt.bootstrap" in made.managed.op_names
        self._report["parameters"] = description.of_parameters(chosen, self._demands.slots, rotates, bootstraps)
        if not (fault := shortfall(chosen.rings(bootstraps))):
            return []
        if made.plan.chooser:
            raise HeirlogError(f"{fault}, so nothing was written", Position(self.stages.source.name))
        help = "with --parameters auto, and no schemeParam of your own, they do not"
        return [Diagnostic(fault, Position(self.stages.source.name), "warning", "insecure_parameters", help=help)]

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
        fitted = [record["line"] for record in data.get("polynomials", ()) if "function" in record]
        lines = validation.summarise(data["validation"], fitted) + report.summarise(data)
        lines += description.summarise(data["parameters"]) if "parameters" in data else []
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
            if isinstance(fault, Refusal) or not fault.diagnostic.message.startswith("stage "):
                raise
            kept = f"the files of each stage are in {keep}" if keep else "--keep FOLDER keeps the files of each stage"
            help = "\nhelp: ".join(filter(None, [fault.diagnostic.help, kept]))
            raise HeirlogError(fault.diagnostic.message, fault.diagnostic.position, help) from None
