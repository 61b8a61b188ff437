"""The scales of a BGV program's plaintexts, which follow from its primes and from rules/scales.dl.

HEIR's own analysis gives up, or gives two terms of a sum different scales.
"""

from heirlog.analysis.relations import Analysis
from heirlog.ir import annotations
from heirlog.ir.core import Op
from heirlog.ir.rewriter import Rewriter
from heirlog.targets.parameters import SchemeParameters


def assign_scales(analysis: Analysis, parameters: SchemeParameters) -> None:
    """Annotate each `mgmt.init` and `mgmt.adjust_scale`, from which HEIR then propagates the rest."""
    analysis.need("top_level", "level_scale", "ciphertext_op")
    if (top := max(analysis.members("top_level"), default=0)) >= len(parameters.q):
        return
    modulus, rescaled, rewriter = parameters.plaintext_modulus, {top: 1}, Rewriter(analysis.module)
    for level in range(top, 0, -1):
        rescaled[level - 1] = rescaled[level] ** 2 * pow(parameters.q[level], -1, modulus) % modulus
    scales = {value: rescaled[level] ** power for value, level, power in analysis.rows("level_scale")}

    def annotate(op: Op, scale: int) -> None:
        if mgmt := annotations.read(op.attrs):
            rewriter.modify(op).attrs = {**op.attrs, annotations.KEY: str(mgmt._replace(scale=scale % modulus))}

    for op in analysis.facts.ops:
        if op.name == "mgmt.init" and (mgmt := annotations.read(op.attrs)):
            annotate(op, rescaled[mgmt.level])
    for op, role in analysis.rows("ciphertext_op"):
        if role == "adjust_scale":
            annotate(op, scales[op.results[0]])
        for index, value in enumerate(op.operands):
            if value.op.name == "mgmt.init" and op.results and (scale := scales.get(op.results[0])):
                own = rewriter.insert_before(op, value.op.clone({}))  # Users need different scales.
                annotate(
                    own, scale * pow(scales[op.operands[1 - index]], -1, modulus) if role == "mul_plain" else scale
                )
                rewriter.set_operand(op, index, own.results[0])
    rewriter.commit()
