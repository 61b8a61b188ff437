"""Whole processes of heirlog and of the heir-opt binary, side by side. Prints the tables of docs/benchmarks.md.

`make benchmark` runs it on an installed wheel. With --million it measures only the largest program.
"""

import argparse
import importlib.util
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

WORKLOADS = Path(__file__).with_name("workloads.py")
CORPUS = Path(__file__).resolve().parents[2] / "shared" / "corpus"
SMALL = ("dot_product_8.bgv", "matmul.ckks", "batch_matmul.ckks", "matvec_512x784_nokernel.ckks", "mnist_nokernel.ckks")
HEIRLOG = str(Path(sys.executable).with_name("heirlog"))
PLACE = ("--passes", "place", "--objective", "count", "--no-check")
IMPORTS = [sys.executable, "-c", "import click, clingo, ortools.graph.python.max_flow"]


class Run(NamedTuple):
    seconds: float
    megabytes: float
    relinearizations: int | None
    """Those in the output's text, or None if the process failed."""

    def __str__(self) -> str:
        return "fails" if self.relinearizations is None else f"{self.seconds:.2f} s, {self.megabytes:.0f} MB"


def measure(command: Sequence[str]) -> Run:
    with tempfile.TemporaryFile() as output:
        start = time.perf_counter()
        process = subprocess.Popen(command, stdout=output, stderr=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
        seconds, process.returncode = time.perf_counter() - start, status
        output.seek(0)
        count = sum(b"mgmt.relinearize" in line for line in output)
    return Run(seconds, usage.ru_maxrss / 1024, None if status else count)


def fastest(commands: Mapping[str, Sequence[str]], rounds: int) -> dict[str, Run]:
    """The fastest run of each command, taking turns so that a busy moment falls on all alike."""
    runs = [{name: measure(command) for name, command in commands.items()} for _ in range(rounds)]
    return {name: min((each[name] for each in runs), key=lambda run: run.seconds) for name in commands}


def heir(path: Path, mixed: bool = False) -> list[str]:
    package = importlib.util.find_spec("heir")
    if package is None or package.origin is None:
        sys.exit("this needs heir-opt: pip install heir-py==2026.11.1")
    flags = [f"--optimize-relinearization=allow-mixed-degree-operands={str(mixed).lower()}"]
    return [str(Path(package.origin).with_name("heir-opt")), "--annotate-module=backend=lattigo", *flags, str(path)]


def heirlog(path: Path, *flags: str, engine: str = "clingo") -> list[str]:
    return [HEIRLOG, "opt", str(path), "--engine", engine, *flags]


def workload(folder: Path, name: str) -> Path:
    """Written by another process: a child's peak memory is never reported below that of this one."""
    path = folder / f"{name.replace(' ', '_')}.mlir"
    with path.open("wb") as file:
        subprocess.run([sys.executable, WORKLOADS, *name.split()], stdout=file, check=True)
    return path


def table(*head: str, rows: Iterable[Sequence[object]]) -> None:
    print(f"| {' | '.join(head)} |\n|{'---|' * len(head)}")
    for row in rows:
        print(f"| {' | '.join(map(str, row))} |", flush=True)
    print()


def against_heir(folder: Path, name: str, mixed: bool, rounds: int) -> list[object]:
    path, degrees = workload(folder, name), "--mixed-degree" if mixed else "--equal-degree"
    commands = {"heir": heir(path, mixed), "place": heirlog(path, degrees, *PLACE), "default": heirlog(path, degrees)}
    if shutil.which("souffle"):
        commands["souffle"] = heirlog(path, degrees, *PLACE, engine="souffle")
    runs = fastest(commands, rounds)
    theirs, ours, default = runs["heir"], runs["place"], runs["default"]
    return [
        f"`{name}`, {'mixed' if mixed else 'equal'}",
        f"{theirs.relinearizations}: {theirs}",
        f"{ours.relinearizations}: {ours}",
        f"{theirs.seconds / ours.seconds:.1f}x",
        runs.get("souffle", "not installed"),
        f"{default.relinearizations}: {default}",
        f"{default.seconds / ours.seconds:.1f}x",
    ]


def small_file(name: str, rounds: int) -> list[object]:
    path = CORPUS / f"{name}.mlir"
    commands = {"heir": heir(path), "imports": IMPORTS, "place": heirlog(path, *PLACE), "default": heirlog(path)}
    runs = fastest(commands, rounds)
    ratios = (f"{runs[key].seconds / runs['imports'].seconds:.1f}x" for key in ("place", "default"))
    return [f"`{name}`", *runs.values(), ", ".join(ratios)]


def growth(folder: Path, sizes: Sequence[int], rounds: int) -> Iterable[list[object]]:
    earlier: dict[int, Run] = {}
    for size in sizes:
        path = workload(folder, f"layers {size}")
        run = earlier[size] = fastest({"default": heirlog(path)}, rounds if size < 100_000 else 1)["default"]
        tenth = earlier.get(size // 10)
        ratio = f"{run.seconds / tenth.seconds:.1f}x, {run.megabytes / tenth.megabytes:.1f}x" if tenth else ""
        with path.open("rb") as file:
            yield [f"`layers {size}`", sum(b" = " in line for line in file), run, ratio]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--million", action="store_true")
    arguments = parser.parse_args()
    rounds = arguments.rounds
    with tempfile.TemporaryDirectory() as name:
        folder, jobs = Path(name), (("matmul 16", False), ("layers 3000", True), ("layers 10000", False))
        head = ("Workload", "heir-opt", "`place`", "Faster by", "`place` on Soufflé", "Default", "Default / `place`")
        if not arguments.million:
            table(*head, rows=(against_heir(folder, job, mixed, rounds) for job, mixed in jobs))
        if CORPUS.is_dir() and not arguments.million:
            columns = ("File", "heir-opt", "Imports alone", "`place`", "Default", "`place`, default / imports")
            table(*columns, rows=(small_file(file, 3 * rounds) for file in SMALL))
        sizes = (61_000, 610_000) if arguments.million else (6_000, 60_000)
        table("Workload", "Ops", "Default", "Time, memory / a tenth the size", rows=growth(folder, sizes, rounds))


if __name__ == "__main__":
    main()
