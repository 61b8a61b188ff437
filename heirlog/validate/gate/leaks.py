"""Whether the slots of a result hold anything but 0 and its elements, such as partial sums."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from heirlog.ir import types
from heirlog.ir.arrays import Array
from heirlog.ir.attributes import symbol_name
from heirlog.ir.core import Module, Op
from heirlog.ir.symbols import secret_arguments
from heirlog.running.interpreter.machine import UNDEFINED
from heirlog.running.interpreter.noisy import DoublesMachine
from heirlog.support.errors import HeirlogError
from heirlog.support.options import Options
from heirlog.validate.gate.judging import size_of
from heirlog.validate.gate.programs import Client, Program
from heirlog.validate.gate.trials import Draws

_ROUNDING = 1e-9
_DRAWS_OF_CLEARTEXT = 12


def strays(slots: Any, elements: Any, tolerance: float) -> Array:
    """The numbers in the slots that are further than `tolerance` from 0 and from every element."""
    known, slots = np.unique(np.append(elements, 0)), np.ravel(slots)
    at = np.searchsorted(known, slots)
    distances = [np.abs(slots - known[np.clip(at - side, 0, len(known) - 1)]) for side in (0, 1)]
    return np.asarray(slots[~(np.minimum(*distances) <= tolerance)])


def masks(packed: Module, source: Module, function: Op, options: Options) -> dict[int, Array]:
    """For each result that shows more than its elements on some input, 1 in the slots that the client reads.

    Secrets are drawn so that two different sums are not equal by chance. Cleartexts also take the ends of their range.
    """
    name, secret, draws = symbol_name(function), secret_arguments(function), Draws(source, function, options)
    program, client = Program(DoublesMachine(packed), name), Client(packed, name)
    pairs = zip(function.regions[0].args, secret, strict=True)
    steered = any(not hidden and not types.is_shaped(value.type) for value, hidden in pairs)
    bits = any(types.integer_bits(value.type) == 1 for value in function.regions[0].args)
    found: dict[int, Array] = {}
    for corner in itertools.islice(draws.corners(secret), _DRAWS_OF_CLEARTEXT if steered or bits else 1):
        mixed = zip(draws.wide(), corner, secret, strict=True)
        try:
            results = program([wide if hidden or np.ndim(wide) else plain for wide, plain, hidden in mixed], client)
        except HeirlogError as fault:
            if any(text in fault.diagnostic.message for text in UNDEFINED):
                continue
            break  # The gate says what is wrong with it.
        for index, (slots, elements) in enumerate(zip(program.slots, results, strict=True)):
            if strays(slots, elements, _tolerance(slots)).size:
                read = client.places("result", index)
                found[index] = np.isin(np.arange(1, slots.size + 1), read).reshape(slots.shape)
    return found


def _tolerance(slots: Array) -> float:
    return _ROUNDING * size_of(slots) if slots.dtype.kind == "f" else 0


def first_stray(program: Program, results: Sequence[Any], allowed: Sequence[float]) -> tuple[int, Any] | None:
    """A result of the program's last run that shows something else, and what."""
    for index, (slots, elements) in enumerate(zip(program.slots, results, strict=False)):
        if (found := strays(slots, elements, allowed[index] if slots.dtype.kind == "f" else 0)).size:
            return index, found[0]
    return None
