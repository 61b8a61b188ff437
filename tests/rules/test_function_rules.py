def facts(**ops):
    """Each op is named as its result is. Those in capitals are not pointwise, and `c` is a constant."""
    return {
        "pointwise_op": [f"op {name}" for name in ops if name.islower()],
        "uniform_constant": ["c"],
        "result": [(f"op {name}", 0, name) for name in ops],
        "operand": [(f"op {name}", at, each) for name, operands in ops.items() for at, each in enumerate(operands)],
    }


def test_branches_that_meet_again_are_one_function(derive):
    given = facts(a="xc", b="a", t="cx", s="tbx", R="s")
    assert derive("function_of", **given) == {(value, "x") for value in "abts"}
    assert derive("function_end", **given) == {"s"}


def test_a_second_variable_or_another_op_starts_a_new_function(derive):
    given = facts(a="x", d="ay", e="dd", M="e", f="M", s="ccf", t="ffx")
    assert derive("function_of", **given) == {("a", "x"), ("e", "d"), ("f", "M"), ("s", "M")}
    assert derive("function_end", **given) == {"a", "e", "f"}
