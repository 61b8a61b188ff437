"""Integer ops on constants. Numbers are signed, and an `i1` is 0 or 1."""

import operator
from collections.abc import Callable

from heirlog.ir.constants import wrap


def _truncated(left: int, right: int) -> int:
    return abs(left) // abs(right) * (1 if (left < 0) == (right < 0) else -1)


def _ceiling(left: int, right: int) -> int:
    return -(-left // right)


_SIGNED: dict[str, Callable[..., int]] = {"add": operator.add, "sub": operator.sub, "mul": operator.mul}
_SIGNED |= {"andi": operator.and_, "ori": operator.or_, "xori": operator.xor, "minsi": min, "maxsi": max}
_SIGNED |= {"eq": operator.eq, "slt": operator.lt, "extsi": int, "trunci": int, "index_cast": int}
_SIGNED |= {"divsi": _truncated, "floordivsi": operator.floordiv, "ceildivsi": _ceiling}
_SIGNED["remsi"] = lambda left, right: left - _truncated(left, right) * right
_UNSIGNED: dict[str, Callable[..., int]] = {"divui": operator.floordiv, "remui": operator.mod, "ceildivui": _ceiling}
_UNSIGNED |= {"minui": min, "maxui": max, "ult": operator.lt, "extui": int, "index_castui": int}
FOLDED = frozenset(_SIGNED) | frozenset(_UNSIGNED)
DIVISIONS = frozenset(name for name in FOLDED if "div" in name or "rem" in name)


def fold(name: str, numbers: list[int], bits: int, result_bits: int) -> int | None:
    """The result of the op on operands of width `bits`; None for a division by zero."""
    if name in DIVISIONS and not numbers[1]:
        return None
    if name in _UNSIGNED:
        return wrap(_UNSIGNED[name](*[number % (1 << bits) for number in numbers]), result_bits)
    return wrap(_SIGNED[name](*[-number for number in numbers] if bits == 1 else numbers), result_bits)
