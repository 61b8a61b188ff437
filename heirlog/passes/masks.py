"""Clearing the slots of a packed function's results that hold no element."""

from collections.abc import Mapping

from heirlog.ir import types
from heirlog.ir.arrays import Array
from heirlog.ir.core import Op
from heirlog.ir.generics import generic_on
from heirlog.ir.literals import tensor_constant
from heirlog.passes.context import Context


def mask(context: Context, function: Op, masks: Mapping[int, Array]) -> None:
    """Multiply each of these results by zeros and ones, beside what made it, so that `linear` can merge the two."""
    returned = function.regions[0].ops[-1]
    for index, kept in masks.items():
        result = returned.operands[index]
        uses = sum(op.operands.count(result) for op in function.walk())
        with context.rewrite() as rewriter:
            if result.op.name != "secret.generic" or uses > 1:
                result = rewriter.insert_before(returned, generic_on(result)).results[0]
                rewriter.set_operand(returned, index, result)
        with context.rewrite() as rewriter:
            last, place, type = (
                result.op.regions[0].ops[-1],
                result.op.results.index(result),
                types.plain_of(result.type),
            )
            factor = rewriter.insert_before(result.op, tensor_constant(kept, type, last.offset))
            product = Op(
                f"arith.mul{'f' if types.is_float(type) else 'i'}", [last.operands[place], *factor.results], [type]
            )
            rewriter.set_operand(last, place, rewriter.insert_before(last, product, returned).results[0])
