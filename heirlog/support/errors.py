"""Messages for users: where, what, why and the remedy."""

from dataclasses import dataclass
from typing import Literal, NamedTuple


class Position(NamedTuple):
    """A place in a file. Line and column count from 1; 0 means not known."""

    file: str
    line: int = 0
    column: int = 0

    def __str__(self) -> str:
        return ":".join([self.file, *(str(number) for number in self[1:] if number)])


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


class HeirlogError(Exception):
    """Bad input or a refusal. Its text is ready to show."""

    def __init__(self, message: str, position: Position | None = None, help: str = "") -> None:
        self.diagnostic = Diagnostic(message, position, help=help)
        super().__init__(str(self.diagnostic))
