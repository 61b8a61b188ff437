"""The arithmetic of loop bounds, folded where its inputs are constants."""

import operator
from collections.abc import Iterable
from typing import NamedTuple

from heirlog.ir import affine, constants, types
from heirlog.ir.affine import SYMBOL_MAP
from heirlog.ir.core import NO_ATTRIBUTES, Attributes, Op, Value
from heirlog.ir.syntax.forms import INTEGER_PREDICATES

Number = int | Value
_FOLDS = {"addi": operator.add, "subi": operator.sub, "muli": operator.mul}
_RIGHT_IDENTITIES = {"addi": 0, "subi": 0, "muli": 1, "divui": 1}


class MapBound(NamedTuple):
    """A bound of an `affine.for`. `combiner` is the op that computes it: affine.apply, affine.max or affine.min."""

    map: str
    operands: list[Value]
    combiner: str = "affine.apply"


Bound = Number | MapBound


def as_map(bound: Bound) -> MapBound:
    """A value must be a valid affine dimension."""
    if isinstance(bound, MapBound):
        return bound
    if isinstance(bound, int):
        return MapBound(affine.constant_map(bound), [])
    return MapBound("affine_map<(d0) -> (d0)>", [bound])


def is_combined(bound: Bound) -> bool:
    """Whether the bound is a maximum or a minimum, whose value is not in general a valid affine dimension."""
    return isinstance(bound, MapBound) and bound.combiner != "affine.apply"


class Emitter:
    """Collects new ops in order. Its numbers have the `type` of a loop's counter."""

    def __init__(self, type: str, offset: int) -> None:
        self.type = type
        self.offset = offset
        self.largest = (1 << (types.integer_bits(type) or 1) - 1) - 1
        self.ops: list[Op] = []
        self._constants: dict[int, Value] = {}

    def op(
        self, name: str, operands: Iterable[Value], results: Iterable[str] = (), props: Attributes = NO_ATTRIBUTES
    ) -> Op:
        self.ops.append(Op(name, operands, results, props, offset=self.offset))
        return self.ops[-1]

    def fits(self, number: int) -> bool:
        """Whether `number` reads the same in this type with a sign and without one."""
        return 0 <= number <= self.largest

    def number(self, bound: Bound) -> Number:
        if not isinstance(bound, MapBound):
            return bound
        if bound.map == SYMBOL_MAP:
            return bound.operands[0]
        return self.op(bound.combiner, bound.operands, ["index"], {"map": bound.map}).results[0]

    def value(self, bound: Bound) -> Value:
        number = self.number(bound)
        if isinstance(number, Value):
            return number
        if number not in self._constants:
            self.ops.append(constants.constant(number, self.type, self.offset))
            self._constants[number] = self.ops[-1].results[0]
            self._constants[number].name = f"%c{number}"
        return self._constants[number]

    def arith(self, name: str, left: Number, right: Number) -> Number:
        if isinstance(left, int) and isinstance(right, int) and name in _FOLDS:
            return int(_FOLDS[name](left, right))
        if right == _RIGHT_IDENTITIES.get(name):
            return left
        if name == "addi" and left == 0:
            return right
        return self.op(f"arith.{name}", [self.value(left), self.value(right)], [self.type]).results[0]

    def apply(self, expression: str, *inputs: Number) -> Value:
        """An affine expression with a `{}` field for each input. The result is a valid affine dimension."""
        operands = list(dict.fromkeys(number for number in inputs if isinstance(number, Value)))
        terms = [f"d{operands.index(number)}" if isinstance(number, Value) else number for number in inputs]
        dimensions = ", ".join(f"d{index}" for index in range(len(operands)))
        return self.value(MapBound(f"affine_map<({dimensions}) -> ({expression.format(*terms)})>", operands))

    def less(self, left: Bound, right: Bound, unsigned: bool) -> Value:
        predicate = {"predicate": f"{INTEGER_PREDICATES.index('ult' if unsigned else 'slt')} : i64"}
        test = self.op("arith.cmpi", [self.value(left), self.value(right)], ["i1"], predicate).results[0]
        test.name = "%runs"
        return test
