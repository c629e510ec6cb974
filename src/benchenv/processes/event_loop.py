"""The only place where the host waits. Threads would compete with the code that is timed."""

import contextlib
import math
import os
import selectors
import socket
import struct
import time
from collections.abc import Callable, Sequence

from benchenv.processes import interrupts
from benchenv.worker.process.channel import Channel
from benchenv.worker.protocol import Message, TraceStarted

_SLICE = 0.1
# A longer gap means that the host was suspended, so it does not count towards a timeout.
_LONGEST_GAP = 2.0
_SEND_TIMEOUT = 10


class EventLoop:
    def __init__(self, on_idle: Callable[[], None] = lambda: None) -> None:
        self._selector = selectors.PollSelector()
        self.on_idle = on_idle
        self.clock = 0.0
        """Seconds spent waiting. Timeouts are measured on it."""
        self._give_way: Callable[[float], object] | None = None  # set while tasks take turns
        self._waits_ended = 0

    def watch(self, descriptor: int, on_readable: Callable[[], object]) -> None:
        self._selector.register(descriptor, selectors.EVENT_READ, on_readable)

    def forget(self, descriptor: int) -> None:
        if descriptor in self._selector.get_map():
            self._selector.unregister(descriptor)

    def wait(
        self, done: Callable[[], object], timeout: float = math.inf, quiet: bool = False
    ) -> bool:
        """Serves descriptors until `done()`. False on timeout. `quiet` skips `on_idle`."""
        deadline = self.clock + timeout
        before = time.monotonic()
        try:
            while not done():
                if self.clock >= deadline:
                    return False
                if self._give_way:
                    self._give_way(deadline)
                    continue
                if not quiet:
                    self.on_idle()
                before = self._poll(deadline, before)
            return True
        finally:
            self._waits_ended += 1

    def _poll(self, deadline: float, before: float) -> float:
        interrupts.raise_if_lost()
        for key, _ in self._selector.select(min(_SLICE, deadline - self.clock)):
            key.data()
        now = time.monotonic()
        self.clock += min(now - before, _LONGEST_GAP)
        return now

    def together(self, tasks: Sequence[Callable[[], None]]) -> None:
        """Runs the tasks in this thread. Whenever one waits, the others go on."""
        import greenlet  # only here, since most commands do not need it

        running = [greenlet.greenlet(task) for task in tasks]
        self._give_way, before = greenlet.getcurrent().switch, time.monotonic()
        try:
            while running:
                waits_ended = self._waits_ended
                deadlines = [task.switch() for task in running]
                running = [task for task in running if not task.dead]
                # A task that went on may have read the message that another one waits for.
                has_news = self._waits_ended != waits_ended or None in deadlines
                before = self._poll(self.clock if has_news else min(deadlines), before)
        finally:
            self._give_way = None
            with contextlib.ExitStack() as ending:
                for task in filter(None, running):  # those that have started, and not ended
                    ending.callback(task.throw)


class Mailbox:
    """The host's end of a channel. Messages arrive in `inbox` while the loop waits."""

    def __init__(self, loop: EventLoop, channel: Channel) -> None:
        self.on_trace: Callable[[int], None] = os.close  # takes the descriptor of a trace
        self._loop = loop
        self._channel = channel
        self.inbox = channel.inbox
        self.open = True
        self.arrived = loop.clock  # when the latest message arrived
        # A peer that has stopped reading must not block the host, which enforces the deadlines.
        timeout = struct.pack("ll", _SEND_TIMEOUT, 0)
        channel.connection.setsockopt(socket.SOL_SOCKET, socket.SO_SNDTIMEO, timeout)
        loop.watch(channel.connection.fileno(), self._read)

    def _read(self) -> None:
        try:
            if self._channel.read():
                self.arrived = self._loop.clock
                for message in [each for each in self.inbox if isinstance(each, TraceStarted)]:
                    self.inbox.remove(message)
                while self._channel.descriptors:
                    self.on_trace(self._channel.descriptors.popleft())
                return
        except ValueError:
            pass  # the peer wrote something that is not a message
        self.close()

    def send(self, message: Message, *descriptors: int) -> None:
        with contextlib.suppress(OSError):  # a dead peer is noticed when its answer is awaited
            self._channel.send(message, descriptors)

    def close(self) -> None:
        if self.open:
            self.open = False
            self._loop.forget(self._channel.connection.fileno())
            self._channel.connection.close()
