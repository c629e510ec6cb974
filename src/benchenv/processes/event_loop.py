"""The runner's one place to wait. It has no threads, which would compete with what is timed."""

import math
import os
import selectors
import socket
import struct
import time
from collections.abc import Callable

from benchenv.processes import interrupts
from benchenv.worker.process.channel import Channel
from benchenv.worker.protocol import Message, TraceStarted

_SLICE = 0.1
# A longer gap means that the runner was suspended, which is not the fault of what it waited for.
_LONGEST_CHARGE = 2.0
_SEND_PATIENCE = 10


class EventLoop:
    def __init__(self, on_idle: Callable[[], None] = lambda: None) -> None:
        self._selector = selectors.PollSelector()
        self.on_idle = on_idle
        self.clock = 0.0
        """Seconds spent waiting. Timeouts are measured on it."""

    def watch(self, descriptor: int, on_readable: Callable[[], object]) -> None:
        self._selector.register(descriptor, selectors.EVENT_READ, on_readable)

    def forget(self, descriptor: int) -> None:
        if descriptor in self._selector.get_map():
            self._selector.unregister(descriptor)

    def wait(
        self, done: Callable[[], object], timeout: float = math.inf, quiet: bool = False
    ) -> bool:
        """Serves all descriptors until done. A quiet wait does not even redraw the display."""
        deadline = self.clock + timeout
        before = time.monotonic()
        while not done():
            if self.clock >= deadline:
                return False
            interrupts.raise_if_lost()
            if not quiet:
                self.on_idle()
            for key, _ in self._selector.select(min(_SLICE, deadline - self.clock)):
                key.data()
            now = time.monotonic()
            self.clock += min(now - before, _LONGEST_CHARGE)
            before = now
        return True


class Mailbox:
    """The runner's end of a channel, filled while the loop waits."""

    def __init__(self, loop: EventLoop, channel: Channel) -> None:
        self.on_trace: Callable[[int], None] = os.close  # takes the descriptor of a trace
        self._loop = loop
        self._channel = channel
        self.inbox = channel.inbox
        self.open = True
        self.arrived = loop.clock  # when the last of its messages did
        # A peer that has stopped reading must not hold the runner, whose deadlines would end it.
        patience = struct.pack("ll", _SEND_PATIENCE, 0)
        channel.connection.setsockopt(socket.SOL_SOCKET, socket.SO_SNDTIMEO, patience)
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
        """A peer that has gone is noticed by whoever waits for its answer."""
        try:
            self._channel.send(message, descriptors)
        except OSError:
            return

    def close(self) -> None:
        if self.open:
            self.open = False
            self._loop.forget(self._channel.connection.fileno())
            self._channel.connection.close()
