"""Optimise each program, delete its relinearizations, rescales and bootstraps in turn, and count what `check` catches.

python -m benchmarks.check_mutations tests/cases/*.mlir
"""

import sys
from collections.abc import Collection
from pathlib import Path

from heirlog.analysis.relations import Analysis
from heirlog.driver.pipeline import optimise
from heirlog.ir.core import Module
from heirlog.ir.rewriter import Rewriter
from heirlog.ir.syntax.reader import parse
from heirlog.support.options import Options
from heirlog.validate.checks import check

MANAGEMENT = ("mgmt.relinearize", "mgmt.modreduce", "mgmt.bootstrap")


def deletions_caught(placed: Module, options: Options, names: Collection[str] = ("mgmt.relinearize",)) -> list[bool]:
    """For each op of these names, whether its deletion is an error. A stale dimension alone does not count."""
    caught = []
    for index in (index for index, op in enumerate(placed.walk()) if op.name in names):
        mutant = placed.clone()
        op = list(mutant.walk())[index]
        rewriter = Rewriter(mutant)
        rewriter.replace(op, [], op.operands)
        rewriter.commit()
        findings = check(Analysis(mutant, options), options, prove=False).diagnostics
        caught.append(any(found.severity == "error" and found.code != "degree_annotation" for found in findings))
    return caught


def main() -> int:
    failures = 0
    for target in ("heir", "seal"):
        options = Options(target=target, engine="clingo", check=False)
        caught, held = [], 0
        for path in map(Path, sys.argv[1:]):
            placed = optimise(parse(path.read_text(), path.name), options).module
            verdict, results = check(Analysis(placed, options), options), deletions_caught(placed, options, MANAGEMENT)
            if verdict.status != "holds" or not all(results):
                failures += 1
                print(f"{path.name}: {results.count(False)} deletions missed; {verdict}")
            caught += results
            held += verdict.status == "holds"
        print(f"{target}: {held} of {len(sys.argv) - 1} outputs hold; {sum(caught)} of {len(caught)} deletions caught")
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
