"""`approximate`: replace functions of a secret by minimax polynomials. See docs/polynomials.md."""

from heirlog.ir import types
from heirlog.ir.core import Op
from heirlog.passes.context import Context
from heirlog.passes.polynomial.exposing import expose
from heirlog.passes.polynomial.finding import find
from heirlog.passes.polynomial.planning import Fitter
from heirlog.passes.polynomial.writing import Writer
from heirlog.polynomials.patterns import Patterns

_ON_INTEGERS = {"arith.maxsi", "arith.minsi", "arith.maxui", "arith.minui", "math.absi"}


def run(context: Context) -> None:
    approximate(context)
    constant = Patterns(context.module).constant
    left = [op for op in context.module.walk() if op.name in _ON_INTEGERS or op.name == "arith.divf"]
    encrypted = context.analysis.members("encrypted") if left else set()
    for op in (op for op in left if not encrypted.isdisjoint(op.operands)):
        if op.name in _ON_INTEGERS:
            context.warn(op, f"this {op.name} on a secret is left as it is: only floats can be approximated")
        elif op.operands[-1] not in encrypted:
            help = "multiply by the reciprocal" if constant(op.operands[-1]) is not None else ""
            context.warn(op, f"this {op.name} on a secret is left as it is: its divisor is public", help)


def approximate(context: Context, composite_relu: bool = False) -> None:
    """With `composite_relu`, a ReLU becomes x times a chain of polynomials."""
    expose(context)
    found = find(context)
    warn_of(context, found.left)
    if found.matches:
        writer = Writer(context, Fitter(context, found.matches, composite_relu).plan({}))
        writer.report()
        writer.write(found.removed)


def warn_of(context: Context, left: list[Op]) -> None:
    """A comparison shares the warning of the choice that reads it."""
    for op in left:
        if types.is_float(op.results[0].type) or not any(op.results[0] in each.operands for each in left):
            context.warn(op, f"this {op.name} on a secret is left as it is: it is not a known function of one value")
