"""The faults of heir-opt and heir-translate that `compile` steps round. docs/heir.md describes each."""

import re
from collections.abc import Iterator

from heirlog.heir.stages import Stages
from heirlog.heir.tools import Pipeline, StageFailure
from heirlog.ir import annotations, arrays, attributes, constants, types
from heirlog.ir.core import LOOP_OPS, Module, Op, Value
from heirlog.ir.generics import generic_on
from heirlog.ir.rewriter import Replacement, Rewriter
from heirlog.passes.context import Context
from heirlog.passes.loops import forms as loops
from heirlog.passes.packing.cleartext import Builder, tensor_type
from heirlog.passes.registry import PASSES
from heirlog.support.limits import MAX_UNROLLED_OPS
from heirlog.targets.parameters import SchemeParameters
from heirlog.targets.primes import MAX_PRIME_BITS

# What HEIR folds once there are annotations loses them, and its noise analysis crashes on slices left unfolded.
FOLDS_AFTER_UNROLLING = (
    *("canonicalize", "func.func(forward-insert-slice-to-extract-slice)", "apply-folders", "fold-constant-tensors"),
    *("canonicalize", "cse"),
)
_MOST_UNROLLED_FOR_CPP = 4000
"""heir-opt's folds and the C++ compiler take minutes on ten times as many ops."""


def avoid_unsigned_loops(module: Module) -> None:
    """HEIR reads the bounds of every loop as signed, so an unsigned one counts in indices."""
    rewriter = Rewriter(module)
    for loop in [op for op in module.walk() if op.name == "scf.for" and "unsignedCmp" in op.props]:
        body = loop.regions[0]
        rewriter.modify(loop).props = attributes.without(loop.props, "unsignedCmp")
        if (type := body.args[0].type) != "index":
            for index, bound in enumerate(loop.operands[:3]):
                wide = rewriter.insert_before(loop, Op("arith.index_castui", [bound], ["index"]))
                rewriter.set_operand(loop, index, wide.results[0])
            counter, body.args[0] = body.args[0], Value("index", body)
            narrow = rewriter.insert_before(body.ops[0], Op("arith.index_cast", body.args[:1], [type]))
            rewriter.replace_uses(counter, narrow.results[0])
    rewriter.commit()


def avoid_cleartext_rotations(context: Context) -> None:
    """HEIR folds that of a matrix along the wrong axis. Each becomes a slice of the tensor beside itself."""
    secret = context.analysis.members("secret")
    rotations = [op for op in context.module.walk() if op.name == "tensor_ext.rotate" and op.results[0] not in secret]
    with context.rewrite(annotated=False) as rewriter:
        for op in rotations:
            (tensor, shift), out = op.operands, Builder([], {}, op.offset)
            *rows, width = shape = arrays.sized(tensor.type)
            twice = out.op("tensor.empty", [], tensor_type([*rows, 2 * width], types.element(tensor.type)))
            for start in (0, width):
                twice = out.with_part(twice, [*[0] * len(rows), start], tensor)
            shift = shift if shift.type == "index" else out.op("arith.index_cast", [shift], "index")
            turn = out.index(width)
            positive = out.arithmetic("add", out.op("arith.remsi", [shift, turn], "index"), turn)
            first = out.op("arith.remsi", [positive, turn], "index")
            turned = out.part(twice, [*[0] * len(rows), first], shape)
            rewriter.replace(op, [*out.constants.values(), *out.ops], [turned])


def avoid_second_placement(passes: Pipeline) -> Pipeline:
    """With unrolled kernels, HEIR places relinearizations again, and undoes ours."""
    return passes.without("optimize-relinearization")


def avoid_folds_that_lose_annotations(passes: Pipeline, base_level: int) -> Pipeline:
    """Once scales are assigned HEIR folds ops, such as `a + -b`, and annotates no new one.

    Its scale analysis also crashes on a branch that it can tell is never taken. So it is made to fold first.
    """
    return Pipeline(("canonicalize", "cse", f"annotate-mgmt{{base-level={base_level}}}", *passes.passes))


def avoid_endless_noise_analysis(context: Context, backend: str, analysed: bool) -> int:
    """HEIR's BGV and BFV noise analysis does not end on a loop that accumulates. Gives the loops unrolled.

    Unless the program is to be `analysed` so, a loop that is too long stays: heirlog's own bounds go round it.
    """
    room, total = MAX_UNROLLED_OPS if analysed or backend == "lattigo" else _MOST_UNROLLED_FOR_CPP, 0

    def unroll(loop: loops.Loop) -> Replacement | None:
        nonlocal room
        size = len((loop.counts or range(0))[: room + 1]) * max(1, loop.size)
        if size > room:
            return None
        room -= size
        return loops.unroll_fully(loop)

    with context.rewrite() as rewriter:
        while count := loops.rewrite_loops(rewriter, _ciphertext_loops(context), unroll):
            total += count
    for loop in _ciphertext_loops(context) if backend == "lattigo" else ():
        if loop.op in context.executions.assumed_loops:
            cause = "the noise of this loop has no bound, since its number of trips is not known"
            raise context.module.error(loop.op, cause, "give it constant bounds")
        if analysed:
            cause = "HEIR's noise analysis does not end on a loop on ciphertexts, and this one cannot be unrolled"
            help = f"give it at most {MAX_UNROLLED_OPS} ops in all, or let heirlog choose the parameters and write Go"
            raise context.module.error(loop.op, cause, help)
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


