"""Is the Go right? Random source programs go through `compile` and through HEIR alone, and run on Lattigo.

    python -m benchmarks.sweep [--programs 1000] [--first-seed 0] [--jobs 2] [--no-heir]
    python -m benchmarks.sweep --show SEED

The exit status is 1 if any code of ours is wrong, panics or does not build.
"""

import argparse
import re
import sys
import tempfile
from collections import Counter
from collections.abc import Iterable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import NamedTuple

from benchmarks.sources import SCHEMES, source_program
from heirlog.driver.comparison import Conditions, Side, Trial, prepare
from heirlog.driver.compiler import Compiler
from heirlog.driver.heir_tools import Heir
from heirlog.driver.job import Job
from heirlog.driver.lattigo.execution import measure
from heirlog.driver.stages import Stages
from heirlog.ir.core import Source
from heirlog.support.errors import HeirlogError
from heirlog.support.options import Options

_PROGRAMS_PER_BUILD = 25
_SECONDS_FOR_HEIR = 6
_STATUSES = ("right", "wrong", "panics", "does not build", "does not compile")


class Finding(NamedTuple):
    """The status and cause of our code, then of HEIR's. `spare_bits` is the noise budget beyond what we promised."""

    seed: int
    outcomes: list[tuple[str, str]]
    spare_bits: float | None = None


def _finding(seed: int, sides: list[Side]) -> Finding:
    ours = sides[0]
    promised = ours.lowered.trace.noise_budget if ours.lowered and ours.lowered.trace else None
    measured = ours.measurement.noise_budget if ours.measurement else None
    spare = None if promised is None or measured is None else measured - promised
    remarks = [] if ours.lowered and ours.lowered.trace else ["not traced"]
    remarks += [line for line in ours.lowered.summary if "levels are HEIR's" in line] if ours.lowered else []
    outcomes = [(ours.status, ours.cause or "; ".join(remarks)), *((side.status, side.cause) for side in sides[1:])]
    return Finding(seed, outcomes, spare)


def sweep(seeds: Iterable[int], with_heir: bool = True) -> list[Finding]:
    """All these programs share one build."""
    trials: dict[int, Trial] = {}
    findings, limit = [], _SECONDS_FOR_HEIR if with_heir else 60
    for seed in seeds:
        program = source_program(seed)
        job = Job(scheme=program.scheme, backend="lattigo", heir_options=program.heir_options)
        options = Options(scheme=program.scheme, target=program.target, engine="clingo")
        with tempfile.TemporaryDirectory() as folder:
            compiler = Compiler(Stages(Source(f"{seed}.mlir", program.text), Heir(Path(folder), limit), job, options))
            try:
                trials[seed] = prepare(compiler, Conditions(seed=seed), _SECONDS_FOR_HEIR if with_heir else None)
            except HeirlogError as fault:
                findings.append(Finding(seed, [("does not compile", fault.diagnostic.message)]))
    measured = measure([trial.invocations for trial in trials.values()])
    for (seed, trial), measurements in zip(trials.items(), measured, strict=True):
        findings.append(_finding(seed, trial.judge(measurements, Conditions())))
    return sorted(findings)


def _kind(cause: str) -> str:
    """A cause without its numbers and places."""
    return re.sub(r"\S+\.(mlir|go)[:\d]*|-?\d[\d.e+-]*", "_", " ".join(cause.split()))[:260]


def print_totals(findings: list[Finding]) -> None:
    for column, name in enumerate(("heirlog", "HEIR alone")):
        outcomes = {finding.seed: finding.outcomes[column] for finding in findings if finding.outcomes[column:]}
        print(f"\n{name}, {len(outcomes)} programs\n{'':<18}" + "".join(f"{scheme:>6}" for scheme in SCHEMES))
        totals = Counter((status, source_program(seed).scheme) for seed, (status, _) in outcomes.items())
        for status in _STATUSES:
            print(f"{status:<18}" + "".join(f"{totals[status, scheme]:>6}" for scheme in SCHEMES))
        for (status, kind), count in Counter(
            (s, _kind(cause)) for s, cause in outcomes.values() if cause
        ).most_common():
            seeds = [seed for seed, (s, cause) in outcomes.items() if (s, _kind(cause)) == (status, kind)]
            print(f"{count:>5} {status}: {kind}\n      seeds {', '.join(map(str, seeds[:12]))}")
    if spare := [finding.spare_bits for finding in findings if finding.spare_bits is not None]:
        print(f"\nnoise budget measured beyond the bound, in {len(spare)} programs: {min(spare):.1f} bits or more")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--programs", type=int, default=1000)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--jobs", type=int, default=2)
    parser.add_argument("--no-heir", action="store_true", help="leave out HEIR alone")
    parser.add_argument("--show", type=int, metavar="SEED", help="print one program")
    arguments = parser.parse_args()
    if arguments.show is not None:
        program = source_program(arguments.show)
        print(f"// --scheme {program.scheme} --target {program.target} --heir-options '{program.heir_options}'")
        print(program.text, end="")
        return 0
    seeds = range(arguments.first_seed, arguments.first_seed + arguments.programs)
    batches = [seeds[start : start + _PROGRAMS_PER_BUILD] for start in range(0, len(seeds), _PROGRAMS_PER_BUILD)]
    findings: list[Finding] = []
    with ProcessPoolExecutor(arguments.jobs) as pool:
        for batch in pool.map(partial(sweep, with_heir=not arguments.no_heir), batches):
            findings += batch
            faults = [f"{each.seed} {each.outcomes[0][0]}" for each in batch if each.outcomes[0][0] != "right"]
            print(f"{len(findings)} of {len(seeds)}", *faults, sep="; ", file=sys.stderr)
    print_totals(findings)
    return int(any(finding.outcomes[0][0] not in ("right", "does not compile") for finding in findings))


if __name__ == "__main__":
    sys.exit(main())
