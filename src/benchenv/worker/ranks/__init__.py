"""Runs one arm as several processes, its ranks.

A collective operation hangs unless every rank calls it. So whenever the clock or a local result
decides whether the workload is called again, that value must go through `agree` first.
"""

import dataclasses
import os
from collections.abc import Callable
from typing import TypeVar, cast

from ..protocol import Message
from .messages import Agree

T = TypeVar("T", bool, int, float, str)


@dataclasses.dataclass
class Peers:
    """How this rank reaches the others."""

    send: Callable[[Message], None]  # to the leader
    receive: Callable[[], Message | None]
    arrivals: memoryview  # in shared memory: a counter for each rank of this machine
    place: int  # of its own counter
    shares_a_cpu: bool

    def meet(self) -> None:
        self.arrivals[self.place] = count = self.arrivals[self.place] + 1
        while min(self.arrivals) < count:
            if self.shares_a_cpu:  # otherwise yielding would only let another program delay it
                os.sched_yield()


_peers: Peers | None = None


def connect(peers: Peers) -> None:
    global _peers
    _peers = peers


def agree(value: T) -> T:
    """Returns the largest of all ranks' values, so True if any has True. All ranks must call it.

    In an arm without ranks it returns the value.
    """
    if not _peers:
        return value
    _peers.send(Agree(value))
    if not isinstance(answer := _peers.receive(), Agree):
        os._exit(0)  # the arm has ended
    return cast(T, answer.value)


def barrier() -> None:
    """Returns in all ranks at the same moment."""
    if _peers:
        agree(True)
        # The leader wakes them one by one, and an early rank would time its wait for a late one.
        _peers.meet()


def own_file(path: str, rank: int) -> str:
    """A name of its own for a file that every rank writes."""
    stem, suffix = os.path.splitext(path)
    return f"{stem}.rank{rank}{suffix}"
