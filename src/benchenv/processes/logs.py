"""Collects a child's output into a file of bounded size."""

import fcntl
import os
from collections.abc import Callable
from pathlib import Path

from benchenv.processes.reactor import Reactor
from benchenv.processes.secrets import redact

KEPT = 256 * 1024  # at each end, for each process
_CHUNK = 64 * 1024


class Log:
    """Keeps the head and the tail of what is written to `inlet`."""

    def __init__(
        self,
        reactor: Reactor,
        path: Path,
        title: str,
        on_output: Callable[[str], None] | None = None,
    ) -> None:
        self._on_output = on_output
        self.path = path
        path.parent.mkdir(parents=True, exist_ok=True)
        self._file = path.open("ab", buffering=0)
        self._write(f"=== {title}\n".encode(errors="replace"))
        self._reactor = reactor
        self._outlet, self.inlet = os.pipe()
        fcntl.fcntl(self._outlet, fcntl.F_SETFL, os.O_NONBLOCK)
        self._total = 0
        self._written = 0
        self._recent = bytearray()
        reactor.watch(self._outlet, self._read)

    def _write(self, data: bytes | bytearray) -> None:
        self._file.write(redact(data.decode(errors="replace")).encode())

    def _read(self) -> bool:
        try:
            data = os.read(self._outlet, _CHUNK)
        except BlockingIOError:
            return False
        if self._on_output:
            self._on_output(data[-2000:].decode(errors="replace"))
        self._total += len(data)
        self._recent += data
        if self._total - len(data) < KEPT:
            # Whole lines only, so that a secret is never split between two writes.
            unwritten = self._recent[self._written :]
            whole = (
                unwritten[: unwritten.rfind(b"\n") + 1] or unwritten[: (self._total >= KEPT) * KEPT]
            )
            self._write(whole)
            self._written += len(whole)
        elif len(self._recent) > 4 * KEPT:
            del self._recent[:-KEPT]
        return bool(data)

    def recent(self) -> str:
        """The last output so far."""
        for _ in range(32):  # bounded, as the writer may never stop
            if self._file.closed or not self._read():
                break
        return redact(self._recent[-_CHUNK:].decode(errors="replace"))

    def close(self) -> None:
        if self._file.closed:
            return
        try:
            self.recent()
            rest = self._total - self._written
            if rest > KEPT:
                self._write(f"\n[{rest - KEPT:,} bytes left out]\n".encode())
            if rest:
                self._write(self._recent[-min(rest, KEPT) :].removesuffix(b"\n") + b"\n")
        finally:
            self._reactor.forget(self._outlet)
            os.close(self._outlet)
            os.close(self.inlet)
            self._file.close()
