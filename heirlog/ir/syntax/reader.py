"""MLIR text to a verified module."""

import re
import sys
from collections.abc import Sequence

from heirlog.ir import attributes, linalg_kinds, types
from heirlog.ir.core import NO_ATTRIBUTES, STRING, Block, Module, Op, Source, Value
from heirlog.ir.syntax.forms import DEFAULT_PROPERTIES, ELEMENTWISE, FORMS, constant_type
from heirlog.ir.syntax.printer import print_module
from heirlog.ir.syntax.scanner import INTEGER, NAME, QUOTED, WORD, Scanner
from heirlog.ir.syntax.scopes import Argument, Input
from heirlog.ir.syntax.verifier import verify
from heirlog.support.errors import HeirlogError, printable
from heirlog.support.limits import MAX_NESTING, MAX_OPS

_COMMENT = re.compile(rf"({STRING})|//[^\n]*")
_TAB = re.compile(rf"({STRING})|\t")
_ALIAS = re.compile(r"[#!][\w$.-]+")
_LABEL = re.compile(r"\^[\w$.-]+")
# A whole one-line elementwise op. Most ops of a large program match, which spares them the piece-by-piece reading.
_SHORT_OP = re.compile(
    rf"\s*({NAME}) = ([\w.]+) ({NAME})(?:, ({NAME}))? (?:(\{{[^\n\"]*\}}) )?: (\S+)\n(?=\s*+(?!loc\b))"
)
_ISOLATED = ("func.func", "builtin.module")
_FRAMES_PER_LEVEL = 12


def parse(text: str, name: str = "<string>") -> Module:
    """Read and verify a program. `name` is the file name that messages give."""
    sys.setrecursionlimit(max(sys.getrecursionlimit(), 1000 + MAX_NESTING * _FRAMES_PER_LEVEL))
    text = text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
    if "//" in text:
        text = _COMMENT.sub(r"\1", text)
    if "\t" in text:
        text = _TAB.sub(lambda match: match[1] or " ", text)
    module = Module(Source(printable(name), text), print_module)
    _Reader(module, text).file()
    verify(module)
    return module


