"""Writing a function line by line, with the numbers of each value beside it."""

import json
import math
import random
from dataclasses import dataclass, replace

import numpy as np

from benchmarks.sources import MOST_DEPTH
from benchmarks.tensors.numbers import DTYPES, Array, Numbers, Shape, linear

_SIDES = (1, 2, 2, 3, 3, 3, 4, 4, 5, 5, 6, 7, 8, 9)
_MOST_ELEMENTS = 2000
_MOST_WRITTEN_OUT = 400
# Under BGV the plaintext modulus stops near 2^31. Past the bound for floats, f32's own rounding nears the tolerance.
_LARGEST_INTEGER, _LARGEST_FLOAT = 1 << 26, 2000


class Unfit(Exception):
    """The op that was drawn does not suit its operand, or takes the program past what a scheme can hold."""


@dataclass(frozen=True)
class Value:
    """A scalar has the shape () too, as a tensor of rank 0 has."""

    name: str
    element: str
    numbers: Numbers
    scalar: bool = False

    @property
    def shape(self) -> Shape:
        return np.shape(self.numbers.middle)

    @property
    def secret(self) -> bool:
        return self.numbers.depth is not None

    @property
    def type(self) -> str:
        return type_of(self.shape, self.element, self.scalar)

    def on_input(self, sample: int) -> Array:
        """Integers wrap at their width here."""
        held = np.asarray(self.numbers.samples[sample]).astype(DTYPES[self.element])
        return held.astype(float if is_float(self.element) else np.int64)


def is_float(element: str) -> bool:
    return element.startswith("f")


def type_of(shape: Shape, element: str, scalar: bool = False) -> str:
    return element if scalar else f"tensor<{'x'.join([*map(str, shape), element])}>"


def listed(*values: Value) -> str:
    return f"{', '.join(value.name for value in values)} : {', '.join(value.type for value in values)}"


def arith(kind: str, element: str) -> str:
    return f"arith.{kind}{element[0]}"


def require(condition: object) -> None:
    if not condition:
        raise Unfit


