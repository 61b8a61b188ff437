"""The ways to evaluate a linear map that is given by its diagonals, and the cheapest of them."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping
from itertools import pairwise

from heirlog.passes.linear.graph import Graph, PlannedOp, Pricer, Transform
from heirlog.passes.linear.shifts import rotated_sum
from heirlog.passes.linear.weights import Weight

Diagonals = Mapping[int, Weight]
Terms = Mapping[PlannedOp, Diagonals]
"""The sum, over each node and each of its shifts, of the weight times the rotated node."""

SMALL_WHOLE = 1024
"""Up to this, a whole factor is a few additions."""
_LOG_RATIOS = range(5)
_MOST_GROUPS = 16


class Synthesiser:
    """`period` tells after how many slots a node repeats itself. `score` is what is to be least."""

    def __init__(
        self,
        graph: Graph,
        pricer: Pricer,
        kernels: bool,
        period: Callable[[PlannedOp], int],
        score: Callable[[PlannedOp], float],
    ) -> None:
        self._graph, self._weights, self._pricer = graph, graph.weights, pricer
        self._period, self._score = period, score
        self._kernels = kernels and not graph.managed and not pricer.key_price and graph.weights.shape[:-1] == (1,)

    def cheapest(self, terms: Terms, multiplied: bool = False) -> PlannedOp:
        """With `multiplied`, every term passes just one product, as the scales of a managed program demand."""
        terms = self._merged(terms)
        whole = {} if multiplied else _selected(terms, self._is_small)
        rest = _selected(terms, lambda weight: multiplied or not self._is_small(weight))
        ways = [self._graph.total((part, 1) for part in self._parts(whole, rest))]
        if whole and rest:  # where there are products anyway, they may as well serve for all
            ways.append(self._weighted(terms))
        return min(ways, key=self._score)

    def _is_small(self, weight: Weight) -> bool:
        return weight.whole is not None and (self._graph.managed or abs(weight.whole) <= SMALL_WHOLE)

    def _parts(self, whole: Terms, rest: Terms) -> Iterator[PlannedOp]:
        if whole:
            yield self._unweighted({node: {k: w.whole or 0 for k, w in row.items()} for node, row in whole.items()})
        if rest:
            yield self._weighted(rest)

    def _merged(self, terms: Terms) -> Terms:
        """Nodes to which the same map, or its negative, is applied are added up first."""
        groups: dict[frozenset[tuple[int, Weight]], list[tuple[PlannedOp, int]]] = {}
        for node, row in terms.items():
            opposite = frozenset((k, self._weights.negate(w)) for k, w in row.items()) if groups else frozenset()
            key = opposite if opposite in groups else frozenset(row.items())
            groups.setdefault(key, []).append((node, -1 if key is opposite else 1))
        merged: dict[PlannedOp, Diagonals] = {}
        for group in groups.values():
            if (node := self._graph.total(group)) in merged or (group[1:] and node in terms):
                return terms
            merged[node] = terms[group[0][0]]
        return merged

    def _unweighted(self, stencils: Mapping[PlannedOp, Mapping[int, int]]) -> PlannedOp:
        graph = self._graph
        apart = graph.total(
            (rotated_sum(graph, self._pricer, node, stencil, self._period(node)), 1)
            if stencil.keys() != {0}
            else (node, stencil[0])
            for node, stencil in stencils.items()
        )
        if len(stencils) == 1:
            return apart
        by_shift: dict[int, list[tuple[PlannedOp, int]]] = defaultdict(list)
        for node, stencil in stencils.items():
            for shift, times in stencil.items():
                by_shift[shift].append((node, times))
        together = graph.total((graph.rotate(graph.total(group), shift), 1) for shift, group in by_shift.items())
        return min(apart, together, key=self._score)

    def _weighted(self, terms: Terms) -> PlannedOp:
        graph, weights = self._graph, self._weights
        ways = [*self._by_weight(terms)]
        ways.append(graph.total((min(self._single(node, row), key=self._score), 1) for node, row in terms.items()))
        if len(terms) > 1:
            ways.append(self._in_steps(terms, lambda shift: shift % weights.slots))
        return min(ways, key=self._score)

    def _by_weight(self, terms: Terms) -> Iterator[PlannedOp]:
        """Add up what has one weight, or whole multiples of one, and multiply afterwards."""
        distinct = dict.fromkeys(weight for row in terms.values() for weight in row.values())
        if len(distinct) > _MOST_GROUPS:
            return
        groups: dict[Weight, dict[PlannedOp, dict[int, int]]] = defaultdict(lambda: defaultdict(dict))
        units: list[Weight] = []
        multiples = {weight: self._multiple(weight, units) for weight in sorted(distinct, key=_size)}
        for node, row in terms.items():
            for shift, weight in row.items():
                unit, times = multiples[weight]
                groups[unit][node][shift] = times
        graph = self._graph
        yield graph.total((graph.make("mul_plain", self._unweighted(each), detail=w), 1) for w, each in groups.items())

    def _multiple(self, weight: Weight, units: list[Weight]) -> tuple[Weight, int]:
        for unit in units:
            ratio = _size(weight) / _size(unit) if 0 < _size(unit) < math.inf else 1
            for times in (round(ratio), -round(ratio)) if ratio <= _MOST_GROUPS else ():
                if self._weights.mul(unit, self._weights.number(times)) is weight:
                    return unit, times
        units.append(weight)
        return weight, 1

    def _single(self, node: PlannedOp, row: Diagonals) -> Iterator[PlannedOp]:
        graph, weights, slots = self._graph, self._weights, self._weights.slots
        yield self._in_steps({node: row}, lambda shift: 0)
        if row.keys() == {0}:
            return
        early: dict[Weight, dict[int, int]] = defaultdict(dict)
        for shift, weight in row.items():
            if len(early) <= _MOST_GROUPS:
                early[weights.rotate(weight, -shift)][shift] = 1
        if len(early) <= _MOST_GROUPS:
            products = ((graph.make("mul_plain", node, detail=weight), stencil) for weight, stencil in early.items())
            yield graph.total((rotated_sum(graph, self._pricer, *product, slots), 1) for product in products)
        if len(row) > 2:
            yield self._in_steps({node: row}, self._best_split(node, sorted(row)))
        for ratio in _LOG_RATIOS if self._kernels and len(row) > 1 else ():
            yield graph.make("transform", node, detail=Transform(tuple(sorted(row.items(), key=lambda d: d[0])), ratio))

    def _best_split(self, node: PlannedOp, shifts: list[int]) -> Callable[[int], int]:
        """The giant step of each shift. Shifts that lie round 0 are best seen as negative past the widest gap."""
        period, cost = self._period(node), self._pricer.prices.cost
        baby = self._pricer.steps(node.level)[0]
        giant = self._pricer.steps(node.level - 1)[1] + cost("modreduce", node.level)
        gaps = [(after - before, after) for before, after in pairwise([shifts[-1] - period, *shifts])]
        first = max(gaps)[1]
        signed = {shift: shift - period if first <= shift and first != shifts[0] else shift for shift in shifts}
        unit, span = math.gcd(*signed.values()), max(signed.values()) - min(signed.values()) + 1
        root = math.sqrt(span / unit * giant / max(baby, 1))
        strides = {unit * max(1, round(root * 2 ** (step / 4))) for step in range(-6, 7)}
        strides |= {unit << bit for bit in range(period.bit_length())}
        starts = sorted(signed[shift] for gap, shift in gaps if gap > unit)
        strides |= {gap for gap, _ in Counter(b - a for a, b in pairwise(starts)).most_common(3)}
        origins = {0, max((start for start in starts if start <= 0), default=0)}

        def giants(stride: int, origin: int) -> dict[int, int]:
            return {shift: (k - origin) // stride * stride for shift, k in signed.items()}

        def price(split: tuple[int, int]) -> float:
            steps = giants(*split)
            return baby * len({signed[k] - g for k, g in steps.items()} - {0}) + giant * len({*steps.values()} - {0})

        return giants(*min(sorted((stride, origin) for stride in strides for origin in origins), key=price)).__getitem__

    def _in_steps(self, terms: Terms, giant_of: Callable[[int], int]) -> PlannedOp:
        """Baby steps rotate the sources, and giant steps the sums of their products."""
        graph, weights = self._graph, self._weights
        groups: dict[int, list[tuple[PlannedOp, int]]] = defaultdict(list)
        for node, row in terms.items():
            for shift, weight in row.items():
                giant = giant_of(shift)
                baby = graph.rotate(node, (shift - giant) % self._period(node))
                groups[giant % weights.slots].append(
                    (graph.make("mul_plain", baby, detail=weights.rotate(weight, -giant)), 1)
                )
        if not self._pricer.key_price:
            return graph.total((graph.rotate(graph.total(group), giant), 1) for giant, group in groups.items())
        # By Horner's rule, evenly spaced giant steps need one key.
        at, *lower = sorted(groups, reverse=True)
        total = graph.total(groups[at])
        for giant in lower:
            total, at = graph.total([(graph.rotate(total, at - giant), 1), *groups[giant]]), giant
        return graph.rotate(total, at)


def _selected(terms: Terms, wanted: Callable[[Weight], bool]) -> Terms:
    rows = {node: {shift: weight for shift, weight in row.items() if wanted(weight)} for node, row in terms.items()}
    return {node: row for node, row in rows.items() if row}


def _size(weight: Weight) -> float:
    return math.inf if weight.data is None else weight.size
