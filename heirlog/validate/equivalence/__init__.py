"""Translation validation: whether a program computes what its original does, once management ops are erased."""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from decimal import ROUND_UP, Context

from heirlog.analysis.relations import Analysis
from heirlog.ir.core import Module
from heirlog.ir.syntax.reader import parse
from heirlog.support.errors import Diagnostic
from heirlog.support.options import Options
from heirlog.support.verdicts import Verdict
from heirlog.validate.checks.wording import counted
from heirlog.validate.equivalence.budget import Budget, GaveUp, OutOfTime
from heirlog.validate.equivalence.controls import Control
from heirlog.validate.equivalence.execution import SymbolicExecution
from heirlog.validate.equivalence.interfaces import Interfaces
from heirlog.validate.equivalence.programs import Comparand, Key
from heirlog.validate.equivalence.proofs import (
    INDEX_BITS,
    MAX_STEPS,
    Doubt,
    Helpers,
    Pair,
    Proved,
    by_algebra,
    by_structure,
    by_unrolling,
)
from heirlog.validate.equivalence.terms import Terms

__all__ = ["check_against"]


def check_against(module: Module, original: Module, options: Options) -> Verdict:
    """Compare each function that the two modules share: its signature, its results and its side effects."""
    budget = Budget(options.time_limit)
    kinds = Analysis(parse("module {}", ""), options).mapping("op_semantics")
    new, old = Comparand(module, kinds), Comparand(original, kinds)
    interfaces = Interfaces(new, old, options)
    shared = [key for key in old.functions if key in new.functions]
    findings = [*interfaces.missing(), *filter(None, map(interfaces.difference, shared))]
    proofs = []
    if not findings:
        outcomes = _compare_functions(new, old, shared, budget)
        proofs = [outcome for outcome in outcomes if isinstance(outcome, Proved)]
        findings = [outcome for outcome in outcomes if isinstance(outcome, Diagnostic)]
        findings += _compare_others(new, old, budget)
    name = original.source.name
    if errors := sum(finding.severity == "error" for finding in findings):
        return Verdict("violated", f"differs from {name}: {counted(errors, 'difference')} found", tuple(findings))
    if findings:
        return Verdict("unknown", f"not proved equal to {name}, and no difference found", tuple(findings))
    if not proofs:
        return Verdict("unknown", f"nothing to compare: no function with a body is shared with {name}")
    return Verdict("holds", _describe(proofs, name))


def _compare_functions(new: Comparand, old: Comparand, keys: list[Key], budget: Budget) -> list[Proved | Diagnostic]:
    """Every function by structure first, so that a hard one leaves no easy one undecided."""
    helpers: Helpers = {}
    shared = frozenset(keys)
    pairs = [Pair(key, new, old, shared, budget, helpers) for key in keys]
    outcomes = {pair.key: _compare(_by_form, pair) for pair in pairs if any(_has_bodies(pair))}
    for pair in pairs:
        if isinstance(outcomes.get(pair.key), Proved) and not new.has_effects(pair.function):
            ops = [op for side in (new, old) for op in side.functions[pair.key].regions[0].walk()]
            if all(op.name != "func.call" for op in ops):
                helpers[pair.key] = []
    for pair in pairs:
        if all(_has_bodies(pair)) and not isinstance(outcomes[pair.key], Proved):
            outcomes[pair.key] = _compare(_by_meaning, pair)
    return list(outcomes.values())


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
    for method in (by_algebra, by_unrolling):
        if isinstance(outcome := _attempt(method, pair), Proved):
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
    if isinstance(outcome, Doubt) and outcome.arguments:
        return refutation.by_witness(pair, outcome.arguments) or outcome
    return outcome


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


def _describe(proofs: list[Proved], name: str) -> str:
    methods = Counter(proof.method for proof in proofs)
    parts = [", ".join(f"{counted(number, 'function')} by {method}" for method, number in methods.items())]
    if error := max(proof.error for proof in proofs):
        parts.append(f"each lowered polynomial is within {_rounded_up(error)} of its series on its domain")
    if error := max(proof.relative_error for proof in proofs):
        parts.append(f"each coefficient of a polynomial with no domain is within a relative {_rounded_up(error)}")
    bound = min((proof.bound for proof in proofs if proof.bound), default=None)
    limits = [f"{bound} trips of each loop whose trip count is unknown"] if bound else []
    if any(proof.small_indices for proof in proofs):
        limits.append(f"index arguments below 2^{INDEX_BITS} in magnitude")
    scope = f", bounded to {' and to '.join(limits)}" if limits else ""
    return f"proved equal to {name}{scope}: {'; '.join(parts)}"


def _rounded_up(error: float) -> str:
    return f"{Context(2, ROUND_UP).create_decimal_from_float(error):.1e}"
