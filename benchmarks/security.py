"""Does any key pass the security bound? The built Go of each program makes its keys, and tells their moduli.

    python -m benchmarks.security [../shared/suite.tsv HEIR_CHECKOUT]

The programs are those of `benchmarks.deep`, and of the suite if it is given. The exit status is 1 if a key does.
"""

import argparse
import csv
import json
import re
import sys
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from benchmarks import deep
from heirlog.backends.lattigo.emitted import Emitted
from heirlog.backends.lattigo.execution import measure
from heirlog.backends.measurement import Invocation
from heirlog.driver.compiler import Job, compiling
from heirlog.driver.conditions import Conditions
from heirlog.ir.core import Source
from heirlog.support.options import Options
from heirlog.targets.security import SPARSE_SECRET, Ring

_TOY_LOG_N = 10
_CONFIGURE = re.compile(r"(?ms)^func \w+__configure\(\)[^\n]*\n(.*?)^  return ([^\n]*)\n}\n")
_GENERATED = re.compile(r"(?m)^ *([\w, ]+) := \w+\.Gen\w+\(")


class Program(NamedTuple):
    name: str
    text: str
    scheme: str = "ckks"
    heir_options: str = f"min-slot-count={deep.SLOTS}"
    input_range: tuple[float, float] | None = None
    tolerance: float = Conditions.tolerance


def programs(suite: Path | None = None, heir: Path | None = None) -> Iterator[Program]:
    for row in csv.DictReader(suite.read_text().splitlines(), delimiter="\t") if suite and heir else ():
        yield Program(row["name"], Path(heir or "", row["source"]).read_text(), row["scheme"], row["heir_flags"])
    yield from (Program(name, text(), input_range=deep.RANGE) for name, text in deep.PROGRAMS.items())


def compiled(program: Program, parameters: str = "auto") -> Emitted:
    job = Job(scheme=program.scheme, backend="lattigo", heir_options=program.heir_options, parameters=parameters)
    options = Options(scheme=program.scheme, engine="clingo", input_range=program.input_range)
    with compiling(Source(program.name, program.text), job, options) as compiler:
        emitted = compiler.compile(Conditions(tolerance=program.tolerance)).emitted
    assert emitted
    return emitted


def _telling(emitted: Emitted) -> Emitted:
    """The code, stopped by a panic that tells its keys. Real ones take gigabytes, so a copy makes them in a toy ring.

    The copy differs in log N alone. It shows how many primes each key has, and the real parameters which they are.
    """
    (configure,) = _CONFIGURE.finditer(emitted.code)
    body, shift = configure[1], emitted.parameters.log_n - _TOY_LOG_N
    toy = re.sub(r"(LogN: (?:utils\.Pointy\()?\d+)", rf"\1 - {shift}", body)
    toy = re.sub(r", _(, \w+ := \w+\.GenEvaluationKeys)", r", bootstrapping_secret\1", toy)
    made = [name for names in _GENERATED.findall(toy) for name in names.split(", ") if not name.startswith("err")]
    toy = f"func() []any {{\n{toy}_ = []any{{{configure[2]}}}\nreturn []any{{{', '.join(made)}}}\n}}()"
    literals = re.findall(r"(?ms)^  (\w+), (\w+)( := \w+\.NewParametersFromLiteral\(.*?^  }\))", body)
    real = "".join(f"{name}, {error}{call}\nif {error} != nil {{ panic({error}) }}\n" for name, error, call in literals)
    stop = f"if true {{\n{real}panic(keys.Tell({shift}, {toy}, {', '.join(name for name, *_ in literals)}))\n}}\n"
    code = emitted.code[: configure.start(1)] + stop + emitted.code[configure.start(1) :]
    return replace(emitted, code=code.replace("import (", 'import (\n"heirlog/keys"', 1))


def read_back(built: Sequence[Emitted]) -> list[dict[str, Ring]]:
    """For each program, the ring of each key by its name."""
    found = []
    for (measurement,) in measure([[Invocation(_telling(each), [0] * each.protocol.arguments)] for each in built]):
        assert measurement.cause.startswith("[{"), measurement
        found.append(
            {
                key["Name"]: Ring(SPARSE_SECRET if key["Sparse"] else key["Purpose"], key["LogN"], key["Bits"])
                for key in json.loads(measurement.cause)
            }
        )
    return found


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("suite", type=Path, nargs="?")
    parser.add_argument("heir", type=Path, nargs="?")
    arguments = parser.parse_args()
    listed = list(programs(arguments.suite, arguments.heir))
    built = list(map(compiled, listed))
    found = read_back(built)
    for program, emitted, keys in zip(listed, built, found, strict=True):
        rings = "; ".join(map(str, dict.fromkeys(keys.values())))
        print(f"{program.name}: {len(emitted.parameters.q)} primes, {len(keys)} keys read; {rings}")
    return int(not all(ring.is_secure for keys in found for ring in keys.values()))


if __name__ == "__main__":
    sys.exit(main())
