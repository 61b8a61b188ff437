"""How far a new input may go past all that were seen."""

from collections.abc import Sequence

import numpy as np

from heirlog.ir.arrays import Array

_MOST_USED, _PART_USED = 16, 5
_SCALES = 4
"""With such a tail and 80 or more inputs, a new one goes further about once in 35 times as many inputs as were seen."""


def overshoot(extremes: Sequence[float] | Array) -> float:
    """`extremes` has one for each input. The largest few give the scale of a tail that falls off exponentially."""
    if (used := min(len(extremes) // _PART_USED, _MOST_USED)) < 2:
        return 0
    threshold, *largest = np.sort(extremes)[-used - 1 :]
    return _SCALES * float(np.mean(largest) - threshold)
