"""The polynomial of a `polynomial.eval`: read from the op, written to one, and evaluated directly."""

import math
import re
import struct
from collections.abc import Mapping
from dataclasses import dataclass
from fractions import Fraction
from functools import lru_cache
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from heirlog.ir import attributes, types
from heirlog.ir.attributes import Malformed
from heirlog.ir.core import Module, Op, Value

MAX_DEGREE = 1 << 20
MAX_TERMS = 4096
DOMAIN_KEYS = ("domain_lower", "domain_upper")

Basis = Literal["monomial", "chebyshev"]
Domain = tuple[float, float]
Terms = tuple[tuple[int, Fraction], ...]

_ATTRIBUTE = re.compile(r"#polynomial(?:\.|\s*<\s*)(?:typed_)?(int|float|chebyshev)_polynomial\s*<([^<>]*)>(.*)", re.S)
_NUMBER = r"-?\s*(?:0x[0-9a-fA-F]{1,400}|[0-9]{1,400}(?:\.[0-9]*)?(?:[eE][-+]?[0-9]{1,9})?)"
_TYPED_NUMBER = re.compile(rf"({_NUMBER})\s*(?::\s*(\w+))?")
_MONOMIAL = re.compile(rf"\s*({_NUMBER})?\s*(?:([A-Za-z_]\w*)\s*(?:\*\s*\*\s*([0-9]{{1,40}})\s*)?)?(\+|\Z)")
_FOREIGN_RING = re.compile(r"coefficientType\s*=\s*(![\w.]+)")
_F64_RING = "!polynomial.polynomial<ring = <coefficientType = f64>>"


@dataclass(frozen=True)
class Series:
    """The sum over `terms` of coefficient times x^k, or times T_k(scale * x + shift).

    `terms` holds (k, exact coefficient) by rising k, and no zero. A Chebyshev series maps `domain` onto [-1, 1].
    For a monomial one, `domain` only says where x lies. It is None where the op states none.
    """

    basis: Basis
    terms: Terms
    domain: Domain | None = None

    @classmethod
    def of(cls, basis: Basis, coefficients: Mapping[int, float | Fraction], domain: Domain | None = None) -> "Series":
        return cls(basis, _terms(coefficients), domain)

    @property
    def degree(self) -> int:
        return self.terms[-1][0] if self.terms else 0

    @property
    def coefficients(self) -> list[Fraction]:
        """One for each k from 0 to the degree."""
        given, zero = dict(self.terms), Fraction(0)
        return [given.get(k, zero) for k in range(self.degree + 1)]

    @property
    def argument(self) -> tuple[Fraction, Fraction]:
        """The scale and shift that give the argument of the basis polynomials from x."""
        if self.basis == "monomial" or self.domain is None:
            return Fraction(1), Fraction(0)
        lower, upper = map(Fraction, self.domain)
        return 2 / (upper - lower), (lower + upper) / (lower - upper)

    @property
    def is_integral(self) -> bool:
        return all(number.denominator == 1 for number in (*self.argument, *dict(self.terms).values()))

    def evaluate(self, x: ArrayLike) -> NDArray[Any]:
        """The value at each element: in float64 for floats, wrapped to their own type for integers, and exact for
        Python integers or fractions in an array of objects. Integers give floats if the series is not integral.
        """
        points = np.asarray(x)
        flat = points.reshape(-1)
        with np.errstate(all="ignore"):
            if points.dtype == object:
                result = self._sum(flat, int if self.is_integral else Fraction)
            elif points.dtype.kind in "biu" and self.is_integral:
                result = self._sum(flat.astype(np.uint64), lambda number: np.uint64(int(number) % (1 << 64)))
                result = (result & np.uint64(1) if points.dtype == bool else result).astype(points.dtype)
            else:
                result = self._sum(flat.astype(np.float64), float)
        return result.reshape(points.shape)

    def _sum(self, x: NDArray[Any], number: Any) -> NDArray[Any]:
        total = later = np.zeros_like(x)
        if self.basis == "monomial":
            above = self.degree
            for k, coefficient in reversed(self.terms):
                total, above = total * x ** (above - k) + number(coefficient), k
            return np.asarray(total * x**above)
        scale, shift = map(number, self.argument)
        y = x * scale + shift
        first, *rest = map(number, self.coefficients)
        for coefficient in reversed(rest):
            total, later = (y + y) * total - later + coefficient, total
        return np.asarray(y * total - later + first)


def read_series(module: Module, op: Op) -> Series:
    """The polynomial of a `polynomial.eval`, or an error at the op if its operand's type cannot evaluate it."""
    try:
        basis, terms = _parse(module.resolve(op.props.get("polynomial") or op.attrs.get("polynomial", "")))
    except Malformed as fault:
        raise module.error(op, f"cannot read this polynomial: {fault}") from None
    series = Series(basis, terms, read_domain(module, op))
    type = types.element(op.operands[0].type)
    if not types.is_float(type) and not types.integer_bits(type):
        raise module.error(op, f"a polynomial is evaluated on integers or floats, not on {type}")
    if types.integer_bits(type) and not series.is_integral:
        help = "convert the operand with arith.sitofp"
        raise module.error(op, f"this polynomial needs fractions, which {type} cannot hold", help)
    if types.is_float(type) and any(abs(number) >= 2**1023 for number in (*series.argument, *dict(terms).values())):
        raise module.error(op, f"a coefficient of this polynomial, or the scale of its domain, overflows {type}")
    return series


