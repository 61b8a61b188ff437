"""From a managed program to the scheme level or to C++, through the rest of HEIR's pipeline."""

from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path

from heirlog.analysis.relations import Analysis
from heirlog.backends.lattigo.baseline import HeirsGo
from heirlog.backends.lattigo.emitted import Go
from heirlog.backends.lattigo.trace import Trace, Unfollowable
from heirlog.backends.openfhe.emitted import Cpp
from heirlog.backends.openfhe.lowering import as_heir_wrote_it, for_cpp, scheme_passes, to_cpp
from heirlog.heir import rotation_guards, workarounds
from heirlog.heir.scales import assign_scales
from heirlog.heir.stages import Stages
from heirlog.heir.tools import Pipeline, StageFailure
from heirlog.ir.core import Module
from heirlog.ir.rewriter import Rewriter
from heirlog.parameters.chooser import Chooser
from heirlog.parameters.demands import Demands, write_choice
from heirlog.support import files
from heirlog.support.errors import Diagnostic
from heirlog.targets.parameters import SchemeParameters
from heirlog.validate.checks.scheme import check_scheme

_PARAMETERS = "bgv.schemeParam"


@dataclass
class Lowered:
    """The text to write. Go comes with what it was made from, and with its trace where one could be made.

    `stated` are the parameters of the scheme level, and `scheme_level` is the program there.
    """

    text: str
    emitted: Go | HeirsGo | None = None
    trace: Trace | None = None
    warnings: list[Diagnostic] = field(default_factory=list)
    summary: list[str] = field(default_factory=list)
    stated: SchemeParameters | None = None
    cpp: Cpp | None = None
    scheme_level: Module | None = None

    @property
    def parameters(self) -> SchemeParameters | None:
        if self.emitted:
            return self.emitted.parameters
        return self.cpp.parameters if self.cpp else self.stated


class _TooNoisy(StageFailure):
    """The parameters cannot carry the program's noise."""


def lower(stages: Stages, rest: Pipeline, managed: Module, demands: Demands, chooser: Chooser | None) -> Lowered:
    """Run `rest`, which is HEIR's pipeline after ciphertext management, and go on as far as the job says."""
    job, rest = stages.job, workarounds.avoid_second_placement(rest)
    rest, managed = rotation_guards.without_regrouping(rest), rotation_guards.guarded(managed)
    if job.backend == "openfhe":
        rest, managed = for_cpp(stages, rest, managed, demands) if job.emits_cpp else (rest, managed)
        path, lowered = _scheme_level(stages, scheme_passes(rest, demands), stages.save("optimised.mlir", managed))
        cpp = to_cpp(stages, path, demands) if job.emits_cpp else None
        return replace(lowered, text=cpp.code, cpp=cpp) if cpp else lowered
    if not (chooser and chooser.best):
        return _with_heirs_parameters(stages, rest, managed)
    # HEIR's validation assumes its own key-switching primes.
    rest, module = rest.without(f"generate-param-{job.scheme}", "validate-noise"), managed.clone()
    write_choice(module, chooser.best, chooser.demands)
    if job.scheme == "bgv":
        assign_scales(Analysis(module, stages.options), chooser.best.parameters)
    return _scheme_level(stages, rest, stages.save("optimised.mlir", module))[1]


def _with_heirs_parameters(stages: Stages, rest: Pipeline, managed: Module) -> Lowered:
    job, path = stages.job, stages.save("optimised.mlir", managed)
    choosing, later = rest.cut("generate-param-", after=True)
    if job.scheme == "ckks" or not later.passes:
        return _scheme_level(stages, rest, path)[1]
    module = stages.read(stages.run(f"lower to {job.scheme}", [choosing.flag], path, "parameters.mlir"))
    holder = next((block.parent for block in module.containers() if _PARAMETERS in block.parent.attrs), None)
    if holder is None:
        return _scheme_level(stages, rest, path)[1]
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
        if job.scheme == "bgv":
            assign_scales(Analysis(scaled, stages.options), parameters)
        try:
            lowered = _scheme_level(stages, later, stages.save("scaled.mlir", scaled))[1]
        except _TooNoisy as failure:
            last = failure
            continue
        lowered.summary += [widened_line(parameters)] * (parameters != chosen)
        return lowered
    raise last


def widened_line(parameters: SchemeParameters) -> str:
    bits = ", ".join(map(str, parameters.prime_bits))
    return f"compile: primes widened to carry the noise: {bits} bits at ring size {parameters.ring_size}"


def _scheme_level(stages: Stages, rest: Pipeline, managed: Path) -> tuple[Path, Lowered]:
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
    doubts = list(verdict.diagnostics if verdict else ())
    if causes := "\n".join(str(fault) for fault in doubts if fault.severity == "error"):
        raise StageFailure(stage, f"what HEIR made fails its check, so nothing was written\n{causes}")
    return scheme, Lowered(
        files.read_text(scheme), warnings=doubts, stated=SchemeParameters.of(module), scheme_level=module
    )


def lower_alone(stages: Stages) -> Lowered:
    """The code that HEIR emits with no help."""
    backend = stages.run(
        "HEIR alone", [*stages.job.flags(), stages.job.backend_flag], stages.save_source(), "alone.mlir"
    )
    with stages.own("HEIR alone"):
        module, code = stages.read(backend), stages.translate(backend)
        if stages.job.backend == "openfhe":
            return Lowered(code, cpp=as_heir_wrote_it(stages, module, code))
        go = HeirsGo(module, code)
        try:
            return Lowered(code, go, go.trace(stages.options.assumed_trips))
        except Unfollowable:
            return Lowered(code, go)
