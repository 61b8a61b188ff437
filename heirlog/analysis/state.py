"""The state of a ciphertext, and the tables of rules/state.dl applied to values that are not in the IR yet."""

from collections.abc import Iterable, Sequence
from functools import cache
from typing import NamedTuple

from heirlog.datalog.parser import shipped_program
from heirlog.targets import Target

BASE, RAISED = 1, 2


class State(NamedTuple):
    """`scale` is `BASE`, or `RAISED` for a product that awaits its rescale. A fresh ciphertext has degree 1."""

    level: int
    scale: int = BASE
    degree: int = 1


class Effect(NamedTuple):
    """A row of `role_state`."""

    needs: str
    level: str
    scale: str
    degree: str


class Conversion(NamedTuple):
    """A management op, and the state that it gives."""

    role: str
    state: State


@cache
def _table(relation: str) -> dict[str, list[str]]:
    rows = [list(map(str, clause.head.terms)) for clause in shipped_program().clauses_of(relation)]
    return {key: cells for key, *cells in rows}


@cache
def effect(role: str) -> Effect:
    return Effect(*_table("role_state")[role])


def scale_kind(scheme: str | None) -> str:
    """The row of `scheme_scale`. With no scheme, nothing is rescaled."""
    return _table("scheme_scale")[scheme][0] if scheme else "constant"


def rescaled(state: State) -> State:
    return State(state.level - 1, BASE, state.degree) if state.scale == RAISED else state


def needs(role: str, operands: Iterable[State]) -> State:
    """The highest level and scale to which all operands of an op can be brought."""
    if effect(role).needs == "rescaled":
        operands = map(rescaled, operands)
    level, scale, _ = min(operands, key=lambda state: (state.level, -state.scale))
    return State(level, scale)


def exact_operands(role: str, target: Target) -> tuple[int, ...]:
    """The operands of a linear op that must have the degree of its result, where the target lets that pass 1."""
    if not target.mixed_degree:
        return 0, 1
    return (0,) if role == "sub" and target.ordered_subtraction else ()


def degree_after(role: str, degrees: Iterable[int]) -> int:
    rule = effect(role).degree
    return max(degrees) if rule == "highest" else sum(degrees) if rule == "sum" else 1


def gives(role: str, operands: Sequence[State], scheme: str | None, levels: int = 0) -> State:
    """The state of an op's result, from operands as it needs them. `levels` are those dropped, or the top level."""
    rule, (level, scale, _) = effect(role), operands[0]
    raised = BASE if scale_kind(scheme) == "constant" else RAISED
    return State(
        {"same": level, "one_less": level - 1, "dropped": level - levels, "lowest": 0, "top": levels}[rule.level],
        {"same": scale, "raised": raised, "base": BASE}[rule.scale],
        degree_after(role, (state.degree for state in operands)),
    )


@cache
def conversions(have: State, want: State, scheme: str | None) -> Sequence[Conversion]:
    """The management ops that take a ciphertext to the level and scale of `want`, which `needs` has chosen.

    Under BGV they are in the order that HEIR's canonicalizer leaves alone: level_reduce, adjust_scale, modreduce.
    """
    levels = have.level - want.level
    if (have.scale, want.scale) == (BASE, RAISED):
        plan = [("level_reduce", levels), ("adjust_scale", 1)]
    elif levels and scale_kind(scheme) == "residue" and rescaled(have)[:2] != want[:2]:
        # Even two products need their scales matched, as different primes were divided out of them.
        plan = [("level_reduce", levels - 1), ("adjust_scale", 1), ("modreduce", 1)]
    elif have.scale == want.scale:
        plan = [("level_reduce", levels)]
    else:
        plan = [("modreduce", 1), ("level_reduce", levels - 1)]
    steps = []
    for role, count in plan:
        if count:
            have = gives(role, [have], scheme, count)
            steps.append(Conversion(role, have))
    # A residue was adjusted so that its modreduce gives the very scale that is wanted.
    return (*steps[:-1], steps[-1]._replace(state=have._replace(scale=want.scale))) if steps else ()
