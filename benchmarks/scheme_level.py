"""Does `check` hold for HEIR's scheme-level output on each valid corpus file, and fail without a relinearization?

    python -m benchmarks.scheme_level ../shared/corpus [NAME...] [--cache FOLDER] [--time-limit SECONDS]

Each relinearization is removed in turn, in two ways: with the types left to say degree 2, and with the types before it
changed to claim degree 1. The exit status is 1 if a removal is missed.
"""

import argparse
import csv
import shlex
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from heirlog.analysis.relations import Analysis
from heirlog.heir.passes import resumed
from heirlog.heir.tools import Heir, StageFailure
from heirlog.ir.core import Module
from heirlog.ir.syntax.reader import parse
from heirlog.support.options import Options
from heirlog.validate.checks import check
from heirlog.validate.checks.scheme import check_scheme


def removals_caught(module: Module, options: Options) -> Iterator[bool]:
    """Two answers for each relinearization. The module is as it was after each."""
    ops = list(module.walk())
    for op in [op for op in ops if op.name.endswith(".relinearize")]:
        block, product, linear = op.block, op.operands[0], op.results[0]
        users = {user: user.operands for user in ops if linear in user.operands}
        earlier, honest = block.ops, product.type
        block.ops = [other for other in earlier if other is not op]
        for user, operands in users.items():
            user.operands = [product if value is linear else value for value in operands]
        for type in (honest, linear.type):
            product.type = type
            verdict = check_scheme(module, options)
            yield verdict is not None and verdict.status == "violated"
        block.ops, product.type = earlier, honest
        for user, operands in users.items():
            user.operands = operands


def lowered(path: Path, flags: list[str], time_limit: float) -> str:
    with tempfile.TemporaryDirectory() as folder:
        heir = Heir(Path(folder), time_limit)
        rest = resumed(heir.pipeline(flags))
        return heir.run("lower", [rest.flag, "--mlir-print-op-generic"], path.resolve(), "scheme.mlir").read_text()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("corpus", type=Path, help="a folder of managed programs, with an index.tsv")
    parser.add_argument("names", nargs="*", help="only files whose names start like this")
    parser.add_argument("--cache", type=Path, help="a folder in which to keep what heir-opt prints")
    parser.add_argument("--time-limit", type=float, default=60, help="seconds for each run of heir-opt")
    arguments, options = parser.parse_args(), Options(engine="clingo")
    with (arguments.corpus / "index.tsv").open() as index:
        rows = [row for row in csv.DictReader(index, delimiter="\t") if row["valid_as_given"] == "yes"]
    totals: Counter[str] = Counter()
    caught: list[bool] = []
    for row in (row for row in rows if row["file"].startswith(tuple(arguments.names) or "")):
        name, kept = row["file"], arguments.cache and arguments.cache / row["file"]
        try:
            if kept and kept.exists():
                text = kept.read_text()
            else:
                text = lowered(arguments.corpus / name, shlex.split(row["heir_flags"]), arguments.time_limit)
        except StageFailure as failure:
            totals["not lowered"] += 1
            print(f"{name}: {failure.cause}")
            continue
        if kept:
            kept.parent.mkdir(parents=True, exist_ok=True)
            kept.write_text(text)
        module = parse(text, name)
        verdict = check(Analysis(module, options), options)
        totals[verdict.status] += 1
        results = list(removals_caught(module, options)) if verdict.status == "holds" else []
        caught += results
        if verdict.status != "holds" or not all(results):
            print(
                f"{name}: {verdict.summary}; {results.count(False)} removals missed", *verdict.diagnostics[:1], sep="\n"
            )
    print(", ".join(f"{status}: {count}" for status, count in totals.items()))
    print(f"{sum(caught)} of {len(caught)} removals caught, of {len(caught) // 2} relinearizations")
    return int(not all(caught))


if __name__ == "__main__":
    sys.exit(main())
