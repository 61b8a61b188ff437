"""Putting a compilation through the gate, and what the report and the summary say of that."""

import math
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

from heirlog.analysis.noise_bounds import bootstrap_error, bounds_for, lattigo_model
from heirlog.analysis.relations import Analysis
from heirlog.backends.lattigo.emitted import Go
from heirlog.driver import evidence
from heirlog.driver.conditions import Conditions
from heirlog.driver.fitting import Prepared
from heirlog.driver.making import Made
from heirlog.driver.room import capacity_limits, range_faults, refuse_errors
from heirlog.driver.sampling import Sampled
from heirlog.driver.source import Admitted
from heirlog.driver.widening import rounded_down, widest
from heirlog.heir.job import Job
from heirlog.heir.stages import Stages
from heirlog.ir.core import Module, Op
from heirlog.parameters.ckks import heirs_choice
from heirlog.running.interpreter.noisy import Noise
from heirlog.running.ranges.inputs import DEFAULT_RANGE
from heirlog.running.ranges.limits import NO_MODULI, Limit, cast_limits, domain_limits
from heirlog.support.errors import Diagnostic, Refusal
from heirlog.support.options import Options
from heirlog.targets.parameters import SchemeParameters
from heirlog.validate.checks.wording import counted
from heirlog.validate.gate import Gate, Output, Passed, Stage
from heirlog.validate.gate.fits import Terms

_SHOWN_FITS, _TRIES_OF_A_RANGE = 12, 3
_DEFAULT_LOG_MESSAGE_RATIO = 8
_OPENFHE_BOOTSTRAP_ERROR = 2.0**-16
_KEPT_FOR_OTHER_INPUTS = 1.125
"""Inputs that were not tried may find the fits somewhat further off."""
Validated = tuple[Made, dict[str, Any], list[Diagnostic]]


