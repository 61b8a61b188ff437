"""Does any ring pass the security bound? Lattigo itself says, from inside the built Go of each program.

    python -m benchmarks.security [../shared/suite.tsv HEIR_CHECKOUT]

The programs are those of `benchmarks.deep`, and of the suite if it is given. The exit status is 1 if a ring does.
"""

import argparse
import csv
import re
import sys
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from benchmarks import deep
from heirlog.driver.compiler import Job, compiling
from heirlog.driver.lattigo.emitted import Emitted
from heirlog.driver.lattigo.execution import measure
from heirlog.driver.measurement import Invocation
from heirlog.ir.core import Source
from heirlog.support.options import Options
from heirlog.targets.security import Ring

_OWN = "float64(param.LogN()), param.LogQP()"
_BOOTSTRAPPING = _OWN.replace("param", "bootstrapping_param.BootstrappingParameters")


class Program(NamedTuple):
    name: str
    text: str
    scheme: str = "ckks"
    heir_options: str = f"min-slot-count={deep.SLOTS}"


def programs(suite: Path | None = None, heir: Path | None = None) -> Iterator[Program]:
    for row in csv.DictReader(suite.read_text().splitlines(), delimiter="\t") if suite and heir else ():
        yield Program(row["name"], Path(heir or "", row["source"]).read_text(), row["scheme"], row["heir_flags"])
    yield from (Program(name, text()) for name, text in deep.PROGRAMS.items())


def compiled(program: Program, parameters: str = "auto") -> Emitted:
    job = Job(scheme=program.scheme, backend="lattigo", heir_options=program.heir_options, parameters=parameters)
    with compiling(
        Source(program.name, program.text), job, Options(scheme=program.scheme, engine="clingo")
    ) as compiler:
        emitted = compiler.compile().emitted
    assert emitted
    return emitted


def read_back(built: Sequence[Emitted]) -> list[list[Ring]]:
    """Each program is stopped once it has its parameters, by a panic that tells them: its keys take gigabytes."""
    invocations = []
    for emitted in built:
        numbers, anchor = f"{_OWN}, {_BOOTSTRAPPING}", r"\w+, _, \w+ := bootstrapping_param\.GenEvaluationKeys"
        numbers, anchor = (numbers, anchor) if re.search(anchor, emitted.code) else (_OWN, r"kgen := ")
        code = re.sub(anchor, rf"if true {{ panic([]float64{{{numbers}}}) }}; \g<0>", emitted.code)
        invocations.append([Invocation(replace(emitted, code=code), [0] * emitted.protocol.arguments)])
    found = []
    for (measurement,) in measure(invocations):
        told = list(map(float, measurement.cause.strip("[]").split()))
        pairs = zip(("evaluation", "bootstrapping"), told[::2], told[1::2], strict=False)
        found.append([Ring(purpose, int(log_n), bits) for purpose, log_n, bits in pairs])
    return found


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("suite", type=Path, nargs="?")
    parser.add_argument("heir", type=Path, nargs="?")
    arguments = parser.parse_args()
    listed = list(programs(arguments.suite, arguments.heir))
    built = list(map(compiled, listed))
    found = read_back(built)
    for program, emitted, rings in zip(listed, built, found, strict=True):
        print(f"{program.name}: {len(emitted.parameters.q)} primes; {'; '.join(map(str, rings))}")
    return int(not all(ring.is_secure for rings in found for ring in rings))


if __name__ == "__main__":
    sys.exit(main())
