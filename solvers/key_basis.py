"""Few rotation keys, from which every shift that is wanted can be composed in few steps."""

import math
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

_CANDIDATES = 32
_UNREACHED = 1 << 30
Distances = NDArray[np.int64]


class Wanted(NamedTuple):
    """The shifts of one ciphertext, which are made `runs` times. They may be made from one another."""

    shifts: Collection[int]
    runs: float


class KeyBasis:
    """A greedy choice of at most `limit` keys, which include the `fixed` ones. Shifts are modulo `modulus`."""

    def __init__(self, wanted: Sequence[Wanted], modulus: int, fixed: Collection[int], limit: int) -> None:
        self._modulus, self.keys = modulus, list(fixed)
        chains = [
            (list(pairwise([0, *sorted({k % modulus for k in each.shifts} - {0})])), each.runs) for each in wanted
        ]
        steps = [(shift, shift - before, max(runs, 1e-9)) for chain, runs in chains for before, shift in chain]
        self._shifts, self._gaps = (np.array([step[column] for step in steps], np.int64) for column in (0, 1))
        self._runs = np.array([step[2] for step in steps])
        self._distances: Distances = np.full(modulus, _UNREACHED)
        self._distances[0] = 0
        for key in self.keys:
            self._distances = self._with(key)
        while len(self.keys) < limit and self._steps(self._distances).max(initial=0) > 1:
            key = min(self._candidates(), key=lambda key: (float(self._steps(self._with(key)) @ self._runs), key))
            self.keys.append(key)
            self._distances = self._with(key)

    @property
    def complete(self) -> bool:
        return bool(self._steps(self._distances).max(initial=0) < _UNREACHED)

    def _steps(self, distances: Distances) -> Distances:
        return np.minimum(distances[self._shifts], distances[self._gaps])

    def _with(self, key: int) -> Distances:
        distances = self._distances
        for times in (1 << bit for bit in range(self._modulus.bit_length())):
            distances = np.minimum(distances, np.roll(distances, times * key % self._modulus) + times)
        return distances

    def _candidates(self) -> set[int]:
        """What would now save the most steps, a few powers for a ladder, and the one key that reaches every shift."""
        saved: Counter[int] = Counter()
        for shift, gap, steps in zip(
            self._shifts.tolist(), self._gaps.tolist(), self._steps(self._distances), strict=True
        ):
            if steps > 1:
                saved.update(dict.fromkeys((gap, shift), int(steps)))
        unit = math.gcd(self._modulus, *self._shifts.tolist())
        ladder = {sign * (unit << bit) % self._modulus for bit in range(self._modulus.bit_length()) for sign in (1, -1)}
        return ({key for key, _ in saved.most_common(_CANDIDATES)} | ladder) - {0, *self.keys}

    def route(self, made: Collection[int], shift: int) -> Iterator[tuple[int, int]]:
        """The steps from the nearest of the shifts `made`, each as the shift that it starts from and its key."""
        modulus, distances = self._modulus, self._distances
        at = min(made, key=lambda start: distances[(shift - start) % modulus])
        while left := distances[(shift - at) % modulus]:
            key = next(key for key in self.keys if distances[(shift - at - key) % modulus] < left)
            yield at, key
            at = (at + key) % modulus
