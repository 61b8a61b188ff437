"""Float ops with a rounding mode."""

import math

import pytest
from support import case

from heirlog.ir.syntax.reader import parse
from heirlog.running.interpreter import run

MODES = ("to_nearest_even", "downward", "upward", "toward_zero", "to_nearest_away")


def test_narrowing_rounds_down_and_up():
    assert run(case("run_truncf_rounding_mode"), None, [16777217.5]).results == [16777216, 16777218]


@pytest.mark.parametrize(
    ("name", "left", "right", "expected"),
    [
        ("addf", 2048, 1, [2048, 2048, 2050, 2048, 2050]),
        ("subf", -2048, 0.5, [-2048, -2050, -2048, -2048, -2048]),
        ("mulf", 3, 5, [15] * 5),
        ("mulf", 60000, 2, [math.inf, 65504, math.inf, 65504, math.inf]),
        ("divf", 4096, 3, [1365, 1365, 1366, 1365, 1365]),
        ("divf", 1, 0, [math.inf] * 5),
    ],
)
@pytest.mark.parametrize("type", ["f16", "tensor<1xf16>"])
def test_each_mode(name, left, right, expected, type):
    text = f"func.func @f(%a: T, %b: T) -> T {{ %r = arith.{name} %a, %b MODE : T\n return %r : T }}".replace("T", type)
    found = [run(parse(text.replace("MODE", mode)), None, [left, right]).results[0].item() for mode in MODES]
    assert found == expected
