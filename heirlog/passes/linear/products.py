"""Products of several factors at the least depth, and rotations that two factors share."""

import heapq
from collections import Counter
from contextlib import suppress

from heirlog.ir.core import Op, Value
from heirlog.ir.faults import FAULTS
from heirlog.ir.rewriter import Rewriter
from heirlog.passes.linear.reading import Publics, Unreadable
from heirlog.passes.linear.setting import Setting, erase_unused_publics
from heirlog.passes.linear.synthesis import SMALL_WHOLE
from heirlog.passes.linear.weights import SMALLEST_FOLDED, Weight, Weights
from heirlog.passes.linear.writing import Writer

_PRODUCTS = ("arith.mulf", "arith.muli")


def regroup(setting: Setting, rewriter: Rewriter) -> int:
    """Gives how many products were regrouped."""
    analysis = setting.context.analysis
    inner: set[Value] = analysis.members("inner_product")
    weighted: set[Value] = analysis.members("weighted_later") if inner else set()
    count = 0
    for op, role in analysis.rows("ciphertext_op"):
        is_root = role.startswith("mul") and op.name in _PRODUCTS and op.results[0] not in inner
        if is_root and not inner.isdisjoint(op.operands) and setting.can_hold(op.results[0].type):
            with suppress(Unreadable, *FAULTS):
                count += _regroup(setting, rewriter, op, inner, op.results[0] in weighted)
    return count


def _regroup(setting: Setting, rewriter: Rewriter, root: Op, inner: set[Value], weighted_later: bool) -> bool:
    ops, factors = [root], list[Value]()
    for op in ops:
        ops += [value.op for value in op.operands if value in inner and value.op.name == root.name]
        factors += [value for value in op.operands if value not in inner or value.op.name != root.name]
    weights, result = Weights(root.results[0].type), root.results[0]
    publics, weight = Publics(setting.context.module, weights, setting.known), weights.one
    secrets = [value for value in factors if value in setting.secret]
    for value in factors:
        weight = weight if value in setting.secret else weights.mul(weight, publics.weight(value))
    if len(secrets) < 2:  # a linear map
        return False
    if 0 < weight.size < SMALLEST_FOLDED:
        return False
    writer = Writer(weights, {}, False, root.offset)
    # A whole factor costs no level once it is last, and any other none if the map that follows takes it in.
    free = weight.whole is not None and abs(weight.whole) <= SMALL_WHOLE
    level, early = _balanced(
        writer, {value: setting.level(value) for value in secrets}, secrets, None if free else weight
    )
    gain = level > setting.level(result)
    if not free and weighted_later and setting.level_price(result):
        other = Writer(weights, {}, False, root.offset)
        if (late := _balanced(other, {value: setting.level(value) for value in secrets}, secrets, None))[0] > level:
            writer, early, free, gain = other, late[1], True, True
            setting.context.traded_time_for_levels = True
    if not gain and len(factors) - len(secrets) < 2:
        return False
    if free and weight is not weights.one:
        early = writer.arithmetic("mul", early, writer.weight(weight))
    early.name = result.name
    rewriter.replace(root, writer.ops, [early])
    for op in ops[1:]:
        rewriter.erase(op)
    erase_unused_publics(rewriter, ops, setting.secret)
    return True


def _balanced(
    writer: Writer, levels: dict[Value, int], factors: list[Value], weight: Weight | None
) -> tuple[int, Value]:
    """Multiply the two highest factors until one is left. Gives its level too."""
    order = {value: number for number, value in enumerate(levels)}
    heap = sorted((-levels[value], order[value]) for value in factors)
    values = list(levels)
    made: dict[tuple[int, int], int] = {}
    if weight:
        values.append(writer.weight(weight))
        heapq.heappush(heap, (heap[0][0] - 1, len(values) - 1))
    while len(heap) > 1:
        (_, first), (lowness, second) = heapq.heappop(heap), heapq.heappop(heap)
        if (first, second) not in made:
            values.append(writer.arithmetic("mul", values[second], values[first]))
            made[first, second] = len(values) - 1
        heapq.heappush(heap, (lowness + 1, made[first, second]))
    return -heap[0][0], values[heap[0][1]]


def sink_rotations(setting: Setting, rewriter: Rewriter) -> int:
    """Rotate a product once, in place of both its factors. Gives how many rotations were saved."""
    context = setting.context
    ops = context.analysis.facts.ops
    users: dict[Value, list[Op]] = {}
    for op in ops:
        for value in op.operands:
            users.setdefault(value, []).append(op)

    def shift(product: Op) -> int | None:
        turns = [value.op for value in product.operands]
        if not all(
            op.name == "tensor_ext.rotate" and op.block is product.block and users[op.results[0]] == [product]
            for op in turns
        ):
            return None
        # Next to other rotations of its source, a hoisted one costs less than the product's own would.
        others = (user for op in turns for user in users[op.operands[0]] if user not in turns)
        if context.emission.fuses and any(user.name == "tensor_ext.rotate" for user in others):
            return None
        first, second = setting.known.read([op.operands[1] for op in turns])
        return first if isinstance(first, int) and first == second else None

    products = [op for op, role in context.analysis.rows("ciphertext_op") if role == "mul" and op.name in _PRODUCTS]
    shifts = {op: found for op in products if (found := shift(op)) is not None}
    alike, count = Counter((op.block, found) for op, found in shifts.items()), 0
    for product, found in shifts.items():
        last, turns = product, [value.op for value in product.operands]
        readers = users.get(product.results[0], [])
        if [reader.name for reader in readers] == ["mgmt.relinearize"] and readers[0].block is product.block:
            last = readers[0]
        elif "mgmt.relinearize" in context.op_names:
            continue
        # A term of a sum could have shared its relinearization, which a rotation forces at once.
        summed = any(reader.name[:-1] in ("arith.add", "arith.sub") for reader in users.get(last.results[0], []))
        if summed and alike[product.block, found] < 2:
            continue
        for index, turn in enumerate(turns):
            rewriter.set_operand(product, index, turn.operands[0])
            rewriter.erase(turn)
        rotation = Op("tensor_ext.rotate", [last.results[0], turns[0].operands[1]], [last.results[0].type])
        rewriter.replace_uses(last.results[0], rewriter.insert_after(last, rotation).results[0])
        count += 1
    return count
