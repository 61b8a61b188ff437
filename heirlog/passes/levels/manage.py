"""`manage`: give a program with no levels its modreduces, level and scale matching, and annotations."""

from collections import Counter

from heirlog.analysis.state import BASE, RAISED, State, scale_kind
from heirlog.ir import types
from heirlog.ir.core import Op
from heirlog.ir.rewriter import Replacement, Rewriter
from heirlog.passes.context import Context
from heirlog.passes.levels.matching import Matcher
from heirlog.passes.levels.specialise import Specialiser
from heirlog.support.limits import MAX_DEPTH, MAX_UNROLLED_OPS

_LEVEL_OPS = {f"mgmt.{name}" for name in ("modreduce", "level_reduce", "level_reduce_min", "adjust_scale", "bootstrap")}
_PLAN = ("secret", "level_consuming_loop", "half_levels", "unmatched_operand", "encoded_operand")
_BOOTSTRAP = "let HEIR place bootstraps (heir-opt --secret-insert-mgmt-ckks, or heirlog compile) and optimise that"


def applies(context: Context) -> bool:
    """To a program with no levels; and where the user names the pass and no scheme, so that it can ask for one."""
    if context.analysis.scheme is None:
        return context.named
    return context.op_names.isdisjoint(_LEVEL_OPS) and not context.analysis.facts.declared


def run(context: Context) -> None:
    module, scheme = context.module, context.analysis.scheme
    if not applies(context):
        return
    if scheme is None:
        context.warn(None, "manage needs a scheme, so the program is left without levels", "give --scheme")
        return
    called = {function for _, function in context.analysis.rows("callee")}
    # Calls that still share a function can make a false cycle, round which levels would climb to the limit.
    context.analysis.need("secret", "unknown_level_use", *(() if called else _PLAN))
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
    one_level = scale_kind(scheme) == "constant" or (scheme == "bgv" and "backend.openfhe" in module.attributes())
    unrolled = _make_levels_static(context, specialiser, one_level)
    depth = _match(context, specialiser, scheme, one_level)

    written = Counter(op.name for op in module.walk())
    levels, modreduces = 0 if one_level else depth, written["mgmt.modreduce"]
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
    with context.rewrite() as rewriter:
        for op in context.analysis.facts.ops:
            if op.name == "mgmt.init":
                rewriter.replace(op, [], op.operands)


def _make_levels_static(context: Context, specialiser: Specialiser, one_level: bool) -> int:
    """Copy functions and unroll loops until each value has one level. Returns the number of loops unrolled."""
    unrolled = 0
    while True:
        with context.rewrite() as rewriter:
            specialiser.split(rewriter)
        context.analysis.need(*_PLAN)
        consuming = context.analysis.members("level_consuming_loop")
        if one_level or not consuming:
            return unrolled
        unrolled += _unroll(context, consuming)


def _unroll(context: Context, consuming: set[Op]) -> int:
    """Unroll those with known bounds. That may make the bounds of the loops inside them known."""
    from heirlog.passes.loops import forms as loops
    from heirlog.passes.loops.plaintexts import drop_idle_management

    module, before = context.module, context.analysis
    views = [loop for loop in loops.find_loops(before) if loop.op in consuming]
    room = MAX_UNROLLED_OPS

    def unroll(loop: loops.Loop) -> Replacement | None:
        nonlocal room
        trips = len((loop.counts or range(0))[: MAX_DEPTH + 1])
        room -= trips * loops.count_ops(loop.body)
        if trips > MAX_DEPTH or room < 0:
            cause = f"this loop uses up levels, and unrolled it passes {MAX_DEPTH} trips or {MAX_UNROLLED_OPS} ops"
            raise module.error(loop.op, cause, _BOOTSTRAP)
        return loops.unroll_fully(loop)

    with context.rewrite() as rewriter:
        count = loops.rewrite_loops(rewriter, views, unroll)
        if count and "mgmt.relinearize" in context.op_names:
            drop_idle_management(before, context.analysis, rewriter)
    if count:
        return count
    cause = f"each trip of this {views[0].op.name} uses up levels, and the number of trips is not known"
    raise module.error(views[0].op, cause, _BOOTSTRAP)


def _match(context: Context, specialiser: Specialiser, scheme: str, one_level: bool) -> int:
    """Bring each operand to the state that its user needs. Returns the multiplicative depth."""
    analysis = context.analysis
    used = analysis.mapping("half_levels")
    depth = (max(used.values(), default=0) + 1) // 2
    if depth > MAX_DEPTH:
        deepest = max(used, key=used.__getitem__)
        raise context.module.error(deepest.op, f"the multiplicative depth passes the limit of {MAX_DEPTH}", _BOOTSTRAP)

    def state(halves: int) -> State:
        return State(depth) if one_level else State(depth - halves // 2, RAISED if halves % 2 else BASE)

    states = {value: state(halves) for value, halves in used.items()}
    with context.rewrite(sources={value: states[value] for value, halves in used.items() if not halves}) as rewriter:
        matcher = Matcher(rewriter, scheme, states)
        for user, index, halves in () if one_level else analysis.rows("unmatched_operand"):
            matcher.match(user, index, state(halves))
        for user, index, _ in analysis.rows("encoded_operand"):
            matcher.encode(user, index)
        specialiser.merge(rewriter, lambda function: tuple(map(states.get, function.regions[0].args)))
        rewriter.commit()
        _set_scheme(rewriter, scheme)
    return depth


def _set_scheme(rewriter: Rewriter, scheme: str) -> None:
    if f"scheme.{scheme}" in rewriter.module.attributes():
        return
    body = rewriter.module.body
    holder = body.ops[0]
    if len(body.ops) > 1 or holder.name != "builtin.module":
        holder = Op("builtin.module")
        rewriter.enclose(body, holder)
    rewriter.modify(holder).attrs = {**holder.attrs, f"scheme.{scheme}": ""}
