"""Translation validation: whether a program computes what its original does, once management ops are erased."""

from collections.abc import Callable
from dataclasses import replace

from heirlog.analysis.relations import Analysis
from heirlog.ir.core import Module
from heirlog.ir.syntax.reader import parse
from heirlog.support.errors import Diagnostic
from heirlog.support.options import Options
from heirlog.support.verdicts import Verdict
from heirlog.validate.checks.wording import counted
from heirlog.validate.equivalence import summaries
from heirlog.validate.equivalence.approximations import find_approximation
from heirlog.validate.equivalence.budget import Budget, GaveUp, OutOfTime
from heirlog.validate.equivalence.controls import Control
from heirlog.validate.equivalence.encrypted import under_encryption
from heirlog.validate.equivalence.execution import SymbolicExecution
from heirlog.validate.equivalence.interfaces import Interfaces
from heirlog.validate.equivalence.layouts import uneven_rotations
from heirlog.validate.equivalence.programs import Comparand, Key
from heirlog.validate.equivalence.proofs import (
    MAX_STEPS,
    ROTATION_ALGEBRA,
    Doubt,
    Helpers,
    Pair,
    Proved,
    by_algebra,
    by_slots,
    by_structure,
    by_unrolling,
)
from heirlog.validate.equivalence.sources import comparable, with_helpers
from heirlog.validate.equivalence.terms import Terms

__all__ = ["check_against", "compare_in_cleartext"]


def check_against(module: Module, original: Module, options: Options, prove: bool = True) -> Verdict:
    """As `compare_in_cleartext`. If `module` is packed or managed, a backend must also give it that meaning."""
    return under_encryption(compare_in_cleartext(module, original, options, prove), module, options)


def compare_in_cleartext(module: Module, original: Module, options: Options, prove: bool = True) -> Verdict:
    """Compare each function that the two modules share: its signature, its results and its side effects.

    Without `prove`, each is only run once.
    """
    budget = Budget(options.time_limit)
    kinds = Analysis(parse("module {}", ""), options).mapping("op_semantics")
    new, old = Comparand(module, kinds), Comparand(original, kinds)
    new, packed = with_helpers(new, old)
    interfaces = Interfaces(new, old, options)
    shared = comparable(new, old, packed)
    findings = [*interfaces.missing(), *filter(None, map(interfaces.difference, shared))]
    helpers: Helpers = {}
    keys, span = frozenset(shared), options.input_range
    pairs = [Pair(key, new, old, keys, budget, helpers, packed=key in packed, input_range=span) for key in shared]
    outcomes = {} if findings else (_compare_functions if prove else _run_functions)(pairs)
    if not findings:
        findings = [outcome for outcome in outcomes.values() if isinstance(outcome, Diagnostic)]
        findings += _compare_others(new, old, budget)
    proofs = {key: outcome for key, outcome in outcomes.items() if isinstance(outcome, Proved)}
    unproved = [pair for pair in pairs if pair.key in outcomes and (pair.key not in proofs or proofs[pair.key].bound)]
    name, found = original.source.name, list(proofs.values())
    if errors := sum(finding.severity == "error" for finding in findings):
        return Verdict("violated", f"differs from {name}: {counted(errors, 'difference')} found", tuple(findings))
    if findings:
        return Verdict("unknown", summaries.tested(name, unproved), tuple(findings))
    if not proofs:
        return Verdict("unknown", f"nothing to compare: no function with a body is shared with {name}")
    if unproved:
        return Verdict("unknown", summaries.bounded(found, name, unproved))
    rotates = bool(packed) or any(proof.method == ROTATION_ALGEBRA for proof in found)
    warnings = uneven_rotations(module, *([] if packed else [original])) if rotates else []
    return Verdict("holds", summaries.proved(found, name, bool(packed)), tuple(warnings))


def _compare_functions(pairs: list[Pair]) -> dict[Key, Proved | Diagnostic]:
    """Every function by structure first, so that a hard one leaves no easy one undecided."""
    outcomes = {pair.key: _compare(_by_form, pair) for pair in pairs if any(_has_bodies(pair))}
    for pair in pairs:
        if isinstance(outcomes.get(pair.key), Proved) and not pair.program.has_effects(pair.function):
            sides = (pair.program, pair.original)
            if all(op.name != "func.call" for side in sides for op in side.functions[pair.key].walk()):
                pair.helpers[pair.key] = []
    for pair in pairs:
        if all(_has_bodies(pair)) and not isinstance(outcomes[pair.key], Proved):
            reached = (side.reached(side.functions[pair.key]) for side in (pair.program, pair.original))
            pair.approximation = find_approximation(*reached)
            outcomes[pair.key] = _compare(_by_unpacking if pair.packed else _by_meaning, pair)
    return outcomes


