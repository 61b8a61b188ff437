"""What all parts of `linear` know of the program as it stands."""

from collections.abc import Iterable
from functools import cached_property

from heirlog.analysis import executions, workload
from heirlog.ir import layouts, types
from heirlog.ir.core import Block, Op, Value
from heirlog.ir.evaluator import KnownNumbers
from heirlog.ir.generics import from_outside
from heirlog.ir.rewriter import Rewriter
from heirlog.passes.context import Context
from heirlog.targets import DEFAULT_RING_SIZE
from heirlog.targets.prices import Prices

_MANAGEMENT = {f"mgmt.{name}" for name in ("init", "modreduce", "level_reduce", "level_reduce_min", "adjust_scale")}
_FOLDING = ("on_deepest_path", "weighted_later")
_FOLLOWED_BY = {"mul": ("relinearize", "modreduce"), "mul_plain": ("modreduce",)}
_PURE = ("arith.", "tensor.", "tensor_ext.rotate", "mgmt.init")


def is_managed(context: Context) -> bool:
    return bool(context.analysis.facts.declared) or not context.op_names.isdisjoint({*_MANAGEMENT, "mgmt.bootstrap"})


def may_fold(context: Context) -> bool:
    """Whether levels are still to be given, so that one may be saved."""
    return not is_managed(context) and (context.named or context.analysis.scheme is not None)


def relations(context: Context) -> tuple[str, ...]:
    """Those that are read first. Depths are dear, so they wait until the products have had their turn."""
    more = ("linear_op",) if is_managed(context) else ("inner_product",) if may_fold(context) else ()
    return ("secret", "ciphertext_op", *more)


class Setting:
    """It is out of date once the module changes."""

    def __init__(self, context: Context) -> None:
        analysis = context.analysis
        analysis.need(*relations(context))
        self.context, self.managed, self.folds = context, is_managed(context), may_fold(context)
        levels = "level" if self.managed else "planned_depth"
        self.depth_relations = levels, *executions.RELATIONS, *(_FOLDING if self.folds else ())
        self.marks = bool(analysis.facts.declared) or "mgmt.init" in context.op_names
        self.secret: set[Value] = analysis.members("secret")
        self.known = KnownNumbers.constants(context.module)
        self.prices = Prices(analysis.target, DEFAULT_RING_SIZE)

    @cached_property
    def _levels(self) -> dict[Value, int]:
        self.context.analysis.need(*self.depth_relations)
        return self.context.analysis.mapping(self.depth_relations[0])

    @cached_property
    def _top(self) -> int:
        return max(self._levels.values(), default=0)

    @cached_property
    def _deepest(self) -> set[Value]:
        return self.context.analysis.members("on_deepest_path")

    @cached_property
    def _called(self) -> set[Block]:
        return set(self.context.analysis.mapping("called_body").values())

    def level(self, value: Value) -> int:
        return self._levels.get(value, 1) if self.managed else self._top - self._levels.get(value, 0)

    def can_hold(self, type: str) -> bool:
        """Whether weights of this type can be worked with."""
        known = types.element(type) in types.FLOAT_CODES or 1 < (types.integer_bits(type) or 0) <= 64
        return known and all(types.shape(type)) and not type.startswith(("!", "memref", "vector"))

    def can_read(self, op: Op) -> bool:
        return op.name != "tensor_ext.rotate" or isinstance(self.known.read(op.operands)[1], int)

    def period(self, value: Value) -> int:
        """A layout binds the client that encrypts an argument, but no function that passes one."""
        value, module = from_outside(value), self.context.module
        return types.row_length(value.type) if value.block in self._called else layouts.period(module, value)

    def level_price(self, value: Value) -> float:
        """What it is worth, each time that a ciphertext of `value` is computed, to have it one level higher."""
        if not self.folds:
            return 0
        weight = self.context.emission.level_weight
        share = (1 / (self._top + 1) if weight is None else weight) * (value in self._deepest)
        runs = self.context.executions.blocks.get(value.block, 0) * workload.ciphertexts_in(value.type, self._packed)
        return share * self._time / max(float(runs), 1)

    @cached_property
    def _packed(self) -> bool:
        return workload.is_packed(self.context.analysis)

    @cached_property
    def _time(self) -> float:
        """Of the whole program, if each product were managed at once."""
        analysis = self.context.analysis
        tasks = [
            (op, each, op.block, (op.results or op.operands)[0].type, max(self.level(op.operands[0]), 1), 1)
            for op, role in analysis.rows("ciphertext_op")
            for each in (role, *_FOLLOWED_BY.get(role, ()))
        ]
        return float(self.prices.total(workload.summed(workload.steps(analysis, self.context.executions, tasks))))


def erase_unused_publics(rewriter: Rewriter, ops: Iterable[Op], secret: set[Value]) -> None:
    """Of what computed the public operands of these ops, all that nothing else reads."""
    pending = [value for op in ops for inner in op.walk() for value in inner.operands]
    doubtful: set[Op] = set()
    while pending:
        value = pending.pop()
        pure = value.owner is value.op and not value.op.regions and value.op.name.startswith(_PURE)
        if pure and value not in secret and value.op not in doubtful:
            doubtful.add(value.op)
            pending += value.op.operands
    rewriter.erase_if_unused(doubtful)
