"""The ops that stand for whole routines: polynomials, softmax and HEIR's kernels."""

from typing import Any

import numpy as np

from heirlog.ir import attributes, kernels, types
from heirlog.ir.arrays import Array, Function, held
from heirlog.ir.core import Module, Op
from heirlog.running.interpreter.tensors import rotated


def kernel(module: Module, op: Op) -> Function | None:
    """What `op` computes, or None if it is no op of this file."""
    if op.name == "polynomial.eval":
        return _polynomial(module, op)
    if op.name == "linalg.softmax" and op.results:
        axis = attributes.integer(op.props["dimension"])
        return lambda x, output: held(_softmax(_wide(x), axis), op.results[0].type)
    match kernels.read(module, op):
        case kernels.Chebyshev(coefficients=coefficients):
            return lambda x: held(np.polynomial.chebyshev.chebval(_wide(x), coefficients), op.results[0].type)
        case kernels.LinearMap() as linear:
            return lambda x, matrix: held(mapped(linear, _wide(x), _wide(matrix)), op.results[0].type)
    return None


def _wide(data: Any) -> Array:
    array = np.asarray(data)
    return array.astype(np.float64) if array.dtype.kind == "f" else array


def _softmax(x: Array, axis: int | None) -> Array:
    powers = np.exp(x - x.max(axis, keepdims=True, initial=-np.inf))
    return np.asarray(powers / powers.sum(axis, keepdims=True))


def _polynomial(module: Module, op: Op) -> Function:
    from heirlog.polynomials.series import read_series

    series, type = read_series(module, op), op.results[0].type
    return lambda x: held(series.evaluate(np.asarray(x, np.float64 if types.is_float(type) else object)), type)


def mapped(linear: kernels.LinearMap, x: Array, matrix: Array) -> Any:
    return sum(linear.terms(x, matrix, rotated, np.multiply), 0 * x)
