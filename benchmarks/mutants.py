"""Copies of a program with one fault planted, for the benchmarks of `check --against`."""

import random
from collections.abc import Callable, Iterator

import numpy as np

from heirlog.analysis.relations import Analysis
from heirlog.ir import attributes, constants, types
from heirlog.ir.core import Module, Op
from heirlog.ir.kernels import ROTATING_OPS
from heirlog.ir.literals import literal
from heirlog.ir.symbols import is_client_helper
from heirlog.running import interpreter
from heirlog.support.errors import HeirlogError
from heirlog.support.options import Options


def mutants(module: Module, kind: str) -> Iterator[Module]:
    """One for each place where a fault of this kind fits, in a seeded order."""
    find, alter = KINDS[kind]
    places = set(find(module))
    numbers = [number for number, op in enumerate(module.walk()) if op in places]
    for number in random.Random(0).sample(numbers, len(numbers)):
        mutant = module.clone()
        alter(mutant, list(mutant.walk())[number])
        yield mutant


def changes_a_result(mutant: Module, module: Module) -> bool:
    old = interpreter.run(module)
    try:
        new = interpreter.run(mutant, max_steps=2 * old.op_counts.total() + 1000)
    except HeirlogError:
        return True
    return not all(map(np.array_equal, new.results, old.results))


def _additions(module: Module) -> list[Op]:
    ciphertext = Analysis(module, Options()).members("ciphertext_op")
    return [op for op in module.walk() if op in ciphertext and op.name in ("arith.addi", "arith.addf")]


def _subtract(module: Module, op: Op) -> None:
    op.name = op.name.replace("add", "sub")


def _rotations(module: Module) -> list[Op]:
    return [op for op in module.walk() if op.name in ROTATING_OPS]


def _shift_further(module: Module, op: Op) -> None:
    if op.name == "kernel.linear_transform":
        first, *others = attributes.integers(op.props["diagonal_indices"])
        op.props = {**op.props, "diagonal_indices": attributes.format_integers([first + 1, *others])}
        return
    shift, at = op.operands[1], op.block.ops.index(op)
    one = constants.constant(1, shift.type, op.offset)
    further = Op("arith.addi", [shift, *one.results], [shift.type], offset=op.offset)
    op.operands[1] = further.results[0]
    op.block.set_ops([*op.block.ops[:at], one, further, *op.block.ops[at:]])


def _constants(module: Module, in_helpers: bool) -> list[Op]:
    """Those of the client's helpers, or those of the other functions that are not shifts or indices."""
    functions = [function for function in module.functions() if is_client_helper(module, function) == in_helpers]
    found = [op for function in functions for op in function.walk() if op.name == "arith.constant"]
    return [op for op in found if in_helpers or op.results[0].type != "index"]


def _enlarge(module: Module, op: Op) -> None:
    """Double every element, or make them 1 if all are 0."""
    type = op.results[0].type
    elements = np.asarray(literal(module, op.props["value"], type))
    elements = elements * 2 if elements.any() else elements + 1
    if not types.is_shaped(type):
        op.props = constants.constant(elements.item(), type, op.offset).props
    else:
        stored = elements.astype(f"<i{bits // 8}") if (bits := types.integer_bits(type)) else elements
        op.props = {"value": f'dense<"0x{stored.tobytes().hex()}"> : {type}'}


KINDS: dict[str, tuple[Callable[[Module], list[Op]], Callable[[Module, Op], None]]] = {
    "sign": (_additions, _subtract),
    "shift": (_rotations, _shift_further),
    "weight": (lambda module: _constants(module, False), _enlarge),
    "packing": (lambda module: _constants(module, True), _enlarge),
}
