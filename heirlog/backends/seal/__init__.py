"""Runs a program under real BGV, BFV or CKKS encryption on Microsoft SEAL, and compares it with cleartext."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from heirlog.analysis.relations import Analysis
from heirlog.backends.seal.backend import Backend, Execution, rotations
from heirlog.backends.seal.parameters import Chain, TooLarge, chain_for, overflow
from heirlog.backends.seal.trace import MAX_SLOTS, PUBLIC, Cipher, Trace, trace
from heirlog.ir import types
from heirlog.ir.arrays import Array, held
from heirlog.ir.core import Module, Op
from heirlog.ir.symbols import entry_function, secret_arguments
from heirlog.running.interpreter import Outcome, run
from heirlog.running.interpreter.arguments import complete_arguments
from heirlog.running.interpreter.values import exported
from heirlog.support.errors import Diagnostic
from heirlog.support.limits import MAX_STEPS
from heirlog.support.options import Options

__all__ = ["EncryptedOutcome", "RunPlan", "decrypted", "plan", "run_encrypted"]


class RunPlan(NamedTuple):
    """All that is known of a run before there are keys."""

    function: Op
    arguments: list[Any]
    trace: Trace
    chain: Chain


@dataclass(frozen=True)
class EncryptedOutcome:
    """`error` is the largest absolute difference from `cleartext`, and `relative_error` divides that of each float
    result by its largest element, if that is above 1; a wrong integer makes it infinite.

    `noise_budget` is the least that SEAL measures in a result, in bits; CKKS has none. `implicit` counts the ops
    that SEAL needed and the program does not have. `overflow` tells of values too large for their primes.
    """

    results: list[Any]
    cleartext: Outcome
    error: float
    relative_error: float
    noise_budget: int | None
    chain: Chain
    packed: bool
    execution: Execution
    implicit: Counter[str]
    overflow: Diagnostic | None = None


def plan(
    module: Module, name: str | None, given: Sequence[Any], seed: int, options: Options, max_steps: int
) -> RunPlan:
    """Record the circuit and choose parameters. Random secret integers shrink until some parameters hold them."""
    function, analysis = entry_function(module, name), Analysis(module, options)
    analysis.need("op_semantics", "secret", "bootstrap_levels")
    floats = next((value for (value,) in analysis.rows("secret") if types.is_float(value.type)), None)
    scheme = analysis.scheme or ("ckks" if floats else "bgv")
    if floats and scheme != "ckks":
        raise module.error(floats.op, f"{scheme.upper()} cannot encrypt the floats of {floats.name}", "use CKKS")
    lazy = scheme == "ckks" or (scheme == "bgv" and not options.prime_bits)

    def attempt(arguments: list[Any]) -> RunPlan:
        recorded = trace(analysis, function, arguments, scheme, lazy, max_steps)
        chain = chain_for([recorded.circuit], options, bool(analysis.rows("declared_level")))
        return RunPlan(function, arguments, recorded, chain)

    arguments, parameters = complete_arguments(module, function, given, seed), function.regions[0].args
    drawn = [
        index
        for index, secret in enumerate(secret_arguments(function))
        if secret and (types.integer_bits(parameters[index].type) or 0) > 2
        if index >= len(given) or given[index] is None
    ]
    for largest in (2, 1) if drawn else ():
        with suppress(TooLarge):
            return attempt(arguments)
        for index in drawn:
            data = arguments[index]
            arguments[index] = held(np.where(data < 0, -1, 1) * (1 + np.abs(data) % largest), parameters[index].type)
    return attempt(arguments)


def decrypted(result: Cipher, backend: Backend, execution: Execution) -> Array:
    numbers, encrypted = result.numbers.copy(), result.cells != PUBLIC
    gates, slots = np.divmod(result.cells[encrypted], MAX_SLOTS)
    rows = {gate: backend.decrypt(execution.ciphertexts[gate]) for gate in np.unique(gates).tolist()}
    numbers[encrypted] = [rows[gate][slot] for gate, slot in zip(gates.tolist(), slots.tolist(), strict=True)]
    return numbers


def run_encrypted(
    module: Module,
    function: str | None = None,
    arguments: Sequence[Any] | None = None,
    *,
    seed: int = 0,
    options: Options | None = None,
    max_steps: int = MAX_STEPS,
    progress: Callable[[str], None] = lambda message: None,
) -> EncryptedOutcome:
    """As `heirlog.running.interpreter.run`. The seed draws the inputs only: keys and noise are new each time."""
    progress("recording the circuit")
    options = options or Options()
    entry, inputs, (circuit, traced, packed), chain = plan(module, function, arguments or (), seed, options, max_steps)
    cleartext = run(module, function, inputs, options=options, max_steps=max_steps)
    progress("making keys")
    backend, execution = Backend(chain, rotations([circuit])), Execution()
    for number in backend.execute(circuit, execution):
        progress(f"op {number + 1} of {len(circuit.gates)}")
    results, error, relative = [], 0.0, 0.0
    for result, expected, value in zip(traced, cleartext.results, entry.regions[0].ops[-1].operands, strict=True):
        if not isinstance(result, Cipher):
            results.append(exported(result, value.type))
            continue
        numbers, is_float = decrypted(result, backend, execution), types.is_float(value.type)
        results.append(numbers[()] if is_float else exported(held(np.rint(numbers), value.type), value.type))
        difference = float(np.max(np.abs(np.asarray(results[-1], float) - np.asarray(expected, float)), initial=0))
        error = max(error, difference if math.isfinite(difference) else math.inf)
        if difference:
            scaled = difference / float(np.max(np.abs(expected), initial=1))
            relative = max(relative, scaled if is_float and math.isfinite(scaled) else math.inf)
    measured = [] if chain.scheme == "ckks" else map(backend.noise_budget, execution.ciphertexts.values())
    implicit = Counter(gate.role for gate in circuit.gates if gate.implicit)
    budget = min(measured, default=None)
    outgrown = overflow(module, circuit, chain)
    return EncryptedOutcome(results, cleartext, error, relative, budget, chain, packed, execution, implicit, outgrown)
