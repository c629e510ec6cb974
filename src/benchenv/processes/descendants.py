"""Inspects the descendants of a process. psutil is imported late, since few runs need it."""

import contextlib
import os
from typing import TYPE_CHECKING

from benchenv.worker.outcomes import Stop

if TYPE_CHECKING:
    import psutil

MEMORY_PERIOD = 0.1


def family(pid: int) -> list["psutil.Process"]:
    """Returns a process and its descendants, or nothing if it has ended."""
    import psutil

    with contextlib.suppress(psutil.Error):
        root = psutil.Process(pid)
        return [root, *root.children(recursive=True)]
    return []


def outside_group(pid: int) -> list["psutil.Process"]:
    """The descendants that a signal to the process's group would miss."""
    found = []
    for process in family(pid):
        with contextlib.suppress(OSError):
            if os.getpgid(process.pid) != pid:
                found.append(process)
    return found


def send(process: "psutil.Process", number: int) -> None:
    """Sends a signal, unless the process has ended. Another that has its id now is safe."""
    import psutil

    with contextlib.suppress(psutil.Error):
        process.send_signal(number)


def memory(processes: list["psutil.Process"]) -> int:
    import psutil

    total = 0
    for process in processes:
        with contextlib.suppress(psutil.Error):
            total += process.memory_info().rss
    return total


def hold_to_limit(used: int, limit: int | None, subject: str = "") -> None:
    """Raises Stop if the bytes in use are over the limit."""
    if limit and used > limit:
        reason = f"{subject} passed its memory limit of {limit / 1e6:,.0f} MB"
        raise Stop("crashed", f"{reason.lstrip()} ({used / 1e6:,.0f} MB)")
