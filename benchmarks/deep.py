"""Print a CKKS source program that is too deep for ten levels, so that it needs bootstraps.

    python -m benchmarks.deep newton    an inverse square root, as a rolled loop
    python -m benchmarks.deep           the names of all the programs

With every argument in [0.25, 0.75], every value stays within [-4, 4].
"""

from __future__ import annotations

import itertools
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass

SLOTS = 16
RANGE = (0.25, 0.75)
TYPE = f"tensor<{SLOTS}xf32>"
Public = float | tuple[float, ...]


@dataclass(frozen=True)
class Secret:
    """A secret vector. Arithmetic on it appends an op to its program."""

    program: Program
    name: str

    def __add__(self, other: Secret | Public) -> Secret:
        return self.program.binary("addf", self, other)

    def __sub__(self, other: Secret | Public) -> Secret:
        return self.program.binary("subf", self, other)

    def __rsub__(self, other: Public) -> Secret:
        return self.program.binary("subf", other, self)

    def __mul__(self, other: Secret | Public) -> Secret:
        return self.program.binary("mulf", self, other)

    def rotate(self, shift: int) -> Secret:
        amount = self.program.constant(f"{shift} : index")
        return self.program.op(f"tensor_ext.rotate {self.name}, {amount} : {TYPE}, index")


class Program:
    def __init__(self, name: str, inputs: int) -> None:
        self.name = name
        self.inputs = [Secret(self, f"%a{k}") for k in range(inputs)]
        self.constants: dict[str, str] = {}
        self.body: list[str] = []
        self.names = (f"%v{k}" for k in itertools.count())

    def constant(self, text: str) -> str:
        return self.constants.setdefault(text, f"%c{len(self.constants)}")

    def operand(self, value: Secret | Public) -> str:
        if isinstance(value, Secret):
            return value.name
        numbers = f"[{', '.join(f'{v:.6f}' for v in value)}]" if isinstance(value, tuple) else f"{value:.6f}"
        return self.constant(f"dense<{numbers}> : {TYPE}")

    def op(self, text: str) -> Secret:
        name = next(self.names)
        self.body.append(f"{name} = {text}")
        return Secret(self, name)

    def binary(self, kind: str, left: Secret | Public, right: Secret | Public) -> Secret:
        return self.op(f"arith.{kind} {self.operand(left)}, {self.operand(right)} : {TYPE}")

    def loop(self, trips: int, step: Callable[..., Sequence[Secret]], *starts: Secret) -> list[Secret]:
        """A rolled loop. `step` takes the carried values and returns the next ones."""
        name, index = next(self.names), next(self.names)
        carried = [Secret(self, next(self.names)) for _ in starts]
        bound = ", ".join(f"{inner.name} = {start.name}" for inner, start in zip(carried, starts, strict=True))
        types = ", ".join([TYPE] * len(starts))
        outer, self.body = self.body, []
        yielded = ", ".join(value.name for value in step(*carried))
        self.body = [
            *outer,
            f"{name}:{len(starts)} = affine.for {index} = 0 to {trips} iter_args({bound}) -> ({types}) {{",
            *(f"  {line}" for line in self.body),
            f"  affine.yield {yielded} : {types}",
            "}",
        ]
        return [Secret(self, f"{name}#{k}") for k in range(len(starts))]

    def text(self, result: Secret) -> str:
        arguments = ", ".join(f"{value.name}: {TYPE} {{secret.secret}}" for value in self.inputs)
        lines = [
            f"func.func @{self.name}({arguments}) -> {TYPE} {{",
            *(f"  {name} = arith.constant {text}" for text, name in self.constants.items()),
            *(f"  {line}" for line in self.body),
            f"  return {result.name} : {TYPE}",
            "}",
        ]
        return "\n".join(lines) + "\n"


def total(terms: Sequence[Secret]) -> Secret:
    return sum(terms[1:], terms[0])


def weights(key: int, low: float, high: float) -> tuple[float, ...]:
    """A fixed vector, different for each key, spread over [low, high]."""
    return tuple(low + (high - low) * ((37 * key + 11 * slot * (slot + key)) % 101) / 100 for slot in range(SLOTS))


def cubic(x: Secret, linear: float, cubed: float) -> Secret:
    """linear * x + cubed * x^3, at depth 2."""
    return x * linear + (x * cubed) * (x * x)


def sigmoid(x: Secret) -> Secret:
    return cubic(x, 0.24, -0.01) + 0.5


