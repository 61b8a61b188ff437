"""Making do with fewer rotation keys, by rotating in several steps."""

import math
from collections import defaultdict

from heirlog.analysis.rotation_keys import rotation_keys
from heirlog.ir import constants, types
from heirlog.ir.core import Block, Op, Value
from heirlog.ir.evaluator import KnownNumbers
from heirlog.passes.context import Context
from heirlog.passes.linear.setting import erase_unused_publics
from heirlog.solvers.key_basis import KeyBasis, Wanted

_MOST_SLOTS = 1 << 20


def exceeds_limit(context: Context) -> bool:
    if (limit := context.options.max_rotation_keys) is None:
        return False
    keys = rotation_keys(context.analysis)
    return len(keys.shifts) > limit or bool(keys.unlisted)


def compose(context: Context) -> int:
    """Gives how many rotations lost their own key. Kernels, and rotations whose shift varies, keep theirs."""
    module, limit, keys = context.module, context.options.max_rotation_keys or 0, rotation_keys(context.analysis)
    for op in keys.unlisted:
        raise module.error(op, "the shifts of this rotation are not known, so their keys cannot be limited")
    known = KnownNumbers.constants(module)
    groups: dict[tuple[Value, Block], dict[Op, int]] = defaultdict(dict)
    fixed: dict[int, Op] = {}
    for op, shifts in keys.by_op.items():
        shift = known.read(op.operands)[1]
        if op.name == "tensor_ext.rotate" and isinstance(shift, int) and 0 < _slots(op) <= _MOST_SLOTS:
            groups[op.operands[0], op.block][op] = shift
        else:
            fixed |= dict.fromkeys(shifts - {0}, op)
    modulus = math.lcm(*(_slots(op) for group in groups.values() for op in group))
    runs = context.executions.blocks
    wanted = [
        Wanted([k % _slots(op) for op, k in group.items()], float(runs[block])) for (_, block), group in groups.items()
    ]
    basis = KeyBasis(wanted, modulus, sorted(fixed), limit) if modulus <= _MOST_SLOTS else None
    if not basis or len(fixed) > limit or not basis.complete:
        blamed = next(iter(fixed.values() or keys.by_op))
        cause = f"this {blamed.name} and the others cannot be made to need only {limit} rotation keys"
        raise module.error(
            blamed, cause, f"give --max-rotation-keys {max(len(fixed), limit) + (len(fixed) <= limit)} or more"
        )
    secret = context.analysis.members("secret")
    with context.rewrite() as rewriter:
        for (source, block), group in groups.items():
            first, made = next(op for op in block.ops if op in group), {0: source}
            for op, shift in sorted(group.items(), key=lambda item: item[1] % _slots(item[0])):
                for start, key in basis.route(list(made), shift % _slots(op)):
                    index = rewriter.insert_before(first, constants.constant(key, "index", op.offset))
                    step = Op("tensor_ext.rotate", [made[start], *index.results], [source.type])
                    made[(start + key) % modulus] = rewriter.insert_before(first, step, op).results[0]
                rewriter.replace(op, [], [made[shift % _slots(op)]])
            erase_unused_publics(rewriter, group, secret)
    return sum(shift % _slots(op) not in (0, *basis.keys) for group in groups.values() for op, shift in group.items())


def _slots(rotation: Op) -> int:
    return (0, *types.shape(rotation.operands[0].type))[-1] or 0
