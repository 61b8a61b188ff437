"""How a program is to be run and judged."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from heirlog.support.errors import HeirlogError
from heirlog.support.limits import MAX_STEPS


@dataclass(frozen=True, kw_only=True)
class Conditions:
    """Each field is the option of `heirlog run` or `heirlog compare` of the same name."""

    arguments: Sequence[Any] = ()
    seed: int = 0
    max_steps: int = MAX_STEPS
    tolerance: float = 1e-3
    fit_tolerance: float = 0.05
    secret: Sequence[int] = ()
    samples: Any = None
    precision: float | None = None
    rounds: int = 1
    seconds: float = 0
    threads: int = 1
    profile: bool = False

    def __post_init__(self) -> None:
        if self.precision is not None and not 0 < self.precision < math.inf:
            raise HeirlogError(f"the precision must be a finite number above 0, not {self.precision:g}")

    @classmethod
    def take(cls, settings: dict[str, Any]) -> dict[str, Any]:
        """Takes the entries that are its fields out of `settings`."""
        return {name: settings.pop(name) for name in cls.__dataclass_fields__ if name in settings}
