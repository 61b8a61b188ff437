"""Running passes in order, checking the result, and reporting on it."""

import gc
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from importlib import import_module
from math import isfinite
from types import ModuleType
from typing import Any

from heirlog.analysis import costs
from heirlog.analysis.executions import Count, Executions, count_executions
from heirlog.datalog import engines
from heirlog.driver import report
from heirlog.ir.core import Module
from heirlog.passes.context import Context
from heirlog.passes.place import model as place_model
from heirlog.passes.place import placement as place
from heirlog.support.errors import Diagnostic, HeirlogError
from heirlog.support.options import Options

PASSES = {
    "approximate": "polynomial.approximate",
    "lower-poly": "polynomial.lower_poly",
    "manage": "levels.manage",
    "zero-trip": "loops.zero_trip",
    "hoist": "loops.hoist",
    "peel": "loops.peel",
    "unroll": "loops.unroll",
    "regroup": "regroup.regrouping",
    "place": "place.placement",
    "distribute": "loops.distribute",
}
_LOWERINGS = ("approximate", "lower-poly", "manage")
_TRIALS = (("hoist",), ("peel", "regroup"), ("regroup",))
_OPTIONS_OF_PASSES = {
    **dict.fromkeys(("degree", "domain", "max_error"), "approximate"),
    "unroll_factor": "unroll",
    "distribute_through": "distribute",
}
_OPS_WORTH_COLLECTING = 50_000


@dataclass(frozen=True)
class Result:
    """The optimised program. `report` is what `--report` writes, and `summary` what `opt` prints."""

    module: Module
    report: dict[str, Any]
    warnings: list[Diagnostic]
    summary: list[str]


def optimise(
    module: Module, options: Options, progress: Callable[[str], None] = lambda stage: None, in_place: bool = False
) -> Result:
    """Run the passes. With `in_place`, `module` is used up, which saves a copy."""
    for name in options.passes or ():
        if name not in PASSES:
            raise HeirlogError(f"there is no pass named {name}", help=f"the passes are {', '.join(PASSES)}")
    context = Context(module if in_place else module.clone(), options)
    for field, name in _OPTIONS_OF_PASSES.items():
        if getattr(options, field) is not None and name not in (options.passes or ()):
            context.warn(None, f"--{field.replace('_', '-')} has no effect here", f"name {name} in --passes")
    return _Pipeline(context, progress).run()


def _load(name: str) -> ModuleType:
    return import_module(f"heirlog.passes.{PASSES[name]}")