class _Reader(Input):
    count = 0

    def file(self) -> None:
        while first := self.peek():
            if first in "#!":
                self._alias()
            elif self.text.startswith("{-#", self.offset):
                self.module.resources += self.brackets("{") + "\n"
            else:
                self.module.body.append(self._op())
        if not self.module.body.ops:
            raise self.unexpected("a module or a function")

    def _alias(self) -> None:
        start = self.offset
        name = self.token(_ALIAS, "an alias")
        if name in self.module.aliases:
            raise self.error(f"alias {name} is defined twice", start)
        self.expect("=")
        self.peek()
        start = self.offset
        if name[0] == "!":
            self.module.spellings[self.type()] = name
        else:
            self.attribute()
        self.module.aliases[name] = self.text[start : self.offset].strip()
        if self.module.aliases[name].startswith("#mgmt.mgmt"):
            names = [alias for alias, text in self.module.aliases.items() if text.startswith("#mgmt.mgmt")]
            self.annotation_aliases = re.compile(rf"(?:{'|'.join(map(re.escape, names))})(?![\w$.<-])")

    def region(self, op: Op, arguments: Sequence[Argument] = (), terminator: str = "") -> Block:
        self.expect("{")
        self.nest()
        outer, size = self.scope, len(self.scope)
        if op.name in _ISOLATED:
            self.scope = {}
        block = op.add_region()
        if not arguments and (label := self.maybe(_LABEL)):
            block.label = label
            arguments = self.enclosed("()", self.argument) if self.peek() == "(" else ()
            self.expect(":")
        for name, type, loc in arguments:
            block.args.append(Value(type, block, name))
            block.args[-1].loc = loc
            self.define(block.args[-1], op.offset)
        self._ops(block)
        if terminator and (not block.ops or block.ops[-1].name != terminator):
            block.append(Op(terminator, offset=self.offset - 1))
        self.scope = outer
        while len(outer) > size:
            outer.popitem()
        self.depth -= 1
        return block

    def _ops(self, block: Block) -> None:
        while True:
            self._short_ops(block)
            if self.count + len(block.ops) > MAX_OPS:
                raise self.error(f"the program has more ops than the limit of {MAX_OPS:,}")
            if self.accept("}"):
                self.count += len(block.ops)
                return
            if self.peek() == "^":
                raise self._unstructured()
            block.append(self._op())

    def _short_ops(self, block: Block) -> None:
        """Read one-line ops for as long as nothing about them is unusual; `_op` reads, or rejects, the next."""
        text, scope, known_types, offset = self.text, self.scope, self.known_types, self.offset
        while match := _SHORT_OP.match(text, offset):
            result, name, left, right, dictionary, spelling = match.groups()
            first, type = scope.get(left), known_types.get(spelling)
            second = scope.get(right) if right else first
            if first is None or second is None or first.type != type or result in scope or result + "#0" in scope:
                break
            if ELEMENTWISE.get(name) != (2 if right else 1):
                break
            op = Op(sys.intern(name), (first, second) if right else (first,), offset=match.start(1))
            if dictionary:
                op.attrs = self.parse_dictionary(dictionary, match.start(5))
                self.normalise(op)
            value = scope[result] = Value(first.type, op, result)
            op.results.append(value)
            block.append(op)
            offset = match.end()
        self.offset = offset

    def _op(self) -> Op:
        named = self.peek() == "%"
        start = self.offset
        groups = self.separated(self._result_group) if named else []
        if named:
            self.expect("=")
        try:
            op = self._generic(start) if self.peek() == '"' else self._custom(start)
        except attributes.Malformed as fault:
            raise self.error(str(fault), start) from None
        self.normalise(op)
        op.loc = self.location()
        if named and (count := sum(size for _, size in groups)) != len(op.results):
            raise self.error(f"{op.name} has {len(op.results)} results, but {count} are named", start)
        names = (name if size == 1 else f"{name}#{index}" for name, size in groups for index in range(size))
        for value, name in zip(op.results, names, strict=False):
            value.name = name
            self.define(value, start)
        return op

    def _result_group(self) -> tuple[str, int]:
        name = self.new_name()
        size = int(self.token(INTEGER, "a result count")) if self.accept(":") else 1
        if size < 1:
            raise self.error(f"{name} names no result")
        return name, size

    def _custom(self, start: int) -> Op:
        name = self.token(WORD, "an op")
        if "." not in name:
            name = next((full for full in (f"func.{name}", f"builtin.{name}") if full in FORMS), name)
        if name not in FORMS:
            remedy = "print the program in generic form: heir-opt --mlir-print-op-generic"
            raise self.error(f"the custom form of '{name}' is not known", start, remedy)
        op = Op(sys.intern(name), offset=start)
        FORMS[name].read(self, op)
        return op

    def _generic(self, start: int) -> Op:
        op = Op(sys.intern(self.token(QUOTED, "an op")[1:-1]), offset=start)
        op.operands = self.enclosed("()", self.operand)
        if self.peek() == "[":
            raise self._unstructured()
        if self.accept("<"):
            op.props = self.dictionary()
            self.expect(">")
        if self.peek() == "(":
            self.enclosed("()", lambda: self.region(op))
        op.attrs = self.dictionary()
        self.expect(":")
        arguments, results = self.signature()
        self.match_types(op.operands, arguments, op)
        op.results = [Value(type, op) for type in results]
        self.normalise(op)
        if op.name in FORMS:
            for name in FORMS[op.name].needs:
                self.read_inside(op.props.get(name, "unit"), Scanner.attribute, start)
        if op.name == "linalg.elementwise" or op.name in linalg_kinds.SHORTHANDS:
            linalg_kinds.spell_out(self.module, op)
        if op.name == "func.func" and "function_type" in op.props:
            signature = self.read_inside(op.props["function_type"], Scanner.signature, start)
            op.props = {**op.props, "function_type": types.function_type(*signature)}
        elif op.name == "arith.constant" and "value" in op.props:
            self.match_types(op.results, [constant_type(self, op.props["value"], start)], op)
        return op

    def normalise(self, op: Op) -> None:
        form = FORMS.get(op.name)
        if form and not form.properties.isdisjoint(op.attrs):
            op.props = {**op.props, **{name: text for name, text in op.attrs.items() if name in form.properties}}
            op.attrs = attributes.without(op.attrs, *form.properties)
        if form and op.props:
            kept = {name: text for name, text in op.props.items() if DEFAULT_PROPERTIES.get(name) != text}
            op.props = kept or NO_ATTRIBUTES

    def _unstructured(self) -> HeirlogError:
        return self.error("a region has several blocks", help="write the control flow with scf or affine ops")
