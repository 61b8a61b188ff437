"""Run each loop pass on the management-stage files of a corpus, and count the results that hold up.

python -m benchmarks.loop_passes ../shared/corpus [NAME...]
"""

import csv
import shlex
import sys
import tempfile
from collections import Counter
from pathlib import Path

from heirlog.analysis.relations import Analysis
from heirlog.heir.passes import resumed
from heirlog.heir.tools import Heir, StageFailure
from heirlog.ir.core import Module
from heirlog.ir.syntax.reader import parse
from heirlog.passes.context import Context
from heirlog.passes.loops import distribute, hoist, peel, unroll, zero_trip
from heirlog.support.options import Options
from heirlog.validate.checks import check
from heirlog.validate.equivalence import check_against

PASSES = {"zero-trip": zero_trip, "hoist": hoist, "peel": peel, "unroll": unroll, "distribute": distribute}
OPTIONS = Options(passes=tuple(PASSES), unroll_factor=2, time_limit=5)


def applied(name: str, module: Module) -> Module | None:
    context = Context(module.clone(), OPTIONS)
    PASSES[name].run(context)
    return context.module if context.revision else None


def status(module: Module) -> str:
    return check(Analysis(module, OPTIONS), OPTIONS, prove=False).status


def survey(heir: Heir, path: Path) -> list[str]:
    """What happened to one file, as labels to count."""
    original = parse(path.read_text(), path.name)
    before, labels = status(original), []
    for name in PASSES:
        if (module := applied(name, original)) is None:
            continue
        try:
            heir.run("verify", [], heir.save("result.mlir", str(module)), "verified.mlir")
            labels.append(f"{name}: verified by heir-opt")
        except StageFailure:
            labels.append(f"{name}: FAILED to verify")
        labels.append(f"{name}: check " + ("as before" if status(module) == before else "FAILED"))
        against = check_against(module, original, OPTIONS).status
        labels.append(f"{name}: check --against {against.replace('violated', 'FAILED')}")
    return labels


def substitute(heir: Heir, path: Path, flags: str) -> str:
    """Whether HEIR's remaining passes take our distribution in place of theirs."""
    head, tail = resumed(heir.pipeline(shlex.split(flags))).cut("secret-distribute-generic")
    try:
        ready = heir.run("prepare", [head.flag], path, "ready.mlir")
        heir.run("lower theirs", [tail.flag], ready, "theirs.mlir")
    except StageFailure:
        return "distribute: HEIR cannot lower the file by itself"
    ours = heir.save("ours.mlir", str(applied("distribute", parse(ready.read_text())) or ready.read_text()))
    try:
        heir.run("lower ours", [tail.cut("secret-distribute-generic", after=True)[1].flag], ours, "lowered.mlir")
    except StageFailure:
        return "distribute: FAILED to lower in place of HEIR's pass"
    return "distribute: lowered in place of HEIR's pass"


def main(corpus: Path, names: list[str]) -> int:
    with (corpus / "index.tsv").open() as file:
        rows = [row for row in csv.DictReader(file, delimiter="\t") if not row["file"].endswith(".poly.mlir")]
    counts: Counter[str] = Counter()
    for row in rows:
        if not names or row["file"] in names:
            with tempfile.TemporaryDirectory() as workspace:
                heir, path = Heir(Path(workspace), 60), (corpus / row["file"]).resolve()
                labels = [*survey(heir, path), substitute(heir, path, row["heir_flags"])]
            counts.update(["files", *labels])
            for label in labels:
                if "FAILED" in label or "unknown" in label:
                    print(f"{path.name}: {label}", flush=True)
    for label, count in sorted(counts.items()):
        print(f"{count:4} {label}")
    return int(any("FAILED" in label for label in counts))


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]), sys.argv[2:]))
