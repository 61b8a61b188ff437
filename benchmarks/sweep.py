"""Is the code right? Random source programs go through `compile` and through HEIR alone, and run encrypted.

    python -m benchmarks.sweep [--programs 1000] [--first-seed 0] [--jobs 2] [--backend openfhe] [--no-heir] [--maps]
    python -m benchmarks.sweep --tensors [--programs 1000] [--first-seed 0] [--jobs 2] [--backend openfhe] [--heir]
    python -m benchmarks.sweep --show SEED [--maps | --tensors]

Our code runs twice: on random inputs, and on inputs at the ends of their range. Every fourth program is compiled for
inputs from -2 to 2, and with --maps every fifth for at most three rotation keys. With --tensors, each program has its
own range, and NumPy's results to meet: integers exactly, and floats to 1e-3 of the largest element, or of 1.
The exit status is 1 if any code of ours is wrong, panics or does not build, or if heirlog ends in a traceback.
"""

import argparse
import json
import re
import sys
import traceback
from collections import Counter
from collections.abc import Iterable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from benchmarks.maps import map_program
from benchmarks.sources import SCHEMES, SourceProgram, source_program
from benchmarks.tensors import TensorProgram, tensor_program
from heirlog.backends.lattigo.toolchain import find_go
from heirlog.backends.openfhe.toolchain import find_toolchain
from heirlog.driver.comparison import Side, Trial, expected_of, measure, prepare
from heirlog.driver.compiler import Compiler, compiling
from heirlog.driver.conditions import Conditions
from heirlog.driver.lowering import Lowered
from heirlog.heir.job import BACKENDS, Job
from heirlog.heir.tools import find_tool
from heirlog.ir.core import Source
from heirlog.support.errors import HeirlogError
from heirlog.support.options import Options

_PROGRAMS_PER_BUILD = 25
_SECONDS_FOR_HEIR = 6
_PROGRAMS = {"plain": source_program, "maps": map_program, "tensors": tensor_program}
_CONDITIONS = Conditions(tolerance=1e-3)
FAILURES = ("wrong", "panics", "does not build", "traceback")
REFUSED = "does not compile"


class Finding(NamedTuple):
    """The status and cause of our code, then of HEIR's. `spare_bits` is the noise budget beyond what we promised."""

    seed: int
    outcomes: list[tuple[str, str]]
    spare_bits: float | None = None

    @property
    def status(self) -> str:
        return self.outcomes[0][0]


def _finding(seed: int, sides: list[Side], at_ends: Side) -> Finding:
    ours = sides[0] if sides[0].status != "right" else at_ends
    trace = ours.lowered and ours.lowered.trace
    budgets = [side.measurement.noise_budget for side in (sides[0], at_ends) if side.measurement]
    measured = min((budget for budget in budgets if budget is not None), default=None)
    spare = measured - trace.bits_left if trace and trace.bits_left is not None and measured is not None else None
    remarks = [] if trace or (ours.lowered and ours.lowered.cpp) else ["not traced"]
    remarks += [line for line in ours.lowered.summary if "levels are HEIR's" in line] if ours.lowered else []
    outcomes = [(ours.status, ours.cause or "; ".join(remarks)), *((side.status, side.cause) for side in sides[1:])]
    return Finding(seed, outcomes, spare)


