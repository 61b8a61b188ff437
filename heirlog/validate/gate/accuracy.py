"""How near a program comes to its source on the user's samples."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np


class Accuracy(NamedTuple):
    """Of the largest error on each of the `samples`, the `largest` and the median, which is the `typical` one.

    On `same_largest` of them the first result has its largest elements, along its last axis, where the source has.
    Only a comparison near a tie takes a sample `past_precision`.
    """

    samples: int
    largest: float
    typical: float
    same_largest: int | None
    past_precision: int | None = None


def accuracy_of(pairs: Sequence[tuple[Sequence[Any], Sequence[Any]]], precision: float | None = None) -> Accuracy:
    """Each pair has the results that were found on a sample, and those that were expected."""
    errors, same = [], []
    for found, expected in pairs:
        wanted = [np.asarray(each, np.float64) for each in expected]
        given = [np.reshape(each, like.shape) for each, like in zip(found, wanted, strict=True)]
        errors.append(max((np.abs(a - b).max(initial=0) for a, b in zip(given, wanted, strict=True)), default=0))
        if wanted and wanted[0].size > 1:
            ours, theirs = np.squeeze(given[0]), np.squeeze(wanted[0])
            # Where the source has a tie, either element will do.
            picked = np.take_along_axis(theirs, ours.argmax(-1, keepdims=True), -1)
            same.append(bool((picked == theirs.max(-1, keepdims=True)).all()))
    past = None if precision is None else int(sum(error > precision for error in errors))
    return Accuracy(len(errors), float(max(errors)), float(np.median(errors)), sum(same) if same else None, past)
