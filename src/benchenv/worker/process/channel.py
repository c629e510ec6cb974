"""Lines of JSON over a socket of their own, where nothing that a scenario prints can reach."""

from __future__ import annotations

import json
import os
import socket
from collections import deque
from collections.abc import Sequence
from typing import Any

Message = dict[str, Any]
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
        line = json.dumps(message).encode() + b"\n"
        sent = socket.send_fds(self.connection, [line], descriptors) if descriptors else 0
        if sent < len(line):
            self.connection.sendall(line[sent:])

    def read(self) -> bool:
        """Moves what has arrived to the inbox. False once the other end has closed."""
        try:
            data, descriptors, _, _ = socket.recv_fds(self.connection, 65536, 8)
        except ConnectionError:
            return False
        self.descriptors.extend(descriptors)
        *lines, self._partial = (self._partial + data).split(b"\n")
        messages = list(map(json.loads, lines))
        if len(self._partial) > _LONGEST or not all(type(each) is dict for each in messages):
            raise ValueError("not a message")
        self.inbox.extend(messages)
        return bool(data)

    def receive(self) -> Message | None:
        """Waits for the next message. None once the other end has closed."""
        while not self.inbox:
            if not self.read():
                return None
        return self.inbox.popleft()
