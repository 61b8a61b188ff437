"""The regions of rules/linear_regions.dl, as lists of ops."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field

from heirlog.analysis.relations import Analysis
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


def regions_of(analysis: Analysis, linear: Collection[Op]) -> dict[Block, list[Region]]:
    """In the order of their results."""
    rows = analysis.assuming(map_op=sorted((analysis.facts.op_ids[op],) for op in linear)).rows("linear_region")
    regions = {result: Region(result) for op, result in rows if result.op is op}
    blocks: dict[Block, list[Region]] = defaultdict(list)
    for op, result in rows:
        regions[result].ops.append(op)
    for result, region in regions.items():
        blocks[result.block].append(region)
    return blocks
