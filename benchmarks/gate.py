"""What does the gate add to the time of `heirlog compile`, on each of HEIR's Lattigo examples at its own flags?

python -m benchmarks.gate ../shared/suite.tsv HEIR_CHECKOUT
"""

import argparse
import csv
import subprocess
import sys
import time
from pathlib import Path

from benchmarks import suite


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("suite", type=Path, help="a table of name, source, scheme and heir_flags")
    parser.add_argument("heir", type=Path, help="a checkout of google/heir")
    arguments = parser.parse_args()
    print(
        "| Program | Verdict | Inputs | The rest, s | The gate, s | Adds |", "|---|---|---:|---:|---:|---:|", sep="\n"
    )
    rest, gate = 0.0, 0.0
    for program in csv.DictReader(arguments.suite.read_text().splitlines(), delimiter="\t"):
        options = "--backend", "lattigo", "--scheme", program["scheme"], "--heir-options", program["heir_flags"]
        if not (report := suite.report_of("compile", source := arguments.heir / program["source"], *options)):
            return 1
        # A report would add the time of HEIR alone.
        found, start = report["validation"], time.perf_counter()
        subprocess.run([*suite.HEIRLOG, "compile", source, *options], capture_output=True, check=True)
        own, other = found["seconds"], time.perf_counter() - start - found["seconds"]
        rest, gate = rest + other, gate + own
        cells = f"{found['status']} | {found['inputs']} | {other:.2f} | {own:.2f} | {own / other:.0%}"
        print(f"| `{program['name']}` | {cells} |", flush=True)
    print(f"| All | | | {rest:.2f} | {gate:.2f} | {gate / rest:.0%} |")
    return 0


if __name__ == "__main__":
    sys.exit(main())
