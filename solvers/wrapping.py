"""Bit-vector operators as Z3 integer arithmetic, in which division by a constant is linear and so is quick.

A vector is its signed value: one bit is 0 or -1. Division by zero gives some number, the same each time.
"""

from collections.abc import Callable
from typing import Any

import z3

_SIGNED_CASTS = ("extsi", "trunci", "index_cast", "splat")
_UNSIGNED_CASTS = ("extui", "index_castui")


def wrap(number: Any, bits: int) -> Any:
    half = 1 << bits - 1
    return (number + half) % (2 * half) - half


def _wrap_once(number: Any, bits: int) -> Any:
    """`wrap` for a number that is at most one turn out of range."""
    half = 1 << bits - 1
    return z3.If(number >= half, number - 2 * half, z3.If(number < -half, number + 2 * half, number))


def _bit(condition: Any) -> Any:
    return z3.If(condition, z3.IntVal(-1, condition.ctx), z3.IntVal(0, condition.ctx))


def _floor(left: Any, right: Any) -> Any:
    return z3.If(right < 0, -left / -right, left / right)


def _truncated(left: Any, right: Any) -> Any:
    return z3.If(left < 0, -(-left / right), left / right)


_SIGNED: dict[str, Callable[..., Any]] = {
    "add": lambda a, b: a + b,
    "sub": lambda a, b: a - b,
    "divsi": _truncated,
    "remsi": lambda a, b: a - _truncated(a, b) * b,
    "floordivsi": _floor,
    "ceildivsi": lambda a, b: -_floor(-a, b),
}
_UNSIGNED: dict[str, Callable[..., Any]] = {
    "divui": lambda a, b: a / b,
    "remui": lambda a, b: a % b,
    "ceildivui": lambda a, b: -(-a / b),
    "minui": lambda a, b: z3.If(a < b, a, b),
    "maxui": lambda a, b: z3.If(a < b, b, a),
}
_IN_RANGE: dict[str, Callable[..., Any]] = {
    "not": lambda a: -1 - a,
    "minsi": lambda a, b: z3.If(a < b, a, b),
    "maxsi": lambda a, b: z3.If(a < b, b, a),
    "eq": lambda a, b: _bit(a == b),
    "slt": lambda a, b: _bit(a < b),
    "ult": lambda a, b: _bit(z3.Xor(a < b, z3.Xor(a < 0, b < 0))),
    "select": lambda condition, a, b: z3.If(condition == 0, b, a),
}
_ON_ONE_BIT: dict[str, Callable[..., Any]] = {
    "andi": _IN_RANGE["maxsi"],
    "ori": _IN_RANGE["minsi"],
    "xori": lambda a, b: _bit(a != b),
}


def encode(operator: str, args: list[Any], bits: int, operand_bits: int) -> Any | None:
    """The value of an operator of solvers/equality.py; None for one that integers do not suit."""
    if operator in _UNSIGNED or operator in _UNSIGNED_CASTS:
        args = [z3.If(arg < 0, arg + (1 << operand_bits), arg) for arg in args]
    if operator in _SIGNED_CASTS or operator in _UNSIGNED_CASTS:
        return args[0] if bits > operand_bits else wrap(args[0], bits)
    if operator == "mul":
        return wrap(args[0] * args[1], bits)
    if meaning := _SIGNED.get(operator) or _UNSIGNED.get(operator):
        return _wrap_once(meaning(*args), bits)
    meaning = _IN_RANGE.get(operator) or (_ON_ONE_BIT.get(operator) if bits == 1 else None)
    return meaning(*args) if meaning else None
