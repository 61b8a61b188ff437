"""The management ops that take a ciphertext from one stage to a later one. rules/management.dl defines stages."""

from collections import defaultdict
from collections.abc import Mapping
from itertools import count

from heirlog.ir import annotations, constants, types
from heirlog.ir.annotations import Mgmt
from heirlog.ir.attributes import integer, parse_dictionary
from heirlog.ir.core import NO_ATTRIBUTES, Attributes, Module, Op, Value


class Matcher:
    """Inserts management ops, each at most once for a value, and then writes every annotation.

    `scheme` is None where every value stays at the top level.
    BGV sequences are in the order that HEIR's canonicalizer leaves alone: level_reduce, adjust_scale, modreduce.
    """

    def __init__(
        self, module: Module, scheme: str | None, stages: Mapping[Value, int], degrees: Mapping[Value, int]
    ) -> None:
        self.module = module
        self.scheme = scheme
        self.stages = dict(stages)
        self.degrees = dict(degrees)
        self.depth = (max(stages.values()) + 1) // 2
        self._matched: dict[tuple[Value, int], Value] = {}
        self._before: dict[Op, list[Op]] = defaultdict(list)
        self._ids = count()

    def match(self, user: Op, index: int, stage: int) -> None:
        """Bring a ciphertext operand to `stage`. Call it in source order: the ops go before the first user."""
        value, anchor = user.operands[index], user
        # In the value's own block, so that a loop does not repeat the work and every later user can share it.
        while anchor.block is not value.block:
            anchor = anchor.block.parent
        user.operands[index] = self._at_stage(value, stage, anchor)

    def encode(self, user: Op, index: int, stage: int) -> None:
        """Mark a plaintext operand. Users do not share one, because HEIR gives each its own scale."""
        user.operands[index] = self._emit("mgmt.init", user.operands[index], stage, user)

    def _at_stage(self, value: Value, stage: int, anchor: Op) -> Value:
        if self.stages[value] == stage:
            return value
        if (value, stage) not in self._matched:
            lower = self._in_generic if types.is_secret(value.type) else self._lower
            self._matched[value, stage] = lower(value, stage, anchor)
        return self._matched[value, stage]

    def _lower(self, value: Value, stage: int, anchor: Op) -> Value:
        own = self.stages[value]
        levels = stage // 2 - own // 2
        if own % 2 == 0 and stage % 2 == 1:
            return self._adjust(self._drop(value, levels, anchor), stage, anchor)
        if own + 1 == stage:
            return self._emit("mgmt.modreduce", value, stage, anchor)
        if self.scheme == "bgv":
            # A BGV scale depends on the primes divided out so far, so even two products need their scales matched.
            value = self._drop(value, levels - 1, anchor)
            return self._emit("mgmt.modreduce", self._adjust(value, self.stages[value], anchor), stage, anchor)
        if own % 2 == stage % 2:
            return self._drop(value, levels, anchor)
        return self._drop(self._at_stage(value, own + 1, anchor), levels - 1, anchor)

    def _drop(self, value: Value, levels: int, anchor: Op) -> Value:
        if levels == 0:
            return value
        stage = self.stages[value] + 2 * levels
        props = {"levelToDrop": f"{levels} : i64"} if levels > 1 else NO_ATTRIBUTES
        return self._emit("mgmt.level_reduce", value, stage, anchor, props)

    def _adjust(self, value: Value, stage: int, anchor: Op) -> Value:
        if self.scheme == "bgv":
            return self._emit("mgmt.adjust_scale", value, stage, anchor, {"id": f"{next(self._ids)} : i64"})
        if None in types.shape(value.type):
            return value  # No constant has this type. HEIR matches the scales that are left unequal.
        # Under CKKS, HEIR fails on an adjust_scale made before the parameters are, so write what it would lower to.
        one = constants.constant(1, value.type, anchor.offset)
        self._before[anchor].append(one)
        factor = self._emit("mgmt.init", one.results[0], self.stages[value], anchor)
        product = self._emit("arith.mulf" if types.is_float(value.type) else "arith.muli", value, stage, anchor)
        product.op.operands.append(factor)
        return product

    def _in_generic(self, value: Value, stage: int, anchor: Op) -> Value:
        """Management ops act on the content of a `!secret.secret` value."""
        result = self._emit("secret.generic", value, stage, anchor)
        body = result.op.add_region([types.plain_of(value.type)])
        self.stages[body.args[0]] = self.stages[value]
        last = body.append(Op("secret.yield", body.args, offset=anchor.offset))
        self.match(last, 0, stage)
        return result

    def _emit(self, name: str, value: Value, stage: int, anchor: Op, props: Attributes = NO_ATTRIBUTES) -> Value:
        op = Op(name, [value], [value.type], props, offset=anchor.offset)
        self._before[anchor].append(op)
        self.stages[op.results[0]], self.degrees[op.results[0]] = stage, self.degrees.get(value, 1)
        return op.results[0]

    def finish(self) -> None:
        """Put the new ops in their blocks, and annotate every ciphertext and plaintext."""
        for block in {anchor.block for anchor in self._before}:
            block.set_ops([op for anchor in block.ops for op in (*self._before.get(anchor, ()), anchor)])
        marks = {
            value: Mgmt(self.depth - (stage // 2 if self.scheme else 0), self.degrees.get(value, 1) + 1)
            for value, stage in self.stages.items()
        }
        for op in self.module.walk():
            annotations.annotate(op, marks)
        _annotate_decryption(self.module)


def _annotate_decryption(module: Module) -> None:
    """HEIR's client helper for a result takes it at the level at which it is returned."""
    functions = {function.props["sym_name"]: function for function in module.functions()}
    for helper in functions.values():
        text = module.resolve(helper.attrs.get("heir.interface", ""))
        interface = parse_dictionary(text) if '"client.decrypt"' in text and text.startswith("{") else NO_ATTRIBUTES
        if function := functions.get(interface.get("func_name", "")):
            results = dict(enumerate(annotations.slots(function, "res")))
            if mark := annotations.read(results.get(integer(interface.get("index", "")) or 0, NO_ATTRIBUTES)):
                annotations.annotate(helper, dict.fromkeys(helper.regions[0].args[:1], mark))
