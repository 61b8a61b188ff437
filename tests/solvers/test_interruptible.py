import os
from threading import Event

import pytest

from heirlog.solvers.interruptible import interruptibly, killably


def test_a_job_that_never_ends_or_dies_gives_no_answer():
    assert killably(lambda: {"answer": 7}, 60) == {"answer": 7}
    assert killably(Event().wait, 0.05) is None
    assert killably(lambda: os._exit(1), 60) is None


def test_a_job_on_another_thread_returns_or_raises():
    assert interruptibly(lambda: 7) == 7
    with pytest.raises(ZeroDivisionError):
        interruptibly(lambda: 1 / 0)