class Writer:
    """`values` are the secrets that a later op may use again. `impossible` has the casts that no scheme can do."""

    def __init__(self, draw: random.Random, input_range: tuple[float, float], first_size: int) -> None:
        self.draw, self.input_range = draw, input_range
        self.most_elements = max(_MOST_ELEMENTS, 3 * first_size)
        self._largest_float = max(_LARGEST_FLOAT, 2 * first_size)
        self._random = np.random.default_rng(draw.getrandbits(64))
        self.arguments: list[Value] = []
        self.values: list[Value] = []
        self.impossible: list[str] = []
        self.lines: list[str] = []
        self._names = 0

    def side(self) -> int:
        return self.draw.choice(_SIDES)

    def fresh(self) -> str:
        self._names += 1
        return f"%v{self._names}"

    def line(self, text: str) -> str:
        self.lines.append(f"{(name := self.fresh())} = {text}")
        return name

    def index(self, number: int) -> str:
        return self.line(f"arith.constant {number} : index")

    def value(self, text: str, element: str, numbers: Numbers, scalar: bool = False) -> Value:
        """The result of the op `text`, in which RESULT stands for its type."""
        require(np.size(numbers.middle) <= self.most_elements and (numbers.depth or 0) <= MOST_DEPTH)
        require(numbers.largest <= (self._largest_float if is_float(element) else _LARGEST_INTEGER))
        value = Value("", element, numbers, scalar)
        if is_float(element):
            rounded = [value.on_input(sample) for sample in range(len(numbers.samples))]
            value = replace(value, numbers=replace(numbers, samples=rounded))
        return replace(value, name=self.line(text.replace("RESULT", value.type)))

    def argument(self, shape: Shape, element: str, secret: bool, scalar: bool = False) -> Value:
        """Its first sample is random. The second is all high, all low, or a mixture."""
        require(math.prod(shape) <= self.most_elements)
        low, high = self.input_range
        inside: Array
        if is_float(element):
            inside = self._random.uniform(low, high, shape).round(3)
        else:
            low, high = (
                max(math.ceil(low), np.iinfo(DTYPES[element]).min),
                min(int(high), np.iinfo(DTYPES[element]).max),
            )
            inside = self._random.integers(low, high + 1, shape)
        ends = np.where(self._random.random(shape) < self.draw.choice((0, 0.5, 0.5, 1)), high, low)
        bounds = np.full(shape, (low + high) / 2), np.full(shape, (high - low) / 2)
        numbers = Numbers([np.asarray(inside), ends.astype(inside.dtype)], *bounds, 0 if secret else None)
        self.arguments.append(Value(f"%a{len(self.arguments)}", element, numbers, scalar))
        return self.arguments[-1]

    def literal(self, elements: Array | float, shape: Shape, element: str, scalar: bool = False) -> Value:
        """One number stands for a tensor that holds it everywhere."""
        given = np.asarray(elements, float if is_float(element) else np.int64)
        text = json.dumps(given.tolist())
        numbers = Numbers.constant(np.broadcast_to(given, shape))
        return self.value(f"arith.constant {text if scalar else f'dense<{text}>'} : RESULT", element, numbers, scalar)

    def constant(self, shape: Shape, element: str, scalar: bool = False) -> Value:
        drawn = shape if math.prod(shape) <= _MOST_WRITTEN_OUT and self.draw.random() < 0.8 else ()
        if is_float(element):
            return self.literal(self._random.uniform(-2, 2, drawn).round(2), shape, element, scalar)
        largest = self.draw.choice((3, 3, 3, 100))
        return self.literal(self._random.integers(-largest, largest + 1, drawn), shape, element, scalar)

    def operand(self, shape: Shape, element: str, scalar: bool = False) -> Value:
        """A constant, a cleartext argument, a secret argument or an earlier secret."""
        earlier = [value for value in self.values if value.type == type_of(shape, element, scalar)]
        if earlier and self.draw.random() < 0.25:
            return self.draw.choice(earlier)
        kind = self.draw.choices(("constant", "cleartext", "secret"), (45, 20, 35))[0]
        if kind == "constant":
            return self.constant(shape, element, scalar)
        return self.argument(shape, element, kind == "secret", scalar)

    def empty(self, shape: Shape, element: str) -> str:
        """As an op lists it among its operands."""
        type = type_of(shape, element)
        return f"{self.line(f'tensor.empty() : {type}')} : {type}"

    def filled(self, scalar: Value, shape: Shape) -> Value:
        text = f"linalg.fill ins({listed(scalar)}) outs({self.empty(shape, scalar.element)}) -> RESULT"
        return self.value(text, scalar.element, linear(lambda number: np.full(shape, number), scalar.numbers))

    def start(self, shape: Shape, element: str) -> Value:
        """What a sum starts from: mostly zero, and sometimes a bias."""
        kind = self.draw.choices(("zeros", "fill", "bias"), (55, 25, 20))[0]
        if kind == "fill":
            return self.filled(self.literal(0, (), element, scalar=True), shape)
        return self.literal(0, shape, element) if kind == "zeros" else self.operand(shape, element)

    def function(self, arguments: list[Value], results: list[Value]) -> str:
        parameters = ", ".join(f"{each.name}: {each.type}" + " {secret.secret}" * each.secret for each in arguments)
        body = "\n".join([*self.lines, f"return {listed(*results)}"]).replace("\n", "\n  ")
        return f"func.func @f({parameters}) -> ({', '.join(each.type for each in results)}) {{\n  {body}\n}}\n"


def region(*lines: str, label: str = "") -> str:
    return "\n".join(["{", *([f"^bb0({label}):"] if label else []), *(f"  {line}" for line in lines), "}"])
