"""Candidate layouts for each node, their prices, and the solver's choice among them."""

import math
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np

from heirlog.ir import types
from heirlog.ir.core import Module
from heirlog.passes.packing import proposals
from heirlog.passes.packing.elements import ONE
from heirlog.passes.packing.graph import ELEMENTWISE, Map, Node
from heirlog.passes.packing.layouts import JUNK, ZERO, Layout
from heirlog.passes.packing.routes import Demand, are_small_wholes, route
from heirlog.passes.packing.tariff import Tariff, degree_of, levels_of
from heirlog.solvers import layouts as solver
from heirlog.targets.prices import Prices

_TERMS_PRICED, _SUMS_PRICED_IN_A_ROW = 5000, 8
_ROTATIONS_FOR_A_LEVEL, _ROTATIONS_FOR_A_LEVEL_IF_FRUGAL = 6, 60
_SHARE_OFF_THE_DEEPEST_PATH, _HIGHEST_LEVEL_PRICED = 0.25, 12
_KEPT, _KEPT_IF_MANY, _MANY_NODES = 8, 3, 100
_MAPS_FOLLOWED, _STEPS_BACK = 3, 3


@dataclass(eq=False)
class Candidate:
    """A node's layout, and those that its operands are brought to.

    `score` is what the cheapest way to it costs more than that to the node's best candidate.
    """

    layout: Layout
    operands: tuple[Layout, ...]
    score: float = 0

    @cached_property
    def key(self) -> Hashable:
        return self.layout.key, *(each.key for each in self.operands)


_Wishes = list[tuple[Node, Candidate]]


@dataclass(frozen=True)
class Plan:
    """A choice for ciphertexts of up to `slots` slots, of which it needs `width`. Times are estimated microseconds.

    If `optimal`, no other choice among so many `candidates` has a lower estimate, with levels counted as time.
    """

    chosen: Mapping[Node, Candidate]
    conversions: Mapping[Map, tuple[float, int]]
    """The time and the levels of each."""
    slots: int
    width: int
    time: float
    depth: int
    candidates: int
    optimal: bool


def drops_junk(node: Node) -> bool:
    """Under CKKS, junk that went from product to product could grow until it overflows."""
    return node.first.kind == "product" and types.is_float(node.first.type)


def _maps(node: Node) -> Iterator[tuple[int, Map]]:
    return ((side, map) for side, operand in enumerate(node.operands) for map in operand.maps)


class Problem:
    """Nodes with the same entry in `leaders` have one layout. A leader comes before those that it leads."""

    def __init__(self, module: Module, nodes: Sequence[Node], leaders: Mapping[Node, Node]) -> None:
        self.nodes, self.leaders = nodes, leaders
        self.degrees = {node: degree_of(module, node) for node in nodes}
        maps = (map for node in nodes for _, map in _maps(node))
        self.needed = {m: int((m.terms.factors != ONE).any() or not are_small_wholes(m.terms.weights)) for m in maps}
        products = ([m for m in each.maps if m.source.first.kind == "product"] for n in nodes for each in n.operands)
        self.summed_products = {map for maps in products if len(maps) > 1 for map in maps}
        self.depths = self.depths_with(self.needed)
        self.depth = max(self.depths.values(), default=0)
        self.heights = dict.fromkeys(nodes, 0)
        for node in reversed(nodes):
            for _, map in _maps(node):
                height = self.heights[node] + levels_of(self.degrees[node]) + self.needed[map]
                self.heights[map.source] = max(self.heights[map.source], height)

    def depths_with(self, levels: Mapping[Map, int]) -> dict[Node, int]:
        """The levels used up to each node, on one trip of each loop."""
        depths: dict[Node, int] = {}
        tied: dict[Node, int] = {}
        for node in self.nodes:
            inputs = [depths[map.source] + levels[map] for _, map in _maps(node)]
            depths[node] = max(inputs, default=tied.get(self.leaders[node], 0)) + levels_of(self.degrees[node])
            tied[self.leaders[node]] = max(tied.get(self.leaders[node], 0), depths[node])
        return depths


