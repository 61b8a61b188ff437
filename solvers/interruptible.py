"""Calling native solvers so that Ctrl-C is still heard."""

from collections.abc import Callable
from queue import SimpleQueue
from threading import Thread
from typing import TypeVar

T = TypeVar("T")


def interruptibly(job: Callable[[], T]) -> T:
    """Run `job` on another thread. Python handles a signal only in the main thread, and only between native calls."""
    outcome: SimpleQueue[tuple[T] | BaseException] = SimpleQueue()

    def work() -> None:
        try:
            outcome.put((job(),))
        except BaseException as fault:
            outcome.put(fault)

    Thread(target=work, daemon=True).start()
    if isinstance(result := outcome.get(), BaseException):
        raise result
    return result[0]
