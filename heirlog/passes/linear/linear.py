"""`linear`: evaluate each linear map in the cheapest way, and spend no level for nothing. See docs/linear.md."""

import gc
from dataclasses import replace
from typing import Any

from heirlog.ir.core import Module
from heirlog.ir.kernels import ROTATING_OPS, SERIES_OPS
from heirlog.passes.context import Context
from heirlog.passes.linear import setting
from heirlog.support.errors import HeirlogError

_SECONDS_TO_PROVE, _MOST_OPS_TO_PROVE = 3, 5000
_OPS_WORTH_COLLECTING = 50_000
_CHANGES = {
    "maps": "weighted sums computed in a cheaper way",
    "products": "products regrouped",
    "sunk_rotations": "pairs of rotations made one",
    "scalings": "factors folded into polynomials",
    "composed_rotations": "rotations split to need fewer keys",
}
_VALIDATIONS = {
    "proved": "the results are proved the same",
    "not proved": "no difference in the results was found, but that is not proved",
    None: "the results were not compared",
}


def relations(context: Context) -> tuple[str, ...]:
    return setting.relations(context) if _has_work(context) else ()


def _has_work(context: Context) -> bool:
    """Scales that are written as numbers follow from the ops as they are."""
    declared = context.analysis.facts.declared.values()
    wanted = setting.may_fold(context) or not context.op_names.isdisjoint(ROTATING_OPS)
    return wanted and all(mgmt.scale is None for mgmt in declared)


def applies(context: Context) -> bool:
    return context.options.max_rotation_keys is not None or _has_work(context)


def run(context: Context) -> None:
    section, size = dict[str, Any](), len(context.analysis.facts.ops)

    def rewrite() -> bool:
        revision, given = context.revision, context.module.clone() if context.options.check else None
        section.update(_rewrite(context))
        if context.revision == revision:
            return False
        section["validation"] = _validation(context, given) if given else None
        return bool(section["validation"] != "refuted")

    if context.attempt(rewrite):
        context.sections["linear"] = section
        done = [f"{words}: {section[key]}" for key, words in _CHANGES.items() if section.get(key)]
        context.summary.append(f"linear: {', '.join(done)}; {_VALIDATIONS[section['validation']]}")
    elif section.get("validation") == "refuted":
        if context.options.max_rotation_keys is not None:
            raise HeirlogError("with fewer rotation keys the program gave another result, so nothing was written")
        context.warn(None, "the pass linear changed a result on some input, so the program was left as it was")
    if size > _OPS_WORTH_COLLECTING:  # the copy and the graphs hold cycles, and commands turn the collector off
        gc.collect()


def _validation(context: Context, given: Module) -> str:
    """As `check --against` does, but for a short time, in which a large program can only be run."""
    from heirlog.validate.equivalence import compare_in_cleartext

    options = replace(context.options, time_limit=min(context.options.time_limit, _SECONDS_TO_PROVE))
    verdict = compare_in_cleartext(
        context.module, given, options, prove=sum(1 for _ in given.walk()) <= _MOST_OPS_TO_PROVE
    )
    return {"holds": "proved", "violated": "refuted"}.get(verdict.status, "not proved")


def _rewrite(context: Context) -> dict[str, int]:
    from heirlog.passes.linear import keys

    counts = _simplify(context) if _has_work(context) else {}
    if counts and keys.exceeds_limit(context):
        counts["maps"] += _rewrite_maps(context, spare_keys=True)
    if keys.exceeds_limit(context):
        counts["composed_rotations"] = keys.compose(context)
    return counts


def _simplify(context: Context) -> dict[str, int]:
    from heirlog.passes.linear import products, scalings

    counts = dict.fromkeys(("maps", "products", "sunk_rotations", "scalings"), 0)
    if setting.may_fold(context):
        counts["scalings"] = 0 if context.op_names.isdisjoint(SERIES_OPS) else scalings.fold(context)
        current = context.remember(setting.Setting)
        with context.rewrite() as rewriter:
            counts["products"] = products.regroup(current, rewriter)
    if "tensor_ext.rotate" in context.op_names:
        current = context.remember(setting.Setting)
        with context.rewrite() as rewriter:
            counts["sunk_rotations"] = products.sink_rotations(current, rewriter)
    counts["maps"] = _rewrite_maps(context, spare_keys=False)
    return counts


def _rewrite_maps(context: Context, spare_keys: bool) -> int:
    from heirlog.passes.linear import maps

    current = context.remember(setting.Setting)
    with context.rewrite() as rewriter:
        return len(maps.rewrite(current, rewriter, current.prices.cost("rotate", 1) * spare_keys))
