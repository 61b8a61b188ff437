"""From a managed program to our own Go, under the first parameters that carry it."""

from collections.abc import Iterator
from itertools import chain

from heirlog.analysis.relations import Analysis
from heirlog.backends.lattigo.emitted import Go, body_of
from heirlog.backends.lattigo.interface import Interface
from heirlog.backends.lattigo.managed import Managed
from heirlog.backends.lattigo.states import NoiseExhausted
from heirlog.backends.lattigo.trace import Unfollowable, trace
from heirlog.driver.lowering import Lowered, widened_line
from heirlog.driver.planning import Plan
from heirlog.heir import passes, workarounds
from heirlog.heir.stages import Stages
from heirlog.heir.tools import StageFailure
from heirlog.ir.attributes import symbol_name
from heirlog.ir.core import Op
from heirlog.parameters.demands import Choice
from heirlog.support.errors import HeirlogError, Position
from heirlog.targets.parameters import SchemeParameters


def to_go(stages: Stages, plan: Plan, analysis: Analysis, entry: Op) -> Lowered:
    """`entry` is the source's function."""
    module, failure = analysis.module, None
    stages.keep("optimised.mlir", module)
    stages.heir.progress("write Go")
    for choice, summary in _choices(stages, plan, analysis):
        managed = Managed(analysis, symbol_name(entry), choice.parameters, choice.spare)
        body = body_of(managed, entry)
        try:
            found = trace(managed, stages.options.assumed_trips)
        except Unfollowable as cause:
            raise module.error(managed.entry, f"the Go cannot be checked, since {cause}, so none was written") from None
        if not found.fault:
            _limit_keys(stages, managed)
            interface = Interface.of(managed, found.result_levels)
            go = Go(managed, interface, body, stages.job.package_name, plan.demands.public_key)
            return Lowered("", go, found, summary=summary)
        op, fault = found.fault
        help = "" if plan.chooser else "leave the parameters to heirlog"
        failure = module.error(op, f"this {op.name} would fail on Lattigo, so no Go was written: {fault}", help)
        if not isinstance(fault, NoiseExhausted):
            break
    raise failure or StageFailure("choose parameters", "none with 128-bit security carry the program's noise")


def _limit_keys(stages: Stages, managed: Managed) -> None:
    limit = stages.options.max_rotation_keys
    if limit is not None and (needed := len(managed.rotations)) > limit:
        raise HeirlogError(f"the Go needs {needed} rotation keys, not {limit}", Position(stages.source.name))


def _choices(stages: Stages, plan: Plan, analysis: Analysis) -> Iterator[tuple[Choice, list[str]]]:
    """Each with the lines that it adds to the summary."""
    if plan.chooser:
        yield from ((choice, []) for choice in plan.chooser.choices())
    elif stated := SchemeParameters.of(analysis.module):
        yield Choice(stated, 0), []
    else:
        copy, scheme = stages.context(analysis.module.clone()), stages.job.scheme
        workarounds.avoid_public_results(copy)
        choosing = passes.lowering(stages, plan.demands.slots).cut("generate-param-", after=True)[0]
        chosen = SchemeParameters.stated(
            stages.read(stages.run("choose parameters", [choosing.flag], copy.module, "parameters.mlir"))
        )
        wider = () if scheme == "ckks" else workarounds.avoid_too_small_primes(chosen, scheme)
        for parameters in chain([chosen] if chosen.q and all(chosen.q + chosen.p) else [], wider):
            yield Choice(parameters, 0), [widened_line(parameters)] * (parameters != chosen)
