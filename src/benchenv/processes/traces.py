"""The host's end of a trace: which files a tree of processes opened or executed."""

import contextlib
import dataclasses
import json
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from benchenv.processes import credentials
from benchenv.processes.event_loop import EventLoop
from benchenv.processes.kernel_reports import KernelReports
from benchenv.worker.measure.code_use import CodeUse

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


class Trace(KernelReports):
    def __init__(self, loop: EventLoop, file: Path, bytecode_folder: str = "") -> None:
        super().__init__(loop)
        self._file = file
        self._bytecode_folder = bytecode_folder
        self._uses = Uses()
        self._written: set[str] = set()
        self._read_up_to = 0
        self.before_write: Callable[[str], None] = lambda _: None  # needs the kernel's reports
        self.installed: list[str] | None = None  # if set, the code outside them is followed
        self._code_use = Path(f"{file}.code")
        self._code_use.unlink(missing_ok=True)
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(b"")

    @property
    def settings(self) -> dict[str, Any]:
        return {
            "file": str(self._file),
            "asks_kernel": self.asks_kernel,
            "installed": self.installed,
            "code_use": str(self._code_use),
        }

    def opened(self, pid: int, path: str, flags: int) -> None:
        if flags & os.O_ACCMODE != os.O_RDONLY:
            self.before_write(path)
        self.note(path, flags, os.path.isfile(path))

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

    def take_code_use(self) -> CodeUse | None:
        """What the last arm reported, if its code was followed to the end."""
        try:
            return CodeUse(**json.loads(self._code_use.read_bytes()))
        except (OSError, ValueError):
            return None
        finally:
            self._code_use.unlink(missing_ok=True)