def _run_functions(pairs: list[Pair]) -> dict[Key, Proved | Diagnostic]:
    from heirlog.validate.equivalence import refutation

    def run_once(pair: Pair) -> Doubt | Diagnostic:
        return refutation.by_spread_runs(pair, 0, 1) or Doubt("no proof was tried", pair.function)

    return {pair.key: _compare(run_once, pair) for pair in pairs if all(_has_bodies(pair))}


def _has_bodies(pair: Pair) -> list[bool]:
    return [bool(side.functions[pair.key].regions[0].ops) for side in (pair.program, pair.original)]


def _compare(decide: Callable[[Pair], Proved | Doubt | Diagnostic], pair: Pair) -> Proved | Diagnostic:
    help = ""
    try:
        outcome = decide(pair)
    except OutOfTime:
        outcome, help = Doubt("the time limit passed", pair.function), "raise --time-limit"
    if not isinstance(outcome, Doubt):
        return outcome
    position = pair.program.module.position(outcome.op)
    return Diagnostic(f"@{pair.key[-1]}: {outcome.reason}", position, "warning", "unproved", help=help)


def _by_form(pair: Pair) -> Proved | Doubt:
    if not all(_has_bodies(pair)):
        return Doubt("only one of the two files gives it a body", pair.function)
    return _attempt(by_structure, pair)


def _by_meaning(pair: Pair) -> Proved | Doubt | Diagnostic:
    for variant in [pair, replace(pair, shared=(), rolled=set())] if pair.calls_differ() else [pair]:
        for method in (by_algebra, by_unrolling, by_slots):
            if isinstance(outcome := _attempt(method, variant), Proved):
                return outcome
    from heirlog.validate.equivalence import refutation

    # Runs are cheaper than Z3, and they reach trip counts that a bounded proof does not.
    if difference := refutation.by_random_runs(pair):
        return difference
    from heirlog.validate.equivalence.cases import by_cases

    outcome = _attempt(by_cases, pair)
    if isinstance(outcome, Doubt) and pair.rolled:
        # Loops with one term may still differ in what can fail inside them, or have a copy that was reshaped.
        retried = _attempt(by_cases, replace(pair, rolled=set()))
        outcome = retried if isinstance(retried, Proved) else outcome
    if isinstance(outcome, Proved) and not outcome.bound:
        return outcome
    witness = outcome.arguments if isinstance(outcome, Doubt) else None
    return (witness and refutation.by_witness(pair, witness)) or refutation.by_runs_around_constants(pair) or outcome


def _by_unpacking(pair: Pair) -> Proved | Doubt | Diagnostic:
    """One run comes first, since it is far cheaper than a proof that fails."""
    from heirlog.validate.equivalence import refutation
    from heirlog.validate.equivalence.elements import by_elements

    for key, function in pair.program.functions.items():
        if (
            key not in pair.original.functions
            and not function.regions[0].args
            and not pair.program.has_effects(function)
        ):
            pair.helpers.setdefault(key, [])
    if difference := refutation.by_spread_runs(pair, 0, 1):
        return difference
    if pair.approximation and pair.approximation.error:
        outcome: Proved | Doubt = Doubt(f"it {pair.approximation}, so it can only be tested", pair.function)
    elif isinstance(outcome := _attempt(by_elements, pair), Proved):
        return outcome
    difference = refutation.by_spread_runs(pair, 1) or refutation.by_random_runs(pair)
    return difference or refutation.by_runs_around_constants(pair) or outcome


def _attempt(method: Callable[[Pair], Proved | Doubt], pair: Pair) -> Proved | Doubt:
    try:
        return method(pair)
    except GaveUp as reason:
        return Doubt(str(reason), pair.function)
    except RecursionError:
        return Doubt("it nests too deeply to follow", pair.function)


def _compare_others(new: Comparand, old: Comparand, budget: Budget) -> list[Diagnostic]:
    """Ops outside functions, such as globals, must be the same."""
    if not new.others and not old.others:
        return []
    control = Control(Terms(), None)
    budget.allow(MAX_STEPS)
    try:
        first, second = (
            (
                [path for path, _ in side.others],
                SymbolicExecution(side, (), control, budget).effects([op for _, op in side.others]),
            )
            for side in (new, old)
        )
        if first == second:
            return []
    except (GaveUp, OutOfTime, RecursionError):
        pass
    side = new if new.others else old
    message = "the ops outside functions could not be proved the same in both files"
    return [Diagnostic(message, side.module.position(side.others[0][1]), "warning", "unproved")]
