"""`lower-poly`: replace each `polynomial.eval` by additions and multiplications. See docs/polynomials.md."""

from heirlog.passes.context import Context

RELATIONS = ("secret", "has_levels")


def run(context: Context) -> None:
    if evaluations := [op for op in context.module.walk() if op.name == "polynomial.eval"]:
        from heirlog.passes.polynomial.lowering import lower

        lower(context, evaluations)
