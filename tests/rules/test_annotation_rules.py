def test_only_levels_that_follow_from_an_annotation_are_inferred(derive):
    given = {
        "declared_level": [("%a", 3), ("%low", 2), ("%k", 1), ("%parameter", 2)],
        "secret": ["%a", "%low", "%k", "%bare", "%sum", "%parameter", "%inner"],
        "ciphertext_op": [("drop", "modreduce"), ("kernel", "kernel"), ("add", "add")],
        "operand": [("drop", 0, "%a"), ("kernel", 0, "%low"), ("add", 0, "%bare"), ("call", 0, "%low")],
        "result": [("drop", 0, "%low"), ("kernel", 0, "%k"), ("add", 0, "%sum")],
        "forwards": [("call", 0, "%parameter"), ("call", 0, "%inner")],
        "promised_argument": ["%parameter"],
        "back_edge": [],
    }
    assert derive("follows_annotation", inferring=[()], **given) == {"%low", "%inner"}
    assert derive("follows_annotation", **given) == set()


def test_a_back_edge_passes_a_level_only_to_a_value_that_starts_public(derive):
    edges = [("yield", 0, "%from_zero"), ("yield", 1, "%from_secret")]
    rows = derive(
        "passes_level",
        inferring=[()],
        forwards=edges,
        back_edge=edges,
        operand=[("yield", 0, "%x"), ("yield", 1, "%y")],
        secret=["%x", "%y"],
        receives_public=["%from_zero"],
    )
    assert rows == {("%x", "%from_zero")}


def test_encodings_of_public_data_meet_their_ciphertexts(derive):
    values = {"plain": "mgmt.init", "of_secret": "mgmt.init", "bare": "secret.conceal", "stated": "secret.conceal"}
    rows = derive(
        "encoded_for",
        op=[(op, name, "body") for op, name in values.items()],
        result=[(op, 0, f"%{op}") for op in values],
        operand=[("user", index, f"%{op}") for index, op in enumerate(values)],
        feeds=[("user", index, "%sum") for index in range(4)],
        reads_secret=["of_secret"],
        declared_level=[("%stated", 1)],
    )
    assert rows == {("%plain", "%sum"), ("%bare", "%sum")}


def test_an_annotation_implies_the_levels_before_it_up_to_a_kernel(derive):
    rows = derive(
        "implied_level",
        declared_level=[("%low", 0)],
        unannotated=["%a", "%k", "%sum", "%in"],
        secret=["%a", "%k", "%sum", "%in", "%low"],
        ciphertext_op=[("kernel", "kernel"), ("add", "add"), ("drop", "modreduce")],
        operand=[("kernel", 0, "%a"), ("add", 0, "%k"), ("drop", 0, "%in")],
        result=[("kernel", 0, "%k"), ("add", 0, "%sum"), ("drop", 0, "%low")],
        flows=[("%sum", "%in")],
    )
    assert rows == {("%in", 1), ("%sum", 1), ("%k", 1)}


def test_only_an_annotated_value_that_was_no_plaintext_is_a_former_secret(derive):
    rows = derive(
        "former_secret",
        declared_level=[(value, 1) for value in ("%lost", "%still", "%encoded", "%parameter", "%copy")],
        secret=["%still"],
        op=[("init", "mgmt.init", "body"), ("add", "arith.addi", "body"), ("f", "func.func", "top")],
        result=[("init", 0, "%encoded"), ("add", 0, "%lost"), ("add", 1, "%bare")],
        region=[("f", 0, "body")],
        argument=[("body", 0, "%parameter")],
        old_plaintext=["%copy"],
    )
    assert rows == {"%lost"}
