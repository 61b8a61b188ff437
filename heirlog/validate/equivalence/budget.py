"""The limits on one comparison."""

import time


class OutOfTime(Exception):
    """The time limit has passed, so the verdict is unknown."""


class GaveUp(Exception):
    """One method of proof cannot go on. The text says why."""


class Budget:
    """Steps limit each method alike on every machine. The clock limits the whole comparison."""

    def __init__(self, seconds: float) -> None:
        self._deadline = time.monotonic() + seconds
        self._steps = self._allowed = 0

    def allow(self, steps: int) -> None:
        self._steps, self._allowed = 0, steps

    def spend(self, steps: int) -> None:
        self._steps += steps
        self.seconds_left()
        if self._steps > self._allowed:
            raise GaveUp(f"the proof needs more than the limit of {self._allowed} steps")

    def seconds_left(self) -> float:
        left = self._deadline - time.monotonic()
        if left <= 0:
            raise OutOfTime
        return left
