"""`heirlog calibrate`."""

import sys
from collections.abc import Sequence
from pathlib import Path

import click

from heirlog.commands import common
from heirlog.support import files
from heirlog.targets import DEFAULT_RING_SIZE, SCHEMES

_TOP_LEVEL = 7


@click.command("calibrate")
@common.output_option
@click.option("--backend", type=click.Choice(["seal", "lattigo"]), default="seal", show_default=True)
@click.option(
    "--scheme",
    "schemes",
    type=click.Choice(SCHEMES),
    multiple=True,
    help="A scheme to measure; may be repeated.  [default: bgv and ckks, and for Lattigo bfv]",
)
@click.option(
    "--ring-size",
    "ring_sizes",
    type=click.Choice([4096, 8192, 16384, 32768, 65536]),
    multiple=True,
    help="For Lattigo, may be repeated.  [default: 16384; for Lattigo 4096 to 32768]",
)
@click.option("--top-level", type=click.IntRange(1, 40), help="The highest level.  [default: 7, or what is secure]")
@click.option("--rounds", type=click.IntRange(1, 1000), help="Timings of each op.  [default: 15; for Lattigo 3]")
def command(
    output: Path | None,
    backend: str,
    schemes: tuple[str, ...],
    ring_sizes: tuple[int, ...],
    top_level: int | None,
    rounds: int | None,
) -> None:
    """Time a backend's ops on this machine, and write a target file.

    Example: heirlog calibrate -o mine.toml && heirlog opt managed.mlir --target mine.toml
    """
    if backend == "seal" and not set(ring_sizes) <= {8192, 16384, 32768}:
        raise click.UsageError("SEAL is measured at ring size 8192, 16384 or 32768")

    def calibrate() -> str:
        if backend == "seal":
            ring_size = ring_sizes[-1] if ring_sizes else DEFAULT_RING_SIZE
            return _on_seal(list(dict.fromkeys(schemes or ("bgv", "ckks"))), ring_size, top_level, rounds or 15)
        from heirlog.backends.lattigo import calibration

        sizes = sorted(set(ring_sizes or (4096, 8192, 16384, 32768)))
        with common.progress() as show:
            chosen = list(dict.fromkeys(schemes or SCHEMES))
            return calibration.calibrate(chosen, sizes, top_level or _TOP_LEVEL, rounds or 3, show)

    if output is None or str(output) == "-":
        common.write_output(calibrate())
        return
    # A path that cannot be written is refused before the wait.
    with files.replacing(output) as draft:
        draft.write_text(calibrate())


def _on_seal(schemes: Sequence[str], ring_size: int, top_level: int | None, rounds: int) -> str:
    from heirlog.backends.seal.calibration import calibration_chain, measure, target_file

    chains = [calibration_chain(scheme, ring_size, top_level) for scheme in schemes]
    label, hidden = "heirlog: timing SEAL", not sys.stderr.isatty()
    with click.progressbar(length=rounds * len(chains), label=label, hidden=hidden, file=sys.stderr) as bar:
        return target_file([(chain, measure(chain, rounds, lambda: bar.update(1))) for chain in chains], rounds)