def avoid_public_loop_inits(context: Context) -> None:
    """HEIR lowers only loops whose ciphertexts are ciphertexts from the first trip on."""
    PASSES["peel"].run(context)


def avoid_shared_loop_inits(context: Context) -> None:
    """HEIR confuses a loop's init with other uses of that value in the loop. Adding 0 makes it a value of its own."""
    if context.op_names.isdisjoint(LOOP_OPS):
        return
    secret = context.analysis.members("secret")
    with context.rewrite() as rewriter:
        for loop in [op for op in context.analysis.facts.ops if op.name in ("scf.for", "affine.for")]:
            inside = {value for op in loop.regions[0].walk() for value in op.operands}
            latest: dict[Value, Value] = {}
            for index, init in enumerate(loop.operands):
                if init in secret and not types.is_secret(init.type) and (init in inside or init in latest):
                    rewriter.set_operand(loop, index, _plus_zero(rewriter, loop, latest.get(init, init)))
                latest[init] = loop.operands[index]


def avoid_cancelling_terms(context: Context) -> None:
    """HEIR folds `x + plaintext - x` on integers, and then misses a ciphertext. Adding 0 in between hides the form."""
    with context.rewrite() as rewriter:
        for op in [op for op in context.module.walk() if op.name == "arith.subi"]:
            total, term = op.operands
            terms = total.op.operands if total.op.name == "arith.addi" else []
            if term in terms and any(value.op.name == "mgmt.init" for value in terms):
                rewriter.set_operand(op, 0, _plus_zero(rewriter, op, total))


def _plus_zero(rewriter: Rewriter, user: Op, value: Value) -> Value:
    zero = rewriter.insert_before(user, constants.constant(0, value.type, user.offset))
    mark = rewriter.insert_before(user, Op("mgmt.init", zero.results, [value.type]))
    name = "arith.addf" if types.is_float(value.type) else "arith.addi"
    return rewriter.insert_before(user, Op(name, [value, *mark.results], [value.type])).results[0]


def avoid_public_results(context: Context) -> None:
    """HEIR gives no level to a result that is public. It becomes `x + 0 + result - x`, which HEIR cannot fold."""
    with context.rewrite() as rewriter:
        for function in context.module.functions():
            body = function.regions[0]
            for index, result in enumerate(body.ops[-1].operands if body.ops else ()):
                public = _public_content(result)
                secret = next((value for value in body.args if value.type == result.type), None)
                if public is None or secret is None:
                    continue
                generic = generic_on(secret)
                inner, type = generic.regions[0], public.type
                suffix = "f" if types.is_float(type) else "i"
                zero = rewriter.insert_before(body.ops[-1], constants.constant(0, type, function.offset))
                ops, total = list[Op](), inner.args[0]
                for term in (zero.results[0], public):
                    ops.append(Op("mgmt.init", [term], [type]))
                    ops.append(Op(f"arith.add{suffix}", [total, *ops[-1].results], [type]))
                    total = ops[-1].results[0]
                ops.append(Op(f"arith.sub{suffix}", [total, inner.args[0]], [type]))
                inner.set_ops([*ops, Op("secret.yield", ops[-1].results)])
                rewriter.set_operand(body.ops[-1], index, rewriter.insert_before(body.ops[-1], generic).results[0])
                rewriter.erase_if_unused([result.op])


def _public_content(secret: Value) -> Value | None:
    """The public value of its own block that a `!secret.secret` holds, if that is all that it holds."""
    op = secret.op
    if op.name == "secret.generic" and secret.owner is op:
        op = op.regions[0].ops[-1].operands[op.results.index(secret)].op
    if op.name in ("secret.conceal", "mgmt.init") and op.operands[0].block is secret.block:
        return op.operands[0]
    return None


def without_repeated_yields(module: Module) -> Module:
    """HEIR cannot lower a `secret.generic` that yields one value twice. Gives a copy."""
    rewriter = Rewriter(module := module.clone())
    for generic in [op for op in module.walk() if op.name == "secret.generic"]:
        end, slots = generic.regions[0].ops[-1], annotations.slots(generic, "res")
        firsts = [end.operands.index(value) for value in end.operands]
        if len(kept := sorted(set(firsts))) < len(firsts):
            for result, first in zip(generic.results, firsts, strict=True):
                rewriter.replace_uses(result, generic.results[first])
            rewriter.modify(end).operands = [end.operands[index] for index in kept]
            rewriter.modify(generic).results = [generic.results[index] for index in kept]
            annotations.set_slots(generic, "res", [slots[index] for index in kept])
    rewriter.commit()
    return module


def refuse_while_loops(module: Module) -> None:
    """HEIR has no lowering of one on ciphertexts, and crashes."""
    for op in module.walk():
        if op.name == "scf.while" and any(annotations.declared(op)):
            cause = "HEIR cannot lower an scf.while that carries a ciphertext"
            raise module.error(op, cause, "write it as a counted loop, scf.for")


def advice(stages: Stages, failure: StageFailure) -> str:
    """A way round a failure of HEIR's tools, if one is known."""
    if failure.stalled:
        analysed = stages.job.scheme != "ckks" and not stages.job.emits_cpp
        return f"{'give each loop on ciphertexts constant bounds, or ' * analysed}raise --stage-time-limit"
    if "static rotation indices" in failure.cause:
        return "each rotation needs a key, so its shift must follow from constants and loops with constant bounds"
    if found := re.search(r"unable to find printer for op\n.*translate op (\S+)", failure.cause):
        return f"heir-translate cannot write a {found[1]} on cleartext: compute it before the call, as an argument"
    return ""
