"""Turns every request to stop into one KeyboardInterrupt."""

import contextlib
import signal
import sys
import time
from collections.abc import Callable, Iterator
from types import FrameType

from benchenv.worker.outcomes import SIGNALLED, Stop

_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_SIGNAL_DELAY = 0.5
_received: list[int] = []


@contextlib.contextmanager
def handled_by(handler: Callable[[int, FrameType | None], None]) -> Iterator[None]:
    # Under nohup, SIGHUP is ignored, and must stay so.
    chosen = [n for n in _SIGNALS if n != signal.SIGHUP or signal.getsignal(n) != signal.SIG_IGN]
    previous = {number: signal.signal(number, handler) for number in chosen}
    try:
        yield
    finally:
        for number, restored in previous.items():
            signal.signal(number, restored)


@contextlib.contextmanager
def interruptible() -> Iterator[None]:
    """Raises on the first signal, and ignores later ones so that cleanup can finish."""

    def interrupt(number: int, _frame: FrameType | None) -> None:
        _received.append(number)
        if len(_received) == 1:
            raise KeyboardInterrupt

    try:
        with handled_by(interrupt):
            yield
    finally:
        _received.clear()


def raise_if_lost() -> None:
    """Raises the interrupt again if Python discarded it, as it does inside a finaliser."""
    if _received and sys.exc_info()[1] is None:
        raise KeyboardInterrupt


@contextlib.contextmanager
def deferred() -> Iterator[None]:
    """Lets a short piece of work finish before a signal takes effect."""
    received: list[int] = []
    with handled_by(lambda number, _frame: received.append(number)):
        yield
    if received:
        signal.raise_signal(received[0])


def await_own_signal(stop: Stop) -> None:
    """Waits briefly for our own signal, since Slurm signals a job's processes one by one."""
    if SIGNALLED in stop.codes:
        time.sleep(_SIGNAL_DELAY)
