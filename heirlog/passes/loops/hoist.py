"""The `hoist` pass: move invariant ops out of loops, and never make one run that did not run before."""

from heirlog.ir.core import Block, Op
from heirlog.ir.rewriter import Replacement, Rewriter
from heirlog.passes.context import Context
from heirlog.passes.loops import forms as loops
from heirlog.passes.loops import zero_trip
from heirlog.passes.loops.forms import Loop

RELATIONS = (*loops.RELATIONS, "invariant_op", "speculable", "works_on_ciphertext", "guard_breaks_lowering")


def applies(context: Context) -> bool:
    invariant = {op for _, op in context.analysis.rows("invariant_op")}
    return bool(invariant if context.named else invariant & context.analysis.members("works_on_ciphertext"))


def run(context: Context) -> None:
    moved: set[Op] = set()
    while True:
        context.analysis.need(*RELATIONS)
        with context.rewrite() as rewriter:
            hoister = _Hoister(context, rewriter)
            loops.rewrite_loops(rewriter, hoister.loops, hoister.hoist)
        moved |= hoister.moved
        # The test of a new guard may itself be invariant in an outer loop.
        if not hoister.guards:
            break
    if moved:
        context.summary.append(f"hoist: ops moved out of loops: {len(moved)}")


class _Hoister:
    def __init__(self, context: Context, rewriter: Rewriter) -> None:
        analysis, self.rewriter = context.analysis, rewriter
        self.invariant: dict[Op, set[Op]] = {}
        for loop, op in analysis.rows("invariant_op"):
            self.invariant.setdefault(loop, set()).add(op)
        self.speculable = analysis.members("speculable")
        self.wanted = None if context.named else analysis.members("works_on_ciphertext")
        self.unguardable = set() if context.named else analysis.members("guard_breaks_lowering")
        self.loops = [loop for loop in loops.find_loops(analysis) if loop.op in self.invariant]
        self.moved: set[Op] = set()
        self.guards = 0

    def hoist(self, loop: Loop) -> Replacement | None:
        """Ops under a branch stay there, and so do those under the guard of an inner loop."""
        invariant = self.invariant[loop.op]
        found = [op for region in loop.op.regions for op in region.ops if op in invariant]
        if self.wanted is not None and self.wanted.isdisjoint(found):
            return None
        before = [] if loop.counted else self.take(loop.op.regions[0], invariant)
        if loop.entered or all(op in self.speculable for op in loop.body.ops if op in invariant):
            before += self.take(loop.body, invariant)
        elif not loop.secret_control and loop.counts is None and loop.op not in self.unguardable:
            self.guards += 1
            ops, values = zero_trip.guarded(loop, self.take(loop.body, invariant))
            return Replacement([*before, *ops], values)
        return Replacement([*before, loop.op], loop.op.results) if before else None

    def take(self, block: Block, chosen: set[Op]) -> list[Op]:
        taken = [op for op in block.ops if op in chosen]
        self.rewriter.detach(taken)
        self.moved.update(taken)
        return taken
