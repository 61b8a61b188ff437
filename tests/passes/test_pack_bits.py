"""Logic on secret bits becomes sums and products."""

import itertools

import numpy as np
import pytest
from support import cli
from test_pack import assert_gives, packed

from heirlog import parse
from heirlog.analysis.relations import Analysis
from heirlog.driver.room import source_faults
from heirlog.support.errors import HeirlogError
from heirlog.support.options import Options

A, B = np.array(list(itertools.product((0, 1), repeat=2))).T
LOGIC = {"andi": A & B, "ori": A | B, "xori": A ^ B}


def program(body, second="{secret.secret}"):
    head = f"!b = tensor<4xi1>\nfunc.func @f(%a: !b {{secret.secret}}, %b: !b {second}) -> !b {{"
    return f"{head}\n%k = arith.constant dense<[false, true, false, true]> : !b\n{body}\nreturn %r : !b\n}}"


@pytest.mark.parametrize("name", LOGIC)
@pytest.mark.parametrize(("operands", "second"), [("%a, %b", "SECRET"), ("%b, %a", ""), ("%a, %k", "")])
def test_truth_tables_hold_without_wrapping(name, operands, second):
    """A ciphertext does not wrap at one bit, so no sum or product may be left in that type."""
    module, _ = packed(program(f"%r = arith.{name} {operands} : !b", second))
    assert_gives(module, [A, B], [LOGIC[name]])
    on_bits = {op.name for op in module.walk() if op.results and op.results[0].type.endswith("xi1>")}
    assert on_bits.isdisjoint(f"arith.{each}" for each in (*LOGIC, "addi", "subi", "muli"))


def test_a_long_chain_compiles_with_no_doubt_about_its_range():
    steps = [f"%v{n + 1} = arith.{name} %v{n}, %{'ab'[n % 2]} : !b" for n, name in enumerate([*LOGIC] * 2)]
    text = program("\n".join(["%v0 = arith.xori %a, %k : !b", *steps, "%r = arith.xori %v6, %a : !b"]))
    done = cli("compile", "-", "--scheme", "bgv", "--backend", "lattigo", "--engine", "clingo", input=text)
    assert "\npackage main\n" in done.stdout and "warning" not in done.stderr


@pytest.mark.parametrize(
    ("text", "is_packed", "cause"),
    [
        (program("%s = arith.addi %a, %b : !b\n%r = arith.xori %a, %s : !b"), False, "cast_range"),
        (program("%r = arith.xori %a, %b : !b"), True, "impossible_op"),
        (
            program("%r = arith.xori %a, %b : !b").replace("xi1", "xi8").replace("false", "0").replace("true", "1"),
            False,
            "impossible_op",
        ),
    ],
    ids=["a sum that wraps", "packed already", "wider integers"],
)
def test_logic_that_products_cannot_do_is_refused(engine, text, is_packed, cause):
    options = Options(engine=engine, scheme="bgv")
    with pytest.raises(HeirlogError, match=cause):
        source_faults(Analysis(parse(text), options), options, packed=is_packed)
