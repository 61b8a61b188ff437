"""Applying a placement plan. A management op that the plan keeps stays where it is, under its own name."""

import re

from heirlog.ir import annotations, types
from heirlog.ir.annotations import Mgmt
from heirlog.ir.core import Block, Op, Value
from heirlog.passes.place.model import Model
from heirlog.solvers.placement import OWED_MODREDUCE, RELINEARIZE, Plan


def rewrite(model: Model, plan: Plan) -> None:
    _Rewriter(model, plan).run()


class _Rewriter:
    def __init__(self, model: Model, plan: Plan) -> None:
        self.model, self.plan = model, plan
        self.ids = model.analysis.facts.block_ids
        self.declared = model.analysis.facts.declared
        self.rebuilt: dict[int, list[Op]] = {}
        self.made: dict[tuple[int, int, int], Value] = {}
        self.uses: dict[Op, list[tuple[int, int]]] = {}
        for use, (op, index) in enumerate(model.operands):
            self.uses.setdefault(op, []).append((index, use))
        # What each value is annotated with after each number of the program's own modreduces.
        self.lowered = {model.origins[value]: mgmt for value, mgmt in self.declared.items() if value in model.origins}
        self.lowered |= {(number, 0): self.declared[v] for number, v in enumerate(model.values) if v in self.declared}
        self.scales = self._deferred_scales()
        self.annotations = {
            value: self._annotation(site, self.declared[value])
            for value, (site, _, _) in zip(model.values, model.problem.values, strict=True)
            if value in self.declared
        }

    def run(self) -> None:
        body = self.model.analysis.module.body
        self._block(body)
        self._encode_plaintexts_higher()
        public: dict[Value, Value] = {}
        for op in self.model.analysis.facts.ops if self.model.idle else ():
            if op in self.model.idle:
                public[op.results[0]] = public.get(op.operands[0], op.operands[0])
        body.substitute(public)

    def _deferred_scales(self) -> dict[int, str]:
        """The scale annotation of each deferred site: that of its operands before their modreduce."""
        scales: dict[int, str] = {}
        uses = [use for use in self.model.problem.uses if self.plan.deferred[use.site]]
        size = -1 if any(mgmt.scale for mgmt in self.declared.values()) else 0
        while size != len(scales):
            size = len(scales)
            for use in uses:
                high = self.lowered.get((use.value, use.drops - 1))
                if scale := high.scale if high else scales.get(self.model.problem.values[use.value].site):
                    scales.setdefault(use.site, scale)
        return scales

    def _annotation(self, site: int, old: Mgmt) -> Mgmt:
        if self.plan.deferred[site]:
            return Mgmt(old.level + 1, self.plan.degrees[site] + 1, old.scale and self.scales.get(site, ""))
        return Mgmt(old.level, self.plan.degrees[site] + 1, old.scale)

    def _block(self, block: Block) -> None:
        model, here = self.model, self.ids[block]
        ops = self.rebuilt[here] = []
        for op in block.ops:
            if op in self.uses:
                for index, use in self.uses[op]:
                    number, _, place, _, _ = model.problem.uses[use]
                    op.operands[index] = self._version(number, self.plan.taken[use], place)
            elif op.results and op.results[0] in model.origins and op in model.roles and op not in model.op_sites:
                self._keep_if_planned(op, here)
                continue
            elif op in model.idle:
                continue
            for region in op.regions:
                self._block(region)
            if self.annotations:
                self._annotate(op)
            ops.append(op)
        block.set_ops(ops)

    def _keep_if_planned(self, op: Op, block: int) -> None:
        number, drops = self.model.origins[op.results[0]]
        relinearizes = self.model.roles[op] == "relinearize"
        if relinearizes and drops:
            return
        step = RELINEARIZE if relinearizes else OWED_MODREDUCE + drops
        if block in self.plan.steps.get((number, step), ()) and (number, step, block) not in self.made:
            earlier = tuple(before for before in range(step) if (number, before) in self.plan.steps)
            op.operands = [self._version(number, earlier, block)]
            self._add_step(op, number, step, block)

    def _version(self, number: int, steps: tuple[int, ...], block: int) -> Value:
        """A value after these steps, as `block` sees it. Steps not yet made are put before the current op."""
        value = self.model.values[number]
        for step in steps:
            places = self.plan.steps[number, step]
            place = block
            while place not in places:
                place = self.model.problem.parents[place]
            if (number, step, place) not in self.made:
                self._add_step(self._new_step(value, self.model.values[number], step), number, step, place)
            value = self.made[number, step, place]
        return value

    def _new_step(self, operand: Value, origin: Value, step: int) -> Op:
        name, suffix = ("mgmt.relinearize", "_lin") if step == RELINEARIZE else ("mgmt.modreduce", "_low")
        op = Op(name, [operand], [operand.type], offset=origin.op.offset)
        op.loc = origin.op.loc
        op.results[0].name = re.sub(r"^%?(?=\d|$)", "%v", origin.name.replace("#", "_")) + suffix
        return op

    def _add_step(self, op: Op, number: int, step: int, block: int) -> None:
        if step == RELINEARIZE:
            mgmt = self.annotations.get(self.model.values[number])
        else:
            mgmt = self.lowered.get((number, step - OWED_MODREDUCE))
        if mgmt := mgmt or annotations.read(op.attrs):
            op.attrs = annotations.written(op.attrs, mgmt._replace(dimension=2))
        if types.is_secret(op.operands[0].type):
            op = _in_generic(op)
        self.rebuilt[block].append(op)
        self.made[number, step, block] = op.results[0]

    def _annotate(self, op: Op) -> None:
        if op.name == "func.call" or (op.name == "func.func" and op.regions[0].ops):
            # Whatever crosses a call has degree 1, and keeps its level. Only an unmodeled call may give more.
            sides: list[annotations.Side] = ["arg"] if op.name == "func.call" else []
            if op not in self.model.roles:
                sides.append("res")
            for side in sides:
                slots = annotations.slots(op, side)
                linear = [annotations.written(s, (m := annotations.read(s)) and m._replace(dimension=2)) for s in slots]
                if linear != slots:
                    annotations.set_slots(op, side, linear)
        values = [v for v in (*op.results, *(op.regions[0].args if op.regions else ())) if v in self.annotations]
        if any(self.annotations[value] != self.declared[value] for value in values):
            annotations.annotate(op, {value: self.annotations[value] for value in values})

    def _encode_plaintexts_higher(self) -> None:
        """Give each plaintext that meets a deferred value its own `mgmt.init`, a level up."""
        copies: dict[Op, dict[Mgmt, Op]] = {}
        for op, index, site in self.model.plaintexts:
            plain = op.operands[index]
            if self.plan.deferred[site] and plain in self.declared and plain.op.name == "mgmt.init":
                mgmt = self._annotation(site, self.declared[plain])._replace(dimension=self.declared[plain].dimension)
                copy = copies.setdefault(plain.op, {}).setdefault(mgmt, plain.op.clone({}))
                copy.attrs = annotations.written(copy.attrs, mgmt)
                op.operands[index] = copy.results[0]
        used = {value for op in self.model.analysis.module.walk() for value in op.operands} if copies else set()
        for block in {init.block for init in copies}:
            ops = []
            for op in block.ops:
                ops += [op] * (op not in copies or op.results[0] in used) + list(copies.get(op, {}).values())
            block.set_ops(ops)


def _in_generic(op: Op) -> Op:
    """`op` wrapped in a generic of its own, for an operand of secret type."""
    secret = op.operands[0].type
    generic = Op("secret.generic", op.operands, [secret], offset=op.offset)
    body = generic.add_region([types.plain_of(secret)])
    op.operands, op.results[0].type = list(body.args), body.args[0].type
    body.set_ops([op, Op("secret.yield", op.results, offset=op.offset)])
    if mgmt := annotations.read(op.attrs):
        annotations.annotate(generic, {generic.results[0]: mgmt})
    return generic
