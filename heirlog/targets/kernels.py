"""What Lattigo's linear transforms and polynomials do inside, as far as it decides their cost."""

from collections.abc import Collection


def transform_steps(diagonals: Collection[int], slots: int, log_ratio: int) -> dict[str, int]:
    """The rotations and plaintext products of a transform, by the rows of a target that price them."""

    def rotations(stride: int) -> tuple[set[int], set[int]]:
        shifts = {diagonal % slots for diagonal in diagonals}
        return {shift % stride for shift in shifts}, {shift - shift % stride for shift in shifts}

    # Lattigo doubles the stride until baby steps outnumber giant steps by the ratio. Below 0 it takes no giant step.
    stride = slots if log_ratio < 0 else 1
    for candidate in (1 << bits for bits in range(slots.bit_length() - 1) if log_ratio >= 0):
        babies, giants = (len(shifts) - 1 for shifts in rotations(candidate))
        if babies and babies >= giants << log_ratio:
            stride = candidate if babies == giants << log_ratio else candidate // 2
            break
    baby, giant = (len(shifts - {0}) for shifts in rotations(stride))
    return {"linear_transform": 1, "baby_step": baby, "giant_step": giant, "diagonal": len(diagonals)}


def series_products(degree: int) -> int:
    """About how many ciphertext products a dense series takes, at the best split into baby and giant steps."""
    bits = degree.bit_length()
    return max(1, min((1 << baby) + (1 << bits - baby) + bits - baby - 2 for baby in range(bits + 1)) - (degree < 4))
