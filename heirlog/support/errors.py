"""Messages for users: where, what, why and the remedy."""

import re
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple


def printable(name: str) -> str:
    r"""A file's name as text that can be encoded: a byte that is not UTF-8 is written as `\xff`."""
    return re.sub("[\udc80-\udcff]", lambda byte: f"\\x{ord(byte[0]) & 0xFF:x}", name)


class Position(NamedTuple):
    """A place in a file. Line and column count from 1; 0 means not known."""

    file: str
    line: int = 0
    column: int = 0

    def __str__(self) -> str:
        return ":".join([printable(self.file), *(str(number) for number in self[1:] if number)])


@dataclass(frozen=True)
class Diagnostic:
    """One finding, with the chain of causes behind it."""

    message: str
    position: Position | None = None
    severity: Literal["error", "warning", "note"] = "error"
    code: str = ""
    notes: tuple["Diagnostic", ...] = ()
    help: str = ""

    def __str__(self) -> str:
        code = f" [{self.code}]" if self.code else ""
        lines = [f"{self.position or 'heirlog'}: {self.severity}: {self.message}{code}", *map(str, self.notes)]
        if self.help:
            lines.append(f"help: {self.help}")
        return "\n".join(lines)

    def data(self) -> dict[str, Any]:
        """As JSON data, with None for what is not known. docs/commands.md gives the keys."""
        file, line, column = self.position or Position("")
        return {
            "severity": self.severity,
            "code": self.code or None,
            "message": self.message,
            "file": printable(file) or None,
            "line": line or None,
            "column": column or None,
            "notes": [note.data() for note in self.notes],
            "help": self.help or None,
        }


class HeirlogError(Exception):
    """Bad input or a refusal. Its text is ready to show."""

    def __init__(self, message: str, position: Position | None = None, help: str = "") -> None:
        self.diagnostic = Diagnostic(printable(message), position, help=help)
        super().__init__(str(self.diagnostic))


class Refusal(HeirlogError):
    """A program that would give a wrong result, with the finding that shows it."""

    def __init__(self, diagnostic: Diagnostic) -> None:
        Exception.__init__(self, str(diagnostic))
        self.diagnostic = diagnostic
