"""A function in the original, such as a sigmoid or a ReLU, for which the new program has a polynomial."""

from dataclasses import dataclass

from heirlog.ir import types
from heirlog.ir.core import Op, Value
from heirlog.ir.kernels import SERIES_OPS

RELATIVE_TOLERANCE = 0.05
"""The default of `--fit-tolerance`: a part of the largest element of a result, if that is above 1."""
_PIECEWISE = ("arith.select", "arith.maximumf", "arith.minimumf", "arith.maxnumf", "arith.minnumf")


@dataclass
class Approximation:
    """`ops` are the original's. `error` is the largest difference in any run, and `inputs` spans their floats."""

    ops: list[Op]
    error: float = 0.0
    inputs: tuple[float, float] | None = None

    def __str__(self) -> str:
        return f"has a polynomial where the original has {' and '.join(dict.fromkeys(op.name for op in self.ops))}"


def find_approximation(new: list[Op], old: list[Op]) -> Approximation | None:
    """Judged by the names of the ops that each side reaches, so this only ever explains a difference."""
    names = {op.name for op in new}
    lost = [op for op in old if op.name not in names and _is_function(op)]
    if lost and any(
        op.name in SERIES_OPS or (op.name == "arith.mulf" and not any(map(_is_fixed, op.operands))) for op in new
    ):
        return Approximation(lost)
    return None


def _is_function(op: Op) -> bool:
    if not op.results or not types.is_float(op.results[0].type) or all(map(_is_fixed, op.operands)):
        return False
    if op.name == "arith.divf":
        return not _is_fixed(op.operands[1])
    return op.name in _PIECEWISE or (op.name.startswith(("math.", "math_ext.")) and op.name != "math.fma")


def _is_fixed(value: Value) -> bool:
    return value.op.name in ("arith.constant", "mgmt.init")
