"""What passes save of a program that is not lowered yet, and so has no levels at which to price it."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager

from heirlog.analysis import costs, workload
from heirlog.analysis.executions import Count
from heirlog.passes.context import Context

_MANAGEMENT = ("relinearize", "modreduce", "level_reduce", "level_reduce_min", "adjust_scale", "bootstrap", "init")


class Savings:
    """Counts the work that is no longer done. Levels that are no longer used earn no credit."""

    def __init__(self) -> None:
        self._rows: dict[str, Count] = defaultdict(int)

    @contextmanager
    def watching(self, context: Context) -> Iterator[None]:
        before = context.remember(_unmanaged_work)
        yield
        for sign, work in ((1, before), (-1, context.remember(_unmanaged_work))):
            for row, runs in work.items():
                self._rows[row] += sign * runs

    def microseconds(self, lowered: Context) -> Count:
        """Each op at the mean level of its like in the `lowered` program, and each product with its management."""
        if not any(self._rows.values()):
            return 0
        work = workload.summed(workload.steps(lowered.analysis, lowered.executions))
        rescales, cost = any(row == "modreduce" for row, _, _ in work), costs.prices_of(lowered.analysis).cost
        total: Count = 0
        for row, saved in self._rows.items():
            like = {key: runs for key, runs in work.items() if key[0] == row} or work
            level = round(sum(key[1] * runs for key, runs in like.items()) / (sum(like.values()) or 1))
            managing = cost("relinearize", level, 2) * (row == "mul") + cost("modreduce", level) * rescales
            total += saved * (cost(row, level) + managing * (row in ("mul", "mul_plain")))
        return total


def _unmanaged_work(context: Context) -> dict[str, Count]:
    analysis, rows = context.analysis, defaultdict[str, Count](int)
    analysis.need(*costs.COUNTING)
    tasks = [workload.task(op, role, {}) for op, role in analysis.rows("ciphertext_op") if role not in _MANAGEMENT]
    for step in workload.steps(analysis, context.executions, tasks):
        rows[step.row] += step.runs
    return rows
