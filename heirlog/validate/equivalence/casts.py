"""Casts of secrets. The proofs give them the source's meaning, and HEIR's lowering then drops them."""

from dataclasses import replace

from heirlog.analysis.relations import Analysis
from heirlog.ir import annotations
from heirlog.ir.core import Module
from heirlog.running.ranges.limits import cast_limits
from heirlog.support.options import Options
from heirlog.support.verdicts import Verdict
from heirlog.validate.checks.ranges import check_limits

_PACKED = "tensor_ext.original_type"


def with_casts(verdict: Verdict, module: Module, options: Options) -> Verdict:
    """The verdict on a packed or managed program stands only where its casts change no value."""
    if verdict.status == "violated" or not _is_for_a_backend(module):
        return verdict
    analysis = Analysis(module, options)
    casts = check_limits(analysis, options, cast_limits(analysis))
    found = (*casts.diagnostics, *verdict.diagnostics)
    if casts.status == "violated":
        return Verdict("violated", f"differs once it is encrypted: {casts.summary}", found)
    if casts.status == "unknown":
        return Verdict("unknown", f"{verdict.summary}; but only in cleartext: {casts.summary}", found)
    return replace(verdict, summary=f"{verdict.summary}; {casts.summary}") if casts.summary else verdict


def _is_for_a_backend(module: Module) -> bool:
    slots = (slot for function in module.functions() for slot in annotations.slots(function, "arg"))
    if any(_PACKED in slot or annotations.KEY in slot for slot in slots):
        return True
    return any(op.name.startswith("mgmt.") or annotations.KEY in op.attrs for op in module.walk())
