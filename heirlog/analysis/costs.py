"""The cost model: what a program executes, and how long the target says that takes."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from heirlog.analysis import workload
from heirlog.analysis.executions import RELATIONS as EXECUTION_RELATIONS
from heirlog.analysis.executions import Count, Executions
from heirlog.analysis.relations import Analysis
from heirlog.ir.core import Block
from heirlog.targets import DEFAULT_RING_SIZE
from heirlog.targets.parameters import SchemeParameters
from heirlog.targets.prices import Prices

RELATIONS = ("ciphertext_op", "level")
COUNTING = ("ciphertext_op", *EXECUTION_RELATIONS)
"""All that it takes to count what a program executes, if its time is of no interest."""
COUNTED = {
    "mul": "products",
    "mul_plain": "plain_products",
    "add": "additions",
    "sub": "additions",
    "add_plain": "additions",
    "relinearize": "relinearizations",
    "modreduce": "modreduces",
    "rotate": "rotations",
    "bootstrap": "bootstraps",
    "kernel": "kernels",
}
"""The key under which reports count the ops of each role."""


class Tally(NamedTuple):
    """Ops executed, by the keys of `COUNTED`. An op on a tensor counts once, and takes time for each ciphertext."""

    counts: dict[str, Count]
    microseconds: Count


def prices_of(analysis: Analysis) -> Prices:
    """In the ring that the options name, or else in the one that the module states."""
    target = analysis.target
    stated = None if target.ring_size else SchemeParameters.of(analysis.module)
    return Prices.under(target, stated) if stated else Prices(target, target.ring_size or DEFAULT_RING_SIZE)


def tally(analysis: Analysis, executions: Executions, tasks: Sequence[workload.Task] | None = None) -> Tally:
    """The program as it is written, or as it would be with these `tasks` for its ciphertext ops."""
    tasks = workload.written(analysis) if tasks is None else tasks
    work = workload.summed(workload.steps(analysis, executions, tasks))
    return Tally(_counts(Counter(each[1:3] for each in tasks), executions), prices_of(analysis).total(work))


def untimed_tally(analysis: Analysis, executions: Executions) -> Tally:
    """The counts alone, for which no level or degree is derived."""
    return Tally(_counts(Counter((role, op.block) for op, role in analysis.rows("ciphertext_op")), executions), 0)


def eager_tally(analysis: Analysis, executions: Executions) -> Tally:
    """The program as it would be with a relinearization right after every product."""
    levels, roles = analysis.mapping("level"), analysis.rows("ciphertext_op")
    tasks = [workload.task(op, role, levels) for op, role in roles]
    tasks += [workload.task(op, "relinearize", levels, 2) for op, role in roles if role == "mul"]
    return tally(analysis, executions, tasks)


def by_ciphertext(analysis: Analysis, executions: Executions) -> dict[str, Count]:
    """The counts of a packed program as emitted code has them: an op on a tensor once for each ciphertext."""
    return by_key(
        (role, executions.blocks.get(block, 0) * workload.ciphertexts_in(type))
        for _, role, block, type, *_ in workload.written(analysis)
    )


def by_key(executed: Iterable[tuple[str, Count]]) -> dict[str, Count]:
    """So many ops of each role, added up under the keys of `COUNTED`."""
    counts: dict[str, Count] = dict.fromkeys(COUNTED.values(), 0)
    for role, runs in executed:
        if role in COUNTED:
            counts[COUNTED[role]] += runs
    return counts


def _counts(ops: Counter[tuple[str, Block]], executions: Executions) -> dict[str, Count]:
    return by_key((role, number * executions.blocks.get(block, 0)) for (role, block), number in ops.items())
