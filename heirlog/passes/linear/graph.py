"""A way to evaluate linear maps, as a graph of ciphertext ops, and what it costs."""

from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Iterable, Mapping
from operator import attrgetter
from typing import Any, NamedTuple

from heirlog.ir.core import Value
from heirlog.passes.linear.weights import Weight, Weights
from heirlog.targets import fusion, kernels
from heirlog.targets.prices import Prices

_OUT_OF_REACH = 1e6


class Transform(NamedTuple):
    """A call of the backend's kernel: its diagonals by shift, and the log of its ratio of baby to giant steps."""

    diagonals: tuple[tuple[int, Weight], ...]
    log_ratio: int


class PlannedOp:
    """A node of the graph: a ciphertext op that may come to be written.

    `kind` is source, rotate, add, sub, negate, add_plain, mul_plain, modreduce or transform. `detail` is the value,
    the shift, the weight or the `Transform`. A `raised` node has a rescale that `level` counts, but that `place` may
    put off until the end of a sum.
    """

    __slots__ = ("detail", "kind", "level", "number", "operands", "raised")

    def __init__(self, kind: str, operands: tuple["PlannedOp", ...], detail: Any, level: int, number: int) -> None:
        self.kind, self.operands, self.detail, self.level, self.number = kind, operands, detail, level, number
        self.raised = False


class Graph:
    """Makes nodes of one type, and equal ones once. In a `managed` program only its own modreduces lower a level."""

    def __init__(self, weights: Weights, managed: bool) -> None:
        self.weights, self.managed = weights, managed
        self._nodes: dict[Hashable, PlannedOp] = {}

    def __len__(self) -> int:
        return len(self._nodes)

    def source(self, value: Value, level: int) -> PlannedOp:
        return self._nodes.setdefault(value, PlannedOp("source", (), value, level, len(self._nodes)))

    def make(self, kind: str, *operands: PlannedOp, detail: Any = None) -> PlannedOp:
        if kind == "rotate" and not (detail := detail % self.weights.slots):
            return operands[0]
        if (key := (kind, operands, detail)) not in self._nodes:
            multiplies = kind == "mul_plain" and not self.managed
            level = min(node.level for node in operands) - (multiplies or kind in ("modreduce", "transform"))
            node = self._nodes[key] = PlannedOp(kind, operands, detail, level, len(self._nodes))
            passed_on = kind not in ("rotate", "transform") and any(operand.raised for operand in operands)
            node.raised = multiplies or kind == "modreduce" or passed_on
        return self._nodes[key]

    def rotate(self, node: PlannedOp, shift: int) -> PlannedOp:
        return self.make("rotate", node, detail=shift)

    def plus(self, node: PlannedOp, weight: Weight) -> PlannedOp:
        return node if weight is self.weights.zero else self.make("add_plain", node, detail=weight)

    def total(self, terms: Iterable[tuple[PlannedOp, int]]) -> PlannedOp:
        """The sum of whole multiples, by additions alone."""
        by_size: dict[int, list[tuple[PlannedOp, int]]] = {}
        for node, times in terms:
            by_size.setdefault(abs(times), []).append((node, times))
        parts = [self._signed(group) for group in by_size.values()]
        total, sign = self._signed(
            [(self._times(node, size), sign) for (node, sign), size in zip(parts, by_size, strict=True)]
        )
        return total if sign > 0 else self.make("negate", total)

    def _signed(self, terms: list[tuple[PlannedOp, int]]) -> tuple[PlannedOp, int]:
        """The sum of these nodes with the signs of their numbers, and a sign that is still to be applied."""
        (total, first), *rest = sorted(terms, key=lambda term: term[1] < 0)
        for node, sign in rest:
            total = self.make("add" if sign * first > 0 else "sub", total, node)
        return total, 1 if first > 0 else -1

    def _times(self, node: PlannedOp, times: int) -> PlannedOp:
        total = node
        for bit in f"{times:b}"[1:]:
            total = self.make("add", total, total)
            total = self.make("add", total, node) if bit == "1" else total
        return total


