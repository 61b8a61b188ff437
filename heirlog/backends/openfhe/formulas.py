"""Our own C++ for the cleartext ops that heir-translate lacks or gets wrong.

Each such op is handed to it as a call, and in its text a lambda then takes the place of the callee's name.
"""

import math
import re

from heirlog.ir import arrays, attributes, types
from heirlog.ir.core import Module, Op
from heirlog.ir.rewriter import Rewriter

_RESHAPES = ("tensor.collapse_shape", "tensor.expand_shape", "tensor.reshape")
_SCALARS = {"i1": "bool", "index": "size_t", "f16": "float", "bf16": "float", "f32": "float", "f64": "double"}
_LIBRARY = (
    *("acos", "acosh", "asin", "asinh", "atan", "atanh", "cbrt", "ceil", "cos", "cosh", "erf", "erfc", "exp", "exp2"),
    *("expm1", "floor", "log", "log10", "log1p", "log2", "round", "sin", "sinh", "sqrt", "tan", "tanh", "trunc"),
)
_FORMULAS = {
    **{name: f"std::{name}({{x}})" for name in _LIBRARY},
    **{name: f"std::{name}({{x}}, {{y}})" for name in ("atan2", "copysign")},
    **dict.fromkeys(("extsi", "trunci", "index_cast", "sitofp", "extf"), "{x}"),
    **dict.fromkeys(("extui", "index_castui", "uitofp"), "{u}"),
    **dict.fromkeys(("powf", "fpowi"), "std::pow({x}, {y})"),
    **dict.fromkeys(("absf", "absi"), "std::abs({x})"),
    "fptosi": "int64_t({x})",
    "fptoui": "uint64_t({x})",
    "negf": "-{x}",
    "rsqrt": "1 / std::sqrt({x})",
    "roundeven": "std::nearbyint({x})",
    "remf": "std::fmod({x}, {y})",
    "fma": "std::fma({x}, {y}, {z})",
    "maxnumf": "std::fmax({x}, {y})",
    "minnumf": "std::fmin({x}, {y})",
    "maximumf": "std::isnan({y}) ? {y} : std::max({x}, {y})",
    "minimumf": "std::isnan({y}) ? {y} : std::min({x}, {y})",
    "andi": "{x} & {y}",
    "ori": "{x} | {y}",
    "shli": "{u} << {v}",
    "shrsi": "{x} >> {v}",
    "shrui": "{u} >> {v}",
    "divsi": "{x} / {y}",
    "divui": "{u} / {v}",
    "remsi": "{x} % {y}",
    "remui": "{u} % {v}",
    "floordivsi": "{x} / {y} - ({x} % {y} && ({x} < 0) != ({y} < 0))",
    "ceildivsi": "{x} / {y} + ({x} % {y} && ({x} < 0) == ({y} < 0))",
    "ceildivui": "{u} / {v} + ({u} % {v} != 0)",
    "maxsi": "std::max({x}, {y})",
    "minsi": "std::min({x}, {y})",
    "maxui": "std::max({u}, {v})",
    "minui": "std::min({u}, {v})",
}
"""`x`, `y` and `z` are the operands' elements. `u` and `v` are the first two, read without a sign."""
_ORDERS = ("<", "<=", ">", ">=")
_COMPARISONS = (
    *(f"{{x}} {sign} {{y}}" for sign in ("==", "!=", *_ORDERS)),
    *(f"{{u}} {sign} {{v}}" for sign in _ORDERS),
)
"""By the number of `cmpi`'s predicate."""


def scalar_type(type: str) -> str:
    """That of its elements, in heir-translate's C++."""
    return _SCALARS.get(types.element(type), f"int{types.integer_bits(type)}_t")


class Formulas:
    """`module` is the copy to translate."""

    def __init__(self, module: Module) -> None:
        self.module, self._lambdas = module.clone(), list[str]()
        self._prefix, functions = "cleartext_", self.module.functions()
        while any(self._prefix in attributes.symbol_name(function) for function in functions):
            self._prefix += "_"
        rewriter = Rewriter(self.module)
        for function in functions:
            for op in function.walk():
                if text := _lambda(op):
                    self._call(rewriter, function, op, text)
        rewriter.commit()

    def _call(self, rewriter: Rewriter, function: Op, op: Op, text: str) -> None:
        name, result = f"{self._prefix}{len(self._lambdas)}", [op.results[0].type]
        self._lambdas.append(text)
        type = types.function_type([value.type for value in op.operands], result)
        callee = Op("func.func", props={"sym_name": f'"{name}"', "function_type": type, "sym_visibility": '"private"'})
        callee.add_region()
        rewriter.insert_before(function, callee)
        rewriter.supersede(op, Op("func.call", op.operands, result, {"callee": f"@{name}"}))

    def written_into(self, code: str) -> str:
        code = re.sub(rf"(?m)^\S[^\n=]* {self._prefix}\d+\(.*\);\n", "", code)
        return re.sub(rf"(?<== ){self._prefix}(\d+)(?=\()", lambda found: self._lambdas[int(found[1])], code)


def _lambda(op: Op) -> str | None:
    names = "abc"[: len(op.operands)]
    opening = f"[]({', '.join(f'const auto& {name}' for name in names)})"
    if op.name in _RESHAPES:  # Every tensor is a flat vector.
        return f"{opening} {{ return a; }}"
    if not (formula := _formula(op)):
        return None
    type, readings = op.results[0].type, dict[str, str]()
    for name, signed, unsigned, value in zip(names, "xyz", "uvw", op.operands, strict=False):
        readings[signed], readings[unsigned] = _readings(name + "[i]" * types.is_shaped(value.type), value.type)
    scalar, number = scalar_type(type), formula.format_map(readings)
    number = f"bool(({number}) & 1)" if scalar == "bool" else f"{scalar}({number})"
    if not types.is_shaped(type):
        return f"{opening} {{ return {number}; }}"
    filling = f"for (size_t i = 0; i < r.size(); ++i) r[i] = {number};"
    return f"{opening} {{ std::vector<{scalar}> r({math.prod(arrays.sized(type))}); {filling} return r; }}"


def _formula(op: Op) -> str | None:
    dialect, _, name = op.name.partition(".")
    if op.name == "arith.cmpi":
        return _COMPARISONS[attributes.integer(op.props["predicate"]) or 0]
    if op.name == "arith.select" and types.is_shaped(op.operands[0].type):
        return "{x} ? {y} : {z}"
    return _FORMULAS.get(name) if dialect in ("arith", "math") else None


def _readings(element: str, type: str) -> tuple[str, str]:
    """With a sign and without."""
    if not (bits := types.integer_bits(type)):
        return element, element
    if bits == 1:
        return f"(-int64_t({element}))", f"uint64_t({element})"
    return f"int64_t({element})", f"uint64_t(uint{bits}_t({element}))"
