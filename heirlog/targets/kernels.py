"""What Lattigo's linear transforms and polynomials do inside, as far as it decides their cost and their keys."""

from collections.abc import Collection

from heirlog.ir import kernels
from heirlog.ir.core import Module, Op


def shifts(module: Module, op: Op) -> set[int]:
    """The rotations inside `op` that need a key. An op that is no kernel has none."""
    kernel = kernels.read(module, op)
    return transform_shifts(*kernel.shape) if isinstance(kernel, kernels.LinearMap) else set()


def steps(module: Module, op: Op) -> dict[str, int]:
    """What the kernel `op` does, by the rows of a target that price it. Nothing is known of a user's own kernel."""
    match kernels.read(module, op):
        case kernels.LinearMap(shape=shape):
            return {**transform_steps(*shape), "modreduce": 1}
        case kernels.Chebyshev(written=terms):
            return {"chebyshev": series_products(len(terms) - 1)}
    return {}


def transform_split(diagonals: Collection[int], slots: int, log_ratio: int) -> dict[int, tuple[int, int]]:
    """The baby step and the giant step of each diagonal."""
    shifts = {diagonal % slots for diagonal in diagonals}

    def rotations(stride: int) -> tuple[set[int], set[int]]:
        return {shift % stride for shift in shifts}, {shift - shift % stride for shift in shifts}

    # Lattigo doubles the stride until baby steps outnumber giant steps by the ratio. Below 0 it takes no giant step.
    stride = slots if log_ratio < 0 else 1
    for candidate in (1 << bits for bits in range(slots.bit_length() - 1) if log_ratio >= 0):
        babies, giants = (len(steps) - 1 for steps in rotations(candidate))
        if babies and babies >= giants << log_ratio:
            stride = candidate if babies == giants << log_ratio else candidate // 2
            break
    return {shift: (shift % slots % stride, shift % slots - shift % slots % stride) for shift in diagonals}


def _transform_rotations(diagonals: Collection[int], slots: int, log_ratio: int) -> tuple[set[int], set[int]]:
    split = transform_split(diagonals, slots, log_ratio).values()
    return {baby for baby, _ in split} - {0}, {giant for _, giant in split} - {0}


def transform_shifts(diagonals: Collection[int], slots: int, log_ratio: int) -> set[int]:
    """Those that need a key."""
    baby, giant = _transform_rotations(diagonals, slots, log_ratio)
    return baby | giant


def transform_steps(diagonals: Collection[int], slots: int, log_ratio: int) -> dict[str, int]:
    """The rotations and plaintext products of a transform, by the rows of a target that price them."""
    baby, giant = map(len, _transform_rotations(diagonals, slots, log_ratio))
    return {"linear_transform": 1, "baby_step": baby, "giant_step": giant, "diagonal": len(diagonals)}


def series_products(degree: int) -> int:
    """About how many ciphertext products a dense series takes, at the best split into baby and giant steps."""
    bits = degree.bit_length()
    return max(1, min((1 << baby) + (1 << bits - baby) + bits - baby - 2 for baby in range(bits + 1)) - (degree < 4))
