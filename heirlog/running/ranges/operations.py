"""What each op without a region does to intervals."""

import math
import operator
from collections.abc import Sequence
from functools import partial, reduce
from typing import Any

import numpy as np

from heirlog.ir import kernels, types
from heirlog.ir.arrays import Function
from heirlog.ir.core import Module, Op
from heirlog.polynomials.functions import UNARY, RealFunction
from heirlog.polynomials.patterns import ANYWHERE, Patterns
from heirlog.polynomials.series import Series, read_series
from heirlog.running.interpreter.tensors import rotated, tensor_op
from heirlog.running.interpreter.values import settled
from heirlog.running.ranges.curves import Curves, series_range
from heirlog.running.ranges.intervals import Interval, hull, integer_range, lifted, spanning, unknown

_RING: dict[str, Function] = {
    **{f"arith.{name}{kind}": getattr(operator, name) for name in ("add", "sub", "mul") for kind in "if"},
    "arith.negf": operator.neg,
}
_KEEP_NUMBERS = ("secret.conceal", "secret.reveal", "arith.extf", "arith.truncf", "arith.trunci")
_SIGNED_CASTS = ("arith.extsi", "arith.sitofp", "arith.index_cast")
_UNSIGNED_CASTS = ("arith.extui", "arith.uitofp", "arith.index_castui")
_EXTREMES: dict[str, Function] = {
    **dict.fromkeys(("arith.maximumf", "arith.maxnumf", "arith.maxsi"), np.maximum),
    **dict.fromkeys(("arith.minimumf", "arith.minnumf", "arith.minsi"), np.minimum),
}
_TURNS = {"math.sin": math.pi / 2, "math.cos": 0.0}
_INSERTIONS = ("tensor.insert", "tensor.insert_slice")
_MOVED = {
    **{f"tensor.{name}": 1 for name in ("extract", "extract_slice", "splat", "cast", "collapse_shape", "expand_shape")},
    **dict.fromkeys(_INSERTIONS, 2),
    **dict.fromkeys(("tensor.from_elements", "tensor.concat"), None),
    "tensor_ext.rotate": 1,
    "tensor.reshape": 1,
}
"""How many of an op's first operands hold the elements that it moves. None is all."""


def operation(module: Module, op: Op, curves: Curves, secret: bool) -> Function | None:
    """The function from the operands of `op`, known or intervals, to bounds on its result, if there is one."""
    if op.name in _MOVED:
        return _move(module, op)
    function, type = _on_intervals(module, op, curves, secret), op.results[0].type
    if function is None:
        return None
    if secret or not (bits := types.integer_bits(type)):
        return lambda *operands: function(*map(lifted, operands))
    # A public integer wraps before it meets a ciphertext.
    return lambda *operands: _widened(type, bits > 1, function(*map(lifted, operands)))


def _on_intervals(module: Module, op: Op, curves: Curves, secret: bool) -> Function | None:
    name, source, type = op.name, op.operands[0].type, op.results[0].type
    if name in _RING:
        ring = partial(curves.apply, _RING[name], is_product="mul" in name, integral=name.endswith("i"))
        return lambda *operands: ring(list(operands))
    if name in _KEEP_NUMBERS:
        return lambda x: x
    if name in _SIGNED_CASTS or name in _UNSIGNED_CASTS:
        return partial(_widened, source, name in _SIGNED_CASTS)
    if name in _EXTREMES or name == "math.absi":
        function = partial(_extreme, _EXTREMES[name]) if name in _EXTREMES else abs
        return function if types.is_float(type) else partial(_unless_wrapped, function, type)
    if name in UNARY:
        return partial(_unary, name)
    match name:
        case "arith.divf":
            return lambda x, y: x * spanning([1 / y.low, 1 / y.high]).only_where((y.low > 0) | (y.high < 0))
        case "arith.remsi" if not secret:
            return _remainder
        case "arith.divsi" if not secret:
            return lambda x, y: _quotient(x, y) if y.least > 0 else hull(x, -x)
        case "math.fma":
            return lambda x, y, z: x * y + z
        case "math.powf" | "math.fpowi":
            return _power
        case "arith.fptosi":
            return lambda x: Interval(np.trunc(x.low), np.trunc(x.high))
        case "linalg.softmax":
            return lambda x, output: Interval(0, 1)
        case "arith.select":
            return _selection(module, op)
        case "polynomial.eval":
            return _series(read_series(module, op))
    match kernels.read(module, op):
        case kernels.Chebyshev(coefficients=coefficients):
            return _series(Series.of("chebyshev", dict(enumerate(coefficients))))
        case kernels.LinearMap() as linear:
            return partial(_mapped, linear)
    return (lambda *operands: Interval(0, 1)) if types.element(type) == "i1" else None


