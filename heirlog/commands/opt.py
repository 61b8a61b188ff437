"""heirlog opt"""

import sys
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import click

from heirlog.commands import common
from heirlog.commands.common import option
from heirlog.commands.programs import Program, collect_garbage, read_programs, split_option
from heirlog.driver.pipeline import optimise
from heirlog.driver.report import FORMAT
from heirlog.ir.syntax.parts import SEPARATOR
from heirlog.ir.syntax.printer import print_module
from heirlog.passes.registry import PASSES
from heirlog.support.errors import HeirlogError, printable
from heirlog.support.options import Options


def _passes(context: click.Context, parameter: click.Parameter, text: str | None) -> tuple[str, ...] | None:
    names = common.names(context, parameter, text)
    for name in names or ():
        click.Choice(list(PASSES)).convert(name, parameter, context)
    return names


def _domain(context: click.Context, parameter: click.Parameter, text: str | None) -> tuple[float, float] | None:
    if text is None:
        return None
    with suppress(ValueError):
        lower, upper = map(float, text.split(","))
        if float("-inf") < lower < upper < float("inf"):
            return lower, upper
    raise click.BadParameter("give two finite numbers, the lower first, such as -4,4")


_PASS_LIST = "\n".join(["\b", "Passes:", *(f"  {each.name:<13}{each.help}" for each in PASSES.values())])


@click.command(epilog=_PASS_LIST)
@click.argument("file")
@common.output_option
@option("--passes", f"Run these, in order, or none: {', '.join(PASSES)}.", metavar="LIST", callback=_passes)
@common.optimiser_options
@common.noise_options
@option("--precision-allowance", "Bits of CKKS precision that --order auto may spend.", type=click.FloatRange(0))
@option("--unroll-factor", "Copies of the body per trip.  [default: unroll fully]", type=click.IntRange(1))
@option("--distribute-through", "The region ops that distribute splits.", metavar="LIST", callback=common.names)
@option("--degree", "Degree for approximate, where the op names none.", type=click.IntRange(0))
@option("--domain", "Interval for approximate, where the op names none.", metavar="LOW,HIGH", callback=_domain)
@option("--max-error", "Let approximate take the least degree with this error.", type=click.FloatRange(0, None, True))
@option("--check/--no-check", "Check the result before writing it.")
@click.option("--generic", is_flag=True, help="Print every op in generic form.")
@split_option
@common.report_option
@click.option("--plot", type=common.PATH, help="Draw each polynomial, its function and its error here.")
def command(
    file: str,
    output: Path | None,
    generic: bool,
    split_input_file: bool,
    report: Path | None,
    plot: Path | None,
    **chosen: Any,
) -> None:
    """Optimise a program.

    The default passes are lower-poly, linear, manage, then hoist, peel and regroup where they pay, then place.

    Example: heirlog opt managed.mlir -o placed.mlir --target seal
    """
    common.keep_apart("--report", report, file, output)
    common.keep_apart("--plot", plot, file, output, report)
    if plot and split_input_file:
        raise click.UsageError("--plot draws one program, so it cannot go with --split-input-file")
    programs, options = read_programs(file, split_input_file), Options(**chosen)
    done = _optimise_parts(programs, options, generic) if split_input_file else _optimise(programs[0], options, generic)
    with common.reporting(report, done.report):
        if plot:
            from heirlog.polynomials.plot import draw

            draw(done.report, plot)
        common.write_output(done.text, output)
    for line in done.messages:
        click.echo(printable(line), err=True)


class _Done(NamedTuple):
    text: str
    report: dict[str, Any]
    messages: list[str]


def _optimise(program: Program, options: Options, generic: bool) -> _Done:
    with common.progress() as show:
        show("read")
        start = time.perf_counter()
        module = program.parse()
        read = time.perf_counter()
        result = optimise(module, options, show, in_place=True)
        show("print")
        optimised = time.perf_counter()
        text = print_module(result.module, generic)
        printing = time.perf_counter() - optimised
    seconds = {"read": round(read - start, 4), **result.report["seconds"], "print": round(printing, 4)}
    summary = [line.replace(f"{module.source.name}:", f"{program.place}:", 1) for line in result.summary[:1]]
    return _Done(
        text, {**result.report, "seconds": seconds}, [*map(str, result.warnings), *summary, *result.summary[1:]]
    )


def _optimise_parts(programs: list[Program], options: Options, generic: bool) -> _Done:
    """Every part is tried, so that one run shows every error. If any fails, nothing is written."""
    done: dict[Program, _Done] = {}
    wanted = [program for program in programs if not program.blank]
    for program in wanted:
        try:
            done[program] = _optimise(program, options, generic)
        except HeirlogError as fault:
            click.echo(replace(fault.diagnostic, position=fault.diagnostic.position or program.place), err=True)
        collect_garbage()
    if len(done) < len(wanted):
        sys.exit(1)
    reports = [{"line": program.part.line, **each.report} for program, each in done.items()]
    return _Done(
        SEPARATOR.join(done[program].text if program in done else "" for program in programs),
        {"format": FORMAT, "file": printable(programs[0].name), "parts": reports},
        [line for each in done.values() for line in each.messages],
    )
