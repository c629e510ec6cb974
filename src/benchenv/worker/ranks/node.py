"""The ranks of one machine. They are forks of this process, which watches them."""

import contextlib
import dataclasses
import faulthandler
import functools
import mmap
import os
import selectors
import signal
import socket
import time
import traceback
from collections.abc import Callable
from typing import NoReturn

from .. import protocol
from ..outcomes import judge_exit
from ..process import tree
from ..process.channel import Channel
from ..protocol import Message
from ..spec import Spec
from . import Peers, connect, joining, own_file
from .messages import Locate, Located, Signal

Report = Callable[[int, Message], None]  # takes a rank and what it has said
Work = Callable[[Channel, Spec, Callable[[], None]], NoReturn]  # the last one joins the others
_STACK_WAIT = 0.2
_CHUNK = 65536
_LONGEST_LINE = 2**20


class Loop(selectors.PollSelector):
    def watch(self, descriptor: int, on_readable: Callable[[], object]) -> None:
        self.register(descriptor, selectors.EVENT_READ, on_readable)

    def serve(self, timeout: float | None = None) -> None:
        for key, _ in self.select(timeout):
            if key.fd in self.get_map():
                key.data()

    def serve_until(self, done: Callable[[], object], seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while not done() and (left := deadline - time.monotonic()) > 0:
            self.serve(left)


@dataclasses.dataclass
class _Rank:
    number: int
    pid: int
    channel: Channel
    output: int  # this and the next are pipes
    stack: int
    unwritten: bytes = b""  # the start of a line of its output


class Node:
    def __init__(
        self, spec: Spec, number: int, address: str, loop: Loop, report: Report, work: Work
    ) -> None:
        self._spec, self._address, self._loop, self._report = spec, address, loop, report
        self._ranks: dict[int, _Rank] = {}  # the living, by process id
        self.crowding = joining.crowding(spec)
        count = joining.on_each_node(spec)
        self._arrivals = memoryview(mmap.mmap(-1, 8 * count)).cast("q")
        for rank in range(number * count, (number + 1) * count):
            self._fork(rank, work)
        self._child_ended, _ = tree.watch_children()
        loop.watch(self._child_ended, self._reap)
        self._reap(is_woken=False)

    def _fork(self, number: int, work: Work) -> None:
        (ours, theirs), output, stack = socket.socketpair(), os.pipe(), os.pipe()
        if (pid := os.fork()) == 0:
            try:
                # A copy of the leader's sockets would hide the leader's end from their peers.
                for descriptor in (
                    ours.detach(),
                    *(key.fd for key in self._loop.get_map().values()),
                ):
                    os.close(descriptor)
                os.dup2(output[1], 1)
                os.dup2(output[1], 2)
                faulthandler.register(signal.SIGUSR1, stack[1])
                self._become_rank(number, Channel(theirs), work)
            except BaseException:
                traceback.print_exc()
            finally:
                os._exit(1)
        theirs.close()
        for readable, writable in (output, stack):
            os.close(writable)
            os.set_blocking(readable, False)
        rank = self._ranks[pid] = _Rank(number, pid, Channel(ours), output[0], stack[0])
        self._loop.watch(ours.fileno(), functools.partial(self._read, rank))
        self._loop.watch(rank.output, functools.partial(self._copy_output, rank))

    def _become_rank(self, number: int, leader: Channel, work: Work) -> NoReturn:
        tree.adopt_orphans()
        tree.die_with_parent()
        if self._spec.nodes > 1:  # otherwise they stay in the group that the host signals
            os.setpgid(0, 0)
        spec, pid = joining.spec_of(number, self._spec), os.getpid()

        def send(message: Message) -> None:
            if os.getpid() != pid:
                os._exit(0)  # the scenario has forked, and only the original may speak
            leader.send(message)

        place = number % len(self._arrivals)
        connect(Peers(send, leader.receive, self._arrivals, place, bool(self.crowding)))
        work(leader, spec, functools.partial(joining.join, spec, self._address))

    def send(self, message: Message) -> None:
        """To all its ranks."""
        if isinstance(message, Locate):
            self._locate()
            return
        for rank in self._ranks.values():
            with contextlib.suppress(OSError):  # `_reap` reports a death
                if isinstance(message, Signal):
                    os.killpg(rank.pid, message.number)
                elif isinstance(message, protocol.Profile) and message.trace and rank.number:
                    trace = own_file(message.trace, rank.number)
                    rank.channel.send(dataclasses.replace(message, trace=trace))
                else:
                    rank.channel.send(message)

    def _read(self, rank: _Rank) -> None:
        try:
            is_open = rank.channel.read()
        except ValueError:
            is_open = False
            reason = "the scenario wrote to benchenv's own socket"
            rank.channel.inbox.append(protocol.Failed("failed", reason))
        if not is_open:
            self._loop.unregister(rank.channel.connection.fileno())
        while rank.channel.inbox:
            message = rank.channel.inbox.popleft()
            if isinstance(message, protocol.Finished | protocol.Inspected | protocol.Failed):
                self._end_line(rank)  # the arm is ended as soon as it has said this
            if isinstance(message, protocol.Finished):
                message.notes += filter(None, [self.crowding, joining.fewer_threads(self._spec)])
            if not isinstance(message, protocol.TraceStarted):
                self._report(rank.number, message)

    def _reap(self, is_woken: bool = True) -> None:
        if is_woken:
            os.read(self._child_ended, 4096)
        for pid, code in tree.reap().items():
            if rank := self._ranks.pop(pid, None):
                self._end_line(rank)
                subject = "the scenario, before it was measured," if code >= 0 else "it"
                self._report(rank.number, protocol.Failed.of(judge_exit(code, subject)))

    def _copy_output(self, rank: _Rank) -> None:
        with contextlib.suppress(BlockingIOError):
            if data := os.read(rank.output, _CHUNK):
                self._log(rank, data)
            elif rank.output in self._loop.get_map():
                self._loop.unregister(rank.output)

    def _log(self, rank: _Rank, data: bytes) -> None:
        """Starts each line with its rank. It writes whole lines, so that secrets stay whole."""
        *lines, rank.unwritten = (rank.unwritten + data).split(b"\n")
        if len(rank.unwritten) > _LONGEST_LINE:
            lines.append(rank.unwritten)
            rank.unwritten = b""
        with open(2, "wb", closefd=False) as log:
            log.writelines(b"[rank %d] %s\n" % (rank.number, line) for line in lines)

    def _end_line(self, rank: _Rank) -> None:
        self._copy_output(rank)
        if rank.unwritten:
            self._log(rank, b"\n")

    def _locate(self) -> None:
        for pid in self._ranks:
            os.kill(pid, signal.SIGUSR1)
        time.sleep(_STACK_WAIT)
        for rank in self._ranks.values():
            stack = b""
            with contextlib.suppress(BlockingIOError):  # a stopped rank cannot answer
                stack = os.read(rank.stack, _CHUNK)
            self._end_line(rank)
            self._log(rank, stack)
            self._report(rank.number, Located(stack.decode(errors="replace")))
