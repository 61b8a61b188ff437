"""Applying a placement plan. A management op that the plan keeps stays where it is, under its own name."""

import re

from heirlog.analysis.state import State
from heirlog.ir import types
from heirlog.ir.core import Op, Value
from heirlog.ir.generics import generic_on
from heirlog.ir.rewriter import Rewriter
from heirlog.passes.place.model import Model
from heirlog.solvers.placement import OWED_MODREDUCE, RELINEARIZE, Plan


def source_states(model: Model, plan: Plan) -> dict[Value, State]:
    """The annotated values whose degree no op determines, but the plan does: they take whatever is handed to them."""
    analysis, declared = model.analysis, model.analysis.facts.declared
    results = [value for (op,) in analysis.rows("unmodeled_op") for value in op.results]
    return {
        value: State(declared[value].level, degree=plan.degrees[model.problem.values[model.origins[value][0]].site])
        for value in (*analysis.members("decrypted_argument"), *results)
        if value in declared and value in model.origins
    }


class PlanWriter:
    def __init__(self, model: Model, plan: Plan, rewriter: Rewriter) -> None:
        self._model, self._plan, self._rewriter = model, plan, rewriter
        self._made: dict[tuple[int, int, int], Value] = {}

    def write(self) -> None:
        model, rewriter = self._model, self._rewriter
        uses: dict[Op, list[tuple[int, int]]] = {}
        for use, (op, index) in enumerate(model.operands):
            uses.setdefault(op, []).append((index, use))
        for op in model.analysis.facts.ops:
            if op in uses:
                for index, use in uses[op]:
                    number, _, block, _, _ = model.problem.uses[use]
                    rewriter.set_operand(op, index, self._version(number, self._plan.taken[use], block, op))
            elif op.results and op.results[0] in model.origins and op in model.roles and op not in model.op_sites:
                if not self._keep_if_planned(op):
                    rewriter.erase(op)
            elif op in model.idle:
                rewriter.replace(op, [], op.operands[:1])
        self._copy_deferred_plaintexts()

    def _keep_if_planned(self, op: Op) -> bool:
        number, drops = self._model.origins[op.results[0]]
        relinearizes, block = self._model.roles[op] == "relinearize", self._model.analysis.facts.block_ids[op.block]
        step = RELINEARIZE if relinearizes else OWED_MODREDUCE + drops
        if (relinearizes and drops) or types.is_secret(op.results[0].type):
            return False
        if block not in self._plan.steps.get((number, step), ()) or (number, step, block) in self._made:
            return False
        earlier = tuple(before for before in range(step) if (number, before) in self._plan.steps)
        self._rewriter.set_operand(op, 0, self._version(number, earlier, block, op))
        self._made[number, step, block] = op.results[0]
        return True

    def _version(self, number: int, steps: tuple[int, ...], block: int, user: Op) -> Value:
        """A value after these steps, as `block` sees it. Steps not yet made are put before `user`."""
        origin = value = self._model.values[number]
        for step in steps:
            place = block
            while place not in self._plan.steps[number, step]:
                place = self._model.problem.parents[place]
            if (number, step, place) not in self._made:
                anchor = user
                while anchor.block is not self._model.blocks[place]:
                    anchor = anchor.block.parent
                self._made[number, step, place] = self._new_step(value, origin, step, anchor)
            value = self._made[number, step, place]
        return value

    def _new_step(self, operand: Value, origin: Value, step: int, anchor: Op) -> Value:
        if types.is_secret(operand.type):
            generic = self._rewriter.insert_before(anchor, generic_on(operand), origin.op)
            last = generic.regions[0].ops[-1]
            self._rewriter.set_operand(last, 0, self._new_step(last.operands[0], origin, step, last))
            return generic.results[0]
        name, suffix = ("mgmt.relinearize", "_lin") if step == RELINEARIZE else ("mgmt.modreduce", "_low")
        [result] = self._rewriter.insert_before(anchor, Op(name, [operand], [operand.type]), origin.op).results
        result.name = re.sub(r"^%?(?=\d|$)", "%v", origin.name.replace("#", "_")) + suffix
        return result

    def _copy_deferred_plaintexts(self) -> None:
        """A plaintext that meets a deferred value is encoded a level higher, so it needs a `mgmt.init` of its own."""
        declared = self._model.analysis.facts.declared
        copies: dict[Op, Op] = {}
        for op, index, site in self._model.plaintexts:
            plain = op.operands[index]
            if self._plan.deferred[site] and plain in declared and plain.op.name == "mgmt.init":
                if plain.op not in copies:
                    copies[plain.op] = self._rewriter.insert_after(plain.op, plain.op.clone({}))
                self._rewriter.set_operand(op, index, copies[plain.op].results[0])
        self._rewriter.erase_if_unused(copies)
