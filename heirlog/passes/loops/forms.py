"""A read-only view of a loop, and the rewrites that several passes build on it.

A pass chooses among `find_loops` and hands them to `rewrite_loops` with a rewrite, such as `unroll_fully`.
Views stay valid while `rewrite_loops` runs, and are out of date after it.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby

from heirlog.analysis.relations import Analysis
from heirlog.ir import annotations, attributes
from heirlog.ir.affine import parse_affine
from heirlog.ir.core import LOOP_OPS, NO_ATTRIBUTES, Block, Module, Op, Value
from heirlog.ir.rewriter import Replacement, Rewriter
from heirlog.passes.loops.bounds import Bound, Emitter, MapBound, Number, as_map, is_combined
from heirlog.support.limits import MAX_NESTING

RELATIONS = ("secret", "secret_control", "always_entered")
"""What `find_loops` reads. Name them in a pass's own `analysis.need`, to run the engine once."""


@dataclass(frozen=True)
class Loop:
    """An `scf.for`, `affine.for` or `scf.while`. `entered` says that its body is known to run at least once.

    `known` holds the lower bound, upper bound and step where they are constants, and `maps` the bounds of an
    `affine.for` without their operands, which are read from the op since a rewrite may replace them.
    """

    op: Op
    entered: bool
    secret_control: bool
    known: tuple[int | None, ...] = (None, None, None)
    maps: tuple[tuple[str, int, str], ...] = ()

    @property
    def counted(self) -> bool:
        return self.op.name != "scf.while"

    @property
    def unsigned(self) -> bool:
        return "unsignedCmp" in self.op.props

    @property
    def body(self) -> Block:
        """The region that ends a trip: for a while loop, the one after the condition."""
        return self.op.regions[-1]

    @property
    def size(self) -> int:
        """The ops that one copy of a trip makes."""
        return sum(map(count_ops, self.op.regions))

    @property
    def counter(self) -> Value:
        return self.body.args[0]

    @property
    def carried(self) -> list[Value]:
        return self.op.regions[0].args[self.counted :]

    @property
    def inits(self) -> list[Value]:
        return self.op.operands[len(self.op.operands) - len(self.carried) :]

    @property
    def written_bounds(self) -> tuple[Bound, Bound]:
        """The lower and upper bound of a counted loop as its op has them, which is how a guard is recognised."""
        operands = self.op.operands
        if not self.maps:
            return operands[0], operands[1]
        (lower, split, high), (upper, count, low) = self.maps
        first, last, _ = self.known
        return (
            MapBound(lower, operands[:split], high) if first is None or split or high != "affine.apply" else first,
            MapBound(upper, operands[split:][:count], low) if last is None or count or low != "affine.apply" else last,
        )

    @property
    def bounds(self) -> tuple[Bound, Bound, Number]:
        """The lower bound, upper bound and step of a counted loop, as numbers where they are known."""
        (lower, upper), (first, last, step) = self.written_bounds, self.known
        return lower if first is None else first, upper if last is None else last, step or self.op.operands[2]

    @property
    def counts(self) -> range | None:
        """The values of the counter, where the bounds are constants. A while loop that counts has its trips from 0."""
        lower, upper, step = self.known
        return None if lower is None or upper is None or step is None else range(lower, upper, step)

    def emitter(self) -> Emitter:
        return Emitter(self.counter.type if self.counted else "index", self.op.offset)


def find_loops(analysis: Analysis) -> list[Loop]:
    """Every loop, in source order."""
    analysis.need(*RELATIONS)
    entered = analysis.members("always_entered")
    secret = analysis.members("secret_control")
    loops = []
    for op in analysis.facts.ops:
        if op.name in LOOP_OPS:
            loop = Loop(op, op in entered, op in secret)
            if loop.counted:
                maps = _bound_maps(analysis.module, op) if op.name == "affine.for" else ()
                loop = replace(loop, known=analysis.facts.constants.bounds(op), maps=maps)
            else:
                loop = replace(loop, known=(0, analysis.facts.constants.trips(op), 1))
            loops.append(replace(loop, entered=True) if loop.counts else loop)
    return loops


