"""Replacing each linear region by its cheapest evaluation."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from typing import NamedTuple

from heirlog.ir.core import Block, Op, Value
from heirlog.ir.faults import FAULTS
from heirlog.ir.kernels import ROTATING_OPS, LinearMap
from heirlog.ir.rewriter import Rewriter
from heirlog.passes.linear.graph import Graph, PlannedOp, Pricer, below
from heirlog.passes.linear.reading import Publics, Reader, Unreadable
from heirlog.passes.linear.regions import Region, readers_in, regions_of
from heirlog.passes.linear.search import Search
from heirlog.passes.linear.setting import Setting, erase_unused_publics
from heirlog.passes.linear.weights import Weights
from heirlog.passes.linear.writing import Writer

_MOVES = ("tensor.extract_slice", "tensor.insert_slice")
# The costs are measured to some per cent, and a loop that stays is less code to compile.
_LEAST_GAIN, _LEAST_GAIN_TO_UNROLL = 0.02, 0.1
Cut = Callable[[str, frozenset[Op]], dict[Block, list[Region]]]


class Change(NamedTuple):
    region: Region
    written: PlannedOp
    chosen: PlannedOp


def rewrite(setting: Setting, rewriter: Rewriter, key_price: float) -> list[Change]:
    """Gives the regions that were replaced."""
    setting.context.analysis.need("linear_op", perhaps=setting.depth_relations)
    linear: set[Op] = setting.context.analysis.members("linear_op")
    # A kernel is opened only where another can be written, or where its keys have to go.
    opens = setting.context.emission.kernels or key_price
    kernels = [] if opens else [op for op in linear if op.name == LinearMap.OP]
    closed = {outer for op in kernels for outer in (op, *op.ancestors())}
    changes, reader = list[Change](), Reader(setting.context.analysis, setting.known)
    readable = {op for op in linear if setting.can_read(op) and op not in closed}

    @cache
    def regions(type: str, left_out: frozenset[Op]) -> dict[Block, list[Region]]:
        """One question to the engine serves every block that leaves nothing out."""
        fitting = (op for op in readable - left_out if _suits_any_type(op) or op.results[0].type == type)
        return regions_of(setting.context.analysis, list(fitting))

    pending = [function.regions[0] for function in setting.context.module.functions()]
    while pending:
        block, read = pending.pop(), set[Op]()
        for type in dict.fromkeys(value.type for op in block.ops if op in readable for value in op.results):
            if setting.can_hold(type):
                maps = _Maps(setting, reader, block, type, key_price)
                changes += maps.rewrite(rewriter, regions, frozenset(filter(_suits_any_type, read)))
                read |= maps.read
        pending += [region for op in block.ops if op not in read for region in op.regions]
    return changes


class _Maps:
    """The regions of one block whose results have one type. `read` are the ops that they hold."""

    def __init__(self, setting: Setting, reader: Reader, block: Block, type: str, key_price: float) -> None:
        self._setting, self._reader, self._block, context = setting, reader, block, setting.context
        self._graph = Graph(Weights(type), setting.managed)
        self._pricer = Pricer(setting.prices, self._graph.weights.slots, context.emission.fuses, key_price)
        self._publics = Publics(context.module, self._graph.weights, setting.known)
        self._readers = readers_in(block)
        self._periods: dict[PlannedOp, int] = {}
        self._shared: dict[PlannedOp, Value] = {}
        self._enclosed: set[Op] = set()  # ops that go if their region is replaced
        self.read: set[Op] = set()

    def _source(self, value: Value) -> PlannedOp:
        """A rotation that several regions read is seen as one of its source, which each can use or do without."""
        op, setting = value.op, self._setting
        inner = op.operands[0].op if self._is_plain_rotation(op) else None
        if inner and inner.name != "tensor_ext.rotate" and inner not in self._enclosed:
            node = self._graph.rotate(self._source(op.operands[0]), int(setting.known.read(op.operands)[1] or 0))
            if node.kind == "rotate":
                self._shared.setdefault(node, value)
            return node
        node = self._graph.source(value, setting.level(value))
        self._periods[node] = setting.period(value)
        return node

    def _is_plain_rotation(self, op: Op) -> bool:
        return op.name == "tensor_ext.rotate" and op.block is self._block and self._setting.can_read(op)

    def _regions(self, cut: Cut, left_out: frozenset[Op]) -> dict[Region, PlannedOp]:
        """Where a region cannot be read, its loops and moves are left out, and the rest is tried without them."""
        read, type = self._reader.region, self._graph.weights.type
        for last in (False, True):
            found, failed = {}, set[Op]()
            regions = cut(type, left_out)[self._block]
            self._enclosed = {op for region in regions for op in region.ops[:-1]}
            for region in regions:
                if region.result.type == type and self._is_promising(region):
                    failed.update(region.ops)
                    with suppress(Unreadable, *FAULTS):
                        found[region] = read(region.ops, region.result, self._graph, self._publics, self._source)
                        failed.difference_update(region.ops)
            if last or not (blamed := set(filter(_suits_any_type, failed))):
                break
            left_out |= blamed
        self.read = {op for region in found for op in region.ops}
        return found

    def _is_promising(self, region: Region) -> bool:
        """A plain sum has nothing to gain, and a lone rotation that others read is theirs to keep or not."""
        names = {inner.name for op in region.ops for inner in op.walk()}
        if len(region.ops) == 1 and self._is_plain_rotation(region.ops[0]):
            return region.ops[0].operands[0].op.name == "tensor_ext.rotate"
        rotates = not names.isdisjoint(ROTATING_OPS) or any(
            value.op.name == "tensor_ext.rotate" for op in region.ops for value in op.operands
        )
        return rotates or (self._setting.folds and not region.ops[-1].regions and any("mul" in name for name in names))

    def rewrite(self, rewriter: Rewriter, cut: Cut, left_out: frozenset[Op]) -> list[Change]:
        regions = self._regions(cut, left_out)
        used = {region: [node for node in below([root]) if node in self._shared] for region, root in regions.items()}
        users = Counter(node for nodes in used.values() for node in nodes)
        pinned = {node for node, value in self._shared.items() if not self.read.issuperset(self._readers[value])}
        # First as if all that read a rotation will do without it. If they do not, each must pay its way alone.
        for hopeful in (True, False):
            self._pricer.shares = {n: 1 / users[n] if hopeful and n not in pinned else 0 for n in users}
            changes = list(self._choose(regions))
            self._pricer.shares = dict.fromkeys(pinned, 0)
            chosen = regions | {change.region: change.chosen for change in changes}
            deeper = any(change.chosen.level > change.written.level for change in changes)
            if not users or deeper or self._pricer.time(*chosen.values()) <= self._pricer.time(*regions.values()):
                break
        self._write(rewriter, changes)
        return changes

    def _choose(self, regions: dict[Region, PlannedOp]) -> Iterator[Change]:
        setting, pricer = self._setting, self._pricer
        for region, written in regions.items():
            level_price = setting.level_price(region.result)
            search = Search(self._graph, pricer, setting.context.emission.kernels, self._periods, level_price)
            chosen, rolled = search.cheapest(written), any(op.regions for op in region.ops)
            gain = (_LEAST_GAIN_TO_UNROLL if rolled else _LEAST_GAIN) * search.time(written)
            # To limit its keys, a loop's rotations must be written out.
            if search.score(chosen) < search.score(written) - gain or (rolled and pricer.key_price):
                setting.context.traded_time_for_levels |= search.traded
                pricer.shares = {**{n: 0.0 for n in below([chosen]) if _turns_source(n)}, **pricer.shares}
                yield Change(region, written, chosen)

    def _write(self, rewriter: Rewriter, changes: list[Change]) -> None:
        position = {op: index for index, op in enumerate(self._block.ops)}
        earlier: dict[PlannedOp, Value] = {}
        for region, _, chosen in changes:
            last = region.ops[-1]
            made = {node: value for node, value in self._shared.items() if position[value.op] < position[last]}
            writer = Writer(self._graph.weights, made | earlier, self._setting.marks, last.offset)
            value = writer.node(chosen)
            earlier |= {node: made for node, made in writer.made.items() if _turns_source(node)}
            for op in writer.ops:
                rewriter.insert_before(last, op)
            if writer.ops and value is writer.ops[-1].results[0]:
                value.name = region.result.name.partition("#")[0]
            rewriter.replace_uses(region.result, value)
            for op in region.ops:
                rewriter.erase(op)
            erase_unused_publics(rewriter, region.ops, self._setting.secret)
        rewriter.erase_if_unused(value.op for value in self._shared.values() if changes)
        erase_unused_publics(rewriter, [value.op for value in self._shared.values() if changes], self._setting.secret)


def _suits_any_type(op: Op) -> bool:
    return bool(op.regions) or op.name in _MOVES


def _turns_source(node: PlannedOp) -> bool:
    return node.kind == "rotate" and node.operands[0].kind == "source"
