"""`heirlog run`."""

import json
import math
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from heirlog.analysis.costs import COUNTED
from heirlog.commands import common
from heirlog.run.interpreter import run
from heirlog.run.interpreter.machine import MAX_STEPS
from heirlog.support.errors import HeirlogError, Position
from heirlog.support.files import read_text
from heirlog.support.options import Options

if TYPE_CHECKING:
    from heirlog.run.encrypted import EncryptedOutcome


@click.command("run")
@click.argument("file")
@click.option("--function", metavar="NAME", help="The function to run.  [default: the entry function]")
@click.option(
    "--arg",
    "texts",
    metavar="JSON",
    multiple=True,
    help="The next argument: nested lists, one number for all elements, null for random, or @FILE.",
)
@click.option("--seed", type=click.IntRange(0), default=0, show_default=True, help="Draws the arguments not given.")
@click.option("--max-steps", type=click.IntRange(1), default=MAX_STEPS, show_default=True, help="Ops that may run.")
@click.option("--encrypted", is_flag=True, help="Run on SEAL, and compare with cleartext.")
@click.option(
    "--tolerance",
    type=click.FloatRange(0),
    default=1e-3,
    show_default=True,
    help="The error allowed under CKKS, as a part of the largest result if that is above 1.",
)
@common.analysis_options
@common.noise_options
def command(
    file: str,
    function: str | None,
    texts: tuple[str, ...],
    seed: int,
    max_steps: int,
    encrypted: bool,
    tolerance: float,
    **settings: Any,
) -> None:
    """Run a program, and print its results and the ciphertext ops that it executes as JSON.

    Example: heirlog run dot.mlir --arg '[1, 2, 3, 4]' --arg 2 --encrypted
    """
    module, options = common.read_module(file), Options(**settings)
    arguments = [_argument(text) for text in texts]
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


def _argument(text: str) -> Any:
    try:
        return json.loads(read_text(Path(text[1:])) if text.startswith("@") else text)
    except (ValueError, RecursionError) as fault:
        raise HeirlogError(f"--arg {text[:40]} is not JSON: {fault}", help="write 3, 0.5 or [[1, 2], [3, 4]]") from None


def _counts(roles: Mapping[str, int]) -> dict[str, int]:
    counts = dict.fromkeys(COUNTED.values(), 0)
    for role, key in COUNTED.items():
        counts[key] += roles.get(role, 0)
    return counts


def _details(ran: "EncryptedOutcome") -> dict[str, Any]:
    chain, execution = ran.chain, ran.execution
    exact = chain.scheme != "ckks"
    return {
        "max_error": ran.error,
        "noise_budget_bits": ran.noise_budget,
        "precision_bits": None if exact or not 0 < ran.error < math.inf else round(-math.log2(ran.error), 1),
        "scheme": chain.scheme,
        "ring_size": chain.ring_size,
        "prime_bits": chain.prime_bits,
        "plaintext_modulus": chain.plaintext_modulus or None,
        "packing": "last axis" if ran.packed else "one element",
        "seconds": round(execution.evaluation_seconds, 6),
        "ops": {
            role: {"count": calls, "implicit": ran.implicit[role], "seconds": round(execution.seconds[role], 6)}
            for role, calls in sorted(execution.calls.items())
        },
    }


def _plain(data: Any) -> Any:
    """`data` in JSON's own types. JSON has no infinity or NaN, so those become strings."""
    if isinstance(data, dict):
        return {key: _plain(item) for key, item in data.items()}
    if hasattr(data, "tolist"):
        return _plain(data.tolist())
    if isinstance(data, list | tuple):
        return list(map(_plain, data))
    return str(data) if isinstance(data, float) and not math.isfinite(data) else data


def _print(document: dict[str, Any]) -> None:
    entries = (f"  {json.dumps(key)}: {json.dumps(_plain(item))}" for key, item in document.items())
    common.write_output("{\n" + ",\n".join(entries) + "\n}\n")
