"""Facts in, rows out: secretness, region flow and roles. Each test has cases that fire and near misses."""

from rule_facts import CALL, FOR, IF, WHILE, holder, merged, ops, pairs

from heirlog.datalog.parser import shipped_program


def test_the_shipped_rules_are_well_formed_and_documented():
    shipped_program().validate()
    assert [name for name, relation in shipped_program().relations.items() if not relation.doc] == []


def test_loops_forward_inits_and_yields_but_not_bounds(derive):
    assert derive("flows", **FOR) == pairs("a>x a>r b>y b>s x2>x x2>r y2>y y2>s")
    affine = holder("for", "affine.for", "bound a", "r", ("i x", "x2"))
    assert derive("flows", **affine) == pairs("a>x a>r x2>x x2>r")


def test_a_while_forwards_through_both_regions(derive):
    assert derive("flows", **WHILE) == pairs("w>w1 w1>w2 k>k2 w1>w3 k>k3 next>w1")


def test_branches_generics_and_calls_forward_and_unknown_ops_do_not(derive):
    facts = merged(
        IF,
        CALL,
        holder("affine", "affine.if", "d", "picked", ("", "then"), ("", "else")),
        holder("generic", "secret.generic", "outer", "wrapped", ("inner", "yielded")),
        holder("unknown", "my.loop", "u", "ur", ("ua", "uy")),
    )
    assert derive("flows", **facts) == pairs(
        "left>chosen right>chosen then>picked else>picked outer>inner yielded>wrapped actual>formal returned>got"
    )


def test_only_edges_to_the_start_of_a_loop_go_back(derive):
    rows = derive("back_edge", **merged(FOR, WHILE, IF))
    assert rows == {("for.0.end", 0, "x"), ("for.0.end", 1, "y"), ("while.1.end", 0, "w1")}


def test_bounds_and_conditions_control_their_op(derive):
    assert derive("controls", **merged(FOR, WHILE, IF)) == pairs("lo>for hi>for step>for more>while test>if")


def test_structural_ops(derive):
    facts = merged(IF, CALL, holder("unknown", "my.loop", "", "", ("", "")))
    assert derive("structural", **facts) == {"if", "if.0.end", "if.1.end", "call", "callee", "callee.0.end"}


def test_blocks_inside_an_unknown_op_are_opaque(derive):
    inner = holder("inner", "scf.if", "", "", ("", ""), block="unknown.0")
    assert derive("opaque_block", **merged(IF, holder("unknown", "my.op", "", "", ("", "")), inner)) == {
        "unknown.0",
        "inner.0",
    }


def test_secrets_spread_through_ops_except_reveal_and_shape(derive):
    facts = ops(
        ("1", "arith.addi", "typed public", "sum"),
        ("2", "my.op", "marked", "unknown"),
        ("3", "mgmt.init", "public", "plaintext"),
        ("4", "secret.reveal", "typed", "revealed"),
        ("5", "tensor.dim", "sum public", "size"),
    )
    rows = derive("secret", secret_type=["typed"], marked_secret=["marked"], **facts)
    assert rows == {"typed", "marked", "sum", "unknown"}


def test_a_carried_value_turns_secret_through_its_yield_alone(derive):
    captured = ops(("add", "arith.addi", "y captured", "y2"), block="for.0")
    assert derive("secret", marked_secret=["captured"], **merged(FOR, captured)) == {"captured", "y2", "y", "s"}


def test_secret_control_taints_what_the_op_hands_on(derive):
    facts = merged(FOR, WHILE, IF)
    assert derive("secret", marked_secret=["test", "hi"], **facts) == {"test", "chosen", "hi", "i", "x", "y", "r", "s"}
    assert derive("secret", marked_secret=["more"], **facts) == {"more", "w1", "w2", "k2", "w3", "k3"}


def test_secrets_cross_calls_both_ways(derive):
    assert derive("secret", marked_secret=["actual", "given"], **CALL) == {"actual", "formal", "given", "taken"}
    assert derive("secret", marked_secret=["returned"], **CALL) == {"returned", "got"}


def test_an_unknown_region_op_mixes_everything(derive):
    facts = merged(
        holder("takes", "my.op", "key", "r1", ("a1", "")),
        holder("captures", "my.op", "", "r2", ("a2", "key")),
        holder("neither", "my.op", "public", "r3", ("a3", "public")),
    )
    assert derive("secret", marked_secret=["key"], **facts) == {"key", "r1", "a1", "r2", "a2"}


def test_memory_that_may_hold_a_secret_is_secret(derive):
    facts = merged(
        IF,
        CALL,
        ops(
            ("store", "memref.store", "test view", ""),
            ("alias", "memref.subview", "whole", "view"),
            ("load", "memref.load", "whole", "loaded"),
            ("other", "memref.store", "public clean", ""),
        ),
        ops(("guarded", "memref.store", "public formal", ""), block="if.0"),
    )
    memory = ["view", "whole", "clean", "formal", "actual"]
    rows = derive("secret", marked_secret=["test"], memory_type=memory, **facts)
    assert rows == {"test", "chosen", "view", "whole", "loaded", "formal", "actual"}


def test_secret_control_reaches_nested_and_called_blocks(derive):
    rows = derive(
        "secretly_reached",
        secret_control=["if"],
        region=[("if", 0, "then"), ("loop", 0, "inner"), ("other", 0, "apart")],
        op=[("loop", "scf.for", "then"), ("call", "func.call", "inner"), ("other", "scf.for", "body")],
        called_body=[("call", "called")],
    )
    assert rows == {"then", "inner", "called"}


def test_roles_depend_on_which_operands_are_secret(derive):
    facts = merged(
        ops(
            ("product", "arith.mulf", "x x", ""),
            ("scaled", "arith.muli", "p x", ""),
            ("shifted", "arith.subi", "x p", ""),
            ("public", "arith.muli", "p p", ""),
            ("rotation", "tensor_ext.rotate", "x p", ""),
            ("secret_shift", "tensor_ext.rotate", "p x", ""),
            ("unknown", "my.op", "x", ""),
            ("idle", "mgmt.relinearize", "p", ""),
            ("busy", "mgmt.relinearize", "x", ""),
        ),
        holder("holder", "my.op", "", "", ("", "")),
        ops(("hidden", "arith.muli", "x x", ""), ("hidden_idle", "mgmt.relinearize", "p", ""), block="holder.0"),
        {"marked_secret": ["x"]},
    )
    assert derive("ciphertext_op", **facts) == pairs(
        "product>mul scaled>mul_plain shifted>add_plain rotation>rotate secret_shift>opaque unknown>opaque"
        " busy>relinearize hidden>opaque"
    )
    assert derive("unmodeled_op", **facts) == {"secret_shift", "unknown"}
    assert derive("idle_management", **facts) == {("idle", "relinearize")}
