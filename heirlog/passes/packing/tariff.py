"""What routes and nodes are estimated to cost, and which ring a depth is likely to need."""

import numpy as np

from heirlog.ir import kernels
from heirlog.ir.arrays import Array
from heirlog.ir.core import Module
from heirlog.passes.packing.graph import Node
from heirlog.passes.packing.routes import Route, Run, runs_in
from heirlog.polynomials.series import read_series
from heirlog.targets.kernels import series_products
from heirlog.targets.prices import Prices
from heirlog.targets.security import BOOTSTRAPPING_LOG_N, SECURE_BITS

_LEAST_LOG_N = 12
_ROTATIONS_FOR_A_CIPHERTEXT = 2
"""What it is taken to cost that one more ciphertext is encrypted or decrypted, and sent."""


def likely_ring(depth: int, floats: bool) -> int:
    """On the small side, since a packing fits any larger ring. Each level has a prime, and so have Q's base and P."""
    bits = 45 * (depth + 2) + 10 if floats else 30 * (depth + 2)
    sizes = range(_LEAST_LOG_N, BOOTSTRAPPING_LOG_N)
    return 1 << next((log_n for log_n in sizes if bits <= SECURE_BITS[log_n]), BOOTSTRAPPING_LOG_N)


def degree_of(module: Module, node: Node) -> int:
    """In its operands. A cast has degree 1."""
    if node.first.kind != "function":
        return 1 + (node.first.kind == "product")
    if isinstance(kernel := kernels.read(module, op := node.first.op), kernels.Chebyshev):
        return len(kernel.written) - 1
    return read_series(module, op).degree if op.name == "polynomial.eval" else 1


def levels_of(degree: int) -> int:
    return degree.bit_length() - (degree <= 2) if degree else 0


class Tariff:
    """Microseconds, for ciphertexts of one level."""

    def __init__(self, prices: Prices, level: int) -> None:
        self._prices, self._level = prices, level
        self.rotation = self._cost("rotate")

    def _cost(self, row: str) -> float:
        return self._prices.cost(row, self._level)

    def row(self, node: Node, degree: int) -> float:
        """Of what a node itself does to each of its ciphertexts."""
        match node.first.kind:
            case "argument" | "result":
                return _ROTATIONS_FOR_A_CIPHERTEXT * self.rotation
            case "rotation":
                return self.rotation
        # The products of one sum share a relinearization, which costs each layout of them the same.
        shared = bool(node.first.summed_axes)
        product = self._cost("mul") + (0 if shared else self._cost("relinearize") + self._cost("modreduce"))
        return self._cost("add") + (series_products(degree) * product if degree > 1 else 0)

    def route(self, way: Route) -> float:
        rows = len(np.unique(way.targets))
        time = rows * (self._run(way.fold) + way.levels * self._cost("modreduce"))
        if way.kind == "diagonals":
            return time + len(way.shifts) * self._cost("diagonal") + self._steps(way)
        turned = set[tuple[int, ...]]()
        for stencil in way.stencils:
            runs = runs_in(stencil)
            time += len(stencil.sources) * self._cost("add") + sum(map(self._run, runs or ()))
            direct = np.count_nonzero(stencil.shifts) if runs is None else 0 not in stencil.shifts
            if direct and tuple(stencil.sources) not in turned:
                turned.add(tuple(stencil.sources))
                time += self._cost("decompose")
            time += int(direct) * (self._cost("hoisted_rotate") + self._cost("add"))
        return time + rows * way.levels * self._cost("mul_plain")

    def unshared(self, way: Route) -> float:
        """Products that are added share a relinearization, but for those that are rotated first."""
        return len(np.unique(way.sources[way.shifts != 0])) * self._cost("relinearize")

    def _run(self, run: Run) -> float:
        """Two doublings can be three rotations that share their decomposition and their division by P."""
        fours, twos = divmod(run.length.bit_length() - 1, 2)
        four = min(2 * self.rotation, self._cost("linear_transform") + 3 * self._cost("baby_step"))
        return fours * four + (twos + run.length.bit_count() - 1) * self.rotation

    def _steps(self, way: Route) -> float:
        """The rotations of the best split into baby and giant steps that is tried."""
        turning = way.shifts != 0
        if not turning.any():
            return 0
        pairs = (way.targets * (way.sources.max() + 1) + way.sources)[turning] * 4 * way.width
        shifts = way.shifts[turning]

        def distinct(steps: Array) -> int:
            keys = np.sort((pairs + steps)[steps != 0])
            return int(np.count_nonzero(np.diff(keys))) + bool(len(keys))

        unit, best = int(np.gcd.reduce(shifts)), len(shifts) * self._cost("baby_step")
        for bits in range(1, int(np.ptp(shifts) // unit).bit_length()) if len(shifts) > 3 else ():
            giants = (shifts - shifts.min() % (unit << bits) * (shifts.min() < 0)) // (unit << bits) * (unit << bits)
            split = distinct(shifts - giants) * self._cost("baby_step") + distinct(giants) * self._cost("giant_step")
            best = min(best, split)
        return best + distinct(np.ones_like(shifts)) * self._cost("linear_transform")
