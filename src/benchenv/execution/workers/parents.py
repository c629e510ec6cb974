"""The runner's handle on a side's parent interpreter."""

import contextlib
import os
import signal
import socket
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Protocol

from benchenv.processes.event_loop import EventLoop, Mailbox
from benchenv.processes.logs import Log
from benchenv.processes.supervised import Command, Supervised
from benchenv.worker import boot
from benchenv.worker.outcomes import Stop
from benchenv.worker.process.channel import Channel, Message

_ANSWER_TIMEOUT = 30


class Process(Protocol):
    def has_ended(self) -> bool: ...
    def failure(self, subject: str) -> Stop | None: ...
    def end(self) -> None: ...


class Parent:
    """Any process that starts arms on request."""

    subject = "the parent interpreter"

    def __init__(self, loop: EventLoop, log: Log, launch: Callable[[int], Process]) -> None:
        self._loop = loop
        self._exits: dict[int, int] = {}
        self.is_ready = False
        self._pid: int | None = None
        self.log = log
        ours, theirs = socket.socketpair()
        self._line = Mailbox(loop, Channel(ours))
        try:
            with theirs:
                self._process = launch(theirs.fileno())
        except BaseException:
            self._line.close()
            log.close()
            raise

    def is_alive(self) -> bool:
        return not self._process.has_ended()

    def start_arm(
        self, fresh: dict[str, str] | None, channel: int, log: int, program: str = "arm"
    ) -> int:
        """Forks an arm; or, given variables, starts a fresh interpreter with them."""
        order = {"do": "start", "fork": fresh is None, "env": fresh, "program": program}
        self._line.send(order, channel, log)
        return int(self._answer(_ANSWER_TIMEOUT, "start an arm")["pid"])

    @contextlib.contextmanager
    def ending(self, pids: Sequence[int]) -> Iterator[None]:
        """By the end of the block, these arms and all their descendants are gone."""
        self._line.send({"do": "end", "pids": list(pids)})
        try:
            yield
        finally:
            # Without an answer the parent is gone, and its supervisor has ended the whole tree.
            with contextlib.suppress(Stop):
                self._answer(_ANSWER_TIMEOUT, "end an arm")
            for pid in pids:
                self._exits.pop(pid, None)

    def exit_code(self, pid: int) -> int | None:
        self._note_exits()
        return self._exits.get(pid)

    def death(self) -> Stop:
        found = self._process.failure(self.subject)
        if found and found.status != "skipped":
            return found
        return Stop("failed", f"{self.subject} exited")

    def _note_exits(self) -> None:
        inbox = self._line.inbox
        while inbox and inbox[0]["event"] == "exited":
            event = inbox.popleft()
            self._exits[event["pid"]] = event["code"]

    def _answer(self, timeout: float, task: str, quiet: bool = True) -> Message:
        def settled() -> bool:
            self._note_exits()
            return bool(self._line.inbox) or not self.is_alive()

        if not self._loop.wait(settled, 1, quiet) and self._pid:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self._pid, signal.SIGCONT)  # an arm may have stopped it
        in_time = self._loop.wait(settled, timeout - 1, quiet)
        if self._line.inbox:
            return self._line.inbox.popleft()
        late = Stop("timeout", f"{self.subject} did not {task} within {timeout:g} s")
        stop = self.death() if in_time else late
        self.close()
        raise stop

    def close(self) -> None:
        self._line.close()
        if self.is_ready:
            # Where there are no subreapers, only the parent can find its arms. Let it end them.
            self._loop.wait(self._process.has_ended, 1, quiet=True)
        self._process.end()
        self.log.close()


class Interpreter(Parent):
    """A side's own, for one round."""

    def __init__(
        self,
        loop: EventLoop,
        python: Command,
        log_path: Path,
        title: str,
        imports: Sequence[str],
        preloads: Sequence[str],
    ) -> None:
        def launch(channel: int) -> Process:
            command = Command(
                [*python.argv, boot.SCRIPT, "parent", str(channel)], python.cwd, python.env
            )
            return Supervised(loop, command, self.log, [channel])

        super().__init__(loop, Log(loop, log_path, title), launch)
        self.has_imported = False  # torch, if not yet what is only preloaded
        self._line.send({"imports": list(imports), "preloads": list(preloads)})

    def await_imports(self, timeout: float) -> None:
        if self.is_ready:
            return
        if (answer := self._answer(timeout, "import torch", quiet=False))["event"] == "failed":
            raise Stop("failed", answer["reason"])
        self.has_imported, self._pid = True, answer["pid"]
        self._answer(timeout, "import what backends need", quiet=False)
        self.is_ready = True
