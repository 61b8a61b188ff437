"""Quotients, and choices by a comparison, as sums and products with functions of one value."""

from collections.abc import Iterator

from heirlog.ir import types
from heirlog.ir.core import Op, Value
from heirlog.ir.syntax.forms import ARITHMETIC
from heirlog.passes.context import Context
from heirlog.passes.loops.forms import copy_block
from heirlog.passes.polynomial.building import Builder, origin_of
from heirlog.passes.polynomial.extremes import extreme_of
from heirlog.passes.polynomial.finding import LOGIC, Formulas, secret_functions
from heirlog.passes.polynomial.slopes import bent
from heirlog.polynomials.patterns import ANYWHERE, FIT_KEYS, ordering

_COUNTING = ("arith.uitofp", "arith.sitofp")


def flatten_branches(context: Context) -> None:
    """Both sides of a branch on a comparison of secrets run, if they are only arithmetic, and a select picks."""
    while branches := [op for op in context.module.walk() if _is_flat(op) and _compares(context, op.operands[0])]:
        with context.rewrite() as rewriter:
            for branch in branches:
                (yes_ops, yes), (no_ops, no) = (copy_block(region, []) for region in branch.regions)
                picks = [
                    Op("arith.select", [*branch.operands, *pair], [pair[0].type]) for pair in zip(yes, no, strict=True)
                ]
                rewriter.replace(branch, [*yes_ops, *no_ops, *picks], [pick.results[0] for pick in picks])


def _is_flat(op: Op) -> bool:
    if op.name != "scf.if" or not op.results or not all(types.is_float(value.type) for value in op.results):
        return False
    inside = (inner for region in op.regions for inner in region.ops[:-1])
    return all(
        inner.name in ARITHMETIC and types.is_float([*inner.results, *inner.operands][-1].type) for inner in inside
    )


def _compares(context: Context, bit: Value) -> bool:
    return bit in context.analysis.members("encrypted") and any(map(ordering, _logic(bit)))


def split(context: Context) -> None:
    """A function of one value is left whole, unless it jumps."""
    ops = [op for op in secret_functions(context) if op.name in ("arith.divf", "arith.select", "arith.cmpf")]
    if not ops:
        return
    splitter = _Splitter(context)
    ops += [op for op in context.module.walk() if op.name in _COUNTING]
    with context.rewrite() as rewriter:
        for op in ops:
            if value := splitter.replacement(op, builder := Builder()):
                value.name = op.results[0].name
                rewriter.replace(op, builder.ops, [value])
                rewriter.erase_if_unused([*_logic(op.operands[0]), *origin_of(op.operands[-1])[1]])


def _logic(bit: Value) -> Iterator[Op]:
    """The ops that give a bit from comparisons."""
    if bit.op.name in (*LOGIC, "arith.cmpf", "arith.extui"):
        yield bit.op
        for operand in bit.op.operands if bit.op.name != "arith.cmpf" else ():
            yield from _logic(operand)


def _stated(*ops: Op) -> dict[str, str]:
    return {key: text for op in ops for key, text in op.attrs.items() if key in FIT_KEYS}


class _Splitter:
    def __init__(self, context: Context) -> None:
        self._formulas, self._encrypted = Formulas(context), context.analysis.members("encrypted")
        self._patterns = self._formulas.patterns

    def replacement(self, op: Op, builder: Builder) -> Value | None:
        formulas, result = self._formulas, op.results[0]
        if not types.is_float(result.type) or None in types.shape(result.type):
            return None
        if op.name in _COUNTING:
            bit = op.operands[0]
            if bit.op.name == "arith.extui":
                bit = bit.op.operands[0]
            elif op.name == "arith.sitofp":
                return None
            return self._bit(builder, bit, result.type, op) if self._is_compared(bit) else None
        if op.name == "arith.divf":
            divisor, moves = origin_of(op.operands[1])
            if not moves and (formulas.is_whole(result) or self._patterns.match(op)):
                return None
            # Before it is repeated, the reciprocal may join the function that gives the divisor.
            reciprocal = builder.spread(builder.op("arith.divf", 1, divisor, attrs=_stated(op)), moves)
            return builder.op("arith.mulf", op.operands[0], reciprocal)
        if formulas.is_whole(result):
            return self._choice(builder, op) if formulas.function(result)[0].jumps(ANYWHERE) else None
        if (match := self._patterns.match(op)) and (match.function.levels or not match.function.jumps(ANYWHERE)):
            return None
        return self._choice(builder, op)

    def _choice(self, builder: Builder, op: Op) -> Value | None:
        condition, yes, no = op.operands
        if extreme := extreme_of(op):
            return builder.op(extreme[0], *extreme[1], attrs=_stated(condition.op, op))
        if not self._is_compared(condition):
            return None
        if value := bent(self._patterns, self._encrypted, builder, op):
            return value
        bit = self._bit(builder, condition, types.with_element(condition.type, types.element(yes.type)), op)
        if bit.type != yes.type:
            bit = builder.add(Op("tensor.splat", [bit], [yes.type]))
        if self._patterns.constant(no) == 0:
            return builder.op("arith.mulf", bit, yes)
        return builder.op("arith.addf", no, builder.op("arith.mulf", bit, builder.op("arith.subf", yes, no)))

    def _is_compared(self, bit: Value) -> bool:
        """Whether it is a secret bit that comparisons of floats give, with public bits and logic."""
        if bit not in self._encrypted or types.element(bit.type) != "i1":
            return False
        if bit.op.name in LOGIC:
            return all(each not in self._encrypted or self._is_compared(each) for each in bit.op.operands)
        return bool(ordering(bit.op))

    def _bit(self, builder: Builder, bit: Value, type: str, user: Op) -> Value:
        """0 or 1, as floats of this type."""
        op = bit.op
        if bit not in self._encrypted:
            return builder.add(Op("arith.uitofp", [bit], [type]))
        if op.name in LOGIC:
            first, second = (self._bit(builder, each, type, user) for each in op.operands)
            both = builder.op("arith.mulf", first, second)
            if op.name == "arith.andi":
                return both
            either = builder.op("arith.subf", builder.op("arith.addf", first, second), both)
            return either if op.name == "arith.ori" else builder.op("arith.subf", either, both)
        left, right = op.operands
        if self._patterns.constant(left) is None and self._patterns.constant(right) is None:
            left, right = builder.op("arith.subf", left, right), builder.number(0, left.type)
        test = builder.add(Op(op.name, [left, right], [bit.type], op.props))
        step = builder.op(
            "arith.select", test, *(builder.number(n, left.type) for n in (1, 0)), attrs=_stated(op, user)
        )
        return builder.cast(step, type)
