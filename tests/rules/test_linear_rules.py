from itertools import pairwise

import pytest
from rule_facts import holder, merged, ops, pairs


def test_a_leaf_is_linear_by_its_role_and_a_kernel_by_its_public_diagonals(derive):
    facts = ops(
        ("sum", "arith.addf", "x y", "s"),
        ("product", "arith.mulf", "x y", "p"),
        ("row", "tensor.extract_slice", "x", "r"),
        ("element", "tensor.extract", "x", "e"),
        ("clear", "kernel.linear_transform", "x m", "a"),
        ("hidden", "kernel.linear_transform", "x y", "b"),
        ("series", "kernel.eval_chebyshev", "x", "c"),
    )
    roles = pairs("sum>add product>mul row>move element>move clear>kernel hidden>kernel series>kernel")
    assert derive("linear_leaf", **facts, ciphertext_op=roles, secret=["x", "y"]) == {"sum", "row", "clear"}


def test_a_loop_is_linear_if_all_inside_it_is_and_no_secret_steers_it(derive):
    names = ["plain", "steered", "squares", "calls", "prints", "waits", "nest", "clear"]
    facts = merged(
        *(holder(name, "scf.for", "", f"%{name}", ("", "")) for name in names),
        holder("inner", "scf.if", "", "%inner", ("", ""), block="nest.0"),
        holder("while", "scf.while", "", "%while", ("", ""), block="waits.0"),
        ops(("turn", "rotate", "", ""), block="plain.0"),
        ops(("square", "mul", "", ""), block="squares.0"),
        ops(("deep", "mul", "", ""), block="inner.0"),
        ops(("call", "func.call", "", ""), block="calls.0"),
        ops(("print", "debug.validate", "", ""), block="prints.0"),
    )
    rows = derive(
        "linear_op",
        **facts,
        linear_leaf=["turn"],
        ciphertext_op=pairs("turn>rotate square>mul deep>mul"),
        region_kind=[*((name, "for") for name in names), ("inner", "branch"), ("while", "while")],
        secret_control=["steered"],
        callee=[("call", "function")],
        has_effect=["print"],
        secret=[f"%{name}" for name in (*names[:-1], "inner", "while")],
    )
    assert rows == {"turn", "plain"}


def test_an_inner_product_has_one_use_by_a_product_in_its_block(derive):
    inner = [(name, "mul", "x y", f"%{name}") for name in ("once", "twice", "summed", "far")]
    readers = [("a", "mul", "%once p", ""), ("b", "mul", "%twice %twice", ""), ("c", "add", "%summed x", "")]
    facts = merged(ops(*inner, *readers), ops(("d", "mul", "%far x", ""), block="loop"))
    roles = pairs("once>mul twice>mul summed>mul far>mul a>mul_plain b>mul c>add d>mul")
    assert derive("inner_product", **facts, next_use=[("%twice", "b", "b")], ciphertext_op=roles) == {"%once"}


def test_the_deepest_path_leaves_out_what_has_levels_to_spare(derive):
    depths = {"x": 0, "y": 0, "z": 0, "square": 1, "sum": 1, "cube": 2, "aside": 1}
    rows = derive(
        "on_deepest_path",
        planned_depth=depths.items(),
        level_input=pairs("x>square square>sum y>sum sum>cube z>cube y>aside"),
        uses_level=["square", "cube", "aside"],
    )
    assert rows == {"x", "square", "sum", "cube"}


def test_a_factor_can_be_taken_in_only_along_linear_ops(derive):
    facts = ops(
        ("square", "mul", "x x", "xx"),
        ("turn", "rotate", "xx k", "turned"),
        ("weigh", "mul", "turned w", "weighed"),
        ("sum", "add", "weighed y", "total"),
    )
    rows = derive(
        "weighted_later",
        **facts,
        linear_leaf=["turn", "weigh", "sum"],
        levels_taken=[("square", 1), ("weigh", 1)],
        secret=["x", "y", "xx", "turned", "weighed", "total"],
    )
    assert rows == {"xx", "turned"}


def regions(derive, facts, linear):
    order, users = list(dict.fromkeys(op for op, _, _ in facts["op"])), {}
    for op, _, value in sorted(facts["operand"], key=lambda row: order.index(row[0])):
        users.setdefault(value, []).append(op)
    chains = [(value, *pair) for value, each in users.items() for pair in pairwise(each)]
    return derive("linear_region", op=facts.pop("op"), **facts, next_use=chains, map_op=linear.split())


def test_an_op_joins_a_region_only_if_all_its_readers_are_in_it(derive):
    facts = ops(
        ("shared", "add", "x x", "s"),
        ("fork", "add", "s x", "f"),
        ("left", "rotate", "f", "l"),
        ("join", "add", "l f f", "j"),
        ("aside", "add", "s x", "a"),
        ("product", "mul", "j a", "p"),
    )
    assert regions(derive, facts, "shared fork left join aside") == pairs("shared>s fork>j left>j join>j aside>a")


def test_no_region_ends_in_a_tensor_of_rows_or_in_nothing(derive):
    facts = ops(
        ("row", "add", "x x", "r"),
        ("put", "tensor.insert_slice", "r t", "rows"),
        ("live", "add", "x x", "v"),
        ("dead", "add", "v v", "d"),
        ("end", "return", "rows", ""),
    )
    assert regions(derive, facts, "row put live dead") == pairs("row>r live>v")


@pytest.mark.parametrize(("last", "expected"), [("add", "turn>t loop>t sum>t"), ("mul", "turn>r")])
def test_a_loop_reads_what_its_body_does_and_joins_by_all_its_results(derive, last, expected):
    facts = merged(
        ops(("turn", "rotate", "x", "r")),
        holder("loop", "scf.for", "x x", "a b", ("", "r r")),
        ops(("sum", last, "a b", "t"), ("end", "return", "t", "")),
    )
    assert regions(derive, facts, "turn loop" + " sum" * (last == "add")) == pairs(expected)
