"""Receives Linux's reports of the files that a tree of processes opens or executes."""

import contextlib
import fcntl
import os
import select
import stat
import struct

from benchenv.processes.event_loop import EventLoop
from benchenv.worker.process.tracing import seccomp

# As in linux/seccomp.h.
_RECEIVE, _SEND, _CONTINUE = 0xC0502100, 0xC0182101, 1
_REQUEST, _RESPONSE = struct.Struct("QIIiIQ6Q"), struct.Struct("QqiI")
_CURRENT_FOLDER = -100
_LONGEST_PATH = 4096


class KernelReports:
    """A subclass says in `opened` what to do with each report."""

    def __init__(self, loop: EventLoop) -> None:
        self._loop = loop
        self._listener: int | None = None
        self.asks_kernel = os.environ.get("BENCHENV_TRACE") != "python"
        self.sees_programs = False  # whether the kernel has reported
        self.met_setuid = False  # a setuid program, such as sudo, fails under the filter

    def opened(self, pid: int, path: str, flags: int) -> None:
        """Is called before a file is opened, with its absolute path. It may not exist."""
        raise NotImplementedError

    def listen(self, descriptor: int) -> None:
        self._listener = descriptor
        self._loop.watch(descriptor, self._serve)

    def _serve(self) -> None:
        assert self._listener is not None
        poll = select.poll()
        poll.register(self._listener, select.POLLIN)
        events = dict(poll.poll(0)).get(self._listener, 0)
        if not events & select.POLLIN:
            if events:
                self.close()  # the last process has ended
            return
        request = bytearray(_REQUEST.size)
        with contextlib.suppress(OSError):  # the process may be killed at any moment
            fcntl.ioctl(self._listener, _RECEIVE, request)
            identity, pid, _, number, _, _, *arguments = _REQUEST.unpack(request)
            try:
                self._note_call(pid, seccomp.MACHINES[os.uname().machine].calls[number], arguments)
            finally:
                fcntl.ioctl(self._listener, _SEND, _RESPONSE.pack(identity, 0, 0, _CONTINUE))

    def _note_call(self, pid: int, call: str, arguments: list[int]) -> None:
        folder = _CURRENT_FOLDER
        if "at" in call:
            (folder,) = struct.unpack("i", struct.pack("I", arguments.pop(0) & 0xFFFFFFFF))
        flags = os.O_RDONLY if call.startswith("exec") else arguments[1]
        with (
            open(f"/proc/{pid}/mem", "rb", buffering=0) as memory,
            contextlib.suppress(OverflowError),
        ):
            name = os.pread(memory.fileno(), _LONGEST_PATH, arguments[0]).partition(b"\0")[0]
            if call == "openat2":
                (flags,) = struct.unpack("I", os.pread(memory.fileno(), 4, arguments[1]))
            self.sees_programs = True
            path = os.fsdecode(name)
            if not os.path.isabs(path):
                link = "cwd" if folder == _CURRENT_FOLDER else f"fd/{folder}"
                path = os.path.join(os.readlink(f"/proc/{pid}/{link}"), path)
            self.opened(pid, path, flags)
            if call.startswith("exec") and os.stat(path).st_mode & (stat.S_ISUID | stat.S_ISGID):
                self.met_setuid = True

    def close(self) -> None:
        if self._listener is not None:
            self._loop.forget(self._listener)
            os.close(self._listener)
            self._listener = None
