"""The choices that a user can make. Each field is the command-line option of the same name."""

import math
import os
import reprlib
from dataclasses import dataclass, fields
from numbers import Integral, Real
from pathlib import Path
from types import UnionType
from typing import Any, Literal, get_args, get_origin

from heirlog.support.errors import HeirlogError

SCHEMES = ("bgv", "bfv", "ckks")
_ACCEPTED: dict[type, Any] = {bool: bool, int: Integral, float: Real, str: str, Path: (str, os.PathLike)}
_NOUNS = {bool: "boolean", int: "integer", float: "number", str: "string", Path: "path"}


@dataclass(frozen=True, kw_only=True)
class Options:
    """`passes` is None for the default pipeline, and `mixed_degree` is None for the target's own rule.

    A tuple may be given as a list, and a path as a string.
    """

    passes: tuple[str, ...] | None = None
    engine: Literal["auto", "souffle", "clingo"] = "auto"
    rules: tuple[Path, ...] = ()
    check: bool = True
    time_limit: float = 60.0

    target: str = "heir"
    scheme: str | None = None
    mixed_degree: bool | None = None
    max_degree: int = 2
    order: Literal["relinearize-first", "modreduce-first", "auto"] = "relinearize-first"

    scope: Literal["global", "block"] = "global"
    solver: Literal["cut", "ilp"] = "cut"
    objective: Literal["time", "count"] = "time"
    assumed_trips: int = 16

    ring_size: int | None = None
    prime_bits: tuple[int, ...] = ()
    plaintext_modulus: int | None = None
    precision_allowance: float = 0.0

    level_budget: int | None = None
    input_range: tuple[float, float] | None = None
    index_range: tuple[int, int] | None = None
    max_rotation_keys: int | None = None

    unroll_factor: int | None = None
    distribute_through: tuple[str, ...] | None = None

    poly_method: Literal["depth", "ps", "horner"] = "depth"
    degree: int | None = None
    domain: tuple[float, float] | None = None
    max_error: float | None = None

    def __post_init__(self) -> None:
        if isinstance(self.target, os.PathLike):
            object.__setattr__(self, "target", os.fsdecode(self.target))
        for field in fields(self):
            given, kind = getattr(self, field.name), Literal[*SCHEMES, None] if field.name == "scheme" else field.type
            try:
                object.__setattr__(self, field.name, _converted(given, kind))
            except (TypeError, ValueError, OverflowError):
                raise HeirlogError(f"{field.name} must be {_described(kind)}, not {reprlib.repr(given)}") from None
        for name in ("input_range", "index_range"):
            if (ends := getattr(self, name)) and not -math.inf < ends[0] <= ends[1] < math.inf:
                raise HeirlogError(f"{name} must be two finite numbers, the lower first, not {ends}")


def _converted(value: Any, kind: Any) -> Any:
    """`value` as the type `kind`, where that is only another spelling of it."""
    origin, parts = get_origin(kind), get_args(kind)
    if origin is UnionType:
        return None if value is None else _converted(value, parts[0])
    if origin is tuple and isinstance(value, list | tuple):
        kinds = parts[:1] * len(value) if parts[-1] is ... else parts
        return tuple(_converted(item, part) for item, part in zip(value, kinds, strict=True))
    if origin is Literal and isinstance(value, str | None) and value in parts:
        return value
    if not isinstance(value, _ACCEPTED.get(kind, ())) or (isinstance(value, bool) and kind is not bool):
        raise TypeError
    return kind(value)


def _described(kind: Any) -> str:
    origin, parts = get_origin(kind), get_args(kind)
    if origin is UnionType:
        return f"{_described(parts[0])} or None"
    if origin is Literal:
        return f"one of {', '.join(map(str, parts))}"
    if origin is tuple:
        return f"a list of {'' if parts[-1] is ... else f'{len(parts)} '}{_NOUNS[parts[0]]}s"
    return f"{'an' if kind is int else 'a'} {_NOUNS[kind]}"
