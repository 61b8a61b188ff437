"""The inputs on which two functions are run. None leaves an argument to the seed."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from heirlog.ir import types
from heirlog.running.interpreter.arguments import default_shape, float_domain
from heirlog.validate.equivalence.proofs import Pair

Arguments = Sequence[Any]
_SCALARS = (None, None, 0, 1, 2, None, 7, 12, 37, -1)
"""For each run, the number given to every index or public integer."""
_AFFINE_PROPERTIES = ("map", "lowerBoundMap", "upperBoundMap", "condition", "step")
_NUMBER = re.compile(r"(?<![\w.])\d{1,19}\b")


def seeded(pair: Pair) -> list[Arguments]:
    counts = _counts(pair)
    numbers = _SCALARS if any(counts) else [None] * (4 if counts else 1)
    return [[number if bits else None for bits in counts] for number in numbers]


def spread(pair: Pair, count: int) -> Iterator[Arguments]:
    """Floats from all of the input range, or else of the domain that the original states for them."""
    function = pair.original.functions[pair.key]
    arguments = function.regions[0].args
    ranges = [types.is_float(value.type) and (pair.input_range or float_domain(function, value)) for value in arguments]
    random = np.random.default_rng(0)
    for _ in range(count if arguments else 0):
        yield [
            random.uniform(*ends, default_shape(value.type)) if ends else None
            for value, ends in zip(arguments, ranges, strict=True)
        ]


def around_constants(pair: Pair) -> Iterator[Arguments]:
    """Counts next to each integer constant of either function, from the smallest up: all at once, then each alone."""
    counts = _counts(pair)
    places = [place for place, bits in enumerate(counts) if bits]
    near = {abs(number) + step for number in _constants(pair) for step in (-1, 0, 1, 2)} if places else set()
    for number in sorted(near.difference(_SCALARS)):
        fitting = [place for place in places if number < 1 << counts[place] - 1]
        for chosen in filter(None, [fitting, *([place] for place in fitting if len(places) > 1)]):
            yield [number if place in chosen else None for place in range(len(counts))]


def _counts(pair: Pair) -> list[int]:
    """The width of each argument that may count trips, and 0 for any other."""
    written = [value.type for value in pair.original.functions[pair.key].regions[0].args]
    widths = [types.integer_bits(type) or 0 for type in written]
    return [
        bits if types.plain_of(type) == "index" or (type[0] == "i" and bits >= 8) else 0
        for type, bits in zip(written, widths, strict=True)
    ]


def _constants(pair: Pair) -> Iterator[int]:
    for side in (pair.program, pair.original):
        for op in side.reached(side.functions[pair.key]):
            if op.name == "arith.constant" and isinstance(number := side.number(op), int):
                yield number
            elif op.name.startswith("affine."):
                texts = (side.text(op.props[name]) for name in _AFFINE_PROPERTIES if name in op.props)
                yield from (int(digits) for text in texts for digits in _NUMBER.findall(text))
