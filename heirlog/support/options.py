"""The choices that a user can make. Each field is the command-line option of the same name."""

from dataclasses import dataclass, fields
from pathlib import Path
from typing import Literal, get_args, get_origin

from heirlog.support.errors import HeirlogError

SCHEMES = ("bgv", "bfv", "ckks")


@dataclass(frozen=True, kw_only=True)
class Options:
    """`passes` is None for the default pipeline, and `mixed_degree` is None for the target's own rule."""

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

    unroll_factor: int | None = None
    distribute_through: tuple[str, ...] | None = None

    poly_method: Literal["depth", "ps", "horner"] = "depth"
    degree: int | None = None
    domain: tuple[float, float] | None = None
    max_error: float | None = None

    def __post_init__(self) -> None:
        choices = {field.name: get_args(field.type) for field in fields(self) if get_origin(field.type) is Literal}
        for name, allowed in {**choices, "scheme": (*SCHEMES, None)}.items():
            if getattr(self, name) not in allowed:
                raise HeirlogError(f"{name} must be one of {', '.join(map(str, allowed))}")