def _widened(type: str, signed: bool, x: Interval) -> Interval:
    """Cleartext has wrapped to `type` by now, and a ciphertext has not. These bounds hold for both."""
    (low, high), size = integer_range(type), 2.0 ** min(types.integer_bits(type) or 0, 1000)
    if (low <= x.least and x.most <= high) if signed else (x.least >= 0 and x.most <= high - low):
        return x
    return hull(x, Interval(-size / 2, size / 2 - 1) if signed else Interval(0, size - 1))


def _unless_wrapped(function: Function, type: str, *operands: Interval) -> Any:
    low, high = integer_range(type)
    return function(*operands) if all(low <= x.least and x.most <= high for x in operands) else unknown()


def _remainder(x: Interval, y: Interval) -> Interval:
    size = np.maximum(abs(y).high - 1, 0)
    return Interval(np.clip(x.low, -size, 0), np.clip(x.high, 0, size))


def _quotient(x: Interval, y: Interval) -> Interval:
    return spanning([np.trunc(top / bottom) for top in (x.low, x.high) for bottom in (y.low, y.high)])


def _extreme(function: Function, x: Interval, y: Interval) -> Interval:
    return Interval(function(x.low, y.low), function(x.high, y.high))


def _through(function: RealFunction, x: Interval, turns: Sequence[Any]) -> Interval:
    """The range of a function that is monotone between these points."""
    return spanning([function(at) for at in (x.low, x.high, *(np.clip(turn, x.low, x.high) for turn in turns))])


def _unary(name: str, x: Interval) -> Interval:
    function = UNARY[name]
    if name in _TURNS:
        turn = _TURNS[name] + math.pi * np.ceil((x.low - _TURNS[name]) / math.pi)
        return _through(function, x, [turn, turn + math.pi]).within(-1, 1)
    bounds = _through(function, x, [0] if name in ("math.absf", "math.cosh") else [])
    if name == "math.tan":
        return bounds.only_where(np.floor(x.low / math.pi + 0.5) == np.floor(x.high / math.pi + 0.5))
    return bounds


def _power(x: Interval, y: Interval) -> Interval:
    corners = [base**power for base in (x.low, x.high, np.clip(0, x.low, x.high)) for power in (y.low, y.high)]
    return spanning(corners).only_where((x.low > 0) | (y.low == y.high) & ((y.low >= 0) | (x.high < 0)))


def _selection(module: Module, op: Op) -> Function:
    """A choice between lines in x by a comparison of x, as in a ReLU, gives less than either side alone."""
    match = Patterns(module).match(op)
    if match is None or match.operand not in op.operands:
        return lambda test, yes, no: hull(yes, no)
    index, function = op.operands.index(match.operand), match.function
    turns = [np.nextafter(kink, side) for kink in function.kinks for side in (-np.inf, np.inf)]
    jumps = function.jumps(ANYWHERE)

    def select(*operands: Interval) -> Interval:
        x, either = operands[index], hull(*operands[1:])
        # At the threshold itself, the comparison may take either side.
        if jumps and any(np.any((x.low == kink) | (x.high == kink)) for kink in function.kinks):
            return either
        lines = _through(function, x, turns)
        return either.within(lines.low, lines.high)

    return select


def _series(series: Series) -> Function:
    return partial(series_range, series.evaluate, series.degree)


def _mapped(linear: kernels.LinearMap, x: Interval, diagonals: Interval) -> Interval:
    x, diagonals = x.shaped(linear.op.operands[0].type), diagonals.shaped(linear.op.operands[1].type)
    pairs = linear.rows(len(diagonals.low))
    terms = (Interval(rotated(x.low, shift), rotated(x.high, shift)) * diagonals[row] for shift, row in pairs)
    return sum(terms, Interval(0, 0))


def _move(module: Module, op: Op) -> Function:
    """Move both ends as the op moves elements. Where the places are not known, any element may land anywhere."""
    count = _MOVED[op.name] or len(op.operands)
    type = types.with_element(types.plain_of(op.results[0].type), "f64")
    function = tensor_op(module, Op(op.name, op.operands, [type], op.props))
    static = all(None not in types.shape(value.type) for value in op.operands)

    def move(*operands: Any) -> Interval:
        parts, places = [lifted(data) for data in operands[:count]], operands[count:]
        if count == 1 and not parts[0].low.ndim:
            return parts[0].overall()
        if function is None or not static or any(isinstance(place, Interval) for place in places):
            if op.name in _INSERTIONS:
                return hull(parts[0].overall(), parts[1])
            return reduce(hull, [part.overall() for part in parts])
        # Inside a linalg body, a scalar has bounds for each point of the loops.
        if any(part.low.ndim > len(types.shape(value.type)) for part, value in zip(parts, op.operands, strict=False)):
            return reduce(hull, [part.overall() for part in parts])
        parts = [part.shaped(value.type) for part, value in zip(parts, op.operands, strict=False)]
        low, high = ([getattr(part, end) for part in parts] for end in ("low", "high"))
        return Interval(settled(function(*low, *places)), settled(function(*high, *places)))

    return move
