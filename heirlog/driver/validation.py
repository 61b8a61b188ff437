"""Putting a compilation through the gate, and what the report and the summary say of that."""

import math
import time
from collections.abc import Mapping, Sequence
from typing import Any

from heirlog.analysis.noise_bounds import bounds_for, lattigo_model
from heirlog.driver.conditions import Conditions
from heirlog.driver.fitting import Prepared
from heirlog.driver.job import Job
from heirlog.driver.source import Admitted
from heirlog.ir.core import Module
from heirlog.running.interpreter.noisy import Noise
from heirlog.running.ranges.inputs import DEFAULT_RANGE
from heirlog.support.options import Options
from heirlog.targets.parameters import SchemeParameters
from heirlog.validate.checks.wording import counted
from heirlog.validate.gate import Gate, Output

_SHOWN_FITS = 12
_DEFAULT_LOG_MESSAGE_RATIO, _BOOTSTRAP_ERROR_PER_RATIO = 8, 2.0**-32
_OPENFHE_BOOTSTRAP_ERROR = 2.0**-16


class Validation:
    """The gates of all functions that the user can call."""

    def __init__(self, admitted: Admitted, options: Options, conditions: Conditions) -> None:
        self._options, self._tolerance = options, conditions.tolerance
        self._fit_tolerance = max(conditions.fit_tolerance, options.max_error or 0)
        self._seconds = 0.0
        tolerances = self._tolerance, self._fit_tolerance
        self._gates = [Gate(admitted.module, function, options, *tolerances) for function in admitted.functions]

    def of_fits(self, unfitted: Module, fitted: Module) -> float:
        start = time.perf_counter()
        error = max(gate.check_fits(unfitted, fitted) for gate in self._gates)
        self._seconds += time.perf_counter() - start
        return error

    def of_output(self, output: Output, prepared: Prepared, bounded: bool) -> dict[str, Any]:
        """The report's section. A proof counts only if the values are `bounded` within every limit."""
        start = time.perf_counter()
        passed = [gate.check(output, prepared.fitted) for gate in self._gates]
        floats, position = self._options.scheme == "ckks", output.module.source.position
        fits = [
            {"line": position(op.offset).line, "function": name, "domain": domain, "degrees": degrees, "error": error}
            for op, name, domain, degrees, error in prepared.fits
        ]
        return {
            "status": "proved" if bounded and all(each.proof for each in passed) else "tested",
            "inputs": min(each.inputs for each in passed),
            "input_range": self._options.input_range or DEFAULT_RANGE,
            "range_is_assumed": self._options.input_range is None,
            "tolerance": self._tolerance if floats else 0,
            "estimated_error": max(each.error for each in passed),
            "fit_tolerance": self._fit_tolerance if prepared.fitted else None,
            "fit_error": prepared.error,
            "fits": fits,
            "seconds": round(self._seconds + time.perf_counter() - start, 4),
        }


def noise_model(job: Job, chosen: SchemeParameters, spare: int, slots: int) -> Noise:
    """Lattigo encodes the `slots` that are asked for, and leaves the ring to repeat them."""
    bounds = bounds_for(lattigo_model("ckks", chosen))
    if job.backend != "lattigo":
        return Noise(bounds, spare, 1, _OPENFHE_BOOTSTRAP_ERROR, math.inf)
    ratio = 2.0 ** (chosen.log_message_ratio(spare) if job.emits_go else _DEFAULT_LOG_MESSAGE_RATIO)
    return Noise(bounds, spare, max(1, chosen.slots // slots), _BOOTSTRAP_ERROR_PER_RATIO * ratio, ratio)


def summarise(data: Mapping[str, Any], stated: Sequence[int]) -> list[str]:
    """`stated` are the lines whose fits the summary already gives."""
    low, high = data["input_range"]
    inputs = f"arguments in [{low:g}, {high:g}]{' (assumed: see --input-range)' * data['range_is_assumed']}"
    runs = f"tested on {counted(data['inputs'], 'input')}"
    how = f"proved equal to the source before lowering, and {runs} after" if data["status"] == "proved" else runs
    lines = [f"right for {inputs}: {how}"]
    if data["tolerance"]:
        error = f"error: within {data['tolerance']:g} of a result's size; about {data['estimated_error']:.1g} from CKKS"
        fits = data["fit_tolerance"] and f"; fits may add {data['fit_tolerance']:g}, and added {data['fit_error']:.2g}"
        lines.append(error + (fits or ""))
    for fit in [each for each in data["fits"] if each["line"] not in stated][:_SHOWN_FITS]:
        degrees = " then ".join(map(str, fit["degrees"]))
        how = f"degree {degrees}" if degrees else "by squarings"
        where = "line {line}, {function} on [{domain[0]:g}, {domain[1]:g}]".format_map(fit)
        lines.append(f"fit at {where}: {how}, largest error {fit['error']:.4g}")
    return lines
