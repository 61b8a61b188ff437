"""Times programs on SEAL before and after `opt`, and prints each ratio beside its estimate as a Markdown table.

    python -m benchmarks.seal_speedup [--corpus FOLDER] [--rounds N] [NAME...]

Both versions get the same parameters, keys and inputs. Their ops run interleaved, timed in process CPU time.
"""

import argparse
import sys
from dataclasses import replace
from pathlib import Path
from statistics import median

import numpy as np

from heirlog.backends.seal import decrypted, plan
from heirlog.backends.seal.backend import Backend, Execution, rotations
from heirlog.backends.seal.circuit import EncryptedCircuit
from heirlog.backends.seal.parameters import chain_for
from heirlog.driver.pipeline import optimise
from heirlog.ir.syntax.reader import parse
from heirlog.support.limits import MAX_STEPS
from heirlog.support.options import Options

ROOT = Path(__file__).resolve().parent.parent
CASES = {"relin_loop_dot_from_zero": "bgv", "relin_baby_giant": "bgv", "relin_rescaled_squares": "ckks"}
CORPUS = (
    "matvec_512x784_nokernel.ckks",
    "mnist_nokernel.ckks",
    "conv_pool_fusion_nokernel.ckks",
    "batch_matmul.ckks",
    "bicyclic_matmul.ckks",
    "bicyclic_matmul_chain.ckks",
    "roberts_cross_16x16.bgv.unrolled",
    "sigmoid_nokernel.ckks",
    "mult_indep_8.bgv",
)
HEADINGS = (
    *("Program", "Ring size", "Relinearizations", "Modreduces", "Input, ms", "Output, ms"),
    *("Measured", "Estimated", "With encoding", "Error"),
)


def race(backend: Backend, circuits: list[EncryptedCircuit]) -> list[Execution]:
    """Run the circuits side by side, so that a busy machine slows them alike."""
    executions = [Execution() for _ in circuits]
    runs = [backend.execute(circuit, execution) for circuit, execution in zip(circuits, executions, strict=True)]
    turns = [(n / len(circuit.gates), side) for side, circuit in enumerate(circuits) for n in range(len(circuit.gates))]
    for _, side in sorted(turns):
        next(runs[side])
    return executions


def row(path: Path, scheme: str | None, rounds: int) -> list[str]:
    options = Options(scheme=scheme)
    given = parse(path.read_text(), path.name)
    # A case with no levels gets them first, so that both sides have the same ones.
    given = optimise(given, replace(options, passes=("manage",))).module
    result = optimise(given, options)
    first = plan(given, None, (), 0, options, MAX_STEPS)
    traces = [first.trace, plan(result.module, None, first.arguments, 0, options, MAX_STEPS).trace]
    circuits = [trace.circuit for trace in traces]
    chain = chain_for(circuits, options, annotated=True)
    backend = Backend(chain, rotations(circuits))
    races = [race(backend, circuits) for _ in range(rounds)]
    error = 0.0
    for trace, execution in zip(traces, races[0], strict=True):
        for output, expected in zip(trace.results, traces[0].results, strict=True):
            difference = np.abs(decrypted(output, backend, execution) - expected.numbers).max()
            error = max(error, difference / np.abs(expected.numbers).max(initial=1))
    if error > (1e-3 if chain.scheme == "ckks" else 0):
        raise SystemExit(f"{path.name}: the decrypted results are off by {error:g}")
    seconds = np.array([[side.evaluation_seconds for side in sides] for sides in races])
    with_encoding = seconds + [[side.seconds["encode"] for side in sides] for sides in races]
    return [
        f"`{path.stem}`",
        str(chain.ring_size),
        *(" → ".join(str(side.calls[role]) for side in races[0]) for role in ("relinearize", "modreduce")),
        *(f"{1000 * median(side):.0f}" for side in seconds.T),
        f"{median(seconds[:, 0] / seconds[:, 1]):.2f}",
        f"{result.report['estimate']['speedup']:.2f}",
        f"{median(with_encoding[:, 0] / with_encoding[:, 1]):.2f}",
        f"{error:.0e}" if error else "0",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", help="run only the programs whose names hold one of these")
    parser.add_argument("--corpus", type=Path, default=ROOT.parent / "shared" / "corpus")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    programs: dict[Path, str | None] = {ROOT / "tests" / "cases" / f"{name}.mlir": CASES[name] for name in CASES}
    if arguments.corpus.is_dir():
        programs |= {arguments.corpus / f"{name}.mlir": None for name in CORPUS}
    else:
        print(f"{arguments.corpus} is absent, so only the cases run", file=sys.stderr)
    print(f"| {' | '.join(HEADINGS)} |\n|---{'|---:' * (len(HEADINGS) - 1)}|")
    for path, scheme in programs.items():
        if any(name in path.name for name in arguments.names or [""]):
            print(f"| {' | '.join(row(path, scheme, arguments.rounds))} |", flush=True)


if __name__ == "__main__":
    main()
