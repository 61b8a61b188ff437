"""Letting ops write over an operand that dies, which spares Lattigo an allocation or a copy."""

from heirlog.analysis.relations import Analysis
from heirlog.ir.core import Op
from heirlog.ir.rewriter import Rewriter


def reuse_buffers(analysis: Analysis) -> None:
    """Change the module to the in-place ops that rules/buffers.dl allows. No pass may follow: values now alias."""
    chosen: dict[Op, int] = dict(reversed(analysis.rows("may_overwrite")))
    rewriter = Rewriter(analysis.module)
    for op, index in chosen.items():
        evaluator, *operands = op.operands
        if index == 2:
            operands.reverse()
        rewriter.modify(op).name = op.name.removesuffix("_new")
        # A rotation's receiver comes before its shift.
        receiver_at = 1 if "rotate" in op.name else len(operands)
        operands.insert(receiver_at, operands[0])
        op.operands = [evaluator, *operands]
    rewriter.commit()
