"""heirlog facts"""

from pathlib import Path
from typing import Any

import click

from heirlog.analysis.relations import Analysis
from heirlog.commands import common
from heirlog.datalog.export import WRITERS, ExportedRelation
from heirlog.support.errors import printable
from heirlog.support.options import Options


@click.command()
@click.argument("file")
@click.option("-o", "--output", type=common.PATH, required=True, help="A folder for souffle, a file for the others.")
@click.option("--derived", is_flag=True, help="Write the derived relations too.")
@click.option("--format", type=click.Choice(list(WRITERS)), default="souffle", show_default=True)
@common.analysis_options
def command(file: str, output: Path, derived: bool, format: str, **chosen: Any) -> None:
    """Export a program as Datalog facts.

    Example: heirlog facts model.mlir -o facts && souffle -F facts -D out facts/derive.dl
    """
    common.keep_apart("--output", output, file)
    with common.progress() as show:
        show("read")
        analysis = Analysis(common.read_module(file), Options(**chosen))
        names = analysis.program.public if derived else {name: name for name in analysis.program.inputs}
        show("derive")
        analysis.need(*names.values())
        show("write")
        tables = {
            name: ExportedRelation.of(analysis.program, own, analysis.numbered(own)) for name, own in names.items()
        }
        WRITERS[format](output, tables, Path(analysis.module.source.name).name)
    rows = sum(len(table.rows) for table in tables.values())
    click.echo(f"{printable(str(output))}: {len(tables)} relations, {rows} rows", err=True)