class _Pipeline:
    def __init__(self, context: Context, progress: Callable[[str], None]) -> None:
        self.context, self.options, self.progress = context, context.options, progress
        self.timed = self.options.objective == "time"
        self.seconds: dict[str, float] = {}
        self.ran: list[str] = []
        self.proof: tuple[str, bool] | None = None
        self.placement: place.Placement | None = None
        self.measured: tuple[int, costs.Tally, Executions] | None = None

    @contextmanager
    def stage(self, name: str) -> Iterator[None]:
        self.progress(name)
        start = time.perf_counter()
        yield
        self.seconds[name] = round(self.seconds.get(name, 0) + time.perf_counter() - start, 4)

    def run(self) -> Result:
        passes = list(self.options.passes if self.options.passes is not None else ("lower-poly", "manage"))
        before = self.measure()[0]
        while passes and passes[0] in _LOWERINGS:
            self.run_pass(passes.pop(0))
        baseline = self.baseline() if self.timed and (passes or not self.context.named) else None
        if not self.context.named:
            self.try_passes()
            passes = ["place"]
        for name in passes:
            self.run_pass(name)
        verdict = self.check() if self.options.check and self.proof else None
        after, executions = self.measure()
        noise = self.noise() if self.proof else None
        context = self.context
        data = {
            "format": report.FORMAT,
            "file": context.module.source.name,
            "passes": self.ran,
            "target": self.options.target,
            "engine": engines.choose(self.options.engine),
            "objective": self.options.objective,
            "before": report.counts(before),
            "after": report.counts(after),
            "estimate": report.estimate(*baseline, after.microseconds) if baseline and self.proof else None,
            "solver": self.proof and self.proof[0],
            "optimal": bool(self.proof and self.proof[1]),
            "check": verdict,
            "noise": noise,
            **report.assumptions(context.module, executions, self.options.assumed_trips),
            **context.sections,
            "warnings": list(map(str, context.warnings)),
            "seconds": self.seconds,
        }
        return Result(context.module, data, context.warnings, report.summarise(data) + context.summary)

    def measure(self) -> tuple[costs.Tally, Executions]:
        """What the program executes now. It derives placement's relations too, to spare the engine a second run."""
        if self.measured is None or self.measured[0] != self.context.revision:
            with self.stage("analyse"):
                analysis = self.context.analysis
                regrouping = () if self.context.named else _load("regroup").RELATIONS
                analysis.need(*place_model.RELATIONS, *regrouping, *["high_degree"] * self.timed)
                executions = count_executions(analysis, self.options.assumed_trips)
                self.measured = self.context.revision, costs.tally(analysis, executions, self.timed), executions
        return self.measured[1:]

    def baseline(self) -> tuple[str, Count]:
        """The time to beat. A program with no relinearization cannot run, so it is priced with one per product."""
        tally, executions = self.measure()
        if tally.counts["relinearizations"] or not tally.counts["products"]:
            return "input", tally.microseconds
        return "eager", costs.eager_tally(self.context.analysis, executions).microseconds

    def run_pass(self, name: str) -> None:
        revision = self.context.revision
        with self.stage(name):
            if name != "place":
                _load(name).run(self.context)
            else:
                placement, self.placement = self.placement or place.solve(self.context), None
                place.apply(self.context, placement)
                self.proof = placement.plan.solver, placement.plan.optimal
                self.measured = self.context.revision, placement.tally, placement.model.executions
                if self.options.order != "relinearize-first":
                    import_module("heirlog.passes.place.order").run(self.context)
        if self.context.revision != revision:
            self.ran.append(name)

    def try_passes(self) -> None:
        from heirlog.passes.loops.forms import LOOP_OPS
        from heirlog.passes.regroup import regrouping as regroup

        loops_on_secrets = any(block.parent.name in LOOP_OPS for block in self.measure()[1].blocks)
        for names in _TRIALS:
            with self.stage(names[0]):
                if regroup.applies(self.context) if names == ("regroup",) else loops_on_secrets:
                    self.try_group(names)
                    if len(self.context.analysis.facts.ops) > _OPS_WORTH_COLLECTING:
                        gc.collect()  # the copy that lost

    def try_group(self, names: Sequence[str]) -> None:
        """Keep these passes only if the program is then cheaper after placement."""
        trial, changed = self.context.fork(), []
        for name in names:
            revision = trial.revision
            _load(name).run(trial)
            if trial.revision != revision:
                changed.append(name)
            elif not changed:
                return
        if self.suits_heir(trial) or not self.suits_heir(self.context):
            self.placement = self.placement or place.solve(self.context)
            candidate = place.solve(trial)
            if self.price(candidate.tally) < self.price(self.placement.tally):
                self.context, self.placement, self.measured = trial, candidate, None
                self.ran += changed

    def suits_heir(self, context: Context) -> bool:
        """Whether the program is free of a loop form on which HEIR's later passes fail."""
        context.analysis.need(*place_model.RELATIONS, "init_upsets_heir")
        return not context.analysis.numbered("init_upsets_heir")

    def price(self, tally: costs.Tally) -> tuple[Count, Count]:
        return 0 if self.timed else tally.counts["relinearizations"], tally.microseconds

    def noise(self) -> dict[str, Any] | None:
        """The least budget left in the result, where the parameters are known."""
        if not (self.options.prime_bits or any("schemeParam" in name for name in self.context.module.attributes())):
            return None
        from heirlog.analysis.noise import noise_budget

        with self.stage("noise"):
            budget = noise_budget(self.context.analysis, self.options)
        if budget is None or not isfinite(budget.least):
            return None
        self.context.warnings += [replace(fault, severity="warning") for fault in budget.diagnostics]
        kind = budget.parameters.budget_name
        return {"kind": kind, "least_bits": round(budget.least, 1), "complete": not budget.doubts}

    def check(self) -> str:
        from heirlog.validate.checks import check

        with self.stage("check"):
            verdict = check(self.context.analysis, self.options, prove=False)
        if verdict.status == "violated":
            causes = "\n".join(map(str, verdict.diagnostics))
            remedy = "placement repairs degrees only; heirlog check shows whether the input has these faults too"
            raise HeirlogError(f"the result fails its check, so nothing was written\n{causes}", help=remedy)
        return verdict.status
