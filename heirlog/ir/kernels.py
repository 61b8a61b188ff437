"""HEIR's kernels, one class for each kind: what its op says, and what that means.

`read` gives the kernel that an op is, and callers match on its class. An op of a backend's dialect that has a
kernel's properties is read by that class itself. `targets/kernels.py` has the keys and the cost of each kind.
"""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

from heirlog.ir import attributes, constants, types
from heirlog.ir.core import Module, Op
from heirlog.ir.faults import Fault


@dataclass(frozen=True)
class Kernel:
    """A library routine. `OP` is its op's name, and `DATA` the property without which that says nothing."""

    module: Module
    op: Op
    OP: ClassVar[str]
    DATA: ClassVar[str]


class LinearMap(Kernel):
    """A matrix, given by its diagonals, times each ciphertext."""

    OP, DATA = "kernel.linear_transform", "diagonal_indices"

    @property
    def diagonals(self) -> list[int]:
        return list(attributes.integers(self.op.props[self.DATA]))

    @property
    def shape(self) -> tuple[list[int], int, int]:
        """The diagonals, the slots and the log of the ratio of baby to giant steps."""
        ratio = re.match(r"\d{1,9}(\.\d*(e[-+]?\d\d?)?)?", self.op.props.get("bsgs_ratio", "1"), re.IGNORECASE)
        log_ratio = int(math.log2(max(float(ratio[0]), 1))) if ratio else 0
        return self.diagonals, types.row_length(self.op.operands[0].type), log_ratio

    def rows(self, count: int) -> list[tuple[int, int]]:
        """Each diagonal, with which of the `count` rows of the second operand holds it."""
        diagonals, chosen = self.diagonals, self.op.props.get("source_row_indices")
        pairs = list(zip(diagonals, attributes.integers(chosen) if chosen else range(len(diagonals)), strict=True))
        for _, row in pairs:
            if not 0 <= row < count:
                raise Fault(f"index {row} is out of range for a dimension of size {count}")
        return pairs

    def terms(self, x: Any, matrix: Any, rotate: Callable[[Any, int], Any], times: Callable[..., Any]) -> list[Any]:
        """The result is the sum of these, in any arithmetic that can rotate and multiply."""
        return [times(rotate(x, shift), matrix[row]) for shift, row in self.rows(len(matrix))]


class Chebyshev(Kernel):
    """A series in the Chebyshev basis on [-1, 1], applied to each slot."""

    OP, DATA = "kernel.eval_chebyshev", "coefficients"

    @property
    def written(self) -> list[str]:
        """The text of each coefficient."""
        return list(attributes.split(self.module.resolve(self.op.props[self.DATA])))

    @property
    def coefficients(self) -> list[float]:
        return [constants.number(item.partition(":")[0].strip(), "f64") for item in self.written]


KERNELS: dict[str, type[Kernel]] = {kind.OP: kind for kind in (LinearMap, Chebyshev)}
ROTATING_OPS = frozenset({"tensor_ext.rotate", LinearMap.OP})
SERIES_OPS = frozenset({"polynomial.eval", Chebyshev.OP})


def read(module: Module, op: Op) -> Kernel | None:
    kind = KERNELS.get(op.name)
    return kind(module, op) if kind and kind.DATA in op.props else None
