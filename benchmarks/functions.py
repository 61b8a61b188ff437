"""Seeded CKKS programs with functions of secrets, each with a precision, inputs, and NumPy's results for those.

They are drawn from what users may write, whether or not it compiles. Nothing here comes from heirlog.
"""

import json
import math
import random
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from benchmarks.tensors.numbers import DTYPES, Array
from benchmarks.tensors.writer import type_of

SAMPLES = 300
_RANGES = ((-1, 1), (-1, 1), (0, 1), (-2, 2), (-4, 4), (-0.25, 0.25), (1, 3), (-8, 8))
_LARGEST = 200
_MATH: dict[str, Callable[[Array], Array]] = {
    "exp": np.exp,
    "tanh": np.tanh,
    "sin": np.sin,
    "cos": np.cos,
    "atan": np.arctan,
    "erf": np.vectorize(math.erf),
    "absf": np.abs,
    "sqrt": np.sqrt,
    "rsqrt": lambda x: x**-0.5,
    "log": np.log,
}
_ARITH: dict[str, np.ufunc] = {
    "addf": np.add,
    "subf": np.subtract,
    "mulf": np.multiply,
    "divf": np.divide,
    "maximumf": np.maximum,
    "minimumf": np.minimum,
}


@dataclass(frozen=True)
class FunctionProgram:
    """It has either `samples` or an `input_range`. Each array has one input along its first axis.

    `ties` says for each input how near any of its comparisons comes to a tie.
    """

    text: str
    precision: float
    samples: list[Array] | None
    input_range: tuple[float, float] | None
    arguments: list[Array]
    results: Array
    ties: Array


class _Value(NamedTuple):
    """A matrix. `data` has its elements for each sample, and then for each input."""

    name: str
    data: Array

    @property
    def shape(self) -> tuple[int, ...]:
        return self.data.shape[1:]


class _Writer:
    def __init__(self, draw: random.Random, input_range: tuple[float, float], sampled: bool, inputs: int) -> None:
        self._count = SAMPLES + inputs
        self.draw, self._range, self._sampled = draw, input_range, sampled
        self.element = draw.choice(("f32", "f32", "f64"))
        self.random = np.random.default_rng(draw.getrandbits(64))
        self.arguments: list[_Value] = []
        self.lines: list[str] = []
        self.ties = np.full(self._count, np.inf)

    def type(self, shape: tuple[int, ...]) -> str:
        return type_of(shape, self.element)

    def listed(self, *values: _Value) -> str:
        return f"{', '.join(each.name for each in values)} : {', '.join(self.type(each.shape) for each in values)}"

    def line(self, text: str) -> str:
        self.lines.append(f"{(name := f'%v{len(self.lines)}')} = {text}")
        return name

    def value(self, text: str, data: Array) -> _Value:
        return _Value(self.line(text.replace("RESULT", self.type(data.shape[1:]))), data)

    def argument(self, shape: tuple[int, ...]) -> _Value:
        """Inputs are like the samples. With no samples, half of them lie at the ends of the range."""
        (low, high), size = self._range, (self._count, *shape)
        data = self.random.uniform(low, high, size)
        if not self._sampled:
            data[1::2] = self.random.choice((low, high), size)[1::2]
        elif self.draw.random() < 0.4:
            data = self.random.normal((low + high) / 2, (high - low) / 6, size)
        self.arguments.append(_Value(f"%a{len(self.arguments)}", data.astype(DTYPES[self.element]).astype(float)))
        return self.arguments[-1]

    def constant(self, elements: Array | float, shape: tuple[int, ...]) -> _Value:
        held = np.asarray(elements, DTYPES[self.element]).astype(float)
        numbers = re.sub(r"(?<![.\d])(\d)e", r"\1.0e", json.dumps(np.asarray(elements, float).tolist()))
        text = f"arith.constant dense<{numbers}> : RESULT"
        return self.value(text, np.broadcast_to(held, (self._count, *shape)))

    def math(self, name: str, x: _Value) -> _Value:
        return self.value(f"math.{name} {x.name} : RESULT", _MATH[name](x.data))

    def arith(self, name: str, left: _Value | float, right: _Value | float) -> _Value:
        shape = next(each.shape for each in (left, right) if isinstance(each, _Value))
        a, b = (each if isinstance(each, _Value) else self.constant(each, shape) for each in (left, right))
        return self.value(f"arith.{name} {a.name}, {b.name} : RESULT", _ARITH[name](a.data, b.data))

    def where_greater(self, a: _Value, b: _Value, then: _Value, otherwise: _Value) -> _Value:
        test = self.line(f"arith.cmpf ogt, {a.name}, {b.name} : {self.type(a.shape)}")
        text = f"arith.select {test}, {then.name}, {otherwise.name} : {type_of(a.shape, 'i1')}, RESULT"
        return self.value(text, np.where(a.data > b.data, then.data, otherwise.data))

    def of_rows(self, name: str, x: _Value, width: int) -> _Value:
        """The sum, the maximum or the minimum of each row, `width` times."""
        first = {"addf": 0, "maximumf": -1e9, "minimumf": 1e9}[name]
        operands = f"ins({self.listed(x)}) outs({self.listed(self.constant(first, x.shape[:1]))})"
        rows = self.value(
            f"linalg.reduce {{ arith.{name} }} {operands} dimensions = [1]", _ARITH[name].reduce(x.data, axis=2)
        )
        wide = self.value("tensor.empty() : RESULT", np.repeat(rows.data[..., None], width, axis=2))
        text = f"linalg.broadcast ins({self.listed(rows)}) outs({self.listed(wide)}) dimensions = [1]"
        return self.value(text, wide.data)


