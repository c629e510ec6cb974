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
import sys
import traceback
from typing import NoReturn

from . import arm, tree
from .channel import Channel, Message
from .outcomes import describe


def main(descriptor: str) -> None:
    runner = Channel.inherited(int(descriptor))
    if (order := runner.receive()) is None:
        return
    tree.adopt_orphans()
    faulthandler.enable()
    try:
        for module in order["imports"]:
            importlib.import_module(module)
    except Exception as error:
        traceback.print_exc()
        runner.send({"event": "failed", "reason": f"cannot import {module}: {describe(error)}"})
        return
    # These only save each arm some time. An arm that needs a broken one reports it itself.
    for module in order["preloads"]:
        with contextlib.suppress(Exception):
            importlib.import_module(module)
    # Otherwise each fork's first collection would touch, and so copy, every page of the heap.
    gc.freeze()
    Parent(runner).serve()


class Parent:
    def __init__(self, runner: Channel) -> None:
        self.runner = runner
        self.arms: set[int] = set()
        self.helpers = set(tree.children())
        self.child_ended = tree.watch_children()

    def serve(self) -> NoReturn:
        try:
            self.runner.send({"event": "ready"})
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
                if pid in self.arms:
                    self.arms.remove(pid)
                    with contextlib.suppress(OSError):
                        os.killpg(pid, signal.SIGKILL)
                    self.runner.send({"event": "exited", "pid": pid, "code": code})
        if line in readable and not self.runner.read():
            return False
        while self.runner.inbox:
            order = self.runner.inbox.popleft()
            self.runner.send(self._start(order) if order["do"] == "start" else self._end(order))
        return True

    def _start(self, order: Message) -> Message:
        channel, log = self.runner.descriptors.popleft(), self.runner.descriptors.popleft()
        if (pid := os.fork()) == 0:
            self._become_arm(order, channel, log)
        with contextlib.suppress(OSError):
            os.setpgid(pid, pid)
        os.close(channel)
        os.close(log)
        self.arms.add(pid)
        return {"event": "started", "pid": pid}

    def _end(self, order: Message) -> Message:
        # A live arm adopts its own orphans, so any stray here belongs to one that has ended.
        tree.kill(self.arms.intersection(order["pids"]))
        self.arms.difference_update(order["pids"])
        tree.sweep(keep=self.arms | self.helpers)
        return {"event": "ended"}

    def _become_arm(self, order: Message, channel: int, log: int) -> NoReturn:
        try:
            os.setpgid(0, 0)
            tree.adopt_orphans()
            tree.die_with_parent()
            os.close(signal.set_wakeup_fd(-1))
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            os.close(self.child_ended)
            self.runner.connection.close()
            os.dup2(log, 1)
            os.dup2(log, 2)
            os.close(log)
            if order["fork"]:
                arm.main(str(channel))
            os.set_inheritable(channel, True)
            boot = os.path.join(os.path.dirname(__file__), "boot.py")
            argv = [sys.executable, boot, "arm", str(channel)]
            os.execve(sys.executable, argv, {**os.environ, **order["env"]})
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(1)
