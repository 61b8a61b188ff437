"""The tokens, types and attributes of MLIR text."""

import re
from collections.abc import Callable
from typing import TypeVar

from heirlog.ir import types
from heirlog.ir.attributes import Malformed, parse_dictionary, skip_brackets
from heirlog.ir.core import NO_ATTRIBUTES, STRING, Attributes, Module
from heirlog.support.errors import HeirlogError
from heirlog.support.limits import MAX_NESTING

T = TypeVar("T")
NAME = r"%(?:[A-Za-z_$.-][\w$.-]*|\d+)"
VALUE = re.compile(rf"{NAME}(?:#\d+)?")
DEFINITION = re.compile(NAME)
WORD = re.compile(r"[A-Za-z_][\w$.]*")
QUOTED = re.compile(STRING)
SYMBOL = re.compile(rf"@(?:{STRING}|[\w$.-]+)")
INTEGER = re.compile(r"-?\d{1,30}\b")
_SPACE = re.compile(r"\s*")
_TYPE = re.compile(
    r"![\w$.-]+|(?:[su]?i\d+|b?f\d+(?:E\dM\d[A-Z1]*)?|tf32|index|none)\b|(?:tensor|memref|vector|complex|tuple)\s*(?=<)"
)
_ATOM = re.compile(rf"{STRING}|[-+]?\d[\w.]*(?:(?<=[eE])[-+]\d+)?|[#!@]?[\w$.-]+")
_TYPE_SPACE = re.compile(rf"({STRING}|(?<=\w) (?=\w))|\s*(,)\s*|\s+")
_DIMENSION_SPACE = re.compile(r"(?<=[\d?]) ?x ?(?=[\w?!])")
_UNDEFINED_ALIAS = re.compile(r"(?:^|[<x ])(![\w$-]+)(?![\w$.<-])")