class Validation:
    """The gates of all functions that the user can call."""

    def __init__(
        self, stages: Stages, admitted: Admitted, conditions: Conditions, samples: Sampled | None = None
    ) -> None:
        self._stages, self.admitted, self._seconds = stages, admitted, 0.0
        self._tolerance, self.samples = conditions.tolerance, samples
        # The other schemes are exact, and a value that overflows there looks like any other, so intervals must hold.
        self.precision, self.calibration = (
            (conditions.precision, samples) if stages.job.scheme == "ckks" else (None, None)
        )
        self._fit_tolerance = max(conditions.fit_tolerance, stages.options.max_error or 0)
        self._gates = [self._gate(function, stages.options) for function in admitted.functions]

    def _gate(self, function: Op, options: Options) -> Gate:
        inputs = self.calibration.inputs if self.calibration and function is self.calibration.function else ()
        return Gate(self.admitted.module, function, options, self._tolerance, self._fit_tolerance, inputs)

    @contextmanager
    def _timed(self) -> Iterator[None]:
        start = time.perf_counter()
        with self._stages.own("validate"):
            yield
        self._seconds += time.perf_counter() - start

    def of_fits(self, unfitted: Module, fitted: Module, terms: Terms) -> float:
        with self._timed():
            return max(gate.check_fits(unfitted, fitted, terms) for gate in self._gates)

    @property
    def rounding(self) -> float:
        """About what the source's own floats lose of its largest result."""
        return max(gate.rounding for gate in self._gates)

    def allowed(self, prepared: Prepared) -> float | None:
        """What the fits leave of the precision, for noise."""
        return self.precision and self.precision - _KEPT_FOR_OTHER_INPUTS * (prepared.error or 0)

    def of_output(self, made: Made, prepared: Prepared) -> Validated:
        """What is to be written, the report's section, and the limits on values that may not be kept."""
        stages, lowered, managed = self._stages, made.lowered, made.managed.analysis
        chosen, go = lowered.parameters, lowered.emitted if isinstance(lowered.emitted, Go) else None
        spare, modulus = go.managed.spare if go else 0, chosen.plaintext_modulus if chosen else 0
        if stages.job.scheme != "ckks" and stages.job.emit in ("managed", "scheme"):  # Code has its noise traced.
            spent = (each for each in made.plan.result.warnings if each.code in ("noise_exhausted", "too_few_primes"))
            refuse_errors((replace(each, severity="error") for each in spent), "the parameters cannot carry the noise")
        stages.heir.progress("bound the values")
        # Until there is C++, OpenFHE takes only the plaintext modulus from what HEIR states.
        stated = stages.job.backend == "openfhe" and not lowered.cpp
        limiting = SchemeParameters(0, (), (), modulus) if stated else chosen
        doubts, room = list[Diagnostic](), list[Limit]()
        if self.calibration:
            room = capacity_limits(managed, limiting or NO_MODULI, spare)
            evidence.require_room(managed, room, self.calibration)
        else:
            doubts = range_faults(managed, stages.options, limiting, spare)
        noise = None
        if stages.job.scheme == "ckks":
            chosen = chosen or heirs_choice(made.plan.demands, max(managed.mapping("level").values(), default=0))
            noise = _noise(stages.job, chosen, spare, go.managed.slots if go else made.plan.demands.slots)
            noise = noise._replace(drifts=lowered.trace.drifts) if lowered.trace else noise
            # The model is measured against our Go, and what a bootstrap loses is not all random.
            noise = noise._replace(lifelike=bool(self.calibration and go and not go.bootstraps))
        output = Output(
            managed,
            self._trail(made, prepared),
            modulus,
            noise,
            bool(go and noise),
            self.allowed(prepared),
            self.precision,
        )
        with self._timed():
            passed = [gate.check(output, prepared.fitted) for gate in self._gates]
        options, (entry, *_) = stages.options, passed
        if go:
            if not (options.input_range or doubts or prepared.fitted):
                options, entry = self._widened(go, output, entry)
            interface = go.interface.promising(
                self.admitted.module, self.admitted.functions[0], options, entry.precisions
            )
            if self.samples:
                most, sampled = self.samples.limits if self.calibration else (), not self.samples.options.input_range
                interface = interface.guarding(self.samples.ranges, most, sampled)
            rounding = max((2.0**-bits / 2 for bits in entry.precisions if noise), default=0)
            go, passed = replace(go, interface=interface), [entry._replace(error=entry.error + rounding)]
            made = made._replace(lowered=replace(lowered, text=go.code, emitted=go))
        if not self.samples:
            return made, self._section(passed, prepared, options, bounded=not doubts), doubts
        fitted = Analysis(prepared.fitted, options) if prepared.fitted else None
        limits = evidence.grounds(managed, room, fitted, options) if room or fitted else {}
        section = self._section(passed, prepared, options, bounded=not doubts and "samples" not in limits.values())
        section["samples"] = evidence.section(self.samples, limits, entry.accuracy, bool(go and noise))
        return made, section, doubts

    def _widened(self, go: Go, output: Output, passed: Passed) -> tuple[Options, Passed]:
        """Bounds show what has room. Under CKKS, where errors grow with the values, the gate must pass that too."""
        options, function = self._stages.options, self.admitted.functions[0]
        source, whole = Analysis(self.admitted.module, options), output.noise is None
        room = capacity_limits(output.managed, go.parameters, go.managed.spare)
        size = widest(
            [(source, [*cast_limits(source), *domain_limits(source)]), (output.managed, room)], options, whole
        )
        for _ in range(_TRIES_OF_A_RANGE if size > 1 else 0):
            wider = replace(options, input_range=(-size, size))
            with self._timed(), suppress(Refusal):
                error = 0 if whole else self._gate(function, wider).check(output, None, briefly=True).error
                return wider, passed._replace(error=max(passed.error, error))
            size = rounded_down(math.sqrt(size))
        return options, passed

    def _trail(self, made: Made, prepared: Prepared) -> list[Stage]:
        job, lowered = self._stages.job, made.lowered
        trail = [
            Stage("prepare", lambda: prepared.program),
            Stage("pack", lambda: made.packed.module),
            Stage("optimise", lambda: made.managed.module),
        ]
        if scheme_level := lowered.scheme_level:
            trail.append(Stage(f"lower to {job.scheme}", lambda: scheme_level))
        if cpp := lowered.cpp:
            trail.append(Stage(f"lower to {job.backend}", lambda: cpp.module))
        return trail

    def _section(self, passed: Sequence[Passed], prepared: Prepared, options: Options, bounded: bool) -> dict[str, Any]:
        """For the range of `options`. A proof counts only if the values are `bounded` within every limit."""
        position = self._stages.source.position
        fits = [
            {"line": position(op.offset).line, "function": name, "domain": domain, "degrees": degrees, "error": error}
            | ({"gap": gap} if gap else {})
            for op, name, domain, degrees, error, gap in prepared.fits
        ]
        return {
            "status": "proved" if bounded and all(each.proof for each in passed) else "tested",
            "inputs": min(each.inputs for each in passed),
            "input_range": options.input_range or DEFAULT_RANGE,
            "index_range": options.index_range,
            "overflow_ruled_out": bounded,
            "range_is_assumed": self._stages.options.input_range is None,
            "tolerance": self._tolerance if self._stages.job.scheme == "ckks" else 0,
            "estimated_error": max(each.error for each in passed),
            "fit_tolerance": self._fit_tolerance if prepared.fitted else None,
            "fit_error": prepared.error,
            "fits": fits,
            "seconds": round(self._seconds, 4),
        } | ({"precision": self.precision} if self.precision else {})