def _bound_maps(module: Module, op: Op) -> tuple[tuple[str, int, str], ...]:
    names = ("lowerBoundMap", "upperBoundMap")
    parsed = [parse_affine(module.resolve(op.props[name])) for name in names]
    return tuple(
        (op.props[name], each.dimensions + each.symbols, "affine.apply" if len(each.expressions) == 1 else combiner)
        for name, each, combiner in zip(names, parsed, ("affine.max", "affine.min"), strict=True)
    )


def rewrite_loops(rewriter: Rewriter, loops: Iterable[Loop], rewrite: Callable[[Loop], Replacement | None]) -> int:
    """Replace each loop, inner ones first, unless `rewrite` declines. Commits, and returns how many were replaced.

    A loop stays as it is where a guard around it would nest regions deeper than the reader accepts.
    """
    views = {loop.op: loop for loop in loops}
    heights = dict.fromkeys(views, 0)
    for op in views:
        for height, outer in enumerate(filter(views.__contains__, op.ancestors()), 1):
            heights[outer] = max(heights[outer], height)
    count = 0
    for _, ops in groupby(sorted(views, key=heights.__getitem__), heights.__getitem__):
        for op in ops:
            if fits_nested(op, op.regions) and rewriter.rebuild(op, partial(rewrite, views[op])):
                count += 1
        rewriter.commit()
    return count


def fits_nested(op: Op, blocks: Iterable[Block]) -> bool:
    """Whether the reader would accept these blocks two regions below where `op` stands."""

    def height(block: Block) -> int:
        return 1 + max((height(region) for inner in block.ops for region in inner.regions), default=0)

    return sum(1 for _ in op.ancestors()) + max(map(height, blocks)) <= MAX_NESTING


def copy_block(block: Block, arguments: Sequence[Value]) -> Replacement:
    """The ops of `block` for these arguments, and the operands of its terminator."""
    mapping = dict(zip(block.args, arguments, strict=True))
    ops = [op.clone(mapping) for op in block.ops[:-1]]
    return Replacement(ops, [mapping.get(value, value) for value in block.ops[-1].operands])


def inline(emit: Emitter, block: Block, arguments: Sequence[Value]) -> list[Value]:
    ops, values = copy_block(block, arguments)
    emit.ops += ops
    return list(values)


def reads_counter(loop: Loop, dialect: str = "") -> bool:
    """Whether any op, or any op whose name starts with `dialect`, uses the counter."""
    return any(loop.counter in op.operands and op.name.startswith(dialect) for op in loop.body.walk())


def copy_trips(
    emit: Emitter, loop: Loop, trips: Iterable[int], values: Sequence[Value], count: Callable[[int], Number] = int
) -> Sequence[Value]:
    """Emit trips in a row, starting from these carried values. `count` gives the counter of each, if it is read."""
    used = reads_counter(loop)
    for trip in trips:
        values = inline(emit, loop.body, [emit.value(count(trip)) if used else loop.counter, *values])
    return values


def copy_loop(emit: Emitter, loop: Loop, bounds: tuple[Bound, Bound, Number], inits: Sequence[Value], name: str) -> Op:
    """Emit a copy of a counted loop with other bounds and inits, as the op `name`."""
    copy = loop.op.clone({})
    if name == "scf.for":
        controls = [emit.value(bound) for bound in bounds]
        copy.props = {"unsignedCmp": ""} if loop.unsigned else NO_ATTRIBUTES
        copy.name, copy.regions[0].ops[-1].name = name, "scf.yield"
    else:
        lower, upper = as_map(bounds[0]), as_map(bounds[1])
        controls = lower.operands + upper.operands
        segments = attributes.format_integers([len(lower.operands), len(upper.operands), len(inits)], "i32")
        maps = {"lowerBoundMap": lower.map, "upperBoundMap": upper.map}
        copy.props = {**maps, "step": f"{bounds[2]} : index", "operandSegmentSizes": segments}
    copy.operands = [*controls, *inits]
    slots = annotations.slots(loop.op, "arg")[len(loop.op.operands) - len(inits) :]
    annotations.set_slots(copy, "arg", [*[NO_ATTRIBUTES] * len(controls), *slots])
    emit.ops.append(copy)
    return copy


