"""Layouts that may suit a tensor: by its shape alone, or because they follow the layout of what it is made from."""

import math
from collections.abc import Iterator

import numpy as np

from heirlog.ir.arrays import Array
from heirlog.passes.packing.graph import Map, Node, runs_of
from heirlog.passes.packing.layouts import JUNK, ZERO, Layout, power_of_two
from heirlog.passes.packing.routes import Demand

_LEAST_FAN_TO_SPREAD, _MOST_OFFSETS_TRIED, _MOST_SPARSENESS, _MOST_TAPS = 8, 2000, 16, 200


def plain(node: Node, slots: int) -> Layout:
    """Row-major order, with no gaps."""
    return Layout.at(np.arange(node.size), slots)


def _aligned(size: int, slots: int) -> int:
    """The room for so many slots, if what follows is to start at a multiple of it or in a new ciphertext."""
    return power_of_two(size) if size <= slots else -(-size // slots) * slots


def by_shape(node: Node, slots: int) -> Iterator[Layout]:
    """Each axis outermost, with the others packed into aligned blocks; and all sides padded to powers of two."""
    shape = [size for size in node.shape if size > 1]
    if len(shape) < 2:
        return
    for axis, size in enumerate(shape):
        rest = np.arange(node.size // size).reshape([1 if at == axis else side for at, side in enumerate(shape)])
        yield Layout.at(np.indices(shape, sparse=True)[axis] * _aligned(rest.size, slots) + rest, slots)
    yield Layout.at(np.ravel_multi_index(tuple(np.indices(shape)), list(map(power_of_two, shape))), slots)
    if len(node.batches) > 1 and node.first.size > 1:
        yield _stacked(node, slots)


def _stacked(node: Node, slots: int) -> Layout:
    """Each batch in ciphertexts of its own."""
    room = _aligned(size := node.size // node.shape[0], slots)
    return Layout.at(np.arange(node.shape[0])[:, None] * room + np.arange(size), min(room, slots))


def following(node: Node, map: Map, source: Layout, slots: int) -> Iterator[Layout]:
    anchors = np.where(map.leads >= 0, source.first(map.leads), -1)
    if (anchors < 0).all():
        return
    if map.fan == 1 and source.has_copies and (copied := _copied(map, source)):
        yield copied
    ranks = _ranks(anchors)
    if (ranks.max() + 1) * source.cells.size <= _MOST_SPARSENESS * max(node.size, slots):
        yield from _placed(np.where(anchors < 0, -1, ranks * source.cells.size + anchors), source, slots)
    if map.fan > 1 and anchors.min() >= 0:
        window = source.first(map.terms.columns[map.terms.rows == map.counts.argmax()])
        yield from _strided(anchors.reshape(node.shape), np.sort(window) - window.min(), source, slots)
    if map.fan >= _LEAST_FAN_TO_SPREAD:
        yield from _spread(node, source, slots)


def _copied(map: Map, source: Layout) -> Layout | None:
    """Each element wherever the source has a copy of the one that it reads."""
    readers = np.full(map.source.size + 2, ZERO)
    readers[map.terms.columns] = map.terms.rows
    cells = readers[source.cells]
    return Layout(cells[(cells >= 0).any(1)]) if len(np.unique(cells[cells >= 0])) == map.size else None


def _ranks(anchors: Array) -> Array:
    """How many earlier elements have the same anchor."""
    order = np.argsort(anchors, kind="stable")
    ranks = np.empty_like(order)
    ranks[order] = np.arange(len(order)) - np.searchsorted(anchors[order], anchors[order])
    return np.where(anchors < 0, 0, ranks)


def _placed(places: Array, source: Layout, slots: int) -> Iterator[Layout]:
    """Elements with no place take the first free ones. Where half of the width does, a fold fills the rest."""
    if len(homeless := np.flatnonzero(places < 0)):
        places[homeless] = np.setdiff1d(np.arange(len(places)), places)[: len(homeless)]
    yield (layout := Layout.at(places, slots if source.rows == 1 else source.width, source.width))
    width = layout.width
    while width >= 2 * len(places) and np.bincount(places % (width // 2)).max() == 1:
        width //= 2
    if width < layout.width:
        yield Layout.at(places % width, slots, width)


def _strided(anchors: Array, window: Array, source: Layout, slots: int) -> Iterator[Layout]:
    """As a convolution's: the axes that move the window keep the source's strides, and channels take the room left.

    A border can hide the first term of a window, so strides are read at the far end of each axis. A channel that is
    offset by one of the shifts in the `window` needs few new ones.
    """
    indices = np.indices(anchors.shape, sparse=True)
    places, channel = np.zeros(anchors.shape, np.int64), np.zeros(anchors.shape, np.int64)
    for axis, size in enumerate(anchors.shape):
        line = anchors[tuple(slice(None) if at == axis else -1 for at in range(anchors.ndim))]
        steps = np.diff(line)[(size - 1) // 2 :]
        if not np.ptp(line):
            channel = channel * size + indices[axis]
        else:
            places = places + (line[indices[axis]] if np.ptp(steps) else indices[axis] * steps[0])
    places -= places.min()
    taken, block = places[channel == 0], _aligned(places.max() + 1, slots)
    if len(np.unique(taken)) < len(taken) or block > source.cells.size * 2:
        return
    channels, offsets, filled = channel.max() + 1, list[int](), np.zeros(block, bool)
    room = block - taken.max()
    for offset in [*window[window < room], *range(min(room, _MOST_OFFSETS_TRIED))][:_MOST_OFFSETS_TRIED]:
        if len(offsets) < channels and not filled[taken + offset].any():
            filled[taken + offset] = True
            offsets.append(offset)
    for shared in dict.fromkeys((len(offsets), 1)):
        if channels * block // shared <= _MOST_SPARSENESS * max(anchors.size, slots):
            yield Layout.at(channel // shared * block + np.array(offsets)[channel % shared] + places, slots)


def _spread(node: Node, source: Layout, slots: int) -> Iterator[Layout]:
    """For a dense map. Each repetition of the source serves a few elements, whose sums are spread over its slots."""
    numbers, dense = np.arange(node.size), power_of_two(node.size)
    for width in (2 * dense, 8 * dense):
        if width <= source.width:
            yield Layout.at(numbers, slots, width)
    most = min(slots // source.width, dense)
    for blocks in (most, most // 2, most // 4):
        if blocks > 1 and (run := dense // blocks) < source.width:
            cells = Layout.at(numbers // run * source.width + numbers % run, slots, blocks * source.width).cells
            yield Layout(np.where(cells < 0, JUNK, cells), fold=(run, source.width // run))


def for_contraction(node: Node, slots: int) -> Iterator[tuple[Layout, Layout]]:
    """Layouts of the two factors of the products that a sum such as a matrix product adds up.

    The summed index is split three ways: over blocks of a ciphertext, which a fold adds; over groups of ciphertexts;
    and over a run of rotations. In rotation r, the product for (i, j) has the summed index i + j + r, so each factor
    of a run is one vector, rotated along j or along i. With margins for the whole run, that needs no mask.
    """
    batch, rank = node.first, len(node.shape)
    if not batch.summed_axes or len(node.batches) > 1 or len(node.operands) < 2:
        return
    left, right = ([size > 1 for size in (1,) * (rank - each.ndim) + each.shape] for each in batch.operands)
    kinds = [0 if at in batch.summed_axes else 1 if left[at] == right[at] else 2 + right[at] for at in range(rank)]
    sides = [math.prod(size for size, own in zip(node.shape, kinds, strict=True) if own == kind) for kind in range(4)]
    points = np.arange(node.size).reshape(node.shape).transpose(np.argsort(kinds, kind="stable")).reshape(sides)
    summed, batches, height, width = sides
    yield _rolled(points, slots, 1, False)
    if height * width == 1:
        return
    # With sides that are powers of two, a factor that was computed needs no copies: its ciphertext repeats.
    room = [(0, 0), (0, 0), (0, power_of_two(height) - height), (0, power_of_two(width) - width)]
    if (padded := np.pad(points, room, constant_values=ZERO)).size <= 2 * slots:
        yield from (_rolled(each, slots, 1, False) for each in (padded, padded.swapaxes(2, 3)))
    runs = sorted({-(-summed // (1 << bits)) for bits in range(summed.bit_length())} - {1})
    blocks = {run: power_of_two(batches * _area(points, run)) for run in runs}
    fitting = [run for run, block in blocks.items() if block <= slots and -(-summed // run) * block <= 2 * slots]
    for run in fitting[:3]:
        yield _rolled(points, slots, run, True)
    if not fitting and (run := min(summed, height, width)) > 1:
        yield _rolled(points, slots, run, False)


def _pitch(points: Array, run: int) -> int:
    return int(points.shape[3] + (run - 1) * (points.shape[3] > 1))


def _area(points: Array, run: int) -> int:
    """Of one matrix of products, with margins for a run of rotations."""
    return int(points.shape[2] + (run - 1) * (points.shape[2] > 1)) * _pitch(points, run)


def _rolled(points: Array, slots: int, run: int, margins: bool) -> tuple[Layout, Layout]:
    pitch, area = _pitch(points, run if margins else 1), _area(points, run if margins else 1)
    block, parts = _aligned(points.shape[1] * area, slots), -(-len(points) // run)
    blocks = max(1, min(slots // block, power_of_two(parts)))
    k, b, i, j = np.ix_(*map(np.arange, points.shape))
    cells, width = np.full((-(-parts // blocks), run, blocks * block), ZERO), min(blocks * block, slots)
    cells[k // run // blocks, (k - i - j) % run, k // run % blocks * block + b * area + i * pitch + j] = points

    def factor(step: int, uses: int) -> Layout:
        """One whose elements are each used once gains nothing by rotating."""
        if run == 1 or uses == 1:
            return Layout(cells.reshape(-1, width))
        reached = np.any([np.roll(cells[:, r] >= 0, r * step, 1) for r in range(run)], 0)
        rolls = np.stack([np.roll(reached, -r * step, 1) for r in range(run)], 1)
        own = np.where((cells < 0) & rolls & margins, JUNK, cells)
        return Layout(own.reshape(-1, width), step, roll=(run, blocks * block // width))

    return factor(1, points.shape[3]), factor(pitch, points.shape[2])


def feeding(map: Map, target: Layout, slots: int, most_rows: int) -> Iterator[Layout]:
    """Layouts of the source of `map`, in at most so many ciphertexts, from which `target` is cheap to compute."""
    if map.fan == 1:
        columns = np.full(map.size + 2, ZERO)
        columns[map.terms.rows] = map.terms.columns
        cells = columns[target.cells]
        cells = _overlaid(cells, *target.roll, target.step) if target.roll else cells
        if len(cells := cells[(cells >= 0).any(1)]) <= most_rows and len(cells):
            yield Layout(cells, target.step if target.roll else 1)
    elif not target.fold and target.rows == 1:
        most = slots // target.width
        for rows, blocks in dict.fromkeys([(1, most), (1, most // 4), (2, most)]):
            if rows * blocks > 1 and rows <= most_rows and (layout := _shared_out(map, target, rows, blocks)):
                yield layout
        if map.size > 1 and 1 < most < map.fan <= _MOST_TAPS and (layout := _by_phase(map, target, most)):
            yield layout


def _by_phase(map: Map, target: Layout, most_blocks: int) -> Layout | None:
    """For windows that overlap. What one tap reads for all sums is a vector, and the vectors of taps that are whole
    strides apart are rotations of each other. So each such phase needs just one block.
    """
    _, terms, _, slots = Demand.of(map.terms, target)
    ends = map.terms.columns[map.starts[terms.rows] + map.counts[terms.rows] - 1]
    whole = map.counts[terms.rows] == map.fan
    # A window that a border cuts short is placed by the whole ones.
    indices = np.column_stack([*np.unravel_index(terms.rows, map.shape), np.ones_like(slots)])
    anchors = np.rint(indices @ np.linalg.lstsq(indices[whole], ends[whole], rcond=None)[0])
    taps, blocks = np.unique(terms.columns - anchors), np.full((most_blocks, target.width), ZERO)
    if len(taps) > map.fan:
        return None
    count = 0
    for tap in taps:
        own = terms.columns - anchors == tap
        columns, at = terms.columns[own], slots[own]
        for block in blocks[:count]:
            places = Layout(block[None]).first(columns)
            moved = (at + (places - at)[np.argmax(places >= 0)]) % target.width
            if (places >= 0).any() and ((block[moved] == columns) | (block[moved] < 0)).all():
                block[moved] = columns
                break
        else:
            if (count := count + 1) > most_blocks:
                return None
            blocks[count - 1, at] = columns
    return Layout(blocks[: power_of_two(count)].reshape(1, -1))


def _overlaid(cells: Array, run: int, rows: int, step: int) -> Array:
    """One vector for each run, of which the others are rotations as far as there is room."""
    vectors = cells.reshape(-1, run, rows * cells.shape[1])
    first = vectors[:, 0]
    for turn in range(1, run):
        first = np.where(first < 0, np.roll(vectors[:, turn], turn * step, 1), first)
    return first.reshape(-1, cells.shape[1])


def _shared_out(map: Map, target: Layout, rows: int, blocks: int) -> Layout | None:
    """Each sum's terms, shared out over blocks that a fold adds. A run of sums that read the same elements, as those
    of a dense layer do, finds several in each block by rotating it.
    """
    blocks, elements = min(blocks, power_of_two(-(-map.fan // rows))), target.cells.ravel()[target.used]
    each, firsts = -(-map.fan // (rows * blocks)), map.leads[elements]
    alike = target.used[firsts == firsts[0]]
    if each > 1 and len(alike) < 2:
        return None
    step = int(alike[1] - alike[0]) if each > 1 else 1
    if (each - 1) * step >= target.width or map.source.size > rows * blocks * target.width:
        return None
    which, terms = runs_of(map.starts[elements], map.counts[elements])
    order, slot, columns = terms - map.starts[elements][which], target.used[which], map.terms.columns[terms]
    for run in dict.fromkeys((each, power_of_two(each))):
        cells = np.full(rows * blocks * target.width, ZERO)
        start = order // run * target.width
        ahead = start % (blocks * target.width) + slot + (order - slot // step) % run * step
        places = start - start % (blocks * target.width) + ahead % (blocks * target.width)
        cells[places] = columns
        if np.array_equal(cells[places], columns):
            table = cells.reshape(rows, -1)
            return Layout(table[(table >= 0).any(1)], step)
    return None
