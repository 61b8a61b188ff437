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


def seconds(checkout: Path, path: Path, flags: str) -> float:
    command = [sys.executable, "cli.py", "opt", str(path), *flags.split()]
    process = subprocess.Popen(command, cwd=checkout, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, process.returncode, usage = os.wait4(process.pid, 0)
    if process.returncode:
        sys.exit(f"{' '.join(command)} failed in {checkout}")
    return usage.ru_utime + usage.ru_stime


def compared(first: tuple[Path, Path], second: tuple[Path, Path], flags: str, rounds: int) -> list[str]:
    """The two take turns, and the ratio is the median of those of each turn."""
    pairs = [(seconds(*first, flags), seconds(*second, flags)) for _ in range(rounds)]
    times = [f"{median(column):.2f} s" for column in zip(*pairs, strict=True)]
    return [f"`{flags}`", *times, f"{median(one / other for one, other in pairs):.2f}x"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("other", type=Path)
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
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
