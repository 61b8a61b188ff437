"""`lower-poly`: replace each `polynomial.eval` by additions and multiplications. See docs/polynomials.md."""

from heirlog.passes.context import Context
from heirlog.passes.linear import setting

RELATIONS = ("secret", "has_levels")


def run(context: Context) -> None:
    from heirlog.passes.linear import scalings
    from heirlog.passes.polynomial.lowering import lower

    if not context.named and setting.may_fold(context):
        scalings.fold(context)
    lower(context, [op for op in context.module.walk() if op.name == "polynomial.eval"])
