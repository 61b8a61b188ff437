"""Emitted Go with a clock round each call of Lattigo."""

import re

_KINDS = {
    r"evaluator\.Mul(New)?\(\w+, pt\w*[,)]": "mul_plain",
    r"evaluator\.Mul(New)?\(": "mul",
    r"evaluator\.(Add|Sub)(New)?\(": "add",
    r"evaluator\.Relinearize(New)?\(": "relinearize",
    r"evaluator\.Rescale\(": "modreduce",
    r"evaluator\.Rotate\w*\(": "rotate",
    r"evaluator\w*\.Bootstrap\(": "bootstrap",
    r"_lteval\.EvaluateNew\(": "linear_transform",
    r"poly_evaluator\w*\.Evaluate\(": "chebyshev",
    r":= \w+__decompose\(": "decompose",
    r":= \w+__rotate\(": "hoisted_rotate",
}


def with_clocks(code: str) -> str:
    """HEIR writes each call as a statement on a line of its own, so no line moves."""
    lines, clocked = code.split("\n"), False
    for number, line in enumerate(lines):
        if kind := next((kind for call, kind in _KINDS.items() if len(line) < 1000 and re.search(call, line)), None):
            lines[number], clocked = f'clock.Start(); {line}; clock.Stop("{kind}")', True
    return "\n".join(lines).replace("import (", 'import ("heirlog/clock"', clocked)
