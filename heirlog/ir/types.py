"""What the canonical text of a type says."""

import re
from collections.abc import Sequence
from functools import lru_cache

from heirlog.ir.attributes import Malformed, skip_brackets, split

_SECRET = "!secret.secret<"
_SHAPED = re.compile(r"(tensor|memref|vector)<((?:(?:\d+|\?)x)*)(.*)>", re.DOTALL)
_INTEGER = re.compile(r"[su]?i(\d{1,8})")
_FLOAT = re.compile(r"b?f\d+\w*|tf32")
INDEX_BITS = 64
FLOAT_CODES = {"f16": ">e", "f32": ">f", "f64": ">d"}
"""The `struct` format of each float type."""


def is_secret(type: str) -> bool:
    return type.startswith(_SECRET)


def secret_of(type: str) -> str:
    return type if is_secret(type) else f"{_SECRET}{type}>"


def plain_of(type: str) -> str:
    return type[len(_SECRET) : -1] if is_secret(type) else type


@lru_cache(maxsize=1024)
def shape(type: str) -> tuple[int | None, ...]:
    """The dimensions, with None for a dynamic one. A scalar has none."""
    match = _SHAPED.fullmatch(plain_of(type))
    return tuple(None if size == "?" else int(size) for size in match[2].split("x")[:-1]) if match else ()


def row_length(type: str) -> int:
    """The size of the last axis, which a rotation turns; 1 for a scalar, or where it is not known."""
    return (1, *shape(type))[-1] or 1


@lru_cache(maxsize=1024)
def is_shaped(type: str) -> bool:
    return _SHAPED.fullmatch(plain_of(type)) is not None


@lru_cache(maxsize=1024)
def element(type: str) -> str:
    match = _SHAPED.fullmatch(plain_of(type))
    return (split(f"<{match[3]}>") or [""])[0] if match else plain_of(type)


def with_element(type: str, new: str) -> str:
    match = _SHAPED.fullmatch(type)
    return f"{match[1]}<{match[2]}{new}{match[3].removeprefix(element(type))}>" if match else new


def is_float(type: str) -> bool:
    return _FLOAT.fullmatch(element(type)) is not None


@lru_cache(maxsize=1024)
def integer_bits(type: str) -> int | None:
    """The width of an integer or index element; None for any other."""
    if element(type) == "index":
        return INDEX_BITS
    match = _INTEGER.fullmatch(element(type))
    return int(match[1]) if match else None


def mismatch(name: str, found: str, expected: str) -> str:
    """Why a value of type `found` will not do."""
    message = f"{name or 'a value'} has type {found}, where {expected} is expected"
    if found == secret_of(expected):
        return f"{message}: a secret can be used only as an operand of a secret.generic, through its block argument"
    return f"{message}: that type hides that it is secret" if expected == secret_of(found) else message


def format_results(results: Sequence[str]) -> str:
    return results[0] if len(results) == 1 and not results[0].startswith("(") else f"({', '.join(results)})"


def function_type(arguments: Sequence[str], results: Sequence[str]) -> str:
    return f"({', '.join(arguments)}) -> {format_results(results)}"


@lru_cache(maxsize=256)
def signature(type: str) -> tuple[Sequence[str], Sequence[str]]:
    """The argument and result types of a function type."""
    end = skip_brackets(type, 0) if type.startswith("(") else 0
    if not type.startswith(" -> ", end):
        raise Malformed(f"expected a function type, found '{type[:40]}'")
    results = type[end + 4 :]
    return split(type[:end]), split(results) if results.startswith("(") else [results]
