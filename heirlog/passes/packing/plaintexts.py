"""The plaintexts of a packed program: constants, and what is gathered from cleartext values."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Hashable

import numpy as np

from heirlog.ir import types
from heirlog.ir.arrays import Array, held, width
from heirlog.ir.core import Block, Value
from heirlog.ir.faults import Fault
from heirlog.passes.packing.cleartext import Builder, Pick, tensor_type
from heirlog.passes.packing.control import Outliner
from heirlog.passes.packing.elements import ONE, Stretch, Terms
from heirlog.passes.packing.graph import Node

_MOST_WEIGHTS = 1 << 28


class Plaintexts:
    """Writes matrices of weights. Those that are not constant are gathered outside all the loops that they can be."""

    def __init__(self, outliner: Outliner, slots: int) -> None:
        self._elements, self._slots, self._room = outliner.elements, slots, _MOST_WEIGHTS
        self._stretches: dict[Block, list[Stretch]] = defaultdict(list)
        self._gathers: dict[Hashable, Value] = {}
        for stretch in outliner.stretches:
            self._stretches[stretch.block].append(stretch)

    def constant(self, out: Builder, data: Array, element: str) -> Value:
        self._reserve(len(data))
        if types.is_float(element) and not np.isfinite(held(data, tensor_type(data.shape, element))).all():
            raise Fault("a secret meets a number here that is not finite, which no plaintext can hold")
        return out.constant(np.tile(data, self._slots // data.shape[1]), tensor_type((len(data), self._slots), element))

    def _reserve(self, rows: int) -> None:
        self._room -= rows * self._slots
        if self._room < 0:
            remedy = "move fewer elements against each other, or compile the program for a part of the data"
            raise Fault(f"the packed program would need plaintexts of over {_MOST_WEIGHTS:,} slots in all", remedy)

    def matrix(self, out: Builder, node: Node, shape: tuple[int, int], terms: Terms, element: str) -> Value:
        """Each term's weight and factor, added up in its row and column."""
        fixed, parts = terms.at(terms.factors == ONE), []
        if len(fixed.rows):
            data = np.zeros(shape, terms.weights.dtype)
            data[fixed.rows, fixed.columns] = fixed.weights
            parts.append(self.constant(out, data, element))
        if len((terms := terms.at(terms.factors != ONE)).rows):
            owners = np.unique(self._elements.owners[terms.factors])
            homes = (self._home(self._elements.batches[owner].value, node.first.stretch) for owner in owners)
            home = max(homes, key=lambda stretch: stretch.number)
            early = Builder(home.ops, out.constants, out.offset)
        while len(terms.rows):  # once for each term that shares a slot
            places, firsts = np.unique(terms.rows * shape[1] + terms.columns, return_index=True)
            # Equal weights are one value, so that `linear` can take them out of a sum.
            own = terms.at(firsts)
            key = home, shape, element, *(each.tobytes() for each in (places, own.factors, own.weights))
            if key not in self._gathers:
                self._gathers[key] = self._gathered(early, shape, own, places, element)
            parts.append(self._gathers[key])
            terms = terms.at(np.setdiff1d(np.arange(len(terms.rows)), firsts))
        for part in parts[1:]:
            parts[0] = early.arithmetic("add", parts[0], part)
        return parts[0]

    def _home(self, value: Value | None, user: Stretch) -> Stretch:
        assert value
        stretches = self._stretches[value.block]
        return stretches[bisect_right(stretches, user.number, key=lambda stretch: stretch.number) - 1]

    def _gathered(self, out: Builder, shape: tuple[int, int], terms: Terms, places: Array, element: str) -> Value:
        self._reserve(shape[0])
        owners, picks = self._elements.owners[terms.factors], defaultdict(list)
        for owner in np.unique(owners):
            batch, own = self._elements.batches[owner], owners == owner
            assert batch.value
            picks[types.element(batch.value.type)].append(
                Pick(batch.value, terms.factors[own] - batch.start, places[own])
            )
        first, *rest = (cast(out, out.gather(each, tensor_type(shape, own)), element) for own, each in picks.items())
        for part in rest:
            first = out.arithmetic("add", first, part)
        if (terms.weights != 1).any():
            data = np.zeros(shape, terms.weights.dtype)
            data.ravel()[places] = terms.weights
            first = out.arithmetic("mul", first, out.constant(data, first.type))
        return out.repeated(first, self._slots)


def cast(out: Builder, value: Value, element: str) -> Value:
    """To another width, or from integers to floats."""
    if (own := types.element(value.type)) == element:
        return value
    if types.is_float(own):
        name = "extf" if own < element else "truncf"
    elif types.is_float(element) or "index" in (own, element):
        name = "sitofp" if types.is_float(element) else "index_cast"
    else:
        name = "extsi" if width(own) < width(element) else "trunci"
    return out.op(f"arith.{name}", [value], types.with_element(value.type, element))
