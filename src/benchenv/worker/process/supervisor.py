"""Runs a command, and leaves none of its descendants behind.

The supervisor holds one end of a socket to the runner. When the command ends, or that socket closes
(even because the runner was killed), it ends the whole tree. It runs no code of the user's, so it
cannot be hung by any.
"""

from __future__ import annotations

import contextlib
import os
import select
import signal

from .. import protocol
from . import seccomp, tree
from .channel import Channel


def main(descriptor: str) -> None:
    runner = Channel.inherited(int(descriptor))
    order = runner.receive()
    if not isinstance(order, protocol.RunCommand):
        return
    tree.adopt_orphans()
    child_ended = tree.watch_children()
    # Schedulers signal every process of a job. The runner decides what that means.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda *_: None)
    if (pid := os.fork()) == 0:
        _become(order, runner)
    for passed in order.descriptors:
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
        runner.send(protocol.CommandEnded(code))


def _become(order: protocol.RunCommand, runner: Channel) -> None:
    try:
        os.setpgid(0, 0)
        tree.die_with_parent()
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)
        os.chdir(order.cwd)
        if order.asks_kernel:
            runner.send(protocol.TraceStarted(), seccomp.listen())
        os.execvpe(order.argv[0], order.argv, order.env)
    except OSError as error:
        runner.send(protocol.Failed("failed", f"cannot start {order.argv[0]}: {error.strerror}"))
    finally:
        os._exit(127)
