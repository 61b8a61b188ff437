import random
import re

import numpy as np
import pytest
from programs import random_arguments, random_program
from support import case

from heirlog.analysis.relations import Analysis
from heirlog.driver.pipeline import optimise
from heirlog.ir.syntax.reader import parse
from heirlog.passes.context import Context
from heirlog.passes.regroup import regrouping as regroup
from heirlog.running.interpreter import run
from heirlog.support.options import Options
from heirlog.validate.checks import check

ARGUMENTS = [2, 3, 5, 7]


def function(body, type="i32"):
    secrets = ", ".join(f"%{name}: T {{secret.secret}}" for name in "abcd")
    literal = "dense<{}>" if "tensor" in type else "{}.0" if "f" in type else "{}"
    constants = f"%zero = arith.constant {literal.format(0)} : T\n%k = arith.constant {literal.format(9)} : T"
    text = f"func.func @f({secrets}, %n: index) -> T {{\n{constants}\n{body}\nreturn %r : T\n}}"
    text = re.sub(r"= (add|sub|mul) (.*)", rf"= arith.\1{'f' if 'f' in type else 'i'} \2 : T", text)
    return parse(re.sub(r"\bT\b", type, text), "in.mlir")


def optimised(module, *passes, **settings):
    """The output, read back from its text and checked."""
    options = Options(passes=passes or None, engine="clingo", check=False, **settings)
    output = parse(str(optimise(module, options).module), "out.mlir")
    verdict = check(Analysis(output, options), options, prove=False)
    assert verdict.status == "holds", f"{verdict}\n{output}"
    return output


def executed(module, output, trips=6):
    """The ops that `output` executes, once it is known to give the results of `module`."""
    before, after = (run(each, arguments=[*ARGUMENTS, trips]) for each in (module, output))
    assert after.results == before.results
    return after.op_counts


def applies(module, **settings):
    return regroup.applies(Context(module, Options(engine="clingo", **settings)))


@pytest.mark.parametrize("scheme", [None, "bgv", "ckks"])
def test_the_linear_term_goes_last(scheme):
    module = case("relin_linear_term_first")
    outcome = run(optimised(module, scheme=scheme), arguments=ARGUMENTS)
    assert outcome.results == [7 + 6 + 15 + 10] and outcome.op_counts["mgmt.relinearize"] == 1


@pytest.mark.parametrize("passes", [(), ("regroup", "place"), ("peel", "regroup", "place")])
@pytest.mark.parametrize("scheme", [None, "bgv"])
def test_a_dot_product_from_zero_is_relinearized_once_and_stays_rolled(passes, scheme):
    module = case("relin_loop_dot_from_zero")
    output = optimised(module, *(passes and ("manage", *passes)), scheme=scheme)
    outcome = run(output)
    assert np.array_equal(outcome.results, run(module).results) and outcome.op_counts["mgmt.relinearize"] == 1
    assert str(output).count("arith.muli") == 2 and "affine.for" in str(output)


def loop(body, start="%d", bound="6"):
    return f"%r = affine.for %i = 0 to {bound} iter_args(%acc = {start}) -> T {{\n{body}\naffine.yield %next : T\n}}"


PRODUCT = "%p = mul %a, %b\n%next = add %acc, %p"
WHILE = """%one = arith.constant 1 : index
    %c0 = arith.constant 0 : index
    %r, %last = scf.while (%i = %c0, %x = %d) : (index, T) -> (T, index) {
      %more = arith.cmpi slt, %i, %n : index
      scf.condition(%more) %x, %i : T, index
    } do {
    ^bb0(%acc: T, %j: index):
      %p = mul %a, %b
      %s = sub %acc, %p
      %next = add %s, %c
      %j1 = arith.addi %j, %one : index
      scf.yield %j1, %next : index, T
    }"""
LOOPS = {
    "onto a ciphertext": loop(PRODUCT),
    "onto a plaintext": loop(PRODUCT, "%k"),
    "of unknown length": loop(PRODUCT, bound="%n"),
    "subtracting": loop("%p = mul %a, %b\n%next = sub %acc, %p"),
    "subtracting from zero": loop("%p = mul %a, %b\n%next = sub %acc, %p", "%zero"),
    "with linear terms": loop("%p = mul %a, %b\n%s = add %acc, %c\n%t = add %s, %p\n%next = sub %t, %k"),
    "nested": loop(loop(PRODUCT, "%outer").replace("%r", "%inner").replace("%i ", "%j "))
    .replace("%acc = %d", "%outer = %d")
    .replace("}\naffine.yield %next", "}\naffine.yield %inner"),
    "while": WHILE,
}


@pytest.mark.parametrize("name", LOOPS)
@pytest.mark.parametrize("scheme", [None, "ckks"])
def test_a_loop_of_products_needs_one_relinearization(name, scheme):
    module = function(LOOPS[name])
    output = optimised(module, "manage", "regroup", "place", scheme=scheme)
    assert executed(module, output)["mgmt.relinearize"] == 1
    executed(module, output, trips=0)


@pytest.mark.parametrize("scheme", ["bgv", "ckks"])
def test_shallow_products_are_computed_at_the_level_of_their_sum(scheme):
    products = "%ab = mul %a, %b\n%abc = mul %ab, %c\n%cd = mul %c, %d\n%ad = mul %a, %d\n"
    module = function(products + "%s = sub %abc, %cd\n%r = sub %s, %ad")
    assert executed(module, optimised(module, "manage", "place", scheme=scheme))["mgmt.relinearize"] == 2
    assert executed(module, optimised(module, scheme=scheme))["mgmt.relinearize"] == 2

    module = function(products + loop(PRODUCT, "%abc"))
    output = optimised(module, "manage", "regroup", "place", scheme=scheme)
    assert executed(module, output)["mgmt.relinearize"] == 2


