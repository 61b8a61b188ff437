"""`heirlog calibrate`."""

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
        chosen = list(dict.fromkeys(schemes or (("bgv", "ckks") if backend == "seal" else SCHEMES)))
        with common.progress() as show:
            if backend == "seal":
                from heirlog.backends.seal.calibration import calibrate as on_seal

                return on_seal(chosen, (DEFAULT_RING_SIZE, *ring_sizes)[-1], top_level, rounds or 15, show)
            from heirlog.backends.lattigo.calibration import calibrate as on_lattigo

            sizes = sorted(set(ring_sizes or (4096, 8192, 16384, 32768)))
            return on_lattigo(chosen, sizes, top_level or _TOP_LEVEL, rounds or 3, show)

    if output is None or str(output) == "-":
        common.write_output(calibrate())
        return
    # A path that cannot be written is refused before the wait.
    with files.replacing(output) as draft:
        draft.write_text(calibrate())