def _dense(out: _Writer, x: _Value, width: int | None = None) -> _Value:
    rows, inner = x.shape
    width, gain = width or out.draw.choice((2, 3, 4, 8, 10, 16)), out.draw.choice((1, 1, 1, 3)) * math.sqrt(3 / inner)
    weights = out.constant(out.random.uniform(-gain, gain, (inner, width)).round(3), (inner, width))
    bias = out.constant(out.random.uniform(-0.3, 0.3, (rows, width)).round(3), (rows, width))
    text = f"linalg.matmul ins({out.listed(x, weights)}) outs({out.listed(bias)}) -> RESULT"
    return out.value(text, x.data @ weights.data + bias.data)


def _other(out: _Writer, x: _Value) -> _Value:
    return out.argument(x.shape) if out.draw.random() < 0.6 else _dense(out, x, x.shape[1])


def _positive(out: _Writer, x: _Value) -> _Value:
    return out.arith("addf", out.arith("mulf", x, x), out.draw.choice((0.25, 1, 1, 4)))


def _smooth(out: _Writer, x: _Value) -> _Value:
    return out.math(out.draw.choice(("exp", "tanh", "tanh", "sin", "cos", "atan", "erf")), x)


def _sigmoid(out: _Writer, x: _Value) -> _Value:
    return out.arith("divf", 1, out.arith("addf", out.math("exp", out.arith("mulf", x, -1)), 1))


def _silu(out: _Writer, x: _Value) -> _Value:
    return out.arith("mulf", x, _sigmoid(out, x))


def _gelu(out: _Writer, x: _Value) -> _Value:
    step = out.arith("addf", out.math("erf", out.arith("divf", x, 1.41421356)), 1)
    return out.arith("mulf", out.arith("mulf", step, 0.5), x)


def _softplus(out: _Writer, x: _Value) -> _Value:
    return out.math("log", out.arith("addf", out.math("exp", x), 1))


def _kinked(out: _Writer, x: _Value) -> _Value:
    match out.draw.choice(("relu", "relu", "leaky", "clamp", "abs")):
        case "relu":
            return out.arith("maximumf", x, 0)
        case "leaky":
            return out.where_greater(x, out.constant(0, x.shape), x, out.arith("mulf", x, 0.1))
        case "clamp":
            return out.arith("minimumf", out.arith("maximumf", x, -0.5), 0.5)
    return out.math("absf", x)