def test_rescaled_terms_are_gathered_for_one_modreduce():
    terms = "\n".join(f"%{x}1 = mul %{x}, %k\n%{x}2 = mgmt.modreduce %{x}1 : T" for x in "abc")
    module = function(
        terms + "\n%low = mgmt.level_reduce %d : T\n%s = add %low, %a2\n%t = add %s, %b2\n%r = add %t, %c2"
    )
    assert executed(module, optimised(module, "place", scheme="bgv"))["mgmt.modreduce"] == 3
    assert executed(module, optimised(module, scheme="bgv"))["mgmt.modreduce"] == 1


def test_a_zero_is_dropped_unless_all_is_subtracted_from_it():
    module = function("%s = add %zero, %a\n%r = sub %s, %zero")
    assert not executed(module, optimised(module, "regroup")).keys() & {"arith.addi", "arith.subi"}
    assert not applies(function("%r = sub %zero, %a"))


PAIR = "%ab = mul %a, %b\n%cd = mul %c, %d\n"


@pytest.mark.parametrize(
    "body",
    [
        PAIR + "%s = add %ab, %cd\n%r = add %s, %a",
        PAIR + "%s = add %a, %ab\n%t = add %s, %cd\n%r = mul %t, %s",
        "%s = add %k, %zero\n%t = add %s, %k\n%r = add %t, %a",
        loop("%p = mul %acc, %b\n%next = add %acc, %p"),
        loop("%p = mul %a, %b\n%next = sub %p, %acc"),
        loop("%next = add %acc, %b"),
        PAIR + "%s = add %ab, %a\n%t = add %s, %cd\n%r = sub %t, %ab",
    ],
    ids=["good order", "shared partial sum", "cleartext", "read accumulator", "alternating", "linear", "cancelling"],
)
def test_nothing_to_gain(body):
    assert not applies(function(body, "f32"))


@pytest.mark.parametrize(
    ("body", "scheme", "expected"),
    [
        ("%s = add %ab, %left\n%r = add %s, %cd", "ckks", True),
        ("%s = add %ab, %left\n%t = add %s, %cd\n%r = tensor_ext.rotate %t, %n : T, index", "bfv", False),
        ("%s = add %ab, %left\n%t = add %s, %cd\n%r = tensor_ext.rotate %t, %n : T, index", None, True),
        ("%s = add %zero, %left\n%r = tensor_ext.rotate %s, %n : T, index", "bfv", False),
        ("%s = add %zero, %left\n%r = add %s, %right", "bfv", False),
    ],
)
def test_annotated_rotations_are_not_brought_where_heir_would_merge_them(body, scheme, expected):
    rotations = "%left = tensor_ext.rotate %a, %n : T, index\n%right = tensor_ext.rotate %b, %n : T, index\n"
    assert (
        applies(optimised(function(PAIR + rotations + body, "tensor<4xi32>"), "manage", "place", scheme=scheme))
        == expected
    )


def test_with_mixed_degrees_only_a_plaintext_is_in_the_way():
    assert not applies(function(PAIR + "%s = add %a, %ab\n%r = add %s, %cd"), mixed_degree=True)
    module = function(PAIR + "%s = add %k, %ab\n%r = add %s, %cd")
    assert executed(module, optimised(module, mixed_degree=True))["mgmt.relinearize"] == 1


def test_a_long_sum_needs_no_recursion():
    steps = "".join(f"%p{i} = mul %a, %b\n%s{i + 1} = add %s{i}, %p{i}\n" for i in range(1100))
    module = function(f"%s0 = add %c, %d\n{steps}%r = add %s1100, %k")
    options = Options(passes=("regroup", "place"), engine="clingo", check=False)
    assert optimise(module, options).report["after"]["relinearizations"] == 1


def random_sum(seed):
    """A signed tree of terms of every kind, on its own or accumulated by a loop."""
    rng, lines = random.Random(seed), []

    def emit(verb, *operands):
        lines.append(f"%v{len(lines)} = {verb} {', '.join(operands)}")
        return f"%v{len(lines) - 1}"

    def term():
        value = rng.choice(["%a", "%b", "%c", "%zero", "%k"])
        for _ in range(rng.choice([0, 1, 1, 2])):
            value = emit("mul", value, rng.choice(["%a", "%d", "%k"]))
        return value

    def tree(first):
        values = [first, *(term() for _ in range(rng.randint(1, 5)))]
        while len(values) > 1:
            at = rng.randrange(len(values) - 1)
            values[at : at + 2] = [emit(rng.choice(["add", "sub"]), *values[at : at + 2])]
        return values[0]

    start = tree("%d")
    if seed % 2:
        lines.append(f"%out = affine.for %i = 0 to %n iter_args(%acc = {start}) -> T {{")
        lines.append(f"affine.yield {tree('%acc')} : T\n}}")
    return function("\n".join([*lines, f"%r = add {'%out' if seed % 2 else start}, %zero"]))


@pytest.mark.parametrize("seed", range(12))
def test_random_sums_stay_valid_and_right_with_no_placement_after(seed):
    settings = {"scheme": (None, "bgv", "ckks")[seed % 3], "mixed_degree": seed % 5 == 0}
    module = random_sum(seed)
    output = optimised(module, "manage", "place", "regroup", **settings)
    for trips in (0, 3):
        executed(module, output, trips)
    assert not applies(output, **settings)


@pytest.mark.parametrize("seed", range(6))
def test_random_programs_keep_their_results(seed):
    text = random_program(seed, 14)
    arguments = random_arguments(text, 2)
    output = optimised(parse(text, "in.mlir"), "regroup", "place")
    assert np.array_equal(run(output, arguments=arguments).results, run(parse(text, ""), arguments=arguments).results)
