"""Handing a program back and forth between heirlog and HEIR's tools, with each op tied to its line of the source."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from heirlog.heir.job import Job
from heirlog.heir.tools import Heir, StageFailure
from heirlog.ir.core import NOWHERE, Module, Source
from heirlog.ir.syntax.printer import print_module
from heirlog.ir.syntax.reader import parse
from heirlog.passes.context import Context
from heirlog.support import files
from heirlog.support.errors import HeirlogError, Refusal
from heirlog.support.options import Options

_READABLE = ("--mlir-print-op-generic", "--mlir-print-debuginfo")
_LOCATION = re.compile(r'-source\.mlir":(\d{1,9}):(\d{1,9})')
_ON_THE_SOURCE = ("approximate", "pack", "unroll")
"""What these stages find at a line is a fault of the user's program, and not of the stage."""


@dataclass(frozen=True)
class Stages:
    """What every stage of one compilation needs. `marked` is the source as `--secret` leaves it, for HEIR alone."""

    source: Source
    heir: Heir
    job: Job
    options: Options
    keeps: bool = False
    marked: str = ""

    def run(self, stage: str, flags: Sequence[str], given: Path | Module, output: str) -> Path:
        """heir-opt's output, in a form that `read` takes."""
        path = given if isinstance(given, Path) else self.save(f"for-{output}", given)
        return self.heir.run(stage, [*flags, *_READABLE], path, output)

    def keep(self, name: str, module: Module) -> None:
        """For the user who asked for each stage's file."""
        if self.keeps:
            self.heir.save(name, str(module))

    def save_source(self) -> Path:
        return self.heir.save_source(self.source.name, self.marked or self.source.text)

    def context(self, program: Path | Module) -> Context:
        return Context(self.read(program) if isinstance(program, Path) else program, self.options)

    def translate(self, program: Path) -> str:
        flags, name = self.job.translation
        return files.read_text(self.heir.run("translate", flags, program, name, "heir-translate"))

    def read(self, path: Path) -> Module:
        """HEIR's output, with each op placed where the source has the op that it came from."""
        module = parse(files.read_text(path), f"HEIR's {path.name.partition('-')[2]}")
        starts = [0, *(match.end() for match in re.finditer("\n", self.source.text))]
        offsets: dict[str, int] = {}
        for op in module.walk():
            if op.loc not in offsets:
                found = _LOCATION.search(module.resolve(op.loc))
                line, column = map(int, found.groups()) if found else (0, 0)
                offsets[op.loc] = starts[line - 1] + column - 1 if 0 < line <= len(starts) else NOWHERE
            op.offset, op.loc = offsets[op.loc], ""
            for value in (value for region in op.regions for value in region.args):
                value.loc = ""
        module.aliases = {name: text for name, text in module.aliases.items() if not text.startswith("loc(")}
        module.source = self.source
        return module

    def save(self, name: str, module: Module) -> Path:
        """In generic form, with the locations that `read` turned into offsets."""
        copy = "".join(c if c.isascii() and c not in '"\\' else _escaped(c) for c in self.heir.source_copy)
        for op in module.walk():
            _, line, column = module.position(op)
            op.loc = f'loc("{copy}":{line}:{column})'
        text = print_module(module, generic=True)
        for op in module.walk():
            op.loc = ""
        return self.heir.save(name, text)

    @contextmanager
    def own(self, stage: str) -> Iterator[None]:
        """A stage that heirlog runs."""
        self.heir.progress(stage)
        try:
            yield
        except (StageFailure, Refusal):
            raise
        except HeirlogError as fault:
            if stage in _ON_THE_SOURCE and (position := fault.diagnostic.position) and position.line:
                raise
            raise StageFailure(stage, f"heirlog stopped\n{fault}") from None


def _escaped(character: str) -> str:
    return "".join(f"\\{byte:02X}" for byte in character.encode(errors="surrogateescape"))
