"""Runs a command, and leaves none of its descendants behind.

The supervisor holds one end of a socket to the host. When the command ends, or that socket closes
(even because the host was killed), it ends the whole tree. It runs no code of the user's, so it
cannot be hung by any.
"""

import contextlib
import os
import select
import signal

from .. import protocol
from . import seccomp, tree
from .channel import Channel


def main(descriptor: str) -> None:
    host = Channel.inherited(int(descriptor))
    command = host.receive()
    if not isinstance(command, protocol.RunCommand):
        return
    tree.adopt_orphans()
    child_ended, _ = tree.watch_children()
    # Schedulers signal every process of a job. The host decides what that means.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda *_: None)
    if (pid := os.fork()) == 0:
        _exec(command, host)
    for passed in command.descriptors:
        os.close(passed)
    code = None
    while code is None:
        if int(descriptor) in select.select([int(descriptor), child_ended], [], [])[0]:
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


def _exec(command: protocol.RunCommand, host: Channel) -> None:
    try:
        os.setpgid(0, 0)
        tree.die_with_parent()
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)
        os.chdir(command.cwd)
        if command.asks_kernel:
            host.send(protocol.TraceStarted(), seccomp.listen())
        os.execvpe(command.argv[0], command.argv, command.env)
    except OSError as error:
        host.send(protocol.Failed("failed", f"cannot start {command.argv[0]}: {error.strerror}"))
    finally:
        os._exit(127)
