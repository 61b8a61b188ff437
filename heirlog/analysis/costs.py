"""What a program executes, and how long the target says that takes."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from heirlog.analysis.executions import RELATIONS as EXECUTION_RELATIONS
from heirlog.analysis.executions import Count, Executions
from heirlog.analysis.relations import Analysis
from heirlog.ir.core import Block, Op, Value
from heirlog.targets import Target

RELATIONS = ("ciphertext_op", "level")
COUNTING = ("ciphertext_op", *EXECUTION_RELATIONS)
"""All that it takes to count what a program executes, if its time is of no interest."""
ASSUMED_LEVEL = 1
COUNTED = {
    "mul": "products",
    "mul_plain": "plain_products",
    "add": "additions",
    "sub": "additions",
    "add_plain": "additions",
    "relinearize": "relinearizations",
    "modreduce": "modreduces",
    "rotate": "rotations",
    "bootstrap": "bootstraps",
    "kernel": "kernels",
}
"""The key under which reports count the ops of each role."""


Work = tuple[str, Block, int, int]
"""An op as its cost sees it: its role, its block, and the level and the highest degree of its operands."""


class Tally(NamedTuple):
    """Ciphertext ops executed, by the keys of `COUNTED`. The time leaves out bootstraps and kernels."""

    counts: dict[str, Count]
    microseconds: Count


def level_of(op: Op, role: str, levels: Mapping[Value, int]) -> int:
    """The level at which an op is priced."""
    if not levels or not op.results:
        return ASSUMED_LEVEL
    return levels.get(op.operands[0] if role == "modreduce" else op.results[0], ASSUMED_LEVEL)


def total(work: Iterable[Work], executions: Executions, target: Target) -> Tally:
    counts: dict[str, Count] = dict.fromkeys(COUNTED.values(), 0)
    microseconds: Count = 0
    for (role, block, level, degree), ops in Counter(work).items():
        runs = ops * executions.blocks.get(block, 0)
        microseconds += runs * target.cost(role, level, degree)
        if role in COUNTED:
            counts[COUNTED[role]] += runs
    return Tally(counts, microseconds)


def untimed_tally(analysis: Analysis, executions: Executions) -> Tally:
    """The counts alone, for which no level or degree is derived."""
    work = ((role, op.block, ASSUMED_LEVEL, 1) for op, role in analysis.rows("ciphertext_op"))
    return total(work, executions, analysis.target)._replace(microseconds=0)


def tally(analysis: Analysis, executions: Executions) -> Tally:
    """The program as it is written."""
    analysis.need(*RELATIONS, "high_degree")
    levels, degrees = analysis.mapping("level"), analysis.mapping("high_degree")

    def work(op: Op, role: str) -> Work:
        linear = degrees.keys().isdisjoint(op.operands)
        degree = 1 if linear else max([degrees.get(value, 1) for value in op.operands])
        return role, op.block, level_of(op, role, levels), degree

    return total([work(op, role) for op, role in analysis.rows("ciphertext_op")], executions, analysis.target)


def eager_tally(analysis: Analysis, executions: Executions) -> Tally:
    """The program as it would be with a relinearization right after every product."""
    levels = analysis.mapping("level")
    work = [(role, op.block, level_of(op, role, levels), 1) for op, role in analysis.rows("ciphertext_op")]
    work += [("relinearize", block, level, 2) for role, block, level, _ in work if role == "mul"]
    return total(work, executions, analysis.target)
