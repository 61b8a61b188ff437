"""From a managed program to backend code: the rest of HEIR's pipeline, and for Lattigo a check of what it made."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path
from typing import Any

from heirlog.analysis.relations import Analysis
from heirlog.driver import workarounds
from heirlog.driver.heir_tools import Pipeline, StageFailure
from heirlog.driver.lattigo import translation
from heirlog.driver.lattigo.buffers import reuse_buffers
from heirlog.driver.lattigo.ciphertexts import NoiseExhausted
from heirlog.driver.lattigo.emitted import Emitted, configuration
from heirlog.driver.lattigo.trace import Trace, Unfollowable, trace
from heirlog.driver.scales import assign_scales
from heirlog.driver.stages import Stages
from heirlog.ir import attributes
from heirlog.ir.core import Module, Op
from heirlog.support import files
from heirlog.support.errors import Diagnostic, Position
from heirlog.targets.parameters import SchemeParameters

_PARAMETERS = "bgv.schemeParam"
_RING_SIZE_FOR_BOOTSTRAPS = 65536


@dataclass
class Lowered:
    """The text to write. Go comes with its IR, and with its trace where one could be made."""

    text: str
    emitted: Emitted | None = None
    trace: Trace | None = None
    warnings: list[Diagnostic] = field(default_factory=list)
    summary: list[str] = field(default_factory=list)


class _TooNoisy(StageFailure):
    """The parameters cannot carry the program's noise."""


def lower(stages: Stages, rest: Pipeline, managed: Module, own_levels: bool = False) -> Lowered:
    """Run `rest`, which is HEIR's pipeline after ciphertext management, and go on as far as the job says."""
    job = stages.job
    rest, path = workarounds.avoid_second_placement(rest), stages.save("optimised.mlir", managed)
    backend = job.backend_flag
    if job.emits_go:
        passes = stages.heir.pipeline([backend])
        backend = workarounds.avoid_unsafe_buffer_reuse(passes).flag if "alloc-to-inplace" in passes.flag else backend
    choosing, later = rest.cut("generate-param-", after=True)
    if job.backend != "lattigo" or job.scheme == "ckks" or not later.passes:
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
            slots = {"scheme.actual_slot_count": f"{parameters.ring_size} : i64"}
            holder.attrs = {**holder.attrs, _PARAMETERS: parameters.written_into(attribute), **slots}
        scaled = module.clone()
        if own_levels and job.scheme == "bgv":
            assign_scales(scaled, parameters)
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


def _lower(stages: Stages, rest: Pipeline, backend_flag: str, managed: Path) -> Lowered:
    job, heir, stage = stages.job, stages.heir, f"lower to {stages.job.scheme}"
    try:
        if job.emit == "scheme":
            return Lowered(files.read_text(heir.run(stage, [rest.flag], managed, "scheme.mlir")))
        scheme = stages.run(stage, [rest.flag], managed, "scheme.mlir")
    except StageFailure as failure:
        raise (_TooNoisy(stage, failure.cause) if "Noise validation failed" in failure.cause else failure) from None
    negates = job.emits_go and 'negate"' in files.read_text(scheme)
    given = workarounds.avoid_missing_negation(stages.read(scheme)) if negates else scheme
    backend = stages.run(f"lower to {job.backend}", [backend_flag], given, "backend.mlir")
    if not job.emits_go:
        return Lowered(stages.translate(backend))
    with stages.own("check the Lattigo calls"):
        module = stages.read(backend)
        workarounds.restore_negation(module)
        translation.before_translation(module)
        reuse_buffers(Analysis(module, stages.options))
        lowered = follow(stages, Emitted(module, ""))
    if lowered.trace and lowered.trace.fault:
        op, fault = lowered.trace.fault
        kind = _TooNoisy if isinstance(fault, NoiseExhausted) else StageFailure
        cause = Diagnostic(f"a {op.name.removesuffix('_new')} made from this would fail: {fault}", module.position(op))
        raise kind("check the Lattigo calls", f"the Go would be wrong, so none was written\n{cause}")
    lowered.warnings += _cautions(module, lowered)
    code = translation.after_translation(module, stages.translate(stages.save("in-place.mlir", module)))
    return replace(lowered, text=code, emitted=Emitted(module, code))


def _cautions(module: Module, lowered: Lowered) -> Iterator[Diagnostic]:
    """What a user must know of Go that passed its check."""
    if not (lowered.emitted and lowered.trace):
        return

    def warning(op: Op, message: str, help: str) -> Diagnostic:
        return Diagnostic(message, module.position(op), "warning", help=help)

    bootstrap = next((op for op in module.walk() if op.name == "lattigo.ckks.bootstrap"), None)
    if bootstrap and lowered.trace.ring_size < _RING_SIZE_FOR_BOOTSTRAPS:
        message = "the Go bootstraps with HEIR's settings, which fall short of 128-bit security"
        yield warning(bootstrap, message, "a larger --level-budget may spare the bootstraps")
    if lowered.trace.drift:
        op, drift = lowered.trace.drift
        message = f"the scales of a sum's terms have drifted apart, so that one is off by {drift:.2%}"
        yield warning(op, message, "raise scaling-mod-bits in --heir-options")
    functions = {attributes.symbol_name(op): op for op in module.functions()}
    entry = lowered.emitted.entry_name
    for name in dict.fromkeys(name.partition("__encrypt__")[0] for name in functions if "__encrypt__" in name):
        if name != entry and name in functions:
            message = f"the keys are for @{entry} alone: the Go of @{name} is not checked or counted, and may lack keys"
            yield warning(functions[name], message, f"compile it with --backend-options entry-function={name}")


def lower_alone(stages: Stages) -> Lowered:
    """The Go that HEIR emits with no help."""
    backend = stages.run(
        "HEIR alone", [*stages.job.flags(), stages.job.backend_flag], stages.save_source(), "alone.mlir"
    )
    with stages.own("HEIR alone"):
        return follow(stages, Emitted(stages.read(backend), stages.translate(backend)))


def follow(stages: Stages, emitted: Emitted, arguments: Sequence[Any] = ()) -> Lowered:
    try:
        if not configuration(emitted.module):
            raise Unfollowable("it has no entry function with secret arguments")
        found = trace(emitted, stages.job.scheme, stages.options.assumed_trips, arguments)
        return Lowered(emitted.code, emitted, found)
    except Unfollowable as cause:
        message = f"the Go was not checked, and the counts are those before lowering: {cause}"
        return Lowered(emitted.code, emitted, warnings=[Diagnostic(message, Position(stages.source.name), "warning")])
