"""The pieces that custom forms are made of. Each piece reads its text and writes it."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from heirlog.ir import attributes
from heirlog.ir.affine import parse_affine, written_parts
from heirlog.ir.core import Op, Value
from heirlog.ir.syntax.scanner import INTEGER, QUOTED, SYMBOL, VALUE, WORD
from heirlog.ir.syntax.scopes import Input, Output

DYNAMIC = -(2**63)
_NUMBER = re.compile(r"-?\d[\w.+-]*")


class Unwritable(Exception):
    """The op has something that its custom form cannot say, so it is printed in generic form."""


@dataclass
class Draft:
    """An op part-way through its pieces: reading fills `props`, and writing empties both."""

    op: Op
    props: dict[str, str] = field(default_factory=dict)
    operands: list[Value] = field(default_factory=list)

    def take(self, count: int) -> list[Value]:
        taken, self.operands = self.operands[:count], self.operands[count:]
        return taken


class Piece:
    """`properties` are those it reads; `needs` must be there. A count is None where any number will do."""

    properties: tuple[str, ...] = ()
    needs: tuple[str, ...] = ()
    operands: int | None = 0
    results: int | None = 0
    regions = 0

    def read(self, text: Input, draft: Draft) -> None:
        raise NotImplementedError

    def write(self, out: Output, draft: Draft) -> str:
        raise NotImplementedError


class Literal(Piece):
    def __init__(self, literal: str) -> None:
        self.literal = literal

    def read(self, text: Input, draft: Draft) -> None:
        text.expect(self.literal)

    def write(self, out: Output, draft: Draft) -> str:
        return self.literal if self.literal in ",()" else " " + self.literal


class Operands(Piece):
    """`count` operands, or all that are left, in `brackets` if given."""

    def __init__(self, count: int | None, brackets: str = "", optional: bool = False) -> None:
        self.operands, self.brackets, self.optional = count, brackets, optional

    def read(self, text: Input, draft: Draft) -> None:
        if self.brackets:
            if not self.optional or text.peek() == self.brackets[0]:
                draft.op.operands += text.enclosed(self.brackets, text.operand)
        elif self.operands is None:
            draft.op.operands += text.operands()
        else:
            for index in range(self.operands):
                if index:
                    text.expect(",")
                draft.op.operands.append(text.operand())

    def write(self, out: Output, draft: Draft) -> str:
        names = out.values(draft.take(self.operands or len(draft.operands)))
        if self.brackets and (names or not self.optional):
            return f"{self.brackets[0]}{names}{self.brackets[1]}"
        return names and " " + names


class MoreOperands(Piece):
    """`, %b, %c` for any operands that are left. If `typed`, there is at most one, with its type: `, %b : index`."""

    operands = None

    def __init__(self, typed: bool = False) -> None:
        self.typed = typed

    def read(self, text: Input, draft: Draft) -> None:
        if not text.accept(","):
            return
        more = [text.operand()] if self.typed else text.separated(text.operand)
        draft.op.operands += more
        if self.typed:
            text.expect(":")
            text.match_types(more, [text.type()], draft.op)

    def write(self, out: Output, draft: Draft) -> str:
        more = draft.take(len(draft.operands))
        if self.typed and len(more) > 1:
            raise Unwritable
        return f", {out.values(more)}" + (f" : {out.types(more)}" if self.typed else "") if more else ""


class Dictionary(Piece):
    def read(self, text: Input, draft: Draft) -> None:
        draft.op.attrs = text.dictionary()

    def write(self, out: Output, draft: Draft) -> str:
        return out.attributes(draft.op.attrs)


class Property(Piece):
    """A property that is written as it is: an `attribute`, a `list`, a `string` or a `symbol`."""

    def __init__(self, name: str, kind: str = "attribute") -> None:
        self.properties = self.needs = (name,)
        self.kind = kind

    def read(self, text: Input, draft: Draft) -> None:
        if self.kind in ("string", "symbol"):
            value = text.token(QUOTED if self.kind == "string" else SYMBOL, f"a {self.kind}")
        else:
            value = text.brackets("[") if self.kind == "list" else text.attribute()
        draft.props[self.properties[0]] = value

    def write(self, out: Output, draft: Draft) -> str:
        return " " + draft.props.pop(self.properties[0])


class Properties(Piece):
    """Properties in angle brackets, each with the part of its type that is left out there.

    That is a number's type, such as `i64`; `array<i32>` for an array, which is written as a list; the name of an
    attribute, such as `#polynomial.ring`; or nothing.
    """

    def __init__(self, **implied: str) -> None:
        self.properties, self.implied = tuple(implied), implied

    def read(self, text: Input, draft: Draft) -> None:
        for name, value in text.dictionary("<").items():
            implied = self.implied.get(name, "")
            if implied.startswith("array"):
                value = attributes.format_integers(attributes.integers(text.module.resolve(value)), implied[6:-1])
            elif implied.startswith("#"):
                value = implied + value if value.startswith("<") else value
            elif implied and _NUMBER.fullmatch(value):
                value += f" : {implied}"
            draft.props[name] = value

    def write(self, out: Output, draft: Draft) -> str:
        written = {name: self._short(out, name, draft.props[name]) for name in self.properties if name in draft.props}
        return " " + attributes.format_dictionary(written, "<>") if written else ""

    def _short(self, out: Output, name: str, value: str) -> str:
        implied = self.implied[name]
        if not implied or implied.startswith("#"):
            return value
        value = out.module.resolve(value)
        if implied.startswith("array"):
            try:
                return str(attributes.integers(value))
            except attributes.Malformed:
                raise Unwritable from None
        number, _, type = value.partition(":")
        if not _NUMBER.fullmatch(number.strip()) or type.strip() not in ("", implied):
            raise Unwritable
        return number.strip()


class Flags(Piece):
    """`fastmath<fast>`, `overflow<nsw>` or a bare keyword such as `exact`."""

    def __init__(self, keyword: str, name: str, bare: bool = False) -> None:
        self.keyword, self.properties, self.bare = keyword, (name,), bare

    def read(self, text: Input, draft: Draft) -> None:
        if text.accept(self.keyword):
            draft.props[self.properties[0]] = "" if self.bare else f"#arith.{self.keyword}{text.brackets('<')}"

    def write(self, out: Output, draft: Draft) -> str:
        flags = draft.props.pop(self.properties[0], None)
        if flags is None:
            return ""
        flags = out.module.resolve(flags)
        if flags and not flags.startswith(f"#arith.{self.keyword}<"):
            raise Unwritable
        return " " + (flags.removeprefix("#arith.") or self.keyword)


class Predicate(Piece):
    properties = needs = ("predicate",)

    def __init__(self, names: Sequence[str]) -> None:
        self.names = names

    def read(self, text: Input, draft: Draft) -> None:
        name = text.maybe(QUOTED).strip('"') or text.token(WORD, "a predicate")
        if name not in self.names:
            raise text.error(f"{draft.op.name} has no predicate {name}", draft.op.offset)
        text.expect(",")
        draft.props["predicate"] = f"{self.names.index(name)} : i64"

    def write(self, out: Output, draft: Draft) -> str:
        return f" {self.names[attributes.integer(draft.props.pop('predicate')) or 0]},"


class Number(Piece):
    """`keyword(3)`, or just `3` if `bare`."""

    def __init__(self, name: str, bare: bool = False) -> None:
        self.properties = self.needs = (name,)
        self.bare = bare

    def read(self, text: Input, draft: Draft) -> None:
        for literal in () if self.bare else (self.properties[0], "("):
            text.expect(literal)
        draft.props[self.properties[0]] = text.token(INTEGER, "an integer") + " : i64"
        if not self.bare:
            text.expect(")")

    def write(self, out: Output, draft: Draft) -> str:
        number = attributes.integer(draft.props.pop(self.properties[0]))
        return f" {number}" if self.bare else f" {self.properties[0]}({number})"


class MixedLists(Piece):
    """Lists of constants and values, such as a slice's offsets, sizes and strides, each after its keyword."""

    operands = None

    def __init__(self, *names: str, keywords: tuple[str, ...] = ()) -> None:
        self.needs, self.keywords = names, keywords or ("",) * len(names)
        self.properties = (*names, "operandSegmentSizes")

    def read(self, text: Input, draft: Draft) -> None:
        def entry() -> int:
            if text.peek() != "%":
                return int(text.token(INTEGER, "an integer or a value"))
            draft.op.operands.append(text.operand())
            return DYNAMIC

        segments = [1] * len(draft.op.operands)
        for name, keyword in zip(self.needs, self.keywords, strict=True):
            if keyword:
                text.expect(keyword)
            entries = text.enclosed("[]", entry)
            draft.props[name] = attributes.format_integers(entries)
            segments.append(entries.count(DYNAMIC))
        if len(self.needs) > 1:
            draft.props["operandSegmentSizes"] = attributes.format_integers(segments, "i32")

    def write(self, out: Output, draft: Draft) -> str:
        draft.props.pop("operandSegmentSizes", None)
        lists = [
            ", ".join(out.values(draft.take(1)) if entry == DYNAMIC else str(entry) for entry in entries)
            for entries in (attributes.integers(draft.props.pop(name)) for name in self.needs)
        ]
        written = " ".join(f"{keyword}[{entries}]" for keyword, entries in zip(self.keywords, lists, strict=True))
        return " " + written if len(lists) == 1 or any(self.keywords) else written


