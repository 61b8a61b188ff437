"""From a source program to backend code: fit, pack, optimise, choose parameters, validate. See docs/commands.md."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from heirlog.analysis.relations import Analysis
from heirlog.driver.compilation import Compilation
from heirlog.driver.conditions import Conditions
from heirlog.driver.fitting import Prepared
from heirlog.driver.lowering import Lowered, lower_alone
from heirlog.driver.making import make
from heirlog.driver.packing import Packed, packed
from heirlog.driver.precision import advised, fastest
from heirlog.driver.preparing import prepare
from heirlog.driver.room import security_faults, source_faults
from heirlog.driver.sampling import Sampled, sampled
from heirlog.driver.source import Admitted, admit, covering, marked, naming_entry
from heirlog.driver.validation import Validation
from heirlog.heir import workarounds
from heirlog.heir.job import Job
from heirlog.heir.options import HeirOptions
from heirlog.heir.stages import Stages
from heirlog.heir.tools import Heir, StageFailure, workspace
from heirlog.ir.core import Source
from heirlog.parameters.bargains import MOST_SCALE_BITS
from heirlog.parameters.demands import Demands
from heirlog.support.errors import Diagnostic, HeirlogError, Position, Refusal
from heirlog.support.options import Options
from heirlog.validate.gate import Imprecise

__all__ = ["Compiler", "Job", "compiling"]

_TIMES_OUR_TIME_FOR_HEIR = 5
_SCALE_OPTIONS = frozenset({"scaling-mod-bits", "first-mod-bits"})
_DEFAULTS = Conditions()


class Compiler:
    """`compilation` is there once `compile` has returned."""

    compilation: Compilation

    def __init__(self, stages: Stages) -> None:
        if stages.job.backend == "lattigo" and stages.options.target == "heir":
            target = "lattigo" if stages.job.emits_go else "heir-lattigo"
            stages = replace(stages, options=replace(stages.options, target=target))
        if (budget := stages.options.level_budget) is not None:  # HEIR alone gets the same.
            stages = replace(stages, job=stages.job.with_option(f"greedy-level-budget={budget}"))
        self.stages, self._seconds = stages, 0.0
        self.samples: Sampled | None = None

    @property
    def warnings(self) -> list[Diagnostic]:
        return self.stages.heir.warnings

    def compile(self, conditions: Conditions = _DEFAULTS) -> Lowered:
        """The range is widened to cover the arguments of `conditions`, and the results keep to its tolerances."""
        start, admitted = time.perf_counter(), admit(self.stages.source, self.stages.job, conditions.secret)
        samples = self._sampled(admitted, conditions)
        options = covering(
            samples.ranged(self.stages.options) if samples else self.stages.options, admitted, conditions.arguments
        )
        stages = self.stages = replace(self.stages, options=options, job=naming_entry(self.stages.job, admitted))
        gate = Validation(stages, admitted, conditions, samples)
        doubts = source_faults(
            Analysis(admitted.module, options), options, bool(gate.calibration), bool(admitted.packed)
        )
        self._warn(*admitted.warnings, *doubts)
        wanted = HeirOptions.of(stages.job)
        stages.save_source()
        try:
            prepared = prepare(
                stages, wanted, admitted.packed or admitted.module, gate.of_fits, gate.calibration, gate.precision
            )
            self.compilation = self._precise_enough(
                packed(stages, admitted, prepared, wanted.demands), wanted.demands, prepared, gate
            )
        except Refusal as refusal:
            raise advised(refusal, gate) from None
        except StageFailure as failure:
            raise HeirlogError(failure.diagnostic.message, help=workarounds.advice(stages, failure)) from None
        if options.ring_size or options.prime_bits or options.plaintext_modulus:
            message = "--ring-size, --prime-bits and --plaintext-modulus feed the noise model, and set no parameter"
            help = "give a schemeParam, or options such as --heir-options plaintext-modulus=786433"
            self._warn(Diagnostic(message, Position(stages.source.name), "warning", help=help))
        self._seconds = time.perf_counter() - start
        return self.compilation.made.lowered

    def _sampled(self, admitted: Admitted, conditions: Conditions) -> Sampled | None:
        """Also keeps what `--secret` makes of the source, for HEIR alone."""
        stages, given = self.stages, conditions.samples is not None
        if stages.job.fits == "heir" and (given or conditions.precision):
            raise HeirlogError("--samples and --precision need --fits heirlog")
        if conditions.precision and stages.options.max_error:
            raise HeirlogError("--precision chooses each fit's error, so it cannot go with --max-error")
        if conditions.secret:
            self.stages = replace(
                stages, marked=str(marked(stages.source, stages.job.entry_function, conditions.secret))
            )
        if given:
            stages.heir.progress("run the samples")
            samples = sampled(conditions.samples, admitted, stages.options, conditions.precision)
            self.samples = samples.covering(admitted.module, conditions.arguments)
            self._warn(*samples.doubts(admitted.module))
        return self.samples

    def _precise_enough(self, packing: Packed, demands: Demands, prepared: Prepared, gate: Validation) -> Compilation:
        """Nothing is written that has not passed the gate here. Where CKKS is too far off, its scale grows."""
        stages, job, imprecise = self.stages, self.stages.job, None
        size = max(gate.calibration.limits, default=None) if gate.calibration else None
        demands, entry = replace(demands, slots=packing.slots, sampled_size=size), gate.admitted.functions[0]
        found = fastest(stages, packing, demands, prepared, gate) if _SCALE_OPTIONS.isdisjoint(demands.fixed) else None
        packing, passed = found or (packing, None)
        while passed is None:
            try:
                passed = gate.of_output(made := make(stages, packing.forms, demands, entry), prepared)
            except Imprecise as refusal:
                ours = made.plan.chooser or (job.backend == "openfhe" and job.emit != "managed")
                if not ours or demands.scale_bits >= MOST_SCALE_BITS or not _SCALE_OPTIONS.isdisjoint(demands.fixed):
                    raise
                bits, imprecise = min(demands.scale_bits + refusal.bits, MOST_SCALE_BITS), refusal
                demands = replace(demands, scale_bits=bits)
            except HeirlogError as fault:  # The larger scale may find no ring, or leave no room.
                raise imprecise or fault from None
        made, validation, doubts = passed
        if job.backend == "lattigo":
            code = made.lowered.emitted or made.lowered.stated
            doubts += security_faults(code, made.managed.module, ours=made.plan.chooser is not None)
        self._warn(*packing.warnings, *made.plan.result.warnings, *doubts, *made.lowered.warnings)
        return Compilation(stages, gate.admitted, prepared, packing, made, validation)

    def _warn(self, *warnings: Diagnostic) -> None:
        self.warnings[:] = dict.fromkeys([*self.warnings, *warnings])

    def heir_alone(self, patience: float = 10) -> Lowered | StageFailure:
        """What HEIR emits with no help. It can stall, so it gets `patience` seconds, or some times what we took."""
        heir = self.stages.heir
        limit, warnings = heir.time_limit, list(heir.warnings)
        heir.time_limit = min(limit, max(patience, round(_TIMES_OUR_TIME_FOR_HEIR * self._seconds)))
        try:
            return lower_alone(self.stages)
        except StageFailure as failure:
            return failure
        finally:
            heir.time_limit, heir.warnings = limit, warnings

    def report(self, against_heir: bool) -> dict[str, Any]:
        """Only code has a baseline in HEIR's own."""
        lowered = self.compilation.made.lowered
        try:
            alone = self.heir_alone() if against_heir and (lowered.trace or lowered.cpp) else None
        except HeirlogError as fault:  # such as that it is not installed
            alone = StageFailure("HEIR alone", fault.diagnostic.message)
        return self.compilation.report(alone)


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
            yield Compiler(
                Stages(source, Heir(folder, stage_time_limit, heir_bin, progress), job, options, keep is not None)
            )
        except HeirlogError as fault:
            if isinstance(fault, Refusal) or not fault.diagnostic.message.startswith("stage "):
                raise
            kept = f"the files of each stage are in {keep}" if keep else "--keep FOLDER keeps the files of each stage"
            help = "\nhelp: ".join(filter(None, [fault.diagnostic.help, kept]))
            raise HeirlogError(fault.diagnostic.message, fault.diagnostic.position, help) from None
