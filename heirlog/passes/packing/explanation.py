"""`explain --layouts`: each tensor's layout and each conversion's cost, by source line."""

from collections.abc import Sequence

import numpy as np

from heirlog.explain import values
from heirlog.ir.core import Module, Op, Value
from heirlog.ir.linalg import STRUCTURED
from heirlog.passes.context import Context
from heirlog.passes.packing import pack
from heirlog.passes.packing.choice import Plan, drops_junk
from heirlog.passes.packing.graph import Node
from heirlog.passes.packing.layouts import JUNK, ZERO, Layout
from heirlog.passes.packing.routes import Demand, route
from heirlog.passes.packing.summary import counted, lines
from heirlog.passes.packing.values import Item, Secret
from heirlog.passes.polynomial.approximate import approximate
from heirlog.support.errors import HeirlogError, Position
from heirlog.support.options import Options
from heirlog.support.units import duration

_CELLS_DRAWN, _COLUMNS = 512, 112


def explain(module: Module, options: Options, name: str | None, line: int | None) -> list[str]:
    """Of the whole program, or of the values with this name."""
    if not pack.applies(context := Context(module, options)):
        cause = "there is nothing to lay out: no function has a secret that is not packed yet"
        raise HeirlogError(cause, Position(module.source.name), "give the source, and name its secrets with --secret")
    approximate(context)
    found = [] if name is None else values.find(context.analysis, name, line)
    packer = pack.Packer(context)
    plan = packer.best()
    if found:
        return [text for value in found for text in _of_value(module, plan, value, packer.outliner.items.get(value))]
    return [*_of_nodes(module, plan, list(plan.chosen)), *lines(packer.section(plan))]


def _op(node: Node) -> Op:
    """Its op, or the linalg op in whose body that lies."""
    op = node.first.op
    return next((outer for outer in op.ancestors() if outer.name in STRUCTURED), op)


def _name(node: Node) -> str:
    batch = node.first
    value = batch.tie or (batch.value if batch.kind == "argument" else next(iter(_op(node).results), None))
    name = value.name if value else ""
    words = {"argument": f"argument {name}", "sent": f"value for {name}", "result": "result"}
    return words.get(batch.kind, f"products of {name}" if batch.summed_axes else name or batch.op.name)


def _layout(node: Node, layout: Layout) -> str:
    cells = layout.cells.ravel()
    in_order = len(layout.used) == node.size and (cells[: node.size] == np.arange(node.size)).all()
    order = "in row-major order" if in_order else f"in {counted(len(layout.used), 'place')}"
    rest = "" if len(layout.used) == len(cells) else "; the rest is 0" if layout.is_clean else "; the rest is junk"
    what = f"{'x'.join(map(str, node.shape))} elements" if node.size > 1 else "1 element"
    return f"{what} {order}, in {counted(layout.rows, 'ciphertext')} of period {layout.width}{rest}"


def _of_nodes(module: Module, plan: Plan, nodes: Sequence[Node]) -> list[str]:
    """The layout of each node, and the cost of each map that leads to it."""
    found = []
    for node in nodes:
        chosen = plan.chosen[node]
        found.append(f"line {module.position(_op(node)).line}: {_name(node)}: {_layout(node, chosen.layout)}")
        for operand, target in zip(node.operands, chosen.operands, strict=False):
            for map in operand.maps:
                way = route(Demand.of(map.terms, target), plan.chosen[map.source].layout, drops_junk(node))
                (time, levels), steps = plan.conversions[map], []
                assert way
                if way.kind == "diagonals":
                    steps.append(counted(len(way.shifts), "diagonal"))
                elif way.shifts.any():
                    steps.append(counted(int(np.count_nonzero(way.shifts)), "shift"))
                steps += [f"a fold of {way.fold.length}"] * (way.fold.length > 1) + ["a level"] * levels
                origin = f"{_name(map.source)} (line {module.position(_op(map.source)).line})"
                found.append(f"  from {origin}: {', '.join([*steps, duration(time / 1e6)]) if steps else 'as it lies'}")
    return found


def _drawing(layout: Layout, labels: dict[int, str]) -> list[str]:
    """One period of each ciphertext. An element that has no label belongs to another value."""
    shown = layout.cells.ravel()[:_CELLS_DRAWN].tolist()
    words = [{ZERO: ".", JUNK: "?"}.get(cell) or labels.get(cell, "-") for cell in shown]
    size = max(map(len, words)) + 1
    count = min(layout.width, 1 << (_COLUMNS // size).bit_length() - 1)
    found = [
        f"  {at // layout.width}:{at % layout.width:<5}" + "".join(word.rjust(size) for word in words[at : at + count])
        for at in range(0, len(words), count)
    ]
    more = layout.cells.size - len(shown)
    return [
        "  ciphertext:slot, then the index in each slot; . is 0, ? is junk",
        *found,
        *[f"  and {more:,} more"] * bool(more),
    ]


def _of_value(module: Module, plan: Plan, value: Value, item: Item | None) -> list[str]:
    if not isinstance(item, Secret):
        return [f"{value.name} is public or is not needed, so it has no layout"]
    found, numbers = [], item.numbers
    for node, chosen in plan.chosen.items():
        held = node.numbers if node.first.kind != "result" else node.first.operands[0].ravel()
        _, places, indices = np.intersect1d(held, numbers, return_indices=True)
        if len(places):
            written = (",".join(map(str, np.unravel_index(at, numbers.shape or 1))) for at in indices)
            found += _of_nodes(module, plan, [node]) + _drawing(chosen.layout, dict(zip(places, written, strict=True)))
    return found or [f"{value.name} is never computed by itself: it is merged into the sums that read it"]
