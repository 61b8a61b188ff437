"""Files that hold several programs, as heir-opt's --split-input-file reads them."""

import re
from typing import NamedTuple

SEPARATOR = "// -----\n"
_MARKER = re.compile(r"// -----.*")
_CODE = re.compile(r"^[^\S\n]*+(?!//)\S", re.MULTILINE)


class Part(NamedTuple):
    """`body` starts on line `line` of its file."""

    line: int
    body: str

    @property
    def text(self) -> str:
        """The body after blank lines, so that messages give the lines of the whole file."""
        return "\n" * (self.line - 1) + self.body

    @property
    def blank(self) -> bool:
        return not _CODE.search(self.body)


def split(text: str) -> list[Part]:
    parts, line = [], 1
    for body in _MARKER.split(text.replace("\r\n", "\n").replace("\r", "\n")):
        parts.append(Part(line, body))
        line += body.count("\n")
    return parts
