"""From a source program to backend code: HEIR's pipeline, with heirlog in the middle. See docs/heir.md."""

import time
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from heirlog.driver import report, workarounds
from heirlog.driver.heir_tools import Pipeline, StageFailure
from heirlog.driver.job import Job
from heirlog.driver.lowering import Lowered, lower, lower_alone
from heirlog.driver.pipeline import optimise
from heirlog.driver.stages import Stages
from heirlog.ir import attributes
from heirlog.ir.core import Module, Op
from heirlog.passes.context import Context
from heirlog.support import files
from heirlog.support.errors import Diagnostic, HeirlogError
from heirlog.targets.selection import target_for

__all__ = ["Compiler", "Job", "resumed"]

_MANAGEMENT = "secret-insert-mgmt-"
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


@dataclass
class Compiler:
    """One compilation. `fitted` is the program once HEIR has put polynomials in place of its functions."""

    stages: Stages
    fitted: Module | None = None
    _warnings: list[Diagnostic] = field(default_factory=list)
    _notes: list[str] = field(default_factory=list)
    _report: dict[str, Any] = field(default_factory=dict)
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
        try:
            managed = self._optimise(
                self._manage(front, stages.heir.save_source(stages.source.name, stages.source.text))
            )
            if stages.job.emit == "managed":
                return Lowered(files.read_text(stages.heir.save("optimised.mlir", str(managed))))
            lowered = lower(stages, rest, managed)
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

    def summary(self, data: dict[str, Any]) -> list[str]:
        lines = report.summarise(data) + self._notes
        if failure := data.get("heir", {}).get("failure"):
            lines.append(f"compile: 'before' is the program as HEIR manages it, since HEIR alone fails: {failure}")
        return lines

    def _optimise(self, managed: Path) -> Module:
        heir = self.stages.heir
        with self.stages.own("optimise"):
            module = self.stages.read(managed)
            result = optimise(
                module, self.stages.options, lambda step: heir.progress(f"optimise: {step}"), in_place=True
            )
        self._warnings += result.warnings
        self._notes += result.summary[len(report.summarise(result.report)) :]
        self._report = {**self._report, **result.report}
        return result.module

    def _manage(self, front: Pipeline, source: Path) -> Path:
        stages = self.stages
        packing, managing = front.cut(_MANAGEMENT)
        early, late = packing.cut("lower-polynomial-eval")
        program: Path | Module = source
        if early.passes and late.passes:
            prepared = stages.run("prepare", [early.flag], source, "prepared.mlir")
            program, packing = self._lower_polynomials(prepared, Pipeline(late.passes[:1])), late
        if packing.passes:
            program = stages.run("pack", [packing.flag], program, "packed.mlir")
        if stages.job.scheme != "ckks":
            with stages.own("unroll"):
                context = self._context(program)
                if unrolled := workarounds.avoid_endless_noise_analysis(context):
                    self._notes.append(f"compile: loops unrolled for HEIR's noise analysis: {unrolled}")
                    program, managing = context.module, Pipeline((*workarounds.FOLDS_AFTER_UNROLLING, *managing.passes))
        return stages.run("manage", [managing.flag], program, "managed.mlir")

    def _context(self, program: Path | Module) -> Context:
        return Context(self.stages.read(program) if isinstance(program, Path) else program, self.stages.options)

    def _lower_polynomials(self, source: Path, heirs_pass: Pipeline) -> Path | Module:
        """Lower those that HEIR would expand itself. The others become calls of the backend's Chebyshev routine."""
        if '"polynomial.eval"' not in files.read_text(source):
            return source
        from heirlog.passes.polynomial import lowering

        stage, heir = "lower polynomials", self.stages.heir
        with self.stages.own(stage):
            context = self._context(source)
            self.fitted = context.module.clone()
            evaluations = [op for op in context.module.walk() if op.name == "polynomial.eval"]
            fit_kernel = {op for op in evaluations if _fits_kernel(context, op)}
        if fit_kernel:
            settings = {key: text for key, text in context.module.attributes().items() if key.startswith("backend.")}
            text = _KERNEL_PROBE.format(context.module.resolve(attributes.format_dictionary(settings)))
            probe = heir.run(stage, [heirs_pass.flag], heir.save("probe.mlir", text), "probed.mlir")
            if "kernel.eval_chebyshev" in files.read_text(probe):
                evaluations = [op for op in evaluations if op not in fit_kernel]
        if not evaluations:
            return source
        with self.stages.own(stage):
            lowering.lower(context, evaluations)
        self._warnings += context.warnings
        self._notes += context.summary
        self._report |= context.sections
        return context.module


def _fits_kernel(context: Context, op: Op) -> bool:
    from heirlog.polynomials.series import read_series

    series = read_series(context.module, op)
    return (
        series.basis == "chebyshev"
        and series.domain is not None
        and op.operands[0] in context.analysis.members("secret")
    )
