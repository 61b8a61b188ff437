from itertools import product

import pytest

from heirlog.analysis.state import BASE, RAISED, State, conversions, gives, needs


@pytest.mark.parametrize(
    ("role", "operands", "scheme", "levels", "result"),
    [
        ("mul", [State(3), State(3, degree=2)], "ckks", 0, State(3, RAISED, 3)),
        ("mul", [State(3), State(3)], "bfv", 0, State(3, BASE, 2)),
        ("add", [State(2, RAISED, 2), State(2, RAISED)], "bgv", 0, State(2, RAISED, 2)),
        ("relinearize", [State(2, RAISED, 2)], "ckks", 0, State(2, RAISED)),
        ("modreduce", [State(2, RAISED, 2)], "ckks", 0, State(1, BASE, 2)),
        ("level_reduce", [State(5, RAISED)], "ckks", 3, State(2, RAISED)),
        ("bootstrap", [State(0)], "ckks", 9, State(9)),
    ],
)
def test_what_an_op_gives(role, operands, scheme, levels, result):
    assert gives(role, operands, scheme, levels) == result


def test_a_product_needs_rescaled_operands_and_a_sum_the_deepest():
    operands = [State(4), State(3, RAISED), State(3)]
    assert (needs("mul", operands), needs("add", operands)) == (State(2), State(3, RAISED))


@pytest.mark.parametrize(
    ("have", "want", "bgv", "ckks"),
    [
        (State(3), State(3), "", ""),
        (State(3), State(2, RAISED), "level_reduce adjust_scale", "level_reduce adjust_scale"),
        (State(3), State(1), "level_reduce adjust_scale modreduce", "level_reduce"),
        (State(3, RAISED), State(2, RAISED), "adjust_scale modreduce", "level_reduce"),
        (State(3, RAISED), State(2), "modreduce", "modreduce"),
        (State(3, RAISED), State(1), "level_reduce adjust_scale modreduce", "modreduce level_reduce"),
    ],
)
def test_conversions_by_scheme(have, want, bgv, ckks):
    for scheme, roles in (("bgv", bgv), ("ckks", ckks)):
        assert [step.role for step in conversions(have, want, scheme)] == roles.split()


@pytest.mark.parametrize("scheme", ["bgv", "ckks"])
def test_any_two_operands_can_be_brought_to_what_their_op_needs(scheme):
    states = [State(level, scale) for level in range(1, 5) for scale in (BASE, RAISED)]
    for role, have, other in product(("add", "mul"), states, states):
        want = needs(role, [have, other])
        assert [have, *(step.state for step in conversions(have, want, scheme))][-1] == want
