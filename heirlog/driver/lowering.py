"""From a managed program to backend code: the rest of HEIR's pipeline, and for Lattigo a check of what it made."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path
from typing import Any

from heirlog.analysis.relations import Analysis
from heirlog.backends.lattigo import hoisting, translation
from heirlog.backends.lattigo.buffers import reuse_buffers
from heirlog.backends.lattigo.ciphertexts import NoiseExhausted
from heirlog.backends.lattigo.emitted import Emitted, configuration, exported
from heirlog.backends.lattigo.trace import Trace, Unfollowable, trace
from heirlog.backends.openfhe.emitted import Cpp
from heirlog.backends.openfhe.lowering import as_heir_wrote_it, scheme_passes, to_cpp
from heirlog.heir import rotation_guards, workarounds
from heirlog.heir.scales import assign_scales
from heirlog.heir.stages import Stages
from heirlog.heir.tools import Pipeline, StageFailure
from heirlog.ir.core import Module
from heirlog.ir.rewriter import Rewriter
from heirlog.parameters.chooser import Chooser
from heirlog.parameters.demands import Choice, Demands, write_choice
from heirlog.support import files
from heirlog.support.errors import Diagnostic, Position
from heirlog.targets.parameters import SchemeParameters
from heirlog.validate.checks.scheme import check_scheme

_PARAMETERS = "bgv.schemeParam"
_BOOTSTRAPPING = "bootstrapping.ParametersLiteral{"


@dataclass
class Lowered:
    """The text to write. Go comes with its IR, and with its trace where one could be made.

    `stated` are the parameters of the scheme level, and `scheme_level` is the program there.
    """

    text: str
    emitted: Emitted | None = None
    trace: Trace | None = None
    warnings: list[Diagnostic] = field(default_factory=list)
    summary: list[str] = field(default_factory=list)
    stated: SchemeParameters | None = None
    cpp: Cpp | None = None
    scheme_level: Module | None = None

    @property
    def parameters(self) -> SchemeParameters | None:
        if self.emitted and configuration(self.emitted.module):
            return self.emitted.parameters
        return self.cpp.parameters if self.cpp else self.stated


class _TooNoisy(StageFailure):
    """The parameters cannot carry the program's noise."""


def lower(
    stages: Stages, rest: Pipeline, managed: Module, demands: Demands, own_levels: bool, chooser: Chooser | None
) -> Lowered:
    """Run `rest`, which is HEIR's pipeline after ciphertext management, and go on as far as the job says."""
    job, rest = stages.job, workarounds.avoid_second_placement(rest)
    rest, managed = rotation_guards.without_regrouping(rest), rotation_guards.guarded(managed)
    if job.backend == "openfhe":
        if job.emit != "scheme":  # Our trace sizes the primes, and this pass fails or stalls on some programs.
            rest = rest.without("openfhe-count-add-and-key-switch")
        path, lowered = _scheme_level(stages, scheme_passes(rest, demands), stages.save("optimised.mlir", managed))
        cpp = None if job.emit == "scheme" else to_cpp(stages, path, demands)
        return replace(lowered, text=cpp.code, cpp=cpp) if cpp else lowered
    backend = job.backend_flag
    if job.emits_go:
        passes = stages.heir.pipeline([backend])
        backend = workarounds.avoid_unsafe_buffer_reuse(passes).flag if "alloc-to-inplace" in passes.flag else backend
    if not chooser:
        return _with_heirs_parameters(stages, rest, backend, managed, own_levels)
    # HEIR's validation assumes its own key-switching primes. The trace bounds the noise under ours.
    rest, last = rest.without(f"generate-param-{job.scheme}", "validate-noise"), None
    for choice in chooser.choices():
        module = managed.clone()
        write_choice(module, choice, chooser.demands)
        if own_levels and job.scheme == "bgv":
            assign_scales(Analysis(module, stages.options), choice.parameters)
        try:
            return _lower(stages, rest, backend, stages.save("optimised.mlir", module), choice)
        except _TooNoisy as failure:
            last = failure
    raise last or StageFailure("choose parameters", chooser.obstacle()[0])


def _with_heirs_parameters(stages: Stages, rest: Pipeline, backend: str, managed: Module, own_levels: bool) -> Lowered:
    job, path = stages.job, stages.save("optimised.mlir", managed)
    choosing, later = rest.cut("generate-param-", after=True)
    if job.scheme == "ckks" or not later.passes:
        return _lower(stages, rest, backend, path)
    module = stages.read(stages.run(f"lower to {job.scheme}", [choosing.flag], path, "parameters.mlir"))
    holder = next((block.parent for block in module.containers() if _PARAMETERS in block.parent.attrs), None)
    if holder is None:
        return _lower(stages, rest, backend, path)
    attribute = module.resolve(holder.attrs[_PARAMETERS])
    chosen = SchemeParameters.read(attribute)
    wider = () if _PARAMETERS in managed.attributes() else workarounds.avoid_too_small_primes(chosen, job.scheme)
    last: StageFailure = StageFailure("choose parameters", "none with 128-bit security carry the program's noise")
    for parameters in chain([chosen] if all(chosen.q + chosen.p) else [], wider):
        if parameters != chosen:
            stated = {_PARAMETERS: parameters.written_into(attribute)}
            stated["scheme.actual_slot_count"] = f"{parameters.ring_size} : i64"
            Rewriter(module).modify(holder).attrs = {**holder.attrs, **stated}
        scaled = module.clone()
        if own_levels and job.scheme == "bgv":
            assign_scales(Analysis(scaled, stages.options), parameters)
        try:
            lowered = _lower(stages, later, backend, stages.save("scaled.mlir", scaled))
        except _TooNoisy as failure:
            last = failure
            continue
        if parameters != chosen:
            bits = ", ".join(map(str, parameters.prime_bits))
            lowered.summary.append(
                f"compile: primes widened to carry the noise: {bits} bits at ring size {parameters.ring_size}"
            )
        return lowered
    raise last


