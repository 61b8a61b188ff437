"""Faults of heir-translate, and what is done to the IR before it and to the Go after it. docs/heir.md lists them."""

import re

import numpy as np

from heirlog.backends.lattigo.emitted import Emitted, configuration, go_name
from heirlog.heir.translation import refuse_names_that_are_not_code, refuse_unsigned_arithmetic
from heirlog.ir import attributes, constants, types
from heirlog.ir.core import Module, Op
from heirlog.ir.literals import literal
from heirlog.ir.rewriter import Rewriter

_DECIMALS = 6


def before_translation(module: Module) -> None:
    """No pass may follow, since it would fold the copies away."""
    refuse_names_that_are_not_code(module, "Go", go_name)
    refuse_unsigned_arithmetic(module, "Go")
    rewriter = Rewriter(module)
    avoid_unwrapped_rotations(rewriter)
    avoid_yields_in_sequence(rewriter)
    avoid_rounded_scalars(rewriter)
    rewriter.commit()


def after_translation(module: Module, code: str) -> str:
    return avoid_lopsided_decoding(module, avoid_conversions_to_bool(avoid_rounded_tensors(module, code)))


def avoid_unwrapped_rotations(rewriter: Rewriter) -> None:
    """Only the slots asked for are filled, so a BGV or BFV rotation brings in zeros where it should wrap round.

    Without this attribute the Go repeats the values through the whole ring.
    """
    for block in rewriter.module.containers():
        if "scheme.ckks" not in block.parent.attrs:
            rewriter.modify(block.parent).attrs = attributes.without(block.parent.attrs, "scheme.requested_slot_count")


def avoid_yields_in_sequence(rewriter: Rewriter) -> None:
    """Carried values are assigned one by one, so one that moves to another place is first copied."""
    for loop in [op for op in rewriter.module.walk() if op.name == "scf.for"]:
        carried, last = loop.regions[0].args[1:], loop.regions[0].ops[-1]
        for index, value in enumerate(last.operands):
            if value in carried and value is not carried[index]:
                true = rewriter.insert_before(last, constants.constant(1, "i1", last.offset))
                copy = Op("arith.select", [*true.results, value, value], [value.type])
                rewriter.set_operand(last, index, rewriter.insert_before(last, copy).results[0])


def _is_rounded(number: float) -> bool:
    return any(float(f"{number:.{_DECIMALS}{style}}") != number for style in "ef")


def avoid_rounded_scalars(rewriter: Rewriter) -> None:
    """A float that needs more than six decimals becomes a tensor, for `avoid_rounded_tensors`."""
    module = rewriter.module
    for number, op in enumerate(list(module.walk())):
        value = constants.uniform_value(module, op)
        if isinstance(value, float) and not types.is_shaped(type := op.results[0].type) and _is_rounded(value):
            name, memory = f"__scalar_{number}", f"memref<1x{type}>"
            initial = f"dense<{op.props['value'].partition(':')[0].strip()}> : tensor<1x{type}>"
            props = {"constant": "", "initial_value": initial, "sym_name": f'"{name}"', "type": memory}
            rewriter.insert_before(module.functions()[0], Op("memref.global", props=props))
            table, zero = (
                Op("memref.get_global", (), [memory], {"name": f"@{name}"}),
                constants.constant(0, "index", op.offset),
            )
            load = Op("memref.load", [*table.results, *zero.results], [type])
            rewriter.replace(op, [table, zero, load], load.results)


def avoid_rounded_tensors(module: Module, code: str) -> str:
    """Floats are printed with six decimals, so that a repeated 1e-7 becomes 0. Each gets its shortest exact text."""
    tables = {attributes.symbol_name(op): op for op in module.walk() if op.name == "memref.global"}

    def restore(match: re.Match[str]) -> str:
        props = tables[match[2]].props
        elements = np.ravel(literal(module, props["initial_value"], module.resolve(props["type"])))
        if not np.isfinite(elements).all():
            return match[0]
        distinct, places = np.unique(elements[:1] if match[3] else elements, return_inverse=True)
        texts = np.array(list(map(str, distinct)), object)
        return match[1] + ", ".join(texts[places])

    return re.sub(r"(?m)^(var (\w+) = (slices\.Repeat\()?\[\]float\d+\{)[^}]+", restore, code)


def avoid_conversions_to_bool(code: str) -> str:
    """Go converts no integer to a bool, which is how an `i1` result is decoded."""
    return re.sub(r"= bool\((\w+\[i\])\)", r"= \1&1 != 0", code)


def avoid_lopsided_decoding(module: Module, code: str) -> str:
    """Lattigo decodes (t - 1) / 2, the largest integer that fits, as -(t + 1) / 2."""
    if not (modulus := configuration(module) and Emitted(module, code).parameters.plaintext_modulus):
        return code
    mend = rf"for i, n := range \1 {{ if n == {modulus // 2 - modulus} {{ \1[i] = {modulus // 2} }} }}"
    return re.sub(r"(?m)^ *\w+\.Decode\(\w+, (\w+_int64)\)$", rf"\g<0>\n  {mend}", code)
