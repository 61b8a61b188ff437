"""The tensors that get a layout, and the linear maps between them."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property

import numpy as np

from heirlog.ir import types
from heirlog.ir.arrays import Array
from heirlog.passes.linear.weights import SMALLEST_FOLDED
from heirlog.passes.packing.elements import NOTHING, ONE, Batch, Elements, Terms

_ENDS = ("argument", "received", "sent", "result")
ELEMENTWISE = ("sum", "product", "function")
_FAN_WORTH_KEEPING, _MOST_SUMMED_SIDE_BY_SIDE, _MOST_TERMS_COMPARED = 4, 256, 4096
_MOST_SCALING = 2.0**8
"""Undoing a scaling multiplies the noise by as much."""


def runs_of(starts: Array, counts: Array) -> tuple[Array, Array]:
    """For runs of numbers with these starts and lengths: which run each number is in, and the numbers."""
    which = np.repeat(np.arange(len(counts)), counts)
    return which, np.arange(len(which)) + (starts - np.cumsum(counts) + counts)[which]


@dataclass(eq=False)
class Map:
    """What `source` adds to each element of a tensor of this `shape`.

    The rows of `terms` rise, and its columns count in the source. `leads` has the column that each sum names first,
    or -1. Like sums name like terms first.
    """

    source: "Node"
    shape: tuple[int, ...]
    terms: Terms
    leads: Array

    @property
    def size(self) -> int:
        return len(self.leads)

    @cached_property
    def key(self) -> Hashable:
        """Equal for small maps with the same terms, of which a long program has thousands."""
        small = len(self.terms.rows) <= _MOST_TERMS_COMPARED
        return (self.terms.weights.dtype, *(each.tobytes() for each in self.terms)) if small else self

    @cached_property
    def counts(self) -> Array:
        return np.bincount(self.terms.rows, minlength=self.size)

    @cached_property
    def starts(self) -> Array:
        return np.asarray(np.cumsum(self.counts) - self.counts)

    @cached_property
    def fan(self) -> int:
        return int(self.counts.max())


@dataclass(eq=False)
class Operand:
    """The sum of some maps and of a public `offset`."""

    type: str
    maps: list[Map]
    offset: Terms


@dataclass(eq=False)
class Node:
    """Like batches, side by side. A square has one operand.

    `box` says which of their elements it holds, counted through them all: along each axis, those that are read.
    """

    batches: list[Batch]
    box: Array
    operands: list[Operand] = field(default_factory=list)

    @classmethod
    def of(cls, batches: list[Batch]) -> "Node":
        shape = (len(batches), *batches[0].shape) if batches[1:] else batches[0].shape
        return cls(batches, np.arange(len(batches) * batches[0].size).reshape(shape))

    @property
    def first(self) -> Batch:
        return self.batches[0]

    @property
    def shape(self) -> tuple[int, ...]:
        return self.box.shape

    @property
    def size(self) -> int:
        return self.box.size

    @property
    def numbers(self) -> Array:
        return self.within(batch.numbers for batch in self.batches)

    def within(self, parts: Iterable[Array]) -> Array:
        """Of an array for each batch, the entries for its own elements."""
        return np.asarray(_joined(parts)[self.box.ravel()])

    def narrow(self, readers: Sequence[Map]) -> None:
        read = np.zeros(self.shape, bool)
        for map in readers:
            read.reshape(-1)[map.terms.columns] = True
        axes = range(read.ndim)
        box = self.box[np.ix_(*(read.any(tuple(other for other in axes if other != axis)) for axis in axes))]
        if box.size < self.size:
            places = np.full(self.size + 1, -1)
            places[box.ravel()], self.box = np.arange(box.size), box
            for map in readers:
                map.terms, map.leads = map.terms._replace(columns=places[map.terms.columns]), places[map.leads]


def nodes_of(elements: Elements) -> list[Node]:
    """Each comes after those that it reads."""
    live = _live(elements.batches)
    depths: dict[Batch, int] = {}
    groups: dict[Hashable, list[Batch]] = defaultdict(list)
    for batch in live:
        depths[batch] = max((depths[read] for read in batch.reads), default=0) + batch.kept
        if batch.kept:
            alike = batch.looped and batch.kind in ELEMENTWISE
            alike &= not batch.summed_axes or batch.size <= _MOST_SUMMED_SIDE_BY_SIDE
            key = batch.op, batch.kind, batch.type, batch.shape, batch.stretch, depths[batch]
            groups[key if alike else batch].append(batch)
    nodes = sorted(map(Node.of, groups.values()), key=lambda node: (node.first.stretch.number, depths[node.first]))
    merger, readers = _Merger(elements, live, nodes), defaultdict[Node, list[Map]](list)
    for node in reversed(nodes):
        if node in readers and node.first.kind in ELEMENTWISE:
            node.narrow(readers[node])
        if node in readers or node.first.kind in _ENDS:
            node.operands = merger.operands(node)
        for operand in node.operands:
            for each in operand.maps:
                readers[each.source].append(each)
    fitted = {map for node in nodes if node.first.kind == "function" for map in _only_map(node)}
    for node, maps in readers.items():
        if scaling := next((map for map in maps if map in fitted), None):
            _scale_early(node, scaling, maps)
    return [node for node in nodes if node in readers or node.first.kind in _ENDS]


def _only_map(node: Node) -> list[Map]:
    maps = [map for operand in node.operands for map in operand.maps]
    return maps if len(maps) == 1 else []


def _is_weighted(map: Map) -> bool:
    return bool((np.abs(map.terms.weights) != 1).any())


def _scale_early(node: Node, scaling: Map, readers: Sequence[Map]) -> None:
    """A sum takes in the weights by which a function reads it, which saves their level. Its other readers undo them.

    No map gets weights that had none.
    """
    if node.first.kind != "sum" or not types.is_float(node.first.type):
        return
    [operand], terms = node.operands, scaling.terms
    once = scaling.fan == 1 and len(np.unique(terms.columns)) == len(terms.columns) and (terms.factors == ONE).all()
    sizes, affected = np.abs(terms.weights), [*readers, *operand.maps]
    if not once or not all(map(_is_weighted, affected)) or max(sizes.max(), 1 / sizes.min()) > _MOST_SCALING:
        return
    scales = np.ones(node.size)
    scales[terms.columns] = terms.weights
    scaled = [each.terms.weights * scales[each.terms.rows] for each in operand.maps]
    scaled += [each.terms.weights / scales[each.terms.columns] for each in readers]
    if all(np.abs(weights).max() >= SMALLEST_FOLDED for weights in scaled):
        for each, weights in zip([*operand.maps, *readers], scaled, strict=True):
            each.terms = each.terms._replace(weights=weights)
        operand.offset = operand.offset._replace(weights=operand.offset.weights * scales[operand.offset.rows])


def _live(batches: Sequence[Batch]) -> list[Batch]:
    """Those that are needed. Sums are kept where they would otherwise be computed twice, or inside a loop."""
    users: dict[Batch, set[Batch]] = defaultdict(set)
    readers: Counter[Batch] = Counter()
    live = []
    for batch in reversed(batches):
        found = users.pop(batch, set())
        if not found and batch.kind not in _ENDS:
            continue
        if batch.looped and batch.size == 1:
            shared = readers[batch] > 2 and batch.fan > _FAN_WORTH_KEEPING
        else:
            shared = len(found) > 1
        inside = any(user.stretch.block is not batch.stretch.block for user in found)
        batch.kept |= batch.fan > 0 and (shared or inside)
        live.append(batch)
        readers.update(set(batch.reads))
        for read in batch.reads:
            if len(users[read]) < 2:
                users[read] |= {batch} if batch.kept else found
    return live[::-1]


class _Merger:
    """Writes sums out, down to the elements of nodes."""

    def __init__(self, elements: Elements, live: Sequence[Batch], nodes: Sequence[Node]) -> None:
        self._nodes = nodes
        self._node, self._place = np.full(elements.count, -1, np.int32), np.zeros(elements.count, np.int32)
        self._node[ONE] = len(nodes)
        for number, node in enumerate(nodes):
            numbers = node.numbers
            self._node[numbers], self._place[numbers] = number, np.arange(node.size)
        self._sums = [batch.terms for batch in live if batch.terms]
        rows = _joined(batch.start + batch.terms.rows for batch in live if batch.terms)
        self._counts = np.bincount(rows, minlength=elements.count)
        self._starts = np.cumsum(self._counts) - self._counts
        self._columns = _joined(terms.columns for terms in self._sums)
        self._factors = _joined(terms.factors for terms in self._sums)
        self._weights = cache(lambda wide: _joined((terms.weights for terms in self._sums), wide))

    def operands(self, node: Node) -> list[Operand]:
        first = node.first
        if first.kind == "sum":
            return [self._operand(node.numbers, node.shape, first.type, True)]
        sides = [
            node.within(np.broadcast_to(batch.operands[side], batch.shape) for batch in node.batches)
            for side in range(len(first.operands))
        ]
        sides = sides[:1] if sides[1:] and np.array_equal(sides[0], sides[1]) else sides
        type = types.element(first.op.operands[0].type) if first.kind == "function" else first.type
        return [self._operand(numbers, node.shape, type) for numbers in sides]

    def _operand(self, numbers: Array, shape: tuple[int, ...], type: str, opened: bool = False) -> Operand:
        size, wide = len(numbers), np.float64 if types.is_float(type) else np.int64
        terms = Terms(np.arange(size), numbers, np.ones(size, wide), np.full(size, ONE)).at(numbers != NOTHING)
        terms, parts = self._opened(terms) if opened else terms, []
        while not (done := self._node[terms.columns] >= 0).all():
            parts.append(terms.at(done))
            terms = self._opened(_added_up(terms.at(~done)))
        terms = Terms(*map(np.concatenate, zip(*parts, terms, strict=True))) if parts else terms
        sources, maps = self._node[terms.columns], []
        for number in np.unique(sources[sources < len(self._nodes)]):
            own = terms.at(sources == number)
            own, leads = own._replace(columns=self._place[own.columns]), np.full(size, -1)
            leads[own.rows[::-1]] = own.columns[::-1]
            if len((own := _added_up(own)).rows):
                maps.append(Map(self._nodes[number], shape, own, leads))
        return Operand(type, maps, _added_up(terms.at(sources == len(self._nodes))))

    def _opened(self, terms: Terms) -> Terms:
        which, inner = runs_of(self._starts[terms.columns], self._counts[terms.columns])
        weights = terms.weights[which] * self._weights(terms.weights.dtype)[inner]
        factors = np.maximum(terms.factors[which], self._factors[inner])  # one of the two is ONE
        return Terms(terms.rows[which], self._columns[inner], weights, factors)


def _joined(parts: Iterable[Array], dtype: type = np.int64) -> Array:
    with np.errstate(invalid="ignore"):  # weights of the other kind are never read
        return np.concatenate([np.zeros(0, dtype), *(part.ravel().astype(dtype, copy=False) for part in parts)])


def _added_up(terms: Terms) -> Terms:
    """In order, with like terms as one."""
    if len(terms.rows) < 2:
        return terms
    keys = terms.rows * (int(terms.columns.max()) + 1) + terms.columns
    if (keys[1:] > keys[:-1]).all():
        return terms
    order = np.lexsort((terms.factors, keys)) if np.ptp(terms.factors) else np.argsort(keys, kind="stable")
    terms = terms.at(order)
    firsts = np.flatnonzero(np.r_[True, (np.diff(keys[order]) != 0) | (np.diff(terms.factors) != 0)])
    terms = terms.at(firsts)._replace(weights=np.add.reduceat(terms.weights, firsts))
    return terms.at(terms.weights != 0)
