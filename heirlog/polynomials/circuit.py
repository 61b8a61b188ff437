"""Straight-line arithmetic in one variable, in which equal steps are made once. It knows nothing of the IR."""

from collections.abc import Container, Iterable, Mapping
from itertools import groupby
from typing import Literal, NamedTuple

from heirlog.polynomials.arithmetic import Arithmetic, Floats, Reals

X = 0
"""The node of the variable."""
ONE = -1
"""In a `Sum`, the key of the constant term."""
MAX_BY_ADDING = 4
"""Whole multiples up to this take at most two additions, which cost no more than a multiplication and no level."""

Sum = Mapping[int, float]
"""A linear combination that has no node yet: the coefficient of each node."""


class Constant(NamedTuple):
    number: float


class Step(NamedTuple):
    """Each operand is an earlier node or a constant."""

    kind: Literal["variable", "add", "sub", "mul"]
    operands: tuple[int | Constant, ...] = ()

    @property
    def nodes(self) -> list[int]:
        return [operand for operand in self.operands if isinstance(operand, int)]

    @property
    def is_product(self) -> bool:
        return self.kind == "mul" and len(self.nodes) == 2


def by_adding(coefficient: float) -> bool:
    return abs(coefficient) <= MAX_BY_ADDING and coefficient == int(coefficient)


def added(*sums: Sum) -> Sum:
    total: dict[int, float] = {}
    for terms in sums:
        for node, coefficient in terms.items():
            total[node] = total.get(node, 0) + coefficient
    return {node: coefficient for node, coefficient in total.items() if coefficient}


def negated(terms: Sum) -> Sum:
    return {node: -coefficient for node, coefficient in terms.items()}


class Circuit:
    """Nodes are indices into `steps`. A node's depth counts multiplications, those by constants included."""

    def __init__(self, arithmetic: Arithmetic) -> None:
        self.arithmetic = arithmetic
        self.steps = [Step("variable")]
        self.depths = [0]
        self._nodes: dict[Step, int] = {}

    def step(self, kind: Literal["add", "sub", "mul"], left: int | Constant, right: int | Constant) -> int:
        if kind != "sub" and isinstance(left, int) and isinstance(right, int) and right < left:
            left, right = right, left
        step = Step(kind, (left, right))
        node = self._nodes.setdefault(step, len(self.steps))
        if node == len(self.steps):
            self.steps.append(step)
            self.depths.append(max(self.depths[operand] for operand in step.nodes) + (kind == "mul"))
        return node

    def times(self, terms: Sum, factor: int) -> Sum:
        """`terms` times a node, which takes a product unless `terms` is a constant."""
        terms = self._held(terms)
        if terms.keys() <= {ONE}:
            return {factor: terms[ONE]} if terms else {}
        if all(coefficient < 0 for coefficient in terms.values()):
            return {self.step("mul", self.node(negated(terms)), factor): -1}
        return {self.step("mul", self.node(terms), factor): 1}

    def settled(self, terms: Sum) -> Sum:
        """The same value as one node, so that it is computed once however often it is used. A constant stays one."""
        terms = self._held(terms)
        return terms if terms.keys() <= {ONE} else {self.node(terms): 1}

    def node(self, terms: Sum) -> int:
        """The node of a sum. That of a constant still depends on the variable, and so stays secret."""
        terms = self._held(terms)
        parts = [self._multiple(node, coefficient) for node, coefficient in terms.items() if node != ONE]
        parts.sort(key=lambda part: self.depths[part[0]])
        total: list[tuple[int, bool]] = [] if parts else [(self.step("sub", X, X), True)]
        # Shallow terms come first, so that each level is matched once. Products of one depth are added to each other
        # before anything else, so that one relinearization can serve them all.
        for _, group in groupby(parts, key=lambda part: self.depths[part[0]]):
            products: list[tuple[int, bool]] = []
            for part in group:
                (products if self.steps[part[0]].is_product else total).append(part)
            total = self._summed([*self._summed(total), *self._summed(products)])
        [(node, positive)] = total
        if not positive:
            return self.step("sub", Constant(terms.get(ONE, 0)), node)
        return self.step("add", node, Constant(terms[ONE])) if ONE in terms else node

    def _held(self, terms: Sum) -> Sum:
        return {node: held for node, coefficient in terms.items() if (held := self.arithmetic.constant(coefficient))}

    def _multiple(self, node: int, coefficient: float) -> tuple[int, bool]:
        """A node, and whether it is to be added or subtracted."""
        if not by_adding(coefficient):
            return self.step("mul", node, Constant(coefficient)), True
        multiple = node
        for bit in f"{int(abs(coefficient)):b}"[1:]:
            multiple = self.step("add", multiple, multiple)
            if bit == "1":
                multiple = self.step("add", multiple, node)
        return multiple, coefficient > 0

    def _summed(self, parts: list[tuple[int, bool]]) -> list[tuple[int, bool]]:
        if not parts:
            return []
        total, positive = parts[0]
        for node, sign in parts[1:]:
            if sign == positive:
                total = self.step("add", total, node)
            else:
                total, positive = self.step("sub", *((total, node) if positive else (node, total))), True
        return [(total, positive)]

    def needed(self, result: int, known: Container[int] = (X,)) -> list[int]:
        """The nodes to compute for `result`, in order, given those that are `known`."""
        found, pending = set(), [result]
        while pending:
            node = pending.pop()
            if node not in found and node not in known:
                found.add(node)
                pending += self.steps[node].nodes
        return sorted(found)

    def products(self, nodes: Iterable[int]) -> int:
        return sum(self.steps[node].is_product for node in nodes)

    def evaluate(self, result: int, x: Floats, reals: Reals) -> Floats:
        """The values of a node, with every step rounded as `reals` does."""
        values = {X: x}
        for node in self.needed(result):
            kind, operands = self.steps[node]
            left, right = (values[operand] if isinstance(operand, int) else operand.number for operand in operands)
            values[node] = reals.round(
                left * right if kind == "mul" else left + right if kind == "add" else left - right
            )
        return values[result]
