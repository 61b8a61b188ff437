"""The programs that a command is given: whole files, or their parts."""

import gc
from dataclasses import dataclass

import click

from heirlog.commands import common
from heirlog.ir.core import Module
from heirlog.ir.syntax import parts, reader
from heirlog.support.errors import Position

split_option = click.option(
    "--split-input-file", is_flag=True, help="Take each part between '// -----' lines as a program of its own."
)


@dataclass(frozen=True)
class Program:
    """`part` is the whole file, unless that was `split`."""

    name: str
    part: parts.Part
    split: bool

    @property
    def place(self) -> Position:
        return Position(self.name, self.part.line if self.split else 0)

    @property
    def blank(self) -> bool:
        """Whether it is a part with nothing but comments, beside others that have more."""
        return self.split and self.part.blank

    def parse(self) -> Module:
        return reader.parse(self.part.text, self.name)


def collect_garbage() -> None:
    """Free the last program's IR before the next is read, since the command line turns the collector off."""
    if not gc.isenabled():
        gc.collect()


def read_programs(file: str, split: bool) -> list[Program]:
    text, name = common.read_input(file)
    found = parts.split(text) if split else []
    if all(part.blank for part in found):
        return [Program(name, parts.Part(1, text), split=False)]
    return [Program(name, part, split=True) for part in found]
