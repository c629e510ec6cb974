"""Runs a command, and leaves none of its descendants behind.

The supervisor holds one end of a socket to the host. When the command ends, or that socket closes
(even because the host was killed), it ends the whole tree. It runs no code of the user's, so it
cannot be hung by any. It is a fork of the host, since a new interpreter would cost more than many
commands do.
"""

import contextlib
import dataclasses
import gc
import itertools
import os
import select
import signal
import traceback
from collections.abc import Mapping, Sequence
from pathlib import Path

from benchenv.processes import interrupts
from benchenv.processes.kernel_reports import KernelReports
from benchenv.worker import protocol
from benchenv.worker.process import tree
from benchenv.worker.process.channel import Channel
from benchenv.worker.process.tracing import seccomp


@dataclasses.dataclass(frozen=True)
class Command:
    argv: Sequence[str]
    cwd: Path
    env: Mapping[str, str]
    memory: int | None = None  # the most that its whole tree may keep resident
    trace: KernelReports | None = None


def start(command: Command, socket: int, log: int, passed: Sequence[int]) -> int:
    """Returns the supervisor's process id. The command inherits the `passed` descriptors."""
    with interrupts.deferred():  # an interrupt in the fork would run the host's cleanup twice
        if pid := os.fork():
            return pid
        try:
            gc.disable()  # the host's garbage may own files and folders
            os.setsid()  # Ctrl-C is for the host alone
            _keep_only(log, [socket, *passed])
            _supervise(command, Channel.inherited(socket), passed)
        except BaseException:
            os.write(2, traceback.format_exc().encode())
            os._exit(1)
        os._exit(0)


def _keep_only(log: int, descriptors: Sequence[int]) -> None:
    """The host's sockets and file locks must close when the host closes them."""
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(log, 1)
    os.dup2(log, 2)
    highest = max(map(int, os.listdir("/dev/fd")))
    for kept, next_kept in itertools.pairwise([2, *sorted(descriptors), highest + 1]):
        os.closerange(kept + 1, next_kept)


def _supervise(command: Command, host: Channel, passed: Sequence[int]) -> None:
    tree.adopt_orphans()
    child_ended, _ = tree.watch_children()
    # Schedulers signal every process of a job. The host decides what that means.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda *_: None)
    if (pid := os.fork()) == 0:
        _exec(command, host, passed)
    for descriptor in passed:
        os.close(descriptor)
    code, socket = None, host.connection.fileno()
    while code is None:
        if socket in select.select([socket, child_ended], [], [])[0]:
            break
        os.read(child_ended, 4096)
        code = tree.reap().get(pid)
    if code is None:
        tree.kill([pid])
        tree.wait([pid])
    else:
        with contextlib.suppress(OSError):
            os.killpg(pid, signal.SIGKILL)
    tree.sweep()
    with contextlib.suppress(OSError):
        host.send(protocol.CommandEnded(code))


def _exec(command: Command, host: Channel, passed: Sequence[int]) -> None:
    try:
        os.setpgid(0, 0)
        tree.die_with_parent()
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)
        for descriptor in passed:
            os.set_inheritable(descriptor, True)
        os.chdir(command.cwd)
        if command.trace and command.trace.asks_kernel:
            host.send(protocol.TraceStarted(), seccomp.listen())
        os.execvpe(command.argv[0], [*command.argv], command.env)
    except OSError as error:
        host.send(protocol.Failed("failed", f"cannot start {command.argv[0]}: {error.strerror}"))
    finally:
        os._exit(127)
