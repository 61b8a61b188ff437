"""Facts in, rows out: degrees, levels, sinking and trip counts. Each test has cases that fire and near misses."""

from rule_facts import CALL, FOR, IF, holder, merged, ops, pairs


def test_a_target_cannot_make_a_rotation_quadratic(derive):
    assert derive("quadratic_role", accepts_quadratic=["add", "rotate", "mul"]) == {"add", "mul", "relinearize"}
    assert derive("quadratic_role", accepts_quadratic=[]) == {"relinearize"}


def test_carried_secrets_and_results_under_one_annotation_share_a_degree(derive):
    both = holder("if", "scf.if", "test", "first second third", ("", "a a public"))
    apart = holder("apart", "scf.if", "test", "one two", ("", "a a"))
    rows = derive("same_degree", marked_secret=["a"], shared_annotation=["if"], **merged(FOR, both, apart))
    assert {frozenset(row) for row in rows} == {frozenset(("x", "r")), frozenset(("first", "second"))}


def test_calls_secret_control_and_unknown_regions_pin_values(derive):
    hidden = holder("hidden", "scf.if", "flag", "inside", ("", "a"), block="unknown.0")
    facts = merged(CALL, IF, FOR, holder("unknown", "my.op", "", "", ("", "")), hidden)
    rows = derive("pinned", marked_secret=["actual", "returned", "test", "a"], **facts)
    assert rows == {"formal", "got", "chosen", "inside"}


def test_which_uses_need_degree_1(derive):
    facts = merged(
        FOR,
        IF,
        CALL,
        ops(("add", "arith.addi", "a a", ""), ("mul", "arith.muli", "a a", ""), ("plain", "arith.muli", "p a", "")),
        {"marked_secret": ["a", "x2", "y2", "test", "actual", "returned"], "accepts_quadratic": ["add"]},
    )
    assert derive("needs_linear", **facts) == {
        *(("mul", 0), ("mul", 1), ("plain", 1), ("if", 0), ("call", 0), ("callee.0.end", 0)),
        ("for.0.end", 1),  # y starts from the public b
    }


def test_only_uncalled_functions_have_entry_arguments(derive):
    entry = holder("entry", "func.func", "", "", ("sealed kept public", ""), block="top")
    facts = merged(
        CALL, entry, ops(("reveal", "secret.reveal", "sealed", ""), ("inner", "secret.reveal", "formal", ""))
    )
    facts["marked_secret"] = ["sealed", "kept", "formal"]
    assert derive("entry_argument", **facts) == {"sealed", "kept"}
    assert derive("decrypted_argument", **facts) == {"sealed"}


def test_degrees_as_written(derive):
    facts = merged(
        holder("entry", "func.func", "", "", ("a given", ""), block="top"),
        holder("for", "affine.for", "a", "r", ("i x", "square")),
        holder("if", "scf.if", "flag", "either", ("", "public"), ("", "p")),
        ops(
            ("1", "arith.muli", "a a", "p"),
            ("2", "arith.addi", "p a", "sum"),
            ("3", "mgmt.relinearize", "sum", "linear"),
            ("4", "arith.muli", "given a", "cube"),
            ("5", "arith.muli", "x x", "square"),
        ),
    )
    rows = derive("degree", marked_secret=["a", "given"], declared_degree=[("given", 2), ("linear", 5)], **facts)
    expected = {"a": 1, "given": 2, "p": 2, "sum": 2, "linear": 1, "cube": 3, "either": 2}
    assert dict(rows) == {**expected, "x": 64, "square": 64, "r": 64}


LOWERING = merged(
    ops(
        ("1", "mgmt.modreduce", "a", "one"),
        ("2", "mgmt.level_reduce", "one", "three"),
        ("3", "mgmt.level_reduce", "a", "also_one"),
        ("4", "arith.addi", "a three", "mixed"),
        ("5", "mgmt.bootstrap", "three", "fresh"),
        ("6", "mgmt.level_reduce_min", "a", "floor"),
        ("7", "mgmt.modreduce", "x", "x2"),
    ),
    holder("for", "affine.for", "a public", "r s", ("i x y", "x2 one")),
    {"marked_secret": ["a"], "integer_property": [("2", "levelToDrop", 2)]},
)


def test_levels_count_down_from_the_annotation(derive):
    rows = derive("level", declared_level=[("a", 7), ("also_one", 2)], **LOWERING)
    expected = {"a": 7, "one": 6, "three": 4, "also_one": 2, "mixed": 4, "fresh": 7, "floor": 0}
    assert dict(rows) == {**expected, "x": 7, "x2": 6, "r": 6, "y": 6, "s": 6}


def test_with_no_annotation_the_top_level_is_just_enough(derive):
    assert derive("top_level", **LOWERING) == {3}
    assert derive("level", marked_secret=["a"], **ops(("1", "arith.muli", "a a", "p"))) == set()


REDUCED = merged(
    ops(
        ("p", "arith.mulf", "a a", "p"), ("m", "mgmt.modreduce", "p", "low"), ("n", "mgmt.modreduce", "a", "fresh_low")
    ),
    {"marked_secret": ["a"]},
)


