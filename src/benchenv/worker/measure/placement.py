"""Which CPUs an arm's threads run on."""

import contextlib
import os
import resource
import time

_TASKS = "/proc/self/task"


def allowed() -> list[int]:
    """Returns the CPUs that this process may use, or none if the system has no affinity."""
    return sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else []


def confine(cpus: list[int]) -> None:
    if cpus:
        for thread in _threads() or {0}:
            _place(thread, cpus)


def _threads() -> set[int]:
    return set(map(int, os.listdir(_TASKS))) if os.path.isdir(_TASKS) else set()


def thread_count() -> int:
    return len(_threads())


def _place(thread: int, cpus: list[int]) -> None:
    with contextlib.suppress(ProcessLookupError):
        os.sched_setaffinity(thread, cpus)


def _thread_times() -> dict[int, float]:
    times = {}
    for thread in _threads():
        with contextlib.suppress(OSError):
            # Linux's id for the CPU clock of a thread, which Python gives only for its own.
            times[thread] = time.clock_gettime((~thread << 3) | 6)
    return times


def children_time() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def count_writes() -> int | None:
    """How often this process has written to a file or a pipe. None if the system does not say."""
    with contextlib.suppress(OSError), open("/proc/self/io", "rb") as file:
        return int(file.read().split(b"syscw:")[1].split()[0])
    return None


def has_used_one_thread() -> bool:
    return time.thread_time() > 0.9 * time.process_time()


class Pinning:
    """Watches the warm-up, then gives each thread that worked in it a CPU of its own.

    A new thread or process inherits its creator's CPU. Pinning a workload that starts them as it
    runs would crowd them all onto one, so such a workload stays on the whole set.
    """

    def __init__(self, cpus: list[int]) -> None:
        self.cpus = cpus
        self.pinned: set[int] = set()
        self.busy = 0  # how many threads it has pinned
        self._before = _thread_times() if cpus else {}
        self._total_before = time.process_time()
        self._children_before = children_time()

    def pin(self) -> None:
        if not self._before:
            return
        total = time.process_time() - self._total_before
        used = {t: now - self._before.get(t, 0) for t, now in _thread_times().items()}
        main = os.getpid()
        busy = [main, *(t for t in sorted(used) if t != main and used[t] > 0.02 * total)]
        of_ended_threads = total - sum(used.values())
        is_stable = of_ended_threads < 0.02 * total and children_time() == self._children_before
        if len(busy) <= len(self.cpus) and is_stable:
            for thread, cpu in zip(busy, self.cpus, strict=False):
                _place(thread, [cpu])
            self.pinned, self.busy = set(used), len(busy)

    def undo_if_threads_appeared(self) -> bool:
        if not self.pinned or self.pinned.issuperset(_threads()):
            return False
        self.pinned = set()
        confine(self.cpus)
        return True
