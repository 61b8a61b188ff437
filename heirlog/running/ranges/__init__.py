"""Bounds on every secret value, from the range of the inputs. See docs/checking.md."""

import math
from collections.abc import Mapping, Sequence

from heirlog.analysis.relations import Analysis
from heirlog.ir.core import Op, Value
from heirlog.ir.symbols import is_client_helper
from heirlog.running.ranges.inputs import Input, entries
from heirlog.running.ranges.machine import Range, RangeMachine, TooLong
from heirlog.support.errors import HeirlogError
from heirlog.support.options import Options

__all__ = ["Range", "bound", "entry_inputs", "value_ranges"]


def value_ranges(analysis: Analysis, options: Options) -> dict[Value, Range]:
    """The least and the largest number in any slot of each secret, on any trip; infinite where not known.

    A value that is never computed has no entry, nor has one in a helper of HEIR's client.
    """
    return bound(analysis, entry_inputs(analysis, options))


def entry_inputs(analysis: Analysis, options: Options) -> dict[Op, list[Input]]:
    module = analysis.module
    return {op: [Input(module, op, n, options) for n in range(len(op.regions[0].args))] for op in entries(module)}


def bound(
    analysis: Analysis, inputs: Mapping[Op, Sequence[Input]], errors: Mapping[Op, float] | None = None
) -> dict[Value, Range]:
    """As `value_ranges`, if the result of each op in `errors` may be off by that much."""
    machine = RangeMachine(analysis, errors or {})
    try:
        for function, arguments in inputs.items():
            machine.run(function, [each.bounds() for each in arguments])
    except (TooLong, HeirlogError):
        module = analysis.module
        helpers = {op for each in module.functions() if is_client_helper(module, each) for op in each.walk()}
        return {value: (-math.inf, math.inf) for (value,) in analysis.rows("secret") if value.op not in helpers}
    return {value: (low + 0.0, high + 0.0) for value, (low, high) in machine.ranges.items()}
