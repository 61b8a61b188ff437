"""The `unroll` pass: replace loops by their trips, or put `--unroll-factor` trips in each body."""

from collections.abc import Callable, Sequence

from heirlog.ir.core import LOOP_OPS, Module, Op, Value
from heirlog.ir.evaluator import KnownNumbers, trip_count
from heirlog.ir.rewriter import Replacement, Rewriter
from heirlog.ir.symbols import is_client_helper
from heirlog.passes.context import Context
from heirlog.passes.loops import first_trips
from heirlog.passes.loops import forms as loops
from heirlog.passes.loops.bounds import Bound, Emitter, MapBound, Number, is_combined
from heirlog.passes.loops.forms import Loop
from heirlog.support.errors import HeirlogError
from heirlog.support.limits import MAX_UNROLLED_OPS

RELATIONS = first_trips.RELATIONS
_PAIR = "affine_map<(d0, d1) -> (d0, d1)>"
Count = Callable[[Emitter, Value, int], Number]
"""The old counter for one copy of the body, from the new counter and the number of the copy."""


def run(context: Context) -> None:
    factor = context.options.unroll_factor
    if factor is not None and factor < 1:
        raise HeirlogError("--unroll-factor must be at least 1")
    if factor == 1:
        return
    unroller, total = _Unroller(), 0
    while not context.op_names.isdisjoint(LOOP_OPS):
        context.analysis.need(*RELATIONS)
        unroller.refusals.clear()
        found = [loop for loop in loops.find_loops(context.analysis) if not _in_client_helper(context.module, loop.op)]
        count = first_trips.rewrite_trips(context, found, lambda loop: unroller.unroll(loop, factor))
        total += count
        # Unrolling a loop fully may give the loops inside it constant bounds.
        if factor or not count:
            break
    for loop, reason in unroller.refusals:
        context.warn(loop.op, f"this {loop.op.name} is not unrolled: {reason}")
    if total:
        context.summary.append(f"unroll: loops unrolled{f' by {factor}' if factor else ''}: {total}")


def unroll_while_loops(module: Module) -> bool:
    """HEIR lowers no `scf.while`, so those that count are written out. Says if there was any."""
    found = [op for op in module.walk() if op.name == "scf.while"]
    known, unroller = KnownNumbers.constants(module) if found else KnownNumbers(module), _Unroller()
    views = [Loop(op, entered=False, secret_control=False, known=(0, known.trips(op), 1)) for op in found]
    return loops.rewrite_loops(Rewriter(module), views, lambda loop: unroller.unroll(loop, None)) > 0


def _in_client_helper(module: Module, op: Op) -> bool:
    """HEIR's packing and encryption helpers have long cleartext loops, which would only use up the limit."""
    return any(outer.name == "func.func" and is_client_helper(module, outer) for outer in op.ancestors())


class _Unroller:
    def __init__(self) -> None:
        self.budget = MAX_UNROLLED_OPS
        self.refusals: list[tuple[Loop, str]] = []

    def unroll(self, loop: Loop, factor: int | None) -> Replacement | None:
        if reason := obstacle(loop, factor):
            self.refusals.append((loop, reason))
            return None
        if loop.counts is None:
            copies = (factor or 0) + 1
        else:
            trips = trip_count(loop.counts)
            copies = trips if factor is None or trips < 2 * factor else factor + trips % factor
        growth = (copies - 1) * max(loop.size, 1)
        if growth > self.budget:
            self.refusals.append((loop, f"unrolling adds at most {MAX_UNROLLED_OPS} ops to a file"))
            return None
        self.budget -= max(growth, 0)
        if factor is None or (loop.counts is not None and copies == trip_count(loop.counts)):
            return loops.unroll_fully(loop)
        return unroll_computed(loop, factor) if loop.counts is None else unroll_constant(loop, loop.counts, factor)


def obstacle(loop: Loop, factor: int | None) -> str:
    if not loop.counted and (factor or loop.counts is None):
        return "it has no counter" if loop.counts is None else "it can only be unrolled fully"
    if loop.secret_control:
        return "a secret decides how often it runs"
    if factor is None:
        return "its bounds are not constants; use --unroll-factor" if loop.counts is None else ""
    if loop.counts is not None and trip_count(loop.counts) < 2 * factor:
        return ""
    if not loop.emitter().fits(4 * factor * (loop.known[2] or 1)):
        return f"{factor} steps are too large a stride for {loop.counter.type}"
    if any(map(is_combined, loop.bounds[:2])) and loops.must_stay_affine(loop):
        return "it has a minimum or maximum as a bound, and affine ops use its counter"
    return ""


