"""Reading and writing the text of attributes."""

import re
from collections.abc import Iterable, Sequence
from functools import lru_cache

from heirlog.ir.core import STRING, Attributes, Op

_BRACKET = re.compile(rf'{STRING}|dense<[^<>"]*>|->|[<>]=?|[()\[\]{{}},"]')
_CLOSERS = {"(": ")", "[": "]", "{": "}", "<": ">", "<=": ">"}
_ENTRY = re.compile(rf"({STRING}|[A-Za-z_][\w$.-]*)\s*(?:=\s*(\S.*))?", re.DOTALL)
_INTEGER = re.compile(r"(-?)\s*(0x[0-9a-fA-F]{1,200}|[0-9]{1,200})\s*(?::\s*(?:index|[su]?i\d+))?")
_ESCAPE = re.compile(rb"\\([0-9a-fA-F]{2}|.)")
_ESCAPES = {b"n": b"\n", b"t": b"\t"}
_RESOURCE = re.compile(rf'({STRING}|[\w$.-]+)\s*:\s*"([^"]*)"')
_BARE_SYMBOL = re.compile(r"[A-Za-z_][\w$.]*", re.ASCII)


class Malformed(ValueError):
    """Text that is not the attribute it should be. `offset` is where, if that is known."""

    def __init__(self, message: str, offset: int | None = None) -> None:
        super().__init__(message)
        self.offset = offset


def skip_brackets(text: str, start: int, commas: list[int] | None = None) -> int:
    """The offset after the bracket that closes the one at `start`. Its own commas are added to `commas`."""
    expected: list[str] = []
    for match in _BRACKET.finditer(text, start):
        token = match[0]
        if token == ",":
            if commas is not None and len(expected) == 1:
                commas.append(match.start())
        elif token in ("<=", ">=") and expected and expected[-1] == ")":
            continue  # a comparison in an affine set
        elif token in _CLOSERS:
            expected.append(_CLOSERS[token])
        elif token[0] in ")]}>":
            if token[0] != (closer := expected.pop()):
                raise Malformed(f"expected '{closer}', found '{token[0]}'", match.start())
            if not expected:
                return match.start() + 1
        elif token == '"':
            raise Malformed("this string is never closed", match.start())
    raise Malformed(f"this '{text[start]}' is never closed", start)


def split(text: str) -> list[str]:
    """The items of a bracketed list, such as `[a, {b, c}]`."""
    commas: list[int] = []
    if text[:1] not in _CLOSERS or skip_brackets(text, 0, commas) != len(text):
        raise Malformed(f"expected a bracketed list, found '{text[:40]}'")
    bounds = zip([0, *commas], [*commas, len(text) - 1], strict=True)
    items = [text[start + 1 : end].strip() for start, end in bounds]
    return [] if items == [""] else items


@lru_cache(maxsize=4096)
def parse_dictionary(text: str) -> Attributes:
    """`{a = 1, b}` as a mapping, in which a unit attribute is the empty text."""
    entries = {}
    for item in split(text):
        match = _ENTRY.fullmatch(item)
        if not match:
            raise Malformed(f"expected 'name = value', found '{item[:40]}'")
        name = match[1][1:-1] if _BARE_SYMBOL.fullmatch(match[1].strip('"')) and match[1][0] == '"' else match[1]
        if name in entries:
            raise Malformed(f"attribute {name} is given twice")
        entries[name] = "" if match[2] in (None, "unit") else match[2]
    return entries


def format_dictionary(attributes: Attributes, brackets: str = "{}") -> str:
    entries = ", ".join([f"{name} = {text}" if text else name for name, text in attributes.items()])
    return f"{brackets[0]}{entries}{brackets[1]}"


@lru_cache(maxsize=1024)
def parse_dictionaries(text: str) -> Sequence[Attributes]:
    return tuple(map(parse_dictionary, split(text)))


def format_dictionaries(dictionaries: Iterable[Attributes]) -> str:
    return f"[{', '.join(map(format_dictionary, dictionaries))}]"


def without(attributes: Attributes, *names: str) -> Attributes:
    return {name: text for name, text in attributes.items() if name not in names}


def integer(text: str) -> int | None:
    """The value of an integer or boolean attribute, such as `3 : index`; None for any other."""
    if text in ("true", "false"):
        return int(text == "true")
    match = _INTEGER.fullmatch(text)
    return int(match[1] + match[2], 16 if match[2].startswith("0x") else 10) if match else None


def integers(text: str) -> list[int]:
    """The entries of `array<i64: 1, 2>` or `[1, 2]`."""
    inner = text.partition(":")[2][:-1] if text.startswith("array") else text[1:-1]
    values = [integer(item.strip()) for item in inner.split(",") if inner.strip()]
    if None in values:
        raise Malformed(f"expected a list of integers, found '{text[:40]}'")
    return [value for value in values if value is not None]


def format_integers(values: Iterable[int], type: str = "i64") -> str:
    entries = ", ".join(map(str, values))
    return f"array<{type}: {entries}>" if entries else f"array<{type}>"


def unquote(text: str) -> str:
    """The content of a string or of a symbol, with escapes read."""
    text = text.removeprefix("@")
    if not text.startswith('"'):
        return text

    def unescape(match: re.Match[bytes]) -> bytes:
        return bytes.fromhex(match[1].decode()) if len(match[1]) == 2 else _ESCAPES.get(match[1], match[1])

    return _ESCAPE.sub(unescape, text[1:-1].encode()).decode(errors="backslashreplace")


@lru_cache(maxsize=2)
def resources(section: str) -> Attributes:
    """The hexadecimal text of each resource in a file's `{-# ... #-}`, by name."""
    return {unquote(name): blob for name, blob in _RESOURCE.findall(section)}


def format_symbol(string: str) -> str:
    """The reference `@name` for the string attribute `"name"`."""
    return "@" + (string[1:-1] if _BARE_SYMBOL.fullmatch(string[1:-1]) else string)


def symbol_name(op: Op) -> str:
    return unquote(op.props.get("sym_name", ""))
