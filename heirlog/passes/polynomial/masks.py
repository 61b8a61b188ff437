"""Masks: constants that put some elements of an exponent so far down that their powers vanish.

No polynomial reaches that far. So such an element is given an ordinary value, and its power is multiplied by 0.
"""

from typing import Any, NamedTuple

import numpy as np

from heirlog.ir import linalg, types
from heirlog.ir.core import Op, Value
from heirlog.passes.context import Context
from heirlog.passes.polynomial.building import Builder, is_spreading
from heirlog.passes.polynomial.extremes import Bounds
from heirlog.passes.polynomial.known import Known, filled, is_pure, reads, sources
from heirlog.polynomials.patterns import ANYWHERE
from heirlog.polynomials.uniform import uniform_number, writes_once

FAINT = 30
"""A power whose exponent is so far below another's is under 1e-13 of it."""
_UNDERFLOW = -750
"""Below this, exp gives 0 in every type."""
_PROBE = 1024
_LINEAR = {f"arith.{name}" for name in ("addf", "subf", "negf", "extf", "truncf", "mulf", "divf", "select")}


class Line(NamedTuple):
    """A tensor that is `slope` times `base` plus `offset`, after `moves`. Its elements are from `low` to `high`."""

    base: Value
    moves: list[Op]
    slope: Any
    offset: Any
    low: Any
    high: Any

    def build(self, builder: Builder, type: str, kept: Any, others: float) -> Value:
        """With the number `others` for each element that is not `kept`."""
        base = builder.cast(builder.spread(self.base, self.moves), type)
        scaled = builder.op("arith.mulf", base, builder.numbers(np.where(kept, self.slope, 0), type))
        return builder.op("arith.addf", scaled, builder.numbers(np.where(kept, self.offset, others), type))


def masked_line(context: Context, bounds: Bounds, x: Value) -> Line | None:
    """How constants give `x` from an earlier secret, element by element, if they put some elements far down."""
    secret, known, base = context.analysis.members("secret"), Known(context.module), x
    steps: list[tuple[Op, Value]] = []
    while (earlier := _step_from(context, base, secret)) and all(
        each is earlier or known.of(each) is not None for each in reads(base.op)
    ):
        steps.insert(0, (base.op, earlier))
        base = earlier

    def at(number: float) -> Any:
        data = filled(number, base.type)
        for op, operand in steps:
            [data] = known.run(op, {operand: data}) or [filled(np.nan, op.results[0].type)]
        return np.asarray(data, np.float64)

    if not steps or not -np.inf <= (offset := at(0)).min() < -FAINT or offset.max() == np.inf:
        return None
    if not np.isfinite(ends := bounds(context.module).get(base, ANYWHERE)).all():
        return None
    low, high = np.sort([at(end) for end in ends], axis=0)
    if np.isnan(high).any() or (np.isinf(low) & (low != high)).any():
        return None
    with np.errstate(invalid="ignore"):  # A large offset rounds the secret away.
        slope = np.where((low == high) & (offset < -FAINT), 0, (at(_PROBE) - at(-_PROBE)) / (2 * _PROBE))
    return Line(base, [op for op, _ in steps if is_spreading(op.results[0])], slope, offset, low, high)


def _step_from(context: Context, value: Value, secret: set[Value]) -> Value | None:
    """The one secret of which `value` is a reshaped copy, or a line in each element."""
    op = value.op
    if value.owner is not op or not is_pure(op) or len(op.results) != 1 or not types.is_shaped(value.type):
        return None
    if len(read := [each for each in reads(op) if each in secret]) != 1 or None in types.shape(value.type):
        return None
    if not types.is_float((x := read[0]).type) or None in types.shape(x.type) or x not in op.operands:
        return None
    if is_spreading(value):
        return x if x is op.operands[0] and types.element(x.type) == types.element(op.operands[-1].type) else None
    varying, steps = {x}, [op]
    if op.name in linalg.STRUCTURED:
        maps, index = linalg.indexing_maps(context.module, op), op.operands.index(x)
        same = types.shape(x.type) == types.shape(value.type) and op.operands.count(x) == 1
        pairs = zip(maps[index].plain_dimensions(), maps[-1].plain_dimensions(), types.shape(x.type), strict=False)
        if not same or not writes_once(context.module, op, -1) or any(a != b and size != 1 for a, b, size in pairs):
            return None
        varying, steps = {op.regions[0].args[index]}, op.regions[0].ops[:-1]
    for step in steps:
        if any(moving := [each in varying for each in step.operands]):
            if step.name not in _LINEAR or (step.name == "arith.mulf" and all(moving)):
                return None
            if step.name == "arith.divf" and moving[1]:
                return None
            varying.update(step.results)
    return x


class Choice(NamedTuple):
    """A tensor that is `base` where `kept` is 1, and the number `far` where it is 0. `base` is at least `low`."""

    base: Value
    kept: Value
    far: float
    low: float


def masked_choice(context: Context, bounds: Bounds, builder: Builder, x: Value) -> Choice | None:
    """If `x` is a choice between a secret and a number far below it, by bits that are public but may vary."""
    module, op = context.module, x.op
    steps = op.regions[0].ops[:-1] if op.name in linalg.STRUCTURED else [op]
    if [step.name for step in steps] != ["arith.select"]:
        return None
    if not (base := _step_from(context, x, context.analysis.members("secret"))):
        return None
    numbers = [uniform_number(module, value) for value in steps[0].operands[1:]]
    if len(far := [number for number in numbers if number is not None]) != 1 or not far[0] < -FAINT:
        return None
    if not far[0] < (low := bounds(module).get(base, ANYWHERE)[0]) - FAINT:
        return None
    copy = op.clone({base: builder.number(0, base.type)})
    select = copy.regions[0].ops[0] if copy.regions else copy
    select.operands[1:] = [builder.number(number is None, select.results[0].type) for number in numbers]
    if copy.regions:  # No backend need hold the infinity.
        copy.operands = [
            builder.number(0, each.type)
            if types.is_float(each.type) and uniform_number(module, each) == far[0]
            else new
            for each, new in zip(op.operands, copy.operands, strict=True)
        ]
    return Choice(base, builder.add(copy), far[0], low)


def unmask_powers(context: Context, bounds: Bounds) -> None:
    """Each exp that reads a mask directly, as in a softmax that subtracts no maximum."""
    for exp in [op for op in context.module.walk() if op.name == "math.exp"]:
        x = exp.operands[0]
        if not (line := masked_line(context, bounds, x)) or (kept := line.high > _UNDERFLOW).all() or not kept.any():
            continue
        builder = Builder()
        operand = line.build(builder, x.type, kept, (line.low[kept].min() + line.high[kept].max()) / 2)
        powers = builder.op(exp.name, operand, attrs=exp.attrs)
        with context.rewrite() as rewriter:
            rewriter.replace(exp, builder.ops, [builder.op("arith.mulf", powers, builder.numbers(kept, x.type))])
            rewriter.erase_if_unused(sources([x]))
