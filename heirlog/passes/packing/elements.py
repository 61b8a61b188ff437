"""Every secret element of a program, by number. A tensor is an array of such numbers, so moving elements is free.

Elements come in batches, one for each time that an op is followed. A batch of sums is merged into whatever reads it,
unless it is `kept`.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np

from heirlog.ir import types
from heirlog.ir.arrays import Array
from heirlog.ir.core import Block, Op, Value
from heirlog.passes.linear.weights import SMALLEST_FOLDED

NOTHING, ONE = 0, 1
"""The numbers of the elements that are 0 and 1."""
Kind = Literal["public", "argument", "received", "sum", "product", "function", "rotation", "sent", "result"]
_GROWTH, _FEW_TERMS, _MOST_TERMS_TO_MERGE, _MOST_LAYERS = 2, 64, 1 << 23, 4


class Terms(NamedTuple):
    """Element `rows[n]` adds up `weights[n]` times element `columns[n]` times the public element `factors[n]`."""

    rows: Array
    columns: Array
    weights: Array
    factors: Array

    def at(self, where: Any) -> "Terms":
        return Terms(*(each[where] for each in self))


@dataclass(eq=False)
class Stretch:
    """A part of a new block with no control flow on secrets. It `runs` so often, and `ops` go before op `end`."""

    number: int
    block: Block
    constants: dict[str, Op]
    runs: float
    end: Op | None = None
    ops: list[Op] = field(default_factory=list)


@dataclass(eq=False)
class Batch:
    """The elements from `start` on. `operands` number those that it is computed from, and broadcast to `shape`.

    For sums, once all that is not kept is merged in: `fan` estimates the secret terms of each, `reach` bounds the
    elements that they read, `weight` is about the largest weight, and `factored` says that some are cleartext values.
    """

    kind: Kind
    op: Op
    type: str
    shape: tuple[int, ...]
    stretch: Stretch
    start: int
    looped: bool
    reads: Sequence["Batch"] = ()
    operands: Sequence[Array] = ()
    terms: Terms | None = None
    kept: bool = True
    fan: float = 1
    reach: int = 0
    weight: float = 1
    factored: bool = False
    summed_axes: tuple[int, ...] = ()
    value: Value | None = None
    """In the new program: what holds a public, argument or received batch, or the shift of a rotation."""
    tie: Value | None = None
    """In the source: the value whose layout it has."""

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def numbers(self) -> Array:
        return np.arange(self.start, self.start + self.size).reshape(self.shape)


class Elements:
    """New batches lie in `stretch`. They are `looped` while a loop is followed trip by trip."""

    stretch: Stretch

    def __init__(self) -> None:
        self.batches: list[Batch] = []
        self.count, self.looped = ONE + 1, False
        self.owners = np.full(1024, -1, np.int32)

    def add(self, kind: Kind, op: Op, type: str, shape: Sequence[int], operands: Sequence[Array] = ()) -> Batch:
        batch = Batch(kind, op, types.element(type), tuple(shape), self.stretch, self.count, self.looped)
        self.count += batch.size
        if self.count > len(self.owners):
            self.owners = np.concatenate([self.owners, np.empty(self.count, np.int32)])
        self.owners[batch.start : self.count] = len(self.batches)
        self.batches.append(batch)
        batch.operands = operands
        for operand in operands:
            for read, uses in self._uses(operand):
                _keep_if_it_grows(read, uses * batch.size // operand.size, batch.size)
                batch.reads = [*batch.reads, read]
        return batch

    def _uses(self, numbers: Array) -> list[tuple[Batch, int]]:
        owners = self.owners[numbers].ravel()
        if len(owners) < 8:
            listed = owners.tolist()
            return [(self.batches[owner], listed.count(owner)) for owner in dict.fromkeys(listed) if owner >= 0]
        if not len(owners := owners[owners >= 0]):
            return []
        counts = np.bincount(owners - (first := owners.min()))
        return [(self.batches[first + at], int(counts[at])) for at in np.flatnonzero(counts)]

    def sums(self, op: Op, type: str, shape: Sequence[int], terms: Terms) -> Batch:
        """The rows of `terms` rise."""
        live = (terms.weights != 0) & (terms.columns != NOTHING)
        terms = terms if live.all() else terms.at(live)
        batch, uses = self.add("sum", op, type, shape), self._uses(terms.columns)
        factored, rows = bool((terms.factors != ONE).any()), max(batch.size, 1)
        weight = float(np.abs(terms.weights).max(initial=0)) if types.is_float(type) else 1.0
        batch.terms, batch.kept, batch.reads = terms, False, [read for read, _ in uses]
        batch.fan, batch.weight, batch.factored = 0, 0 if uses else 1, factored
        for read, count in uses:
            _keep_if_it_grows(read, count, rows)
            # A term has one cleartext factor, and each further term between the same elements costs a gather.
            layered = (factored or read.factored) and min(read.fan, count / rows) > _MOST_LAYERS
            faint = read.weight * weight < min(SMALLEST_FOLDED, read.weight, weight)
            read.kept |= (factored and read.factored) or layered or faint
            batch.fan += count / rows * (1 if read.kept else read.fan)
            batch.reach += read.size if read.kept else read.reach
            batch.weight = max(batch.weight, weight * (1 if read.kept else read.weight))
            batch.factored |= read.factored and not read.kept
        batch.reach = min(batch.reach, self.count)
        batch.fan = min(batch.fan, batch.reach)
        return batch

    def shape_of(self, shape: tuple[int, ...], operands: Sequence[Array]) -> tuple[int, ...]:
        """The shape of an operand's own batch, if it is all of that in order: its axes mean more than a flat one's."""
        for numbers in operands:
            if numbers.shape == shape and numbers.size > 1 and numbers.flat[0] > ONE:
                batch = self.batches[int(self.owners[numbers.flat[0]])]
                if len(batch.shape) > len(shape) and np.array_equal(numbers.ravel(), batch.numbers.ravel()):
                    return batch.shape
        return shape


def _keep_if_it_grows(read: Batch, uses: int, rows: int) -> None:
    if read.kept or not _grows(read, uses, rows):
        return
    # Of a mean, keep the sum: that takes no level, and its reader's weights can take in the scaling.
    (total, *others) = (each for each in read.reads if each.fan)
    plain = total.terms and not total.factored and total.weight == 1 and (total.terms.weights == 1).all()
    if plain and not others and not total.kept and read.fan == total.fan > 1:
        total.kept, read.fan, read.reach = True, 1, total.size
    read.kept = _grows(read, uses, rows)


def _grows(read: Batch, uses: int, rows: int) -> bool:
    """Whether merging `read` into so many sums, which use its elements so often, gives many more terms."""
    apart, merged = uses + read.size * read.fan, uses * read.fan
    if merged <= _MOST_TERMS_TO_MERGE:
        merged = min(merged, rows * read.reach)
    return merged > max(_GROWTH * apart, _FEW_TERMS)
