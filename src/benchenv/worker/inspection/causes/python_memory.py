"""Which lines hold the memory that Python and NumPy allocate."""

import tracemalloc
from collections import Counter
from collections.abc import Iterable

from . import following
from .following import Position
from .places import Files, Place

_FRAMES = 12  # each one slows every allocation
_LEAST_STEP = 16_000
_OWN_FILES = (following.__file__, __file__)


class PythonMemory:
    def __init__(self, files: Files) -> None:
        self._files = files
        # tracemalloc forgets everything when it stops, so what was alive then is kept here.
        self._before_pauses: list[tracemalloc.Snapshot] = []
        self._bytes_before_pauses = 0
        self._near_peak: list[tracemalloc.Snapshot] = []
        self._bytes_near_peak = 0
        self._peak, self._peak_position = 0, Position()
        self._after_calls: list[list[tracemalloc.Snapshot]] = []

    def resume(self) -> None:
        tracemalloc.start(_FRAMES)

    def pause(self) -> None:
        self._bytes_before_pauses += tracemalloc.get_traced_memory()[0]
        self._before_pauses.append(tracemalloc.take_snapshot())
        tracemalloc.stop()

    def see(self, left: Position) -> None:
        """Looks for a new peak in the time that was just spent at a position."""
        now, peak = tracemalloc.get_traced_memory()
        now, peak = now + self._bytes_before_pauses, peak + self._bytes_before_pauses
        if peak > self._peak:
            self._peak, self._peak_position = peak, left
            # The more objects there are, the more a snapshot costs.
            step = max(_LEAST_STEP, tracemalloc.get_tracemalloc_memory() // 32)
            if abs(now - self._bytes_near_peak) > step:
                self._near_peak, self._bytes_near_peak = self._snapshots(), now
        tracemalloc.reset_peak()

    def end_call(self) -> None:
        self._after_calls = [*self._after_calls[-2:], self._snapshots()]

    def _snapshots(self) -> list[tracemalloc.Snapshot]:
        return [*self._before_pauses, tracemalloc.take_snapshot()]

    def at_peak(self) -> Counter[Place]:
        held = self._by_place(self._near_peak)
        # No snapshot has the temporaries that a line frees before it ends.
        path, line = self._peak_position[:2]
        place = self._files.place(path, line) if path else Place()
        held[place] += self._peak - self._bytes_near_peak
        return +held

    def after_calls(self) -> list[Counter[Place]]:
        return list(map(self._by_place, self._after_calls))

    def _by_place(self, snapshots: Iterable[tracemalloc.Snapshot]) -> Counter[Place]:
        held: Counter[Place] = Counter()
        for snapshot in snapshots:
            for group in snapshot.statistics("traceback"):
                frames = [(frame.filename, frame.lineno) for frame in reversed(group.traceback)]
                if not any(path in _OWN_FILES for path, _ in frames):
                    held[self._place(frames)] += group.size
        return held

    def _place(self, frames: list[tuple[str, int]]) -> Place:
        for path, line in frames:
            if self._files.name(path):
                return self._files.place(path, line)
        packages = (self._files.package(path) for path, _ in frames)
        return Place(next(filter(None, packages), ""))
