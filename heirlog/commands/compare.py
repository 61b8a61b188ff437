"""heirlog compare"""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from heirlog.analysis.costs import COUNTED
from heirlog.commands import common
from heirlog.commands.compile import compilation
from heirlog.driver.comparison import compare
from heirlog.driver.conditions import Conditions
from heirlog.heir.job import BACKENDS
from heirlog.support.errors import HeirlogError, Position
from heirlog.support.units import duration

_SIDES = {"heir": "HEIR", "heirlog": "heirlog"}
_LIBRARIES = {"lattigo": "Lattigo", "openfhe": "OpenFHE"}


@click.command()
@click.argument("file", metavar="SOURCE")
@click.option("--backend", type=click.Choice(BACKENDS), default="lattigo", show_default=True)
@common.run_options
@click.option("--rounds", type=click.IntRange(1), default=101, show_default=True, help="Evaluations of each side.")
@click.option(
    "--seconds",
    type=click.FloatRange(0, 1e6),
    default=10,
    show_default=True,
    help="Start no new round once the evaluations have taken this long.",
)
@common.threads_option
@common.heir_options
@common.report_option
@common.optimiser_options
def command(file: str, function: str | None, report: Path | None, **chosen: Any) -> None:
    """Build HEIR's code and heirlog's, run them in turn on the backend, and check both against the source.

    It needs --scheme, and Go, or OpenFHE and a C++ compiler. The exit status is 1 if heirlog's code is wrong.

    Example: heirlog compare examples/sum_of_products.mlir --backend lattigo --scheme ckks
    """
    common.keep_apart("--report", report, file, chosen["samples"])
    conditions = Conditions(**Conditions.take(chosen))
    with compilation(file, **common.with_entry_function(chosen, function)) as compiler:
        data, trial = compare(compiler, conditions)
    for warning in trial.warnings:
        click.echo(warning, err=True)
    with common.reporting(report, data):
        common.write_output(table(data))
    if (ours := data["comparison"]["heirlog"])["status"] != "right":
        raise HeirlogError(_verdict("heirlog", ours), Position(data["file"]), trial.reference.overflow)


def _verdict(name: str, side: dict[str, Any]) -> str:
    status = "is wrong" if side["status"] == "wrong" else side["status"]
    return f"{name}'s code {status}: {side['cause']}"


def _security(parameters: dict[str, Any]) -> str:
    return "128 bits" if parameters["security"]["meets_128_bits"] else "below 128 bits"


def _primes(parameters: dict[str, Any]) -> str:
    q, p = parameters["prime_bits"], parameters["special_prime_bits"]
    return f"{len(q)} + {len(p)}, {sum(q + p)} bits"


def table(data: dict[str, Any]) -> str:
    measured = data["comparison"]
    sides = [measured[key] for key in _SIDES]

    def row(label: str, key: str, show: Callable[[Any], str]) -> list[str]:
        return [label, *("-" if side[key] is None else show(side[key]) for side in sides)]

    rows = [["", *_SIDES.values()], row("result", "status", str), row("time", "seconds", duration)]
    if measured["speedup"]:
        rows.append(["speed-up", "", f"{measured['speedup']:.2f}x"])
    rows.append(row("error", "max_error", "{:.2g}".format))
    for label, key, spec in (
        ("  from polynomials", "fit_error", ".2g"),
        ("noise budget, bits", "noise_budget_bits", "g"),
    ):
        if any(side[key] is not None for side in sides):
            rows.append(row(label, key, f"{{:{spec}}}".format))
    rows += [
        row("ring size", "parameters", lambda found: str(found["ring_size"])),
        row("primes", "parameters", _primes),
        row("security", "parameters", _security),
    ]
    for key in dict.fromkeys(COUNTED.values()):
        counts = [side["counts"][key] if side["counts"] else None for side in sides]
        if any(counts):
            rows.append([key.replace("_", " "), *("-" if count is None else str(count) for count in counts)])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = [f"{data['file']} on {_LIBRARIES[measured['backend']]}"]
    lines += [f"{label:<{widths[0]}}  {heir:>{widths[1]}}  {ours:>{widths[2]}}" for label, heir, ours in rows]
    if quartiles := measured["speedup_quartiles"]:
        low, high = quartiles
        lines.append(
            f"speed-up: the median of {measured['rounds']} paired runs, half of them from {low:.2f} to {high:.2f}"
        )
    if (estimate := data["estimate"]) and estimate["baseline"] == "heir" and estimate["speedup"]:
        lines.append(f"estimated: {estimate['speedup']:.2f}x")
    if len({_security(side["parameters"]) for side in sides if side["parameters"]}) > 1:
        lines.append("the two sides are not equally secure, so their times are not alike either")
    if sides[0]["status"] != "right":
        lines.append(_verdict("HEIR", sides[0]))
    return "\n".join(lines) + "\n"