def test_a_modreduce_sinks_through_linear_ops_whose_operands_all_had_one(derive):
    facts = ops(
        ("1", "arith.addf", "low fresh_low", "sum"),
        ("2", "arith.subf", "sum public", "shifted"),
        ("3", "tensor_ext.rotate", "shifted public", "turned"),
        ("4", "arith.addf", "low a", "lopsided"),
        ("5", "arith.negf", "lopsided", "after_lopsided"),
        ("6", "arith.mulf", "low public", "scaled"),
    )
    assert derive("deferrable", **merged(REDUCED, facts)) == {"sum", "shifted", "turned"}


def test_a_modreduce_sinks_through_regions_but_not_out_of_generics_or_calls(derive):
    facts = merged(
        REDUCED,
        holder("for", "affine.for", "low", "r", ("i x", "x")),
        holder("generic", "secret.generic", "", "out", ("", "low")),
        holder("secret_if", "scf.if", "a", "selected", ("", "low"), ("", "low")),
        holder("scales", "scf.if", "flag", "unlike", ("", "low"), ("", "fresh_low")),
        holder("tied", "scf.if", "flag", "first second third", ("", "low a low")),
        {"shared_annotation": ["tied"]},
    )
    assert derive("deferrable", **facts) == {"x", "r"}
    assert derive("deferrable", scheme=["bgv"], **facts) == {"x", "r", "unlike"}


def test_a_plaintext_behind_a_region_keeps_its_level(derive):
    facts = merged(
        REDUCED,
        holder("near", "scf.if", "flag", "picked", ("", "plain")),
        holder("far", "scf.if", "flag", "repicked", ("", "picked")),
        holder("merge", "scf.if", "flag", "merged", ("", "picked"), ("", "low")),
        ops(("1", "arith.addf", "low repicked", "distant"), ("2", "arith.addf", "low plain", "direct")),
    )
    assert derive("deferrable", declared_level=[("plain", 0)], **facts) == {"direct"}


def test_a_level_drop_keeps_a_products_scale(derive):
    facts = ops(("1", "mgmt.level_reduce", "p", "dropped"), ("2", "arith.negf", "dropped", "negated"))
    assert derive("product_scale", **merged(REDUCED, facts)) == {"p", "dropped", "negated"}


def test_constants_pass_through_init_and_into_generics(derive):
    facts = merged(
        ops(("c", "arith.constant", "", "c"), ("init", "mgmt.init", "c", "marked"), ("other", "my.op", "c", "unknown")),
        holder("generic", "secret.generic", "c", "", ("inside", "")),
        holder("for", "affine.for", "c", "r", ("i x", "unknown")),
    )
    rows = derive("known_integer", integer_property=[("c", "value", 4), ("other", "value", 5)], **facts)
    assert rows == {("c", 4), ("marked", 4), ("inside", 4)}


def test_trip_counts(derive):
    loops = {"up": "1 8 3", "empty": "8 1 1", "open": "1 n 1", "stuck": "1 8 0", "signed": "-1 8 1", "wraps": "-1 8 1"}
    facts = merged(
        *(holder(loop, "scf.for", bounds, "", (f"{loop}.i", "")) for loop, bounds in loops.items()),
        holder("affine", "affine.for", "", "", ("j", "")),
        holder("symbolic", "affine.for", "1 8 3", "", ("k", "")),
    )
    properties = [("affine", "lowerBoundMap", 2), ("affine", "upperBoundMap", 6), ("affine", "step", 2)]
    properties += [("symbolic", "step", 1), ("wraps", "unsignedCmp", 1), ("up", "unsignedCmp", 1)]
    known = [(str(number), number) for number in (-1, 0, 1, 3, 8)]
    rows = derive("trip_count", known_integer=known, integer_property=properties, **facts)
    assert rows == {("up", 3), ("empty", 0), ("signed", 9), ("affine", 2)}


def test_induction_variables(derive):
    assert derive("induction_variable", **merged(FOR, CALL)) == pairs("for>i")


def test_an_unmodeled_result_is_presumed_high_only_on_evidence(derive):
    facts = ops(
        ("awaited", "my.mul", "a a", "q"),
        ("negate", "arith.negf", "q", "n"),
        ("first", "mgmt.relinearize", "n", "l"),
        ("annotated", "my.mul", "a a", "cubic"),
        ("unused", "my.mul", "a a", "linear"),
        ("product", "arith.mulf", "a a", "p"),
        ("passes", "my.move", "p", "moved"),
        ("second", "mgmt.relinearize", "moved", "m"),
    )
    rows = derive("presumed_degree", marked_secret=["a"], declared_degree=[("cubic", 3)], **facts)
    assert rows == {("q", 2), ("cubic", 3)}


def test_a_product_that_is_relinearized_in_an_unmodeled_region(derive):
    inside = ops(("lower", "mgmt.relinearize", "p", "l"), ("look", "arith.negf", "p", "n"), block="scope.0")
    facts = merged(ops(("product", "arith.mulf", "a a", "p")), holder("scope", "my.op", "", "r", ("", "l")), inside)
    assert derive("relinearized_unseen", marked_secret=["a"], **facts) == {("lower", "p")}
