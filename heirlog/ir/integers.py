"""What each integer op computes. Integers are kept signed and wrapped to their width, and an `i1` is 0 or 1.

An op is a formula: a Python expression of the operands `{0}` and `{1}` and of their width. The interpreter pastes
formulas into the code of hot loops, where a call for each op would take most of the time.
"""

from collections.abc import Callable
from functools import cache

from heirlog.ir import attributes, types
from heirlog.ir.core import Op
from heirlog.ir.faults import Fault
from heirlog.ir.syntax.forms import ARITHMETIC, INTEGER_PREDICATES

# The ops of `arith` and `math` without their dialect, and the predicates of `arith.cmpi`.
_SIGNED = {
    "addi": "{0} + {1}",
    "subi": "{0} - {1}",
    "muli": "{0} * {1}",
    "andi": "{0} & {1}",
    "ori": "{0} | {1}",
    "xori": "{0} ^ {1}",
    "divsi": "{0} // {1} if ({0} < 0) == ({1} < 0) else -(-{0} // {1})",
    "remsi": "{0} % abs({1}) if {0} >= 0 else -(-{0} % abs({1}))",
    "floordivsi": "{0} // {1}",
    "ceildivsi": "-(-{0} // {1})",
    "maxsi": "max({0}, {1})",
    "minsi": "min({0}, {1})",
    "shrsi": "{0} >> shift({1}, {bits})",
    "absi": "abs({0})",
    "ipowi": "power({0}, {1}, {bits})",
    **dict.fromkeys(("extsi", "trunci", "index_cast", "sitofp"), "{0}"),
    "eq": "{0} == {1}",
    "ne": "{0} != {1}",
    "slt": "{0} < {1}",
    "sle": "{0} <= {1}",
    "sgt": "{0} > {1}",
    "sge": "{0} >= {1}",
}
_UNSIGNED = {
    "divui": "{0} // {1}",
    "remui": "{0} % {1}",
    "ceildivui": "-(-{0} // {1})",
    "maxui": "max({0}, {1})",
    "minui": "min({0}, {1})",
    "shli": "{0} << shift({1}, {bits})",
    "shrui": "{0} >> shift({1}, {bits})",
    "ctlz": "{bits} - {0}.bit_length()",
    "cttz": "({0} & -{0}).bit_length() - 1 if {0} else {bits}",
    "ctpop": "{0}.bit_count()",
    **dict.fromkeys(("extui", "index_castui", "uitofp"), "{0}"),
    **{f"u{order}": _SIGNED[f"s{order}"] for order in ("lt", "le", "gt", "ge")},
}
_FORMULA_OF = _SIGNED | _UNSIGNED
FORMULAS: dict[Callable[..., int], str] = {}
"""The formula of each function that `operation` has made. It runs with the names of `SCOPE`."""


def wrap(number: int, bits: int) -> int:
    """`number` as an integer of this width."""
    half = 1 << bits - 1
    return number & 1 if bits == 1 else (number + half & 2 * half - 1) - half


def _shift(amount: int, bits: int) -> int:
    if not 0 <= amount < bits:
        raise Fault(f"a shift by {amount} is out of range for {bits} bits")
    return amount


def _power(base: int, exponent: int, bits: int) -> int:
    if exponent < 0:
        return int((1 // base) ** (exponent % 2)) if abs(base) <= 1 else 0
    return pow(base, exponent, 1 << bits)


SCOPE = {"shift": _shift, "power": _power, "wrap": wrap}


@cache
def operation(name: str, bits: int, result_bits: int | None) -> Callable[..., int]:
    """The op `name` on operands of width `bits`. With no `result_bits`, its result is not wrapped.

    Where the op is undefined, the function raises ZeroDivisionError or Fault.
    """
    operands = ["{0}", "{1}"]
    if name in _UNSIGNED:
        operands = [f"({operand} & {(1 << bits) - 1:#x})" for operand in operands]
    elif bits == 1:
        operands = [f"(-{operand})" for operand in operands]
    formula = _FORMULA_OF[name].format(*operands, bits=bits)
    if result_bits == 1:
        formula = f"1 if {formula} else 0" if name in INTEGER_PREDICATES else f"({formula}) & 1"
    elif result_bits and (formula != "{0}" or result_bits < bits):
        half = 1 << result_bits - 1
        formula = f"n if {-half:#x} <= (n := {formula}) < {half:#x} else wrap(n, {result_bits})"
    function: Callable[..., int] = eval(f"lambda a, b=None: {formula.format('a', 'b')}", dict(SCOPE))
    FORMULAS[function] = formula
    return function


def operation_of(op: Op) -> Callable[..., int] | None:
    """What `op` does to each element, if it is arithmetic on"""
    name = op.name.partition(".")[2]
    if op.name == "arith.cmpi":
        name = INTEGER_PREDICATES[attributes.integer(op.props["predicate"]) or 0]
    if op.name in ARITHMETIC and name in _FORMULA_OF and (bits := types.integer_bits(op.operands[0].type)):
        return operation(name, bits, types.integer_bits(op.results[0].type))
    return None