def below(roots: Iterable[PlannedOp], stops: Collection[PlannedOp] = ()) -> list[PlannedOp]:
    """The nodes that these need, with each after its operands. Of the `stops`, only they themselves."""
    found = set(roots)
    pending = list(found)
    while pending:
        if (node := pending.pop()) not in stops:
            fresh = set(node.operands) - found
            found |= fresh
            pending += fresh
    return sorted(found, key=attrgetter("number"))


class Pricer:
    """`shares` is the part of its price that is charged for a rotation which other code needs too.

    With a `key_price`, each shift costs that much more, and kernels, whose keys cannot be changed, are out of reach.
    """

    def __init__(self, prices: Prices, slots: int, fuses: bool, key_price: float = 0) -> None:
        self.prices, self._slots, self.fuses, self.key_price = prices, slots, fuses, key_price
        self.shares: Mapping[PlannedOp, float] = {}
        self._transforms: dict[PlannedOp, dict[str, int]] = {}

    def steps(self, level: int) -> tuple[float, float]:
        """What one more rotation costs: of a ciphertext that is rotated anyway, and of one that is not."""
        cost = self.prices.cost
        if not self.fuses:
            return cost("rotate", level), cost("rotate", level)
        shared = cost("key_product", level) + cost("add", level)
        return shared, shared + cost("digits", level) + cost("division", level) / 2

    def time(self, *roots: PlannedOp) -> float:
        nodes, cost = below(roots), self.prices.cost
        rotations = [node for node in nodes if node.kind == "rotate"]
        gates, leaving = self._gates(nodes, roots)
        total = self.key_price * len({node.detail for node in rotations})
        if self.key_price and any(node.kind == "transform" for node in nodes):
            total += _OUT_OF_REACH * self.key_price
        if not self.fuses:
            rows = ((key, gate.level, gate.steps or {gate.role: 1}) for key, gate in gates.items())
            return total + sum(
                n * cost(row, level) * self.shares.get(key, 1) for key, level, each in rows for row, n in each.items()
            )
        # Rotations of one ciphertext, here and elsewhere, share the price of its digits.
        turns, parts = (
            Counter(node.operands[0] for node in {*rotations, *self.shares}),
            defaultdict[Hashable, float](float),
        )
        for node in rotations:
            parts[gates[node].operands[0]] += self.shares.get(node, 1) / turns[node.operands[0]]
        for payer, row, level, times in fusion.shares(gates, leaving):
            total += float(times) * cost(row, level) * (parts if row == "digits" else self.shares).get(payer, 1)
        return total

    def _gates(
        self, nodes: list[PlannedOp], roots: Iterable[PlannedOp]
    ) -> tuple[dict[Any, fusion.Gate[Any]], list[Any]]:
        """With a rescale where a raised node is rotated, multiplied or given."""
        gates: dict[Any, fusion.Gate[Any]] = {}

        def rescaled(node: PlannedOp) -> Hashable:
            if not node.raised:
                return node
            gates.setdefault((node,), fusion.Gate("modreduce", [node], max(node.level, 0) + 1))
            return (node,)

        for node in nodes:
            if node.kind == "transform":
                gates[node] = fusion.Gate(
                    node.kind, [rescaled(node.operands[0])], max(node.level, 0) + 1, 1, self._inside(node)
                )
            elif node.kind in ("rotate", "mul_plain"):
                gates[node] = fusion.Gate(node.kind, [rescaled(node.operands[0])], node.level + node.raised)
            elif node.operands:
                gates[node] = fusion.Gate(
                    "move" if node.kind == "modreduce" else node.kind, node.operands, node.level + node.raised
                )
        return gates, list(map(rescaled, roots))

    def _inside(self, transform: PlannedOp) -> dict[str, int]:
        if transform not in self._transforms:
            shifts, ratio = [shift for shift, _ in transform.detail.diagonals], transform.detail.log_ratio
            self._transforms[transform] = {**kernels.transform_steps(shifts, self._slots, ratio), "modreduce": 1}
        return self._transforms[transform]