def _root(out: _Writer, x: _Value) -> _Value:
    return out.math(out.draw.choice(("sqrt", "rsqrt", "log")), _positive(out, x))


def _quotient(out: _Writer, x: _Value) -> _Value:
    return out.arith("divf", x, _positive(out, _other(out, x)))


def _with_another(out: _Writer, x: _Value) -> _Value:
    return out.arith(out.draw.choice(("addf", "subf", "mulf")), x, _other(out, x))


def _extreme(out: _Writer, x: _Value) -> _Value:
    name = out.draw.choice(("maximumf", "minimumf"))
    return (
        out.of_rows(name, x, 1) if x.shape[1] <= 4 and out.draw.random() < 0.5 else out.arith(name, x, _other(out, x))
    )


def _choice(out: _Writer, x: _Value) -> _Value:
    other = _other(out, x)
    out.ties = np.minimum(out.ties, np.abs(x.data - other.data).min(axis=(1, 2)))
    return out.where_greater(x, other, out.argument(x.shape), out.constant(0.5, x.shape))


def _softmax(out: _Writer, x: _Value) -> _Value:
    powers = out.math("exp", out.arith("subf", x, out.of_rows("maximumf", x, x.shape[1])))
    return out.arith("divf", powers, out.of_rows("addf", powers, x.shape[1]))


def _layer_norm(out: _Writer, x: _Value) -> _Value:
    def mean(value: _Value) -> _Value:
        return out.arith("divf", out.of_rows("addf", value, x.shape[1]), x.shape[1])

    centred = out.arith("subf", x, mean(x))
    variance = out.arith("addf", mean(out.arith("mulf", centred, centred)), out.draw.choice((1e-5, 0.1)))
    return out.arith("mulf", centred, out.math("rsqrt", variance))


_FUNCTIONS: dict[Callable[[_Writer, _Value], _Value], int] = {
    _smooth: 8,
    _sigmoid: 3,
    _silu: 2,
    _gelu: 2,
    _softplus: 1,
    _kinked: 5,
    _root: 3,
    _quotient: 2,
    _extreme: 3,
    _choice: 2,
    _softmax: 2,
    _layer_norm: 2,
}


def function_program(seed: int, inputs: int = 12) -> FunctionProgram:
    """Twelve seeds in a row cover the six precisions, with samples and with a range."""
    draw, sampled = random.Random(f"functions {seed}"), seed % 12 < 6
    while True:
        out = _Writer(draw, input_range := draw.choice(_RANGES), sampled, inputs)
        x = out.argument((draw.choice((1, 1, 1, 2, 4)), draw.choice((2, 3, 4, 8, 16, 30))))
        with np.errstate(all="ignore"):
            for _ in range(draw.choice((1, 1, 1, 2, 2, 3))):
                x = draw.choice((_dense, _with_another))(out, x) if draw.random() < 0.6 else x
                x = draw.choices(list(_FUNCTIONS), list(_FUNCTIONS.values()))[0](out, x)
            x = _dense(out, x) if draw.random() < 0.4 else x
        if np.abs(x.data).max() <= _LARGEST:
            break
    parameters = ", ".join(f"{each.name}: {out.type(each.shape)} {{secret.secret}}" for each in out.arguments)
    body = "\n  ".join([*out.lines, f"return {out.listed(x)}"])
    return FunctionProgram(
        f"func.func @f({parameters}) -> {out.type(x.shape)} {{\n  {body}\n}}\n",
        10.0 ** -(1 + seed % 6),
        [each.data[:SAMPLES] for each in out.arguments] if sampled else None,
        None if sampled else input_range,
        [each.data[SAMPLES:] for each in out.arguments],
        x.data[SAMPLES:],
        out.ties[SAMPLES:],
    )
