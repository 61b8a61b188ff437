"""rules/depth.dl and rules/causes.dl: facts in, rows out."""

ARITHMETIC = {
    "ciphertext_op": [("mul", "mul"), ("scale", "mul_plain"), ("add", "add"), ("reveal", "reveal")],
    "operand": [
        *[("mul", 0, "x"), ("mul", 1, "x"), ("scale", 0, "q"), ("scale", 1, "public"), ("add", 0, "c")],
        *[("reveal", 0, "s"), ("for", 0, "x"), ("for", 1, "public"), ("yield", 0, "s"), ("yield", 1, "public")],
    ],
    "result": [("mul", 0, "q"), ("scale", 0, "c"), ("add", 0, "s"), ("reveal", 0, "clear")],
    "secret": ["x", "q", "c", "s", "a"],
    "forwards": [("for", 0, "a"), ("for", 1, "b"), ("yield", 0, "a")],
    "back_edge": [("yield", 0, "a"), ("yield", 1, "b")],
}


def test_depth_steps_weigh_products_and_leave_out_back_edges_and_public_values(derive):
    assert derive("depth_step", **ARITHMETIC) == {
        ("mul", "x", "q", 1, 0),
        ("scale", "q", "c", 0, 1),
        ("add", "c", "s", 0, 0),
        ("for", "x", "a", 0, 0),
    }


def test_only_a_secret_back_edge_is_a_depth_cycle(derive):
    rows = derive("depth_cycle", **ARITHMETIC, op=[("yield", "scf.yield", "body")], region=[("for", 0, "body")])
    assert rows == {("for", "s", "a")}


def test_depth_is_a_lower_bound_after_a_compound_op(derive):
    rows = derive(
        "after_compound",
        ciphertext_op=[("kernel", "kernel"), ("mul", "mul")],
        result=[("kernel", 0, "k"), ("mul", 0, "q")],
        secret=["k", "q"],
        depth_step=[("kernel", "q", "k", 0, 0), ("add", "k", "s", 0, 0)],
        depth_cycle=[("for", "s", "a")],
    )
    assert rows == {"k", "s", "a"}


def test_values_depend_on_operands_flows_control_and_unmodeled_regions(derive):
    rows = derive(
        "depends_on",
        operand=[("add", 0, "x"), ("dim", 0, "x"), ("map", 0, "x"), ("end", 0, "inner")],
        result=[("add", 0, "s"), ("dim", 0, "size"), ("map", 0, "mapped")],
        shields_results=["dim"],
        flows=[("s", "a")],
        controls=[("bound", "for")],
        region_receiver=[("for", 0, 1, "a")],
        induction_variable=[("for", "i")],
        region=[("map", 0, "body"), ("for", 0, "loop_body")],
        region_kind=[("for", "for")],
        opaque_block=["body", "loop_body"],
        last_op=[("body", "end")],
        argument=[("body", 0, "element"), ("loop_body", 0, "i")],
    )
    assert rows == {
        *[("s", "x", "operand"), ("mapped", "x", "operand"), ("mapped", "inner", "operand"), ("a", "s", "flow")],
        *[("a", "bound", "control"), ("i", "bound", "control"), ("element", "x", "region")],
        ("element", "inner", "region"),
    }


def test_memory_depends_on_what_may_be_written_and_on_when(derive):
    rows = derive(
        "depends_on",
        touches_memory=[("store", "m"), ("open", "other")],
        operand=[("store", 0, "x"), ("store", 1, "m")],
        result=[("open", 0, "view"), ("open", 1, "scalar")],
        memory_type=["m", "other", "view"],
        flows=[("m", "alias")],
        op=[("store", "memref.store", "callee"), ("call", "func.call", "inner"), ("open", "my.open", "public_body")],
        controls=[("test", "if"), ("flag", "public_if")],
        secret=["test"],
        region=[("if", 0, "then"), ("public_if", 0, "public_body")],
        nested_block=[("then", "inner")],
        called_body=[("call", "callee")],
    )
    assert rows == {
        *[("m", "x", "memory"), ("other", "view", "memory"), ("m", "alias", "memory"), ("alias", "m", "flow")],
        ("m", "test", "control"),
    }


def test_degree_passes_through_flows_and_inheriting_ops(derive):
    rows = derive("passes_degree", **ARITHMETIC, inherits_degree=["q", "c"], flows=[("s", "a"), ("public", "a")])
    assert rows == {("x", "q"), ("q", "c"), ("s", "a")}


def test_linearity_stops_at_products_and_relinearizations(derive):
    rows = derive(
        "always_linear",
        secret=["x", "k", "q", "s", "t"],
        inherits_degree=["q", "s", "t"],
        ciphertext_op=[("mul", "mul"), ("relin", "relinearize")],
        result=[("mul", 0, "q"), ("relin", 0, "k")],
        passes_degree=[("x", "q"), ("x", "s"), ("k", "t")],
    )
    assert rows == {"x", "s"}


def test_ops_want_linear_values_by_role_by_sum_and_by_edge(derive):
    rows = derive(
        "wants_linear",
        needs_linear=[("rotate", 0)],
        ciphertext_op=[("add", "add"), ("twice", "add"), ("mul", "mul")],
        operand=[
            *[("rotate", 0, "k"), ("add", 0, "k"), ("add", 1, "x"), ("twice", 0, "k"), ("twice", 1, "k")],
            *[("mul", 0, "k"), ("mul", 1, "x"), ("yield", 0, "k"), ("yield", 1, "k"), ("for", 0, "x")],
        ],
        forwards=[("yield", 0, "a"), ("yield", 1, "b"), ("for", 0, "a")],
        always_linear=["x", "a"],
        secret=["k", "x"],
    )
    assert rows == {("rotate", "k", "role", "k"), ("add", "k", "sum", "x"), ("yield", "k", "edge", "a")}
