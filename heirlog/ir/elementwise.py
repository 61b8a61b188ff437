"""The `arith` and `math` ops, which work element by element."""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from heirlog.ir import attributes, types
from heirlog.ir.core import Op
from heirlog.ir.syntax.forms import FLOAT_PREDICATES, INTEGER_PREDICATES
from heirlog.run.interpreter.blocks import inlined
from heirlog.run.interpreter.values import Fault, Function, dtype, held, width, wrapper


def _truncated(left: int, right: int) -> int:
    return left // right if (left < 0) == (right < 0) else -(-left // right)


def _shift(amount: int, bits: int) -> int:
    if not 0 <= amount < bits:
        raise Fault(f"a shift by {amount} is out of range for {bits} bits")
    return amount


def _power(base: int, exponent: int, bits: int) -> int:
    if exponent < 0:
        return _truncated(1, base) ** (-exponent % 2) if abs(base) <= 1 else 0
    return pow(base, exponent, 1 << bits)


_RING: dict[str, Function] = {
    "addi": operator.add,
    "subi": operator.sub,
    "muli": operator.mul,
    "andi": operator.and_,
    "ori": operator.or_,
    "xori": operator.xor,
}
# HEIR's layout loops run millions of these on scalars.
_QUICK = {
    "addi": "{0} + {1}",
    "subi": "{0} - {1}",
    "muli": "{0} * {1}",
    "floordivsi": "{0} // {1}",
    "remsi": "{0} % abs({1}) if {0} >= 0 else -(-{0} % abs({1}))",
    "index_cast": "{0}",
}
_QUICK_TESTS = {"eq": "==", "ne": "!=", "slt": "<", "sle": "<=", "sgt": ">", "sge": ">="}
# Each of these takes Python ints and, last, their width.
_SIGNED: dict[str, Function] = {
    "divsi": lambda a, b, bits: _truncated(a, b),
    "remsi": lambda a, b, bits: a - b * _truncated(a, b),
    "floordivsi": lambda a, b, bits: a // b,
    "ceildivsi": lambda a, b, bits: -(-a // b),
    "maxsi": lambda a, b, bits: max(a, b),
    "minsi": lambda a, b, bits: min(a, b),
    "shrsi": lambda a, b, bits: a >> _shift(b, bits),
    "absi": lambda a, bits: abs(a),
    "ipowi": _power,
    **dict.fromkeys(("extsi", "trunci", "index_cast", "sitofp"), lambda a, bits: a),
}
_UNSIGNED: dict[str, Function] = {
    "divui": lambda a, b, bits: a // b,
    "remui": lambda a, b, bits: a % b,
    "ceildivui": lambda a, b, bits: -(-a // b),
    "maxui": lambda a, b, bits: max(a, b),
    "minui": lambda a, b, bits: min(a, b),
    "shli": lambda a, b, bits: a << _shift(b, bits),
    "shrui": lambda a, b, bits: a >> _shift(b, bits),
    "ctlz": lambda a, bits: bits - a.bit_length(),
    "cttz": lambda a, bits: (a & -a).bit_length() - 1 if a else bits,
    "ctpop": lambda a, bits: a.bit_count(),
    **dict.fromkeys(("extui", "index_castui", "uitofp"), lambda a, bits: a),
}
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
    dialect, _, name = op.name.partition(".")
    if dialect not in ("arith", "math", "math_ext") or len(op.results) != 1 or not op.operands:
        return None
    source, type = op.operands[0].type, op.results[0].type
    quick = not types.is_shaped(type) and (types.integer_bits(source) or 0) > 1
    if quick and name in _QUICK and width(type) > 1:
        if name == "index_cast" and width(type) >= width(source):
            return inlined("{0}")
        half = 1 << width(type) - 1
        return inlined(f"n if {-half} <= (n := {_QUICK[name]}) < {half} else (n + {half}) % {2 * half} - {half}")
    if name in _RING:
        function, wrap = _RING[name], wrapper(type)
        return lambda left, right: wrap(function(left, right))
    if name in _EXACT_FLOAT:
        return _EXACT_FLOAT[name]
    if name in _SIGNED or name in _UNSIGNED:
        return _on_integers(op, _SIGNED.get(name) or _UNSIGNED[name], signed=name in _SIGNED)
    if name in _FLOAT:
        return lambda *operands: held(_FLOAT[name](*(np.asarray(x, np.float64) for x in operands)), type)
    match name:
        case "cmpi":
            predicate = INTEGER_PREDICATES[attributes.integer(op.props["predicate"]) or 0]
            if quick and predicate in _QUICK_TESTS:
                return inlined(f"1 if {{0}} {_QUICK_TESTS[predicate]} {{1}} else 0")
            compare = getattr(operator, predicate[-2:])
            return _on_integers(op, lambda a, b, bits: compare(a, b), signed=predicate[0] != "u")
        case "cmpf":
            predicate = FLOAT_PREDICATES[attributes.integer(op.props["predicate"]) or 0]
            return lambda left, right: held(_compare_floats(predicate, left, right), type)
        case "select":
            return np.where if types.is_shaped(source) else lambda condition, yes, no: yes if condition else no
        case "fptosi" | "fptoui":
            return lambda data: held(_in_range(data, type, signed=name == "fptosi"), type)
        case "bitcast":
            return lambda data: held(np.asarray(data).astype(_stored(source)).view(_stored(type))[()], type)
    return None


def _on_integers(op: Op, function: Function, signed: bool) -> Function:
    bits, type = width(op.operands[0].type), op.results[0].type
    mask = (1 << bits) - 1
    read: Callable[[int], int] = (operator.neg if bits == 1 else int) if signed else mask.__and__
    finish = dtype(type) if types.is_float(type) else wrapper(types.element(type))

    def scalar(*operands: int) -> Any:
        return finish(function(*map(read, operands), bits))

    if not types.is_shaped(type):
        return scalar
    return lambda *operands: np.asarray(np.frompyfunc(scalar, len(operands), 1)(*operands), dtype(type))


def _compare_floats(predicate: str, left: Any, right: Any) -> Any:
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