def _noise(job: Job, chosen: SchemeParameters, spare: int, slots: int) -> Noise:
    """Lattigo encodes the `slots` that are asked for, and leaves the ring to repeat them."""
    bounds = bounds_for(lattigo_model("ckks", chosen))
    if job.backend != "lattigo":
        return Noise(bounds, spare, 1, _OPENFHE_BOOTSTRAP_ERROR, math.inf)
    ratio = 2.0 ** (chosen.log_message_ratio(spare) if job.emits_go else _DEFAULT_LOG_MESSAGE_RATIO)
    return Noise(bounds, spare, max(1, chosen.slots // slots), bootstrap_error(chosen, slots, ratio), ratio)


def ties(fits: Sequence[Mapping[str, Any]]) -> str:
    """`fits` are as in the report. The text is empty if none is a comparison."""
    gaps = dict.fromkeys(f"{fit['gap']:.3g} at line {fit['line']}" for fit in fits if "gap" in fit)
    shown = ", ".join([*gaps][:_SHOWN_FITS])
    return shown and f"a comparison gives something between its two results when it is this near to a tie: {shown}"


def summarise(data: Mapping[str, Any], stated: Sequence[int]) -> list[str]:
    """`stated` are the lines whose fits the summary already gives."""
    low, high = data["input_range"]
    origin = "assumed" if (low, high) == DEFAULT_RANGE else "what the parameters for [-1, 1] allow"
    inputs = f"arguments in [{low:.12g}, {high:.12g}]{f' ({origin}: see --input-range)' * data['range_is_assumed']}"
    runs = f"tested on {counted(data['inputs'], 'input')}"
    how = f"proved equal to the source before lowering, and {runs} after" if data["status"] == "proved" else runs
    inputs += " and indices in [{}, {}] (see --index-range)".format(*data["index_range"]) if data["index_range"] else ""
    gaps = ties(data["fits"])
    but = ", except near a tie" * bool(gaps)
    lines = [
        f"right for {inputs}{but}: {how}{'' if data['overflow_ruled_out'] else '; see the warnings for what is open'}"
    ]
    if (samples := data.get("samples")) and samples["accuracy"]:
        lines = [f"right for inputs like the samples{but}: tested on {counted(data['inputs'], 'input')}"]
    if gaps:
        past = ((samples and samples["accuracy"]) or {}).get("past_precision")
        lines.append(gaps + f"; that takes {past} of the samples past the precision" * (past is not None))
    if precision := data.get("precision"):
        fits = "" if data["fit_error"] is None else f" and {data['fit_error']:.2g} from fits"
        lines.append(f"error: up to about {data['estimated_error']:.2g} from CKKS{fits}; allowed: {precision:g} in all")
    elif data["tolerance"]:
        found, allowed = f"{data['estimated_error']:.1g} from CKKS", f"{data['tolerance']:g}"
        if data["fit_error"] is not None:
            found, allowed = (
                f"{found} and {data['fit_error']:.2g} from fits",
                f"{allowed} and {data['fit_tolerance']:g}",
            )
        lines.append(f"error: up to about {found}; allowed: {allowed}, times the result's size where that is above 1")
    lines += evidence.summarise(samples) if samples else []
    for fit in [each for each in data["fits"] if each["line"] not in stated][:_SHOWN_FITS]:
        degrees = " then ".join(map(str, fit["degrees"]))
        how = f"degree {degrees}" if degrees else "by squarings"
        where = "line {line}, {function} on [{domain[0]:g}, {domain[1]:g}]".format_map(fit)
        gap = f", except within {fit['gap']:.3g} of a tie" if "gap" in fit else ""
        lines.append(f"fit at {where}: {how}, largest error {fit['error']:.4g}{gap}")
    return lines
