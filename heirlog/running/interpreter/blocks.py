"""A block as a Python function. One that runs often is written out as source, which is several times faster.

No text of the program goes into that source: only numbered names, and the formulas of the integer ops.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from heirlog.ir.arrays import Function
from heirlog.ir.core import Block, Op, Value
from heirlog.ir.faults import FAULTS
from heirlog.ir.integers import FORMULAS, SCOPE

Frame = dict[Value, Any]
Runner = Callable[[Frame, Sequence[Any]], list[Any]]
"""From the values in scope and a block's arguments to the operands of its terminator."""
Blame = Callable[[Op, Exception], Exception]


class Instruction(NamedTuple):
    """`function` returns one value or None, or a list if `several`. `dead` are the values last used here."""

    op: Op
    function: Function
    several: bool
    dead: list[Value]


def stepped(block: Block, steps: list[Instruction], blame: Blame, frame: Frame, arguments: Sequence[Any]) -> list[Any]:
    frame.update(zip(block.args, arguments, strict=True))
    try:
        for op, function, several, dead in steps:
            result = function(*map(frame.__getitem__, op.operands))
            if several:
                frame.update(zip(op.results, result, strict=True))
            elif result is not None:
                frame[op.results[0]] = result
            for value in dead:
                del frame[value]
    except FAULTS as fault:
        raise blame(op, fault) from None
    return [frame[value] for value in block.ops[-1].operands]


def written_out(block: Block, steps: list[Instruction], blame: Blame) -> Runner:
    """What `stepped` does, with values in local variables. Only those that inner blocks read go into the frame."""
    own = {*block.args, *(value for op in block.ops for value in op.results)}
    read = dict.fromkeys(value for op in block.ops for value in op.operands)
    shared = {value for op in block.ops for region in op.regions for inner in region.walk() for value in inner.operands}
    names = {value: f"v{number}" for number, value in enumerate({*own, *read})}
    scope: dict[str, Any] = {f"key_{name}": value for value, name in names.items()}
    scope |= SCOPE | {"FAULTS": FAULTS, "blame": lambda at, fault: blame(steps[at].op, fault)}

    def listed(values: Sequence[Value]) -> str:
        return f"[{', '.join(names[value] for value in values)}]"

    def stores(values: Sequence[Value]) -> list[str]:
        return [f"frame[key_{names[value]}] = {names[value]}" for value in values if value in shared]

    lines = ["at = 0", f"{listed(block.args)} = arguments", *stores(block.args)]
    lines += [f"{names[value]} = frame[key_{names[value]}]" for value in read if value not in own]
    for at, (op, function, several, dead) in enumerate(steps):
        scope[f"f{at}"], operands = function, [names[value] for value in op.operands]
        call = FORMULAS[function].format(*operands) if function in FORMULAS else f"f{at}({', '.join(operands)})"
        target = listed(op.results) if several or len(op.results) > 1 else names[op.results[0]] if op.results else "_"
        lines += [f"at = {at}; {target} = {call}", *stores(op.results)]
        lines += [f"del {names[value]}" for value in dead]
        lines += [f"del frame[key_{names[value]}]" for value in dead if value in shared]
    body = "".join(f"  {line}\n" for line in [*lines, f"return {listed(block.ops[-1].operands)}"])
    exec(
        f"def run(frame, arguments):\n try:\n{body} except FAULTS as fault:\n  raise blame(at, fault) from None", scope
    )
    runner: Runner = scope["run"]
    return runner
