"""Keeping values apart that heir-translate would put in one C++ variable.

Its `tensor.insert` writes into the operand. A value that a loop yields takes the carried variable at once, while that
may still be read. A branch that gives a tensor keeps only what its first side yields.
"""

from collections import defaultdict

from heirlog.ir import attributes, constants, types
from heirlog.ir.core import Op, Value
from heirlog.ir.rewriter import Rewriter

_WRITABLE = ("scf.for", "arith.constant", "tensor.empty", "tensor.splat", "tensor.insert", "tensor.insert_slice")


def avoid_shared_storage(rewriter: Rewriter) -> None:
    module = rewriter.module
    # From the inside out, so that a branch is moved once those in it are done.
    for branch in [op for op in reversed(list(module.walk())) if op.name == "scf.if"]:
        if any(types.is_shaped(value.type) for value in branch.results):
            _as_loops(rewriter, branch)
    rewriter.commit()
    for function in module.functions():
        _Copier(rewriter, function).run()
    rewriter.commit()


def _as_loops(rewriter: Rewriter, branch: Op) -> None:
    """Each side becomes a loop of one trip or none. A second side that only yields is what the first starts from."""
    ops: list[Op] = []

    def add(op: Op) -> Value:
        ops.append(op)
        return op.results[0]

    zero, one = (add(constants.constant(number, "index", branch.offset)) for number in (0, 1))
    kinds, sides = (
        [value.type for value in branch.results],
        list(zip(branch.regions, ((one, zero), (zero, one)), strict=True)),
    )
    if len(branch.regions[1].ops) == 1:
        carried = sides.pop()[0].ops[0].operands
    else:
        blank = (
            Op("tensor.empty", (), [t]) if types.is_shaped(t) else constants.constant(0, t, branch.offset)
            for t in kinds
        )
        carried = list(map(add, blank))
    for side, choice in sides:
        trips = add(Op("arith.select", [*branch.operands, *choice], ["index"]))
        add(loop := Op("scf.for", [zero, trips, one, *carried], kinds))
        body = loop.add_region(["index", *kinds])
        body.set_ops(side.ops)
        renamed = dict(zip(carried, body.args[1:], strict=True))
        for op in body.walk():
            rewriter.modify(op).operands = [renamed.get(value, value) for value in map(rewriter.current, op.operands)]
        carried = loop.results
    rewriter.replace(branch, ops, carried)
    rewriter.commit()


class _Copier:
    """Puts in the copies that one function needs."""

    def __init__(self, rewriter: Rewriter, function: Op) -> None:
        self.rewriter, self.function = rewriter, function
        self.users: dict[Value, list[Op]] = defaultdict(list)
        for op in function.walk():
            for value in op.operands:
                self.users[value].append(op)

    def run(self) -> None:
        ops = list(self.function.walk())
        shared = [op for op in ops if op.name == "tensor.insert" and not self.is_spent(op.operands[1], op)]
        late = {loop: self.not_in_place(loop) for loop in ops if loop.name == "scf.for"}
        for op in shared:
            self.copy(op, 1)
        for loop, places in late.items():
            # All are read before any is assigned.
            body = loop.regions[0]
            for index in places:
                self.copy(body.ops[-1], index)
            for index in places:
                self.copy(body.ops[-1], index, body.args[1 + index])

    def is_spent(self, tensor: Value, op: Op) -> bool:
        """Whether `op` may write into it. A ciphertext that is taken out of it stays a reference to its place."""
        if tensor.block is not op.block or (isinstance(tensor.owner, Op) and tensor.op.name not in _WRITABLE):
            return False
        *earlier, last = self.users[tensor]
        refers = "openfhe.ciphertext" in tensor.type
        return last is op and not any(refers or user is op for user in earlier)

    def not_in_place(self, loop: Op) -> list[int]:
        """The places of the yielded values that are not simply the carried tensor, written into."""
        body = loop.regions[0]
        pairs = enumerate(zip(body.args[1:], body.ops[-1].operands, strict=True))
        return [index for index, (carried, value) in pairs if self.origin(value, loop) is not carried]

    def origin(self, value: Value, loop: Op) -> Value | None:
        # A slice is inserted in place only if the result is yielded at once.
        if value.op.name == "tensor.insert_slice" and len(self.users[value]) == 1:
            whole = value.op.operands[1]
            return whole if self.is_spent(whole, value.op) else None
        if isinstance(inner := value.owner, Op) and inner.name == "scf.for" and inner.block.parent is loop:
            value = inner.operands[inner.results.index(value) - len(inner.results)]
            if not self.is_spent(value, inner):
                return None
        while isinstance(op := value.owner, Op) and op.name == "tensor.insert" and self.is_spent(op.operands[1], op):
            value = op.operands[1]
        return value

    def copy(self, user: Op, index: int, receiver: Value | None = None) -> None:
        """Into a new variable, or into that of the carried value `receiver`."""
        rewriter, value = self.rewriter, user.operands[index]
        if shape := [size or 0 for size in types.shape(value.type)]:
            whole = {"static_offsets": [0] * len(shape), "static_sizes": shape, "static_strides": [1] * len(shape)}
            operands = [value, receiver] if receiver else [value]
            props = {name: attributes.format_integers(numbers) for name, numbers in whole.items()}
            props["operandSegmentSizes"] = attributes.format_integers([1] * len(operands) + [0] * 3, "i32")
            copy = Op("tensor.insert_slice" if receiver else "tensor.extract_slice", operands, [value.type], props)
        elif "!" in value.type:
            raise rewriter.module.error(user, f"HEIR's C++ cannot carry a {value.type} round a loop")
        else:
            true = rewriter.insert_before(user, constants.constant(1, "i1", user.offset))
            copy = Op("arith.select", [*true.results, value, value], [value.type])
        rewriter.set_operand(user, index, rewriter.insert_before(user, copy).results[0])
