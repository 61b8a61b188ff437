def test_unknown_level_use(derive):
    rows = derive(
        "unknown_level_use",
        ciphertext_op=[("max", "cleartext"), ("add", "add"), ("lookup", "move"), ("extract", "move"), ("cast", "move")],
        secret_control=["if"],
        operand=[
            ("lookup", 0, "%t"),
            ("lookup", 1, "%i"),
            ("extract", 0, "%t"),
            ("extract", 1, "%k"),
            ("cast", 0, "%i"),
        ],
        secret=["%t", "%i"],
        value_type=[("%t", "tensor<4xi8>"), ("%i", "index"), ("%k", "index")],
    )
    assert rows == {"max", "if", "lookup"}


def test_only_a_loop_that_multiplies_what_it_carries_consumes_levels(derive):
    """`summing` carries a product in and out, and sits in `outer`, which multiplies its result."""
    rows = derive(
        "level_consuming_loop",
        back_edge=[("yield1", 0, "%x"), ("yield2", 0, "%sum")],
        secret=["%x", "%sum"],
        argument=[("body1", 1, "%x"), ("body2", 1, "%sum")],
        region=[("outer", 0, "body1"), ("summing", 0, "body2")],
        result=[("summing", 0, "%total")],
        uses_level=["%p"],
        feeds_secret=[
            *[("%x", "%sum"), ("%sum", "%next"), ("%next", "%sum")],
            *[("%next", "%total"), ("%total", "%p"), ("%p", "%x")],
        ],
    )
    assert rows == {"outer"}


def test_planned_depth(derive):
    expected = {"%a": 0, "%p": 1, "%sum": 1, "%q": 2, "%out": 2, "%acc": 2, "%next": 2, "%wide": 2, "%zero": 0}
    rows = derive(
        "planned_depth",
        secret=list(expected),
        uses_level=["%p", "%q"],
        receives_public=["%acc", "%zero"],
        back_edge=[("yield", 0, "%acc"), ("yield", 1, "%zero")],
        level_input=[
            *[("%a", "%p"), ("%a", "%sum"), ("%p", "%sum"), ("%sum", "%q"), ("%a", "%q"), ("%q", "%out")],
            *[("%next", "%acc"), ("%acc", "%next"), ("%q", "%next"), ("%zero", "%zero")],
            *[("%a", "%wide"), ("%p", "%wide"), ("%q", "%wide")],
        ],
    )
    assert rows == set(expected.items())


def test_depths_follow_only_the_first_trip_of_a_level_consuming_loop(derive):
    rows = derive(
        "level_input",
        feeds=[("growing", 0, "%x"), ("yield1", 0, "%x"), ("yield2", 0, "%sum"), ("summing", 0, "%sum")],
        operand=[("growing", 0, "%a"), ("yield1", 0, "%p"), ("yield2", 0, "%next"), ("summing", 0, "%public")],
        secret=["%a", "%p", "%next"],
        level_consuming_loop=["growing"],
        region=[("growing", 0, "body1"), ("summing", 0, "body2")],
        argument=[("body1", 1, "%x"), ("body2", 1, "%sum")],
        back_edge=[("yield1", 0, "%x"), ("yield2", 0, "%sum")],
    )
    assert rows == {("%a", "%x"), ("%next", "%sum")}


def test_levels_taken_by_products_and_kernels(derive):
    lengths = {"two": 2, "four": 4, "five": 5, "sixteen": 16, "one": 1}
    rows = derive(
        "levels_taken",
        ciphertext_op=[
            ("mul", "mul"),
            ("plain", "mul_plain"),
            ("add", "add"),
            *((op, "kernel") for op in ("map", *lengths)),
        ],
        op=[("map", "kernel.linear_transform", "body"), ("public", "kernel.linear_transform", "body")],
        integer_property=[(op, "coefficients", length) for op, length in lengths.items()],
    )
    assert dict(rows) == {"mul": 1, "plain": 1, "map": 1, "two": 1, "four": 2, "five": 3, "sixteen": 4}


def test_management_ops_and_kernels_use_a_known_number_of_levels(derive):
    roles = [(role, role) for role in ("bootstrap", "modreduce", "level_reduce", "adjust_scale", "kernel")]
    assert derive("unknown_level_use", ciphertext_op=[*roles, ("other", "kernel")], kernel_levels=[("kernel", 1)]) == {
        "other"
    }


def test_shifts_and_indices_are_no_plaintexts(derive):
    operands = [("add", 0, "%x"), ("add", 1, "%i"), ("rotate", 1, "%k"), ("insert", 1, "%k"), ("insert", 2, "%i")]
    operands.append(("map", 1, "%k"))
    rows = derive(
        "encoded_operand",
        operand=operands,
        feeds=[(op, index, "%result") for op, index, _ in operands],
        ciphertext_op=[("add", "add_plain"), ("rotate", "rotate"), ("insert", "move"), ("map", "kernel")],
        secret=["%x"],
        value_type=[("%i", "index"), ("%k", "i32")],
    )
    assert rows == {("add", 1), ("insert", 1)}
