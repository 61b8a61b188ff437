"""Naming ops and values as the user's source does."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from heirlog.ir.core import Module, Op, Value
from heirlog.support.errors import Diagnostic

_SHOWN_OF_A_KIND = 5


def name(value: Value) -> str:
    return value.name or f"a value of {value.op.name}"


def counted(count: object, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def note(module: Module, op: Op, message: str) -> Diagnostic:
    return Diagnostic(message, module.position(op), "note")


def abridged(notes: Sequence[Diagnostic], limit: int) -> list[Diagnostic]:
    """At most `limit` notes: both ends of a long chain, and how much lies between them."""
    if len(notes) <= limit:
        return list(notes)
    head, tail = notes[: limit // 2], notes[-((limit - 1) // 2) :]
    gap = Diagnostic(f"... {len(notes) - limit + 1} more steps", notes[len(head)].position, "note")
    return [*head, gap, *tail]


def first_of_each_code(found: Iterable[Diagnostic]) -> list[Diagnostic]:
    """The first few of each code, and how many more there are."""
    kinds: dict[str, list[Diagnostic]] = {}
    for each in found:
        kinds.setdefault(each.code, []).append(each)
    for alike in kinds.values():
        if rest := alike[_SHOWN_OF_A_KIND:]:
            last = alike[_SHOWN_OF_A_KIND - 1]
            more = Diagnostic(f"{len(rest)} more like this, from here on", rest[0].position, "note")
            alike[_SHOWN_OF_A_KIND - 1 :] = [replace(last, notes=(*last.notes, more))]
    return [each for alike in kinds.values() for each in alike]
