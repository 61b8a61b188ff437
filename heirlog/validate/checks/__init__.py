"""Whether the degrees, levels, scales, annotations, secret types and value ranges of a program are sound."""

from dataclasses import replace

from heirlog.analysis.relations import Analysis
from heirlog.ir.kernels import SERIES_OPS
from heirlog.support.errors import Diagnostic, Position
from heirlog.support.options import Options
from heirlog.support.verdicts import Verdict
from heirlog.targets.parameters import ATTRIBUTES
from heirlog.validate.checks.findings import Findings
from heirlog.validate.checks.meaning import impossible_ops
from heirlog.validate.checks.messages import Messages
from heirlog.validate.checks.noise import Noise
from heirlog.validate.checks.scheme import check_scheme
from heirlog.validate.checks.security import check_security
from heirlog.validate.checks.wording import counted

_LIMITING = {*SERIES_OPS, "mgmt.bootstrap"}


def check(analysis: Analysis, options: Options, *, prove: bool = True, bound: bool = False) -> Verdict:
    """Test the invariants with clingo.

    With `prove` or `bound`, the noise and the values are bounded, and the scheme must be able to run each op.
    With `prove`, Z3 also proves what loops carry to be inductive. `bound` alone finds the same errors, and is quicker.
    """
    findings = Findings(analysis, export_equations=prove)
    if bound and not prove and findings.rows("open_level"):  # Only Z3 finds a conflict among such levels.
        return check(analysis, options)
    bound, at_stake = bound or prove, bool(findings.rows("at_stake"))
    messages = Messages(findings)
    errors = [messages.diagnostic(violation) for violation in findings.violations]
    errors += impossible_ops(analysis) if bound and at_stake else ()
    doubts, remarks = _unmodeled(findings) + _unfollowed(findings), list[Diagnostic]()
    target = f"on target {analysis.target.name}"
    shown = [f"degrees, levels{', scales' if findings.rows('scaled') else ''} and secret types are sound {target}"]
    if findings.rows("schemeless"):
        shown.append("with no scheme named, rescales and products at level 0 were not checked")
    if secretless := bool(findings.rows("secretless")):
        shown = []
    if lowered := check_scheme(analysis.module, options):
        errors += (found for found in lowered.diagnostics if found.severity == "error")
        doubts += (found for found in lowered.diagnostics if found.severity != "error")
        shown.append(lowered.summary.partition(": ")[2])
    elif secretless:
        shown.append("the file has no secret, so there was nothing to check")
        remarks += [_no_secret(analysis)] * prove
    if prove and findings.rows("equation"):
        from heirlog.validate.checks.proof import Proof

        proof = Proof(findings, options.time_limit)
        for index, violation in enumerate(findings.violations):
            if messages.closes_loop(violation) and violation.code != "edge_scale":
                errors[index] = replace(errors[index], notes=(*errors[index].notes, *proof.core_notes(violation)))
        if not errors and not doubts:
            if failure := proof.failure():
                (errors if failure.severity == "error" else doubts).append(failure)
            elif carried := len(findings.rows("carries")):
                shown.append(f"Z3 proved {counted(carried, 'carried ciphertext')} inductive, for every trip count")
    # The noise model believes the degrees and levels, so it has nothing to add where they are wrong.
    if bound and not errors and not secretless:
        noise = Noise(analysis, options)
        errors, remarks = noise.errors, noise.warnings
        shown += noise.least()
    # Values do not depend on degrees, and a source is yet to be given its relinearizations.
    limited = at_stake or options.input_range or _states_limits(analysis, options)
    if bound and limited and not secretless and all(map(awaits_placement, errors)):
        from heirlog.validate.checks.ranges import check_ranges

        ranges = check_ranges(analysis, options)
        errors += (found for found in ranges.diagnostics if found.severity == "error")
        remarks += (found for found in ranges.diagnostics if found.severity != "error")
        if ranges.summary or options.input_range:
            shown.append(ranges.summary or "no domain, modulus or bootstrap limits the values")
    if prove:
        told, weak = check_security(analysis, options)
        shown, remarks = shown + told, remarks + weak
    found = (*errors, *doubts, *remarks)
    if errors:
        return Verdict("violated", f"violated: {counted(len(errors), 'error')} {target}", found)
    if doubts:
        return Verdict("unknown", f"unknown: no error found {target}, but not all was checked", found)
    return Verdict("holds", f"holds: {'; '.join(shown)}", found)


def awaits_placement(error: Diagnostic) -> bool:
    """Whether it is a fault of degrees, which the pass `place` repairs."""
    return any(word in error.code for word in ("degree", "nonlinear", "relinearization", "unordered_subtraction"))


def _states_limits(analysis: Analysis, options: Options) -> bool:
    """Whether a modulus, a domain or a bootstrap may limit the values. If not, NumPy need not even be loaded."""
    if (
        options.prime_bits
        or options.plaintext_modulus
        or not analysis.module.attributes().keys().isdisjoint(ATTRIBUTES)
    ):
        return True
    ops = analysis.facts.ops
    return any(op.name in _LIMITING or "domain_lower" in op.attrs or "domain_upper" in op.attrs for op in ops)


def _no_secret(analysis: Analysis) -> Diagnostic:
    help = "mark an argument with {secret.secret}, or give it a !secret.secret type"
    return Diagnostic(
        "nothing is secret here", Position(analysis.module.source.name), "warning", "no_secret", help=help
    )


def _unmodeled(findings: Findings) -> list[Diagnostic]:
    """One warning for each name."""
    first = {op.name: op for op in reversed(findings.unmodeled)}
    return [
        Diagnostic(
            f"nothing is known of what {op.name} does to a secret here",
            findings.module.position(op),
            "warning",
            "unmodeled_op",
            help="if it acts like an op that heirlog knows, pass a row of op_semantics for it with --rules",
        )
        for op in findings.unmodeled
        if first[op.name] is op
    ]


def _unfollowed(findings: Findings) -> list[Diagnostic]:
    message = "the level of a ciphertext that is loaded from memory is not known"
    return [
        Diagnostic(message, findings.module.position(findings.facts.ops[op]), "warning", "unproved")
        for (op,) in findings.rows("loaded")[:1]
    ]
