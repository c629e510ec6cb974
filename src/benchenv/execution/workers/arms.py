"""The runner's handle on one live arm. It enforces the arm's limits from outside."""

import contextlib
import dataclasses
import json
import os
import re
import signal
import socket
from typing import TYPE_CHECKING

from benchenv.execution.workers.parents import Parent
from benchenv.processes import descendants
from benchenv.processes.descendants import MEMORY_PERIOD
from benchenv.processes.event_loop import EventLoop, Mailbox
from benchenv.processes.logs import Log
from benchenv.processes.traces import Trace
from benchenv.worker.outcomes import Stop, judge_exit
from benchenv.worker.process.channel import Channel, Message
from benchenv.worker.spec import Spec

if TYPE_CHECKING:
    import psutil

_SOCKET_ROOM = 4096
_STACK_WAIT = 0.3


class ParentDied(Stop):
    """An arm lost its parent while it waited, through no fault of its own."""


@dataclasses.dataclass(frozen=True)
class Bounds:
    timeout: float
    memory: int | None
    code: str  # the name of the file in which a hang is looked for


class LiveArm:
    def __init__(self, loop: EventLoop, parent: Parent, log: Log, bounds: Bounds) -> None:
        self.parent = parent
        self.log = log
        self.pid: int | None = None
        self.modules_at_failure: list[str] = []
        self.loop = loop
        self._bounds = bounds
        self._time_left = bounds.timeout
        self._next_memory_check = loop.clock + MEMORY_PERIOD
        self._paused = False
        self._since = loop.clock
        self._detached: list[psutil.Process] | None = []  # None: to be looked for
        ours, self._theirs = socket.socketpair()
        self._line = Mailbox(loop, Channel(ours))

    def start(
        self, spec: Spec, fresh: dict[str, str] | None, trace: Trace | None = None
    ) -> Message:
        """Returns when the arm is built, checked and warm; a staged one, when it is built."""
        order = vars(spec)
        if trace:
            self._line.on_trace = trace.listen
        # Sent ahead, the arm need not wait for the parent's answer. A large one would block here.
        if ahead := len(json.dumps(order)) < _SOCKET_ROOM:
            self._line.send(order)
        with self._theirs:
            self.pid = self.parent.start_arm(fresh, self._theirs.fileno(), self.log.inlet)
        if not ahead:
            self._line.send(order)
        return self._await_answer(quiet=False)

    def let_work(self) -> None:
        """Its time runs on while the runner attends to others."""
        self._since = self.loop.clock

    def needs_attention(self) -> bool:
        try:
            return self._is_settled() or self.loop.clock - self._since >= self._time_left
        except Stop:
            self._next_memory_check = 0  # so that collecting it finds the same
            return True

    def collect(self) -> Message:
        """The answer to the work that it was left with."""
        ended = self._line.arrived if self._line.inbox else self.loop.clock
        self._time_left -= max(0, ended - self._since)
        return self._await_answer(quiet=False)

    def ask(self, order: Message) -> Message:
        if not self.parent.is_alive():
            death = self.parent.death()
            raise ParentDied(death.status, death.reason)
        if self._paused:
            self._paused = False
            self._signal_all(signal.SIGCONT)
        self._line.send(order)
        return self._await_answer(quiet=True)

    def _await_answer(self, quiet: bool) -> Message:
        """Raises Stop unless the arm answers well. Only this wait counts towards its timeout."""
        started = self.loop.clock
        in_time = self.loop.wait(self._is_settled, self._time_left, quiet)
        self._time_left -= self.loop.clock - started
        if not in_time:
            raise Stop("timeout", f"passed its limit of {self._bounds.timeout:g} s{self._where()}")
        if not self._line.inbox:
            # Its last words travel on another socket than the news of its end, and may lag.
            self.loop.wait(lambda: self._line.inbox or not self._line.open, 0.05, quiet=True)
        if not self._line.inbox:
            code = self._exit_code()
            if code is None:
                raise self.parent.death()
            raise judge_exit(code, "the scenario, before it was measured," if code >= 0 else "it")
        answer = self._line.inbox.popleft()
        if "status" in answer:
            self.modules_at_failure = answer.get("modules", [])
            raise Stop(answer["status"], answer["reason"])
        descendants.hold_to_limit(answer.get("peak", 0), self._bounds.memory)
        if answer.get("children"):
            self._detached = None
        return answer

    def pause(self) -> None:
        """Idle thread pools spin for a while, which would take time from the next arm."""
        self._paused = True
        self._signal_all(signal.SIGSTOP)

    def _exit_code(self) -> int | None:
        return self.parent.exit_code(self.pid) if self.pid else None

    def _is_running(self) -> bool:
        return self._exit_code() is None and self.parent.is_alive()

    def _is_settled(self) -> bool:
        if self._line.inbox or not self._is_running():
            return True
        if self._bounds.memory and self.loop.clock >= self._next_memory_check:
            self._next_memory_check = self.loop.clock + MEMORY_PERIOD
            used = descendants.memory(descendants.family(self.pid)) if self.pid else 0
            descendants.hold_to_limit(used, self._bounds.memory)
        return False

    def _signal_all(self, number: int) -> None:
        if self.pid and self._is_running():
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self.pid, number)
            if self._detached is None:
                self._detached = descendants.outside_group(self.pid)
            for process in self._detached:
                descendants.send(process, number)

    def _where(self) -> str:
        """Has a hung arm write its Python stack to the log, and picks the innermost line."""
        if not (self.pid and self._is_running()):
            return ""
        with contextlib.suppress(ProcessLookupError):
            os.kill(self.pid, signal.SIGUSR1)
        self.loop.wait(lambda: False, _STACK_WAIT, quiet=True)
        frames = re.findall(r'File "([^"]*)", line (\d+) in (\S+)', self.log.recent())
        own = [frame for frame in frames if os.path.basename(frame[0]) == self._bounds.code]
        return f", at {self._bounds.code}:{own[0][1]} in {own[0][2]}" if own else ""

    def close(self) -> None:
        self._theirs.close()
        self._line.close()
        self.log.close()
