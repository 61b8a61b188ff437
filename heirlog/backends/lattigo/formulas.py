"""The `arith` and `math` ops on cleartext, in Go. An integer is an int64, and a float a float64.

A formula stands alone on the right of `:=`, and is spaced as gofmt spaces it there.
"""

from collections.abc import Sequence

from heirlog.backends.lattigo.writer import Statements, number
from heirlog.ir import attributes, types
from heirlog.ir.core import Op
from heirlog.ir.syntax.forms import FLOAT_PREDICATES, INTEGER_PREDICATES

_ORDERS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
_OPERATORS = {"addi": "+", "subi": "-", "muli": "*", "andi": "&", "ori": "|", "xori": "^", "divsi": "/", "remsi": "%"}
_SIGNED = {
    **{name: f"{{0}} {operator} {{1}}" for name, operator in _OPERATORS.items()},
    **{name: f"fhe.Bit({{0}} {_ORDERS[name[-2:]]} {{1}})" for name in INTEGER_PREDICATES if name[0] != "u"},
    **dict.fromkeys(("extsi", "trunci", "index_cast"), "{0}"),
    "floordivsi": "fhe.FloorDiv({0}, {1})",
    "ceildivsi": "fhe.CeilDiv({0}, {1})",
    "maxsi": "max({0}, {1})",
    "minsi": "min({0}, {1})",
    "shrsi": "{0} >> fhe.Shift({1}, {bits})",
    "absi": "max({0}, -{0})",
    "ipowi": "fhe.Power({0}, {1})",
    "sitofp": "float64({0})",
}
_UNSIGNED = {
    **{name: f"fhe.Bit({{0}} {_ORDERS[name[-2:]]} {{1}})" for name in INTEGER_PREDICATES if name[0] == "u"},
    **dict.fromkeys(("extui", "index_castui"), "int64({0})"),
    **{name: f"int64(fhe.Counts({{0}}, {{bits}})[{at}])" for at, name in enumerate(("ctlz", "cttz", "ctpop"))},
    "divui": "int64({0} / {1})",
    "remui": "int64({0} % {1})",
    "ceildivui": "int64({0}/{1}) + fhe.Bit({0}%{1} != 0)",
    "maxui": "int64(max({0}, {1}))",
    "minui": "int64(min({0}, {1}))",
    "shli": "int64({0} << fhe.Shift({1}, {bits}))",
    "shrui": "int64({0} >> fhe.Shift({1}, {bits}))",
    "uitofp": "float64({0})",
}
_IN_MATH = (
    "acos acosh asin asinh atan atanh cbrt ceil cos cosh erf erfc exp exp2 expm1 floor log log10 log1p log2 round sin"
    " sinh sqrt tan tanh trunc"
)
_UNORDERED = "math.IsNaN({0}) || math.IsNaN({1})"
_FLOAT = {
    **{name: f"math.{name.capitalize()}({{0}})" for name in _IN_MATH.split()},
    **{f"{name}f": f"{{0}} {sign} {{1}}" for name, sign in (("add", "+"), ("sub", "-"), ("mul", "*"), ("div", "/"))},
    **dict.fromkeys(("extf", "truncf"), "{0}"),
    "negf": "-{0}",
    "absf": "math.Abs({0})",
    "remf": "math.Mod({0}, {1})",
    "powf": "math.Pow({0}, {1})",
    "fpowi": "math.Pow({0}, float64({1}))",
    "atan2": "math.Atan2({0}, {1})",
    "copysign": "math.Copysign({0}, {1})",
    "roundeven": "math.RoundToEven({0})",
    "fma": "math.FMA({0}, {1}, {2})",
    "rsqrt": "1 / math.Sqrt({0})",
    "sigmoid": "1 / (1 + math.Exp(-{0}))",
    "sign": "fhe.Choose({0} == 0 || math.IsNaN({0}), {0}, math.Copysign(1, {0}))",
    "maximumf": "max({0}, {1})",
    "minimumf": "min({0}, {1})",
    "maxnumf": "fhe.Choose({0} > {1} || math.IsNaN({1}), {0}, {1})",
    "minnumf": "fhe.Choose({0} < {1} || math.IsNaN({1}), {0}, {1})",
}
_COMPARISONS = {
    **{f"o{name}": f"{{0}} {order} {{1}}" for name, order in _ORDERS.items()},
    **{f"u{name}": f"{{0}} {order} {{1}} || {_UNORDERED}" for name, order in _ORDERS.items()},
    "one": "{0} < {1} || {0} > {1}",
    "ord": "!math.IsNaN({0}) && !math.IsNaN({1})",
    "uno": _UNORDERED,
    "true": "max({0}, {1}) > 0 || true",
    "false": "max({0}, {1}) > 0 && false",
}
_BITCASTS = {
    ("f32", "i32"): "int64(math.Float32bits(float32({0})))",
    ("f64", "i64"): "int64(math.Float64bits({0}))",
    ("i32", "f32"): "float64(math.Float32frombits(uint32({0})))",
    ("i64", "f64"): "math.Float64frombits(uint64({0}))",
}


def computed(go: Statements, op: Op, operands: Sequence[str]) -> str | None:
    """An expression for one element of the result, from variables that hold the operands'. None if there is none."""
    name, source, type = op.name.partition(".")[2], types.element(op.operands[0].type), op.results[0].type
    bits, predicate = types.integer_bits(source), attributes.integer(op.props.get("predicate", "0")) or 0
    name, formula = INTEGER_PREDICATES[predicate] if name == "cmpi" else name, None
    if attributes.integer(op.props.get("roundingmode", "0")):
        return None
    if name == "select":
        return "fhe.Choose({} != 0, {}, {})".format(*operands)
    if name == "cmpf":
        # Go's vet finds fault with a variable that is compared to itself in a condition of several parts.
        second = go.temporary(operands[1]) if operands[0] == operands[1] else operands[1]
        return f"fhe.Bit({_COMPARISONS[FLOAT_PREDICATES[predicate]].format(operands[0], second)})"
    if name == "bitcast":
        formula = _BITCASTS.get((source, types.element(type)), "{0}" if source == types.element(type) else None)
    elif name in ("fptosi", "fptoui"):
        size = 2.0 ** (types.integer_bits(type) or 0)
        low = -size / 2 if name == "fptosi" else 0.0
        formula = f"fhe.Truncated({{0}}, {number(low)}, {number(low + size)})"
    elif not bits:
        formula = _FLOAT.get(name)
    elif name in _UNSIGNED:
        formula, operands = _UNSIGNED[name], [f"fhe.Unsigned({operand}, {bits})" for operand in operands]
    else:  # With its sign, an i1 is 0 or -1.
        formula, operands = _SIGNED.get(name), [go.temporary(f"-{each}") if bits == 1 else each for each in operands]
    if formula is None:
        return None
    expression, width = formula.format(*operands, bits=bits), types.integer_bits(type) or 0
    if types.element(type) == "f32":
        return f"fhe.Single({expression})"
    if 0 < width < types.INDEX_BITS and not expression.startswith("fhe.Bit"):
        return f"fhe.Wrap({expression if expression.isidentifier() else go.temporary(expression)}, {width})"
    return expression
