"""The `zero-trip` pass: put each loop under an `scf.if` that holds exactly when its body runs at least once."""

from collections.abc import Sequence

from heirlog.ir import annotations
from heirlog.ir.core import Op
from heirlog.ir.rewriter import Replacement
from heirlog.passes.context import Context
from heirlog.passes.loops import forms
from heirlog.passes.loops.forms import Loop, find_loops, guard, guard_counted, inline, rewrite_loops

RELATIONS = forms.RELATIONS


def run(context: Context) -> None:
    loops = [loop for loop in find_loops(context.analysis) if not loop.entered]
    for loop in loops:
        if loop.secret_control:
            context.warn(loop.op, f"a secret decides how often this {loop.op.name} runs, so it gets no guard")
    with context.rewrite() as rewriter:
        count = rewrite_loops(rewriter, [loop for loop in loops if not loop.secret_control], guarded)
    if count:
        context.summary.append(f"zero-trip: loops guarded: {count}")


def guarded(loop: Loop, first: Sequence[Op] = ()) -> Replacement:
    """The loop under its guard. The ops `first` run inside the guard, before the loop."""
    if loop.counted:
        return guard_counted(loop, Replacement([*first, loop.op], loop.op.results))

    # The first test moves out and each later one follows a body, so the before region runs as often as it did.
    emit, (before, after) = loop.emitter(), loop.op.regions
    test, *passed = inline(emit, before, loop.inits)
    types = [value.type for value in passed]
    rotated = Op("scf.while", passed, types, attrs=loop.op.attrs, offset=loop.op.offset)
    rotated.loc = loop.op.loc
    annotations.set_slots(rotated, "arg", annotations.slots(loop.op, "res"))
    body, rest = rotated.add_region(types), rotated.add_region(types)
    for new, old in zip([*body.args, *rotated.results], [*after.args, *loop.op.results], strict=True):
        new.name = old.name
    trip, condition = loop.emitter(), before.ops[-1].clone({})
    condition.operands = inline(trip, before, inline(trip, after, body.args))
    body.set_ops([*trip.ops, condition])
    rest.append(Op("scf.yield", rest.args, offset=rotated.offset))
    return guard(emit, loop, test, Replacement([*first, rotated], rotated.results), passed)
