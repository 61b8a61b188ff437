"""heirlog compile"""

import tempfile
from contextlib import ExitStack
from dataclasses import fields
from pathlib import Path
from typing import Any

import click

from heirlog.commands import common
from heirlog.commands.opt import optimiser_options
from heirlog.driver.compiler import BACKENDS, OUTPUTS, Compiler, Job
from heirlog.driver.heir_tools import Heir
from heirlog.ir.core import Source
from heirlog.support.errors import HeirlogError
from heirlog.support.options import Options
from heirlog.targets.selection import target_for


@click.command()
@click.argument("file")
@common.output_option
@click.option("--backend", type=click.Choice(BACKENDS), required=True, help="Lattigo for Go, OpenFHE for C++.")
@click.option(
    "--emit",
    type=click.Choice(OUTPUTS),
    default="code",
    show_default=True,
    help="Stop at the optimised managed IR or at scheme level, or write OpenFHE's header.",
)
@click.option("--heir-options", default="", metavar="TEXT", help="Options of --mlir-to-SCHEME, or heir-opt flags.")
@click.option("--backend-options", default="", metavar="TEXT", help="Options of --scheme-to-BACKEND.")
@click.option("--translate-options", default="", metavar="TEXT", help="Flags of heir-translate.")
@click.option("--keep", type=common.PATH, metavar="FOLDER", help="Keep each stage's file and messages here.")
@click.option("--heir-bin", type=common.PATH, metavar="FOLDER", help="Where heir-opt and heir-translate are.")
@click.option(
    "--stage-time-limit",
    type=click.FloatRange(0, 1e6, True),
    default=600,
    show_default=True,
    help="Seconds that each run of a HEIR tool may take.",
)
@optimiser_options
@common.noise_options
def command(
    file: str, output: Path | None, keep: Path | None, heir_bin: Path | None, stage_time_limit: float, **chosen: Any
) -> None:
    """Compile a source program to backend code, through HEIR with heirlog in the middle. It needs --scheme.

    Example: heirlog compile dot.mlir --scheme bgv --backend lattigo -o dot.go
    """
    if chosen["scheme"] is None:
        raise click.UsageError("Missing option '--scheme'. Choose from bgv, bfv, ckks.")
    job = Job(**{field.name: chosen.pop(field.name) for field in fields(Job)})
    options = Options(scheme=job.scheme, **chosen)
    target_for(job.scheme, options)  # A bad target should not wait for HEIR's slow stages.
    text, name = common.read_input(file)
    with ExitStack() as stack:
        workspace = keep or Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="heirlog-")))
        workspace.mkdir(parents=True, exist_ok=True)
        if Path(file).resolve() in workspace.resolve().glob("[0-9][0-9]-*"):
            raise HeirlogError(f"the files kept in {keep} could overwrite {file}", help="keep them elsewhere")
        heir = Heir(workspace, stage_time_limit, heir_bin, stack.enter_context(common.progress()))
        compiler = Compiler(Source(name, text), heir, job, options)
        try:
            code = compiler.compile()
        except HeirlogError as fault:
            kept = f"the files of each stage are in {keep}" if keep else "--keep FOLDER keeps the files of each stage"
            help = "\nhelp: ".join(filter(None, [fault.diagnostic.help, kept]))
            raise HeirlogError(fault.diagnostic.message, fault.diagnostic.position, help) from None
    common.write_output(code, output)
    for line in (*compiler.warnings, *compiler.summary):
        click.echo(line, err=True)
