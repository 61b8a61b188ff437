"""From a prepared program to lowered code: the cheapest plan of our own, or else one with HEIR's levels."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from heirlog.driver.emission import to_go
from heirlog.driver.fitting import Prepared
from heirlog.driver.lowering import Lowered, lower
from heirlog.driver.packing import Packer
from heirlog.driver.planning import Plan, Planner
from heirlog.driver.source import Admitted
from heirlog.heir import workarounds
from heirlog.heir.passes import HeirPasses
from heirlog.heir.stages import Stages
from heirlog.heir.tools import StageFailure
from heirlog.ir.core import Module
from heirlog.parameters.demands import Demands, write_choice
from heirlog.passes.context import Context
from heirlog.passes.levels import obstacles
from heirlog.support.errors import HeirlogError, Position
from heirlog.targets.parameters import SchemeParameters


class Made(NamedTuple):
    """A plan with the programs that it came from, and what it was lowered to."""

    packer: Packer
    packed: Module
    plan: Plan
    own_levels: bool
    managed: Context
    lowered: Lowered


class _NotPlanned(Exception):
    """HEIR must manage the levels. `failure` is what happened to heirlog's, if they were tried."""

    def __init__(self, reason: str, failure: StageFailure | None = None) -> None:
        super().__init__(reason)
        self.reason, self.failure = reason, failure


@dataclass(frozen=True)
class Maker:
    stages: Stages
    passes: HeirPasses
    demands: Demands
    admitted: Admitted

    def make(self, prepared: Prepared) -> Made:
        given = self.stages, self.admitted, self.passes.packing, prepared, self.demands.scale_bits
        packers = [Packer(*given)]
        packers += [Packer(*given, expands=True)] if packers[0].may_expand else []
        try:
            return self._with_own_levels(packers)
        except _NotPlanned as cause:
            return self._with_heirs_levels(packers[0], cause)

    def _with_own_levels(self, packers: Sequence[Packer]) -> Made:
        stages = self.stages
        if self.passes.settings.get("before-mul-include-first-mul") == "true" and not stages.job.emits_go:
            raise _NotPlanned("arguments are to be encrypted at a product's scale")
        plans, refusals = list[tuple[Packer, Module, Plan]](), []
        candidates = [(each, packed) for each in packers for packed in each.for_planner()]
        for packer, context in candidates:
            try:
                with stages.own("optimise"):
                    if not stages.job.emits_go and (unmodelled := obstacles.unmodelled(context)):
                        raise _NotPlanned(unmodelled)
                    workarounds.avoid_public_loop_inits(context)
                    plans += ((packer, context.module, plan) for plan in Planner(stages, self.demands).plans(context))
            except StageFailure as failure:
                refusals.append(failure)
        if not plans:
            raise refusals[0]
        packer, packed, best = min(plans, key=lambda each: each[2].expense)
        if best.chooser and not best.chooser.best:
            cause, help = best.chooser.obstacle()
            raise HeirlogError(cause, Position(stages.source.name), help)
        try:
            return self._lowered(packer, packed, best, own_levels=True)
        except StageFailure as failure:
            if failure.stalled or stages.job.emits_go:
                raise
            raise _NotPlanned(f"with heirlog's, {failure.diagnostic.message.splitlines()[0]}", failure) from None

    def _with_heirs_levels(self, packer: Packer, cause: _NotPlanned) -> Made:
        stages = self.stages
        try:
            packed = packer.for_heir()
            managed = stages.run("manage", [self.passes.managing.flag], packed.module, "managed.mlir")
            with stages.own("optimise"):
                module, planner = stages.read(managed), Planner(stages, self.demands)
                plan = planner.plan(module, None, planner.emission(module))
                plan.context.summary[:0] = [*packed.summary, f"compile: the levels are HEIR's, since {cause.reason}"]
            return self._lowered(packer, packed.module, plan, own_levels=False)
        except StageFailure as failure:
            raise cause.failure or failure from None

    def _lowered(self, packer: Packer, packed: Module, plan: Plan, own_levels: bool) -> Made:
        with self.stages.own("optimise"):
            context, summary = self.stages.context(plan.result.module), plan.context.summary
            if not self.stages.job.emits_go:
                workarounds.avoid_shared_loop_inits(context)
                workarounds.avoid_public_results(context)
        lowered = self._emitted(plan, context, own_levels)
        return Made(packer, packed, plan, own_levels, context, replace(lowered, summary=summary + lowered.summary))

    def _emitted(self, plan: Plan, managed: Context, own_levels: bool) -> Lowered:
        stages, module, chooser = self.stages, managed.module, plan.chooser
        if stages.job.emits_go:
            stages.save("optimised.mlir", module)
            return to_go(stages, self.passes.rest, plan, managed.analysis, self.admitted.functions[0])
        if stages.job.emit == "managed":
            if chooser and chooser.best:
                write_choice(module, chooser.best, chooser.demands)
            stages.heir.save("optimised.mlir", text := str(module))
            return Lowered(text, stated=SchemeParameters.of(module))
        try:
            return lower(stages, self.passes.rest, module, plan.demands, own_levels, chooser)
        except StageFailure as failure:
            if failure.stalled or not own_levels or not failure.stage.endswith(stages.job.scheme):
                raise
            lowest = min((mgmt.level for mgmt in managed.analysis.facts.declared.values()), default=0)
            rest = workarounds.avoid_folds_that_lose_annotations(self.passes.rest, lowest)
            return lower(stages, rest, module, plan.demands, own_levels, chooser)
