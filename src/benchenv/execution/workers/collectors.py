"""The host's handle on a process that has collected an import, and forks its arms."""

import dataclasses
import re
from pathlib import Path

from benchenv.execution.workers.parents import Parent
from benchenv.processes.event_loop import EventLoop
from benchenv.processes.logs import Log
from benchenv.processes.traces import Trace
from benchenv.worker import protocol
from benchenv.worker.adapters import PROGRESS
from benchenv.worker.outcomes import Stop, judge_exit
from benchenv.worker.spec import ImportSpec


class _Child:
    """A collector's process, which its parent starts as it would start an arm."""

    def __init__(self, parent: Parent, pid: int) -> None:
        self._parent = parent
        self._pid = pid
        self._is_gone = False

    def has_ended(self) -> bool:
        parent = self._parent
        return self._is_gone or not parent.is_alive() or parent.exit_code(self._pid) is not None

    def failure(self, subject: str) -> Stop | None:
        code = self._parent.exit_code(self._pid)
        return None if code is None else judge_exit(code, subject)

    def end(self) -> None:
        if not self._is_gone and self._parent.is_alive():
            with self._parent.ending([self._pid]):
                pass
        self._is_gone = True


class Collector(Parent):
    """A fork of the side's interpreter, so that what it imports reaches no other case."""

    subject = "the collection"

    def __init__(
        self, loop: EventLoop, parent: Parent, log_path: Path, start: protocol.StartChild
    ) -> None:
        def launch(channel: int) -> _Child:
            return _Child(parent, parent.start_child(start, channel, self.log.inlet))

        super().__init__(loop, Log(loop, log_path, "collection"), launch)

    def collect(self, spec: ImportSpec, timeout: float, trace: Trace | None) -> None:
        """Waits until it has written its listing. Otherwise it is closed, and Stop is raised."""
        if trace:
            self._mailbox.on_trace = trace.listen
        self._mailbox.send(dataclasses.replace(spec, trace=trace.settings if trace else None))
        try:
            self.collected = self._answer(protocol.Collected, timeout, "end", quiet=False)
            self._pid = self.collected.pid
            self._answer(protocol.Serving, timeout, "get ready")
        except Stop as stop:
            last = re.findall(rf"(?m)^{PROGRESS}(.+)", self.log.recent())[-1:]
            at = "".join(f", at {name}" for name in last if stop.status != "failed")
            remedy = "; import-timeout allows it longer" if stop.status == "timeout" else ""
            raise stop.reworded(stop.reason + at + remedy) from None
        self.is_ready = True
