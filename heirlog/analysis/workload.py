"""What a managed program makes its backend do, op by op, with the insides of kernels."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from math import prod
from typing import NamedTuple

from heirlog.analysis import costs
from heirlog.analysis.executions import Executions
from heirlog.analysis.relations import Analysis
from heirlog.ir import types
from heirlog.ir.core import Op, Value
from heirlog.targets import kernels
from heirlog.targets.prices import Work

RELATIONS = (*costs.RELATIONS, "high_degree")


class Step(NamedTuple):
    """`op` does what `row` of a target prices, at this level and degree, `runs` times in all."""

    op: Op
    row: str
    level: int
    degree: int
    runs: float


kernel_steps = kernels.steps


def ciphertexts_in(type: str) -> int:
    """In HEIR's packed programs, each row of a tensor is a ciphertext."""
    return prod(size or 1 for size in types.shape(type)[:-1])


def steps(analysis: Analysis, executions: Executions, hoisting: bool = False) -> list[Step]:
    """With `hoisting`, the rotations of one value share its decomposition."""
    analysis.need(*RELATIONS)
    levels, degrees = analysis.mapping("level"), analysis.mapping("high_degree")
    roles: dict[Op, str] = analysis.mapping("ciphertext_op")
    rotated = Counter[Value](op.operands[0] for op, role in roles.items() if role == "rotate" and hoisting)
    decomposed: set[Value] = set()
    found = []
    for op, role in roles.items():
        size = ciphertexts_in(op.results[0].type) if op.results else 1
        level, runs = costs.level_of(op, role, levels), float(executions.blocks.get(op.block, 0)) * size
        rows: Mapping[str, int] = {role: 1}
        if role == "kernel":
            rows, level = kernel_steps(analysis.module, op), levels.get(op.operands[0], level)
        elif role == "rotate" and rotated[source := op.operands[0]] > 1:
            rows = {"hoisted_rotate": 1, "decompose": int(source not in decomposed)}
            decomposed.add(source)
        degree = max(degrees.get(value, 1) for value in op.operands)
        found += [Step(op, row, level, degree, runs * times) for row, times in rows.items() if runs * times]
    return found


def summed(found: Iterable[Step]) -> Work:
    work: dict[tuple[str, int, int], float] = defaultdict(float)
    for step in found:
        work[step.row, step.level, step.degree] += step.runs
    return work
