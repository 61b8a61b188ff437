"""`manage`: give a program with no levels its modreduces, level and scale matching, and annotations."""

from collections import Counter
from collections.abc import Mapping

from heirlog.ir import types
from heirlog.ir.core import Module, Op, Value
from heirlog.passes.context import Context
from heirlog.passes.levels.matching import Matcher
from heirlog.passes.levels.specialise import Specialiser
from heirlog.support.limits import MAX_DEPTH, MAX_UNROLLED_OPS

_LEVEL_OPS = {f"mgmt.{name}" for name in ("modreduce", "level_reduce", "level_reduce_min", "adjust_scale", "bootstrap")}
_PLAN = ("level_consuming_loop", "stage", "degree", "unmatched_operand", "encoded_operand")
_BOOTSTRAP = "let HEIR place bootstraps (heir-opt --secret-insert-mgmt-ckks, or heirlog compile) and optimise that"


def run(context: Context) -> None:
    module = context.module
    scheme = context.options.scheme_of(module)
    if scheme is None:
        if context.named:
            context.warn(None, "manage needs a scheme, so the program is left without levels", "give --scheme")
        return
    if any(op.name in _LEVEL_OPS for op in module.walk()) or context.analysis.facts.declared:
        return
    called = {function for _, function in context.analysis.rows("callee")}
    # Calls that still share a function can make a false cycle, round which stages would climb to the limit.
    context.analysis.need("secret", "unknown_level_use", *_PLAN * (not called))
    secret = context.analysis.members("secret")
    if not secret:
        return
    specialiser = Specialiser(
        module, [op for op in module.functions() if op in called and not secret.isdisjoint(op.regions[0].args)]
    )
    if _refused(context, specialiser):
        return

    floats = (op for op in module.walk() for value in op.operands if value in secret and types.is_float(value.type))
    if scheme != "ckks" and (user := next(floats, None)):
        context.warn(user, f"{scheme.upper()} cannot encrypt the floats that this {user.name} takes", "use CKKS")
    _drop_plaintext_marks(context)
    # OpenFHE switches BGV moduli by itself, and HEIR's lowering to it takes no level matching.
    one_level = scheme == "bfv" or (scheme == "bgv" and "backend.openfhe" in module.attributes())
    unrolled = _make_levels_static(context, specialiser, one_level)
    stages = context.analysis.mapping("stage")
    matcher = _match(context, None if one_level else scheme, stages)
    specialiser.merge(lambda op: tuple(v in stages if one_level else stages.get(v) for v in op.regions[0].args))
    _set_scheme(module, scheme)
    context.changed()

    written = Counter(op.name for op in module.walk())
    levels, modreduces = 0 if one_level else matcher.depth, written["mgmt.modreduce"]
    context.sections["manage"] = {"scheme": scheme, "levels": levels, "modreduces": modreduces, "unrolled": unrolled}
    loops = f", loops unrolled: {unrolled}" if unrolled else ""
    context.summary.append(f"manage: {scheme}, levels used: {levels}, modreduces inserted: {modreduces}{loops}")


def _refused(context: Context, specialiser: Specialiser) -> bool:
    """Whether some op uses an unknown number of levels. That is an error if the user asked for this pass."""
    if unknown := context.analysis.rows("unknown_level_use"):
        op = unknown[0][0]
        cause = f"the levels that {op.name} uses on a secret are not known"
        help = _remedy(context, op)
    elif op := specialiser.recursive_call():
        cause, help = "the levels that a recursive call uses are not known", "write the recursion as a loop"
    else:
        return False
    if context.named:
        raise context.module.error(op, cause, help)
    context.warn(op, f"{cause}, so the program is left without levels", help)
    return True


