"""A program's ciphertexts and their uses, as the plain data that the level solvers take."""

from collections import defaultdict
from collections.abc import Mapping
from functools import cache
from math import inf

from heirlog.analysis import executions, workload
from heirlog.analysis.state import scale_kind
from heirlog.ir import types
from heirlog.ir.core import Block, Op, Value
from heirlog.passes.context import Context
from heirlog.solvers.levels import Ciphertext, Costs, LevelProblem, Use
from heirlog.targets import DEFAULT_RING_SIZE, kernels
from heirlog.targets.prices import Prices

RELATIONS = ("feeds", "ciphertext_op", "levels_taken", "encoded_operand", "level_consuming_loop", *executions.RELATIONS)
Steps = tuple[tuple[str, int], ...]
"""The rows of a target that price an op, each with how often it counts."""

_WITH_PRODUCT: Mapping[str, Steps] = {
    "mul": (("mul", 1), ("relinearize", 1), ("modreduce", 1)),
    "mul_plain": (("mul_plain", 1), ("modreduce", 1)),
}


class LevelGraph:
    """`values` are the ciphertexts in the order in which they run. `operands` names the operand behind each use."""

    def __init__(self, context: Context) -> None:
        analysis = context.analysis
        analysis.need(*RELATIONS)
        self._context, self._secret = context, analysis.members("secret")
        self._bodies: dict[Op, Block] = analysis.mapping("called_body")
        self.roles: dict[Op, str] = analysis.mapping("ciphertext_op")
        self.taken: dict[Op, int] = analysis.mapping("levels_taken")
        self.values: list[Value] = []
        self.spans: dict[Op, range] = {}
        called = set(self._bodies.values())
        for function in context.module.functions():
            if function.regions[0] not in called:
                self._enter(function.regions[0], set())
        self.numbers = {value: number for number, value in enumerate(self.values)}

        targets: dict[tuple[Op, int], list[int]] = defaultdict(list)
        for op, index, target in analysis.rows("feeds"):
            if op.operands[index] in self.numbers and target in self.numbers:
                targets[op, index].append(self.numbers[target])
        self.operands = list(targets)
        # Under BGV a plaintext factor can take whatever scale suits, so a drop before it needs no adjustment.
        self._residues = scale_kind(analysis.scheme) == "residue"
        self.uses = [
            Use(
                self.numbers[op.operands[index]],
                min(receivers),
                self.taken.get(op, 0),
                self._residues and self.roles.get(op) == "mul_plain",
            )
            for (op, index), receivers in targets.items()
        ]
        tied = (sorted(receivers) for receivers in targets.values() if len(receivers) > 1)
        self.ties = sorted({(first, other) for first, *others in tied for other in others})
        self.fresh = set(range(len(self.values))) - {use.target for use in self.uses} - {tie[1] for tie in self.ties}

    def _enter(self, block: Block, entered: set[Block]) -> None:
        entered.add(block)
        self.values += filter(self._secret.__contains__, block.args)
        for op in block.ops:
            if inner := [self._bodies[op]] if op in self._bodies else op.regions:
                start = len(self.values)
                for region in inner:
                    if region not in entered:
                        self._enter(region, entered)
                self.spans[op] = range(start, len(self.values))
            self.values += filter(self._secret.__contains__, op.results)

    def problem(self, top: int, refreshed: int | None = None) -> LevelProblem:
        """With `refreshed`, bootstraps are allowed, and give that level."""
        context, levels = self._context, range(top + 1)
        prices, runs = Prices(context.analysis.target, DEFAULT_RING_SIZE), context.executions.blocks

        @cache
        def priced(steps: Steps, taken: int) -> Costs:
            return tuple(
                round(sum(times * prices.cost(row, level + taken) for row, times in steps)) for level in levels
            )

        @cache
        def count(block: Block, type: str) -> float:
            return float(runs.get(block, 0)) * workload.ciphertexts_in(type)

        # A CKKS drop copies the ciphertext, unless it is the last use.
        drop = priced(_WITH_PRODUCT["mul_plain"], 1) if self._residues else priced((("add", 1),), 0)
        # Outside a secret.generic a drop takes a generic of its own, into which `place` cannot look.
        outer_drop = tuple(cost + 1 for cost in drop)
        ciphertexts = []
        for number, value in enumerate(self.values):
            op = value.op
            costs = priced(self._steps(op), self.taken.get(op, 0))
            dropping, level = outer_drop if types.is_secret(value.type) else drop, top if number in self.fresh else None
            ciphertexts.append(Ciphertext(count(value.block, value.type), costs, dropping, level))
        if refreshed is None:
            return LevelProblem(top, ciphertexts, self.uses, self.ties, inf)
        bootstrap = round(prices.cost("bootstrap", refreshed))
        return LevelProblem(top, ciphertexts, self.uses, self.ties, bootstrap, refreshed)

    def _steps(self, op: Op) -> Steps:
        role = self.roles.get(op, "")
        if role != "kernel":
            return _WITH_PRODUCT.get(role) or ((role, 1),)
        return tuple(kernels.steps(self._context.module, op).items())
