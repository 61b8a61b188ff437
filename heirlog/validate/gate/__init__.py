"""The gate of `compile`: whether the program that is about to be written gives its source's results.

It trusts no stage, HEIR's or ours. See docs/validation.md.
"""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from heirlog.analysis.relations import Analysis
from heirlog.ir import types
from heirlog.ir.arrays import held
from heirlog.ir.attributes import symbol_name
from heirlog.ir.core import Module, Op
from heirlog.ir.symbols import secret_arguments
from heirlog.running.interpreter.lowered import Drifts, LoweredMachine
from heirlog.running.interpreter.noisy import Noise, NoisyMachine
from heirlog.support.errors import Diagnostic, HeirlogError, Refusal
from heirlog.support.options import Options
from heirlog.validate.equivalence.programs import Comparand
from heirlog.validate.equivalence.runs import widened
from heirlog.validate.gate.judging import SMALL_RESULT, Miss, misses, size_of, witness
from heirlog.validate.gate.programs import Client, Program
from heirlog.validate.gate.proof import quick_proof
from heirlog.validate.gate.trials import FEWEST, Arguments, Draws

_MOST_TRIALS, _FIT_TRIALS = 24, 256
_NOISE_MARGIN, _SPARE_BITS = 2, 3
_WORK = 100_000
"""After so much work no more than the fewest inputs are run. It takes about a tenth of a second."""
_CASTS = ("arith.ext", "arith.index_cast", "arith.sitofp", "arith.uitofp")
_UNDEFINED = ("divides by zero", "out of range", "assertion failed", "step must be positive")
_REMEDIES = {
    "prepare": "HEIR's first passes change what this program computes: write it in another way",
    "pack": "HEIR packs this program wrongly: keep to sums over the last axis and rotations of a power of two, or raise"
    " min-slot-count in --heir-options until each tensor fits one ciphertext",
}


class Imprecise(Refusal):
    """The program would pass with a scale of `bits` more bits."""

    bits: int


class Stage(NamedTuple):
    """`program` gives what that stage made. It is called only to find the stage that went wrong."""

    name: str
    program: Callable[[], Module]


@dataclass(frozen=True)
class Output:
    """What is to be written. The last of its `trail` is the last IR before the text.

    `noise` is that of its CKKS parameters, and `modulus` the plaintext modulus under the other schemes.
    """

    managed: Analysis
    trail: Sequence[Stage]
    modulus: int = 0
    noise: Noise | None = None
    drifts: Drifts | None = None


class Passed(NamedTuple):
    """`proof` names the method that proved the managed program, if any did. `error` is the largest on the `inputs`."""

    proof: str
    inputs: int
    error: float


class _Trial(NamedTuple):
    arguments: Arguments
    results: list[Any]


