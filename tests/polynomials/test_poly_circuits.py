"""The circuits themselves, with no IR."""

import random
from fractions import Fraction

import numpy as np
import pytest
from numpy.polynomial.chebyshev import chebval

from heirlog.polynomials.arithmetic import Unfit, arithmetic_of
from heirlog.polynomials.bases import trimmed
from heirlog.polynomials.circuit import Constant, X
from heirlog.polynomials.planner import Planner
from heirlog.polynomials.pricing import Platform
from heirlog.polynomials.series import Series
from heirlog.targets import load_target

METHODS = ("depth", "ps", "horner")
DEGREES = (7, 15, 31, 63, 127)
UNIT = (-1.0, 1.0)


def lower(series, method="depth", type="f64", target="heir", scheme=None):
    planner = Planner(arithmetic_of(type), method, Platform(load_target(target, scheme), scheme, "time"))
    return planner.circuit, planner.lower(series, frozenset([X]))


def dense(basis, degree, domain=UNIT, step=1):
    generator = random.Random(degree)
    return Series.of(basis, {k: generator.uniform(-1, 1) for k in range(degree, -1, -step)}, domain)


def run(circuit, result, x):
    """The value and the depth of a node, worked out from the steps alone."""
    values, depths = {X: x}, {X: 0}
    for node in circuit.needed(result):
        kind, operands = circuit.steps[node]
        a, b = (each.number if isinstance(each, Constant) else values[each] for each in operands)
        values[node] = {"add": a + b, "sub": a - b, "mul": a * b}[kind]
        depths[node] = max(depths[each] for each in circuit.steps[node].nodes) + (kind == "mul")
    return values[result], depths[result]


def test_each_degree_reaches_the_least_depth():
    x = np.linspace(-1, 1, 201)
    for degree in (*range(1, 35), 47, 63, 64, 65, 100, 127, 128):
        series = dense("chebyshev", degree)
        circuit, lowering = lower(series)
        values, depth = run(circuit, lowering.result, x)
        assert depth == lowering.depth == degree.bit_length()
        assert np.abs(values - chebval(x, list(map(float, series.coefficients)))).max() < 1e-8


@pytest.mark.parametrize("target", ["heir", "seal"])
@pytest.mark.parametrize("scheme", [None, "ckks"])
def test_products_at_the_least_depth(target, scheme):
    lowerings = [lower(dense("chebyshev", degree), target=target, scheme=scheme)[1] for degree in DEGREES]
    assert [each.products for each in lowerings] == [5, 8, 13, 18, 27]


@pytest.mark.parametrize("basis", ["monomial", "chebyshev"])
def test_paterson_stockmeyer_products(basis):
    assert [lower(dense(basis, degree), "ps")[1].products for degree in DEGREES] == [4, 6, 10, 14, 21]


@pytest.mark.parametrize("basis", ["monomial", "chebyshev"])
@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("degree", [62, 63])
def test_odd_and_even_series_take_fewer_products(basis, method, degree):
    halved, full = (lower(dense(basis, degree, step=step), method)[1] for step in (2, 1))
    assert halved.products < full.products


