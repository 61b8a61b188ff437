"""What a backend is asked to run, and what it answers."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import median
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from heirlog.ir import types
from heirlog.targets.parameters import SchemeParameters

_BOOLEANS = {"true": "1", "false": "0"}
Code = TypeVar("Code")


class Invocation(NamedTuple, Generic[Code]):
    """A program, and the cleartext arguments to encrypt for it."""

    emitted: Code
    arguments: Sequence[Any]

    def flat(self, index: int, type: str) -> list[Any]:
        return list(np.asarray(self.arguments[index], bool if types.element(type) == "i1" else None).ravel().tolist())


@dataclass(frozen=True)
class Measurement:
    """Flat decrypted `results`, the processor `seconds` of each evaluation, and the bits of noise budget left.

    If the program did not build or panicked, `status` says which, and `cause` why. Where the code has clocks,
    `ops` holds the count and the seconds of each kind of op in one evaluation, on average. `parameters` are given by
    a library that makes its own.
    """

    results: list[list[int | float]] = field(default_factory=list)
    seconds: list[float] = field(default_factory=list)
    noise_budget: float | None = None
    status: str = "ran"
    cause: str = ""
    ops: dict[str, Any] = field(default_factory=dict)
    parameters: SchemeParameters | None = None

    @property
    def median_seconds(self) -> float | None:
        return median(self.seconds) if self.status == "ran" else None


def read_number(text: str) -> int | float:
    """Results come as text, since JSON has no infinity."""
    text = _BOOLEANS.get(text, text)
    return int(text) if text.lstrip("-").isdigit() else float(text)