class AffineOperands(Piece):
    """A map or set, and its `(dimensions)[symbols]`."""

    operands = None

    def __init__(self, name: str) -> None:
        self.properties = self.needs = (name,)

    def read(self, text: Input, draft: Draft) -> None:
        draft.props[self.properties[0]] = text.attribute()
        draft.op.operands += text.enclosed("()", text.operand)
        if text.peek() == "[":
            draft.op.operands += text.enclosed("[]", text.operand)

    def write(self, out: Output, draft: Draft) -> str:
        return " " + write_affine(out, draft.props.pop(self.properties[0]), draft.take(len(draft.operands)))


def write_affine(out: Output, affine: str, operands: Sequence[Value]) -> str:
    dimensions = parse_affine(out.module.resolve(affine)).dimensions
    symbols = out.values(operands[dimensions:])
    return f"{affine}({out.values(operands[:dimensions])})" + (symbols and f"[{symbols}]")


class AffineSubscripts(Piece):
    """`[%i + 1, symbol(%n)]`."""

    properties = needs = ("map",)
    operands = None

    def read(self, text: Input, draft: Draft) -> None:
        inputs: dict[str, dict[str, str]] = {"d": {}, "s": {}}

        def rename(match: re.Match[str]) -> str:
            kind = "s" if match[1] else "d"
            return inputs[kind].setdefault(match[1] or match[0], f"{kind}{len(inputs[kind])}")

        results = re.sub(rf"symbol\(\s*({VALUE.pattern})\s*\)|{VALUE.pattern}", rename, text.brackets("[")[1:-1])
        draft.op.operands += [text.lookup(name, draft.op.offset) for names in inputs.values() for name in names]
        dimensions, symbols = (", ".join(names.values()) for names in inputs.values())
        draft.props["map"] = f"affine_map<({dimensions}){symbols and f'[{symbols}]'} -> ({results})>"

    def write(self, out: Output, draft: Draft) -> str:
        dimensions, symbols, results = written_parts(out.module.resolve(draft.props.pop("map")))
        names = {name: out.values(draft.take(1)) for name in dimensions}
        names |= {name: f"symbol({out.values(draft.take(1))})" for name in symbols}
        return f"[{WORD.sub(lambda word: names.get(word[0], word[0]), ', '.join(results))}]"


