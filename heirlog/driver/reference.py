"""What a source program gives in cleartext, and how far decrypted results are from that."""

import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from heirlog.backends.measurement import Measurement
from heirlog.ir import types
from heirlog.ir.arrays import Function, held
from heirlog.ir.core import Module, Op
from heirlog.ir.symbols import entry_function
from heirlog.running.interpreter import run
from heirlog.running.interpreter.arguments import complete_arguments
from heirlog.running.interpreter.machine import Machine
from heirlog.running.interpreter.values import settled
from heirlog.support.limits import MAX_STEPS
from heirlog.targets.parameters import SchemeParameters

_EXACT = {"arith.addi": operator.add, "arith.subi": operator.sub, "arith.muli": operator.mul}


@dataclass(frozen=True)
class Accuracy:
    """`error` is the largest difference from the source, of which `fit_error` comes from polynomials alone."""

    results: list[Any]
    matches: bool
    error: float
    fit_error: float | None


@dataclass(frozen=True)
class Reference:
    """`fitted` are the results with HEIR's polynomials in place of functions. `overflow` explains a likely mismatch."""

    arguments: list[Any]
    results: list[Any]
    fitted: list[Any] | None
    overflow: str

    def judge(
        self, measurement: Measurement, tolerance: float, fit_tolerance: float, precision: float | None = None
    ) -> Accuracy:
        """Integers must be equal. Tolerances are parts of the largest element of a result, if that is above 1.

        A `precision` takes their place for floats.
        """
        pairs = zip(measurement.results, self.results, strict=True)
        results = [np.reshape(np.array(flat), np.shape(expected))[()] for flat, expected in pairs]
        fitted = self.fitted or self.results
        matches = all(map(_close, results, fitted, [tolerance] * len(results)))
        matches &= all(map(_close, fitted, self.results, [fit_tolerance] * len(results)))
        error, fit_error = (max(map(_distance, given, self.results), default=0.0) for given in (results, fitted))
        if precision and all(np.asarray(result).dtype.kind == "f" for result in self.results):
            matches = error <= precision
        return Accuracy(results, matches, error, fit_error if self.fitted else None)


def _distance(found: Any, expected: Any) -> float:
    difference = np.abs(np.asarray(found, object) - np.asarray(expected, object))
    largest = float(np.max(np.asarray(difference, float), initial=0))
    return largest if math.isfinite(largest) else math.inf


def _close(found: Any, expected: Any, tolerance: float) -> bool:
    allowed = tolerance * np.max(np.abs(expected), initial=1) if np.asarray(expected).dtype.kind == "f" else 0
    return bool(_distance(found, expected) <= allowed < math.inf)


def reference(
    source: Module,
    fitted: Module | None,
    name: str,
    parameters: SchemeParameters,
    result_level: int,
    given: Sequence[Any] = (),
    seed: int = 0,
    max_steps: int = MAX_STEPS,
    accepted: Sequence[tuple[float, float]] = (),
) -> Reference:
    """Run the function in cleartext. Random arguments keep to the range that the code has `accepted` for each, and
    random integers shrink, down to 0 and ±1, until no value overflows."""
    function, modulus = entry_function(source, name), parameters.plaintext_modulus
    arguments, overflow = complete_arguments(source, function, given, seed), ""
    for index, (ends, value) in enumerate(zip(accepted, function.regions[0].args, strict=False)):
        if index >= len(given) or given[index] is None:
            arguments[index] = held(np.clip(arguments[index], *ends), types.plain_of(value.type))
    drawn = [
        (index, value.type)
        for index, value in enumerate(function.regions[0].args)
        if (index >= len(given) or given[index] is None) and _is_data(value.type)
    ]
    for largest in (4, 2, 1, 0) if modulus else ():
        watcher = _OverflowWatcher(source, max_steps, modulus)
        watcher.run(function, arguments)
        if not (overflow := watcher.overflow) or not drawn or not largest:
            break
        for index, type in drawn:
            arguments[index] = held(np.fmod(arguments[index], largest + 1), type)
    results = run(source, name, arguments, max_steps=max_steps).results
    largest_result = max((_distance(result, 0) for result in results), default=0)
    if not modulus and largest_result >= (limit := parameters.largest_result(result_level)):
        overflow = f"a result reaches {largest_result:.4g}, and these parameters hold {limit:.4g}: give --input-range"
    approximations = run(fitted, name, arguments, max_steps=max_steps).results if fitted else None
    return Reference(arguments, results, approximations, overflow)


def _is_data(type: str) -> bool:
    return types.element(type) != "index" and (types.integer_bits(type) or 0) > 1


class _OverflowWatcher(Machine):
    """The source wraps integers at their width, and the encrypted program at the plaintext modulus."""

    def __init__(self, module: Module, max_steps: int, modulus: int) -> None:
        super().__init__(module, max_steps)
        self.modulus, self.overflow = modulus, ""

    def prepare(self, op: Op) -> Function:
        function = super().prepare(op)
        computes = op.name in _EXACT or (op.name.startswith("linalg.") and len(op.results) == 1)
        if not computes or not _is_data(type := op.results[0].type):
            return function
        limit = min(self.modulus // 2, (1 << (types.integer_bits(type) or 0) - 1) - 1)

        def watched(*operands: Any) -> Any:
            result = function(*operands)
            exact = _EXACT[op.name](*(np.asarray(settled(x), float) for x in operands)) if op.name in _EXACT else result
            if not self.overflow and (size := np.max(np.abs(exact), initial=0)) > limit:
                self.overflow = (
                    f"the {op.name} at line {self.module.position(op).line} reaches {size:.0f}, and "
                    f"{types.element(type)} with plaintext modulus {self.modulus} holds {limit}"
                )
            return result

        return watched