class Scanner:
    """A position in the text. Every method skips white space first."""

    def __init__(self, module: Module, text: str) -> None:
        self.module = module
        self.text = text
        self.offset = 0
        self.depth = 0
        self.known_types: dict[str, str] = {}
        self.annotation_aliases: re.Pattern[str] | None = None

    def error(self, message: str, offset: int | None = None, help: str = "") -> HeirlogError:
        return HeirlogError(message, self.module.source.position(self.offset if offset is None else offset), help)

    def unexpected(self, wanted: str) -> HeirlogError:
        self.peek()
        found = self.text[self.offset : self.offset + 24].split()
        return self.error(f"expected {wanted}, found {repr(found[0]) if found else 'the end of the file'}")

    def peek(self) -> str:
        """The next character, or the empty text at the end."""
        space = _SPACE.match(self.text, self.offset)
        self.offset = space.end() if space else self.offset
        return self.text[self.offset : self.offset + 1]

    def accept(self, literal: str) -> bool:
        self.peek()
        if not self.text.startswith(literal, self.offset):
            return False
        end = self.offset + len(literal)
        if literal[-1].isalpha() and WORD.fullmatch(self.text[self.offset : end + 1]) and end < len(self.text):
            return False
        self.offset = end
        return True

    def expect(self, literal: str) -> None:
        if not self.accept(literal):
            raise self.unexpected(f"'{literal}'")

    def maybe(self, pattern: re.Pattern[str]) -> str:
        self.peek()
        match = pattern.match(self.text, self.offset)
        if not match:
            return ""
        self.offset = match.end()
        return match[0]

    def token(self, pattern: re.Pattern[str], wanted: str) -> str:
        if not (text := self.maybe(pattern)):
            raise self.unexpected(wanted)
        return text

    def separated(self, item: Callable[[], T]) -> list[T]:
        items = [item()]
        while self.accept(","):
            items.append(item())
        return items

    def enclosed(self, brackets: str, item: Callable[[], T]) -> list[T]:
        self.expect(brackets[0])
        if self.accept(brackets[1]):
            return []
        items = self.separated(item)
        self.expect(brackets[1])
        return items

    def brackets(self, opener: str) -> str:
        """The text from `opener` to its closing bracket."""
        if self.peek() != opener:
            raise self.unexpected(f"'{opener}'")
        start = self.offset
        try:
            self.offset = skip_brackets(self.text, start)
        except Malformed as fault:
            raise self.error(str(fault), fault.offset) from None
        return self.text[start : self.offset]

    def nest(self) -> None:
        """Enter a region or a function type. The caller lowers `depth` again."""
        self.depth += 1
        if self.depth > MAX_NESTING:
            raise self.error(f"nesting is deeper than the limit of {MAX_NESTING}")

    def type(self, name: str = "") -> str:
        """A type. Where an op takes only types of one `name`, MLIR may print just their angle brackets."""
        if (first := self.peek()) == "(":
            return types.function_type(*self.signature())
        start = self.offset
        spelling = name if name and first == "<" else self.token(_TYPE, "a type")
        if self.text.startswith("<", self.offset):
            spelling += self.brackets("<")
        if spelling not in self.known_types:
            self.known_types[spelling] = self._canonical(spelling, start)
        return self.known_types[spelling]

    def read_inside(self, text: str, read: Callable[["Scanner"], T], offset: int) -> T:
        """Read the whole of `text`, a part of the op at `offset`."""
        inner = Scanner(self.module, text)
        inner.known_types = self.known_types
        try:
            found = read(inner)
            if inner.peek():
                raise inner.unexpected("nothing more")
        except HeirlogError as fault:
            raise self.error(fault.diagnostic.message, offset) from None
        return found

    def _canonical(self, spelling: str, start: int) -> str:
        text = self.module.resolve(spelling)
        if undefined := _UNDEFINED_ALIAS.search(QUOTED.sub("", text)):
            raise self.error(f"type alias {undefined[1]} is not defined", start)
        if not text.startswith("("):
            text = _DIMENSION_SPACE.sub("x", " ".join(text.split()))
            text = _TYPE_SPACE.sub(lambda match: match[1] or (", " if match[2] else ""), text)
        self.module.spellings.setdefault(text, spelling)
        return text

    def signature(self) -> tuple[list[str], list[str]]:
        self.nest()
        arguments = self.enclosed("()", self.type)
        self.expect("->")
        results = self.result_types()
        self.depth -= 1
        return arguments, results

    def result_types(self) -> list[str]:
        return self.enclosed("()", self.type) if self.peek() == "(" else [self.type()]

    def attribute(self) -> str:
        """One attribute, with its type if it has one."""
        first = self.peek()
        start = self.offset
        if first in ("[", "{"):
            return self.brackets(first)
        if first == "(":
            return self.type()
        atom = self.token(_ATOM, "an attribute")
        if atom == "distinct":
            self.brackets("[")
        elif atom in ("dense", "dense_resource", "affine_map", "affine_set"):
            self.peek()  # a line may break after these keywords
        if (opener := self.text[self.offset : self.offset + 1]) == "<" or (atom, opener) == ("loc", "("):
            self.brackets(opener)
        end = self.offset
        if self.accept(":"):
            self.type()
            end = self.offset
        return self.text[start:end]

    def dictionary(self, opener: str = "{") -> Attributes:
        """An attribute dictionary, if one comes next."""
        if self.peek() != opener:
            return NO_ATTRIBUTES
        start = self.offset
        return self.parse_dictionary(self.brackets(opener), start)

    def parse_dictionary(self, text: str, start: int) -> Attributes:
        if self.annotation_aliases:
            text = self.annotation_aliases.sub(lambda match: self.module.aliases[match[0]], text)
        try:
            return parse_dictionary(text)
        except Malformed as fault:
            raise self.error(str(fault), start) from None

    def location(self) -> str:
        return "loc" + self.brackets("(") if self.accept("loc") else ""
