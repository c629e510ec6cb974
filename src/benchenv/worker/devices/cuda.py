"""What an arm measures on a CUDA device, beside wall time."""

from __future__ import annotations

import statistics
from typing import Any

from ..measure import memory
from ..measure.timing import Timer

_FLUSH_BYTES = 256 * 2**20  # more than any L2 cache
_LONGEST_HEAD_START = 0.02
_HIGHEST_CLOCK = 3e9
_BLOCKS_FOR_A_READING = 4


class Gauge:
    """Events would add to the host's time, so they bracket calls of their own."""

    def __init__(self, torch: Any, flushes: bool) -> None:
        self.cuda = torch.cuda
        self.cuda.empty_cache()  # what compiling took is not the workload's, and others may need it
        self.cuda.reset_peak_memory_stats()
        self.start, self.end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        self.filler = (
            torch.empty(_FLUSH_BYTES, dtype=torch.uint8, device="cuda") if flushes else None
        )
        self.flush = None if self.filler is None else self.filler.zero_
        self.readings: list[float] = []
        self.blocks = 0

    def uuid(self) -> str:
        """CUDA and nvidia-smi may number the cards differently."""
        return str(getattr(self.cuda.get_device_properties(self.cuda.current_device()), "uuid", ""))

    def after_block(self, timer: Timer, calls: int, seconds: float) -> None:
        """`seconds` is the wall time of a call."""
        if self.blocks % _BLOCKS_FOR_A_READING == 0:
            together = 1 if timer.reset or timer.flush else calls
            spans = [self._time(timer, together, seconds) for _ in range(calls // together)]
            self.readings.append(sum(spans) / calls)
        self.blocks += 1

    def _time(self, timer: Timer, calls: int, seconds: float) -> float:
        timer.prepare()
        # Given a head start, the host leaves no gaps between short kernels.
        if sleep := getattr(self.cuda, "_sleep", None):
            sleep(int(min(calls * seconds, _LONGEST_HEAD_START) * _HIGHEST_CLOCK))
        self.start.record()
        for _ in range(calls):
            timer.call()
        self.end.record()
        self.cuda.synchronize()
        return float(self.start.elapsed_time(self.end)) / 1e3

    def metrics(self, sees_memory: bool) -> dict[str, dict[str, object]]:
        found: dict[str, dict[str, object]] = {}
        if self.readings:
            found["device_time"] = {"value": statistics.median(self.readings), "unit": "second"}
        if sees_memory:
            # Reserved, since the replay of a graph allocates nothing and yet holds its pool.
            peak = self.cuda.max_memory_reserved() - (_FLUSH_BYTES if self.flush else 0)
            found["peak_gpu_memory"] = memory.metric(max(0, peak))
        return found
