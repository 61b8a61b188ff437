"""Each relinearization: how often it runs, which products it serves, and which op forces it."""

from collections.abc import Iterator, Sequence
from itertools import islice

from heirlog.analysis.executions import Executions
from heirlog.explain.relations import Relations, nearest_first, number_of
from heirlog.ir.core import Op, Value
from heirlog.validate.checks.wording import counted, name

_LISTED_PRODUCTS = 6
_SEARCHED_VALUES = 4096


def describe(relations: Relations, executions: Executions) -> Iterator[str]:
    forces = _Forces(relations)
    ops = [op for op, role in relations.roles.items() if role == "relinearize"]
    runs = [executions.blocks.get(op.block, 0) for op in ops]
    for op, times in zip(ops, runs, strict=True):
        yield f"{relations.module.position(op)}: {name(op.results[0])} relinearizes {name(op.operands[0])}"
        yield f"  runs {number_of(times)} time{'' if times == 1 else 's'}"
        yield f"  serves {_served(relations, op.operands[0])}"
        yield f"  {forces.describe(op.results[0])}"
    products = sum(executions.blocks.get(op.block, 0) for op, role in relations.roles.items() if role == "mul")
    yield (
        f"{counted(len(ops), 'relinearization')} in the text, {number_of(sum(runs))} executed, "
        f"for {number_of(products)} executed product{'' if products == 1 else 's'} of ciphertexts"
    )


def _served(relations: Relations, operand: Value) -> str:
    if relations.degrees.get(operand, 1) == 1:
        return f"no product: {name(operand)} already has degree 1"
    behind = list(islice(nearest_first([operand], relations.high_sources), _SEARCHED_VALUES))
    products = sorted(
        (value for value in behind if relations.role(value) == "mul"),
        key=relations.analysis.facts.value_ids.__getitem__,
    )
    if not products and len(behind) < _SEARCHED_VALUES:
        unmodeled = any(relations.role(value) == "opaque" for value in behind)
        source = "an op that is not modeled" if unmodeled else "an argument of degree above 1"
        return f"no product in this file: {name(operand)} comes from {source}"
    listed = [f"{name(value)} (line {relations.line(value.op)})" for value in products[:_LISTED_PRODUCTS]]
    if len(products) > _LISTED_PRODUCTS:
        listed.append("...")
    bound = "at least " if len(behind) == _SEARCHED_VALUES else ""
    return f"{bound}{counted(len(products), 'product')}: {', '.join(listed)}"


class _Forces:
    """For each value, the nearest op that wants it, or something that takes its degree, to be linear."""

    def __init__(self, relations: Relations) -> None:
        self.relations = relations
        self.wants: dict[Value, tuple[Op, str, Value]] = {}
        self.next: dict[Value, Value] = {}
        rows: Sequence[tuple[Op, Value, str, Value]] = relations.analysis.rows("wants_linear")

        def add(wanted: str) -> None:
            for op, value, reason, other in rows:
                if reason == wanted:
                    self.wants.setdefault(value, (op, reason, other))

        add("role")
        if not relations.analysis.target.mixed_degree:
            add("sum")
        # An edge is a weaker reason than an op that refuses the value that the edge leads to.
        refused = {value for _, value, reason, other in rows if reason == "edge" and other in self.wants}
        rows = [row for row in rows if row[1] not in refused]
        add("edge")
        self.ends: dict[Value, Value] = {}
        for value in nearest_first(self.wants, relations.degree_sources.__getitem__, self.next):
            self.ends[value] = self.ends.get(self.next[value], value)

    def describe(self, value: Value) -> str:
        if value not in self.ends:
            return "forced by nothing: no use needs degree 1"
        end = self.ends[value]
        op, reason, other = self.wants[end]
        why = {
            "role": f"needs {name(end)} at degree 1",
            "sum": f"needs {name(end)} at the degree of the linear {name(other)}",
            "edge": f"passes {name(end)} to {name(other)}, which otherwise has degree 1",
        }[reason]
        link = "" if end is value else f"; {name(end)} takes its degree from {name(value)}"
        return f"forced by {op.name} (line {self.relations.line(op)}), which {why}{link}"
