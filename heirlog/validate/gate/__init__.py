"""The gate of `compile`: whether the program that is about to be written gives its source's results.

It trusts no stage, HEIR's or ours. See docs/validation.md.
"""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from heirlog.analysis.relations import Analysis
from heirlog.ir import types
from heirlog.ir.arrays import Array
from heirlog.ir.attributes import symbol_name
from heirlog.ir.core import Module, Op
from heirlog.running.interpreter.lowered import LoweredMachine
from heirlog.running.interpreter.noisy import DoublesMachine, Noise, NoisyMachine
from heirlog.running.ranges.tails import overshoot
from heirlog.support.errors import Diagnostic, HeirlogError, Refusal
from heirlog.support.options import Options
from heirlog.validate.gate.accuracy import Accuracy, accuracy_of
from heirlog.validate.gate.fits import Excusing, Terms
from heirlog.validate.gate.judging import NO_MISS, Miss, Standard, size_of, witness
from heirlog.validate.gate.leaks import first_stray
from heirlog.validate.gate.programs import Client, Program
from heirlog.validate.gate.proof import quick_proof
from heirlog.validate.gate.samples import Sample, Samples, affordable
from heirlog.validate.gate.trials import FEWEST, Arguments

_NOISE_MARGIN, _SPARE_BITS = 2, 3
_DRAWS, _DRAWS_AT_A_ZERO = 2, 12
_BEFORE_ROUNDING = 2 / 3
"""Rounding the noise away adds up to half of it."""
_RUNS, _WORK_ON_SAMPLES, _MARGIN_AFTER_MANY = 200, 60, 1.5
_WORK_ON_A_BUDGET = 8
_LEAST_NOISE = 1 / 16
"""One deviation of a fresh ciphertext's noise, as a part of its bound."""
_REMEDIES = {"prepare": "if you gave --fits heir, or passes in --heir-options, leave them out"}


class Imprecise(Refusal):
    """The program would pass with a scale of `bits` more bits. Its error is `excess` times what is allowed."""

    bits: int
    excess: float


class Stage(NamedTuple):
    """`program` gives what that stage made. It is called only to find the stage that went wrong."""

    name: str
    program: Callable[[], Module]


@dataclass(frozen=True)
class Output:
    """What is to be written. The last of its `trail` is the last IR before the text.

    `noise` is that of its CKKS parameters, and `modulus` the plaintext modulus under the other schemes.
    `in_doubles` says that the managed program is the last, and stands for ciphertexts that do not round as floats do.
    What is `allowed`, if given, is the largest error in any element, by noise and by rounding that away.
    With that of the fits, it comes to the `precision`.
    """

    managed: Analysis
    trail: Sequence[Stage]
    modulus: int = 0
    noise: Noise | None = None
    in_doubles: bool = False
    allowed: float | None = None
    precision: float | None = None


class Passed(NamedTuple):
    """`proof` names the method that proved the managed program, if any did. `error` is the largest on the `inputs`.

    Under CKKS, `precisions` are the bits after the point of each result that are not noise.
    """

    proof: str
    inputs: int
    error: float
    precisions: list[float]
    accuracy: Accuracy | None = None


