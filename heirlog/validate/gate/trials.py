"""The inputs on which a compiled function is run: seeded draws from the range, and its ends."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from heirlog.ir import types
from heirlog.ir.arrays import held
from heirlog.ir.core import Module, Op
from heirlog.running.interpreter.arguments import complete_arguments, default_shape
from heirlog.running.ranges.inputs import Input
from heirlog.support.options import Options

Arguments = list[Any]
_KINDS = ("inside", "high", "low", "least", "ends")
_WIDE = 100
FEWEST = len(_KINDS)


class Draws:
    """An index inside its range is drawn as `run` draws it, so that it suits what it indexes."""

    def __init__(self, module: Module, function: Op, options: Options, seed: int = 0) -> None:
        self._module, self._function = module, function
        self._inputs = [Input(module, function, index, options) for index in range(len(function.regions[0].args))]
        self._random, self._seeds = np.random.default_rng(seed), itertools.count(seed)

    def arguments(self, kinds: Sequence[str | float]) -> Arguments:
        """Each argument is of its kind, or lies that part of the way up the range."""
        drawn: Arguments = [
            None if not each.range or (each.is_index and kind in ("inside", "wide")) else self._draw(each, kind)
            for each, kind in zip(self._inputs, kinds, strict=True)
        ]
        if any(data is None for data in drawn):
            drawn = complete_arguments(self._module, self._function, drawn, next(self._seeds))
        return [
            held(np.clip(data, *each.range), each.type) if each.is_index and each.range else data
            for each, data in zip(self._inputs, drawn, strict=True)
        ]

    def _draw(self, given: Input, kind: str | float) -> Any:
        assert given.range
        (low, high), shape, random = given.range, default_shape(given.type), self._random
        if kind == "wide" and types.integer_bits(given.type) != 1 and not types.is_float(given.type):
            return held(random.integers(-_WIDE, _WIDE + 1, shape), given.type)
        if kind in ("inside", "wide"):
            part: Any = random.random(shape)
        else:
            part = random.integers(0, 2, shape) if kind == "ends" else np.full(shape, _part(kind, low, high))
        if types.is_float(given.type):
            return held(low * (1 - part) + high * part, given.type)
        numbers = np.clip(np.floor(low + (high + 1 - low) * part), max(low, -(2.0**62)), min(high, 2.0**62))
        return held(numbers.astype(np.int64), given.type)

    def inside(self) -> Arguments:
        return self.arguments(["inside"] * len(self._inputs))

    def wide(self) -> Arguments:
        """Integers far outside the range, on which programs that agree on -1, 0 and 1 may not."""
        return self.arguments(["wide"] * len(self._inputs))

    def corners(self, secret: Sequence[bool]) -> Iterator[Arguments]:
        """All arguments of one kind, and then each of its own, since a small one makes the noise of others stand out.

        HEIR's loops are slow to lay out a cleartext tensor, so those stay as they are for the first `FEWEST`.
        """
        count, first = len(self._inputs), self.inside()
        kept = [not hidden and np.ndim(data) > 0 for data, hidden in zip(first, secret, strict=True)]
        yield first
        for kind in _KINDS[1:] if count else ():
            drawn = self.arguments([kind] * count)
            yield [old if keep else new for old, new, keep in zip(first, drawn, kept, strict=True)]
        alike = [[kind] * count for kind in ("high", "low") if any(kept)]
        apart = [["least" if index == at else "high" for index in range(count)] for at in range(count)]
        mixed = (list(map(str, self._random.choice(_KINDS, count))) for _ in itertools.count())
        yield from map(self.arguments, itertools.chain(alike, apart, mixed) if count else ())

    def across(self, count: int) -> Iterator[Arguments]:
        """In turn at random, with every element at one point of the range, and with each at either end.

        Any first few spread over all of the range.
        """
        for step in range(count if self._inputs else 0):
            kinds: list[str | float] = ["inside", step // 3 * (5**0.5 - 1) / 2 % 1, "ends"]
            yield self.arguments([kinds[step % 3]] * len(self._inputs))

    def near(self, arguments: Arguments) -> Arguments:
        """Some floats are drawn again, or move a little way toward what is drawn."""
        random, others = self._random, self.arguments([str(self._random.choice(("inside", "ends")))] * len(arguments))
        count = sum(np.size(data) for data in arguments)
        chance, part = (1 / max(count, 1)) ** random.random(), random.choice((1, 1, 0.1, 0.01))
        return [
            held(data + (random.random(np.shape(data)) < chance) * part * (np.float64(other) - data), each.type)
            if types.is_float(each.type)
            else data
            for each, data, other in zip(self._inputs, arguments, others, strict=True)
        ]


def _part(kind: str | float, low: float, high: float) -> float:
    if kind == "least":
        return float(np.clip(-low / (high - low), 0, 1)) if low < high else 0
    return {"high": 1, "low": 0}[kind] if isinstance(kind, str) else kind