class OperandType(Piece):
    """The type of operand `index`, whose `name` may be left out before its `<`."""

    def __init__(self, index: int, name: str = "") -> None:
        self.index, self.name = index, name

    def read(self, text: Input, draft: Draft) -> None:
        text.match_types([draft.op.operands[self.index]], [text.type(self.name)], draft.op)

    def write(self, out: Output, draft: Draft) -> str:
        return " " + out.type(draft.op.operands[self.index].type)


class OperandTypes(Piece):
    """`: T, U` for the operands from `first` on, or nothing if there are none."""

    def __init__(self, first: int = 0) -> None:
        self.first = first

    def read(self, text: Input, draft: Draft) -> None:
        if operands := draft.op.operands[self.first :]:
            text.expect(":")
            text.match_types(operands, text.separated(text.type), draft.op)

    def write(self, out: Output, draft: Draft) -> str:
        listed = out.types(draft.op.operands[self.first :])
        return listed and " : " + listed


class ResultType(Piece):
    """The type of result `index`, whose `name` may be left out before its `<`."""

    results = 1

    def __init__(self, index: int = 0, name: str = "") -> None:
        self.index, self.name = index, name

    def read(self, text: Input, draft: Draft) -> None:
        draft.op.results.append(Value(text.type(self.name), draft.op))

    def write(self, out: Output, draft: Draft) -> str:
        return " " + out.type(draft.op.results[self.index].type)