def _main_loop(
    emit: Emitter, loop: Loop, bounds: tuple[Bound, Bound, Number], name: str, factor: int, count: Count
) -> Sequence[Value]:
    """Emit a loop whose body is `factor` trips of `loop`."""
    main = loops.copy_loop(emit, loop, bounds, loop.inits, name)
    body, inner = main.regions[0], loop.emitter()
    counter, *carried = body.args
    terminator = body.ops[-1]
    terminator.operands = [*loops.copy_trips(inner, loop, range(factor), carried, lambda k: count(inner, counter, k))]
    body.set_ops([*inner.ops, terminator])
    return main.results


def _stepping(name: str, step: int) -> Count:
    def count(emit: Emitter, counter: Value, copy: int) -> Number:
        if name == "affine.for" and copy:
            return emit.apply("{} + {}", counter, copy * step)
        return emit.arith("addi", counter, copy * step)

    return count


def unroll_constant(loop: Loop, counts: range, factor: int) -> Replacement:
    """The trips that are left over follow the loop, unrolled."""
    emit, name = loop.emitter(), loop.op.name
    left = counts[trip_count(counts) // factor * factor :]
    bounds = counts.start, left[0] if left else counts.stop, counts.step * factor
    values = _main_loop(emit, loop, bounds, name, factor, _stepping(name, counts.step))
    return Replacement(emit.ops, loops.copy_trips(emit, loop, left, values))


def _span_modulo(emit: Emitter, loop: Loop, first: Number, last: Number, stride: int) -> Number:
    """`(last - first) mod stride`, with no overflow. HEIR's backends have only the signed remainder."""
    if loop.unsigned or (isinstance(first, int) and first >= 0):
        return emit.arith("remui" if loop.unsigned else "remsi", emit.arith("subi", last, first), stride)
    difference = emit.arith("subi", emit.arith("remsi", last, stride), emit.arith("remsi", first, stride))
    return emit.arith("remsi", emit.arith("addi", difference, 2 * stride), stride)


def unroll_computed(loop: Loop, factor: int) -> Replacement:
    """A second loop runs the trips that are left over. HEIR lowers such a pair only as `scf.for`."""
    emit, (lower, upper, step) = loop.emitter(), loop.bounds
    name = "affine.for" if loops.must_stay_affine(loop) else "scf.for"
    first, last = emit.number(lower), emit.number(upper)
    if name == "affine.for" and isinstance(step, int):
        split = emit.apply("{0} + (({1} - {0}) floordiv {2}) * {2}", first, last, step * factor)
        # The split of an empty loop lies below its lower bound, or anywhere if it has wrapped round.
        stop = MapBound(_PAIR, [emit.value(last), split], "affine.min")
        values = _main_loop(emit, loop, (lower, stop, step * factor), name, factor, _stepping(name, step))
        resume = MapBound(_PAIR, [emit.value(first), split], "affine.max")
        return Replacement(emit.ops, loops.copy_loop(emit, loop, (resume, upper, step), values, name).results)

    top = emit.arith("maxui" if loop.unsigned else "maxsi", first, last)
    stride = emit.arith("muli", step, factor)
    if isinstance(step, int):
        end = emit.arith("subi", top, _span_modulo(emit, loop, first, top, step * factor))
        values = _main_loop(emit, loop, (first, end, stride), name, factor, _stepping(name, step))
    else:
        # The stride may wrap round, which suits a factor but not a step, so this loop counts groups of trips.
        groups = emit.arith("divui", emit.arith("divui", emit.arith("subi", top, first), step), factor)
        end = emit.arith("addi", first, emit.arith("muli", groups, stride))

        def count(inner: Emitter, group: Value, copy: int) -> Number:
            trip = inner.arith("addi", inner.arith("muli", group, factor), copy)
            return inner.arith("addi", first, inner.arith("muli", trip, step))

        values = _main_loop(emit, loop, (0, groups, 1), name, factor, count)
    return Replacement(emit.ops, loops.copy_loop(emit, loop, (end, last, step), values, name).results)
