"""From a source program to backend code: HEIR's pipeline, with heirlog in the middle. See docs/heir.md."""

import re
import time
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from heirlog.analysis import costs
from heirlog.driver import report, workarounds
from heirlog.driver.heir_tools import Pipeline, StageFailure
from heirlog.driver.job import Job
from heirlog.driver.lowering import Lowered, lower, lower_alone
from heirlog.driver.pipeline import Result, optimise
from heirlog.driver.stages import Stages
from heirlog.ir import attributes
from heirlog.ir.core import Module, Op
from heirlog.passes.context import Context
from heirlog.passes.levels import obstacles
from heirlog.support import files
from heirlog.support.errors import Diagnostic, HeirlogError
from heirlog.support.options import Options
from heirlog.targets.selection import target_for

__all__ = ["Compiler", "Job", "resumed"]

_MANAGEMENT = "secret-insert-mgmt-"
_BALANCER = "operation-balancer"
_TIMES_OUR_TIME_FOR_HEIR = 5
_KERNEL_PROBE = """module attributes {} {{
  func.func @probe(%secret: !secret.secret<f32>) -> !secret.secret<f32> {{
    %result = secret.generic(%secret: !secret.secret<f32>) {{
    ^body(%x: f32):
      %y = polynomial.eval #polynomial.typed_chebyshev_polynomial<[0.5, 0.5, 0.5, 0.5]>
          : !polynomial.polynomial<ring = <coefficientType = f64>>,
          %x {{domain_lower = -1.0 : f64, domain_upper = 1.0 : f64}} : f32
      secret.yield %y : f32
    }} -> !secret.secret<f32>
    return %result : !secret.secret<f32>
  }}
}}
"""


def resumed(passes: Pipeline) -> Pipeline:
    """The part of HEIR's pipeline that follows ciphertext management."""
    return passes.cut(_MANAGEMENT, after=True)[1]


class _NotModelled(Exception):
    """HEIR must manage the levels. `failure` is what happened to heirlog's, if they were tried."""

    def __init__(self, reason: str, failure: StageFailure | None = None) -> None:
        super().__init__(reason)
        self.reason, self.failure = reason, failure


