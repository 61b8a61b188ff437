"""`heirlog run`."""

import json
from collections.abc import Sequence
from typing import Any

import click

from heirlog.commands import common
from heirlog.driver import runs
from heirlog.driver.conditions import Conditions
from heirlog.driver.source import marked
from heirlog.heir.job import BACKENDS
from heirlog.ir.core import Source
from heirlog.support.json_data import json_data
from heirlog.support.options import Options

_COMPILING = ("heir_options", "parameters", "fits", "backend_options", "keep", "heir_bin", "stage_time_limit")


@click.command("run")
@click.argument("file")
@common.run_options
@click.option("--backend", type=click.Choice(BACKENDS), help="Compile FILE, a source program, and run its Go or C++.")
@click.option("--encrypted", is_flag=True, help="Run on SEAL, and compare with cleartext.")
@click.option("--profile", is_flag=True, help="On Lattigo, also time each kind of op.")
@common.threads_option
@common.heir_options
@common.optimiser_options
@common.noise_options
def command(file: str, function: str | None, backend: str | None, encrypted: bool, **chosen: Any) -> None:
    """Run a program, and print its results and the ciphertext ops that it executes as JSON.

    Example: heirlog run dot.mlir --arg '[1, 2, 3, 4]' --arg 2 --encrypted
    """
    given = Conditions(**Conditions.take(chosen))
    if backend:
        from heirlog.commands.compile import compilation

        _refuse(("ring_size", "prime_bits", "plaintext_modulus"), "is for SEAL; with --backend use --heir-options")
        with compilation(file, **common.with_entry_function({**chosen, "backend": backend}, function)) as compiler:
            ran = runs.on_backend(compiler, given)
    else:
        _refuse(
            (*_COMPILING, "profile", "threads", "max_error", "samples", "precision"),
            "needs --backend lattigo or openfhe",
        )
        text, source = common.read_input(file)
        module = marked(Source(source, text), function, given.secret)
        options = Options(**{name: value for name, value in chosen.items() if name not in _COMPILING})
        with common.progress() as show:
            program = module, function, options, given
            ran = runs.on_seal(*program, show) if encrypted else runs.in_cleartext(*program)
    entries = (f"  {json.dumps(key)}: {json.dumps(json_data(item))}" for key, item in ran.data.items())
    common.write_output("{\n" + ",\n".join(entries) + "\n}\n")
    for warning in ran.warnings:
        click.echo(warning, err=True)
    if ran.mismatch:
        raise ran.mismatch


def _refuse(names: Sequence[str], reason: str) -> None:
    for name in names:
        if click.get_current_context().get_parameter_source(name) != click.core.ParameterSource.DEFAULT:
            raise click.UsageError(f"--{name.replace('_', '-')} {reason}")