def _options(seed: int, program: SourceProgram, kind: str, backend: str) -> Options:
    input_range, keys = (-2.0, 2.0) if seed % 4 == 3 else None, 3 if kind == "maps" and seed % 5 == 4 else None
    if isinstance(program, TensorProgram):
        input_range = program.input_range
    target = "heir" if program.target == "heir" else backend
    return Options(
        scheme=program.scheme, target=target, engine="clingo", input_range=input_range, max_rotation_keys=keys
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


def _trials(compiler: Compiler, program: SourceProgram, seed: int, patience: float | None) -> list[Trial]:
    """On a random input, and then our code alone at the ends of the range."""
    if not isinstance(program, TensorProgram):
        trial = prepare(compiler, Conditions(seed=seed), patience)
        return [trial, _at_ends(compiler, trial, seed)]
    trial = prepare(compiler, Conditions(arguments=program.samples[0].arguments), patience)
    inside, ends = (replace(trial.reference, **sample._asdict(), fitted=None) for sample in program.samples)
    return [replace(trial, reference=inside), replace(trial, compiled=trial.compiled[:1], reference=ends)]


def _run(trials: dict[int, list[Trial]]) -> list[Finding]:
    """All these programs share one build. If one of them takes the whole run down, halving finds it."""
    try:
        measured, findings = iter(measure([trial.invocations for pair in trials.values() for trial in pair])), []
        for seed, pair in trials.items():
            sides, (at_ends,) = (trial.judge(next(measured), _CONDITIONS) for trial in pair)
            findings.append(_finding(seed, sides, at_ends))
        return findings
    except Exception as fault:
        if len(pairs := list(trials.items())) > 1:
            return _run(dict(pairs[::2])) + _run(dict(pairs[1::2]))
        return [_stopped(seed, fault, "panics") for seed in trials]


def _stopped(seed: int, fault: Exception, status: str) -> Finding:
    if isinstance(fault, HeirlogError):
        return Finding(seed, [(status, fault.diagnostic.message)])
    return Finding(seed, [("traceback", "".join(traceback.format_exception(fault)))])


def sweep(
    seeds: Iterable[int],
    kind: str = "plain",
    backend: str = "lattigo",
    with_heir: bool = False,
    stage_time_limit: float = 60,
) -> list[Finding]:
    trials, findings = {}, []
    for seed in seeds:
        program = _PROGRAMS[kind](seed)
        job = Job(scheme=program.scheme, backend=backend, heir_options=program.heir_options)
        source, options = Source(f"{seed}.mlir", program.text), _options(seed, program, kind, backend)
        try:
            with compiling(source, job, options, stage_time_limit=stage_time_limit) as compiler:
                trials[seed] = _trials(compiler, program, seed, _SECONDS_FOR_HEIR if with_heir else None)
        except Exception as fault:
            findings.append(_stopped(seed, fault, REFUSED))
    return sorted(findings + (_run(trials) if trials else []))


def _kind(status: str, cause: str) -> str:
    """A cause without its numbers, names, types and places. Of a traceback, the end, and else the first two lines."""
    lines = cause.splitlines()
    cause = " ".join(" ".join(lines[-1:] if status == "traceback" else lines[:2]).split())
    return re.sub(r"\S+\.(mlir|go)[:\d]*|tensor<.*?>|%\w+|[^ -~]+|\[[-\d][^a-z]*\]|-?\b\d[\d.e+-]*", "_", cause)[:200]


def _listed(seeds: Iterable[int]) -> str:
    return ", ".join(map(str, seeds))


def print_totals(findings: list[Finding]) -> None:
    for column, name in enumerate(("heirlog", "HEIR alone")):
        outcomes = {finding.seed: finding.outcomes[column] for finding in findings if finding.outcomes[column:]}
        if not outcomes:
            continue
        print(f"\n{name}, {len(outcomes)} programs\n{'':<18}" + "".join(f"{scheme:>6}" for scheme in SCHEMES))
        totals = Counter((status, SCHEMES[seed % 3]) for seed, (status, _) in outcomes.items())
        for status in ("right", *FAILURES, REFUSED):
            print(f"{status:<18}" + "".join(f"{totals[status, scheme]:>6}" for scheme in SCHEMES))
        kinds = {seed: (status, _kind(status, cause)) for seed, (status, cause) in outcomes.items() if cause}
        for (status, kind), count in Counter(kinds.values()).most_common():
            seeds = [seed for seed in kinds if kinds[seed] == (status, kind)]
            print(f"{count:>5} {status}: {kind}\n      seeds {_listed(seeds if status in FAILURES else seeds[:12])}")
            if status == "traceback":
                print(outcomes[seeds[0]][1])
    if spare := [finding.spare_bits for finding in findings if finding.spare_bits is not None]:
        print(f"\nnoise budget measured beyond the bound, in {len(spare)} programs: {min(spare):.1f} bits or more")


def show(seed: int, kind: str, backend: str) -> None:
    """The program, under comments with its flags and, where it has them, its arguments and results."""
    program = _PROGRAMS[kind](seed)
    options = _options(seed, program, kind, backend)
    flags = f"--scheme {program.scheme} --backend {backend} --target {options.target}"
    flags += f" --heir-options {program.heir_options!r}" * bool(program.heir_options)
    flags += " --input-range {:g} {:g}".format(*options.input_range) if options.input_range else ""
    print("//", flags + " --max-rotation-keys 3" * bool(options.max_rotation_keys))
    if isinstance(program, TensorProgram):
        for name, (arguments, results) in zip(("A random input", "At the ends"), program.samples, strict=True):
            print(f"// {name}:", *(f"--arg='{json.dumps(argument.tolist())}'" for argument in arguments))
            print("// Right results:", json.dumps([result.tolist() for result in results]))
        for cast in program.impossible:
            print("// No scheme can do", cast)
    print(program.text, end="")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--programs", type=int, default=1000)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--jobs", type=int, default=2)
    parser.add_argument("--backend", choices=BACKENDS, default="lattigo")
    parser.add_argument("--heir", action=argparse.BooleanOptionalAction, help="HEIR alone too; off with --tensors")
    parser.add_argument("--stage-time-limit", type=float, metavar="SECONDS", help="a stage that takes longer refuses")
    kinds = parser.add_mutually_exclusive_group()
    for kind, help in (("maps", "linear maps and chains of products"), ("tensors", "all that users may write")):
        kinds.add_argument(f"--{kind}", action="store_const", const=kind, dest="kind", default="plain", help=help)
    parser.add_argument("--show", type=int, metavar="SEED", help="print one program")
    arguments = parser.parse_args()
    if arguments.show is not None:
        show(arguments.show, arguments.kind, arguments.backend)
        return 0
    # A tool that is missing must not pass for a refusal of each program.
    find_tool("heir-opt")
    (find_go if arguments.backend == "lattigo" else find_toolchain)()
    tensors = arguments.kind == "tensors"
    with_heir = not tensors if arguments.heir is None else arguments.heir
    limit = arguments.stage_time_limit or (_SECONDS_FOR_HEIR if with_heir or tensors else 60)
    seeds = range(arguments.first_seed, arguments.first_seed + arguments.programs)
    batches = [seeds[start : start + _PROGRAMS_PER_BUILD] for start in range(0, len(seeds), _PROGRAMS_PER_BUILD)]
    findings: list[Finding] = []
    run = partial(sweep, kind=arguments.kind, backend=arguments.backend, with_heir=with_heir, stage_time_limit=limit)
    with ProcessPoolExecutor(arguments.jobs) as pool:
        for batch in pool.map(run, batches):
            findings += batch
            faults = [f"{each.seed} {each.status}" for each in batch if each.status in FAILURES]
            print(f"{len(findings)} of {len(seeds)}", *faults, sep="; ", file=sys.stderr)
    print_totals(findings)
    if marked := [each for each in findings if tensors and tensor_program(each.seed).impossible]:
        print(f"\nwith a cast that no scheme can do, {len(marked)} programs")
        for status in dict.fromkeys(each.status for each in marked):
            print(f"      {status}: seeds {_listed(each.seed for each in marked if each.status == status)}")
    return int(any(finding.status in FAILURES for finding in findings))


if __name__ == "__main__":
    try:
        sys.exit(main())
    except HeirlogError as fault:
        sys.exit(str(fault))
