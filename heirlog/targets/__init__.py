"""Targets: what a backend accepts above degree 1, and what its ops cost. docs/targets.md gives the file format."""

import math
import re
import tomllib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any

from heirlog.support.errors import HeirlogError, Position, printable
from heirlog.support.files import read_text
from heirlog.support.options import SCHEMES as SCHEMES

FORMAT = 1
BUILT_IN = ("heir", "seal", "openfhe", "lattigo", "heir-lattigo")
PRICED = ("relinearize", "rotate", "modreduce", "mul", "mul_plain", "add")
KERNEL_ROWS = ("linear_transform", "baby_step", "giant_step", "diagonal", "chebyshev", "bootstrap")
RUNTIME_ROWS = ("digits", "key_product", "division", "rescale", "term", "wide_term", "product")
DEFAULT_RING_SIZE = 16384
_PRICED_AS = {"sub": "add", "negate": "add", "add_plain": "add", "adjust_scale": "mul_plain"}
_ROLES = (*_PRICED_AS, "add", "mul_plain", "modreduce", "level_reduce", "level_reduce_min")


def _is_number(value: object, low: float, high: float) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and low <= value <= high


def _is_costs(value: object, roles: Sequence[str] = PRICED) -> bool:
    return isinstance(value, dict) and all(
        role in roles and isinstance(row, list) and row and all(_is_number(cost, 0, 1e9) for cost in row)
        for role, row in value.items()
    )


def _is_rings(value: object) -> bool:
    sizes = [str(1 << bits) for bits in range(10, 18)]
    return isinstance(value, dict) and all(
        size in sizes and _is_costs(costs, PRICED + KERNEL_ROWS + RUNTIME_ROWS) for size, costs in value.items()
    )


_KEYS: dict[str, tuple[Callable[[Any], bool], str]] = {
    "max_degree": (lambda value: isinstance(value, int) and _is_number(value, 2, 8), "an integer from 2 to 8"),
    "mixed_degree": (lambda value: isinstance(value, bool), "true or false"),
    "ordered_subtraction": (lambda value: isinstance(value, bool), "true or false"),
    "quadratic_factor": (lambda value: _is_number(value, 1, 100), "a number from 1 to 100"),
    "accepts_quadratic": (
        lambda value: isinstance(value, list) and all(role in _ROLES for role in value),
        f"a list drawn from {', '.join(_ROLES)}",
    ),
    "costs": (_is_costs, f"a table of {', '.join(PRICED)}, each a list of microseconds by level"),
    "rings": (_is_rings, f"a table by ring size, each like costs but with {', '.join(KERNEL_ROWS + RUNTIME_ROWS)} too"),
}


@dataclass(frozen=True)
class Target:
    """A backend under one scheme. With `ordered_subtraction`, a subtrahend's degree may not pass its minuend's.

    `ring_size` is that of `--ring-size`. Ask `prices.Prices` what an op costs: `cost` only reads the measured rows.
    """

    name: str
    max_degree: int
    mixed_degree: bool
    accepts_quadratic: frozenset[str]
    quadratic_factor: float
    costs: Mapping[str, Sequence[float]]
    ordered_subtraction: bool = False
    rings: Mapping[int, Mapping[str, Sequence[float]]] = field(default_factory=dict)
    ring_size: int | None = None

    def at_ring(self, ring_size: int) -> "Target":
        """This target with the rows of a ring size, kernels included. Where none was measured, cost goes as N log N."""
        costs: dict[str, Sequence[float]] = {}
        rings = {**self.rings, DEFAULT_RING_SIZE: {**self.rings.get(DEFAULT_RING_SIZE, {}), **self.costs}}
        for size in sorted(rings, key=lambda size: -abs(math.log2(size / ring_size))):
            costs |= _scaled(rings[size], size, ring_size)
        return replace(self, costs=costs)

    def cost(self, role: str, level: int, degree: int = 1) -> int:
        """Microseconds for an op whose operands have this level and degree. Roles with no row cost 0."""
        row = self.costs.get(_PRICED_AS.get(role, role))
        if row is None:
            return 0
        # Past the table, cost grows with the number of primes.
        cost = row[max(level, 0)] if level < len(row) else row[-1] * (level + 1) / len(row)
        if role == "relinearize":
            return max(1, round(cost)) * max(1, degree - 1)
        return round(cost) + round(cost * (self.quadratic_factor - 1)) * (degree - 1)


