"""The host's end of a trace: which files a tree of processes opened or executed."""

import contextlib
import dataclasses
import fcntl
import json
import os
import re
import select
import stat
import struct
from collections.abc import Callable
from pathlib import Path
from typing import Any

from benchenv.processes import credentials
from benchenv.processes.event_loop import EventLoop
from benchenv.worker.process import seccomp

# As in linux/seccomp.h.
_RECEIVE, _SEND, _CONTINUE = 0xC0502100, 0xC0182101, 1
_REQUEST, _RESPONSE = struct.Struct("QIIiIQ6Q"), struct.Struct("QqiI")
_CURRENT_FOLDER = -100
_LONGEST_PATH = 4096
_BYTECODE = re.compile(r"(?:/__pycache__)?(/[^/.]+)\.[\w-]+(?:\.opt-\d)?\.pyc$")


@dataclasses.dataclass
class Uses:
    """The files used, as absolute paths with links unresolved. `read` omits those it wrote."""

    # Ordered, since the last file that was missing is the likeliest cause of a failure.
    read: dict[str, None] = dataclasses.field(default_factory=dict)
    missing: dict[str, None] = dataclasses.field(default_factory=dict)
    written: set[str] = dataclasses.field(default_factory=set)

    def add(self, other: "Uses") -> None:
        self.read |= other.read
        self.missing |= other.missing
        self.written |= other.written


class Trace:
    def __init__(self, loop: EventLoop, file: Path, bytecode_folder: str = "") -> None:
        self._loop = loop
        self._file = file
        self._bytecode_folder = bytecode_folder
        self._listener: int | None = None
        self._uses = Uses()
        self._written: set[str] = set()
        self._read_up_to = 0
        self.asks_kernel = os.environ.get("BENCHENV_TRACE") != "python"
        self.before_write: Callable[[str], None] = lambda _: None  # needs the kernel's reports
        self.sees_programs = False  # whether the kernel has reported
        self.met_setuid = False  # a setuid program, such as sudo, fails under the filter
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(b"")

    @property
    def settings(self) -> dict[str, Any]:
        return {"file": str(self._file), "asks_kernel": self.asks_kernel}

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
            if flags & os.O_ACCMODE != os.O_RDONLY:
                self.before_write(path)
            self.note(path, flags, os.path.isfile(path))
            if call.startswith("exec") and os.stat(path).st_mode & (stat.S_ISUID | stat.S_ISGID):
                self.met_setuid = True

    def note(self, path: str, flags: int, exists: bool) -> None:
        if path.startswith(("/proc/", "/sys/")):
            return
        before, dots, after = path.rpartition("/../")
        path = os.path.normpath(f"{os.path.realpath(before + dots)}/{after}" if dots else path)
        if flags & os.O_TRUNC or (flags & os.O_CREAT and not exists):
            self._written.add(path)
            self._uses.written.add(path)
        if flags & os.O_WRONLY or path in self._written or path in self._uses.read:
            return
        if not exists:
            self._uses.missing[path] = None
        elif (source := _BYTECODE.sub(r"\1.py", path)) != path:
            self._uses.read[source.removeprefix(self._bytecode_folder)] = None
        else:
            self._uses.read[path] = None
            credentials.learn_from([Path(path)])

    def take(self) -> Uses:
        """Returns the files that were used since the last call."""
        with self._file.open("rb") as file:
            file.seek(self._read_up_to)
            for line in file:
                self._read_up_to += len(line)
                with contextlib.suppress(ValueError):  # a kill may have cut the line short
                    self.note(*json.loads(line))
        found, self._uses = self._uses, Uses()
        return found

    def close(self) -> None:
        if self._listener is not None:
            self._loop.forget(self._listener)
            os.close(self._listener)
            self._listener = None
