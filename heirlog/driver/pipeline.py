"""Running passes in order, checking the result, and reporting on it."""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from itertools import chain
from math import isfinite
from typing import Any

from heirlog.analysis import costs, workload
from heirlog.analysis.executions import Count, Executions
from heirlog.analysis.rotation_keys import Keys, rotation_keys
from heirlog.driver import report
from heirlog.driver.savings import Savings
from heirlog.ir.core import Module
from heirlog.ir.kernels import ROTATING_OPS
from heirlog.passes.context import Context
from heirlog.passes.place import placement as place
from heirlog.passes.registry import DEFAULT_FINISH, DEFAULT_START, DEFAULT_TRIALS, PASSES
from heirlog.support.errors import Diagnostic, HeirlogError, printable
from heirlog.support.options import Options
from heirlog.targets import DEFAULT_RING_SIZE
from heirlog.targets.parameters import SchemeParameters, switching_key_bytes

_FAULTS_OF_LEVELS = {"product_level", "kernel_level", "unrescaled_operand", "unrescaled_result"}
_BROKEN_FORMS = "init_breaks_lowering"


@dataclass(frozen=True)
class Result:
    """The optimised program. `report` is what `--report` writes, and `summary` what `opt` prints."""

    module: Module
    report: dict[str, Any]
    warnings: list[Diagnostic]
    summary: list[str]


def optimise(
    module: Module, options: Options, progress: Callable[[str], None] = lambda name: None, in_place: bool = False
) -> Result:
    """Run the passes, and refuse a result that `check` would. With `in_place`, `module` is used up, to save a copy."""
    return run_passes(Context(module if in_place else module.clone(), options), progress, final=True)


def run_passes(context: Context, progress: Callable[[str], None], final: bool = False) -> Result:
    """Unless the result is `final`, its noise and its values are left for the caller to check."""
    options = context.options
    for name in options.passes or ():
        if name not in PASSES:
            raise HeirlogError(f"there is no pass named {name}", help=f"the passes are {', '.join(PASSES)}")
    running = (*DEFAULT_START, *DEFAULT_FINISH) if options.passes is None else options.passes
    for each in PASSES.values():
        for field in () if each.name in running else each.options:
            if getattr(options, field) is not None:
                context.warn(None, f"--{field.replace('_', '-')} has no effect here", f"name {each.name} in --passes")
    return _Pipeline(context, progress, final).run()


def _tally(context: Context) -> costs.Tally:
    return costs.tally(context.analysis, context.executions)


def _rotations(context: Context) -> Keys:
    return Keys({}, []) if context.op_names.isdisjoint(ROTATING_OPS) else rotation_keys(context.analysis)


