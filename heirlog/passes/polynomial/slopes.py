"""Two lines that meet at 0, with slopes that are public but differ from element to element, as in PReLU."""

from collections.abc import Set

import numpy as np

from heirlog.ir import types
from heirlog.ir.core import Op, Value
from heirlog.passes.context import Context
from heirlog.passes.polynomial.building import Builder
from heirlog.passes.polynomial.extremes import MAXIMUM, MINIMUM
from heirlog.passes.polynomial.finding import Formulas, secret_functions
from heirlog.passes.polynomial.known import Known
from heirlog.polynomials.formulas import EXTREMES
from heirlog.polynomials.patterns import FIT_KEYS, Patterns, ordering

_RAYS = np.array([-1e6, -1, -1e-6, 0, 1e-6, 1, 1e6])
_MOST_UNEVEN = 16
"""Of the sizes of a - b. Packing divides by them, to have x back from the operand of the fit."""


def bent(patterns: Patterns, encrypted: Set[Value], builder: Builder, op: Op) -> Value | None:
    """A choice between a x and b x by the sign of x, as b x + (a - b) times the part of x that has that sign.

    Where a - b has one sign it goes before the fit, which scales its operand anyway.
    """
    compare = op.operands[0].op
    zeros = [patterns.constant(each) == 0 for each in compare.operands] if ordering(compare) else []
    if sum(zeros) != 1 or (x := compare.operands[zeros[0]]).type != op.results[0].type:
        return None
    trial = Builder()
    yes, no = (_slope(patterns, encrypted, trial, each, x) for each in op.operands[1:])
    if yes is None or no is None:
        return None
    stated = {key: text for each in (compare, op) for key, text in each.attrs.items() if key in FIT_KEYS}
    positive, change = (ordering(compare)[0] == "g") == zeros[1], trial.op("arith.subf", yes, no)
    builder.ops += trial.ops
    data = None if stated else Known(patterns.module).of(change)
    if data is not None and (np.sign(np.max(data)) * data > np.abs(data).max() / _MOST_UNEVEN).all():
        name = MAXIMUM if positive == (np.max(data) > 0) else MINIMUM
        part = builder.op(name, builder.op("arith.mulf", x, change), 0)
    else:
        part = builder.op("arith.mulf", builder.op(MAXIMUM if positive else MINIMUM, x, 0, attrs=stated), change)
    return builder.op("arith.addf", op.operands[2], part)


def _slope(patterns: Patterns, encrypted: Set[Value], builder: Builder, value: Value, x: Value) -> Value | None:
    """The public factor that gives `value` from x."""
    op = value.op
    if value is x or patterns.constant(value) == 0:
        return builder.number(value is x, x.type)
    if op.name == "arith.negf" and op.operands[0] is x:
        return builder.number(-1, x.type)
    others = [each for each in op.operands if each not in encrypted]
    return others[0] if op.name == "arith.mulf" and x in op.operands and others else None


def share_bends(context: Context) -> None:
    """Of max(x, 0), min(x, 0) and max(-x, 0), one fit gives all: each is a sum of multiples of x and any other."""
    patterns, bends = Patterns(context.module), []
    for op in secret_functions(context):
        if op.name in (*EXTREMES, "arith.select") and not op.attrs and (match := patterns.match(op)):
            x = match.operand
            x, sign = (x.op.operands[0], -1) if x.op.name == "arith.negf" else (x, 1)
            left, right = -float((values := match.function(sign * _RAYS))[1]), float(values[-2])
            straight = np.array_equal(values, _RAYS * np.where(_RAYS < 0, left, right))
            if straight and left != right and None not in types.shape(x.type):
                bends.append((op, (x, op.block), left, right))
    if len({place for _, place, _, _ in bends}) == len(bends):
        return
    alone, firsts = Formulas(context).matches(), dict[object, tuple[Op, float, float]]()
    with context.rewrite() as rewriter:
        for op, place, left, right in (bend for bend in bends if bend[0] in alone):
            first, below, above = firsts.setdefault(place, (op, left, right))
            if first is not op:
                builder, share = Builder(), (right - left) / (above - below)
                terms = (first.results[0], share), (place[0], left - share * below)
                value = builder.op("arith.addf", *(builder.op("arith.mulf", *term) for term in terms))
                rewriter.replace(op, builder.ops, [value])
                rewriter.erase_if_unused(each.op for each in op.operands if each.op.name == "arith.cmpf")
