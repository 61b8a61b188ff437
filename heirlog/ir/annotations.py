"""HEIR's `mgmt.mgmt` annotations, and the other attributes that sit on arguments and results."""

import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Literal, NamedTuple

from heirlog.ir import attributes, types
from heirlog.ir.core import NO_ATTRIBUTES, Attributes, Op, Value

KEY = "mgmt.mgmt"
Side = Literal["arg", "res"]
_FIELD = re.compile(r"(level|dimension|scale)\s*=\s*(-?\d{1,9}|(?<=[= ])\d{1,4000})(?:\s*:\s*i\d+)?")
_COUNTED_LOOPS = ("scf.for", "affine.for")
_SLOTTED = (*_COUNTED_LOOPS, "scf.while", "secret.generic", "func.call", "func.func")


class Mgmt(NamedTuple):
    """One annotation. `dimension` is the degree plus 1, and `scale` is HEIR's number for it, once there are primes."""

    level: int
    dimension: int = 2
    scale: int | None = None

    def __str__(self) -> str:
        dimension = "" if self.dimension == 2 else f", dimension = {self.dimension}"
        scale = "" if self.scale is None else f", scale = {self.scale}"
        return f"#mgmt.mgmt<level = {self.level}{dimension}{scale}>"


@lru_cache(maxsize=1024)
def _parse(text: str) -> Mgmt:
    items = attributes.split(text.removeprefix("#mgmt.mgmt")) if text.startswith("#mgmt.mgmt<") else []
    fields = {match[1]: match[2] for item in items if (match := _FIELD.fullmatch(item))}
    if "level" not in fields or len(fields) != len(items) or len(fields["level"] + fields.get("dimension", "")) > 9:
        raise attributes.Malformed(f"expected #mgmt.mgmt<level = N, ...>, found '{text[:60]}'")
    return Mgmt(**{name: int(number) for name, number in fields.items()})


def read(dictionary: Attributes) -> Mgmt | None:
    return _parse(dictionary[KEY]) if KEY in dictionary else None


def set_every_level(op: Op, level: int) -> None:
    """In all annotations that `op` holds: its own, and those of its arguments and results."""

    def relevelled(dictionary: Attributes) -> Attributes:
        keys = [key for key in (KEY, "__argattrs", "__resattrs", "arg_attrs", "res_attrs") if key in dictionary]
        changed = {key: re.sub(r"(?<=#mgmt\.mgmt<level = )\d+", str(level), dictionary[key]) for key in keys}
        return {**dictionary, **changed} if keys else dictionary

    op.attrs, op.props = relevelled(op.attrs), relevelled(op.props)


def other_attributes(op: Op) -> Attributes:
    """The attributes of `op` that describe none of its operands or results."""
    return attributes.without(op.attrs, KEY, "__argattrs", "__resattrs")


def has_slots(op: Op) -> bool:
    """Whether HEIR looks for an annotation of each argument and result of `op`, and not for one of them all."""
    return op.name in _SLOTTED


def slots(op: Op, side: Side) -> list[Attributes]:
    """The attributes of each argument (by operand number, for an op that is no function) or of each result."""
    if op.name == "func.func":
        text = op.props.get(f"{side}_attrs")
        count = len(types.signature(op.props["function_type"])[side == "res"])
    else:
        text = op.attrs.get(f"__{side}attrs")
        count = len(op.operands if side == "arg" else op.results)
    given = attributes.parse_dictionaries(text) if text else ()
    return [*given[:count], *[NO_ATTRIBUTES] * (count - len(given))]


def set_slots(op: Op, side: Side, dictionaries: Sequence[Attributes]) -> None:
    key = f"{side}_attrs" if op.name == "func.func" else f"__{side}attrs"
    holder = op.props if op.name == "func.func" else op.attrs
    if any(dictionaries):
        holder = {**holder, key: attributes.format_dictionaries(dictionaries)}
    else:
        holder = attributes.without(holder, key)
    if op.name == "func.func":
        op.props = holder
    else:
        op.attrs = holder


def described_arguments(op: Op) -> Sequence[Value | None]:
    """For each `arg` slot, the block argument that it describes."""
    if op.name in _COUNTED_LOOPS:
        return [*[None] * (len(op.operands) - len(op.results)), *op.regions[0].args[1:]]
    return op.regions[0].args if op.name in _SLOTTED and op.regions else ()


def declared(op: Op) -> Iterator[tuple[Value, Mgmt]]:
    """The annotated values among the results of `op` and the arguments of its regions."""
    if op.regions or op.name in _SLOTTED:
        for value, slot in zip(described_arguments(op), slots(op, "arg"), strict=False):
            if value and (annotation := read(slot)):
                yield value, annotation
        for index, (value, slot) in enumerate(zip(op.results, slots(op, "res"), strict=False)):
            if annotation := read(slot) or read(op.attrs):
                yield value, annotation
                if op.name == "scf.while":  # its body takes the values that would be its results
                    yield op.regions[1].args[index], annotation
    elif annotation := read(op.attrs):
        for value in op.results:
            yield value, annotation
