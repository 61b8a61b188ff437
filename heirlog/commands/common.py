"""What the commands share: their options, their input and their output."""

import json
import math
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, TypeVar

import click

from heirlog.ir.core import Module
from heirlog.ir.syntax.reader import parse
from heirlog.support import files
from heirlog.support.errors import HeirlogError, printable
from heirlog.support.json_data import json_data
from heirlog.support.limits import MAX_STEPS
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


def _interval(
    context: click.Context, parameter: click.Parameter, ends: tuple[float, float] | None
) -> tuple[float, float] | None:
    if ends and not -math.inf < ends[0] <= ends[1] < math.inf:
        raise click.BadParameter("give two finite numbers, the lower first, such as -4 4")
    return ends


def _arguments(context: click.Context, parameter: click.Parameter, texts: tuple[str, ...]) -> list[Any]:
    def parsed(text: str) -> Any:
        try:
            return json.loads(files.read_text(Path(text[1:])) if text.startswith("@") else text)
        except (ValueError, RecursionError) as fault:
            help = "write 3, 0.5 or [[1, 2], [3, 4]]"
            raise HeirlogError(f"--arg {text[:40]} is not JSON: {fault}", help=help) from None

    return list(map(parsed, texts))


analysis_options = together(
    option("--target", "heir, seal, openfhe, lattigo, heir-lattigo, or a TOML file.", metavar="TARGET"),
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
input_range_option = together(
    option(
        "--input-range",
        "The least and the largest element of any argument.  [default: -1 1, as HEIR assumes]",
        type=float,
        nargs=2,
        metavar="LOW HIGH",
        callback=_interval,
    ),
    option(
        "--index-range",
        "The same for arguments of type index.  [default: any; for compiled code, 0 to --assumed-trips]",
        type=click.IntRange(-(1 << 53), 1 << 53),
        nargs=2,
        metavar="LOW HIGH",
        callback=_interval,
    ),
)
output_option = click.option("-o", "--output", type=PATH, help="Write here, not to standard output.")
report_option = click.option("--report", type=PATH, help="Write the summary here as JSON.")
optimiser_options = together(
    analysis_options,
    option("--objective", "What to minimise: the target's time, or relinearizations executed.", "time", "count"),
    option("--scope", "With block, values that enter or leave a region have degree 1.", "global", "block"),
    option("--solver", "The minimum cut, or the integer program.", "cut", "ilp"),
    assumed_trips_option,
    time_limit_option,
    option("--level-budget", "The highest level; a deeper CKKS program gets bootstraps.", type=click.IntRange(0, 1000)),
    option("--max-rotation-keys", "Spend time to need no more rotation keys.", type=click.IntRange(0)),
    input_range_option,
    option("--poly-method", "How lower-poly evaluates a polynomial.", "depth", "ps", "horner"),
)
threads_option = click.option(
    "--threads",
    type=click.IntRange(1, 1024),
    default=1,
    show_default=True,
    help="On Lattigo, the cores that one evaluation may use. With more than one, times are by the wall clock.",
)
heir_options = together(
    click.option(
        "--heir-options",
        multiple=True,
        metavar="TEXT",
        help="Options of --mlir-to-SCHEME, or heir-opt flags; may be repeated.",
    ),
    click.option(
        "--parameters",
        type=click.Choice(["auto", "heir"]),
        default="auto",
        show_default=True,
        help="For Lattigo: the fastest ring and primes with 128-bit security, or HEIR's.",
    ),
    click.option(
        "--fits",
        type=click.Choice(["heir", "heirlog"]),
        default="heirlog",
        show_default=True,
        help="Whose polynomials stand for functions such as a sigmoid.",
    ),
    option(
        "--max-error",
        "Take the least degree with this error for each fit.",
        type=click.FloatRange(0, None, True),
    ),
    click.option(
        "--backend-options",
        default="",
        metavar="TEXT",
        help="entry-function=NAME; for OpenFHE, any option of --scheme-to-openfhe.",
    ),
    click.option("--keep", type=PATH, metavar="FOLDER", help="Keep each stage's file and messages here."),
    click.option("--heir-bin", type=PATH, metavar="FOLDER", help="Where heir-opt and heir-translate are."),
    click.option(
        "--stage-time-limit",
        type=click.FloatRange(0, 1e6, True),
        default=600,
        show_default=True,
        help="Seconds that each run of a HEIR tool may take.",
    ),
)
secret_option = click.option(
    "--secret",
    type=click.IntRange(0),
    multiple=True,
    metavar="N",
    help="Encrypt argument N of the entry function, counting from 0; may be repeated.",
)
tolerance_options = together(
    secret_option,
    click.option(
        "--samples",
        type=PATH,
        metavar="FILE",
        help="Typical inputs, which give all ranges: a .npy, or a .npz with an array for each argument.",
    ),
    click.option(
        "--precision",
        type=click.FloatRange(0, None, True),
        metavar="E",
        help="The largest error in any element of a result, fits and noise together. A larger one is faster.",
    ),
    click.option(
        "--tolerance",
        type=click.FloatRange(0),
        default=1e-3,
        show_default=True,
        help="The error allowed under CKKS, as a part of the largest result if that is above 1.",
    ),
    click.option(
        "--fit-tolerance",
        type=click.FloatRange(0),
        default=0.05,
        show_default=True,
        help="The further error allowed, in the same way, to the polynomials that stand for functions.",
    ),
)
run_options = together(
    click.option("--function", metavar="NAME", help="The function to run.  [default: the entry function]"),
    click.option(
        "--arg",
        "arguments",
        metavar="JSON",
        multiple=True,
        callback=_arguments,
        help="The next argument: nested lists, one number for all elements, null for random, or @FILE.",
    ),
    click.option("--seed", type=click.IntRange(0), default=0, show_default=True, help="Draws the arguments not given."),
    click.option("--max-steps", type=click.IntRange(1), default=MAX_STEPS, show_default=True, help="Ops that may run."),
    tolerance_options,
)


def with_entry_function(chosen: dict[str, Any], function: str | None) -> dict[str, Any]:
    """The options of a compilation, with `--function` passed on to HEIR."""
    if function is None:
        return chosen
    entry = f"entry-function={function.removeprefix('@')}"
    return {**chosen, "backend_options": f"{chosen['backend_options']} {entry}".strip()}


def read_input(file: str) -> tuple[str, str]:
    """The text of FILE, which may be `-`, and its name for messages."""
    if file == "-":
        if sys.stdin is None:
            raise HeirlogError("standard input is closed")
        return files.read_stream(sys.stdin.buffer, "<stdin>"), "<stdin>"
    return files.read_text(Path(file)), printable(file)


def read_module(file: str) -> Module:
    return parse(*read_input(file))


def keep_apart(flag: str, path: Path | None, *programs: str | Path | None) -> None:
    """Refuse to write something that is no program over one."""
    if path and not path.is_char_device() and path.resolve() in [Path(other).resolve() for other in programs if other]:
        raise click.UsageError(f"{flag} would overwrite the program in {printable(str(path))}")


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
def reporting(path: Path | None, data: dict[str, Any]) -> Iterator[None]:
    """The report takes its place last, and only if the block, which writes the program, succeeds."""
    with ExitStack() as pending:
        if path:
            text = json.dumps(json_data(data), indent=2)
            pending.enter_context(files.replacing(path)).write_text(text + "\n", encoding="utf-8")
        yield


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
