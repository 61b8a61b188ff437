"""`pack`: lay a source's secret tensors out in the slots of ciphertexts. See docs/packing.md."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

from heirlog.ir import attributes, types
from heirlog.ir.core import Op, Value
from heirlog.ir.symbols import callees, interface, secret_arguments
from heirlog.passes.context import Context
from heirlog.passes.packing import functions, summary
from heirlog.passes.packing.choice import Chooser, Plan, Problem
from heirlog.passes.packing.control import RELATIONS, Outliner
from heirlog.passes.packing.graph import Node, nodes_of
from heirlog.passes.packing.layouts import power_of_two
from heirlog.passes.packing.tariff import likely_ring
from heirlog.passes.packing.writing import Writer
from heirlog.running.ranges.inputs import entries
from heirlog.support.errors import HeirlogError
from heirlog.targets import load_target
from heirlog.targets.prices import Prices
from heirlog.targets.security import LARGEST_LOG_N

__all__ = ["RELATIONS", "Packer", "applies", "pack", "run"]
LEAST_SLOTS, MOST_SLOTS = 8, 1 << LARGEST_LOG_N - 1


def _entries(context: Context) -> list[Op]:
    """The ways in that have a secret, and are not packed yet."""
    module, secret = context.module, context.analysis.members("secret")
    return [
        function
        for function in entries(module)
        if not interface(module, function).roles
        and (any(secret_arguments(function)) or not secret.isdisjoint(function.regions[0].ops[-1].operands))
    ]


def applies(context: Context) -> bool:
    return bool(_entries(context))


def run(context: Context) -> None:
    pack(context)


def pack(context: Context, least_slots: int = LEAST_SLOTS, inlines: bool = False) -> Plan:
    """Pack for the ring that seems fastest, in ciphertexts of at least so many slots."""
    packer = Packer(context, least_slots, inlines)
    packer.write(plan := packer.best())
    return plan


class Packer:
    """Reads a source once. It can then `plan` for any number of slots, and `write` one plan, which uses it up.

    If it `inlines`, no call on secrets stays: HEIR's later passes cannot lower one.
    """

    def __init__(self, context: Context, least_slots: int = LEAST_SLOTS, inlines: bool = False) -> None:
        if least_slots > MOST_SLOTS:
            raise HeirlogError(f"no ring has {least_slots} slots: the largest has {MOST_SLOTS}")
        self._context, self._least = context, power_of_two(least_slots)
        self.outliner = Outliner(context, inlines)
        for function in _entries(context):
            self.outliner.entry(function)
        nodes = nodes_of(self.outliner.elements)
        self._problem = Problem(context.module, nodes, _leaders(nodes, context.analysis.rows("shares_layout")))
        self._floats = any(types.is_float(node.first.type) for node in nodes)
        self._plans: dict[int, Plan] = {}

    def _prices(self, ring_size: int) -> Prices:
        analysis = self._context.analysis
        if self._context.options.target != "heir":
            return Prices(analysis.target, ring_size)
        return Prices(load_target("lattigo", analysis.scheme or ("ckks" if self._floats else "bgv")), ring_size)

    def plan(self, slots: int) -> Plan:
        """The best for ciphertexts of at most so many slots, priced in the ring that has just so many.

        If it seems too deep for that ring, one that saves more levels is tried.
        """
        if slots not in self._plans:
            plan = self._solved(slots, frugal=False)
            if self._slots_for(self._problem.depth) <= slots < self._slots_for(plan.depth):
                shallow = self._solved(slots, frugal=True)
                plan = shallow if self._slots_for(shallow.depth) <= slots else plan
            self._plans[slots] = plan
        return self._plans[slots]

    def _solved(self, slots: int, frugal: bool) -> Plan:
        return Chooser(self._problem, slots, self._prices(2 * slots), frugal).plan(self._context.options.time_limit)

    def _slots_for(self, depth: int) -> int:
        return max(likely_ring(depth, self._floats) // 2, self._least)

    @cached_property
    def plans(self) -> list[Plan]:
        """For the ring of `--ring-size`. Or else for the smallest that holds its plan's depth, and for the next if a
        tensor overflows a ciphertext.
        """
        if ring_size := self._context.options.ring_size:
            return [self.plan(max(ring_size // 2, self._least))]
        turned = (node.size for node in self._problem.nodes if node.first.kind == "rotation")
        plan = self.plan(min(max(self._slots_for(self._problem.depth), *turned, 1), MOST_SLOTS))
        while self._slots_for(plan.depth) > plan.slots:
            plan = self.plan(2 * plan.slots)
        overflows = any(node.size > plan.slots for node in self._problem.nodes) and plan.slots < MOST_SLOTS
        return [plan, self.plan(2 * plan.slots)] if overflows else [plan]

    def best(self) -> Plan:
        return min(self.plans, key=lambda plan: plan.time)

    def slots_of(self, plan: Plan) -> int:
        """Those of its ciphertexts. A backend repeats them, so any ring with at least so many will do."""
        return max(plan.width, self._least)

    def section(self, plan: Plan) -> dict[str, Any]:
        return summary.section(self.outliner.entries, plan, self.slots_of(plan), list(self._plans.values()))

    def write(self, plan: Plan) -> None:
        context, outliner, slots = self._context, self.outliner, self.slots_of(plan)
        marked = "backend.lattigo" in context.module.attributes() and context.analysis.scheme == "ckks"
        Writer(outliner, plan, slots, context.emission.kernels or marked).write()
        layouts = {node.first: chosen.layout for node, chosen in plan.chosen.items()}
        with context.rewrite(annotated=False) as rewriter:
            for outline in outliner.callees.values():
                functions.finish_callee(outline)
                rewriter.insert_before(outline.source, outline.function)
            for outline in outliner.entries:
                made = functions.finish_entry(outline, layouts, slots)
                self._refuse_taken_names(made[1:])
                rewriter.replace(outline.source, made, [])
        self._drop_sources()
        context.sections["pack"] = self.section(plan)
        context.summary += summary.lines(context.sections["pack"])

    def _refuse_taken_names(self, helpers: Sequence[Op]) -> None:
        module, names = self._context.module, set(map(attributes.symbol_name, helpers))
        for function in module.functions():
            if (name := attributes.symbol_name(function)) in names:
                raise module.error(function, f"@{name} has the name of one of the client's helpers", "rename it")

    def _drop_sources(self) -> None:
        """The functions that only packed code called."""
        module, were_called = self._context.module, set(self.outliner.machine.callees.values())
        while unused := [op for op in module.functions() if op in were_called - set(callees(module).values())]:
            with self._context.rewrite(annotated=False) as rewriter:
                for function in unused:
                    rewriter.erase(function)


def _leaders(nodes: Sequence[Node], shared: Sequence[tuple[Value, ...]]) -> dict[Node, Node]:
    """For each node, the first that must have the same layout."""
    classes: dict[Value, list[Value]] = {}
    for first, second in shared:
        if (own := classes.setdefault(first, [first])) is not (other := classes.setdefault(second, [second])):
            own += other
            classes |= dict.fromkeys(other, own)
    firsts: dict[Value, Node] = {}
    ties = ((node, node.first.tie) for node in nodes)
    return {node: firsts.setdefault(classes.get(tie, [tie])[0], node) if tie else node for node, tie in ties}
