"""Mending the management of values that a rewrite makes public.

A carried value that starts public is a ciphertext throughout its loop, but a plaintext in a copy of the first trip.
A function's argument is a plaintext once no call passes it a secret.
So are the values computed from these alone, and their products with a ciphertext have degree 1.
"""

from collections.abc import Collection, Iterator
from contextlib import contextmanager

from heirlog.analysis.copies import old_plaintexts
from heirlog.analysis.relations import Analysis
from heirlog.ir.core import Op, Value
from heirlog.ir.rewriter import Rewriter
from heirlog.passes.context import Context

RELATIONS = ("receives_public", "called_body", "secret", "annotated_public")


@contextmanager
def rewrite(context: Context, cause: str) -> Iterator[Rewriter]:
    """`context.rewrite`, for a change that copies or drops trips, branches or calls. `cause` names it to the user."""
    before, revision = context.analysis, context.revision
    before.need(*RELATIONS)
    exposes = bool(before.numbered("receives_public") or before.numbered("called_body"))
    plaintexts = old_plaintexts(before)
    with keeping_degrees_sound(context, cause, exposes), context.rewrite() as rewriter:
        yield rewriter
        rewriter.commit()
        after = context.analysis
        managed = after.facts.declared or any(name.startswith("mgmt.") for name in context.op_names)
        if exposes and managed and context.revision != revision:
            after = after.assuming(old_plaintext=plaintexts(after))
            after.need("former_secret", "manages_public", "meets_ciphertext")
            _encode(after, rewriter, after.members("former_secret"), drop_idle_management(before, after, rewriter))


@contextmanager
def keeping_degrees_sound(context: Context, cause: str, at_risk: bool) -> Iterator[None]:
    """If a change breaks a program that passed its check, and no placement is to come, place it now."""
    revision = context.revision
    was_sound = at_risk and context.named and "place" not in (context.options.passes or ()) and _is_sound(context)
    yield
    if was_sound and context.revision != revision and not _is_sound(context):
        from heirlog.passes.place import placement

        placement.apply(context, placement.solve(context))
        context.summary.append(f"{cause} changed the degree of a product, so relinearizations were placed anew")


def _is_sound(context: Context) -> bool:
    from heirlog.validate.checks import check

    return check(context.analysis, context.options, prove=False).status != "violated"


def drop_idle_management(before: Analysis, after: Analysis, rewriter: Rewriter) -> set[Op]:
    """Remove the management ops whose operand has become public, and return them."""
    always_public = before.facts.value_ids.keys() - before.members("secret")
    idle = [op for (op,) in after.rows("manages_public") if op.results[0] not in always_public]
    for op in idle:
        rewriter.replace(op, [], op.operands[:1])
    return set(idle)


def _encode(analysis: Analysis, rewriter: Rewriter, public: Collection[Value], idle: Collection[Op]) -> None:
    """Give these new plaintexts to ciphertext ops through `mgmt.init`, and to cleartext ops without."""
    meetings = set(analysis.rows("meets_ciphertext"))
    cleartext = {value.op for value in public if not value.op.regions}
    for op in analysis.facts.ops if public else ():
        for index, value in enumerate(() if op in idle else op.operands):
            if value in public or op in cleartext:
                plain = _without_init(rewriter.current(value))
                if value in public and (op, index) in meetings:
                    plain = rewriter.insert_before(op, Op("mgmt.init", [plain], [value.type])).results[0]
                rewriter.set_operand(op, index, plain)


def _without_init(value: Value) -> Value:
    """HEIR's scale analysis crashes on a `mgmt.init` that feeds anything but a ciphertext op."""
    return value.op.operands[0] if value.op.name == "mgmt.init" else value
