"""Small counted loops: over whole tensors, over rows, and over elements."""

from functools import partial

import numpy as np

from benchmarks.tensors.arithmetic import OPERATORS
from benchmarks.tensors.numbers import Numbers, linear
from benchmarks.tensors.writer import Value, Writer, arith, region, require

_MOST_TRIPS = 16


class _Loop:
    """An `affine.for` or an `scf.for` that carries one value."""

    def __init__(self, out: Writer, trips: int, start: Value) -> None:
        require(trips <= _MOST_TRIPS)
        self._out, self._start, self._body = out, start, list[str]()
        self._dialect = out.draw.choice(("affine", "scf"))
        self._bounds = f"0 to {trips}"
        if self._dialect == "scf":
            self._bounds = f"{out.index(0)} to {out.index(trips)} step {out.index(1)}"
        self.counter, self.carried = out.fresh(), out.fresh()

    def line(self, text: str) -> str:
        self._body.append(f"{(name := self._out.fresh())} = {text}")
        return name

    def end(self, yielded: str, numbers: Numbers) -> Value:
        start = self._start
        head = f"{self._dialect}.for {self.counter} = {self._bounds} iter_args({self.carried} = {start.name})"
        body = region(*self._body, f"{self._dialect}.yield {yielded} : RESULT")
        return self._out.value(f"{head} -> (RESULT) {body}", start.element, numbers, start.scalar)


def over_tensors(out: Writer, x: Value) -> Value:
    """Each trip combines the carried value with another, which may be rotated by the counter."""
    kind, trips = out.draw.choice(("add", "add", "sub", "mul")), out.draw.randint(2, 4)
    start, other = out.draw.sample([x, out.operand(x.shape, x.element, x.scalar)], 2)
    loop, total, rotates = _Loop(out, trips, start), start.numbers, x.shape and out.draw.random() < 0.6
    term = loop.line(f"tensor_ext.rotate {other.name}, {loop.counter} : {x.type}, index") if rotates else other.name
    for trip in range(trips):
        turned = linear(partial(np.roll, shift=-trip, axis=-1), other.numbers) if rotates else other.numbers
        total = OPERATORS[kind](total, turned)
    return loop.end(loop.line(f"{arith(kind, x.element)} {loop.carried}, {term} : {x.type}"), total)


def over_rows(out: Writer, x: Value) -> Value:
    """The sum of the slices along the first axis."""
    require(len(x.shape) > 1)
    rows, *rest = x.shape
    loop = _Loop(out, rows, start := out.start(tuple(rest), x.element))
    window = f"[{loop.counter}{', 0' * len(rest)}] {[1, *rest]} {[1] * len(x.shape)}"
    row = loop.line(f"tensor.extract_slice {x.name}{window} : {x.type} to {start.type}")
    total = start.numbers + linear(lambda array: array.sum(0), x.numbers)
    return loop.end(loop.line(f"{arith('add', x.element)} {loop.carried}, {row} : {start.type}"), total)


def over_elements(out: Writer, x: Value) -> Value:
    """Combines two vectors element by element, and adds up the outcomes or stores them backwards."""
    require(len(x.shape) == 1)
    kind, other, sums = out.draw.choice(("add", "mul", "mul")), out.operand(x.shape, x.element), out.draw.random() < 0.5
    start = out.literal(0, () if sums else x.shape, x.element, scalar=sums)
    last, loop = "" if sums else out.index(x.shape[0] - 1), _Loop(out, x.shape[0], start)
    left, right = (loop.line(f"tensor.extract {each.name}[{loop.counter}] : {x.type}") for each in (x, other))
    term = loop.line(f"{arith(kind, x.element)} {left}, {right} : {x.element}")
    terms = OPERATORS[kind](x.numbers, other.numbers)
    if sums:
        total = loop.line(f"{arith('add', x.element)} {loop.carried}, {term} : {x.element}")
        return loop.end(total, linear(np.sum, terms))
    place = loop.line(f"arith.subi {last}, {loop.counter} : index")
    return loop.end(loop.line(f"tensor.insert {term} into {loop.carried}[{place}] : {x.type}"), linear(np.flip, terms))
