"""Runs a command under a supervisor, which ends its whole tree."""

import contextlib
import dataclasses
import logging
import shlex
import signal
import socket
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from benchenv.processes import descendants
from benchenv.processes.event_loop import EventLoop, Mailbox
from benchenv.processes.kernel_reports import KernelReports
from benchenv.processes.logs import Log
from benchenv.worker import boot, protocol
from benchenv.worker.outcomes import Stop, judge_exit
from benchenv.worker.process.channel import Channel

logger = logging.getLogger(__name__)
_SUPERVISOR_TIMEOUT = 30


@dataclasses.dataclass(frozen=True)
class Command:
    argv: Sequence[str]
    cwd: Path
    env: Mapping[str, str]
    memory: int | None = None  # the most that its whole tree may keep resident
    trace: KernelReports | None = None


class Supervised:
    def __init__(
        self, loop: EventLoop, command: Command, log: Log, descriptors: Sequence[int] = ()
    ) -> None:
        logger.debug("starting in %s: %s", command.cwd, shlex.join(command.argv))
        self._loop = loop
        self._memory = command.memory
        ours, theirs = socket.socketpair()
        with theirs:
            self._supervisor = subprocess.Popen(
                [sys.executable, "-I", "-S", boot.SCRIPT, "supervisor", str(theirs.fileno())],
                stdin=subprocess.DEVNULL,
                stdout=log.inlet,
                stderr=log.inlet,
                pass_fds=[theirs.fileno(), *descriptors],
                start_new_session=True,  # Ctrl-C is for the host alone
            )
        self._mailbox = Mailbox(loop, Channel(ours))
        if command.trace:
            self._mailbox.on_trace = command.trace.listen
        asks_kernel = bool(command.trace and command.trace.asks_kernel)
        self._mailbox.send(
            protocol.RunCommand(
                [*command.argv], str(command.cwd), {**command.env}, [*descriptors], asks_kernel
            )
        )

    def has_ended(self) -> bool:
        return not self._mailbox.open

    def await_end(self, timeout: float, subject: str) -> Stop | None:
        """Waits for the command.

        Returns None if it succeeded within its limits, or else why not.
        """
        loop, limit = self._loop, self._memory
        deadline = loop.clock + timeout
        period = descendants.MEMORY_PERIOD if limit else timeout
        while not loop.wait(self.has_ended, min(period, deadline - loop.clock)):
            if loop.clock >= deadline:
                return Stop("timeout", f"{subject} passed its limit of {timeout:g} s")
            try:
                used = descendants.memory(descendants.family(self._supervisor.pid)[1:])
                descendants.hold_to_limit(used, limit, subject)
            except Stop as stop:
                return stop
        return self.failure(subject)

    def failure(self, subject: str) -> Stop | None:
        """For a command that has ended, returns why it failed, or None if it succeeded."""
        if not self._mailbox.inbox:
            return judge_exit(self._supervisor.wait(), f"the supervisor of {subject}")
        report = self._mailbox.inbox[0]
        if isinstance(report, protocol.Failed):
            return report.as_stop()
        assert isinstance(report, protocol.CommandEnded)
        return judge_exit(report.code, subject) if report.code else None

    def end(self) -> None:
        self._mailbox.close()
        self._supervisor.send_signal(signal.SIGCONT)  # its command may have stopped it
        # After a timeout, something is stuck in the kernel, and no signal would help.
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._supervisor.wait(_SUPERVISOR_TIMEOUT)


@dataclasses.dataclass(frozen=True)
class Completed:
    failure: Stop | None
    output: str  # only its last part


def run(
    loop: EventLoop,
    command: Command,
    log_path: Path,
    timeout: float,
    subject: str,
    on_output: Callable[[str], None] | None = None,
) -> Completed:
    """Runs a command to its end, or to the timeout."""
    with contextlib.closing(Log(loop, log_path, shlex.join(command.argv), on_output)) as log:
        process = Supervised(loop, command, log)
        try:
            failure = process.await_end(timeout, subject)
        finally:
            process.end()
        return Completed(failure, log.recent())
