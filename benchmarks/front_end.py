"""Validates each of HEIR's Lattigo examples, compiled, against its source; and copies of it with a fault planted.

    python -m benchmarks.front_end ../shared/suite.tsv HEIR_CHECKOUT [NAME...]

A fault is a shift raised by one, or a constant doubled in the function or in a packing helper. One that changes no
result is passed over. The exit status is 1 if a program differs from its source, or if a fault is not caught.
"""

import argparse
import csv
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

from benchmarks.mutants import mutants
from heirlog.ir.core import Module
from heirlog.ir.symbols import entry_function
from heirlog.ir.syntax.reader import parse
from heirlog.running import interpreter
from heirlog.running.interpreter.arguments import complete_arguments, default_shape, float_domain
from heirlog.support.errors import HeirlogError
from heirlog.support.options import Options
from heirlog.validate.equivalence import check_against

FAULTS = ("shift", "weight", "packing")


def compiled(source: Path, scheme: str, flags: str) -> Module:
    command = [sys.executable, "-c", "from heirlog.commands import main; main()", "compile", str(source)]
    options = ["--scheme", scheme, "--backend", "lattigo", "--heir-options", flags, "--emit", "managed"]
    done = subprocess.run([*command, *options], capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return parse(done.stdout, "managed.mlir")


def plant(module: Module, source: Module, kind: str) -> str:
    """The outcome for the first fault of this kind that changes a result without stopping the program."""
    function, random = entry_function(source), np.random.default_rng(12345)
    domains = [(float_domain(function, value), default_shape(value.type)) for value in function.regions[0].args]
    given = [random.uniform(*ends, shape) if ends else None for ends, shape in domains]
    arguments = complete_arguments(source, function, given, 12345)
    right = interpreter.run(module, None, arguments).results
    for mutant in mutants(module, kind):
        try:
            results = interpreter.run(mutant, None, arguments).results
        except HeirlogError:
            continue
        if not all(np.allclose(now, before, atol=1e-4) for now, before in zip(results, right, strict=True)):
            return "caught" if check_against(mutant, source, Options()).status == "violated" else "MISSED"
    return ""


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("suite", type=Path, help="a table of name, source, scheme and heir_flags")
    parser.add_argument("heir", type=Path, help="a checkout of google/heir")
    parser.add_argument("names", nargs="*", help="only these programs")
    arguments = parser.parse_args()
    with arguments.suite.open() as table:
        programs = [p for p in csv.DictReader(table, delimiter="\t") if p["name"] in (arguments.names or [p["name"]])]
    print(
        f"| Program | Seconds | {' | '.join(map(str.title, FAULTS))} | Verdict |", "|---|---:|" + "---|" * 4, sep="\n"
    )
    failed = False
    for program in programs:
        path = arguments.heir / program["source"]
        module, source = compiled(path, program["scheme"], program["heir_flags"]), parse(path.read_text(), path.name)
        start = time.process_time()
        verdict = check_against(module, source, Options())
        seconds = time.process_time() - start
        outcomes = [plant(module, source, kind) for kind in FAULTS]
        print(f"| `{program['name']}` | {seconds:.1f} | {' | '.join(outcomes)} | {verdict.summary} |", flush=True)
        validated = verdict.status == "holds" or "but tested" in verdict.summary
        failed |= not validated or set(filter(None, outcomes)) != {"caught"}
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
