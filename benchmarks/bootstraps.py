"""What do fewer bootstraps gain? Each program of `benchmarks.deep` goes through `heirlog compare`.

    python -m benchmarks.bootstraps [NAME...] [--own-parameters]

Both sides get the ring and the primes that HEIR chooses for the whole budget, unless --own-parameters is given.
The exit status is 1 if any code of ours is not right.
"""

import argparse
import json
import re
import sys
import tempfile
from pathlib import Path

import numpy as np

from benchmarks import deep, suite
from heirlog.heir.job import Job
from heirlog.heir.tools import Heir

BUDGET = 10
OPTIONS = f"min-slot-count=16 greedy-level-budget={BUDGET} greedy-modulus-switch-after-mul=true"


def with_equal_parameters(text: str, folder: Path) -> str:
    """HEIR chooses them for a program that is just as deep as the budget."""
    squarings = deep.Program("squarings", 1)
    (x,) = squarings.inputs
    for _ in range(BUDGET):
        x = x * x
    heir, job = Heir(folder, 600), Job(scheme="ckks", backend="lattigo", heir_options=OPTIONS)
    lowered = heir.run("HEIR alone", job.flags(), heir.save_source("deep.mlir", squarings.text(x)), "scheme.mlir")
    return str(re.findall(r"(?m)^module attributes .*\n", lowered.read_text())[0]) + text + "}\n"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", default=list(deep.PROGRAMS), help="only these programs")
    parser.add_argument("--own-parameters", action="store_true", help="let each side choose its parameters")
    arguments = parser.parse_args()
    print(f"{suite.HEADER} Bootstraps |", "|---|---|" + "---:|" * 8, sep="\n")
    reports = []
    for name in arguments.names:
        text, draw = deep.PROGRAMS[name](), np.random.default_rng(0)
        inputs = [draw.uniform(*deep.RANGE, deep.SLOTS).tolist() for _ in range(text.count("secret.secret"))]
        options = ["--scheme", "ckks", "--heir-options", OPTIONS, *(f"--arg={json.dumps(each)}" for each in inputs)]
        options += ["--input-range", *map(str, deep.RANGE)]
        with tempfile.TemporaryDirectory() as folder:
            source = Path(folder, f"{name}.mlir")
            source.write_text(text if arguments.own_parameters else with_equal_parameters(text, Path(folder)))
            if report := suite.report_of("compare", source, *options):
                counts = (report[side]["bootstraps"] for side in ("before", "after"))
                print(suite.row(name, "ckks", report), f"{suite.change(*counts)} |", flush=True)
                reports.append(report)
    suite.print_means(reports)
    return suite.exit_status(reports, len(arguments.names))


if __name__ == "__main__":
    sys.exit(main())
