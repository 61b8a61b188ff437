"""The ops that stand for whole routines: polynomials, HEIR's kernels and linalg's contractions."""

from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from heirlog.ir import attributes, types
from heirlog.ir.core import Module, Op
from heirlog.run.interpreter.literals import literal, number
from heirlog.run.interpreter.tensors import checked, rotated
from heirlog.run.interpreter.values import Array, Fault, Function, held

_PRODUCTS = ("linalg.dot", "linalg.matvec", "linalg.vecmat", "linalg.matmul")
_CONVOLUTIONS = ("linalg.conv_1d", "linalg.conv_2d", "linalg.conv_1d_ncw_fcw", "linalg.conv_2d_nchw_fchw")


def kernel(module: Module, op: Op) -> Function | None:
    """What `op` computes, or None if it is no op of this file."""
    if op.name == "polynomial.eval":
        return _polynomial(module, op)
    if op.name == "kernel.eval_chebyshev":
        items = attributes.split(module.resolve(op.props["coefficients"]))
        coefficients = [number(item.partition(":")[0].strip(), "f64") for item in items]
        return lambda x: held(np.polynomial.chebyshev.chebval(_wide(x), coefficients), op.results[0].type)
    if op.name == "kernel.linear_transform":
        return lambda x, diagonals: held(_linear_transform(op, _wide(x), _wide(diagonals)), op.results[0].type)
    if op.name in _PRODUCTS + _CONVOLUTIONS and "indexing_maps" not in op.props:
        return lambda left, right, total: _contract(module, op, left, right, total)
    return None


def _wide(data: Any) -> Array:
    array = np.asarray(data)
    return array.astype(np.float64) if array.dtype.kind == "f" else array


def _polynomial(module: Module, op: Op) -> Function:
    from heirlog.polynomials.series import read_series

    series, type = read_series(module, op), op.results[0].type
    return lambda x: held(series.evaluate(np.asarray(x, np.float64 if types.is_float(type) else object)), type)


def _linear_transform(op: Op, x: Array, diagonals: Array) -> Any:
    shifts = attributes.integers(op.props["diagonal_indices"])
    chosen = op.props.get("source_row_indices")
    pairs = zip(shifts, attributes.integers(chosen) if chosen else range(len(shifts)), strict=True)
    return sum((rotated(x, shift) * diagonals[checked(diagonals.shape[:1], (row,))] for shift, row in pairs), 0 * x)


def _contract(module: Module, op: Op, left: Array, right: Array, total: Array) -> Any:
    left, right, type = _wide(left), _wide(right), op.operands[2].type
    product = left @ right if op.name in _PRODUCTS else _convolve(module, op, left, right, total.shape)
    if np.shape(product) != total.shape:
        raise Fault(f"the operands give shape {list(np.shape(product))}, but the output has {list(total.shape)}")
    result = held(total + product > 0 if types.element(type) == "i1" else total + product, type)
    if op.results:
        return result
    total[...] = result
    return None


def _convolve(module: Module, op: Op, image: Array, filters: Array, shape: tuple[int, ...]) -> Array:
    rank = 2 if "2d" in op.name else 1
    if image.ndim == rank:
        return np.asarray(_convolve(module, op, image[None, None], filters[None, None], shape)[0, 0])
    settings = {**op.attrs, **op.props}
    strides, dilations = (
        literal(module, settings.get(name, "dense<1>"), f"tensor<{rank}xi64>") for name in ("strides", "dilations")
    )
    spans = [(size - 1) * dilation + 1 for size, dilation in zip(filters.shape[2:], dilations, strict=True)]
    windows: Any = sliding_window_view(image, spans, tuple(range(2, 2 + rank)))
    places = [slice(0, size * stride, stride) for size, stride in zip(shape[-rank:], strides, strict=True)]
    taps = windows[(..., *places, *(slice(None, None, dilation) for dilation in dilations))]
    return np.asarray(np.einsum("nchwij,fcij->nfhw" if rank == 2 else "ncwi,fci->nfw", taps, filters))
