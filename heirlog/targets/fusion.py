"""What our Go runtime does for a graph of ciphertext ops, by the rows of a target that price it.

A key switch leaves its result extended by P. Sums and plaintext products keep it so. A rotation divides only one
polynomial by P, a rescale divides by both at once, and anything else needs a division first.
"""

from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from fractions import Fraction
from typing import Generic, NamedTuple, TypeVar

Key = TypeVar("Key", bound=Hashable)
_PASSING = (
    "add",
    "sub",
    "negate",
    "add_plain",
    "mul_plain",
    "adjust_scale",
    "level_reduce",
    "level_reduce_min",
    "move",
)
_ROTATING = ("rotate", "transform")
_HALF = Fraction(1, 2)


class Gate(NamedTuple, Generic[Key]):
    """An op at the level of its operands. A transform has the `steps` that targets/kernels.py gives it."""

    role: str
    operands: Sequence[Key]
    level: int
    degree: int = 1
    steps: Mapping[str, int] | None = None


class Share(NamedTuple, Generic[Key]):
    """Each time that `payer` is computed, what `row` prices is done so many `times`."""

    payer: Key
    row: str
    level: int
    times: int | Fraction


def shares(gates: Mapping[Key, Gate[Key]], leaving: Collection[Key]) -> Iterator[Share[Key]]:
    """`gates` come after their operands, and something else reads those that are `leaving`.

    A ciphertext itself pays for its digits and its divisions, since those serve all that read it.
    """
    divided, extended, decomposed = set(leaving), set[Key](), set[Key]()
    for gate in gates.values():
        if gate.degree > 1 or gate.role not in (*_PASSING, *_ROTATING, "modreduce"):
            divided.update(gate.operands)
    for key, gate in gates.items():
        role, level, wide = gate.role, gate.level, not extended.isdisjoint(gate.operands)
        switches = role in ("rotate", "relinearize")
        if (switches or (gate.steps and gate.steps.get("baby_step"))) and (
            source := gate.operands[0]
        ) not in decomposed:
            decomposed.add(source)
            yield Share(source, "digits", level, 1)
            yield from [Share(source, "division", level, _HALF)] * wide
        for row, times in _own_rows(gate, wide).items():
            yield Share(key, row, level, times)
        if switches or (wide and role in _PASSING):
            if key in divided:
                yield Share(key, "division", level, 1)
            else:
                extended.add(key)


def _own_rows(gate: Gate[Key], wide: bool) -> Mapping[str, int | Fraction]:
    match gate.role:
        case "rotate" | "relinearize":
            return {"key_product": 1}
        case "modreduce":
            return {"division": 1} if wide else {"rescale": Fraction(gate.degree + 1, 2)}
        case "mul_plain" | "adjust_scale":
            return {"wide_term" if wide else "term": Fraction(gate.degree + 1, 2)}
        case "mul":
            return {"product": 1}
        case "transform" if gate.steps:
            babies, giants, diagonals = (gate.steps[row] for row in ("baby_step", "giant_step", "diagonal"))
            rows = {"key_product": babies + giants, "digits": giants, "wide_term" if babies else "term": diagonals}
            last = {"division": 1 + _HALF * giants * bool(babies)} if babies + giants else {"rescale": 1}
            return rows | last
    return gate.steps or {gate.role: 1}
