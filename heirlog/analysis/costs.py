"""What a program executes, and how long the target says that takes."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from heirlog.analysis.executions import Count, Executions
from heirlog.analysis.relations import Analysis
from heirlog.ir.core import Block, Op, Value
from heirlog.targets import Target

RELATIONS = ("ciphertext_op", "level")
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


class Work(NamedTuple):
    """An op as its cost sees it, with the level and the highest degree of its operands."""

    role: str
    block: Block
    level: int
    degree: int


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


def tally(analysis: Analysis, executions: Executions, timed: bool = True) -> Tally:
    """The program as it is written. Unless `timed`, no degree is derived, and every one is priced as 1."""
    analysis.need(*RELATIONS, *(["high_degree"] if timed else []))
    levels, degrees = analysis.mapping("level"), analysis.mapping("high_degree") if timed else {}

    def work(op: Op, role: str) -> Work:
        degree = max([degrees.get(value, 1) for value in op.operands], default=1) if timed else 1
        return Work(role, op.block, level_of(op, role, levels), degree)

    return total([work(op, role) for op, role in analysis.rows("ciphertext_op")], executions, analysis.target)


def eager_tally(analysis: Analysis, executions: Executions) -> Tally:
    """The program as it would be with a relinearization right after every product."""
    levels = analysis.mapping("level")
    work = [Work(role, op.block, level_of(op, role, levels), 1) for op, role in analysis.rows("ciphertext_op")]
    work += [Work("relinearize", block, level, 2) for role, block, level, _ in work if role == "mul"]
    return total(work, executions, analysis.target)