@dataclass
class Compiler:
    """One compilation. `fitted` is the program once HEIR has put polynomials in place of its functions."""

    stages: Stages
    fitted: Module | None = None
    _warnings: list[Diagnostic] = field(default_factory=list)
    _notes: list[str] = field(default_factory=list)
    _report: dict[str, Any] = field(default_factory=dict)
    _sections: dict[str, Any] = field(default_factory=dict)
    _stand_ins: dict[str, int] = field(default_factory=dict)
    _managing: str = ""
    _unmanaged: Path | None = None
    _unknown_bounds: bool = False
    _seconds: float = 0

    def __post_init__(self) -> None:
        if self.stages.job.backend == "lattigo" and self.stages.options.target == "heir":
            self.stages.options = replace(self.stages.options, target="heir-lattigo")
        self.target = target_for(self.stages.job.scheme, self.stages.options)

    @property
    def warnings(self) -> list[Diagnostic]:
        return self.stages.heir.warnings + self._warnings

    def compile(self) -> Lowered:
        stages, start = self.stages, time.perf_counter()
        front, rest = stages.heir.pipeline(stages.job.flags()).cut(_MANAGEMENT, after=True)
        if not rest.passes:
            raise HeirlogError("HEIR's pipeline for these options has no secret-insert-mgmt pass to step in after")
        packing, managing = front.cut(_MANAGEMENT)
        try:
            program, packing = self._prepare(packing)
            try:
                lowered = self._with_own_levels(program, packing, managing, rest)
            except _NotModelled as cause:
                lowered = self._with_heirs_levels(program, packing, managing, rest, cause)
        except StageFailure as failure:
            raise HeirlogError(failure.diagnostic.message, help=workarounds.advice(stages, failure)) from None
        self._warnings += lowered.warnings
        self._notes += lowered.summary
        self._seconds = time.perf_counter() - start
        return lowered

    def heir_alone(self, patience: float) -> Lowered | StageFailure:
        """What HEIR emits with no help. It can stall, so it gets `patience` seconds, or some times what we took."""
        heir, limit, warnings = self.stages.heir, self.stages.heir.time_limit, list(self.stages.heir.warnings)
        heir.time_limit = min(limit, max(patience, round(_TIMES_OUR_TIME_FOR_HEIR * self._seconds)))
        try:
            return lower_alone(self.stages, heir.save_source(self.stages.source.name, self.stages.source.text))
        except StageFailure as failure:
            return failure
        finally:
            heir.time_limit, heir.warnings = limit, warnings

    def report(self, ours: Lowered, alone: Lowered | StageFailure | None) -> dict[str, Any]:
        """The optimiser's report. For Go, its counts and its estimate are those of our code against HEIR's own."""
        data = {**self._report, "warnings": list(map(str, self.warnings))}
        if not (isinstance(alone, Lowered) and alone.trace):
            data |= self._against_heirs_levels(data)
        if not (ours.emitted and ours.trace):
            return data
        data |= {"after": report.counted(ours.trace.counts), "parameters": ours.emitted.parameters.summary()}
        if isinstance(alone, Lowered) and alone.emitted and alone.trace:
            times = (each.microseconds(self.target) for each in (alone.trace, ours.trace))
            data |= {"before": report.counted(alone.trace.counts), "estimate": report.estimate("heir", *times)}
            return data | {"heir": {"failure": None, "parameters": alone.emitted.parameters.summary()}}
        if alone is None:
            return data
        cause = alone.cause if isinstance(alone, StageFailure) else alone.warnings[0].message
        return data | {"heir": {"failure": cause, "parameters": None}}

    def _against_heirs_levels(self, data: dict[str, Any]) -> dict[str, Any]:
        """Failing code of HEIR's own, the baseline is the program as HEIR manages it."""
        if self._unmanaged is None:
            return {}
        try:
            context = self._context(self.stages.run("manage", [self._managing], self._unmanaged, "managed.mlir"))
            before = costs.tally(context.analysis, context.executions)
        except HeirlogError:
            return {}
        estimate = data["estimate"] and report.estimate("input", before.microseconds, data["estimate"]["after_us"])
        return {"before": report.counts(before), "estimate": estimate}

    def summary(self, data: dict[str, Any]) -> list[str]:
        lines = report.summarise(data) + self._notes
        if failure := data.get("heir", {}).get("failure"):
            lines.append(f"compile: 'before' is the program as HEIR manages it, since HEIR alone fails: {failure}")
        return lines

    def _prepare(self, packing: Pipeline) -> tuple[Path | Module, Pipeline]:
        """The program with its polynomials lowered, and the passes that remain."""
        stages = self.stages
        source = stages.heir.save_source(stages.source.name, stages.source.text)
        early, late = packing.cut("lower-polynomial-eval")
        if not (early.passes and late.passes):
            return source, packing
        try:
            prepared = stages.run("prepare", [early.flag], source, "prepared.mlir")
        except StageFailure as failure:
            if workarounds.UNKNOWN_BOUND not in failure.cause:
                raise
            self._unknown_bounds = True
            prepared = stages.run("prepare", [early.flag, workarounds.UNVERIFIED], source, "prepared.mlir")
        with stages.own("prepare"):
            context = self._context(prepared)
            polynomials = "polynomial.eval" in context.op_names
        if lowered := polynomials and self._lower_polynomials(context, Pipeline(late.passes[:1])):
            self._warnings += context.warnings
            self._notes += context.summary
            self._sections = context.sections
        self._stand_ins = workarounds.add_stand_in_arguments(context.module)
        return context.module if lowered or self._stand_ins else prepared, late

    def _pack(self, program: Path | Module, packing: Pipeline, try_unbalanced: bool) -> list[Context]:
        """The packed program, and where that differs, the same without HEIR's balancing of sums and products."""
        stages = self.stages
        layouts, rest = packing.cut(_BALANCER)
        if self._unknown_bounds:
            propagation, layouts = layouts.cut("layout-propagation", after=True)
            program = stages.run("pack", [propagation.flag, workarounds.UNVERIFIED], program, "propagated.mlir")
            program = workarounds.avoid_packed_loop_bounds(self._context(program).module)
        if layouts.passes:
            program = stages.run("pack", [layouts.flag], program, "laid-out.mlir")
        if self._stand_ins:
            program = workarounds.drop_stand_ins(self._context(program).module, self._stand_ins)
        found: dict[str, Context] = {}
        for passes in dict.fromkeys([rest, rest.without(_BALANCER)] if try_unbalanced else [rest]):
            packed = stages.run("pack", [passes.flag], program, "packed.mlir") if passes.passes else program
            with stages.own("pack"):
                context = self._context(packed)
                found.setdefault(str(context.module), context)
        return list(map(self._unrolled, found.values()))

    def _unrolled(self, context: Context) -> Context:
        if self.stages.job.scheme == "ckks":
            return context
        with self.stages.own("unroll"):
            if not (count := workarounds.avoid_endless_noise_analysis(context)):
                return context
            folds = Pipeline(workarounds.FOLDS_AFTER_UNROLLING)
            context = self._context(self.stages.run("unroll", [folds.flag], context.module, "unrolled.mlir"))
        context.summary.append(f"compile: loops unrolled for HEIR's noise analysis: {count}")
        return context

    def _with_own_levels(
        self, program: Path | Module, packing: Pipeline, managing: Pipeline, rest: Pipeline
    ) -> Lowered:
        stages = self.stages
        if "before-mul-include-first-mul=true" in managing.flag:
            raise _NotModelled("arguments are to be encrypted at a product's scale")
        options, outcomes, refusals = replace(stages.options, level_budget=self._budget(managing)), [], []
        candidates = self._pack(program, packing.without("early-bootstrap-placement"), try_unbalanced=True)
        self._managing, self._unmanaged = managing.flag, stages.save("unmanaged.mlir", candidates[0].module)
        for context in candidates:
            try:
                with stages.own("optimise"):
                    if unmodelled := obstacles.unmodelled(context):
                        raise _NotModelled(unmodelled)
                    workarounds.avoid_public_loop_inits(context)
                    outcomes.append(self._optimise(context, options))
            except StageFailure as failure:
                refusals.append(failure)
        if not outcomes:
            raise refusals[0]
        try:
            return self._finish(min(outcomes, key=_expense), rest, own_levels=True)
        except StageFailure as failure:
            if failure.stalled:
                raise
            raise _NotModelled(f"with heirlog's, {failure.diagnostic.message.splitlines()[0]}", failure) from None

    def _with_heirs_levels(
        self, program: Path | Module, packing: Pipeline, managing: Pipeline, rest: Pipeline, cause: _NotModelled
    ) -> Lowered:
        stages, self._unmanaged = self.stages, None
        try:
            (packed,) = self._pack(program, packing, try_unbalanced=False)
            managed = stages.run("manage", [managing.flag], packed.module, "managed.mlir")
            with stages.own("optimise"):
                context = self._context(managed)
                context.summary += [*packed.summary, f"compile: the levels are HEIR's, since {cause.reason}"]
                result = self._optimise(context, replace(stages.options, level_budget=None))
            return self._finish(result, rest, own_levels=False)
        except StageFailure as failure:
            raise cause.failure or failure from None

    def _budget(self, managing: Pipeline) -> int | None:
        """HEIR's default is for bootstraps. The other schemes have a budget only if the user gives one."""
        stages = self.stages
        if stages.options.level_budget is not None:
            return stages.options.level_budget
        if stages.job.scheme != "ckks" and "greedy-level-budget" not in " ".join(stages.job.flags()):
            return None
        given = re.search(r"level-budget=(\d+)", managing.flag)
        return int(given[1]) if given else None

    def _optimise(self, context: Context, options: Options) -> Result:
        progress = self.stages.heir.progress
        result = optimise(context.module, options, lambda step: progress(f"optimise: {step}"), in_place=True)
        return replace(result, summary=context.summary + result.summary[len(report.summarise(result.report)) :])

    def _finish(self, result: Result, rest: Pipeline, own_levels: bool) -> Lowered:
        stages = self.stages
        with stages.own("optimise"):
            context = self._context(result.module)
            workarounds.avoid_shared_loop_inits(context)
            workarounds.avoid_public_results(context)
        if stages.job.emit == "managed":
            lowered = Lowered(files.read_text(stages.heir.save("optimised.mlir", str(result.module))))
        else:
            lowered = lower(stages, rest, result.module, own_levels)
        self._report = {**result.report, **self._sections}
        return replace(lowered, warnings=result.warnings + lowered.warnings, summary=result.summary + lowered.summary)

    def _context(self, program: Path | Module) -> Context:
        return Context(self.stages.read(program) if isinstance(program, Path) else program, self.stages.options)

    def _lower_polynomials(self, context: Context, heirs_pass: Pipeline) -> bool:
        """Lower those that HEIR would expand itself. The others become calls of the backend's Chebyshev routine."""
        from heirlog.passes.polynomial import lowering

        stage, heir = "lower polynomials", self.stages.heir
        with self.stages.own(stage):
            self.fitted = context.module.clone()
            evaluations = [op for op in context.module.walk() if op.name == "polynomial.eval"]
            fit_kernel = {op for op in evaluations if _fits_kernel(context, op)}
        if fit_kernel:
            settings = {key: text for key, text in context.module.attributes().items() if key.startswith("backend.")}
            text = _KERNEL_PROBE.format(context.module.resolve(attributes.format_dictionary(settings)))
            probe = heir.run(stage, [heirs_pass.flag], heir.save("probe.mlir", text), "probed.mlir")
            if "kernel.eval_chebyshev" in files.read_text(probe):
                evaluations = [op for op in evaluations if op not in fit_kernel]
        if evaluations:
            with self.stages.own(stage):
                lowering.lower(context, evaluations)
        return bool(evaluations)


def _expense(result: Result) -> tuple[float, ...]:
    """Bootstraps outweigh all else, and a longer chain can double the ring."""
    data = result.report
    time = data["estimate"]["after_us"] if data["estimate"] else data["after"]["relinearizations"]
    return data["after"]["bootstraps"], data.get("manage", {}).get("levels", 0), time


def _fits_kernel(context: Context, op: Op) -> bool:
    from heirlog.polynomials.series import read_series

    series = read_series(context.module, op)
    return (
        series.basis == "chebyshev"
        and series.domain is not None
        and op.operands[0] in context.analysis.members("secret")
    )
