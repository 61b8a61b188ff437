"""`heirlog calibrate`."""

import sys
from pathlib import Path

import click

from heirlog.commands import common
from heirlog.support import files
from heirlog.targets import SCHEMES


@click.command("calibrate")
@common.output_option
@click.option(
    "--scheme",
    "schemes",
    type=click.Choice(SCHEMES),
    multiple=True,
    default=("bgv", "ckks"),
    show_default=True,
    help="A scheme to measure; may be repeated.",
)
@click.option("--ring-size", type=click.Choice([8192, 16384, 32768]), default=16384, show_default=True)
@click.option("--top-level", type=click.IntRange(1), help="The highest level.  [default: 7, or what is secure]")
@click.option("--rounds", type=click.IntRange(1, 1000), default=15, show_default=True, help="Timings of each op.")
def command(output: Path | None, schemes: tuple[str, ...], ring_size: int, top_level: int | None, rounds: int) -> None:
    """Time SEAL's ops on this machine, and write a target file.

    Example: heirlog calibrate -o mine.toml && heirlog opt managed.mlir --target mine.toml
    """
    from heirlog.run.encrypted.calibration import calibration_chain, measure, target_file

    chains = [calibration_chain(scheme, ring_size, top_level) for scheme in dict.fromkeys(schemes)]

    def calibrate() -> str:
        label, hidden = "heirlog: timing SEAL", not sys.stderr.isatty()
        with click.progressbar(length=rounds * len(chains), label=label, hidden=hidden, file=sys.stderr) as bar:
            return target_file([(chain, measure(chain, rounds, lambda: bar.update(1))) for chain in chains], rounds)

    if output is None or str(output) == "-":
        common.write_output(calibrate())
        return
    # A path that cannot be written is refused before the wait.
    with files.replacing(output) as draft:
        draft.write_text(calibrate())
