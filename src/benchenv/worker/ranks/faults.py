"""Finds the rank that is to blame when an arm fails or hangs."""

import linecache
import os
import re
from collections.abc import Collection, Iterable, Mapping, Sequence

from ..outcomes import DUMPED_FRAME, Stop
from ..protocol import Failed

# What gloo, NCCL and the store say when another rank has gone.
_LOST_PEER = re.compile(
    r"Connection (closed|reset) by (remote )?peer|Broken pipe|Read error|DistNetworkError"
    r"|remote process exited|Socket (unexpectedly )?closed",
    re.IGNORECASE,
)
# DDP waits for the gradients inside the backward pass, and NCCL wherever the card is waited for.
_WAITING_FILE = re.compile(r"/torch/(distributed/|nn/parallel/|autograd/|cuda/|_ops\.py)")
_WAITING_LINE = re.compile(r"\.wait\(\)|wait_tensor")
_MOST_NAMED = 4
_WORKING, _IN_A_COLLECTIVE, _IDLE = range(3)


def named(ranks: Iterable[int]) -> str:
    *others, last = sorted(ranks)
    if len(others) >= _MOST_NAMED:
        shown = ", ".join(map(str, others[: _MOST_NAMED - 1]))
        return f"ranks {shown} and {len(others) + 2 - _MOST_NAMED} more"
    return f"ranks {', '.join(map(str, others))} and {last}" if others else f"rank {last}"


def is_a_cause(failure: Failed) -> bool:
    return failure.status != "skipped" and not _LOST_PEER.search(failure.reason)


def of_failures(failures: Mapping[int, Failed], count: int) -> Stop:
    """Takes the failures in the order of their arrival. A skip never hides a fault."""
    first = min(failures.values(), key=lambda f: (not is_a_cause(f), f.status != "skipped"))
    alike = [rank for rank, each in failures.items() if each.reason == first.reason]
    stop = first.as_stop()
    stop.modules = sorted({module for each in failures.values() for module in each.modules})
    if first.status == "skipped" and len(alike) == count:
        return stop
    return stop.reworded(f"{named(alike)}: {stop.reason}")


def of_hang(stacks: Sequence[str], idle: Collection[int], folder: str) -> str:
    """Says where the ranks are that the others wait for. `idle` ones wait for the leader."""
    # The main thread is the last in a dump, and its innermost frame is the first.
    frames = [
        DUMPED_FRAME.findall(stack.rpartition("most recent call first")[2]) for stack in stacks
    ]
    states = [_IDLE if rank in idle else _state(own) for rank, own in enumerate(frames)]
    places: dict[str, list[int]] = {}
    for rank in (rank for rank, state in enumerate(states) if state == min(states)):
        places.setdefault(_place(frames[rank], folder), []).append(rank)
    shown = list(places.items())[:_MOST_NAMED]
    where = ", ".join(f"{named(ranks)} {place}" for place, ranks in shown)
    if min(states) == max(states):
        waits = min(states) == _IN_A_COLLECTIVE
        return f", with every rank waiting: {where}" if waits else f", with {where}"
    if min(states) == _IN_A_COLLECTIVE:
        return f", with {where}, perhaps in a collective that the other ranks did not call"
    return f", waiting for {where}"


def _state(frames: Sequence[tuple[str, str, str]]) -> int:
    if not frames:
        return _WORKING
    file, line, _ = frames[0]
    if os.path.dirname(file) == os.path.dirname(__file__):
        return _IDLE
    is_library = file.startswith(os.path.dirname(os.__file__))  # such as an Event's wait
    waits = not is_library and _WAITING_LINE.search(linecache.getline(file, int(line)))
    return _IN_A_COLLECTIVE if waits or _WAITING_FILE.search(file) else _WORKING


def _place(frames: Sequence[tuple[str, str, str]], folder: str) -> str:
    if not frames:
        return "(no answer)"
    own = [frame for frame in frames if frame[0].startswith(os.path.dirname(folder) + os.sep)]
    file, line, function = (own or frames)[0]
    return f"at {os.path.basename(file)}:{line} in {function}"
