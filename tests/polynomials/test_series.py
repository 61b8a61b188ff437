from fractions import Fraction

import numpy as np
import pytest
from support import case, heir_opt, needs_heir

from heirlog.ir.syntax.reader import parse
from heirlog.polynomials.series import read_series
from heirlog.support.errors import HeirlogError


def program(attribute, type="f64", attrs="", ring="f64"):
    return f"""!p = !polynomial.polynomial<ring=<coefficientType={ring}>>
func.func @f(%x: {type} {{secret.secret}}) -> {type} {{
  %y = polynomial.eval {attribute}, %x {attrs} : {type}
  return %y : {type}
}}"""


def series_of(module):
    return read_series(module, next(op for op in module.walk() if op.name == "polynomial.eval"))


def typed(kind, body):
    return f"#polynomial.typed_{kind}_polynomial<{body}> : !p"


SPELLINGS = [
    ("int", "1 + -2x + 0x10 x**2 + 0x**3 + x**5", [1, -2, 16, 0, 0, 1]),
    ("int", "99999999999999999999999y**2 + 7", [7, 0, 99999999999999999999999]),
    ("int", "0", [0]),
    ("float", "0x3FF0000000000000 + -2.5e-13x + 1.0x**2 + 1.0e+10 x**3", [1, -2.5e-13, 1, 1e10]),
    ("chebyshev", "[0.1 : f32, 0x4000000000000000 : f64, -1.0E-20, 3, 0.0]", [float(np.float32(0.1)), 2, -1e-20, 3]),
    ("chebyshev", "[]", [0]),
]


@pytest.mark.parametrize(("kind", "body", "expected"), SPELLINGS)
def test_coefficients_are_exact(kind, body, expected):
    assert series_of(parse(program(typed(kind, body)), "p.mlir")).coefficients == expected


@needs_heir
@pytest.mark.parametrize(("kind", "body", "expected"), SPELLINGS)
@pytest.mark.parametrize("flags", [(), ("--mlir-print-op-generic",)])
def test_what_heir_prints_is_read(kind, body, expected, flags):
    assert series_of(parse(heir_opt(program(typed(kind, body)), *flags), "p.mlir")).coefficients == expected


def test_the_domain_moves_only_a_chebyshev_series():
    domain = "{domain_lower = 2.0 : f64, domain_upper = 6.0 : f64}"
    chebyshev = series_of(parse(program(typed("chebyshev", "[0.0, 0.0, 1.0]"), attrs=domain), "p.mlir"))
    monomial = series_of(parse(program(typed("float", "1.0x**2"), attrs=domain), "p.mlir"))
    assert chebyshev.evaluate([2.0, 4.0, 5.0]).tolist() == [1, -1, -0.5]
    assert chebyshev.evaluate(np.array([Fraction(13, 3)])).tolist() == [Fraction(-17, 18)]
    assert monomial.evaluate([2.0, 4.0, 5.0]).tolist() == [4, 16, 25]


def test_integers_wrap_in_their_own_type():
    series = series_of(case("poly_integer"))
    assert series.evaluate(np.arange(3, dtype=np.int32)).tolist() == [3, 22, 1907]
    exact = series.evaluate(np.array([-77], dtype=object))[0]
    assert exact < -(2**57)
    assert series.evaluate(np.int8(-77)) == (exact + 128) % 256 - 128


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (program(typed("int", "1 + x + x")), "two terms of degree 1"),
        (program(typed("int", "x + y**2")), "more than one variable"),
        (program(typed("int", "1 + ")), "expected a term"),
        (program(typed("int", "1.5x")), "expected an integer"),
        (program(typed("int", "x**100000000000")), "past the limit"),
        (program(typed("chebyshev", str([1.0] * 5000))), "limit of 4096 terms"),
        (program(typed("chebyshev", "[0x7FF0000000000000 : f64]")), "not a finite f64"),
        (program(typed("float", "0.5x"), "i32"), "needs fractions"),
        (program(typed("int", "x"), ring="!mod_arith.int<17:i32>"), "not !mod_arith.int"),
        (program(typed("int", "x"), "complex<f32>"), "not on complex"),
        (program(typed("int", "x"), attrs="{domain_lower = 1.0}"), "domain_upper is missing"),
        (program(typed("int", "x"), attrs="{domain_lower = 1.0, domain_upper = 1.0}"), "must be below"),
        (program("3 : i32"), "expected an int, float or Chebyshev polynomial"),
    ],
    ids=lambda value: value if len(value) < 50 else "",
)
def test_bad_polynomials_are_refused_at_their_line(text, message):
    with pytest.raises(HeirlogError, match=f"p.mlir:3:.*{message}"):
        series_of(parse(text, "p.mlir"))