def newton() -> str:
    """Newton's method for 1 / sqrt(a), from a guess so poor that every trip counts. Each trip reads a / 2."""
    program = Program("newton", 1)
    (a,) = program.inputs
    half = a * 0.5
    (root,) = program.loop(10, lambda y: [y * (1.5 - (half * y) * y)], a * 0.125)
    return program.text(root)


def goldschmidt() -> str:
    """Goldschmidt's method for a / b: two carried values that share a factor."""
    program = Program("goldschmidt", 2)
    a, b = program.inputs

    def step(numerator: Secret, denominator: Secret) -> list[Secret]:
        factor = 1.25 - denominator * 0.25  # damped, so that every trip moves the result
        return [numerator * factor, denominator * factor]

    quotient, _ = program.loop(14, step, a, b)
    return program.text(quotient)


def logistic_training() -> str:
    """Gradient descent on a logistic model whose scores are sums of four neighbouring slots."""
    program = Program("logistic_training", 3)
    start, features, labels = program.inputs
    scaled = features * 0.25

    def step(model: Secret) -> list[Secret]:
        score = model * features
        for shift in (2, 1):
            score = score + score.rotate(shift)
        return [model - (sigmoid(score) - labels) * scaled]

    (model,) = program.loop(10, step, start - 0.25)
    return program.text(model)


def gated_recurrence() -> str:
    """A recurrent cell that mixes its state with a candidate, as far as a gate lets it."""
    program = Program("gated_recurrence", 2)
    start, signal = program.inputs

    def step(state: Secret) -> list[Secret]:
        gate = sigmoid(state * weights(1, -1.0, 1.0) - signal)
        candidate = cubic(state.rotate(1) * weights(2, 0.4, 0.9) + signal, 0.95, -0.18)
        return [state + gate * (candidate - state)]

    (state,) = program.loop(10, step, start)
    return program.text(state)


def composite_max() -> str:
    """The greatest of four vectors. Each sign is one cubic, composed with itself."""
    program = Program("composite_max", 4)

    def greater(a: Secret, b: Secret) -> Secret:
        sign = difference = a - b
        for _ in range(7):
            sign = cubic(sign, 1.5, -0.5)
        return (a + b) * 0.5 + (difference * 0.5) * sign

    a, b, c, d = program.inputs
    return program.text(greater(greater(a, b), greater(c, d)))


def residual() -> str:
    """Blocks of convolution, square and convolution, each with a connection that skips it."""
    program = Program("residual", 1)
    (x,) = program.inputs

    def convolve(v: Secret, key: int, size: float) -> Secret:
        taps = [v, v.rotate(1), v.rotate(2)]
        return total([tap * weights(3 * key + k, -size, size) for k, tap in enumerate(taps)])

    for block in range(12):
        hidden = convolve(x, 2 * block, 0.4)
        x = x + convolve(hidden * hidden, 2 * block + 1, 0.25)
    return program.text(x)


def fan_out() -> str:
    """Twice over, a deep trunk that is read by many shallow branches."""
    program = Program("fan_out", 2)
    x, other = program.inputs
    for stage in range(2):
        for _ in range(9 - stage):
            x = 1.4 - x * x
        branches = [(x.rotate(k + 1) * other) * (x + weights(k, 0.1, 0.4)) for k in range(6)]
        x = total([branch * weights(6 * stage + k, 0.05, 0.12) for k, branch in enumerate(branches)])
    return program.text(x)


def perceptron(layers: int = 10) -> str:
    """Layers of a banded matrix, applied by its diagonals, and a cubic activation."""
    program = Program("perceptron", 1)
    (x,) = program.inputs
    for layer in range(layers):
        terms = [x * weights(5 * layer, 0.6, 0.8)]
        terms += [x.rotate(k) * weights(5 * layer + k, -0.12, 0.12) for k in range(1, 5)]
        x = cubic(total(terms) + weights(layer, -0.1, 0.1), 1.4, -0.35)
    return program.text(x)


LOOPS = (newton, goldschmidt, logistic_training, gated_recurrence)
STRAIGHT = (composite_max, residual, fan_out, perceptron)
PROGRAMS: dict[str, Callable[[], str]] = {build.__name__: build for build in LOOPS + STRAIGHT}

if __name__ == "__main__":
    print(PROGRAMS[sys.argv[1]]() if sys.argv[1:] else "\n".join(PROGRAMS) + "\n", end="")
