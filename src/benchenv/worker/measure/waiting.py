"""Measures how long the timed thread waits for a CPU that other programs hold."""

import contextlib
import os
import threading
import time
from typing import NamedTuple

from ..process import tree
from .placement import children_time

_OTHER_THREADS = 0.02  # the share of a block's time that they may use
_CLOCK_ERROR = 5e-5


class _CpuClocks:
    """Holds the real clocks, as `timing.Clock` does."""

    process, thread = time.process_time, time.thread_time


class _Reading(NamedTuple):
    waited: float
    other_threads: float
    children: float


class Waiting:
    """Only Linux reports these waits."""

    def __init__(self) -> None:
        self._file: int | None = None
        with contextlib.suppress(OSError):
            self._file = os.open("/proc/thread-self/schedstat", os.O_RDONLY)
        self._first = self.read()

    def is_still(self, now: _Reading | None) -> bool:
        """Whether it has no Python thread, and no other thread has worked since the warm-up."""
        if not (now and self._first) or threading.active_count() > 1:
            return False
        return now.other_threads - self._first.other_threads < _CLOCK_ERROR

    def read(self) -> _Reading | None:
        if self._file is None:
            return None
        try:
            waited = int(os.pread(self._file, 100, 0).split()[1]) / 1e9
        except (OSError, IndexError, ValueError):  # the scenario has closed the file
            return None
        return _Reading(waited, _CpuClocks.process() - _CpuClocks.thread(), children_time())


def within(
    before: _Reading | None, after: _Reading | None, spent: float, timed: float
) -> float | None:
    """The wait that certainly fell into the timed part of a block.

    None if the arm has other threads or processes at work, since it may have waited for those.
    """
    if not (before and after) or after.children != before.children or tree.has_children():
        return None
    if after.other_threads - before.other_threads > _OTHER_THREADS * spent + _CLOCK_ERROR:
        return None
    waited = after.waited - before.waited - (spent - timed)
    return waited if 0 < waited < 0.999 * timed else 0.0
