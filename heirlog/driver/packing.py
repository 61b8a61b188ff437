"""From a prepared program to packed ciphertexts: HEIR's passes before its ciphertext management."""

import math
from collections.abc import Hashable
from pathlib import Path

from heirlog.driver.fitting import Prepared
from heirlog.driver.planning import chooses_parameters
from heirlog.driver.source import Admitted
from heirlog.heir import workarounds
from heirlog.heir.stages import Stages
from heirlog.heir.tools import Pipeline
from heirlog.ir import attributes
from heirlog.ir.core import LOOP_OPS, Module, Op, Value
from heirlog.ir.kernels import Chebyshev
from heirlog.ir.symbols import entry_function
from heirlog.passes.context import Context
from heirlog.passes.masks import mask
from heirlog.support import files
from heirlog.validate.gate.leaks import masks

_FOR_ANALYSIS = " for HEIR's noise analysis"
_BALANCER = "operation-balancer"
# A rounding's noise has about 14 bits, and a kernel's coefficients reach the Go with 23.
_SCALE_BITS_IN_USE = 14 + 23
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


class Packer:
    """Lowers the polynomials of a prepared program at once. It can then be packed in more than one way.

    `context` holds the program then, and what lowering reported. `may_expand` says that some kernel's series would use
    a level less if written out, which it is for a packer that `expands`.
    """

    def __init__(
        self,
        stages: Stages,
        admitted: Admitted,
        passes: Pipeline,
        prepared: Prepared,
        scale_bits: int,
        expands: bool = False,
    ) -> None:
        self._admitted = admitted
        self._stages, self._passes, self._scale_bits, self._expands = stages, passes, scale_bits, expands
        self.may_expand = False
        with stages.own("prepare"):
            context = self.context = stages.context(prepared.program)
        context.warnings, context.summary = list(prepared.warnings), list(prepared.summary)
        context.sections = dict(prepared.sections)
        if "polynomial.eval" in context.op_names:
            with stages.own("lower polynomials"):
                self._lower_polynomials(context)
            context.summary = [
                line.replace(", not lowered yet", ", by the backend's kernel") for line in context.summary
            ]
        workarounds.avoid_branches_on_cleartext(context)
        loops = (op for op in context.module.walk() if op.name == "affine.for")
        self._unknown_bounds = any(len(op.operands) > len(op.results) for op in loops)
        self._stand_ins = workarounds.add_stand_in_arguments(context.module)
        self._program: Path | Module = context.module if context.revision or self._stand_ins else prepared.program

    def _lower_polynomials(self, context: Context) -> None:
        """Lower those that HEIR would expand itself. The others become calls of the backend's Chebyshev routine."""
        from heirlog.passes.linear import scalings
        from heirlog.passes.polynomial import lowering

        scalings.fold(context)
        evaluations = [op for op in context.module.walk() if op.name == "polynomial.eval"]
        if fit_kernel := {op for op in evaluations if _fits_kernel(context, op)}:
            heir, heirs_pass = self._stages.heir, Pipeline(self._passes.passes[:1])
            settings = {key: text for key, text in context.module.attributes().items() if key.startswith("backend.")}
            text = _KERNEL_PROBE.format(context.module.resolve(attributes.format_dictionary(settings)))
            probe = heir.run("lower polynomials", [heirs_pass.flag], heir.save("probe.mlir", text), "probed.mlir")
            if Chebyshev.OP in files.read_text(probe):
                shallower = {op for op in fit_kernel if _gains_by_expanding(context, op, self._scale_bits)}
                self.may_expand, kept = bool(shallower), fit_kernel - shallower if self._expands else fit_kernel
                evaluations = [op for op in evaluations if op not in kept]
        if evaluations:
            lowering.lower(context, evaluations)

    def for_heir(self) -> Context:
        """Packed as HEIR's own management expects it."""
        return self._pack(self._passes, both_ways=False)[0]

    def for_planner(self) -> list[Context]:
        """Packed with no bootstraps, and where that differs, also without HEIR's balancing of sums and products."""
        return self._pack(self._passes.without("early-bootstrap-placement"), both_ways=True)

    def _pack(self, passes: Pipeline, both_ways: bool) -> list[Context]:
        stages, program = self._stages, self._program
        layouts, rest = passes.cut(_BALANCER)
        with stages.own("pack"):
            if self._unknown_bounds:
                propagation, layouts = layouts.cut("layout-propagation", after=True)
                program = stages.run("pack", [propagation.flag, workarounds.UNVERIFIED], program, "propagated.mlir")
                program = workarounds.avoid_packed_loop_bounds(stages.read(program))
            if layouts.passes:
                program = stages.run("pack", [layouts.flag], program, "laid-out.mlir")
            if self._stand_ins:
                program = workarounds.drop_stand_ins(stages.context(program).module, self._stand_ins)
            found: dict[Hashable, Context] = {}
            for each in dict.fromkeys([rest, rest.without(_BALANCER)] if both_ways else [rest]):
                context = stages.context(
                    stages.run("pack", [each.flag], program, "packed.mlir") if each.passes else program
                )
                workarounds.avoid_packing_in_loops(context)
                found.setdefault(_computation(context.module), context)
            self._mask(list(found.values()))
        if stages.job.scheme == "ckks":
            return list(found.values())
        return [each for context in found.values() for each in self._loop_forms(context, own_levels=both_ways)]

    def _mask(self, packings: list[Context]) -> None:
        """All of them compute the same slots."""
        for function in self._admitted.functions:
            name = attributes.symbol_name(function)
            if needed := masks(packings[0].module, self._admitted.module, function, self._stages.options):
                for context in packings:
                    mask(context, entry_function(context.module, name), needed)
                    results = ", ".join(map(str, needed))
                    context.summary.append(f"compile: results masked, lest other slots show partial results: {results}")

    def _loop_forms(self, context: Context, own_levels: bool) -> list[Context]:
        """Unrolled, and also as it is where HEIR's noise analysis does not run. Either may be the faster."""
        job = self._stages.job
        # Managed IR goes on to the user's own run of heir-opt.
        analysed = not own_levels or job.emit == "managed" or not chooses_parameters(job, context.module)
        if analysed or context.op_names.isdisjoint(LOOP_OPS) or context.analysis.members("level_consuming_loop"):
            return [self._unrolled(context, analysed)]
        copy = self._stages.context(context.module.clone())
        copy.summary = context.summary
        unrolled = self._unrolled(copy, analysed)
        return [context] if unrolled is copy else [unrolled, context]

    def _unrolled(self, context: Context, analysed: bool) -> Context:
        with self._stages.own("unroll"):
            if not (count := workarounds.avoid_endless_noise_analysis(context, self._stages.job.backend, analysed)):
                return context
            folds = Pipeline(workarounds.FOLDS_AFTER_UNROLLING)
            summary = context.summary
            context = self._stages.context(self._stages.run("unroll", [folds.flag], context.module, "unrolled.mlir"))
            context.summary = list(summary)
        context.summary.append(f"compile: loops unrolled{_FOR_ANALYSIS * analysed}: {count}")
        return context


