"""The `peel` pass: copy first trips out of a loop until what it carries is a ciphertext on every trip."""

from heirlog.passes.context import Context
from heirlog.passes.loops import first_trips
from heirlog.passes.loops import forms as loops
from heirlog.passes.loops.forms import Loop
from heirlog.support.limits import MAX_UNROLLED_OPS

RELATIONS = (*first_trips.RELATIONS, "worth_peeling", "peeling_breaks_lowering")
# A round peels one trip. The copy of an outer trip can start an inner loop on a public value, which takes more rounds.
_MAX_ROUNDS = 64


def applies(context: Context) -> bool:
    return bool(_wanted(context))


def run(context: Context) -> None:
    peel, total = first_trips.peeler(MAX_UNROLLED_OPS), 0
    for _ in range(_MAX_ROUNDS):
        if not (count := first_trips.rewrite_trips(context, _wanted(context), peel)):
            break
        total += count
    for loop in _wanted(context) if context.named else ():
        context.warn(
            loop.op,
            f"this {loop.op.name} still carries a value that starts public",
            f"peeling copies at most {MAX_UNROLLED_OPS} ops, and needs a lower bound that affine ops can use",
        )
    if total:
        context.summary.append(f"peel: trips peeled: {total}")


def _wanted(context: Context) -> list[Loop]:
    analysis = context.analysis
    analysis.need(*RELATIONS)
    worth = analysis.members("worth_peeling") - (
        set() if context.named else analysis.members("peeling_breaks_lowering")
    )
    found = loops.find_loops(analysis) if worth else []
    return [loop for loop in found if loop.op in worth and loop.counts != range(0)]
