"""The interpreter on a managed CKKS program, with each op's error added to the real values.

Each error is about four of its deviations in size, with a random sign in each slot. So it grows as the values make it
grow, and shrinks where the program damps it, which a bound on the worst case would miss.
"""

import math
from collections.abc import Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from heirlog.analysis.noise_bounds import Bounds, centred_key_switch
from heirlog.analysis.relations import Analysis
from heirlog.ir import kernels, types
from heirlog.ir.arrays import Array, Function
from heirlog.ir.core import Op
from heirlog.running.interpreter.machine import Machine
from heirlog.running.interpreter.values import settled

_TRANSFORM_ERROR = 2.0**-52
"""Encoding is a Fourier transform in doubles, which spreads this part of the largest slot over all."""
_POOL = 1 << 16


class Noise(NamedTuple):
    """`spare` primes lie below the program's level 0. Decoding takes the mean of so many `copies` of each slot.

    A bootstrap adds `bootstrap_error`, and restores a coefficient x as sin(2πx / r) r / 2π for its `message_ratio` r.
    `drifts` has the part that each operand of a sum or bootstrap loses because its scale is not the one assumed.
    `lifelike` errors are those of our Go, at their real size and with their long tails, for a caller of many runs.
    """

    bounds: Bounds
    spare: int
    copies: int
    bootstrap_error: float
    message_ratio: float
    drifts: Mapping[Op, tuple[float, float]] = {}
    lifelike: bool = False


class DoublesMachine(Machine):
    """Computes every float in doubles, from the program's own constants."""

    def encrypted(self, numbers: Array) -> Array:
        return np.asarray(numbers, np.float64)

    def prepare(self, op: Op) -> Function:
        if not _gives_floats(op):
            return super().prepare(op)
        if op.name == "arith.constant":
            return partial(np.asarray, super().prepare(op)(), np.float64)
        type = types.with_element(types.plain_of(op.results[0].type), "f64")
        return super().prepare(Op(op.name, op.operands, [type], op.props, op.attrs))


def _gives_floats(op: Op) -> bool:
    return not op.regions and op.name != "func.call" and len(op.results) == 1 and types.is_float(op.results[0].type)


class NoisyMachine(DoublesMachine):
    def __init__(self, analysis: Analysis, noise: Noise) -> None:
        super().__init__(analysis.module)
        analysis.need("ciphertext_op", "secret", "level", "high_degree", "product_scale")
        self._noise, self._bounds = noise, noise.bounds
        self._part = 0.25 / math.sqrt(noise.copies)  # of the model's bounds, which are 16 deviations
        self._roles, self._levels = analysis.mapping("ciphertext_op"), analysis.mapping("level")
        self._degrees, self._raised = analysis.mapping("high_degree"), analysis.members("product_scale")
        self._secret = analysis.members("secret")
        self._random = np.random.default_rng(0)
        self._signs = self._random.choice((-1, 1), 2 * _POOL) * self._random.uniform(0.5, 1.5, 2 * _POOL)
        if noise.lifelike:  # A slot's error is the real part of a product of two complex Gaussians.
            self._signs = self._random.laplace(0, 0.25 / math.sqrt(2), 2 * _POOL)

    def _shaken(self, numbers: Any, size: Any) -> Array:
        numbers, start = np.asarray(settled(numbers), np.float64), self._random.integers(_POOL)
        signs = self._signs[start : start + numbers.size]
        signs = signs.reshape(numbers.shape) if signs.size == numbers.size else np.resize(signs, numbers.shape)
        # An error below a double's last bit would be lost here, and would not be in a ciphertext.
        return np.asarray(numbers + np.maximum(size, np.spacing(abs(numbers))) * signs)

    def encrypted(self, numbers: Array) -> Array:
        return self._shaken(self._encoded(numbers), self._part * float(self._bounds.fresh()))

    def _encoded(self, numbers: Any) -> Array:
        """One number in every slot is one coefficient, which is rounded once."""
        numbers, scale = np.asarray(settled(numbers), np.float64), 2.0**self._bounds.parameters.scale_bits
        if numbers.min(initial=math.inf) == numbers.max(initial=-math.inf):
            return np.asarray(np.rint(numbers * scale) / scale)
        rounding = 2 * math.sqrt(self._bounds.parameters.ring_size) / scale
        return self._shaken(numbers, rounding + _TRANSFORM_ERROR * np.abs(numbers).max(initial=0))

    def prepare(self, op: Op) -> Function:
        function = self._with_noise(op)
        if not (lost := self._noise.drifts.get(op)):
            return function
        return lambda *operands: function(*(settled(x) * (1 - part) for x, part in zip(operands, lost, strict=False)))

    def _with_noise(self, op: Op) -> Function:
        exact = super().prepare(op)
        if not _gives_floats(op):
            return exact
        if op.name == "mgmt.init":
            return self._encoded
        if op.name == "secret.conceal":
            return self.encrypted
        if op.results[0] not in self._secret:
            return exact
        if op.name in kernels.KERNELS:
            return self._kernel(op, exact)
        if (role := self._roles.get(op)) == "bootstrap":
            return self._bootstrapped
        size = self._error_of(op, role)
        return (lambda *operands: self._shaken(exact(*operands), size)) if size else exact

    def _key_switch(self, op: Op) -> float:
        operand = op.operands[0]
        level = min(self._levels.get(operand, 0) + self._noise.spare, self._bounds.top)
        switch = partial(centred_key_switch, self._bounds) if self._noise.lifelike else self._bounds.key_switch
        return self._part * float(switch(level, operand not in self._raised))

    def _error_of(self, op: Op, role: str | None) -> float:
        if role in ("rotate", "relinearize"):
            return self._key_switch(op)
        return self._rounding(self._degrees.get(op.operands[0], 1)) if role == "modreduce" else 0

    def _rounding(self, degree: int) -> float:
        return self._part * float(self._bounds.rounding(degree))

    def _kernel(self, op: Op, exact: Function) -> Function:
        rounding = self._rounding(1)
        if isinstance(kernels.read(self.module, op), kernels.LinearMap):
            switch = self._key_switch(op)
            return lambda x, rows: self._shaken(exact(self._shaken(x, switch), self._encoded(rows)), rounding)
        # Each power is rounded, and that weighs as its slope does.
        coefficients = kernels.Chebyshev(self.module, op).coefficients
        roundings = 1 + math.hypot(*(number * power for power, number in enumerate(coefficients)))
        return lambda x: self._shaken(exact(x), rounding * roundings)

    def _bootstrapped(self, numbers: Any) -> Array:
        """The mean of the slots is one coefficient, and the others hold the rest."""
        numbers = np.atleast_1d(settled(numbers))
        mean, spread = numbers.mean(-1, keepdims=True), numbers.std(-1, keepdims=True)
        cubic = (2 * math.pi / self._noise.message_ratio) ** 2 / 6
        return self._shaken(numbers - cubic * mean**3, self._noise.bootstrap_error + cubic * spread**3)
