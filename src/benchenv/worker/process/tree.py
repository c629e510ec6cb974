"""Tracks a process's descendants, and ends them.

On Linux a process can adopt its orphaned descendants, so however they detach they end up as its
children. A child's id cannot be reused until it is reaped, so only our own are ever signalled.
Elsewhere only process groups are tracked.
"""

import contextlib
import ctypes
import os
import signal
import sys
from collections.abc import Collection

_PR_SET_PDEATHSIG = 1
_PR_SET_CHILD_SUBREAPER = 36
_prctl = ctypes.CDLL(None).prctl if sys.platform == "linux" else None


def adopt_orphans() -> None:
    if _prctl:
        _prctl(_PR_SET_CHILD_SUBREAPER, ctypes.c_ulong(1), 0, 0, 0)


def die_with_parent() -> None:
    if _prctl:
        _prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL), 0, 0, 0)


def watch_children() -> tuple[int, int]:
    """Returns the two ends of a pipe. The first becomes readable whenever a child ends."""
    readable, writable = os.pipe()
    os.set_blocking(writable, False)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    signal.set_wakeup_fd(writable, warn_on_full_buffer=False)
    return readable, writable


def reap() -> dict[int, int]:
    """Returns the exit codes of the children that have ended, by pid. A signal's is negative."""
    ended = {}
    with contextlib.suppress(ChildProcessError):
        while (found := os.waitpid(-1, os.WNOHANG))[0]:
            ended[found[0]] = os.waitstatus_to_exitcode(found[1])
    return ended


def children() -> list[int]:
    if sys.platform != "linux":
        return []
    return [pid for pid in map(int, filter(str.isdecimal, os.listdir("/proc"))) if _is_child(pid)]


def has_children() -> bool:
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except (ChildProcessError, AttributeError):  # macOS has no waitid
        return False
    return True


def _is_child(pid: int) -> bool:
    # Only a parent may wait for a process, and asking is far cheaper than reading its status.
    try:
        os.waitid(os.P_PID, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return False
    return True


def kill(pids: Collection[int]) -> None:
    """Kills children of this process, with the groups that they lead."""
    for pid in pids:
        for send in (os.killpg, os.kill):
            with contextlib.suppress(ProcessLookupError, PermissionError):
                send(pid, signal.SIGKILL)


def wait(pids: Collection[int]) -> None:
    for pid in pids:
        with contextlib.suppress(ChildProcessError):
            os.waitpid(pid, 0)


def sweep(keep: Collection[int] = ()) -> None:
    """Ends all other children, generation by generation."""
    while strays := [pid for pid in children() if pid not in keep]:
        kill(strays)
        wait(strays)
