"""heirlog check"""

import sys
from dataclasses import replace
from typing import Any

import click

from heirlog.analysis.relations import Analysis
from heirlog.commands import common
from heirlog.ir.core import Module
from heirlog.support.errors import Diagnostic
from heirlog.support.options import Options
from heirlog.support.verdicts import Verdict
from heirlog.validate.checks import check
from heirlog.validate.checks.wording import counted


@click.command()
@click.argument("file")
@click.option("--against", metavar="ORIGINAL", help="Instead, prove that FILE computes what this program does.")
@common.analysis_options
@common.noise_options
@common.time_limit_option
def command(file: str, against: str | None, **chosen: Any) -> None:
    """Check a program's degrees, levels, scales, annotations and secret types.

    Exit status: 0 holds, 1 violated, 3 not proved.

    Example: heirlog check placed.mlir --against managed.mlir
    """
    if file == against == "-":
        raise click.UsageError("only one of FILE and ORIGINAL can be -")
    options = Options(**chosen)
    with common.progress() as show:
        show("read")
        module = common.read_module(file)
        original = None if against is None else common.read_module(against)
        show("check")
        verdict = _compare(module, original, options) if original else check(Analysis(module, options), options)
    for diagnostic in verdict.diagnostics:
        click.echo(diagnostic, err=True)
    common.write_output(f"{module.source.name}: {verdict.summary}\n")
    sys.exit(verdict.exit_status)


def _compare(module: Module, original: Module, options: Options) -> Verdict:
    """The verdict is that of equivalence, since a program that awaits placement may well equal its original."""
    from heirlog.validate.equivalence import check_against

    verdict = check_against(module, original, options)
    if verdict.status != "holds":
        return verdict
    invariants = check(Analysis(module, options), options, prove=False)
    if errors := [finding for finding in invariants.diagnostics if finding.severity == "error"]:
        warning = Diagnostic(
            f"the results are equal, but the file cannot run as it is: it has {counted(len(errors), 'error')} "
            "of degree, level, scale or type",
            errors[0].position,
            "warning",
            help="that is expected before the place pass; run heirlog check without --against to list them",
        )
        return replace(verdict, diagnostics=(*verdict.diagnostics, warning))
    return verdict
