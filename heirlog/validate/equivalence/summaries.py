"""The verdict's one line: what was proved, what was only tested, and what holds up to a number of trips."""

from collections import Counter
from collections.abc import Sequence
from decimal import ROUND_UP, Context

from heirlog.validate.checks.wording import counted
from heirlog.validate.equivalence.proofs import INDEX_BITS, Pair, Proved

_THROUGH = " through its packing helpers"
_INPUT = "input"


def proved(proofs: Sequence[Proved], name: str, packed: bool) -> str:
    return f"proved equal to {name}{_THROUGH if packed else ''}{_scope(proofs)}: {_methods(proofs)}"


def bounded(proofs: Sequence[Proved], name: str, open_pairs: Sequence[Pair]) -> str:
    bound = min(proof.bound for proof in proofs if proof.bound)
    tests = min(pair.tests for pair in open_pairs)
    summary = f"equal to {name} up to {bound} trips of each loop whose trip count is unknown{_scope(proofs)}"
    return f"{summary}{f', and tested on {counted(tests, _INPUT)}' if tests else ''}: {_methods(proofs)}"


def tested(name: str, open_pairs: Sequence[Pair]) -> str:
    """The number of inputs is the least that any function without a proof was given."""
    tests = min((pair.tests for pair in open_pairs), default=0)
    if not tests:
        return f"not proved equal to {name}, and no difference found"
    through = _THROUGH if any(pair.packed for pair in open_pairs) else ""
    summary = f"not proved equal to {name}, but tested{through} on {counted(tests, _INPUT)}"
    fits = [
        f"@{pair.key[-1]} {fit}, and is off by up to {_rounded_up(fit.error)}"
        + (f" for inputs in [{fit.inputs[0]:.3g}, {fit.inputs[1]:.3g}]" if fit.inputs else "")
        for pair in open_pairs
        if (fit := pair.approximation) and fit.error
    ]
    return f"{summary}: {'; '.join(fits) or 'no difference found'}"


def _scope(proofs: Sequence[Proved]) -> str:
    small = any(proof.small_indices for proof in proofs)
    laid_out = ", for arguments that repeat as their layouts say" * any(proof.laid_out for proof in proofs)
    return f", for index arguments below 2^{INDEX_BITS} in magnitude" * small + laid_out


def _methods(proofs: Sequence[Proved]) -> str:
    methods = Counter(proof.method for proof in proofs)
    parts = [", ".join(f"{counted(number, 'function')} by {method}" for method, number in methods.items())]
    if error := max(proof.error for proof in proofs):
        parts.append(f"each lowered polynomial is within {_rounded_up(error)} of its series on its domain")
    if error := max(proof.relative_error for proof in proofs):
        parts.append(f"each coefficient of a polynomial with no domain is within a relative {_rounded_up(error)}")
    return "; ".join(parts)


def _rounded_up(error: float) -> str:
    return f"{Context(2, ROUND_UP).create_decimal_from_float(error):.1e}"
