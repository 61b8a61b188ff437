"""Writing the management ops that take a ciphertext to the state in which its user needs it."""

from collections.abc import Mapping
from itertools import count

from heirlog.analysis.state import State, conversions
from heirlog.ir import constants, types
from heirlog.ir.core import NO_ATTRIBUTES, NOWHERE, Attributes, Op, Value
from heirlog.ir.generics import generic_on
from heirlog.ir.rewriter import Rewriter


class Matcher:
    """Inserts management ops, each at most once for a value. `states` are those of the values to be matched."""

    def __init__(self, rewriter: Rewriter, scheme: str, states: Mapping[Value, State]) -> None:
        self._rewriter, self._scheme, self._states = rewriter, scheme, states
        self._matched: dict[tuple[Value, State], Value] = {}
        self._rescaled: dict[Value, Value] = {}
        self._ids = count()

    def match(self, user: Op, index: int, state: State) -> None:
        """Bring a ciphertext operand to `state`. Call it in source order: the ops go before the first user."""
        value = user.operands[index]
        if (value, state) not in self._matched:
            # In the value's own block, so that a loop does not repeat the work and every later user can share it.
            anchor = next(op for op in (user, *user.ancestors()) if op.block is value.block)
            convert = self._in_generic if types.is_secret(value.type) else self._convert
            self._matched[value, state] = convert(value, self._states[value], state, anchor)
        self._rewriter.set_operand(user, index, self._matched[value, state])

    def encode(self, user: Op, index: int) -> None:
        """Mark a plaintext operand. Users do not share one, because HEIR gives each its own scale."""
        self._rewriter.set_operand(user, index, self._emit("mgmt.init", [user.operands[index]], user))

    def _convert(self, value: Value, have: State, want: State, anchor: Op) -> Value:
        for role, state in conversions(have, want, self._scheme):
            if role == "adjust_scale":
                value = self._adjust(value, anchor)
            elif role == "level_reduce":
                levels = have.level - state.level
                props = {"levelToDrop": f"{levels} : i64"} if levels > 1 else NO_ATTRIBUTES
                value = self._emit("mgmt.level_reduce", [value], anchor, props)
            else:
                if value not in self._rescaled:
                    self._rescaled[value] = self._emit("mgmt.modreduce", [value], anchor)
                value = self._rescaled[value]
            have = state
        return value

    def _adjust(self, value: Value, anchor: Op) -> Value:
        if self._scheme == "bgv":
            return self._emit("mgmt.adjust_scale", [value], anchor, {"id": f"{next(self._ids)} : i64"})
        if None in types.shape(value.type):
            return value  # No constant has this type. HEIR matches the scales that are left unequal.
        # Under CKKS, HEIR fails on an adjust_scale made before the parameters are, so write what it would lower to.
        one = self._rewriter.insert_before(anchor, constants.constant(1, value.type, NOWHERE))
        factor = self._emit("mgmt.init", one.results, anchor)
        return self._emit("arith.mulf" if types.is_float(value.type) else "arith.muli", [value, factor], anchor)

    def _in_generic(self, value: Value, have: State, want: State, anchor: Op) -> Value:
        """Management ops act on the content of a `!secret.secret` value."""
        generic = self._rewriter.insert_before(anchor, generic_on(value))
        last = generic.regions[0].ops[-1]
        self._rewriter.set_operand(last, 0, self._convert(last.operands[0], have, want, last))
        return generic.results[0]

    def _emit(self, name: str, operands: list[Value], anchor: Op, props: Attributes = NO_ATTRIBUTES) -> Value:
        return self._rewriter.insert_before(anchor, Op(name, operands, [operands[0].type], props)).results[0]