@pytest.mark.parametrize("method", METHODS)
def test_random_series_keep_their_values(method):
    generator = random.Random(1)
    for _ in range(60):
        degree, density = generator.randint(0, 24), generator.choice([1, 0.5, 0.1])
        basis = generator.choice(["monomial", "chebyshev"])
        domain = generator.choice([UNIT, (0, 1), (2, 4), (-0.9, 1.2), (-3, 5)]) if basis == "chebyshev" else UNIT
        numbers = [1, -1, 2, -3, 0.5, generator.random()]
        terms = {k: generator.choice(numbers) for k in range(degree + 1) if generator.random() < density}
        series, x = Series.of(basis, terms, domain), np.linspace(*domain, 33)
        circuit, lowering = lower(series, method)
        assert np.allclose(run(circuit, lowering.result, x)[0], series.evaluate(x), rtol=0, atol=1e-10)
        factors = [circuit.steps[node].operands[1] for node in circuit.needed(lowering.result)]
        kinds = [circuit.steps[node].kind for node in circuit.needed(lowering.result)]
        assert not {("mul", Constant(c)) for c in (0, 1, -1, 2)} & set(zip(kinds, factors, strict=True))


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("bits", [1, 8, 64])
def test_integers_agree_modulo_their_width(method, bits):
    generator = random.Random(bits)
    for _ in range(15):
        terms = {k: generator.choice([0, 1, -1, 128, 256, 2**70 + 3]) for k in range(generator.randint(1, 14))}
        series = Series.of(generator.choice(["monomial", "chebyshev"]), terms, generator.choice([None, (1, 2)]))
        circuit, lowering = lower(series, method, f"i{bits}")
        x = np.array([0, 1, -7, 100], dtype=object)
        assert not ((run(circuit, lowering.result, x)[0] - series.evaluate(x)) % 2**bits).any()


@pytest.mark.parametrize("method", METHODS)
def test_a_huge_sparse_degree_takes_only_squarings(method):
    _, lowering = lower(Series.of("monomial", {0: 1, 65536: -1}), method, "i32")
    assert (lowering.products, lowering.depth) == (16, 16)


def test_a_domain_costs_a_level_only_where_folding_it_would_lose_precision():
    domains = [(-3, 3), (0, 1), (5, 7), (-23.82, 14.38), (-100, 100), (0, 1e-300), (-1e300, 1e300)]
    assert [lower(dense("chebyshev", 5, domain))[1].depth for domain in domains] == [3, 3, 3, 3, 4, 4, 4]
    for degree, depth in [(7, 4), (9, 4), (12, 4), (13, 5), (24, 5), (48, 6)]:
        series, x = dense("chebyshev", degree, (-7, 9)), np.linspace(-7, 9, 33)
        circuit, lowering = lower(series)
        assert run(circuit, lowering.result, x) == (pytest.approx(series.evaluate(x), abs=1e-10), depth)


def test_a_term_is_dropped_by_its_effect_on_the_domain():
    def kept(terms, domain, basis="monomial"):
        return [k for k, _ in trimmed(Series.of(basis, terms, domain)).terms]

    assert kept({0: 1, 8: 1e-13}, UNIT) == [0]
    assert kept({0: 1, 8: 1e-13}, (0, 100)) == kept({0: 1, 8: 1e-13}, None) == [0, 8]
    assert kept({0: 1, 8: 1e-13}, (0, 100), "chebyshev") == [0]
    assert kept({0: 1e-20, 1: 1e-21}, UNIT) == [0, 1]
    assert kept({0: 1, 8: 1}, (0, 1000)) == [0, 8]
    assert kept({0: 1, 1: 6e-13, 2: 7e-13}, UNIT) == [0, 2]


@pytest.mark.parametrize(
    ("terms", "domain", "message"),
    [
        ({1: 1e6}, None, r"1e\+06 overflows f16"),
        ({1: 1, 2: 1e-9}, None, "1e-09 rounds to 0 in f16"),
        ({8: 1}, (0, 100), "terms overflow f16"),
    ],
)
def test_what_a_type_cannot_hold_is_refused(terms, domain, message):
    with pytest.raises(Unfit, match=message):
        lower(Series.of("monomial", terms, domain), type="f16")


@pytest.mark.parametrize(("type", "dtype"), [("f16", np.float16), ("f32", np.float32)])
def test_rounding_is_that_of_the_type(type, dtype):
    values = np.random.default_rng(0).normal(size=2000) * 10.0 ** np.linspace(-50, 40, 2000)
    with np.errstate(over="ignore"):
        assert np.array_equal(arithmetic_of(type).round(values), values.astype(dtype))


def test_a_coefficient_past_the_doubles_still_wraps():
    circuit, lowering = lower(Series.of("monomial", {1: Fraction(10**400 + 7)}, UNIT), type="i8")
    assert run(circuit, lowering.result, 1)[0] == 7
