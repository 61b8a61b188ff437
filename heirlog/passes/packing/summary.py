"""What a user is told of a packing: in the summary, in the report, and by `explain`."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from heirlog.ir.arrays import Array
from heirlog.ir.core import Module, Value
from heirlog.passes.packing.choice import Plan
from heirlog.passes.packing.control import Outline
from heirlog.passes.packing.graph import Node
from heirlog.passes.packing.layouts import JUNK, ZERO, Layout
from heirlog.passes.packing.routes import Demand, route
from heirlog.support.units import duration

_CELLS_DRAWN, _COLUMNS = 512, 112


def section(entries: Sequence[Outline], plan: Plan, slots: int, tried: Sequence[Plan]) -> dict[str, Any]:
    """The report's key `pack`."""
    layouts = {node.first: chosen.layout for node, chosen in plan.chosen.items()}

    def side(batches: Sequence[Any]) -> dict[str, int]:
        return {
            "ciphertexts": sum(layouts[batch].rows for batch in batches),
            "elements": sum(batch.size for batch in batches),
            "filled_slots": sum(len(layouts[batch].used) * slots // layouts[batch].width for batch in batches),
        }

    return {
        "slots": slots,
        "in": side([batch for entry in entries for batch in entry.arguments.values()]),
        "out": side([batch for entry in entries for batch in entry.results.values()]),
        "tensors": len(layouts),
        "candidates": plan.candidates,
        "optimal": plan.optimal,
        "ring_size": 2 * plan.slots,
        "rings": [
            {"ring_size": 2 * each.slots, "microseconds": round(each.time), "depth": each.depth} for each in tried
        ],
    }


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def lines(data: dict[str, Any]) -> list[str]:
    def side(name: str) -> str:
        own = data[name]
        full = own["filled_slots"] / max(own["ciphertexts"] * data["slots"], 1)
        return (
            f"{_count(own['ciphertexts'], 'ciphertext')} {name} ({_count(own['elements'], 'element')}, {full:.0%} full)"
        )

    among = f"{_count(data['candidates'], 'candidate layout')} for {_count(data['tensors'], 'tensor')}"
    claim = f"proved optimal: no other choice among {among} has a lower estimate"
    claim = claim if data["optimal"] else f"not proved optimal: the best that was found among {among}"
    return [
        f"pack: {side('in')} and {side('out')}, of {data['slots']:,} slots each, copies included",
        f"pack: {claim} at ring size {data['ring_size']}",
    ]


def _name(node: Node) -> str:
    batch = node.first
    value = batch.tie or (batch.value if batch.kind == "argument" else next(iter(batch.op.results), None))
    name = value.name if value else ""
    words = {"argument": f"argument {name}", "sent": f"value for {name}", "result": "result"}
    return words.get(batch.kind, f"products of {name}" if batch.summed_axes else name or batch.op.name)


def _layout(node: Node, layout: Layout) -> str:
    cells = layout.cells.ravel()
    in_order = len(layout.used) == node.size and (cells[: node.size] == np.arange(node.size)).all()
    order = "in row-major order" if in_order else f"in {_count(len(layout.used), 'place')}"
    rest = "" if len(layout.used) == len(cells) else "; the rest is 0" if layout.is_clean else "; the rest is junk"
    what = f"{'x'.join(map(str, node.shape))} elements" if node.size > 1 else "1 element"
    return f"{what} {order}, in {_count(layout.rows, 'ciphertext')} of period {layout.width}{rest}"


def explanation(module: Module, plan: Plan, nodes: Sequence[Node]) -> list[str]:
    """The layout of each node, and the cost of each map that leads to it."""
    found = []
    for node in nodes:
        chosen = plan.chosen[node]
        found.append(f"line {module.position(node.first.op).line}: {_name(node)}: {_layout(node, chosen.layout)}")
        for operand, target in zip(node.operands, chosen.operands, strict=False):
            for map in operand.maps:
                way = route(Demand.of(map, target), plan.chosen[map.source].layout, False)
                (time, levels), steps = plan.conversions[map], []
                assert way
                if way.kind == "diagonals":
                    steps.append(_count(len(way.shifts), "diagonal"))
                elif way.shifts.any():
                    steps.append(_count(np.count_nonzero(way.shifts), "shift"))
                steps += [f"a fold of {way.fold.count}"] * (way.fold.count > 1) + ["a level"] * levels
                origin = f"{_name(map.source)} (line {module.position(map.source.first.op).line})"
                found.append(f"  from {origin}: {', '.join([*steps, duration(time / 1e6)]) if steps else 'as it lies'}")
    return found


def drawing(layout: Layout, labels: dict[int, str]) -> list[str]:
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


def of_value(module: Module, plan: Plan, value: Value, numbers: Array | None) -> list[str]:
    """Where the elements of a value lie, given their `numbers`; None for a public value."""
    if numbers is None:
        return [f"{value.name} is public or is not needed, so it has no layout"]
    found = []
    for node, chosen in plan.chosen.items():
        own = np.concatenate([batch.numbers.ravel() for batch in node.batches])
        held = own if node.first.kind != "result" else node.first.operands[0].ravel()
        _, places, indices = np.intersect1d(held, numbers, return_indices=True)
        if len(places):
            written = (",".join(map(str, np.unravel_index(at, numbers.shape or 1))) for at in indices)
            found += explanation(module, plan, [node]) + drawing(chosen.layout, dict(zip(places, written, strict=True)))
    return found or [f"{value.name} is never computed by itself: it is merged into the sums that read it"]
