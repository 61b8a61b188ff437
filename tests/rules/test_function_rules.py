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


def test_only_logic_on_comparisons_of_floats_is_left_to_the_fits(derive):
    given = facts(t="xy", a="tt", o="ay", i="yy")
    names = {"t": "arith.cmpf", "a": "arith.andi", "o": "arith.ori", "i": "arith.andi"}
    ops = [(f"op {result}", name, "block") for result, name in names.items()]
    known = {"op": ops, "operand": given["operand"], "result": given["result"], "encrypted": list("xytaoi")}
    assert derive("compares_floats", scheme=["ckks"], **known) == {"op t", "op a", "op o"}
    assert derive("compares_floats", scheme=["bgv"], **known) == set()