class Gate:
    """For one function of the source."""

    def __init__(self, source: Module, function: Op, options: Options, tolerance: float, fit_tolerance: float) -> None:
        self._source, self._function, self._options = source, function, options
        self._tolerance, self._fit_tolerance = tolerance, fit_tolerance
        self.name = symbol_name(function)
        self._meaning, self._draws = Program.of(source, self.name), Draws(source, function, options)

    def _tried(self, inputs: Iterator[Arguments]) -> Iterator[_Trial]:
        """Those inputs on which the source has a result."""
        for arguments in inputs:
            try:
                results = self._meaning(arguments)
            except HeirlogError as fault:
                if not any(text in fault.diagnostic.message for text in _UNDEFINED):
                    raise
            else:
                if all(math.isfinite(size_of(result)) for result in results):
                    yield _Trial(arguments, results)

    @cached_property
    def _trials(self) -> list[_Trial]:
        inputs = itertools.islice(self._draws.corners(secret_arguments(self._function)), 2 * _MOST_TRIALS)
        if not (found := list(itertools.islice(_affordable(self._tried(inputs), [self._meaning]), _MOST_TRIALS))):
            cause = f"@{self.name} has no finite result on any input that was tried, so it cannot be validated"
            raise self._source.error(self._function, cause, "state the arguments' range with --input-range LOW HIGH")
        return found

    @cached_property
    def _floors(self) -> list[float]:
        """1 for each result, or less for one that is small on every input, unless it is mere rounding of 0."""
        floors = []
        for index in range(len(self._trials[0].results)):
            arguments, results = max(self._trials, key=lambda trial: size_of(trial.results[index]))
            floor = min(size_of(results[index]) / SMALL_RESULT, 1) or 1
            for moved in self._tried(self._nudged(arguments)) if floor < 1 else ():
                floor = 1 if size_of(moved.results[index] - results[index]) > size_of(results[index]) / 100 else floor
            floors.append(floor)
        return floors

    def _nudged(self, arguments: Arguments) -> Iterator[Arguments]:
        pairs = list(zip(arguments, [value.type for value in self._function.regions[0].args], strict=True))
        for factor in (1 - 1e-6, 1 - 3e-6, 1 - 7e-6, 1 - 13e-6):
            yield [held(data * factor, type) if types.is_float(type) else data for data, type in pairs]

    def _worst(self, found: Sequence[Any], expected: Sequence[Any], tolerance: float) -> Miss:
        none = Miss(0, (), 0, 0, 0, 0)
        return max(misses(found, expected, tolerance, self._floors), key=lambda miss: miss.excess, default=none)

    def _finding(self, miss: Miss, arguments: Arguments, message: str, code: str, help: str) -> Diagnostic:
        returned = self._function.regions[0].ops[-1]
        op = returned.operands[miss.result].op if returned.operands else returned
        position = self._source.position(returned if op is self._function else op)
        shown = witness(self._source, self._function, arguments)
        return Diagnostic(f"{message}, so nothing was written", position, code=code, notes=(shown,), help=help)

    def check_fits(self, unfitted: Module, fitted: Module) -> float:
        """The largest error that the polynomials of `fitted` were seen to cause."""
        exact, program = (Program.of(module, self.name) for module in (unfitted, fitted))
        for arguments, results in self._trials[:FEWEST]:
            self._require("prepare", exact, arguments, results)
        largest, more = 0.0, _affordable(self._tried(self._draws.across(_FIT_TRIALS)), [self._meaning, program])
        for arguments, results in itertools.chain(self._trials, more):
            found = program(arguments)
            if (miss := self._worst(found, results, self._fit_tolerance)).excess > 1:
                message = f"with polynomials for its functions, {_contrast(miss)}, and {miss.allowed:.2g} is allowed"
                help = "narrow --input-range, or accept more error with --fit-tolerance"
                raise Refusal(self._finding(miss, arguments, message, "imprecise_fit", help))
            largest = max(largest, *(each.error for each in misses(found, results, 0, self._floors)), 0)
        return largest

    def check(self, output: Output, fitted: Module | None) -> Passed:
        """`fitted` has passed `check_fits`, and stands for the source."""
        managed, reference = output.managed.module, fitted and Program.of(fitted, self.name)
        slots = max(map(types.row_length, (value.type for value in output.managed.members("secret"))), default=0)
        module = output.trail[-1].program()
        program, client = Program.of(module, self.name, output.drifts, slots), Client(managed, self.name)
        noisy = Program(NoisyMachine(output.managed, output.noise), self.name) if output.noise else None
        lowered = program.machine if isinstance(program.machine, LoweredMachine) else None
        wide = self._wide_trial()
        outside = wide and self._miss(program, *wide)
        if lowered:
            lowered.modulus = output.modulus
        count, error, first = 0, 0.0, 0
        for arguments, results in _affordable(iter(self._trials), [program, noisy] if noisy else [program]):
            expected = reference(arguments) if reference else results
            miss = self._miss(program, arguments, expected, client if count or wide else None)
            first = first or program.work
            noise = self._miss(noisy, arguments, expected, client) if noisy else miss
            if isinstance(miss, HeirlogError) or miss.excess > 1:
                # Scales that drift are a matter of precision too.
                exact = self._miss(Program.of(module, self.name), arguments, expected) if output.drifts else miss
                self._blame(output, arguments, expected, exact)
            if noisy and isinstance(noise, Miss):
                noise = noise._replace(error=_NOISE_MARGIN * noise.error)
            for each in (miss, noise):
                if isinstance(each, HeirlogError):
                    raise each
                if each.excess > 1:
                    raise self._imprecise(each, arguments)
                error = max(error, each.error)
            count += 1
        if wide and outside:  # last, since an input within the range is the better one to show
            self._blame(output, *wide, outside)
        proof = "" if fitted else quick_proof(output.managed, self._source, self.name, first)
        return Passed(proof, count + bool(wide), error)

    def _wide_trial(self) -> _Trial | None:
        """With no range stated. Without casts, integers agree modulo their width on any input."""
        integers = all(types.integer_bits(value.type) for value in self._function.regions[0].args)
        if self._options.input_range or not integers or any(op.name.startswith(_CASTS) for op in self._source.walk()):
            return None
        return next(self._tried(iter([self._draws.wide()])), None)

    def _miss(
        self, program: Program, arguments: Arguments, expected: list[Any], client: Client | None = None
    ) -> Miss | HeirlogError:
        try:
            return self._worst(program(arguments, client), expected, self._tolerance)
        except HeirlogError as fault:
            return fault

    def _blame(self, output: Output, arguments: Arguments, expected: list[Any], miss: Miss | HeirlogError) -> None:
        """If the last stage's program misses, refuse in the name of the first stage whose program does."""
        if isinstance(miss, Miss) and miss.excess <= 1:
            return
        *earlier, last = output.trail
        for stage in earlier:
            self._require(stage.name, Program.of(stage.program(), self.name), arguments, expected)
        raise self._wrong(last.name, arguments, miss)

    def _require(self, stage: str, program: Program, arguments: Arguments, expected: list[Any]) -> None:
        miss = self._miss(program, arguments, expected)
        if isinstance(miss, HeirlogError) or miss.excess > 1:
            raise self._wrong(stage, arguments, miss)

    def _wrong(self, stage: str, arguments: Arguments, miss: Miss | HeirlogError) -> Refusal:
        help = _REMEDIES.get(stage, "--keep FOLDER keeps the program of each stage")
        if isinstance(miss, HeirlogError):
            message = f"stage '{stage}' makes a program that fails where the source does not: {miss.diagnostic.message}"
            return Refusal(self._finding(Miss(0, (), 0, 0, 0, 0), arguments, message, "wrong_result", help))
        message = f"stage '{stage}' makes a wrong program: {_contrast(miss)}"
        in_doubles = Program.of(widened(Comparand(self._source, {})).module, self.name)
        doubles = [
            np.asarray(data, np.float64)[()] if np.asarray(data).dtype.kind == "f" else data for data in arguments
        ]
        if miss.allowed and abs(np.asarray(in_doubles(doubles)[miss.result])[miss.place] - miss.found) <= miss.allowed:
            message = f"a ciphertext does not round as the source's floats do: {_contrast(miss)}"
            help = "compute in f64, or accept more error with --tolerance"
        return Refusal(self._finding(miss, arguments, message, "wrong_result", help))

    def _imprecise(self, miss: Miss, arguments: Arguments) -> Imprecise:
        message = f"CKKS may be off by {miss.error:.2g} in {miss.element}, which is {miss.expected:.6g}"
        message += f", where {miss.allowed:.2g} is allowed"
        help = "scale the values and constants nearer to 1, narrow --input-range, or accept more error with --tolerance"
        refusal = Imprecise(self._finding(miss, arguments, message, "imprecise", help))
        refusal.bits = math.ceil(math.log2(min(miss.excess, 2.0**64))) + _SPARE_BITS
        return refusal


def _affordable(trials: Iterator[_Trial], programs: Sequence[Program]) -> Iterator[_Trial]:
    """The first run has an allowance of its own, since it does once what later ones need not."""
    start = 0
    for count, trial in enumerate(trials, 1):
        yield trial
        work = sum(program.work for program in programs)
        start = start or work
        if count >= FEWEST and (work - start > _WORK or start > 10 * _WORK):
            return


def _contrast(miss: Miss) -> str:
    return f"{miss.element} is {miss.found!s} where the source gives {miss.expected!s}"
