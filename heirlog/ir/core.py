"""Values, ops, blocks and modules.

A region is one block; an empty region is a block with no ops. Types are canonical text, so `==` compares them.
Attributes are text as written. Many ops share one `attrs` or `props` mapping: replace it, never change it.
Values keep no list of uses: `rewriter.Rewriter` changes a module.
"""

from __future__ import annotations

import re
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from types import MappingProxyType

from heirlog.support.errors import HeirlogError, Position
from heirlog.support.limits import MAX_ALIAS_CHARACTERS

Attributes = Mapping[str, str]
NO_ATTRIBUTES: Attributes = MappingProxyType({})
NOWHERE = -1
LOOP_OPS = frozenset({"scf.for", "affine.for", "scf.while"})
_COST_OF_ONE_ALIAS = 4096
STRING = r'"[^"\\\n]*(?:\\.[^"\\\n]*)*"'
_ALIAS_OR_STRING = re.compile(rf"{STRING}|[#!][\w$.-]+(?![\w$.<-])")


class Value:
    """An op's result or a block's argument. `name` is `%x` or `%x#1`; the printer makes it unique."""

    __slots__ = ("loc", "name", "owner", "type")

    def __init__(self, type: str, owner: Op | Block, name: str = "") -> None:
        self.type = type
        self.owner = owner
        self.name = name
        self.loc = ""

    def __repr__(self) -> str:
        return f"{self.name or '%?'}: {self.type}"

    @property
    def op(self) -> Op:
        """The op that defines this result, or that holds this argument's block."""
        return self.owner if isinstance(self.owner, Op) else self.owner.parent

    @property
    def block(self) -> Block:
        return self.owner.block if isinstance(self.owner, Op) else self.owner


class Op:
    """An operation. `offset` is where the source has it, or has the op that it was made for."""

    __slots__ = ("attrs", "block", "loc", "name", "offset", "operands", "props", "regions", "results")
    block: Block

    def __init__(
        self,
        name: str,
        operands: Iterable[Value] = (),
        result_types: Iterable[str] = (),
        props: Attributes = NO_ATTRIBUTES,
        attrs: Attributes = NO_ATTRIBUTES,
        offset: int = NOWHERE,
    ) -> None:
        self.name = name
        self.operands = list(operands)
        self.results = [Value(type, self) for type in result_types]
        self.props = props
        self.attrs = attrs
        self.offset = offset
        self.regions: Sequence[Block] = ()
        self.loc = ""

    def __repr__(self) -> str:
        return f"<{self.name} {self.operands} -> {self.results}>"

    def add_region(self, argument_types: Iterable[str] = ()) -> Block:
        block = Block(self)
        block.args = [Value(type, block) for type in argument_types]
        self.regions = [*self.regions, block]
        return block

    def walk(self) -> Iterator[Op]:
        """This op and every op inside it, in source order."""
        yield self
        for region in self.regions:
            yield from region.walk()

    def ancestors(self) -> Iterator[Op]:
        """The ops around this one, from the inside out. In a module, the last is the file itself."""
        op = self
        while hasattr(op, "block"):
            op = op.block.parent
            yield op

    def clone(self, mapping: dict[Value, Value]) -> Op:
        """A deep copy that reads operands through `mapping`, and adds the values it defines to `mapping`."""
        operands = [mapping.get(value, value) for value in self.operands]
        copy = Op(self.name, operands, (), self.props, self.attrs, self.offset)
        copy.loc = self.loc
        for region in self.regions:
            block = copy.add_region()
            block.label = region.label
            block.args = _copy_values(region.args, block, mapping)
            block.set_ops([op.clone(mapping) for op in region.ops])
        copy.results = _copy_values(self.results, copy, mapping)
        return copy


def _copy_values(values: list[Value], owner: Op | Block, mapping: dict[Value, Value]) -> list[Value]:
    for value in values:
        mapping[value] = Value(value.type, owner, value.name)
        mapping[value].loc = value.loc
    return [mapping[value] for value in values]


class Block:
    """The one block of a region. Its terminator, if it needs one, is always present as the last op."""

    __slots__ = ("args", "label", "ops", "parent")

    def __init__(self, parent: Op) -> None:
        self.parent = parent
        self.args: list[Value] = []
        self.ops: list[Op] = []
        self.label = ""

    def append(self, op: Op) -> Op:
        op.block = self
        self.ops.append(op)
        return op

    def set_ops(self, ops: list[Op]) -> None:
        self.ops = ops
        for op in ops:
            op.block = self

    def walk(self) -> Iterator[Op]:
        """Every op in this block and below it, in source order, parents first."""
        stack = [iter(self.ops)]
        while stack:
            for op in stack[-1]:
                yield op
                if op.regions:
                    stack.extend(iter(region.ops) for region in reversed(op.regions))
                    break
            else:
                stack.pop()


class Source:
    """The text that a module was read from."""

    def __init__(self, name: str, text: str) -> None:
        self.name = name
        self.text = text

    @cached_property
    def _line_starts(self) -> list[int]:
        return [0, *(match.end() for match in re.finditer("\n", self.text))]

    def position(self, offset: int) -> Position:
        if offset == NOWHERE:
            return Position(self.name)
        line = bisect_right(self._line_starts, offset)
        return Position(self.name, line, offset - self._line_starts[line - 1] + 1)


class Module:
    """A whole file. `body` holds its top-level ops, which may be one `builtin.module`. `printer` gives its text."""

    def __init__(self, source: Source, printer: Callable[[Module], str]) -> None:
        self.source = source
        self._printer = printer
        self.body = Op("file").add_region()
        self.aliases: dict[str, str] = {}
        self.spellings: dict[str, str] = {}
        self.resources = ""

    def __str__(self) -> str:
        return self._printer(self)

    def clone(self) -> Module:
        copy = Module(self.source, self._printer)
        copy.aliases, copy.spellings, copy.resources = dict(self.aliases), self.spellings, self.resources
        mapping: dict[Value, Value] = {}
        copy.body.set_ops([op.clone(mapping) for op in self.body.ops])
        return copy

    def walk(self) -> Iterator[Op]:
        return self.body.walk()

    def containers(self) -> list[Block]:
        """The file's top level and the body of every module in it."""
        blocks = [self.body]
        for block in blocks:
            blocks.extend(op.regions[0] for op in block.ops if op.name == "builtin.module")
        return blocks

    def functions(self) -> list[Op]:
        return [op for block in self.containers() for op in block.ops if op.name == "func.func"]

    def attributes(self) -> dict[str, str]:
        """The attributes of the modules in the file."""
        return {name: text for block in self.containers() for name, text in block.parent.attrs.items()}

    def position(self, op: Op) -> Position:
        return self.source.position(op.offset)

    def error(self, op: Op, message: str, help: str = "") -> HeirlogError:
        return HeirlogError(message, self.position(op), help)

    def resolve(self, text: str) -> str:
        """`text` with its aliases written out."""
        budget = MAX_ALIAS_CHARACTERS

        def expand(match: re.Match[str]) -> str:
            nonlocal budget
            definition = self.aliases.get(match[0])
            if definition is None:
                return match[0]
            budget -= len(definition) + _COST_OF_ONE_ALIAS
            if budget < 0:
                raise HeirlogError(f"alias {match[0]} expands past the limit", Position(self.source.name))
            return definition

        for _ in range(len(self.aliases)):
            if "#" not in text and "!" not in text:
                break
            before, text = text, _ALIAS_OR_STRING.sub(expand, text)
            if text == before:
                break
        return text
