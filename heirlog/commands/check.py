"""heirlog check"""

import json
import sys
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import click

from heirlog.analysis.relations import Analysis
from heirlog.commands import common
from heirlog.commands.programs import Program, collect_garbage, read_programs, split_option
from heirlog.ir.core import Module
from heirlog.support.errors import Diagnostic, HeirlogError, Position, printable
from heirlog.support.options import Options
from heirlog.support.verdicts import Verdict
from heirlog.validate.checks import check
from heirlog.validate.checks.wording import counted

FORMAT = 1
_BEST_FIRST = ("holds", "unknown", "violated", "error")


class _Outcome(NamedTuple):
    """The verdict on one program, or what kept it from being checked."""

    place: Position
    found: Verdict | HeirlogError

    @property
    def status(self) -> str:
        return self.found.status if isinstance(self.found, Verdict) else "error"

    @property
    def diagnostics(self) -> Sequence[Diagnostic]:
        return self.found.diagnostics if isinstance(self.found, Verdict) else [self.found.diagnostic]

    def data(self) -> dict[str, Any]:
        return {
            "file": printable(self.place.file),
            "line": self.place.line or None,
            "status": self.status,
            "summary": self.found.summary if isinstance(self.found, Verdict) else self.found.diagnostic.message,
            "diagnostics": [diagnostic.data() for diagnostic in self.diagnostics],
        }


@click.command()
@click.argument("file")
@click.argument("more", nargs=-1, metavar="[FILE]...")
@click.option("--against", metavar="ORIGINAL", help="Instead, prove that FILE computes what this program does.")
@click.option("--format", type=click.Choice(["text", "json"]), default="text", show_default=True)
@split_option
@common.analysis_options
@common.noise_options
@common.input_range_option
@common.time_limit_option
def command(
    file: str, more: tuple[str, ...], against: str | None, format: str, split_input_file: bool, **chosen: Any
) -> None:
    """Check a program's degrees, levels, scales, annotations and secret types.

    Exit status: 0 holds, 1 violated, 3 not proved or only tested. Of several programs, the worst decides: 1, then 3.

    Example: heirlog check placed.mlir --against managed.mlir
    """
    if [file, *more, against].count("-") > 1:
        raise click.UsageError("only one FILE or ORIGINAL can be -")
    outcomes = []
    for outcome in _outcomes([file, *more], against, split_input_file, Options(**chosen)):
        outcomes.append(outcome)
        if format == "text":
            for diagnostic in outcome.diagnostics:
                unplaced = diagnostic.position is None and (more or split_input_file)
                click.echo(replace(diagnostic, position=outcome.place) if unplaced else diagnostic, err=True)
            if isinstance(outcome.found, Verdict):
                common.write_output(f"{outcome.place}: {outcome.found.summary}\n")
    worst = max(outcomes, key=lambda outcome: _BEST_FIRST.index(outcome.status))
    if format == "json":
        results = [outcome.data() for outcome in outcomes]
        report = {"format": FORMAT, "status": worst.status, "against": against and printable(against)}
        common.write_output(json.dumps({**report, "results": results}, indent=2) + "\n")
    sys.exit(worst.found.exit_status if isinstance(worst.found, Verdict) else 1)


def _outcomes(files: Sequence[str], against: str | None, split: bool, options: Options) -> Iterator[_Outcome]:
    try:
        originals = None if against is None else read_programs(against, split)
    except HeirlogError as fault:
        yield from (_Outcome(Position(file), fault) for file in files)
        return
    for number, file in enumerate(files):
        try:
            programs = read_programs(file, split)
            if originals and len(originals) != len(programs):
                message = f"it has {counted(len(programs), 'part')}, but {against} has {len(originals)}"
                raise HeirlogError(message, Position(programs[0].name))
        except HeirlogError as fault:
            yield _Outcome(Position(file), fault)
            continue
        for index, program in enumerate(programs):
            if number or index:
                collect_garbage()
            if not program.blank or (originals and not originals[index].blank):
                yield _Outcome(program.place, _judge(program, originals[index] if originals else None, options))


def _judge(program: Program, original: Program | None, options: Options) -> Verdict | HeirlogError:
    try:
        with common.progress() as show:
            show("read")
            module, given = program.parse(), original and original.parse()
            show("check")
            return _compare(module, given, options) if given else check(Analysis(module, options), options)
    except HeirlogError as fault:
        return fault.with_traceback(None)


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
