"""The integer ops that the solvers encode, under the names that terms give them."""

from heirlog.ir.integers import operation

DIVISIONS = frozenset({"divsi", "divui", "remsi", "remui", "floordivsi", "ceildivsi", "ceildivui"})
_RING = {"add": "addi", "sub": "subi", "mul": "muli"}
FOLDED = DIVISIONS | {*_RING, "andi", "ori", "xori", "minsi", "maxsi", "minui", "maxui", "eq", "slt", "ult"}
FOLDED |= {"extsi", "extui", "trunci", "index_cast", "index_castui"}


def fold(name: str, numbers: list[int], bits: int, result_bits: int) -> int | None:
    """The result of the op on operands of width `bits`; None for a division by zero."""
    if name in DIVISIONS and not numbers[1]:
        return None
    return operation(_RING.get(name, name), bits, result_bits)(*numbers)
