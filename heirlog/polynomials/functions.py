"""The functions of one variable that can be approximated, with where each is undefined and where it is not smooth."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from heirlog.polynomials.arithmetic import Floats, Unfit
from heirlog.polynomials.series import Domain

Formula = Callable[[Floats], Floats]
Line = tuple[float, float]
"""A slope and an intercept."""
_MAX_STEPS = 64


@dataclass(frozen=True)
class RealFunction:
    """Two functions are equal if their names and parameters are.

    It is defined where its formula is finite at both ends of an interval with no pole in it. Its poles and kinks
    repeat every `period`, if that is not 0. A kink is a corner, a jump or a vertical tangent. `usual` is where its
    operand is taken to lie if bounds on that reach to where it is undefined. A comparison has `levels`,
    which are its values below and above its one kink.
    """

    name: str
    formula: Formula = field(compare=False)
    parameters: tuple[object, ...] = ()
    poles: tuple[float, ...] = ()
    kinks: tuple[float, ...] = ()
    period: float = 0.0
    needs: str = ""
    usual: Domain = (-math.inf, math.inf)
    levels: tuple[float, float] | None = None

    def __call__(self, x: Floats) -> Floats:
        with np.errstate(all="ignore"):
            return np.asarray(self.formula(x), dtype=np.float64)

    def _within(self, points: tuple[float, ...], domain: Domain) -> list[float]:
        lower, upper = domain
        if self.period:
            firsts = [point + self.period * math.ceil((lower - point) / self.period) for point in points]
            points = tuple(first + self.period * step for first in firsts for step in range(_MAX_STEPS))
        return [point for point in points if lower <= point <= upper]

    def corners(self, domain: Domain) -> Floats:
        return np.array(self._within(self.kinks, domain))

    def jumps(self, domain: Domain) -> bool:
        corners = self.corners(domain)
        left, right = (self(np.clip(np.nextafter(corners, side), *domain)) for side in (-np.inf, np.inf))
        return not np.allclose(left, right, rtol=1e-6, atol=1e-9)

    def undefined(self, domain: Domain) -> list[float]:
        """Some points of `domain` where it is undefined, if there are any."""
        ends = [end for end in domain if self.needs and not np.isfinite(self(np.array(end)))]
        return ends or self._within(self.poles, domain)

    def require_defined(self, domain: Domain, advice: str = "") -> None:
        if faults := self.undefined(domain):
            message = f"{self.name} is undefined at {faults[0]:g}, in the interval [{domain[0]:g}, {domain[1]:g}]"
            raise Unfit(message, f"it needs {self.needs or 'a domain with no pole'}{advice}")


def _sigmoid(x: Floats) -> Floats:
    return np.asarray(1 / (1 + np.exp(-x)))


_ENTIRE: dict[str, Formula] = {
    **{name: getattr(np, name) for name in ("exp", "exp2", "expm1", "sin", "cos", "sinh", "cosh", "tanh")},
    **{name: np.vectorize(getattr(math, name), otypes=[float]) for name in ("erf", "erfc")},
    "atan": np.arctan,
    "asinh": np.arcsinh,
}
_POSITIVE = "x > 0", (0.1, math.inf)
"""HEIR's default domain starts there too."""
_PARTIAL: dict[str, tuple[Formula, str, Domain]] = {
    "log": (np.log, *_POSITIVE),
    "log2": (np.log2, *_POSITIVE),
    "log10": (np.log10, *_POSITIVE),
    "log1p": (np.log1p, "x > -1", (-0.9, math.inf)),
    "sqrt": (np.sqrt, "x >= 0", (0, math.inf)),
    "rsqrt": (lambda x: 1 / np.sqrt(x), *_POSITIVE),
    "asin": (np.arcsin, "-1 <= x <= 1", (-1, 1)),
    "acos": (np.arccos, "-1 <= x <= 1", (-1, 1)),
    "acosh": (np.arccosh, "x >= 1", (1, math.inf)),
    "atanh": (np.arctanh, "-1 < x < 1", (-0.9, 0.9)),
}
_STAIRS: dict[str, Formula] = {
    "floor": np.floor,
    "ceil": np.ceil,
    "trunc": np.trunc,
    "roundeven": np.rint,
    "round": lambda x: np.trunc(x + np.copysign(0.5, x)),
}
SIGMOID = RealFunction("sigmoid", _sigmoid)
SILU = RealFunction("silu", lambda x: x * _sigmoid(x))
FALLING_SIGMOID = RealFunction("1 - sigmoid", lambda x: _sigmoid(-x))
UNARY = {
    **{f"math.{name}": RealFunction(name, formula) for name, formula in _ENTIRE.items()},
    **{f"math.{name}": RealFunction(name, row[0], needs=row[1], usual=row[2]) for name, row in _PARTIAL.items()},
    **{f"math.{name}": RealFunction(name, formula, kinks=(0.0,), period=0.5) for name, formula in _STAIRS.items()},
    "math.tan": RealFunction("tan", np.tan, poles=(math.pi / 2,), period=math.pi),
    "math.absf": RealFunction("abs", np.abs, kinks=(0.0,)),
    "math.cbrt": RealFunction("cbrt", np.cbrt, kinks=(0.0,)),
    "math_ext.sign": RealFunction("sign", np.sign, kinks=(0.0,), levels=(-1, 1)),
    "math_ext.sigmoid": SIGMOID,
}
BINARY: dict[str, tuple[str, np.ufunc]] = {
    **dict.fromkeys(("arith.maximumf", "arith.maxnumf"), ("max", np.maximum)),
    **dict.fromkeys(("arith.minimumf", "arith.minnumf"), ("min", np.minimum)),
    **dict.fromkeys(("math.powf", "math.fpowi"), ("pow", np.power)),
    "math.atan2": ("atan2", np.arctan2),
    "math.copysign": ("copysign", np.copysign),
    "arith.divf": ("div", np.divide),
}


