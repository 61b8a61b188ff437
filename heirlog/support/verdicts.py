"""The outcome of a check."""

from dataclasses import dataclass
from typing import Literal

from heirlog.support.errors import Diagnostic

_EXIT_STATUS = {"holds": 0, "violated": 1, "unknown": 3}


@dataclass(frozen=True)
class Verdict:
    """`summary` says in one line what was shown, and how. `diagnostics` are the violations or the doubts."""

    status: Literal["holds", "violated", "unknown"]
    summary: str
    diagnostics: tuple[Diagnostic, ...] = ()

    @property
    def exit_status(self) -> int:
        return _EXIT_STATUS[self.status]

    def __str__(self) -> str:
        return "\n".join([*map(str, self.diagnostics), self.summary])
