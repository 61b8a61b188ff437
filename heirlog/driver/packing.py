"""From a prepared program to packed ciphertexts with no polynomial left, in each form that may be the fastest."""

from dataclasses import replace
from typing import Any, NamedTuple

from heirlog.driver.fitting import Prepared
from heirlog.driver.planning import chooses_parameters, emission_for
from heirlog.driver.source import Admitted
from heirlog.heir import workarounds
from heirlog.heir.stages import Stages
from heirlog.heir.tools import Pipeline
from heirlog.ir import types
from heirlog.ir.attributes import symbol_name
from heirlog.ir.core import LOOP_OPS, Module
from heirlog.ir.rewriter import Rewriter, mark_module
from heirlog.ir.symbols import entry_function
from heirlog.parameters.demands import Demands
from heirlog.passes.context import Context
from heirlog.passes.loops.unroll import unroll_while_loops
from heirlog.passes.masks import mask
from heirlog.passes.packing.pack import LEAST_SLOTS, pack
from heirlog.support.errors import Diagnostic, HeirlogError, Position
from heirlog.validate.gate.leaks import masks

_FOR_ANALYSIS = " for HEIR's noise analysis"


class Packed(NamedTuple):
    """Each of the `forms` has ciphertexts of so many `slots`, and its own lines for the summary."""

    forms: list[Context]
    slots: int
    warnings: list[Diagnostic]
    summary: list[str]
    sections: dict[str, Any]


def packed(
    stages: Stages, admitted: Admitted, prepared: Prepared, demands: Demands, ring_size: int | None = None
) -> Packed:
    """A program that its user has packed keeps its layouts. With no `ring_size`, the ring follows from the depth."""
    job, module = stages.job, prepared.program.clone()
    mark_module(Rewriter(module), f"backend.{job.backend}", f"scheme.{job.scheme}")
    if not job.emits_go:
        workarounds.avoid_unsigned_loops(module)
        unroll_while_loops(module)
    context = Context(module, replace(stages.options, ring_size=ring_size), emission_for(job, module))
    context.warnings, context.summary = list(prepared.warnings), list(prepared.summary)
    context.sections = dict(prepared.sections)
    least = demands.slots if "min-slot-count" in demands.fixed else 1
    with stages.own("pack"):
        if admitted.packed:
            _mask(stages, admitted, context)
        else:
            pack(context, max(least, LEAST_SLOTS), inlines=not job.emits_go)
            if not job.emits_go:
                workarounds.avoid_cleartext_rotations(context)
    if "polynomial.eval" in context.op_names:
        with stages.own("lower polynomials"):
            _lower_polynomials(context)
    stages.keep("packed.mlir", module)
    slots = max((types.row_length(value.type) for value in context.analysis.members("secret")), default=LEAST_SLOTS)
    if admitted.packed and slots < least:
        cause = f"the program is packed already, in ciphertexts of {slots} slots, and min-slot-count asks for {least}"
        raise HeirlogError(cause, Position(stages.source.name), "pack it with that option, or leave it out here")
    forms = [stages.context(module)] if job.scheme == "ckks" else _loop_forms(stages, module)
    return Packed(forms, slots, context.warnings, context.summary, context.sections)


def _mask(stages: Stages, admitted: Admitted, context: Context) -> None:
    for function in admitted.functions:
        if needed := masks(context.module, admitted.module, function, stages.options):
            mask(context, entry_function(context.module, symbol_name(function)), needed)
            results = ", ".join(map(str, needed))
            context.summary.append(f"compile: results masked, lest other slots show partial results: {results}")


def _lower_polynomials(context: Context) -> None:
    from heirlog.passes.linear import scalings
    from heirlog.passes.polynomial import lowering

    scalings.fold(context)
    lowering.lower(context, [op for op in context.module.walk() if op.name == "polynomial.eval"])


def _loop_forms(stages: Stages, module: Module) -> list[Context]:
    """Unrolled, and also as it is where HEIR's noise analysis does not run. Either may be the faster."""
    rolled, job = stages.context(module), stages.job
    if rolled.op_names.isdisjoint(LOOP_OPS):
        return [rolled]
    # Managed IR goes on to the user's own run of heir-opt.
    analysed = job.emit == "managed" or not (job.emits_cpp or chooses_parameters(job, module))
    context = stages.context(module.clone())
    with stages.own("unroll"):
        if not (count := workarounds.avoid_endless_noise_analysis(context, job.backend, analysed)):
            return [rolled]
        if job.emit != "managed" and not job.emits_go:
            folds = Pipeline(workarounds.FOLDS_AFTER_UNROLLING)
            context = stages.context(stages.run("unroll", [folds.flag], context.module, "unrolled.mlir"))
    context.summary.append(f"compile: loops unrolled{_FOR_ANALYSIS * analysed}: {count}")
    only = analysed or job.emits_cpp or rolled.analysis.members("level_consuming_loop")
    return [context] if only else [context, rolled]
