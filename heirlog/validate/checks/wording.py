"""Naming ops and values as the user's source does."""

from collections.abc import Sequence

from heirlog.ir.core import Module, Op, Value
from heirlog.support.errors import Diagnostic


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
