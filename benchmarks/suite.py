"""What do HEIR's own Lattigo examples gain? Each goes through `heirlog compare`, at its own flags.

    python -m benchmarks.suite ../shared/suite.tsv HEIR_CHECKOUT [NAME...]
        [--backend openfhe] [--seconds 10] [--after-mul]

With --after-mul, each is also timed against HEIR with greedy-modulus-switch-after-mul=true.
The exit status is 1 if any code of ours is not right.
"""

import argparse
import csv
import json
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from statistics import geometric_mean
from typing import Any

from heirlog.heir.job import BACKENDS

HEIRLOG = sys.executable, "-c", "from heirlog.commands import main; main()"
HEADER = "| Program | Scheme | Ring size | Primes | HEIR, ms | heirlog, ms | Speed-up | Estimated | Error |"


def report_of(name: str, source: Path, *options: str) -> dict[str, Any] | None:
    """The report of the command of this name. Its messages are shown if it fails."""
    with tempfile.TemporaryDirectory() as folder:
        report = Path(folder, "report.json")
        command = [*HEIRLOG, name, str(source), *options]
        done = subprocess.run([*command, "--report", str(report)], capture_output=True, text=True)
        if done.returncode:
            print(done.stderr, end="", file=sys.stderr)
        return dict(json.loads(report.read_text())) if report.exists() else None


def change(before: object, after: object) -> str:
    return str(after) if before == after else f"{before} → {after}"


def _milliseconds(side: dict[str, Any]) -> str:
    time = f"{1000 * side['seconds']:.{0 if side['seconds'] > 0.1 else 1}f}" if side["seconds"] else ""
    return time if side["status"] == "right" else f"{time} ({side['status']})".strip()


def _estimated(report: dict[str, Any]) -> float | None:
    estimate = report["estimate"]
    return estimate["speedup"] if estimate and estimate["baseline"] == "heir" else None


def _ratio(measured: dict[str, Any]) -> str:
    ratio, status = f"{measured['speedup']:.2f}" if measured["speedup"] else "", measured["heir"]["status"]
    return ratio if status == "right" else f"{ratio} (HEIR {status})".strip()


def row(name: str, scheme: str, report: dict[str, Any]) -> str:
    measured = report["comparison"]
    heir, ours = measured["heir"], measured["heirlog"]
    theirs, mine = heir["parameters"] or ours["parameters"], ours["parameters"]
    cells = [f"`{name}`", scheme, change(theirs["ring_size"], mine["ring_size"])]
    cells.append(change(len(theirs["prime_bits"]), len(mine["prime_bits"])))
    cells += [_milliseconds(side) for side in (heir, ours)]
    cells += [f"{ratio:.2f}" if ratio else "" for ratio in (measured["speedup"], _estimated(report))]
    return f"| {' | '.join(cells)} | {float(ours['max_error'] or 0):.1g} |"


def print_means(reports: Sequence[dict[str, Any]]) -> None:
    pairs = [(report["comparison"]["speedup"], _estimated(report)) for report in reports]
    if pairs := [(measured, estimated) for measured, estimated in pairs if measured]:
        near = sum(abs((estimated or 0) / measured - 1) <= 0.25 for measured, estimated in pairs)
        print(f"\ngeometric mean over {len(pairs)}: {geometric_mean(measured for measured, _ in pairs):.2f}")
        print(f"least: {min(pairs)[0]:.2f}; estimate within 25% of the measured speed-up: {near}")


def exit_status(reports: Sequence[dict[str, Any]], programs: int) -> int:
    return int(sum(report["comparison"]["heirlog"]["status"] == "right" for report in reports) < programs)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("suite", type=Path, help="a table of name, source, scheme and heir_flags")
    parser.add_argument("heir", type=Path, help="a checkout of google/heir")
    parser.add_argument("names", nargs="*", help="only these programs")
    parser.add_argument("--backend", choices=BACKENDS, default="lattigo")
    parser.add_argument("--seconds", default="10", help="for the evaluations of each program")
    parser.add_argument("--after-mul", action="store_true")
    arguments = parser.parse_args()
    with arguments.suite.open() as table:
        programs = [p for p in csv.DictReader(table, delimiter="\t") if p["name"] in (arguments.names or [p["name"]])]
    print(
        HEADER + " Against after-mul |" * arguments.after_mul,
        "|---|---|" + "---:|" * (7 + arguments.after_mul),
        sep="\n",
    )
    reports, others = [], []
    for program in programs:
        source = arguments.heir / program["source"]
        flags = program["heir_flags"].replace("backend=lattigo", f"backend={arguments.backend}")
        options = ["--backend", arguments.backend, "--scheme", program["scheme"], "--heir-options", flags]
        options += ["--seconds", arguments.seconds]
        if report := report_of("compare", source, *options):
            cell = ""
            if arguments.after_mul:
                other = report_of("compare", source, *options, "--heir-options", "greedy-modulus-switch-after-mul=true")
                others += [other] if other else []
                cell = f" {_ratio(other['comparison']) if other else ''} |"
            print(row(program["name"], program["scheme"], report) + cell, flush=True)
            reports.append(report)
    print_means(reports)
    print_means(others)
    return exit_status(reports, len(programs))


if __name__ == "__main__":
    sys.exit(main())
