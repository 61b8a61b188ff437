"""`heirlog run`."""

import json
import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import click

from heirlog.analysis.costs import COUNTED
from heirlog.commands import common
from heirlog.run.interpreter import run
from heirlog.support.errors import HeirlogError, Position
from heirlog.support.options import Options

if TYPE_CHECKING:
    from heirlog.run.encrypted import EncryptedOutcome

_COMPILING = ("heir_options", "backend_options", "keep", "heir_bin", "stage_time_limit")
_ROUNDS, _SECONDS = 5, 1


@click.command("run")
@click.argument("file")
@common.run_options
@click.option("--backend", type=click.Choice(["lattigo"]), help="Compile FILE, a source program, and run its Go.")
@click.option("--encrypted", is_flag=True, help="Run on SEAL, and compare with cleartext.")
@common.heir_options
@common.optimiser_options
@common.noise_options
def command(file: str, function: str | None, backend: str | None, encrypted: bool, **chosen: Any) -> None:
    """Run a program, and print its results and the ciphertext ops that it executes as JSON.

    Example: heirlog run dot.mlir --arg '[1, 2, 3, 4]' --arg 2 --encrypted
    """
    conditions = {name: chosen.pop(name) for name in ("arguments", "seed", "max_steps", "tolerance", "fit_tolerance")}
    if backend:
        _refuse(("ring_size", "prime_bits", "plaintext_modulus"), "is for SEAL; for Lattigo use --heir-options")
        _run_on_lattigo(file, conditions, common.with_entry_function({**chosen, "backend": backend}, function))
        return
    _refuse(_COMPILING, "needs --backend lattigo")
    module = common.read_module(file)
    options = Options(**{name: value for name, value in chosen.items() if name not in _COMPILING})
    arguments, seed, max_steps, tolerance, _ = conditions.values()
    if not encrypted:
        outcome = run(module, function, arguments, seed=seed, options=options, max_steps=max_steps)
        _print({"results": outcome.results, "counts": _counts(outcome.counts)})
        return
    from heirlog.run.encrypted import run_encrypted

    with common.progress() as show:
        ran = run_encrypted(module, function, arguments, seed=seed, options=options, max_steps=max_steps, progress=show)
    counts, matches = _counts(ran.cleartext.counts), ran.relative_error <= tolerance
    _print({"results": ran.results, "counts": counts, "encrypted": {"matches": matches, **_details(ran)}})
    if not matches:
        help = "the noise budget is exhausted" if ran.noise_budget == 0 else ""
        raise HeirlogError(f"the decrypted results are off by {ran.error:.3g}", Position(module.source.name), help)


def _refuse(names: Sequence[str], reason: str) -> None:
    for name in names:
        if click.get_current_context().get_parameter_source(name) != click.core.ParameterSource.DEFAULT:
            raise click.UsageError(f"--{name.replace('_', '-')} {reason}")


def _run_on_lattigo(file: str, given: dict[str, Any], chosen: dict[str, Any]) -> None:
    from heirlog.commands.compile import compilation
    from heirlog.driver.comparison import Conditions, prepare, run_trial

    conditions = Conditions(**given, rounds=_ROUNDS, seconds=_SECONDS)
    with compilation(file, **chosen) as compiler:
        trial = prepare(compiler, conditions, patience=None)
        (side,) = run_trial(compiler, trial, conditions)
    position = Position(compiler.stages.source.name)
    if not side.accuracy:
        raise HeirlogError(f"the Go code {side.status}: {side.cause}", position, "heirlog compile prints that code")
    found, exact = side.summary(), chosen["scheme"] != "ckks"
    details = {key: found[key] for key in ("max_error", "fit_error", "noise_budget_bits", "seconds")}
    details |= {
        "precision_bits": _precision(exact, side.accuracy.error),
        "backend": "lattigo",
        "scheme": chosen["scheme"],
    }
    encrypted = {"matches": side.accuracy.matches, **details, **found["parameters"]}
    _print({"results": side.accuracy.results, "counts": found["counts"], "encrypted": encrypted})
    if not side.accuracy.matches:
        raise HeirlogError(side.cause, position, trial.reference.overflow)


def _precision(exact: bool, error: float) -> float | None:
    return None if exact or not 0 < error < math.inf else round(-math.log2(error), 1)


def _counts(roles: Mapping[str, int]) -> dict[str, int]:
    counts = dict.fromkeys(COUNTED.values(), 0)
    for role, key in COUNTED.items():
        counts[key] += roles.get(role, 0)
    return counts


def _details(ran: "EncryptedOutcome") -> dict[str, Any]:
    chain, execution = ran.chain, ran.execution
    return {
        "max_error": ran.error,
        "noise_budget_bits": ran.noise_budget,
        "precision_bits": _precision(chain.scheme != "ckks", ran.error),
        "scheme": chain.scheme,
        "ring_size": chain.ring_size,
        "prime_bits": chain.prime_bits,
        "plaintext_modulus": chain.plaintext_modulus or None,
        "packing": "last axis" if ran.packed else "one element",
        "seconds": round(execution.evaluation_seconds, 6),
        "simulated_bootstraps": execution.calls["bootstrap"],
        "ops": {
            role: {"count": calls, "implicit": ran.implicit[role], "seconds": round(execution.seconds[role], 6)}
            for role, calls in sorted(execution.calls.items())
        },
    }


def _print(document: dict[str, Any]) -> None:
    entries = (f"  {json.dumps(key)}: {json.dumps(common.json_data(item))}" for key, item in document.items())
    common.write_output("{\n" + ",\n".join(entries) + "\n}\n")
