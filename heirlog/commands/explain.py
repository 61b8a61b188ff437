"""heirlog explain"""

from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from heirlog.analysis import costs, executions, workload
from heirlog.analysis.relations import Analysis
from heirlog.commands import common
from heirlog.explain import overview, relations, values
from heirlog.explain import profile as profiles
from heirlog.explain.graph import Graph
from heirlog.parameters.outlook import outlook
from heirlog.support.options import Options
from heirlog.targets import load_target
from heirlog.targets.prices import Prices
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
@click.option("--profile", is_flag=True, help="Instead, estimate the time of each kind of op and of each line.")
@click.option("--layouts", is_flag=True, help="Instead, say how a source would be packed, and draw the %VALUE's slots.")
@common.secret_option
@common.analysis_options
@common.assumed_trips_option
@common.noise_options
@common.time_limit_option
def command(
    file: str,
    value: str | None,
    line: int | None,
    graph: Path | None,
    profile: bool,
    layouts: bool,
    secret: tuple[int, ...],
    **chosen: Any,
) -> None:
    """Say why each relinearization and bootstrap is there, or why a value is as it is.

    With no value: how often each relinearization runs, which products it serves and which op forces it;
    and for each bootstrap, what used up the levels and what needs new ones.
    With a value: why it is secret or public, and where its degree, level and depth come from.

    Example: heirlog explain placed.mlir %sum --graph sum.svg
    """
    if line is not None and value is None:
        raise click.UsageError("--line needs a %VALUE")
    if profile and (value or graph):
        raise click.UsageError("--profile takes no %VALUE and no --graph")
    if layouts and (profile or graph):
        raise click.UsageError("--layouts takes no --profile and no --graph")
    options = Options(**chosen)
    module = common.read_module(file)
    if secret:
        from heirlog.driver.source import marked

        module = marked(module.source, None, secret)
    if layouts:
        from heirlog.passes.packing.explanation import explain

        common.write_output("\n".join(explain(module, options, value, line)) + "\n")
        return
    analysis = Analysis(module, options)
    if profile:
        common.write_output("\n".join(_profile(analysis, options)) + "\n")
        return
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
        if ring := outlook(analysis, executions.count_executions(analysis, options.assumed_trips)):
            sections.append(ring.lines)
    common.write_output("\n\n".join(map("\n".join, sections)) + "\n")
    for finding in (*noise.errors, *noise.warnings):
        click.echo(replace(finding, severity="warning"), err=True)


def _profile(analysis: Analysis, options: Options) -> list[str]:
    """A module that is marked for Lattigo is priced as `compile` would emit it, unless another target is given."""
    runs, module = executions.count_executions(analysis, options.assumed_trips), analysis.module
    lattigo, prices = "backend.lattigo" in module.attributes(), costs.prices_of(analysis)
    if lattigo:
        target = load_target("lattigo", analysis.scheme) if options.target == "heir" else analysis.target
        ring = None if options.ring_size else outlook(analysis, runs)
        prices = Prices.under(target, ring.parameters) if ring else Prices(target, prices.ring_size)
    lines = [f"{module.source.name}: estimated time on target {prices.target.name}, at ring size {prices.ring_size}"]
    if not analysis.mapping("level"):
        lines.append("with no levels, ops are priced at level 1 and as they stand: heirlog opt --scheme adds the rest")
    if values.DEGREE_LIMIT in analysis.mapping("high_degree").values():
        limit = f"a degree that grows on each trip of a loop is priced as {values.DEGREE_LIMIT}"
        lines.append(f"{limit}: heirlog opt adds the relinearizations")
    if runs.assumed_loops:
        lines.append(f"assumed: {options.assumed_trips} trips where their number is not known")
    if runs.assumed_branches:
        lines.append("assumed: a branch that depends on an argument is taken half the time")
    return lines + profiles.describe(module, workload.steps(analysis, runs, fused=lattigo), prices)