def with_constant(op_name: str, constant: float, first: bool) -> RealFunction:
    """An op of `BINARY` with a constant as its first or second operand."""
    name, operation = BINARY[op_name]
    formula = partial(operation, constant) if first else lambda x: operation(x, constant)
    label = f"{name}({constant:g}, x)" if first else f"{name}(x, {constant:g})"
    if name in ("max", "min"):
        return RealFunction("relu" if (name, constant) == ("max", 0) else label, formula, kinks=(constant,))
    if name == "pow" and first:
        # Only a positive base has powers all along an interval.
        return RealFunction(
            label,
            formula if constant > 0 else lambda x: x * np.nan,
            (constant,),
            needs="a base above 0" if constant <= 0 else "",
        )
    has_pole = name == "div" or (name == "pow" and constant < 0)
    needs = ("x > 0" if has_pole else "x >= 0") if name == "pow" and constant % 1 else ""
    poles, usual = (0.0,) * has_pole, _POSITIVE[1] if has_pole else (0, math.inf)
    function = RealFunction(label, formula, (constant,), poles=poles, kinks=(0.0,), needs=needs)
    return replace(function, usual=usual) if needs else function


def two_lines(threshold: float, below: Line, above: Line) -> RealFunction:
    """One line below the threshold and another above it, as in a leaky ReLU."""

    def formula(x: Floats) -> Floats:
        return np.where(x < threshold, below[0] * x + below[1], above[0] * x + above[1])

    if below[0] == above[0] == 0:
        name = f"comparison with {threshold:g}"
        return RealFunction(name, formula, (below, above), kinks=(threshold,), levels=(below[1], above[1]))
    name = "relu" if (threshold, below, above) == (0, (0, 0), (1, 0)) else f"select at {threshold:g}"
    return RealFunction(name, formula, (below, above), kinks=(threshold,))
