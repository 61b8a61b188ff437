"""Copies of a function, one for each call, so that each call can have levels of its own."""

from collections.abc import Callable, Collection, Hashable
from itertools import count

from heirlog.ir import attributes, symbols
from heirlog.ir.core import Module, Op
from heirlog.support.limits import MAX_UNROLLED_OPS


def _calls(function: Op) -> list[Op]:
    return [op for op in function.regions[0].walk() if op.name == "func.call"]


def _point(call: Op, function: Op) -> None:
    call.props = {**call.props, "callee": attributes.format_symbol(function.props["sym_name"])}


class Specialiser:
    """Copies `functions` apart, and afterwards merges the copies that turned out alike."""

    def __init__(self, module: Module, functions: Collection[Op]) -> None:
        self.module = module
        self.origins = {function: function for function in functions}
        self._serials = count(1)

    def recursive_call(self) -> Op | None:
        """A call from which a chain of calls never ends. With one, `split` must not run."""
        from graphlib import CycleError, TopologicalSorter

        callees = symbols.callees(self.module) if self.origins else {}
        graph = {call: _calls(function) for call, function in callees.items() if function in self.origins}
        try:
            TopologicalSorter(graph).prepare()
        except CycleError as cycle:
            call: Op = cycle.args[1][0]
            return call
        return None

    def split(self) -> bool:
        """Give each call a function of its own. Returns whether anything changed."""
        if not self.origins:
            return False
        callees = symbols.callees(self.module)
        names = set(map(attributes.symbol_name, self.module.functions()))
        calls, taken, budget = list(callees), set(), MAX_UNROLLED_OPS
        for call in calls:
            function = callees[call]
            if function in taken:
                budget -= 1 + sum(1 for _ in function.regions[0].walk())
                if budget < 0:
                    raise self.module.error(call, f"levels for each call would take over {MAX_UNROLLED_OPS} more ops")
                copy = self._copy(function, names)
                _point(call, copy)
                for old, new in zip(_calls(function), _calls(copy), strict=True):
                    callees[new] = callees[old]
                    calls.append(new)
            elif function in self.origins:
                taken.add(function)
        return budget < MAX_UNROLLED_OPS

    def _copy(self, function: Op, names: set[str]) -> Op:
        copy = function.block.append(function.clone({}))
        origin = self.origins[copy] = self.origins[function]
        while attributes.symbol_name(copy) in names:
            name = f'{origin.props["sym_name"][:-1]}_{next(self._serials)}"'
            copy.props = {**copy.props, "sym_name": name, "sym_visibility": '"private"'}
        names.add(attributes.symbol_name(copy))
        return copy

    def merge(self, signature: Callable[[Op], Hashable]) -> None:
        """Keep one function for each origin and signature."""
        kept: dict[Hashable, Op] = {}
        twins = {copy: kept.setdefault((origin, signature(copy)), copy) for copy, origin in self.origins.items()}
        if len(kept) == len(twins):
            return
        for call, function in symbols.callees(self.module).items():
            if twins.get(function, function) is not function:
                _point(call, twins[function])
        for block in self.module.containers():
            block.set_ops([op for op in block.ops if twins.get(op, op) is op])
