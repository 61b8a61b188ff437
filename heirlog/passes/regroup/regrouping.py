"""`regroup`: add the terms of a sum that have the same degree and level first, and drop public zeros."""

from collections import Counter
from typing import NamedTuple

from heirlog.ir.core import LOOP_OPS
from heirlog.passes.context import Context
from heirlog.passes.loops import first_trips
from heirlog.passes.loops import forms as loops
from heirlog.passes.regroup import accumulators, sums
from heirlog.passes.regroup.accumulators import Accumulator
from heirlog.passes.regroup.sum_writer import SumWriter
from heirlog.passes.regroup.sums import Sum, Sums
from heirlog.support.limits import MAX_UNROLLED_OPS

RELATIONS = sums.RELATIONS
# Each level of a loop nest takes one round to peel and one to split.
_MAX_ROUNDS = 12


class _Waste(NamedTuple):
    reader: Sums
    sums: list[Sum]
    accumulators: list[Accumulator]


def applies(context: Context) -> bool:
    return context.remember(_find_waste) is not None


def run(context: Context) -> None:
    done: Counter[str] = Counter()
    for _ in range(_MAX_ROUNDS):
        waste = context.remember(_find_waste)
        if waste is None:
            break
        if peeled := _peel(context, waste.accumulators):
            done["trips peeled"] += peeled
        elif not _rewrite(context, waste, done):
            break
    if done := +done:
        context.summary.append("regroup: " + ", ".join(f"{what}: {count}" for what, count in sorted(done.items())))


def _find_waste(context: Context) -> _Waste | None:
    analysis, has_loops = context.analysis, not context.op_names.isdisjoint(LOOP_OPS)
    analysis.need(*RELATIONS, *context.ahead, *(first_trips.RELATIONS if has_loops else ()))
    reader, any_degrees = Sums(analysis), analysis.target.mixed_degree and not context.named
    views = loops.find_loops(analysis) if has_loops else []
    carried = [found for loop in views for found in accumulators.find(reader, loop, any_degrees)]
    taken = {op for found in carried if not found.needs_first_trip for op in found.start.ops + found.step.ops}
    candidates = (found for found in reader.maximal(taken) if reader.is_wasteful(found, any_degrees))
    wasteful = [found for found in candidates if reader.may_reorder(found.terms, found.value)]
    return _Waste(reader, wasteful, carried) if wasteful or carried else None


def _peel(context: Context, carried: list[Accumulator]) -> int:
    """A running sum of products has to start from a product, and a loop's first trip supplies one."""
    unstarted = {found.loop.op: found.loop for found in carried if found.needs_first_trip}
    return first_trips.rewrite_trips(
        context, [*unstarted.values()], first_trips.peeler(MAX_UNROLLED_OPS // _MAX_ROUNDS)
    )


def _rewrite(context: Context, waste: _Waste, done: Counter[str]) -> bool:
    """Returns whether the new sums may be regrouped further."""
    numbers = waste.reader.numbers
    ready = [found for found in waste.accumulators if not found.needs_first_trip]
    if not ready and not waste.sums:
        return False
    jobs: list[Sum | Accumulator] = [*waste.sums, *ready]
    with context.rewrite() as rewriter:
        writer = SumWriter(waste.reader, rewriter)
        for job in sorted(jobs, key=lambda job: numbers[job.value.op if isinstance(job, Sum) else job.loop.op]):
            if isinstance(job, Sum):
                writer.rewrite(job)
            else:
                accumulators.split(writer, job)
    done.update({"sums reordered": len(waste.sums), "running sums split": len(ready)})
    return bool(ready) or writer.merged_descents
