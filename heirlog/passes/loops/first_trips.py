"""Copying trips out of a loop. In a copy the counter may be a constant, which decides the branches on it."""

from collections.abc import Callable, Sequence

from heirlog.ir.core import Op
from heirlog.ir.rewriter import Replacement, Rewriter
from heirlog.passes.context import Context
from heirlog.passes.loops import forms, plaintexts
from heirlog.passes.loops.forms import Loop

RELATIONS = (*forms.RELATIONS, *plaintexts.RELATIONS)
_BRANCHES = ("scf.if", "affine.if")


def rewrite_trips(context: Context, loops: Sequence[Loop], rewrite: Callable[[Loop], Replacement | None]) -> int:
    """`rewrite_loops` for a rewrite that copies trips. It also tidies the copies."""
    if not loops:
        return 0
    old = context.analysis.facts.op_ids
    with plaintexts.rewrite(context, "a copied trip") as rewriter:
        if count := forms.rewrite_loops(rewriter, loops, rewrite):
            _fold_branches(context, rewriter, [op for op in context.analysis.facts.ops if op not in old])
    return count


def peeler(room: int) -> Callable[[Loop], Replacement | None]:
    """`peel_first` for each loop that still fits, while all its copies together have at most `room` ops."""

    def peel(loop: Loop) -> Replacement | None:
        nonlocal room
        if (size := loop.size) > room:
            return None
        room -= size
        return forms.peel_first(loop)

    return peel


def _fold_branches(context: Context, rewriter: Rewriter, new: list[Op]) -> None:
    """Replace each new branch on constants by the region that runs, and drop new constants that nothing uses."""
    branches = [op for op in new if op.name in _BRANCHES]
    if not branches:
        return
    known = context.analysis.facts.constants
    # Outer ones first, so that each is replaced in the block where it ends up.
    while decided := {op: taken for op in branches if (taken := known.test(op)) is not None}:
        inner = {op for op in decided if not decided.keys().isdisjoint(op.ancestors())}
        for op in [op for op in decided if op not in inner]:
            ops = op.regions[0 if decided[op] else 1].ops
            rewriter.replace(op, ops[:-1], ops[-1].operands if ops else [])
        rewriter.commit()
        branches = [op for op in context.module.walk() if op in inner]
    rewriter.erase_if_unused(op for op in new if op.results and not op.regions and None not in known.read(op.results))
