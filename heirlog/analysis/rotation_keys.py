"""The shifts by which a program rotates ciphertexts, each of which needs a key."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from heirlog.analysis.relations import Analysis
from heirlog.ir import types
from heirlog.ir.core import ROTATING_OPS, Block, Op
from heirlog.ir.evaluator import EVALUATED, KnownNumbers, Number, trip_count
from heirlog.targets import kernels

_MOST_STEPS = 300_000


class Keys(NamedTuple):
    """The shifts of each op, as it writes them. Those of the `unlisted` ops are not all known."""

    by_op: dict[Op, set[int]]
    unlisted: list[Op]

    @property
    def shifts(self) -> set[int]:
        return set[int]().union(*self.by_op.values()) - {0}


def rotation_keys(analysis: Analysis) -> Keys:
    """Loops and branches are followed as far as public constants decide them."""
    rotating = [op for op, _ in analysis.rows("ciphertext_op") if op.name in ROTATING_OPS]
    by_op = {
        op: kernels.transform_shifts(*kernels.transform_shape(op))
        for op in rotating
        if op.name == "kernel.linear_transform"
    }
    follower = _Follower(analysis, [op for op in rotating if op not in by_op])
    if follower.leading:
        follower.block(analysis.module.body, ())
    found = follower.shifts
    by_op |= {op: {shift for shift in shifts if isinstance(shift, int)} for op, shifts in found.items()}
    return Keys(by_op, [op for op in rotating if None in found.get(op, ())])


class _Follower:
    def __init__(self, analysis: Analysis, rotations: Sequence[Op]) -> None:
        self.leading = {outer for op in rotations for outer in (op, *op.ancestors())}
        self.shifts: dict[Op, set[Number]] = defaultdict(set)
        self._known, self._room = KnownNumbers(analysis.module), _MOST_STEPS
        self._relevant: dict[Block, list[Op]] = {}

    def block(self, block: Block, arguments: Sequence[Number]) -> list[Number]:
        if block not in self._relevant:
            scalars = {op for op in block.ops if op.name in EVALUATED and not types.is_shaped(op.results[0].type)}
            self._relevant[block] = [op for op in block.ops if op in scalars or op in self.leading]
        known = self._known
        known.bind(block.args, arguments)
        self._room -= 1 + len(self._relevant[block])
        for op in self._relevant[block]:
            if op.regions:
                known.bind(op.results, self._enter(op))
            elif op in self.leading:
                self.shifts[op].update(known.read(op.operands[1:]))
            else:
                known.bind(op.results, [known.evaluate(op)])
        return known.read(block.ops[-1].operands) if block.ops else []

    def _enter(self, op: Op) -> Sequence[Number]:
        known = self._known
        if op.name == "secret.generic":
            return self.block(op.regions[0], known.read(op.operands))
        if op.name in ("scf.if", "affine.if") and (taken := known.test(op)) is not None:
            return self.block(op.regions[not taken], ())
        counter = known.counter(op) if op.name in ("scf.for", "affine.for") else None
        if counter is not None and trip_count(counter) <= self._room:
            carried = known.read(op.operands[len(op.operands) - len(op.results) :])
            for index in counter:
                carried = self.block(op.regions[0], [index, *carried])
            return carried
        for region in op.regions:
            self.block(region, ())
        return ()
