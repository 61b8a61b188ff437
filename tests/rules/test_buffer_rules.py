def test_only_a_dead_ciphertext_of_the_ops_own_is_overwritten(derive):
    """%a is an argument, %kept is stored, %outer is read in a loop, and %twice is read again later."""
    ops = {
        "first": ("mul_no_relin", "%a", "%a", "%twice"),
        "early": ("add", "%twice", "%a", "%kept"),
        "last": ("negate", "%twice", "%none", "%second"),
        "swapped": ("add", "%kept", "%second", "%subtrahend"),
        "ordered": ("sub", "%a", "%subtrahend", "%outer"),
        "inner": ("add", "%outer", "%a", "%unused"),
    }
    rows = derive(
        "may_overwrite",
        op=[
            *((op, f"openfhe.{row[0]}", "loop" if op == "inner" else "body") for op, row in ops.items()),
            ("store", "memref.store", "body"),
        ],
        operand=[*((op, index, row[index]) for op, row in ops.items() for index in (1, 2)), ("store", 0, "%kept")],
        result=[(op, 0, row[3]) for op, row in ops.items()],
    )
    assert rows == {("last", 1), ("swapped", 2)}