def _scaled(costs: Mapping[str, Sequence[float]], measured: int, wanted: int) -> dict[str, list[float]]:
    factor = wanted * math.log2(wanted) / (measured * math.log2(measured))
    return {role: [cost * factor for cost in row] for role, row in costs.items()}


def load_target(name: str, scheme: str | None) -> Target:
    """A built-in target or a TOML file. With no scheme, or under BFV, the `bgv` section applies."""
    return _built_in(name, scheme) if name in BUILT_IN else _load(name, scheme)


@cache
def _built_in(name: str, scheme: str | None) -> Target:
    return _load(name, scheme)


def _load(name: str, scheme: str | None) -> Target:
    settings = _settings(name, scheme)
    return Target(printable(name), **{**settings, "accepts_quadratic": frozenset(settings["accepts_quadratic"])})


def _settings(name: str, scheme: str | None) -> dict[str, Any]:
    path = Path(__file__).with_name(f"{name}.toml") if name in BUILT_IN else Path(name)
    if not path.exists():
        raise HeirlogError(f"there is no target {name}", help=f"give one of {', '.join(BUILT_IN)}, or a TOML file")
    text = read_text(path)

    def fault(key: str, message: str, help: str = "") -> HeirlogError:
        """With the key's line, if only one line sets it."""
        sets_key = re.compile(rf"\s*{re.escape(key)}\s*=")
        lines = [number for number, line in enumerate(text.split("\n"), 1) if sets_key.match(line)]
        return HeirlogError(message, Position(str(path), lines[0] if len(lines) == 1 else 0), help)

    try:
        document = tomllib.loads(text)
    except (ValueError, RecursionError) as cause:
        raise HeirlogError(f"this is not valid TOML: {cause}", Position(str(path))) from None
    if type(version := document.pop("format", FORMAT)) is not int:
        raise fault("format", f"format must be an integer, not {version!r}", f"write format = {FORMAT}")
    if version != FORMAT:
        raise fault("format", f"this release reads target format {FORMAT}, not {version}")
    base = document.pop("base", None if name in BUILT_IN else "heir")
    if base not in (None, *BUILT_IN):
        raise fault("base", f"base must be one of {', '.join(BUILT_IN)}")
    sections = {key: document.pop(key) for key in SCHEMES if key in document}
    for key, section in sections.items():
        if not isinstance(section, dict):
            raise fault(key, f"{key} must be a table, such as [{key}]")
    for table in (document, *sections.values()):
        for key, value in table.items():
            if key not in _KEYS:
                raise fault(key, f"a target has no key {key}", f"the keys are {', '.join(_KEYS)}")
            if not _KEYS[key][0](value):
                raise fault(key, f"{key} must be {_KEYS[key][1]}")
    settings = _settings(base, scheme) if base else {}
    for table in (document, sections.get("ckks" if scheme == "ckks" else "bgv", {}), sections.get(scheme or "", {})):
        settings = {**settings, **table, **_amended_costs(settings, table)}
    return settings


def _amended_costs(settings: dict[str, Any], table: dict[str, Any]) -> dict[str, Any]:
    """A row that `table` gives, at any ring size, replaces the rows of that name at every other."""
    given = {int(size): rows for size, rows in table.get("rings", {}).items()}
    costs = dict(settings.get("costs", {}))
    for size in sorted(given, key=lambda size: -abs(math.log2(size / DEFAULT_RING_SIZE))):
        costs |= _scaled({role: row for role, row in given[size].items() if role in PRICED}, size, DEFAULT_RING_SIZE)
    replaced = {role for rows in (table.get("costs", {}), *given.values()) for role in rows}
    rings = {
        size: {k: v for k, v in rows.items() if k not in replaced} for size, rows in settings.get("rings", {}).items()
    }
    rings |= {size: {**rings.get(size, {}), **rows} for size, rows in given.items()}
    return {"costs": costs | table.get("costs", {}), "rings": rings}
