"""Carries the messages of protocol.py over a socket."""

from __future__ import annotations

import os
import socket
from collections import deque
from collections.abc import Sequence

from ..protocol import Message, decode

_LONGEST = 16_000_000


class Channel:
    def __init__(self, connection: socket.socket) -> None:
        self.connection = connection
        self.inbox: deque[Message] = deque()
        self.descriptors: deque[int] = deque()
        self._partial = b""

    @classmethod
    def inherited(cls, descriptor: int) -> Channel:
        os.set_inheritable(descriptor, False)
        return cls(socket.socket(fileno=descriptor))

    def send(self, message: Message, descriptors: Sequence[int] = ()) -> None:
        line = message.encode()
        sent = socket.send_fds(self.connection, [line], descriptors) if descriptors else 0
        if sent < len(line):
            self.connection.sendall(line[sent:])

    def read(self) -> bool:
        """Moves what has arrived to the inbox. Returns False once the other end has closed."""
        try:
            data, descriptors, _, _ = socket.recv_fds(self.connection, 65536, 8)
        except ConnectionError:
            return False
        self.descriptors.extend(descriptors)
        *lines, self._partial = (self._partial + data).split(b"\n")
        if len(self._partial) > _LONGEST:
            raise ValueError("not a message")
        self.inbox.extend(map(decode, lines))
        return bool(data)

    def receive(self) -> Message | None:
        """Waits for the next message. None once the other end has closed."""
        while not self.inbox:
            if not self.read():
                return None
        return self.inbox.popleft()