class Gate:
    """For one function of the source. With `inputs`, it is judged on those alone."""

    def __init__(
        self,
        source: Module,
        function: Op,
        options: Options,
        tolerance: float,
        fit_tolerance: float,
        inputs: Sequence[Arguments] = (),
    ) -> None:
        self._source, self._function, self._samples = source, function, Samples(source, function, options, inputs)
        self._tolerance, self._fit_tolerance = tolerance, fit_tolerance
        self.name = symbol_name(function)

    @property
    def rounding(self) -> float:
        return self._samples.rounding

    @property
    def _usual(self) -> Standard:
        """That of `heirlog run`."""
        return Standard(self._tolerance, self._samples.floors)

    def check_fits(self, unfitted: Module, fitted: Module, terms: Terms) -> float:
        """The largest error that the fits of `fitted` were seen to cause. Past samples, it is extrapolated."""
        samples, exact = self._samples, Program.of(unfitted, self.name)
        given, run = samples.given(terms.inputs.get(self.name, ())), Excusing(unfitted, fitted, self.name, terms.ties)
        for sample in (given or samples.usual)[:FEWEST]:
            self._require("prepare", exact, sample, self._usual)
        standard = Standard(self._fit_tolerance, samples.floors, by_element=True, slack=samples.rounding)
        help = "keep jumps and sharp bends out of --input-range, or accept more error with --fit-tolerance"
        if terms.budget is not None:
            standard, help = Standard(0, samples.floors, slack=terms.budget), "accept more error"
            if samples.rounding > terms.budget:
                help = f"compute in f64, since the source's floats round by about as much, or {help}"
        misses: list[Miss] = []

        def judged(sample: Sample) -> float:
            misses.append(miss := standard.worst(*run(sample.arguments, sample.results)))
            if miss.excess > 1:
                message = f"with polynomials for its functions, {_contrast(miss)}, and {miss.allowed:.2g} is allowed"
                raise Refusal(self._finding(miss, sample.arguments, message, "imprecise_fit", help))
            return miss.excess

        if not given:
            samples.hunt(run.program, judged, _WORK_ON_A_BUDGET if terms.budget else 1)
            return max(miss.largest for miss in misses)
        excesses = list(map(judged, given))
        if (reach := max(excesses) + overshoot(excesses)) > 1:
            miss, sample = max(zip(misses, given, strict=True), key=lambda pair: pair[0].excess)
            message = f"with polynomials for its functions, {_contrast(miss)}, and another input may be off by"
            message += f" {reach * miss.allowed:.2g}, where {miss.allowed:.2g} is allowed"
            raise Refusal(self._finding(miss, sample.arguments, message, "imprecise_fit", help))
        return max(errors := [miss.largest for miss in misses]) + overshoot(errors)

    def check(self, output: Output, fitted: Module | None, briefly: bool = False) -> Passed:
        """`fitted` has passed `check_fits`, and stands for the source. A second range is run `briefly`."""
        samples, reference = self._samples, Program.of(fitted, self.name) if fitted else None
        slots = max((types.row_length(value.type) for value in output.managed.members("secret")), default=0)
        program = Program.of(output.trail[-1].program(), self.name, slots)
        program = self._in_doubles(output, None) if output.in_doubles else program
        client, wide = Client(output.managed.module, self.name), samples.wide()
        outside = wide and _miss(program, wide, self._usual)
        if isinstance(program.machine, LoweredMachine):
            program.machine.modulus = output.modulus
        noisy = [self._in_doubles(output, noise) for noise in (output.noise, None)] if output.noise else []
        usual = (
            (sample, self._usual)
            for sample in affordable(samples.usual[: FEWEST if briefly else None], [program, *noisy])
        )
        # Where terms cancel, the source's own rounding shows.
        cancelling = ((sample, self._usual._replace(slack=samples.rounding)) for sample in samples.cancelling())
        count, error, first, noises = 0, 0.0, 0, np.zeros(len(samples.floors))
        for count, (sample, standard) in enumerate(itertools.chain(usual, cancelling), 1):
            sample = sample._replace(results=reference(sample.arguments)) if reference else sample
            miss = _miss(program, sample, standard, client if count > 1 or wide or briefly else None)
            first, miss = first or program.work, self._right(output, sample, standard, miss)
            self._refuse_leaks(program, sample, standard)
            for_noise, few_draws = self._for_noise(output, sample, miss), output.noise and not output.noise.lifelike
            noise = self._noise(noisy, sample, client, for_noise) if few_draws else noises
            error, noises = max(error, miss.largest + float(noise.max(initial=0))), np.maximum(noises, noise)
        accuracy = None
        if noisy and samples.users:
            accuracy, seen = self._on_samples(output, noisy[0], reference, client)
            error, noises = max(error, float(seen.max(initial=0))), np.maximum(noises, seen)
            count = max(count, accuracy.samples)
        if wide and outside:  # last, since an input within the range is the better one to show
            self._right(output, wide, self._usual, outside)
        proof = "" if fitted or briefly else quick_proof(output.managed, self._source, self.name, first)
        least = float(output.noise.bounds.fresh()) * _LEAST_NOISE if output.noise else 1
        most = (
            output.allowed * _BEFORE_ROUNDING
            if output.allowed
            else np.multiply(samples.floors, self._tolerance / 2 or math.inf)
        )
        steps = np.minimum(np.maximum(noises, least), most)
        # To Lattigo, a precision of 0 bits means none.
        precisions = [float(math.ceil(-math.log2(step)) or 1) for step in steps]
        return Passed(proof, count + bool(wide), error, precisions, accuracy)

    def _for_noise(self, output: Output, sample: Sample, miss: Miss = NO_MISS) -> Standard:
        """`miss` is that of the program with no noise, which a larger scale does not mend."""
        if output.allowed is None:
            return self._usual._replace(by_element=True)
        if (left := output.allowed * _BEFORE_ROUNDING - miss.largest) <= 0:
            message = f"the source's own floats round by {miss.largest:.2g}, and a ciphertext does not round as they do"
            help = "compute in f64, or accept more error"
            raise Refusal(self._finding(miss, sample.arguments, message, "imprecise", help))
        return Standard(0, self._samples.floors, slack=left)

    def _on_samples(
        self, output: Output, noisy: Program, fitted: Program | None, client: Client
    ) -> tuple[Accuracy, Array]:
        """With the estimate of each result's noise. One sample may amplify that far more than the first few do."""
        users, pairs, worst = self._samples.users, [], (NO_MISS, Arguments())
        largest, again = (
            np.zeros(len(self._samples.floors)),
            itertools.islice(itertools.cycle(users), max(len(users), _RUNS)),
        )
        for sample in affordable(again, [noisy], _WORK_ON_SAMPLES):
            found, expected = noisy(sample.arguments, client), fitted(sample.arguments) if fitted else sample.results
            standard = self._for_noise(output, sample)
            worst = max(worst, (standard.worst(found, expected), sample.arguments), key=lambda each: each[0].excess)
            largest = np.maximum(largest, [each.largest for each in standard.misses(found, expected)])
            pairs.append((found, sample.results))
            if len(pairs) >= FEWEST and _MARGIN_AFTER_MANY * worst[0].excess > 1:
                margin = _MARGIN_AFTER_MANY
                break
        else:  # The largest of n such errors grows as log n.
            margin = _MARGIN_AFTER_MANY * max(1, math.log(_RUNS, len(pairs)))
        if margin * worst[0].excess > 1:
            raise self._imprecise(worst[0]._replace(error=margin * worst[0].error), worst[1])
        return accuracy_of(pairs[: len(users)], output.precision), margin * largest

    def _refuse_leaks(self, program: Program, sample: Sample, standard: Standard) -> None:
        sizes = map(max, map(size_of, sample.results), standard.floors)
        if stray := first_stray(
            program, sample.results, [standard.tolerance * size + standard.slack for size in sizes]
        ):
            message = f"a slot of result {stray[0]} would show {stray[1]:.6g}, which is none of its elements"
            raise Refusal(self._finding(NO_MISS._replace(result=stray[0]), sample.arguments, message, "leak", ""))

    def _in_doubles(self, output: Output, noise: Noise | None) -> Program:
        return Program(
            NoisyMachine(output.managed, noise) if noise else DoublesMachine(output.managed.module), self.name
        )

    def _noise(self, programs: Sequence[Program], sample: Sample, client: Client, standard: Standard) -> Array:
        """The estimate for each result, from the managed program with noise and without."""
        (noisy, exact), largest = programs, np.zeros(len(sample.results))
        expected = exact(sample.arguments, client)
        for _ in range(_DRAWS_AT_A_ZERO if sample.zero else _DRAWS):  # In one draw, errors may cancel by chance.
            found, wanted = (list(map(np.array, each)) for each in (noisy(sample.arguments, client), expected))
            if sample.zero:
                result, at = sample.zero
                found[result].flat[at], wanted[result].flat[at] = (found[result] - wanted[result]).flat[at], 0
            if _NOISE_MARGIN * (miss := standard.worst(found, wanted)).excess > 1:
                raise self._imprecise(miss._replace(error=_NOISE_MARGIN * miss.error), sample.arguments)
            largest = np.maximum(largest, [each.largest for each in standard.misses(found, wanted)])
        return _NOISE_MARGIN * largest

    def _right(self, output: Output, sample: Sample, standard: Standard, miss: Miss | HeirlogError) -> Miss:
        """If the last stage's program misses, refuse in the name of the first stage whose program does."""
        if isinstance(miss, Miss) and miss.excess <= 1:
            return miss
        *earlier, last = output.trail
        for stage in earlier:
            self._require(stage.name, Program.of(stage.program(), self.name), sample, standard)
        raise self._wrong(last.name, sample.arguments, miss)

    def _require(self, stage: str, program: Program, sample: Sample, standard: Standard) -> None:
        miss = _miss(program, sample, standard)
        if isinstance(miss, HeirlogError) or miss.excess > 1:
            raise self._wrong(stage, sample.arguments, miss)

    def _wrong(self, stage: str, arguments: Arguments, miss: Miss | HeirlogError) -> Refusal:
        help = _REMEDIES.get(stage, "--keep FOLDER keeps the program of each stage")
        if isinstance(miss, HeirlogError):
            message = f"stage '{stage}' makes a program that fails where the source does not: {miss.diagnostic.message}"
            return Refusal(self._finding(NO_MISS, arguments, message, "wrong_result", help))
        message = f"stage '{stage}' makes a wrong program: {_contrast(miss)}"
        if isinstance(miss.expected, np.floating):
            unrounded = np.asarray(self._samples.in_doubles(arguments)[miss.result])[miss.place]
            if abs(unrounded - miss.found) <= max(miss.allowed, self._samples.rounding):
                message = f"a ciphertext does not round as the source's floats do: {_contrast(miss)}"
                help = "compute in f64, or accept more error with --tolerance"
        return Refusal(self._finding(miss, arguments, message, "wrong_result", help))

    def _imprecise(self, miss: Miss, arguments: Arguments) -> Imprecise:
        message = f"CKKS may be off by {miss.error:.2g} in {miss.element}, which is {miss.expected:.6g}"
        message += f", where {miss.allowed:.2g} is allowed"
        help = "scale the values and constants nearer to 1, narrow --input-range, or accept more error with --tolerance"
        refusal = Imprecise(self._finding(miss, arguments, message, "imprecise", help))
        refusal.excess = miss.excess
        refusal.bits = math.ceil(math.log2(min(max(miss.excess, 1), 2.0**64))) + _SPARE_BITS
        return refusal

    def _finding(self, miss: Miss, arguments: Arguments, message: str, code: str, help: str) -> Diagnostic:
        returned = self._function.regions[0].ops[-1]
        op = returned.operands[miss.result].op if returned.operands else returned
        position = self._source.position(returned if op is self._function else op)
        shown = witness(self._source, self._function, arguments)
        return Diagnostic(f"{message}, so nothing was written", position, code=code, notes=(shown,), help=help)


def _miss(program: Program, sample: Sample, standard: Standard, client: Client | None = None) -> Miss | HeirlogError:
    try:
        return standard.worst(program(sample.arguments, client), sample.results)
    except HeirlogError as fault:
        return fault


def _contrast(miss: Miss) -> str:
    return f"{miss.element} is {miss.found!s} where the source gives {miss.expected!s}"
