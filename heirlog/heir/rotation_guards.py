"""Keeping HEIR's canonicalizer from regrouping rotations that were planned.

It would change their keys, can add rotations, and leaves the new ops without levels. Its patterns can be switched off,
except inside `populate-scale`. For that pass, a relinearization that does nothing hides the rotations from them.
"""

import re
from collections import Counter

from heirlog.heir.tools import Pipeline
from heirlog.ir import annotations, constants, types
from heirlog.ir.core import Module, Op
from heirlog.ir.rewriter import Rewriter

GUARD = "heirlog.guard"
_ROTATE = "tensor_ext.rotate"
_ARITHMETIC = {
    f"arith.{name.lower()}{kind.lower()}": f"Arith_{name}{kind}Op" for name in ("Add", "Sub", "Mul") for kind in "IF"
}
_THROUGH_ARITHMETIC = (
    *("FactorParallelRotationsThroughOp", "MergeRotationsSandwichingOp"),
    *("MergeEquivalentRotationsEarlierLHS", "MergeEquivalentRotationsEarlierRHS"),
)


def without_regrouping(passes: Pipeline) -> Pipeline:
    through = (f"{pattern}_{op}" for pattern in _THROUGH_ARITHMETIC for op in _ARITHMETIC.values())
    opening = f"canonicalize{{disable-patterns={','.join(['CombineSequentialRotates', *through])} "
    call = re.compile(r"\bcanonicalize(\{|$)")
    return Pipeline(tuple(call.sub(lambda found: opening + "}" * (not found[1]), text) for text in passes.passes))


def guarded(module: Module) -> Module:
    """A copy with the guards that it needs, or the module itself if it needs none."""
    if not _exposed(module):
        return module
    rewriter = Rewriter(module := module.clone())
    for rotation in _exposed(module):
        marks = {GUARD: "", **{key: text for key, text in rotation.attrs.items() if key == annotations.KEY}}
        if annotations.KEY in marks:
            guard = Op("mgmt.relinearize", rotation.results, [rotation.results[0].type], attrs=marks)
            rewriter.replace_uses(rotation.results[0], rewriter.insert_after(rotation, guard).results[0])
        else:  # a public one, which may be regrouped but must then be looked at
            rewriter.modify(rotation).attrs = {**rotation.attrs, **marks}
    rewriter.commit()
    return module


def _exposed(module: Module) -> dict[Op, None]:
    """The inner rotations of the forms that the patterns match."""
    ops = list(module.walk())
    uses = Counter(value for op in ops for value in op.operands)

    def rotated(op: Op) -> list[Op]:
        return [value.op for value in op.operands if value.op.name == _ROTATE] if op.name in _ARITHMETIC else []

    found: list[Op] = []
    for op in ops:
        inner = op.operands[0].op if op.name == _ROTATE else op
        if inner is not op and inner.name == _ROTATE:
            found.append(inner)
        elif (inner is not op and (len(turns := rotated(inner)) == 2 or uses[op.operands[0]] == 1)) or (
            len(turns := rotated(op)) == 2
            and len({constants.uniform_value(module, t.operands[1].op) for t in turns}) == 1
        ):
            found += turns
    return dict.fromkeys(found)


def unguarded(module: Module) -> Module:
    """A rotation by a whole turn goes too, since HEIR cannot lower one of a cleartext."""
    rewriter = Rewriter(module)
    for op in module.walk():
        shift = constants.uniform_value(module, op.operands[1].op) if op.name == _ROTATE else None
        whole_turn = isinstance(shift, int) and not shift % (types.shape(op.operands[0].type)[-1] or 1 << 64)
        if whole_turn or (op.name == "mgmt.relinearize" and GUARD in op.attrs):
            rewriter.replace(op, [], op.operands[:1])
    rewriter.commit()
    return module
