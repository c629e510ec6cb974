"""A side's interpreter for one round: imports torch once, then forks an arm on request.

It runs no tensor work and never touches a device. A fork would inherit a thread pool without its
threads, and hang.
"""

from __future__ import annotations

import contextlib
import faulthandler
import gc
import importlib
import os
import select
import signal
import socket
import sys
import traceback
from typing import NoReturn

from .. import boot, devices, metrics, protocol
from ..outcomes import describe
from . import arm, tree
from .channel import Channel


def main(descriptor: str) -> None:
    runner = Channel.inherited(int(descriptor))
    order = runner.receive()
    if not isinstance(order, protocol.Import):
        return
    tree.adopt_orphans()
    faulthandler.enable()
    try:
        for module in order.modules:
            importlib.import_module(module)
    except Exception as error:
        traceback.print_exc()
        runner.send(protocol.Failed("failed", f"cannot import {module}: {describe(error)}"))
        return
    runner.send(protocol.Imported(os.getpid()))
    # These only save each arm some time. An arm that needs a broken one reports it itself.
    for module in order.preloads:
        with contextlib.suppress(Exception):
            importlib.import_module(module)
    devices.kinds()  # loaded once here, for every fork
    metrics.known()
    # Otherwise each fork's first collection would touch, and so copy, every page of the heap.
    gc.freeze()
    Parent(runner).serve()


class Parent:
    def __init__(self, runner: Channel) -> None:
        self.runner = runner
        self.arms: set[int] = set()
        self.spare: tuple[int, Channel] | None = None
        self.helpers = set(tree.children())
        self.child_ended = tree.watch_children()

    def serve(self) -> NoReturn:
        try:
            self.runner.send(protocol.Serving())
            while self._serve_once():
                pass
        except Exception:
            traceback.print_exc()
        finally:
            tree.kill(self.arms)
            os._exit(0)

    def _serve_once(self) -> bool:
        line = self.runner.connection.fileno()
        readable = select.select([line, self.child_ended], [], [])[0]
        if self.child_ended in readable:
            os.read(self.child_ended, 4096)
            for pid, code in tree.reap().items():
                if self.spare and pid == self.spare[0]:
                    self.spare[1].connection.close()
                    self.spare = None
                elif pid in self.arms:
                    self.arms.remove(pid)
                    with contextlib.suppress(OSError):
                        os.killpg(pid, signal.SIGKILL)
                    self.runner.send(protocol.ChildExited(pid, code))
        if line in readable and not self.runner.read():
            return False
        while self.runner.inbox:
            order = self.runner.inbox.popleft()
            if isinstance(order, protocol.StartChild):
                self.runner.send(self._start(order))
            elif isinstance(order, protocol.EndChildren):
                self.runner.send(self._end(order))
        return True

    def _start(self, order: protocol.StartChild) -> protocol.ChildStarted:
        descriptors = [self.runner.descriptors.popleft() for _ in ("channel", "log")]
        (pid, line), self.spare = self.spare or self._fork(descriptors), None
        with line.connection, contextlib.suppress(OSError):  # a death is reported as any other
            line.send(order, descriptors)
        for descriptor in descriptors:
            os.close(descriptor)
        self.arms.add(pid)
        # Forking torch takes milliseconds, so the next fork is made while this arm is built. The
        # answer follows it, and so does all timing.
        self.spare = self._fork([])
        return protocol.ChildStarted(pid)

    def _end(self, order: protocol.EndChildren) -> protocol.ChildrenEnded:
        ending = self.arms.intersection(order.pids)
        self.arms -= ending
        tree.kill(ending)
        tree.wait(ending)
        # A live arm adopts its own orphans, so any stray here belongs to one that has ended.
        tree.sweep(keep={*self.arms, *self.helpers, self.spare[0] if self.spare else 0})
        return protocol.ChildrenEnded()

    def _fork(self, unwanted: list[int]) -> tuple[int, Channel]:
        """A child that sleeps until it is told which arm to be."""
        ours, theirs = socket.socketpair()
        if (pid := os.fork()) == 0:
            try:
                ours.close()
                self.runner.connection.close()
                signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                for descriptor in (*unwanted, self.child_ended, signal.set_wakeup_fd(-1)):
                    os.close(descriptor)
                _become_arm(Channel(theirs))
            except BaseException:
                traceback.print_exc()
            finally:
                os._exit(1)
        theirs.close()
        with contextlib.suppress(OSError):
            os.setpgid(pid, pid)
        return pid, Channel(ours)


def _become_arm(parent: Channel) -> None:
    tree.adopt_orphans()
    tree.die_with_parent()
    order = parent.receive()
    if not isinstance(order, protocol.StartChild):
        return
    parent.connection.close()
    channel, log = parent.descriptors
    os.dup2(log, 1)
    os.dup2(log, 2)
    os.close(log)
    if order.env is None:
        # The arm's code is imported at the top, so that no fork has to load it.
        is_arm = order.program == "arm"
        (arm if is_arm else importlib.import_module(f".{order.program}", __package__)).main(
            str(channel)
        )
    os.set_inheritable(channel, True)
    argv = [sys.executable, boot.SCRIPT, order.program, str(channel)]
    os.execve(sys.executable, argv, {**os.environ, **(order.env or {})})
