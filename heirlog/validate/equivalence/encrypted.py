"""Where a backend parts from the proofs: it drops casts of secrets, and rotates all of its slots."""

from dataclasses import replace

from heirlog.analysis.relations import Analysis
from heirlog.ir import annotations
from heirlog.ir.core import Module
from heirlog.running.ranges.limits import cast_limits
from heirlog.support.options import Options
from heirlog.support.verdicts import Verdict
from heirlog.validate.checks.ranges import check_limits

_PACKED = "tensor_ext.original_type"


def under_encryption(verdict: Verdict, module: Module, options: Options) -> Verdict:
    """The verdict on a packed or managed program stands only where a backend computes what the cleartext does."""
    if verdict.status == "violated" or not _is_for_a_backend(module):
        return verdict
    analysis = Analysis(module, options)
    casts = check_limits(analysis, options, cast_limits(analysis))
    found = (*casts.diagnostics, *verdict.diagnostics)
    if casts.status == "violated":
        return Verdict("violated", f"differs once it is encrypted: {casts.summary}", found)
    if verdict.status == "holds" and any(each.code == "uneven_rotation" for each in found):
        return Verdict("unknown", f"{verdict.summary}; but only in cleartext: a backend rotates otherwise", found)
    if casts.status == "unknown":
        return Verdict("unknown", f"{verdict.summary}; but only in cleartext: {casts.summary}", found)
    return replace(verdict, summary=f"{verdict.summary}; {casts.summary}") if casts.summary else verdict


def _is_for_a_backend(module: Module) -> bool:
    slots = (slot for function in module.functions() for slot in annotations.slots(function, "arg"))
    if any(_PACKED in slot or annotations.KEY in slot for slot in slots):
        return True
    return any(op.name.startswith("mgmt.") or annotations.KEY in op.attrs for op in module.walk())
