"""Collects a child's output into a file of bounded size."""

import fcntl
import os
from collections.abc import Callable
from pathlib import Path

from benchenv.files import naming
from benchenv.processes.event_loop import EventLoop
from benchenv.processes.secrets import redact

KEPT = 256 * 1024  # bytes at the start and at the end of each process's output
_CHUNK = 64 * 1024
_MARGIN = 8 * 1024  # dropped beside a cut, which may have left half a secret there


def _text(data: bytes | bytearray) -> str:
    return redact(data.decode(errors="replace"))


class Log:
    """Keeps the head and the tail of what is written to `inlet`."""

    def __init__(
        self,
        loop: EventLoop,
        path: Path,
        title: str,
        on_output: Callable[[str], None] | None = None,
    ) -> None:
        self._on_output = on_output
        self.path = path
        path.parent.mkdir(parents=True, exist_ok=True)
        self._file = path.open("ab", buffering=0)
        self._write(f"=== {redact(title)}\n")
        self._loop = loop
        self._outlet, self.inlet = os.pipe()
        fcntl.fcntl(self._outlet, fcntl.F_SETFL, os.O_NONBLOCK)
        self._room = KEPT  # left in the head
        self._unwritten = bytearray()
        self._left_out = 0
        self._last = b""
        loop.watch(self._outlet, self._read)

    def _write(self, text: str) -> None:
        with naming(self.path):
            data = text.encode(errors="replace")
            while data:
                data = data[self._file.write(data) :]

    def _read(self) -> bool:
        try:
            data = os.read(self._outlet, _CHUNK)
        except BlockingIOError:
            return False
        if self._on_output:
            self._on_output(data[-2000:].decode(errors="replace"))
        self._last = (self._last + data)[-_CHUNK:]
        self._unwritten += data
        # Whole lines only, so that a secret is never split between two writes.
        if whole := self._unwritten.rfind(b"\n", 0, self._room) + 1:
            self._write(_text(self._unwritten[:whole]))
            self._room -= whole
            del self._unwritten[:whole]
        if len(self._unwritten) > 4 * KEPT:
            self._cut()
        return bool(data)

    def _cut(self) -> None:
        """Writes the rest of the head, and drops everything between it and the tail."""
        if self._room:
            self._write(_text(self._unwritten[: self._room + _MARGIN])[:-_MARGIN])
        self._left_out += len(self._unwritten) - self._room - KEPT - _MARGIN
        self._room = 0
        del self._unwritten[: -KEPT - _MARGIN]

    def recent(self) -> str:
        """Reads what is waiting, and returns the end of the output so far."""
        for _ in range(32):  # bounded, as the writer may never stop
            if self._file.closed or not self._read():
                break
        return _text(self._last)

    def close(self) -> None:
        if self._file.closed:
            return
        try:
            self.recent()
            if len(self._unwritten) > self._room + KEPT + _MARGIN:
                self._cut()
            rest = _text(self._unwritten)
            if self._left_out:
                rest = f"\n[{self._left_out + _MARGIN:,} bytes left out]\n{rest[_MARGIN:]}"
            if rest:
                self._write(rest.removesuffix("\n") + "\n")
        finally:
            self._loop.forget(self._outlet)
            os.close(self._outlet)
            os.close(self.inlet)
            self._file.close()
