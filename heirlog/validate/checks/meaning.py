"""Ops on secrets that the scheme cannot do. See docs/checking.md."""

from heirlog.analysis.relations import Analysis
from heirlog.ir import linalg, types
from heirlog.ir.core import Op, Value
from heirlog.ir.elementwise import is_logic_on_bits
from heirlog.polynomials.patterns import is_guard
from heirlog.running.ranges.inputs import entries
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
    "float": ("it computes with secret floats", ""),
}
"""For each cause of the relation `impossible_op`, its words and any remedy but another scheme."""
_MIXED = (
    "no scheme mixes secret floats and integers: for --scheme ckks, make every secret argument and every result a float"
    " (arith.uitofp turns a comparison into 0.0 or 1.0), and convert before encryption or after decryption;"
    " for bgv or bfv, use integers throughout"
)


def sent_values(analysis: Analysis, function: Op) -> list[Value]:
    """Those that the client encrypts or decrypts. Every result is encrypted, if anything is."""
    secret, body = analysis.members("secret"), function.regions[0]
    sent = [*(value for value in body.args if value in secret), *body.ops[-1].operands]
    return [] if secret.isdisjoint(sent) else sent


def scheme_advice(analysis: Analysis) -> str:
    """For a program with numbers that its scheme lacks. The other scheme is named only if it has them all."""
    sent = [value for function in entries(analysis.module) for value in sent_values(analysis, function)]
    if all(types.is_float(value.type) for value in sent):
        return "secret floats need --scheme ckks"
    if any(types.is_float(value.type) for value in (*sent, *analysis.members("encrypted"))):
        return _MIXED
    return "secret integers need --scheme bgv or bfv"


def _hangs_on_guards(analysis: Analysis, op: Op) -> bool:
    """Whether secrets reach it only through tests for an infinity or a NaN, which `approximate` answers."""
    encrypted, found = analysis.members("encrypted"), [*op.results]
    for value in found:
        source = value.op
        if is_guard(analysis.module, source):
            continue
        if types.element(value.type) != "i1":
            return False
        if source.name in linalg.STRUCTURED:
            body = source.regions[0]
            given = [*source.operands[: linalg.input_count(source)], *body.ops[-1].operands]
            index = body.args.index(value) if value.owner is body else source.results.index(value) - len(source.results)
            earlier = [given[index], source.operands[index]]
        elif source.regions or source.name == "func.call":
            return False
        else:
            earlier = source.operands
        found += [each for each in dict.fromkeys(earlier) if each in encrypted and each not in found]
    return True


def impossible_ops(analysis: Analysis, will_be_packed: bool = False) -> list[Diagnostic]:
    """An error at each such op, in source order, and at most a few. There is none unless the scheme is known."""
    if not analysis.scheme:
        return []
    scheme, rows, found = analysis.scheme.upper(), analysis.rows("impossible_op"), []
    advice = scheme_advice(analysis) if any(cause == "float" for _, cause in rows) else ""
    for op, cause in rows:
        # HEIR spells a fitted comparison of floats with a cast to i1, which it then drops.
        if cause == "rounding" and types.element(op.results[0].type) == "i1":
            continue
        if will_be_packed and analysis.scheme != "ckks" and is_logic_on_bits(op):
            continue
        if analysis.scheme == "ckks" and cause in ("equality", "bits") and _hangs_on_guards(analysis, op):
            continue
        words, remedy = _CAUSES[cause]
        nest = op.block.parent
        subject = f"the {op.name} in this {nest.name}" if op.offset == nest.offset else f"this {op.name}"
        message = f"{scheme} cannot run {subject}: {words}"
        found.append(Diagnostic(message, analysis.module.position(op), code="impossible_op", help=remedy or advice))
    return first_of_each_code(found)
