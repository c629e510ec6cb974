"""Memory that grows with every call."""

import gc
import sys
import time

from ..devices import Device
from ..metrics.builtin import LEAK, OWN_MEMORY
from ..ranks import agree
from . import Calls, resident

_SPANS = 7  # each has twice the calls of the last, so that a small cache fills up
_FEWEST_SPANS = 3
_FIRST_CALLS = 2
_MOST_SECONDS = 2.0
_MOST_GROWTH = 2**30
_SMALLEST_OBJECT = 16
Held = tuple[int, int]


def held(device: Device) -> Held:
    """Two measures, because the exact one misses memory that `malloc` does not hand out."""
    gc.collect()
    exact = resident.allocated() + sys.getallocatedblocks() * _SMALLEST_OBJECT
    return exact + device.allocated(), resident.in_use()


def _growth(before: Held, after: Held) -> int:
    exact, coarse = (new - old for old, new in zip(before, after, strict=True))
    return coarse if coarse > max(2 * exact, OWN_MEMORY.noise / 4) else exact


def per_call(calls: Calls, device: Device, of_last_call: tuple[Held, Held]) -> int:
    """The least growth for one call among several spans of calls. 0 if one of them had none."""
    if agree(abs(_growth(*of_last_call))) < LEAK.noise:
        return 0  # which spares further calls
    rates: list[int] = []
    started = time.monotonic()
    first = before = held(device)
    for span in range(_SPANS):
        count = _FIRST_CALLS * 2**span
        calls.repeat(count)
        after = held(device)
        rates.append(_growth(before, after) // count)
        if agree(min(rates)) < LEAK.noise:
            return 0
        before, growth = after, max(after) - max(first)
        is_costly = time.monotonic() - started > _MOST_SECONDS or growth > _MOST_GROWTH
        if agree(is_costly) and len(rates) >= _FEWEST_SPANS:
            break
    return min(rates) if min(rates) >= LEAK.noise else 0
