"""Writing a level plan into the program: rescales, bootstraps, drops and plaintext marks."""

from itertools import count

from heirlog.analysis.state import State, conversions
from heirlog.ir import types
from heirlog.ir.core import NO_ATTRIBUTES, Attributes, Op, Value
from heirlog.ir.generics import generic_on
from heirlog.ir.rewriter import Rewriter
from heirlog.passes.levels.graph import LevelGraph
from heirlog.solvers.levels import LevelPlan


class Matcher:
    """Makes the ops that take each ciphertext to the level of each user, each at most once.

    `sources` are the states that follow from no operand, from which annotations are inferred.
    """

    def __init__(self, graph: LevelGraph, plan: LevelPlan, scheme: str, refreshed: int) -> None:
        self._graph, self._scheme = graph, scheme
        self._ids = count()
        self._inserted: list[tuple[Op, Op]] = []
        self._operands: list[tuple[Op, int, Value]] = []
        self._copies: dict[tuple[Value, int, str], Value] = {}
        self._bootstrapped: dict[Value, Value] = {}
        made = zip(graph.values, plan.levels, strict=True)
        self.sources = {
            value: State(level)
            for number, (value, level) in enumerate(made)
            if number in graph.fresh or graph.roles.get(value.op) == "kernel"
        }
        for (user, index), use in zip(graph.operands, graph.uses, strict=True):
            value, need = user.operands[index], plan.levels[use.target] + use.levels
            level = plan.levels[use.source]
            if need == level:
                continue
            # In the value's own block, so that a loop does not repeat the work and every later user can share it.
            anchor = next(op for op in (user, *user.ancestors()) if op.block is value.block)
            if need > level:
                value, level = self._bootstrap(value, refreshed, anchor), refreshed
            purpose = "bare" if scheme == "ckks" or use.free else "factor" if graph.roles.get(user) == "mul" else "term"
            self._operands.append((user, index, self._drop(value, level, need, purpose, anchor)))

    def write(self, rewriter: Rewriter, relinearize: bool) -> None:
        """Each product is rescaled at once, and first relinearized if `relinearize`. `place` may move both later."""
        for anchor, op in self._inserted:
            rewriter.insert_before(anchor, op)
        for user, index, value in self._operands:
            rewriter.set_operand(user, index, value)
        for op, role in self._graph.roles.items():
            if role in ("mul", "mul_plain"):
                value = op.results[0]
                for name in ("relinearize", "modreduce") if relinearize and role == "mul" else ("modreduce",):
                    managed = rewriter.insert_after(op, Op(f"mgmt.{name}", [value], [value.type])).results[0]
                    rewriter.replace_uses(value, managed)
                    value = managed

    def _bootstrap(self, value: Value, level: int, anchor: Op) -> Value:
        if value not in self._bootstrapped:
            self._bootstrapped[value], inner = self._emit(value, [("mgmt.bootstrap", NO_ATTRIBUTES)], anchor)
            self.sources[inner] = State(level)
        return self._bootstrapped[value]

    def _drop(self, value: Value, level: int, wanted: int, purpose: str, anchor: Op) -> Value:
        """A `bare` drop leaves the scale as it is.

        Under BGV, HEIR may infer one scale for a `factor` and another for a term, so the two share no drop. It merges
        them again if the scales turn out equal.
        """
        if level == wanted:
            return value
        if (value, wanted, purpose) not in self._copies:
            steps = []
            for role, state in conversions(State(level), State(wanted), "ckks" if purpose == "bare" else self._scheme):
                props = {"id": f"{next(self._ids)} : i64"} if role == "adjust_scale" else NO_ATTRIBUTES
                if level - state.level > 1:
                    props = {"levelToDrop": f"{level - state.level} : i64"}
                steps.append((f"mgmt.{role}", props))
                level = state.level
            self._copies[value, wanted, purpose] = self._emit(value, steps, anchor)[0]
        return self._copies[value, wanted, purpose]

    def _emit(self, value: Value, steps: list[tuple[str, Attributes]], anchor: Op) -> tuple[Value, Value]:
        """The managed value, and the result of the last step. They differ for a `!secret.secret`, which is opened."""
        generic = generic_on(value) if types.is_secret(value.type) else None
        value, ops = generic.regions[0].args[0] if generic else value, []
        for name, props in steps:
            ops.append(Op(name, [value], [value.type], props))
            value = ops[-1].results[0]
        if generic is None:
            self._inserted += [(anchor, op) for op in ops]
            return value, value
        terminator = generic.regions[0].ops[-1]
        terminator.operands = [value]
        generic.regions[0].set_ops([*ops, terminator])
        self._inserted.append((anchor, generic))
        return generic.results[0], value
