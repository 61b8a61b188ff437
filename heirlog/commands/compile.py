"""heirlog compile"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import fields
from pathlib import Path
from typing import Any

import click

from heirlog.commands import common
from heirlog.driver.compiler import Compiler, compiling
from heirlog.driver.conditions import Conditions
from heirlog.heir.job import BACKENDS, OUTPUTS, Job
from heirlog.ir.core import Source
from heirlog.support import folders
from heirlog.support.errors import Diagnostic, HeirlogError, Position
from heirlog.support.options import Options


@contextmanager
def compilation(
    file: str, keep: Path | None, heir_bin: Path | None, stage_time_limit: float, **chosen: Any
) -> Iterator[Compiler]:
    """A compiler for these command-line options. Its warnings are shown when it is done, or has failed."""
    if chosen["scheme"] is None:
        raise click.UsageError("Missing option '--scheme'. Choose from bgv, bfv, ckks.")
    job = Job(**{field.name: chosen.pop(field.name) for field in fields(Job) if field.name in chosen})
    if chosen["max_error"] and job.fits != "heirlog":
        raise click.UsageError("--max-error needs --fits heirlog")
    options = Options(scheme=job.scheme, **chosen)
    text, name = common.read_input(file)
    if keep and Path(file).resolve() in keep.resolve().glob("[0-9][0-9]-*"):
        raise HeirlogError(f"the files kept in {keep} could overwrite {file}", help="keep them elsewhere")
    source = Source(name, text)
    with common.progress() as show, compiling(source, job, options, keep, heir_bin, stage_time_limit, show) as compiler:
        try:
            yield compiler
        finally:
            show("")
            for warning in compiler.warnings:
                click.echo(warning, err=True)


@click.command()
@click.argument("file")
@common.output_option
@click.option("--backend", type=click.Choice(BACKENDS), required=True, help="Lattigo for Go, OpenFHE for C++.")
@click.option(
    "--emit",
    type=click.Choice(OUTPUTS),
    default="code",
    show_default=True,
    help="Stop at the optimised managed IR or at scheme level, write OpenFHE's header, or write a Go module with "
    "a client and a server into the folder of -o.",
)
@common.heir_options
@click.option(
    "--translate-options", default="", metavar="TEXT", help="Flags of heir-translate. For Go, only --package-name."
)
@common.tolerance_options
@common.report_option
@click.option(
    "--plot", type=common.PATH, help="Draw each fit and its error here, over the values that samples gave it."
)
@common.optimiser_options
@common.noise_options
def command(file: str, output: Path | None, report: Path | None, plot: Path | None, **chosen: Any) -> None:
    """Compile a source program to Go for Lattigo or C++ for OpenFHE. It needs --scheme.

    Example: heirlog compile dot.mlir --scheme bgv --backend lattigo -o dot.go
    """
    folder = output if chosen["emit"] == "package" and str(output) != "-" else None
    if chosen["emit"] == "package" and folder is None:
        raise click.UsageError("--emit package needs a folder: give -o DIR")
    common.keep_apart("--output", output, file, chosen["samples"])
    common.keep_apart("--report", report, file, output, chosen["samples"])
    common.keep_apart("--plot", plot, file, output, report, chosen["samples"])
    conditions = Conditions(**Conditions.take(chosen))
    with compilation(file, **chosen) as compiler:
        ours = compiler.compile(conditions)
        data = compiler.report(against_heir=report is not None)
    if plot and not compiler.compilation.prepared.fitted and "polynomials" not in data:
        click.echo(Diagnostic("no function needs a fit, so there is no plot", Position(str(plot)), "warning"), err=True)
    elif plot:
        from heirlog.polynomials.plot import draw

        draw(data, plot)
    if folder:
        files = compiler.compilation.package()
        common.keep_apart("--report", report, *(folder / name for name in (*files, folders.LIST)))
        with folders.made(folder), common.reporting(report, data):
            folders.write_files(folder, files)
    else:
        with common.reporting(report, data):
            common.write_output(ours.text, output)
    for line in compiler.compilation.summary(data):
        click.echo(line, err=True)
