"""What a user is told of a packing: in the summary and in the report."""

from collections.abc import Sequence
from typing import Any

from heirlog.passes.packing.choice import Plan
from heirlog.passes.packing.control import Outline
from heirlog.passes.packing.elements import Batch


def section(entries: Sequence[Outline], plan: Plan, slots: int, tried: Sequence[Plan]) -> dict[str, Any]:
    """The report's key `pack`."""
    layouts = {node.first: chosen.layout for node, chosen in plan.chosen.items()}

    def side(batches: Sequence[Batch]) -> dict[str, int]:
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


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def lines(data: dict[str, Any]) -> list[str]:
    def side(name: str) -> str:
        own = data[name]
        full = own["filled_slots"] / max(own["ciphertexts"] * data["slots"], 1)
        held = f"{counted(own['elements'], 'element')}, {full:.0%} full"
        return f"{counted(own['ciphertexts'], 'ciphertext')} {name} ({held})"

    among = f"{counted(data['candidates'], 'candidate layout')} for {counted(data['tensors'], 'tensor')}"
    claim = f"proved optimal: no other choice among {among} has a lower estimate"
    claim = claim if data["optimal"] else f"not proved optimal: the best that was found among {among}"
    return [
        f"pack: {side('in')} and {side('out')}, of {data['slots']:,} slots each, copies included",
        f"pack: {claim}, by op times at ring size {data['ring_size']}",
    ]