def must_stay_affine(loop: Loop) -> bool:
    """Whether affine ops use the counter, which they could not do with that of an `scf.for`."""
    return loop.op.name == "affine.for" and reads_counter(loop, "affine.")


def guard(emit: Emitter, loop: Loop, test: Value, taken: Replacement, otherwise: Sequence[Value]) -> Replacement:
    """Emit an `scf.if` whose results stand for the loop's: those of `taken` if `test` holds."""
    branch = emit.op("scf.if", [test], [value.type for value in otherwise])
    branch.loc = loop.op.loc
    branch.add_region().set_ops([*taken.ops, Op("scf.yield", taken.values, offset=branch.offset)])
    branch.add_region().set_ops([Op("scf.yield", otherwise, offset=branch.offset)] if otherwise else [])
    for old, new in zip(loop.op.results, branch.results, strict=True):
        new.name = old.name
    return Replacement(emit.ops, branch.results)


def guard_counted(loop: Loop, taken: Replacement) -> Replacement:
    """`taken` if the counted loop has a trip, and its inits otherwise."""
    emit = loop.emitter()
    return guard(emit, loop, emit.less(*loop.written_bounds, loop.unsigned), taken, loop.inits)


def count_ops(block: Block) -> int:
    """The ops that one copy of `block` makes."""
    return sum(1 for _ in block.walk()) - 1


def unroll_fully(loop: Loop) -> Replacement | None:
    """Every trip in a row; None if the bounds are not constants. The caller limits the size: see `Loop.size`."""
    if loop.counts is None:
        return None
    emit = loop.emitter()
    if loop.counted:
        return Replacement(emit.ops, copy_trips(emit, loop, loop.counts, loop.inits))
    _, *values = inline(emit, loop.op.regions[0], loop.inits)
    for _ in loop.counts:
        values = inline(emit, loop.op.regions[0], inline(emit, loop.body, values))[1:]
    return Replacement(emit.ops, values)


def peel_first(loop: Loop) -> Replacement | None:
    """The first trip and then a loop over the others, under a guard if there may be no trip.

    None for an empty loop, for one that a secret controls, and where affine ops could not use the new counter.
    A carried value that starts public is public in the copy: `first_trips.rewrite_trips` corrects its management.
    """
    if loop.secret_control or (loop.counts is not None and not loop.counts):
        return None
    inner = loop.emitter()
    if not loop.counted:
        outer = loop.emitter()
        test, *passed = inline(outer, loop.op.regions[0], loop.inits)
        rest = loop.op.clone({})
        rest.operands = inline(inner, loop.body, passed)
        return guard(outer, loop, test, Replacement([*inner.ops, rest], rest.results), passed)

    lower, upper, step = loop.bounds
    if is_combined(lower) and must_stay_affine(loop):
        return None
    name = "scf.for" if is_combined(lower) else loop.op.name
    first = inner.number(lower)
    values = copy_trips(inner, loop, [0], loop.inits, lambda _: first)
    if loop.counts is None or loop.counts[1:]:
        values = copy_loop(inner, loop, (_second_count(inner, loop, first, name), upper, step), values, name).results
    if loop.entered:
        return Replacement(inner.ops, values)
    return guard_counted(loop, Replacement(inner.ops, values))


def _second_count(emit: Emitter, loop: Loop, first: Number, name: str) -> Number:
    """Where the second trip starts, given that there is a first. It saturates where it would wrap round."""
    step = loop.bounds[2]
    if isinstance(first, int) and isinstance(step, int) and (first < 0 or emit.fits(first + step)):
        return first + step
    if name == "affine.for":
        return emit.apply("{} + {}", first, step)
    if step != 1:
        top = -1 if loop.unsigned else emit.largest
        first = emit.arith("minui" if loop.unsigned else "minsi", first, emit.arith("subi", top, step))
    return emit.arith("addi", first, step)
