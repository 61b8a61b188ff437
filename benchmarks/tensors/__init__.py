"""Seeded source programs over tensors, each with inputs and with the results that NumPy gives for them.

They are drawn from what users may write, whether or not it compiles. Nothing here comes from heirlog.
"""

import math
import random
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from benchmarks.sources import SCHEMES, SourceProgram
from benchmarks.tensors import arithmetic, loops, movements, sums
from benchmarks.tensors.numbers import SAMPLES, Array, Shape
from benchmarks.tensors.writer import Unfit, Value, Writer

MOST_SLOTS = 1 << 17
_Op = Callable[[Writer, Value], Value]
_OPS: dict[_Op, int] = {
    arithmetic.binary: 20,
    arithmetic.negate: 2,
    arithmetic.divide: 3,
    arithmetic.cast: 6,
    sums.reduce: 10,
    sums.matrix_product: 14,
    sums.contraction: 3,
    sums.convolution: 9,
    sums.pooling: 8,
    movements.transpose: 7,
    movements.broadcast: 5,
    movements.extract_slice: 6,
    movements.insert_slice: 4,
    movements.concat: 4,
    movements.pad: 4,
    movements.collapse: 3,
    movements.expand: 2,
    movements.reshape: 1,
    movements.rotate: 5,
    movements.element: 3,
    loops.over_tensors: 2,
    loops.over_rows: 1,
    loops.over_elements: 4,
}
_INTEGER_RANGES = ((-2, 2), (-9, 9), (0, 1), (0, 20), (-100, 100), (3, 12), (-30, -5), (0, 255))
_FLOAT_RANGES = ((-2, 2), (-8, 8), (0, 1), (0, 10), (-0.25, 0.25), (2, 5), (-6, -1), (0, 255))


class Sample(NamedTuple):
    arguments: list[Array]
    results: list[Array]


@dataclass(frozen=True)
class TensorProgram(SourceProgram):
    """`samples` are a random input in the range, and one at its ends.

    `impossible` names each cast of a secret that no scheme can do: on one of the samples it changes a value, or widens
    one that has wrapped. Every other cast of a secret keeps its value on the whole range, but for a float's rounding.
    """

    input_range: tuple[float, float] | None
    samples: list[Sample]
    impossible: list[str]


def _first_shape(draw: random.Random) -> Shape:
    rank = draw.choices(range(5), (6, 32, 30, 16, 16))[0]
    shape = [draw.choice((1, 2, 2, 3, 3, 3, 4, 4, 5, 5, 7, 8)[: 12 if rank < 4 else 10]) for _ in range(rank)]
    kind = draw.choices(("small", "longer", "past any ring"), (74, 25, 1))[0]
    if shape and kind != "small":
        axis = draw.randrange(rank)
        size = (
            draw.randint(MOST_SLOTS + 1, MOST_SLOTS + 9999) if kind != "longer" else int(2 ** draw.uniform(3.2, 10.6))
        )
        shape[axis] = max(shape[axis], math.ceil(size * shape[axis] / math.prod(shape)))
    return tuple(shape)


def _grow(out: Writer, ops: dict[_Op, int]) -> None:
    """Adds one op. What does not fit is taken back, and drawn again."""
    while True:
        lengths = [(each, len(each)) for each in (out.lines, out.arguments, out.impossible)]
        operand = out.values[-1] if out.draw.random() < 0.85 else out.draw.choice(out.values)
        try:
            return out.values.append(out.draw.choices(list(ops), list(ops.values()))[0](out, operand))
        except Unfit:
            for each, length in lengths:
                del each[length:]


def tensor_program(seed: int) -> TensorProgram:
    """Six seeds in a row cover the three schemes on both targets."""
    draw, scheme = random.Random(f"tensors {seed}"), SCHEMES[seed % 3]
    floats, shape = scheme == "ckks", _first_shape(draw)
    element = draw.choice(("f32", "f32", "f32", "f64") if floats else ("i8", "i16", "i16", "i32", "i32", "i64"))
    input_range = draw.choice(_FLOAT_RANGES if floats else _INTEGER_RANGES) if draw.random() < 0.5 else None
    out = Writer(draw, input_range or (-1, 1), math.prod(shape))
    out.values.append(out.argument(shape, element, True, scalar=not shape and draw.random() < 0.5))
    for _ in range(draw.choices(range(1, 9), (30, 28, 19, 12, 5, 3, 2, 1))[0]):
        _grow(out, _OPS)
    # Few casts would meet an integer that outgrows a byte, if that were left to chance.
    if not floats and out.values[-1].numbers.largest > 127 and draw.random() < 0.15:
        _grow(out, {arithmetic.cast: 1})
    # What nothing uses is a result, so that no op is dead.
    mentions = re.findall(r"%\w+", "\n".join(out.lines))
    results = [value for value in out.values[1:] if mentions.count(value.name) == 1]
    results += [draw.choice(out.values)] * (draw.random() < 0.12)
    arguments = draw.sample(out.arguments, len(out.arguments))
    samples = [
        Sample(*([value.on_input(sample) for value in values] for values in (arguments, results)))
        for sample in range(SAMPLES)
    ]
    slots = draw.choice((None, None, None, 8, 16, 64, 256, 4096))
    options, target = f"min-slot-count={slots}" if slots else "", ("heir", "lattigo")[seed % 2]
    return TensorProgram(
        out.function(arguments, results), scheme, target, options, input_range, samples, out.impossible
    )
