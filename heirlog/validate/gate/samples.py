"""Inputs of a source function with its results on them, and what those show of the results' sizes."""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from heirlog.ir import types
from heirlog.ir.arrays import held
from heirlog.ir.attributes import symbol_name
from heirlog.ir.core import Module, Op
from heirlog.ir.symbols import secret_arguments
from heirlog.running.interpreter.machine import UNDEFINED
from heirlog.support.errors import HeirlogError
from heirlog.support.options import Options
from heirlog.validate.equivalence.programs import Comparand
from heirlog.validate.equivalence.runs import widened
from heirlog.validate.gate.judging import size_of
from heirlog.validate.gate.programs import Program
from heirlog.validate.gate.trials import FEWEST, Arguments, Draws

_MOST, _ACROSS, _NEAR, _HALVINGS = 24, 256, 512, 48
_WORK = 100_000
"""After so much work no more than the fewest inputs are run. It takes about a tenth of a second."""
_SMALL, _LARGE = 0.1, 16
_CASTS = ("arith.ext", "arith.index_cast", "arith.sitofp", "arith.uitofp")


class Sample(NamedTuple):
    """`zero` is a result, and an element of it, that is 0 on an input as near to this one as floats can tell."""

    arguments: Arguments
    results: list[Any]
    zero: tuple[int, int] | None = None


class Samples:
    """The user's `inputs`, if there are any, take the place of all that are drawn."""

    def __init__(self, source: Module, function: Op, options: Options, inputs: Sequence[Arguments] = ()) -> None:
        self._source, self._function, self._options, self._inputs = source, function, options, inputs
        self._meaning, self._draws = Program.of(source, symbol_name(function)), Draws(source, function, options)
        self._types = [value.type for value in function.regions[0].args]
        self._hunted: list[Sample] = []

    def _tried(self, inputs: Iterable[Arguments]) -> Iterator[Sample]:
        """Those inputs on which the source has a result."""
        for arguments in inputs:
            try:
                results = self._meaning(arguments)
            except HeirlogError as fault:
                if not any(text in fault.diagnostic.message for text in UNDEFINED):
                    raise
            else:
                if all(math.isfinite(size_of(result)) for result in results):
                    yield Sample(arguments, results)

    @cached_property
    def usual(self) -> list[Sample]:
        inputs = itertools.islice(self._inputs or self._draws.corners(secret_arguments(self._function)), 2 * _MOST)
        if not (found := list(itertools.islice(affordable(self._tried(inputs), [self._meaning]), _MOST))):
            name = symbol_name(self._function)
            cause = f"@{name} has no finite result on any input that was tried, so it cannot be validated"
            raise self._source.error(self._function, cause, "state the arguments' range with --input-range LOW HIGH")
        return found

    @cached_property
    def users(self) -> list[Sample]:
        return self.given(self._inputs)

    def given(self, inputs: Iterable[Sequence[Any]]) -> list[Sample]:
        return list(self._tried(map(list, inputs)))

    def hunt(self, program: Program, harm: Callable[[Sample], float], times: int) -> None:
        """Looks for the input that does most `harm`: among the usual ones, many more, and then near the worst so far.

        It lasts for as long as the source and `program` are cheap to run. The next hunt starts from its last input.
        """
        programs, worst = [self._meaning, program], (-math.inf, self.usual[0])
        across = affordable(self._tried(self._draws.across(_ACROSS)), programs, times)
        near = affordable(self._tried(self._draws.near(worst[1].arguments) for _ in range(_NEAR)), programs, times)
        for sample in itertools.chain(self._hunted, self.usual, self.cancelling(), across, near):
            self._hunted = [worst[1], sample]
            if (found := harm(sample)) > worst[0]:
                worst = found, sample

    def wide(self) -> Sample | None:
        """With no range stated. Without casts, integers agree modulo their width on any input."""
        casts = any(op.name.startswith(_CASTS) for op in self._source.walk())
        if self._options.input_range or casts or not all(map(types.integer_bits, self._types)):
            return None
        return next(self._tried([self._draws.wide()]), None)

    @cached_property
    def floors(self) -> list[float]:
        """1 for each result. One that no input takes up to 0.1 gets less, unless it is the mere rounding of 0."""
        floors = []
        for index in range(len(self.usual[0].results)):
            arguments, results, _ = max(self.usual, key=lambda sample: size_of(sample.results[index]))
            size, zero = size_of(results[index]), [0] * len(arguments)
            floor = min(size / _SMALL, 1) or 1
            nudged = (self._between(arguments, zero, step * 1e-6) for step in (1, 3, 7, 13) if floor < 1)
            unsteady = any(size_of(moved.results[index] - results[index]) > size / 100 for moved in self._tried(nudged))
            floors.append(1 if unsteady else floor)
        return floors

    @cached_property
    def rounding(self) -> float:
        """About what the source's own floats lose of its largest result."""
        floats = (data for sample in self.usual for data in map(np.asarray, sample.results) if data.dtype.kind == "f")
        return max((8 * float(np.finfo(data.dtype).eps) * size_of(data) for data in floats), default=0)

    def _between(self, start: Arguments, end: Arguments, part: float) -> Arguments:
        return [
            held(np.float64(first) * (1 - part) + np.float64(second) * part, type) if types.is_float(type) else first
            for first, second, type in zip(start, end, self._types, strict=True)
        ]

    @cached_property
    def _in_doubles(self) -> Program:
        return Program.of(widened(Comparand(self._source, {})).module, symbol_name(self._function))

    def in_doubles(self, arguments: Arguments) -> list[Any]:
        pairs = zip(arguments, self._types, strict=True)
        return self._in_doubles([np.float64(data) if types.is_float(type) else data for data, type in pairs])

    def cancelling(self) -> Iterator[Sample]:
        """For each large result, an input on which its terms cancel: between two that give one element both signs."""
        for index, result in enumerate(() if self._inputs else self.usual[0].results):
            table = np.array([np.ravel(sample.results[index]) for sample in self.usual], np.float64)
            spans = np.minimum(table.max(0), -table.min(0))
            if np.asarray(result).dtype.kind != "f" or spans.max(initial=0) < _LARGE:
                continue
            at, (low, high), spent = int(spans.argmax()), (0.0, 1.0), self._meaning.work
            start, end = (self.usual[pick(table[:, at])].arguments for pick in (np.argmin, np.argmax))
            for _ in range(_HALVINGS):
                middle = next(self._tried([self._between(start, end, (low + high) / 2)]), None)
                if middle is None or self._meaning.work - spent > _WORK:
                    break
                below = np.ravel(middle.results[index])[at] < 0
                low, high = ((low + high) / 2, high) if below else (low, (low + high) / 2)
            yield from (each._replace(zero=(index, at)) for each in self._tried([self._between(start, end, high)]))


def affordable(samples: Iterable[Sample], programs: Sequence[Program], times: int = 1) -> Iterator[Sample]:
    """The first run has an allowance of its own, since it does once what later ones need not. `times` scales both."""
    start = 0
    for count, sample in enumerate(samples, 1):
        yield sample
        work = sum(program.work for program in programs)
        start = start or work
        if count >= FEWEST and (work - start > times * _WORK or start > 10 * times * _WORK):
            return
