"""The faults of heir-opt and heir-translate that `compile` steps round. docs/heir.md describes each."""

import re
from collections.abc import Iterator

from heirlog.driver.heir_tools import Pipeline, StageFailure
from heirlog.driver.stages import Stages
from heirlog.ir import attributes, constants, types
from heirlog.ir.core import LOOP_OPS, Module, Op
from heirlog.ir.rewriter import Replacement
from heirlog.ir.syntax.reader import parse
from heirlog.passes.context import Context
from heirlog.passes.loops import forms as loops
from heirlog.support.errors import HeirlogError
from heirlog.support.limits import MAX_UNROLLED_OPS
from heirlog.targets.parameters import MAX_PRIME_BITS, SchemeParameters

# What HEIR folds once there are annotations loses them, and its noise analysis crashes on slices left unfolded.
FOLDS_AFTER_UNROLLING = (
    *("canonicalize", "func.func(forward-insert-slice-to-extract-slice)", "apply-folders", "fold-constant-tensors"),
    *("canonicalize", "cse"),
)
_UNSUPPORTED = {
    "scf.while": "HEIR cannot lower an scf.while that carries a ciphertext: write it as a counted loop",
    "func.call": "HEIR cannot lower a call on secrets: inline it, by hand or with --heir-options=--inline",
}


def avoid_second_placement(passes: Pipeline) -> Pipeline:
    """With unrolled kernels, HEIR places relinearizations again, and undoes ours."""
    return passes.without("optimize-relinearization")


def avoid_unsafe_buffer_reuse(passes: Pipeline) -> Pipeline:
    """HEIR writes results over any dead ciphertext, whose third polynomial or scale then spoils them."""
    safe = passes.without("lattigo-alloc-to-inplace")
    # heir-opt does not know this pass by name. It lowers clones and deallocations, of which the pipeline makes none.
    return safe.without("convert-bufferization-to-memref")


def avoid_endless_noise_analysis(context: Context) -> int:
    """HEIR's BGV and BFV noise analysis does not end on a loop that accumulates. Gives the loops unrolled."""
    room, total = MAX_UNROLLED_OPS, 0

    def unroll(loop: loops.Loop) -> Replacement | None:
        nonlocal room
        size = len((loop.counts or range(0))[: room + 1]) * max(1, loops.count_ops(loop.body))
        if size > room:
            return None
        room -= size
        return loops.unroll_fully(loop)

    with context.rewrite() as rewriter:
        while count := loops.rewrite_loops(rewriter, _ciphertext_loops(context), unroll):
            total += count
    return total


def _ciphertext_loops(context: Context) -> list[loops.Loop]:
    if context.op_names.isdisjoint(LOOP_OPS):
        return []
    context.analysis.need(*loops.RELATIONS, "secret")
    secret = context.analysis.members("secret")
    return [loop for loop in loops.find_loops(context.analysis) if not secret.isdisjoint(loop.carried)]


def avoid_too_small_primes(chosen: SchemeParameters, scheme: str) -> Iterator[SchemeParameters]:
    """HEIR's own choice can fail its noise validation, and leaves no room for Lattigo's matching of scales.

    Gives ever roomier secure parameters. The levels of BGV are fixed, so its primes grow; BFV can take more of them.
    """
    # Where HEIR wants a prime that is too large, it writes 0.
    tried = first = tuple(prime.bit_length() - 1 if prime else MAX_PRIME_BITS for prime in chosen.q)
    tried = () if 0 in chosen.q else tried
    for extra in (2, 4, 8, 12, 16, 24, 32, 48, 64, 96, 128, 192, 256):
        if scheme == "bfv":
            total = sum(first) + extra
            count = -(-total // MAX_PRIME_BITS)
            bits = (-(-total // count),) * count
        else:
            bits = tuple(min(size + extra, MAX_PRIME_BITS) for size in first)
        if bits != tried and (larger := chosen.with_primes(bits, len(chosen.p))):
            yield larger
        tried = bits


def avoid_unwrapped_rotations(module: Module) -> None:
    """HEIR fills only the slots asked for, so a BGV or BFV rotation brings in zeros where it should wrap round.

    Without this attribute its Go repeats the values through the whole ring.
    """
    for block in module.containers():
        if "scheme.ckks" not in block.parent.attrs:
            block.parent.attrs = attributes.without(block.parent.attrs, "scheme.requested_slot_count")


def avoid_rounded_splats(module: Module, code: str) -> str:
    """heir-translate prints a repeated float with six decimals, so that 1e-7 becomes 0."""
    exact = {}
    for op in module.walk():
        if op.name == "memref.global" and types.is_float(type := module.resolve(op.props["type"])):
            constant = Op("arith.constant", (), [type], {"value": op.props.get("initial_value", "")})
            exact[attributes.symbol_name(op)] = constants.uniform_value(module, constant)

    def restore(match: re.Match[str]) -> str:
        return match[0] if exact.get(match[2]) in (None, float(match[3])) else f"{match[1]}{exact[match[2]]!r}"

    return re.sub(r"(?m)^(var (\w+) = slices\.Repeat\(\[\]float\d+\{)(-?\d+\.\d+)", restore, code)


def advice(stages: Stages, failure: StageFailure) -> str:
    """A way round a failure, if the source holds something on which HEIR is known to fail."""
    job = stages.job
    if failure.stalled:
        loop = "" if job.scheme == "ckks" else "give each loop on ciphertexts constant bounds, or "
        return f"{loop}raise --stage-time-limit"
    try:
        analysis = Context(parse(stages.source.text, stages.source.name), stages.options).analysis
        analysis.need("reads_secret", "secret")
    except HeirlogError:
        return ""
    on_floats = {types.is_float(value.type) for value in analysis.members("secret")}
    if job.scheme != "ckks" and True in on_floats:
        return "secret floats need --scheme ckks"
    if (job.scheme, job.backend) == ("ckks", "lattigo") and on_floats == {False}:
        return "on Lattigo, secret integers need --scheme bgv or bfv"
    names = {op.name for op in analysis.members("reads_secret")}
    return next((advice for name, advice in _UNSUPPORTED.items() if name in names), "")
