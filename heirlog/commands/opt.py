"""heirlog opt"""

import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import click

from heirlog.commands import common
from heirlog.commands.common import option
from heirlog.driver.pipeline import optimise
from heirlog.ir.syntax.printer import print_module
from heirlog.passes.registry import PASSES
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
@common.report_option
@click.option("--plot", type=common.PATH, help="Draw each polynomial, its function and its error here.")
def command(
    file: str, output: Path | None, generic: bool, report: Path | None, plot: Path | None, **chosen: Any
) -> None:
    """Optimise a program.

    The default passes are lower-poly, manage, then hoist, peel and regroup where they pay, then place.

    Example: heirlog opt managed.mlir -o placed.mlir --target seal
    """
    common.keep_apart("--report", report, file, output)
    common.keep_apart("--plot", plot, file, output, report)
    with common.progress() as show:
        show("read")
        start = time.perf_counter()
        module = common.read_module(file)
        read = time.perf_counter()
        result = optimise(module, Options(**chosen), show, in_place=True)
        show("print")
        optimised = time.perf_counter()
        text = print_module(result.module, generic)
        printing = time.perf_counter() - optimised
    seconds = {"read": round(read - start, 4), **result.report["seconds"], "print": round(printing, 4)}
    with common.reporting(report, {**result.report, "seconds": seconds}):
        if plot:
            from heirlog.polynomials.plot import draw

            draw(result.report, plot)
        common.write_output(text, output)
    for line in (*result.warnings, *result.summary):
        click.echo(line, err=True)
