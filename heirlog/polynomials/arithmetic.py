"""What differs between element types: the names of the ops, and which numbers can be held."""

import math
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from heirlog.ir import types
from heirlog.ir.integers import wrap

Floats = NDArray[np.float64]


class Unfit(ValueError):
    """A polynomial that its type cannot evaluate, or a function that cannot be approximated as asked."""

    def __init__(self, message: str, help: str = "") -> None:
        super().__init__(message)
        self.help = help


@dataclass(frozen=True)
class Integers:
    """Integers that wrap around."""

    name: str
    bits: int
    suffix: ClassVar[str] = "i"

    def number(self, exact: Fraction) -> float:
        return wrap(int(exact), self.bits)

    def constant(self, number: float) -> float:
        return wrap(int(number), self.bits)


@dataclass(frozen=True)
class Reals:
    """Floats with `precision` significant bits, whose magnitudes stay below 2 to the `exponent`."""

    name: str
    precision: int
    exponent: int
    suffix: ClassVar[str] = "f"

    def number(self, exact: Fraction) -> float:
        """Coefficients are combined as doubles, and only rounded to the type when they become constants."""
        return float(exact)

    def constant(self, number: float) -> float:
        rounded = number if self.precision == 53 else float(self.round(number))
        if not math.isfinite(rounded):
            raise Unfit(f"the constant {number:.3g} overflows {self.name}", "use a wider type")
        return rounded

    def round(self, values: Any) -> Any:
        """The nearest values of this type, as doubles."""
        if self.precision == 53:
            return values
        unit = np.ldexp(1.0, np.maximum(np.frexp(values)[1], 3 - self.exponent) - self.precision)
        rounded = np.rint(values / unit) * unit
        return np.where(np.abs(rounded) >= 2.0**self.exponent, np.copysign(np.inf, rounded), rounded)


Arithmetic = Integers | Reals
# Coefficients are doubles, so wider types gain nothing.
_REALS = {"f16": (11, 16), "bf16": (8, 128), "tf32": (11, 128), "f32": (24, 128)}
_REALS |= dict.fromkeys(("f64", "f80", "f128"), (53, 1024))


def arithmetic_of(type: str) -> Arithmetic:
    name = types.element(type)
    if types.is_secret(type):
        raise Unfit(f"arith ops do not take {type}", "move the op into a secret.generic")
    if not type.startswith("memref"):
        if name in _REALS:
            return Reals(name, *_REALS[name])
        if name.startswith("i") and (bits := types.integer_bits(name)):
            return Integers(name, bits)
    raise Unfit(f"{type} is not supported", "use signless integers or floats of 16 bits or more, or tensors of them")
