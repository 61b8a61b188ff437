import pytest
from support import case, corpus, managed_corpus, needs_corpus

from heirlog import Options, optimise, parse

PRODUCT = "%m = arith.muli %x, %x : i32"


def report(module):
    return optimise(module, Options(passes=(), engine="clingo", objective="count", assumed_trips=10)).report


def program(body, helper=""):
    constants = "".join(f"%c{number} = arith.constant {number} : index\n" for number in range(6))
    return parse(
        f"{helper}\nfunc.func @f(%x: i32 {{secret.secret}}, %n: index, %flag: i1) {{\n{constants}{body}\nreturn }}"
    )


@pytest.mark.parametrize(
    ("body", "products", "assumed"),
    [
        (f"affine.for %i = 0 to 5 {{ affine.for %j = 0 to 3 {{ {PRODUCT} }} }}", 15, 0),
        (f"scf.for %i = %c0 to %c5 step %c1 {{ scf.for %j = %i to %c5 step %c1 {{ {PRODUCT} }} }}", 15, 0),
        (f"affine.for %i = 0 to 9 {{ affine.if affine_set<(d) : (d mod 4 == 0)>(%i) {{ {PRODUCT} }} }}", 3, 0),
        (f"%k = arith.muli %c4, %c5 : index\nscf.for %i = %c0 to %k step %c3 {{ {PRODUCT} }}", 7, 0),
        (f"affine.for %i = 0 to 4000000000 {{ {PRODUCT} }}", 4000000000, 0),
        (f"affine.for %i = 0 to %n {{ {PRODUCT} }}", 10, 1),
        (f"affine.for %i = 0 to 3 {{ scf.if %flag {{ {PRODUCT} }} }}", 1.5, 1),
    ],
)
def test_products_executed(body, products, assumed):
    found = report(program(body))
    assert found["before"]["products"] == products
    assert len(found["assumed_trip_counts"] + found["assumed_branches"]) == assumed


@pytest.mark.parametrize(("limit", "products"), [("%c4", 4), ("%n", 10)])
def test_a_while_loop_is_followed_if_its_counter_is_known(limit, products):
    body = f"""%r = scf.while (%k = %c0) : (index) -> index {{
      %more = arith.cmpi ult, %k, {limit} : index
      scf.condition(%more) %k : index
    }} do {{
    ^bb0(%j: index):
      {PRODUCT}
      %next = arith.addi %j, %c1 : index
      scf.yield %next : index
    }}"""
    assert report(program(body))["before"]["products"] == products


@pytest.mark.parametrize(("inner", "products"), [("", 4), ("func.call @g(%x) : (i32) -> ()", 40)])
def test_a_function_runs_as_often_as_it_is_called(inner, products):
    helper = f"func.func private @g(%x: i32) {{ {PRODUCT}\n{inner}\nreturn }}"
    call = "func.call @g(%x) : (i32) -> ()"
    assert report(program(f"{call}\naffine.for %i = 0 to 3 {{ {call} }}", helper))["before"]["products"] == products


def test_guards_on_loop_counters_are_followed():
    assert report(case("relin_baby_giant"))["before"]["relinearizations"] == 60


@needs_corpus
def test_counts_match_the_corpus_index():
    for row in managed_corpus():
        found = report(corpus(row["file"]))
        # In two files a guard can hand on a public zero, which is encrypted and rotated. The index leaves those out.
        zeros = {"conv_1d.ckks.mlir": 1, "conv_pool_fusion_nokernel.ckks.mlir": 2}.get(row["file"], 0)
        assert found["before"]["rotations"] == int(row["rotations"]) + zeros and not found["assumed_branches"]
        for key in ("products", "relinearizations", "modreduces"):
            assert found["before"][key] == int(row[key]), row["file"]
