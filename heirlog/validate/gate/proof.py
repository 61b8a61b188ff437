"""A proof that a managed program equals its source, where that is quick."""

from heirlog.analysis.relations import Analysis
from heirlog.ir.core import Module
from heirlog.validate.equivalence.budget import Budget, GaveUp, OutOfTime
from heirlog.validate.equivalence.elements import by_elements
from heirlog.validate.equivalence.programs import Comparand
from heirlog.validate.equivalence.proofs import Pair, Proved
from heirlog.validate.equivalence.sources import with_helpers

_MOST_WORK, _MOST_STEPS, _SECONDS = 150_000, 60_000, 60


class _Quick(Budget):
    def allow(self, steps: int) -> None:
        super().allow(min(steps, _MOST_STEPS))


def quick_proof(managed: Analysis, source: Module, name: str, work: int) -> str:
    """The method, or nothing. `work` is that of one run, which a proof repeats on unknowns."""
    if work > _MOST_WORK:
        return ""
    kinds = managed.mapping("op_semantics")
    old = Comparand(source, kinds)
    new, _ = with_helpers(Comparand(managed.module, kinds), old)
    if (key := next((key for key in old.functions if key[-1] == name), ())) not in new.functions:
        return ""
    try:
        outcome = by_elements(Pair(key, new, old, (), _Quick(_SECONDS), {}, packed=True))
    except (GaveUp, OutOfTime, RecursionError):
        return ""
    return outcome.method if isinstance(outcome, Proved) and not outcome.error + outcome.relative_error else ""
