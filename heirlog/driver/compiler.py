"""From a source program to backend code: HEIR's pipeline, with heirlog in the middle. See docs/heir.md."""

import re
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

from heirlog.analysis import costs
from heirlog.driver import report, workarounds
from heirlog.driver.heir_tools import Pipeline, StageFailure
from heirlog.driver.job import Job
from heirlog.driver.lowering import Lowered, lower, lower_alone
from heirlog.driver.packing import Packer
from heirlog.driver.pipeline import Result, optimise
from heirlog.driver.stages import Stages
from heirlog.ir.core import Module
from heirlog.passes.context import Context
from heirlog.passes.levels import obstacles
from heirlog.support.errors import Diagnostic, HeirlogError
from heirlog.targets.selection import target_for

__all__ = ["Compiler", "Job", "resumed"]

_MANAGEMENT = "secret-insert-mgmt-"
_TIMES_OUR_TIME_FOR_HEIR = 5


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
        try:
            packer = Packer(stages, packing)
            try:
                lowered = self._with_own_levels(packer)
            except _NotPlanned as cause:
                lowered = self._with_heirs_levels(packer, cause)
        except StageFailure as failure:
            raise HeirlogError(failure.diagnostic.message, help=workarounds.advice(stages, failure)) from None
        if prepared := packer.prepared:
            self._warnings, self._notes = prepared.warnings, prepared.summary
            self._report |= prepared.sections
        self._warnings, self._notes = self._warnings + lowered.warnings, self._notes + lowered.summary
        self.fitted, self._seconds = packer.fitted, time.perf_counter() - start
        return lowered

    def _with_own_levels(self, packer: Packer) -> Lowered:
        stages = self.stages
        if "before-mul-include-first-mul=true" in self._managing.flag:
            raise _NotPlanned("arguments are to be encrypted at a product's scale")
        candidates, outcomes, refusals = packer.for_planner(), [], []
        self._unmanaged = stages.save("unmanaged.mlir", candidates[0].module)
        for context in candidates:
            try:
                with stages.own("optimise"):
                    if unmodelled := obstacles.unmodelled(context):
                        raise _NotPlanned(unmodelled)
                    workarounds.avoid_public_loop_inits(context)
                    outcomes.append(self._optimise(context, self._budget()))
            except StageFailure as failure:
                refusals.append(failure)
        if not outcomes:
            raise refusals[0]
        try:
            return self._finish(min(outcomes, key=_expense), own_levels=True)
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
                context = stages.context(managed)
                context.summary += [*packed.summary, f"compile: the levels are HEIR's, since {cause.reason}"]
                result = self._optimise(context, None)
            return self._finish(result, own_levels=False)
        except StageFailure as failure:
            raise cause.failure or failure from None

    def _budget(self) -> int | None:
        """HEIR's default is for bootstraps. The other schemes have a budget only if the user gives one."""
        job = self.stages.job
        if job.scheme != "ckks" and "greedy-level-budget" not in " ".join(job.flags()):
            return None
        heirs = re.search(r"level-budget=(\d+)", self._managing.flag)
        return int(heirs[1]) if heirs else self.stages.options.level_budget

    def _optimise(self, context: Context, budget: int | None) -> Result:
        """The result's summary has only the lines of the passes, since `summary` writes the counts anew."""
        options, progress = replace(self.stages.options, level_budget=budget), self.stages.heir.progress
        result = optimise(context.module, options, lambda step: progress(f"optimise: {step}"), in_place=True)
        return replace(result, summary=context.summary + result.summary[len(report.summarise(result.report)) :])

    def _finish(self, result: Result, own_levels: bool) -> Lowered:
        stages = self.stages
        with stages.own("optimise"):
            context = stages.context(result.module)
            workarounds.avoid_shared_loop_inits(context)
            workarounds.avoid_public_results(context)
        if stages.job.emit == "managed":
            lowered = Lowered(str(result.module))
            stages.heir.save("optimised.mlir", lowered.text)
        else:
            try:
                lowered = lower(stages, self._rest, result.module, own_levels)
            except StageFailure as failure:
                if failure.stalled or not own_levels or not failure.stage.endswith(stages.job.scheme):
                    raise
                lowest = min((mgmt.level for mgmt in context.analysis.facts.declared.values()), default=0)
                rest = workarounds.avoid_folds_that_lose_annotations(self._rest, lowest)
                lowered = lower(stages, rest, result.module, own_levels)
        self._report = result.report
        return replace(lowered, warnings=result.warnings + lowered.warnings, summary=result.summary + lowered.summary)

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

    def report(self, ours: Lowered, alone: Lowered | StageFailure | None) -> dict[str, Any]:
        """The optimiser's report. For Go, its counts and its estimate are those of our code against HEIR's own."""
        data = {**self._report, "warnings": list(map(str, self.warnings))}
        if not (ours.emitted and ours.trace):
            return data | self._against_heirs_levels(data)
        data |= {"after": report.counted(ours.trace.counts), "parameters": ours.emitted.parameters.summary()}
        if isinstance(alone, Lowered) and alone.emitted and alone.trace:
            times = (each.microseconds(self.target) for each in (alone.trace, ours.trace))
            data |= {"before": report.counted(alone.trace.counts), "estimate": report.estimate("heir", *times)}
            return data | {"heir": {"failure": None, "parameters": alone.emitted.parameters.summary()}}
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
        lines = report.summarise(data) + self._notes
        if failure := data.get("heir", {}).get("failure"):
            lines.append(f"compile: 'before' is not HEIR's own code, since HEIR alone fails: {failure}")
        return lines


def _expense(result: Result) -> tuple[float, ...]:
    """Bootstraps outweigh all else, and a longer chain can double the ring."""
    data = result.report
    work = data["estimate"]["after_us"] if data["estimate"] else data["after"]["relinearizations"]
    return data["after"]["bootstraps"], data.get("manage", {}).get("levels", 0), work
