"""A refusal names another scheme only if that one has all the program's numbers."""

import pytest

from heirlog import HeirlogError, parse
from heirlog.analysis.relations import Analysis
from heirlog.driver.room import source_faults
from heirlog.support.options import Options

COMPARISON = "%c = arith.constant 0.5 : f32\n%p = arith.cmpf ogt, %x, %c : f32\n"
MIXED = [
    ("f32", COMPARISON.replace("%p", "%r"), "i1"),
    ("i8", "%r = arith.sitofp %x : i8 to f32", "f32"),
    ("i1", "%c = arith.constant 0.5 : f32\n%d = arith.constant 2.0 : f32\n%r = arith.select %x, %c, %d : f32", "f32"),
    ("i8", "%f = arith.sitofp %x : i8 to f32\n" + COMPARISON.replace("%p", "%r").replace("%x", "%f"), "i1"),
]


def faults(given, body, result, scheme):
    text = f"func.func @f(%x: {given} {{secret.secret}}) -> {result} {{\n{body}\nreturn %r : {result}\n}}"
    options = Options(engine="clingo", scheme=scheme)
    return source_faults(Analysis(parse(text), options), options)


@pytest.mark.parametrize("scheme", ["ckks", "bgv"])
@pytest.mark.parametrize("program", MIXED, ids=range(len(MIXED)))
def test_no_scheme_is_advised_for_a_mixed_program(program, scheme):
    with pytest.raises(HeirlogError, match="no scheme mixes secret floats and integers"):
        faults(*program, scheme)


@pytest.mark.parametrize(
    ("program", "wrong", "right"),
    [
        (("f32", COMPARISON + "%r = arith.uitofp %p : i1 to f32", "f32"), "bgv", "ckks"),
        (("i16", "%r = arith.muli %x, %x : i16", "i16"), "ckks", "bgv"),
    ],
)
def test_the_scheme_that_is_advised_takes_the_program(program, wrong, right):
    with pytest.raises(HeirlogError, match=f"need --scheme {right}"):
        faults(*program, wrong)
    assert faults(*program, right) == []
