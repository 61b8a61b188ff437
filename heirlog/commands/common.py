"""What the commands share: their options, their input and their output."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

import click

from heirlog.ir.core import Module
from heirlog.ir.syntax.reader import parse
from heirlog.support import files
from heirlog.support.errors import HeirlogError
from heirlog.support.options import Options
from heirlog.targets import SCHEMES

F = TypeVar("F", bound=Callable[..., Any])
PATH = click.Path(path_type=Path)
DEFAULTS = Options()


def together(*decorators: Callable[[Any], Any]) -> Callable[[F], F]:
    def apply(function: F) -> F:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return apply


def option(flag: str, help: str, *choices: str, **settings: Any) -> Callable[[F], F]:
    """The option for the field of `Options` that `flag` names, with that field's default."""
    name = flag.partition("/")[0].removeprefix("--").replace("-", "_")
    if choices:
        settings["type"] = click.Choice(choices)
    default = getattr(DEFAULTS, name)
    return click.option(
        flag, name, help=help, default=None if default == () else default, show_default=True, **settings
    )


def names(context: click.Context, parameter: click.Parameter, text: str | None) -> tuple[str, ...] | None:
    return None if text is None else tuple(name.strip() for name in text.split(",") if name.strip() not in ("", "none"))


def _bit_sizes(context: click.Context, parameter: click.Parameter, text: str | None) -> tuple[int, ...]:
    sizes: list[Any] = text.split(",") if text else []
    return tuple(click.IntRange(2, 64).convert(size, parameter, context) for size in sizes)


analysis_options = together(
    option("--target", "heir, seal, openfhe, lattigo, or a TOML file.", metavar="TARGET"),
    option("--scheme", "The scheme, if the module names none.", *SCHEMES),
    option("--mixed-degree/--equal-degree", "Whether a sum may mix degrees.  [default: the target's rule]"),
    option("--max-degree", "The highest degree of any ciphertext.", type=click.IntRange(2, 8)),
    option("--order", "Which goes first after a product.", "relinearize-first", "modreduce-first", "auto"),
    option("--engine", "What runs the rules; auto takes souffle if it is on PATH.", "auto", "souffle", "clingo"),
    option("--rules", "A Soufflé file of your own rules; may be repeated.", type=PATH, multiple=True),
)
noise_options = together(
    option("--ring-size", "Ring size, for the noise model.", type=click.IntRange(2, 1 << 20)),
    option(
        "--prime-bits", "Bits of each prime from level 0 up, such as 60,40,40.", metavar="LIST", callback=_bit_sizes
    ),
    option("--plaintext-modulus", "Plaintext modulus, for the noise model.", type=click.IntRange(2)),
)
time_limit_option = option("--time-limit", "Seconds that each solver may take.", type=click.FloatRange(0, 1e6, True))
assumed_trips_option = option("--assumed-trips", "Trips assumed where not known.", type=click.IntRange(1, 1 << 20))
output_option = click.option("-o", "--output", type=PATH, help="Write here, not to standard output.")


def read_input(file: str) -> tuple[str, str]:
    """The text of FILE, which may be `-`, and its name for messages."""
    if file == "-":
        if sys.stdin is None:
            raise HeirlogError("standard input is closed")
        return files.read_stream(sys.stdin.buffer, "<stdin>"), "<stdin>"
    return files.read_text(Path(file)), file


def read_module(file: str) -> Module:
    return parse(*read_input(file))


def keep_apart(flag: str, path: Path | None, *programs: str | Path | None) -> None:
    """Refuse to write something that is no program over one."""
    if path and not path.is_char_device() and path.resolve() in [Path(other).resolve() for other in programs if other]:
        raise click.UsageError(f"{flag} would overwrite the program in {path}")


def write_output(text: str, output: Path | None = None) -> None:
    if output is not None and str(output) != "-":
        files.write_text(output, text)
        return
    if sys.stdout is None:
        raise HeirlogError("standard output is closed")
    try:
        sys.stdout.buffer.write(text.encode())
        sys.stdout.buffer.flush()
    except OSError as fault:
        # Python would meet the same fault again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        raise HeirlogError(f"cannot write to standard output: {fault.strerror}") from None


@contextmanager
def progress() -> Iterator[Callable[[str], None]]:
    """A function that shows the current stage on one line of a terminal, and nowhere else."""

    def show(stage: str) -> None:
        if sys.stderr and sys.stderr.isatty():
            click.echo(f"\r\x1b[K{stage and f'heirlog: {stage}...'}", nl=False, err=True)

    try:
        yield show
    finally:
        show("")
