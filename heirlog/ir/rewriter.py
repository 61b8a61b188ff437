"""The one way to change a module.

Values keep no list of uses and blocks are plain lists, so insertions, removals and replaced uses wait for `commit`,
which makes them all in one walk. Until then, an op that says where another goes must be one of the committed IR.
An op that is not in the module yet belongs to whoever builds it, and needs no rewriter.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from heirlog.ir import annotations
from heirlog.ir.core import NOWHERE, Block, Module, Op, Value


class Replacement(NamedTuple):
    """The ops that take the place of an op, and the values that take the place of its results."""

    ops: Sequence[Op]
    values: Sequence[Value]


class Rewriter:
    """`revision` counts the commits that changed something."""

    def __init__(self, module: Module) -> None:
        self.module = module
        self.revision = 0
        self._copies: dict[Op, _Copy] | None = None
        self._checkpoint = 0
        self._reset()

    def _reset(self) -> None:
        self._edited = False
        self._blocks: set[Block] = set()
        self._before: dict[Op, list[Op]] = defaultdict(list)
        self._after: dict[Op, list[Op]] = defaultdict(list)
        self._vacated: set[Op] = set()
        self._replaced: dict[Value, Value] = {}
        self._erased: set[Value] = set()
        self._doubtful: set[Op] = set()

    def insert_before(self, anchor: Op, op: Op, source: Op | None = None) -> Op:
        """If `op` has no location, it gets that of `source`, the op that it is made for, or else that of `anchor`."""
        self._before[anchor].append(self._adopt(op, anchor.block, source or anchor))
        return op

    def insert_after(self, anchor: Op, op: Op) -> Op:
        self._after[anchor].append(self._adopt(op, anchor.block, anchor))
        return op

    def move_after(self, anchor: Op, op: Op) -> None:
        self._vacate(op)
        self.insert_after(anchor, op)

    def detach(self, ops: Sequence[Op]) -> None:
        """Take ops out of their blocks at once. They keep their uses, so insert them again before `commit`."""
        leaving = set(ops)
        for block in {op.block for op in ops}:
            self.modify(block.parent)
            block.ops = [op for op in block.ops if op not in leaving]

    def append(self, block: Block, op: Op) -> Op:
        """Add `op` at once to a block that has no terminator, such as a function to a module."""
        self.modify(block.parent)
        return block.append(op)

    def enclose(self, block: Block, holder: Op) -> None:
        """Move all ops of `block` at once into a new region of `holder`, which takes their place."""
        self.modify(block.parent)
        holder.add_region().set_ops(block.ops)
        block.set_ops([holder])

    def erase(self, op: Op) -> None:
        """By `commit`, each use of its results must be gone or replaced."""
        self._vacate(op)
        self._erased.update(op.results)

    def erase_if_unused(self, ops: Iterable[Op]) -> None:
        """Erase those of these ops whose results nothing uses once the other changes are made."""
        self._doubtful.update(ops)

    def replace(self, op: Op, ops: Sequence[Op], values: Sequence[Value]) -> None:
        self.rebuild(op, lambda: Replacement(ops, values))

    def supersede(self, op: Op, new: Op) -> None:
        """Replace `op` by one that gives the same results, and so takes over their names and annotation."""
        for old, value in zip(op.results, new.results, strict=True):
            value.name = old.name
        new.attrs = {**new.attrs, **{key: text for key, text in op.attrs.items() if key == annotations.KEY}}
        self.replace(op, [new], new.results)

    def rebuild(self, op: Op, build: Callable[[], Replacement | None]) -> bool:
        """Replace `op` by what `build` makes, which may reuse `op` or its parts. It declines by returning None."""
        block = op.block
        self._save(op)
        if (replacement := build()) is None:
            return False
        self._open(block)
        self._vacated.add(op)
        self._before[op] += [self._adopt(new, block, op) for new in replacement.ops]
        for old, new in zip(op.results, replacement.values, strict=True):
            self.replace_uses(old, new)
        return True

    def replace_uses(self, old: Value, new: Value) -> None:
        """All uses but those by the op that gives `new`, or inside it: so an op can wrap the value that it replaces."""
        if (new := self.current(new)) is not old:
            self._replaced[old], self._edited = new, True

    def current(self, value: Value) -> Value:
        """What stands for `value` after the replacements so far."""
        while value in self._replaced:
            value = self._replaced[value]
        return value

    def set_operand(self, op: Op, index: int, value: Value) -> None:
        if op.operands[index] is not value:
            self.modify(op).operands[index] = value

    def modify(self, op: Op) -> Op:
        """Announce a change in place to `op`: to its operands, results, attributes, or the signatures of its blocks."""
        self._save(op)
        self._edited = True
        return op

    def commit(self) -> None:
        for block in self._blocks:
            block.set_ops(self._arranged(block))
        if self._replaced or self._erased:
            self._redirect_uses()
        if self._doubtful:
            self._sweep()
        if self._edited:
            self.revision += 1
        self._reset()

    def checkpoint(self) -> None:
        """From now on, copy each function before its first change, so that `roll_back` can restore it."""
        self._copies, self._checkpoint = {}, self.revision

    def keep(self) -> None:
        self._copies = None

    def roll_back(self) -> None:
        """Return to the checkpoint. Its ops and values are the same objects, so what was known of them holds again."""
        for copy in reversed((self._copies or {}).values()):
            copy.restore()
        self._copies, self.revision = None, self._checkpoint
        self._reset()

    def _save(self, op: Op) -> None:
        if self._copies is not None:
            while op.name != "func.func" and hasattr(op, "block"):
                op = op.block.parent
            if op not in self._copies:
                self._copies[op] = _Copy(op)

    def _open(self, block: Block) -> None:
        if block not in self._blocks:
            self.modify(block.parent)
            self._blocks.add(block)

    def _vacate(self, op: Op) -> None:
        self._open(op.block)
        self._vacated.add(op)

    def _adopt(self, op: Op, block: Block, source: Op) -> Op:
        self._open(block)
        op.block = block
        if op.offset == NOWHERE:
            for inner in op.walk():
                if inner.offset == NOWHERE:
                    inner.offset, inner.loc = source.offset, inner.loc or source.loc
        return op

    def _arranged(self, block: Block) -> list[Op]:
        ops: list[Op] = []
        for op in block.ops:
            ops += self._before.get(op, ())
            if op not in self._vacated:
                ops.append(op)
            ops += self._after.get(op, ())
        return ops

    def _redirect_uses(self) -> None:
        affected = self._erased | self._replaced.keys()
        for op in self.module.walk():
            if not affected.isdisjoint(op.operands):
                self._save(op)
                op.operands = [self._seen_by(op, value) for value in op.operands]

    def _seen_by(self, user: Op, value: Value) -> Value:
        while (new := self._replaced.get(value)) and not (new.owner is new.op and _holds(new.op, user)):
            value = new
        if value in self._erased:
            raise RuntimeError(f"{user.name} still uses {value}, whose op was erased")
        return value

    def _sweep(self) -> None:
        ops = list(self.module.walk())
        uses = Counter(value for op in ops for value in op.operands)
        unused = []
        for op in reversed(ops):
            if op in self._doubtful and not any(uses[value] for value in op.results):
                unused.append(op)
                uses.subtract(op.operands)
        self.detach(unused)


def mark_module(rewriter: Rewriter, *names: str) -> None:
    """Give the file's module these attributes. A file that is no single module is put into one."""
    if missing := [name for name in names if name not in rewriter.module.attributes()]:
        body = rewriter.module.body
        holder = body.ops[0]
        if len(body.ops) > 1 or holder.name != "builtin.module":
            holder = Op("builtin.module")
            rewriter.enclose(body, holder)
        rewriter.modify(holder).attrs = {**holder.attrs, **dict.fromkeys(missing, "")}


def _holds(outer: Op, op: Op) -> bool:
    return op is outer or (bool(outer.regions) and outer in op.ancestors())


class _Copy:
    """What an op and all inside it consist of."""

    def __init__(self, root: Op) -> None:
        ops = list(root.walk())
        blocks = [block for op in ops for block in op.regions]
        self._ops = [(op, op.operands[:], op.results[:], op.props, op.attrs) for op in ops]
        self._blocks = [(block, block.args[:], block.ops[:]) for block in blocks]
        values = [value for op in ops for value in op.results] + [value for block in blocks for value in block.args]
        self._values = [(value, value.type, value.name) for value in values]

    def restore(self) -> None:
        for op, operands, results, props, attrs in self._ops:
            op.operands, op.results, op.props, op.attrs = operands, results, props, attrs
        for block, arguments, ops in self._blocks:
            block.args = arguments
            block.set_ops(ops)
        for value, type, name in self._values:
            value.type, value.name = type, name
