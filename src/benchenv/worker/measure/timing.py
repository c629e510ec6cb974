"""The timed loop."""

from __future__ import annotations

import dataclasses
import time
from collections.abc import Callable, MutableSequence, Sequence
from itertools import repeat
from typing import NamedTuple

from ..ranks import agree, barrier

# Below this, the caches that the other arm evicted would show in the first call of a block.
SHORT_CALL = 0.01
# A full launch queue blocks the CPU, so that the device's time would be measured instead.
_MOST_ENQUEUED = 128
_LONGEST_WARM_UP = 1.5
_STEADY_SAMPLES = 3
_LONG_CALL = 0.2
_SLIGHT_GAIN = 0.95
_CLEAR_GAIN = 0.8
_FULL_SPEED = 1.02


class Clock:
    """Holds the real clock. freezegun replaces it wherever it is a global of a module."""

    now = time.perf_counter


class WarmUp(NamedTuple):
    estimate: float  # the best time of a call
    step: float  # the same, including its reset
    is_falling: bool  # whether it ended before times had settled
    settled: float  # as in Ready


@dataclasses.dataclass(frozen=True)
class Timer:
    call: Callable[[], object]
    reset: Callable[[], object] | None
    synchronize: Callable[[], object] | None  # waits for the device, where there is one
    enqueue_only: bool
    flush: Callable[[], object] | None = None  # evicts the device's cache
    # Times one call in place of `call`, as `Stream.time` does.
    stream: Callable[[Callable[[], object] | None, bool], float] | None = None

    @property
    def is_one_by_one(self) -> bool:
        return bool(self.reset or self.flush or self.stream)

    def prepare(self) -> None:
        """Runs the untimed steps that come before a call."""
        for step in (self.reset, self.flush):
            if step:
                step()

    def time(self, calls: int, singles: MutableSequence[float] | None = None) -> float:
        """Makes this many calls, and returns the mean seconds of one.

        With `singles`, it times them one by one, and adds each time to that.
        """
        most = _MOST_ENQUEUED if self.synchronize and self.enqueue_only else calls
        together = 1 if self.is_one_by_one or singles is not None else most
        together = -agree(-together)  # the fewest, as perhaps only one rank returns an iterator
        total = 0.0
        for done in range(0, calls, together):
            self.prepare()
            if self.stream:
                seconds = self._time_stream(self.stream, is_sample=singles is not None)
            else:
                seconds = self._time_together(min(together, calls - done))
            total += seconds
            if singles is not None:
                singles.append(seconds)
        return total / calls

    def _time_stream(self, stream: Callable[..., float], is_sample: bool) -> float:
        if self.synchronize:
            self.synchronize()
        barrier()
        return agree(stream(None if self.enqueue_only else self.synchronize, is_sample))

    def _time_together(self, calls: int) -> float:
        call, synchronize, loop, now = self.call, self.synchronize, repeat(None, calls), Clock.now
        if synchronize:
            synchronize()
        barrier()
        started = now()
        for _ in loop:
            call()
        if synchronize and not self.enqueue_only:
            synchronize()
        seconds = now() - started
        if synchronize and self.enqueue_only:
            synchronize()
        return agree(seconds)

    def warm_up(self, seconds: float, earlier: Sequence[float] = ()) -> WarmUp:
        """Calls for about this long, and then until times stop falling.

        `earlier` are the times of calls that were made already.
        """
        origin, samples = Clock.now(), list(earlier)
        calls, estimate, step = 1, float("inf"), float("inf")
        starts: list[tuple[float, float]] = []  # when each sample began, and its time
        while True:
            started = agree(Clock.now() - origin)
            samples.append(self.time(calls))
            now = agree(Clock.now() - origin)
            starts.append((started, samples[-1]))
            estimate, step = min(estimate, samples[-1]), min(step, (now - started) / calls)
            settled = next(start for start, sample in starts if sample <= _FULL_SPEED * estimate)
            if now < seconds:
                calls = max(1, min(calls * 4, int((seconds - now) / step)))
            elif not seconds or _is_long_and_steady(samples) or not _is_falling(samples):
                return WarmUp(estimate, step, False, settled)
            elif now > _LONGEST_WARM_UP:
                # The very first call is nearly always slow, and says nothing of a trend.
                is_falling = len(samples) > 2 and _is_falling(samples[1:], 1)
                return WarmUp(estimate, step, is_falling, settled)
            else:
                calls = max(1, int(seconds / 10 / step))


def _is_long_and_steady(samples: Sequence[float]) -> bool:
    """A long call averages over the noise, so one sample that gains little is enough."""
    *earlier, last = samples
    return min(samples) > _LONG_CALL and bool(earlier) and last >= _SLIGHT_GAIN * min(earlier)


def _is_falling(samples: Sequence[float], recent: int = _STEADY_SAMPLES) -> bool:
    """Whether one of the last samples clearly beat all before them."""
    if len(samples) <= recent:
        return True
    return min(samples[-recent:]) < _CLEAR_GAIN * min(samples[:-recent])
