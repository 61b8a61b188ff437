"""Grounding invariants.lp, which says what must hold of degrees, levels, scales and secret types."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path

from heirlog.solvers.grounding import Grounder

RELATIONS = (
    *("op", "operand", "result", "region", "argument", "secret_type", "integer_property"),
    *("declared_level", "declared_degree", "accepts_quadratic"),
    *("scheme", "backend", "bootstrap_levels", "backend_kernel_levels"),
    *("secret", "secret_control", "ciphertext_op", "opaque_op", "unmodeled_op", "idle_management"),
    *("forwards", "flows", "back_edge", "controls", "called_body", "function_return"),
    *("region_kind", "region_receiver", "nested_block", "opaque_block", "meaning_at_stake"),
)


def _with_named_wildcards(rules: str) -> str:
    """For each atom with a `_`, clingo copies the relation without that column. Only a negated atom needs the copy."""
    return re.sub(r"(\bnot \w+\([^()]*\))|\b_\b", lambda found: found[1] or f"Any{found.start()}", rules)


def solve(
    grounder: Grounder,
    predicates: Mapping[str, str],
    promised: Iterable[tuple[int, int, int, int]],
    scales: Iterable[tuple[int, int]],
    *,
    max_degree: int,
    mixed_degree: bool,
    ordered_subtraction: bool,
    export_equations: bool,
) -> str:
    """The shown atoms. `grounder` holds each of `RELATIONS` as the predicate that `predicates` names."""
    flags = {
        f"max_degree({max_degree})": True,
        "mixed_degree": mixed_degree,
        "ordered_subtraction": ordered_subtraction,
    }
    facts = [*(flag for flag, holds in flags.items() if holds), *(f"promised{row}" for row in promised)]
    assigned = [f"declared_scale{row}" for row in scales]
    invariants = _with_named_wildcards(Path(__file__).with_suffix(".lp").read_text(encoding="utf-8"))
    invariants = re.sub(r'"[^"\n]*"|\w+', lambda word: predicates.get(word[0], word[0]), invariants)
    grounder.add(["".join(f"{fact}.\n" for fact in facts + assigned), invariants])
    # Even a rule that never fires costs an index of each relation in its body, so these parts wait until needed.
    if grounder.found("leveled", 0):
        grounder.ground("levels")
        if assigned or grounder.found("rescales", 0):
            grounder.ground("scales")
    if grounder.found("suspect", 1):
        grounder.ground("types")
    if grounder.found("violation", 6):
        grounder.ground("causes")
    if export_equations and (grounder.found("back", 3) or grounder.found("open_level", 0)):
        grounder.ground("equations")
    return grounder.shown()
