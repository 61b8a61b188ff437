"""Taking a constant factor into the polynomial whose result it scales."""

from collections import Counter
from fractions import Fraction

import numpy as np

from heirlog.ir import constants, kernels, types
from heirlog.ir.core import Module, Op
from heirlog.ir.kernels import SERIES_OPS
from heirlog.passes.context import Context
from heirlog.polynomials.series import Series, evaluation, read_series


def fold(context: Context) -> int:
    """Gives how many factors were taken in. The program must have no levels yet."""
    module, ops = context.module, context.analysis.facts.ops
    uses, count = Counter(value for op in ops for value in op.operands), 0
    with context.rewrite() as rewriter:
        for op in ops:
            for result, factor in (op.operands, op.operands[::-1]) if op.name == "arith.mulf" else ():
                if result.op.name in SERIES_OPS and uses[result] == 1 and result.block is op.block:
                    number = constants.stored_value(module, factor.op)
                    if number and (scaled := _scaled(module, result.op, number)):
                        rewriter.supersede(op, scaled)
                        rewriter.erase(result.op)
                        rewriter.erase_if_unused([factor.op])
                        count += 1
    return count


def _scaled(module: Module, op: Op, factor: float) -> Op | None:
    if not 2.0**-40 < abs(factor) < 2.0**40 or not types.is_float(op.results[0].type):
        return None
    if isinstance(kernel := kernels.read(module, op), kernels.Chebyshev):
        numbers = [np.format_float_scientific(c * factor, trim="0") for c in kernel.coefficients]
        props = {**op.props, "coefficients": f"[{', '.join(numbers)}]"}
        return Op(op.name, op.operands, [op.results[0].type], props, op.attrs, op.offset)
    series = read_series(module, op)
    # A smaller coefficient is encoded less precisely, which shows where the power that it multiplies is large.
    within_one = series.basis == "chebyshev" or (series.domain and max(map(abs, series.domain)) <= 1)
    if not series.degree or not (within_one or abs(factor) >= 1) or max(abs(c) for _, c in series.terms) > 2**900:
        return None
    terms = {power: float(coefficient * Fraction(factor)) for power, coefficient in series.terms}
    scaled = evaluation(Series.of(series.basis, terms, series.domain), op.operands[0], op.offset)
    scaled.attrs = op.attrs
    return scaled
