"""The time and memory of the `levels` pass on a narrow and on a wide program, each at two sizes.

python -m benchmarks.planning [--ops 100000]
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks import deep, workloads

CLI = Path(__file__).resolve().parents[1] / "cli.py"
FLAGS = "--passes levels --scheme ckks --level-budget 10 --no-check"


def narrow(ops: int) -> str:
    """A layer of the perceptron has 19 ops, and shares its constants."""
    return deep.perceptron(ops // 19)


def wide(ops: int) -> str:
    """`layers 6` stands for about 10 ops."""
    return workloads.program("layers", round(ops * 0.61))


def measure(text: str, engine: str) -> tuple[float, int, str]:
    """The processor time and the megabytes of the whole process, and how good its plan is."""
    with tempfile.TemporaryDirectory() as folder:
        source, report = Path(folder, "source.mlir"), Path(folder, "report.json")
        source.write_text(text)
        command = [sys.executable, str(CLI), "opt", str(source), *FLAGS.split(), "--engine", engine]
        quiet = subprocess.DEVNULL
        process = subprocess.Popen([*command, "--report", str(report)], stdout=quiet, stderr=quiet)
        _, process.returncode, usage = os.wait4(process.pid, 0)
        if process.returncode:
            sys.exit(f"opt {FLAGS} failed")
        plan = json.loads(report.read_text())["levels"]
    quality = "optimal" if plan["optimal"] else f"within {plan['gap']:.2%}"
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss // 1024, f"{quality} ({plan['solver']})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ops", type=int, default=100_000)
    parser.add_argument("--engine", default="clingo")
    arguments = parser.parse_args()
    print("| Program | Ops | Time | Memory | Plan | Time / a tenth the size |\n|---|---|---|---|---|---|")
    for build in (narrow, wide):
        earlier = 0.0
        for ops in (arguments.ops // 10, arguments.ops):
            text = build(ops)
            seconds, megabytes, plan = measure(text, arguments.engine)
            growth, earlier = f"{seconds / earlier:.1f}x" if earlier else "", seconds
            cells = [build.__name__, text.count(" = "), f"{seconds:.1f} s", f"{megabytes} MB", plan, growth]
            print(f"| {' | '.join(map(str, cells))} |", flush=True)


if __name__ == "__main__":
    main()
