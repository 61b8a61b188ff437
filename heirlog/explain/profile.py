"""Where a managed program's time goes, by the target's costs."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence

from heirlog.analysis.workload import Step, summed
from heirlog.ir.core import Module
from heirlog.ir.kernels import KERNELS
from heirlog.support.units import duration
from heirlog.targets.prices import Prices

_SHOWN_LINES = 30


def describe(module: Module, steps: Sequence[Step], prices: Prices) -> list[str]:
    """Two tables, the dearest first. A kernel's steps count as that kernel."""
    times = {step: float(prices.total(summed([step]))) for step in steps}
    times = {step: time for step, time in times.items() if time}
    if not (total := sum(times.values())):
        return ["no op on a ciphertext takes any time"]

    def rows(key: Callable[[Step], tuple[Hashable, ...]]) -> Iterator[list[str]]:
        groups: dict[tuple[Hashable, ...], list[Step]] = defaultdict(list)
        for step in times:
            groups[key(step)].append(step)
        for cells, group in sorted(groups.items(), key=lambda item: -sum(map(times.__getitem__, item[1]))):
            time, levels = sum(map(times.__getitem__, group)), sorted({step.level for step in group})
            runs = sum({step.op: step.executed for step in group}.values())
            span = f"{levels[0]}" + f"-{levels[-1]}" * (len(levels) > 1)
            yield [*map(str, cells), span, f"{float(runs):g}", duration(time / 1e6), f"{time / total:.0%}"]

    by_line = list(rows(lambda step: (module.position(step.op).line or "?", _kind(step))))
    rest = [f"and {len(by_line) - _SHOWN_LINES} cheaper rows"] if len(by_line) > _SHOWN_LINES else []
    heading = ["op", "level", "runs", "time", "share"]
    kinds = _table([heading, *rows(lambda step: (_kind(step),))])
    return [
        f"in all: {duration(total / 1e6)}",
        "",
        *kinds,
        "",
        *_table([["line", *heading], *by_line[:_SHOWN_LINES]]),
        *rest,
    ]


def _kind(step: Step) -> str:
    if step.op.name in KERNELS:
        return step.op.name.removeprefix("kernel.")
    return step.role


def _table(rows: Sequence[Sequence[str]]) -> list[str]:
    widths, name = [max(map(len, column)) for column in zip(*rows, strict=True)], rows[0].index("op")
    return [
        "  ".join(
            cell.ljust(width) if column == name else cell.rjust(width)
            for column, (cell, width) in enumerate(zip(row, widths, strict=True))
        )
        for row in rows
    ]
