"""Ops on secrets that the scheme cannot do. See docs/checking.md."""

from heirlog.analysis.relations import Analysis
from heirlog.ir import types
from heirlog.ir.elementwise import is_logic_on_bits
from heirlog.support.errors import Diagnostic
from heirlog.validate.checks.wording import first_of_each_code

_OUTSIDE = "before encryption or after decryption"
_CAUSES = {
    "comparison": ("it compares secret integers", f"compare them {_OUTSIDE}, or as floats under CKKS"),
    "division": ("it divides with a secret", f"divide {_OUTSIDE}, or multiply floats by a reciprocal under CKKS"),
    "shift": ("it shifts the bits of an integer, with a secret", f"multiply by a power of two, or shift {_OUTSIDE}"),
    "power": ("it takes a power of integers, with a secret", "write a constant power as products"),
    "bits": (
        "it works on the bits of a secret",
        "keep each bit in an i1: packing turns their and, or and xor into products",
    ),
    "rounding": ("it cuts a secret float to a whole number", "return the float, and round it after decryption"),
    "equality": ("it tests secret floats for equality", f"test them {_OUTSIDE}"),
    "index": ("its index is secret", "make the index public, or multiply by a secret mask of zeros and a one"),
    "trips": ("a secret decides how often this loop runs", "give the loop a public count, and mask the spare trips"),
    "float": ("it computes with secret floats", "secret floats need --scheme ckks"),
}
"""For each cause of the relation `impossible_op`, its words and its remedy."""


def impossible_ops(analysis: Analysis, will_be_packed: bool = False) -> list[Diagnostic]:
    """An error at each such op, in source order, and at most a few. There is none unless the scheme is known."""
    if not analysis.scheme:
        return []
    scheme, found = analysis.scheme.upper(), []
    for op, cause in analysis.rows("impossible_op"):
        # HEIR spells a fitted comparison of floats with a cast to i1, which it then drops.
        if cause == "rounding" and types.element(op.results[0].type) == "i1":
            continue
        if will_be_packed and analysis.scheme != "ckks" and is_logic_on_bits(op):
            continue
        words, remedy = _CAUSES[cause]
        nest = op.block.parent
        subject = f"the {op.name} in this {nest.name}" if op.offset == nest.offset else f"this {op.name}"
        message = f"{scheme} cannot run {subject}: {words}"
        found.append(Diagnostic(message, analysis.module.position(op), code="impossible_op", help=remedy))
    return first_of_each_code(found)
