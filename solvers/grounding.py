"""Running clingo on a stratified program, which has exactly one model."""

from collections.abc import Iterable

import clingo


def model_text(pieces: Iterable[str]) -> str:
    """The shown atoms of the model, as one string: far faster than reading them symbol by symbol."""
    control = clingo.Control(["--warn=none"])
    for piece in pieces:
        control.add(piece)
    control.ground([("base", [])])
    with control.solve(yield_=True) as models:
        return str(next(iter(models)))
