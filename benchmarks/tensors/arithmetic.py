"""Ops on each element by itself: arithmetic and casts."""

import operator
from dataclasses import replace

import numpy as np

from benchmarks.tensors.numbers import DTYPES, SAMPLES, Numbers
from benchmarks.tensors.writer import Value, Writer, arith, is_float, listed, require, type_of

OPERATORS = {"add": operator.add, "sub": operator.sub, "mul": operator.mul}


def binary(out: Writer, x: Value) -> Value:
    kind = out.draw.choice(("add", "sub", "mul", "mul"))
    if out.draw.random() < 0.1:
        element = out.draw.choice(
            [each for each in DTYPES if each != x.element and is_float(each) <= is_float(x.element)]
        )
        other = _cast(out, out.argument(x.shape, element, False, x.scalar), x.element)
    else:
        other = out.operand(x.shape, x.element, x.scalar)
    left, right = out.draw.sample([x, other], 2)
    text = f"{arith(kind, x.element)} {left.name}, {right.name} : RESULT"
    if not x.scalar and out.draw.random() < 0.15:
        operands = f"ins({listed(left, right)}) outs({out.empty(x.shape, x.element)})"
        text = f"linalg.map {{ {arith(kind, x.element)} }} {operands}"
    return out.value(text, x.element, OPERATORS[kind](left.numbers, right.numbers), x.scalar)


def negate(out: Writer, x: Value) -> Value:
    require(is_float(x.element))
    return out.value(f"arith.negf {listed(x)}", x.element, -x.numbers, x.scalar)


def divide(out: Writer, x: Value) -> Value:
    require(is_float(x.element))
    divisor = out.literal(out.draw.choice((2, 3, 9, -4, 0.5, 255)), x.shape, x.element, x.scalar)
    quotient = x.numbers * Numbers.constant(1 / divisor.numbers.middle)
    return out.value(f"arith.divf {x.name}, {divisor.name} : RESULT", x.element, quotient, x.scalar)


def cast(out: Writer, x: Value) -> Value:
    """To another width; or, rarely, from a float to an integer and back."""
    if is_float(x.element) and out.draw.random() < 0.15:
        return _cast(out, _cast(out, x, "i32"), x.element)
    return _cast(out, x, out.draw.choice([each for each in DTYPES if each != x.element and each[0] == x.element[0]]))


def _cast(out: Writer, x: Value, element: str) -> Value:
    source, target = DTYPES[x.element], DTYPES[element]
    if source.kind != target.kind:
        name = "sitofp" if is_float(element) else "fptosi"
    elif source.itemsize > target.itemsize:
        name = f"trunc{element[0]}"
    else:
        name = "extf" if is_float(element) else out.draw.choice(("extsi", "extsi", "extui"))
    read = np.dtype(f"u{source.itemsize}") if name == "extui" else source
    given = [x.on_input(sample).astype(read).astype(target) for sample in range(SAMPLES)]
    numbers = replace(x.numbers, samples=[array.astype(float if is_float(element) else np.int64) for array in given])
    changes = False
    if name == "fptosi":
        changes, numbers = True, replace(numbers, radius=numbers.radius + 1)
    elif not is_float(x.element):
        limits = np.iinfo(read if name != "trunci" else target)
        highest = min(limits.max, np.iinfo(source).max)
        if changes := not x.numbers.within(limits.min, highest):
            middle, radius = (limits.min + limits.max) / 2, (limits.max - limits.min) / 2
            numbers = replace(numbers, middle=np.full(x.shape, middle), radius=np.full(x.shape, radius))
    text = f"arith.{name} {listed(x)} to {type_of(x.shape, element, x.scalar)}"
    result = out.value(text, element, numbers, x.scalar)
    if changes and x.secret:
        # Bounds can be loose, so a cast counts as impossible only where an input shows it.
        require(any(np.any(old != new) for old, new in zip(x.numbers.samples, numbers.samples, strict=True)))
        out.impossible.append(f"{result.name} = arith.{name}")
    return result