def _computation(module: Module) -> Hashable:
    """Equal for two programs that differ only in names and in the attributes that HEIR's packing leaves on ops."""
    numbers: dict[Value, int] = {}
    described = []
    for op in module.walk():
        defined = [*op.results, *(value for region in op.regions for value in region.args)]
        numbers |= {value: number for number, value in enumerate(defined, len(numbers))}
        operands = (numbers[value] for value in op.operands)
        described.append((op.name, *op.props.items(), *operands, *(value.type for value in defined)))
    return tuple(described)


def _fits_kernel(context: Context, op: Op) -> bool:
    from heirlog.polynomials.series import read_series

    series = read_series(context.module, op)
    return (
        series.basis == "chebyshev"
        and series.domain is not None
        and op.operands[0] in context.analysis.members("secret")
    )


def _gains_by_expanding(context: Context, op: Op, scale_bits: int) -> bool:
    """A kernel needs its operand scaled to [-1, 1]. Unscaled powers do not, but they magnify the noise."""
    from heirlog.passes.polynomial.lowering import Planners
    from heirlog.polynomials.arithmetic import Unfit
    from heirlog.polynomials.circuit import X
    from heirlog.polynomials.series import read_series

    series = read_series(context.module, op)
    if not 0 < abs(math.log2(series.argument[0])) * (series.degree - 1) <= scale_bits - _SCALE_BITS_IN_USE:
        return False
    try:
        lowering = Planners(context)[op.operands[0].type].lower(series, frozenset({X}))
    except Unfit:
        return False
    return not lowering.imprecise and lowering.depth <= series.degree.bit_length()
