"""Optimising a packed program in each way that might be the fastest, with the parameters that each would get."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from heirlog.driver.pipeline import Result, run_passes
from heirlog.driver.room import largest_result
from heirlog.heir.job import Job
from heirlog.heir.stages import Stages
from heirlog.ir.core import Module
from heirlog.parameters import ckks
from heirlog.parameters.chooser import Chooser
from heirlog.parameters.circuit import circuit_of
from heirlog.parameters.demands import Demands
from heirlog.passes.context import Context, Emission
from heirlog.support.errors import HeirlogError
from heirlog.support.options import Options
from heirlog.targets.bootstraps import Bootstrap
from heirlog.targets.parameters import SchemeParameters
from heirlog.targets.prices import Prices
from heirlog.targets.security import BOOTSTRAPPING_LOG_N

_BUDGET_STEP = 2
_LEAST_GAIN_OF_BOOTSTRAPS = 1.25
"""They cost precision and gigabytes of keys, so they must gain more than the prices may be off."""


@dataclass(frozen=True)
class Plan:
    """An optimised program. `chooser` is None where the parameters are not ours to choose."""

    context: Context
    result: Result
    demands: Demands
    chooser: Chooser | None

    @property
    def levels(self) -> int:
        return int(self.result.report.get("manage", {}).get("levels", 0))

    @property
    def expense(self) -> tuple[float, ...]:
        """With no parameters to price it by, bootstraps outweigh all else, and a longer chain can double the ring."""
        if self.chooser:
            weight = _LEAST_GAIN_OF_BOOTSTRAPS if self.chooser.circuit.has("bootstrap") else 1
            return (0, weight * self.chooser.best.microseconds) if self.chooser.best else (1, self.levels)
        data = self.result.report
        work = data["estimate"]["after_us"] if data["estimate"] else data["after"]["relinearizations"]
        return data["after"]["bootstraps"], self.levels, work


def chooses_parameters(job: Job, module: Module) -> bool:
    ours = job.backend == "lattigo" and job.parameters == "auto" and "parameter-file" not in job.given_options
    return ours and not any(key.endswith(".schemeParam") for key in module.attributes())


def emission_for(job: Job, module: Module) -> Emission:
    settings = module.resolve(module.attributes().get("backend.config_override", ""))
    kernels = job.scheme == "ckks" and "hasKernelLinearTransform = 0" not in settings
    return Emission(fuses=job.emits_go, kernels=kernels) if job.backend == "lattigo" else Emission()


class Planner:
    """`demands` says what HEIR's passes are set to."""

    def __init__(self, stages: Stages, demands: Demands) -> None:
        self._stages, self._demands = stages, demands
        self._user_budget = demands.heirs_budget if "greedy-level-budget" in demands.fixed else None

    def plan(self, module: Module, budget: int | None, emission: Emission) -> Plan:
        """`module` is used up."""
        stages, chooses = self._stages, chooses_parameters(self._stages.job, module)
        if chooses and (fault := self._demands.contradiction):
            raise HeirlogError(fault, help="change it in --heir-options")
        context = Context(module, replace(self._options(), level_budget=budget, max_error=None), emission)
        result = run_passes(context, lambda step: stages.heir.progress(f"optimise: {step}"))
        sampled = self._demands.sampled_size
        largest = sampled or largest_result(context.analysis, stages.options, self._demands.scale_bits)
        demands = replace(self._demands, largest=largest, own_go=stages.job.emits_go)
        if not chooses:
            return Plan(context, result, demands, None)
        circuit = circuit_of(context.analysis, context.executions)
        return Plan(context, result, demands, Chooser(circuit, demands, context.analysis.target))

    def _options(self) -> Options:
        """OpenFHE drops a prime only when the next product needs it, so a modreduce makes no relinearization cheaper.

        It keeps a BFV product in another form than all else, and would add or multiply the two without a word.
        """
        job, options = self._stages.job, self._stages.options
        if job.backend != "openfhe":
            return options
        options = replace(options, order="relinearize-first")
        return replace(options, target="heir", mixed_degree=False) if job.scheme == "bfv" else options

    def plans(self, packed: Context) -> Iterator[Plan]:
        """Whether a level is worth more than some time shows only once the parameters are chosen."""
        emission, traded = emission_for(self._stages.job, packed.module), False
        for each in (emission._replace(level_weight=1), emission._replace(level_weight=0)):
            for plan in self._by_budget(packed, lambda budget: self.plan(packed.module.clone(), budget, each)):  # noqa: B023
                plan.context.summary[:0] = packed.summary
                traded |= plan.context.traded_time_for_levels
                yield plan
            if not traded:
                return

    def _by_budget(self, packed: Context, plan: Callable[[int | None], Plan]) -> Iterator[Plan]:
        demands, given = self._demands, self._user_budget
        if demands.scheme != "ckks":
            yield plan(given)
        elif chooses_parameters(self._stages.job, packed.module):
            yield from self._with_and_without_bootstraps(packed, plan)
        elif given is None and self._stages.job.parameters == "auto" and (stated := SchemeParameters.of(packed.module)):
            yield plan(len(stated.q) - 1)
        elif given is None and self._stages.job.backend == "openfhe":
            # Its bootstrap's error is not known, so the chain may be as long as any ring allows.
            lost = max(packed.analysis.members("bootstrap_levels"))
            yield plan(max(ckks.longest_chain(demands, bootstraps=False) - lost, demands.heirs_budget))
        else:
            yield plan(demands.heirs_budget if given is None else given)

    def _with_and_without_bootstraps(self, packed: Context, plan: Callable[[int | None], Plan]) -> Iterator[Plan]:
        """Bootstraps cost precision, so there are none where the user's budget, or else HEIR's, needs none."""
        demands, given = self._demands, self._user_budget
        longest, budget = (ckks.longest_chain(demands, bootstraps) for bootstraps in (False, True))
        if given is not None and given <= budget:
            yield plan(given)
            return
        best = None
        if _may_fit(packed, longest := longest if given is None else min(given, longest)):
            try:
                best = plan(None)
            except HeirlogError:  # such as a nest of loops too large to unroll
                best = None
        if best and best.levels <= longest and best.chooser and best.chooser.best:
            yield best
            cheapest = Bootstrap.of(BOOTSTRAPPING_LOG_N, demands.slots)
            bootstrap = Prices(best.chooser.target, bootstrap=cheapest).cost("bootstrap", 0)
            if given is not None or best.levels <= demands.heirs_budget or best.expense < (0, bootstrap):
                return
        yield (best := plan(budget))
        # With as many bootstraps, a shorter chain makes every op cheaper.
        while given is None and best.result.report["after"]["bootstraps"] and best.levels > _BUDGET_STEP:
            try:
                shorter = plan(best.levels - _BUDGET_STEP)
            except HeirlogError:  # one op needs more
                return
            if shorter.expense >= best.expense:
                return
            yield (best := shorter)


def _may_fit(packed: Context, levels: int) -> bool:
    """Whether to try the program with no bootstrap. Folding may halve its depth."""
    analysis = packed.analysis
    analysis.need("level_consuming_loop", "trip_count", "first_trip_depth")
    trips = analysis.mapping("trip_count")
    short = all(trips.get(loop, levels + 1) <= levels for loop in analysis.members("level_consuming_loop"))
    return short and max(analysis.members("first_trip_depth"), default=0) <= 2 * levels
