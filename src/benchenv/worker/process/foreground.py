"""One arm for `benchenv debug`. It has the terminal, and needs no connection to the host.

So a profiler can start it in any way, and finds the workload in the very process that it started.
"""

import faulthandler
import os
import pdb
import socket
import sys
from pathlib import Path
from typing import NoReturn

from .. import protocol
from ..outcomes import Stop
from ..spec import Spec
from . import tree
from .arm import Arm
from .channel import Channel


class _OwnHost(Channel):
    """Answers the arm as the host would, and writes what the arm says to a file."""

    def __init__(self, spec: Spec, calls: int, answers: Path) -> None:
        ours, theirs = socket.socketpair()
        super().__init__(ours)
        self._other_end, self._calls, self._answers = Channel(theirs), calls, answers
        self._blocks: list[int] = []  # the calls of each that is still to come
        self.inbox.append(spec)

    def send(self, message: protocol.Message, descriptors: object = ()) -> None:
        with self._answers.open("ab") as file:
            file.write(message.encode())
        if isinstance(message, protocol.Ready):
            # As in a round, a block of a command has one call.
            blocks = [self._calls] if message.step else [1] * self._calls
            self._blocks = blocks[:1] if message.runs_once else blocks
        if isinstance(message, protocol.Ready | protocol.Block) and self._blocks:
            self._other_end.send(protocol.TimeBlock(self._blocks.pop(), lead=0))
        elif isinstance(message, protocol.Ready | protocol.Block):
            self._other_end.send(protocol.Finish())
        else:
            self._other_end.connection.shutdown(socket.SHUT_WR)


class _Foreground(Arm):
    post_mortem = False

    def on_stop(self, stop: Stop) -> None:
        if self.post_mortem and stop.status != "skipped" and (error := stop.cause()):
            pdb.post_mortem(error.__traceback__)

    def leave(self) -> NoReturn:
        if os.getpid() == self.pid:
            tree.sweep()
            if not self.spec.benchmark:  # a test runner would catch this
                sys.exit(0)  # and not at once, since a profiler may write its file at the exit
        os._exit(0)


def main(folder: str, calls: str, *flags: str) -> NoReturn:
    faulthandler.enable()
    tree.adopt_orphans()
    spec = protocol.decode(Path(folder, "spec").read_bytes())
    assert isinstance(spec, Spec)
    arm = _Foreground(_OwnHost(spec, int(calls), Path(folder, "answers")))
    arm.post_mortem = "--pdb" in flags
    arm.conclude(arm.run)
