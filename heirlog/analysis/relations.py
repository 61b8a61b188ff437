"""The relations of one module, in terms of its own ops, values and blocks."""

from collections.abc import Iterator, Sequence
from copy import copy
from operator import itemgetter
from typing import Any

from heirlog.datalog.engines import Engine
from heirlog.datalog.facts import Facts
from heirlog.datalog.parser import load_program
from heirlog.datalog.program import Row
from heirlog.ir.core import Block, Module, Op, Value
from heirlog.support.errors import HeirlogError
from heirlog.support.options import Options
from heirlog.targets.selection import scheme_of, target_for


class Analysis:
    """Derives each relation when it is first asked for. It is out of date once the module changes.

    The `engine` of an earlier analysis spares it what still holds.
    """

    def __init__(self, module: Module, options: Options, engine: Engine | None = None) -> None:
        self.module = module
        self.engine = engine or Engine(options.engine, load_program(options.rules))
        self.program = self.engine.program
        self.scheme = scheme_of(module, options)
        self.target = target_for(self.scheme, options)
        self.facts = Facts(module, self.scheme, self.target.accepts_quadratic)
        self._assumed: dict[str, list[Row]] = {}
        self._derived: dict[str, list[Row]] = {}

    def assuming(self, **rows: list[Row]) -> "Analysis":
        """The analysis of the same module if these relations, inputs or derived, had just these rows."""
        analysis = copy(self)
        analysis._assumed, analysis._derived = rows, {}
        return analysis

    def inputs(self, wanted: Sequence[str]) -> dict[str, list[Row]]:
        """The given relations that `wanted` are derived from."""
        given, inputs = self._assumed, self.program.inputs
        names = [name for name in self.program.needed(wanted, given) if name in given or name in inputs]
        return {name: given[name] if name in given else self.facts.rows(name) for name in names}

    def need(self, *names: str, perhaps: Sequence[str] = ()) -> None:
        """Derive these relations in one question to the engine, which is cheaper than one each.

        Each question costs Soufflé a whole run, so it also derives those that are `perhaps` read later.
        """
        names += tuple(perhaps) if self.engine.name == "souffle" else ()
        missing = [name for name in dict.fromkeys(names) if name not in self._derived]
        for name in missing:
            if name in self.program.inputs and not self.program.clauses_of(name):
                self._derived[name] = sorted(self.inputs([name])[name])
        if missing := [name for name in missing if name not in self._derived]:
            self._derived |= self.engine.derive(self.inputs(missing), missing)

    def resolve(self, name: str) -> str:
        """The relation that a user means by `name`."""
        if name not in self.program.public and name not in self.program.relations:
            from difflib import get_close_matches

            close = ", ".join(get_close_matches(name, self.program.public))
            raise HeirlogError(f"there is no relation named {name}", help=close and f"did you mean: {close}")
        return self.program.public.get(name, name)

    def numbered(self, name: str) -> list[Row]:
        """The sorted rows of a relation, with ops, values and blocks as their numbers in `facts`."""
        self.need(name)
        return self._derived[name]

    def rows(self, name: str) -> list[tuple[Any, ...]]:
        """The rows of a relation in source order, with an `Op`, `Value` or `Block` in each column of that type."""
        columns = self._columns(name)
        return list(zip(*columns, strict=True) if columns else self.numbered(name))

    def members(self, name: str) -> set[Any]:
        """The first column of a relation. Use it to test membership: its order is not stable."""
        return set(self._columns(name)[0])

    def mapping(self, name: str) -> dict[Any, Any]:
        """A relation of two columns, whose first determines its second."""
        return dict(zip(*self._columns(name), strict=True))

    def _columns(self, name: str) -> list[Iterator[Any]]:
        facts, rows = self.facts, self.numbered(name)
        tables: dict[str, Sequence[Any]] = {"Op": facts.ops, "Value": facts.values, "Block": facts.blocks}
        columns = [(type, map(itemgetter(at), rows)) for at, type in enumerate(self.program.relations[name].types)]
        return [map(tables[type].__getitem__, cells) if type in tables else cells for type, cells in columns]

    def named(self, name: str) -> list[Row]:
        """The rows of a relation, in which each op, value and block takes two cells: its name and its line."""

        def cells(item: Op | Value | Block | int | str) -> Row:
            if isinstance(item, Block):
                return f"{item.parent.name}#{item.parent.regions.index(item)}", self.module.position(item.parent).line
            if isinstance(item, Op | Value):
                return item.name, self.module.position(item.op if isinstance(item, Value) else item).line
            return (item,)

        return [tuple(cell for item in row for cell in cells(item)) for row in self.rows(name)]
