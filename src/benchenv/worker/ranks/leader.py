"""The process that the host takes for the arm. It starts the ranks, and answers for all of them."""

import os
import signal
from collections import deque
from typing import NoReturn

from .. import protocol
from ..outcomes import Stop
from ..process.channel import Channel
from ..protocol import Message
from ..spec import Spec
from . import faults, joining, merging
from .messages import Agree, Locate, Located, Signal
from .node import Loop, Node, Work
from .srun import Srun

_FOR_OTHER_FAILURES = 0.2  # seconds
_FOR_THE_CAUSE = 2.0
_FOR_STACKS = 1.0


class Leader:
    def __init__(self, host: Channel, spec: Spec, work: Work) -> None:
        self._host, self._spec, self._loop = host, spec, Loop()
        self._said: list[deque[Message]] = [deque() for _ in range(spec.ranks or 1)]
        self._failures: dict[int, protocol.Failed] = {}  # in the order of their arrival
        self._stacks: dict[int, str] = {}
        self._loop.watch(host.connection.fileno(), self._read_host)
        self._ranks: Node | Srun
        if spec.nodes > 1:
            self._ranks = Srun(spec, self._loop, self._hear)
        else:
            self._ranks = Node(spec, 0, joining.LOOPBACK, self._loop, self._hear, work)

    def serve(self) -> NoReturn:
        """Raises Stop when a rank fails."""
        while True:
            while self._host.inbox:
                self._pass_on(self._host.inbox.popleft())
            if self._failures:
                raise self._first_failure()
            if all(self._said):
                self._answer([each.popleft() for each in self._said])
            else:
                self._loop.serve()

    def _read_host(self) -> None:
        if not self._host.read():
            os._exit(0)

    def _hear(self, rank: int, message: Message) -> None:
        if isinstance(message, protocol.Failed):
            self._failures.setdefault(rank, message)
        elif isinstance(message, Located):
            self._stacks[rank] = message.text
        else:
            self._said[rank].append(message)

    def _signal_other_nodes(self, number: int) -> None:
        """The host's own signals, with which it pauses an arm, reach only this machine."""
        if self._spec.nodes > 1:
            self._ranks.send(Signal(number))

    def _pass_on(self, message: Message) -> None:
        self._signal_other_nodes(signal.SIGCONT)
        self._ranks.send(message)
        if isinstance(message, Locate):
            idle = {rank for rank, said in enumerate(self._said) if said}
            self._loop.serve_until(lambda: len(self._stacks) == len(self._said), _FOR_STACKS)
            stacks = [self._stacks.get(rank, "") for rank in range(len(self._said))]
            self._host.send(Located(faults.of_hang(stacks, idle, self._spec.folder)))
            self._host.receive()  # it ends the arm now

    def _answer(self, said: list[Message]) -> None:
        if len(set(map(type, said))) > 1:
            raise Stop("failed", "the ranks went different ways; give each the same hooks")
        if isinstance(said[0], Agree):
            self._ranks.send(Agree(max(vars(each)["value"] for each in said)))
            return
        if not isinstance(said[0], protocol.Built):  # after which they compile
            self._signal_other_nodes(signal.SIGSTOP)
        self._host.send(merging.merged(said, self._spec))

    def _first_failure(self) -> Stop:
        """The news of the cause may come after that of its effects."""

        def all_have_spoken() -> bool:
            return all(said or rank in self._failures for rank, said in enumerate(self._said))

        def has_cause() -> bool:
            return any(map(faults.is_a_cause, self._failures.values()))

        self._loop.serve_until(all_have_spoken, _FOR_OTHER_FAILURES)
        self._loop.serve_until(lambda: has_cause() or all_have_spoken(), _FOR_THE_CAUSE)
        return faults.of_failures(self._failures, len(self._said))
