"""heirlog query"""

from typing import Any

import click

from heirlog.analysis.relations import Analysis
from heirlog.commands import common
from heirlog.datalog.export import tab_separated
from heirlog.datalog.parser import shipped_program
from heirlog.datalog.reference import reference
from heirlog.support.options import Options


def _list(context: click.Context, parameter: click.Parameter, given: bool) -> None:
    if given:
        common.write_output(reference(shipped_program()))
        context.exit()


@click.command()
@click.argument("file")
@click.argument("relation")
@click.option(
    "--ids", is_flag=True, help="Print ops, values and blocks as the numbers that `heirlog facts` gives them."
)
@click.option(
    "--list", is_flag=True, is_eager=True, expose_value=False, callback=_list, help="Describe every relation."
)
@common.analysis_options
def command(file: str, relation: str, ids: bool, **chosen: Any) -> None:
    """Print a relation, one tab-separated row per tuple.

    Each op, value and block takes two cells: its name, then its line.

    Example: heirlog query model.mlir secret
    """
    analysis = Analysis(common.read_module(file), Options(**chosen))
    relation = analysis.resolve(relation)
    common.write_output(tab_separated(analysis.numbered(relation) if ids else analysis.named(relation)))
