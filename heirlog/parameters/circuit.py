"""A managed program as the plain data that the choice of parameters rests on."""

from collections import defaultdict
from dataclasses import dataclass
from typing import NamedTuple

from heirlog.analysis import workload
from heirlog.analysis.executions import Executions
from heirlog.analysis.relations import Analysis
from heirlog.ir.core import Block, Value
from heirlog.targets.prices import Work

_KERNELS = {"kernel.linear_transform": "transform", "kernel.eval_chebyshev": "chebyshev"}


class Node(NamedTuple):
    """An op on earlier nodes, at its operands' level and degree. With no operands, it is a fresh ciphertext."""

    role: str
    operands: tuple[int, ...]
    level: int
    degree: int


@dataclass(frozen=True)
class Circuit:
    """Ciphertexts with one history share a node, and a loop counts as its first trip. `work` counts every run."""

    nodes: list[Node]
    work: Work

    @property
    def top(self) -> int:
        return max((node.level for node in self.nodes), default=0)

    def has(self, *roles: str) -> bool:
        return any(node.role in roles for node in self.nodes)


def circuit_of(analysis: Analysis, executions: Executions) -> Circuit:
    analysis.need("feeds", "secret", *workload.RELATIONS)
    secret, roles = analysis.members("secret"), analysis.mapping("ciphertext_op")
    levels, degrees = analysis.mapping("level"), analysis.mapping("high_degree")
    sources: dict[Value, list[Value]] = defaultdict(list)
    for op, index, target in analysis.rows("feeds"):
        sources[target].append(op.operands[index])
    nodes: dict[Node, int] = {}
    numbers: dict[Value, int] = {}

    def add(value: Value) -> None:
        given = [source for source in sources[value] if source in numbers]
        role = _KERNELS.get(value.op.name) or roles.get(value.op, "move")
        operands = tuple(numbers[source] for source in given)
        if role == "move" and len(operands := tuple(sorted(set(operands)))) == 1:
            numbers[value] = operands[0]
            return
        level = levels.get(value if role in ("level_reduce", "bootstrap") or not given else given[0], 0)
        node = Node(role, operands, level, max((degrees.get(source, 1) for source in given), default=1))
        numbers[value] = nodes.setdefault(node, len(nodes))

    def follow(block: Block) -> None:
        for value in filter(secret.__contains__, block.args):
            add(value)
        for op in block.ops:
            for region in op.regions:
                follow(region)
            for value in filter(secret.__contains__, op.results):
                add(value)

    follow(analysis.module.body)
    return Circuit(list(nodes), workload.summed(workload.steps(analysis, executions, hoisting=True)))
