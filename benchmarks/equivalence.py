"""Runs `check --against` on each program's optimised form, and on copies with one addition made a subtraction.

python -m benchmarks.equivalence tests/cases/*.mlir ../shared/corpus/*.mlir
"""

import argparse
import random
import time
from collections import Counter
from pathlib import Path

import numpy as np

from heirlog.analysis.relations import Analysis
from heirlog.driver.pipeline import optimise
from heirlog.ir.core import Module
from heirlog.ir.syntax.reader import parse
from heirlog.run import interpreter
from heirlog.support.errors import HeirlogError
from heirlog.support.options import Options
from heirlog.validate.equivalence import check_against


def changes_a_result(mutant: Module, original: Module) -> bool:
    old = interpreter.run(original)
    try:
        new = interpreter.run(mutant, max_steps=2 * old.op_counts.total() + 1000)
    except HeirlogError:
        return True
    return not all(map(np.array_equal, new.results, old.results))


def mutate(module: Module, original: Module, most: int, seconds: float) -> Counter[str]:
    """The verdicts on up to `most` ciphertext additions. One that is not refuted should be dead."""
    ciphertext = Analysis(module, Options()).members("ciphertext_op")
    additions = [op for op in module.walk() if op in ciphertext and op.name in ("arith.addi", "arith.addf")]
    verdicts: Counter[str] = Counter()
    for op in random.Random(0).sample(additions, min(most, len(additions))):
        name, op.name = op.name, op.name.replace("add", "sub")
        status: str = check_against(module, original, Options(time_limit=seconds)).status
        if status != "violated":
            status += ", though a run differs" if changes_a_result(module, original) else ", and runs agree"
        verdicts[status] += 1
        op.name = name
    return verdicts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("--passes", help="a list of passes, in place of the default pipeline")
    parser.add_argument("--mutants", type=int, default=3, help="the most mutants of each program")
    parser.add_argument("--time-limit", type=float, default=60, help="seconds for each mutant")
    arguments = parser.parse_args()
    options = Options(passes=arguments.passes and tuple(arguments.passes.split(",")))
    accepted: Counter[str] = Counter()
    mutants: Counter[str] = Counter()
    optimising = checking = 0.0
    for path in arguments.files:
        original = parse(path.read_text(), path.name)
        start = time.perf_counter()
        try:
            module = optimise(original.clone(), options).module
        except HeirlogError as error:
            print(f"{path.name}: not optimised: {error.diagnostic.message}")
            continue
        middle = time.perf_counter()
        verdict = check_against(module, original, options)
        seconds = time.perf_counter() - middle
        optimising, checking = optimising + middle - start, checking + seconds
        verdicts = mutate(module, original, arguments.mutants, arguments.time_limit) if arguments.mutants else Counter()
        accepted[verdict.status] += 1
        mutants += verdicts
        print(f"{seconds:5.2f} s  {verdict.summary}  mutants: {dict(verdicts)}", flush=True)
    print(
        f"optimised programs: {dict(accepted)}; checking took {checking / optimising:.2f} times as long as optimising"
    )
    print(f"mutants: {dict(mutants)}")


if __name__ == "__main__":
    main()