def _scheme_level(stages: Stages, rest: Pipeline, managed: Path, choice: Choice | None = None) -> tuple[Path, Lowered]:
    job, heir, stage = stages.job, stages.heir, f"lower to {stages.job.scheme}"
    try:
        if rotation_guards.GUARD in files.read_text(managed):
            scaling, rest = rest.cut("populate-scale", after=True)
            scaled = stages.read(stages.run(stage, [scaling.flag], managed, "guarded.mlir"))
            managed = stages.save("unguarded.mlir", rotation_guards.unguarded(scaled))
        if job.emit == "scheme":
            scheme = heir.run(stage, [rest.flag], managed, "scheme.mlir")
        else:
            scheme = stages.run(stage, [rest.flag], managed, "scheme.mlir")
    except StageFailure as failure:
        raise (_TooNoisy(stage, failure.cause) if "Noise validation failed" in failure.cause else failure) from None
    with stages.own("check the scheme level"):
        module = stages.read(scheme)
        verdict = check_scheme(module, stages.options, force=True)
    # The scheme level does not show spare primes, but the trace of the Go has them.
    unseen = "scale_overflow" if choice and choice.spare and job.emits_go else None
    doubts = [fault for fault in (verdict.diagnostics if verdict else ()) if not unseen or fault.code != unseen]
    if causes := "\n".join(str(fault) for fault in doubts if fault.severity == "error"):
        raise StageFailure(stage, f"what HEIR made fails its check, so nothing was written\n{causes}")
    return scheme, Lowered(
        files.read_text(scheme), warnings=doubts, stated=SchemeParameters.of(module), scheme_level=module
    )


def _lower(stages: Stages, rest: Pipeline, backend_flag: str, managed: Path, choice: Choice | None = None) -> Lowered:
    job, (scheme, at_scheme_level) = stages.job, _scheme_level(stages, rest, managed, choice)
    if job.emit == "scheme":
        return at_scheme_level
    given = workarounds.avoid_missing_negation(stages.read(scheme)) if ".negate" in at_scheme_level.text else scheme
    backend = stages.run("lower to lattigo", [backend_flag], given, "backend.mlir")
    with stages.own("check the Lattigo calls"):
        module = stages.read(backend)
        workarounds.restore_negation(module)
        if choice and choice.spare:
            workarounds.add_spare_primes(module, choice.parameters, choice.spare)
        translation.before_translation(module)
        reuse_buffers(Analysis(module, stages.options))
        if configuration(module):
            hoisting.hoist_rotations(module)
        emitted = Emitted(module, "")
        lowered = follow(stages, emitted)
    if lowered.trace and lowered.trace.fault:
        op, fault = lowered.trace.fault
        kind = _TooNoisy if isinstance(fault, NoiseExhausted) else StageFailure
        cause = Diagnostic(f"a {op.name.removesuffix('_new')} made from this would fail: {fault}", module.position(op))
        raise kind("check the Lattigo calls", f"the Go would be wrong, so none was written\n{cause}")
    if configuration(module) and not lowered.trace:
        raise StageFailure("check the Lattigo calls", f"{lowered.warnings[0].message}, so none was written")
    limit = stages.options.max_rotation_keys
    if limit is not None and configuration(module) and (needed := len(emitted.rotation_keys)) > limit:
        raise StageFailure("check the Lattigo calls", f"HEIR's Go needs {needed} rotation keys, not {limit}")
    entry = emitted.entry_name if configuration(module) else ""
    code = stages.translate(stages.save("in-place.mlir", hoisting.as_calls(module, entry)))
    code = hoisting.with_helpers(translation.after_translation(module, code), exported(entry), job.scheme)
    if configuration(module) and emitted.bootstraps:
        ratio = emitted.parameters.log_message_ratio(choice.spare if choice else 0)
        code = code.replace(_BOOTSTRAPPING, f"{_BOOTSTRAPPING}\n    LogMessageRatio: utils.Pointy({ratio}),")
    return replace(at_scheme_level, text=code, emitted=Emitted(module, code), trace=lowered.trace)


def lower_alone(stages: Stages) -> Lowered:
    """The code that HEIR emits with no help."""
    backend = stages.run(
        "HEIR alone", [*stages.job.flags(), stages.job.backend_flag], stages.save_source(), "alone.mlir"
    )
    with stages.own("HEIR alone"):
        module, code = stages.read(backend), stages.translate(backend)
        if stages.job.backend == "openfhe":
            return Lowered(code, cpp=as_heir_wrote_it(stages, module, code))
        return follow(stages, Emitted(module, code))


def follow(stages: Stages, emitted: Emitted, arguments: Sequence[Any] = ()) -> Lowered:
    try:
        if not configuration(emitted.module):
            raise Unfollowable("it has no entry function with secret arguments")
        found = trace(emitted, stages.job.scheme, stages.options.assumed_trips, arguments)
        return Lowered(emitted.code, emitted, found)
    except Unfollowable as cause:
        message = f"the Go cannot be checked, since {cause}"
        return Lowered(emitted.code, emitted, warnings=[Diagnostic(message, Position(stages.source.name), "warning")])
