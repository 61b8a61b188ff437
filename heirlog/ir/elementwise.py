"""The `arith` and `math` ops, which work element by element."""

import math
import operator
from typing import Any

import numpy as np

from heirlog.ir import attributes, integers, rounding, types
from heirlog.ir.arrays import Function, dtype, held, width, wrapper
from heirlog.ir.core import Op
from heirlog.ir.faults import Fault
from heirlog.ir.syntax.forms import ARITHMETIC, FLOAT_PREDICATES

_RING = ("addi", "subi", "muli", "andi", "ori", "xori")
"""The integer ops whose formulas work on whole arrays."""
_SAME_IN_NUMPY = "cbrt ceil copysign cos cosh exp exp2 expm1 floor log log10 log1p log2 sign sin sinh sqrt tan tanh"
_EXACT_FLOAT: dict[str, Function] = {"addf": operator.add, "subf": operator.sub, "mulf": operator.mul}
_FLOAT: dict[str, Function] = {
    **{name: getattr(np, name) for name in _SAME_IN_NUMPY.split()},
    **{f"a{name}": getattr(np, f"arc{name}") for name in ("cos", "cosh", "sin", "sinh", "tan", "tanh", "tan2")},
    **dict.fromkeys(("extf", "truncf"), np.positive),
    **dict.fromkeys(("powf", "fpowi"), np.power),
    "divf": np.divide,
    "remf": np.fmod,
    "negf": np.negative,
    "absf": np.abs,
    "maximumf": np.maximum,
    "minimumf": np.minimum,
    "maxnumf": np.fmax,
    "minnumf": np.fmin,
    "trunc": np.trunc,
    "roundeven": np.rint,
    "round": lambda x: np.trunc(x) + np.copysign(np.abs(x - np.trunc(x)) >= 0.5, x),
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "fma": lambda x, y, z: x * y + z,
    "erf": np.vectorize(math.erf, "d"),
    "erfc": np.vectorize(math.erfc, "d"),
}


def elementwise(op: Op) -> Function | None:
    """What `op` computes, or None if it is no op of this file."""
    if op.name not in ARITHMETIC or not op.operands:
        return None
    name, source, type = op.name.partition(".")[2], op.operands[0].type, op.results[0].type
    if name in _RING and types.is_shaped(type):
        function, wrap = integers.operation(name, width(type), None), wrapper(type)
        return lambda left, right: wrap(function(left, right))
    if operation := integers.operation_of(op):
        return _on_integers(operation, len(op.operands), type)
    if name in rounding.EXACT and (mode := attributes.integer(op.props.get("roundingmode", "0"))):
        return lambda *operands: held(rounding.directed(name, mode, dtype(type), operands), type)
    if name in _EXACT_FLOAT:
        return _EXACT_FLOAT[name]
    if name in _FLOAT:
        return lambda *operands: held(_FLOAT[name](*(np.asarray(x, np.float64) for x in operands)), type)
    match name:
        case "cmpf":
            predicate = FLOAT_PREDICATES[attributes.integer(op.props["predicate"]) or 0]
            return lambda left, right: held(compare_floats(predicate, left, right), type)
        case "select":
            return np.where if types.is_shaped(source) else lambda condition, yes, no: yes if condition else no
        case "fptosi" | "fptoui":
            return lambda data: held(_in_range(data, type, signed=name == "fptosi"), type)
        case "bitcast":
            return lambda data: held(np.asarray(data).astype(_stored(source)).view(_stored(type))[()], type)
    return None


def is_logic_on_bits(op: Op) -> bool:
    return op.name in ("arith.andi", "arith.ori", "arith.xori") and types.element(op.results[0].type) == "i1"


def on_numbers(op: Op) -> Function:
    """What an op on scalars computes, from Python's numbers to Python's numbers."""
    function = elementwise(op)
    if function is None:
        raise Fault(f"{op.name} is not arithmetic")

    def compute(*numbers: int | float) -> Any:
        with np.errstate(all="ignore"):
            result = function(*map(held, numbers, [value.type for value in op.operands]))
        return result.item() if isinstance(result, np.generic) else result

    return compute


def _on_integers(operation: Function, count: int, type: str) -> Function:
    element = dtype(type)
    if types.is_shaped(type):
        return lambda *operands: np.asarray(np.frompyfunc(operation, count, 1)(*operands), element)
    return (lambda number: element(operation(number))) if types.is_float(type) else operation


def compare_floats(predicate: str, left: Any, right: Any) -> Any:
    unordered = np.isnan(left) | np.isnan(right)
    if predicate in ("false", "true"):
        return np.full(np.shape(left), predicate == "true")
    if predicate in ("ord", "uno"):
        return unordered == (predicate == "uno")
    return np.where(unordered, predicate[0] == "u", getattr(operator, predicate[1:])(left, right))


def _in_range(data: Any, type: str, signed: bool) -> Any:
    low = -(1 << width(type) - 1) if signed else 0
    for number in map(float, np.ravel(data)):
        if not low - 1 < number < low + (1 << width(type)):
            raise Fault(f"{number} is out of range for {types.element(type)}")
    return data


def _stored(type: str) -> Any:
    return dtype(type) if types.is_float(type) else f"i{(width(type) + 7) // 8}"
