"""The cheapest evaluation of a region: it is cut into stages, and each run of stages is tried as one map."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import cache

from heirlog.passes.linear.graph import Graph, PlannedOp, Pricer, Transform, below
from heirlog.passes.linear.synthesis import Synthesiser
from heirlog.passes.linear.weights import SMALLEST_FOLDED, Weight

_MULTIPLIED, _RESCALED = 1, 2
_MOST_TERMS, _MOST_ELEMENTS = 60_000, 1 << 27
_MOST_STAGES, _LONGEST_RUN, _MOST_PUBLIC_TERMS = 40, 12, 16
_Adjoint = dict[tuple[int, int], Weight]
"""What a node adds to the result: a weight for each shift, and for what a managed program does to it on the way."""


class _Apart(Exception):
    """These stages cannot be one map: it would be too large, or would move a managed program's levels."""


class Search:
    """A level is worth `level_price`. `traded` says that some choice gave up time for one."""

    def __init__(
        self, graph: Graph, pricer: Pricer, kernels: bool, periods: dict[PlannedOp, int], level_price: float
    ) -> None:
        self._graph, self._weights = graph, graph.weights
        self._periods, self._level_price, self.traded = periods, level_price, False
        self.time = cache(pricer.time)  # the shares of rotations do not change during one search
        self._synthesiser = Synthesiser(graph, pricer, kernels, self._period, self.score)
        self._room = 0

    def _period(self, node: PlannedOp) -> int:
        return self._periods.get(node, self._weights.slots)

    def score(self, node: PlannedOp) -> float:
        return self.time(node) - self._level_price * node.level

    def cheapest(self, root: PlannedOp) -> PlannedOp:
        cuts = _cuts(root)
        cuts = cuts if len(cuts) <= _MOST_STAGES else [root]
        best: dict[PlannedOp, PlannedOp] = {}
        for index, cut in enumerate(cuts):
            earlier = cuts[:index]
            written = self._rebuilt(cut, {earlier[-1]: best[earlier[-1]]} if earlier else {})
            ways = [written, *self._merged(cut, {stage: best[stage] for stage in earlier[-_LONGEST_RUN:]})]
            if written.kind == "mul_plain" and not self._graph.managed:
                ways += self._sunk(written.operands[0], written.detail)
            # No way may use more levels than the program did, or bring in a weight that is too small.
            least = min(SMALLEST_FOLDED, _least_weight(written))
            ways = [way for way in ways if way.level >= cut.level and _least_weight(way) >= least]
            best[cut] = min(ways, key=self.score)
            self.traded |= self.time(best[cut]) > min(map(self.time, ways))
        return best[root]

    def _rebuilt(self, root: PlannedOp, made: dict[PlannedOp, PlannedOp]) -> PlannedOp:
        for node in below([root], made):
            if node not in made:
                operands = (made[operand] for operand in node.operands)
                made[node] = self._graph.make(node.kind, *operands, detail=node.detail) if node.operands else node
        return made[root]

    def _merged(self, root: PlannedOp, stages: dict[PlannedOp, PlannedOp]) -> Iterator[PlannedOp]:
        """The map from each of these earlier cuts to `root`, and that from the sources, each at its cheapest."""
        weights, offset = self._weights, self._weights.zero
        adjoints: dict[PlannedOp, _Adjoint] = defaultdict(dict, {root: {(0, 0): weights.one}})
        self._room = min(_MOST_TERMS + len(nodes := below([root])), _MOST_ELEMENTS // weights.slots)
        with suppress(_Apart):
            for node in reversed(nodes):
                if not node.operands:
                    continue
                adjoint = adjoints.pop(node, {})
                if node in stages:
                    yield from self._evaluated({stages[node]: adjoint}, offset)
                if node.kind == "add_plain":
                    offset = weights.add(offset, self._applied(adjoint, node.detail))
                for index, operand in enumerate(node.operands):
                    self._accumulate(adjoints[operand], self._through(node, index, adjoint))
            yield from self._evaluated(adjoints, offset)

    def _through(self, node: PlannedOp, index: int, adjoint: _Adjoint) -> Iterator[tuple[tuple[int, int], Weight]]:
        weights = self._weights
        steps: Iterable[tuple[int, Weight]] = [(node.detail if node.kind == "rotate" else 0, weights.one)]
        if node.kind == "negate" or (node.kind == "sub" and index):
            steps = [(0, weights.number(-1))]
        elif node.kind in ("mul_plain", "transform"):
            steps = node.detail.diagonals if node.kind == "transform" else [(0, node.detail)]
        flags = {"mul_plain": _MULTIPLIED, "modreduce": _RESCALED, "transform": _MULTIPLIED | _RESCALED}
        done = flags.get(node.kind, 0) if self._graph.managed else 0
        for (later, shift), weight in adjoint.items():
            if done and later & (_MULTIPLIED | done):
                raise _Apart
            for step, factor in steps:
                yield (later | done, (shift + step) % weights.slots), weights.mul(weight, weights.rotate(factor, shift))

    def _accumulate(self, adjoint: _Adjoint, terms: Iterable[tuple[tuple[int, int], Weight]]) -> None:
        for key, weight in terms:
            adjoint[key] = self._weights.add(adjoint[key], weight) if key in adjoint else weight
            self._room -= 1
            if self._room < 0:
                raise _Apart

    def _applied(self, adjoint: _Adjoint, public: Weight) -> Weight:
        weights, total = self._weights, self._weights.zero
        if len(adjoint) > _MOST_PUBLIC_TERMS and not (public.is_uniform and all(w.whole for w in adjoint.values())):
            raise _Apart
        for (_, shift), weight in adjoint.items():
            total = weights.add(
                total, weight if public.is_uniform else weights.mul(weight, weights.rotate(public, shift))
            )
        return weights.mul(total, public) if public.is_uniform else total

    def _evaluated(self, adjoints: dict[PlannedOp, _Adjoint], offset: Weight) -> Iterator[PlannedOp]:
        graph, weights = self._graph, self._weights
        groups: dict[int, dict[PlannedOp, dict[int, Weight]]] = defaultdict(dict)
        for node, adjoint in adjoints.items():
            folded: _Adjoint = {}
            self._room += len(adjoint)
            self._accumulate(folded, (((done, k % self._period(node)), w) for (done, k), w in adjoint.items()))
            for (done, shift), weight in folded.items():
                if weight is not weights.zero:
                    groups[done].setdefault(node, {})[shift] = weight
        parts = []
        for done, terms in groups.items():
            if (
                graph.managed
                and not done & _MULTIPLIED
                and any(w.whole is None for row in terms.values() for w in row.values())
            ):
                return
            part = self._synthesiser.cheapest(terms, multiplied=bool(done & _MULTIPLIED))
            parts.append((graph.make("modreduce", part) if done & _RESCALED else part, 1))
        if parts:
            yield graph.plus(graph.total(parts), offset)
        elif not graph.managed:  # HEIR would fold x - x, and then find no ciphertext.
            node = max(adjoints, key=lambda node: node.level)
            yield graph.make("sub", graph.make("add_plain", node, detail=offset), node)

    def _sunk(self, root: PlannedOp, factor: Weight) -> list[PlannedOp]:
        """`root` times `factor`, with that factor taken into the nearest product on every path, and all else kept."""
        weights, nodes = self._weights, below([root])
        wanted: dict[PlannedOp, dict[Weight, None]] = defaultdict(dict, {root: {factor: None}})

        def inner(node: PlannedOp, weight: Weight) -> Weight:
            return weights.rotate(weight, -node.detail) if node.kind == "rotate" else weight

        for node in reversed(nodes):
            if len(wanted[node]) > _MOST_PUBLIC_TERMS:
                return []
            for operand in node.operands if node.kind not in ("mul_plain", "transform") else ():
                wanted[operand] |= dict.fromkeys(inner(node, weight) for weight in wanted[node])
        made: dict[tuple[PlannedOp, Weight], PlannedOp] = {}
        for node in nodes:
            for weight in wanted[node]:
                made[node, weight] = self._scaled(node, weight, lambda x: made[x, inner(node, weight)])  # noqa: B023
        return [made[root, factor]]

    def _scaled(self, node: PlannedOp, weight: Weight, scaled: Callable[[PlannedOp], PlannedOp]) -> PlannedOp:
        graph, mul = self._graph, self._weights.mul
        if node.kind == "source":
            return graph.make("mul_plain", node, detail=weight)
        if node.kind == "mul_plain":
            return graph.make("mul_plain", *node.operands, detail=mul(node.detail, weight))
        if node.kind == "transform":
            diagonals = tuple((shift, mul(diagonal, weight)) for shift, diagonal in node.detail.diagonals)
            return graph.make("transform", *node.operands, detail=Transform(diagonals, node.detail.log_ratio))
        detail = mul(node.detail, weight) if node.kind == "add_plain" else node.detail
        return graph.make(node.kind, *map(scaled, node.operands), detail=detail)


def _least_weight(root: PlannedOp) -> float:
    nodes = below([root])
    weights = [node.detail for node in nodes if node.kind == "mul_plain"]
    weights += [weight for node in nodes if node.kind == "transform" for _, weight in node.detail.diagonals]
    return min((weight.size for weight in weights if weight.size), default=1.0)


def _cuts(root: PlannedOp) -> list[PlannedOp]:
    """The nodes through which every path from a source passes, up to `root` itself."""
    cuts, open_ends = [], {root}
    for node in reversed(below([root])):
        if node.operands:
            if open_ends == {node}:
                cuts.append(node)
            open_ends.discard(node)
            open_ends.update(node.operands)
    return cuts[::-1] or [root]
