"""Runs `check --against` on each program's optimised form, and on copies with one sign or one shift altered.

python -m benchmarks.equivalence tests/cases/*.mlir ../shared/corpus/*.mlir
"""

import argparse
import time
from collections import Counter
from itertools import islice
from pathlib import Path

from benchmarks.mutants import changes_a_result, mutants
from heirlog.driver.pipeline import optimise
from heirlog.ir.core import Module
from heirlog.ir.syntax.reader import parse
from heirlog.support.errors import HeirlogError
from heirlog.support.options import Options
from heirlog.validate.equivalence import check_against


def mutate(module: Module, original: Module, most: int, seconds: float) -> Counter[str]:
    """The verdicts on up to `most` mutants of each kind. One that is not refuted should be dead."""
    verdicts: Counter[str] = Counter()
    for kind in ("sign", "shift"):
        for mutant in islice(mutants(module, kind), most):
            status: str = check_against(mutant, original, Options(time_limit=seconds)).status
            if status != "violated":
                status += ", though a run differs" if changes_a_result(mutant, module) else ", and runs agree"
            verdicts[f"{kind}: {status}"] += 1
    return verdicts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("--passes", help="a list of passes, in place of the default pipeline")
    parser.add_argument("--mutants", type=int, default=3, help="the most mutants of each kind and program")
    parser.add_argument("--time-limit", type=float, default=60, help="seconds for each mutant")
    arguments = parser.parse_args()
    options = Options(passes=arguments.passes and tuple(arguments.passes.split(",")))
    accepted: Counter[str] = Counter()
    planted: Counter[str] = Counter()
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
        planted += verdicts
        print(f"{seconds:5.2f} s  {verdict.summary}  mutants: {dict(verdicts)}", flush=True)
    print(
        f"optimised programs: {dict(accepted)}; checking took {checking / optimising:.2f} times as long as optimising"
    )
    print(f"mutants: {dict(planted)}")


if __name__ == "__main__":
    main()
