"""The host's handle on a parent interpreter."""

import contextlib
import itertools
import os
import signal
import socket
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Protocol, TypeVar

from benchenv.processes.event_loop import EventLoop, Mailbox
from benchenv.processes.logs import Log
from benchenv.processes.supervised import Command, Supervised
from benchenv.worker import boot, protocol
from benchenv.worker.outcomes import Stop
from benchenv.worker.process.channel import Channel
from benchenv.worker.protocol import Message

_ANSWER_TIMEOUT = 30
M = TypeVar("M", bound=Message)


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
        # Several lanes may wait for an answer. Answers come in the order of the requests.
        self._answers: dict[int, Message] = {}
        self._expected, self._received = itertools.count(1), itertools.count(1)
        self.is_ready = False
        self._pid: int | None = None
        self.log = log
        ours, theirs = socket.socketpair()
        self._mailbox = Mailbox(loop, Channel(ours))
        try:
            with theirs:
                self._process = launch(theirs.fileno())
        except BaseException:
            self._mailbox.close()
            log.close()
            raise

    def is_alive(self) -> bool:
        return not self._process.has_ended()

    def start_child(self, message: protocol.StartChild, channel: int, log: int) -> int:
        """Returns the child's process id."""
        self._mailbox.send(message, channel, log)
        return self._answer(protocol.ChildStarted, _ANSWER_TIMEOUT, "start an arm").pid

    @contextlib.contextmanager
    def ending(self, pids: Sequence[int]) -> Iterator[None]:
        """By the end of the block, these arms and all their descendants are gone."""
        self._mailbox.send(protocol.EndChildren(list(pids)))
        place = next(self._expected)
        try:
            yield
        finally:
            # Without an answer the parent is gone, and its supervisor has ended the whole tree.
            with contextlib.suppress(Stop):
                self._answer(protocol.ChildrenEnded, _ANSWER_TIMEOUT, "end an arm", place=place)
            for pid in pids:
                self._exits.pop(pid, None)

    def exit_code(self, pid: int) -> int | None:
        self._sort_inbox()
        return self._exits.get(pid)

    def death(self) -> Stop:
        found = self._process.failure(self.subject)
        if found and found.status != "skipped":
            return found
        return Stop("failed", f"{self.subject} exited")

    def _sort_inbox(self) -> None:
        while self._mailbox.inbox:
            if isinstance(message := self._mailbox.inbox.popleft(), protocol.ChildExited):
                self._exits[message.pid] = message.code
            else:
                self._answers[next(self._received)] = message

    def _answer(
        self, kind: type[M], timeout: float, task: str, quiet: bool = True, place: int = 0
    ) -> M:
        """Waits for a message of this kind. Otherwise it closes the process and raises Stop."""
        place = place or next(self._expected)

        def settled() -> bool:
            self._sort_inbox()
            return place in self._answers or not self.is_alive()

        if not self._loop.wait(settled, 1, quiet) and self._pid:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self._pid, signal.SIGCONT)  # an arm may have stopped it
        in_time = self._loop.wait(settled, timeout - 1, quiet)
        answer = self._answers.pop(place, None)
        if isinstance(answer, kind):
            return answer
        if isinstance(answer, protocol.Failed):
            stop = answer.as_stop()
        elif in_time:
            stop = self.death()
        else:
            stop = Stop("timeout", f"{self.subject} did not {task} within {timeout:g} s")
        self.close()
        raise stop

    def close(self) -> None:
        self._mailbox.close()
        if self.is_ready:
            # Outside Linux, only the parent can find its arms, so it gets time to end them.
            self._loop.wait(self._process.has_ended, 1, quiet=True)
        self._process.end()
        self.log.close()


class Interpreter(Parent):
    """The parent of one side, or of all sides."""

    def __init__(
        self, loop: EventLoop, python: Command, log_path: Path, title: str, imports: protocol.Import
    ) -> None:
        def launch(channel: int) -> Process:
            command = Command(
                [*python.argv, boot.SCRIPT, "parent", str(channel)], python.cwd, python.env
            )
            return Supervised(loop, command, self.log, [channel])

        super().__init__(loop, Log(loop, log_path, title), launch)
        self.has_imported = False  # torch, but perhaps not yet the preloads
        self.imports = imports
        self._mailbox.send(imports)

    @property
    def has_imports(self) -> bool:
        return bool(self.imports.modules or self.imports.third_party)

    def await_imports(self, timeout: float) -> protocol.Serving:
        self._pid = self._answer(protocol.Imported, timeout, "import torch", quiet=False).pid
        self.has_imported = True
        serving = self._answer(protocol.Serving, timeout, "import what backends need", quiet=False)
        self.is_ready = True
        return serving
