"""The timed loop."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from itertools import repeat
from time import perf_counter

# Below this, the caches that the other arm evicted would show in the first call of a block.
SHORT_CALL = 0.01
# A full launch queue holds the host up, and would turn its time into the device's.
_MOST_ENQUEUED = 128


@dataclasses.dataclass(frozen=True)
class Timer:
    call: Callable[[], object]
    reset: Callable[[], object] | None
    synchronize: Callable[[], object] | None  # waits for the device, where there is one
    enqueue_only: bool
    flush: Callable[[], object] | None = None  # evicts the device's cache

    def prepare(self) -> None:
        """What comes before a call, untimed."""
        for step in (self.reset, self.flush):
            if step:
                step()

    def time(self, calls: int) -> float:
        """The mean seconds of one call."""
        most = _MOST_ENQUEUED if self.synchronize and self.enqueue_only else calls
        together, total = 1 if self.reset or self.flush else most, 0.0
        for done in range(0, calls, together):
            self.prepare()
            total += self._time_together(min(together, calls - done))
        return total / calls

    def _time_together(self, calls: int) -> float:
        call, synchronize, loop = self.call, self.synchronize, repeat(None, calls)
        if synchronize:
            synchronize()
        started = perf_counter()
        for _ in loop:
            call()
        if synchronize and not self.enqueue_only:
            synchronize()
        seconds = perf_counter() - started
        if synchronize and self.enqueue_only:
            synchronize()
        return seconds

    def warm_up(self, seconds: float) -> tuple[float, float]:
        """Calls for about this long. Returns the best time of a call, and that with its reset."""
        deadline = perf_counter() + seconds
        calls, estimate, step = 1, float("inf"), float("inf")
        while True:
            started = perf_counter()
            estimate = min(estimate, self.time(calls))
            now = perf_counter()
            step = min(step, (now - started) / calls)
            if now >= deadline:
                return estimate, step
            calls = max(1, min(calls * 4, int((deadline - now) / step)))