def _remedy(context: Context, op: Op) -> str:
    if op in context.analysis.members("secret_control"):
        return "HEIR's --convert-to-data-oblivious removes control flow on secrets, and heirlog compile runs it"
    if op.name == "polynomial.eval":
        return "run the pass lower-poly first"
    if op.name == "arith.select" and op.operands[0] not in context.analysis.members("secret"):
        return "choose with scf.if, or multiply by a public mask"
    if op.name == "arith.divf" and op.operands[1] not in context.analysis.members("secret"):
        return "multiply by the reciprocal"
    on_floats = op.name.startswith(("math", "arith.")) and any(types.is_float(value.type) for value in op.operands)
    if on_floats and "approximate" not in (context.options.passes or ()):
        return "lower it first, with the passes approximate and lower-poly or through heirlog compile"
    return "write it with sums and products, or let HEIR lower it through heirlog compile"


def _drop_plaintext_marks(context: Context) -> None:
    """An `mgmt.init` with no level may serve users at several, so each user gets a new one."""
    sources: dict[Value, Value] = {}
    for op in context.module.walk():
        if op.name == "mgmt.init":
            sources[op.results[0]] = sources.get(op.operands[0], op.operands[0])
    if sources:
        context.module.body.substitute(sources)
        for block in {value.block for value in sources}:
            block.set_ops([op for op in block.ops if op.name != "mgmt.init"])
        context.changed()


def _make_levels_static(context: Context, specialiser: Specialiser, one_level: bool) -> int:
    """Copy functions and unroll loops until each value has one level. Returns the number of loops unrolled."""
    unrolled = 0
    while True:
        if specialiser.split():
            context.changed()
        context.analysis.need(*_PLAN)
        consuming = context.analysis.members("level_consuming_loop")
        if one_level or not consuming:
            return unrolled
        unrolled += _unroll(context, consuming)
        context.changed()


def _unroll(context: Context, consuming: set[Op]) -> int:
    """Unroll those with known bounds. That may make the bounds of the loops inside them known."""
    from heirlog.passes.loops import forms as loops

    module = context.module
    views = [loop for loop in loops.find_loops(context.analysis) if loop.op in consuming]
    room = MAX_UNROLLED_OPS

    def unroll(loop: loops.Loop) -> loops.Replacement | None:
        nonlocal room
        trips = len((loop.counts or range(0))[: MAX_DEPTH + 1])
        room -= trips * loops.count_ops(loop.body)
        if trips > MAX_DEPTH or room < 0:
            cause = f"this loop uses up levels, and unrolled it passes {MAX_DEPTH} trips or {MAX_UNROLLED_OPS} ops"
            raise module.error(loop.op, cause, _BOOTSTRAP)
        return loops.unroll_fully(loop)

    if count := loops.rewrite_loops(module, views, unroll):
        return count
    cause = f"each trip of this {views[0].op.name} uses up levels, and the number of trips is not known"
    raise module.error(views[0].op, cause, _BOOTSTRAP)


def _match(context: Context, scheme: str | None, stages: Mapping[Value, int]) -> Matcher:
    analysis = context.analysis
    matcher = Matcher(context.module, scheme, stages, analysis.mapping("degree"))
    if matcher.depth > MAX_DEPTH:
        deepest = max(stages, key=stages.__getitem__)
        raise context.module.error(deepest.op, f"the multiplicative depth passes the limit of {MAX_DEPTH}", _BOOTSTRAP)
    if scheme:
        for user, index, stage in analysis.rows("unmatched_operand"):
            matcher.match(user, index, stage)
    for user, index, stage in analysis.rows("encoded_operand"):
        matcher.encode(user, index, stage)
    matcher.finish()
    return matcher


def _set_scheme(module: Module, scheme: str) -> None:
    if f"scheme.{scheme}" in module.attributes():
        return
    if [op.name for op in module.body.ops] != ["builtin.module"]:
        wrapper = Op("builtin.module")
        wrapper.add_region().set_ops(module.body.ops)
        module.body.set_ops([wrapper])
    module.body.ops[0].attrs = {**module.body.ops[0].attrs, f"scheme.{scheme}": ""}
