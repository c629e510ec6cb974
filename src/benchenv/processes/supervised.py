"""Runs a command under a keeper, which ends its whole tree."""

import dataclasses
import shlex
import signal
import socket
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from benchenv import worker
from benchenv.processes import descendants
from benchenv.processes.logs import Log
from benchenv.processes.reactor import Mailbox, Reactor
from benchenv.processes.traces import Trace
from benchenv.worker.channel import Channel
from benchenv.worker.outcomes import Stop, judge_exit

BOOT = str(Path(worker.__file__).with_name("boot.py"))
_KEEPER_PATIENCE = 30


@dataclasses.dataclass(frozen=True)
class Command:
    argv: Sequence[str]
    cwd: Path
    env: Mapping[str, str]
    memory: int | None = None  # the most that its whole tree may keep resident
    trace: Trace | None = None


class Supervised:
    def __init__(
        self, reactor: Reactor, command: Command, log: Log, descriptors: Sequence[int] = ()
    ) -> None:
        self._reactor = reactor
        self._memory = command.memory
        ours, theirs = socket.socketpair()
        with theirs:
            self._keeper = subprocess.Popen(
                [sys.executable, "-I", "-S", BOOT, "keeper", str(theirs.fileno())],
                stdin=subprocess.DEVNULL,
                stdout=log.inlet,
                stderr=log.inlet,
                pass_fds=[theirs.fileno(), *descriptors],
                start_new_session=True,  # Ctrl-C is for the runner alone
            )
        self._line = Mailbox(reactor, Channel(ours))
        if command.trace:
            self._line.on_trace = command.trace.listen
        self._line.send(
            {
                "argv": list(command.argv),
                "cwd": str(command.cwd),
                "env": dict(command.env),
                "descriptors": list(descriptors),
                "asks_kernel": bool(command.trace and command.trace.asks_kernel),
            }
        )

    def has_ended(self) -> bool:
        return not self._line.open

    def await_end(self, timeout: float, subject: str) -> Stop | None:
        """Returns why the command did not succeed within its limits; None if it did."""
        reactor, limit = self._reactor, self._memory
        deadline, period = reactor.clock + timeout, descendants.MEMORY_PERIOD if limit else timeout
        while not reactor.wait(self.has_ended, min(period, deadline - reactor.clock)):
            if reactor.clock >= deadline:
                return Stop("timeout", f"{subject} passed its limit of {timeout:g} s")
            try:
                used = descendants.memory(descendants.family(self._keeper.pid)[1:])
                descendants.hold_to_limit(used, limit, subject)
            except Stop as stop:
                return stop
        return self.failure(subject)

    def failure(self, subject: str) -> Stop | None:
        """Why a command that has ended did not succeed; None if it did."""
        if not self._line.inbox:
            return judge_exit(self._keeper.wait(), f"the keeper of {subject}")
        report = self._line.inbox[0]
        if "error" in report:
            return Stop("failed", report["error"])
        return judge_exit(report["code"], subject) if report["code"] else None

    def end(self) -> None:
        self._line.close()
        self._keeper.send_signal(signal.SIGCONT)  # its command may have stopped it
        try:
            self._keeper.wait(_KEEPER_PATIENCE)
        except subprocess.TimeoutExpired:
            # Something is stuck in the kernel, and no signal would help. The keeper waits on.
            return


@dataclasses.dataclass(frozen=True)
class Completed:
    failure: Stop | None
    output: str  # the end of it


def run(
    reactor: Reactor,
    command: Command,
    log_path: Path,
    timeout: float,
    subject: str,
    on_output: Callable[[str], None] | None = None,
) -> Completed:
    """Runs a command to its end, or to the timeout."""
    log = Log(reactor, log_path, shlex.join(command.argv), on_output)
    try:
        process = Supervised(reactor, command, log)
        try:
            failure = process.await_end(timeout, subject)
        finally:
            process.end()
        return Completed(failure, log.recent())
    finally:
        log.close()
