"""The ops that stand for whole routines: polynomials and HEIR's kernels."""

from typing import Any

import numpy as np

from heirlog.ir import attributes, types
from heirlog.ir.arrays import Array, Function, held
from heirlog.ir.core import Module, Op
from heirlog.running.interpreter.tensors import checked, rotated
from heirlog.targets.kernels import series_coefficients


def kernel(module: Module, op: Op) -> Function | None:
    """What `op` computes, or None if it is no op of this file."""
    if op.name == "polynomial.eval":
        return _polynomial(module, op)
    if op.name == "kernel.eval_chebyshev":
        coefficients = series_coefficients(module, op)
        return lambda x: held(np.polynomial.chebyshev.chebval(_wide(x), coefficients), op.results[0].type)
    if op.name == "kernel.linear_transform":
        return lambda x, diagonals: held(linear_transform(op, _wide(x), _wide(diagonals)), op.results[0].type)
    return None


def _wide(data: Any) -> Array:
    array = np.asarray(data)
    return array.astype(np.float64) if array.dtype.kind == "f" else array


def _polynomial(module: Module, op: Op) -> Function:
    from heirlog.polynomials.series import read_series

    series, type = read_series(module, op), op.results[0].type
    return lambda x: held(series.evaluate(np.asarray(x, np.float64 if types.is_float(type) else object)), type)


def diagonal_rows(op: Op, count: int) -> list[tuple[int, int]]:
    """Each shift of a `kernel.linear_transform`, with which of the `count` rows of its matrix weighs it."""
    shifts = attributes.integers(op.props["diagonal_indices"])
    chosen = op.props.get("source_row_indices")
    pairs = zip(shifts, attributes.integers(chosen) if chosen else range(len(shifts)), strict=True)
    return [(shift, checked((count,), (row,))[0]) for shift, row in pairs]


def linear_transform(op: Op, x: Array, diagonals: Array) -> Any:
    return sum((rotated(x, shift) * diagonals[row] for shift, row in diagonal_rows(op, len(diagonals))), 0 * x)
