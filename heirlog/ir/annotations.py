"""HEIR's `mgmt.mgmt` annotations, and the other attributes that sit on arguments and results."""

import re
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Literal, NamedTuple

from heirlog.ir import attributes, types
from heirlog.ir.core import NO_ATTRIBUTES, Attributes, Op, Value

KEY = "mgmt.mgmt"
Side = Literal["arg", "res"]
_FIELD = re.compile(r"(level|dimension|scale)\s*=\s*(-?\d{1,9}|(?<=[= ])\d+)(?:\s*:\s*i\d+)?")
_COUNTED_LOOPS = ("scf.for", "affine.for")
_SLOTTED = (*_COUNTED_LOOPS, "scf.while", "secret.generic", "func.call")


class Mgmt(NamedTuple):
    """One annotation. `dimension` is the degree plus 1. `scale` is its text, or empty."""

    level: int
    dimension: int = 2
    scale: str = ""

    def __str__(self) -> str:
        dimension = "" if self.dimension == 2 else f", dimension = {self.dimension}"
        return f"#mgmt.mgmt<level = {self.level}{dimension}{self.scale and ', scale = '}{self.scale}>"


@lru_cache(maxsize=1024)
def _parse(text: str) -> Mgmt:
    items = attributes.split(text.removeprefix("#mgmt.mgmt")) if text.startswith("#mgmt.mgmt<") else []
    fields = {match[1]: match[2] for item in items if (match := _FIELD.fullmatch(item))}
    if "level" not in fields or len(fields) != len(items) or len(fields["level"] + fields.get("dimension", "")) > 9:
        raise attributes.Malformed(f"expected #mgmt.mgmt<level = N, ...>, found '{text[:60]}'")
    return Mgmt(int(fields["level"]), int(fields.get("dimension", 2)), fields.get("scale", ""))


def read(dictionary: Attributes) -> Mgmt | None:
    return _parse(dictionary[KEY]) if KEY in dictionary else None


def written(dictionary: Attributes, annotation: Mgmt | None) -> Attributes:
    """`dictionary` with this annotation, or with none."""
    if annotation == read(dictionary):
        return dictionary
    return attributes.without(dictionary, KEY) if annotation is None else {**dictionary, KEY: str(annotation)}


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


def _described_arguments(op: Op) -> Sequence[Value | None]:
    """For each `arg` slot, the block argument that it describes."""
    if op.name in _COUNTED_LOOPS:
        return [*[None] * (len(op.operands) - len(op.results)), *op.regions[0].args[1:]]
    return op.regions[0].args if op.name in (*_SLOTTED, "func.func") and op.regions else ()


def declared(op: Op) -> Iterator[tuple[Value, Mgmt]]:
    """The annotated values among the results of `op` and the arguments of its regions."""
    if op.regions or op.name in _SLOTTED:
        for value, slot in zip(_described_arguments(op), slots(op, "arg"), strict=False):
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


def annotate(op: Op, annotations: Mapping[Value, Mgmt]) -> None:
    """Write the given annotations of the values that `op` defines, takes or returns, where HEIR looks for them."""

    def update(side: Side, values: Sequence[Value | None]) -> None:
        old = slots(op, side)
        new = [written(d, annotations[v]) if v and v in annotations else d for d, v in zip(old, values, strict=False)]
        if new != old[: len(new)]:
            set_slots(op, side, new)

    if op.name == "func.func":
        if op.regions[0].ops:
            update("arg", op.regions[0].args)
            update("res", op.regions[0].ops[-1].operands)
        return
    given = [annotations[value] for value in op.results if value in annotations]
    if op.name in _SLOTTED or "__resattrs" in op.attrs or len(set(given)) > 1:
        update("arg", op.operands if op.name == "func.call" else _described_arguments(op))
        update("res", op.results)
        if KEY in op.attrs and given:
            op.attrs = written(op.attrs, given[0] if len(set(given)) == 1 else None)
    elif given:
        op.attrs = written(op.attrs, given[0])
