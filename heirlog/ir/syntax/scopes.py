"""Names in scope, while reading and while printing: what a custom form may use of the reader and the printer."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from heirlog.ir.attributes import format_dictionary
from heirlog.ir.core import Attributes, Block, Module, Op, Value
from heirlog.ir.syntax.scanner import DEFINITION, VALUE, Scanner
from heirlog.ir.types import function_type, mismatch


class Argument(NamedTuple):
    """A block argument that is read before its block."""

    name: str
    type: str
    loc: str = ""


class Input(Scanner, ABC):
    def __init__(self, module: Module, text: str) -> None:
        super().__init__(module, text)
        self.scope: dict[str, Value] = {}

    @abstractmethod
    def region(self, op: Op, arguments: Sequence[Argument] = (), terminator: str = "") -> Block:
        """Read `{ ... }` as the next region of `op`, and add `terminator` where the text leaves it out."""

    @abstractmethod
    def normalise(self, op: Op) -> None:
        """Move properties out of the attributes, where older spellings have them, and drop defaults."""

    def argument(self) -> Argument:
        name = self.new_name()
        self.expect(":")
        return Argument(name, self.type(), self.location())

    def lookup(self, name: str, offset: int) -> Value:
        value = self.scope.get(name) or self.scope.get(name + "#0") or self.scope.get(name.removesuffix("#0"))
        if value is None:
            raise self.error(f"{name} is not defined here", offset)
        return value

    def define(self, value: Value, offset: int) -> None:
        if value.name in self.scope or value.name + "#0" in self.scope or value.name.removesuffix("#0") in self.scope:
            raise self.error(f"{value.name.partition('#')[0]} is defined twice", offset)
        self.scope[value.name] = value

    def operand(self) -> Value:
        name = self.token(VALUE, "a value")
        return self.lookup(name, self.offset - len(name))

    def operands(self) -> list[Value]:
        return self.separated(self.operand) if self.peek() == "%" else []

    def new_name(self) -> str:
        return self.token(DEFINITION, "a value name")

    def results(self, op: Op) -> None:
        """Read `-> T`, if it comes next."""
        op.results = [Value(type, op) for type in self.result_types()] if self.accept("->") else []

    def match_types(self, values: Sequence[Value], types: Sequence[str], op: Op) -> None:
        if len(values) != len(types):
            raise self.error(f"{op.name} lists {len(values)} values but {len(types)} types", op.offset)
        for value, type in zip(values, types, strict=True):
            if value.type != type:
                raise self.error(f"{op.name}: {mismatch(value.name, value.type, type)}", op.offset)


class Output(ABC):
    def __init__(self, module: Module) -> None:
        self.module = module
        self.names: dict[Value, str] = {}
        self.visible: dict[str, None] = {}
        self.reserved: set[str] | None = None
        self.suffixes: dict[str, int] = {}

    @abstractmethod
    def region(self, block: Block, header: bool = False, terminator: bool = True) -> str:
        """`{ ... }`, with the block's label if `header`, and without a bare terminator unless `terminator`."""

    def type(self, type: str) -> str:
        return self.module.spellings.get(type, type)

    def types(self, values: Iterable[Value]) -> str:
        return ", ".join([self.type(value.type) for value in values])

    def signature(self, op: Op) -> str:
        return function_type(*([self.type(value.type) for value in values] for values in (op.operands, op.results)))

    def values(self, values: Iterable[Value]) -> str:
        return ", ".join([self.names[value] for value in values])

    def attributes(self, attributes: Attributes, keyword: str = "") -> str:
        return f" {keyword}{format_dictionary(attributes)}" if attributes else ""

    def argument(self, value: Value, attributes: str = "") -> str:
        return f"{self.name(value)}: {self.type(value.type)}{attributes}{value.loc and ' '}{value.loc}"

    def name(self, value: Value) -> str:
        """Bring a value into scope, under its own name if that is free."""
        self.names[value] = self.claim(value.name)
        return self.names[value]

    def claim(self, name: str) -> str:
        if not name or name in self.visible or "#" in name:
            name = self._fresh(name)
        self.visible[name] = None
        return name

    def _fresh(self, hint: str) -> str:
        if self.reserved is None:
            self.reserved = {
                value.name.partition("#")[0]
                for op in self.module.walk()
                for values in (op.results, *(region.args for region in op.regions))
                for value in values
            }
        stem = re.sub(r"^%?(?=\d|$)", "%v", hint.replace("#", "_"))
        while True:
            self.suffixes[stem] = self.suffixes.get(stem, 0) + 1
            name = f"{stem}_{self.suffixes[stem]}"
            if name not in self.reserved and name not in self.visible:
                return name

    def leave(self, size: int) -> None:
        """Forget the names claimed since `visible` had this size."""
        while len(self.visible) > size:
            self.visible.popitem()