class ImpliedResult(Piece):
    """Result `index` has the `type` given, or else that of every operand up to `operands_alike`."""

    results = 1

    def __init__(self, index: int = 0, type: str = "", operands_alike: int | None = None) -> None:
        self.index, self.type, self.alike = index, type, slice(operands_alike)

    def read(self, text: Input, draft: Draft) -> None:
        op = draft.op
        op.results.append(Value(self.type or op.operands[0].type, op))
        text.match_types(op.operands[self.alike], [op.results[-1].type] * len(op.operands[self.alike]), op)

    def write(self, out: Output, draft: Draft) -> str:
        type = self.type or draft.op.operands[0].type
        if any(value.type != type for value in (draft.op.results[self.index], *draft.op.operands[self.alike])):
            raise Unwritable
        return ""


class Signature(Piece):
    results = None

    def read(self, text: Input, draft: Draft) -> None:
        arguments, results = text.signature()
        text.match_types(draft.op.operands, arguments, draft.op)
        draft.op.results = [Value(type, draft.op) for type in results]

    def write(self, out: Output, draft: Draft) -> str:
        return " " + out.signature(draft.op)


class SelectTypes(Piece):
    def read(self, text: Input, draft: Draft) -> None:
        listed = text.separated(text.type)
        text.match_types(draft.op.operands[:2], ["i1", *listed][-2:], draft.op)

    def write(self, out: Output, draft: Draft) -> str:
        return " " + out.types(draft.op.operands[draft.op.operands[0].type == "i1" : 2])


class Form:
    """A custom form. `result` gives the type of the one result where the text does not."""

    def __init__(self, *pieces: Piece | str, result: Callable[[Op], str] | None = None, same: slice = slice(0)) -> None:
        self.pieces = [Literal(piece) if isinstance(piece, str) else piece for piece in pieces]
        self.result = result
        self.same_type = same
        self.properties = frozenset(name for piece in self.pieces for name in piece.properties)
        self.needs = [name for piece in self.pieces for name in piece.needs]
        self.least_operands = sum(piece.operands or 0 for piece in self.pieces)
        self.variadic = any(piece.operands is None for piece in self.pieces)
        counts = [piece.results for piece in self.pieces]
        self.results = None if None in counts else sum(filter(None, counts), int(result is not None))
        self.regions = sum(piece.regions for piece in self.pieces)

    def read(self, text: Input, op: Op) -> None:
        draft = Draft(op)
        for piece in self.pieces:
            piece.read(text, draft)
        if draft.props:
            op.props = draft.props
        if self.result:
            op.results = [Value(self.result(op), op)]

    def write(self, out: Output, op: Op) -> str:
        if not self.properties.issuperset(op.props):
            raise Unwritable
        draft = Draft(op, dict(op.props), op.operands)
        return "".join([piece.write(out, draft) for piece in self.pieces])
