"""The default `opt` of this checkout beside that of another, in processor time. Prints a table of docs/benchmarks.md.

python -m benchmarks.beside OTHER_CHECKOUT
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median

from benchmarks.speed import table, workload

HERE = Path(__file__).resolve().parents[1]


def seconds(jobs: list[tuple[Path, Path]], flags: str) -> list[float]:
    """The jobs share one core at one time, so that a busy moment falls on all alike."""
    quiet = subprocess.DEVNULL
    processes = [
        subprocess.Popen([sys.executable, "cli.py", "opt", path, *flags.split()], cwd=cwd, stdout=quiet, stderr=quiet)
        for cwd, path in jobs
    ]
    times = []
    for process in processes:
        _, process.returncode, usage = os.wait4(process.pid, 0)
        times.append(usage.ru_utime + usage.ru_stime)
    if any(process.returncode for process in processes):
        sys.exit(f"opt {flags} failed")
    return times


def compared(first: tuple[Path, Path], second: tuple[Path, Path], flags: str, rounds: int) -> list[str]:
    """Each is a checkout and a program. The ratio is the median of those of each round."""
    pairs = [seconds([first, second], flags) for _ in range(rounds)]
    times = [f"{median(column):.2f} s" for column in zip(*pairs, strict=True)]
    return [f"`{flags}`", *times, f"{median(one / other for one, other in pairs):.2f}x"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("other", type=Path)
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])
    settings = ["--engine clingo", "--engine clingo --scheme bgv"]
    if shutil.which("souffle"):
        settings.append("--engine souffle")
    with tempfile.TemporaryDirectory() as folder:
        small, middle, large = (workload(Path(folder), f"layers {size}") for size in (6_000, 10_000, 60_000))
        rows = (compared((arguments.other, middle), (HERE, middle), flags, arguments.rounds) for flags in settings)
        table("`layers 10000`", "Other", "This", "Faster by", rows=rows)
        growth = compared((HERE, large), (HERE, small), settings[0], arguments.rounds)
        table("Growth", "`layers 60000`", "`layers 6000`", "Ratio", rows=[growth])


if __name__ == "__main__":
    main()
