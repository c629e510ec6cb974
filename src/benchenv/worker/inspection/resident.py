"""What Linux and the C library tell about the memory of this process and of its descendants."""

import contextlib
import ctypes
import os
import re
import threading
import time
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple, NoReturn

from ..process import tree

_LIBC = ctypes.CDLL(None)
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_MMAP_MAX = -1, -3, -4
_PR_SET_THP_DISABLE = 41
_SMALLEST_MAPPED = 32 * 1024
_MOST_MAPPINGS = 30_000  # the kernel allows 65,530
_PERIOD, _LINGER = 0.002, 0.05
_TINY = 2**20  # a shell takes less
_FIGURE = re.compile(rb"^(\w+):\s+(\d+) kB", re.MULTILINE)
_MAPPING = re.compile(
    rb"^\w+-\w+ (\S+) \S+ \S+ (\d+) *([^\n]*)\n.*?^Rss: +(\d+).*?^Anonymous: +(\d+)",
    re.MULTILINE | re.DOTALL,
)


class _Heap(ctypes.Structure):
    _fields_ = (("figures", ctypes.c_size_t * 10),)


def _read(path: str) -> bytes:
    with open(path, "rb", buffering=0) as file:
        return file.read()


def figures(file: str, process: int | str = "self") -> dict[str, int]:
    """The sizes in a file of /proc, in bytes."""
    found = _FIGURE.findall(_read(f"/proc/{process}/{file}"))
    return defaultdict(int, {name.decode(): int(amount) * 1024 for name, amount in found})


def follow_use() -> None:
    """Makes resident memory rise and fall with what is in use. This slows allocation."""
    _LIBC.prctl(_PR_SET_THP_DISABLE, ctypes.c_ulong(1), 0, 0, 0)
    if hasattr(_LIBC, "mallopt"):
        _LIBC.mallopt(_M_MMAP_THRESHOLD, _SMALLEST_MAPPED)
        _LIBC.mallopt(_M_TRIM_THRESHOLD, _SMALLEST_MAPPED)
        _LIBC.mallopt(_M_MMAP_MAX, _MOST_MAPPINGS)


def in_use() -> int:
    """Resident memory without files, after the allocator has returned what is free."""
    if hasattr(_LIBC, "malloc_trim"):
        _LIBC.malloc_trim(0)
    status = figures("status")
    return status["RssAnon"] + status["RssShmem"]


def peak() -> int:
    """The most that `in_use` has been since the peak was last forgotten."""
    status = figures("status")
    return status["VmHWM"] - status["RssFile"]


def allocated() -> int:
    """What `malloc` has handed out, to the byte. It is 0 where the C library does not tell."""
    if not hasattr(_LIBC, "mallinfo2"):
        return 0
    _LIBC.mallinfo2.restype = _Heap
    heap = _LIBC.mallinfo2().figures
    return int(heap[4] + heap[7])  # in mappings of their own, and in the heap


def data_files() -> dict[bytes, int]:
    """The resident part of each mapped file that is not code, such as a file of weights."""
    sizes: dict[bytes, int] = defaultdict(int)
    code = set()
    for rights, inode, path, resident, copied in _MAPPING.findall(_read("/proc/self/smaps")):
        if b"x" in rights:
            code.add(path)
        elif int(inode) and not path.startswith((b"/dev/", b"/memfd:", b"/SYSV")):
            sizes[path] += (int(resident) - int(copied)) * 1024
    return {path: size for path, size in sizes.items() if path not in code}


class _Process(NamedTuple):
    pid: int
    is_fork: bool  # whether it has not started another program
    threads: int


def _descendants() -> Iterator[_Process]:
    children: dict[int, list[int]] = defaultdict(list)
    stacks, threads = {}, {}
    for pid in map(int, filter(str.isdecimal, os.listdir("/proc"))):
        with contextlib.suppress(OSError, IndexError):
            fields = _read(f"/proc/{pid}/stat").rpartition(b")")[2].split()
            stacks[pid], threads[pid] = fields[25], int(fields[17])
            children[int(fields[1])].append(pid)
    parents = [os.getpid()]
    for parent in parents:
        parents += children[parent]
        for pid in children[parent]:
            yield _Process(pid, stacks[pid] == stacks[parent], threads[pid])


def _own_peak(pid: int, is_fork: bool) -> int:
    status = figures("status", pid)
    if not is_fork:
        return status["VmHWM"] - status["RssFile"]
    # A fork shares its parent's pages until one of them writes. A vfork has no pages of its own.
    if status["VmSize"] == (own := figures("status"))["VmSize"] and own["VmRSS"] == status["VmRSS"]:
        return 0
    return figures("smaps_rollup", pid)["Private_Dirty"] + status["VmHWM"] - status["VmRSS"]


def _linger_at_exit() -> None:
    """A fork can do all its work between two looks. Its peak can be read only while it lives."""
    leave = os._exit

    def linger(status: int) -> NoReturn:
        time.sleep(_LINGER)
        leave(status)

    os._exit = linger


class Children:
    """Follows the memory of this process's descendants, from a thread."""

    def __init__(self) -> None:
        self.peak = 0  # of all that were alive together
        self.most_threads = 0
        self._ignored: set[int] = set()
        self._lock, self._has_ended = threading.Lock(), threading.Event()
        self._thread = threading.Thread(target=self._follow, daemon=True)
        tree.adopt_orphans()
        os.register_at_fork(after_in_child=_linger_at_exit)
        self.forget_since(0)
        self._thread.start()

    def _follow(self) -> None:
        while not self._has_ended.wait(_PERIOD):
            self.look()

    def look(self) -> None:
        with self._lock:
            total = busy = 0
            for pid, is_fork, threads in _descendants() if tree.has_children() else ():
                with contextlib.suppress(OSError):  # it has ended
                    size = 0 if pid in self._ignored else _own_peak(pid, is_fork)
                    total, busy = total + size, busy + (threads if size > _TINY else 0)
            self.peak, self.most_threads = max(self.peak, total), max(self.most_threads, busy)

    def forget_since(self, peak: int) -> None:
        """Goes back to an earlier peak, and leaves out the processes that are alive now."""
        with self._lock:
            self.peak = peak
            self._ignored = {each.pid for each in _descendants()} if tree.has_children() else set()

    def stop(self) -> int:
        self._has_ended.set()
        self._thread.join()
        self.look()
        return self.peak