def read_domain(module: Module, op: Op) -> Domain | None:
    """The interval that HEIR's attributes on `op` state."""
    missing = [key for key in DOMAIN_KEYS if key not in op.attrs]
    if len(missing) == 2:
        return None
    if missing:
        raise module.error(op, f"this domain has one end only: {missing[0]} is missing")
    try:
        lower, upper = (_typed_number(module.resolve(op.attrs[key])) for key in DOMAIN_KEYS)
    except Malformed as fault:
        raise module.error(op, f"cannot read this domain: {fault}") from None
    if not lower < upper:
        raise module.error(op, f"domain_lower must be below domain_upper, but they are {lower:g} and {upper:g}")
    return lower, upper


def evaluation(series: Series, operand: Value, offset: int) -> Op:
    """A `polynomial.eval` of a series whose coefficients are doubles."""
    if series.basis == "chebyshev":
        body = f"chebyshev_polynomial <[{', '.join(map(_literal, series.coefficients))}]>"
    else:
        body = f"float_polynomial <{' + '.join(f'{_literal(c)} x**{k}' for k, c in series.terms)}>"
    props = {"polynomial": f"#polynomial<typed_{body} : {_F64_RING}>"}
    attrs = {key: f"{_literal(end)} : f64" for key, end in zip(DOMAIN_KEYS, series.domain or (), strict=False)}
    return Op("polynomial.eval", [operand], [operand.type], props, attrs, offset)


def _literal(number: float | Fraction) -> str:
    return np.format_float_scientific(float(number), trim="0")


def _terms(coefficients: Mapping[int, float | Fraction]) -> Terms:
    return tuple((k, Fraction(coefficient)) for k, coefficient in sorted(coefficients.items()) if coefficient)


@lru_cache(maxsize=64)
def _parse(text: str) -> tuple[Basis, Terms]:
    match = _ATTRIBUTE.fullmatch(text)
    if not match:
        raise Malformed(f"expected an int, float or Chebyshev polynomial, found '{text[:60]}'")
    kind, body, ring = match.groups()
    if foreign := _FOREIGN_RING.search(ring):
        raise Malformed(f"its coefficients must be integers or floats, not {foreign[1]}")
    if kind != "chebyshev":
        return "monomial", _terms(_monomials(" ".join(body.split()), kind == "int"))
    items = attributes.split(body.strip())
    _check_count(len(items))
    return "chebyshev", _terms(dict(enumerate(map(_typed_number, items))))


def _monomials(text: str, integral: bool) -> dict[int, float]:
    coefficients: dict[int, float] = {}
    variables = set()
    start, more = 0, True
    while more:
        match = _MONOMIAL.match(text, start)
        if not match or not (match[1] or match[2]):
            raise Malformed(f"expected a term such as 3x**2, then + or >, found '{text[start : start + 30].strip()}'")
        literal, variable, exponent, more = match[1] or "1", match[2], match[3], bool(match[4])
        k = int(exponent or 1) if variable else 0
        coefficient = attributes.integer(literal) if integral else _float(literal, "f64")
        variables.add(variable)
        if coefficient is None:
            raise Malformed(f"expected an integer, found '{literal[:30]}'")
        if k in coefficients:
            raise Malformed(f"it has two terms of degree {k}")
        if len(variables - {None}) > 1:
            raise Malformed("it has more than one variable")
        if k > MAX_DEGREE:
            raise Malformed(f"degree {k} is past the limit of {MAX_DEGREE}")
        coefficients[k], start = coefficient, match.end()
        _check_count(len(coefficients))
    return coefficients


def _check_count(count: int) -> None:
    if count > MAX_TERMS:
        raise Malformed(f"it has more than the limit of {MAX_TERMS} terms")


def _typed_number(text: str) -> float:
    match = _TYPED_NUMBER.fullmatch(text)
    if not match:
        raise Malformed(f"expected a number, found '{text[:30]}'")
    whole = attributes.integer(text)
    return _float(match[1] if whole is None else str(whole), match[2] or "f64")


def _float(literal: str, type: str) -> float:
    """The finite number that a decimal literal, or a hexadecimal bit pattern, stands for in `type`."""
    literal = "".join(literal.split())
    code = types.FLOAT_CODES.get(type, ">d")
    try:
        if literal.startswith("0x"):
            bits = int(literal, 16).to_bytes(struct.calcsize(types.FLOAT_CODES[type]))
        else:
            bits = struct.pack(code, float(literal))
        if math.isfinite(number := struct.unpack(code, bits)[0]):
            return float(number)
    except (KeyError, ValueError, OverflowError):
        pass
    raise Malformed(f"{literal[:30]} is not a finite {type}")
