"""The workload's own peak memory, from before `build` through its first calls."""

import gc
import os
import socket
import subprocess
import sys
import threading
import time
from typing import Any

from .. import devices
from ..measure import command, memory
from ..metrics.builtin import LEAK, OWN_MEMORY
from ..outcomes import judge_exit
from ..protocol import Inspected
from ..ranks import agree
from . import Calls, Inspection, leaks, resident
from .peaks import Peaks

# Where threads or processes work at once, the peak of one call depends on how they overlap.
_CALLS_IF_VARYING, _SECONDS_IF_VARYING = 20, 1.0
_STARTS_A_PROCESS = ("os.fork", "os.posix_spawn", "os.system", "subprocess.Popen")
# It prints the id of a child, which runs the command once the shell has ended.
_HAND_OVER = 'exec 3<&0; (read -r _ <&3; exec "$@" 3<&-) & echo $! >&3'


class OwnMemory(Inspection):
    def before_build(self, torch: Any) -> None:
        self._torch, self._varies = torch, False
        self._peaks = Peaks(self.spec, torch)
        start = threading.Thread.start

        def noting_start(thread: threading.Thread) -> None:
            self._varies = True
            start(thread)

        def on_event(event: str, _arguments: object) -> None:
            self._varies |= event in _STARTS_A_PROCESS

        threading.Thread.start = noting_start  # type: ignore[method-assign, assignment]
        sys.addaudithook(on_event)

    def of_calls(self, calls: Calls) -> Inspected:
        peaks = self._peaks
        self._first_calls(calls)
        if calls.runs_once:
            return Inspected({OWN_MEMORY.name: peaks.total()}, varies=self._varies)
        device = devices.in_use(self._torch)
        peaks.mark()
        before = leaks.held(device)
        calls.repeat()
        peaks.mark()
        of_last_call = before, leaks.held(device)
        deadline = time.monotonic() + _SECONDS_IF_VARYING
        for _ in range(agree(_CALLS_IF_VARYING if self._varies or peaks.children.peak else 0)):
            if agree(time.monotonic() < deadline):
                calls.repeat()
        found: dict[str, float] = {OWN_MEMORY.name: peaks.total()}
        found[LEAK.name] = leaks.per_call(calls, device, of_last_call)
        return Inspected(found, varies=self._varies or peaks.children.peak > 0)

    def _first_calls(self, calls: Calls) -> None:
        compiles, varied = self.spec.backend != "eager", self._varies
        # A device's libraries load in the first call, and take hundreds of megabytes.
        if agree(compiles or devices.in_use(self._torch).is_accelerator) and not calls.runs_once:
            with self._peaks.counting_only_tensors(calls.workload.tensors, compiles):
                calls.compile()
                calls.repeat(calls.to_settle)
            self._varies = varied if compiles else self._varies
        else:
            gc.collect()
            self._peaks.mark()
            calls.compile()
            calls.repeat()

    def of_command(self, argv: list[str]) -> Inspected:
        children = resident.Children()
        largest = _peak_of(argv)
        together = children.stop()
        return Inspected(
            {OWN_MEMORY.name: max(largest, together)}, varies=children.most_threads > 1
        )


def _peak_of(argv: list[str]) -> int:
    """A process inherits its parent's peak. So a small shell starts it, and this one adopts it."""
    ours, theirs = socket.socketpair()
    with ours, theirs:
        subprocess.run(
            ["/bin/sh", "-c", _HAND_OVER, "sh", *argv], stdin=theirs.fileno(), check=True
        )
        pid = int(ours.recv(32))
    _, status, usage = os.wait4(pid, 0)
    if code := os.waitstatus_to_exitcode(status):
        raise judge_exit(code, "the command")
    return usage.ru_maxrss * memory.RUSAGE_UNIT


class _WithoutLinux(Inspection):
    """Other systems tell only the peak of the whole process, which cannot be forgotten."""

    def before_build(self, torch: Any) -> None:
        self._base = memory.peak()

    def of_command(self, argv: list[str]) -> Inspected:
        return Inspected({OWN_MEMORY.name: command.execute(argv, "the command")[1]})

    def of_calls(self, calls: Calls) -> Inspected:
        calls.compile()
        calls.repeat(1 if calls.runs_once else calls.to_settle + 1)
        return Inspected({OWN_MEMORY.name: memory.peak() - self._base})


INSPECTION = OwnMemory if sys.platform == "linux" else _WithoutLinux
