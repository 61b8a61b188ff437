"""A NumPy interpreter, which runs a program in cleartext and counts the ciphertext ops that it would execute."""

from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from typing import Any

from heirlog.analysis.relations import Analysis
from heirlog.ir.core import Module, Op
from heirlog.ir.symbols import entry_function
from heirlog.running.interpreter.arguments import complete_arguments
from heirlog.running.interpreter.machine import Machine
from heirlog.running.interpreter.packing import function_for
from heirlog.running.interpreter.values import exported
from heirlog.support.limits import MAX_STEPS
from heirlog.support.options import Options

__all__ = ["Outcome", "run"]


class Outcome:
    """What a run took and gave. Integers are signed 64-bit numbers (Python's, if wider), and an `i1` is 0 or 1.

    `function` is the one that took the `arguments`, in `module`: a packed one has its helpers around it there.
    """

    def __init__(self, machine: Machine, function: Op, arguments: list[Any], options: Options) -> None:
        self.module, self.function, self.arguments = machine.module, function, arguments
        returned = zip(machine.run(function, arguments), function.regions[0].ops[-1].operands, strict=True)
        self.results = [exported(data, value.type) for data, value in returned]
        self._machine, self._options = machine, options

    @cached_property
    def op_counts(self) -> Counter[str]:
        """How often ops of each name ran."""
        counts: Counter[str] = Counter()
        for block, visits in self._machine.visits.items():
            for op in block.ops:
                counts[op.name] += visits
        return counts

    @cached_property
    def counts(self) -> Counter[str]:
        """How often ciphertext ops of each role ran."""
        return self._machine.count_roles(Analysis(self.module, self._options).mapping("ciphertext_op"))


def run(
    module: Module,
    function: str | None = None,
    arguments: Sequence[Any] | None = None,
    *,
    seed: int = 0,
    options: Options | None = None,
    max_steps: int = MAX_STEPS,
) -> Outcome:
    """Run the named function, or the entry function. Arguments that are None or left out are drawn at random.

    A packed function that is given an argument of its source's shape runs between its packing helpers.
    """
    # Counts are derived on demand, by when the caller may have changed its module.
    module = module.clone()
    entry = function_for(module, entry_function(module, function), arguments or ())
    given = complete_arguments(module, entry, arguments or (), seed)
    return Outcome(Machine(module, max_steps), entry, given, options or Options())
