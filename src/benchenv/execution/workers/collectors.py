"""The runner's handle on a process that has collected an import, and forks its arms."""

import re
from pathlib import Path

from benchenv.execution.workers.parents import Parent
from benchenv.processes.event_loop import EventLoop
from benchenv.processes.logs import Log
from benchenv.processes.traces import Trace
from benchenv.worker.adapters import PROGRESS, ImportSpec
from benchenv.worker.outcomes import Stop, judge_exit


class _Child:
    """A process that a parent started, as if it were one of its arms."""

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
        self, loop: EventLoop, parent: Parent, log_path: Path, fresh: dict[str, str] | None
    ) -> None:
        def launch(channel: int) -> _Child:
            return _Child(parent, parent.start_arm(fresh, channel, self.log.inlet, "collector"))

        super().__init__(loop, Log(loop, log_path, "collection"), launch)
        self.hindrance: str | None = None  # why its arms cannot be forks of it
        self.notes: list[str] = []

    def collect(self, order: ImportSpec, timeout: float, trace: Trace | None) -> None:
        """Raises Stop, and is closed, unless it has written its listing."""
        if trace:
            self._line.on_trace = trace.listen
        self._line.send({**vars(order), "trace": trace.order if trace else None})
        try:
            answer = self._answer(timeout, "end", quiet=False)
            if answer["event"] == "failed":
                self.close()
                raise Stop(answer["status"], answer["reason"])
            self._pid, self.hindrance, self.notes = (
                answer[key] for key in ("pid", "hindrance", "notes")
            )
            self._answer(timeout, "get ready")
        except Stop as stop:
            last = re.findall(rf"(?m)^{PROGRESS}(.+)", self.log.recent())[-1:]
            at = "".join(f", at {name}" for name in last if stop.status != "failed")
            remedy = "; import-timeout allows it longer" * (stop.status == "timeout")
            raise Stop(stop.status, stop.reason + at + remedy) from None
        self.is_ready = True
