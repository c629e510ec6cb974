"""The interpreter of one side or of all: imports torch once, then forks an arm on request.

It runs no tensor work and never touches a device. A fork would inherit a thread pool without its
threads, and hang.
"""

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
from . import arm, preloading, side_entry, tree
from .channel import Channel


def main(descriptor: str) -> None:
    host = Channel.inherited(int(descriptor))
    message = host.receive()
    if not isinstance(message, protocol.Import):
        return
    tree.adopt_orphans()
    faulthandler.enable()
    gc.disable()  # imports make little garbage, and looking for it takes a fifth of their time
    with preloading.noting_uses(message.own_modules, message.own_variables, False) as used:
        try:
            for module in message.modules:
                importlib.import_module(module)
        except Exception as error:
            traceback.print_exc()
            host.send(protocol.Failed("failed", f"cannot import {module}: {describe(error)}"))
            return
        host.send(protocol.Imported(os.getpid()))
        # These only save each arm some time. An arm that needs a broken one reports it itself.
        for module, _, function in (name.partition(":") for name in message.preloads):
            with contextlib.suppress(Exception):
                loaded = importlib.import_module(module)
                if function:
                    getattr(loaded, function)()
    used += (name for name in message.own_modules if name in sys.modules)  # perhaps by a .pth file
    serving = protocol.Serving(used, preloading.import_third_party(message))
    devices.kinds()  # loaded once here, for every fork
    metrics.known()
    # Otherwise each fork's first collection would touch, and so copy, every page of the heap.
    gc.freeze()
    gc.enable()
    Parent(host).serve(serving)


class Parent:
    def __init__(self, host: Channel) -> None:
        self.original = host
        self.arms: set[int] = set()
        self.spare: tuple[int, Channel] | None = None
        self.helpers = set(tree.children())
        self.child_ended, self.wakeup = tree.watch_children()

    def serve(self, serving: protocol.Serving) -> NoReturn:
        try:
            self.original.send(serving)
            while self._serve_once():
                pass
        except Exception:
            traceback.print_exc()
        finally:
            tree.kill(self.arms)
            os._exit(0)

    def _serve_once(self) -> bool:
        from_host = self.original.connection.fileno()
        readable = select.select([from_host, self.child_ended], [], [])[0]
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
                    self.original.send(protocol.ChildExited(pid, code))
        if from_host in readable and not self.original.read():
            return False
        while self.original.inbox:
            message = self.original.inbox.popleft()
            if isinstance(message, protocol.StartChild):
                self.original.send(self._start(message))
            elif isinstance(message, protocol.EndChildren):
                self.original.send(self._end(message))
        return True

    def _start(self, message: protocol.StartChild) -> protocol.ChildStarted:
        descriptors = [self.original.descriptors.popleft() for _ in ("channel", "log")]
        pid, channel = self.spare or self._fork(descriptors)
        self.spare = None
        with channel.connection, contextlib.suppress(OSError):  # ChildExited reports a death
            channel.send(message, descriptors)
        for descriptor in descriptors:
            os.close(descriptor)
        self.arms.add(pid)
        # Forking torch takes milliseconds, so the next fork is made while this arm is built. It
        # is made before the answer is sent, so it never overlaps with timing.
        self.spare = self._fork([])
        return protocol.ChildStarted(pid)

    def _end(self, message: protocol.EndChildren) -> protocol.ChildrenEnded:
        ending = self.arms.intersection(message.pids)
        self.arms -= ending
        tree.kill(ending)
        tree.wait(ending)
        # A live arm adopts its own orphans, so any stray here belongs to one that has ended.
        tree.sweep(keep={*self.arms, *self.helpers, self.spare[0] if self.spare else 0})
        return protocol.ChildrenEnded()

    def _fork(self, unwanted: list[int]) -> tuple[int, Channel]:
        """Forks a child that sleeps until it is told which program to run."""
        ours, theirs = socket.socketpair()
        if (pid := os.fork()) == 0:
            try:
                ours.close()
                self.original.connection.close()
                signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                signal.set_wakeup_fd(-1)  # from Python 3.12 on, asyncio may have done so already
                for descriptor in (*unwanted, self.child_ended, self.wakeup):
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
    message = parent.receive()
    if not isinstance(message, protocol.StartChild):
        return
    parent.connection.close()
    channel, log = parent.descriptors
    os.dup2(log, 1)
    os.dup2(log, 2)
    os.close(log)
    if message.side:
        side_entry.enter(**message.side)
    if message.env is None:
        if message.program == "arm":  # imported at the top, so that no fork has to load it
            arm.main(str(channel))
        importlib.import_module(f".{message.program}", __package__).main(str(channel))
    os.set_inheritable(channel, True)
    argv = [sys.executable, boot.SCRIPT, message.program, str(channel)]
    os.execve(sys.executable, argv, {**os.environ, **(message.env or {})})
