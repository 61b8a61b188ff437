"""The elementwise ops on secrets, as sums, products and functions."""

from collections.abc import Sequence

import numpy as np

from heirlog.ir import types
from heirlog.ir.core import Op, Value
from heirlog.ir.kernels import SERIES_OPS
from heirlog.passes.packing.values import Algebra, Clear, Item, Known, Secret

_CASTS = {f"arith.{name}" for name in ("extsi", "extui", "trunci", "sitofp", "uitofp", "index_cast", "index_castui")}
_NEUTRAL = dict.fromkeys(("divsi", "divui", "ceildivsi", "ceildivui", "floordivsi"), 1)
_NEUTRAL |= dict.fromkeys(("shrsi", "shrui", "ori", "xori"), 0) | {"andi": -1}


def elementwise(algebra: Algebra, op: Op, items: Sequence[Item]) -> Item | None:
    """What `op` gives of operands among which is a secret. None if no sums and products compute it."""
    type, name = types.element(op.results[0].type), op.name.partition(".")[2]
    match name, items:
        case "addf" | "addi", [left, right]:
            return algebra.add(op, type, left, right)
        case "subf" | "subi", [left, right]:
            return algebra.add(op, type, left, right, -1)
        case "mulf" | "muli", [left, right]:
            return algebra.multiply(op, type, left, right)
        case "negf", [only]:
            return algebra.multiply(op, type, only, Known(-1))
        case "fma", [left, right, term]:
            return algebra.add(op, type, algebra.multiply(op, type, left, right), term)
        case "divf", [left, Known(data)]:
            return algebra.multiply(op, type, left, Known(1 / np.asarray(data, np.float64)))
        case "divf", [left, Clear() as right]:
            return algebra.multiply(op, type, left, algebra.in_cleartext(op, op, [Known(1), right]))
        case "shli", [left, Known(data)]:
            return algebra.multiply(op, type, left, Known(np.left_shift(1, data)))
        case "fpowi" | "ipowi" | "powf", [Secret() as base, Known(data)] if _is_one_count(data):
            return _power(algebra, op, type, base, int(np.max(data)))
        case "extf" | "truncf", [only]:  # A ciphertext has one precision.
            return only
        case "select", [condition, yes, no]:
            return select(algebra, op, type, condition, yes, no)
        case _, [left, Known(data)] if name in _NEUTRAL and np.all(data == _NEUTRAL[name]):
            return left
        case "andi" | "ori" | "xori", [left, right] if type == "i1":
            return _logic(algebra, op, left, right)
        case _, [Secret(numbers)] if op.name in _CASTS or op.name in SERIES_OPS:
            return algebra.apply("function", op, type, [numbers])
    return None


def _logic(algebra: Algebra, op: Op, left: Item, right: Item) -> Secret:
    """Each form stays within [0, 1] by intervals too, so a chain of them needs no larger a plaintext modulus."""
    wide = "i8"  # An i1 cannot hold the weight -1.

    def cast(name: str, item: Item, source: str, target: str) -> Secret:
        like = Op(name, [Value(source, op)], [target], offset=op.offset)
        return algebra.apply("function", like, target, [algebra.numbers(op, item, source)])

    def negated(item: Item) -> Secret:
        return algebra.add(op, wide, Known(1), item, -1)

    left, right = (left, right) if isinstance(left, Secret) else (right, left)
    bit = cast("arith.extui", left, "i1", wide)
    if not isinstance(right, Secret):
        sides: dict[str, tuple[Item, Item]] = {"arith.andi": (bit, Known(0)), "arith.ori": (Known(1), bit)}
        result = select(algebra, op, wide, right, *(sides.get(op.name) or (negated(bit), bit)))
        return cast("arith.trunci", result, wide, "i1")
    other = cast("arith.extui", right, "i1", wide)
    if op.name == "arith.andi":
        result = algebra.multiply(op, wide, bit, other)
    elif op.name == "arith.ori":
        result = negated(algebra.multiply(op, wide, negated(bit), negated(other)))
    else:
        result = _power(algebra, op, wide, algebra.add(op, wide, bit, other, -1), 2)
    return cast("arith.trunci", result, wide, "i1")


def _is_one_count(data: object) -> bool:
    numbers = np.unique(np.asarray(data))
    return len(numbers) == 1 and 0 <= numbers[0] < 1 << 32 and numbers[0] == int(numbers[0])


def _power(algebra: Algebra, op: Op, type: str, base: Secret, exponent: int) -> Secret:
    if exponent < 2:
        return base if exponent else Secret(algebra.numbers(op, Known(np.ones(base.numbers.shape)), type))
    rest = _power(algebra, op, type, algebra.multiply(op, type, base, base), exponent // 2)
    return algebra.multiply(op, type, base, rest) if exponent % 2 else rest


def select(algebra: Algebra, op: Op, type: str, condition: Item, yes: Item, no: Item) -> Secret:
    if isinstance(condition, Known):
        return Secret(np.where(condition.data, algebra.numbers(op, yes, type), algebra.numbers(op, no, type)))
    cast = Op("arith.uitofp" if types.is_float(type) else "arith.extui", [Value("i1", op)], [type], offset=op.offset)
    if isinstance(condition, Secret):
        bit = condition if type == "i1" else algebra.apply("function", cast, type, [condition.numbers])
        return algebra.add(op, type, no, algebra.multiply(op, type, bit, algebra.add(op, type, yes, no, -1)))
    choice = Op("arith.select", [Value(each, op) for each in ("i1", type, type)], [type])
    masks = [algebra.in_cleartext(op, choice, [condition, Known(taken), Known(1 - taken)]) for taken in (1, 0)]
    sides = [algebra.numbers(op, side, type) for side in (yes, no)]
    return algebra.total(op, type, list(zip(sides, masks, strict=True)))
