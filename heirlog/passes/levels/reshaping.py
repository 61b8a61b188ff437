"""Loops that use up levels: unrolled whole where there are no bootstraps, and otherwise given their best shape."""

from dataclasses import replace
from typing import Any

from heirlog.analysis.executions import ASSUMED_TRIPS
from heirlog.ir.core import Op
from heirlog.ir.evaluator import trip_count
from heirlog.ir.rewriter import Replacement
from heirlog.passes.context import Context
from heirlog.passes.levels.graph import LevelGraph
from heirlog.passes.loops import first_trips, unroll
from heirlog.passes.loops import forms as loops
from heirlog.solvers.loop_shapes import Carried, LoopGraph, Shape, best_shape
from heirlog.support.limits import MAX_DEPTH, MAX_UNROLLED_OPS

_MOST_TRIPS_TO_SHOW_BOUNDS = 32


def consuming_loops(context: Context) -> list[loops.Loop]:
    consuming = context.analysis.members("level_consuming_loop")
    if not consuming:
        return []
    context.analysis.need(*first_trips.RELATIONS)
    return [loop for loop in loops.find_loops(context.analysis) if loop.op in consuming]


def unroll_whole(context: Context, views: list[loops.Loop], help: str) -> int:
    """Unroll those with known bounds. That may make the bounds of the loops inside them known."""
    room = MAX_UNROLLED_OPS

    def whole(loop: loops.Loop) -> Replacement | None:
        nonlocal room
        trips = trip_count(loop.counts or range(0))
        room -= trips * loop.size
        if trips > MAX_DEPTH or room < 0:
            cause = f"this loop uses up levels, and unrolled it passes {MAX_DEPTH} trips or {MAX_UNROLLED_OPS} ops"
            raise context.module.error(loop.op, cause, help)
        return loops.unroll_fully(loop)

    if count := first_trips.rewrite_trips(context, views, whole):
        return count
    cause = f"each trip of this {views[0].op.name} uses up levels, and the number of trips is not known"
    raise context.module.error(views[0].op, cause, help)


def bounding_inner_loops(views: list[loops.Loop]) -> list[loops.Loop]:
    """The short loops whose trips set the bounds of others. Unrolled, they show how deep the program really is.

    So do those with no trip, whose bootstraps would never run, and would still need their ring and keys.
    """
    unknown = [loop.op for loop in views if loop.counted and loop.counts is None]
    bounds = {bound.block.parent for op in unknown for bound in op.operands[: len(op.operands) - len(op.results)]}
    short = (loop for loop in views if loop.counts and trip_count(loop.counts) <= _MOST_TRIPS_TO_SHOW_BOUNDS)
    return [loop for loop in short if loop.op in bounds] or [loop for loop in views if loop.counts == range(0)]


def reshape(context: Context, loop: loops.Loop, top: int, refreshed: int, deadline: float) -> dict[str, Any] | None:
    """Peel and unroll one loop as far as saves bootstraps. Gives what was done, for the report."""
    graph = LevelGraph(context)
    described = _loop_graph(context, graph, loop)
    if described is None:
        return None
    shape = best_shape(graph.problem(top, refreshed), described, deadline)
    whole = described.counted and shape.peeled == described.trips
    if shape != Shape() and not first_trips.rewrite_trips(
        context, [loop], lambda view: _shaped(view, shape, described.trips)
    ):
        return None
    line = context.module.position(loop.op).line
    return {"line": line, "rolled": not whole, "peeled": shape.peeled, "unroll_factor": shape.factor}


def _loop_graph(context: Context, graph: LevelGraph, loop: loops.Loop) -> LoopGraph | None:
    """None for a loop whose shape cannot be changed."""
    if not loop.counted or loop.secret_control or (loop.counts is None and unroll.obstacle(loop, 2)):
        return None
    ends = zip(loop.inits, loop.carried, loop.body.ops[-1].operands, loop.op.results, strict=True)
    secret = [[graph.numbers.get(value, -1) for value in values] for values in ends if values[1] in graph.numbers]
    if any(-1 in numbers for numbers in secret):
        return None
    trips = context.options.assumed_trips if loop.counts is None else trip_count(loop.counts)
    carried = [Carried(*numbers) for numbers in secret]
    return LoopGraph(graph.spans[loop.op], carried, trips, loop.counts is not None) if trips else None


def _shaped(loop: loops.Loop, shape: Shape, trips: int) -> Replacement | None:
    if loop.counts is None:
        if unroll.obstacle(loop, shape.factor):
            return None
        split = unroll.unroll_computed(loop, shape.factor)
        for part, share in zip((op for op in split.ops if op.regions), divmod(trips, shape.factor), strict=True):
            part.attrs = {**part.attrs, ASSUMED_TRIPS: f"{max(share, 1)} : i64"}
        return split
    emit, rest = loop.emitter(), loop.counts[shape.peeled :]
    values = loops.copy_trips(emit, loop, loop.counts[: shape.peeled], loop.inits)
    if not rest:
        return Replacement(emit.ops, values)
    if unroll.obstacle(loop, shape.factor):
        return None
    later: Op = loops.copy_loop(loop.emitter(), loop, (rest.start, rest.stop, rest.step), values, loop.op.name)
    ops, results = unroll.unroll_constant(replace(loop, op=later), rest, shape.factor)
    return Replacement([*emit.ops, *ops], results)
