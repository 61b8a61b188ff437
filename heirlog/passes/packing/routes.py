"""A linear map between two layouts, as rotations of ciphertexts, weights for them, and a fold."""

from collections import defaultdict
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np

from heirlog.ir.arrays import Array
from heirlog.passes.linear.synthesis import SMALL_WHOLE
from heirlog.passes.packing.elements import ONE, Terms
from heirlog.passes.packing.graph import runs_of
from heirlog.passes.packing.layouts import JUNK, ZERO, Layout

_CELLS_AT_ONCE = 1 << 20


class Run(NamedTuple):
    """The sum of `length` rotations, each `stride` slots past the last."""

    stride: int
    length: int


class Demand(NamedTuple):
    """The `terms` that a map puts in `layout`, with the row and the slot that each goes to."""

    layout: Layout
    terms: Terms
    rows: Array
    slots: Array

    @classmethod
    def of(cls, terms: Terms, layout: Layout) -> "Demand":
        elements = layout.cells.ravel()[layout.used]
        starts = np.searchsorted(terms.rows, elements)
        which, own = runs_of(starts, np.searchsorted(terms.rows, elements, "right") - starts)
        return cls(layout, terms.at(own), *np.divmod(layout.used[which], layout.width))


class Stencil(NamedTuple):
    """Row `target` gets the sum of these `sources`, rotated by each shift and multiplied by its weight."""

    target: int
    sources: list[int]
    shifts: tuple[int, ...]
    weights: tuple[float, ...]


@dataclass
class Route:
    """Diagonal N rotates row `sources[N]` by `shifts[N]` for row `targets[N]`. Each term of the demand lies on one
    of the `diagonals`, in one of the `slots`, which repeat after `width`. The `fold` adds up each row at the end.

    By its `kind`, a diagonal has a weight for each slot; or one weight for all; or none, and each row is multiplied
    by a `mask` after the fold.
    """

    demand: Demand
    targets: Array
    sources: Array
    shifts: Array
    diagonals: Array
    slots: Array
    width: int
    fold: Run
    kind: Literal["diagonals", "bare", "masked"] = "diagonals"
    mask: Array | None = None

    @cached_property
    def weights(self) -> Array:
        """One of those on each diagonal."""
        weights = np.ones(len(self.shifts), self.demand.terms.weights.dtype)
        if self.kind != "masked":
            weights[self.diagonals] = self.demand.terms.weights
        return weights

    @property
    def levels(self) -> int:
        return int(self.kind != "bare" or not are_small_wholes(self.weights))

    @cached_property
    def pairs(self) -> list[slice]:
        """The diagonals of each pair of rows."""
        ends = np.flatnonzero((np.diff(self.targets) != 0) | (np.diff(self.sources) != 0)) + 1
        return list(map(slice, [0, *ends], [*ends, len(self.shifts)])) if len(self.shifts) else []

    @cached_property
    def stencils(self) -> list[Stencil]:
        alike: dict[tuple[int, tuple[int, ...], tuple[float, ...]], list[int]] = defaultdict(list)
        for pair in self.pairs:
            order = np.argsort(self.shifts[pair])
            shifts, weights = (tuple(each[pair][order].tolist()) for each in (self.shifts, self.weights))
            alike[int(self.targets[pair.start]), shifts, weights].append(int(self.sources[pair.start]))
        return [Stencil(target, sources, *rest) for (target, *rest), sources in alike.items()]  # type: ignore[arg-type]


def are_small_wholes(weights: Array) -> bool:
    """Whether products with them are a few additions."""
    return bool(((weights == np.round(weights)) & (np.abs(weights) <= SMALL_WHOLE)).all())


def runs_in(stencil: Stencil) -> list[Run] | None:
    """The runs that give its shifts, less the first, when they are applied in turn. None if there are none."""
    shifts, runs = np.array(stencil.shifts), []
    if len(set(stencil.weights)) > 1:
        return None
    while len(shifts) > 1:
        steps = np.diff(shifts)
        count = int(np.argmax(np.append(steps != steps[0], True))) + 1
        if len(shifts) % count or (np.diff(shifts.reshape(-1, count)) != steps[0]).any():
            return None
        runs.append(Run(int(steps[0]), count))
        shifts = shifts[::count]
    return runs


def route(demand: Demand, source: Layout, drops_junk: bool) -> Route | None:
    """None if the source lacks an element. If it `drops_junk`, the junk of the source goes no further."""
    target, terms, rows, slots = demand
    period, width = min(source.width, target.width), max(source.width, target.width)
    places = source.nearest(terms.columns, rows, slots, period)
    if (places < 0).any():
        return None
    origins, found = np.divmod(places, source.width)
    shifts, fold = (found - slots) % period, Run(period, source.width // period)
    if target.fold and target.fold[0] * target.fold[1] == source.width <= target.width:
        fold = Run(*target.fold)
        slots, shifts = slots + shifts - shifts % fold.stride, shifts % fold.stride
    else:
        shifts = _centred(shifts, period)
        slots = (found - shifts) % width if fold.length > 1 else slots
    keys, diagonals = _numbered((rows * source.rows + origins) * 2 * period + shifts + period)
    pairs, steps = np.divmod(keys, 2 * period)
    way = Route(demand, *np.divmod(pairs, source.rows), steps - period, diagonals, slots, width, fold)
    if (terms.factors != ONE).any() or (fold.length > 1 and fold.stride != period):
        return way
    uniform = np.array_equal(way.weights[diagonals], terms.weights)
    if uniform and (source.is_clean or not drops_junk) and _brings_no_more(way, source, target.cells != JUNK):
        return replace(way, kind="bare")
    mask = np.zeros(target.cells.shape, terms.weights.dtype)
    mask[rows, demand.slots] = terms.weights
    if np.array_equal(mask[rows, demand.slots], terms.weights) and _brings_no_more(way, source, mask != 0):
        return replace(way, kind="masked", mask=mask)
    return way


def _numbered(keys: Array) -> tuple[Array, Array]:
    """The distinct keys, and which of them each is."""
    if not len(keys) or keys.max() > 4 * len(keys):
        return np.unique(keys, return_inverse=True)
    present = np.bincount(keys) > 0
    return np.flatnonzero(present), (np.cumsum(present) - 1)[keys]


def _centred(shifts: Array, period: int) -> Array:
    """Those past the widest gap count as negative, so that a window round 0 is one run."""
    present = np.flatnonzero(np.bincount(shifts))
    if len(present) < 2 or (gaps := np.diff(present)).max() <= present[0] + period - present[-1]:
        return shifts
    return np.where(shifts > present[gaps.argmax()], shifts - period, shifts)


def _brings_no_more(way: Route, source: Layout, watched: Array) -> bool:
    """Whether the rotations bring nothing but their terms and zeros to the watched slots of the target."""
    filled, counts = source.cells != ZERO, np.bincount(way.diagonals)
    for pair in way.pairs:
        slots = np.flatnonzero(np.tile(watched[way.targets[pair.start]], way.width // watched.shape[1]))
        row, shifts, start, size = filled[way.sources[pair.start]], way.shifts[pair], 0, 1
        while start < len(shifts):
            brought = row[(slots + shifts[start : start + size, None]) % source.width].sum(1)
            if (brought != counts[pair][start : start + size]).any():
                return False
            start, size = start + size, min(8 * size, 1 + _CELLS_AT_ONCE // len(slots))
    return True
