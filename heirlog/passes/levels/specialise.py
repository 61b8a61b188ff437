"""Copies of a function, one for each call, so that each call can have levels of its own."""

from collections.abc import Callable, Collection, Hashable
from itertools import count

from heirlog.ir import attributes, symbols
from heirlog.ir.core import Module, Op
from heirlog.ir.rewriter import Rewriter
from heirlog.support.limits import MAX_UNROLLED_OPS


def _calls(function: Op) -> list[Op]:
    return [op for op in function.walk() if op.name == "func.call"]


def _point(rewriter: Rewriter, call: Op, function: Op) -> None:
    rewriter.modify(call).props = {**call.props, "callee": attributes.format_symbol(function.props["sym_name"])}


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

    def split(self, rewriter: Rewriter) -> None:
        """Give each call a function of its own."""
        if not self.origins:
            return
        callees = symbols.callees(self.module)
        names = set(map(attributes.symbol_name, self.module.functions()))
        calls, taken, budget = list(callees), set(), MAX_UNROLLED_OPS
        for call in calls:
            function = callees[call]
            if function in taken:
                budget -= sum(1 for _ in function.walk())
                if budget < 0:
                    raise self.module.error(call, f"levels for each call would take over {MAX_UNROLLED_OPS} more ops")
                copy = rewriter.append(function.block, self._copy(function, names))
                _point(rewriter, call, copy)
                for old, new in zip(_calls(function), _calls(copy), strict=True):
                    callees[new] = callees[old]
                    calls.append(new)
            elif function in self.origins:
                taken.add(function)

    def _copy(self, function: Op, names: set[str]) -> Op:
        copy = function.clone({})
        origin = self.origins[copy] = self.origins[function]
        while attributes.symbol_name(copy) in names:
            name = f'{origin.props["sym_name"][:-1]}_{next(self._serials)}"'
            copy.props = {**copy.props, "sym_name": name, "sym_visibility": '"private"'}
        names.add(attributes.symbol_name(copy))
        return copy

    def merge(self, rewriter: Rewriter, signature: Callable[[Op], Hashable]) -> None:
        """Keep one function for each origin and signature."""
        kept: dict[Hashable, Op] = {}
        twins = {copy: kept.setdefault((origin, signature(copy)), copy) for copy, origin in self.origins.items()}
        if len(kept) == len(twins):
            return
        for call, function in symbols.callees(self.module).items():
            if twins.get(function, function) is not function:
                _point(rewriter, call, twins[function])
        for function, twin in twins.items():
            if twin is not function:
                rewriter.erase(function)
