"""The command line. Each command is the `command` of the module of its name, imported only when it is used."""

import gc
import os
import signal
import sys
from contextlib import suppress
from importlib import import_module
from typing import Any

import click

from heirlog.support.errors import HeirlogError, printable

COMMANDS = ("opt", "check", "explain", "facts", "query", "run", "calibrate", "compile", "compare")
_STOPPING_SIGNALS = [number for number in signal.Signals if number.name in ("SIGTERM", "SIGHUP")]


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return import_module(f"heirlog.commands.{cmd_name}").command if cmd_name in COMMANDS else None

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except HeirlogError as fault:
            click.echo(str(fault), err=True)
        except KeyboardInterrupt:
            click.echo("heirlog: interrupted", err=True)
            sys.exit(130)
        except MemoryError:
            click.echo("heirlog: error: out of memory", err=True)
        except OSError as fault:
            click.echo(printable(f"{fault.filename or 'heirlog'}: error: {fault.strerror or fault}"), err=True)
        sys.exit(1)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(package_name="heirlog")
def group() -> None:
    """Optimise and check programs of HEIR, the compiler for homomorphic encryption.

    Exit status: 0 done or holds, 1 bad input or violated, 2 usage, 3 not proved.

    Example: heirlog opt managed.mlir -o placed.mlir
    """


def _stop(number: int, frame: object) -> None:
    """Unwind, which ends the programs that we started and removes their folders. A second signal must not cut that."""
    for each in _STOPPING_SIGNALS:
        signal.signal(each, signal.SIG_IGN)
    sys.exit(128 + number)


def main() -> None:
    for number in _STOPPING_SIGNALS:
        if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
            signal.signal(number, _stop)
    # The IR is one large graph that lives until exit: looking for garbage in it would only cost time.
    gc.disable()
    status = 1
    try:
        group(prog_name="heirlog")
    except SystemExit as leaving:
        status = int(leaving.code or 0)
    except OSError as fault:  # from click's own output, such as --help
        click.echo(f"heirlog: error: {fault.strerror}", err=True)
    # Leave at once: tidying that graph is slow too, and after Ctrl-C a solver may still be running.
    for stream in filter(None, (sys.stdout, sys.stderr)):
        with suppress(OSError):
            stream.flush()
    os._exit(status)
