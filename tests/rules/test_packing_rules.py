from rule_facts import CALL, FOR, holder, merged, ops


def test_a_carried_secret_shares_its_layout_with_the_loops_result(derive):
    shared = derive("shares_layout", **FOR, secret=["a", "x", "x2", "r"])
    assert {frozenset(pair) for pair in shared} == {frozenset(("x", "r"))}


def test_only_a_secret_is_packed_for_a_callee(derive):
    assert derive("packed_for", **CALL, secret=["actual", "formal"]) == {("call", 0, "formal")}


def test_a_loop_picks_elements_if_its_counter_leads_to_an_index_of_a_secret(derive):
    facts = merged(
        *(holder(name, "scf.for", "", "", (f"{name}.i", "")) for name in ("picks", "weighs", "inserts", "outer")),
        holder("inner", "scf.for", "outer.i", "", ("inner.i", ""), block="outer.0"),
        ops(("next", "arith.addi", "picks.i one", "j"), ("get", "tensor.extract", "x j", "e"), block="picks.0"),
        ops(("weight", "tensor.extract", "w weighs.i", "c"), block="weighs.0"),
        ops(("put", "tensor.insert", "inserts.i x zero", "y"), block="inserts.0"),
        ops(("turn", "tensor_ext.rotate", "x inner.i", "z"), block="inner.0"),
    )
    assert derive("picks_elements", **facts, secret=["x", "e", "y", "z"]) == {"picks", "inner", "outer"}


def test_a_while_loop_or_a_call_picks_elements_by_an_argument(derive):
    loop = holder("while", "scf.while", "", "", ("k", "more"), ("", ""))
    gets = ops(("first", "tensor.extract", "x formal", "e"), ("second", "tensor.extract", "x k", "f"))
    assert derive("picks_elements", **merged(CALL, loop, gets), secret=["x", "e", "f"]) == {"call", "while"}
    assert derive("picks_elements", **merged(CALL, loop, gets), secret=[]) == set()
