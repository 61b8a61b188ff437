def test_only_sums_of_ciphertexts_may_be_regrouped(derive):
    names = {
        "add": "arith.addf",
        "sub": "arith.subi",
        "clear": "arith.addf",
        "hidden": "arith.addi",
        "mul": "arith.muli",
    }
    rows = derive(
        "sum_op",
        op=[(op, name, "block") for op, name in names.items()],
        ciphertext_op=[("add", "add"), ("sub", "add_plain"), ("hidden", "opaque"), ("mul", "mul")],
    )
    assert rows == {("add", 1), ("sub", -1)}


def test_a_private_part_has_one_use_in_its_own_block(derive):
    defined = {
        "once": "%once",
        "twice": "%twice",
        "far": "%far",
        "drop": "%low",
        "lin": "%lin",
        "other": "%product_lin",
    }
    uses = [
        ("lin", "%once"),
        ("other", "%product"),
        *(("user", f"%{name}") for name in ("twice", "twice", "low", "lin")),
    ]
    uses += [("user", "%product_lin"), ("inner", "%far"), ("inner", "%acc"), ("inner", "%i")]
    rows = derive(
        "private_part",
        sum_op=[("once", 1), ("twice", 1), ("far", 1)],
        ciphertext_op=[("drop", "level_reduce"), ("lin", "relinearize"), ("other", "relinearize")],
        op=[*((op, "name", "main") for op in (*defined, "user")), ("inner", "name", "body")],
        result=[(op, 0, value) for op, value in defined.items()],
        operand=[(op, max(0, index - 1), value) for index, (op, value) in enumerate(uses)],
        next_use=[("%twice", "user", "user")],
        loop=["loop"],
        region=[("loop", 0, "body")],
        argument=[("body", 0, "%i"), ("body", 1, "%acc")],
        secret=["%acc"],
    )
    assert rows == {"%once", "%low", "%lin", "%acc"}


def test_a_zero_stays_one_through_init_and_generics_but_not_loops(derive):
    rows = derive(
        "public_zero",
        zero_constant=["%zero"],
        op=[("init", "mgmt.init", "block"), ("exp", "math.exp", "block")],
        operand=[("init", 0, "%zero"), ("exp", 0, "%zero"), ("generic", 0, "%zero"), ("loop", 0, "%zero")],
        result=[("init", 0, "%encoded"), ("exp", 0, "%one")],
        region_kind=[("generic", "generic"), ("loop", "for")],
        forwards=[("generic", 0, "%inside"), ("loop", 0, "%acc")],
    )
    assert rows == {"%zero", "%encoded", "%inside"}


def test_linear_terms(derive):
    ops = {
        "%product": ("mul", "%x"),
        "%rotated": ("rotate", "%product"),
        "%low": ("modreduce", "%product"),
        "%plus_zero": ("add_plain", "%product", "%zero"),
        "%plus_one": ("add_plain", "%product", "%one"),
        "%products": ("add", "%product", "%plus_zero"),
        "%mixed": ("add", "%product", "%x"),
    }
    rows = derive(
        "linear_term",
        ciphertext_op=[(f"op{value}", role) for value, (role, *_) in ops.items()],
        operand=[(f"op{value}", index, used) for value, (_, *all) in ops.items() for index, used in enumerate(all)],
        result=[("conceal", 0, "%concealed"), *((f"op{value}", 0, value) for value in ops)],
        reads_secret=[f"op{value}" for value in ops],
        secret=["%concealed", "%x", "%lazy", *ops],
        structural=[],
        sum_op=[("op%plus_zero", 1), ("op%plus_one", 1)],
        public_zero=["%zero"],
        quadratic_role=["add"],
        argument=[("body", 0, "%x"), ("body", 1, "%public"), ("loop", 0, "%lazy")],
        pinned=["%called"],
        receives_public=["%started"],
        flows=[("%x", "%acc"), ("%product", "%lazy")],
    )
    assert rows == {"%x", "%rotated", "%plus_one", "%mixed", "%concealed", "%called", "%started", "%acc"}


def test_a_rotation_keeps_its_modreduce_from_the_sum(derive):
    rows = derive(
        "rescaled_term",
        ciphertext_op=[("rescale", "modreduce"), ("rotate", "rotate")],
        result=[("rescale", 0, "%low"), ("rotate", 0, "%turned")],
        deferrable=["%sum", "%turned", "%turned_sum"],
        linear_step=[("%low", "%sum"), ("%sum", "%turned"), ("%turned", "%turned_sum")],
    )
    assert rows == {"%low", "%sum"}


def test_unrescaled_terms(derive):
    rows = derive(
        "unrescaled_term",
        ciphertext_op=[("mul", "mul"), ("drop", "level_reduce"), ("rescale", "modreduce")],
        result=[("mul", 0, "%product"), ("drop", 0, "%dropped"), ("rescale", 0, "%low")],
        has_levels=[()],
        linear_step=[("%product", "%sum"), ("%low", "%low_sum")],
        operand=[("drop", 0, "%sum"), ("rescale", 0, "%sum")],
    )
    assert rows == {"%product", "%sum", "%dropped"}


def test_rotated_values_and_their_uses(derive):
    rows = derive(
        "rotated",
        annotated=[()],
        ciphertext_op=[("first", "rotate"), ("second", "rotate"), ("relinearize", "relinearize"), ("add", "add")],
        operand=[
            ("first", 0, "%x"),
            ("add", 0, "%x"),
            ("add", 1, "%y"),
            ("second", 0, "%lin"),
            ("relinearize", 0, "%s"),
        ],
        result=[("relinearize", 0, "%lin")],
    )
    assert rows == {("%x", 2), ("%lin", 1), ("%s", 1)}
