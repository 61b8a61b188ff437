"""Does any key pass the security bound? The Go of each program makes its keys, and they are read back.

    python -m benchmarks.security [../shared/suite.tsv HEIR_CHECKOUT]

The programs are those of `benchmarks.deep`, and of the suite if it is given. The exit status is 1 if a key does.
"""

import argparse
import csv
import sys
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks import deep
from heirlog.backends.lattigo.emitted import Go
from heirlog.backends.lattigo.interface import PACKAGES, Interface
from heirlog.backends.lattigo.toolchain import go_module
from heirlog.backends.lattigo.writer import Data, imports
from heirlog.driver.compiler import Job, compiling
from heirlog.driver.conditions import Conditions
from heirlog.ir.core import Source
from heirlog.support.options import Options
from heirlog.targets.security import SPARSE_SECRET, Ring

_TOY_LOG_N, _TOY_SLOTS = 9, 16
_LEAST_SPREAD = 2.6  # of errors of width 3.2, by six deviations in the toy ring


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


def compiled(program: Program, parameters: str = "auto") -> Go:
    job = Job(scheme=program.scheme, backend="lattigo", heir_options=program.heir_options, parameters=parameters)
    options = Options(scheme=program.scheme, engine="clingo", input_range=program.input_range)
    with compiling(Source(program.name, program.text), job, options) as compiler:
        emitted = compiler.compile(Conditions(tolerance=program.tolerance)).emitted
    assert isinstance(emitted, Go)
    return emitted


class Keys(NamedTuple):
    """The ring of each key, and the size of all but the public one."""

    rings: list[Ring]
    sent_bytes: int


def in_small_ring(interface: Interface, log_n: int) -> Interface:
    """With the same primes, and a bootstrap whose ring is as many times larger. That is not secure."""
    chosen = interface.parameters
    bootstrap = chosen.bootstrap and chosen.bootstrap._replace(log_n=chosen.bootstrap.log_n - chosen.log_n + log_n)
    return replace(interface, parameters=replace(chosen, log_n=log_n, bootstrap=bootstrap))


def read_back(interfaces: Sequence[Interface]) -> list[Keys]:
    """Real keys take gigabytes, so the same declarations make them in a toy ring. The sizes are of the real shapes."""
    declarations, calls = [], []
    for number, interface in enumerate(interfaces):
        real = replace(interface, arguments=[], results=[])
        toy = replace(in_small_ring(real, _TOY_LOG_N), slots=_TOY_SLOTS)
        declarations += [real.declarations(f"real{number}", Data("")), toy.declarations(f"toy{number}", Data(""))]
        calls.append(f"out.Encode([]any{{keys.Read(toy{number}program), keys.SentBytes(real{number}program)}})")
    code = "\n".join([*declarations, "func main() {", "out := json.NewEncoder(os.Stdout)", *calls, "}"])
    head = imports(code, [*PACKAGES, "encoding/json", "os", "heirlog/fhe", "heirlog/keys"])
    with go_module(lambda stage: None) as module:
        (module.folder / "read").mkdir()
        (module.folder / "read" / "main.go").write_text(f"package main\n{head}{code}\n")
        answers = list(module.run(module.build("read"), {}))
    return [
        Keys([_ring(key, interface.parameters.log_n) for key in keys], size)
        for interface, (keys, size) in zip(interfaces, answers, strict=True)
    ]


def _ring(key: dict[str, Any], own_log_n: int) -> Ring:
    """Of a uniform ternary secret, two thirds are not 0."""
    assert key["Spread"] > _LEAST_SPREAD, key
    purpose = SPARSE_SECRET if 2 * key["Weight"] < 1 << key["LogN"] else "evaluation"
    return Ring(purpose, key["LogN"] - _TOY_LOG_N + own_log_n, round(key["Bits"], 3))


def largest(rings: Sequence[Ring]) -> list[Ring]:
    """For each kind of secret and ring size, that with the most bits."""
    kinds = {(ring.purpose == SPARSE_SECRET, ring.log_n): ring for ring in sorted(rings, key=lambda ring: ring.bits)}
    return [kinds[kind] for kind in sorted(kinds)]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("suite", type=Path, nargs="?")
    parser.add_argument("heir", type=Path, nargs="?")
    arguments = parser.parse_args()
    listed = list(programs(arguments.suite, arguments.heir))
    found = read_back([compiled(program).interface for program in listed])
    for program, keys in zip(listed, found, strict=True):
        print(f"{program.name}: {len(keys.rings)} keys read; {'; '.join(map(str, largest(keys.rings)))}")
    return int(not all(ring.is_secure for keys in found for ring in keys.rings))


if __name__ == "__main__":
    sys.exit(main())
