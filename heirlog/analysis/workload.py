"""What a program makes its backend do: op by op, for each ciphertext of a tensor, and with the insides of kernels."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from math import prod
from typing import NamedTuple

from heirlog.analysis.executions import Count, Executions
from heirlog.analysis.relations import Analysis
from heirlog.ir import types
from heirlog.ir.core import Block, Op, Value
from heirlog.targets import fusion, kernels
from heirlog.targets.prices import Work

RELATIONS = ("ciphertext_op", "level", "high_degree")
ASSUMED_LEVEL = 1
_HEIRS_DEFAULT_SLOTS = 1024

Task = tuple[Op, str, Block, str, int, int]
"""An op that is written or only planned: the op that it serves, its role, its block, its type, its level, and the
highest degree of its operands."""


class Step(NamedTuple):
    """`op` does what `row` of a target prices, at this level and degree, `runs` times in all.

    The op has that `role`, and is itself `executed` so often.
    """

    op: Op
    row: str
    level: int
    degree: int
    runs: Count
    role: str
    executed: Count


@cache
def ciphertexts_in(type: str, packed: bool = True) -> int:
    """In a packed program, each row of a tensor is a ciphertext. Before that, short rows will come to share one."""
    sizes = [size or 1 for size in types.shape(type)]
    return prod(sizes[:-1]) if packed else min(prod(sizes[:-1]), -(-prod(sizes) // _HEIRS_DEFAULT_SLOTS))


def is_packed(analysis: Analysis) -> bool:
    """A source has no levels, and marks its arguments as secret or applies `linalg` to a secret."""
    if analysis.facts.declared:
        return True
    roles = analysis.rows("ciphertext_op")
    return not analysis.numbered("marked_secret") and not any(op.name.startswith("linalg.") for op, _ in roles)


def task(op: Op, role: str, levels: Mapping[Value, int], degree: int = 1, raised: int = 0) -> Task:
    """What uses up levels is priced at its operand's, and any other op at its result's, or `raised` above that."""
    value = op.results[0] if op.results else op.operands[0]
    level = levels.get(op.operands[0] if role in ("modreduce", "kernel") else value, ASSUMED_LEVEL)
    return op, role, op.block, value.type, level + raised, degree


def written(analysis: Analysis) -> list[Task]:
    analysis.need(*RELATIONS)
    levels, degrees = analysis.mapping("level"), analysis.mapping("high_degree")

    def degree(op: Op) -> int:
        return 1 if degrees.keys().isdisjoint(op.operands) else max([degrees.get(value, 1) for value in op.operands])

    return [task(op, role, levels, degree(op)) for op, role in analysis.rows("ciphertext_op")]


def steps(
    analysis: Analysis, executions: Executions, tasks: Sequence[Task] | None = None, fused: bool = False
) -> list[Step]:
    """Of the program as it is written, or of `tasks`. Op by op, or else `fused` as in our Go runtime."""
    tasks, packed = written(analysis) if tasks is None else tasks, is_packed(analysis)
    if fused:
        return _fused(analysis, executions, tasks)
    found = []
    for op, role, block, type, level, degree in tasks:
        runs = executions.blocks.get(block, 0) * ciphertexts_in(type, packed)
        for row, times in kernels.steps(analysis.module, op).items() if role == "kernel" else ((role, 1),):
            if runs and times:
                found.append(Step(op, row, level, degree, runs * times, role, runs))
    return found


def _fused(analysis: Analysis, executions: Executions, tasks: Sequence[Task]) -> list[Step]:
    secret, gates, packed = analysis.members("secret"), dict[Value, fusion.Gate[Value]](), is_packed(analysis)
    readers: dict[Value, Op] = {}
    for op, role, _, _, level, degree in tasks:
        inside = kernels.steps(analysis.module, op) if role == "kernel" else None
        operands = [value for value in op.operands if value in secret]
        readers |= {value: readers.get(value, op) for value in operands if role in ("rotate", "relinearize", "kernel")}
        for result in op.results[:1]:
            gates[result] = fusion.Gate(
                "transform" if "diagonal" in (inside or ()) else role, operands, level, degree, inside
            )
    known = {
        op: (role, executions.blocks.get(block, 0) * ciphertexts_in(type, packed))
        for op, role, block, type, *_ in tasks
    }
    leaving = {value for op in analysis.facts.ops if op not in known for value in op.operands}
    found = []
    for payer, row, level, times in fusion.shares(gates, leaving):
        op = readers.get(payer, payer.op) if row == "digits" or payer.op not in known else payer.op
        if runs := times * executions.blocks.get(payer.block, 0) * ciphertexts_in(payer.type, packed):
            found.append(Step(op, row, level, 1, runs, *known[op]))
    return found


def summed(found: Iterable[Step]) -> Work:
    work: dict[tuple[str, int, int], Count] = defaultdict(int)
    for _, row, level, degree, runs, *_ in found:
        work[row, level, degree] += runs
    return work