class Chooser:
    """A `frugal` one gives up much more time for a level, as when that keeps the ring small."""

    def __init__(self, problem: Problem, slots: int, prices: Prices, frugal: bool) -> None:
        self._problem, self._slots = problem, slots
        self._tariffs = cache(lambda level: Tariff(prices, level))
        self._demand = cache(_sampled)
        self._prices: dict[Hashable, tuple[float, int]] = {}
        self._candidates: dict[Node, list[Candidate]] = {}
        self._bases: dict[Node, float] = {}  # what has been taken off each node's scores
        self._kept = _KEPT if len(problem.nodes) < _MANY_NODES else _KEPT_IF_MANY
        rotations = _ROTATIONS_FOR_A_LEVEL_IF_FRUGAL if frugal else _ROTATIONS_FOR_A_LEVEL
        self._level_price = rotations * self._tariff(problem.depth // 2).rotation

    def _tariff(self, depth: int) -> Tariff:
        return self._tariffs(min(max(self._problem.depth - depth, 0), _HIGHEST_LEVEL_PRICED))

    def _price(self, node: Node, map: Map, source: Layout, target: Layout) -> tuple[float, int]:
        """Its time and its levels."""
        tariff = self._tariff(self._problem.depths[map.source])
        shares = map in self._problem.summed_products
        if (key := (map.key, source.key, target.key, tariff, drops_junk(node), shares)) not in self._prices:
            way = route(self._demand(map, target), source, drops_junk(node))
            unshared = tariff.unshared(way) if way and shares else 0
            self._prices[key] = (tariff.route(way) + unshared, way.levels) if way else (math.inf, 0)
        time, levels = self._prices[key]
        return time * node.first.stretch.runs, levels

    def _cost(self, node: Node, map: Map, source: Candidate, target: Layout) -> float:
        problem, (time, levels) = self._problem, self._price(node, map, source.layout, target)
        path = problem.depths[map.source] + levels_of(problem.degrees[node]) + problem.heights[node]
        share = 1 if path >= problem.depth else _SHARE_OFF_THE_DEEPEST_PATH
        return time + max(levels - problem.needed[map], 0) * share * self._level_price * node.first.stretch.runs

    def _own(self, node: Node, candidate: Candidate) -> float:
        layout, degree = candidate.layout, self._problem.degrees[node]
        time = self._tariff(self._problem.depths[node] - levels_of(degree)).row(node, degree) * layout.rows
        # Of equals, the narrowest is best, and then one with no junk.
        return time * node.first.stretch.runs + layout.width / self._slots + (not layout.is_clean) / self._slots / 2

    def _variants(self, node: Node, layout: Layout) -> list[Candidate]:
        """Its unused slots hold zeros, or else junk where that may be."""
        kind, clean, count = node.first.kind, layout.padded(ZERO), len(node.operands)
        if kind not in ELEMENTWISE or len(layout.used) == layout.cells.size:
            return [] if layout.fold else [Candidate(clean, (clean,) * (count or kind == "received"))]
        junk = layout.padded(JUNK)
        if kind == "function":
            return [] if layout.fold else [Candidate(clean, (clean,)), Candidate(junk, (clean,))]
        # One factor's zeros clean a product.
        sides = [tuple(clean if at == side else junk for at in range(count)) for side in range(count)]
        return [*(Candidate(clean, each) for each in sides if not layout.fold), Candidate(junk, (junk,) * count)]

    def _most_rows(self, node: Node) -> int:
        return 2 * -(-node.size // self._slots)

    def _proposed(self, node: Node) -> Iterator[Candidate]:
        slots, kind = self._slots, node.first.kind
        layouts = [proposals.plain(node, slots)]
        if kind != "rotation":
            layouts += proposals.by_shape(node, slots)
            maps = sorted((map for _, map in _maps(node)), key=lambda map: -len(map.terms.rows))
            for map in maps[:_MAPS_FOLLOWED]:
                for source in sorted(self._of(map.source), key=lambda each: each.score)[: self._kept]:
                    layouts += proposals.following(node, map, source.layout, slots)
        most = self._most_rows(node) * (1 if kind == "argument" else 8) + len(node.batches) - 1
        for layout in {layout.key: layout for layout in layouts if layout.rows <= most}.values():
            yield from self._variants(node, layout)

    def _for_contraction(self, node: Node) -> Iterator[Candidate]:
        for left, right in proposals.for_contraction(node, self._slots):
            if left.roll or right.roll:
                width = max(left.width, right.width)
                first, second = (np.tile(each.cells, width // each.width) for each in (left, right))
                yield Candidate(Layout(np.where(second == ZERO, ZERO, first)), (left, right))
            else:
                yield from self._variants(node, left)

    def _of(self, node: Node) -> list[Candidate]:
        return self._candidates[self._problem.leaders[node]]

    def _scored(self, node: Node, candidate: Candidate, steps: int) -> _Wishes:
        """Gives it a score, and returns the new candidates of earlier nodes on which that rests."""
        candidate.score, wishes = self._own(node, candidate), []
        for side, map in _maps(node):
            target, least, needs = candidate.operands[side], math.inf, _Wishes()
            ways = {each: _Wishes() for each in self._of(map.source)} | dict(self._tailored(map, target, steps))
            for each in sorted(ways, key=lambda each: each.score):
                if each.score < least and (cost := each.score + self._cost(node, map, each, target)) < least:
                    least, needs = cost, ways[each]
            candidate.score += least
            wishes += needs
        return wishes

    def _tailored(self, map: Map, target: Layout, steps: int) -> Iterator[tuple[Candidate, _Wishes]]:
        """New candidates for the source of a map: for an argument, or for a node up to so many `steps` back."""
        source, known = map.source, {each.key for each in self._of(map.source)}
        if source.first.kind == "argument" or (steps and map.fan == 1 and source.first.kind in ELEMENTWISE):
            for layout in proposals.feeding(map, target, self._slots, self._most_rows(source)):
                if (made := self._variants(source, layout)[0]).key not in known:
                    wishes = self._scored(source, made, max(steps - 1, 0))
                    made.score -= self._bases[source]
                    yield made, [*wishes, (source, made)]

    def _consider(self, node: Node) -> None:
        """Keeps the plain layout, which always works, and the most promising of the others."""
        foldable = {each.key: each for each in self._for_contraction(node)}
        found = _distinct([*self._proposed(node), *foldable.values()])
        steps = _STEPS_BACK * bool(node.first.summed_axes)
        wishes = {each: self._scored(node, each, steps) for each in found}
        ranked = sorted((each for each in found if each.score < math.inf), key=lambda each: each.score)
        # What is dearer now may be cheaper to go on from, if it has another size or no junk.
        sorts = {(each.layout.cells.shape, each.layout.is_clean): each for each in reversed(ranked)}
        varied = [*ranked[: self._kept // 3], *(each for each in ranked if each in sorts.values()), *ranked]
        # A score leaves out the sum that follows products, which these layouts are made for.
        summed = [each for each in ranked if each.key in foldable and each.layout.is_clean][: self._kept]
        self._candidates[node] = _distinct([*_distinct([found[0], *varied])[: 1 + self._kept], *summed])
        self._bases[node] = ranked[0].score
        for each in self._candidates[node]:
            each.score -= self._bases[node]
            for source, wish in wishes[each]:
                self._candidates[source] = _distinct([*self._candidates[source], wish])[: 1 + 3 * self._kept]

    def plan(self, seconds: float) -> Plan:
        problem = self._problem
        for node in problem.nodes:
            if problem.leaders[node] is node:
                self._consider(node)
        first = self._solved(seconds)
        # A level makes every op dearer, so it is worth its share of the whole.
        if (share := first.time / (first.depth + 1)) <= self._level_price:
            return first
        self._level_price = share
        return self._solved(seconds)

    def _solved(self, seconds: float) -> Plan:
        problem, groups = self._problem, {node: number for number, node in enumerate(self._candidates)}
        own, conversions = [np.zeros(len(each)) for each in self._candidates.values()], []
        for node in problem.nodes:
            group, candidates = groups[problem.leaders[node]], self._of(node)
            own[group] += [self._own(node, each) for each in candidates]
            for side, map in _maps(node):
                costs = [[self._cost(node, map, a, b.operands[side]) for b in candidates] for a in self._of(map.source)]
                conversions.append(solver.Conversion(groups[problem.leaders[map.source]], group, np.array(costs)))
        choice = solver.choose(own, conversions, seconds)
        chosen = {node: self._of(node)[choice.candidates[groups[problem.leaders[node]]]] for node in problem.nodes}
        prices = {
            map: self._price(node, map, chosen[map.source].layout, chosen[node].operands[side])
            for node in problem.nodes
            for side, map in _maps(node)
        }
        time = sum(self._own(*pair) for pair in chosen.items()) + sum(time for time, _ in prices.values())
        depth = max(problem.depths_with({map: levels for map, (_, levels) in prices.items()}).values(), default=0)
        width = max((each.width for c in chosen.values() for each in (c.layout, *c.operands)), default=1)
        return Plan(chosen, prices, self._slots, width, time, depth, sum(len(each) for each in own), choice.optimal)


def _distinct(candidates: Iterable[Candidate]) -> list[Candidate]:
    found: dict[Hashable, Candidate] = {}
    for each in candidates:
        found.setdefault(each.key, each)
    return list(found.values())


def _sampled(map: Map, layout: Layout) -> Demand:
    """To price a large map, only some of the target's elements are asked for."""
    count = max(_TERMS_PRICED // max(map.fan, 1), _SUMS_PRICED_IN_A_ROW * layout.rows)
    if count < len(layout.used):
        cells = layout.cells.copy()
        cells.ravel()[np.random.default_rng(0).permutation(layout.used)[count:]] = JUNK
        layout = Layout(cells, fold=layout.fold, roll=(1, 1))
    return Demand.of(map.terms, layout)
