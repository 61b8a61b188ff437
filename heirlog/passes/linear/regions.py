"""Cutting a block's linear ops into regions, each of which has one result that anything else reads."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field

from heirlog.ir.core import Block, Op, Value


@dataclass(eq=False)
class Region:
    """`ops` are in order, and the last gives `result`."""

    result: Value
    ops: list[Op] = field(default_factory=list)


def readers_in(block: Block) -> dict[Value, list[Op]]:
    """For each value, the ops of this block that read it, themselves or by an op inside them."""
    readers: dict[Value, list[Op]] = defaultdict(list)
    for op in block.ops:
        for inner in op.walk() if op.regions else (op,):
            for value in inner.operands:
                readers[value].append(op)
    return readers


def regions_of(block: Block, linear: Collection[Op], readers: dict[Value, list[Op]]) -> list[Region]:
    """An op joins a region if all that read it are in that region."""
    homes: dict[Op, Region] = {}
    regions = []
    for op in filter(linear.__contains__, reversed(block.ops)):
        used = [value for value in op.results if readers.get(value)]
        found = {homes.get(reader) for value in used for reader in readers[value]}
        home = found.pop() if len(found) == 1 else None
        if home is None and len(used) == 1 and op.name != "tensor.insert_slice":
            regions.append(home := Region(used[0]))
        if home:
            homes[op] = home
            home.ops.append(op)
    for region in regions:
        region.ops.reverse()
    return regions[::-1]