class _Pipeline:
    def __init__(self, context: Context, progress: Callable[[str], None], final: bool) -> None:
        self.context, self.options, self.progress, self.final = context, context.options, progress, final
        self.timed = self.options.objective == "time"
        self.seconds: dict[str, float] = {}
        self.ran: list[str] = []
        self.rotations: Keys | None = None
        self.repaired: tuple[str, Count] | None = None

    @contextmanager
    def timing(self, name: str) -> Iterator[None]:
        self.progress(name)
        start = time.perf_counter()
        yield
        self.seconds[name] = round(self.seconds.get(name, 0) + time.perf_counter() - start, 4)

    def run(self) -> Result:
        context, named = self.context, self.options.passes
        start, trials, finish = (DEFAULT_START, DEFAULT_TRIALS, DEFAULT_FINISH) if named is None else (named, (), ())
        waiting, later = list(start), (*chain(*trials), *finish)
        estimating = self.timed and "place" in (*start, *finish)
        lowering = self.will_lower(waiting)
        before = self.measure(start if lowering else (*start, *later), priced=estimating and not lowering)[0]
        # Only a lowered program has a price. What other passes save before then is added to it.
        saved, context.annotates_later = Savings(), "place" in finish
        while self.will_lower(waiting):
            name = waiting.pop(0)
            with saved.watching(context) if estimating and not PASSES[name].lowers else nullcontext():
                self.run_pass(name)
        baseline = self.baseline((*waiting, *later), saved) if estimating else None
        for name in waiting:
            self.run_pass(name)
        context.ahead = (*place.RELATIONS, _BROKEN_FORMS) if trials else ()
        for group in trials:
            with self.timing(group[0]):
                self.try_passes(group)
        context.annotates_later = False
        for name in finish:
            self.run_pass(name)
        verdict = self.check()
        placed, baseline = context.placed, self.repaired or baseline
        after, runs = self.measure((), priced=estimating)
        noise = self.noise() if placed else None
        data = {
            "format": report.FORMAT,
            "file": context.module.source.name,
            "passes": self.ran,
            "target": printable(self.options.target),
            "engine": context.engine.name,
            "objective": self.options.objective,
            "before": report.counts(before),
            "after": report.counts(after),
            "estimate": report.estimate(*baseline, after.microseconds) if baseline else None,
            "solver": placed and placed.solver,
            "optimal": bool(placed and placed.optimal),
            "check": verdict,
            "noise": noise,
            "rotation_keys": self.keys(),
            **report.assumptions(context.module, runs, self.options.assumed_trips),
            **context.sections,
            "warnings": list(map(str, context.warnings)),
            "seconds": self.seconds,
        }
        return Result(context.module, data, context.warnings, report.summarise(data) + context.summary)

    def will_lower(self, names: Sequence[str]) -> bool:
        with self.timing("analyse"):
            return any(PASSES[name].lowers and PASSES[name].applies(self.context) for name in names)

    def measure(self, ahead: Iterable[str], priced: bool) -> tuple[costs.Tally, Executions]:
        """What the program executes now. The passes `ahead` may come to read it as it is."""
        context = self.context
        if context.placed and context.placed.revision == context.revision:
            return context.placed.tally, context.placed.executions
        with self.timing("analyse"):
            read = [relation for name in ahead for relation in PASSES[name].relations(context)]
            read += (_BROKEN_FORMS,) if read and not context.named else ()
            context.analysis.need(*costs.COUNTING, *(workload.RELATIONS if priced else ()), perhaps=read)
            runs = context.executions
            return context.remember(_tally) if priced else costs.untimed_tally(context.analysis, runs), runs

    def baseline(self, ahead: Iterable[str], saved: Savings) -> tuple[str, Count]:
        """The time to beat. A program with no relinearization cannot run, so it is priced with one per product."""
        context, (tally, runs) = self.context, self.measure(ahead, priced=True)
        if tally.counts["relinearizations"] or not tally.counts["products"]:
            return "input", tally.microseconds + saved.microseconds(context)
        return "eager", costs.eager_tally(context.analysis, runs).microseconds + saved.microseconds(context)

    def keys(self) -> dict[str, Any]:
        """Where the module has no parameters, sizes are those in a ring of `--ring-size` with one prime in P."""
        context = self.context
        keys = self.rotations if context.placed and context.placed.revision == context.revision else None
        keys = keys or _rotations(context)
        if not keys.by_op:
            return report.rotation_keys((), 0)
        chosen, declared = SchemeParameters.of(context.module), context.analysis.facts.declared
        primes = len(self.options.prime_bits) or 1 + max((mgmt.level for mgmt in declared.values()), default=0)
        log_n = (self.options.ring_size or DEFAULT_RING_SIZE).bit_length() - 1
        size = chosen.key_bytes if chosen else switching_key_bytes(log_n, primes, 1)
        return report.rotation_keys(keys.shifts, size, [context.module.position(op).line for op in keys.unlisted])

    def run_pass(self, name: str) -> None:
        context, revision, placed = self.context, self.context.revision, self.context.placed
        with self.timing(name):
            if name == "place":  # which changes no rotation, and whose relations tell them
                context.analysis.need(*place.RELATIONS)
                self.rotations = _rotations(context)
            PASSES[name].run(context)
        if context.revision != revision or context.placed is not placed:
            self.ran.append(name)

    def try_passes(self, names: Sequence[str]) -> None:
        context = self.context
        if not PASSES[names[0]].applies(context):
            return
        lowerable, price, changed = self.heir_can_lower(), self.price(), list[str]()

        def pays() -> bool:
            for name in names:
                revision = context.revision
                PASSES[name].run(context)
                if context.revision != revision:
                    changed.append(name)
                elif not changed:
                    return False
            return (self.heir_can_lower() or not lowerable) and self.price() < price

        if context.attempt(pays):
            self.ran += changed

    def heir_can_lower(self) -> bool:
        """Whether the program is free of a loop form on which HEIR's later passes fail."""
        self.context.analysis.need(*place.RELATIONS, _BROKEN_FORMS)
        return not self.context.analysis.numbered(_BROKEN_FORMS)

    def price(self) -> tuple[Count, Count]:
        """What is to be least, once the program is placed."""
        tally = self.context.remember(place.solve).tally
        return 0 if self.timed else tally.counts["relinearizations"], tally.microseconds

    def noise(self) -> dict[str, Any] | None:
        """The least budget left in the result, where the parameters are known."""
        if not (self.options.prime_bits or any("schemeParam" in name for name in self.context.module.attributes())):
            return None
        from heirlog.analysis.noise import noise_budget

        with self.timing("noise"):
            budget = noise_budget(self.context.analysis, self.options)
        if budget is None or not isfinite(budget.least):
            return None
        # Only a result that was not checked in full gets here with such a fault.
        self.context.warnings += [replace(fault, severity="warning") for fault in budget.diagnostics]
        kind = budget.parameters.budget_name
        return {"kind": kind, "least_bits": round(budget.least, 1), "complete": not budget.doubts}

    def check(self) -> str | None:
        """The status of a result that may be written; None if it is not checked, or merely awaits placement."""
        from heirlog.validate.checks import awaits_placement

        context = self.context
        if not self.options.check or not (context.placed or (self.final and self.options.passes != ())):
            return None
        status, errors = self.faults()
        if errors and not context.named and all(error.code in _FAULTS_OF_LEVELS for error in errors):
            line = errors[0].position and errors[0].position.line
            context.summary.append(
                f"levels: assigned anew, since the given ones fail at line {line}: {errors[0].message}"
            )
            self.run_pass("levels")
            if self.timed:
                self.repaired = self.baseline(("place",), Savings())
            self.run_pass("place")
            status, errors = self.faults()
        if not context.placed:
            errors = [error for error in errors if not awaits_placement(error)]
        if errors:
            remedy = "heirlog check shows whether the input has these faults too; --no-check writes the result as it is"
            if context.named and any(error.code in _FAULTS_OF_LEVELS for error in errors):
                remedy = "--passes levels,place assigns the levels anew"
            causes = "\n".join(map(str, errors))
            raise HeirlogError(f"the result fails its check, so nothing was written\n{causes}", help=remedy)
        return None if status == "violated" else status

    def faults(self) -> tuple[str, list[Diagnostic]]:
        from heirlog.validate.checks import check

        with self.timing("check"):
            verdict = check(self.context.analysis, self.options, prove=False, bound=self.final)
        return verdict.status, [finding for finding in verdict.diagnostics if finding.severity == "error"]
