"""The shifts by which a program rotates ciphertexts, each of which needs a key."""

from collections import defaultdict
from collections.abc import Collection
from typing import NamedTuple

from heirlog.analysis.relations import Analysis
from heirlog.analysis.walker import Walker
from heirlog.ir.core import Block, Op
from heirlog.ir.evaluator import Number
from heirlog.targets import kernels


class Keys(NamedTuple):
    """The shifts of each op, as it writes them. Those of the `unlisted` ops are not all known."""

    by_op: dict[Op, set[int]]
    unlisted: list[Op]

    @property
    def shifts(self) -> set[int]:
        return set[int]().union(*self.by_op.values()) - {0}


def rotation_keys(analysis: Analysis) -> Keys:
    """Loops, branches and calls are followed as far as public constants decide them."""
    roles: dict[Op, str] = analysis.mapping("ciphertext_op")
    inside = {op: kernels.shifts(analysis.module, op) for op, role in roles.items() if role == "kernel"}
    by_op = {op: shifts for op, shifts in inside.items() if shifts}
    rotations = dict.fromkeys(op for op in roles if op.name == "tensor_ext.rotate")
    found = _Shifts(analysis, rotations).found if rotations else {}
    by_op |= {op: {shift for shift in shifts if isinstance(shift, int)} for op, shifts in found.items()}
    return Keys(by_op, [op for op in rotations if None in found.get(op, ())])


class _Shifts(Walker[None]):
    blank, reads_numbers = None, True

    def __init__(self, analysis: Analysis, rotations: Collection[Op]) -> None:
        super().__init__(analysis, rotations)
        self.found: dict[Op, set[Number]] = defaultdict(set)
        self.run()

    def matters(self, block: Block) -> bool:
        return any(op in self.watched for op in block.ops)

    def apply(self, op: Op) -> None:
        self.found[op].update(self.known.read(op.operands[1:]))
