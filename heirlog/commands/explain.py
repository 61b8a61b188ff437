"""heirlog explain"""

from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from heirlog.analysis import executions
from heirlog.analysis.relations import Analysis
from heirlog.commands import common
from heirlog.explain import overview, relations, values
from heirlog.explain.graph import Graph
from heirlog.support.options import Options
from heirlog.validate.checks.noise import Noise

_EXPLAINED_VALUES = 20


def _graph_path(context: click.Context, parameter: click.Parameter, path: Path | None) -> Path | None:
    if path and str(path) != "-" and path.suffix.lower() not in (".dot", ".gv", ".svg"):
        raise click.BadParameter("give a file that ends in .dot or .svg, or - for DOT on standard output")
    return path


@click.command()
@click.argument("file")
@click.argument("value", required=False, metavar="[%VALUE]")
@click.option("--line", type=click.IntRange(1), help="Of the values with this name, the one defined on this line.")
@click.option("--graph", type=common.PATH, callback=_graph_path, help="Draw the dataflow into a .dot or .svg file.")
@common.analysis_options
@common.assumed_trips_option
@common.noise_options
@common.time_limit_option
def command(file: str, value: str | None, line: int | None, graph: Path | None, **chosen: Any) -> None:
    """Say why each relinearization and bootstrap is there, or why a value is as it is.

    With no value: how often each relinearization runs, which products it serves and which op forces it;
    and for each bootstrap, what used up the levels and what needs new ones.
    With a value: why it is secret or public, and where its degree, level and depth come from.

    Example: heirlog explain placed.mlir %sum --graph sum.svg
    """
    if line is not None and value is None:
        raise click.UsageError("--line needs a %VALUE")
    options = Options(**chosen)
    analysis = Analysis(common.read_module(file), options)
    found = [] if value is None else values.find(analysis, value, line)
    analysis.need(*relations.RELATIONS, *executions.RELATIONS)
    known = relations.Relations(analysis)
    if graph:
        drawing = Graph(known, found)
        common.write_output(drawing.svg(options.time_limit) if graph.suffix.lower() == ".svg" else drawing.dot(), graph)
        if str(graph) == "-":
            return
    noise = Noise(analysis, options)
    if found:
        explainer = values.Explainer(known)
        sections = [[*explainer.describe(each), *noise.of(each)] for each in found[:_EXPLAINED_VALUES]]
        if len({each.op for each in found}) > 1 or len(found) > len(sections):
            sections.append([f"{len(found)} values have this name, {len(sections)} shown; choose with --line"])
    else:
        sections = [[*overview.describe(known, options.assumed_trips), *noise.least()]]
    common.write_output("\n\n".join(map("\n".join, sections)) + "\n")
    for finding in (*noise.errors, *noise.warnings):
        click.echo(replace(finding, severity="warning"), err=True)
