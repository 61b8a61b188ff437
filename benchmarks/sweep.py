"""Is the Go right? Random source programs go through `compile` and through HEIR alone, and run on Lattigo.

    python -m benchmarks.sweep [--programs 1000] [--first-seed 0] [--jobs 2] [--no-heir] [--maps]
    python -m benchmarks.sweep --show SEED [--maps]

Our code runs twice: on random inputs, and on inputs at the ends of their range. Every fourth program is compiled for
inputs from -2 to 2, and with --maps every fifth for at most three rotation keys.
The exit status is 1 if any code of ours is wrong, panics or does not build.
"""

import argparse
import re
import sys
from collections import Counter
from collections.abc import Iterable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from typing import NamedTuple

import numpy as np

from benchmarks.maps import map_program
from benchmarks.sources import SCHEMES, SourceProgram, source_program
from heirlog.driver.comparison import Side, Trial, expected_of, prepare
from heirlog.driver.compiler import Compiler, compiling
from heirlog.driver.conditions import Conditions
from heirlog.driver.job import Job
from heirlog.driver.lattigo.execution import measure
from heirlog.driver.lowering import Lowered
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


def _finding(seed: int, sides: list[Side], at_ends: Side) -> Finding:
    ours = sides[0] if sides[0].status != "right" else at_ends
    trace = ours.lowered and ours.lowered.trace
    budgets = [side.measurement.noise_budget for side in (sides[0], at_ends) if side.measurement]
    measured = min((budget for budget in budgets if budget is not None), default=None)
    spare = measured - trace.bits_left if trace and trace.bits_left is not None and measured is not None else None
    remarks = [] if trace else ["not traced"]
    remarks += [line for line in ours.lowered.summary if "levels are HEIR's" in line] if ours.lowered else []
    outcomes = [(ours.status, ours.cause or "; ".join(remarks)), *((side.status, side.cause) for side in sides[1:])]
    return Finding(seed, outcomes, spare)


def _options(seed: int, program: SourceProgram, maps: bool) -> Options:
    input_range, keys = (-2.0, 2.0) if seed % 4 == 3 else None, 3 if maps and seed % 5 == 4 else None
    return Options(
        scheme=program.scheme, target=program.target, engine="clingo", input_range=input_range, max_rotation_keys=keys
    )


def _at_ends(compiler: Compiler, trial: Trial, seed: int) -> Trial:
    """Our code again. Each argument is all high, all low, or a mixture."""
    draw, (low, high) = np.random.default_rng(seed), compiler.stages.options.input_range or (-1, 1)
    ours = trial.compiled[0]
    assert isinstance(ours, Lowered)
    ends = [
        np.where(draw.random(np.shape(given)) < draw.choice((0, 0.5, 1, 1)), high, low).astype(int).tolist()
        for given in trial.reference.arguments
    ]
    return Trial([ours], expected_of(compiler, ours, Conditions(arguments=ends)))


def sweep(seeds: Iterable[int], with_heir: bool = True, maps: bool = False) -> list[Finding]:
    """All these programs share one build."""
    trials: dict[int, tuple[Trial, Trial]] = {}
    findings, limit = [], _SECONDS_FOR_HEIR if with_heir else 60
    for seed in seeds:
        program = map_program(seed) if maps else source_program(seed)
        job = Job(scheme=program.scheme, backend="lattigo", heir_options=program.heir_options)
        source, options = Source(f"{seed}.mlir", program.text), _options(seed, program, maps)
        try:
            with compiling(source, job, options, stage_time_limit=limit) as compiler:
                trial = prepare(compiler, Conditions(seed=seed), _SECONDS_FOR_HEIR if with_heir else None)
                trials[seed] = trial, _at_ends(compiler, trial, seed)
        except HeirlogError as fault:
            findings.append(Finding(seed, [("does not compile", fault.diagnostic.message)]))
    measured = iter(measure([trial.invocations for pair in trials.values() for trial in pair]))
    for seed, pair in trials.items():
        sides, (at_ends,) = (trial.judge(next(measured), Conditions()) for trial in pair)
        findings.append(_finding(seed, sides, at_ends))
    return sorted(findings)


def _kind(cause: str) -> str:
    """A cause without its numbers and places."""
    return re.sub(r"\S+\.(mlir|go)[:\d]*|-?\d[\d.e+-]*", "_", " ".join(cause.split()))[:260]


def print_totals(findings: list[Finding]) -> None:
    for column, name in enumerate(("heirlog", "HEIR alone")):
        outcomes = {finding.seed: finding.outcomes[column] for finding in findings if finding.outcomes[column:]}
        print(f"\n{name}, {len(outcomes)} programs\n{'':<18}" + "".join(f"{scheme:>6}" for scheme in SCHEMES))
        totals = Counter((status, SCHEMES[seed % 3]) for seed, (status, _) in outcomes.items())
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
    parser.add_argument("--maps", action="store_true", help="put linear maps and chains of products into the programs")
    parser.add_argument("--show", type=int, metavar="SEED", help="print one program")
    arguments = parser.parse_args()
    if arguments.show is not None:
        program = (map_program if arguments.maps else source_program)(arguments.show)
        options = _options(arguments.show, program, arguments.maps)
        flags = f"--scheme {program.scheme} --target {program.target} --heir-options '{program.heir_options}'"
        flags += " --input-range -2 2" * bool(options.input_range)
        print("//", flags + " --max-rotation-keys 3" * bool(options.max_rotation_keys))
        print(program.text, end="")
        return 0
    seeds = range(arguments.first_seed, arguments.first_seed + arguments.programs)
    batches = [seeds[start : start + _PROGRAMS_PER_BUILD] for start in range(0, len(seeds), _PROGRAMS_PER_BUILD)]
    findings: list[Finding] = []
    with ProcessPoolExecutor(arguments.jobs) as pool:
        for batch in pool.map(partial(sweep, with_heir=not arguments.no_heir, maps=arguments.maps), batches):
            findings += batch
            faults = [f"{each.seed} {each.outcomes[0][0]}" for each in batch if each.outcomes[0][0] != "right"]
            print(f"{len(findings)} of {len(seeds)}", *faults, sep="; ", file=sys.stderr)
    print_totals(findings)
    return int(any(finding.outcomes[0][0] not in ("right", "does not compile") for finding in findings))


if __name__ == "__main__":
    sys.exit(main())
