"""Tidying up after trips are copied out of a loop.

In a copy the counter may be a constant, which decides the branches on it.
A carried value that starts public is a ciphertext throughout the loop, but a plaintext in the copy of the first trip.
So are the values computed from it alone, and its products with a ciphertext have degree 1.
"""

from collections.abc import Callable, Sequence

from heirlog.ir import annotations
from heirlog.ir.affine import parse_affine
from heirlog.ir.core import Block, Op, Value
from heirlog.passes.context import Context
from heirlog.passes.loops.forms import Loop, Replacement, rewrite_loops

RELATIONS = ("receives_public", "secret")
_BRANCHES = ("scf.if", "affine.if")


def rewrite_trips(context: Context, loops: Sequence[Loop], rewrite: Callable[[Loop], Replacement | None]) -> int:
    """`rewrite_loops` for a rewrite that copies trips. It also tidies the copies, and calls `changed`."""
    if not loops:
        return 0
    analysis = context.analysis
    analysis.need(*RELATIONS)
    exposes = bool(analysis.numbered("receives_public"))
    public = set(analysis.facts.values) - analysis.members("secret") if exposes else set()
    was_sound = exposes and context.named and "place" not in (context.options.passes or ()) and _is_sound(context)
    count = rewrite_loops(context.module, loops, rewrite)
    if count:
        context.changed()
        _fold_branches(context, set(analysis.facts.ops))
    if count and exposes and any(op.name.startswith("mgmt.") or op.attrs for op in context.module.walk()):
        _correct(context, public)
    if count and was_sound and not _is_sound(context):
        from heirlog.passes.place import placement as place

        place.apply(context, place.solve(context))
        context.summary.append("a copied trip changed the degree of a product, so relinearizations were placed anew")
    return count


def _is_sound(context: Context) -> bool:
    from heirlog.validate.checks import check

    return check(context.analysis, context.options, prove=False).status != "violated"


def _fold_branches(context: Context, old: set[Op]) -> None:
    """Replace each new branch on constants by the region that runs, and drop new constants that nothing uses."""
    module = context.module
    if not any(op.name in _BRANCHES and op not in old for op in module.walk()):
        return
    integers = context.analysis.mapping("folded_integer")
    mapping: dict[Value, Value] = {}

    def holds(op: Op) -> bool | None:
        if op.name not in _BRANCHES or op in old or any(value not in integers for value in op.operands):
            return None
        inputs = [integers[value] for value in op.operands]
        if op.name == "scf.if":
            return bool(inputs[0])
        try:
            return parse_affine(module.resolve(op.props["condition"])).contains(inputs)
        except ZeroDivisionError:
            return None

    def folded(block: Block) -> list[Op]:
        ops = []
        for op in block.ops:
            taken = holds(op)
            op.operands = [mapping.get(value, value) for value in op.operands]
            if taken is None:
                for region in op.regions:
                    region.set_ops(folded(region))
                ops.append(op)
            elif inner := folded(op.regions[not taken]):
                mapping.update(zip(op.results, inner.pop().operands, strict=True))
                ops += inner
        return ops

    folded(module.body)
    used: set[Value] = set()
    dead = set()
    for op in reversed(list(module.walk())):
        if op not in old and op.results and all(value in integers and value not in used for value in op.results):
            dead.add(op)
        else:
            used.update(op.operands)
    for block in {op.block for op in dead}:
        block.ops = [op for op in block.ops if op not in dead]
    context.changed()


def _correct(context: Context, always_public: set[Value]) -> None:
    """Drop the management of new plaintexts, give them to ciphertext ops through `mgmt.init`, and restate degrees."""
    analysis = context.analysis
    declared = analysis.facts.declared
    analysis.need("manages_public", *["degree", "meets_ciphertext"] * bool(declared))
    idle = {op for op in analysis.members("manages_public") if op.results[0] not in always_public}
    degree = analysis.mapping("degree") if declared else {}
    lost = {
        value: mgmt._replace(dimension=2)
        for value, mgmt in declared.items()
        if value not in degree and value not in always_public and value.op.name not in ("mgmt.init", "func.func")
    }
    restated = {
        value: mgmt._replace(dimension=degree[value] + 1)
        for value, mgmt in declared.items()
        if degree.get(value, mgmt.dimension - 1) != mgmt.dimension - 1
    }
    if not (idle or lost or restated):
        return
    for op in {value.op for value in restated}:
        annotations.annotate(op, {value: restated.get(value, mgmt) for value, mgmt in annotations.declared(op)})
    for op in {value.op for value in lost}:
        _erase(op, lost)

    plaintexts = set(analysis.rows("meets_ciphertext")) if lost else set()
    cleartext = {value.op for value in lost if not value.op.regions}
    source: dict[Value, Value] = {}
    for op in analysis.facts.ops:
        if op in idle:
            source[op.results[0]] = source.get(op.operands[0], op.operands[0])
    for block in analysis.facts.blocks:
        ops = []
        for op in block.ops:
            for index, value in enumerate(op.operands):
                op.operands[index] = plain = source.get(value, value)
                if value in lost or op in cleartext:
                    op.operands[index] = _without_init(plain)
                if value in lost and (op, index) in plaintexts:
                    attrs = annotations.written({}, lost[value])
                    ops.append(Op("mgmt.init", [op.operands[index]], [value.type], attrs=attrs, offset=op.offset))
                    op.operands[index] = ops[-1].results[0]
            if op not in idle:
                ops.append(op)
        block.set_ops(ops)
    context.changed()


def _without_init(value: Value) -> Value:
    """HEIR's scale analysis crashes on a `mgmt.init` that feeds anything but a ciphertext op."""
    return value.op.operands[0] if value.op.name == "mgmt.init" else value


def _erase(op: Op, lost: dict[Value, annotations.Mgmt]) -> None:
    """Remove the annotations of these values. One that other results share stays."""
    if all(value in lost for value in op.results):
        op.attrs = annotations.written(op.attrs, None)
    carried = op.regions[0].args[op.name.endswith(".for") :] if op.regions else []
    sides: dict[annotations.Side, list[Value]] = {"arg": carried, "res": op.results}
    for side, values in sides.items():
        slots = annotations.slots(op, side)
        for index, value in enumerate(values, len(slots) - len(values)):
            if value in lost:
                slots[index] = annotations.written(slots[index], None)
        annotations.set_slots(op, side, slots)
