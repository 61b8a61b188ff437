"""Is `--precision` kept? Random CKKS programs with functions are compiled, run on Lattigo and held to NumPy's results.

    python -m benchmarks.precision [--programs 300] [--first-seed 0] [--jobs 2]
    python -m benchmarks.precision --show SEED

Half are compiled with 300 samples and get 12 other inputs like those. The others are compiled for a range, and half of
their 12 inputs lie at its ends. An input is left out if it comes nearer to a tie than the gap that `compile` stated.
From ring size 32768 on, where an evaluation takes seconds or minutes, only the first 6, 2 or 1 are run.
Programs that bootstrap or have over 3 GB of keys run last, one at a time.
The exit status is 1 after a miss or a traceback.
"""

import argparse
import sys
import traceback
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from typing import NamedTuple

import numpy as np

from benchmarks.functions import FunctionProgram, function_program
from heirlog.backends.lattigo.emitted import Go
from heirlog.backends.lattigo.toolchain import find_go
from heirlog.driver.compiler import compiling
from heirlog.driver.conditions import Conditions
from heirlog.driver.encrypted import Encrypted
from heirlog.heir.job import Job
from heirlog.ir.core import Source
from heirlog.support.errors import HeirlogError
from heirlog.support.options import Options

KEPT, MISSED, REFUSED, UNTRIED, TRACEBACK = "kept", "missed", "refused", "gave no result", "traceback"
_DEFERRED, _MOST_KEY_BYTES_BESIDE_ANOTHER = "waits to run alone", 3e9
_INPUTS_IN_LARGE_RINGS = {32768: 6, 65536: 2, 131072: 1}


class Finding(NamedTuple):
    """`share` is the largest error over the precision. The code gave `results`, and `declined` other inputs."""

    seed: int
    status: str
    cause: str = ""
    share: float = 0
    results: int = 0
    declined: int = 0


def _held_to_numpy(seed: int, program: FunctionProgram, model: Encrypted) -> Finding:
    gap = max((fit.get("gap", 0) for fit in model.report["validation"]["fits"]), default=0)
    errors, causes = [], []
    most = _INPUTS_IN_LARGE_RINGS.get(model.report["parameters"]["ring_size"])
    for at in np.flatnonzero(program.ties >= gap)[:most]:
        try:
            found = model(*(column[at] for column in program.arguments))
            errors.append(np.abs(found - program.results[at]).max())
        except HeirlogError as refusal:
            causes.append(refusal.diagnostic.message)
    share = float(np.max(errors, initial=0)) / program.precision
    # Only samples let the code refuse an input of the kind that it was compiled for.
    kept = share <= 1 and not (causes and program.samples is None)
    status = (KEPT if errors else UNTRIED) if kept else MISSED
    return Finding(seed, status, causes[0] if causes else "", share, len(errors), len(causes))


def examine(seed: int, alone: bool = False) -> Finding:
    program = function_program(seed)
    options = Options(scheme="ckks", engine="clingo", input_range=program.input_range)
    try:
        with compiling(
            Source(f"{seed}.mlir", program.text), Job(scheme="ckks", backend="lattigo"), options
        ) as compiler:
            try:
                go = compiler.compile(Conditions(samples=program.samples, precision=program.precision)).emitted
            except HeirlogError as refusal:
                return Finding(seed, REFUSED, refusal.diagnostic.message)
            assert isinstance(go, Go)
            if not alone and (go.bootstraps or sum(go.key_bytes.values()) > _MOST_KEY_BYTES_BESIDE_ANOTHER):
                return Finding(seed, _DEFERRED)
            with Encrypted(compiler, threads=1) as model:
                return _held_to_numpy(seed, program, model)
    except Exception:
        return Finding(seed, TRACEBACK, traceback.format_exc())


def _logged(finding: Finding) -> Finding:
    share = f" at {finding.share:.2f} of the precision" * bool(finding.results)
    print(f"{finding.seed} {finding.status}{share}", finding.cause, file=sys.stderr, flush=True)
    return finding


def print_totals(findings: list[Finding]) -> None:
    print("| Precision | Kept | Missed | Refused | Largest error, over the precision |\n|---|---:|---:|---:|---:|")
    precisions = {each.seed: function_program(each.seed).precision for each in findings}
    for precision in sorted(set(precisions.values()), reverse=True):
        row = [each for each in findings if precisions[each.seed] == precision]
        counts, share = Counter(each.status for each in row), max(each.share for each in row)
        print(f"| {precision:.0e} | {counts[KEPT]} | {counts[MISSED]} | {counts[REFUSED]} | {share:.2f} |")
    results, declined = (sum(column) for column in zip(*(each[-2:] for each in findings), strict=True))
    print(f"\n{results} results were decrypted, and the code refused {declined} inputs or results")
    for status in (UNTRIED, MISSED, TRACEBACK):
        print(f"{status}:", ", ".join(str(each.seed) for each in findings if each.status == status) or "none")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--programs", type=int, default=300)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--jobs", type=int, default=2)
    parser.add_argument("--show", type=int, metavar="SEED", help="print one program")
    arguments = parser.parse_args()
    if arguments.show is not None:
        program = function_program(arguments.show)
        inputs = "--input-range {:g} {:g}".format(*program.input_range) if program.input_range else "and samples"
        print(f"// --precision {program.precision:g} {inputs}\n{program.text}", end="")
        return 0
    find_go()
    seeds = range(arguments.first_seed, arguments.first_seed + arguments.programs)
    with ProcessPoolExecutor(arguments.jobs) as pool:
        findings = list(map(_logged, pool.map(examine, seeds)))
    findings = [_logged(examine(each.seed, True)) if each.status == _DEFERRED else each for each in findings]
    print_totals(findings)
    return int(any(each.status in (MISSED, TRACEBACK) for each in findings))


if __name__ == "__main__":
    try:
        sys.exit(main())
    except HeirlogError as fault:
        sys.exit(str(fault))
