"""Calling native solvers so that Ctrl-C and time limits are still heeded."""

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


def killably(job: Callable[[], T], seconds: float) -> T | None:
    """Run `job` in a copy of this process. None if it is not done in time, or dies."""
    import multiprocessing

    if "fork" not in multiprocessing.get_all_start_methods():
        return job()
    receiver, sender = multiprocessing.Pipe(duplex=False)
    child = multiprocessing.get_context("fork").Process(target=lambda: sender.send(job()), daemon=True)
    child.start()
    sender.close()
    try:
        result: T | None = receiver.recv() if receiver.poll(max(seconds, 0)) else None
    except EOFError:
        result = None
    finally:
        child.kill()
        child.join()
        receiver.close()
    return result
