"""From a module's relations to the placement problem, keeping the way back to the IR."""

from heirlog.analysis import costs, executions
from heirlog.analysis.state import exact_operands
from heirlog.ir import annotations, symbols
from heirlog.ir.core import Block, Op, Value
from heirlog.passes.context import Context
from heirlog.solvers.placement import Definition, Operand, Problem, Site

RELATIONS = (
    *executions.RELATIONS,
    *costs.RELATIONS,
    *("quadratic_role", "forwards", "same_degree", "pinned", "receives_public", "entry_argument"),
    *("deferrable", "opaque_block", "idle_management", "decrypted_argument", "unmodeled_op"),
)
_LINEAR = 0
"""The site of every op that needs degree 1, gives degree 1 and cannot be deferred."""


class Model:
    """The problem, not yet priced.

    `values` and `operands` say what each of its values and uses is. `origins` looks through relinearizations and
    modreduces, to a value's number and the modreduces since. `plaintexts` are public operands of deferrable sites.
    """

    def __init__(self, context: Context) -> None:
        analysis, options = context.analysis, context.options
        analysis.need(*RELATIONS)
        self.analysis, self.options, self.target = analysis, options, analysis.target
        self.executions = context.executions
        self.blocks = analysis.facts.blocks
        self.roles: dict[Op, str] = analysis.mapping("ciphertext_op")
        self.idle: set[Op] = analysis.members("idle_management")
        self.values: list[Value] = []
        self.origins: dict[Value, tuple[int, int]] = {}
        self.operands: list[tuple[Op, int]] = []
        self.plaintexts: list[tuple[Op, int, int]] = []
        self.most_drops: dict[int, int] = {}
        self.op_sites: dict[Op, int] = {}
        self.levels: dict[Value, int] = analysis.mapping("level")
        self.problem = Problem(sites=[Site("fixed")], max_degree=self.target.max_degree)
        ids = analysis.facts.block_ids
        self.problem.parents = [0, *(ids[block.parent.block] for block in self.blocks[1:])]

        self._secret: set[Value] = analysis.members("secret")
        self._deferrable: set[Value] = analysis.members("deferrable")
        self._pinned: set[Value] = analysis.members("pinned")
        self._quadratic_roles: set[str] = analysis.members("quadratic_role")
        self._given = self._given_degrees()
        self._tied = self._tie_carried_values()
        self._read_ops()

    def _new_site(self, site: Site) -> int:
        if site == self.problem.sites[_LINEAR]:
            return _LINEAR
        self.problem.sites.append(site)
        return len(self.problem.sites) - 1

    def _given_degrees(self) -> dict[Value, int]:
        """The degrees above 1 that no plan can change: those of arguments, and of what unmodeled ops give."""
        analysis, module, declared = self.analysis, self.analysis.module, self.analysis.facts.declared
        entries = analysis.members("entry_argument") - analysis.members("decrypted_argument")
        given = {}
        for function in module.functions() if declared else ():
            for value in function.regions[0].args:
                if value in self._secret and value in declared and declared[value].dimension > 2:
                    if value in entries:
                        given[value] = declared[value].dimension - 1
                    elif value in self._pinned and function.props.get("sym_visibility") != '"private"':
                        message = f"{value.name} is declared above degree 1, but calls in this file must pass degree 1"
                        raise module.error(function, message, "make the function private, so that it may be changed")
        if analysis.numbered("unmodeled_op"):
            analysis.need("presumed_degree", "relinearized_unseen")
            for call, function in symbols.callees(module).items():
                slots = annotations.slots(function, "arg") + annotations.slots(function, "res")
                if call in self.roles and any((mgmt := annotations.read(s)) and mgmt.dimension > 2 for s in slots):
                    raise module.error(call, "this function is declared with degrees above 1, which no call may pass")
            given |= analysis.mapping("presumed_degree")
            for op, value in analysis.rows("relinearized_unseen"):
                message = f"{value.name} is relinearized inside the region of an op that is not modeled"
                raise module.error(op, message, "relinearize it before that op")
        for value, degree in given.items():
            if degree > self.target.max_degree:
                message = f"{value.name} is declared with degree {degree}, above the limit of {self.target.max_degree}"
                raise module.error(value.op, message, "raise --max-degree if the backend has the keys for it")
        return given

    def _tie_carried_values(self) -> dict[Value, list[Value]]:
        """The group of each secret that receives forwarded values."""
        groups = {value: [value] for _, _, value in self.analysis.rows("forwards") if value in self._secret}
        for first, second in self.analysis.rows("same_degree"):
            small, large = sorted((groups[first], groups[second]), key=len)
            if small is not large:
                large += small
                groups.update(dict.fromkeys(small, large))
        return groups

    def _read_ops(self) -> None:
        analysis, ids = self.analysis, self.analysis.facts.block_ids
        opaque: set[Block] = analysis.members("opaque_block")
        receivers = {(op, index): value for op, index, value in analysis.rows("forwards") if value in self._secret}
        public = analysis.members("receives_public")
        tied_sites: dict[Value, int] = {}

        def site_of(value: Value) -> int:
            """The site of a value that a region op, or a call, defines."""
            if value in self._tied and value not in tied_sites:
                group = self._tied[value]
                free = self.options.scope == "global" and self._pinned.isdisjoint(group)
                deferrable = free and value in self._deferrable
                site = Site("sum" if free and public.isdisjoint(group) else "fixed", deferrable=deferrable)
                tied_sites.update(dict.fromkeys(group, self._new_site(site)))
            return tied_sites.get(value, _LINEAR)

        for op in analysis.facts.ops:
            block, role = op.block, self.roles.get(op)
            if block in opaque:
                while block in opaque:
                    block = block.parent.block
                self._add_uses(op, _LINEAR, ids[block], ())
            elif role in ("relinearize", "modreduce") and len(op.operands) == len(op.results) == 1:
                number, drops = self.origins[op.operands[0]]
                self.origins[op.results[0]] = number, drops + (role == "modreduce")
            elif role:
                self._read_ciphertext_op(op, role, ids[block])
            else:
                for index, value in enumerate(op.operands):
                    site = site_of(receivers[op, index]) if (op, index) in receivers else _LINEAR
                    if value in self.origins:
                        self._add_use(op, index, site, ids[block], self.problem.sites[site].rule == "sum")
                    elif self.problem.sites[site].deferrable:
                        self.plaintexts.append((op, index, site))
                for value in (*op.results, *(v for region in op.regions if region not in opaque for v in region.args)):
                    if value in self._secret:
                        self._add_value(value, site_of(value), ids[value.block])

    def _read_ciphertext_op(self, op: Op, role: str, block: int) -> None:
        deferrable = bool(self._deferrable and op.results) and op.results[0] in self._deferrable
        # Deferring a rotation makes it dearer, which a count cannot see.
        deferrable &= role != "rotate" or self.options.objective == "time"
        exact: tuple[int, ...] = ()
        if role == "mul":
            site = self._new_site(Site("product"))
        elif role in self._quadratic_roles:
            site = self._new_site(Site("sum", deferrable=deferrable))
            exact = exact_operands(role, self.target)
        else:
            site = self._new_site(Site("fixed", deferrable=True)) if deferrable else _LINEAR
        self.op_sites[op] = site
        self._add_uses(op, site, block, exact)
        if deferrable and role == "add_plain":
            self.plaintexts += [(op, i, site) for i, value in enumerate(op.operands) if value not in self._secret]
        for value in op.results:
            if value in self._secret:
                self._add_value(value, site, block)

    def _add_value(self, value: Value, site: int, block: int) -> None:
        if value in self._given:
            site = self._new_site(Site("fixed", self._given[value]))
        self.origins[value] = len(self.values), 0
        self.values.append(value)
        self.problem.values.append(Definition(site, block, ()))

    def _add_uses(self, op: Op, site: int, block: int, exact: tuple[int, ...]) -> None:
        for index, value in enumerate(op.operands):
            if value in self.origins:
                self._add_use(op, index, site, block, index in exact)

    def _add_use(self, op: Op, index: int, site: int, block: int, exact: bool) -> None:
        number, drops = self.origins[op.operands[index]]
        if drops:
            self.most_drops[number] = max(drops, self.most_drops.get(number, 0))
        self.problem.uses.append(Operand(number, site, block, drops, exact))
        self.operands.append((op, index))
