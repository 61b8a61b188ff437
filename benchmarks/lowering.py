"""Does HEIR still lower each corpus file to its backend's dialect after `heirlog opt`?

    python -m benchmarks.lowering ../shared/corpus [NAME...] [--time-limit SECONDS]

HEIR is run on a file as given only where it fails on the optimised one. The exit status is 1 if `opt` broke any.
"""

import argparse
import csv
import shlex
import sys
import tempfile
from collections import Counter
from pathlib import Path

from heirlog.driver.compiler import Job
from heirlog.driver.pipeline import optimise
from heirlog.heir.passes import resumed
from heirlog.heir.tools import Heir, StageFailure
from heirlog.heir.workarounds import avoid_second_placement
from heirlog.ir.syntax.reader import parse
from heirlog.support.errors import HeirlogError
from heirlog.support.options import Options


def outcome(path: Path, flags: list[str], heir: Heir) -> tuple[str, str]:
    """What became of one file, and the cause of any failure."""
    backend = "openfhe" if "backend=openfhe" in flags[0] else "lattigo"
    job = Job(scheme=path.name.split(".")[1], backend=backend)
    rest = avoid_second_placement(resumed(heir.pipeline(flags)))

    def lower(text: str) -> None:
        scheme_level = heir.run(f"lower to {job.scheme}", [rest.flag], heir.save_source(path.name, text), "scheme.mlir")
        heir.run(f"lower to {backend}", [job.backend_flag], scheme_level, "backend.mlir")

    try:
        lower(str(optimise(parse(path.read_text(), path.name), Options(check=False), in_place=True).module))
    except HeirlogError as fault:
        try:
            lower(path.read_text())
        except StageFailure as failure:
            return "too slow as given" if failure.stalled else "fails as given", str(failure)
        return "BROKEN", str(fault)
    return "lowered", ""


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("corpus", type=Path, help="a folder of managed programs, with an index.tsv")
    parser.add_argument("names", nargs="*", help="only files whose names start like this")
    parser.add_argument("--time-limit", type=float, default=120, help="seconds for each run of a HEIR tool")
    arguments = parser.parse_args()
    with (arguments.corpus / "index.tsv").open() as index:
        rows = [row for row in csv.DictReader(index, delimiter="\t") if not row["file"].endswith(".poly.mlir")]
    totals: Counter[str] = Counter()
    for row in sorted(rows, key=lambda row: (arguments.corpus / row["file"]).stat().st_size):
        if row["file"].startswith(tuple(arguments.names) or ""):
            with tempfile.TemporaryDirectory() as folder:
                heir = Heir(Path(folder), arguments.time_limit)
                verdict, cause = outcome(arguments.corpus / row["file"], shlex.split(row["heir_flags"]), heir)
            totals[verdict] += 1
            print(f"{row['file']:<50}{verdict}", *cause.splitlines()[:2], sep="\n    ", flush=True)
    print(", ".join(f"{verdict}: {count}" for verdict, count in totals.items()))
    return int(totals["BROKEN"] > 0)


if __name__ == "__main__":
    sys.exit(main())
