"""Sums of rotations with whole coefficients, which need no product: in stages, and as rows and columns."""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping
from itertools import pairwise

from heirlog.passes.linear.graph import Graph, PlannedOp, Pricer

Stencil = Mapping[int, int]
"""The coefficient of each shift."""
_STRIDES_TRIED = 6
_RADICES = (2, 4, 8)


def rotated_sum(graph: Graph, pricer: Pricer, node: PlannedOp, stencil: Stencil, period: int) -> PlannedOp:
    """`node` repeats itself after `period` slots."""
    stencil = {shift % period: times for shift, times in sorted(stencil.items())}
    shared, first = (price + pricer.key_price for price in pricer.steps(node.level))
    radix = min(_RADICES, key=lambda size: (first + (size - 2) * shared) / math.log2(size))
    parts = _factors(stencil, period, radix) if len(stencil) > 2 else None
    if parts and len(stencil) > 64:
        return _by_parts(graph, pricer, node, parts, period)
    direct = graph.total((graph.rotate(node, shift), times) for shift, times in stencil.items())
    return min(direct, _by_parts(graph, pricer, node, parts, period), key=pricer.time) if parts else direct


def _by_parts(
    graph: Graph, pricer: Pricer, node: PlannedOp, parts: list[tuple[Stencil, Stencil]], period: int
) -> PlannedOp:
    inner = [(rotated_sum(graph, pricer, node, first, period), second) for first, second in parts]
    return graph.total((rotated_sum(graph, pricer, made, second, period), 1) for made, second in inner)


def _factors(stencil: Stencil, period: int, radix: int) -> list[tuple[Stencil, Stencil]] | None:
    """Pairs of smaller stencils, such that to apply one after the other and add it all up gives this one."""
    shifts = sorted(stencil)
    gaps = Counter((after - before) % period for before, after in pairwise([*shifts, shifts[0]]))
    strides = {gap for gap, _ in gaps.most_common(_STRIDES_TRIED)} | {k - shifts[0] for k in shifts[1:_STRIDES_TRIED]}

    def merit(stride: int) -> tuple[int, int]:
        """Few kinds of row, and few rows."""
        kinds = _rows(stencil, stride, period)
        return len(kinds) + sum(map(len, kinds.values())) + sum(len(row) for row in kinds if len(set(row)) > 1), stride

    stride = min(strides, key=merit)
    parts = []
    for row, starts in _rows(stencil, stride, period).items():
        if len(row) > 2 and len(set(row)) == 1:
            parts += _halved(len(row), stride, starts, period, radix)
        else:
            parts.append(({index * stride: times for index, times in enumerate(row)}, starts))
    if any(len(part) == len(stencil) for pair in parts for part in pair):
        return None
    return [_anchored(first, second, period) for first, second in parts]


def _rows(stencil: Stencil, stride: int, period: int) -> dict[tuple[int, ...], dict[int, int]]:
    """The runs of shifts that are `stride` apart: for each pattern of coefficients, its starts and their multiples."""
    kinds: dict[tuple[int, ...], dict[int, int]] = defaultdict(dict)
    left = dict(stencil)
    # A run that closes on itself has no first shift.
    for start in sorted(stencil, key=lambda shift: ((shift - stride) % period in stencil, shift)):
        row, shift = [], start
        while shift in left:
            row.append(left.pop(shift))
            shift = (shift + stride) % period
        if row:
            common = math.gcd(*row) * (1 if row[0] > 0 else -1)
            kinds[tuple(times // common for times in row)][start] = common
    return kinds


def _halved(length: int, stride: int, starts: Stencil, period: int, radix: int) -> list[tuple[Stencil, Stencil]]:
    """Runs of equal coefficients in groups of up to `radix`, or triples, with one left over where none divides them."""
    sizes = (size for size in (8, 4) if size <= radix and size < length and not length % size)
    size = next(sizes, 3 if length % 2 and not length % 3 else 2)
    # What is left over is the end that needs a rotation anyway.
    spare = (
        None
        if not length % size
        else 0
        if any(not (k + (length - 1) * stride) % period for k in starts)
        else length - 1
    )
    places = range(spare == 0, length - (spare == length - 1), size)
    outer = {(start + place * stride) % period: times for start, times in starts.items() for place in places}
    parts: list[tuple[Stencil, Stencil]] = [({index * stride: 1 for index in range(size)}, outer)]
    if spare is not None:
        parts.append(({0: 1}, {(start + spare * stride) % period: times for start, times in starts.items()}))
    return parts


def _anchored(first: Stencil, second: Stencil, period: int) -> tuple[Stencil, Stencil]:
    """The same product, moved so that both have the shift 0 if they can, which saves a rotation."""
    move = next((shift for shift in first if -shift % period in second), 0)
    return {k - move: times for k, times in first.items()}, {k + move: times for k, times in second.items()}
